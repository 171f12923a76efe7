"""What the corpus commands share: their options, error handling, the progress bar and the report of a job."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tokc.compiler.cli.arguments import apply_options, load_tokenizer
from tokc.compiler.cli.terminal import escape_unprintable, escape_unprintable_lines

if TYPE_CHECKING:
    from tokc.api import Tokenizer
    from tokc.corpus import Summary
    from tokc.corpus.job import ProgressHandler

_SIZE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}

output_option = click.option("--out", metavar="DIR", required=True, help="The output directory: a path or a URI.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace the directory's shards, once the new ones are complete."
)
template_option = click.option(
    "--template/--no-template",
    "add_special_tokens",
    default=True,
    help="Add the tokens that the model puts around a text.  [default: on]",
)


def _parse_size(_ctx: click.Context, _param: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([kmgt]?)(?:i?b)?", value.lower())
    if not match or (size := int(float(match[1]) * _SIZE_UNITS[match[2]])) < 1:
        raise click.BadParameter(f"{value!r} is not a size, such as 500M or 2G")
    return size


def add_job_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds the arguments and options that select the input and how it is encoded."""
    options = [
        click.argument("name"),
        click.argument("inputs", metavar="INPUT...", nargs=-1, required=True),
        click.option(
            "--field",
            metavar="PATH",
            help="The field of JSON Lines or Parquet to encode, such as body or meta.turns[0].text.  "
            "[default: text, or messages with --chat]",
        ),
        click.option("--lines", is_flag=True, help="Each line of a text file is a document, not the whole file."),
        click.option(
            "--input-format",
            type=click.Choice(["jsonl", "parquet", "text"]),
            help="The format of every input.  [default: by its suffix]",
        ),
        click.option(
            "--chat",
            is_flag=True,
            help="Each record is a conversation: apply the chat template, and store a loss mask.",
        ),
        click.option(
            "--chat-template",
            metavar="FILE",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="With --chat, use this Jinja file or .json configuration instead of the model's chat template.",
        ),
        click.option(
            "--pack", metavar="LENGTH", type=click.IntRange(min=1), help="Pack documents into rows of this many tokens."
        ),
        click.option(
            "--too-long",
            "too_long_policy",
            type=click.Choice(["split", "truncate", "skip", "error"]),
            help="What --pack does with a document that is longer than a row.  [default: split, or error with --chat]",
        ),
        template_option,
        click.option("--separator", metavar="TOKEN", help="End each document with this special token."),
        click.option("--separator-id", metavar="ID", type=int, help="End each document with this id."),
        click.option(
            "--special",
            type=click.Choice(["text", "match", "error"]),
            help="A special token's text in a document stays text, is matched, or is an error.  [default: text]",
        ),
        click.option("--skip-bad", is_flag=True, help="Skip, count and list invalid records, instead of stopping."),
        click.option(
            "--shard-size", metavar="SIZE", callback=_parse_size, help="Input bytes for each shard.  [default: 512M]"
        ),
        click.option("--threads", metavar="N", type=click.IntRange(min=1), help="[default: all usable cores]"),
        click.option("--ray", metavar="ADDRESS", help="Run on the Ray cluster at this address, or 'auto'."),
        click.option("--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]"),
    ]
    return apply_options(command, options)


@contextmanager
def report_corpus_errors() -> Iterator[None]:
    """Imports `tokc.corpus`, and turns its errors into messages."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # By default, NumPy starts a spinning thread per core.
    try:
        from tokc.corpus import CorpusError
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error.name} is missing: install tokc with its `corpus` extra") from error
    try:
        yield
    except CorpusError as error:
        raise click.ClickException(escape_unprintable_lines(str(error))) from error


@contextmanager
def prepare_job(name: str, options: dict[str, Any]) -> Iterator[tuple[Tokenizer, dict[str, Any]]]:
    """The tokenizer, and the options as keywords of `tokc.corpus`. Inside the block, progress is shown."""
    keywords = {key: value for key, value in options.items() if value is not None}
    if "separator_id" in keywords:
        if "separator" in keywords:
            raise click.UsageError("pass --separator or --separator-id, not both")
        keywords["separator"] = keywords.pop("separator_id")
    tokenizer = load_tokenizer(name)
    if template_path := keywords.pop("chat_template", None):
        if not keywords["chat"]:
            raise click.UsageError("--chat-template needs --chat")
        if hasattr(tokenizer, "chat_template"):  # Otherwise the job reports that the package is too old.
            from tokc.compiler.frontend.loading.chat_templates import read_template_file

            templates = read_template_file(template_path, str(template_path))
            try:
                tokenizer = tokenizer.derive(chat_template=templates)
            except ValueError as error:
                raise click.ClickException(escape_unprintable_lines(f"{template_path}: {error}")) from error
    with report_corpus_errors(), _show_progress(keywords.pop("progress", sys.stderr.isatty())) as progress:
        yield tokenizer, {**keywords, "progress": progress}


def print_omitted_input(summary: Summary, max_lines: int | None = None) -> None:
    """Lists the duplicate paths and the skipped records on standard error."""
    for path in summary.duplicate_paths[:max_lines]:
        click.echo(escape_unprintable(f"skipped {path}: this file is already an input"), err=True)
    for path, line, reason in summary.skipped[:max_lines]:
        click.echo(escape_unprintable(f"skipped {path}:{line}: {reason}"), err=True)


def describe_totals(totals: dict[str, int]) -> str:
    description = f"{format_count(totals['documents'], 'document')}, {format_count(totals['tokens'], 'token')}"
    if totals["trained_tokens"] != totals["tokens"]:
        description += f" ({totals['trained_tokens']:,} trained, {totals['trained_tokens'] / totals['tokens']:.1%})"
    return description


def describe_altered_input(totals: dict[str, int]) -> list[str]:
    """One phrase for each kind of input that was not encoded whole."""
    phrases = {
        "split_documents": ("document", "split"),
        "truncated_documents": ("document", "truncated"),
        "skipped": ("record", "skipped"),
        "blank_lines": ("blank line", "skipped"),
    }
    return [f"{format_count(totals[key], noun)} {verb}" for key, (noun, verb) in phrases.items() if totals[key]]


def describe_packing(totals: dict[str, int], row_length: int) -> str:
    utilization = totals["tokens"] / max(1, totals["rows"] * row_length)
    return f"{format_count(totals['rows'], 'row')} of up to {row_length:,} tokens, {utilization:.2%} full"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def _show_progress(is_shown: bool) -> Iterator[ProgressHandler | None]:
    if not is_shown:
        yield None
        return
    from rich import progress as rich
    from rich.console import Console

    columns = rich.BarColumn(), rich.DownloadColumn(), rich.TransferSpeedColumn(), rich.TimeRemainingColumn()
    with rich.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)
        yield lambda read_bytes, total_bytes: bar.update(task, completed=read_bytes, total=total_bytes)
