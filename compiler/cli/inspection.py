"""`tokc inspect`."""

import json
import math
from collections import Counter
from itertools import accumulate, groupby, pairwise
from typing import TYPE_CHECKING, Any

import click

from tokc import NotCompiledError
from tokc.compiler.cli import corpus_job
from tokc.compiler.cli.arguments import load_tokenizer
from tokc.compiler.cli.terminal import escape_unprintable

if TYPE_CHECKING:
    from tokc.api import Tokenizer
    from tokc.corpus import Shards

_MAX_BUCKETS = 12
_BAR_WIDTH = 40


@click.command("inspect")
@click.argument("directory", metavar="DIR")
@click.option(
    "--document", "index", metavar="INDEX", type=int, help="The document, or packed row, to decode.  [default: 0]"
)
@click.option("--tokenizer", "name", metavar="NAME", help="The tokenizer to decode with.  [default: the manifest's]")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def run_command(directory: str, index: int | None, name: str | None, as_json: bool) -> None:
    """Show the totals of a directory of shards, a histogram of lengths, and one document with its loss mask."""
    with corpus_job.report_corpus_errors():
        from tokc.corpus import Shards

        shards = Shards(directory)
    if index is not None and not -len(shards) <= index < len(shards):
        raise click.BadParameter(f"{index} is not between 0 and {len(shards) - 1}", param_hint="--document")
    tokenizer = _find_tokenizer(shards, name, is_required=index is not None or name is not None)
    report: dict[str, Any] = {**shards.summary.compute_totals(), "lengths": _measure_lengths(shards)}
    document = _decode_row(tokenizer, shards, (index or 0) % len(shards)) if tokenizer else None
    if as_json:
        click.echo(json.dumps({**report, "document": document}, indent=2))
        return
    _print_totals(shards)
    _print_histogram(report["lengths"])
    if document:
        _print_document(document, is_packed=bool(shards.manifest["options"].get("pack")))


def _find_tokenizer(shards: Shards, name: str | None, *, is_required: bool) -> Tokenizer | None:
    recorded_tokenizer = shards.manifest["tokenizer"]
    try:
        tokenizer = load_tokenizer(name or recorded_tokenizer["name"])
    except NotCompiledError as error:
        if is_required:
            raise
        click.echo(escape_unprintable(f"Note: no document is decoded, because {error}"), err=True)
        return None
    if tokenizer.fingerprint != recorded_tokenizer["fingerprint"]:
        note = (
            f"Note: the shards were written with another fingerprint than {tokenizer.name}'s, so the text may be wrong."
        )
        click.echo(note, err=True)
    return tokenizer


def _measure_lengths(shards: Shards) -> dict[str, Any]:
    """The statistics of the sequences' lengths. Buckets are of equal width or, for a long tail, powers of two."""
    counts: Counter[int] = Counter()
    for batch in shards.read_batches():
        counts.update(batch.sequence_lengths.tolist())
    lengths = sorted(counts) or [0]
    cumulative_counts = list(accumulate(counts[length] for length in lengths))
    median, percentile_99 = (
        next(
            length
            for length, count in zip(lengths, cumulative_counts, strict=True)
            if count >= quantile * counts.total()
        )
        for quantile in (0.5, 0.99)
    )
    if lengths[-1] > 8 * median:
        bounds = [1 << exponent for exponent in range(lengths[0].bit_length() - 1, lengths[-1].bit_length() + 1)]
    else:
        width = 1 << math.ceil(math.log2(max(1, (lengths[-1] - lengths[0]) / _MAX_BUCKETS)))
        bounds = list(range(lengths[0] // width * width, lengths[-1] + width + 1, width))
    histogram = [
        {"min": start, "max": stop - 1, "count": sum(counts[length] for length in lengths if start <= length < stop)}
        for start, stop in pairwise(bounds)
    ]
    return {"min": lengths[0], "median": median, "p99": percentile_99, "max": lengths[-1], "histogram": histogram}


def _decode_row(tokenizer: Tokenizer, shards: Shards, index: int) -> dict[str, Any]:
    """Each sequence of the row, as runs of tokens that have the same mask value."""
    ids, mask = shards[index].tolist(), shards.get_loss_mask(index).tolist()
    sequences = []
    for start, stop in pairwise([0, *accumulate(shards.get_sequence_lengths(index).tolist())]):
        stream, runs = tokenizer.decode_stream(skip_special_tokens=False), list[dict[str, Any]]()
        for is_trained, positions in groupby(range(start, stop), mask.__getitem__):
            run_ids = [ids[position] for position in positions]
            runs.append({"trained": is_trained, "ids": run_ids, "text": stream.step(run_ids)})
        runs[-1]["text"] += stream.finish()
        sequences.append(runs)
    return {"index": index, "sequences": sequences}


def _print_totals(shards: Shards) -> None:
    manifest, totals = shards.manifest, shards.summary.compute_totals()
    shard_count = corpus_job.format_count(len(shards.prefixes), f"{manifest['options']['format']} shard")
    click.echo(escape_unprintable(f"{shard_count} of {manifest['dtype']} ids from {manifest['tokenizer']['name']}"))
    click.echo(", ".join([corpus_job.describe_totals(totals), *corpus_job.describe_altered_input(totals)]))
    if row_length := manifest["options"].get("pack"):
        click.echo(corpus_job.describe_packing(totals, row_length))


def _print_histogram(lengths: dict[str, Any]) -> None:
    statistics = "min {min:,}, median {median:,}, 99th percentile {p99:,}, max {max:,}".format_map(lengths)
    click.echo(f"\nLengths in tokens: {statistics}")
    max_count = max(1, *(bucket["count"] for bucket in lengths["histogram"]))
    for bucket in lengths["histogram"]:
        bar = "#" * math.ceil(_BAR_WIDTH * bucket["count"] / max_count)
        click.echo("{min:>9,} - {max:<9,} {count:>11,} {bar}".format(**bucket, bar=bar).rstrip())


def _print_document(document: dict[str, Any], *, is_packed: bool) -> None:
    """A label begins every line, so the mask is visible without color, and no text can imitate it."""
    sequences = document["sequences"]
    for sequence_number, runs in enumerate(sequences or [[]], 1):
        title = f"Document {document['index']}"
        if is_packed:
            title = f"Row {document['index']}, sequence {sequence_number} of {len(sequences)}"
        token_count = corpus_job.format_count(sum(len(run["ids"]) for run in runs), "token")
        click.echo(f"\n{title}: {token_count}, {sum(len(run['ids']) for run in runs if run['trained']):,} trained")
        for run in runs:
            *complete_lines, last_line = run["text"].split("\n")
            for line in [f"{line}\n" for line in complete_lines] + ([last_line] if last_line else []):
                if run["trained"]:
                    click.secho(f"trained | {escape_unprintable(line)}", fg="green", bold=True)
                else:
                    click.secho(f" masked | {escape_unprintable(line)}", dim=True)
