"""Decides, for every context `z a | b c`, whether one Split stage gives the same marks if the text is split at `|`.

The proof compares two runs of the stage's automata, over all texts at once: the *whole* run on the whole text, and the
*split* run on its two halves, which meet at the *split position* `|`. All state is finite, so "for all texts" is a
reachability question about pairs of states.

- Left of the split position, both runs have the same lookbehind states. Their reverse states differ, since the split
  run starts from the end of its text. Reading backward gives every pair of reverse states that can occur. Reading those
  forward, from every position that can start a text, gives every pair of forward states, and whether any marks have
  differed.
- Right of the split position, the split run restarts the lookbehind and forward DFAs. If `b` makes the lookbehind
  states equal again, all reverse states after `b` agree too. The two forward states are followed until they are equal.

A context is safe if no reachable pair gives different marks. Every approximation here adds pairs or marks a context
unsafe, and so can only turn a safe context into an unsafe one.

Large counted repeats, such as `\\s{512}`, have quadratically many pairs, but only inside the runs that they count. Each
context therefore has its own work budget. One that exceeds it is unsafe, and the others are still proved.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.analysis.split_points.frequencies import group_rare_classes
from tokc.compiler.c_layout import C
from tokc.compiler.regex.automaton import START_STATE, Automaton
from tokc.compiler.unicode.charsets import CharPartition, IntArray, assign_row_ids, find_first_indices

UNSAFE, MAY_SPLIT, MAY_JOIN = 1, 2, 4
"""Each flag holds if it does in some text with the context. UNSAFE: the two runs differ. MAY_SPLIT: the whole run has a
boundary at `|`. MAY_JOIN: it has none."""
TEXT_EDGE = 0
"""The context index of a position beyond the text. Character class `k` has context index `k + 1`."""
MAX_CONTEXT_CLASSES = 48
"""A table's size is about the fourth power of this."""
type FlagTable = NDArray[np.uint8]

_UNKNOWN = UNSAFE | MAY_SPLIT | MAY_JOIN
# Work is counted in visited states and transitions.
_MAX_TOTAL_WORK, _MAX_CONTEXT_WORK = 4_000_000, 100_000
_DIVERGED = -1
type _StatePair = tuple[int, int]
"""The forward states of the whole run and the split run. The second is _DIVERGED once their marks have differed."""
_START_PAIR = START_STATE, START_STATE


class _Position(NamedTuple):
    """The states that a position has before the forward pass. `split` is _DIVERGED if it is unknown."""

    lookbehind: int
    whole: int
    split: int


class _WorkLimitError(Exception):
    pass


@dataclass(frozen=True)
class SafetyTable:
    partition: CharPartition
    flags: FlagTable
    """[z, a, b, c], by context index."""

    def merge_classes(self, groups: IntArray) -> SafetyTable:
        """`groups` has the new class of each class. A merged context has the flags of all its members."""
        order = np.argsort(to_context_indices(groups), kind="stable")
        starts = find_first_indices(to_context_indices(groups)[order])
        flags = self.flags
        for axis in range(4):
            flags = np.bitwise_or.reduceat(flags.take(order, axis), starts, axis)
        return SafetyTable(self.partition.merge_classes(groups), flags)


def to_context_indices(classes: IntArray) -> IntArray:
    """Returns TEXT_EDGE, and then the context index of each of `classes`."""
    return np.concatenate([[TEXT_EDGE], classes + 1])


def select_contexts[T: np.generic](table: NDArray[T], indices: Iterable[IntArray]) -> NDArray[T]:
    """Returns `table[np.ix_(*indices)]`, but faster."""
    for axis, axis_indices in enumerate(indices):
        table = table.take(axis_indices, axis)
    return table


@lru_cache(maxsize=64)
def analyze_split_safety(automaton: Automaton) -> SafetyTable | None:
    """Returns None if even the states of a single run exceed the work limit."""
    groups = group_rare_classes(automaton.partition, MAX_CONTEXT_CLASSES)
    try:
        flags = _SafetyProver(automaton, (groups + 1).tolist()).build_table()
    except _WorkLimitError:
        return None
    # Classes that have the same flags at all four context positions are merged.
    slices = [np.moveaxis(flags, axis, 0)[1:].reshape(len(flags) - 1, -1) for axis in range(4)]
    merged_classes = assign_row_ids(np.concatenate(slices, axis=1))
    representatives = to_context_indices(find_first_indices(merged_classes))
    return SafetyTable(
        automaton.partition.merge_classes(merged_classes[groups]), select_contexts(flags, [representatives] * 4)
    )


class _SafetyProver:
    def __init__(self, automaton: Automaton, context_indices: list[int]) -> None:
        """`context_indices` is indexed by the automaton's character class."""
        self.context_indices = context_indices
        self.class_count = automaton.partition.class_count
        self.work, self.work_limit = 0, _MAX_TOTAL_WORK
        self.add_work(automaton.reverse_transitions.size)
        self.lookbehind_transitions: list[list[int]] = automaton.get_lookbehind_transitions().tolist()
        self.end_states: list[int] = automaton.end_states.tolist()
        self.reverse: list[list[int]] = automaton.reverse_transitions.tolist()
        self.forward: list[list[int]] = automaton.forward_transitions.tolist()
        self.marks: list[list[int]] = automaton.marks.tolist()

        self.states_by_input = [set(column) for column in automaton.reverse_transitions.T.tolist()]
        """[reverse input]: the reverse states that a position with it can have. A *reverse input* is what the reverse
        DFA reads at a position: `lookbehind state * class_count + class`."""
        self.inputs_into: dict[int, list[int]] = defaultdict(list)
        """By lookbehind state: the reverse inputs that the previous position can have."""
        self.successors: dict[tuple[int, int], set[tuple[int, int]]] = defaultdict(set)
        """By lookbehind and reverse state of a character: those of the next position."""
        possible_states = [
            {end_state}.union(*self.states_by_input[state * self.class_count : (state + 1) * self.class_count])
            for state, end_state in enumerate(self.end_states)
        ]
        for reverse_input in range(len(self.states_by_input)):
            state, class_id = divmod(reverse_input, self.class_count)
            next_state = self.lookbehind_transitions[state][class_id]
            self.inputs_into[next_state].append(reverse_input)
            for right in possible_states[next_state]:
                self.successors[state, self.reverse[right][reverse_input]].add((next_state, right))

        self.pairs_after: dict[_Position, set[_StatePair]] = {}
        """For a character left of the split position, the forward states that any text can leave after it."""
        self.positions_over_budget: set[_Position] = set()
        self.pairs_at_split: dict[_Position, dict[frozenset[_StatePair] | None, int]] = {}
        self.right_flags: dict[tuple[int, _Position], int] = {}
        self.equivalent_states: set[tuple[int, int, tuple[int, int]]] = set()
        """Forward states that are proved to give the same marks from a position on."""

    def add_work(self, work: int) -> None:
        self.work += work
        if self.work > self.work_limit:
            raise _WorkLimitError

    def set_budget(self, work: int) -> None:
        self.work_limit = min(self.work + work, _MAX_TOTAL_WORK)

    def build_table(self) -> FlagTable:
        size = max(self.context_indices) + 1
        positions_by_context = self.find_split_positions()
        # Where both runs have the same reverse state, they agree on all that is further left. Every context uses these.
        self.compute_left_pairs([_Position(lookbehind, state, state) for lookbehind, state in sorted(self.successors)])
        budgets: dict[_Position, int] = defaultdict(int)
        for split_positions in positions_by_context.values():
            for split_position in split_positions:
                budgets[split_position] = max(budgets[split_position], _MAX_CONTEXT_WORK // len(split_positions))
        # Large budgets go first, because a position that exceeds its budget is not retried.
        by_budget = sorted(budgets, key=lambda position: (-budgets[position], position))
        position_indices = {position: index for index, position in enumerate(by_budget)}
        rows = b"".join(
            row.to_bytes(size, "little")
            for split_position in position_indices
            for row in self.compute_split_flags(split_position, budgets[split_position])
        )
        flags_by_position = np.frombuffer(rows, np.uint8).reshape(-1, size, size)
        table = np.zeros((size,) * 4, np.uint8)
        for (b, c), split_positions in positions_by_context.items():
            table[:, :, b, c] = np.bitwise_or.reduce(
                flags_by_position[[position_indices[split_position] for split_position in split_positions]]
            ).T
        return table

    def find_split_positions(self) -> dict[tuple[int, int], set[_Position]]:
        """Returns the states that the position of `b` can have, by the context indices of `b` and `c`."""
        split_positions: dict[tuple[int, int], set[_Position]] = defaultdict(set)
        for reverse_input in range(len(self.states_by_input)):
            state, b = divmod(reverse_input, self.class_count)
            next_state = self.lookbehind_transitions[state][b]
            converges = next_state == self.lookbehind_transitions[0][b]
            next_states_by_class = self.states_by_input[
                next_state * self.class_count : (next_state + 1) * self.class_count
            ]
            for c, right_states in [
                (TEXT_EDGE, {self.end_states[next_state]}),
                *zip(self.context_indices, next_states_by_class, strict=True),
            ]:
                self.add_work(len(right_states))
                split_positions[self.context_indices[b], c].update(
                    _Position(state, row[reverse_input], row[b] if converges else _DIVERGED)
                    for row in map(self.reverse.__getitem__, right_states)
                )
        return split_positions

    def compute_split_flags(self, split_position: _Position, budget: int) -> list[int]:
        """Returns an integer for each context index of `a`, whose byte `z` holds the flags of the context."""
        rows = [0] * (max(self.context_indices) + 1)
        end_of_left_half = _Position(
            split_position.lookbehind, split_position.whole, self.end_states[split_position.lookbehind]
        )
        for a, position in self.step_left(end_of_left_half):
            for pairs, z_bytes in self.find_pairs_at_split(position, budget).items():
                flags = _UNKNOWN if pairs is None else 0
                for whole, split in pairs or ():
                    flags |= self.compute_right_flags(whole, split_position, budget) | UNSAFE * (split == _DIVERGED)
                rows[a] |= flags * z_bytes
        return rows

    def step_left(self, position: _Position) -> list[tuple[int, _Position]]:
        """Returns the context index and the states of every character that can precede `position`."""
        whole_row, split_row, class_count = self.reverse[position.whole], self.reverse[position.split], self.class_count
        return [
            (
                self.context_indices[reverse_input % class_count],
                _Position(reverse_input // class_count, whole_row[reverse_input], split_row[reverse_input]),
            )
            for reverse_input in self.inputs_into[position.lookbehind]
        ]

    def step_forward(self, pairs: Iterable[_StatePair], position: _Position) -> set[_StatePair]:
        whole_row, split_row = self.forward[position.whole], self.forward[position.split]
        whole_marks, split_marks = self.marks[position.whole], self.marks[position.split]
        return {
            (
                whole_row[whole],
                split_row[split] if split != _DIVERGED and whole_marks[whole] == split_marks[split] else _DIVERGED,
            )
            for whole, split in pairs
        }

    def find_pairs_at_split(self, a: _Position, budget: int) -> dict[frozenset[_StatePair] | None, int]:
        """Maps each set of pairs that can follow `a`, or None for an unknown one, to an integer with a 1 in byte `z`
        for each `z` that gives it."""
        if a not in self.pairs_at_split:
            z_bytes_by_pairs: dict[frozenset[_StatePair] | None, int] = defaultdict(int)
            if a.lookbehind == 0:
                z_bytes_by_pairs[frozenset(self.step_forward([_START_PAIR], a))] = 1 << 8 * TEXT_EDGE
            z_bytes: dict[_Position, int] = defaultdict(int)
            for z, position in self.step_left(a):
                z_bytes[position] |= 1 << 8 * z
            for position, mask in z_bytes.items():
                self.set_budget(budget)
                try:
                    self.compute_left_pairs([position])
                    z_bytes_by_pairs[frozenset(self.step_forward(self.pairs_after[position], a))] |= mask
                except _WorkLimitError:
                    self.positions_over_budget.add(position)
                    z_bytes_by_pairs[None] |= mask
            self.pairs_at_split[a] = z_bytes_by_pairs
        return self.pairs_at_split[a]

    def compute_left_pairs(self, roots: list[_Position]) -> None:
        """Adds `roots`, and every position that can be left of them, to `pairs_after`, as a least fixed point."""
        positions = [root for root in roots if root not in self.pairs_after]
        indices = {position: index for index, position in enumerate(positions)}
        right_neighbors: dict[int, list[int]] = defaultdict(list)
        unprocessed: dict[int, set[_StatePair]] = {}
        for index, position in enumerate(positions):
            if position in self.positions_over_budget:
                raise _WorkLimitError
            unprocessed[index] = {_START_PAIR} if position.lookbehind == 0 else set()
            self.add_work(len(self.inputs_into[position.lookbehind]))
            for left in {left for _, left in self.step_left(position)}:
                if left in self.pairs_after:
                    self.add_work(len(self.pairs_after[left]))
                    unprocessed[index] |= self.pairs_after[left]
                    continue
                if left not in indices:
                    indices[left] = len(positions)
                    positions.append(left)
                right_neighbors[indices[left]].append(index)

        results: list[set[_StatePair]] = [set() for _ in positions]
        # Positions that were found last are furthest left. Taking them first moves pairs along a chain in one batch.
        queue = list(reversed(unprocessed))
        while queue:
            index = heapq.heappop_max(queue)
            new_pairs = self.step_forward(unprocessed.pop(index), positions[index]) - results[index]
            results[index] |= new_pairs
            self.add_work(1 + len(new_pairs) * len(right_neighbors[index]))
            for right in right_neighbors[index] if new_pairs else ():
                if right not in unprocessed:
                    heapq.heappush_max(queue, right)
                unprocessed.setdefault(right, set()).update(new_pairs)
        self.pairs_after.update(zip(positions, results, strict=True))

    def compute_right_flags(self, state: int, split_position: _Position, budget: int) -> int:
        """Returns the flags for a whole run that reaches `split_position` in forward state `state`."""
        if (state, split_position) not in self.right_flags:
            flags = MAY_SPLIT if self.marks[split_position.whole][state] & C.MARK_EDGE else MAY_JOIN
            self.set_budget(budget)
            try:
                flags |= UNSAFE * self.has_difference_on_right(state, split_position)
            except _WorkLimitError:
                flags |= UNSAFE
            self.right_flags[state, split_position] = flags
        return self.right_flags[state, split_position]

    def has_difference_on_right(self, state: int, split_position: _Position) -> bool:
        # The split run always has MARK_EDGE at the split position, so only MARK_DROP is compared there.
        if (
            split_position.split == _DIVERGED
            or (self.marks[split_position.whole][state] ^ self.marks[split_position.split][START_STATE]) & C.MARK_DROP
        ):
            return True
        whole, split = self.forward[split_position.whole][state], self.forward[split_position.split][START_STATE]
        pending = [(whole, split, (split_position.lookbehind, split_position.whole))]
        visited = set(pending)
        while pending:
            whole, split, previous = search_state = pending.pop()
            if whole == split or search_state in self.equivalent_states:
                continue
            self.add_work(len(self.successors[previous]))
            for position in self.successors[previous]:
                # A position with no successors is the end of the text, whose marks a split does not read.
                if position not in self.successors:
                    continue
                marks, row = self.marks[position[1]], self.forward[position[1]]
                if marks[whole] != marks[split]:
                    return True
                if (search_state := (row[whole], row[split], position)) not in visited:
                    visited.add(search_state)
                    pending.append(search_state)
        self.equivalent_states |= visited
        return False
