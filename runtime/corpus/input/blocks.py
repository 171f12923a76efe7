"""Reads a span of a file as blocks of whole records."""

import io
from abc import ABC, abstractmethod
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from collections.abc import Buffer, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tokc.corpus.errors import CorpusError
from tokc.corpus.input.decompression import DECOMPRESSION_ERRORS, open_decompressed, open_pipe
from tokc.corpus.input.discovery import InputFile
from tokc.corpus.plan import Span
from tokc.corpus.storage import get_storage

# Shards end between blocks, so changing this size changes the manifest's format version.
BLOCK_BYTES = 2 << 20
MAX_RECORD_BYTES = 1 << 30

_TYPICAL_MAX_LINE_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class InvalidRecord:
    """Replaces the value of a record that cannot be encoded."""

    reason: str


@dataclass
class Block(ABC):
    """The whole records in [start, stop): byte offsets after decompression, or row indices for Parquet."""

    span: Span
    start: int
    stop: int
    stored_bytes: int  # The size in storage, which is before decompression.

    @property
    @abstractmethod
    def size(self) -> int:
        """The bytes that count toward `shard_size`."""

    @abstractmethod
    def get_buffers(self) -> Iterable[Buffer]:
        """The data that the input's checksum covers."""

    @abstractmethod
    def count_lines(self) -> int:
        """The number of lines or rows, including blank ones."""

    @abstractmethod
    def parse_texts(self) -> tuple[int, pa.Array | pa.ChunkedArray] | None:
        """The fast path: `count_lines()`, and all texts as one array. None if the block needs `parse_records`."""

    @abstractmethod
    def parse_records(self) -> Iterator[tuple[int, Any]]:
        """Each record's 0-based line in the block, and its UTF-8 text, its `Conversation` or a `InvalidRecord`.

        `parse_texts` must give the same texts.
        """


@contextmanager
def open_input(file: InputFile) -> Iterator[io.BufferedReader]:
    """Open a file without decompressing it. Errors name the file, which must not change until it is closed."""
    storage = get_storage(file.path)
    try:
        with storage.open(file.path) as stream:
            yield stream
    except (OSError, pa.ArrowException, *DECOMPRESSION_ERRORS) as error:
        raise CorpusError(f"{file.display_name} cannot be read: {getattr(error, 'strerror', None) or error}") from error
    if not file.is_pipe:
        status = storage.get_status(file.path)
        if status is None or (status.size, status.mtime_ns) != (file.status.size, file.status.mtime_ns):
            raise CorpusError(f"{file.display_name} changed while the job was running")


def read_byte_blocks(span: Span, block_bytes: int | None) -> Iterator[tuple[int, bytearray, int]]:
    """(offset, whole lines, stored bytes consumed) for each block. With `block_bytes=None`, the file is one block.

    There is at least one block, so that the manifest also lists an empty file.
    """
    file = span.file
    with open_input(file) as stored_stream:
        stream: io.BufferedIOBase = stored_stream
        stop = span.stop
        if file.codec:
            stream = open_decompressed(stored_stream, file.codec)
        elif file.is_pipe:
            stream = open_pipe(stored_stream)
        elif stop is None:
            stop = file.status.size
        offset = _seek_line_start(stream, span.start)
        previous_stored_offset, is_first_block = span.start, True
        while True:
            if block_bytes is None:
                data = _read_document(stream, file)
            else:
                requested_bytes = block_bytes if stop is None else max(0, min(block_bytes, stop - offset))
                data = _read_lines(stream, requested_bytes, file)
                # Not a bad record: if it were skipped, the other lines would be accepted as UTF-8 that contains NULs.
                if offset == 0 and data.startswith((BOM_UTF16_LE, BOM_UTF16_BE, BOM_UTF32_LE, BOM_UTF32_BE)):
                    raise CorpusError(f"{file.display_name} is UTF-16 or UTF-32: convert it to UTF-8")
            if not (data or is_first_block):
                return
            stored_offset = stored_stream.tell() if file.codec and not file.is_pipe else offset + len(data)
            if span.stop is not None:
                stored_offset = min(stored_offset, span.stop)
            yield offset, data, stored_offset - previous_stored_offset
            if block_bytes is None:
                return
            offset, previous_stored_offset, is_first_block = offset + len(data), stored_offset, False


def count_lines_before(file: InputFile, offset: int) -> int:
    """The number of lines that end before a byte offset of an uncompressed file."""
    line_count = 0
    with open_input(file) as stream:
        while offset and (chunk := stream.read(min(offset, BLOCK_BYTES))):
            line_count += chunk.count(b"\n")
            offset -= len(chunk)
    return line_count


def _seek_line_start(stream: io.BufferedIOBase, offset: int) -> int:
    """Seek to the first line that begins at or after `offset`, and return its offset."""
    if offset == 0:
        return 0
    stream.seek(offset - 1)
    while (part := stream.readline(_TYPICAL_MAX_LINE_BYTES)) and not part.endswith(b"\n"):
        pass
    return stream.tell()


def _read_lines(stream: io.BufferedIOBase, size: int, file: InputFile) -> bytearray:
    """Read `size` bytes and the rest of the last line."""
    # Most files are small or end within the first read, and allocating a whole block for each would be slow.
    data = bytearray(stream.read(min(size, _TYPICAL_MAX_LINE_BYTES)))
    if len(data) == _TYPICAL_MAX_LINE_BYTES:
        prefix, data = data, bytearray(size + _TYPICAL_MAX_LINE_BYTES)  # Spare capacity avoids a reallocation below.
        data[: len(prefix)] = prefix
        with memoryview(data) as view:
            length = len(prefix) + stream.readinto(view[len(prefix) : size])
        del data[length:]
    line_start = data.rfind(b"\n") + 1
    while data and not data.endswith(b"\n") and (rest := stream.readline(BLOCK_BYTES)):
        data += rest
        if len(data) - line_start > MAX_RECORD_BYTES:
            raise CorpusError(f"{file.display_name}: a line is longer than the limit of {MAX_RECORD_BYTES:,} bytes")
    return data


def _read_document(stream: io.BufferedIOBase, file: InputFile) -> bytearray:
    data = bytearray()
    while chunk := stream.read(_TYPICAL_MAX_LINE_BYTES):
        data += chunk
        if max(len(data), file.status.size or 0) > MAX_RECORD_BYTES:
            raise CorpusError(
                f"{file.display_name} is longer than the limit of {MAX_RECORD_BYTES:,} bytes for one document. "
                "With --lines each line is a document."
            )
    return data
