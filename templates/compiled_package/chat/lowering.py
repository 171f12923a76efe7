"""Lowers the statements of a chat template. Each function mirrors the scopes of its visitor in jinja2.compiler."""

from collections.abc import Iterable
from dataclasses import replace

from jinja2 import nodes
from jinja2.compiler import find_undeclared
from jinja2.idtracking import Symbols

from .expressions import ExpressionLowering, make_sequence, merge_string_constants
from .parser import GENERATION_MARKER, UnsupportedTemplateError, parse_template
from .program import Constant, Node, Opcode, Operand, Program
from .scopes import FrameLayout, Scope

MAX_NODE_DEPTH = 100
"""The interpreter recurses once for each level, and checks the C stack only at calls."""

_UNSUPPORTED_TAGS: dict[type, str] = {nodes.FromImport: "from", nodes.Scope: "autoescape"}


def lower_template(source: str) -> Program:
    """Raises UnsupportedTemplateError, a ValueError that names the line."""
    try:
        template = parse_template(source)
        scope = Scope(Symbols(), FrameLayout(), {})
        scope.symbols.analyze_node(template)
        root = _lower_scope(scope, template.body, 1)
    except RecursionError:
        raise UnsupportedTemplateError(1, f"nesting exceeds the limit of {MAX_NODE_DEPTH} levels") from None
    has_generation_blocks = any(map(_is_generation_block, template.find_all(nodes.CallBlock)))
    return Program(root, scope.frame.slot_count, [*scope.variables], has_generation_blocks)


def _is_generation_block(node: nodes.CallBlock) -> bool:
    return isinstance(node.call.node, nodes.EnvironmentAttribute) and node.call.node.name == GENERATION_MARKER


def _make_block(statements: Iterable[Node], line: int) -> Node:
    """Inlines nested blocks, and merges consecutive output statements into one."""
    children: list[Node] = []
    expressions: list[Node] = []

    def flush_output() -> None:
        if expressions:
            children.append(make_sequence(Opcode.EMIT, line, merge_string_constants(expressions)))
            expressions.clear()

    for statement in statements:
        if statement.depth > MAX_NODE_DEPTH:
            raise UnsupportedTemplateError(statement.line, f"nesting exceeds the limit of {MAX_NODE_DEPTH} levels")
        operands = [operand for operand in statement.operands if isinstance(operand, Node)]
        if statement.opcode == Opcode.EMIT:
            expressions += operands
        else:
            flush_output()
            children += operands if statement.opcode == Opcode.BLOCK else [statement]
    flush_output()
    return children[0] if len(children) == 1 else make_sequence(Opcode.BLOCK, line, children)


def _lower_body(lowering: ExpressionLowering, body: list[nodes.Node], line: int) -> Node:
    return _make_block([_lower_statement(lowering, statement) for statement in body], line)


def _lower_scope(scope: Scope, body: list[nodes.Node], line: int) -> Node:
    return _make_block([*scope.build_prologue(line), _lower_body(ExpressionLowering(scope), body, line)], line)


def _open_scope(parent: Scope, node: nodes.Node, **options: str) -> Scope:
    scope = parent.create_child()
    scope.symbols.analyze_node(node, **options)
    return scope


def _lower_statement(lowering: ExpressionLowering, node: nodes.Node) -> Node:
    line, scope = node.lineno, lowering.scope
    match node:
        case nodes.Output():
            return make_sequence(Opcode.EMIT, line, [*map(lowering.lower, node.nodes)])
        case nodes.If():
            return _lower_if(replace(lowering, is_conditional=True), node)
        case nodes.For():
            return _lower_for(lowering, node)
        case nodes.Assign():
            return Node(Opcode.ASSIGN, line, lowering.lower(node.target), lowering.lower(node.node))
        case nodes.AssignBlock():
            capture, text = _lower_capture(scope, node)
            return _make_block([capture, Node(Opcode.ASSIGN, line, lowering.lower(node.target), text)], line)
        case nodes.FilterBlock():
            capture, text = _lower_capture(scope, node)
            return _make_block([capture, make_sequence(Opcode.EMIT, line, [text])], line)
        case nodes.With():
            inner = ExpressionLowering(_open_scope(scope, node))
            pairs = zip(node.targets, node.values, strict=True)
            assignments = [
                Node(Opcode.ASSIGN, line, inner.lower(target), lowering.lower(value)) for target, value in pairs
            ]
            return _make_block(
                [*inner.scope.build_prologue(line), *assignments, _lower_body(inner, node.body, line)], line
            )
        case nodes.Macro():
            return Node(Opcode.ASSIGN, line, scope.resolve_name(node.name, line), _lower_macro(scope, node))
        case nodes.CallBlock() if _is_generation_block(node):
            inner_scope = replace(_open_scope(scope, node), is_in_loop=False)
            return Node(Opcode.GENERATION, line, _lower_scope(inner_scope, node.body, line))
        case nodes.CallBlock():
            return make_sequence(Opcode.EMIT, line, [lowering.lower_call(node.call, _lower_macro(scope, node))])
        case nodes.Break() | nodes.Continue():
            if not scope.is_in_loop:
                raise UnsupportedTemplateError(line, f"'{type(node).__name__.lower()}' is outside a loop")
            return Node(Opcode.BREAK if isinstance(node, nodes.Break) else Opcode.CONTINUE, line)
    tag = _UNSUPPORTED_TAGS.get(type(node), type(node).__name__.lower())
    raise UnsupportedTemplateError(line, f"the tag {tag!r} is not supported")


def _lower_if(lowering: ExpressionLowering, node: nodes.If) -> Node:
    operands: list[Operand] = []
    for branch in (node, *node.elif_):
        operands += [lowering.lower(branch.test), _lower_body(lowering, branch.body, branch.lineno)]
    if node.else_:
        operands += [None, _lower_body(lowering, node.else_, node.lineno)]
    return make_sequence(Opcode.IF, node.lineno, operands)


def _lower_capture(scope: Scope, node: nodes.AssignBlock | nodes.FilterBlock) -> tuple[Node, Node]:
    """Returns the statement that renders the block into a slot, and the expression for its filtered text."""
    inner_scope, slot = _open_scope(scope, node), scope.frame.allocate_slot()
    capture = Node(Opcode.CAPTURE, node.lineno, slot, _lower_scope(inner_scope, node.body, node.lineno))
    text = Node(Opcode.LOCAL, node.lineno, slot)
    return capture, ExpressionLowering(inner_scope, block_text=text).lower(node.filter) if node.filter else text


def _lower_for(lowering: ExpressionLowering, node: nodes.For) -> Node:
    line, outer_scope = node.lineno, lowering.scope
    for name in node.find_all(nodes.Name):
        if name.ctx == "store" and name.name == "loop":
            raise UnsupportedTemplateError(name.lineno, "'loop' cannot be assigned inside a loop")
    if node.recursive:
        outer_scope = outer_scope.create_child(has_own_frame=True)
    scope = replace(outer_scope.create_child(), is_in_loop=True)
    uses_loop = node.recursive or find_undeclared(node.body, ("loop",))
    if uses_loop:
        scope.symbols.declare_parameter("loop")
    scope.symbols.analyze_node(node, for_branch="body")
    body = _lower_scope(scope, node.body, line)
    else_body = (
        _lower_scope(_open_scope(outer_scope, node, for_branch="else"), node.else_, line) if node.else_ else None
    )
    # The filter may run one item ahead of the body, so it has its own slots for the target.
    filter_lowering = ExpressionLowering(_open_scope(outer_scope, node, for_branch="test"))
    condition = filter_lowering.lower(node.test) if node.test else None
    target = ExpressionLowering(scope).lower(node.target)
    iterable = lowering.lower(node.iter)
    loop = Node(
        Opcode.FOR,
        line,
        None if node.recursive else iterable,
        target,
        body,
        else_body,
        filter_lowering.lower(node.target) if condition else None,
        condition,
        scope.get_slot("loop") + 1 if uses_loop else 0,
        sum(part.size for part in (target, body, else_body, condition) if part),
    )
    if not node.recursive:
        return loop
    return make_sequence(Opcode.EMIT, line, [Node(Opcode.RECURSE, line, outer_scope.frame.slot_count, loop, iterable)])


def _lower_macro(outer_scope: Scope, node: nodes.Macro | nodes.CallBlock) -> Node:
    line, scope = node.lineno, outer_scope.create_child(has_own_frame=True)
    scope.symbols.analyze_node(node)
    names = [parameter.name for parameter in node.args]
    if len(set(names)) < len(names):
        raise UnsupportedTemplateError(line, f"the macro's parameter {max(names, key=names.count)!r} is repeated")
    special_names = find_undeclared(node.body, ("caller", "kwargs", "varargs"))
    if "caller" in special_names and "caller" in names[: len(names) - len(node.defaults)]:
        raise UnsupportedTemplateError(line, "the parameter 'caller' must have a default")
    special_names -= set(names)
    for name in [*names, *sorted(special_names)]:
        scope.symbols.declare_parameter(name)
        scope.get_slot(name)
    lowering = ExpressionLowering(scope)
    defaults = [None] * (len(names) - len(node.defaults)) + [*map(lowering.lower, node.defaults)]
    prologue, body = _make_block(scope.build_prologue(line), line), _lower_body(lowering, node.body, line)
    return Node(
        Opcode.MACRO,
        line,
        Constant(node.name if isinstance(node, nodes.Macro) else None),
        scope.frame.slot_count,
        prologue,
        body,
        scope.frame.slot_count + sum(part.size for part in (prologue, body, *defaults) if part),
        *(scope.get_slot(name) + 1 if name in special_names else 0 for name in ("caller", "kwargs", "varargs")),
        len(names),
        *(operand for name, default in zip(names, defaults, strict=True) for operand in (Constant(name), default)),
    )
