"""Finds the adjacent characters that tokens span. Between any other two, a pre-token can be split.

If no token contains `ab`, every tokenization of a text has a token boundary between `a` and `b`. BPE then never merges
across it, so each side goes through the merges that it would alone. Every Unigram path passes through it, so the best
path is the best of each side, up to the rounding that the kernel accounts for.
"""

from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS, decode_tokens, iter_utf8_ranges
from tokc.compiler.unicode.charsets import (
    CODE_POINT_BITS,
    CODE_POINT_COUNT,
    BoolArray,
    CharPartition,
    IntArray,
    measure_lengths,
    sort_unique,
    to_code_points,
)

NON_ASCII_KIND, _LETTER_KIND, _DIGIT_KIND, _NEWLINE_KIND, _OTHER_ASCII_KIND, _SPACE_KIND = range(6)


@dataclass(frozen=True)
class SpannedPairs:
    lefts: IntArray
    rights: IntArray
    """Some token contains the code points `lefts[i]` and `rights[i]`, adjacent."""
    splittable: BoolArray
    """[code point]: the model encodes it independently of its neighbors, unlike an unknown one that it may fuse."""
    has_partial_chars: bool = False
    """Tokens can also contain part of a character's UTF-8."""
    needs_one_splittable: bool = False
    """A split needs only one of its two characters to be splittable."""

    def alias_space(self, replacement: str) -> SpannedPairs:
        """Returns the pairs for text in which a space stands for `replacement`."""
        lefts, rights = (np.where(chars == ord(replacement), ord(" "), chars) for chars in (self.lefts, self.rights))
        splittable = self.splittable.copy()
        splittable[ord(" ")] = splittable[ord(replacement)]
        lefts, rights = _deduplicate_pairs(
            np.r_[self.lefts, self.lefts, lefts, lefts], np.r_[self.rights, rights, self.rights, rights]
        )
        return replace(self, lefts=lefts, rights=rights, splittable=splittable)


def _deduplicate_pairs(lefts: IntArray, rights: IntArray) -> tuple[IntArray, IntArray]:
    keys = sort_unique(lefts << CODE_POINT_BITS | rights)
    return keys >> CODE_POINT_BITS, keys & (1 << CODE_POINT_BITS) - 1


def find_pairs_in_text(tokens: list[str], splittable: BoolArray) -> SpannedPairs:
    chars = to_code_points("".join(tokens))
    starts_token = np.zeros(len(chars) + 1, np.bool_)
    starts_token[measure_lengths(tokens).cumsum()] = True
    is_inside = ~starts_token[1:-1]
    return SpannedPairs(*_deduplicate_pairs(chars[:-1][is_inside], chars[1:][is_inside]), splittable)


def find_pairs_in_bytes(tokens: list[str], symbols: Container[str]) -> SpannedPairs:
    """`tokens` are in the byte alphabet. A character is splittable if all its bytes are in `symbols`."""
    texts = [data.decode(errors="ignore") for data in decode_tokens(tokens)]
    has_symbol = np.array([char in symbols for char in BYTE_CHARS])
    splittable = np.zeros(CODE_POINT_COUNT, np.bool_)
    for chars, utf8 in iter_utf8_ranges():
        splittable[chars] = np.logical_and.reduce([has_symbol[column] for column in utf8.T])
    return replace(find_pairs_in_text(texts, splittable), has_partial_chars=True)


def classify_by_kind(spaces: str) -> IntArray:
    """Returns the _KIND constant of each code point. Those in `spaces` get _SPACE_KIND, even if they are not ASCII."""
    kinds = np.full(CODE_POINT_COUNT, NON_ASCII_KIND)
    kinds[:128] = [
        _LETTER_KIND if char.isalpha() else _DIGIT_KIND if char.isdigit() else _OTHER_ASCII_KIND
        for char in map(chr, range(128))
    ]
    kinds[ord("\n")] = _NEWLINE_KIND
    kinds[to_code_points(spaces)] = _SPACE_KIND
    return kinds


def partition_by_neighbors(pairs: SpannedPairs, kinds: IntArray, max_classes: int) -> CharPartition:
    """Refines `kinds` by the kinds that tokens join each character to, so that a rare token excludes few contexts."""
    # The low byte has a bit for each kind that follows the character in a token, and the next for each that precedes.
    neighbor_kinds = np.zeros(CODE_POINT_COUNT, np.int64)
    np.bitwise_or.at(neighbor_kinds, pairs.lefts, 1 << kinds[pairs.rights])
    np.bitwise_or.at(neighbor_kinds, pairs.rights, 0x100 << kinds[pairs.lefts])
    space_bits, letter_bits = 0x101 << _SPACE_KIND, 0x101 << _LETTER_KIND
    # For non-ASCII characters, only adjacency to a space justifies another class.
    neighbor_kinds[kinds == NON_ASCII_KIND] &= space_bits
    signatures = (neighbor_kinds * 8 + kinds) * 2 + pairs.splittable
    finest = CharPartition.from_values(signatures)
    for neighbor_mask in (0xFFFF, space_bits | letter_bits, space_bits, 0):
        masked_signatures = signatures[finest.representatives] & (neighbor_mask << 4 | 0xF)
        partition = finest.merge_classes(np.unique(masked_signatures, return_inverse=True)[1])
        if partition.class_count <= max_classes:
            break
    return partition


def find_unspanned_classes(pairs: SpannedPairs, partition: CharPartition, space_replacement: str) -> BoolArray:
    """[left class, right class]: no token spans any two such characters."""
    unspanned = np.ones((partition.class_count,) * 2, np.bool_)
    unspanned[partition.classify(pairs.lefts), partition.classify(pairs.rights)] = False
    if pairs.has_partial_chars:
        # `pairs` omits the tokens that end inside a character, so only two ASCII characters are known to be unspanned.
        non_ascii_chars = np.append(partition.starts[partition.starts > 128], 128)
        if not space_replacement.isascii():
            non_ascii_chars = np.append(non_ascii_chars, ord(" "))
        classes = partition.classify(non_ascii_chars)
        unspanned[classes] = unspanned[:, classes] = False
    return unspanned
