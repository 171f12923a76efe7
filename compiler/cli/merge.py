"""`tokc merge`."""

import click

from tokc.compiler.cli import corpus_job
from tokc.compiler.cli.terminal import escape_unprintable


@click.command("merge")
@click.argument("directories", metavar="DIR...", nargs=-1, required=True)
@corpus_job.output_option
@corpus_job.overwrite_option
def run_command(directories: tuple[str, ...], out: str, overwrite: bool) -> None:
    """Join finished outputs of `tokc encode`, in order, into one shard."""
    with corpus_job.report_corpus_errors():
        from tokc.corpus import merge

        summary = merge(directories, out, overwrite=overwrite)
    prefix = escape_unprintable(f"{out.rstrip('/')}/{summary.shards[0].name}")
    click.echo(f"{corpus_job.describe_totals(summary.compute_totals())} in {prefix}")
