"""JSON Lines input: one object per line, of which one field is the document."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from tokc.corpus.input.blocks import InvalidRecord
from tokc.corpus.input.conversations import Conversation, parse_conversation
from tokc.corpus.input.fields import InvalidRecordError, describe_type, get_field, make_object, split_field
from tokc.corpus.input.text import BytesBlock

# Integers are parsed as floats, because `int` limits the number of digits.
_TEXT_DECODER = json.JSONDecoder(object_pairs_hook=make_object, parse_int=float)
_CHAT_DECODER = json.JSONDecoder()
_ONE_OBJECT_PER_LINE = "JSON Lines has one object per line"
_ARRAY_HINT = ": `jq -c '.[]'` converts an array of records"


@dataclass
class JsonBlock(BytesBlock):
    field: str
    is_chat: bool = False

    def parse_texts(self) -> tuple[int, pa.ChunkedArray] | None:
        """pyarrow reads a stream of objects and ignores line ends, so this proves that each line held exactly one.

        A raw newline cannot be inside a string, and `}` is never followed by `{` inside a value. So if every line
        begins with `{` and ends with `}`, no object crosses a line end, and each line holds at least one. With as
        many objects as lines, none holds two.

        pyarrow does not detect a misspelled null, or an invalid escape in a nested key, in an ignored field.
        Neither moves the end of a value, so the text is still correct.
        """
        import pyarrow.json

        lines = self.index_lines()
        data = np.frombuffer(self.data, np.uint8)
        if not len(lines.starts) or (data[lines.starts] != ord("{")).any() or (data[lines.ends - 1] != ord("}")).any():
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(pa.py_buffer(self.data)[self.text_start :]),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(self.data) + 1),
                pyarrow.json.ParseOptions(_make_schema(self.field), unexpected_field_behavior="ignore"),
            )
        except pa.ArrowInvalid:
            return None
        texts = table.column(0)
        if table.num_columns > 1 and texts.null_count == len(texts):
            # pyarrow cannot distinguish an absent key from a null one, which `get_field` would select.
            if json.dumps(self.field, ensure_ascii=False).encode() in self.data:
                return None
            texts = table.column(1)
            while pa.types.is_struct(texts.type):
                (texts,) = texts.flatten()
        return (lines.line_count, texts) if len(texts) == len(lines.starts) and not texts.null_count else None

    def parse_records(self) -> Iterator[tuple[int, bytes | Conversation | InvalidRecord]]:
        for line_index, line in self.split_nonblank_lines():
            value: bytes | Conversation | InvalidRecord
            try:
                if self.is_chat:
                    value = parse_conversation(_parse_object(line, _CHAT_DECODER), self.field)
                else:
                    value = _get_text(_parse_object(line, _TEXT_DECODER), self.field)
            except InvalidRecordError as error:
                value = InvalidRecord(str(error))
            except RecursionError:
                value = InvalidRecord("the JSON is nested too deeply")
            yield line_index, value


@cache
def _make_schema(field: str) -> pa.Schema:
    """Column 0 is the top-level key `field`; for a path, column 1 is the nested value.

    The type is explicit, because inference would read a document such as "2024-01-01" as a timestamp.
    """
    first_key, *nested_keys = split_field(field)
    nested_type = pa.string()
    for key in reversed(nested_keys):
        nested_type = pa.struct([(key, nested_type)])
    return pa.schema([(field, pa.string()), *([(first_key, nested_type)] if nested_keys else [])])


def _parse_object(line: bytes, decoder: json.JSONDecoder) -> dict[str, Any]:
    try:
        record = decoder.decode(line.decode())
    except UnicodeDecodeError:
        raise InvalidRecordError("invalid UTF-8") from None
    except json.JSONDecodeError as error:
        if line.strip() == b"[":
            reason = f"the line opens an array, and {_ONE_OBJECT_PER_LINE}{_ARRAY_HINT}"
        elif error.msg == "Extra data" and "\r" in error.doc[: error.pos]:
            reason = f"the lines end in CR alone, and {_ONE_OBJECT_PER_LINE}: convert them to LF or CRLF"
        elif error.msg == "Extra data":
            reason = f"invalid JSON: more data follows the first value, and {_ONE_OBJECT_PER_LINE}"
        else:
            reason = f"invalid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}"
        raise InvalidRecordError(reason) from None
    except ValueError:
        raise InvalidRecordError("an integer has too many digits") from None
    if not isinstance(record, dict):
        hint = _ARRAY_HINT if isinstance(record, list) else ""
        raise InvalidRecordError(f"the line holds {describe_type(record)}, and {_ONE_OBJECT_PER_LINE}{hint}")
    return record


def _get_text(record: dict[str, Any], field: str) -> bytes:
    value = get_field(record, field)
    if not isinstance(value, str):
        is_messages = isinstance(value, list) and value and isinstance(value[0], dict)
        hint = " (--chat reads an array of messages)" if is_messages else ""
        raise InvalidRecordError(f"the field {field!r} is {describe_type(value)}, not a string{hint}")
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise InvalidRecordError(f"the field {field!r} holds the escape of a lone surrogate") from None
