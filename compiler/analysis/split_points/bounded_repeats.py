"""Split points in runs that are grouped by count, as digits are by `\\p{N}{1,3}`. No fixed context determines them."""

from dataclasses import dataclass

import numpy as np

from tokc.compiler.regex.automaton import START_STATE, Automaton
from tokc.compiler.unicode.charsets import IntArray, sort_unique

_MAX_GROUP_LENGTH = 8


@dataclass(frozen=True)
class BoundedRepeat:
    """If a fragment starts with more than `length` characters of `mask_class`, it can be split after `length`."""

    mask_class: int
    length: int


def find_bounded_repeat(automaton: Automaton, code_point_classes: IntArray) -> BoundedRepeat | None:
    """Considers the mask class of the digits. `automaton` is that of the pre-tokenizer's first stage."""
    mask_class = int(code_point_classes[ord("0")])
    members = np.flatnonzero(code_point_classes == mask_class)
    class_ids = sort_unique(automaton.partition.classify(members)).tolist()
    if automaton.lookbehind_transitions is not None or len(class_ids) > 1 or ord(" ") in members:
        return None
    for length in range(2, _MAX_GROUP_LENGTH + 1):
        if _always_splits_after(automaton, class_ids[0], length):
            return BoundedRepeat(mask_class, length)
    return None


def _always_splits_after(automaton: Automaton, class_id: int, length: int) -> bool:
    """Whether a text that starts with `length + 1` characters of the class is always split before the last of them,
    with the same marks on both sides as each side has alone.

    The rest of the text matters only through the reverse state of that last character, so one run for each such state
    covers all texts. One more run, the last in each array, is for the group alone.
    """
    step_left = automaton.reverse_transitions[:, class_id]
    reverse_states = [np.append(sort_unique(step_left), automaton.end_states[0])]
    for _ in range(length):
        reverse_states.insert(0, step_left[reverse_states[0]])
    states = np.full(len(reverse_states[0]), START_STATE)
    for reverse_state in reverse_states[:-1]:
        if np.ptp(automaton.marks[reverse_state, states]):
            return False
        states = automaton.forward_transitions[reverse_state, states]
    split_indices, start_indices = (reverse_states[-1][:-1], states[:-1]), (reverse_states[-1][:-1], START_STATE)
    # The start state always gives MARK_EDGE, so equal marks imply a split.
    return np.array_equal(automaton.marks[split_indices], automaton.marks[start_indices]) and np.array_equal(
        automaton.forward_transitions[split_indices], automaton.forward_transitions[start_indices]
    )
