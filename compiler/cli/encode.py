"""`tokc encode`."""

import time
from typing import Any

import click

from tokc.compiler.cli import corpus_job
from tokc.compiler.cli.corpus_job import format_count
from tokc.compiler.cli.terminal import escape_unprintable

_MAX_SKIPPED_LINES = 20


@click.command("encode")
@corpus_job.output_option
@click.option("--format", type=click.Choice(["megatron", "npy", "parquet"]), help="[default: megatron]")
@corpus_job.overwrite_option
@corpus_job.add_job_options
def run_command(name: str, inputs: tuple[str, ...], out: str, **options: Any) -> None:
    """Encode a corpus as shards of token ids. If it is interrupted, the same command resumes.

    Each INPUT is a file, a directory, a glob, a URI, or - for standard input. It contains JSON Lines, Parquet or plain
    text, and may be compressed with gzip, zstd, xz or bzip2.
    """
    start_time = time.perf_counter()
    with corpus_job.prepare_job(name, options) as (tokenizer, keywords):
        from tokc.corpus import encode

        summary = encode(tokenizer, inputs, out, **keywords)
    seconds = time.perf_counter() - start_time
    corpus_job.print_omitted_input(summary, _MAX_SKIPPED_LINES)
    totals = summary.compute_totals()
    shards = format_count(sum(bool(shard.files) for shard in summary.shards), "shard")
    click.echo(f"{corpus_job.describe_totals(totals)}, {shards} in {escape_unprintable(out)}, {seconds:.1f} s")
    if options["pack"]:
        click.echo(corpus_job.describe_packing(totals, options["pack"]))
    if summary.reused:
        click.echo(f"{format_count(summary.reused, 'shard')} checked and kept from an earlier run")
    if changes := corpus_job.describe_altered_input(totals):
        click.echo(", ".join(changes) + ("; manifest.json lists the skipped records" if totals["skipped"] else ""))
