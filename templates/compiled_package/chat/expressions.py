"""Lowers the expressions of a chat template."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from jinja2 import nodes

from .parser import ENVIRONMENT, UnsupportedTemplateError
from .program import Constant, Node, Opcode, Operand, Operator, Scalar
from .scopes import Scope

UNSUPPORTED_FILTERS = frozenset({"filesizeformat", "pprint", "random", "striptags", "urlencode", "urlize", "xmlattr"})

_MAX_SUM_OPERANDS = 16  # MAX_STACK_OPERANDS in python/chat/interpreter.c
_ARITHMETIC_OPERATORS = dict(zip(("+", "-", "*", "/", "//", "%", "**"), Operator, strict=False))
_COMPARISON_OPERATORS = dict(
    zip(("eq", "ne", "lt", "lteq", "gt", "gteq", "in", "notin"), [*Operator][Operator.EQUAL :], strict=True)
)
_DICT_ATTRIBUTES = frozenset(dir(dict))


def make_constant(value: Scalar, line: int) -> Node:
    return Node(Opcode.CONSTANT, line, Constant(value))


def make_sequence(opcode: Opcode, line: int, children: Sequence[Operand]) -> Node:
    return Node(opcode, line, len(children), *children)


def merge_string_constants(operands: Iterable[Node]) -> list[Node]:
    """Joins adjacent strings. Concatenation is associative, even with Markup, which escapes per character."""
    merged: list[Node] = []
    for operand in operands:
        if (
            merged
            and isinstance(left := _get_constant(merged[-1]), str)
            and isinstance(right := _get_constant(operand), str)
        ):
            merged[-1] = make_constant(left + right, merged[-1].line)
        else:
            merged.append(operand)
    return merged


def _get_constant(node: Node) -> Scalar:
    return node.operands[0].value if node.opcode == Opcode.CONSTANT and isinstance(node.operands[0], Constant) else None


def _reads_variable(node: nodes.Expr) -> bool:
    return isinstance(node, nodes.Name) or node.find(nodes.Name) is not None


def _list_chain_operands(node: nodes.BinExpr) -> list[nodes.Expr]:
    """Flattens `(a + b) + c`, so that a long chain is neither deep nor evaluated through intermediate strings."""
    operands: list[nodes.Expr] = []
    left: nodes.Expr = node
    while isinstance(left, nodes.BinExpr) and left.operator == node.operator:
        operands.append(left.right)
        left = left.left
    return [left, *reversed(operands)]


def _make_sum(opcode: Opcode, line: int, operands: Iterable[Node]) -> Node:
    first, *rest = merge_string_constants(operands)
    for start in range(0, len(rest), _MAX_SUM_OPERANDS - 1):
        first = make_sequence(opcode, line, [first, *rest[start : start + _MAX_SUM_OPERANDS - 1]])
    return first


@dataclass(frozen=True)
class ExpressionLowering:
    scope: Scope
    is_conditional: bool = False
    """Inside an `if`, jinja2 reports an unknown filter or test only when it is reached."""
    block_text: Node | None = None
    """The input of the innermost filter of a `filter` or `set` block."""

    def lower_optional(self, node: nodes.Expr | None) -> Node | None:
        return None if node is None else self.lower(node)

    def lower(self, node: nodes.Node) -> Node:
        line = node.lineno
        match node:
            case nodes.Const(value=value) | nodes.TemplateData(data=value):
                return make_constant(value, line)
            case nodes.Name(name="self" | "lipsum" as name) if name not in self.scope.symbols.dump_stores():
                raise UnsupportedTemplateError(line, f"{name!r} is not supported")
            case nodes.Name():
                return self.scope.resolve_name(node.name, line)
            case nodes.NSRef():
                return Node(Opcode.ATTRIBUTE, line, self.scope.resolve_name(node.name, line), Constant(node.attr))
            case nodes.List() | nodes.Tuple():
                opcode = Opcode.LIST if isinstance(node, nodes.List) else Opcode.TUPLE
                return make_sequence(opcode, line, [*map(self.lower, node.items)])
            case nodes.Dict():
                return make_sequence(
                    Opcode.DICT, line, [self.lower(part) for pair in node.items for part in (pair.key, pair.value)]
                )
            case nodes.Getattr():
                return self._lower_attribute(node)
            case nodes.Getitem():
                return self._lower_subscript(node)
            case nodes.Neg(node=nodes.Const(value=int(number) | float(number))):
                return make_constant(-number, line)
            case nodes.UnaryExpr():
                opcode = {"not": Opcode.NOT, "-": Opcode.NEGATIVE, "+": Opcode.POSITIVE}[node.operator]
                return Node(opcode, line, self.lower(node.node))
            case nodes.And() | nodes.Or():
                opcode = Opcode.AND if isinstance(node, nodes.And) else Opcode.OR
                return make_sequence(opcode, line, [*map(self.lower, _list_chain_operands(node))])
            case nodes.Add():
                return _make_sum(Opcode.ADD, line, map(self.lower, _list_chain_operands(node)))
            case nodes.Concat():
                return _make_sum(Opcode.CONCATENATE, line, map(self.lower, node.nodes))
            case nodes.Pow() if not _reads_variable(node.left) and _reads_variable(node.right):
                return self._lower_power_of_constant(node)
            case nodes.BinExpr():
                operator = _ARITHMETIC_OPERATORS[node.operator]
                return Node(Opcode.ARITHMETIC, line, operator, self.lower(node.left), self.lower(node.right))
            case nodes.Compare():
                comparisons = [(_COMPARISON_OPERATORS[operand.op], self.lower(operand.expr)) for operand in node.ops]
                return Node(
                    Opcode.COMPARE,
                    line,
                    len(comparisons),
                    self.lower(node.expr),
                    *(part for pair in comparisons for part in pair),
                )
            case nodes.CondExpr():
                branches = map(replace(self, is_conditional=True).lower_optional, (node.test, node.expr1, node.expr2))
                return Node(Opcode.CONDITIONAL, line, *branches)
            case nodes.Call():
                return self.lower_call(node)
            case nodes.Filter() | nodes.Test():
                return self._lower_filter_or_test(node)
            case nodes.Slice():
                raise UnsupportedTemplateError(line or 1, "a slice inside a tuple is not supported")
        raise UnsupportedTemplateError(line, f"the expression {type(node).__name__} is not supported")

    def lower_call(self, node: nodes.Call, caller: Node | None = None) -> Node:
        return Node(Opcode.CALL, node.lineno, self.lower(node.node), self._lower_arguments(node, caller))

    def _lower_power_of_constant(self, node: nodes.Pow) -> Node:
        """jinja2 emits a negative constant with no parentheses, so Python computes `(-2) ** n` as `-(2 ** n)`."""
        line, base = node.lineno, self.lower(node.left)
        is_negative = Node(Opcode.COMPARE, line, 1, base, Operator.LESS, make_constant(0, line))
        sign = Node(Opcode.CONDITIONAL, line, is_negative, make_constant(-1, line), make_constant(1, line))
        magnitude = Node(Opcode.ARITHMETIC, line, Operator.MULTIPLY, sign, base)
        power = Node(Opcode.ARITHMETIC, line, Operator.POWER, magnitude, self.lower(node.right))
        return Node(Opcode.ARITHMETIC, line, Operator.MULTIPLY, sign, power)

    def _lower_attribute(self, node: nodes.Getattr) -> Node:
        if node.attr.startswith("__") and node.attr in _DICT_ATTRIBUTES:
            # The sandbox evaluates the object, and returns an undefined value even if a dict has such a key.
            evaluated = make_sequence(Opcode.TUPLE, node.lineno, [self.lower(node.node)])
            return Node(Opcode.ATTRIBUTE, node.lineno, evaluated, Constant(node.attr))
        return Node(Opcode.ATTRIBUTE, node.lineno, self.lower(node.node), Constant(node.attr))

    def _lower_subscript(self, node: nodes.Getitem) -> Node:
        container, key = self.lower(node.node), node.arg
        if isinstance(key, nodes.Slice):
            return Node(
                Opcode.SLICE, node.lineno, container, *map(self.lower_optional, (key.start, key.stop, key.step))
            )
        # `x["key"]` differs from `x.key` only in whether a dict's item or its method comes first.
        if isinstance(key, nodes.Const) and isinstance(key.value, str) and key.value not in _DICT_ATTRIBUTES:
            return Node(Opcode.ATTRIBUTE, node.lineno, container, Constant(key.value))
        return Node(Opcode.ITEM, node.lineno, container, self.lower(key))

    def _lower_filter_or_test(self, node: nodes.Filter | nodes.Test) -> Node:
        is_filter = isinstance(node, nodes.Filter)
        if is_filter and node.name in UNSUPPORTED_FILTERS:
            raise UnsupportedTemplateError(node.lineno, f"the filter {node.name!r} is not supported")
        if not self.is_conditional and node.name not in (ENVIRONMENT.filters if is_filter else ENVIRONMENT.tests):
            raise UnsupportedTemplateError(
                node.lineno, f"there is no {'filter' if is_filter else 'test'} named {node.name!r}"
            )
        value = self.block_text if node.node is None else self.lower(node.node)
        opcode = Opcode.FILTER if is_filter else Opcode.TEST
        return Node(opcode, node.lineno, value, self._lower_arguments(node), Constant(node.name))

    def _lower_arguments(self, node: nodes.Call | nodes.Filter | nodes.Test, caller: Node | None = None) -> Node | None:
        keywords = {str(keyword.key): self.lower(keyword.value) for keyword in node.kwargs}
        if caller:
            keywords["caller"] = caller
        if len(keywords) < len(node.kwargs) + bool(caller):
            raise UnsupportedTemplateError(node.lineno, "a keyword argument is repeated")
        if not (node.args or keywords or node.dyn_args or node.dyn_kwargs):
            return None
        return Node(
            Opcode.ARGUMENTS,
            node.lineno,
            len(node.args),
            len(keywords),
            self.lower_optional(node.dyn_args),
            self.lower_optional(node.dyn_kwargs),
            *map(self.lower, node.args),
            *(operand for name, value in keywords.items() for operand in (Constant(name), value)),
        )
