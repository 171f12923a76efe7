"""Arrange the texts of a transformers call as rows. Invalid or mixed input gives None, and is left to transformers."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

SEQUENCE_TYPES = (list, tuple)


class Rows(NamedTuple):
    """Copies of the caller's lists, because encodings are computed after the call has returned."""

    texts: Sequence[Any]
    pairs: Sequence[Any] | None
    is_batch: bool


def _are_instances(values: Iterable[object], types: type | tuple[type, ...]) -> bool:
    return all(issubclass(value_type, types) for value_type in set(map(type, values)))


def _copy_column(texts: Sequence[Any], pretokenized: bool) -> Sequence[Any] | None:
    # The compiled module would accept bytes too, which transformers rejects.
    if not pretokenized:
        return tuple(texts) if _are_instances(texts, str) else None
    if _are_instances(texts, SEQUENCE_TYPES) and _are_instances(chain.from_iterable(texts), str):
        return list(map(list, texts))
    return None


def parse_rows(text: Any, pair: Any, pretokenized: bool) -> Rows | None:
    is_batch = isinstance(text, SEQUENCE_TYPES)
    if is_batch and not text:
        return None
    if is_batch and pretokenized:
        is_batch = isinstance(text[0], SEQUENCE_TYPES)

    if not is_batch:
        if pair is not None and not isinstance(pair, (str, *SEQUENCE_TYPES)):
            return None
        text, pair = [text], [pair] if pair else None
    elif pair is not None and not (isinstance(pair, SEQUENCE_TYPES) and len(pair) == len(text)):
        return None

    texts = _copy_column(text, pretokenized)
    if (
        texts is None
        and is_batch
        and pair is None
        and _are_instances(text, SEQUENCE_TYPES)
        and set(map(len, text)) == {2}
    ):
        text, pair = zip(*text, strict=True)
        texts = _copy_column(text, pretokenized)
    if texts is None:
        return None
    if pair is None:
        return Rows(texts, None, is_batch)
    pairs = _copy_column(pair, pretokenized)
    return None if pairs is None else Rows(texts, pairs, is_batch)
