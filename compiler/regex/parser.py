"""Parses the reference's dialect: Oniguruma's, in Ruby syntax. The reference has already accepted the pattern.

The parser finds only the extent of a character class. Its members come from probing the reference.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from tokc.compiler.limits import MAX_REGEX_CLASSES
from tokc.compiler.regex.case_folding import fold_class, fold_each_char, fold_literal
from tokc.compiler.regex.implicit_anchor import may_skip_matches
from tokc.compiler.regex.scanner import CONTROL_ESCAPES, PatternScanner, is_scalar_value
from tokc.compiler.regex.syntax import (
    ANY_CHAR,
    LINE_END,
    LINE_START,
    NEWLINE,
    NOT_NEWLINE,
    TEXT_END,
    TEXT_START,
    Alternation,
    Atomic,
    Chars,
    Concatenation,
    Lookaround,
    Node,
    Repeat,
    SearchStart,
    UnsupportedRegexError,
    is_assertion,
    make_literal,
    reject_deep_nesting,
)
from tokc.compiler.unicode.charsets import CharSet, to_text
from tokc.compiler.unicode.sets import probe_regex_class

type _Part = Node | str
"""A string is literal text that has not been case-folded yet, since a folding can span several of its characters."""

_ANCHORS: dict[str, Node] = {"^": LINE_START, "$": LINE_END}
_FIXED_ESCAPES: dict[str, Node] = {
    "A": TEXT_START,
    "G": SearchStart(),
    "z": TEXT_END,
    "Z": Lookaround(Concatenation((Repeat(NEWLINE, 0, 1), TEXT_END)), behind=False, negated=False),
    "R": Atomic(Alternation((make_literal("\r\n"), Chars(CharSet.from_chars("\n\v\f\r\x85\u2028\u2029"))))),
    "N": NOT_NEWLINE,
    "O": ANY_CHAR,
}
_MAX_CAPTURED_CHARS, _MAX_REPARSED_CHARS = 64, 20_000
_UNSUPPORTED_ESCAPES = {
    **dict.fromkeys(
        "123456789k",
        "a back-reference. Only \\1 to \\9 are supported, case-sensitive, to an earlier group in the same sequence "
        f"that matches one of at most {_MAX_CAPTURED_CHARS} characters",
    ),
    "g": "a subexpression call, which no finite automaton can match",
    **dict.fromkeys("KXyYCM", "an escape that is not supported"),
}
_CAPTURE_START = re.compile(r"\((?![?*])")
_QUANTIFIERS = {"?": (0, 1), "*": (0, None), "+": (1, None)}


@dataclass(frozen=True)
class _Flags:
    ignore_case: bool = False
    dot_matches_newline: bool = False
    extended: bool = False
    in_lookbehind: bool = False


@reject_deep_nesting()
def parse_regex(pattern: str) -> Node:
    parser = _Parser(pattern)
    node = parser.parse_alternation(_Flags())
    if parser.index < len(pattern):
        raise UnsupportedRegexError(f"it has an unmatched ) at character {parser.index}")
    if may_skip_matches(node, parser.positive_lookbehinds, parser.negative_lookaheads):
        raise UnsupportedRegexError(
            "it starts with an assertion and then .* or .+, for which the reference's search skips some matches"
        )
    return node


class _Parser(PatternScanner):
    def __init__(self, pattern: str) -> None:
        super().__init__(pattern)
        self.probed_patterns: set[str] = set()
        self.positive_lookbehinds: set[Node] = set()
        self.negative_lookaheads: set[Node] = set()
        self.group_count = self.reparsed_chars = 0
        self.captures: dict[int, str] = {}
        """The character that a group has matched, in the alternative of `expand_capture` that is being parsed."""

    def make_error(self, construct: str) -> UnsupportedRegexError:
        return UnsupportedRegexError(f"at character {self.index} it has {construct}")

    def record_probes(self, *patterns: str) -> None:
        """Each distinct pattern costs a probe of the reference over all of Unicode, so their number is limited."""
        self.probed_patterns.update(patterns)
        if len(self.probed_patterns) > MAX_REGEX_CLASSES:
            raise UnsupportedRegexError(
                f"it has over {MAX_REGEX_CLASSES} distinct classes and case-insensitive letters"
            )

    def skip_comments(self, flags: _Flags) -> None:
        while self.consume(r"\(\?#(\\.|[^\\)])*\)") or (flags.extended and self.consume(r"[ \t\n\r\f]+|#[^\n]*")):
            pass

    def parse_alternation(self, flags: _Flags) -> Node:
        return self.to_node(self.parse_alternatives(flags), flags)

    def parse_alternatives(self, flags: _Flags) -> list[_Part]:
        """Returns the parts of the only alternative, or else an Alternation as the only part."""
        alternatives = [self.parse_concatenation(flags)]
        while self.consume(r"\|"):
            alternatives.append(self.parse_concatenation(flags))
        if len(alternatives) == 1:
            return alternatives[0]
        return [Alternation(tuple(self.to_node(parts, flags) for parts in alternatives))]

    def parse_concatenation(self, flags: _Flags) -> list[_Part]:
        """Joins adjacent literal text where the reference does, which determines what it case-folds together."""
        parts: list[_Part] = []
        while True:
            self.skip_comments(flags)
            if self.index == len(self.pattern) or self.pattern[self.index] in "|)":
                break
            is_capture = bool(_CAPTURE_START.match(self.pattern, self.index))
            group = self.group_count = self.group_count + is_capture
            new_parts = self.parse_quantifiers(self.parse_atom(flags), flags)
            if is_capture and f"\\{group}" in self.pattern and (chars := _list_single_chars(new_parts[0])):
                new_parts = [self.expand_capture(group, chars, flags)]
            # The reference splices a plain group into the concatenation, unless it comes first and has several parts.
            if not new_parts or (not parts and len(new_parts) > 1):
                new_parts = [self.to_node(new_parts, flags)]
            for part in new_parts:
                if isinstance(part, str) and parts and isinstance(parts[-1], str):
                    parts[-1] += part
                else:
                    parts.append(part)
        return parts

    def expand_capture(self, group: int, chars: str, flags: _Flags) -> Node:
        r"""Eliminates back-references to a group that matches one of `chars`: `([ab])\1*` becomes `aa*|bb*`.

        The rest of the concatenation is parsed once for each character. It runs only after the group has matched and
        before the group can match again, so within it the captured text is known.
        """
        start, group_count = self.index, self.group_count
        alternatives = []
        for char in chars:
            self.index, self.group_count, self.captures[group] = start, group_count, char
            alternatives.append(
                Concatenation((make_literal(char), self.to_node(self.parse_concatenation(flags), flags)))
            )
            self.reparsed_chars += 1 + self.index - start
            if self.reparsed_chars > _MAX_REPARSED_CHARS:
                raise UnsupportedRegexError(
                    f"with its back-references expanded, it has over {_MAX_REPARSED_CHARS:,} characters"
                )
        del self.captures[group]
        return Alternation(tuple(alternatives))

    def to_node(self, parts: list[_Part], flags: _Flags) -> Node:
        nodes = tuple(self.make_text_node(part, flags) if isinstance(part, str) else part for part in parts)
        return nodes[0] if len(nodes) == 1 else Concatenation(nodes)

    def make_text_node(self, text: str, flags: _Flags) -> Node:
        if not flags.ignore_case:
            return make_literal(text)
        self.record_probes(*text)
        # In a lookbehind, the reference uses only the foldings of one character to one character.
        return fold_each_char(text) if flags.in_lookbehind else fold_literal(text)

    def parse_quantifiers(self, parts: list[_Part], flags: _Flags) -> list[_Part]:
        follows_unit_count = False
        while True:
            self.skip_comments(flags)
            if match := self.consume(r"([?*+])([?+]?)"):
                (min_count, max_count), lazy, possessive = _QUANTIFIERS[match[1]], match[2] == "?", match[2] == "+"
            elif match := self.consume(r"\{([0-9]+)\}"):
                min_count, max_count, lazy, possessive = int(match[1]), int(match[1]), False, False
            elif match := self.consume(r"\{(?!,\})([0-9]*),([0-9]*)\}"):
                min_count, max_count = int(match[1] or 0), int(match[2]) if match[2] else None
                possessive = max_count is not None and max_count < min_count
                if max_count is not None and possessive:
                    min_count, max_count = max_count, min_count
                lazy = not possessive and bool(self.consume(r"\?"))
            else:
                return parts
            if min_count == max_count == 1:  # The reference discards this quantifier.
                follows_unit_count = True
                continue
            if follows_unit_count and len(parts) == 1 and isinstance(parts[0], str) and len(parts[0]) > 1:
                raise self.make_error("a quantifier after {1}, which the reference may apply to one character only")
            repeat = Repeat(self.to_node(parts, flags), min_count, max_count, not lazy)
            parts = [Atomic(repeat) if possessive else repeat]

    def parse_atom(self, flags: _Flags) -> list[_Part]:
        """Returns one part or, for a plain group such as `(?:a[bc])`, its parts."""
        char = self.pattern[self.index]
        if char == "[":
            return [self.parse_class(flags)]
        self.index += 1
        if char == "(" and self.consume(r"\?:"):
            parts = self.parse_alternatives(flags)
            self.index += 1
            return parts
        if char == "(":
            return [self.parse_group(flags)]
        if char == "\\":
            return [self.parse_escape(flags)]
        if char == ".":
            return [ANY_CHAR if flags.dot_matches_newline else NOT_NEWLINE]
        return [_ANCHORS.get(char) or char]

    def parse_class(self, flags: _Flags) -> Node:
        start, depth = self.index, 0
        while depth or self.index == start:
            if self.consume(r"\[\^?\]?"):
                depth += 1
            elif self.consume(r"\]"):
                depth -= 1
            elif not self.consume(r"\\.|."):
                raise self.make_error("an unterminated character class")
        text = self.pattern[start : self.index]
        self.record_probes(text)
        return fold_class(text) if flags.ignore_case else Chars(probe_regex_class(text))

    def parse_group(self, flags: _Flags) -> Node:
        node: Node
        if match := self.consume(r"\?([imx]*)(?:-([imx]*))?([:)])"):
            for letter, field in zip("imx", ("ignore_case", "dot_matches_newline", "extended"), strict=True):
                if letter in match[0]:
                    flags = replace(flags, **{field: letter not in (match[2] or "")})
            node = self.parse_alternation(flags)
            # Flags with no group of their own apply to the end of the enclosing group, across its later alternatives.
            if match[3] == ")":
                return node
        elif match := self.consume(r"\?(<?)([=!])"):
            behind, negated = bool(match[1]), match[2] == "!"
            body = self.parse_alternation(replace(flags, in_lookbehind=True) if behind else flags)
            node = _make_lookaround(body, behind=behind, negated=negated)
            if behind != negated:
                (self.positive_lookbehinds if behind else self.negative_lookaheads).add(node)
        elif self.consume(r"\?>"):
            node = Atomic(self.parse_alternation(flags))
        elif self.consume(r"\?<\w+>|\?'\w+'|(?![?*])"):
            node = self.parse_alternation(flags)
        else:
            raise self.make_error("a kind of group that is not supported")
        self.index += 1
        return node

    def parse_escape(self, flags: _Flags) -> _Part:
        if match := self.consume(r"[dDwWsShH]|[pP]\{[^}]*\}"):
            self.record_probes(match[0])
            return Chars(probe_regex_class(f"(?i:\\{match[0]})" if flags.ignore_case else f"\\{match[0]}"))
        if match := self.consume(
            r"x\{([0-9a-fA-F]+)\}|u([0-9a-fA-F]{4})|x([0-7][0-9a-fA-F]|[0-9a-fA-F](?![0-9a-fA-F]))"
        ):
            value = int(match[1] or match[2] or match[3], 16)
            if not is_scalar_value(value):
                raise self.make_error("an escape that is not a character")
            return chr(value)
        if match := self.consume(r"0[0-7]{0,2}"):
            return chr(int(match[0], 8))
        if match := self.consume(r"c([A-Za-z])"):
            return chr(ord(match[1]) & 31)
        if self.consume(r"[xuc]|o\{"):
            raise self.make_error(r"an escape that is not supported; write \x{...}")
        char = self.pattern[self.index]
        if char in "123456789" and int(char) in self.captures and not flags.ignore_case and self.consume(r".(?![0-9])"):
            return make_literal(self.captures[int(char)])
        if char in _UNSUPPORTED_ESCAPES:
            raise self.make_error(f"\\{char}, {_UNSUPPORTED_ESCAPES[char]}")
        self.index += 1
        if char in "bB":
            return _make_word_boundary(negated=char == "B")
        return _FIXED_ESCAPES.get(char) or CONTROL_ESCAPES.get(char, char)


def _list_single_chars(node: _Part) -> str:
    """Returns the characters that `node` matches if it is one small character set, and otherwise ""."""
    match node:
        case Concatenation((part,)):
            return _list_single_chars(part)
        case Chars(char_set) if sum(char_set.bounds[1::2]) - sum(char_set.bounds[::2]) <= _MAX_CAPTURED_CHARS:
            return to_text(np.flatnonzero(char_set.to_mask()))
    return ""


def _make_word_boundary(*, negated: bool) -> Node:
    word = Chars(probe_regex_class(r"\w"))
    return Alternation(
        tuple(
            Concatenation(
                (
                    Lookaround(word, behind=True, negated=starts_word),
                    Lookaround(word, behind=False, negated=starts_word == negated),
                )
            )
            for starts_word in (False, True)
        )
    )


def _make_lookaround(body: Node, *, behind: bool, negated: bool) -> Node:
    """Assertions at the end of a lookbehind are moved out of it, since the lookbehind DFA cannot look ahead."""
    if not behind:
        return Lookaround(body, behind, negated)
    node: Node
    if is_assertion(body):
        node = body
    elif isinstance(body, Alternation):
        node = Alternation(tuple(_make_lookaround(part, behind=True, negated=False) for part in body.parts))
    elif isinstance(body, Concatenation) and is_assertion(body.parts[-1]):
        node = Concatenation(
            (_make_lookaround(Concatenation(body.parts[:-1]), behind=True, negated=False), body.parts[-1])
        )
    else:
        node = Lookaround(body, behind=True, negated=False)
    return Lookaround(node, behind=False, negated=negated)
