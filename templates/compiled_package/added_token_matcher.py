"""Builds the tables with which the kernel finds added tokens (kernel/input/added_tokens.h)."""

from array import array
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from .description import AddedToken
from .overlay_buffer import OverlayBuffer


def hash_char_pair(first: Any, second: Any, bits: int) -> Any:
    """Mirrors engine/base.h, for ints or for arrays of uint64."""
    return ((first * 0x9E3779B1 ^ second) & 0xFFFFFFFF) * 0x85EBCA6B % (1 << 32) >> 32 - bits


def add_pair_filter(buffer: OverlayBuffer, tokens: list[AddedToken]) -> int:
    """Writes the filter that keeps partition points out of added tokens, and returns its offset."""
    constants = buffer.constants
    inside_pairs, edge_pairs = set[tuple[int, int]](), set[tuple[int, int]]()
    for text in filter(None, (token["normalized_content"] for token in tokens)):
        pairs = list(pairwise(map(ord, text))) or [(ord(text), constants["NO_CHAR"])]
        inside_pairs.update(pairs)
        edge_pairs.update((pairs[0], pairs[-1]))
    bits = constants["PAIR_TABLE_BITS"]
    table = bytearray(1 << bits)
    for flag, flagged_pairs in ((constants["PAIR_INSIDE"], inside_pairs), (constants["PAIR_AT_EDGE"], edge_pairs)):
        for first, second in flagged_pairs:
            table[hash_char_pair(first, second, bits)] |= flag
    return buffer.add_bytes(table)


def add_matcher(buffer: OverlayBuffer, tokens: list[AddedToken], *, normalized: bool) -> list[int]:
    """Writes the trie of the tokens with that `normalized` flag, and returns its Matcher."""
    indexes = _index_by_matched_text(tokens, normalized)
    children: dict[tuple[int, int], int] = {}
    token_numbers: dict[int, int] = {}
    for text, index in indexes.items():
        node = 0
        for char in text:
            node = children.setdefault((node, ord(char)), len(children) + 1)
        token_numbers[node] = index + 1

    # Linear probing, in a table that is under half full.
    bits = (2 * len(children)).bit_length()
    empty_slot = [0] * buffer.count_struct_words("MatcherEdge")
    slots = [empty_slot] * (1 << bits)
    for (parent, code_point), child in children.items():
        slot = hash_char_pair(parent, code_point, bits)
        while slots[slot] is not empty_slot:
            slot = (slot + 1) % len(slots)
        slots[slot] = buffer.pack_struct(
            "MatcherEdge", parent=parent, c=code_point, child=child, token=token_numbers.get(child, 0)
        )
    nibbles = [*array("I", _build_nibble_tables(indexes))]
    return buffer.pack_struct("Matcher", edges_offset=buffer.add_structs(slots), edge_bits=bits, nibbles=nibbles)


def _index_by_matched_text(tokens: list[AddedToken], normalized: bool) -> dict[str, int]:
    """Among tokens with equal normalized content, the reference picks one at random. This uses the lowest id."""
    indexes: dict[str, int] = {}
    for index, token in enumerate(tokens):
        if token["normalized"] == normalized:
            if not token["normalized_content"]:
                raise ValueError(f"the added token {token['content']!r} normalizes to an empty string")
            indexes.setdefault(token["normalized_content"], index)
    return indexes


def _build_nibble_tables(texts: Iterable[str]) -> bytearray:
    """Four tables of 16 bytes: the low and the high nibble of the low byte of the first and the second character.

    Each text is in one of eight buckets, and sets that bit in the entry for each of its nibbles. So the AND of the four
    entries is nonzero wherever a text starts. A text of one character accepts every second character.
    """
    tables = bytearray(64)
    buckets: dict[str, int] = {}
    for text in texts:
        bit = 1 << buckets.setdefault(text[0], len(buckets) % 8)
        for index in range(2):
            for low_byte in [ord(text[index]) & 0xFF] if index < len(text) else range(0, 0x100, 0x11):
                tables[32 * index + (low_byte & 15)] |= bit
                tables[32 * index + 16 + (low_byte >> 4)] |= bit
    return tables
