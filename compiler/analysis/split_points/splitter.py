"""Chooses the split points of one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tokc.compiler.analysis.split_points.frequencies import estimate_weights
from tokc.compiler.analysis.split_points.pipeline import SplitContexts, find_space_replacement, find_split_contexts
from tokc.compiler.analysis.split_points.rules import Rule, assign_mask_classes, cover_contexts
from tokc.compiler.analysis.split_points.safety import TEXT_EDGE
from tokc.compiler.analysis.split_points.vocabulary import (
    NON_ASCII_KIND,
    SpannedPairs,
    classify_by_kind,
    find_unspanned_classes,
    partition_by_neighbors,
)
from tokc.compiler.ir.spec import Stage
from tokc.compiler.unicode.charsets import BoolArray, CharPartition, IntArray

_MAX_VOCABULARY_CLASSES = 36


@dataclass(frozen=True)
class MaskSplitter:
    contexts: SplitContexts
    mask_classes: IntArray
    """The kernel's class for each context index."""
    boundary_rules: list[Rule]
    """Where they match, a pre-token always ends."""
    intra_rules: list[Rule]
    """Where they match, the pre-token continues, but no token spans the position."""
    filtered_rules: list[Rule]
    """Where they match, the pre-token continues, and can be split unless its two characters are in `spanned_pairs`."""
    spanned_pairs: SpannedPairs | None

    @property
    def splits_pre_tokens(self) -> bool:
        return bool(self.intra_rules or self.filtered_rules)

    @cached_property
    def code_point_classes(self) -> IntArray:
        """The kernel's class for each code point."""
        return self.contexts.partition.expand(self.mask_classes[1:])


def plan_mask_splitter(
    stages: Sequence[Stage],
    pairs: SpannedPairs | None,
    *,
    use_pair_filter: bool = False,
    allows_omitting_continuation_prefix: bool = False,
) -> MaskSplitter:
    """With no `pairs`, only pre-token boundaries are split points. `use_pair_filter` enables `filtered_rules`,
    and `allows_omitting_continuation_prefix` permits `SplitContexts.prefixes_only_pre_token_starts`.
    """
    if pairs is None:
        contexts = find_split_contexts(stages, CharPartition.from_partitions([]))
        no_pairs = np.zeros((contexts.partition.class_count,) * 2, np.bool_)
        return _choose_rules(contexts, no_pairs, no_pairs, None)
    space_replacement = find_space_replacement(stages)
    pairs = pairs.alias_space(space_replacement)
    kinds = classify_by_kind(f" ▁{space_replacement}")
    find_contexts = partial(
        find_split_contexts, stages, allows_omitting_continuation_prefix=allows_omitting_continuation_prefix
    )
    contexts = find_contexts(CharPartition.from_values((kinds != NON_ASCII_KIND) * 2 + pairs.splittable))
    # If the pre-tokenizer splits at spaces and punctuation, ASCII fragments are short enough with no intra rules.
    splits_at_word_ends = (
        contexts.boundary[contexts.to_indices("aa a")] and not contexts.inside[contexts.to_indices("aa.a")]
    )
    if not splits_at_word_ends:
        finer_contexts = find_contexts(partition_by_neighbors(pairs, kinds, _MAX_VOCABULARY_CLASSES))
        contexts = max(
            finer_contexts, contexts, key=lambda result: (result.analyzed_stage_count, not result.is_approximate)
        )

    chars = contexts.partition.representatives
    combine = np.logical_or if pairs.needs_one_splittable else np.logical_and
    splittable = combine.outer(pairs.splittable[chars], pairs.splittable[chars])
    is_non_ascii = kinds[chars] == NON_ASCII_KIND
    intra = (
        splittable & find_unspanned_classes(pairs, contexts.partition, space_replacement) & (not splits_at_word_ends)
    )
    filtered = splittable & np.logical_or.outer(is_non_ascii, is_non_ascii) & use_pair_filter
    return _choose_rules(contexts, intra, filtered, pairs)


def _choose_rules(
    contexts: SplitContexts, intra: BoolArray, filtered: BoolArray, pairs: SpannedPairs | None
) -> MaskSplitter:
    """`intra` and `filtered` are [class of a, class of b]: the model allows that kind of split between them."""
    weights = estimate_weights(contexts.partition)

    def build_intra_rules(allowed: BoolArray, max_planes: int) -> list[Rule]:
        if not allowed.any():
            return []
        return cover_contexts(contexts.inside & np.pad(allowed, ((1, 0), (1, 0)))[..., None], weights, max_planes)

    boundary_rules = cover_contexts(contexts.boundary & _select_boundaries_to_split_at(contexts.dropped), weights, 3)
    intra_rules, filtered_rules = build_intra_rules(intra, 2), build_intra_rules(filtered, 1)
    mask_classes = assign_mask_classes([boundary_rules, intra_rules, filtered_rules], len(weights))
    return MaskSplitter(
        contexts, mask_classes, boundary_rules, intra_rules, filtered_rules, pairs if filtered_rules else None
    )


def _select_boundaries_to_split_at(dropped: BoolArray) -> BoolArray:
    """A dropped space stays in the fragment of the next word, which halves the lookups. A longer run is split off."""
    z, a, b, c = np.ix_(*[np.arange(len(dropped) + 1)] * 4)
    is_dropped = np.concatenate([[False], dropped])
    return np.asarray(~is_dropped[a] | is_dropped[z] & is_dropped[b] & ~is_dropped[c] & (c != TEXT_EDGE))
