"""Finds for each bucket of offsets a displacement that moves them all to free slots, for perfect hashes and tries."""

from collections.abc import Callable

import numpy as np

from tokc.compiler.unicode.charsets import BoolArray, IntArray

_MAX_CANDIDATES_PER_ROUND = 1 << 14
_MAX_FAILED_ROUNDS = 40


def place_buckets(
    buckets: IntArray,
    offsets: IntArray,
    bucket_count: int,
    occupied: BoolArray,
    displacement_limit: int,
    displace: Callable[[IntArray, IntArray], IntArray],
) -> IntArray | None:
    """Returns the displacement of each bucket and updates `occupied`, or returns None if the table is too full.

    Item `i` is in bucket `buckets[i]`, and goes to slot `displace(offsets[i], displacement)`. Large buckets are placed
    first, while the table is empty. In each round, all pending buckets of one size try random displacements, and each
    claims the slots of its first displacement that fits. A bucket is placed only if no other bucket overwrote any
    of its claims, so no slot is assigned twice.
    """
    rng = np.random.RandomState(0)
    sizes = np.bincount(buckets, minlength=bucket_count)
    offsets, starts = offsets[np.argsort(buckets, kind="stable")], sizes.cumsum() - sizes
    displacements, claims = np.zeros(bucket_count, np.int64), np.zeros(len(occupied), np.int64)
    for size in np.unique(sizes[sizes > 0])[::-1].tolist():
        pending = np.flatnonzero(sizes == size)
        failed_rounds = 0
        while len(pending):
            items = offsets[starts[pending, None] + np.arange(size)]
            candidate_count = max(1, min(_MAX_CANDIDATES_PER_ROUND // len(pending), 16 << 2 * failed_rounds))
            rows = np.repeat(np.arange(len(pending)), candidate_count)
            candidates = rng.randint(displacement_limit, size=len(rows))
            # Items are tested in groups of 1, 2, 4 and so on, since most candidates fail on the first few items.
            for power in range(size.bit_length()):
                group = items[rows, (1 << power) - 1 : (2 << power) - 1]
                fits = ~occupied[displace(group, candidates[:, None])].any(axis=1)
                rows, candidates = rows[fits], candidates[fits]
            rows, first_fit = np.unique(rows, return_index=True)
            slots = displace(items[rows], candidates[first_fit, None])
            claims[slots] = rows[:, None]
            is_placed = (claims[slots] == rows[:, None]).all(axis=1)
            occupied[slots[is_placed]] = True
            displacements[pending[rows[is_placed]]] = candidates[first_fit[is_placed]]
            pending = np.delete(pending, rows[is_placed])
            failed_rounds += not is_placed.any()
            if failed_rounds > _MAX_FAILED_ROUNDS:
                return None
    return displacements
