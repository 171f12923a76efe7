"""Reads a SentencePiece character map: a Darts double-array trie of UTF-8 keys, then their replacements."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.limits import MAX_CHARSMAP_KEY_BYTES, MAX_CHARSMAP_RULES, MAX_TOKEN_CHARS
from tokc.compiler.unicode.charsets import IntArray


@dataclass(frozen=True, eq=False)
class Charsmap:
    units: NDArray[np.uint32]
    replacements: bytes
    rules: dict[str, str]


@lru_cache(maxsize=4)
def read_charsmap(blob: bytes, json_path: str) -> Charsmap:
    """Validates every path of the trie, since the kernel follows them without bounds checks."""
    if not blob:
        return Charsmap(np.zeros(0, np.uint32), b"", {})
    size = int.from_bytes(blob[:4], "little")
    if not 0 < size <= len(blob) - 4 or size % 4:
        raise UnsupportedTokenizerError(
            json_path, "the character map is corrupt: its trie does not have the size that its header states"
        )
    units, replacements = np.frombuffer(blob, "<u4", size // 4, 4), blob[4 + size :]
    try:
        keys, offsets = _walk_trie(units.astype(np.int64), json_path)
        texts = {offset: _read_replacement(replacements, offset) for offset in set(offsets)}
        rules = dict(zip(keys.decode().split("\0")[:-1], map(texts.__getitem__, offsets), strict=True))
        return Charsmap(units, replacements, rules)
    except ValueError, IndexError:
        raise UnsupportedTokenizerError(
            json_path, "the character map is corrupt: a rule is not UTF-8, or is out of bounds"
        ) from None


def _read_replacement(replacements: bytes, offset: int) -> str:
    return replacements[offset : replacements.index(b"\0", offset, offset + MAX_TOKEN_CHARS)].decode()


def _decode_offsets(units: IntArray) -> IntArray:
    """A Darts unit has a label in bits 0 to 7, a has-leaf flag in bit 8, and in bits 10 to 31 the XOR offset of its
    children, which is shifted left by 8 if bit 9 is set. A leaf unit has bit 31 set, and a value in the other bits."""
    return units >> 10 << ((units & 1 << 9) >> 6)


def _walk_trie(units: IntArray, json_path: str) -> tuple[bytes, list[int]]:
    """Returns the keys in breadth-first order, each terminated by NUL, and their replacements' offsets."""
    labels = units & 0x800000FF
    children = np.flatnonzero((labels > 0) & (labels < 256))
    children = children[np.argsort(children ^ labels[children], kind="stable")]
    parents = children ^ labels[children]
    nodes, keys = _decode_offsets(units[:1]), np.zeros((1, 0), np.uint8)
    complete_keys: list[bytes] = []
    offsets: list[int] = []
    node_count = 0
    while len(nodes):
        first = np.searchsorted(parents, nodes)
        counts = np.searchsorted(parents, nodes, side="right") - first
        node_count += int(counts.sum())
        if node_count > MAX_CHARSMAP_RULES or keys.shape[1] > MAX_CHARSMAP_KEY_BYTES:
            limits = f"{MAX_CHARSMAP_RULES:,} rules of {MAX_CHARSMAP_KEY_BYTES} bytes"
            raise UnsupportedTokenizerError(
                json_path, f"the character map is corrupt, or exceeds the limit of {limits}"
            )
        reached = children[np.repeat(first - (counts.cumsum() - counts), counts) + np.arange(counts.sum())]
        keys = np.column_stack([np.repeat(keys, counts, axis=0), labels[reached].astype(np.uint8)])
        nodes = reached ^ _decode_offsets(units[reached])
        ends_key = units[reached] & 0x100 != 0
        complete_keys.append(np.pad(keys[ends_key], ((0, 0), (0, 1))).tobytes())
        offsets += (units[nodes[ends_key]] & 0x7FFFFFFF).tolist()
    return b"".join(complete_keys), offsets
