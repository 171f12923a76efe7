"""Files, directories and hub names, and the errors when they cannot be read."""

import codecs
import gzip
import hashlib
import io
import json
import os
import re
import string
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
import sentencepiece
from click.testing import CliRunner
from sentencepiece import sentencepiece_model_pb2

from support.paths import EXAMPLE
from tokc.compiler.cli import main
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading import files, load_source


@pytest.fixture(scope="module")
def model_bytes():
    buffer = io.BytesIO()
    sentences = iter(["the quick brown fox", "jumps over the lazy dog"] * 5)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=buffer, vocab_size=30, minloglevel=2
    )
    return buffer.getvalue()


@pytest.fixture
def model_directory(tmp_path, model_bytes):
    model_directory = tmp_path / "My Model-1.5"
    model_directory.mkdir()
    (model_directory / "tokenizer.json").write_bytes(EXAMPLE.read_bytes())
    (model_directory / "spiece.model").write_bytes(model_bytes)
    return model_directory


def test_tokenizer_json_takes_precedence_in_a_directory(model_directory):
    source = load_source(model_directory)
    assert (source.format, source.data) == ("tokenizers", EXAMPLE.read_bytes())
    assert source.info["source_file"] == "tokenizer.json"
    assert source.info["source_sha256"] == hashlib.sha256(source.data).hexdigest()
    assert source.info["default_name"] == "my_model_1_5"
    assert str(model_directory.parent) not in json.dumps(source.info)


def test_sentencepiece_model_is_read_without_a_tokenizer_json(model_directory, model_bytes):
    (model_directory / "tokenizer.json").unlink()
    source = load_source(str(model_directory), add_bos=True)
    assert (source.format, source.data, source.add_bos, source.add_eos) == ("sentencepiece", model_bytes, True, False)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("Llama-3.1/tokenizer.json", "llama_3_1"),
        ("Pixtral/tekken.json", "pixtral"),
        ("models/gpt2.v2.json", "gpt2_v2"),
        ("models--org--Tiny-LM/snapshots/0123abcd/tokenizer.json", "tiny_lm"),
        ('"; *\n模型/tokenizer.json', "tokenizer"),
    ],
)
def test_default_names(tmp_path, path, name):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_bytes(EXAMPLE.read_bytes())
    assert load_source(tmp_path / path).info["default_name"] == name


def test_file_with_bom_and_crlf(tmp_path):
    text = json.dumps(json.loads(EXAMPLE.read_bytes()), indent=1)
    (tmp_path / "saved").write_bytes(codecs.BOM_UTF8 + f"\n{text}\n\n".replace("\n", "\r\n").encode())
    assert json.loads(load_source(tmp_path / "saved").data.decode()) == json.loads(text)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b"", "empty"),
        ("a.json", b'{"model":\n {"vocab": {"a', "invalid JSON at line 2, column 13"),
        ("a.json", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        ("a.model", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        ("a.json", b"\n<!DOCTYPE html><html>", "web page"),
        ("a.json", '{"model": {}}'.encode("utf-16"), "not UTF-8"),
        ("a.json", b'{"hidden_size": 768}', "not a tokenizer"),
        ("a.json", b'{"model": {}, "model": {}}', "'model' occurs twice"),
        ("a.json", b"[]", "JSON object"),
        ("a.json", b'{"model": {"vocab": [["a", NaN]]}}', "NaN"),
        ("a.json", b'{"model": {"unk_id": ' + b"9" * 5000 + b"}}", "too many digits"),
        ("a.json", b'{"model": {}, "x": ' + b"[" * 40 + b"]" * 40 + b"}", "nested"),
        ("a.json", b"[" * 1_000_000, "nested"),
        ("a.model", b"\xfd7zXZ\x00\x00", "xz. Unpack"),
        ("a.gz", gzip.compress(b"{}"), "gzip. Unpack"),
        ("a.bin", b"GGUF\3\0\0\0", "GGUF file.*Pass the hub name"),
        ("a.txt", b"1 '\\x00' 1\n2 '\\x01' 1\n", "RWKV vocabulary"),
        ("a.safetensors", b'\x10\0\0\0\0\0\0\0{"a":{}}', "safetensors"),
        ("a.vocab", b"<unk>\t0\n<s>\t0\n", "Pass the .model"),
        ("merges.txt", b"#version: 0.2\na b\n", "Pass the vocab.json"),
        ("vocab.json", b'{"<pad>": 0, "a": 1}', "no merges.txt"),
        ("dict.txt", b"the, 3\nof. 2\n", "not a WordPiece vocabulary"),
        ("a.tiktoken", b"IQ== 0\n", "--pattern"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_invalid_file_is_named_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CompileError, match=message) as caught:
        load_source(tmp_path / name)
    assert name in str(caught.value)


def test_truncated_model(tmp_path, model_bytes):
    pieces = sentencepiece_model_pb2.ModelProto.FromString(model_bytes).pieces
    between_pieces = sentencepiece_model_pb2.ModelProto(pieces=pieces[:20]).ByteSize()
    for length in (between_pieces, between_pieces + 3, len(model_bytes) - 1000):
        (tmp_path / "truncated.model").write_bytes(model_bytes[:length])
        with pytest.raises(CompileError, match="truncated"):
            load_source(tmp_path / "truncated.model")


def test_size_limit(tmp_path):
    with open(tmp_path / "huge.json", "wb") as sparse:
        sparse.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(CompileError, match="limit of 256 MiB"):
        load_source(tmp_path / "huge.json")


@pytest.mark.parametrize("source", ["tokenizer.json", "./model", "a/b/c", "", Path("model")])
def test_missing_path_is_not_parsed_as_a_hub_name(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CompileError, match="no such file or directory. Pass"):
        load_source(source)


def test_empty_or_ambiguous_directory_is_refused(tmp_path):
    with pytest.raises(CompileError, match="found no tokenizer.json"):
        load_source(tmp_path)
    (tmp_path / "a.model").touch()
    (tmp_path / "b.model").touch()
    with pytest.raises(CompileError, match=r"a\.model, b\.model"):
        load_source(tmp_path)


@pytest.mark.parametrize(
    "options", [{"pattern": "gpt2"}, {"add_eos": True}, {"revision": "main"}, {"special_tokens": {"a": 1}}]
)
def test_option_that_does_not_apply_is_refused(options):
    with pytest.raises(CompileError, match="only for"):
        load_source(EXAMPLE, **options)


def test_directory_copied_from_macos(tmp_path, model_bytes):
    (tmp_path / "custom.model").write_bytes(model_bytes)
    (tmp_path / "._custom.model").write_bytes(b"\0\5\26\7")
    assert load_source(tmp_path).data == model_bytes


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_pipe_in_a_directory_is_refused_without_blocking(model_directory, name):
    (model_directory / name).unlink(missing_ok=True)
    os.mkfifo(model_directory / name)
    with pytest.raises(CompileError, match=f"{name}: not a regular file"):
        load_source(model_directory)


def test_many_normalizers_with_small_expansion_are_accepted(tmp_path):
    steps = [{"type": "Replace", "pattern": {"String": mark}, "content": f" {mark} "} for mark in string.punctuation]
    document = json.loads(EXAMPLE.read_bytes()) | {"normalizer": {"type": "Sequence", "normalizers": steps}}
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert json.loads(load_source(tmp_path / "a.json").data) == document


def test_errors_escape_terminal_control_sequences(tmp_path):
    model = {"type": "BPE", "vocab": {"a": 0}, "merges": [["a", "\x1b[2J"]]}
    (tmp_path / "a.json").write_text(json.dumps({"model": model}))
    result = CliRunner().invoke(main, ["explain", str(tmp_path / "a.json")], color=True)
    assert result.exit_code == 1 and r"\x1b[2J" in result.stderr


def test_tokens_outside_the_locale_encoding_are_escaped():
    result = CliRunner(charset="ascii").invoke(main, ["explain", str(EXAMPLE), " a"], catch_exceptions=False)
    assert r"\u0120a" in result.stdout


def test_a_step_that_cannot_be_loaded_is_named(tmp_path):
    steps = {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "nfc"}]}
    (tmp_path / "a.json").write_text(json.dumps({"model": {}, "normalizer": steps}))
    with pytest.raises(CompileError, match=r"normalizer.normalizers\[1\]: tokenizers cannot load"):
        load_source(tmp_path / "a.json")


@pytest.mark.parametrize("file_name", ["tokenizer.json", "vocab.json"])
@pytest.mark.parametrize(("token_id", "message"), [(1, "two tokens have the id 1"), (30_000_000, "the limit is")])
def test_ids_are_checked_before_a_vocabulary_is_serialized_again(tmp_path, file_name, token_id, message):
    vocab = {"a": 0, "Ġ": 1, "b": token_id}
    document = vocab if file_name == "vocab.json" else {"model": {"type": "BPE", "vocab": vocab, "merges": []}}
    (tmp_path / file_name).write_text(json.dumps(document))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    (tmp_path / "tokenizer_config.json").write_text('{"pad_token": "a"}')
    with pytest.raises(CompileError, match=message):
        load_source(tmp_path)


def test_empty_character_map_is_refused_without_a_panic(tmp_path, capfd):
    normalizer = {"type": "Precompiled", "precompiled_charsmap": ""}
    (tmp_path / "a.json").write_text(json.dumps({"model": {}, "normalizer": normalizer}))
    with pytest.raises(CompileError, match="normalizer: the character map is empty"):
        load_source(tmp_path / "a.json")
    assert not capfd.readouterr().err


def test_limits_are_checked_before_transformers_reads_a_directory(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"vocab": [["a" * 9000, 0]]}}))
    with pytest.raises(CompileError, match="model.vocab: .*limit"):
        load_source(tmp_path, transformers=True)


@pytest.mark.network
def test_hub_name():
    source = load_source("google-t5/t5-small")
    assert source.info["source"] == "google-t5/t5-small"
    assert (source.info["source_file"], source.info["default_name"]) == ("tokenizer.json", "t5_small")
    assert len(json.loads(source.data)["model"]["vocab"]) == 32100
    assert re.fullmatch("[0-9a-f]{40}", source.info["hub_commit"])


def test_subfolder(model_directory, tmp_path):
    with pytest.raises(CompileError, match="Add --subfolder with one of: My Model-1.5"):
        load_source(tmp_path)
    source = load_source(tmp_path, subfolder="My Model-1.5/")
    assert source.data == EXAMPLE.read_bytes() and source.info["default_name"].endswith("_my_model_1_5")
    for subfolder, message in [("..", "relative path"), ("/etc", "relative path"), ("absent", "no such directory")]:
        with pytest.raises(CompileError, match=message):
            load_source(tmp_path, subfolder=subfolder)


def test_subfolder_on_the_hub_reads_one_commit(tmp_path, monkeypatch):
    snapshot = tmp_path / "snapshots" / ("c" * 40)
    (snapshot / "a/b").mkdir(parents=True)
    (snapshot / "a/b/tokenizer.json").write_bytes(EXAMPLE.read_bytes())
    (snapshot / "a/b/tokenizer_config.json").write_text('{"model_max_length": 77}')
    revisions = []

    def download_file(name, file_path, revision):
        revisions.append(revision)
        if not (snapshot / file_path).exists():
            raise huggingface_hub.errors.LocalEntryNotFoundError("absent")
        return snapshot / file_path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    source = load_source("org/model", revision="v2", subfolder="a/b")
    assert (source.info["hub_commit"], source.info["default_name"]) == (snapshot.name, "model_a_b")
    assert source.config.model_max_length == 77
    assert revisions[0] == "v2" and set(revisions[1:]) == {snapshot.name}


@pytest.mark.parametrize("error", [TimeoutError("timed out"), RuntimeError("CAS service error"), ValueError()])
def test_hub_errors_have_no_traceback(monkeypatch, error):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=error))
    result = CliRunner().invoke(main, ["compile", "org/model"], catch_exceptions=False)
    assert result.exit_code == 1 and f"({str(error) or 'ValueError'})" in result.stderr


@pytest.mark.parametrize(
    ("name", "message"), [("a.Q4.gguf", "GGUF"), ("rwkv_vocab_v20230424.txt", "RWKV"), ("source.spm", "Marian")]
)
def test_directory_of_an_unsupported_format(tmp_path, name, message):
    (tmp_path / name).touch()
    with pytest.raises(CompileError, match=f"{name} is .*{message}"):
        load_source(tmp_path)


def test_format_is_named_before_the_size_limit(tmp_path):
    with open(tmp_path / "weights.gguf", "wb") as sparse:
        sparse.write(b"GGUF\3")
        sparse.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(CompileError, match="GGUF"):
        load_source(tmp_path / "weights.gguf")


def test_unreachable_hub(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(CompileError, match="Check the name and the connection"):
        load_source("google-t5/t5-small")
