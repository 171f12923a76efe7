"""Model files that are corrupt, or whose text would be code if it were inserted into a source file or a command."""

import base64
import json
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers

from support.model_kinds import load_model_proto
from support.splits import make_split

INJECTION_STRINGS = [
    '"; int broken = ; "',
    "*/ #error broken /*",
    "\n#error broken\n",
    '\r\n.incbin "/absent"\n',
    "nul\0after",
    "../../escaped",
    "''' + 1/0 + \"\"\"",
    "{{ 1/0 }}{% endfor %}",
    "$(touch escaped)`touch escaped`",
    "%s%n??/\\",
]
FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}


def test_malicious_text_stays_text(load_compiled, tmp_path):
    concatenated = "".join(INJECTION_STRINGS)
    vocab = {token: id_ for id_, token in enumerate([concatenated, *INJECTION_STRINGS, "a"])}
    reference = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab, unk_token=concatenated))
    reference.model.continuing_subword_prefix = concatenated
    reference.normalizer = tokenizers.normalizers.Replace("b" + concatenated, concatenated)
    reference.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex('\\*/;|"\n"|\\.\\./x| '), "removed")
    reference.decoder = tokenizers.decoders.Replace("a", concatenated)
    reference.add_special_tokens([f"<{token}>" for token in INJECTION_STRINGS])
    reference.post_processor = tokenizers.processors.BertProcessing(
        (INJECTION_STRINGS[1], 2), (INJECTION_STRINGS[2], 3)
    )
    directory = tmp_path / "model '$(touch escaped)' \"*\n"
    directory.mkdir()
    reference.save(str(directory / "tokenizer.json"))
    for script in ("__init__.py", "sitecustomize.py", "tokenization_custom.py"):
        (directory / script).write_text(f"open({str(tmp_path / 'escaped')!r}, 'w')")
    config = {"auto_map": {"AutoTokenizer": ["tokenization_custom.Custom", None]}}
    (directory / "tokenizer_config.json").write_text(json.dumps(config))

    tok = load_compiled(directory, "malicious")
    assert tok.get_vocab() == reference.get_vocab()
    for text in [*INJECTION_STRINGS, *(f"a <{token}>" for token in INJECTION_STRINGS), "b" + concatenated]:
        actual, expected = tok.encode_full(text), reference.encode(text)
        assert (actual.ids, actual.tokens, actual.offsets) == (expected.ids, expected.tokens, expected.offsets)
        assert tok.decode(actual.ids, False) == reference.decode(expected.ids, False)
    assert not list(tmp_path.parent.rglob("escaped")) and not Path("escaped").exists()


BPE = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
UNIGRAM = {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0.0], ["a", -1.0]]}


def make_json(**changes):
    return json.dumps({"version": "1.0", "model": BPE} | changes).encode()


def make_regex_json(regex):
    return make_json(pre_tokenizer=make_split(regex))


def make_charsmap_json(blob):
    return make_json(normalizer={"type": "Precompiled", "precompiled_charsmap": base64.b64encode(blob).decode()})


def edit_proto(change):
    proto = load_model_proto()
    change(proto)
    return proto.SerializeToString()


def make_charsmap_proto(blob):
    return edit_proto(lambda proto: setattr(proto.normalizer_spec, "precompiled_charsmap", blob))


def make_sequence(field, steps):
    return {"type": "Sequence", field: steps}


def make_doubling_step(kind):
    return {"type": "Replace", "pattern": {kind: "ω"}, "content": "ωω"}


def make_template_json(piece_count, id_count, cls_sep_processor_count=0):
    pieces = [{"SpecialToken": {"id": "x", "type_id": 0}}] * piece_count
    specials = {"x": {"id": "x", "ids": [0] * id_count, "tokens": ["a"] * id_count}}
    template = {"type": "TemplateProcessing", "single": pieces, "pair": pieces, "special_tokens": specials}
    bert = {"type": "BertProcessing", "sep": ["a", 0], "cls": ["b", 1]}
    return make_json(post_processor=make_sequence("processors", [template] + [bert] * cls_sep_processor_count))


def add_many_merges(proto):
    proto.trainer_spec.model_type = proto.trainer_spec.BPE
    for length in range(2, 2500):
        proto.pieces.add(piece="`" * length, score=-length)


def make_resource_exhausting_files():
    """Each would crash the process, or take time or memory out of all proportion to its size."""
    normalized = [{"id": 3, "content": "ω", **FLAGS, "normalized": True}]
    han = [chr(0x4E00 + k) for k in range(1500)]
    splits = [make_split(f"[ab]{{{k % 9}}}{k}") for k in range(100_000)]
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return {
        "token_that_overflows_the_stack.json": make_json(
            model=UNIGRAM | {"vocab": [["<unk>", 0.0], ["a" * 2_000_000, -1.0]]}
        ),
        "huge_prefix.json": make_json(model=BPE | {"merges": [], "continuing_subword_prefix": "#" * 10_000_000}),
        "huge_regex.json": make_regex_json("ab" * 5_000_000),
        "many_regexes.json": make_json(pre_tokenizer=make_sequence("pretokenizers", splits)),
        "wide_look_behind.json": make_regex_json(f"(?<={'|'.join(han[:250])})(?:{'|'.join(han[250:])})"),
        "doubling_text.json": make_json(
            normalizer=make_sequence("normalizers", [make_doubling_step("String")] * 60), added_tokens=normalized
        ),
        "doubling_regex.json": make_json(normalizer=make_sequence("normalizers", [make_doubling_step("Regex")] * 60)),
        "doubling_bytes.json": make_json(pre_tokenizer=make_sequence("pretokenizers", [to_bytes] * 60)),
        "doubling_decoder.json": make_json(decoder=make_sequence("decoders", [make_doubling_step("String")] * 40)),
        "squared_template.json": make_template_json(20_000, 20_000),
        "wrapped_template.json": make_template_json(1000, 1, cls_sep_processor_count=63),
        "many_merges.model": edit_proto(add_many_merges),
    }


def make_corrupt_files():
    charsmap = load_model_proto().normalizer_spec.precompiled_charsmap
    trie_end = 4 + int.from_bytes(charsmap[:4], "little")
    # The root's child for "a" leads back to the root.
    units = [(0x61 << 10 | 0x61) * (index == 0x61) for index in range(256)]
    loop = b"".join(unit.to_bytes(4, "little") for unit in [1024, *units]) + b"\0"
    nested = b'{"type":"Sequence","normalizers":[' * 50_000 + b"]}" * 50_000
    valid_model = edit_proto(lambda proto: None)
    return {
        "huge_id.json": make_json(model=BPE | {"vocab": {"a": 0, "b": 1, "ab": 2**32 - 1}}),
        "id_past_32_bits.json": make_json(model=BPE | {"vocab": {"a": 0, "b": 1, "ab": 2**40}}),
        "negative_id.json": make_json(model=BPE | {"vocab": {"a": 0, "b": 1, "ab": -1}}),
        "unknown_id_out_of_range.json": make_json(model=UNIGRAM | {"unk_id": 9}),
        "merge_of_absent_token.json": make_json(model=BPE | {"merges": [["a", "z"]]}),
        "merge_to_absent_token.json": make_json(model=BPE | {"merges": [["b", "a"]]}),
        "nan_score.json": make_json(model=UNIGRAM | {"vocab": [["<unk>", float("nan")]]}),
        "infinite_score.json": make_json(model=UNIGRAM).replace(b"-1.0", b"-1e999"),
        "huge_token.json": make_json(model=UNIGRAM | {"vocab": [["<unk>", 0.0], ["a" * 100_000, -1.0]]}),
        "lone_surrogate.json": make_json(added_tokens=[{"id": 3, "content": "\ud800", **FLAGS}]),
        "short_charsmap.json": make_charsmap_json(charsmap[:1000]),
        "charsmap_with_no_replacements.json": make_charsmap_json(charsmap[:trie_end]),
        "charsmap_with_a_loop.json": make_charsmap_json(loop),
        "null_charsmap.json": make_json(normalizer={"type": "Precompiled", "precompiled_charsmap": None}),
        "no_tokens.json": make_json(model=BPE | {"vocab": {}, "merges": []}),
        "truncated.json": make_json()[:-9],
        "deep_arrays.json": b'{"model":' + b"[" * 1_000_000,
        "deep_sequences.json": make_json(normalizer="HERE").replace(b'"HERE"', nested),
        "deep_regex.json": make_regex_json("(" * 2000 + "a" + ")" * 2000),
        "regex_of_many_states.json": make_regex_json("[ab]{40}a[ab]*c|[ab]*a[ab]{40}"),
        "regex_of_many_repeats.json": make_regex_json("((a{1,900}b){1,900}c){1,900}"),
        "truncated.model": valid_model[: len(valid_model) // 2],
        "nan_score.model": edit_proto(lambda proto: setattr(proto.pieces[300], "score", float("nan"))),
        "no_pieces.model": edit_proto(lambda proto: proto.ClearField("pieces")),
        "short_charsmap.model": make_charsmap_proto(charsmap[:1000]),
        "charsmap_with_a_loop.model": make_charsmap_proto(loop),
    }


COMPILE_EACH_FILE = """
import sys
from tokc.compiler import compile
from tokc.compiler.errors import CompileError

for path in sys.argv[2:]:
    print(path, file=sys.stderr)
    try:
        compile(path, name="corrupt", out=sys.argv[1])
    except CompileError as error:
        print(ascii(str(error)))
    else:
        sys.exit("it was accepted")
"""


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")
@pytest.mark.parametrize("make_files", [make_corrupt_files, make_resource_exhausting_files])
def test_bad_files_are_refused_under_resource_limits(tmp_path, make_files):
    files = make_files()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    # With no C compiler, a file that reaches the C compile fails with another message. Sanitizers need terabytes of
    # address space, and each thread of OpenBLAS reserves some.
    settings = {"CC": "false", "OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-c", COMPILE_EACH_FILE, "out", *files]
    child = subprocess.run(
        command, cwd=tmp_path, env=settings, preexec_fn=set_resource_limits, capture_output=True, text=True
    )
    assert child.returncode == 0 and "panicked" not in child.stderr, child.stderr
    for name, message in zip(files, child.stdout.splitlines(), strict=True):
        assert "bin/false" not in message, name
        assert make_files is make_corrupt_files or re.search("limit|over|too large", message), (name, message)
    assert not list(tmp_path.glob("out/tokc_*"))
