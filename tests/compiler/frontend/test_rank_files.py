"""Rank files and tiktoken's regex dialect, against tiktoken."""

import base64
import random

import pytest
import tiktoken
import tokenizers
from tiktoken_ext import openai_public

from support.assertions import check_module
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading import load_source
from tokc.compiler.frontend.loading.dialect import translate_to_oniguruma
from tokc.compiler.frontend.loading.encodings import KNOWN_ENCODINGS
from tokc.compiler.verify import load_edge_case_texts

BYTES = [bytes([byte]) for byte in range(256)]


def write_ranks(path, tokens):
    ranks = {token: rank for rank, token in enumerate(dict.fromkeys(tokens))}
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()))
    return ranks


def load_source_and_encoding(tmp_path, tokens, pattern, special_tokens=None):
    """Returns the lowered source, and tiktoken's encoding of the same ranks."""
    ranks = write_ranks(tmp_path / "ranks", [*BYTES, *tokens])
    source = load_source(tmp_path / "ranks", pattern=pattern, special_tokens=special_tokens)
    pattern, special_tokens = KNOWN_ENCODINGS.get(pattern, (pattern, special_tokens or {}))
    return source, tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special_tokens)


def assert_same_ids(source, encoding, texts):
    lowered = tokenizers.Tokenizer.from_buffer(source.data)
    for text in texts:
        assert lowered.encode(text).ids == encoding.encode(text, allowed_special="all"), ascii(text)


def list_short_substrings(texts):
    """Tokens that span every boundary, so that a wrong split point changes the ids."""
    encoded = [text.encode()[:200] for text in texts]
    return [
        text[start : start + width]
        for width in (2, 3, 4, 5)
        for text in encoded
        for start in range(len(text) - width + 1)
    ]


@pytest.mark.parametrize("name", KNOWN_ENCODINGS)
def test_known_encodings_equal_those_of_tiktoken(name, monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *args, **kwargs: {})
    monkeypatch.setattr(openai_public, "data_gym_to_mergeable_bpe_ranks", lambda *args, **kwargs: {})
    expected = openai_public.ENCODING_CONSTRUCTORS[name]()
    expected["special_tokens"].pop("<|reserved_200018|>", None)
    assert KNOWN_ENCODINGS[name] == (expected["pat_str"], expected["special_tokens"])


@pytest.mark.parametrize("name", ["p50k_edit", "cl100k_base", "o200k_base"])
def test_known_encodings_compile_to_tiktokens_ids(tmp_path, build_tokenizer, name):
    texts = [*load_edge_case_texts(), *(f"a \n {token} b" for token in KNOWN_ENCODINGS[name].special_tokens)]
    source, encoding = load_source_and_encoding(tmp_path, list_short_substrings(texts), name)
    assert source.info["tiktoken"]["name"] == name
    tokenizer = build_tokenizer(source)
    for text in texts:
        ids = encoding.encode(text, allowed_special="all")
        assert tokenizer.encode(text) == ids, ascii(text)
        assert tokenizer.decode(ids, skip_special_tokens=False) == text


@pytest.mark.parametrize("seed", range(40))
def test_ranks_in_any_order_merge_as_in_tiktoken(tmp_path, seed):
    rng = random.Random(seed)
    tokens = ["".join(rng.choices("ab", k=rng.randrange(2, 7))).encode() for _ in range(40)]
    texts = ["".join(rng.choices("ab", k=rng.randrange(1, 30))) for _ in range(100)]
    assert_same_ids(*load_source_and_encoding(tmp_path, tokens, ".+"), texts)


@pytest.mark.parametrize(
    "pattern",
    [
        r"\p{N}{1,3}+|\S|\s",
        r"\d{1,2}+1|a{2}?b|\pL{,2}s|\PL",
        r"^.|.$|\s+$",
        r"(?m)^..|.$|\n^",
        r"(?s).{2}",
        r"(?s:..)a|..",
        r"\w+|\W",
        r"[\w-]+|[^\W\d]",
        r"\b..|.\B.",
        r"[[:alpha:]]+|[[:punct:]]+|[[:^digit:]]",
        r"(?i)ss|st|k|[a-b]+|1",
        r"(?i:ss|st)|(?i:'s|[kt])|.",
        r"(?i)a(?-i:b)|[^s]",
        r"\xE9+|\u00DF|\x{17F}|[\x00-\x20]+|\U0001F600",
        r"[\p{L}&&[^a-k]]+|[]^-]+|\p{Script=Han}+|\h+",
        r"(?P<word>a+?)(b|s)|(?>s+)t|(?<=a)1+(?!\d)",
    ],
)
def test_translated_pattern_matches_as_in_tiktoken(tmp_path, pattern):
    rng = random.Random(0)
    alphabet = "aaAbBsssStkK\u212a\u017fß\ufb06é111²٣  \n\n\u200d_-]^'$€中😀"
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(1, 7))) for _ in range(1500)]
    substrings = [text[start:end].encode() for text in texts for end in range(len(text) + 1) for start in range(end)]
    assert_same_ids(*load_source_and_encoding(tmp_path, substrings, pattern), texts)


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(a)\1", "back-reference"),
        (r"(?x)a b", "flags"),
        (r"(?i)é", "outside ASCII"),
        (r"(?i)\p{Lu}", "property"),
        (r"[a-z--b]", "difference"),
        (r"(a", "unclosed"),
        (r"[a", "unclosed"),
        (r"a)", "unmatched"),
        (r"a**", "no operand"),
        (r"a{2,1}", "minimum exceeds"),
        (r"\G", "escape"),
        (r"\p{Nonesuch}", "not a valid regex"),
        ("(" * 5000, "nested"),
    ],
    ids=lambda value: value[:12],
)
def test_unsupported_constructs_are_refused(pattern, reason):
    with pytest.raises(CompileError, match=f"--pattern: .*{reason}"):
        translate_to_oniguruma(pattern, "--pattern")


@pytest.mark.parametrize("special_tokens", [{"<b>": 258, "<a>": 257}, {"<a>": 300, "<b>": 1000, "<｜c｜>": 400}])
def test_special_tokens_keep_their_ids(tmp_path, special_tokens):
    assert_same_ids(*load_source_and_encoding(tmp_path, [b"ab"], r"\w+|\W", special_tokens), ["ab<a> <b><｜c｜><a"])


@pytest.mark.parametrize(
    ("special_tokens", "message"),
    [({"<a>": 5}, "another token has the id 5"), ({"a": 300}, "same text"), ({"<a>": 300}, "one pre-token")],
)
def test_invalid_special_tokens_are_refused(tmp_path, special_tokens, message):
    with pytest.raises(CompileError, match=message):
        load_source_and_encoding(tmp_path, [], r"\S+", special_tokens)


def test_a_larger_vocabulary_shares_only_the_pattern(tmp_path):
    write_ranks(tmp_path / "tokenizer.model", [*BYTES, *(b"%d" % number for number in range(10, 51000))])
    source = load_source(tmp_path, pattern="r50k_base")
    assert source.info["tiktoken"]["name"] is None
    assert not tokenizers.Tokenizer.from_buffer(source.data).get_added_tokens_decoder()


def test_file_with_bom_and_crlf(tmp_path):
    write_ranks(tmp_path / "clean", [*BYTES, b"ab"])
    (tmp_path / "saved").write_bytes(
        b"\xef\xbb\xbf\r\n" + (tmp_path / "clean").read_bytes().replace(b"\n", b"\r\n\r\n")
    )
    assert load_source(tmp_path / "saved", pattern="gpt2").data == load_source(tmp_path / "clean", pattern="gpt2").data


@pytest.mark.parametrize(
    "line",
    [b"YWI=", b"YW!= 256", b"YWI= x", b"YWI= -1", b"YWI= 7", b"YQ== 256", b"AAAA" * 400 + b" 256"],
    ids=lambda line: line[:10].decode(),
)
def test_invalid_line_is_reported(tmp_path, line):
    write_ranks(tmp_path / "ranks", BYTES)
    (tmp_path / "ranks").write_bytes((tmp_path / "ranks").read_bytes() + line)
    with pytest.raises(CompileError, match="ranks, line 257"):
        load_source(tmp_path / "ranks", pattern="gpt2")


@pytest.mark.parametrize("encoded", [b"=", b"==", b"", b'""'])
@pytest.mark.parametrize("is_first_line", [False, True])
def test_an_empty_token_keeps_its_id(tmp_path, build_tokenizer, encoded, is_first_line):
    write_ranks(tmp_path / "ranks.tiktoken", BYTES)
    lines = [(tmp_path / "ranks.tiktoken").read_bytes(), encoded + b" 256\n"]
    (tmp_path / "ranks.tiktoken").write_bytes(b"".join(reversed(lines) if is_first_line else lines))
    source = load_source(tmp_path / "ranks.tiktoken", pattern=r"\S+|\s+", special_tokens={"<|end|>": 257})
    tokenizer = build_tokenizer(source)
    assert (tokenizer.encode("hi<|end|>"), tokenizer.encode("")) == ([104, 105, 257], [])
    assert tokenizer.decode([104, 256, 105]) == "hi"
    check_module(tokenizer, source)


def test_missing_byte_and_unknown_encoding_name_are_refused(tmp_path):
    write_ranks(tmp_path / "ranks", BYTES[1:])
    with pytest.raises(CompileError, match="byte 0x00"):
        load_source(tmp_path / "ranks", pattern="gpt2")
    with pytest.raises(CompileError, match="no encoding is named 'cl200k'.*o200k_base"):
        load_source(tmp_path / "ranks", pattern="cl200k")
