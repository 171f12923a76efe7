"""`tokc merge` and `tokc inspect`."""

import json

import pytest

from support.corpus import (  # noqa: F401
    FORMATS,
    convert_to_lists,
    encode_reference,
    format_jsonl,
    generate_documents,
    generic_tokenizer,
    invoke_command,
    read_sequences,
    read_tree,
    write_file,
)
from tokc.corpus import ChangedError, CorpusError, Shards, encode, merge

TEXTS = ["", *generate_documents(150), ""]


@pytest.fixture
def encode_texts(tok, tmp_path):
    def encode_to_directory(name, texts=TEXTS, tokenizer=tok, **options):
        encode(tokenizer, write_file(tmp_path / f"{name}.jsonl", format_jsonl(texts)), tmp_path / name, **options)
        return tmp_path / name

    return encode_to_directory


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("pack", [None, 100])
def test_merge_joins_rows_in_order(tok, encode_texts, tmp_path, monkeypatch, format, pack):
    monkeypatch.setattr("tokc.corpus.formats.npy._BATCH_TOKENS", 500)
    options = {"format": format, "pack": pack, "add_special_tokens": False}
    sources = [
        encode_texts("b", shard_size=9000, **options),
        encode_texts("a", ["", "", "", "fox"], shard_size=20, **options),
    ]
    result = invoke_command(tok, "merge", *sources, "--out", tmp_path / "out")
    assert result.exit_code == 0 and result.stdout.startswith(f"{len(TEXTS) + 4} documents")
    merged, parts = Shards(tmp_path / "out"), [Shards(source) for source in sources]
    merged.verify()
    assert convert_to_lists(merged) == convert_to_lists(parts[0]) + convert_to_lists(parts[1])
    assert read_sequences(merged) == read_sequences(parts[0]) + read_sequences(parts[1])
    assert len(merged.prefixes) == 1 and merged.manifest["tokens"] == sum(map(len, merged))


def test_merge_is_repeatable_and_replaces_other_shards_only_on_request(encode_texts, tmp_path):
    first, second, output_directory = encode_texts("a"), encode_texts("b", ["fox"]), tmp_path / "out"
    merge([first, second], output_directory)
    before = read_tree(output_directory)
    assert merge([first, second], output_directory).reused == 1
    (output_directory / "shard-000000-000000.bin").write_bytes(b"corrupt")
    assert merge([first, second], output_directory).reused == 0 and read_tree(output_directory) == before
    with pytest.raises(ChangedError, match="other settings: merged_from"):
        merge([second, first], output_directory)
    assert read_tree(output_directory) == before
    merge([second, first], output_directory, overwrite=True)
    assert convert_to_lists(Shards(output_directory)) == encode_reference(["fox", *TEXTS])
    encode_texts("b", ["the"], overwrite=True)
    with pytest.raises(ChangedError, match="merged from other inputs"):
        merge([second, first], output_directory)


def test_merge_refuses_incompatible_sources(tok, encode_texts, tmp_path):
    first, corrupt = encode_texts("a"), encode_texts("corrupt")
    file = corrupt / "shard-000000-000000.bin"
    file.write_bytes(file.read_bytes()[::-1])
    for other, message in [
        (encode_texts("npy", format="npy"), "format is 'megatron' in"),
        (encode_texts("packed", pack=100), "pack is None in"),
        (encode_texts("separated", separator=1), "separator is None in"),
        (encode_texts("derived", tokenizer=tok.derive(added_tokens=["fox"])), "fingerprint"),
        (corrupt, "corrupt files in"),
        (first, "more than once"),
        (tmp_path, "has no manifest.json"),
    ]:
        with pytest.raises(CorpusError, match=message):
            merge([first, other], tmp_path / "out")
    with pytest.raises(CorpusError, match="both a source and the output"):
        merge([first], first, overwrite=True)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("format", FORMATS)
def test_inspect_shows_totals_lengths_and_a_document(tok, encode_texts, format):
    texts = [*TEXTS, "last\x1b[2J\nline"]
    output_directory, documents = encode_texts("a", texts, format=format, shard_size=9000), encode_reference(texts)
    lengths = sorted(map(len, documents))
    report = json.loads(invoke_command(tok, "inspect", output_directory, "--json", "--document", 5).stdout)
    assert (report["documents"], report["tokens"]) == (len(texts), sum(lengths))
    assert [report["lengths"][key] for key in ("min", "median", "max")] == [1, lengths[len(texts) // 2], lengths[-1]]
    histogram = report["lengths"]["histogram"]
    assert sum(bucket["count"] for bucket in histogram) == len(texts)
    assert all(
        bucket["count"] == sum(bucket["min"] <= size <= bucket["max"] for size in lengths) for bucket in histogram
    )
    assert report["document"]["sequences"] == [[{"trained": True, "ids": documents[5], "text": f"<bos>{texts[5]}"}]]
    output = invoke_command(tok, "inspect", output_directory, "--document=-1").stdout
    assert f"{len(texts)} documents, {sum(lengths):,} tokens" in output and "###" in output
    assert output.endswith("trained | <bos>last\\x1b[2J\\n\ntrained | line\n")
    result = invoke_command(tok, "inspect", output_directory, "--document", len(texts))
    assert result.exit_code == 2 and f"between 0 and {len(texts) - 1}" in result.stderr
