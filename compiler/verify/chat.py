"""Compares a tokenizer's chat calls with apply_chat_template of transformers."""

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from tokc.compiler.verify.inputs import load_edge_case_texts
from tokc.compiler.verify.references import Reference
from tokc.source import TOKEN_ROLES

if TYPE_CHECKING:
    from tokc.api import Tokenizer

type ChatRequest = dict[str, Any]

_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": 'Returns the forecast for a city, such as "Zürich" <or> 東京.',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "The city's name."},
                "days": {"type": "integer", "description": "The forecast's length.", "default": 3},
                "units": {
                    "type": "array",
                    "description": "The units.",
                    "items": {"type": "string", "enum": ["C", "F"]},
                },
            },
            "required": ["city"],
        },
    },
}


@dataclass
class ChatComparison:
    difference: str | None = None
    rendered_count: int = 0
    rejected_count: int = 0
    """The requests for which both implementations raise an error."""

    def __str__(self) -> str:
        return f"{self.rendered_count} conversations agree, and both reject {self.rejected_count}"


def generate_chat_requests(seed: int, round_count: int = 4) -> Iterator[ChatRequest]:
    """Yields the keyword arguments of chat calls, with each kind of message that templates distinguish."""
    rng = random.Random(seed)
    texts = [text for text in load_edge_case_texts() if len(text) < 500]

    def make_message(role: str, **fields: Any) -> dict[str, Any]:
        return {"role": role, "content": rng.choice(texts)} | fields

    for turn_count in range(round_count):
        dialog = [make_message(("user", "assistant")[index % 2]) for index in range(2 * turn_count + 1)]
        system, reply = make_message("system"), make_message("assistant")
        arguments = {"city": rng.choice(texts), "days": 2, "units": ["C"], "precision": 1e-05, "hourly": False}
        call = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "get_weather", "arguments": arguments}}
        exchange = [
            make_message("assistant", content=rng.choice(["", None]), tool_calls=[call]),
            make_message("tool", name="get_weather", tool_call_id=call["id"]),
        ]
        reply_with_reasoning = make_message("assistant", reasoning_content=rng.choice(texts))
        parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in dialog]
        yield {"messages": dialog, "add_generation_prompt": True}
        yield {"messages": [system, *dialog, reply]}
        yield {"messages": [*dialog, reply_with_reasoning, *dialog, reply_with_reasoning]}
        yield {"messages": dialog, "add_generation_prompt": True, "enable_thinking": bool(turn_count % 2)}
        yield {"messages": parts, "add_generation_prompt": True}
        yield {"messages": [system, *dialog, *exchange], "tools": [_TOOL], "add_generation_prompt": True}
        yield {"messages": [*dialog, *exchange, reply], "tools": [_TOOL]}
        yield {"messages": dialog, "documents": [{"title": "Report", "text": rng.choice(texts)}]}
        yield {"messages": [*dialog, make_message("assistant", content="It is")], "continue_final_message": True}


def load_chat_reference(tokenizer: Tokenizer, variables: dict[str, str]) -> Callable[..., str]:
    """Returns transformers' renderer, with the tokenizer's special tokens. Raises ImportError without transformers."""
    from tokenizers import Tokenizer as Backend
    from tokenizers.models import BPE
    from transformers import TokenizersBackend

    names = [f"{role}_token" for role in TOKEN_ROLES]
    tokens = {name: token for name in names if (token := getattr(tokenizer, name)) is not None} | variables
    renderer: Any = TokenizersBackend(tokenizer_object=Backend(BPE()))  # type: ignore[no-untyped-call,unused-ignore]
    return partial(renderer.apply_chat_template, tokenize=False, **tokens)


def compare_chat_template(
    tokenizer: Tokenizer, name: str, render: Callable[..., str], reference: Reference, seed: int
) -> ChatComparison:
    """Compares the text with `render`, and the ids with `reference`. Stops at the first difference."""
    comparison, source = ChatComparison(), tokenizer.chat_templates[name]
    for request in generate_chat_requests(seed):
        options = {key: value for key, value in request.items() if key != "messages"}
        expected, expected_error = _catch_error(partial(render, request["messages"], chat_template=source, **options))
        actual, actual_error = _catch_error(partial(tokenizer.render_chat, **request, chat_template=name))
        if _mask_timestamps(actual) != _mask_timestamps(expected):
            comparison.difference = _describe_difference(
                "render_chat", request, actual_error or actual, expected_error or expected
            )
            break
        if actual is None:
            comparison.rejected_count += 1
            continue
        ids = tokenizer.encode_chat(**request, chat_template=name, special="match")
        if _mask_timestamps(actual) == actual and ids != (expected_ids := reference.encode(actual)):
            comparison.difference = _describe_difference("encode_chat", request, ids, expected_ids)
            break
        comparison.rendered_count += 1
    return comparison


def _catch_error(render: Callable[[], str]) -> tuple[str | None, Exception | None]:
    try:
        return render(), None
    except Exception as error:  # A template can make jinja2 raise any exception.
        return None, error


def _mask_timestamps(text: str | None) -> str | None:
    """A template may print the current time, which can change between two calls."""
    return text and re.sub(r"\d\d:\d\d(:\d\d)?", "TIME", text)


def _describe_difference(method: str, request: ChatRequest, actual: object, expected: object) -> str:
    return f"\n  {method}(**{request!a:.2000})\n  tokc gives {actual!a:.2000}\n  the reference gives {expected!a:.2000}"
