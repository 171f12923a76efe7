"""Reads a directory of shards by row."""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, SupportsIndex, overload

import numpy as np

from tokc.corpus.errors import CorpusError
from tokc.corpus.formats import READERS, ShardLayout, ShardReader
from tokc.corpus.manifest import MANIFEST_NAME, Summary, has_expected_size, has_valid_checksum, read_manifest
from tokc.corpus.rows import Counts, Ids, Mask, RowBatch
from tokc.file_system import StrPath

# Each of a shard's up to four mapped files holds a descriptor, and a process may have as few as 1,024.
_MAX_OPEN_SHARDS = 64


class Shards(Sequence[Ids]):
    """The rows of a finished local directory, as read-only arrays of ids. It can be pickled for loader processes.

    A row is a document or, if the job packed them, several.

    >>> shards = Shards("shards")
    >>> len(shards), shards[0]
    (7158, array([15496,    11,   995,    13], dtype=uint16))
    """

    def __init__(self, folder: StrPath) -> None:
        self.directory = os.path.realpath(folder)
        if not os.path.isfile(f"{self.directory}/{MANIFEST_NAME}"):
            raise CorpusError(
                f"{self.directory} has no {MANIFEST_NAME}: it holds no shards, or its job has not finished"
            )
        self.manifest, self._shards = read_manifest(self.directory)
        self.summary = Summary(self._shards)
        self._layout = ShardLayout.from_settings(self.manifest)
        self._files = [file for shard in self._shards for file in shard.files]
        for file in self._files:
            if not has_expected_size(self.directory, file):
                raise CorpusError(f"{self.directory}/{file.name} is missing, or its size differs from the manifest's")
        self._row_bounds = [0, *accumulate(shard.rows for shard in self._shards)]
        self._get_reader = lru_cache(_MAX_OPEN_SHARDS)(self._open_shard)

    @property
    def prefixes(self) -> list[str]:
        """The shards' paths without their suffixes, as Megatron's `--data-path` takes them."""
        return [f"{self.directory}/{shard.name}" for shard in self._shards if shard.files]

    def verify(self) -> None:
        """Read every file, and raise `CorpusError` unless it has the checksum in the manifest."""
        if corrupt_names := [file.name for file in self._files if not has_valid_checksum(self.directory, file)]:
            raise CorpusError(f"corrupt files in {self.directory}: {', '.join(corrupt_names)}")

    def __len__(self) -> int:
        return self._row_bounds[-1]

    @overload
    def __getitem__(self, index: SupportsIndex) -> Ids: ...
    @overload
    def __getitem__(self, index: slice) -> list[Ids]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Ids | list[Ids]:
        if isinstance(index, slice):
            return [self[row_index] for row_index in range(len(self))[index]]
        reader, row_index = self._locate_row(index)
        return reader.read_ids(row_index) if reader else np.empty(0, self._layout.dtype)

    def get_loss_mask(self, index: SupportsIndex) -> Mask:
        """For each id of a row, whether to train on it: the assistant's tokens with `chat`, and otherwise all."""
        row = self._read_row(index)
        return np.ones(len(row.ids), np.bool_) if row.mask is None else row.mask

    def get_sequence_lengths(self, index: SupportsIndex) -> Counts:
        """The lengths of the documents, or parts of documents, that a row holds. Their sum is the row's length."""
        return self._read_row(index).sequence_lengths

    def read_batches(self) -> Iterator[RowBatch]:
        """All rows in order, in batches of bounded size."""
        for shard_index, shard in enumerate(self._shards):
            if reader := self._open_shard(shard_index):
                yield from (reader.read_rows(start, stop) for start, stop in reader.get_batch_ranges())
            elif shard.rows:
                yield self._make_empty_rows(shard.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.directory,)

    def _locate_row(self, index: SupportsIndex) -> tuple[ShardReader | None, int]:
        row_index = operator.index(index)
        if not -len(self) <= row_index < len(self):
            raise IndexError(f"index {row_index} is out of range for {len(self)} rows")
        row_index %= len(self)
        shard_index = bisect_right(self._row_bounds, row_index) - 1
        return self._get_reader(shard_index), row_index - self._row_bounds[shard_index]

    def _read_row(self, index: SupportsIndex) -> RowBatch:
        reader, row_index = self._locate_row(index)
        return reader.read_rows(row_index, row_index + 1) if reader else self._make_empty_rows(1)

    def _make_empty_rows(self, row_count: int) -> RowBatch:
        return RowBatch.from_documents(np.empty(0, self._layout.dtype), None, np.zeros(row_count, np.int64))

    def _open_shard(self, shard_index: int) -> ShardReader | None:
        """None for a shard that has no files, because it has no tokens."""
        shard = self._shards[shard_index]
        return READERS[self._layout.format](f"{self.directory}/{shard.name}", self._layout) if shard.files else None
