"""The effect of the whole normalizer on each character: the composition of its stages' quick maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, zip_longest

import numpy as np

from tokc.compiler.c_layout import C
from tokc.compiler.codegen.tables.quick_maps import (
    build_quick_map,
    compose_char_mapping,
    find_cluster_continuations,
    find_non_starters,
)
from tokc.compiler.ir.spec import GraphemeRules, MapChars, Rewrite, UnicodeForm
from tokc.compiler.unicode import forms
from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, IntArray

UNITS = np.arange(0x10000)
"""Every 16-bit code unit."""
IS_RESERVED_UNIT = (UNITS >> 11 == 0xD800 >> 11) | (UNITS == 0xFFFF)
"""[unit]: a surrogate or U+FFFF, which does not stand for itself in the unit buffer."""
CONTEXT_DEPENDENT = "\uffff"
"""In a result, stands for output that depends on the neighboring characters."""


@dataclass(frozen=True)
class ComposedNormalizer:
    quick_entries: IntArray
    """A quick map of all stages together. An entry is complex or contextual if it is so in any stage."""
    flagged_results: dict[int, str]
    """The output for each unreserved code unit whose entry is complex or contextual."""


@lru_cache(maxsize=16)
def compose_normalizer(stages: tuple[Rewrite, ...]) -> ComposedNormalizer:
    """Follows every character through the stages: in an array until a stage flags it, and as a string from then on."""
    chars = outputs = np.arange(CODE_POINT_COUNT, dtype=np.int32)
    flags = np.zeros_like(chars)
    flagged_results: dict[int, str] = {}
    for stage, next_stage in zip_longest(stages, stages[1:]):
        entries = build_quick_map(stage).entries.astype(np.int32)[outputs]
        newly_flagged = np.flatnonzero((entries[UNITS] > C.QUICK_VALUE) & (flags[UNITS] == 0) & ~IS_RESERVED_UNIT)
        flagged_results.update(zip(newly_flagged.tolist(), map(chr, outputs[newly_flagged].tolist()), strict=True))
        table = _make_translation_table(stage, next_stage, [*map(ord, set("".join(flagged_results.values())))])
        flagged_results = {unit: result.translate(table) for unit, result in flagged_results.items()}
        flags |= entries & ~C.QUICK_VALUE
        outputs = np.where(flags & C.QUICK_COMPLEX, chars, outputs ^ entries & C.QUICK_VALUE)
    return ComposedNormalizer((chars ^ outputs | flags).astype(np.int64), flagged_results)


def _make_translation_table(stage: Rewrite, next_stage: Rewrite | None, chars: Sequence[int]) -> dict[int, str]:
    """Returns the output of `stage` for each of `chars`, or CONTEXT_DEPENDENT."""
    table = {
        char: CONTEXT_DEPENDENT if entry > C.QUICK_VALUE else chr(char ^ entry)
        for char, entry in zip(chars, build_quick_map(stage).entries[list(chars)].tolist(), strict=True)
    }
    # An entry can be complex only because its output is not a single character.
    match stage:
        case MapChars():
            table |= compose_char_mapping(stage)
        case GraphemeRules():
            may_continue_cluster, rules = find_cluster_continuations(), stage.charsmap.rules
            table |= {char: rules[chr(char)] for char in chars if chr(char) in rules and not may_continue_cluster[char]}
        case UnicodeForm():
            next_mapping = compose_char_mapping(next_stage) if isinstance(next_stage, MapChars) else {}
            table |= _find_stable_decompositions(stage, next_mapping)
    return table | {ord(CONTEXT_DEPENDENT): CONTEXT_DEPENDENT}


def _find_stable_decompositions(stage: UnicodeForm, next_mapping: dict[int, str]) -> dict[int, str]:
    """Returns the decompositions that no context-independent neighbor can compose with or reorder."""
    non_starters, ranks = find_non_starters(stage), forms.probe_combining_ranks()
    decompositions = forms.probe_decompositions(stage.uses_compatibility)
    if stage.composes:
        return {char: parts for char, parts in decompositions.items() if non_starters.isdisjoint(map(ord, parts))}

    def is_canonically_ordered(parts: str) -> bool:
        part_ranks = [ranks.get(ord(part), 0) for part in parts]
        return not part_ranks[0] and all(left <= right or not right for left, right in pairwise(part_ranks))

    # The position of a combining mark does not matter if the next stage deletes it.
    deleted = {mark: chr(mark) for mark in ranks if mark not in decompositions and next_mapping.get(mark) == ""}
    return deleted | {char: parts for char, parts in decompositions.items() if is_canonically_ordered(parts)}
