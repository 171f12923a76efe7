"""`tokc compile`."""

from typing import Any

import click

import tokc.compiler
from tokc.compiler.cli.arguments import add_source_options
from tokc.compiler.cli.compile_job import add_output_options, show_terminal_progress


@click.command("compile")
@click.argument("source")
@click.argument("more_profile_files", nargs=-1, metavar="")
@click.option(
    "--name", metavar="NAME", help="The name to pass to tokc.load. The default is its directory's or repository's name."
)
@click.option(
    "--profile",
    metavar="FILE...",
    multiple=True,
    help="Store this text's frequent fragments in the module, so that a new process has fewer cache misses. "
    "Several files go after SOURCE.",
)
@add_output_options
@click.option("--rust-crate", type=click.Path(file_okay=False), metavar="DIR", help="Write a Rust crate here.")
@add_source_options
def run_command(source: str, more_profile_files: tuple[str, ...], profile: tuple[str, ...], **options: Any) -> None:
    """Compile a tokenizer, check it against its reference, and install it.

    SOURCE is a hub name, a model's directory, a tokenizer.json, a SentencePiece .model, a tiktoken rank file, a
    tekken.json, a vocab.txt, or a vocab.json with its merges.txt.
    With --wheel, --c-library or --rust-crate, a module is installed only if --out is given too.
    """
    # click has no option with any number of values, so those after the first arrive as arguments.
    if more_profile_files and not profile:
        raise click.UsageError(f"expected one SOURCE, but also got {more_profile_files[0]!r}")
    with show_terminal_progress() as progress:
        tokc.compiler.compile(source, profile=[*profile, *more_profile_files], progress=progress, **options)
