"""Sets and partitions of code points, stored as ranges, and the array helpers that they need."""

from collections.abc import Collection, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

CODE_POINT_COUNT = 0x110000
CODE_POINT_BITS = 21
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]


def to_code_points(text: str) -> IntArray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.int64)


def to_text(code_points: IntArray) -> str:
    return code_points.astype("<u4").tobytes().decode("utf-32-le")


def measure_lengths(items: Collection[Sized]) -> IntArray:
    return np.fromiter(map(len, items), np.int64, len(items))


def sort_unique(values: IntArray) -> IntArray:
    """Returns `np.unique(values)`. That function hashes integers, which is several times slower than sorting them."""
    ordered = np.sort(values)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]


def assign_row_ids(rows: NDArray[np.generic]) -> IntArray:
    """Returns an id for each row, from 0 in order of first appearance. Equal rows get the same id."""
    row_ids: dict[bytes, int] = {}
    return np.array([row_ids.setdefault(row.tobytes(), len(row_ids)) for row in rows], np.int64)


def find_first_indices(values: IntArray) -> IntArray:
    """Returns the index of the first occurrence of each distinct value, in order of value."""
    return np.unique(values, return_index=True)[1]


@dataclass(frozen=True)
class CharSet:
    bounds: tuple[int, ...] = ()
    """The start and the exclusive end of each range, in increasing order."""

    @staticmethod
    def from_chars(chars: str) -> CharSet:
        points = sort_unique(to_code_points(chars))
        return CharSet(tuple(np.setxor1d(points, points + 1, assume_unique=True).tolist()))

    @staticmethod
    def from_mask(mask: BoolArray) -> CharSet:
        return CharSet(tuple(np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()))

    def contains(self, code_points: IntArray) -> BoolArray:
        return np.asarray(np.searchsorted(self.bounds, code_points, side="right") % 2 == 1)

    def to_mask(self) -> BoolArray:
        return np.repeat(np.arange(len(self.bounds) + 1) % 2 == 1, np.diff([0, *self.bounds, CODE_POINT_COUNT]))

    def __invert__(self) -> CharSet:
        return CharSet(tuple(sorted({0, CODE_POINT_COUNT}.symmetric_difference(self.bounds))))


ALL_CHARS = CharSet((0, CODE_POINT_COUNT))


@dataclass(frozen=True, eq=False)
class CharPartition:
    """Divides the code points into equivalence classes, which are numbered from 0 with no gaps."""

    starts: IntArray
    range_classes: IntArray
    """The class of the range that begins at each of `starts`."""

    @staticmethod
    def from_sets(char_sets: Iterable[CharSet]) -> CharPartition:
        """Returns the coarsest partition in which each set is a union of classes."""
        return CharPartition.from_partitions([*map(CharPartition.from_set, char_sets)])

    @staticmethod
    def from_set(char_set: CharSet) -> CharPartition:
        starts = np.array(sorted({0, *char_set.bounds} - {CODE_POINT_COUNT}))
        return CharPartition(starts, np.arange(len(starts)) % 2)

    @staticmethod
    def from_values(values: IntArray) -> CharPartition:
        """`values` is indexed by code point. Code points with equal values form a class."""
        starts = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
        return CharPartition(starts, np.unique(values[starts], return_inverse=True)[1])

    @staticmethod
    def from_partitions(partitions: Sequence[CharPartition]) -> CharPartition:
        """Returns the coarsest common refinement."""
        starts = sort_unique(np.concatenate([[0], *(partition.starts for partition in partitions)]))
        classes = np.zeros(len(starts), np.int64)
        for partition in partitions:
            classes = np.unique(classes * partition.class_count + partition.classify(starts), return_inverse=True)[1]
        return CharPartition(starts, classes)

    @cached_property
    def class_count(self) -> int:
        return int(self.range_classes.max()) + 1

    @cached_property
    def representatives(self) -> IntArray:
        """The first code point of each class."""
        return self.starts[find_first_indices(self.range_classes)]

    def classify(self, code_points: IntArray) -> IntArray:
        return self.range_classes[np.searchsorted(self.starts, code_points, side="right") - 1]

    def merge_classes(self, groups: IntArray) -> CharPartition:
        """`groups` has the new class of each class."""
        return CharPartition(self.starts, groups[self.range_classes])

    def expand(self, class_values: IntArray | BoolArray | None = None) -> IntArray:
        """Returns for every code point the entry of `class_values` for its class, or by default the class itself."""
        values = self.range_classes if class_values is None else class_values[self.range_classes].astype(np.int64)
        return np.repeat(values, np.diff(self.starts, append=CODE_POINT_COUNT))
