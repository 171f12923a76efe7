"""Combines the safety tables of a sequence of pre-tokenizer stages.

Each stage runs on the pre-tokens of the previous one, so it sees a position only if no earlier stage split there. If
every stage that can see a position is safe there, then by induction over the stages the two halves of a split text give
the same pre-tokens as the whole, except that one which spans the position is in two parts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokc.compiler.analysis.split_points.frequencies import group_rare_classes
from tokc.compiler.analysis.split_points.safety import (
    MAX_CONTEXT_CLASSES,
    MAY_JOIN,
    MAY_SPLIT,
    TEXT_EDGE,
    UNSAFE,
    FlagTable,
    SafetyTable,
    analyze_split_safety,
    select_contexts,
    to_context_indices,
)
from tokc.compiler.c_layout import C
from tokc.compiler.ir.spec import MapChars, Prefix, Split, Stage
from tokc.compiler.unicode.charsets import BoolArray, CharPartition, CharSet, IntArray, to_code_points

_SPACE = ord(" ")


@dataclass(frozen=True)
class SplitContexts:
    partition: CharPartition
    boundary: BoolArray
    """[z, a, b, c]: a split is safe, and is always between two pre-tokens."""
    inside: BoolArray
    """[z, a, b, c]: a split is safe for the pre-tokenizer, and is always inside a pre-token."""
    dropped: BoolArray
    """[class]: the pre-tokenizer drops it when it starts a fragment, and a split after it is always safe."""
    analyzed_stage_count: int
    is_approximate: bool
    """Rare classes were merged to keep the arrays small, which may have lost some safe contexts."""
    prefixes_only_pre_token_starts: bool
    """The stages add a prefix to every pre-token, but a fragment that continues one must not get it. If a space is put
    before the text, each fragment that starts a pre-token starts with the prefix or a dropped character, and no other
    fragment does."""

    def to_indices(self, context: str) -> tuple[int, ...]:
        """Returns the index into `boundary` and `inside` of a context of four characters."""
        return tuple((self.partition.classify(to_code_points(context)) + 1).tolist())


def get_space_replacement(stage: Stage) -> str | None:
    """Returns the character that `stage` replaces a space with, if that is all that it does."""
    match stage:
        case MapChars(steps=((" ", str(replacement)),)) if len(replacement) == 1:
            return replacement
    return None


def find_space_replacement(stages: Sequence[Stage]) -> str:
    """Returns the character that a space becomes in `stages`, which may be a space."""
    return next(filter(None, map(get_space_replacement, stages)), " ")


def find_split_contexts(
    stages: Sequence[Stage], base_partition: CharPartition, *, allows_omitting_continuation_prefix: bool = False
) -> SplitContexts:
    """The result's partition refines `base_partition`."""
    partition, tables, is_approximate = _analyze_stages(stages, base_partition)
    shape = (partition.class_count + 1,) * 4
    has_both_sides = np.ones(shape, np.bool_)
    has_both_sides[:, TEXT_EDGE] = has_both_sides[:, :, TEXT_EDGE] = False
    # Each array says, for each context, whether the following holds in some text after the stages so far.
    #   may_join: the split position is inside a pre-token.
    #   may_split: it is between two pre-tokens.
    #   unsafe: splitting there changes the result.
    #   gains_prefix: the right half gets a prefix that the whole text does not have there.
    may_join = has_both_sides.copy()
    may_split, unsafe, gains_prefix = np.zeros((3, *shape), np.bool_)
    chars, dropped = partition.representatives, np.zeros(partition.class_count, np.bool_)
    prefixes: list[int] = []
    for stage, table in zip(stages, tables, strict=False):
        if replacement := get_space_replacement(stage):
            chars = np.where(chars == _SPACE, ord(replacement), chars)
            prefixes = [ord(replacement) if prefix == _SPACE else prefix for prefix in prefixes]
        elif isinstance(stage, Prefix):
            lacks_prefix = chars != ord(stage.content)
            gains_prefix |= may_join & np.concatenate([[False], lacks_prefix])[:, None]
            prefixes.append(ord(stage.content))
        elif isinstance(stage, Split) and table:
            flags = _find_stage_flags(table, chars, prefixes, may_split)
            unsafe |= may_join & (flags & UNSAFE != 0)
            may_split |= may_join & (flags & MAY_SPLIT != 0)
            may_join &= flags & MAY_JOIN != 0
            if not prefixes:
                dropped |= _find_dropped_classes(stage, partition, chars)
    if len(tables) < len(stages):
        unsafe |= may_join

    # The kernel must know which kind of split point it has, so a context that can be either is not used.
    candidates = has_both_sides & ~unsafe & ~(may_join & may_split)
    safe, prefixes_only_pre_token_starts = _keep_contexts_safe_without_z(candidates & ~gains_prefix), False
    dropped &= (safe & ~may_join)[:, 1:, 1:].all(axis=(0, 2, 3))
    if (
        allows_omitting_continuation_prefix
        and len(prefixes) == 1
        and dropped[partition.classify(np.array([_SPACE]))].all()
    ):
        # A fragment that starts a pre-token must start with a dropped character or the prefix, and no other may.
        is_dropped_or_prefix = np.concatenate([[False], dropped | ~lacks_prefix])[:, None]
        is_prefix_decidable = np.where(
            may_join, ~(gains_prefix & is_dropped_or_prefix), ~gains_prefix & is_dropped_or_prefix
        )
        safe_with_fewer_prefixes = _keep_contexts_safe_without_z(candidates & is_prefix_decidable)
        # `prefixes_only_pre_token_starts` is set only if every boundary stays safe, except those after a dropped
        # character, which are not needed.
        if not (safe & ~may_join & ~safe_with_fewer_prefixes)[:, 1:][:, ~dropped].any():
            safe, prefixes_only_pre_token_starts = safe_with_fewer_prefixes, True
    return SplitContexts(
        partition,
        safe & ~may_join,
        safe & may_join,
        dropped,
        len(tables),
        is_approximate,
        prefixes_only_pre_token_starts,
    )


def _analyze_stages(
    stages: Sequence[Stage], base_partition: CharPartition
) -> tuple[CharPartition, list[SafetyTable | None], bool]:
    """For the leading stages that can be analyzed, returns a partition that makes every distinction that they do, the
    table of each that is a Split, and whether those tables had to be approximated."""
    partitions: list[CharPartition] = []
    tables: dict[int, SafetyTable] = {}
    for index, stage in enumerate(stages):
        if replacement := get_space_replacement(stage):
            partitions.append(CharPartition.from_sets(map(CharSet.from_chars, (" ", replacement))))
        elif isinstance(stage, Prefix) and stage.unless_present:
            partitions.append(CharPartition.from_set(CharSet.from_chars(stage.content)))
        elif isinstance(stage, Split) and (table := analyze_split_safety(stage.automaton)):
            partitions.append(table.partition)
            tables[index] = table
        else:
            break

    is_approximate = False
    while (partition := CharPartition.from_partitions([base_partition, *partitions])).class_count > MAX_CONTEXT_CLASSES:
        is_approximate = True
        index = max(tables, key=lambda index: partitions[index].class_count, default=-1)
        if index < 0 or (count := partitions[index].class_count) == 1:
            return _analyze_stages(stages[: len(partitions) - 1], base_partition)
        max_count = max(count - (partition.class_count - MAX_CONTEXT_CLASSES), count // 2)
        tables[index] = tables[index].merge_classes(group_rare_classes(partitions[index], max_count))
        partitions[index] = tables[index].partition
    return partition, [*map(tables.get, range(len(partitions)))], is_approximate


def _keep_contexts_safe_without_z(safe: BoolArray) -> BoolArray:
    """Many splits are made at once, and are justified from left to right, each in the text that the previous ones left.

    If a split between `z` and `a` is possible, `z` may already be split off, so the context must be safe without it.
    """
    return np.asarray(safe & (safe[TEXT_EDGE] | ~np.expand_dims(safe.any(axis=0), 3)))


def _find_stage_flags(table: SafetyTable, chars: IntArray, prefixes: list[int], may_split: BoolArray) -> FlagTable:
    """Returns a stage's flags for contexts of the original text, whose classes have become `chars`.

    An earlier stage may have split `z` or `c` off, or put one of `prefixes` before `a`.
    """
    stage_flags = table.flags.copy()
    prefix_indices = table.partition.classify(np.array(prefixes, np.int64)) + 1
    stage_flags[TEXT_EDGE] |= np.bitwise_or.reduce(stage_flags[prefix_indices], axis=0)
    flags = select_contexts(stage_flags, [to_context_indices(table.partition.classify(chars))] * 4)
    flags |= flags[..., TEXT_EDGE, None] * np.expand_dims(may_split.any(axis=3), 0)
    flags |= flags[TEXT_EDGE] * np.expand_dims(may_split.any(axis=0), 3)
    return flags


def _find_dropped_classes(stage: Split, partition: CharPartition, chars: IntArray) -> BoolArray:
    """[class]: `stage` drops every character of the class when it is the whole text."""
    automaton = stage.automaton
    is_dropped = automaton.get_single_char_marks() & C.MARK_DROP != 0
    samples = CharPartition.from_partitions([partition, automaton.partition]).representatives
    kept_classes = partition.classify(samples[~is_dropped[automaton.partition.classify(samples)]])
    is_unchanged = chars == partition.representatives
    return np.asarray(is_unchanged & ~np.isin(np.arange(partition.class_count), kept_classes))
