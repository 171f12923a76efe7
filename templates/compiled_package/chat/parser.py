"""Parses a chat template with jinja2, configured as transformers configures it. Nothing here runs the template."""

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

MAX_TEMPLATE_LENGTH = 1 << 20

GENERATION_MARKER = "{% generation %}"
"""The callee of the CallBlock that represents a generation block. It is not a valid Jinja identifier."""


class UnsupportedTemplateError(ValueError):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"chat template line {line}: {reason}")


class _GenerationExtension(Extension):
    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        call = nodes.Call(nodes.EnvironmentAttribute(GENERATION_MARKER), [], [], None, None)
        return nodes.CallBlock(call, [], [], body).set_lineno(line)


ENVIRONMENT = Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationExtension, loopcontrols])


def parse_template(source: str) -> nodes.Template:
    if len(source) > MAX_TEMPLATE_LENGTH:
        raise UnsupportedTemplateError(1, f"its {len(source):,} characters exceed the limit of {MAX_TEMPLATE_LENGTH:,}")
    try:
        return ENVIRONMENT.parse(source)
    except TemplateSyntaxError as error:
        raise UnsupportedTemplateError(error.lineno, error.message or "invalid syntax") from None
    except (ValueError, SyntaxError) as error:  # Python's own conversion of a number failed.
        raise UnsupportedTemplateError(1, str(error)) from None
