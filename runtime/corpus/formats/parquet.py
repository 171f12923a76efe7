"""Parquet shards, with the list columns that TRL's `SFTTrainer` reads: `input_ids`, `labels` and `seq_lengths`."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import IO

import numpy as np
import pyarrow as pa

from tokc.corpus.formats.base import ShardLayout, ShardReader, ShardWriter
from tokc.corpus.rows import Counts, Ids, RowBatch, compute_bounds

_IGNORED_LABEL = -100  # PyTorch's default `ignore_index`.
_ROW_GROUP_BYTES = 4 << 20


class ParquetWriter(ShardWriter):
    def __init__(
        self, files: Mapping[str, IO[bytes]], layout: ShardLayout, staging_directory: str, cleanup: ExitStack
    ) -> None:
        import pyarrow.parquet as pq

        item_types = {"input_ids": pa.from_numpy_dtype(np.dtype(layout.dtype))}
        if layout.has_mask:
            item_types["labels"] = pa.int32()
        if layout.is_packed:
            item_types["seq_lengths"] = pa.int32()
        self._schema = pa.schema([(name, pa.large_list(item_type)) for name, item_type in item_types.items()])
        # With labels, dictionary encoding and compression would cost more than tokenizing, and only halve the size.
        encoding = {"use_dictionary": False, "compression": "none"} if layout.has_mask else {}
        writer = pq.ParquetWriter(files[".parquet"], self._schema, write_statistics=False, **encoding)
        self._writer = cleanup.enter_context(writer)
        self._is_packed = layout.is_packed
        self._pending_batches: list[pa.RecordBatch] = []
        self._pending_bytes = 0

    @staticmethod
    def get_suffixes(layout: ShardLayout) -> list[str]:
        return [".parquet"]

    def write_rows(self, batch: RowBatch) -> None:
        bounds = batch.compute_row_bounds()
        columns = [_make_list_array(batch.ids, bounds)]
        if batch.mask is not None:
            columns.append(_make_list_array(np.where(batch.mask, batch.ids.astype(np.int32), _IGNORED_LABEL), bounds))
        if self._is_packed:
            sequence_lengths = batch.sequence_lengths.astype(np.int32)
            columns.append(_make_list_array(sequence_lengths, compute_bounds(batch.sequence_counts)))
        self._pending_batches.append(pa.RecordBatch.from_arrays(columns, schema=self._schema))
        self._pending_bytes += batch.ids.nbytes + bounds.nbytes
        if self._pending_bytes >= _ROW_GROUP_BYTES:
            self._write_row_group()

    def finish(self) -> None:
        if self._pending_batches:
            self._write_row_group()
        self._writer.close()

    def _write_row_group(self) -> None:
        self._writer.write_table(pa.Table.from_batches(self._pending_batches))
        self._pending_batches, self._pending_bytes = [], 0


class ParquetReader(ShardReader):
    def __init__(self, prefix: str, layout: ShardLayout) -> None:
        import pyarrow.parquet as pq

        self._path, self._layout = f"{prefix}.parquet", layout
        self._metadata = pq.read_metadata(self._path)
        group_sizes = (self._metadata.row_group(index).num_rows for index in range(self._metadata.num_row_groups))
        self._group_bounds: list[int] = [0, *accumulate(group_sizes)]
        self.row_count = self._group_bounds[-1]
        self._get_column = lru_cache(maxsize=3)(self._read_column)

    def read_ids(self, row_index: int) -> Ids:
        return self._slice_column("input_ids", row_index, row_index + 1)[0]

    def read_rows(self, start: int, stop: int) -> RowBatch:
        ids, bounds = self._slice_column("input_ids", start, stop)
        mask = self._slice_column("labels", start, stop)[0] != _IGNORED_LABEL if self._layout.has_mask else None
        if not self._layout.is_packed:
            return RowBatch.from_documents(ids, mask, np.diff(bounds))
        sequence_lengths, bounds = self._slice_column("seq_lengths", start, stop)
        return RowBatch(ids, mask, sequence_lengths.astype(np.int64), np.diff(bounds))

    def get_batch_ranges(self) -> Iterator[tuple[int, int]]:
        return ((start, stop) for start, stop in pairwise(self._group_bounds) if start < stop)

    def _slice_column(self, name: str, start: int, stop: int) -> tuple[Ids, Counts]:
        """The values and the list offsets of a range of rows in one row group."""
        group_index = bisect_right(self._group_bounds, start) - 1
        values, offsets = self._get_column(name, group_index)
        offsets = offsets[start - self._group_bounds[group_index] :][: stop - start + 1]
        return values[offsets[0] : offsets[-1]], offsets

    def _read_column(self, name: str, group_index: int) -> tuple[Ids, Counts]:
        import pyarrow.parquet as pq

        with pq.ParquetFile(self._path, metadata=self._metadata) as file:
            lists = file.read_row_group(group_index, [name]).column(0).combine_chunks()
        return lists.values.to_numpy(), lists.offsets.to_numpy()


def _make_list_array(values: Ids, bounds: Counts) -> pa.Array:
    return pa.LargeListArray.from_arrays(_view_as_arrow(bounds), _view_as_arrow(values))


def _view_as_arrow(values: Ids) -> pa.Array:
    """As `pa.array`, which would import pandas where that is installed."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])
