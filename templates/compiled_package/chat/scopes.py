"""Resolves each variable of a chat template to a slot, with the scoping rules that jinja2's own analysis reports."""

from dataclasses import dataclass, field

from jinja2.idtracking import VAR_LOAD_ALIAS, VAR_LOAD_RESOLVE, VAR_LOAD_UNDEFINED, Symbols

from .program import Constant, Node, Opcode


@dataclass
class FrameLayout:
    """The slots of the top level, a macro or a recursive loop. Its nested blocks share one frame at run time."""

    depth: int = 0
    slot_count: int = 0

    def allocate_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1


@dataclass
class Scope:
    """One of jinja2's compile-time frames: the top level, or the body of a loop, a macro or a block."""

    symbols: Symbols
    frame: FrameLayout
    variables: dict[str, int]
    """The index of each name that is read from the request. All scopes share it."""
    parent: Scope | None = None
    is_in_loop: bool = False
    slots: dict[str, int] = field(default_factory=dict)

    def create_child(self, *, has_own_frame: bool = False) -> Scope:
        frame = FrameLayout(self.frame.depth + 1) if has_own_frame else self.frame
        return Scope(Symbols(self.symbols), frame, self.variables, self, self.is_in_loop and not has_own_frame)

    def get_slot(self, name: str) -> int:
        """`name` must belong to this scope, as every name that it assigns does."""
        if name not in self.slots:
            self.slots[name] = self.frame.allocate_slot()
        return self.slots[name]

    def resolve_name(self, name: str, line: int, owner: Scope | None = None) -> Node:
        """Searches outward from `owner`, by default this scope. A name that no scope assigns needs no slot."""
        owner = owner or self
        while owner.parent and name not in owner.symbols.refs:
            owner = owner.parent
        if name not in owner.symbols.stores:
            return self._read_request_variable(name, line)
        if distance := self.frame.depth - owner.frame.depth:
            return Node(Opcode.OUTER, line, owner.get_slot(name), distance)
        return Node(Opcode.LOCAL, line, owner.get_slot(name))

    def build_prologue(self, line: int) -> list[Node]:
        """Returns the statements that initialize the variables that this scope assigns, each time it is entered."""
        statements = []
        for name in sorted(self.symbols.stores):
            load = self.symbols.loads[self.symbols.refs[name]][0]
            if load == VAR_LOAD_ALIAS:
                value = self.resolve_name(name, line, self.parent)
            elif load == VAR_LOAD_RESOLVE:
                value = self._read_request_variable(name, line)
            elif load == VAR_LOAD_UNDEFINED:
                value = Node(Opcode.UNDEFINED, line, Constant(name))
            else:  # A parameter, which the caller or the loop assigns.
                continue
            statements.append(Node(Opcode.ASSIGN, line, self.resolve_name(name, line), value))
        return statements

    def _read_request_variable(self, name: str, line: int) -> Node:
        return Node(Opcode.GLOBAL, line, self.variables.setdefault(name, len(self.variables)))
