"""`Tokenizer.chunk`.

Token offsets give only candidates for a chunk's end, because a substring can encode to more tokens alone than it has
inside the whole text. So each chunk, and each overlap, is encoded separately and counted before it is accepted.
"""

import operator
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from .chunk_boundaries import Boundary, read_separators, separates_heading


class Chunk(NamedTuple):
    text: str | bytes
    start: int
    end: int


# The end of a window can truncate a word, and so change its tokens. A chunk ends at least this far before it.
_WINDOW_MARGIN_CHARS = 16

type _TokenLocator = Callable[[int], int]
"""Maps the index of a token, counted from a chunk's start, to the position in the text where that token starts."""


class _Chunker:
    """Encodes a window of about one chunk at a time, so the time is linear in the text's length."""

    def __init__(
        self, tokenizer: Any, text: str, token_budget: int, special: str | None, boundaries: list[Boundary]
    ) -> None:
        self._tokenizer, self._text, self._token_budget = tokenizer, text, token_budget
        self._options = {"add_special_tokens": False, "special": special}
        self._boundaries = boundaries
        self._window_chars = 6 * token_budget + _WINDOW_MARGIN_CHARS

    def iter_spans(self, overlap: int) -> Iterator[tuple[int, int]]:
        start = previous_end = 0
        while (locate_token := self._encode_window(start)) is not None:
            if (result := self._find_end(locate_token, start, previous_end)) is not None:
                previous_end, rank = result
                yield start, previous_end
                if previous_end == len(self._text):
                    return
                start = self._find_overlap_start(locate_token, start, previous_end, rank, overlap)
            elif start < previous_end:  # The overlap leaves no budget for a new character.
                start = previous_end
            else:
                raise ValueError(f"character {start} alone exceeds a chunk's budget of {self._token_budget} tokens")
        yield start, len(self._text)

    def _count_tokens(self, start: int, end: int) -> int:
        token_count: int = self._tokenizer.count(self._text[start:end], **self._options) if start < end else 0
        return token_count

    def _encode_window(self, start: int) -> _TokenLocator | None:
        """Locates the tokens from `start` to the first one past the budget. Returns None if the rest fits."""
        budget = self._token_budget
        while True:
            end = min(start + self._window_chars, len(self._text))
            window = self._tokenizer.encode_full(self._text[start:end], max_length=budget + 1, **self._options)
            if len(window) > budget:
                limit = start + window.token_to_chars(budget)[0]
                if end == len(self._text) or limit + _WINDOW_MARGIN_CHARS <= end:
                    break
            elif end == len(self._text):
                return None
            self._window_chars *= 8 if 8 * len(window) < budget else 2
        # Offsets cost time for the whole window, so the next is only slightly larger than this one had to be.
        self._window_chars = (limit - start) * 5 // 4 + 2 * _WINDOW_MARGIN_CHARS
        # The reference's offsets are too small when a Precompiled normalizer deletes the first characters of a text.
        if self._count_tokens(start, limit) < budget * 7 // 8 - 4:
            return partial(self._locate_by_counting, start, end)
        return lambda index: start + window.token_to_chars(index)[0]

    def _locate_by_counting(self, start: int, end: int, index: int) -> int:
        return start + bisect_right(range(start, end), index, key=partial(self._count_tokens, start)) - 1

    def _find_end(self, locate_token: _TokenLocator, start: int, previous_end: int) -> tuple[int, int] | None:
        """Returns the chunk's end and the rank of its boundary, or None if no new character fits."""
        overlap_count = self._count_tokens(start, previous_end)
        min_ends: dict[float, int] = {}

        def get_min_end(fill: float) -> int:
            if fill not in min_ends:
                new_count = int(fill * (self._token_budget - overlap_count))
                min_ends[fill] = max(locate_token(overlap_count + new_count) + (new_count == 0), previous_end + 1)
            return min_ends[fill]

        limit, backoff = locate_token(self._token_budget), 1
        while True:
            end, rank = self._choose_boundary(get_min_end, max(limit, previous_end + 1))
            if self._count_tokens(start, end) <= self._token_budget:
                return end, rank
            if limit <= previous_end + 1:
                return None
            limit, backoff = min(limit, end) - backoff, 2 * backoff

    def _choose_boundary(self, get_min_end: Callable[[float], int], limit: int) -> tuple[int, int]:
        """Returns the last position of the most preferred boundary. A rank is an index in `_boundaries`.

        If no boundary is in range, the split is between two characters, and the rank is `len(_boundaries)`.
        """
        text = self._text
        for rank, boundary in enumerate(self._boundaries):
            for position in reversed(boundary.find_positions(text, min(get_min_end(boundary.min_fill), limit), limit)):
                if not (boundary.keeps_heading_with_section and separates_heading(text, position)):
                    return position, rank
        positions = range(min(limit, len(text) - 1), get_min_end(1 / 2) - 1, -1)
        base_char_positions = (position for position in positions if unicodedata.category(text[position])[0] != "M")
        return next(base_char_positions, limit), len(self._boundaries)

    def _find_overlap_start(
        self, locate_token: _TokenLocator, start: int, end: int, end_rank: int, overlap: int
    ) -> int:
        """Returns the start of the longest suffix of a chunk that has at most `overlap` tokens and begins a sentence.

        If there is none, the suffix may begin at any boundary whose rank is at most `end_rank`.
        So the next chunk starts inside a sentence only if this one ends inside one.
        """
        if not overlap:
            return end
        earliest = max(locate_token(max(self._count_tokens(start, end) - overlap, 0)), start + 1)
        groups = [[boundary for boundary in self._boundaries if boundary.starts_sentence]]
        groups += [[boundary] for boundary in self._boundaries[: end_rank + 1] if not boundary.starts_sentence]
        for group in groups:
            positions = {
                position for boundary in group for position in boundary.find_positions(self._text, earliest, end)
            }
            if (position := self._find_start_within_limit(sorted(positions - {end}), end, overlap)) < end:
                return position
        return (
            self._find_start_within_limit(range(earliest, end), end, overlap)
            if end_rank == len(self._boundaries)
            else end
        )

    def _find_start_within_limit(self, starts: list[int] | range, end: int, max_tokens: int) -> int:
        """The step doubles, because trying each start in a long run that has no tokens would take quadratic time."""
        index = 0
        while index < len(starts) and self._count_tokens(starts[index], end) > max_tokens:
            index = 2 * index + 1
        return starts[index] if index < len(starts) else end


def chunk(
    tokenizer: Any,
    text: str | bytes,
    max_tokens: int,
    overlap: int = 0,
    *,
    separators: Iterable[str | re.Pattern[str]] | None = None,
    add_special_tokens: bool = True,
    special: str | None = None,
) -> list[Chunk]:
    # This validates the whole text, so that an error reports a position in it and not in a window.
    tokenizer.count(text, special=special, max_length=0, add_special_tokens=False)
    template_count = tokenizer.num_special_tokens_to_add() if add_special_tokens else 0
    token_budget = operator.index(max_tokens) - template_count
    if token_budget < 1:
        raise ValueError(f"max_tokens={max_tokens} must exceed the template's token count, {template_count}")
    if not 0 <= operator.index(overlap) < token_budget:
        raise ValueError(f"overlap must be from 0 to {token_budget - 1}, not {overlap}")
    boundaries = read_separators(separators)
    if not text:
        return []
    chars = text.decode() if isinstance(text, bytes) else text
    spans = _Chunker(tokenizer, chars, token_budget, special, boundaries).iter_spans(overlap)
    if isinstance(text, bytes):
        return [*_iter_byte_chunks(chars, spans)]
    return [Chunk(text[start:end], start, end) for start, end in spans]


def _iter_byte_chunks(text: str, spans: Iterable[tuple[int, int]]) -> Iterator[Chunk]:
    char_offset = byte_offset = 0
    for start, end in spans:
        byte_offset += len(text[char_offset:start].encode())
        char_offset, data = start, text[start:end].encode()
        yield Chunk(data, byte_offset, byte_offset + len(data))
