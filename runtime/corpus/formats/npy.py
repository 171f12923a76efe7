"""NumPy shards: all ids concatenated, and the bounds of the rows in them."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tokc.corpus.formats.base import ShardLayout, ShardReader, ShardWriter
from tokc.corpus.rows import Ids, RowBatch, compute_bounds

MASK_SUFFIX = ".mask.npy"
_IDS_SUFFIX = ".ids.npy"
_BOUNDS_SUFFIX = ".bounds.npy"
_SEQUENCE_BOUNDS_SUFFIX = ".sequence_bounds.npy"
_BATCH_TOKENS = 1 << 20


class ArrayAppender:
    """Writes a one-dimensional .npy file whose length is not known in advance."""

    def __init__(self, file: IO[bytes], dtype: str) -> None:
        self._file, self._dtype = file, np.dtype(dtype)
        self.length = 0
        self.write_header()

    def append(self, values: NDArray[Any]) -> None:
        self._file.write(values.astype(self._dtype, copy=False).data)
        self.length += len(values)

    def write_header(self) -> None:
        """NumPy pads a header so that it keeps its size when the array grows."""
        self._file.seek(0)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self.length,)}
        np.lib.format.write_array_header_1_0(self._file, header)


class NpyWriter(ShardWriter):
    def __init__(
        self, files: Mapping[str, IO[bytes]], layout: ShardLayout, staging_directory: str, cleanup: ExitStack
    ) -> None:
        dtypes = {_IDS_SUFFIX: layout.dtype, MASK_SUFFIX: "bool", _BOUNDS_SUFFIX: "<i8", _SEQUENCE_BOUNDS_SUFFIX: "<i8"}
        self._arrays = {suffix: ArrayAppender(file, dtypes[suffix]) for suffix, file in files.items()}
        for suffix in self._arrays.keys() & {_BOUNDS_SUFFIX, _SEQUENCE_BOUNDS_SUFFIX}:
            self._arrays[suffix].append(np.zeros(1))

    @staticmethod
    def get_suffixes(layout: ShardLayout) -> list[str]:
        optional = {MASK_SUFFIX: layout.has_mask, _SEQUENCE_BOUNDS_SUFFIX: layout.is_packed}
        return [_IDS_SUFFIX, _BOUNDS_SUFFIX, *(suffix for suffix, is_present in optional.items() if is_present)]

    def write_rows(self, batch: RowBatch) -> None:
        offset = self._arrays[_IDS_SUFFIX].length
        self._arrays[_IDS_SUFFIX].append(batch.ids)
        self._arrays[_BOUNDS_SUFFIX].append(offset + batch.compute_row_bounds()[1:])
        if batch.mask is not None:
            self._arrays[MASK_SUFFIX].append(batch.mask)
        if _SEQUENCE_BOUNDS_SUFFIX in self._arrays:
            self._arrays[_SEQUENCE_BOUNDS_SUFFIX].append(offset + compute_bounds(batch.sequence_lengths)[1:])

    def finish(self) -> None:
        for array in self._arrays.values():
            array.write_header()


class MappedReader(ShardReader):
    """A format whose ids, and mask if any, are flat arrays that are mapped into memory."""

    ids: Ids

    def __init__(self, prefix: str, layout: ShardLayout) -> None:
        self._mask = map_array(prefix + MASK_SUFFIX) if layout.has_mask else None

    @abstractmethod
    def get_token_offset(self, row_index: int) -> int:
        """The index in `ids` at which a row begins. For `row_count`, the number of ids."""

    def read_ids(self, row_index: int) -> Ids:
        return self.ids[self.get_token_offset(row_index) : self.get_token_offset(row_index + 1)]

    def get_batch_ranges(self) -> Iterator[tuple[int, int]]:
        start = 0
        while start < self.row_count:
            limit = self.get_token_offset(start) + _BATCH_TOKENS
            stop = bisect_left(range(self.row_count), limit, start + 1, key=self.get_token_offset)
            yield start, stop
            start = stop

    def slice_tokens(self, start: int, stop: int) -> tuple[Ids, NDArray[np.bool_] | None]:
        """The ids and the mask of a range of rows."""
        tokens = slice(self.get_token_offset(start), self.get_token_offset(stop))
        return self.ids[tokens], None if self._mask is None else self._mask[tokens]


class NpyReader(MappedReader):
    def __init__(self, prefix: str, layout: ShardLayout) -> None:
        super().__init__(prefix, layout)
        self.ids, self._bounds = map_array(prefix + _IDS_SUFFIX), map_array(prefix + _BOUNDS_SUFFIX)
        self._sequence_bounds = map_array(prefix + _SEQUENCE_BOUNDS_SUFFIX) if layout.is_packed else None
        self.row_count = len(self._bounds) - 1

    def get_token_offset(self, row_index: int) -> int:
        return int(self._bounds[row_index])

    def read_rows(self, start: int, stop: int) -> RowBatch:
        bounds = self._bounds[start : stop + 1]
        if self._sequence_bounds is None:
            return RowBatch.from_documents(*self.slice_tokens(start, stop), np.diff(bounds))
        # No sequence is empty, so each row bound occurs exactly once among the sequence bounds.
        indices = np.searchsorted(self._sequence_bounds, bounds)
        sequence_lengths = np.diff(self._sequence_bounds[indices[0] : indices[-1] + 1])
        return RowBatch(*self.slice_tokens(start, stop), sequence_lengths, np.diff(indices))


def map_array(path: str) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))
