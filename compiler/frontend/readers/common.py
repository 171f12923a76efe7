"""Helpers for the readers of a tokenizer.json's components."""

import json
from collections.abc import Iterator, Sized
from contextlib import contextmanager

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.components import Json
from tokc.compiler.ir.spec import Replace
from tokc.compiler.regex.automaton import build_automaton
from tokc.compiler.regex.parser import parse_regex
from tokc.compiler.regex.syntax import (
    Chars,
    Node,
    UnsupportedRegexError,
    is_context_independent,
    make_literal,
    walk_tree,
)

_MAX_OPTION_CHARS = 400


def summarize_component(component: Json) -> str:
    """Returns the type and the options of `component`, except those that are null, false or too long to show."""
    options = {
        key: json.dumps(value, ensure_ascii=False)
        for key, value in component.items()
        if key != "type" and not (isinstance(value, Sized) and len(value) >= _MAX_OPTION_CHARS)
    }
    fields = (
        f"{key}={text}"
        for key, text in options.items()
        if len(text) < _MAX_OPTION_CHARS and text not in ("null", "false")
    )
    return f"{component['type']}({', '.join(fields)})".removesuffix("()")


def make_unknown_component_error(json_path: str, component: Json) -> UnsupportedTokenizerError:
    return UnsupportedTokenizerError(json_path, f"{component['type']} is not a supported component type")


@contextmanager
def report_regex_errors(json_path: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedRegexError as error:
        raise UnsupportedTokenizerError(f"{json_path}.pattern", f"this regex cannot be compiled: {error}") from None


def read_pattern(component: Json) -> Node:
    pattern = component["pattern"]
    return make_literal(pattern["String"]) if "String" in pattern else parse_regex(pattern["Regex"])


def read_replace(json_path: str, component: Json) -> Replace:
    with report_regex_errors(json_path):
        regex = read_pattern(component)
        automaton = build_automaton(regex, "Replaced")
    memberships = [
        node.chars.contains(automaton.partition.representatives) for node in walk_tree(regex) if isinstance(node, Chars)
    ]
    matchable_classes = tuple(map(any, zip(*memberships, strict=True))) if is_context_independent(regex) else None
    return Replace(automaton, component["content"], matchable_classes)
