"""Rows of token ids, as the encoder, the packer and the shard formats exchange them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Ids = NDArray[np.integer[Any]]
type Counts = NDArray[np.int64]
type Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class RowBatch:
    """Consecutive rows. A row is a list of sequences: one document, none if it has no tokens, or several if packed."""

    ids: Ids
    mask: Mask | None  # True for each token to train on. None: all of them.
    sequence_lengths: Counts
    sequence_counts: Counts  # For each row.

    @staticmethod
    def from_documents(ids: Ids, mask: Mask | None, lengths: Counts) -> RowBatch:
        has_tokens = lengths > 0
        return RowBatch(ids, mask, lengths[has_tokens], has_tokens.astype(np.int64))

    @staticmethod
    def concatenate(batches: Sequence[RowBatch]) -> RowBatch:
        masks = [batch.mask for batch in batches if batch.mask is not None]
        return RowBatch(
            np.concatenate([batch.ids for batch in batches]),
            np.concatenate(masks) if masks else None,
            np.concatenate([batch.sequence_lengths for batch in batches]),
            np.concatenate([batch.sequence_counts for batch in batches]),
        )

    @property
    def row_count(self) -> int:
        return len(self.sequence_counts)

    def compute_row_bounds(self) -> Counts:
        return compute_bounds(self.sequence_lengths)[compute_bounds(self.sequence_counts)]


def compute_bounds(lengths: Counts | Sequence[int]) -> Counts:
    """The offsets of consecutive ranges: range `k` is [bounds[k], bounds[k + 1])."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def sum_ranges(values: Counts | Mask, lengths: Counts) -> Counts:
    """The sum of each consecutive range of `values`."""
    sums = np.zeros(len(lengths), np.int64)
    is_nonempty = lengths > 0
    sums[is_nonempty] = np.add.reduceat(values, compute_bounds(lengths)[:-1][is_nonempty], dtype=np.int64)
    return sums
