"""The positions at which `chunk` may split a text, in order of preference."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

# No built-in pattern needs more context than this on either side of the searched range.
_CONTEXT_CHARS = 16
_MAX_HEADING_CHARS = 300


class Boundary(NamedTuple):
    pattern: re.Pattern[str]
    """The position is the end of a match."""
    min_fill: float = 0
    """The fraction of its token budget that a chunk must use to end here."""
    starts_sentence: bool = False
    """Whether an overlap may start here, whichever boundary ended the previous chunk."""
    keeps_heading_with_section: bool = False
    """Whether a chunk must not end here if that separates a heading from its section."""
    predicate: Callable[[re.Match[str]], bool] | None = None
    context_chars: int = _CONTEXT_CHARS

    def find_positions(self, text: str, low: int, high: int) -> list[int]:
        """Returns the positions from `low` to `high`, ascending. A match of whitespace is clipped to `high`."""
        matches = self.pattern.finditer(text, max(low - self.context_chars, 0), high + self.context_chars)
        return [
            min(match.end(), high)
            for match in matches
            if match.end() >= low
            and (match.end() <= high or text[high : match.end()].isspace())
            and (self.predicate is None or self.predicate(match))
        ]


_ATX_HEADING = r"#{1,6}[ \t]"
_UNDERLINE = r"(?:={3,}+|-{3,}+|~{3,}+)[^\S\n]*+$"
_HEADING_LINE = re.compile(f"{_ATX_HEADING}|{_UNDERLINE}")
_UNDERLINE_LINE = re.compile(_UNDERLINE, re.MULTILINE)


def separates_heading(text: str, position: int) -> bool:
    """Whether `position` is inside a Markdown or reStructuredText heading, or between one and its section."""
    last_line = text[max(position - _MAX_HEADING_CHARS, 0) : position].rstrip().rpartition("\n")[2]
    is_before_underline = text[position - 1] == "\n" and text[position - 2 : position] != "\n\n"
    return bool(
        _HEADING_LINE.match(last_line)
        or (is_before_underline and _UNDERLINE_LINE.match(text, position, position + _MAX_HEADING_CHARS))
    )


# The text before a period that does not end a sentence.
_ABBREVIATION = re.compile(
    r"""(?:
        \b(?:Mr|Mrs|Ms|Mx|Dr|Prof|Rev|Hon|Fr|Sr|Sra|Jr|St|Mt|Gen|Col|Capt|Lt|Sgt|Gov|Sen|Rep|Pres|Mme|Mlle|Hr|Dra)
      | \b(?i:vs|cf|viz|approx|ca|bzw|vgl|figs?|eqs?|vol|pp|et\ al)
      | (?<![\w'’])(?:[^\W\d_]\.)*+(?<=\.)[^\W\d_]  # e.g., U.S.
      | \bPh\.D
      | (?<![^\s(])[A-HJ-ZÀ-ÞА-Я]                   # an initial
      | ^[ \t]*+\d{1,3}                             # the number of a list item
    )\Z""",
    re.VERBOSE | re.MULTILINE,
)
_NUMBERED_ABBREVIATION = re.compile(
    r"\b(?i:no|nr|p|ch|sec|art|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\Z",
)


def _is_abbreviation(text: str, period: int, next_start: int) -> bool:
    start = max(period - _CONTEXT_CHARS, 0)
    return text[period] == "." and bool(
        _ABBREVIATION.search(text, start, period)
        or (text[next_start : next_start + 1].isdigit() and _NUMBERED_ABBREVIATION.search(text, start, period))
    )


def _may_end_sentence(match: re.Match[str]) -> bool:
    return not _is_abbreviation(match.string, match.start(), match.end())


def _ends_sentence(match: re.Match[str]) -> bool:
    """A lowercase word after a period suggests an abbreviation that is not listed."""
    precedes_lowercase = match.string[match.end() : match.end() + 1].islower()
    return not (precedes_lowercase and match[0][0] in ".…" and "\n" not in match[0]) and _may_end_sentence(match)


def _follows_whole_word(match: re.Match[str]) -> bool:
    return not (match.start() and _is_abbreviation(match.string, match.start() - 1, match.end()))


_CLOSING_PUNCTUATION = r"""["'”’»)\]」』）*_]{0,4}+"""
# The indentation of a line stays with that line.
_SENTENCE_SPACING = r"(?:\s*\n|\s+)"
_SENTENCE_END = (
    rf"[.!?…؟।۔]{_CLOSING_PUNCTUATION}{_SENTENCE_SPACING}|[。！？]++{_CLOSING_PUNCTUATION}{_SENTENCE_SPACING}?"
)
_BLOCK_START = r"\n(?=[ \t]{0,8}(?:[-*+•] |\d{1,3}[.)] |\||```))"
_PARAGRAPH_END = re.compile(r"\n(?:[^\S\n]*+\n)++|\u2029")
_SENTENCE_OR_BLOCK = re.compile(f"{_SENTENCE_END}|{_BLOCK_START}")
_WORD_END = re.compile(r"\s++|[，、；：]")

DEFAULT_BOUNDARIES = (
    Boundary(re.compile(rf"\n(?={_ATX_HEADING})"), 1 / 2, starts_sentence=True, keeps_heading_with_section=True),
    Boundary(_PARAGRAPH_END, 1 / 2, starts_sentence=True, keeps_heading_with_section=True),
    Boundary(
        _SENTENCE_OR_BLOCK, 1 / 2, starts_sentence=True, keeps_heading_with_section=True, predicate=_ends_sentence
    ),
    # A short chunk is better than a split sentence.
    Boundary(_PARAGRAPH_END, 1 / 4, keeps_heading_with_section=True),
    Boundary(_SENTENCE_OR_BLOCK, 1 / 4, keeps_heading_with_section=True, predicate=_may_end_sentence),
    Boundary(re.compile(r"\n"), 1 / 2, keeps_heading_with_section=True),
    Boundary(_WORD_END, keeps_heading_with_section=True, predicate=_follows_whole_word),
    Boundary(_WORD_END),
)


def read_separators(separators: Iterable[str | re.Pattern[str]] | None) -> list[Boundary]:
    """Returns the caller's boundaries, and then the default ones for a text that has none of them."""
    if separators is None:
        return [*DEFAULT_BOUNDARIES]
    if isinstance(separators, str | bytes | re.Pattern):
        raise TypeError("separators must be an iterable of separators; put a single one in a list")
    boundaries: list[Boundary] = []
    for index, separator in enumerate(separators):
        match separator:
            case "":  # As in LangChain, any position.
                return boundaries
            case str():
                # A separator such as "\n## " or "\nclass " describes the start of a line, which is kept whole.
                length = separator.rfind("\n") + 1 if separator.startswith("\n") else len(separator)
                pattern = re.compile(f"{re.escape(separator[:length])}(?={re.escape(separator[length:])})")
                boundaries.append(Boundary(pattern, starts_sentence=separator != " ", context_chars=len(separator)))
            case re.Pattern(pattern=str()):
                boundaries.append(Boundary(separator, starts_sentence=True, context_chars=_MAX_HEADING_CHARS))
            case _:
                raise TypeError(f"separators[{index}] must be a str or a compiled str pattern, not {separator!r}")
    return boundaries + [boundary._replace(starts_sentence=False) for boundary in DEFAULT_BOUNDARIES]
