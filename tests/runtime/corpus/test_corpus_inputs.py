"""Every record of every input format is encoded in order, or the job reports its file and line."""

import json
import os
import random
import re
import struct
from codecs import BOM_UTF8
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.corpus import (  # noqa: F401
    CODEC_SUFFIXES,
    compress,
    convert_to_lists,
    create_pipe,
    encode_reference,
    format_jsonl,
    format_records,
    generate_documents,
    generic_tokenizer,
    write_file,
)
from tokc.corpus import BadRecordError, CorpusError, Shards, count, encode
from tokc.corpus.encoder import Encoder
from tokc.corpus.input import blocks
from tokc.corpus.input.jsonl import JsonBlock
from tokc.corpus.input.text import LinesBlock

TEXTS = generate_documents(120)
LINES = generate_documents(120, breaks=("\u2028", "\x00"))


@pytest.fixture
def encode_and_read(tok, tmp_path_factory):
    def run_job(inputs, **options):
        output_directory = tmp_path_factory.mktemp("out")
        summary = encode(tok, inputs, output_directory, **options)
        assert count(tok, inputs, **options).tokens == summary.tokens
        return convert_to_lists(Shards(output_directory))

    return run_job


@pytest.mark.parametrize("shard_size", [400, 4000, 1 << 30])
@pytest.mark.parametrize("suffix", ["", *CODEC_SUFFIXES])
def test_json_lines(encode_and_read, tmp_path, suffix, shard_size):
    data = format_jsonl(TEXTS)
    # Two streams, split inside a record, as parallel compressors write them.
    data = compress(data[:5001], suffix) + compress(data[5001:], suffix) if suffix else data
    assert encode_and_read(write_file(tmp_path / f"a.jsonl{suffix}", data), shard_size=shard_size) == encode_reference(
        TEXTS
    )


def test_a_file_may_be_split_at_any_byte(tok, tmp_path):
    path = write_file(tmp_path / "a.txt", BOM_UTF8 + "ab\r\n\n東京 cd\n \ne".encode())
    tokens = sum(map(len, encode_reference(["ab", "東京 cd", "e"])))
    for size in range(1, 26):
        summary = count(tok, path, lines=True, shard_size=size)
        assert (summary.documents, summary.tokens) == (3, tokens), size


def test_lines_longer_than_a_block(encode_and_read, tmp_path):
    texts = ["a", "fox " * 300_000, "b"]
    assert encode_and_read(
        write_file(tmp_path / "a.jsonl", format_jsonl(texts)), shard_size=300_000
    ) == encode_reference(texts)


FILE_VARIANTS = {
    "byte-order mark": lambda data: BOM_UTF8 + data,
    "joined with cat": lambda data: BOM_UTF8 + data.replace(b"\n", b"\n" + BOM_UTF8),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n\n \t\r\n"),
    "no last newline": lambda data: data[:-1],
    "all": lambda data: BOM_UTF8 + b"\r\n" + data.replace(b"\n", b"\r\n\r\n")[:-4],
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_encoding_variants_give_the_same_documents(encode_and_read, tmp_path, variant):
    assert encode_and_read(
        write_file(tmp_path / "a.jsonl", FILE_VARIANTS[variant](format_jsonl(TEXTS))), shard_size=5000
    ) == encode_reference(TEXTS)
    text = "".join(f"{line}\n" for line in LINES).encode()
    assert encode_and_read(
        write_file(tmp_path / "a.txt", FILE_VARIANTS[variant](text)), lines=True, shard_size=5000
    ) == encode_reference(LINES)


def test_a_text_file_is_one_document(encode_and_read, tmp_path):
    write_file(tmp_path / "a.txt", BOM_UTF8 + b"the\r\n\r\nfox\r\n")
    write_file(tmp_path / "b.txt", b"")
    write_file(tmp_path / "c.txt.gz", compress(BOM_UTF8 + b"quick\nfox", ".gz"))
    assert encode_and_read(tmp_path, shard_size=4) == encode_reference(["the\n\nfox\n", "", "quick\nfox"])


def test_json_that_pyarrow_rejects_is_still_read(encode_and_read, tmp_path):
    lines = [
        b'  {"text": "indented"} ',
        b'{"text": "nan", "score": NaN, "big": 1e999}',
        b'{"meta": {"text": 1}, "text": "nested", "meta": "\\ud800"}',
        BOM_UTF8 + b'{"text": "joined with cat"}',
        b'{"text": "long number", "n": ' + b"9" * 5000 + b"}",
    ]
    texts = ["indented", "nan", "nested", "joined with cat", "long number"]
    assert encode_and_read(write_file(tmp_path / "a.jsonl", b"\n".join(lines))) == encode_reference(texts)


def test_types_are_not_inferred(encode_and_read, tmp_path):
    data = b'{"text": "2024-01-01", "x": 1}\n{"text": "2024-01-02 10:00:00", "x": "one"}\n'
    assert encode_and_read(write_file(tmp_path / "a.jsonl", data)) == encode_reference(
        ["2024-01-01", "2024-01-02 10:00:00"]
    )


BAD_RECORDS = [
    (b'{"text": "cut', "invalid JSON"),
    (b'{"text": "a",}', "invalid JSON"),
    (b'{"text": "a", "x": [1,,2]}', "invalid JSON"),
    (b'{"text": "a"}{"text": "b"}', "one object per line"),
    (b'{"text": "a"}\r{"text": "b"}', "end in CR alone"),
    (b"\x00\x00\x00", "invalid JSON"),
    (b'[{"text": "a"}]', "holds an array"),
    (b"null", "holds null"),
    (b'{"text": "\xff"}', "invalid UTF-8"),
    (b'{"text": "a", "other": "\xed\xa0\x80"}', "invalid UTF-8"),
    (b'{"text": "\\ud800"}', "lone surrogate"),
    (b'{"text": "\\udc00 "}', "lone surrogate"),
    (b'{"text": null}', "is null"),
    (b'{"text": 12}', "is a number"),
    (b'{"text": ["a"]}', "is an array"),
    (b'{"text": "a", "text": "b"}', "appears 2 times"),
    (b'{"id": 1, "body": "a"}', "no field 'text' (the fields are: 'id', 'body'"),
]


@pytest.mark.parametrize(("record", "reason"), BAD_RECORDS)
def test_a_bad_record_stops_the_job_with_its_location(tok, tmp_path, record, reason):
    path = write_file(
        tmp_path / "a.jsonl", format_jsonl(TEXTS[:80]) + b"\n" + record + b"\n" + format_jsonl(TEXTS[80:])
    )
    with pytest.raises(BadRecordError) as caught:
        encode(tok, path, tmp_path / "out", shard_size=9000)
    assert f"{path}, line 82: " in str(caught.value) and reason in str(caught.value)
    with pytest.raises(CorpusError, match="has not finished"):
        Shards(tmp_path / "out")


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_skipped_records_are_listed_and_the_rest_kept(tok, tmp_path, suffix):
    data = b"".join(
        format_jsonl(TEXTS[7 * index : 7 * index + 7]) + record + b"\n" for index, (record, _) in enumerate(BAD_RECORDS)
    )
    path = write_file(tmp_path / f"a.jsonl{suffix}", compress(data, suffix) if suffix else data)
    with pytest.raises(BadRecordError, match="line 8:"):
        count(tok, path, shard_size=500)
    copy = write_file(tmp_path / f"b.jsonl{suffix}", path.read_bytes())
    summary = encode(tok, [path, copy], tmp_path / "out", skip_bad=True, shard_size=3000)
    assert convert_to_lists(Shards(tmp_path / "out")) == 2 * encode_reference(TEXTS[: 7 * len(BAD_RECORDS)])
    assert [line for _, line, _ in summary.skipped] == 2 * [8 * index + 8 for index in range(len(BAD_RECORDS))]
    assert all(
        expected in actual for (_, expected), (_, _, actual) in zip(2 * BAD_RECORDS, summary.skipped, strict=True)
    )
    assert Shards(tmp_path / "out").manifest["skipped"] == 2 * len(BAD_RECORDS)


def test_a_multiline_object_is_detected_despite_a_line_with_two_objects(tok, tmp_path):
    path = write_file(
        tmp_path / "a.jsonl", b'{"text": "a", "x":\n{"y": 1}}\n{"text": "b"}{"text": "c"}\n{"text": "d"}\n'
    )
    summary = count(tok, path, skip_bad=True)
    assert (summary.documents, [line for _, line, _ in summary.skipped]) == (1, [1, 2, 3])


def test_fast_path_results_equal_the_slow_path():
    rng = random.Random(0)
    parts = [bytes([byte]) for byte in b'{}[]",:\\\n\r \t\x0b\x00\xff0-e.']
    parts += [b"\\u", b"\\ud83d", b'"text":', b"}\n{", b"", b"\n" + BOM_UTF8]
    meta = [1, -2.5e3, ["text", {}], True, False, [], 'x"\\é']
    clean = "".join(json.dumps({"m": meta, "text": text, "n": 1}) + "\n" for text in ["a🙂\n", "", "b"]).encode()
    fast_path_count = 0
    for _ in range(4000):
        data = bytearray(clean)
        for _ in range(rng.randint(1, 2)):
            offset = rng.randrange(len(data))
            data[offset : offset + rng.choice([0, 1, 1, 4])] = rng.choice(parts)
        for block in JsonBlock(None, 0, len(data), 0, data, "text"), LinesBlock(None, 0, len(data), 0, data):
            assert block.count_lines() == len(data.removesuffix(b"\n").split(b"\n"))
            if parsed := block.parse_texts():
                line_count, texts = parsed
                assert line_count == block.count_lines()
                fast_path_count += isinstance(block, JsonBlock)
                assert texts.cast(pa.large_binary()).to_pylist() == [text for _, text in block.parse_records()], data
    assert fast_path_count > 100


@pytest.mark.parametrize("other", [b"nul", b'{"\\x": 1}'])
def test_undetected_errors_in_ignored_fields_lose_no_text(tok, tmp_path, other):
    path = write_file(tmp_path / "a.jsonl", b'{"text": "a"}\n{"x": ' + other + b', "text": "b"}\n{"text": "c"}\n')
    summary = encode(tok, path, tmp_path / "out", skip_bad=True)
    assert convert_to_lists(Shards(tmp_path / "out")) == encode_reference("ac" if summary.skipped else "abc")


def test_a_lone_carriage_return_is_text_unless_it_ends_every_line(encode_and_read, tmp_path):
    assert encode_and_read(write_file(tmp_path / "a.txt", b"the\rfox\nquick"), lines=True) == encode_reference(
        ["the\rfox", "quick"]
    )
    with pytest.raises(BadRecordError, match="end in CR alone"):
        encode_and_read(write_file(tmp_path / "a.txt", b"the\rfox\r"), lines=True)


def test_invalid_text_is_reported_by_line(tok, tmp_path):
    path = write_file(tmp_path / "a.txt", b"the\n\nfox \xe9\nquick\n")
    for lines in (True, False):
        with pytest.raises(BadRecordError, match="line 3: invalid UTF-8"):
            count(tok, path, lines=lines)
    assert count(tok, path, lines=True, skip_bad=True).documents == 2


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_utf_16_or_32_is_an_error_even_when_skipping(tok, tmp_path, name, encoding):
    path = write_file(tmp_path / name, '\ufeff{"text": "a"}\n{"text": "b"}\n'.encode(encoding))
    with pytest.raises(CorpusError, match=f"{name} is UTF-16"):
        count(tok, path, lines=True, skip_bad=True)


@pytest.mark.parametrize("suffix", CODEC_SUFFIXES)
def test_a_truncated_compressed_file_is_an_error_even_when_skipping(tok, tmp_path, suffix):
    compressed = compress(format_jsonl(TEXTS), suffix)
    for data in (
        *(compressed[:size] for size in (0, 1, 10, len(compressed) // 2, -8, -1)),
        compressed + compressed[:3],
        compressed + b"garbage",
    ):
        with pytest.raises(CorpusError, match=f"a.jsonl{suffix}"):
            count(tok, write_file(tmp_path / f"a.jsonl{suffix}", data), skip_bad=True)


def test_a_record_past_the_limit_is_refused(tok, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 1000)
    path = write_file(tmp_path / "a.txt", b"x" * 2000)
    for lines in (True, False):
        with pytest.raises(CorpusError, match="longer than the limit"):
            count(tok, path, lines=lines, shard_size=100, skip_bad=True)


@pytest.mark.parametrize(
    "data_type", [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())]
)
@pytest.mark.parametrize("shard_size", [100, 20_000, 1 << 30])
def test_parquet(encode_and_read, tmp_path, data_type, shard_size):
    table = pa.table({"id": range(len(TEXTS)), "body": pa.array(TEXTS).cast(data_type)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=17)
    pq.write_table(table[:0], tmp_path / "b.parquet")
    assert encode_and_read(tmp_path, field="body", shard_size=shard_size) == encode_reference(TEXTS)


def test_invalid_parquet_is_reported(tok, tmp_path):
    path, texts = tmp_path / "a.parquet", [b"fox"] * 40 + [None, b"fox", b"\xff"]
    pq.write_table(pa.table({"id": range(43), "text": texts}), path, row_group_size=7)
    with pytest.raises(BadRecordError, match="row 41: .* is null"):
        count(tok, path, shard_size=10)
    summary = count(tok, path, shard_size=10, skip_bad=True)
    assert (summary.documents, [row for _, row, _ in summary.skipped]) == (41, [41, 43])
    with pytest.raises(CorpusError, match="the fields are: 'id', 'text'"):
        count(tok, path, field="body")
    with pytest.raises(CorpusError, match="holds int64"):
        count(tok, path, field="id")
    with pytest.raises(CorpusError, match="b.parquet cannot be read"):
        count(tok, write_file(tmp_path / "b.parquet", path.read_bytes()[:-9]))


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_directories_and_globs_are_sorted_and_arguments_are_not(encode_and_read, tmp_path, scheme):
    for name in ("b/2.jsonl", "a[1].jsonl", "b/1 é.JSONL", "b/c/3.jsonl"):
        write_file(tmp_path / name, format_jsonl([name]))
    for name in (".hidden/4.jsonl", "b/.4.jsonl.crc", "b/_SUCCESS"):
        write_file(tmp_path / name, b"not data")
    root, all_names = f"{scheme}{tmp_path}", ["a[1].jsonl", "b/1 é.JSONL", "b/2.jsonl", "b/c/3.jsonl"]
    assert encode_and_read(root) == encode_and_read(f"{root}/**") == encode_reference(all_names)
    assert encode_and_read([f"{root}/b/**/*.jsonl", f"{root}/a[1].jsonl"]) == encode_reference(
        [*all_names[2:], all_names[0]]
    )


def test_no_input_is_silently_omitted(tok, tmp_path):
    valid_path = write_file(tmp_path / "in/a.jsonl", format_jsonl(["a"]))
    for missing in (tmp_path / "b.jsonl", tmp_path / "*.gz", ""):
        with pytest.raises(CorpusError, match="no input file found"):
            count(tok, [valid_path, missing])
    other = write_file(tmp_path / "in/b.jsonl.lz4", b"")
    with pytest.raises(CorpusError, match="b.jsonl.lz4: unknown file suffix"):
        count(tok, valid_path.parent)
    other.unlink()
    (tmp_path / "in/c.jsonl").symlink_to("nowhere")
    with pytest.raises(CorpusError, match="broken link"):
        count(tok, valid_path.parent)
    with pytest.raises(CorpusError, match="no documents: .*no field 'body'"):
        encode(tok, valid_path, tmp_path / "out", field="body", skip_bad=True)


def test_a_named_pipe(tok, tmp_path):
    pipe = create_pipe(tmp_path / "pipe", compress(format_jsonl(TEXTS), ".zst"))
    encode(tok, pipe, tmp_path / "out", shard_size=9000)
    assert convert_to_lists(Shards(tmp_path / "out")) == encode_reference(TEXTS)


def test_a_file_truncated_during_the_job_is_detected(tok, tmp_path):
    path = write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS))
    with pytest.raises(CorpusError, match="changed while the job was running"):
        count(
            tok, path, shard_size=5000, threads=1, progress=lambda *_: os.truncate(path, len(format_jsonl(TEXTS[:60])))
        )


@pytest.mark.parametrize("suffix", CODEC_SUFFIXES)
def test_zero_padding_after_a_compressed_stream_is_skipped(tok, encode_and_read, tmp_path, suffix):
    data = b"".join(compress(format_jsonl(texts), suffix) + bytes(200_000) for texts in (TEXTS[:50], TEXTS[50:]))
    assert encode_and_read(write_file(tmp_path / f"a.jsonl{suffix}", data)) == encode_reference(TEXTS)
    assert count(tok, create_pipe(tmp_path / "pipe", data)).documents == len(TEXTS)


def test_zstd_with_a_long_window_or_from_pzstd(tok, tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    frame = compressor.compress(format_jsonl(TEXTS)) + compressor.flush()
    assert count(tok, write_file(tmp_path / "a.jsonl.zst", frame)).documents == len(TEXTS)
    skippable_frame = struct.pack("<3I", 0x184D2A50, 4, len(frame))
    assert count(tok, create_pipe(tmp_path / "pipe", 2 * (skippable_frame + frame))).documents == 2 * len(TEXTS)


def test_markdown_is_text_except_for_a_data_set_description(encode_and_read, tmp_path):
    write_file(tmp_path / "README.md", b"# the")
    write_file(tmp_path / "a.md", b"fox")
    assert encode_and_read(tmp_path) == encode_reference(["# the", "fox"])
    write_file(tmp_path / "data/b.jsonl", format_jsonl(["quick"]))
    assert encode_and_read(tmp_path) == encode_reference(["fox", "quick"])


def add_spark_copy(data):
    write_file(data / "_temporary/0/a.jsonl", (data / "a.jsonl").read_bytes())


ALIAS_WRITERS = {
    "symbolic link": lambda data: (data / "latest.jsonl").symlink_to("a.jsonl"),
    "hard link": lambda data: (data / "latest.jsonl").hardlink_to(data / "a.jsonl"),
    "link to the directory": lambda data: (data / "loop").symlink_to("."),
    "link to the parent": lambda data: (data / "parent").symlink_to(".."),
    "Spark's uncommitted copy": add_spark_copy,
}


@pytest.mark.parametrize("alias", ALIAS_WRITERS)
@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.jsonl"])
def test_each_file_is_read_once(tok, tmp_path, alias, scheme, pattern):
    write_file(tmp_path / "data/a.jsonl", format_jsonl(["fox"]))
    ALIAS_WRITERS[alias](tmp_path / "data")
    assert count(tok, f"{scheme}{tmp_path}/data{pattern}").documents == 1


def test_arguments_that_overlap_are_read_once_and_reported(tok, tmp_path, monkeypatch):
    path = write_file(tmp_path / "data/a.jsonl", format_jsonl(["fox"]))
    monkeypatch.chdir(tmp_path)
    summary = count(tok, ["data", path, "./data/../data/*.jsonl", f"file://{path}"])
    assert (summary.documents, len(summary.duplicate_paths)) == (1, 3)
    add_spark_copy(path.parent)
    with pytest.raises(CorpusError, match="_temporary holds Spark's uncommitted copies"):
        count(tok, sorted(path.parent.iterdir()))


def test_small_files_are_encoded_together_and_counted_separately(tok, tmp_path, monkeypatch):
    for index, text in enumerate(TEXTS):
        write_file(tmp_path / f"in/{index:03}.jsonl", format_jsonl([text]) + b"{broken\n" * (index == 70))
    group_sizes, encode_blocks = [], Encoder.encode_blocks
    monkeypatch.setattr(
        Encoder, "encode_blocks", lambda self, blocks: group_sizes.append(len(blocks)) or encode_blocks(self, blocks)
    )
    summary = encode(tok, tmp_path / "in", tmp_path / "out", skip_bad=True)
    assert group_sizes == [len(TEXTS)] and convert_to_lists(Shards(tmp_path / "out")) == encode_reference(TEXTS)
    assert [input_range.tokens for input_range in summary.input_ranges] == list(map(len, encode_reference(TEXTS)))
    with pytest.raises(BadRecordError, match="070.jsonl, line 2"):
        count(tok, tmp_path / "in")


NESTED_RECORDS = {
    "meta.body.text": lambda text: {"text": 1, "meta": {"id": 1, "body": {"text": text}}},
    "turns[1].text": lambda text: {"turns": [{"text": "no"}, {"text": text}]},
    "turns.0": lambda text: {"turns": [text]},
    "a.b": lambda text: {"a.b": text, "a": {"b": "no"}},
}


@pytest.mark.parametrize("field", NESTED_RECORDS)
def test_a_field_may_be_a_path(encode_and_read, tmp_path, field):
    records = [NESTED_RECORDS[field](text) for text in TEXTS]
    path = write_file(tmp_path / "a.jsonl", format_records(records))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet", row_group_size=50)
    for shard_size in (5000, 1 << 30):  # Several small blocks take the slow path, and one block takes the fast path.
        assert encode_and_read(path, field=field, shard_size=shard_size) == encode_reference(TEXTS)
    assert encode_and_read(tmp_path / "a.parquet", field=field) == encode_reference(TEXTS)


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b'{"a": {"c": "x"}}', "no field 'a.b' (the fields are: 'a.c'"),
        (b'{"a": null}', "no field 'a.b': 'a' is null"),
        (b'{"a": ["x"]}', "no field 'a.b': 'a' is an array of length 1"),
        (b'{"a": {"b": 1}}', "'a.b' is a number"),
        (b'{"a": {"b": "x", "b": "y"}}', "'a.b' appears 2 times"),
        (b'{"a": {"b": "x"}, "a": {"b": "y"}}', "'a' appears 2 times"),
        (b'{"a": {"b": "x"}, "a.b": null}', "'a.b' is null"),
    ],
)
def test_a_field_path_without_a_string_value_is_a_bad_record(tok, tmp_path, record, reason):
    path = write_file(tmp_path / "a.jsonl", b'{"a": {"b": "fox"}}\n' + record)
    with pytest.raises(BadRecordError, match=f"line 2: .*{re.escape(reason)}"):
        count(tok, path, field="a.b")


def test_a_null_parquet_struct_is_a_bad_record(tok, tmp_path):
    pq.write_table(pa.table({"a": [{"b": "fox"}, None]}), tmp_path / "a.parquet")
    with pytest.raises(BadRecordError, match="row 2: the field 'a.b' is null"):
        count(tok, tmp_path / "a.parquet", field="a.b")
