"""Add a column of token ids to a data set with Ray Data, on a cluster that is already running.

python examples/ray_data.py gpt2 corpus.jsonl out/

For shards in input order, with a manifest and resume, use `tokc encode --ray` instead.
"""

import argparse
import os

import pyarrow as pa
import ray

import tokc
from tokc.corpus.cluster import runtime_env


def add_input_ids(batch: pa.Table, name: str) -> pa.Table:
    # Ray gives each task one core. The column goes in and the ids come out with no Python object per row.
    ids = tokc.load(name).encode_batch(batch["text"], special="text", threads=1)
    return batch.append_column("input_ids", pa.array(ids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a compiled tokenizer")
    parser.add_argument("input", help="JSON Lines with a field 'text'")
    parser.add_argument("out", help="a directory for Parquet files")
    arguments = parser.parse_args()

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # This sends the compiled package to the nodes, where `tokc.load` then finds it.
    ray.init("auto", runtime_env=runtime_env(tokc.load(arguments.name)))
    try:
        documents = ray.data.read_json(arguments.input)
        encoded = documents.map_batches(add_input_ids, batch_format="pyarrow", fn_args=[arguments.name])
        encoded.write_parquet(arguments.out)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()
