"""Reads the model of a tokenizer.json."""

import math
from itertools import chain

import numpy as np

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.components import Json
from tokc.compiler.frontend.readers.common import make_unknown_component_error
from tokc.compiler.ir.spec import Bpe, Model, Unigram, Vocabulary, WordLevel, WordPiece
from tokc.compiler.limits import MAX_ID, MAX_MERGES, MAX_STORED_COUNT, check_token_lengths

UNKNOWN_PENALTY = 10.0
"""In both references, an unknown character scores this much less than the lowest Unigram piece."""


def read_model(model: Json) -> tuple[Model, Vocabulary]:
    if model["type"] == "Unigram":
        return _read_unigram(model)
    ids: dict[str, int] = model["vocab"]
    tokens: list[str | None] = [None] * (max(ids.values(), default=-1) + 1)
    for token, id_ in ids.items():
        tokens[id_] = token
    unknown = model["unk_token"]
    unknown_is_error = unknown is not None and unknown not in ids
    vocabulary = Vocabulary(tokens, ids, ids.get(unknown), unknown_is_error, model.get("byte_fallback", False))
    match model["type"]:
        case "BPE":
            return _read_bpe(model), vocabulary
        case "WordPiece":
            max_word_chars = min(model["max_input_chars_per_word"], MAX_STORED_COUNT)
            return WordPiece(ids, model["continuing_subword_prefix"], max_word_chars), vocabulary
        case "WordLevel":
            return WordLevel(ids), vocabulary
    raise make_unknown_component_error("model", model)


def _read_bpe(model: Json) -> Bpe:
    if model["dropout"]:
        raise UnsupportedTokenizerError(
            "model.dropout", "BPE dropout picks merges at random, so there are no exact ids; set it to null"
        )
    if len(model["merges"]) > MAX_MERGES:
        raise UnsupportedTokenizerError("model.merges", f"it exceeds the limit of {MAX_MERGES:,} merges")
    ids, prefix = model["vocab"], model["continuing_subword_prefix"] or ""
    merges = model["merges"]
    # The reference removes this many bytes from a merge's right part, whether or not that starts with the prefix.
    prefix_bytes = len(prefix.encode())
    results = (
        (left + right.encode()[prefix_bytes:].decode() for left, right in merges) if prefix else map("".join, merges)
    )
    rows = np.column_stack(
        [
            np.fromiter(map(ids.__getitem__, chain.from_iterable(merges)), np.int64).reshape(-1, 2),
            np.fromiter(map(ids.__getitem__, results), np.int64),
            np.arange(len(merges)),
        ]
    )
    return Bpe(ids, rows, prefix, model["end_of_word_suffix"] or "", model["fuse_unk"], model["ignore_merges"])


def _read_unigram(model: Json) -> tuple[Model, Vocabulary]:
    tokens, scores = [token for token, _ in model["vocab"]], [score for _, score in model["vocab"]]
    if len(tokens) > MAX_ID:
        raise UnsupportedTokenizerError("model.vocab", f"it has over {MAX_ID:,} entries")
    for index, score in enumerate(scores):
        if score is None or not math.fabs(score) < 1e100:
            raise UnsupportedTokenizerError(
                f"model.vocab[{index}]", f"its score, {score}, must be finite and less than 1e100 in magnitude"
            )
    ids = dict(zip(tokens, range(len(tokens)), strict=True))
    check_token_lengths(ids, "model.vocab")
    vocabulary = Vocabulary(tokens, ids, model["unk_id"], model["unk_id"] is None, model["byte_fallback"])
    return Unigram(ids, scores, min(scores, default=0.0) - UNKNOWN_PENALTY), vocabulary
