"""Computes, for one position of a text, where a backtracking matcher would go from each entry of its program.

An *entry* is an instruction at which the matcher can be between two characters. Its *level* at a position is 0 if the
match fails from there. Otherwise it is the number of enclosing atomic groups that the matcher leaves, plus 1 if it then
accepts. A branch commits to its first target with a nonzero level: either that target accepts, or it leaves an atomic
group, which forbids backtracking into the branch. The levels at a position therefore follow from the character there
and the levels one position to the right, with no search. An entry's *move* is the entry that it reaches by consuming
the character.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.limits import MAX_AUTOMATON_STATES, MAX_AUTOMATON_TRANSITIONS
from tokc.compiler.regex.program import Op, Program
from tokc.compiler.regex.syntax import UnsupportedRegexError
from tokc.compiler.unicode.charsets import BoolArray

FAILS, ACCEPTS = -2, -1
"""The moves that are not entries."""
type ShortArray = NDArray[np.int16]
_MAX_NODES, _MAX_LAYER_EVALUATIONS, _MAX_NODE_EVALUATIONS = 200_000, 400_000, 1_000_000_000
_AUTOMATON_LIMITS = f"{MAX_AUTOMATON_STATES:,} states and {MAX_AUTOMATON_TRANSITIONS:,} transitions"
_NODE_LIMIT = f"{_MAX_NODES:,} nodes in its graph of epsilon transitions"
_EVALUATION_LIMITS = f"{_MAX_LAYER_EVALUATIONS:,} layer evaluations and {_MAX_NODE_EVALUATIONS:,} node evaluations"
_FAIL_NODE, _ACCEPT_NODE = 0, 1


def make_size_error(limits: str = _AUTOMATON_LIMITS) -> UnsupportedRegexError:
    return UnsupportedRegexError(f"its automaton is too large: the limit is {limits}")


class _LayerKey(NamedTuple):
    depth: int
    op: Op
    negated: bool


class Evaluator:
    """The program's epsilon transitions, unfolded into an acyclic graph whose leaves consume a character.

    Nodes with the same operation and depth form a layer, which is evaluated by a few array operations. An unrolled
    repeat such as `\\s{512}` thus costs no more NumPy calls than `\\s`.
    """

    def __init__(self, program: Program) -> None:
        self._instructions = program.instructions
        successors = [instruction.targets[0] for instruction in program.instructions if instruction.op is Op.CHAR]
        self._entries = {index: entry for entry, index in enumerate(dict.fromkeys([program.start, *successors]))}
        self._depths = [0, 0]
        self._nodes: dict[tuple[int, frozenset[int], bool], int] = {}
        self._layer_rows: dict[_LayerKey, list[tuple[int, int, int]]] = defaultdict(list)
        """For each layer, a row of (node, first operand, second operand) for each of its nodes."""
        roots = [self._unfold(index, frozenset(), at_search_start=False) for index in self._entries]
        # A match that starts where the search did has an entry of its own, if the program has \G.
        self.search_start_entry = 0
        if any(instruction.op is Op.SEARCH_START for instruction in program.instructions):
            self.search_start_entry = len(roots)
            roots.append(self._unfold(program.start, frozenset(), at_search_start=True))
        self._roots = np.array(roots)
        self._layers = [
            (key, np.array(self._layer_rows[key]).T) for key in sorted(self._layer_rows, key=lambda key: key.depth)
        ]
        self.entry_count, self.node_count = len(roots), len(self._depths)
        self._layer_evaluations = self._node_evaluations = 0

    def _add_node(self, op: Op, first: int, second: int, children: list[int], *, negated: bool = False) -> int:
        if len(self._depths) > _MAX_NODES:
            raise make_size_error(_NODE_LIMIT)
        self._depths.append(1 + max((self._depths[child] for child in children), default=0))
        self._layer_rows[_LayerKey(self._depths[-1], op, negated)].append((len(self._depths) - 1, first, second))
        return len(self._depths) - 1

    def _add_branch(self, nodes: list[int]) -> int:
        """Ordered choice is associative, so the branch can be a balanced binary tree."""
        if len(nodes) == 1:
            return nodes[0]
        first, second = self._add_branch(nodes[: len(nodes) // 2]), self._add_branch(nodes[len(nodes) // 2 :])
        return self._add_node(Op.BRANCH, first, second, [first, second])

    def _unfold(self, index: int, empty_loops: frozenset[int], *, at_search_start: bool) -> int:
        """Returns the node of an instruction. `empty_loops` are those whose iteration has consumed nothing yet."""
        key = index, empty_loops, at_search_start
        if key not in self._nodes:
            if len(self._nodes) > _MAX_NODES:
                raise make_size_error(_NODE_LIMIT)
            self._nodes[key] = self._unfold_instruction(index, empty_loops, at_search_start=at_search_start)
        return self._nodes[key]

    def _unfold_instruction(self, index: int, empty_loops: frozenset[int], *, at_search_start: bool) -> int:
        instruction = self._instructions[index]
        op, targets, operand = instruction.op, instruction.targets, instruction.operand
        match op:
            case Op.ACCEPT:
                return _ACCEPT_NODE
            case Op.CHAR:
                return self._add_node(op, self._entries[targets[0]], operand, [])
            case Op.SEARCH_START if not at_search_start:
                return _FAIL_NODE
            case Op.ENTER_ITERATION:
                empty_loops |= {operand}
            case Op.LEAVE_ITERATION:
                targets, empty_loops = (targets[operand in empty_loops],), empty_loops - {operand}
        children = [self._unfold(target, empty_loops, at_search_start=at_search_start) for target in targets]
        match op:
            case Op.LOOKAHEAD:
                body = self._unfold(operand, frozenset(), at_search_start=at_search_start)
                return self._add_node(op, children[0], body, [children[0], body], negated=instruction.negated)
            case Op.LOOKBEHIND | Op.ENTER_ATOMIC | Op.LEAVE_ATOMIC:
                return self._add_node(op, children[0], operand, children, negated=instruction.negated)
        return self._add_branch(children)

    def evaluate_entries(
        self, right_levels: ShortArray, membership: BoolArray, lookbehinds: BoolArray
    ) -> tuple[ShortArray, ShortArray]:
        """Evaluates a batch of positions, and returns their levels and moves, both indexed by [position, entry].

        `right_levels[entry, position]` are the levels one character to the right, `membership[set, position]` is
        whether a set contains the character, and `lookbehinds[lookbehind, position]` is whether a lookbehind holds.
        """
        position_count = right_levels.shape[1]
        self._layer_evaluations += len(self._layers)
        self._node_evaluations += self.node_count * position_count
        if self._layer_evaluations > _MAX_LAYER_EVALUATIONS or self._node_evaluations > _MAX_NODE_EVALUATIONS:
            raise make_size_error(_EVALUATION_LIMITS)
        levels, moves = np.zeros((2, self.node_count, position_count), np.int16)
        levels[_ACCEPT_NODE], moves[_ACCEPT_NODE] = 1, ACCEPTS
        for (_, op, negated), (nodes, first, second) in self._layers:
            if op is Op.CHAR:
                levels[nodes], moves[nodes] = right_levels[first] * membership[second], first[:, None]
                continue
            level, move = levels[first], moves[first]
            match op:
                case Op.BRANCH:
                    level, move = np.where(level, level, levels[second]), np.where(level, move, moves[second])
                case Op.LOOKAHEAD:
                    level *= (levels[second] > 0) != negated
                case Op.LOOKBEHIND:
                    level *= lookbehinds[second] != negated
                case Op.ENTER_ATOMIC:
                    level = np.maximum(level - 1, 0)
                case Op.LEAVE_ATOMIC:
                    level += 1
            levels[nodes], moves[nodes] = level, move
        levels, moves = levels[self._roots].T, moves[self._roots].T
        return np.ascontiguousarray(levels), np.ascontiguousarray(np.where(levels, moves, FAILS))
