"""Compare tokc with its peers on workloads with few cache hits, in MB/s.

\b
  cold  the first 100,000 characters that a new process encodes, with empty caches and excluding the load time
  docs  one call per document, on generated base64, SHA-256 hashes and random words
"""

import base64
import random
import string

import click
import harness
import throughput

GENERATORS = {
    "base64": lambda rng: base64.encodebytes(rng.randbytes(3000)).decode(),
    "hashes": lambda rng: "\n".join(rng.randbytes(32).hex() for _ in range(64)),
    "random-words": lambda rng: " ".join(
        "".join(rng.choices(string.ascii_lowercase, k=rng.randrange(3, 12))) for _ in range(512)
    ),
}


@click.command(help=__doc__)
@harness.models_option
@harness.texts_option
@click.option(
    "--documents",
    type=click.IntRange(throughput.SLICE_COUNT),
    default=600,
    help="The number of 4 KB documents of each kind.",
)
@throughput.peers_option
@harness.reuse_option
@harness.json_option
def main(models, corpora, documents, peers, reuse, output):
    rng = random.Random(0)
    generated = {name: [generate(rng) for _ in range(documents)] for name, generate in GENERATORS.items()}
    rows = []
    for model in models:
        row = {"model": model.name, "isa": harness.compile_model(model, reuse).isa, "threads": 1, "unit": "MB/s"}
        libraries = throughput.list_libraries(model, peers)
        for corpus in corpora:
            slices = throughput.make_slices("cold", corpus.documents, sum(map(len, corpus.documents)))
            results = throughput.time_cold_starts(libraries, model, slices)
            rows.append(throughput.report_row(row | {"job": "cold", "text": corpus.name}, *results))
        for name, texts in generated.items():
            results = throughput.run_interleaved(
                libraries, model, "docs", throughput.make_slices("docs", texts, sum(map(len, texts)))
            )
            rows.append(throughput.report_row(row | {"job": "docs", "text": name}, *results))
    throughput.report_summary(rows, output)


if __name__ == "__main__":
    main()
