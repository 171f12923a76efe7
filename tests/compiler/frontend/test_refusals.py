"""A tokenizer that cannot be reproduced exactly is refused, and the error gives the JSON path of the cause."""

import json

import pytest

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.source import Source

BPE = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
INSERT_AT_LINE_START = {"type": "Replace", "pattern": {"Regex": "^"}, "content": "_"}
COMBINING_MARK_TOKEN = {
    "id": 3,
    "content": "\u0301",
    "single_word": False,
    "lstrip": False,
    "rstrip": False,
    "normalized": True,
    "special": False,
}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": BPE | {"dropout": 0.1}}, "model.dropout: .*random"),
        ({"model": BPE | {"vocab": {"a": 0, "b": 1, "ab": 1}}}, "model.vocab: two tokens have the id 1"),
        ({"model": BPE | {"vocab": {"a": 0, "b": 1, "ab": 4_000_000_000}}}, "model.vocab: .*limit"),
        (
            {"normalizer": {"type": "Sequence", "normalizers": [INSERT_AT_LINE_START, {"type": "NFC"}]}},
            r"normalizers\[1\]: .*\[0\]",
        ),
        (
            {"normalizer": {"type": "StripAccents"}, "added_tokens": [COMBINING_MARK_TOKEN]},
            "added_tokens: .*empty string",
        ),
        (
            {"decoder": {"type": "Replace", "pattern": {"Regex": r"(.)\1"}, "content": ""}},
            "decoder.pattern: .*back-ref",
        ),
    ],
)
def test_unsupported_tokenizer_is_refused(build_tokenizer, overrides, message):
    with pytest.raises(UnsupportedTokenizerError, match=message):
        build_tokenizer(Source("tokenizers", json.dumps({"model": BPE} | overrides).encode()))
