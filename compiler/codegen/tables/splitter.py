"""`Splitter`: the tables of the mask splitter. analysis/split_points/ derives its rules."""

import string

import numpy as np

from tokc.compiler.analysis.plan import Plan
from tokc.compiler.analysis.split_points.pipeline import SplitContexts
from tokc.compiler.analysis.split_points.pre_token_dfa import DEAD_STATE, INITIAL_STATE, PreTokenDfa
from tokc.compiler.analysis.split_points.rules import RULES_PER_PLANE, Rule
from tokc.compiler.analysis.split_points.vocabulary import SpannedPairs
from tokc.compiler.c_layout import C, Struct
from tokc.compiler.codegen.tables.charmap import build_char_map
from tokc.compiler.codegen.tables.composed_normalizer import IS_RESERVED_UNIT, UNITS, compose_normalizer
from tokc.compiler.codegen.tables.direct import build_direct_tables, build_unit_classes
from tokc.compiler.unicode.charsets import IntArray, to_code_points

_FILTER_BITS_PER_PAIR = 16
# The context-independent characters that a partition point needs on each side, with no normalizer.
_BASE_PARTITION_RADIUS = 3


def build_splitter_tables(plan: Plan) -> Struct:
    splitter, repeat = plan.splitter, plan.bounded_repeat
    new_numbers = _number_ascii_classes_first(splitter.code_point_classes)
    classes, mask_classes = new_numbers[splitter.code_point_classes], new_numbers[splitter.mask_classes]
    normalizer = compose_normalizer(tuple(plan.normalizer))
    all_intra_rules = splitter.intra_rules + splitter.filtered_rules
    classes_after_intra_split = {
        class_id for rule in all_intra_rules for class_id in mask_classes[rule.class_sets[2]].tolist()
    }
    dfa = plan.pre_token_dfa
    return {
        "classes": build_char_map(classes),
        "unit_classes": build_unit_classes(classes),
        **({"direct": build_direct_tables(normalizer, classes)} if plan.normalizes_by_quick_map else {}),
        "class_count": int(mask_classes.max()) + 1,
        "boundary_rules": _build_planes(splitter.boundary_rules, mask_classes),
        "intra_rules": _build_planes(splitter.intra_rules, mask_classes),
        "filtered_rules": _build_planes(splitter.filtered_rules, mask_classes),
        "classes_after_intra_split": sum(1 << class_id for class_id in classes_after_intra_split),
        "offsets_depend_on_pre_token": plan.offsets_depend_on_pre_token,
        "composed_quick_map": build_char_map(normalizer.quick_entries),
        # In each stage, text beyond the context-independent characters can change one more of them.
        "partition_radius": (_BASE_PARTITION_RADIUS + len(plan.normalizer)) * plan.has_partition_points,
        **({"repeat_class": int(new_numbers[repeat.mask_class]), "repeat_length": repeat.length} if repeat else {}),
        **(_build_pair_filter(splitter.spanned_pairs) if splitter.spanned_pairs else {}),
        **(_build_pre_token_tables(dfa, splitter.contexts, plan.space_replacement) if dfa else {}),
    }


def _number_ascii_classes_first(code_point_classes: IntArray) -> IntArray:
    """Returns the new number of each class. The kernel is faster where only the first 16 occur. The edge stays 0."""
    char_counts = np.bincount(code_point_classes[to_code_points(string.printable)], minlength=C.MAX_CLASSES)
    char_counts[0] = len(string.printable)
    return np.argsort(np.argsort(-char_counts, kind="stable"))


def _build_planes(rules: list[Rule], mask_classes: IntArray) -> Struct:
    """Rule `i` is bit `i % 8` of plane `i // 8`, set for each class that the rule allows at each context position."""
    planes = np.zeros((-(-len(rules) // RULES_PER_PLANE), 4, C.MAX_CLASSES), np.uint8)
    for index, rule in enumerate(rules):
        for position, class_set in enumerate(rule.class_sets):
            planes[index // RULES_PER_PLANE, position, mask_classes[class_set]] |= 1 << index % RULES_PER_PLANE
    return {"planes": planes.ravel(), "plane_count": len(planes)}


def _build_pair_filter(pairs: SpannedPairs) -> Struct:
    """Returns a one-hash Bloom filter of `pairs`, less those that the kernel never looks up: ASCII or supplementary."""
    highest = np.maximum(pairs.lefts, pairs.rights)
    is_used = (highest >= 128) & (highest <= 0xFFFF)
    lefts, rights = pairs.lefts[is_used].astype(np.uint64), pairs.rights[is_used].astype(np.uint64)
    hash_bits = max(12, (len(lefts) * _FILTER_BITS_PER_PAIR).bit_length())
    bloom_filter = np.zeros(1 << hash_bits, np.bool_)
    bloom_filter[((lefts | rights << 16) * C.PAIR_FILTER_MULTIPLIER & 0xFFFFFFFF) >> 32 - hash_bits] = True
    return {"pair_filter": np.packbits(bloom_filter, bitorder="little").view("<u4"), "pair_filter_bits": hash_bits}


def _build_pre_token_tables(dfa: PreTokenDfa, contexts: SplitContexts, space_replacement: str) -> Struct:
    """Classes are renumbered so that the dropped ones come first, and states are premultiplied by the row length."""
    is_dropped = contexts.dropped[contexts.partition.classify(dfa.partition.representatives)]
    order = np.argsort(~is_dropped, kind="stable")
    # The last class is for the reserved units, which the DFA rejects.
    class_count = dfa.partition.class_count + 1
    row_length = class_count + 1
    unit_classes = np.where(IS_RESERVED_UNIT, class_count - 1, dfa.partition.expand(np.argsort(order))[UNITS])
    unit_classes[ord(" ")] = unit_classes[min(ord(space_replacement), 0xFFFF)]
    transitions = np.column_stack([dfa.transitions[:, order], np.full(len(dfa.transitions), DEAD_STATE)]) * row_length
    return {
        "dfa_classes": unit_classes.astype(np.uint8),
        "dfa_transitions": np.column_stack([transitions, dfa.accepting]).astype(np.uint16).ravel(),
        "dfa_class_count": class_count,
        "dropped_class_count": int(is_dropped.sum()),
        "dfa_start": INITIAL_STATE * row_length,
        "dfa_stage_count": dfa.stage_count,
        "dfa_prefix": ord(dfa.prefix or "\0"),
    }
