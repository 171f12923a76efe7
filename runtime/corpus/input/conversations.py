"""Converts a JSON record to the arguments of a chat template."""

import json
import math
from typing import Any, NamedTuple

from tokc.corpus.input.fields import InvalidRecordError, describe_type, get_field

DEFAULT_FIELD = "messages"
SHAREGPT_FIELD = "conversations"
# The fields that are read in addition to the messages.
AUXILIARY_FIELDS = ("tools", "system", "chat_template_kwargs")

_SHAREGPT_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function_response"), "tool"),
    "system": "system",
}
# A message may have one of these instead of `content`.
_CONTENT_ALTERNATIVES = ("tool_calls", "function_call", "tool_responses", "tools", "reasoning_content", "thinking")
# Parameters of `encode_chat_full`, which a record must not set through its template variables.
_RESERVED_VARIABLES = {
    *("messages", "tools", "chat_template", "add_generation_prompt", "continue_final_message"),
    *("special", "threads", "max_length", "cache_salt"),
}


class Conversation(NamedTuple):
    messages: list[dict[str, Any]]
    tools: list[Any] | None
    template_variables: dict[str, Any]
    untrained_indices: list[int]  # The messages with `"weight": 0`, as in OpenAI's fine-tuning format.


def parse_conversation(record: dict[str, Any], field: str) -> Conversation:
    if field == DEFAULT_FIELD and record.get(field) is None and record.get(SHAREGPT_FIELD) is not None:
        field = SHAREGPT_FIELD
    values = _parse_embedded_json(get_field(record, field), field, list)
    if not values:
        raise InvalidRecordError(f"the field {field!r} has no messages")
    messages, untrained_indices = [], []
    system_prompt = record.get("system")
    if system_prompt and not _is_missing(system_prompt) and not _is_system_message(values[0]):
        if not isinstance(system_prompt, str):
            raise InvalidRecordError(f"the field 'system' is {describe_type(system_prompt)}, not a string")
        messages.append({"role": "system", "content": system_prompt})
    for index, message in enumerate(values):
        if not isinstance(message, dict):
            raise InvalidRecordError(f"{field}[{index}] is {describe_type(message)}, not an object")
        if not isinstance(message.get("role"), str):
            message = _convert_sharegpt_message(message, f"{field}[{index}]")
        elif _is_missing(message.get("content")) and not any(map(message.get, _CONTENT_ALTERNATIVES)):
            # A template would render this as "None", "nan" or nothing, and the model would be trained on that.
            raise InvalidRecordError(f"{field}[{index}] has no 'content'")
        if message.get("weight") == 0:
            untrained_indices.append(len(messages))
        messages.append(message)
    # As in TRL, an empty list means no tools: some templates would still render their instructions for tools.
    tools = _parse_embedded_json(record.get("tools"), "tools", list) or None
    variables = _parse_embedded_json(record.get("chat_template_kwargs"), "chat_template_kwargs", dict) or {}
    if variables and (reserved := _RESERVED_VARIABLES.intersection(variables)):
        raise InvalidRecordError(f"chat_template_kwargs cannot set {min(reserved)!r}")
    return Conversation(messages, tools, variables, untrained_indices)


def _is_missing(value: object) -> bool:
    """pandas represents a missing value as NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_system_message(message: object) -> bool:
    if not isinstance(message, dict):
        return False
    speaker = message["role"] if isinstance(message.get("role"), str) else message.get("from")
    return isinstance(speaker, str) and speaker.lower() == "system"


def _parse_embedded_json[T](value: object, field: str, expected_type: type[T]) -> T | None:
    """Data sets often store a value of varying structure as a string of JSON. None for null or an empty string."""
    if value is None or value == "":
        return None
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            raise InvalidRecordError(f"the field {field!r} is a string that is not valid JSON") from None
    if not isinstance(value, expected_type):
        raise InvalidRecordError(f"the field {field!r} is {describe_type(value)}, not {describe_type(expected_type())}")
    return value


def _convert_sharegpt_message(message: dict[str, Any], path: str) -> dict[str, Any]:
    speaker, value = message.get("from"), message.get("value")
    if not isinstance(speaker, str) or _is_missing(value):
        raise InvalidRecordError(f"{path} has neither 'role' and 'content' nor 'from' and 'value'")
    role = _SHAREGPT_ROLES.get(speaker.lower())
    if role is None:
        raise InvalidRecordError(f"{path} is from {speaker!r}, which is not one of: {', '.join(_SHAREGPT_ROLES)}")
    converted = {key: item for key, item in message.items() if key not in ("from", "value")}
    if speaker.lower() != "function_call":
        return converted | {"role": role, "content": value}
    is_single_call = isinstance(value, dict) or (isinstance(value, str) and value.lstrip().startswith("{"))
    if is_single_call:
        functions = [_parse_embedded_json(value, f"{path}.value", dict)]
    else:
        functions = _parse_embedded_json(value, f"{path}.value", list) or []
    tool_calls = [{"type": "function", "function": function} for function in functions]
    return converted | {"role": role, "content": "", "tool_calls": tool_calls}
