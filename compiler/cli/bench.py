"""`tokc bench`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from tokc.compiler.cli.arguments import add_source_options, load_matching_source, load_tokenizer, text_files_argument


@click.command("bench")
@click.argument("name")
@click.argument("source")
@text_files_argument
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@add_source_options
def run_command(name: str, source: str, files: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Time the compiled tokenizer NAME against the reference library on SOURCE.

    No passage is timed twice, so caches help only as they would on new text. With no TEXT_FILE, the text is
    Python's own documentation. Exits with 1 if any ids differ.
    """
    from tokc.compiler.frontend.loading.documents import read_documents
    from tokc.compiler.verify.references import load_reference
    from tokc.compiler.verify.timing import format_timings, load_default_documents, time_against_reference

    tokenizer = load_tokenizer(name)
    documents = read_documents(files) if files else load_default_documents()
    reference = load_reference(load_matching_source(tokenizer, source, options))
    timings = time_against_reference(tokenizer, reference, documents)
    if as_json:
        click.echo(json.dumps([asdict(timing) for timing in timings], indent=2))
    else:
        click.echo(format_timings(timings, f"tokc ({tokenizer.isa})", reference.name))
