r"""Detects the patterns for which the reference's search skips real matches.

If every match starts with a greedy `.*` or `.+`, Oniguruma anchors the pattern implicitly. It tries only one start
position per line (or per search, if `.` matches a newline), since a match from a later position would also be one from
the first. That reasoning fails if an assertion precedes the repeat: `\b.*b` matches "-ab" at "a" only, and Oniguruma
finds nothing. Whether it skips positions also depends on its other search optimizations, so such patterns are refused.
"""

from collections.abc import Set
from itertools import takewhile

from tokc.compiler.regex.syntax import (
    ANY_CHAR,
    LINE_START,
    NOT_NEWLINE,
    TEXT_START,
    Alternation,
    Atomic,
    Concatenation,
    Node,
    Repeat,
    SearchStart,
    is_assertion,
    walk_tree,
)

# Skipping positions loses no match after these. The last is the empty group.
_ANCHOR_SAFE_ASSERTIONS = {TEXT_START, LINE_START, SearchStart(), Concatenation(())}


def may_skip_matches(regex: Node, positive_lookbehinds: Set[Node], negative_lookaheads: Set[Node]) -> bool:
    """The two sets are nodes of `regex`. Oniguruma omits both anchors after the former, and the per-line one after
    the latter."""
    if assertions := set(_find_assertions_before(regex, NOT_NEWLINE) or ()) - _ANCHOR_SAFE_ASSERTIONS:
        return assertions.isdisjoint(positive_lookbehinds | negative_lookaheads) and not _ends_at_first_repeat(regex)
    assertions = set(_find_assertions_before(regex, ANY_CHAR) or ()) - _ANCHOR_SAFE_ASSERTIONS
    return bool(assertions) and assertions.isdisjoint(positive_lookbehinds)


def _ends_at_first_repeat(regex: Node) -> bool:
    """Oniguruma skips to the next line only if a match requires a character at an unbounded distance from its start."""
    match regex:
        case Concatenation((*leading, Repeat(body))) if body == NOT_NEWLINE and all(map(is_assertion, leading)):
            return not any(isinstance(node, Repeat) for part in leading for node in walk_tree(part))
    return False


def _find_assertions_before(node: Node, dot: Node) -> list[Node] | None:
    """If every match of `node` starts with a greedy, unbounded repeat of `dot`, returns the assertions before that."""
    match node:
        case Repeat(body, max_count=None, greedy=True) if body == dot:
            return []
        case Repeat(body, min_count) if min_count:
            return _find_assertions_before(body, dot)
        case Atomic(body):
            return _find_assertions_before(body, dot)
        case Concatenation(parts) if len(leading := list(takewhile(is_assertion, parts))) < len(parts):
            if (inner := _find_assertions_before(parts[len(leading)], dot)) is not None:
                return leading + inner
        case Alternation(parts) if None not in (results := [_find_assertions_before(part, dot) for part in parts]):
            assertions = [assertion for result in results for assertion in result or ()]
            if not assertions or (dot == NOT_NEWLINE and _ANCHOR_SAFE_ASSERTIONS.issuperset(assertions)):
                return []
            # No exemption holds for one alternative alone, so the result is a node that no exemption matches.
            return [Alternation(tuple(assertions))]
    return None
