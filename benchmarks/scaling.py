"""Run throughput.py's batch job on each number of threads, and show each library's parallel efficiency."""

import os

import click
import harness
import throughput

CORE_COUNT = len(os.sched_getaffinity(0))


@click.command(help=__doc__)
@harness.models_option
@harness.texts_option
@click.option("--threads", type=click.IntRange(1), multiple=True, help="Default: powers of two, and all cores.")
@throughput.peers_option
@throughput.characters_option
@harness.reuse_option
@harness.json_option
def main(models, corpora, threads, peers, characters, reuse, output):
    thread_counts = sorted({1, *(threads or [CORE_COUNT, *(1 << power for power in range(CORE_COUNT.bit_length()))])})
    rows = []
    for model in models:
        isa = harness.compile_model(model, reuse).isa
        for corpus in corpora:
            slices, single_thread_speeds = throughput.make_slices("batch", corpus.documents, characters), {}
            for thread_count in thread_counts:
                row = {
                    "job": f"batch-{thread_count}",
                    "model": model.name,
                    "text": corpus.name,
                    "isa": isa,
                    "unit": "MB/s",
                }
                row = throughput.report_row(
                    row,
                    *throughput.run_interleaved(
                        throughput.list_libraries(model, peers), model, "batch", slices, thread_count
                    ),
                )
                single_thread_speeds = single_thread_speeds or row["speeds"]
                efficiencies = {
                    name: speed / single_thread_speeds[name] / thread_count
                    for name, speed in row["speeds"].items()
                    if name in single_thread_speeds
                }
                if thread_count > 1:
                    click.echo(
                        "    parallel efficiency: "
                        + ", ".join(f"{name} {value:.0%}" for name, value in efficiencies.items())
                    )
                rows.append(row | {"threads": thread_count, "parallel_efficiency": efficiencies})
    throughput.report_summary(rows, output)


if __name__ == "__main__":
    main()
