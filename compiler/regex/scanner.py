"""What the recursive-descent parsers of the two regex dialects share."""

import re

from tokc.compiler.unicode.charsets import CODE_POINT_COUNT
from tokc.compiler.unicode.probing import SURROGATES

CONTROL_ESCAPES = {"a": "\a", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


def is_scalar_value(code_point: int) -> bool:
    return code_point < CODE_POINT_COUNT and code_point not in SURROGATES


class PatternScanner:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.index = 0

    def consume(self, expected: str) -> re.Match[str] | None:
        """Matches the regex `expected` at `index`, and advances past the match."""
        match = re.compile(expected, re.DOTALL).match(self.pattern, self.index)
        if match:
            self.index = match.end()
        return match
