"""Add a column of token ids to a Hugging Face `datasets` data set.

python examples/datasets_map.py gpt2 corpus.jsonl out/
"""

import argparse

import datasets
import pyarrow as pa

import tokc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a compiled tokenizer")
    parser.add_argument("input", help="JSON Lines with a field 'text'")
    parser.add_argument("out", help="a directory for `datasets.load_from_disk`")
    arguments = parser.parse_args()
    tokenizer = tokc.load(arguments.name)

    # A tokenizer is pickled as its name and fingerprint, so `datasets` reuses its cache until the model changes.
    def add_input_ids(batch: pa.Table) -> pa.Table:
        return batch.append_column("input_ids", pa.array(tokenizer.encode_batch(batch["text"], special="text")))

    # In Arrow format no Python object is made per row. `encode_batch` uses every core, so `num_proc` is not needed.
    documents = datasets.Dataset.from_json(arguments.input).with_format("arrow")
    documents.map(add_input_ids, batched=True, batch_size=10_000).with_format(None).save_to_disk(arguments.out)


if __name__ == "__main__":
    main()
