"""A rough estimate of how common characters are in text of any kind. It affects only speed, never results."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, CharPartition, IntArray, to_code_points

type Weights = NDArray[np.float32]


@cache
def _compute_cumulative_frequencies() -> NDArray[np.float64]:
    frequencies = np.zeros(0x10000)
    frequencies[:0x80], frequencies[0x80:0x3100], frequencies[0x3100:0xD800] = 0.001, 0.002, 0.0004
    frequencies[0xFF00:0xFF60], frequencies[0x21:0x7F] = 0.01, 0.3
    frequencies[to_code_points("abcdefghijklmnopqrstuvwxyz\n")] = 2
    frequencies[to_code_points(" ▁")] = 12
    return np.append(0, frequencies.cumsum())


def estimate_weights(partition: CharPartition) -> Weights:
    """Returns a weight for each context index: the edge of the text, and then each class."""
    bounds = np.append(partition.starts, CODE_POINT_COUNT)
    range_frequencies = np.diff(_compute_cumulative_frequencies().take(bounds, mode="clip"))
    totals = np.bincount(partition.range_classes, range_frequencies, partition.class_count) + 1e-4
    # The exponent flattens the distribution, since any one text is dominated by a few classes.
    return np.concatenate([[0.3], totals]).astype(np.float32) ** np.float32(0.7)


def group_rare_classes(partition: CharPartition, max_count: int) -> IntArray:
    """Returns a group for each class, such that the rarest classes share a group and there are at most `max_count`."""
    if partition.class_count <= max_count:
        return np.arange(partition.class_count)
    ranks = np.argsort(np.argsort(-estimate_weights(partition)[1:], kind="stable"))
    return np.minimum(ranks, max_count - 1)
