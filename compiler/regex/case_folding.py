"""Case-insensitive matching with full case folding, in which "ß" matches "ss" and "ss" matches "ß"."""

from functools import cache

from tokc.compiler.regex.syntax import Alternation, Chars, Concatenation, Node
from tokc.compiler.unicode.charsets import CharSet
from tokc.compiler.unicode.sets import probe_regex_class, remove_matches


def _escape_chars(text: str) -> str:
    return "".join(f"\\x{{{ord(char):x}}}" for char in text)


def _matches_ignoring_case(pattern: str, text: str) -> bool:
    return not remove_matches(rf"\A(?i:{pattern})\z", text)


@cache
def _probe_multi_char_folds() -> dict[str, str]:
    """Maps each folding of several characters to the characters that have it.

    Python's tables supply the candidates, and the reference confirms each.
    """
    folds: dict[str, str] = {}
    for char in map(chr, [*range(0x2000), *range(0xFB00, 0xFB50)]):
        if len(folded := char.casefold()) > 1 and _matches_ignoring_case(_escape_chars(char), folded):
            folds[folded] = folds.get(folded, "") + char
    return folds


def _fold_char(char: str) -> Node:
    if char.isascii() and not char.isalpha():
        return Chars(CharSet.from_chars(char))
    return Chars(probe_regex_class(f"(?i:{_escape_chars(char)})"))


def fold_each_char(text: str) -> Node:
    return Concatenation(tuple(map(_fold_char, text)))


def fold_literal(text: str) -> Node:
    """Like the reference, scans `text` from the left and expands the longest multi-character folding at each index."""
    folds = _probe_multi_char_folds()
    parts: list[Node] = []
    index = 0
    while index < len(text):
        candidates = (text[index : index + length] for length in (3, 2, 1))
        if substring := next((candidate for candidate in candidates if candidate.casefold() in folds), None):
            folded = substring.casefold()
            parts.append(Alternation((fold_each_char(folded), Chars(CharSet.from_chars(folds[folded])))))
            index += len(substring)
        else:
            parts.append(_fold_char(text[index]))
            index += 1
    return Concatenation(tuple(parts))


@cache
def fold_class(pattern: str) -> Node:
    """`pattern` is a bracketed character class."""
    single_char = Chars(probe_regex_class(f"(?i:{pattern})"))
    folds = [fold_each_char(folded) for folded in _probe_multi_char_folds() if _matches_ignoring_case(pattern, folded)]
    return Alternation((single_char, *folds)) if folds else single_char
