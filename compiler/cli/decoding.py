"""`tokc decode`."""

import json
import re
import sys
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

import click

from tokc.compiler.cli.arguments import load_tokenizer
from tokc.compiler.cli.terminal import escape_unprintable, escape_unprintable_lines

if TYPE_CHECKING:
    from tokc.api import Tokenizer


# Unknown options are passed through, so that a label of -100 is reported as an invalid id.
@click.command("decode", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("arguments", metavar="[ID]...", nargs=-1)
@click.option(
    "--skip-special/--keep-special",
    default=None,
    help="Omit every special token, or none.  [default: omit only those that `tokc tokenize` adds around a text]",
)
def run_command(name: str, arguments: tuple[str, ...], skip_special: bool | None) -> None:
    """Print the text of the IDs, or of those on standard input.

    Ids are separated by whitespace or commas. A JSON array, or the output of `tokc tokenize --json`, also works.
    """
    tokenizer = load_tokenizer(name)
    id_text = " ".join(arguments) if arguments else sys.stdin.buffer.read().decode("utf-8-sig", "backslashreplace")
    ids = _parse_ids(id_text, tokenizer)
    if skip_special is None:
        ids = _strip_template(ids, tokenizer)
    text = tokenizer.decode(ids, skip_special_tokens=bool(skip_special))
    if sys.stdout.isatty():
        click.echo("\t".join(map(escape_unprintable_lines, text.removesuffix("\n").split("\t"))))
    else:
        click.echo(text.encode(), nl=False)


def _parse_ids(id_text: str, tokenizer: Tokenizer) -> list[int]:
    if id_text.lstrip().startswith("{"):
        try:
            id_text = json.dumps(json.loads(id_text)["ids"])
        except (ValueError, KeyError, RecursionError) as error:
            raise click.ClickException("the input begins with '{', and is not a JSON object with 'ids'") from error
    ids = []
    for item_number, item in enumerate(re.findall(r"[^\s,\[\]]+", id_text), 1):
        if not re.fullmatch("[0-9]{1,9}", item):
            raise click.ClickException(escape_unprintable(f"item {item_number}, {item[:40]!r}, is not a token id"))
        if tokenizer.id_to_token(int(item)) is None:
            raise click.ClickException(f"item {item_number}: {tokenizer.name} has no token with id {item}")
        ids.append(int(item))
    return ids


def _strip_template(ids: list[int], tokenizer: Tokenizer) -> list[int]:
    """Removes the tokens that the post-processor adds before and after a text, if all of them are present."""
    template_ids = tokenizer.encode("")
    if not template_ids:
        return ids
    prefix_length = _measure_template_prefix(tokenizer, ids)
    stop = len(ids) - len(template_ids) + prefix_length
    is_present = len(ids) >= len(template_ids) and ids[:prefix_length] + ids[stop:] == template_ids
    return ids[prefix_length:stop] if is_present else ids


def _measure_template_prefix(tokenizer: Tokenizer, ids: list[int]) -> int:
    """Returns the number of tokens that the post-processor adds before a text.

    That needs a sample text with at least one token. If the vocabulary lacks "a", the texts of `ids` are tried.
    """
    for sample in chain(["a"], (tokenizer.decode([token_id], skip_special_tokens=False) for token_id in set(ids))):
        with suppress(ValueError):  # The sample can be out of vocabulary.
            mask = tokenizer.encode_full(sample).special_tokens_mask
            if 0 in mask:
                return list(mask).index(0)
    return 0
