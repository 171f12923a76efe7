"""`VocabularyTable`: the first level of the hot loop. kernel/cache/vocabulary_table.h mirrors the hash.

A key is stored at `its home slot XOR the displacement of its bucket`. The displacement puts the bucket's likeliest key
in the lowest free slot, so frequent keys share cache lines and pages. A key that finds no slot is left out, which costs
only speed.
"""

from itertools import chain, islice

import numpy as np

from tokc.compiler.c_layout import C, Struct

_MAX_SLOT_BITS, _DISPLACEMENT_BITS = 17, 16
_MAX_LOAD_FACTOR = 0.8
_SEQUENTIAL_ATTEMPTS, _RANDOM_ATTEMPTS = 3, 40


def build_vocabulary_table(fragment_ids: dict[bytes, tuple[int, ...]]) -> Struct:
    """`fragment_ids` is in order of decreasing likelihood."""
    if not fragment_ids:
        return {}
    slot_bits = min(max(4, int(len(fragment_ids) / _MAX_LOAD_FACTOR).bit_length()), _MAX_SLOT_BITS)
    bucket_bits = slot_bits - 2
    keys = list(islice(fragment_ids, int(_MAX_LOAD_FACTOR * 2**slot_bits)))
    lengths = np.fromiter(map(len, keys), np.uint32, len(keys))
    words = np.array(keys, f"S{C.VOCABULARY_KEY_BYTES}").view("<u4").reshape(len(keys), -1)

    multipliers = np.array([C.VOCABULARY_HASH_0, C.VOCABULARY_HASH_1, C.VOCABULARY_HASH_2], np.uint32)
    hashes = (words * multipliers).sum(axis=1, dtype=np.uint32) + lengths
    hashes = (hashes ^ hashes >> 15) * np.uint32(C.VOCABULARY_HASH_MIX)
    buckets, home_slots = hashes >> 32 - bucket_bits, (hashes ^ hashes >> 16) & (1 << slot_bits) - 1
    displacements = np.array(
        _find_displacements(buckets.tolist(), home_slots.tolist(), bucket_bits, slot_bits), np.uint16
    )

    # Where keys collide, the first one, which is the likeliest, gets the slot.
    slot_indices, stored = np.unique(home_slots ^ displacements[buckets], return_index=True)
    id_lists: list[tuple[int, ...]] = []

    def get_slot_value(ids: tuple[int, ...]) -> int:
        if len(ids) == 1:
            return ids[0]
        id_lists.append((*ids, *[0] * (C.ID_LIST_WORDS - 1 - len(ids)), len(ids)))
        return int(C.VOCABULARY_HAS_ID_LIST | len(id_lists) - 1)

    values = np.fromiter(map(get_slot_value, fragment_ids.values()), np.uint32, len(keys))
    slots = np.zeros((1 << slot_bits, C.VOCABULARY_SLOT_BYTES // 4), "<u4")
    slots[slot_indices] = np.column_stack([words, lengths << C.VOCABULARY_LENGTH_SHIFT | values])[stored]
    return {
        "displacements": displacements,
        "slots": slots.view(np.uint8).ravel(),
        "bucket_bits": bucket_bits,
        "slot_bits": slot_bits,
        **({"id_lists": np.array(id_lists, np.uint32).ravel()} if id_lists else {}),
    }


def _find_displacements(buckets: list[int], home_slots: list[int], bucket_bits: int, slot_bits: int) -> list[int]:
    home_slots_by_bucket: dict[int, list[int]] = {}
    for bucket, home_slot in zip(buckets, home_slots, strict=True):
        home_slots_by_bucket.setdefault(bucket, []).append(home_slot)
    # A displacement moves a key only within its segment of the table.
    segment_size = 1 << min(slot_bits, _DISPLACEMENT_BITS)
    lowest_free = list(range(0, 1 << slot_bits, segment_size))
    occupied, displacements = bytearray(1 << slot_bits), [0] * (1 << bucket_bits)
    is_occupied = occupied.__getitem__
    random_displacements = np.random.RandomState(1).randint(segment_size, size=_RANDOM_ATTEMPTS).tolist()
    for bucket, members in home_slots_by_bucket.items():
        segment = members[0] // segment_size
        first = lowest_free[segment] = max(
            occupied.find(0, lowest_free[segment], (segment + 1) * segment_size), lowest_free[segment]
        )
        sequential_displacements = (
            (members[0] ^ slot) % segment_size for slot in range(first, first + _SEQUENTIAL_ATTEMPTS)
        )
        best, best_collisions = 0, [1] * (len(members) + 1)
        for displacement in chain(sequential_displacements, random_displacements):
            # Lists compare in order, so a collision of a likelier key counts for more.
            collisions = [is_occupied(home_slot ^ displacement) for home_slot in members]
            if collisions < best_collisions:
                best, best_collisions = displacement, collisions
                if 1 not in collisions:
                    break
        displacements[bucket] = best
        for home_slot in members:
            occupied[home_slot ^ best] = 1
    return displacements
