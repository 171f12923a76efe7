"""tokc.tiktoken gives the same results as tiktoken."""

import base64
import json
import pickle
import random
import sys

import numpy as np
import pytest
import tiktoken
from tiktoken._educational import bpe_train

import tokc.compiler
import tokc.tiktoken
from support.builds import UNOPTIMIZED_ENV, run_command
from support.drop_in import PASSAGE, TEXTS, assert_same_outcome
from tokc.compiler.frontend.loading.encodings import KNOWN_ENCODINGS
from tokc.compiler.packaging.manifest import create_manifest
from tokc.source import Source

PATTERN = KNOWN_ENCODINGS["cl100k_base"].pattern
SPECIAL_TOKENS = {"<|endoftext|>": 401, "<|im_end|>": 405, "<|é|>": 410}
INPUTS = [*TEXTS, "<|im_end|>", "a<|é|><|endoftext|> b <|im_end", "lone \ud800 and paired \ud83d\ude00"]
SPECIAL_TOKEN_POLICIES = [
    {},
    {"allowed_special": "all"},
    {"disallowed_special": ()},
    {"allowed_special": {"<|im_end|>", "unknown name"}},
    {"allowed_special": {"<|im_end|>"}, "disallowed_special": ()},
    {"disallowed_special": {"<|é|>", "tab"}},
    {"allowed_special": "all", "disallowed_special": ["<|im_end|>"]},
    {"allowed_special": ["<|im_end|>"]},
]


@pytest.fixture(scope="module")
def definition():
    ranks = bpe_train(" ".join(TEXTS) * 2, 400, PATTERN, visualise=None)
    return {"name": "small", "pat_str": PATTERN, "mergeable_ranks": ranks, "special_tokens": SPECIAL_TOKENS}


@pytest.fixture(scope="module", autouse=True)
def data_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("CFLAGS", UNOPTIMIZED_ENV["CFLAGS"])
        yield


@pytest.fixture(scope="module")
def encodings(definition):
    return tiktoken.Encoding(**definition), tokc.tiktoken.Encoding(**definition)


def compare_call(call, encodings):
    return assert_same_outcome(call, *encodings, messages=False)


@pytest.mark.parametrize("policy", SPECIAL_TOKEN_POLICIES)
def test_encoding(encodings, policy):
    for text in INPUTS:
        compare_call(lambda e: e.encode(text, **policy), encodings)  # noqa: B023
        compare_call(lambda e: e.encode_to_numpy(text, **policy), encodings)  # noqa: B023
    for texts in (INPUTS, INPUTS[:6], INPUTS[-1:], []):
        compare_call(lambda e: e.encode_batch(texts, num_threads=2, **policy), encodings)  # noqa: B023


def test_disallowed_special_may_be_none(encodings):
    assert compare_call(lambda e: [e.encode(text, disallowed_special=None) for text in INPUTS], encodings)
    assert compare_call(lambda e: e.encode_to_numpy(INPUTS[-2], disallowed_special=None), encodings)


def test_ordinary_encoding(encodings):
    assert compare_call(lambda e: [e.encode_ordinary(text) for text in INPUTS], encodings)
    assert compare_call(lambda e: [e.encode_ordinary_batch(INPUTS), e.encode_ordinary_batch(INPUTS[:-1])], encodings)
    assert encodings[1].compiled.encode(PASSAGE) == encodings[0].encode(PASSAGE)


def test_decoding(encodings):
    rng = random.Random(2)
    rows = encodings[0].encode_batch(INPUTS, allowed_special="all")
    rows += [rng.choices([*range(400), *SPECIAL_TOKENS.values()], k=length) for length in range(60)]
    for row in [*rows, tuple(rows[1]), np.array(rows[1]), [400], [5, 403], [10**6], [-1], ["a"]]:
        for method in ("decode", "decode_bytes", "decode_tokens_bytes", "decode_with_offsets"):
            compare_call(lambda e: getattr(e, method)(row), encodings)  # noqa: B023
        for errors in ("strict", "ignore"):
            compare_call(lambda e: e.decode(row, errors), encodings)  # noqa: B023
    assert compare_call(lambda e: [e.decode_batch(rows, errors="ignore"), e.decode_bytes_batch(rows)], encodings)


def test_vocabulary(encodings):
    assert compare_call(
        lambda e: [e.name, repr(e), e.n_vocab, e.max_token_value, e.eot_token, e.special_tokens_set], encodings
    )
    assert compare_call(
        lambda e: [e.token_byte_values(), e._mergeable_ranks, e._pat_str, e._special_tokens, e._special_token_values],
        encodings,
    )
    assert compare_call(lambda e: [e.is_special_token(id) for id in range(420)], encodings)
    assert compare_call(
        lambda e: [e.encode_single_token(token) for token in [*e.token_byte_values(), "a", *SPECIAL_TOKENS]], encodings
    )


def test_errors(encodings):
    for call in [
        lambda e: e.encode(None),
        lambda e: e.encode(b"a"),
        lambda e: e.encode_ordinary(b"a"),
        lambda e: e.encode_batch(["a", b"b"]),
        lambda e: e.encode_single_token("no such token"),
        lambda e: e.encode_single_token(b"\xff\xff"),
    ]:
        assert not compare_call(call, encodings)
    for encoding in encodings:
        with pytest.raises(ValueError, match=r"^Encountered text corresponding to disallowed special token '<\|é\|>'"):
            encoding.encode("a<|é|>")
        with pytest.raises(KeyError, match="Invalid token for decoding: 403"):
            encoding.decode([403])


def test_other_calls_run_on_tiktoken(encodings):
    assert compare_call(lambda e: [sorted(part) for part in e.encode_with_unstable("What is a tok")], encodings)
    assert compare_call(lambda e: [e._encode_bytes(b"a \xff"), e._encode_single_piece("token")], encodings)
    assert not compare_call(lambda e: e.no_such_method, encodings)


def test_a_pattern_that_cannot_be_compiled_runs_on_tiktoken(definition):
    definition = definition | {"pat_str": r"(.)\1|[\s\S]"}
    with pytest.warns(UserWarning, match="runs on tiktoken"):
        pair = tiktoken.Encoding(**definition), tokc.tiktoken.Encoding(**definition)
    assert compare_call(lambda e: e.decode_batch(e.encode_batch(INPUTS, allowed_special="all")), pair)
    assert compare_call(lambda e: [e.n_vocab, e.eot_token, e.special_tokens_set, e.is_special_token(401)], pair)
    with pytest.warns(UserWarning, match="runs on tiktoken"):
        assert compare_call(lambda e: pickle.loads(pickle.dumps(e)).encode(PASSAGE), pair)


def test_an_empty_token_decodes_to_no_bytes(definition):
    definition = definition | {"mergeable_ranks": definition["mergeable_ranks"] | {b"": 400}}
    pair = tiktoken.Encoding(**definition), tokc.tiktoken.Encoding(**definition)
    assert pair[1].decode_single_token_bytes(400) == b""
    assert pair[1].decode([104, 400, 401]) == "h<|endoftext|>"
    assert compare_call(lambda e: [e.decode([104, 400]), e.decode_tokens_bytes([400, 401])], pair)
    assert compare_call(lambda e: [e.encode_single_token(b""), e.token_byte_values(), e.encode("")], pair)
    with pytest.raises(KeyError):
        pair[1].decode_single_token_bytes(402)


def test_submodules(definition, tmp_path, monkeypatch):
    from tokc.tiktoken.load import load_tiktoken_bpe

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    path = tmp_path / "ranks.tiktoken"
    path.write_bytes(tokc.tiktoken.core.serialize_ranks(definition["mergeable_ranks"]))
    assert load_tiktoken_bpe(str(path)) == definition["mergeable_ranks"]
    assert tokc.tiktoken.model.MODEL_TO_ENCODING is tiktoken.model.MODEL_TO_ENCODING
    assert tokc.tiktoken.registry.get_encoding is tokc.tiktoken.get_encoding
    assert tokc.tiktoken.__version__ == tiktoken.__version__
    assert [name for name in dir(tiktoken) if name[0] != "_" and not hasattr(tokc.tiktoken, name)] == []


def test_added_tokens_that_are_not_marked_special_match_tiktoken(encodings, definition):
    derived = encodings[1].compiled.derive(added_tokens=["<|turn|>", "<plain>"])
    special_tokens = {"<|turn|>": 400, "<plain>": 401}
    pair = (
        tiktoken.Encoding(**definition | {"special_tokens": special_tokens}),
        type(encodings[1]).from_compiled(derived),
    )
    text = "a<|turn|>b<plain>"
    assert compare_call(lambda e: [e.encode_ordinary(text), e.encode_ordinary_batch([text])], pair)
    assert compare_call(lambda e: e.encode(text, allowed_special="all"), pair)
    renamed = type(encodings[1]).from_compiled(derived, special_tokens={"<|end|>": 400})
    assert renamed.decode_single_token_bytes(400) == b"<|end|>"


def test_the_module_is_reused_with_other_special_tokens(encodings, definition, monkeypatch):
    monkeypatch.setenv("CC", "/no/such/compiler")
    other_definition = definition | {"special_tokens": {"<|a|>": 400}}
    assert tokc.tiktoken.Encoding(**other_definition, explicit_n_vocab=401).compiled is encodings[1].compiled
    with pytest.raises(AssertionError):
        tokc.tiktoken.Encoding(**other_definition, explicit_n_vocab=402)
    with pytest.raises(tokc.NotCompiledError, match="C compiler"):
        tokc.tiktoken.Encoding(**definition | {"pat_str": r"\S+|\s+"})
    assert compare_call(lambda e: pickle.loads(pickle.dumps(e)).encode(INPUTS[-2], allowed_special="all"), encodings)


def test_get_encoding_compiles_tiktokens_definition_once(encodings, monkeypatch):
    tiktoken.list_encoding_names()
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "small", encodings[0])
    monkeypatch.setitem(tiktoken.model.MODEL_TO_ENCODING, "small-model", "small")
    assert tokc.tiktoken.encoding_for_model("small-model") is tokc.tiktoken.get_encoding("small")

    monkeypatch.delitem(tiktoken.registry.ENCODINGS, "small")
    tokc.tiktoken.get_encoding.cache_clear()
    loaded = tokc.tiktoken.get_encoding("small")
    assert compare_call(
        lambda e: [e.name, e.n_vocab, e.encode_batch(INPUTS, allowed_special="all")], (encodings[0], loaded)
    )
    with pytest.raises(ValueError, match="Unknown encoding"):
        tokc.tiktoken.get_encoding("unknown name")
    with pytest.raises(KeyError):
        tokc.tiktoken.encoding_for_model("unknown name")


def test_get_encoding_finds_a_rank_file_compiled_by_name(definition, tmp_path):
    file = tmp_path / "ranks.tiktoken"
    file.write_text(
        "".join(f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in definition["mergeable_ranks"].items())
    )
    special = {"<|endoftext|>": 401, "<|im_end|>": 405}
    tokc.compiler.compile(file, name="My-Ranks", pattern=PATTERN, special_tokens=special)
    pair = tiktoken.Encoding(**definition | {"special_tokens": special}), tokc.tiktoken.get_encoding("My-Ranks")
    for policy in SPECIAL_TOKEN_POLICIES:
        compare_call(lambda e: e.encode_batch(INPUTS, **policy), pair)  # noqa: B023
    assert compare_call(
        lambda e: [e.n_vocab, e.token_byte_values(), e.decode([5, 405]), e.encode_ordinary(TEXTS[6])], pair
    )
    assert not compare_call(lambda e: e.decode([400]), pair)


def test_an_id_that_is_both_a_rank_and_a_special_token_decodes_as_the_rank(definition):
    definition = definition | {"special_tokens": {"<|a|>": 97}}
    pair = tiktoken.Encoding(**definition), tokc.tiktoken.Encoding(**definition)
    assert compare_call(lambda e: [e.decode([97]), e.decode_tokens_bytes([97]), e.is_special_token(97)], pair)


@pytest.mark.parametrize(
    ("extra_ranks", "pattern"),
    [({b"zzz": 3_000_000}, PATTERN), ({b"z" * 2000: 400}, PATTERN), ({}, "token"), ({}, "cl100k_base")],
    ids=["large rank", "long token", "literal pattern", "pattern that is an encoding's name"],
)
def test_a_definition_that_is_invalid_as_a_rank_file_runs_on_tiktoken(definition, extra_ranks, pattern):
    definition = definition | {"mergeable_ranks": definition["mergeable_ranks"] | extra_ranks, "pat_str": pattern}
    with pytest.warns(UserWarning, match="runs on tiktoken"):
        pair = tiktoken.Encoding(**definition), tokc.tiktoken.Encoding(**definition)
    assert compare_call(lambda e: [e.encode(PASSAGE), e.n_vocab], pair)


def test_a_pickle_loads_where_the_module_is_not_compiled(encodings, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(encodings[1]))
    script = (
        "import pickle; print(pickle.load(open('pickle', 'rb')).encode('a token<|im_end|>', allowed_special='all'))"
    )
    result = run_command(sys.executable, "-c", script, cwd=tmp_path, env={"XDG_DATA_HOME": tmp_path})
    assert result.stdout == f"{encodings[0].encode('a token<|im_end|>', allowed_special='all')}\n"


@pytest.fixture
def get_plugin_encoding(monkeypatch):
    """Registers a definition with tiktoken, and returns (tiktoken's encoding, tokc's) as a new process gets them."""

    def register_and_get(definition):
        monkeypatch.setitem(tiktoken.registry.ENCODINGS, definition["name"], tiktoken.Encoding(**definition))
        tokc.tiktoken.get_encoding.cache_clear()
        return [library.get_encoding(definition["name"]) for library in (tiktoken, tokc.tiktoken)]

    yield register_and_get
    tokc.tiktoken.get_encoding.cache_clear()


def test_get_encoding_matches_a_plugin_whose_definition_changed(definition, get_plugin_encoding):
    _, unchanged = get_plugin_encoding(definition)
    assert pickle.loads(pickle.dumps(unchanged)) is unchanged
    for change in {"special_tokens": {"<|new|>": 400}}, {"mergeable_ranks": definition["mergeable_ranks"] | {b"": 400}}:
        pair = get_plugin_encoding(definition | change)
        assert compare_call(lambda e: [e.encode("a<|new|>", allowed_special="all"), e.decode([400])], pair)
    with pytest.warns(UserWarning, match="runs on tiktoken"):
        pair = get_plugin_encoding(definition | {"pat_str": r"(.)\1|[\s\S]"})
    assert compare_call(lambda e: e.encode(PASSAGE), pair)


def test_a_plugin_is_not_pickled_under_the_name_in_its_definition(definition, get_plugin_encoding, monkeypatch):
    get_plugin_encoding(definition)
    reference = tiktoken.Encoding(**definition | {"pat_str": r"(.)\1|[\s\S]"})
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "alias", reference)
    with pytest.warns(UserWarning, match="runs on tiktoken"):
        restored = pickle.loads(pickle.dumps(tokc.tiktoken.get_encoding("alias")))
    assert restored.encode(PASSAGE) == reference.encode(PASSAGE)


def test_a_plugin_encoding_that_cannot_be_compiled_runs_on_tiktoken(definition, get_plugin_encoding):
    with pytest.warns(UserWarning, match="runs on tiktoken"):
        pair = get_plugin_encoding(definition | {"name": "backreference", "pat_str": r"(.)\1|[\s\S]"})
    assert compare_call(lambda e: e.encode(PASSAGE), pair)


def test_get_encoding_does_not_load_an_unrelated_package_of_the_same_name(
    definition, get_plugin_encoding, tmp_path, monkeypatch
):
    package = tmp_path / "tokc_small"
    package.mkdir()
    (package / "__init__.py").write_text("raise ImportError('built for another Python')")
    (package / "manifest.json").write_text(json.dumps(create_manifest("small", Source("tokenizers", b""), "", {})))
    monkeypatch.setenv("TOKC_PATH", str(tmp_path))
    assert compare_call(lambda e: e.encode(PASSAGE), get_plugin_encoding(definition))
