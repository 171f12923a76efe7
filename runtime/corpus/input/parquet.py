"""Parquet input: one document per row."""

import json
from collections.abc import Buffer, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokc.corpus.errors import CorpusError
from tokc.corpus.input import conversations
from tokc.corpus.input.blocks import BLOCK_BYTES, Block, InvalidRecord, open_input
from tokc.corpus.input.discovery import InputFile
from tokc.corpus.input.fields import describe_missing_field, split_field
from tokc.corpus.input.jsonl import JsonBlock
from tokc.corpus.options import Options
from tokc.corpus.plan import Span

# The footer's sizes are those after dictionary encoding, so they can understate a row's size without limit.
_MAX_BLOCK_ROWS = 2048
_TEXT_TYPES = {pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()}


@dataclass
class ParquetBlock(Block):
    texts: pa.LargeBinaryArray
    field: str

    @property
    def size(self) -> int:
        offsets = self._get_offsets()
        return int(offsets[-1] - offsets[0]) + len(self.texts)

    def get_buffers(self) -> Iterator[Buffer]:
        offsets = self._get_offsets()
        lengths = np.diff(offsets)
        if self.texts.null_count:
            lengths[self.texts.is_null().to_numpy(zero_copy_only=False)] = -1
        yield lengths.data
        if offsets[-1] > offsets[0]:
            yield self.texts.buffers()[2][offsets[0] : offsets[-1]]

    def count_lines(self) -> int:
        return len(self.texts)

    def parse_texts(self) -> tuple[int, pa.Array] | None:
        return None if self.texts.null_count else (len(self.texts), self.texts)

    def parse_records(self) -> Iterator[tuple[int, bytes | InvalidRecord]]:
        for row_index, text in enumerate(self.texts.to_pylist()):
            yield row_index, InvalidRecord(f"the field {self.field!r} is null, not a string") if text is None else text

    def _get_offsets(self) -> NDArray[np.int64]:
        return np.frombuffer(self.texts.buffers()[1], np.int64, len(self.texts) + 1, 8 * self.texts.offset)


def count_row_groups(file: InputFile) -> int:
    with open_input(file) as stream:
        return int(pq.read_metadata(stream).num_row_groups)


def read_parquet_blocks(span: Span, options: Options, block_bytes: int) -> Iterator[Block]:
    """A column of strings is read as it is. Rows of conversations, or with a path through a list, become JSON Lines."""
    with open_input(span.file) as stream:
        # With a buffer size, pages are read on demand, and not a whole row group at once.
        file = pq.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
        columns, struct_keys = _select_columns(file.schema_arrow, options, span.file)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        first_row = stop = sum(group.num_rows for group in groups[: span.start])
        row_count = sum(group.num_rows for group in groups[span.start : span.stop])
        if not row_count:
            yield JsonBlock(span, stop, stop, span.stored_bytes, bytearray(), options.field)
        stored_offset = 0
        for group_index, group in list(enumerate(groups))[span.start : span.stop]:
            batch_size = min(max(1, group.num_rows * block_bytes // max(1, group.total_byte_size)), _MAX_BLOCK_ROWS)
            for batch in file.iter_batches(batch_size, [group_index], columns, use_threads=False):
                start, stop = stop, stop + len(batch)
                stored_bytes = span.stored_bytes * (stop - first_row) // row_count - stored_offset
                stored_offset += stored_bytes
                if struct_keys is None:
                    data = _convert_to_json_lines(batch, span.file, start)
                    yield JsonBlock(span, start, stop, stored_bytes, data, options.field, options.chat)
                else:
                    texts = batch.column(columns[0])
                    for key in struct_keys:
                        texts = texts.flatten()[texts.type.get_field_index(key)]
                    yield ParquetBlock(span, start, stop, stored_bytes, texts.cast(pa.large_binary()), options.field)
        if stop - first_row != row_count:
            raise CorpusError(f"{span.file.path} is corrupt: its footer lists {row_count} rows, not {stop - first_row}")


def _select_columns(schema: pa.Schema, options: Options, file: InputFile) -> tuple[list[str], list[str] | None]:
    """The columns to read, and the keys that lead from the first to strings; None if the rows must become JSON."""
    field = options.field
    column, *keys = (field,) if field in schema.names else split_field(field)
    candidates = [column]
    if options.chat and field == conversations.DEFAULT_FIELD:
        candidates.append(conversations.SHAREGPT_FIELD)
    if not any(name in schema.names for name in candidates):
        raise CorpusError(f"{file.path}: {describe_missing_field(field, schema.names)}")
    if schema.names.count(column) > 1:
        raise CorpusError(f"{file.path}: several columns are named {column!r}")
    if options.chat:
        return [name for name in schema.names if name in (*candidates, *conversations.AUXILIARY_FIELDS)], None
    data_type = schema.field(column).type
    for key in keys:
        if not pa.types.is_struct(data_type) or data_type.get_field_index(key) < 0:
            return [column], None
        data_type = data_type.field(key).type
    if (data_type.value_type if pa.types.is_dictionary(data_type) else data_type) not in {*_TEXT_TYPES, pa.null()}:
        hint = " (--chat reads a list of messages)" if _is_list(data_type) else ""
        raise CorpusError(f"{file.path}: the column {field!r} holds {data_type}, not strings{hint}")
    return [column], keys


def _convert_to_json_lines(batch: pa.RecordBatch, file: InputFile, first_row: int) -> bytearray:
    row_type = pa.struct(list(batch.schema))
    try:
        rows = [_convert_value(row, row_type) for row in batch.to_pylist()]
        return bytearray("".join(f"{json.dumps(row, default=_convert_scalar)}\n" for row in rows), "ascii")
    except ValueError as error:
        raise CorpusError(f"{file.path}, rows {first_row + 1} to {first_row + len(batch)}: {error}") from error


def _convert_value(value: Any, data_type: pa.DataType) -> Any:
    """The JSON value that a Parquet value stores.

    A struct has every key that occurs in any row, with null where a row lacked it. Those keys are dropped, because
    templates test for a key's presence and serialize tool definitions whole.
    """
    if value is None:
        return None
    if isinstance(data_type, pa.StructType):
        return {
            field.name: _convert_value(item, field.type)
            for field, item in zip(data_type.fields, value.values(), strict=True)
            if item is not None or field.name == "content"
        }
    if isinstance(data_type, pa.MapType):
        return {key: _convert_value(item, data_type.item_type) for key, item in value}
    if isinstance(value, list) and _is_list(data_type):
        return [_convert_value(item, data_type.value_type) for item in value]
    return json.loads(value) if isinstance(data_type, pa.JsonType) else value


def _convert_scalar(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
