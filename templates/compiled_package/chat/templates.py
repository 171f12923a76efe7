"""Puts chat templates into a Description, and from there into the overlay. Only lowering a template imports jinja2."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from ..description import ChatTemplate, Description
from ..overlay_buffer import OverlayBuffer
from ..special_tokens import resolve_named_tokens


def compile_chat_template(name: str, source: str) -> ChatTemplate:
    """If the template cannot be rendered exactly, `refusal` is the error message that its chat calls raise."""
    try:
        from .lowering import lower_template
    except ModuleNotFoundError as error:
        raise ImportError("setting a chat template needs jinja2 to parse it: pip install jinja2") from error
    from .parser import UnsupportedTemplateError
    from .program import EMPTY_PROGRAM, serialize_program

    refusal = None
    try:
        program = lower_template(source)
    except UnsupportedTemplateError as error:
        program, refusal = EMPTY_PROGRAM, str(error)
    return ChatTemplate(
        name=name,
        source=source,
        refusal=refusal,
        variables=program.variables,
        has_generation_blocks=program.has_generation_blocks,
        literals=sorted(set(program.root.iterate_strings())),
        code=b64encode(serialize_program(program, name, "" if refusal else source, refusal)).decode(),
    )


def read_chat_templates(argument: Any) -> list[ChatTemplate]:
    """Compiles the `chat_template` argument of `derive`. Raises ValueError for a template that is refused."""
    sources = {} if argument is None else {"default": argument} if isinstance(argument, str) else argument
    if not isinstance(sources, Mapping) or not all(isinstance(text, str) for item in sources.items() for text in item):
        raise TypeError(f"chat_template must be a str, a mapping from names to str, or None, not {argument!r:.80}")
    templates = [compile_chat_template(name, source) for name, source in sources.items()]
    for template in templates:
        if template["refusal"]:
            raise ValueError(
                template["refusal"] + (f" (in the template {template['name']!r})" if len(templates) > 1 else "")
            )
    return templates


def add_chat_templates(buffer: OverlayBuffer, description: Description) -> dict[str, int | list[int]]:
    """Returns the overlay's fields for the programs, and for the special tokens that they see as variables."""
    templates = description["chat_templates"]
    variables = {
        f"{role}_token": content for role, (content, _) in resolve_named_tokens(description).items() if content
    }
    variables |= description["chat_variables"]
    return {
        "chat_programs_offset": buffer.add_bytes(b"".join(b64decode(template["code"]) for template in templates)),
        "chat_program_count": len(templates),
        "chat_variables_offset": buffer.add_structs(
            [buffer.add_text(text) for item in variables.items() for text in item]
        ),
        "chat_variable_count": len(variables),
    }
