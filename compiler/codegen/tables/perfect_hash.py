"""Perfect hashing by "hash and displace".

The top `bucket_bits` of a key's hash select its bucket, and the next `slot_bits` are its home slot. The key is stored
at `home slot XOR displacement of the bucket`, and the displacements are chosen so that no two keys share a slot.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.c_layout import Struct
from tokc.compiler.codegen.tables.placement import place_buckets
from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.unicode.charsets import IntArray

type HashArray = NDArray[np.uint64]
_MAX_LOAD_FACTOR = 0.82
_MAX_ATTEMPTS = 60


@dataclass(frozen=True)
class PerfectHash:
    hashes: HashArray
    slots: IntArray
    """`hashes` and `slots` are indexed by key."""
    displacements: IntArray
    """Indexed by bucket. Each fits in 16 bits."""
    multiplier: int
    bucket_bits: int
    slot_bits: int

    @property
    def parameters(self) -> Struct:
        return {"multiplier": self.multiplier, "bucket_bits": self.bucket_bits, "slot_bits": self.slot_bits}


def find_perfect_hash(
    hash_keys: Callable[[int], HashArray],
    key_count: int,
    json_path: str,
    *,
    zero_bits: int = 0,
    hot_keys: IntArray | None = None,
) -> PerfectHash:
    """`hash_keys` returns the hash of every key for a multiplier, which is an odd number shifted left by `zero_bits`.

    `hot_keys` are the indices of at most a tenth of the keys. They are placed close together, to share cache lines.
    """
    slot_bits = max(2, int(key_count / _MAX_LOAD_FACTOR).bit_length())
    rng = np.random.RandomState(1)
    for attempt in range(_MAX_ATTEMPTS):
        # No displacement separates two keys with the same bucket and home slot. More buckets make that less likely.
        bucket_bits = min(max(1, slot_bits - 2 + attempt // 20), 64 - zero_bits - slot_bits)
        multiplier = (int.from_bytes(rng.bytes(8), "little") | 1) << zero_bits & (1 << 64) - 1
        hashes = hash_keys(multiplier)
        top_bits = (hashes >> np.uint64(64 - bucket_bits - slot_bits)).astype(np.int64)
        if (np.diff(np.sort(top_bits)) == 0).any():
            continue
        buckets, home_slots = top_bits >> slot_bits, top_bits & (1 << slot_bits) - 1
        clustered_keys = hot_keys if attempt < _MAX_ATTEMPTS // 2 else None
        displacements = _find_displacements(buckets, home_slots, bucket_bits, slot_bits, clustered_keys)
        if displacements is not None:
            slots = home_slots ^ displacements[buckets]
            return PerfectHash(hashes, slots, displacements, multiplier, bucket_bits, slot_bits)
    raise UnsupportedTokenizerError(json_path, f"no perfect hash function was found for it in {_MAX_ATTEMPTS} attempts")


def _find_displacements(
    buckets: IntArray, home_slots: IntArray, bucket_bits: int, slot_bits: int, hot_keys: IntArray | None
) -> IntArray | None:
    occupied, limit = np.zeros(1 << slot_bits, np.bool_), min(1 << slot_bits, 1 << 16)
    bucket_count = 1 << bucket_bits
    in_hot_bucket, displacements = np.zeros(len(buckets), np.bool_), np.zeros(bucket_count, np.int64)
    if hot_keys is not None and limit >= 1 << 12:
        # The top three bits of a displacement cancel those of the hot key's home slot, which confines the hot keys to
        # an eighth of the table. Their buckets are placed first, by the remaining bits.
        displacements[buckets[hot_keys]] = home_slots[hot_keys] & limit - limit // 8
        in_hot_bucket = np.isin(buckets, buckets[hot_keys])
        offsets = (home_slots ^ displacements[buckets])[in_hot_bucket]
        low_bits = place_buckets(buckets[in_hot_bucket], offsets, bucket_count, occupied, limit // 8, np.bitwise_xor)
        if low_bits is None:
            return None
        displacements |= low_bits
    is_cold = ~in_hot_bucket
    cold_displacements = place_buckets(
        buckets[is_cold], home_slots[is_cold], bucket_count, occupied, limit, np.bitwise_xor
    )
    return None if cold_displacements is None else displacements | cold_displacements
