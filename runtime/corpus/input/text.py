"""Plain text input: one document per file, or one per line."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokc.corpus.input.blocks import Block, InvalidRecord

_LONG_LINE_BYTES = 1024


class LineIndex(NamedTuple):
    """A block's number of lines, and the byte ranges of the non-empty ones, without their line endings."""

    line_count: int
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


@dataclass
class BytesBlock(Block):
    data: bytearray

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def text_start(self) -> int:
        return len(BOM_UTF8) if self.start == 0 and self.data.startswith(BOM_UTF8) else 0

    def get_buffers(self) -> tuple[bytearray]:
        return (self.data,)

    def count_lines(self) -> int:
        return self.data.count(b"\n") + (len(self.data) > 0 and not self.data.endswith(b"\n"))

    def index_lines(self) -> LineIndex:
        data = np.frombuffer(self.data, np.uint8)
        ends = _find_newlines(self.data)
        if self.data and not self.data.endswith(b"\n"):
            ends = np.append(ends, len(data))
        starts = np.concatenate(([self.text_start], ends + 1))[:-1]
        ends -= data[ends - 1] == ord("\r")
        is_nonempty = starts < ends
        return LineIndex(len(ends), starts[is_nonempty], ends[is_nonempty])

    def split_nonblank_lines(self) -> Iterator[tuple[int, bytes]]:
        for line_index, line in enumerate(bytes(self.data)[self.text_start :].split(b"\n")):
            # Joining files with `cat` leaves their byte-order marks at the start of lines.
            if (line := line.removeprefix(BOM_UTF8)) and not line.isspace():
                yield line_index, line.removesuffix(b"\r")


class LinesBlock(BytesBlock):
    def parse_texts(self) -> tuple[int, pa.Array] | None:
        import pyarrow.compute as pc

        if self._has_only_carriage_returns():
            return None
        lines = self.index_lines()
        # Strings at even indices are the lines, and the others are the gaps between them.
        offsets = np.append(np.column_stack((lines.starts, lines.ends)), len(self.data))
        strings = _view_as_strings(offsets, self.data)
        texts = strings.filter(pc.and_not(_make_even_index_mask(len(strings)), pc.ascii_is_space(strings)))
        return None if pc.any(pc.starts_with(texts, BOM_UTF8)).as_py() else (lines.line_count, texts)

    def parse_records(self) -> Iterator[tuple[int, bytes | InvalidRecord]]:
        if self._has_only_carriage_returns():
            return iter([(0, InvalidRecord("the file's lines end in CR alone: convert them to LF or CRLF"))])
        return self.split_nonblank_lines()

    def _has_only_carriage_returns(self) -> bool:
        """A lone CR is normally text, but a file whose lines all end in one would silently become one document."""
        return self.start == 0 and b"\n" not in self.data and b"\r" in self.data.strip()


class DocumentBlock(BytesBlock):
    def count_lines(self) -> int:
        return 1

    def parse_texts(self) -> tuple[int, pa.Array] | None:
        if b"\r\n" in self.data:
            return None
        return 1, _view_as_strings(np.array([self.text_start, len(self.data)], np.int64), self.data)

    def parse_records(self) -> Iterator[tuple[int, bytes | InvalidRecord]]:
        text = bytes(self.data[self.text_start :]).replace(b"\r\n", b"\n")
        try:
            text.decode()
        except UnicodeDecodeError as error:
            yield text.count(b"\n", 0, error.start), InvalidRecord("invalid UTF-8")
        else:
            yield 0, text


def _find_newlines(data: bytearray) -> NDArray[np.int64]:
    """`find` scans several times as fast as NumPy but holds the GIL, so it is used only while lines are long."""
    offsets: list[int] = []
    offset = -1
    while (offset := data.find(b"\n", offset + 1)) >= 0:
        offsets.append(offset)
        if len(offsets) > 16 + offset // _LONG_LINE_BYTES:
            return np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    return np.array(offsets, np.int64)


def _view_as_strings(offsets: NDArray[np.int64], data: bytearray) -> pa.Array:
    """Nothing is copied or validated: the tokenizer checks that the strings are UTF-8."""
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _make_even_index_mask(length: int) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), length, [None, pa.py_buffer(b"\x55" * (length // 8 + 1))])
