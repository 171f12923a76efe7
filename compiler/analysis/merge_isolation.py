"""Byte-level BPE: proves that the bytes of a character merge among themselves, unaffected by its neighbors.

Alone, a character's bytes go through a fixed sequence of merges. A neighbor can change that sequence only by merging
with the character's first or last part, and only if that merge ranks no later than the character's own next merge.
Neighbors fall into 32 groups by their adjacent byte, and each character gets, for each side, the mask of the groups
that have such a merge. If neither actual neighbor is in its mask, the character is merge-isolated: it can enter the
merge loop as one symbol, and only tokens made of whole characters can span its ends.
"""

from dataclasses import dataclass

import numpy as np

from tokc.compiler.analysis.bpe import NO_RANK, MergeIndex
from tokc.compiler.ir.spec import Bpe
from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS, decode_tokens, iter_utf8_ranges
from tokc.compiler.unicode.charsets import IntArray, measure_lengths

_GROUP_COUNT, _UNIT_COUNT = 32, 0x10000
_ALL_GROUPS = (1 << _GROUP_COUNT) - 1


@dataclass(frozen=True)
class MergeIsolation:
    symbols: IntArray
    """[code unit]: the one symbol that it can start as when it is merge-isolated, or -1."""
    conflict_masks: IntArray
    """[code unit, 4]: the groups that conflict with it on its left and on its right, then the bit of its own group as a
    left neighbor and as a right neighbor."""


def _classify_left_neighbors(last_bytes: IntArray) -> IntArray:
    return np.where(last_bytes < 0x80, last_bytes != ord(" "), 2 + last_bytes % (_GROUP_COUNT - 2))


def _classify_right_neighbors(first_bytes: IntArray) -> IntArray:
    return np.where(first_bytes < 0x80, 0, 1 + first_bytes % (_GROUP_COUNT - 1))


class _CrossCharMerges:
    """For one side of a character: the lowest rank at which each of its parts merges with each group of neighbors."""

    def __init__(self, part_indices: IntArray, parts: IntArray, groups: IntArray, ranks: IntArray) -> None:
        self._part_indices = part_indices
        self._min_ranks = np.full((part_indices.max() + 1, _GROUP_COUNT), NO_RANK + 1)
        np.minimum.at(self._min_ranks, (part_indices[parts], groups), ranks)

    def find_conflicts(self, parts: IntArray, ranks: IntArray) -> IntArray:
        """Returns for each of `parts` the mask of the groups that it can merge with at its rank or earlier."""
        conflicts = self._min_ranks[self._part_indices[parts]] <= ranks[:, None]
        return np.packbits(conflicts, bitorder="little").view("<u4").astype(np.int64)


def analyze_merge_isolation(bpe: Bpe, merges: IntArray, space_replacement: str) -> MergeIsolation:
    """`merges` are the live rows of `bpe.merges`. A space in the unit buffer may stand for `space_replacement`."""
    symbol_ids = np.fromiter(bpe.symbols.values(), np.int64, len(bpe.symbols))
    texts = [text or b"?" for text in decode_tokens(bpe.symbols)]
    lengths = measure_lengths(texts)
    text_bytes = np.frombuffer(b"".join(texts), np.uint8)
    first_bytes, last_bytes, part_indices = np.zeros((3, symbol_ids.max(initial=0) + 1), np.int64)
    first_bytes[symbol_ids] = text_bytes[lengths.cumsum() - lengths]
    last_bytes[symbol_ids] = text_bytes[lengths.cumsum() - 1]
    # A proper part of a character is one or two non-ASCII bytes. All other symbols share index 0, which is never read.
    part_ids = symbol_ids[(lengths < 3) & (np.minimum(first_bytes, last_bytes)[symbol_ids] >= 0x80)]
    part_indices[part_ids] = np.arange(1, len(part_ids) + 1)

    is_within_char = first_bytes[merges[:, 1]] & 0xC0 == 0x80
    within_char_merges = MergeIndex(merges[is_within_char])
    lefts, rights, _, cross_char_ranks = merges[~is_within_char].T
    left_merges = _CrossCharMerges(part_indices, rights, _classify_left_neighbors(last_bytes[lefts]), cross_char_ranks)
    right_merges = _CrossCharMerges(
        part_indices, lefts, _classify_right_neighbors(first_bytes[rights]), cross_char_ranks
    )
    first_use_ranks = np.full(len(part_indices), NO_RANK)
    np.minimum.at(first_use_ranks, merges[:, :2].ravel(), np.repeat(merges[:, 3], 2))

    byte_symbols = np.array([bpe.symbols.get(char, -1) for char in BYTE_CHARS])
    symbols, masks = np.full(_UNIT_COUNT, -1), np.full((_UNIT_COUNT, 4), _ALL_GROUPS)
    for chars, char_bytes in iter_utf8_ranges(_UNIT_COUNT - 1):  # U+FFFF is reserved in the unit buffer.
        is_known = (byte_symbols[char_bytes] >= 0).all(axis=1)
        units, utf8 = chars[is_known], char_bytes[is_known].astype(np.int64)
        masks[units, :2] = 0
        masks[units, 2] = 1 << _classify_left_neighbors(utf8[:, -1])
        masks[units, 3] = 1 << _classify_right_neighbors(utf8[:, 0])
        parts, max_ranks = byte_symbols[utf8], np.full(len(units), -1)
        for length in range(parts.shape[1], 1, -1):
            pair_rows = within_char_merges.find_rows(parts[:, :-1], parts[:, 1:])
            indices, best = np.arange(len(units)), within_char_merges.ranks[pair_rows].argmin(axis=1)
            rows = pair_rows[indices, best]
            ranks = within_char_merges.ranks[rows]
            masks[units, 0] |= left_merges.find_conflicts(parts[:, 0], ranks)
            masks[units, 1] |= right_merges.find_conflicts(parts[:, -1], ranks)
            parts[indices, best] = within_char_merges.results[rows]
            parts = parts[np.arange(length) != best[:, None] + 1].reshape(len(units), length - 1)
            units, parts, max_ranks = units[rows >= 0], parts[rows >= 0], np.maximum(max_ranks, ranks)[rows >= 0]
        # A merge of the whole character with a lower rank than an inner one would apply too early from one symbol.
        can_start_whole = first_use_ranks[parts[:, 0]] > max_ranks
        symbols[units[can_start_whole]] = parts[can_start_whole, 0]
    masks[ord(" ")] |= masks[min(ord(space_replacement), _UNIT_COUNT - 1)]
    return MergeIsolation(symbols, masks)
