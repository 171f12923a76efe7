"""Megatron-LM's indexed data set. Each row is one of its documents.

The .bin file holds all ids. The .idx file holds a header, each sequence's length (int32), each sequence's byte offset
(int64), and the index of each document's first sequence followed by the number of sequences (int64).
"""

import struct
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import IO

import numpy as np

from tokc.corpus.errors import CorpusError
from tokc.corpus.formats.base import ShardLayout, ShardWriter
from tokc.corpus.formats.npy import MASK_SUFFIX, ArrayAppender, MappedReader
from tokc.corpus.rows import Counts, RowBatch, compute_bounds
from tokc.corpus.storage import read_chunks

# Magic, version, type code, number of sequences, number of documents + 1.
_HEADER = struct.Struct("<9sQBQQ")
_TYPE_CODES = {"int32": 4, "uint16": 8}


class MegatronWriter(ShardWriter):
    requires_tokens = True  # Megatron cannot map an empty .bin file.

    def __init__(
        self, files: Mapping[str, IO[bytes]], layout: ShardLayout, staging_directory: str, cleanup: ExitStack
    ) -> None:
        self._files, self._dtype = files, np.dtype(layout.dtype)
        self._mask = ArrayAppender(files[MASK_SUFFIX], "bool") if layout.has_mask else None
        # The index begins with its totals, so its columns are buffered in temporary files.
        self._lengths_file = cleanup.enter_context(tempfile.TemporaryFile(dir=staging_directory))  # noqa: SIM115
        self._counts_file = cleanup.enter_context(tempfile.TemporaryFile(dir=staging_directory))  # noqa: SIM115
        self._sequence_count = self._row_count = 0

    @staticmethod
    def get_suffixes(layout: ShardLayout) -> list[str]:
        return [".bin", ".idx", MASK_SUFFIX] if layout.has_mask else [".bin", ".idx"]

    def write_rows(self, batch: RowBatch) -> None:
        if batch.sequence_lengths.max(initial=0) >= 1 << 31:
            raise CorpusError("a document has 2**31 tokens or more, which Megatron's index cannot hold")
        self._files[".bin"].write(batch.ids.data)
        if self._mask and batch.mask is not None:
            self._mask.append(batch.mask)
        self._lengths_file.write(batch.sequence_lengths.data)
        self._counts_file.write(batch.sequence_counts.data)
        self._sequence_count += len(batch.sequence_lengths)
        self._row_count += batch.row_count

    def finish(self) -> None:
        if self._mask:
            self._mask.write_header()
        index_file, type_code = self._files[".idx"], _TYPE_CODES[self._dtype.name]
        index_file.write(_HEADER.pack(b"MMIDIDX", 1, type_code, self._sequence_count, self._row_count + 1))
        for bounds in _read_bounds(self._lengths_file):
            index_file.write(np.diff(bounds).astype("<i4").data)
        for bounds in _read_bounds(self._lengths_file):
            index_file.write((bounds[:-1] * self._dtype.itemsize).data)
        index_file.write(bytes(8))
        for bounds in _read_bounds(self._counts_file):
            index_file.write(bounds[1:].data)


class MegatronReader(MappedReader):
    def __init__(self, prefix: str, layout: ShardLayout) -> None:
        super().__init__(prefix, layout)
        self.ids = np.asarray(np.memmap(f"{prefix}.bin", layout.dtype, "r"))
        index = np.memmap(f"{prefix}.idx", np.uint8, "r").data
        *_, sequence_count, bound_count = _HEADER.unpack_from(index)
        self._lengths = np.frombuffer(index, "<i4", sequence_count, _HEADER.size)
        self._byte_offsets = np.frombuffer(index, "<i8", sequence_count, _HEADER.size + 4 * sequence_count)
        self._first_sequences = np.frombuffer(index, "<i8", bound_count, _HEADER.size + 12 * sequence_count)
        self.row_count = bound_count - 1

    def get_token_offset(self, row_index: int) -> int:
        sequence_index = self._first_sequences[row_index]
        if sequence_index == len(self._lengths):
            return len(self.ids)
        return int(self._byte_offsets[sequence_index]) // self.ids.itemsize

    def read_rows(self, start: int, stop: int) -> RowBatch:
        indices = self._first_sequences[start : stop + 1]
        sequence_lengths = self._lengths[indices[0] : indices[-1]].astype(np.int64)
        return RowBatch(*self.slice_tokens(start, stop), sequence_lengths, np.diff(indices))


def _read_bounds(file: IO[bytes]) -> Iterator[Counts]:
    """The cumulative sums of a file of int64, in chunks. Each chunk begins with the last sum of the previous one."""
    file.seek(0)
    total = 0
    for chunk in read_chunks(file):
        bounds = total + compute_bounds(np.frombuffer(chunk, np.int64))
        total = int(bounds[-1])
        yield bounds
