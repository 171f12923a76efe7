"""The lookbehind DFA, which reads the text forward and determines which lookbehinds hold at each position.

It is the subset construction for the bodies of all lookbehinds, each started anew at every position.
"""

from dataclasses import dataclass

import numpy as np

from tokc.compiler.regex.program import Op, Program
from tokc.compiler.regex.syntax import UnsupportedRegexError
from tokc.compiler.unicode.charsets import BoolArray, IntArray

_MAX_STATES, _MAX_MEMBERSHIP_TESTS = 256, 10_000_000


@dataclass(frozen=True)
class LookbehindDfa:
    transitions: IntArray
    """[state, class]. A text starts in state 0."""
    results: BoolArray
    """[state, lookbehind]: its body matches up to this position."""


def build_lookbehind_dfa(program: Program, membership: BoolArray) -> LookbehindDfa:
    """`membership[set, class]` says whether a set of `program` contains a character class."""
    class_count = membership.shape[1]
    states = [tuple(frozenset[int]() for _ in program.lookbehinds)]
    state_ids = {states[0]: 0}
    transitions, all_results = [], []
    test_count = 0
    for state in states:
        results: list[bool] = []
        char_instructions = []
        for first, active in zip(program.lookbehinds, state, strict=True):
            closure = [program.instructions[index] for index in _find_closure(program, {first, *active}, results)]
            results.append(any(instruction.op is Op.ACCEPT for instruction in closure))
            char_instructions.append([instruction for instruction in closure if instruction.op is Op.CHAR])
        all_results.append(results)
        test_count += class_count * sum(len(instructions) + 1 for instructions in char_instructions)
        if test_count > _MAX_MEMBERSHIP_TESTS:
            raise UnsupportedRegexError(
                f"its lookbehinds are too large: the limit is {_MAX_MEMBERSHIP_TESTS:,} class membership tests"
            )
        for class_id in range(class_count):
            next_state = tuple(
                frozenset(char.targets[0] for char in instructions if membership[char.operand, class_id])
                for instructions in char_instructions
            )
            if next_state not in state_ids:
                state_ids[next_state] = len(states)
                states.append(next_state)
            transitions.append(state_ids[next_state])
        if len(states) > _MAX_STATES:
            raise UnsupportedRegexError(f"its lookbehinds need over {_MAX_STATES} states")
    return LookbehindDfa(
        np.array(transitions).reshape(len(states), -1), np.array(all_results, np.bool_).reshape(len(states), -1)
    )


def _find_closure(program: Program, pending: set[int], results: list[bool]) -> set[int]:
    """Returns the epsilon closure of `pending`. `results` are those of the nested lookbehinds at this position."""
    closure: set[int] = set()
    while pending:
        closure.add(index := pending.pop())
        instruction = program.instructions[index]
        if instruction.op in (Op.LOOKAHEAD, Op.ENTER_ATOMIC, Op.SEARCH_START):
            raise UnsupportedRegexError(
                "it has a lookahead, an anchor or an atomic group in the middle of a lookbehind"
            )
        fails = instruction.op is Op.LOOKBEHIND and results[instruction.operand] == instruction.negated
        if instruction.op is not Op.CHAR and not fails:
            pending |= set(instruction.targets) - closure
    return closure
