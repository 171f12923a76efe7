"""Tokenizers that consist of a pre-tokenizer only, and their comparison with the reference."""

import json

from tokc.source import Source


def make_split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def make_split_source(*pre_tokenizers):
    """Every pre-token is one unknown token, so the offsets show where the text was split."""
    sequence = {"type": "Sequence", "pretokenizers": pre_tokenizers}
    document = {
        "pre_tokenizer": sequence if len(pre_tokenizers) > 1 else pre_tokenizers[0],
        "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0}},
    }
    return Source("tokenizers", json.dumps(document).encode())


def assert_splits_match_reference(build_tokenizer, source, texts):
    tokenizer, reference = build_tokenizer(source), source.load_tokenizer()
    for text in texts:
        assert tokenizer.encode_full(text).offsets == reference.encode(text).offsets, (source.data, text)
