"""Looks up `--field` in a parsed JSON record."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

_JSON_TYPE_NAMES = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "an array",
}


class InvalidRecordError(Exception):
    """A record is invalid. The message becomes the `reason` of its `InvalidRecord`."""


class ObjectWithRepeatedKeys(dict[str, Any]):
    """A JSON object that has a key more than once. `keys_in_order` includes the repeats."""

    keys_in_order: list[str]


def make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that preserves repeated keys for `get_field`."""
    record = dict(pairs)
    if len(record) < len(pairs):
        record = ObjectWithRepeatedKeys(record)
        record.keys_in_order = [key for key, _ in pairs]
    return record


@cache
def split_field(field: str) -> tuple[str, ...]:
    """The keys and array indices of a path: `a.b[0]` and `a.b.0` both give ("a", "b", "0")."""
    return tuple(re.sub(r"\[([0-9]+)\]", r".\1", field).split("."))


def get_field(record: dict[str, Any], field: str) -> Any:
    """The value at a path. A top-level key that equals the whole path, dots included, takes precedence."""
    keys = (field,) if field in record else split_field(field)
    value: Any = record
    for depth, key in enumerate(keys):
        if isinstance(value, dict) and key in value:
            if isinstance(value, ObjectWithRepeatedKeys) and (count := value.keys_in_order.count(key)) > 1:
                raise InvalidRecordError(f"the field {'.'.join(keys[: depth + 1])!r} appears {count} times")
            value = value[key]
        elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", key) and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict):
            raise InvalidRecordError(describe_missing_field(field, value, keys[:depth]))
        else:
            description = f"an array of length {len(value)}" if isinstance(value, list) else describe_type(value)
            raise InvalidRecordError(f"no field {field!r}: {'.'.join(keys[:depth])!r} is {description}")
    return value


def describe_missing_field(field: str, present_keys: Iterable[str], parent_keys: tuple[str, ...] = ()) -> str:
    names = ", ".join(repr(".".join((*parent_keys, key))) for key in present_keys) or "none"
    has_messages = field == "text" and ("'messages'" in names or "'conversations'" in names)
    hint = (
        "read conversations with --chat, or choose a field with --field" if has_messages else "choose one with --field"
    )
    return f"no field {field!r} (the fields are: {names}; {hint})"


def describe_type(value: object) -> str:
    return _JSON_TYPE_NAMES.get(type(value), "an object")
