"""Covers the safe contexts with a few rules that SIMD code can test.

A rule is a Cartesian product of four sets of classes, one for each context position. It takes one bit in four lookup
tables, so a *plane* of four byte-sized tables tests eight rules. Every context that a rule matches is safe. A safe
context that no rule matches costs only speed.
"""

from dataclasses import dataclass

import numpy as np

from tokc.compiler.analysis.split_points.frequencies import Weights
from tokc.compiler.analysis.split_points.safety import TEXT_EDGE, select_contexts
from tokc.compiler.c_layout import C
from tokc.compiler.unicode.charsets import BoolArray, IntArray, assign_row_ids, find_first_indices

RULES_PER_PLANE = 8
_EXPANSION_ORDERS = [(0, 3, 1, 2), (0, 3, 2, 1), (3, 0, 1, 2), (3, 0, 2, 1), (1, 2, 0, 3), (2, 1, 3, 0)]
# The fraction of the safe contexts' weight that must be uncovered to justify another rule, or another plane.
_MIN_GAIN_PER_RULE, _MIN_GAIN_PER_PLANE = 1e-5, 1e-3


@dataclass(frozen=True)
class Rule:
    class_sets: BoolArray
    """[context position, context index]."""
    gain: float
    """The fraction of the safe contexts' weight that it newly covers."""


def cover_contexts(contexts: BoolArray, weights: Weights, max_planes: int) -> list[Rule]:
    """Greedy set cover: takes the most probable uncovered context, and expands it to a maximal product of safe ones."""
    # Indices with equal slices along an axis always enter a rule together, so the search runs on one of each.
    groups = [assign_row_ids(np.moveaxis(contexts, axis, 0)) for axis in range(4)]
    contexts = select_contexts(contexts, map(find_first_indices, groups))
    total_weights = [np.bincount(axis_groups, weights) for axis_groups in groups]
    peak_weights = [
        np.array([weights[axis_groups == group].max() for group in range(axis_groups.max() + 1)])
        for axis_groups in groups
    ]
    uncovered = contexts * np.einsum("z,a,b,c->zabc", *total_weights)
    priorities = contexts * np.einsum("z,a,b,c->zabc", *peak_weights)
    total = float(uncovered.sum())
    rules: list[Rule] = []
    while len(rules) < max_planes * RULES_PER_PLANE:
        if uncovered.sum() <= total * (_MIN_GAIN_PER_RULE if len(rules) % RULES_PER_PLANE else _MIN_GAIN_PER_PLANE):
            break
        seed = np.unravel_index(priorities.argmax(), contexts.shape)
        candidates = [_expand_seed(contexts, seed, order) for order in _EXPANSION_ORDERS]
        gains = [float(select_contexts(uncovered, candidate).sum()) for candidate in candidates]
        best = candidates[int(np.argmax(gains))]
        rules.append(Rule(np.array([*map(np.isin, groups, best, strict=True)]), max(gains) / total))
        uncovered[np.ix_(*best)] = priorities[np.ix_(*best)] = 0
    return rules


def _expand_seed(contexts: BoolArray, seed: tuple[np.intp, ...], order: tuple[int, ...]) -> list[IntArray]:
    """Returns the indices along each axis of a product that contains `seed` and lies within `contexts`."""
    product = [np.array([index], np.int64) for index in seed]
    for axis in order:
        product[axis] = np.arange(contexts.shape[axis])
        other_axes = tuple(other for other in range(4) if other != axis)
        product[axis] = np.flatnonzero(select_contexts(contexts, product).all(axis=other_axes))
    return product


def assign_mask_classes(rule_sets: list[list[Rule]], index_count: int) -> IntArray:
    """Returns the kernel's class for each context index: 0 for the edge, and one for indices that no rule separates.

    Removes the rules with the least gain from `rule_sets` until the classes fit the kernel's lookup tables.
    """
    while True:
        class_sets = [rule.class_sets for rules in rule_sets for rule in rules]
        classes = assign_row_ids(np.concatenate([[np.arange(index_count) == TEXT_EDGE], *class_sets]).T)
        if classes.max() < C.MAX_CLASSES:
            return classes
        min(filter(None, rule_sets), key=lambda rules: rules[-1].gain).pop()
