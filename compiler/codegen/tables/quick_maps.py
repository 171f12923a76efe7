"""Quick maps: for one rewriting stage, a table that normalizes most characters without running the stage.

The entry of a code point is the XOR of it and its replacement, so unchanged characters have entry 0. QUICK_COMPLEX
means that the stage must run on the character, and QUICK_CONTEXTUAL that it must if the next one is contextual too.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tokc.compiler.c_layout import C, Table
from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.ir.spec import GraphemeRules, MapChars, Replace, Rewrite, SentencePieceRules, Strip, UnicodeForm
from tokc.compiler.limits import MAX_TOKEN_CHARS
from tokc.compiler.unicode import forms, sets
from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, BoolArray, IntArray, to_code_points
from tokc.compiler.unicode.graphemes import probe_grapheme_properties
from tokc.compiler.unicode.mappings import probe_mapping


class StringPool:
    """Deduplicated strings, each stored as its length and its code points. The empty string is at offset 0."""

    def __init__(self) -> None:
        self._data = [0]
        self._offsets: dict[tuple[int, ...], int] = {(): 0}

    def add(self, chars: tuple[int, ...]) -> int:
        """Returns the offset of `chars`."""
        if chars not in self._offsets:
            self._offsets[chars] = len(self._data)
            self._data += len(chars), *chars
        return self._offsets[chars]

    def to_table(self) -> Table:
        return np.array(self._data, np.uint32)


@dataclass(frozen=True)
class QuickMap:
    entries: IntArray
    strings: StringPool | None = None
    """For MapChars, whose complex entries contain the offset of their replacement."""


@lru_cache(maxsize=16)
def build_quick_map(stage: Rewrite) -> QuickMap:
    entries = np.zeros(CODE_POINT_COUNT, np.int64)
    match stage:
        case MapChars():
            return QuickMap(entries, _fill_mapping_entries(stage, entries))
        case UnicodeForm():
            _fill_form_entries(stage, entries)
        case GraphemeRules():
            _fill_rules_entries(stage.charsmap.rules, entries)
            entries[find_cluster_continuations()] = C.QUICK_COMPLEX
        case SentencePieceRules():
            _fill_sentencepiece_entries(stage, entries)
        case Replace(automaton, content, matchable_classes) if matchable_classes is not None:
            entries = automaton.partition.expand(np.array(matchable_classes)) * C.QUICK_CONTEXTUAL
            matches_alone = np.flatnonzero(automaton.partition.expand(automaton.get_single_char_marks() & C.MARK_DROP))
            entries[matches_alone] |= matches_alone ^ ord(content) if len(content) == 1 else C.QUICK_COMPLEX
        case Strip():
            entries[sets.probe_whitespace().to_mask()] = C.QUICK_CONTEXTUAL
    return QuickMap(entries)


def find_cluster_continuations() -> BoolArray:
    """[code point]: it can form a grapheme cluster with a neighbor, short enough for Precompiled to look up whole."""
    may_continue_cluster = probe_grapheme_properties() & (C.GRAPHEME_EXTENDS | C.GRAPHEME_PREPENDS) != 0
    may_continue_cluster[ord("\r")] = True
    return np.asarray(may_continue_cluster)


def find_non_starters(stage: UnicodeForm) -> set[int]:
    """Returns the characters that `stage` can reorder or compose with what precedes them."""
    second_parts = [second for _, second in forms.probe_compositions()] if stage.composes else []
    return {*forms.probe_combining_ranks(), *second_parts}


@lru_cache(maxsize=16)
def compose_char_mapping(stage: MapChars) -> dict[int, str]:
    """Returns the replacement of each character that some step of `stage` changes."""
    composed: dict[int, str] = {}
    for step in stage.steps:
        mapping = probe_mapping(step) if isinstance(step, str) else {ord(step[0]): step[1]}
        composed = mapping | {char: result.translate(mapping) for char, result in composed.items()}
        if max(map(len, composed.values())) > MAX_TOKEN_CHARS:
            raise UnsupportedTokenizerError(
                "normalizer", f"it expands one character to over {MAX_TOKEN_CHARS:,} characters"
            )
    return composed


def _fill_mapping_entries(stage: MapChars, entries: IntArray) -> StringPool:
    mapping, strings = compose_char_mapping(stage), StringPool()

    def make_entry(char: int, result: str) -> int:
        if len(result) == 1:
            return char ^ ord(result)
        # With STRING_SELF, all the characters that `handle_chinese_chars` surrounds with spaces share one string.
        string = tuple([C.STRING_SELF if output == char else output for output in map(ord, result)])
        return int(C.QUICK_COMPLEX | strings.add(string))

    entries[list(mapping)] = [make_entry(char, result) for char, result in mapping.items()]
    return strings


def _fill_form_entries(stage: UnicodeForm, entries: IntArray) -> None:
    """An entry is simple if the result is one character whose decomposition begins with a starter."""
    compositions = forms.probe_compositions() if stage.composes else {}
    non_starters = find_non_starters(stage)
    recomposed = {forms.probe_decompositions(False)[char]: char for char in compositions.values()}
    for char, parts in forms.probe_decompositions(stage.uses_compatibility).items():
        result = ord(parts) if len(parts) == 1 else recomposed.get(parts)
        entries[char] = C.QUICK_COMPLEX if result is None or ord(parts[0]) in non_starters else char ^ result
    entries[list(non_starters)] = C.QUICK_COMPLEX


def _fill_rules_entries(rules: dict[str, str], entries: IntArray) -> None:
    single_char_rules = {ord(key): result for key, result in rules.items() if len(key) == 1}
    entries[list(single_char_rules)] = [
        char ^ ord(result) if len(result) == 1 else C.QUICK_COMPLEX for char, result in single_char_rules.items()
    ]


def _fill_sentencepiece_entries(stage: SentencePieceRules, entries: IntArray) -> None:
    """The stage starts one character before a flagged one, so a longer key is flagged only at its second character."""
    _fill_rules_entries(stage.charsmap.rules, entries)
    if stage.collapses_spaces:
        results = np.arange(CODE_POINT_COUNT) ^ entries
        entries[(results == ord(" ")) | (results == ord("▁"))] |= C.QUICK_CONTEXTUAL
    entries[to_code_points("".join(key[1:2] for key in stage.charsmap.rules))] = C.QUICK_COMPLEX
    entries[to_code_points("".join(literal[0] for literal in stage.literals))] = C.QUICK_COMPLEX
