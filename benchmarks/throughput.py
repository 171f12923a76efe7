"""Compare the speed of tokc and its peers, on text that none of them has seen.

Each library runs in its own process. The text is split into slices. The first quarter warms the libraries up, then
each further slice is timed once on each library in turn, including the time to free the results. A speed is the
median over slices. The ratio is the median, slice by slice, of tokc against the fastest peer. Except in the `load`
job, every result is checked against the reference library: a peer that differs on over 1% of inputs is shown, but
never counts as the fastest. Any mismatch of tokc is an error. A peer that does not support a model or a job is
omitted from that row.

\b
  docs      one call per document, ids in the library's fastest type    MB/s
  passages  one call per 2,000 characters, to list[int]                 MB/s
  queries   one call per 60 characters, to list[int]                    MB/s
  batch     one call per slice, on --threads threads                    MB/s
  decode    list[int] to str, per document                              MB/s
  rerank    one query and 200 passages to padded int64 arrays           MB/s
  offsets   character offsets of each passage                           MB/s
  cold      the first 100,000 characters in a fresh, loaded process     MB/s
  load      import, load and first encode in a fresh process            loads/s
"""

import os
from collections import defaultdict
from contextlib import ExitStack
from statistics import geometric_mean, median

import click
import harness
from harness import Worker, measure_libraries

from tokc.compiler.frontend.loading.documents import split_texts

SLICE_COUNT, WARM_UP_SLICE_COUNT = 12, 3
PROCESS_COUNT = 5
COLD_CHARACTERS = 100_000
JOBS = ["docs", "passages", "queries", "batch", "decode", "rerank", "offsets", "cold", "load"]
MAX_MISMATCH_RATE = 0.01
CHARACTERS_PER_CALL = {"passages": 2000, "offsets": 2000, "rerank": 1500, "queries": 60}
# Jobs that are slow in every peer, or that hold many small objects, run on this much text at most.
MAX_CHARACTERS = {"queries": 4_000_000, "decode": 8_000_000, "rerank": 8_000_000, "offsets": 2_000_000}


def make_slices(job, documents, characters):
    texts = harness.truncate_texts(documents, min(characters, MAX_CHARACTERS.get(job, characters)))
    # A document longer than a slice, such as a whole text file, is split.
    texts = split_texts(texts, CHARACTERS_PER_CALL.get(job) or max(1, sum(map(len, texts)) // SLICE_COUNT))
    if len(texts) < SLICE_COUNT:
        raise click.ClickException(f"there is too little text for the {job} job")
    return [
        texts[len(texts) * index // SLICE_COUNT : len(texts) * (index + 1) // SLICE_COUNT]
        for index in range(SLICE_COUNT)
    ]


def run_interleaved(libraries, model, job, slices, threads=1):
    """Returns ({library: MB/s per timed slice}, {library: mismatch rate})."""
    # Timed results are freed unread, so their slices are checked afterwards, once warm caches no longer matter.
    steps = [("check_job", texts) for texts in slices[:WARM_UP_SLICE_COUNT]]
    steps += [(method, texts) for method in ("time_job", "check_job") for texts in slices[WARM_UP_SLICE_COUNT:]]
    speeds, checksums = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(name, model, threads)) for name in libraries}
        replies = measure_libraries(workers, lambda name: workers[name].load_library())
        for index, (method, texts) in enumerate(steps):
            order, request = sorted(replies, reverse=index % 2 == 1), (method, job, texts)
            replies = measure_libraries(order, lambda name, request=request: workers[name].call(*request))
            for name, reply in replies.items():
                if method == "time_job":
                    speeds[name].append(harness.count_utf8_bytes(texts) / 1e6 / reply)
                else:
                    checksums[name] += reply
    return compare_with_reference(model, job, {name: (speeds[name], checksums[name]) for name in replies})


def time_cold_starts(libraries, model, slices):
    """As `run_interleaved`, but each slice gets a new process, in which only its first characters are encoded."""

    def run_processes(library):
        speeds, checksums = [], []
        for texts in slices[:PROCESS_COUNT]:
            texts = harness.truncate_texts(texts, COLD_CHARACTERS)
            with Worker(library, model) as worker:
                worker.load_library()
                speeds.append(harness.count_utf8_bytes(texts) / 1e6 / worker.call("time_job", "docs", texts))
                checksums += worker.call("check_job", "docs", texts)
        return speeds, checksums

    return compare_with_reference(model, "cold", measure_libraries(libraries, run_processes))


def compare_with_reference(model, job, runs):
    """`runs` is {library: (speeds, checksums)}."""
    if model.reference not in runs:
        raise click.ClickException(f"{model.reference} does not support the {job} job on {model.name}")
    expected = runs[model.reference][1]
    speeds = {name: run[0] for name, run in runs.items()}
    return speeds, {name: harness.compute_mismatch_rate(run[1], expected) for name, run in runs.items()}


def time_loads(libraries, model):
    def time_load(library):
        with Worker(library, model) as worker:
            return 1 / worker.load_library()

    # The first load fills the page cache.
    return measure_libraries(libraries, lambda library: [time_load(library) for _ in range(PROCESS_COUNT + 1)][1:]), {}


def report_row(row, speeds, mismatch_rates):
    """Print a row, and return it with its results. The ratio is 0 if tokc has a mismatch."""
    order = sorted(speeds, key=lambda name: -median(speeds[name]))
    fastest_peer = next(name for name in order if name != "tokc" and mismatch_rates.get(name, 0) <= MAX_MISMATCH_RATE)
    ratio = (
        0.0
        if mismatch_rates.get("tokc")
        else median(
            tokc_speed / peer_speed for tokc_speed, peer_speed in zip(speeds["tokc"], speeds[fastest_peer], strict=True)
        )
    )
    medians = {name: median(speeds[name]) for name in order}
    cells = (
        f"{name} {speed:.{int(speed < 20)}f}"
        + (f" ({mismatch_rates[name]:.1%} mismatches)" if mismatch_rates.get(name) else "")
        for name, speed in medians.items()
    )
    click.echo(f"{row['job']:12} {row['model']:16} {row['text']:12} {ratio:7.2f}x  {', '.join(cells)}")
    return row | {"ratio": ratio, "fastest_peer": fastest_peer, "speeds": medians, "mismatch_rates": mismatch_rates}


def report_summary(rows, output):
    harness.write_rows(output, rows)
    min_ratio_row = min(rows, key=lambda row: row["ratio"])
    label = f"{min_ratio_row['job']} {min_ratio_row['model']} {min_ratio_row['text']}"
    if not min_ratio_row["ratio"]:
        raise click.ClickException(f"tokc's result differs from the reference's in: {label}")
    mean = geometric_mean(row["ratio"] for row in rows)
    click.echo(f"geometric mean {mean:.2f}x of {len(rows)} rows; worst {min_ratio_row['ratio']:.2f}x, {label}")


def list_libraries(model, peers):
    """The reference always runs, since it defines the expected results."""
    return ["tokc", *(name for name in model.list_peers() if not peers or name in peers or name == model.reference)]


peers_option = click.option(
    "--peer", "peers", type=click.Choice(harness.PEERS), multiple=True, help="Time only these and the reference."
)
characters_option = click.option(
    "--characters", type=click.IntRange(1), default=64_000_000, show_default=True, help="The maximum to read of a text."
)


@click.command(help=__doc__)
@harness.models_option
@harness.texts_option
@click.option("--job", "jobs", type=click.Choice(JOBS), multiple=True, default=["docs"], show_default=True)
@click.option("--threads", type=click.IntRange(1), default=len(os.sched_getaffinity(0)), help="For batch; default all.")
@peers_option
@characters_option
@harness.reuse_option
@harness.json_option
def main(models, corpora, jobs, threads, peers, characters, reuse, output):
    rows = []
    for model in models:
        isa, libraries = harness.compile_model(model, reuse).isa, list_libraries(model, peers)
        for job in jobs:
            row = {"job": job, "model": model.name, "isa": isa, "threads": threads if job == "batch" else 1}
            if job == "load":
                rows.append(report_row(row | {"text": "", "unit": "loads/s"}, *time_loads(libraries, model)))
            elif (job, model.reference) != ("rerank", "sentencepiece"):  # A .model has no pairs.
                for corpus in corpora:
                    slices = make_slices(job, corpus.documents, characters)
                    if job == "cold":
                        results = time_cold_starts(libraries, model, slices)
                    else:
                        results = run_interleaved(libraries, model, job, slices, row["threads"])
                    rows.append(report_row(row | {"text": corpus.name, "unit": "MB/s"}, *results))
    if rows:
        report_summary(rows, output)


if __name__ == "__main__":
    main()
