"""The syntax tree of a regex."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tokc.compiler.unicode.charsets import ALL_CHARS, CharSet


class UnsupportedRegexError(Exception):
    """The regex has no finite automaton, or none within the limits."""


@contextmanager
def reject_deep_nesting() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnsupportedRegexError("it is nested too deeply") from None


@dataclass(frozen=True)
class Chars:
    """Matches one character of the set."""

    chars: CharSet


@dataclass(frozen=True)
class Concatenation:
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Alternation:
    """The first part that leads to a match is taken."""

    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Repeat:
    body: Node
    min_count: int
    max_count: int | None
    greedy: bool = True


@dataclass(frozen=True)
class Atomic:
    body: Node


@dataclass(frozen=True)
class Lookaround:
    body: Node
    behind: bool
    negated: bool


@dataclass(frozen=True)
class SearchStart:
    r"""`\G`: the position at which the search for the current match began."""


type Node = Chars | Concatenation | Alternation | Repeat | Atomic | Lookaround | SearchStart

ANY_CHAR = Chars(ALL_CHARS)
NEWLINE, NOT_NEWLINE = Chars(CharSet.from_chars("\n")), Chars(~CharSet.from_chars("\n"))
TEXT_START = Lookaround(ANY_CHAR, behind=True, negated=True)
TEXT_END = Lookaround(ANY_CHAR, behind=False, negated=True)
_AFTER_NEWLINE = Lookaround(NEWLINE, behind=True, negated=False)
LINE_START = Alternation(
    (TEXT_START, Concatenation((_AFTER_NEWLINE, Lookaround(ANY_CHAR, behind=False, negated=False))))
)
"""A final newline does not start another line."""
LINE_END = Lookaround(NOT_NEWLINE, behind=False, negated=True)


def make_literal(text: str) -> Node:
    return Concatenation(tuple(Chars(CharSet.from_chars(char)) for char in text))


def walk_tree(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Concatenation | Alternation):
        for part in node.parts:
            yield from walk_tree(part)
    elif isinstance(node, Repeat | Atomic | Lookaround):
        yield from walk_tree(node.body)


def is_assertion(node: Node) -> bool:
    """Whether `node` consists of zero-width tests only."""
    match node:
        case Chars():
            return False
        case Concatenation(parts) | Alternation(parts):
            return all(map(is_assertion, parts))
        case Lookaround() | SearchStart() | Repeat(max_count=0):
            return True
        case Repeat(body) | Atomic(body):
            return is_assertion(body)


def is_nullable(node: Node) -> bool:
    """Whether `node` can match the empty string."""
    match node:
        case Chars():
            return False
        case Concatenation(parts):
            return all(map(is_nullable, parts))
        case Alternation(parts):
            return any(map(is_nullable, parts))
        case Repeat(body, min_count):
            return not min_count or is_nullable(body)
        case Atomic(body):
            return is_nullable(body)
        case Lookaround() | SearchStart():
            return True


def is_context_independent(node: Node) -> bool:
    """Whether every match is non-empty, and depends only on the characters that it consumes."""
    return not is_nullable(node) and not any(isinstance(part, Lookaround | SearchStart) for part in walk_tree(node))
