"""Functions that the chat interpreter (python/chat/) calls: request conversions and rarely used filters."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

_WORD_SEPARATORS = r"([-\s({\[<]+)"


def convert_to_plain_data(value: Any) -> Any:
    """Converts the top level of an object to a built-in type, as transformers does before it renders."""
    import dataclasses

    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, list | tuple):
        return list(value) if isinstance(value, list) else tuple(value)
    if any((base.__module__, base.__name__) == ("numpy", "generic") for base in type(value).__mro__):
        return value.item()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):  # Pydantic
        return value.model_dump()
    return f"<{type(value).__name__}>"


def list_tool_schemas(tools: Iterable[Any]) -> list[dict[str, Any]]:
    """Only transformers defines the schema of a Python function, so it is imported for such a tool."""
    from types import FunctionType, MethodType

    schemas = []
    for index, tool in enumerate(tools):
        if isinstance(tool, FunctionType | MethodType):
            try:
                from transformers.utils.chat_template_utils import get_json_schema
            except ImportError:
                raise TypeError(
                    f"tools[{index}] is a function: pass its JSON schema, or install transformers"
                ) from None
            tool = get_json_schema(tool)
        if not isinstance(tool, dict):
            raise TypeError(f"tools[{index}] must be a dict that holds a JSON schema, not {type(tool).__name__}")
        schemas.append(tool)
    return schemas


def format_current_time(time_format: str) -> str:
    from datetime import datetime

    return datetime.now().strftime(time_format)


def convert_to_int(value: Any, base: int = 10) -> int | None:
    """As Jinja's `int` filter, it accepts "4.2". None selects the filter's default."""
    try:
        return int(value, base) if isinstance(value, str) else int(value)
    except TypeError, ValueError:
        try:
            return int(float(value))
        except TypeError, ValueError, OverflowError:
            return None


def convert_to_float(value: Any) -> float | None:
    try:
        return float(value)
    except TypeError, ValueError:
        return None


def round_number(value: float, precision: int = 0, method: Literal["common", "ceil", "floor"] = "common") -> float:
    import math

    if method not in ("common", "ceil", "floor"):
        raise ValueError(f"round's method must be 'common', 'ceil' or 'floor', not {method!r}")
    if not isinstance(value, int | float):
        raise TypeError(f"round expects a number, not {type(value).__name__}")
    if precision is not None and abs(precision) > 1000:  # Python computes 10 ** precision.
        raise ValueError(f"round's precision, {precision}, exceeds the limit of 1000")
    if method == "common":
        return round(value, precision)
    scale: float = 10**precision
    return (math.ceil if method == "ceil" else math.floor)(value * scale) / scale


def sum_numbers(numbers: list[float], start: float) -> float:
    return sum(numbers, start)


def capitalize_words(text: str) -> str:
    return "".join(part[:1].upper() + part[1:].lower() for part in re.split(_WORD_SEPARATORS, text))


def count_words(text: str) -> int:
    return len(re.findall(r"\w+", text))


def wrap_lines(text: str, width: int, break_long_words: bool, break_on_hyphens: bool) -> list[str]:
    from textwrap import TextWrapper

    wrapper = TextWrapper(
        width,
        expand_tabs=False,
        replace_whitespace=False,
        break_long_words=break_long_words,
        break_on_hyphens=break_on_hyphens,
    )
    return [line for paragraph in text.splitlines() for line in wrapper.wrap(paragraph) or [""]]
