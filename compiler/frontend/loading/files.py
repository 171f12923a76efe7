"""Reads model files, which may be corrupt, malicious or misnamed."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Any

from tokc.compiler.errors import CompileError, UnsupportedTokenizerError
from tokc.compiler.frontend.loading.formats import SIGNATURE_BYTES, check_signature

MAX_FILE_BYTES = 256 << 20
MAX_NESTING = 32
_CONTAINER_TYPES = frozenset([dict, list])


def read_file(path: Path, label: str, *, is_tokenizer_file: bool = False) -> bytes:
    """The file's bytes. `label` is its name in error messages."""
    try:
        with path.open("rb") as file:
            # The format comes before the size, because a file of weights is usually over the limit.
            data = file.read(SIGNATURE_BYTES)
            check_signature(data, label, is_tokenizer_file=is_tokenizer_file)
            # A pipe or a device reports no size, so the read is bounded as well.
            is_too_large = path.stat().st_size > MAX_FILE_BYTES
            data += b"" if is_too_large else file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise CompileError(f"{label}: {error.strerror}") from error
    if is_too_large or len(data) > MAX_FILE_BYTES:
        raise UnsupportedTokenizerError(
            label, f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB for a tokenizer file"
        )
    if not data or data.isspace():
        raise CompileError(f"{label}: the file is empty")
    return data


def decode_text(data: bytes, label: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CompileError(f"{label}: not UTF-8 at byte {error.start}; save the file as UTF-8") from error


def parse_json(data: bytes, label: str, *, strict: bool = True) -> dict[str, Any]:
    """A JSON object. Fractions stay Decimal, since the reference's rounding of a score depends on its digits.

    With `strict`, NaN and Infinity are refused, and so is a duplicate key whose first value is an object or an array:
    the reference would load the first too, which has not been validated.
    """

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        for key, value in pairs if strict and len(members) < len(pairs) else ():
            if isinstance(value, dict | list) and value is not members[key]:
                raise UnsupportedTokenizerError(label, f"the key {key!r:.60} occurs twice")
        return members

    def parse_constant(name: str) -> float:
        if strict:
            raise CompileError(f"{label}: {name} is not a JSON number")
        return float(name)

    nesting_error = CompileError(f"{label}: nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        document = json.loads(
            decode_text(data, label), parse_float=Decimal, parse_constant=parse_constant, object_pairs_hook=build_object
        )
    except json.JSONDecodeError as error:
        raise CompileError(
            f"{label}: invalid JSON at line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}. "
            "If the file is truncated, download it again."
        ) from error
    except RecursionError:
        raise nesting_error from None
    except (ValueError, ArithmeticError) as error:
        raise CompileError(f"{label}: a number has too many digits") from error
    if not isinstance(document, dict):
        raise CompileError(f"{label}: expected a JSON object")
    if _is_nested_beyond(document, MAX_NESTING):
        raise nesting_error
    return document


def _is_nested_beyond(document: dict[str, Any], limit: int) -> bool:
    level: list[Any] = [document]
    for _ in range(limit):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if type(child) in _CONTAINER_TYPES
        ]
    return bool(level)
