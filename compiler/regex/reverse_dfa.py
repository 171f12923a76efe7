"""The reverse DFA, which reads the text backward. Its state at a position determines the matcher's path from there.

A state is the levels and moves of all entries (see evaluator.py). Only the levels affect the state to its left.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from tokc.compiler.limits import MAX_AUTOMATON_STATES, MAX_AUTOMATON_TRANSITIONS
from tokc.compiler.regex.evaluator import Evaluator, ShortArray, make_size_error
from tokc.compiler.regex.lookbehind_dfa import LookbehindDfa
from tokc.compiler.regex.program import Program
from tokc.compiler.unicode.charsets import BoolArray, IntArray

_MAX_NODE_EVALUATIONS_PER_BATCH = 8_000_000


@dataclass(frozen=True)
class ReverseDfa:
    end_states: IntArray
    """[lookbehind state]: the state at the end of the text."""
    transitions: IntArray
    """[state, symbol]: the state one position to the left. A symbol is `lookbehind state * class count + class`."""
    moves: IntArray
    """[state, entry]: the entry after this character, FAILS or ACCEPTS."""
    search_start_entry: int
    """The first entry of a match that starts where the search does. Any other match starts at entry 0."""


def build_reverse_dfa(program: Program, membership: BoolArray, lookbehind_dfa: LookbehindDfa) -> ReverseDfa:
    """`membership[set, class]` says whether a set of `program` contains a character class."""
    evaluator = Evaluator(program)
    lookbehind_count, class_count = lookbehind_dfa.transitions.shape
    symbol_count, lookbehinds = lookbehind_count * class_count, lookbehind_dfa.results.T
    level_ids: dict[bytes, int] = {}
    state_ids: dict[tuple[int, bytes], int] = {}

    def intern_states(levels: ShortArray, moves: ShortArray) -> list[int]:
        keys = (
            (level_ids.setdefault(level_row.tobytes(), len(level_ids)), move_row.tobytes())
            for level_row, move_row in zip(levels, moves, strict=True)
        )
        return [state_ids.setdefault(key, len(state_ids)) for key in keys]

    # At the end of the text, no set matches.
    no_levels = np.zeros((evaluator.entry_count, lookbehind_count), np.int16)
    no_members = np.zeros((len(membership), lookbehind_count), np.bool_)
    end_states = intern_states(*evaluator.evaluate_entries(no_levels, no_members, lookbehinds))
    batch_size = max(1, _MAX_NODE_EVALUATIONS_PER_BATCH // (symbol_count * evaluator.node_count))
    transitions: list[int] = []
    while (done_count := len(transitions) // symbol_count) < len(level_ids):
        if len(state_ids) > MAX_AUTOMATON_STATES or len(state_ids) * symbol_count > MAX_AUTOMATON_TRANSITIONS:
            raise make_size_error()
        batch = list(islice(level_ids, done_count, done_count + batch_size))
        right_levels = np.frombuffer(b"".join(batch), np.int16).reshape(len(batch), -1)
        lookbehind_states, classes = np.divmod(np.tile(np.arange(symbol_count), len(batch)), class_count)
        results = evaluator.evaluate_entries(
            np.repeat(right_levels.T, symbol_count, axis=1), membership[:, classes], lookbehinds[:, lookbehind_states]
        )
        transitions += intern_states(*results)
    if len(state_ids) * evaluator.entry_count > MAX_AUTOMATON_TRANSITIONS:
        raise make_size_error()
    return ReverseDfa(
        np.array(end_states),
        np.array(transitions).reshape(-1, symbol_count)[[level_id for level_id, _ in state_ids]],
        np.array([np.frombuffer(moves, np.int16) for _, moves in state_ids], np.int64),
        evaluator.search_start_entry,
    )
