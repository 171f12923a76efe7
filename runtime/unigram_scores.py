"""Preserve the exact scores of a Unigram model across `tokenizers`' JSON parser.

The library writes scores exactly, but parses many of them one ulp off, and cannot parse some from any decimal string.
One ulp is enough to break a tie, such as between `77 777` and `777 77`, the other way.
"""

import json
from array import array

from tokenizers import Tokenizer
from tokenizers.models import Unigram


def read_scores(tokenizer: Tokenizer) -> bytes:
    """The scores as packed doubles, or empty bytes if the model is not Unigram."""
    if not isinstance(tokenizer.model, Unigram):
        return b""
    return array("d", [score for _, score in json.loads(tokenizer.model.__getstate__())["vocab"]]).tobytes()


def restore_scores(tokenizer: Tokenizer, scores: bytes) -> None:
    """Give a tokenizer that was parsed from JSON the `scores` that `read_scores` returned for its original."""
    if scores:
        model = json.loads(tokenizer.model.__getstate__())
        vocab = [(piece, score) for (piece, _), score in zip(model["vocab"], array("d", scores), strict=True)]
        tokenizer.model = Unigram(vocab, model["unk_id"], model["byte_fallback"])
