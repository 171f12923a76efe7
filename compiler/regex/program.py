"""A regex as the program of a backtracking matcher. It is never run: the DFAs are derived from it."""

from dataclasses import dataclass, field
from enum import Enum, auto

from tokc.compiler.limits import MAX_REGEX_INSTRUCTIONS
from tokc.compiler.regex.syntax import (
    Alternation,
    Atomic,
    Chars,
    Concatenation,
    Lookaround,
    Node,
    Repeat,
    SearchStart,
    UnsupportedRegexError,
    is_nullable,
)
from tokc.compiler.unicode.charsets import CharSet


class Op(Enum):
    ACCEPT = auto()
    CHAR = auto()
    """Consumes a character of the set with index `operand`."""
    BRANCH = auto()
    """Tries its targets in order."""
    LOOKAHEAD = auto()
    """Continues if the program from instruction `operand` accepts here."""
    LOOKBEHIND = auto()
    """Continues if the lookbehind with index `operand` holds here."""
    SEARCH_START = auto()
    ENTER_ATOMIC = auto()
    LEAVE_ATOMIC = auto()
    ENTER_ITERATION = auto()
    LEAVE_ITERATION = auto()
    """Goes to its first target, or to its second if this iteration of loop `operand` consumed nothing."""


@dataclass(frozen=True)
class Instruction:
    op: Op
    targets: tuple[int, ...] = ()
    operand: int = 0
    negated: bool = False


_ACCEPT_INDEX = 0


@dataclass
class Program:
    instructions: list[Instruction] = field(default_factory=lambda: [Instruction(Op.ACCEPT)])
    char_sets: dict[CharSet, int] = field(default_factory=dict)
    """The index of each set."""
    lookbehinds: list[int] = field(default_factory=list)
    """The first instruction of each lookbehind. A nested one comes before the one that contains it."""
    start: int = 0

    def append(self, op: Op, *targets: int, operand: int = 0, negated: bool = False) -> int:
        """Returns the index of the new instruction."""
        if len(self.instructions) >= MAX_REGEX_INSTRUCTIONS:
            raise UnsupportedRegexError(
                f"with its repeats unrolled, it has over {MAX_REGEX_INSTRUCTIONS:,} instructions"
            )
        self.instructions.append(Instruction(op, targets, operand, negated))
        return len(self.instructions) - 1


def assemble_program(regex: Node) -> Program:
    program = Program()
    program.start = _assemble_node(program, regex, _ACCEPT_INDEX)
    return program


def _assemble_node(program: Program, node: Node, successor: int) -> int:
    """Appends instructions that match `node` and then go to `successor`, and returns the index of the first."""
    match node:
        case Chars(chars):
            set_index = program.char_sets.setdefault(chars, len(program.char_sets))
            return program.append(Op.CHAR, successor, operand=set_index)
        case Concatenation(parts):
            for part in reversed(parts):
                successor = _assemble_node(program, part, successor)
            return successor if parts else program.append(Op.BRANCH, successor)
        case Alternation(parts):
            return program.append(Op.BRANCH, *(_assemble_node(program, part, successor) for part in parts))
        case Atomic(body):
            first = _assemble_node(program, body, program.append(Op.LEAVE_ATOMIC, successor))
            return program.append(Op.ENTER_ATOMIC, first)
        case Lookaround(body, behind=False):
            first = _assemble_node(program, body, _ACCEPT_INDEX)
            return program.append(Op.LOOKAHEAD, successor, operand=first, negated=node.negated)
        case Lookaround(body):
            program.lookbehinds.append(_assemble_node(program, body, _ACCEPT_INDEX))
            return program.append(Op.LOOKBEHIND, successor, operand=len(program.lookbehinds) - 1, negated=node.negated)
        case SearchStart():
            return program.append(Op.SEARCH_START, successor)
        case Repeat():
            return _assemble_repeat(program, node, successor)


def _assemble_repeat(program: Program, repeat: Repeat, successor: int) -> int:
    def order_targets(iteration: int) -> tuple[int, int]:
        return (iteration, successor) if repeat.greedy else (successor, iteration)

    first = successor
    if repeat.max_count is None:
        first = program.append(Op.BRANCH)
        if is_nullable(repeat.body):
            leave = program.append(Op.LEAVE_ITERATION, first, successor, operand=first)
            body = program.append(Op.ENTER_ITERATION, _assemble_node(program, repeat.body, leave), operand=first)
        else:
            body = _assemble_node(program, repeat.body, first)
        program.instructions[first] = Instruction(Op.BRANCH, order_targets(body))
    else:
        for _ in range(repeat.max_count - repeat.min_count):
            first = program.append(Op.BRANCH, *order_targets(_assemble_node(program, repeat.body, first)))
    for _ in range(repeat.min_count):
        first = _assemble_node(program, repeat.body, first)
    # Every node appends an instruction, so the limit on instructions also bounds the time of nested repeats.
    return first if first != successor else program.append(Op.BRANCH, successor)
