"""A DFA that accepts fragments which the leading Split stages leave as one pre-token.

Most cache misses are such fragments, and one forward pass of this DFA replaces two or three passes for each stage. A
rejected fragment goes through the real stages, so the DFA may have false negatives: states beyond the limits are dead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

import numpy as np

from tokc.compiler.analysis.split_points.pipeline import get_space_replacement
from tokc.compiler.c_layout import C
from tokc.compiler.ir.spec import Prefix, Split, Stage
from tokc.compiler.regex.automaton import START_STATE, Automaton
from tokc.compiler.unicode.charsets import (
    BoolArray,
    CharPartition,
    CharSet,
    IntArray,
    assign_row_ids,
    find_first_indices,
    to_code_points,
)

# The kernel stores a class in a byte and a row's offset in 16 bits.
_MAX_CLASSES, _MAX_TABLE_SIZE = 255, 1 << 16
_MAX_STAGE_STATES, _MAX_STAGE_WORK = 500, 5_000_000
DEAD_STATE, INITIAL_STATE = 0, 1


@dataclass(frozen=True)
class PreTokenDfa:
    stage_count: int
    partition: CharPartition
    transitions: IntArray
    """[state, class]."""
    accepting: BoolArray
    prefix: str = ""
    """If not empty, the stages after the first `stage_count` only put this before an accepted fragment."""


def build_pre_token_dfa(stages: Sequence[Stage], base_partition: CharPartition) -> PreTokenDfa | None:
    """Returns the product of the stages' DFAs. Its partition refines `base_partition`."""
    leading = takewhile(lambda stage: isinstance(stage, Split), stages)
    factors = [_build_stage_dfa(stage.automaton) for stage in leading if isinstance(stage, Split)]
    if not factors:
        return None
    stage_count, replacement, initial_states = len(factors), "", [INITIAL_STATE] * len(factors)
    if metaspace := _match_metaspace(stages[stage_count:]):
        # Its Split must leave the fragment whole with the prefix and without: see `prefixes_only_pre_token_starts`.
        replacement, split_dfa = metaspace
        after_prefix = split_dfa.transitions[INITIAL_STATE, split_dfa.partition.classify(to_code_points(replacement))]
        factors += split_dfa, split_dfa, _build_exclusion_dfa(f" {replacement}")
        initial_states += int(after_prefix[0]), INITIAL_STATE, INITIAL_STATE
    partition = CharPartition.from_partitions([base_partition, *(factor.partition for factor in factors)])
    if partition.class_count > _MAX_CLASSES or DEAD_STATE in initial_states:
        return None

    tables = [
        factor.transitions[:, factor.partition.classify(partition.representatives)].tolist() for factor in factors
    ]
    max_states = (_MAX_TABLE_SIZE - 1) // (partition.class_count + 2)
    states = [(DEAD_STATE,) * len(factors), tuple(initial_states)]
    state_ids = {state: state_id for state_id, state in enumerate(states)}
    transitions = []
    for state in states:
        for successor in zip(
            *(table[factor_state] for table, factor_state in zip(tables, state, strict=True)), strict=True
        ):
            if DEAD_STATE not in successor and successor not in state_ids and len(states) < max_states:
                state_ids[successor] = len(states)
                states.append(successor)
            transitions.append(state_ids.get(successor, DEAD_STATE))
    accepting = [
        all(factor.accepting[factor_state] for factor, factor_state in zip(factors, state, strict=True))
        for state in states
    ]
    table = np.array(transitions).reshape(len(states), -1)
    return PreTokenDfa(stage_count, partition, table, np.array(accepting), replacement)


def _match_metaspace(stages: Sequence[Stage]) -> tuple[str, PreTokenDfa] | None:
    """If `stages` are a Metaspace that prefixes every pre-token, returns its replacement and the DFA of its Split."""
    match stages:
        case [mapping, Prefix(content, only_at_text_start=False), Split(automaton)]:
            if get_space_replacement(mapping) == content:
                return content, _build_stage_dfa(automaton)
    return None


def _build_exclusion_dfa(chars: str) -> PreTokenDfa:
    """Returns a DFA that accepts the texts that contain none of `chars`."""
    excluded = CharSet.from_chars(chars)
    partition = CharPartition.from_set(excluded)
    row = np.where(excluded.contains(partition.representatives), DEAD_STATE, INITIAL_STATE)
    return PreTokenDfa(1, partition, np.array([np.full_like(row, DEAD_STATE), row]), np.array([False, True]))


@lru_cache(maxsize=64)
def _build_stage_dfa(automaton: Automaton) -> PreTokenDfa:
    """The subset construction for a forward scan that guesses the reverse states.

    A state is the lookbehind state and the set of (reverse state, forward state) that can be current if the text so far
    had no mark but the MARK_EDGE at its start. The set is stored as a mask with a column for each of a few forward
    states. A state accepts if the set has the reverse state of the end of the text, because the reverse DFA is
    deterministic: that one correct guess implies that all the earlier ones were correct.
    """
    lookbehind, reverse = automaton.get_lookbehind_transitions(), automaton.reverse_transitions
    class_count = automaton.partition.class_count
    states = [(0, np.zeros(0, np.int64), np.zeros((len(reverse), 0), np.bool_))]
    states.append((0, np.array([START_STATE]), np.ones((len(reverse), 1), np.bool_)))
    state_ids = {(0, forward.tobytes(), mask.tobytes()): index for index, (_, forward, mask) in enumerate(states)}
    transitions = np.full((_MAX_STAGE_STATES, class_count), DEAD_STATE)
    work = 0
    for state_id, (lookbehind_state, forward_states, mask) in enumerate(states):
        is_unmarked = automaton.marks[:, forward_states] == (forward_states == START_STATE) * C.MARK_EDGE
        rows, columns = np.nonzero(mask & is_unmarked)
        targets, columns = np.unique(automaton.forward_transitions[rows, forward_states[columns]], return_inverse=True)
        if (work := work + len(reverse) * len(targets) * class_count) > _MAX_STAGE_WORK:
            break
        successor_mask = np.zeros((len(reverse), len(targets)), np.bool_)
        successor_mask[rows, columns] = True
        for class_id in range(class_count):
            next_mask = successor_mask[reverse[:, lookbehind_state * class_count + class_id]]
            if not (is_used := next_mask.any(axis=0)).any():
                continue
            successor = int(lookbehind[lookbehind_state, class_id]), targets[is_used], next_mask[:, is_used]
            key = successor[0], successor[1].tobytes(), successor[2].tobytes()
            if key not in state_ids and len(states) < _MAX_STAGE_STATES:
                state_ids[key] = len(states)
                states.append(successor)
            transitions[state_id, class_id] = state_ids.get(key, DEAD_STATE)
    transitions = transitions[: len(states)]
    accepting = [mask[automaton.end_states[lookbehind_state]].any() for lookbehind_state, _, mask in states]
    groups = assign_row_ids(transitions.T)
    partition = automaton.partition.merge_classes(groups)
    return PreTokenDfa(1, partition, transitions[:, find_first_indices(groups)], np.array(accepting))
