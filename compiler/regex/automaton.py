"""Compiles a regex and its split behavior to the three DFAs of `Automaton` in engine/model.h.

The kernel makes one linear pass for each. The lookbehind DFA reads the characters forward. The reverse DFA reads them
backward, and resolves every choice that a backtracking matcher would face. The forward DFA reads the reverse DFA's
states, so it follows the matcher's final path directly, and outputs *marks*: flags for each position.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from tokc.compiler.c_layout import C
from tokc.compiler.limits import MAX_AUTOMATON_STATES, MAX_AUTOMATON_TRANSITIONS
from tokc.compiler.regex.evaluator import ACCEPTS, make_size_error
from tokc.compiler.regex.lookbehind_dfa import build_lookbehind_dfa
from tokc.compiler.regex.program import assemble_program
from tokc.compiler.regex.reverse_dfa import ReverseDfa, build_reverse_dfa
from tokc.compiler.regex.syntax import Node, reject_deep_nesting
from tokc.compiler.unicode.charsets import BoolArray, CharPartition, IntArray, assign_row_ids, find_first_indices

type Behavior = Literal["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous", "Replaced"]
# The forward states at the start of the text and between matches. After them comes one for each entry of the program.
START_STATE, _GAP_STATE, _FIRST_ENTRY_STATE = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Automaton:
    """MARK_DROP removes a character. MARK_EDGE starts a pre-token in a split, and ends a match in a replacement."""

    partition: CharPartition
    lookbehind_transitions: IntArray | None
    """[lookbehind state, class]. None if the regex has no lookbehind: the state is then always 0."""
    end_states: IntArray
    """[lookbehind state]: the reverse state at the end of the text."""
    reverse_transitions: IntArray
    """[reverse state, lookbehind state * class count + class]: the reverse state one position to the left."""
    forward_transitions: IntArray
    marks: IntArray
    """Both are [reverse state, forward state]."""

    def get_lookbehind_transitions(self) -> IntArray:
        """Returns `lookbehind_transitions`, or those of a DFA with one state."""
        if self.lookbehind_transitions is None:
            return np.zeros((1, self.partition.class_count), np.int64)
        return self.lookbehind_transitions

    def get_single_char_marks(self) -> IntArray:
        """[class]: the marks of that character when it is the whole text."""
        end_states = self.end_states[self.get_lookbehind_transitions()[0]]
        return np.asarray(self.marks[self.reverse_transitions[end_states, np.arange(len(end_states))], START_STATE])


@reject_deep_nesting()
@lru_cache(maxsize=256)
def build_automaton(regex: Node, behavior: Behavior, invert: bool = False) -> Automaton:
    program = assemble_program(regex)
    partition = CharPartition.from_sets(program.char_sets)
    rows = [char_set.contains(partition.representatives) for char_set in program.char_sets]
    membership = np.array(rows, np.bool_).reshape(-1, partition.class_count)
    lookbehind_dfa = build_lookbehind_dfa(program, membership)
    reverse_dfa = build_reverse_dfa(program, membership, lookbehind_dfa)
    transitions, marks = _build_forward_dfa(reverse_dfa, behavior, invert)
    if transitions.size > MAX_AUTOMATON_TRANSITIONS or max(transitions.shape) > MAX_AUTOMATON_STATES:
        raise make_size_error()

    is_end = np.isin(np.arange(len(transitions)), reverse_dfa.end_states)
    state_ids = _minimize_states(np.column_stack([is_end, transitions, marks]), reverse_dfa.transitions)
    representative_states = find_first_indices(state_ids)
    return Automaton(
        partition,
        lookbehind_dfa.transitions if program.lookbehinds else None,
        state_ids[reverse_dfa.end_states],
        state_ids[reverse_dfa.transitions[representative_states]],
        transitions[representative_states],
        marks[representative_states],
    )


def _build_forward_dfa(reverse_dfa: ReverseDfa, behavior: Behavior, invert: bool) -> tuple[IntArray, IntArray]:
    r"""Returns the transitions and the marks. The DFA iterates over matches as the reference does:

    - The first search starts at the start of the text, and each later one where the previous match ended.
    - An empty match where the previous match ended is discarded, and a new search starts one character later.

    `\G` holds where a search starts. No move leads to `search_start_entry`, so its forward state is free to mean that a
    search starts at this position because of a discarded match.
    """
    moves, search_start_entry = reverse_dfa.moves, reverse_dfa.search_start_entry
    restart_state = _FIRST_ENTRY_STATE + search_start_entry if search_start_entry else _GAP_STATE
    state = np.arange(_FIRST_ENTRY_STATE + moves.shape[1])
    was_in_match = (state >= _FIRST_ENTRY_STATE) & (state != restart_state)
    current_move = np.where(was_in_match, np.pad(moves, ((0, 0), (_FIRST_ENTRY_STATE, 0))), ACCEPTS)
    continues = current_move >= 0
    ends = was_in_match & ~continues

    new_search_move = moves[:, search_start_entry, None]
    first_move = np.where(state == _GAP_STATE, moves[:, :1], new_search_move)
    has_empty_match = ~was_in_match & (first_move == ACCEPTS)
    # An empty match ends here, so the next search starts here too.
    first_move = np.where(has_empty_match, new_search_move, first_move)
    starts = ~continues & (first_move >= 0)
    in_match = continues | starts
    gap_state = np.where(first_move == ACCEPTS, restart_state, _GAP_STATE)
    transitions = np.where(in_match, np.where(continues, current_move, first_move) + _FIRST_ENTRY_STATE, gap_state)
    if behavior == "Replaced":
        return transitions, (ends | has_empty_match) * C.MARK_EDGE | in_match * C.MARK_DROP

    # An empty match always splits: no behavior merges it with the text on both of its sides.
    splits = (ends | starts) & ~_find_merged_spans(
        behavior, was_in_match != invert, in_match != invert
    ) | has_empty_match
    drops = (in_match != invert) & (behavior == "Removed")
    return transitions, (splits | drops | (state == START_STATE)) * C.MARK_EDGE | drops * C.MARK_DROP


def _find_merged_spans(behavior: Behavior, left_is_delimiter: BoolArray, right_is_delimiter: BoolArray) -> BoolArray:
    """Whether `behavior` merges two adjacent spans into one pre-token."""
    match behavior:
        case "Contiguous":
            return np.equal(left_is_delimiter, right_is_delimiter)
        case "MergedWithPrevious":
            return right_is_delimiter & ~left_is_delimiter
        case "MergedWithNext":
            return left_is_delimiter & ~right_is_delimiter
    return np.zeros_like(right_is_delimiter)


def _minimize_states(outputs: IntArray, transitions: IntArray) -> IntArray:
    """Returns the equivalence class of each state, by Moore's algorithm."""
    state_ids = assign_row_ids(outputs)
    while (refined := assign_row_ids(np.column_stack([state_ids, state_ids[transitions]]))).max() > state_ids.max():
        state_ids = refined
    return state_ids
