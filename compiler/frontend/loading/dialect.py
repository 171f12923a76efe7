"""Translates a regex from fancy-regex's dialect (tiktoken, tokenizers 1.0) to Oniguruma's (tokenizers 0.23).

The two read the same text differently: `$`, `{1,3}+`, `{2}?`, `\\w`, `\\pL`, `\\xE9`, `[[:alpha:]]`, `(?s)`, `(?m)` and
case folding. Each construct is either rewritten to mean the same or refused.
"""

import re
import sys
from bisect import bisect_left, bisect_right
from functools import cache

from tokenizers import Regex

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.limits import MAX_PATTERN_CHARS
from tokc.compiler.regex.scanner import CONTROL_ESCAPES, PatternScanner, is_scalar_value

_MAX_DEPTH = 64

_WORD = r"[\w\x{200C}\x{200D}]"
_WORD_CLASSES = {"w": _WORD, "W": "[^" + _WORD[1:]}
_ANCHORS = {
    "A": r"\A",
    "z": r"\z",
    "b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    "B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
_POSIX_CLASS = r"\[:(\^?)(alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|space|upper|word|xdigit):\]"
_ASCII_PUNCTUATION = r"\x{21}-\x{2F}\x{3A}-\x{40}\x{5B}-\x{60}\x{7B}-\x{7E}"
_FOLDS_TO_ASCII = {"s": "\u017f", "k": "\u212a"}
_CASELESS_PROPERTY = re.compile(r"[NPSZC][a-z]?|Han|Hangul|Hiragana|Katakana")


def translate_to_oniguruma(pattern: str, location: str) -> str:
    """Returns a regex that has the same matches in tokenizers 0.23 as `pattern` has in tiktoken.

    >>> translate_to_oniguruma(r"\\pN{1,3}+a$", "pattern")
    '(?>\\\\p{N}{1,3})a\\\\z'
    """
    if len(pattern) > MAX_PATTERN_CHARS:
        raise UnsupportedTokenizerError(
            location, f"the regex is longer than the limit of {MAX_PATTERN_CHARS:,} characters"
        )
    translator = _Translator(pattern, location)
    translated = translator.parse_alternatives(frozenset(), 0)
    if translator.index < len(pattern):
        raise translator.make_error("an unmatched ')'")
    try:
        Regex(translated)
    except Exception as error:  # tokenizers has no error class of its own.
        raise UnsupportedTokenizerError(location, f"not a valid regex: {error}") from error
    return translated


def _escape_char(char: str) -> str:
    if char in "\\^$.|?*+()[]{}-&":
        return "\\" + char
    return {"\n": r"\n", "\r": r"\r", "\t": r"\t"}.get(char) or (
        char if char.isprintable() else f"\\x{{{ord(char):X}}}"
    )


@cache
def _list_cased_chars() -> list[str]:
    return [char for char in map(chr, range(sys.maxunicode + 1)) if char.lower() != char.upper()]


class _Translator(PatternScanner):
    """Recursive descent. Flags other than `i` are applied here, since Oniguruma gives them other meanings."""

    def __init__(self, pattern: str, location: str) -> None:
        super().__init__(pattern)
        self.location = location

    def make_error(self, construct: str) -> UnsupportedTokenizerError:
        return UnsupportedTokenizerError(self.location, f"the regex has {construct}, near character {self.index + 1}")

    def parse_alternatives(self, flags: frozenset[str], depth: int) -> str:
        if depth > _MAX_DEPTH:
            raise self.make_error(f"groups nested more than {_MAX_DEPTH} deep")
        output = ""
        while not self.consume(r"(?=\)|\Z)"):
            if self.consume(r"\|"):
                output += "|"
            elif match := self.consume(r"\(\?([a-zA-Z-]+)\)"):
                if depth:  # Whether they end with the group depends on its kind.
                    raise self.make_error("flags set in the middle of a group; write (?i:...)")
                flags = self.update_flags(flags, match[1])
            else:
                output += self.parse_repeat(self.parse_atom(flags, depth), depth)
        return output

    def update_flags(self, flags: frozenset[str], letters: str) -> frozenset[str]:
        enabled, _, disabled = letters.partition("-")
        if not (set(enabled) <= set("imsu") and set(disabled) <= set("ims")):
            raise self.make_error(f"the flags (?{letters}), of which only i, m, s and u are supported")
        return flags.union(enabled).difference(disabled)

    def parse_repeat(self, atom: str, depth: int) -> str:
        match = self.consume(r"([?*+]|\{(?:[0-9]{1,9}(?:,[0-9]{0,9})?|,[0-9]{1,9})\})([?+]?)")
        if not match:
            return atom
        quantifier, modifier = match.groups()
        if not quantifier.startswith("{"):
            return atom + quantifier + modifier
        lower_bound, _, upper_bound = quantifier[1:-1].partition(",")
        if lower_bound and upper_bound and int(lower_bound) > int(upper_bound):  # Oniguruma would swap them.
            raise self.make_error(f"the repeat {quantifier}, whose minimum exceeds its maximum")
        if modifier == "+":
            # At the end of the whole match nothing can make it backtrack, so the greedy form means the same.
            return atom + quantifier if depth == 0 and self.consume(r"(?=\||\Z)") else f"(?>{atom}{quantifier})"
        return atom + quantifier + (modifier if "," in quantifier else "")

    def parse_atom(self, flags: frozenset[str], depth: int) -> str:
        # Both dialects fold plain letters alike, except where Oniguruma also matches a ligature or a sharp s.
        if match := self.consume(r"\(\?i:(?![^)]*(?:s[st]|f[fil]))(?:[a-z'|]|\[[a-z]+\])+\)"):
            return match[0]
        if match := self.consume(r"\((?:\?(?:(=|!|<=|<!|>)|P?<\w+>|([a-zA-Z-]*):)|(?!\?))"):
            body = self.parse_alternatives(self.update_flags(flags, match[2] or ""), depth + 1)
            if not self.consume(r"\)"):
                raise self.make_error("an unclosed '('")
            return f"(?{match[1] or ':'}{body})"
        if self.consume(r"\["):
            return self.parse_bracket(flags, depth)
        if self.consume(r"\."):
            return r"[\s\S]" if "s" in flags else "."
        if self.consume(r"\^"):
            return r"(?<![^\n])" if "m" in flags else r"\A"
        if self.consume(r"\$"):
            return "$" if "m" in flags else r"\z"
        if match := self.consume(r"\\([AzbB])(?!\{)"):
            return _ANCHORS[match[1]]
        if self.consume(r"(?=[(?*+]|\{[\d,])"):
            raise self.make_error("a quantifier with no operand, or a kind of group that is not supported")
        if named_class := self.parse_named_class(flags):
            return named_class
        char = self.parse_character()
        other_cases = self.list_other_cases(char, char, flags)
        return f"[{_escape_char(char)}{other_cases}]" if other_cases else _escape_char(char)

    def parse_bracket(self, flags: frozenset[str], depth: int) -> str:
        """The rest of a class, after its opening bracket."""
        if depth > _MAX_DEPTH:
            raise self.make_error(f"classes nested more than {_MAX_DEPTH} deep")
        opening, output = "[^" if self.consume(r"\^") else "[", ""
        while not (output and self.consume(r"\]")):
            if self.consume("(?=--|~~)"):
                raise self.make_error("a difference of classes; write [a&&[^b]]")
            if self.consume("&&"):
                output += "&&"
            elif "i" in flags and self.consume(r"(?=\[:\^?(upper|lower|alpha|alnum|word|ascii|graph|print):\])"):
                raise self.make_error("a POSIX class of letters under (?i)")
            elif match := self.consume(_POSIX_CLASS):  # These are ASCII only in fancy-regex.
                output += f"[{match[1]}[:{match[2]}:]&&[:ascii:]]"
            elif match := self.consume(r"\[:(\^?)punct:\]"):
                output += f"[{match[1]}{_ASCII_PUNCTUATION}]"
            elif self.consume(r"\["):
                output += self.parse_bracket(flags, depth + 1)
            elif named_class := self.parse_named_class(flags):
                output += named_class
            else:
                first = self.parse_character()
                last = self.parse_character() if self.consume(r"-(?![\]-])") else first
                output += _escape_char(first) + (f"-{_escape_char(last)}" if last != first else "")
                output += self.list_other_cases(first, last, flags)
        return f"{opening}{output}]"

    def parse_named_class(self, flags: frozenset[str]) -> str | None:
        if match := self.consume(r"\\[dDsShH]"):
            return match[0]
        if match := self.consume(r"\\([wW])"):
            return _WORD_CLASSES[match[1]]
        if match := self.consume(r"\\([pP])(?:([A-Z])|\{(?:(?i:sc|script|gc|general_category)[=:])?([\w ]+)\})"):
            name = match[2] or match[3]
            if "i" in flags and (name in ("S", "So") or not _CASELESS_PROPERTY.fullmatch(name)):
                raise self.make_error(f"the property {name} under (?i)")
            return f"\\{match[1]}{{{name}}}"
        return None

    def parse_character(self) -> str:
        hexadecimal = "[0-9a-fA-F]"
        if match := self.consume(
            rf"\\(?:[xuU]\{{({hexadecimal}{{1,8}})\}}|x({hexadecimal}{{2}})|u({hexadecimal}{{4}})|U({hexadecimal}{{8}}))"
        ):
            code_point = int(next(filter(None, match.groups())), 16)
            if not is_scalar_value(code_point):
                raise self.make_error(f"{match[0]}, which is not a character")
            return chr(code_point)
        if match := self.consume(r"\\([aefnrtv])"):
            return CONTROL_ESCAPES[match[1]]
        if match := self.consume(r"\\([^a-zA-Z0-9<>])|([^\\])"):
            return match[1] or match[2]
        if self.consume(r"(?=\\[1-9k])"):
            raise self.make_error("a back-reference")
        escape = self.pattern[self.index : self.index + 2]
        raise self.make_error(f"the escape {escape}, which is not supported" if escape else "an unclosed '['")

    def list_other_cases(self, first: str, last: str, flags: frozenset[str]) -> str:
        """Returns the characters that (?i) adds to the range from `first` to `last`."""
        if "i" not in flags:
            return ""
        cased = _list_cased_chars()[bisect_left(_list_cased_chars(), first) : bisect_right(_list_cased_chars(), last)]
        if not all(char.isascii() for char in cased):
            raise self.make_error("a letter outside ASCII under (?i); list its cases")
        return "".join(char.swapcase() + _FOLDS_TO_ASCII.get(char.lower(), "") for char in cased)
