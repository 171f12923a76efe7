"""Packs sequences into rows of a fixed maximum length, in bounded memory.

Sequences are buffered in a window, which is packed whenever it is full. Rows that are not nearly full are not written:
their sequences are deferred to the next window, so each window does not add its own partly empty rows. The result
depends only on the order and the sizes of the batches, and never on timing.
"""

from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import batched

import numpy as np

from tokc.corpus.rows import RowBatch, compute_bounds

_WINDOW_TOKENS = 1 << 22
_WINDOW_SEQUENCES = 1 << 17
_MIN_WINDOW_ROWS = 16
_MIN_FILL_FRACTION = 0.998
_OUTPUT_BATCH_TOKENS = 1 << 19


def pack_batches(batches: Iterable[RowBatch], row_length: int) -> Iterator[RowBatch]:
    """No sequence may be longer than `row_length`."""
    window: list[RowBatch] = []
    token_count = sequence_count = 0
    for batch in batches:
        window.append(batch)
        token_count += len(batch.ids)
        sequence_count += len(batch.sequence_lengths)
        is_full = token_count >= _WINDOW_TOKENS or sequence_count >= _WINDOW_SEQUENCES
        if is_full and token_count >= _MIN_WINDOW_ROWS * row_length:
            remainder = yield from _pack_window(window, row_length, max_deferred_tokens=token_count // 2)
            window, token_count, sequence_count = [remainder], len(remainder.ids), len(remainder.sequence_lengths)
    if token_count:
        yield from _pack_window(window, row_length, max_deferred_tokens=0)


def assign_rows(lengths: Sequence[int], row_length: int) -> list[list[int]]:
    """The indices of the sequences in each row.

    This is best-fit decreasing, one row at a time, with lookahead. A row begins with the longest remaining sequence.
    If one or two sequences fill the rest exactly, they complete it. Otherwise it takes the longest sequence that still
    leaves capacity for two at the lower quartile of the distinct lengths, because many pairs have that sum, or else the
    longest that fits.
    """
    pool = _SequencePool(lengths)
    rows = []
    while pool.lengths:
        capacity, row = row_length, list[int]()
        reserved_capacity = 2 * pool.lengths[len(pool.lengths) // 4]
        selected: tuple[int, ...] = (pool.lengths[-1],)
        while selected:
            row += map(pool.pop_sequence, selected)
            capacity -= sum(selected)
            selected = pool.find_exact_fit(capacity) or pool.find_longest(capacity - reserved_capacity)
            selected = selected or pool.find_longest(capacity)
        rows.append(row)
    return rows


class _SequencePool:
    """The unassigned sequences, by length."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._indices_by_length: dict[int, list[int]] = {}
        for index in reversed(range(len(lengths))):
            self._indices_by_length.setdefault(lengths[index], []).append(index)
        self.lengths = sorted(self._indices_by_length)  # The distinct lengths that remain.
        self._max_length = max(self.lengths, default=0)
        # Bit n is set if a sequence of length n remains; in the reversed set, bit (max_length - n).
        self._length_bits = sum(1 << length for length in self.lengths)
        self._reversed_length_bits = sum(1 << (self._max_length - length) for length in self.lengths)

    def pop_sequence(self, length: int) -> int:
        indices = self._indices_by_length[length]
        if len(indices) == 1:
            del self._indices_by_length[length], self.lengths[bisect_right(self.lengths, length) - 1]
            self._length_bits ^= 1 << length
            self._reversed_length_bits ^= 1 << (self._max_length - length)
        return indices.pop()

    def find_longest(self, capacity: int) -> tuple[int, ...]:
        index = bisect_right(self.lengths, capacity)
        return (self.lengths[index - 1],) if index else ()

    def find_exact_fit(self, capacity: int) -> tuple[int, ...]:
        """One or two remaining lengths whose sum is `capacity`, or none."""
        if capacity in self._indices_by_length:
            return (capacity,)
        if not 0 < capacity <= 2 * self._max_length:
            return ()
        # After this shift, bit n is set if a sequence of length (capacity - n) remains.
        shift = self._max_length - capacity
        complements = self._reversed_length_bits >> shift if shift >= 0 else self._reversed_length_bits << -shift
        # The pair with the smallest difference is selected, which keeps the short sequences for small capacities.
        shorter_length = (self._length_bits & complements & ((2 << capacity // 2) - 1)).bit_length() - 1
        if shorter_length < 0 or (2 * shorter_length == capacity and len(self._indices_by_length[shorter_length]) < 2):
            return ()
        return shorter_length, capacity - shorter_length


def _pack_window(
    window: list[RowBatch], row_length: int, max_deferred_tokens: int
) -> Generator[RowBatch, None, RowBatch]:
    """Yields the packed rows, and returns the sequences that are deferred to the next window."""
    window_batch = RowBatch.concatenate(window)
    window.clear()
    lengths, bounds = window_batch.sequence_lengths.tolist(), compute_bounds(window_batch.sequence_lengths).tolist()

    def gather_rows(rows: Sequence[list[int]]) -> RowBatch:
        indices = [index for row in rows for index in row]
        slices = [slice(0), *(slice(bounds[index], bounds[index + 1]) for index in indices)]
        return RowBatch(
            np.concatenate([window_batch.ids[part] for part in slices]),
            None if window_batch.mask is None else np.concatenate([window_batch.mask[part] for part in slices]),
            window_batch.sequence_lengths[indices],
            np.array([len(row) for row in rows], np.int64),
        )

    complete_rows, deferred_indices = [], []
    sized_rows = [(sum(lengths[index] for index in row), row) for row in assign_rows(lengths, row_length)]
    for row_size, row in sorted(sized_rows):
        if row_size < _MIN_FILL_FRACTION * row_length and row_size <= max_deferred_tokens:
            deferred_indices += row
            max_deferred_tokens -= row_size
        else:
            complete_rows.append(sorted(row))
    # Sort by first sequence, so that the rows are roughly in input order and not sorted by length.
    for rows in batched(sorted(complete_rows), max(1, _OUTPUT_BATCH_TOKENS // row_length), strict=False):
        yield gather_rows(rows)
    return gather_rows([sorted(deferred_indices)])
