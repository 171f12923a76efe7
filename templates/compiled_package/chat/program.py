"""Serializes a lowered chat template, in the format of python/chat/program.h."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

Opcode = IntEnum(
    "Opcode",
    "CONSTANT UNDEFINED LOCAL OUTER GLOBAL LIST TUPLE DICT ATTRIBUTE ITEM SLICE NOT NEGATIVE POSITIVE AND OR ADD "
    "CONCATENATE ARITHMETIC COMPARE CONDITIONAL CALL FILTER TEST ARGUMENTS MACRO RECURSE "
    "BLOCK EMIT IF FOR ASSIGN CAPTURE GENERATION BREAK CONTINUE",
    start=0,
)
Operator = IntEnum(
    "Operator",
    "ADD SUBTRACT MULTIPLY DIVIDE FLOOR_DIVIDE MODULO POWER "
    "EQUAL NOT_EQUAL LESS LESS_OR_EQUAL GREATER GREATER_OR_EQUAL IN NOT_IN",
    start=0,
)
ConstantType = IntEnum("ConstantType", "NONE BOOLEAN INTEGER FLOAT STRING", start=0)

_HEADER_WORD_COUNT = 11

type Scalar = bool | int | float | str | None


@dataclass(frozen=True)
class Constant:
    """An operand that is stored as an index into the table of constants."""

    value: Scalar


type Operand = Node | Constant | int | None


class Node:
    """An operand of None is an omitted child."""

    def __init__(self, opcode: Opcode, line: int, *operands: Operand) -> None:
        self.opcode, self.line, self.operands = opcode, line, operands
        children = [operand for operand in operands if isinstance(operand, Node)]
        self.size: int = 1 + sum(child.size for child in children)
        self.depth: int = 1 + max((child.depth for child in children), default=0)

    def iterate_strings(self) -> Iterator[str]:
        """Yields the string literals of the tree, but not the names of attributes, filters or parameters."""
        for operand in self.operands:
            if isinstance(operand, Node):
                yield from operand.iterate_strings()
            elif self.opcode == Opcode.CONSTANT and isinstance(operand, Constant) and isinstance(operand.value, str):
                yield operand.value


@dataclass(frozen=True)
class Program:
    root: Node
    slot_count: int
    variables: list[str]
    """The names that the template reads from the request, in the order of their OP_GLOBAL indexes."""
    has_generation_blocks: bool


EMPTY_PROGRAM = Program(Node(Opcode.BLOCK, 0, 0), 0, [], False)


class _ProgramWriter:
    def __init__(self) -> None:
        self.words = array("I", [0] * _HEADER_WORD_COUNT)
        self.constants: dict[tuple[ConstantType, str], int] = {}

    def add_constant(self, value: Scalar) -> int:
        match value:
            case None:
                key = ConstantType.NONE, ""
            case bool():
                key = ConstantType.BOOLEAN, f"{value:d}"
            case int():
                key = ConstantType.INTEGER, f"{value:x}"
            case float():
                key = ConstantType.FLOAT, repr(value)
            case str():
                key = ConstantType.STRING, value
        return self.constants.setdefault(key, len(self.constants))

    def add_words(self, words: list[int]) -> int:
        self.words.extend(words)
        return len(self.words) - len(words)

    def add_node(self, node: Node) -> int:
        """Writes the children first, so that each is at a positive distance before its parent."""
        child_offsets = [self.add_node(operand) if isinstance(operand, Node) else 0 for operand in node.operands]
        words = [node.opcode | node.line << 8]
        for operand, child_offset in zip(node.operands, child_offsets, strict=True):
            if isinstance(operand, Node):
                words.append(len(self.words) - child_offset)
            else:
                words.append(self.add_constant(operand.value) if isinstance(operand, Constant) else operand or 0)
        return self.add_words(words)

    def add_constant_table(self) -> int:
        table = []
        for constant_type, text in self.constants:
            max_code_point = ord(max(text, default="\0"))
            chars = array("B" if max_code_point < 0x100 else "H" if max_code_point < 0x10000 else "I", map(ord, text))
            table += [constant_type, chars.itemsize, len(text), len(self.words)]
            payload = chars.tobytes()
            self.words.frombytes(payload + bytes(4 - len(payload) % 4))  # A number is read as a C string.
        return self.add_words(table)


def serialize_program(program: Program, name: str, source: str, refusal: str | None) -> bytes:
    """`refusal` is the error that chat calls raise for a template that could not be lowered."""
    writer = _ProgramWriter()
    header = [
        *map(writer.add_constant, (name, source, refusal)),
        writer.add_node(program.root),
        program.slot_count,
        program.has_generation_blocks,
        writer.add_words([*map(writer.add_constant, program.variables)]),
        len(program.variables),
        writer.add_constant_table(),
        len(writer.constants),
    ]
    writer.words[:_HEADER_WORD_COUNT] = array("I", [len(writer.words), *header])
    return writer.words.tobytes()
