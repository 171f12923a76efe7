"""What is written: the ids, the layouts, the manifest, and the reader."""

import io
import json
import pickle
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from sentencepiece import SentencePieceTrainer
from tokenizers import Tokenizer, models, pre_tokenizers

from support.corpus import (  # noqa: F401
    FORMATS,
    compress,
    convert_to_lists,
    create_pipe,
    encode_reference,
    format_jsonl,
    generate_documents,
    generic_tokenizer,
    read_tree,
    write_file,
)
from tokc.corpus import BadRecordError, CorpusError, Shards, encode
from tokc.source import Source

TEXTS = ["", *generate_documents(150), "", "", "end <eos>"]


@pytest.fixture
def path(tmp_path):
    return write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("options", "reference_options"),
    [
        ({}, {}),
        ({"special": "match"}, {"match": True}),
        ({"separator": "<eos>"}, {"separator": 1}),
        ({"add_special_tokens": False, "separator": 0}, {"template": False, "separator": 0}),
        ({"add_special_tokens": False}, {"template": False}),
    ],
)
def test_ids_equal_the_reference(tok, path, tmp_path, format, options, reference_options):
    encode(tok, path, tmp_path / "out", format=format, **{"shard_size": 9000, **options})
    assert convert_to_lists(Shards(tmp_path / "out")) == encode_reference(TEXTS, **reference_options)


@pytest.mark.parametrize("format", FORMATS)
def test_shards_with_no_documents_or_no_tokens(tok, tmp_path, format):
    texts = ["", "a line that spans several split offsets of the file", "", "", "fox"]
    path = write_file(tmp_path / "a.jsonl", format_jsonl(texts))
    encode(tok, path, tmp_path / "out", format=format, add_special_tokens=False, shard_size=20)
    assert convert_to_lists(Shards(tmp_path / "out")) == encode_reference(texts, template=False)
    assert all(read_tree(tmp_path / "out").values())


def test_the_text_of_a_special_token_can_be_a_bad_record(tok, tmp_path):
    with pytest.raises(BadRecordError, match="line 2"):
        encode(tok, write_file(tmp_path / "a.jsonl", format_jsonl(["a", "b <eos>"])), tmp_path / "out", special="error")


def test_megatron_layout(tok, tmp_path):
    texts = ["the fox", "", "quick"]
    first, _, last = encode_reference(texts, template=False, separator=1)
    encode(
        tok,
        write_file(tmp_path / "a.jsonl", format_jsonl(texts)),
        tmp_path,
        add_special_tokens=False,
        separator="<eos>",
    )
    assert (tmp_path / "shard-000000-000000.bin").read_bytes() == np.array(first + last, "<u2").tobytes()
    assert (tmp_path / "shard-000000-000000.idx").read_bytes() == b"MMIDIDX\0\0" + struct.pack(
        "<QBQQ 2i 2q 4q", 1, 8, 2, 4, len(first), len(last), 0, 2 * len(first), 0, 1, 1, 2
    )


def test_npy_and_parquet_are_readable_without_tokc_and_sort_in_input_order(tok, path, tmp_path):
    inputs = [path, write_file(tmp_path / "b.jsonl.gz", compress(format_jsonl(TEXTS), ".gz"))]
    inputs.append(write_file(tmp_path / "c.jsonl", path.read_bytes()))
    encode(tok, inputs, tmp_path / "npy", format="npy", shard_size=2000)
    actual = []
    for file in sorted((tmp_path / "npy").glob("*.ids.npy")):
        actual += convert_to_lists(np.split(np.load(file), np.load(str(file).replace(".ids.", ".bounds."))[1:-1]))
    assert actual == 3 * encode_reference(TEXTS)
    encode(tok, inputs, tmp_path / "parquet", format="parquet", shard_size=2000)
    files = sorted((tmp_path / "parquet").glob("*.parquet"))
    assert pq.read_table(files)["input_ids"].to_pylist() == 3 * encode_reference(TEXTS)


@pytest.mark.parametrize("format", FORMATS)
def test_a_shard_of_many_blocks_is_the_same_on_any_number_of_threads(tok, tmp_path, format):
    lines = [f"{number} fox" for number in range(1000)]
    path = write_file(tmp_path / "a.txt", "\n".join(lines * 350).encode())
    encode(tok, path, tmp_path / "1", format=format, lines=True, threads=1)
    encode(tok, path, tmp_path / "5", format=format, lines=True, threads=5)
    assert read_tree(tmp_path / "1") == read_tree(tmp_path / "5")
    shards = Shards(tmp_path / "5")
    assert len(shards) == 350_000 and convert_to_lists(shards[::37]) == (encode_reference(lines) * 350)[::37]


@pytest.mark.parametrize(
    ("max_id", "megatron_dtype", "other_dtype"),
    [(65_498, "uint16", "uint16"), (65_535, "int32", "uint16"), (65_536, "int32", "uint32")],
)
def test_the_id_type_follows_from_the_largest_id(build_tokenizer, tmp_path, max_id, megatron_dtype, other_dtype):
    reference = Tokenizer(models.WordPiece({"?": 0, "a": 1, "z": max_id}, unk_token="?"))
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tok, path = build_tokenizer(reference), write_file(tmp_path / "a.jsonl", format_jsonl(["a z"]))
    for format, dtype in zip(FORMATS, (megatron_dtype, other_dtype, other_dtype), strict=True):
        encode(tok, path, tmp_path / format, format=format)
        (row,) = Shards(tmp_path / format)
        assert (row.dtype, row.tolist()) == (dtype, [1, max_id])


def test_the_manifest_describes_the_files_and_inputs(tok, path, tmp_path):
    progress_reports = []
    encode(
        tok,
        path,
        tmp_path / "out",
        shard_size=9000,
        separator="<eos>",
        progress=lambda *report: progress_reports.append(report),
    )
    files, data = read_tree(tmp_path / "out"), path.read_bytes()
    assert progress_reports == sorted(progress_reports) and progress_reports[-1] == (len(data), len(data))
    manifest = json.loads(files.pop("manifest.json"))
    assert manifest["tokenizer"]["fingerprint"] == tok.fingerprint and manifest["options"]["separator"] == 1
    assert (manifest["documents"], manifest["tokens"]) == (
        len(TEXTS),
        sum(map(len, encode_reference(TEXTS, separator=1))),
    )
    offset = 0
    for shard in manifest["shards"]:
        for file in shard["files"]:
            assert xxhash.xxh3_128_hexdigest(files.pop(file["name"])) == file["xxh128"]
        (input_range,) = shard["inputs"]
        assert (input_range["path"], input_range["start"]) == (str(path), offset)
        assert input_range["first_line"] == data.count(b"\n", 0, offset) + 1
        assert input_range["xxh128"] == xxhash.xxh3_128_hexdigest(data[offset : input_range["stop"]])
        offset = input_range["stop"]
    assert offset == len(data) and not files


def test_output_through_pyarrow_is_the_same(tok, path, tmp_path):
    encode(tok, path, tmp_path / "local", shard_size=9000)
    encode(tok, path, f"file://{tmp_path}/uri", shard_size=9000)
    assert encode(tok, path, f"file://{tmp_path}/uri", shard_size=9000).reused > 1
    assert read_tree(tmp_path / "uri") == read_tree(tmp_path / "local")


def test_the_reader_indexes_rows_and_detects_corruption(tok, path, tmp_path):
    encode(tok, path, tmp_path / "out", shard_size=9000)
    shards, expected = pickle.loads(pickle.dumps(Shards(tmp_path / "out"))), encode_reference(TEXTS)
    assert shards[-1].tolist() == expected[-1] and convert_to_lists(shards[np.int64(140) :: -9]) == expected[140::-9]
    with pytest.raises(IndexError):
        shards[len(expected)]
    shards.verify()
    file = tmp_path / "out/shard-000001-000000.bin"
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(CorpusError, match="corrupt.*shard-000001-000000.bin"):
        shards.verify()
    file.write_bytes(b"")
    with pytest.raises(CorpusError, match="shard-000001-000000.bin"):
        Shards(tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"separator": "</s>"}, "not a token of .*<eos>"),
        ({"separator": 70_000}, "not a token of"),
        ({"separator": "}"}, "ordinary token .*<eos>.*--separator-id"),
        ({"pack": 0}, "row length"),
        ({"too_long_policy": "skip"}, "needs --pack"),
        ({"format": "csv"}, "must be one of"),
        ({"shard_size": 0}, "must be positive"),
        ({"ray": "local"}, "running cluster"),
    ],
)
def test_invalid_options_are_refused_before_anything_is_written(tok, path, tmp_path, options, message):
    with pytest.raises(CorpusError, match=message):
        encode(tok, path, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("shard_count", [1.02, 2.01, 2.5, 2.7, 4.1])
@pytest.mark.parametrize("kind", ["uncompressed", "compressed", "pipe", "small files", "parquet"])
def test_shards_are_of_about_equal_size(tok, tmp_path, kind, shard_count):
    texts = [f"{index:04} the quick fox" for index in range(1000)]
    data = format_jsonl(texts)
    shard_size = int(len(data) / shard_count)
    if kind == "small files":
        for index in range(0, 1000, 25):
            write_file(tmp_path / f"in/{index:04}.jsonl", format_jsonl(texts[index : index + 25]))
    elif kind == "parquet":
        pq.write_table(pa.table({"text": texts}), write_file(tmp_path / "in/a.parquet", b""), row_group_size=50)
    elif kind == "pipe":
        create_pipe(tmp_path / "in", data)
    elif kind == "compressed":
        write_file(tmp_path / "in/a.jsonl.gz", compress(data, ".gz"))
    else:
        write_file(tmp_path / "in/a.jsonl", data)
    summary = encode(tok, tmp_path / "in", tmp_path / "out", shard_size=shard_size)
    sizes = [shard.documents for shard in summary.shards]
    assert min(sizes) > 0.55 * max(sizes) and len(sizes) >= int(shard_count), sizes
    assert convert_to_lists(Shards(tmp_path / "out")) == encode_reference(texts)


def test_a_sentencepiece_control_piece_is_a_separator(build_tokenizer, path, tmp_path):
    model = io.BytesIO()
    SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=50, minloglevel=2)
    tok = build_tokenizer(Source("sentencepiece", model.getvalue()))
    encode(tok, path, tmp_path / "out", separator="</s>")
    assert Shards(tmp_path / "out")[-1][-1] == tok.token_to_id("</s>")
