"""`Stage`: the tables of one step of the normalizer or the pre-tokenizer."""

from functools import lru_cache

import numpy as np

from tokc.compiler.c_layout import C, Struct
from tokc.compiler.codegen.tables.charmap import build_char_map
from tokc.compiler.codegen.tables.quick_maps import StringPool, build_quick_map
from tokc.compiler.codegen.tables.trie import build_trie
from tokc.compiler.ir import spec
from tokc.compiler.regex.automaton import Automaton
from tokc.compiler.unicode import forms, sets
from tokc.compiler.unicode.charsets import CODE_POINT_BITS, CODE_POINT_COUNT, IntArray, to_code_points
from tokc.compiler.unicode.charsmap import Charsmap
from tokc.compiler.unicode.graphemes import probe_grapheme_properties

_STAGE_KINDS: dict[type[spec.Stage], int] = {
    spec.MapChars: C.STAGE_MAP,
    spec.UnicodeForm: C.STAGE_UNICODE_FORM,
    spec.GraphemeRules: C.STAGE_GRAPHEME_RULES,
    spec.SentencePieceRules: C.STAGE_SENTENCEPIECE,
    spec.Replace: C.STAGE_REPLACE,
    spec.Strip: C.STAGE_STRIP,
    spec.Prefix: C.STAGE_PREFIX,
    spec.ToBytes: C.STAGE_BYTES,
    spec.Split: C.STAGE_SPLIT,
    spec.SplitScripts: C.STAGE_SCRIPTS,
    spec.FixedLength: C.STAGE_FIXED_LENGTH,
}


def get_stage_kind(stage: spec.Stage) -> int:
    return _STAGE_KINDS[type(stage)]


def get_prefix_flags(stage: spec.Prefix) -> int:
    return int(stage.unless_present * C.PREFIX_UNLESS_PRESENT | stage.only_at_text_start * C.PREFIX_AT_TEXT_START)


@lru_cache(maxsize=64)
def build_stage_tables(stage: spec.Stage) -> Struct:
    return {"kind": get_stage_kind(stage), **_build_stage_fields(stage)}


def _build_stage_fields(stage: spec.Stage) -> Struct:
    match stage:
        case spec.MapChars():
            return _build_quick_tables(stage)
        case spec.UnicodeForm():
            return {**_build_quick_tables(stage, stage.composes * C.FORM_COMPOSES), **_build_form_tables(stage)}
        case spec.GraphemeRules():
            properties = build_char_map(probe_grapheme_properties())
            return {**_build_quick_tables(stage), **_build_rule_tables(stage.charsmap), "properties": properties}
        case spec.SentencePieceRules():
            flags = stage.collapses_spaces * C.SPACES_COLLAPSE | stage.escapes_spaces * C.SPACES_ESCAPED
            flags |= stage.space_before * C.ADD_DUMMY_PREFIX | stage.space_after * C.ADD_DUMMY_SUFFIX
            literals = {"user_defined_pieces": build_trie([dict.fromkeys(stage.literals, 0)])} if stage.literals else {}
            return {**_build_quick_tables(stage, flags), **_build_rule_tables(stage.charsmap), **literals}
        case spec.Replace():
            quick_tables = {} if stage.matchable_classes is None else _build_quick_tables(stage)
            return {**quick_tables, **_build_content(stage.content), "automaton": _build_automaton(stage.automaton)}
        case spec.Strip():
            return {"flags": stage.left * C.STRIP_LEFT | stage.right * C.STRIP_RIGHT}
        case spec.Prefix():
            return {"flags": get_prefix_flags(stage), **_build_content(stage.content)}
        case spec.ToBytes():
            return {}
        case spec.Split():
            return {"automaton": _build_automaton(stage.automaton)}
        case spec.SplitScripts():
            return {"properties": build_char_map(sets.probe_scripts())}
        case spec.FixedLength():
            return {"length": stage.length}


def _build_content(text: str) -> Struct:
    return {"content": to_code_points(text).astype(np.uint32), "length": len(text)}


def _build_quick_tables(stage: spec.Rewrite, flags: int = 0) -> Struct:
    quick_map = build_quick_map(stage)
    return {
        "flags": flags | bool((quick_map.entries & C.QUICK_CONTEXTUAL).any()) * C.HAS_CONTEXTUAL,
        "quick_map": build_char_map(quick_map.entries),
        **_build_ascii_table(quick_map.entries[:128]),
        **({"strings": quick_map.strings.to_table()} if quick_map.strings else {}),
    }


def _build_ascii_table(entries: IntArray) -> Struct:
    """Vector code can write only one non-ASCII character: the replacement of a space."""
    results = np.where(entries & C.QUICK_COMPLEX, -1, np.arange(128) ^ entries & C.QUICK_VALUE)
    non_ascii_char = max(int(results[ord(" ")]), 128)
    conditions = [results == non_ascii_char, (results < 0) | (results >= 128)]
    replacements = np.select(conditions, [C.QUICK_ASCII_REPLACED, C.QUICK_ASCII_USE_FULL_MAP], results)
    contextual_bits = (entries & C.QUICK_CONTEXTUAL != 0) * 0x80
    return {
        "quick_ascii": np.concatenate([replacements, contextual_bits]).astype(np.uint8),
        "non_ascii_replacement": non_ascii_char,
    }


def _build_form_tables(stage: spec.UnicodeForm) -> Struct:
    properties, strings = np.zeros(CODE_POINT_COUNT, np.int64), StringPool()
    decompositions, ranks = forms.probe_decompositions(stage.uses_compatibility), forms.probe_combining_ranks()
    compositions = forms.probe_compositions() if stage.composes else {}
    properties[list(decompositions)] = [
        strings.add(tuple(map(ord, parts))) << C.FORM_STRING_SHIFT for parts in decompositions.values()
    ]
    properties[list(ranks)] |= list(ranks.values())
    properties[[second for _, second in compositions]] |= C.FORM_COMBINES_BACKWARD
    packed = sorted(
        (first << CODE_POINT_BITS | second) << CODE_POINT_BITS | result
        for (first, second), result in compositions.items()
    )
    return {
        "properties": build_char_map(properties),
        "strings": strings.to_table(),
        "compositions": np.array(packed, np.uint64),
        "composition_count": len(packed),
    }


def _build_rule_tables(charsmap: Charsmap) -> Struct:
    replacements = np.frombuffer(charsmap.replacements, np.uint8)
    return {"darts_units": charsmap.units, "darts_unit_count": len(charsmap.units), "replacements": replacements}


def _build_automaton(automaton: Automaton) -> Struct:
    lookbehind = automaton.lookbehind_transitions
    return {
        "char_classes": build_char_map(automaton.partition.expand()),
        "end_states": automaton.end_states.astype(np.uint16),
        "reverse_transitions": automaton.reverse_transitions.T.astype(np.uint16).ravel(),
        "forward_transitions": (automaton.forward_transitions << C.MARK_BITS | automaton.marks)
        .astype(np.uint16)
        .ravel(),
        "class_count": automaton.partition.class_count,
        "reverse_state_count": len(automaton.reverse_transitions),
        "forward_state_count": automaton.forward_transitions.shape[1],
        **({} if lookbehind is None else {"lookbehind_transitions": lookbehind.astype(np.uint16).ravel()}),
    }
