"""Private memory and installed size of tokc and its peers, in MB.

\b
  loaded     private memory that importing, loading and one short encode add to a process
  encoded    the same, after encoding the text in passages
  installed  the model's file, and the library with the dependencies that pip installs for it;
             for tokc, the compiled package, which needs neither
"""

import functools
import sys
import tempfile
from pathlib import Path

import click
import harness
import throughput
from harness import Worker

from tokc.compiler.frontend.loading.documents import split_texts

PASSAGES_PER_REQUEST = 16


def measure_directory_size(directory):
    return sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file())


@functools.cache
def measure_library_size(library):
    with tempfile.TemporaryDirectory() as directory:
        harness.pip_install(
            sys.executable, "--no-compile", "--no-warn-conflicts", "--target", directory, harness.PEERS[library]
        )
        return measure_directory_size(directory)


def measure_private_memory(library, model, passages):
    with Worker(library, model) as worker:
        baseline = worker.call("measure_private_bytes")
        worker.load_library()
        loaded = worker.call("measure_private_bytes")
        # With small requests, the text itself adds little memory.
        for start in range(0, len(passages), PASSAGES_PER_REQUEST):
            worker.call("time_job", "passages", passages[start : start + PASSAGES_PER_REQUEST])
        return {"loaded": loaded - baseline, "encoded": worker.call("measure_private_bytes") - baseline}


@click.command(help=__doc__)
@harness.models_option
@harness.texts_option
@click.option(
    "--characters", type=click.IntRange(1), default=4_000_000, show_default=True, help="The maximum to read of a text."
)
@throughput.peers_option
@harness.reuse_option
@harness.json_option
def main(models, corpora, characters, peers, reuse, output):
    passages = split_texts(
        [text for corpus in corpora for text in harness.truncate_texts(corpus.documents, characters)], 2000
    )
    rows = []
    click.echo(f"{'model':18}{'library':14}{'loaded':>10}{'encoded':>10}{'installed':>11}")
    for model in models:
        package = harness.compile_model(model, reuse).folder
        measure = functools.partial(measure_private_memory, model=model, passages=passages)
        for library, sizes in harness.measure_libraries(throughput.list_libraries(model, peers), measure).items():
            installed = (
                measure_directory_size(package)
                if library == "tokc"
                else measure_library_size(library) + model.path.stat().st_size
            )
            row = {"model": model.name, "library": library}
            row |= {f"{key}_mb": size / 1e6 for key, size in (sizes | {"installed": installed}).items()}
            click.echo("{model:18}{library:14}{loaded_mb:10.1f}{encoded_mb:10.1f}{installed_mb:11.1f}".format(**row))
            rows.append(row)
    harness.write_rows(output, rows)


if __name__ == "__main__":
    main()
