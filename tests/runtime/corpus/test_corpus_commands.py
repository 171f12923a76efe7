"""`tokc encode`, `count`, `tokenize` and `decode`."""

import json
import os
import pty
import subprocess
import sys
from codecs import BOM_UTF8

import pytest
from tokenizers import Tokenizer, processors

from support.corpus import (  # noqa: F401
    compiled_tokenizer,
    compress,
    convert_to_lists,
    encode_reference,
    format_jsonl,
    generate_documents,
    generic_tokenizer,
    invoke_command,
    train_reference_json,
    write_file,
)
from tokc.corpus import Shards
from tokc.source import ModelConfig, Source

TEXTS = generate_documents(50)


def run_tokc(*arguments, input=b""):
    result = subprocess.run([sys.executable, "-m", "tokc", *arguments], input=input, capture_output=True, timeout=120)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def test_encode_from_standard_input(compiled_tok, tmp_path):
    options = ["--field=body", "--no-template", "--separator=<eos>", "--special=match", "--shard-size=4K", "--progress"]
    data = compress(format_jsonl(TEXTS, "body"), ".gz")
    status, output, progress = run_tokc("encode", compiled_tok.name, "-", "--out", tmp_path, *options, input=data)
    expected = encode_reference(TEXTS, template=False, match=True, separator=1)
    assert status == 0 and "B/s" in progress
    assert output.startswith(
        f"50 documents, {sum(map(len, expected)):,} tokens, {len(Shards(tmp_path).prefixes)} shards"
    )
    assert convert_to_lists(Shards(tmp_path)) == expected


def test_count_stops_at_a_bad_record_or_lists_it(compiled_tok, tmp_path):
    path = write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS) + b'{"\\u001b[2J": 1}\n')
    status, output, error = run_tokc("count", compiled_tok.name, path)
    assert (status, output) == (1, "") and error.startswith(f"Error: {path}, line 51: no field 'text'")
    status, output, error = run_tokc("count", compiled_tok.name, path, "--skip-bad", "--json")
    counts = {"documents": 50, "tokens": sum(map(len, encode_reference(TEXTS)))}
    assert json.loads(output) == {**counts, "skipped": 1, "files": {str(path): counts}}
    assert status == 0 and error.startswith(f"skipped {path}:51: ") and "\x1b" not in error
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("command", ["count", "encode"])
def test_a_job_fails_when_every_record_is_bad(tok, tmp_path, command):
    path = write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS, "body"))
    output_options = ["--out", tmp_path / "out"] if command == "encode" else []
    result = invoke_command(tok, command, "name", path, "--skip-bad", *output_options)
    assert result.exit_code == 1 and "every record was skipped (50)" in result.stderr
    assert f"{path}:1: no field 'text'" in result.stderr


@pytest.mark.parametrize("repeat_count", [1, 20_000])
def test_blank_lines_are_counted(tok, tmp_path, repeat_count):
    path = write_file(tmp_path / "a.txt", b"the\n\n \t\r\nfox\n\n" * repeat_count)
    result = invoke_command(tok, "count", "name", path, "--lines", "--json")
    assert json.loads(result.stdout).items() >= {"documents": 2 * repeat_count, "blank_lines": 3 * repeat_count}.items()
    result = invoke_command(tok, "encode", "name", path, "--lines", "--out", tmp_path / "out")
    assert f"{3 * repeat_count:,} blank lines skipped" in result.stdout
    assert Shards(tmp_path / "out").manifest["blank_lines"] == 3 * repeat_count


def test_an_ordinary_token_is_a_separator_only_by_id(tok, tmp_path):
    path, token_id = write_file(tmp_path / "a.jsonl", format_jsonl(["fox"])), tok.token_to_id("}")
    arguments = ["encode", "name", path, "--out", tmp_path / "out"]
    result = invoke_command(tok, *arguments, "--separator", "}")
    assert result.exit_code == 1 and f"--separator-id {token_id}" in result.stderr
    assert invoke_command(tok, *arguments, "--separator-id", token_id).exit_code == 0
    assert Shards(tmp_path / "out")[0][-1] == token_id


@pytest.mark.parametrize("options", [[], ["--json"], ["--no-template"], ["--special=text"]])
@pytest.mark.parametrize("text", ["", "naïve 東京\r\n\n", "a <eos> b\x1b[31m\x00"])
def test_decode_reverses_tokenize(tok, text, options):
    result = invoke_command(tok, "tokenize", "name", *options, input=BOM_UTF8 + text.encode())
    assert ("CRLF" in result.stderr) == ("\r" in text)
    ids = result.stdout
    (expected,) = encode_reference(
        [text], template="--no-template" not in options, match="--special=text" not in options
    )
    assert (json.loads(ids)["ids"] if "--json" in options else list(map(int, ids.split()))) == expected
    assert invoke_command(tok, "decode", "name", input=ids).stdout_bytes == text.encode()


@pytest.mark.parametrize("options", [[], ["--special=match"]])
def test_tokenize_uses_the_model_default_for_special(build_tokenizer, options):
    config = ModelConfig(default_special="text")
    tokenizer = build_tokenizer(Source("tokenizers", train_reference_json().encode(), config=config))
    result = invoke_command(tokenizer, "tokenize", "name", "a <eos>", *options)
    assert [[*map(int, result.stdout.split())]] == encode_reference(["a <eos>"], match=bool(options))


def test_decode_omits_the_template_or_special_tokens_on_request(build_tokenizer):
    reference = Tokenizer.from_str(train_reference_json())
    reference.post_processor = processors.TemplateProcessing(
        "<bos> $A <eos>", special_tokens=[("<bos>", 0), ("<eos>", 1)]
    )
    tok, ids = build_tokenizer(reference), reference.encode("a<eos>b").ids
    for options, expected in [([], "a<eos>b"), (["--skip-special"], "ab"), (["--keep-special"], "<bos>a<eos>b<eos>")]:
        assert invoke_command(tok, "decode", "name", *ids, *options).stdout == expected
    assert invoke_command(tok, "decode", "name", json.dumps(ids[1:])).stdout == "a<eos>b<eos>"


@pytest.mark.parametrize(
    ("command", "input", "message"),
    [
        (["decode", "name", "5", "-100"], None, "item 2, '-100', is not a token id"),
        (["decode", "name"], b"5 6\n1.5", "item 3, '1.5', is not a token id"),
        (["decode", "name", "99999"], None, "has no token with id 99999"),
        (["decode", "name"], b'{"tokens": []}', "not a JSON object with 'ids'"),
        (["tokenize", "name"], b"a\n\xff", "standard input, line 2: invalid UTF-8"),
        (["tokenize", "name", "<eos>", "--special=error"], None, "<eos>"),
    ],
)
def test_tokenize_and_decode_report_invalid_input(tok, command, input, message):
    result = invoke_command(tok, *command, input=input)
    assert (result.exit_code, result.stdout) == (1, "") and message in result.stderr


def test_a_terminal_gets_a_table_of_tokens_and_no_control_characters(compiled_tok):
    def run_on_terminal(*arguments):
        controller, terminal = pty.openpty()
        with open(controller, "rb", buffering=0) as controller_file, open(terminal, "wb") as stdout:
            subprocess.run([sys.executable, "-m", "tokc", *map(str, arguments)], stdout=stdout, check=True)
            os.write(terminal, b"\0")
            output = b""
            while not output.endswith(b"\0"):
                output += controller_file.read(4096)
        return output[:-1].decode()

    text = "the fox\x1b[2J"
    (ids,) = encode_reference([text])
    table = run_on_terminal("tokenize", compiled_tok.name, text)
    assert [int(line.split()[0]) for line in table.splitlines()[1:-1]] == ids
    assert "' fox'" in table and "\x1b[2J" not in table
    assert run_on_terminal("decode", compiled_tok.name, *ids) == "the fox\\x1b[2J\r\n"
