"""`tokc tokenize`."""

import json
import os
import sys
from codecs import BOM_UTF8
from typing import TYPE_CHECKING, Any

import click

from tokc.compiler.cli.arguments import load_tokenizer
from tokc.compiler.cli.corpus_job import format_count, template_option
from tokc.compiler.cli.terminal import escape_unprintable

if TYPE_CHECKING:
    from tokc.api import Encoding


@click.command("tokenize")
@click.argument("name")
@click.argument("text", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object with the ids, tokens and offsets.")
@template_option
@click.option(
    "--special",
    type=click.Choice(["match", "text", "error"]),
    help="A special token's text is matched, stays text, or is an error.  [default: as in encode]",
)
def run_command(name: str, text: str | None, as_json: bool, **options: Any) -> None:
    """Print the ids of TEXT, or of standard input. On a terminal, print a table of the tokens."""
    tokenizer = load_tokenizer(name)
    options = {key: value for key, value in options.items() if value is not None}
    data = sys.stdin.buffer.read().removeprefix(BOM_UTF8) if text is None else os.fsencode(text)
    source = "standard input" if text is None else "TEXT"
    if text is None and b"\r" in data:
        click.echo("Note: standard input has CR or CRLF line endings, which are tokenized as they are.", err=True)
    try:
        text = data.decode()
        if as_json:
            encoding = tokenizer.encode_full(text, **options)
            click.echo(json.dumps({"ids": encoding.ids, "tokens": encoding.tokens, "offsets": encoding.offsets}))
        elif sys.stdout.isatty():
            _print_table(text, tokenizer.encode_full(text, **options))
        else:
            click.echo(" ".join(map(str, tokenizer.encode(text, **options))))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise click.ClickException(f"{source}, line {line}: invalid UTF-8 at byte offset {error.start}") from error
    except ValueError as error:
        raise click.ClickException(escape_unprintable(f"{source}: {error}")) from error


def _print_table(text: str, encoding: Encoding) -> None:
    tokens = [escape_unprintable(token) for token in encoding.tokens]
    width = min(32, max(map(len, ["token", *tokens])))
    click.secho(f"{'id':>8}  {'token':{width}}  text", bold=True)
    for token_id, token, (start, stop) in zip(encoding.ids, tokens, encoding.offsets, strict=True):
        click.echo(f"{token_id:>8}  {token:{width}}  {text[start:stop]!r}")
    click.echo(format_count(len(tokens), "token"))
