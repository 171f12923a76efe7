"""`tokc count`."""

import json
from typing import Any

import click

from tokc.compiler.cli import corpus_job


@click.command("count")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object, which also has the counts of each file.")
@corpus_job.add_job_options
def run_command(name: str, inputs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Count the documents and tokens of a corpus, as `tokc encode` would write them."""
    with corpus_job.prepare_job(name, options) as (tokenizer, keywords):
        from tokc.corpus import count

        summary = count(tokenizer, inputs, **keywords)
    corpus_job.print_omitted_input(summary)
    totals = summary.compute_totals()
    if not as_json:
        click.echo(", ".join([corpus_job.describe_totals(totals), *corpus_job.describe_altered_input(totals)]))
        return
    keys = ["documents", "tokens", "skipped"]
    keys += ["blank_lines"] if options["lines"] else []
    keys += ["trained_tokens"] if options["chat"] else []
    keys += ["rows", "split_documents", "truncated_documents"] if options["pack"] else []
    files: dict[str, dict[str, int]] = {}
    for input_range in summary.input_ranges:
        counts = files.setdefault(input_range.path, {"documents": 0, "tokens": 0})
        counts["documents"] += input_range.documents
        counts["tokens"] += input_range.tokens
    click.echo(json.dumps({**{key: totals[key] for key in keys}, "files": files}, indent=2))
