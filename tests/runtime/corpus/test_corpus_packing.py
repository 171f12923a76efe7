"""`pack`: every token is in exactly one row, rows are full, and long documents follow `too_long_policy`."""

import random
import tracemalloc
from itertools import batched

import numpy as np
import pyarrow.parquet as pq
import pytest

from support.corpus import (  # noqa: F401
    FORMATS,
    encode_reference,
    format_jsonl,
    generate_documents,
    generic_tokenizer,
    read_sequences,
    read_tree,
    write_file,
)
from tokc.corpus import BadRecordError, ChangedError, Shards, count, encode
from tokc.corpus.output import packing
from tokc.corpus.rows import RowBatch

TEXTS = ["", *generate_documents(400)]
ROW_LENGTH = 64


@pytest.fixture
def path(tmp_path):
    return write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("too_long_policy", [None, "truncate", "skip"])
def test_rows_hold_each_document_by_the_policy(tok, path, tmp_path, format, too_long_policy):
    options = {"pack": ROW_LENGTH, "too_long_policy": too_long_policy, "add_special_tokens": False, "separator": 1}
    summary = encode(tok, path, tmp_path / "out", format=format, shard_size=30_000, **options)
    documents = encode_reference(TEXTS, template=False, separator=1)
    long_lines = [line for line, ids in enumerate(documents, 1) if len(ids) > ROW_LENGTH]
    expected, changed_key = {
        None: ([part for ids in documents for part in batched(ids, ROW_LENGTH, strict=False)], "split_documents"),
        "truncate": ([ids[:ROW_LENGTH] for ids in documents if ids], "truncated_documents"),
        "skip": ([ids for ids in documents if 0 < len(ids) <= ROW_LENGTH], "skipped"),
    }[too_long_policy]
    shards = Shards(tmp_path / "out")
    assert sorted(ids for ids, _ in read_sequences(shards)) == sorted(map(list, expected))
    assert max(map(len, shards)) == ROW_LENGTH and len(shards) == summary.rows < len(expected)
    assert shards.manifest[changed_key] == len(long_lines) > 0
    assert shards.manifest["tokens"] == sum(map(len, expected)) == count(tok, path, **options).tokens
    assert [line for _, line, _ in summary.skipped] == (long_lines if too_long_policy == "skip" else [])
    if format == "parquet":
        table = pq.read_table(sorted((tmp_path / "out").glob("*.parquet")))
        assert table.column_names == ["input_ids", "seq_lengths"]
        assert list(map(sum, table["seq_lengths"].to_pylist())) == list(map(len, table["input_ids"].to_pylist()))


def test_a_job_that_stops_at_a_long_document_resumes_with_another_policy(tok, tmp_path):
    path = write_file(tmp_path / "a.jsonl", format_jsonl(["the fox"] * 100 + ["fox " * 100]))
    options = {"pack": ROW_LENGTH, "shard_size": 500, "threads": 1}
    with pytest.raises(BadRecordError, match="line 101: the document is longer than --pack 64 tokens: choose"):
        encode(tok, path, tmp_path / "out", too_long_policy="error", **options)
    assert encode(tok, path, tmp_path / "out", too_long_policy="truncate", **options).reused > 1
    encode(tok, path, tmp_path / "clean", too_long_policy="truncate", **options)
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "clean")


def test_a_job_that_skipped_a_long_document_resumes_with_skip_bad(tok, tmp_path):
    path = write_file(tmp_path / "a.jsonl", format_jsonl(["fox " * 100] + ["the fox"] * 100) + b"{broken\n")
    options = {"pack": ROW_LENGTH, "too_long_policy": "skip", "shard_size": 500, "threads": 1}
    with pytest.raises(BadRecordError, match="line 102.*--skip-bad"):
        encode(tok, path, tmp_path / "out", **options)
    with pytest.raises(ChangedError, match="was 'skip', and is now 'split'"):
        encode(tok, path, tmp_path / "out", **options | {"too_long_policy": "split"})
    summary = encode(tok, path, tmp_path / "out", skip_bad=True, **options)
    assert summary.reused > 1 and [line for _, line, _ in summary.skipped] == [1, 102]
    encode(tok, path, tmp_path / "clean", skip_bad=True, **options)
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "clean")


def test_skipping_long_documents_does_not_skip_bad_records(tok, tmp_path):
    path = write_file(tmp_path / "a.jsonl", format_jsonl(["fox " * 100]) + b"{broken\n")
    with pytest.raises(BadRecordError, match="line 2: invalid JSON"):
        count(tok, path, pack=ROW_LENGTH, too_long_policy="skip")


def test_many_packing_windows_give_the_same_bytes_on_any_number_of_threads(tok, tmp_path, monkeypatch):
    monkeypatch.setattr("tokc.corpus.task.BLOCK_BYTES", 70_000)
    monkeypatch.setattr(packing, "_WINDOW_TOKENS", 50_000)
    path = write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS) * 10)
    for thread_count in (1, 5):
        encode(tok, path, tmp_path / str(thread_count), pack=512, threads=thread_count)
    assert read_tree(tmp_path / "1") == read_tree(tmp_path / "5")
    assert sorted(ids for ids, _ in read_sequences(Shards(tmp_path / "5"))) == sorted(encode_reference(TEXTS) * 10)


@pytest.mark.parametrize("seed", range(30))
def test_each_sequence_is_assigned_once_and_no_row_overflows(seed):
    rng = random.Random(seed)
    row_length = rng.choice([1, 2, 7, 100, 5000])
    min_length = rng.randint(1, row_length)
    lengths = [rng.randint(1, rng.choice([min_length, row_length])) for _ in range(rng.randrange(300))]
    rows = packing.assign_rows(lengths, row_length)
    assert sorted(index for row in rows for index in row) == list(range(len(lengths)))
    assert all(0 < sum(lengths[index] for index in row) <= row_length for row in rows)


def generate_batches(sample_lengths, row_length, batch_count):
    rng = np.random.default_rng(0)
    for _ in range(batch_count):
        lengths = sample_lengths(rng).astype(np.int64).clip(1, row_length)
        yield RowBatch.from_documents(np.zeros(lengths.sum(), np.uint16), None, lengths)


# Narrow distributions need several documents in a row: with two or three, many lengths have no complement.
LENGTH_DISTRIBUTIONS = {
    "log-normal": lambda rng: rng.lognormal(5.5, 0.9, 1000),
    "normal": lambda rng: rng.normal(175, 40, 1000),
    "no short documents": lambda rng: rng.uniform(100, 250, 1000),
    "uniform": lambda rng: rng.uniform(1, 1000, 1000),
}


@pytest.mark.parametrize("row_length", [1024, 2048, 8192])
@pytest.mark.parametrize("distribution", LENGTH_DISTRIBUTIONS)
def test_rows_are_99_percent_full(distribution, row_length):
    rows = list(packing.pack_batches(generate_batches(LENGTH_DISTRIBUTIONS[distribution], row_length, 15), row_length))
    assert sum(len(batch.ids) for batch in rows) >= 0.99 * row_length * sum(batch.row_count for batch in rows)


def test_memory_does_not_grow_with_rows_that_cannot_be_filled(monkeypatch):
    monkeypatch.setattr(packing, "_WINDOW_TOKENS", 100_000)

    def measure_peak_bytes(batch_count):
        tracemalloc.start()
        for _ in packing.pack_batches(generate_batches(lambda rng: np.full(20, 600), 1000, batch_count), 1000):
            pass
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(300) < 1.5 * measure_peak_bytes(30)
