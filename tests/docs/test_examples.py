"""The programs in examples/."""

import json
import runpy
import subprocess
import sys

import pytest
import tokenizers

from support.paths import EXAMPLE, ROOT
from tokc.compiler.frontend.loading import load_source

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def load_example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


@pytest.fixture(scope="module")
def reference():
    return tokenizers.Tokenizer.from_file(str(EXAMPLE))


@pytest.fixture(scope="module")
def tokenizer(load_compiled):
    return load_compiled(EXAMPLE, "example")


@pytest.mark.slow
def test_demo(reference):
    output = run_example("demo")
    assert str(reference.encode(load_example("demo")["TEXT"]).ids) in output
    assert "demo agrees with tokenizers" in output
    assert "MB/s" in output


def test_rerank_input(load_compiled):
    reranker, program = load_compiled(CROSS_ENCODER, "reranker"), load_example("rerank_input")
    reference = tokenizers.Tokenizer.from_buffer(load_source(CROSS_ENCODER).data)
    reference.enable_truncation(512)
    reference.enable_padding()
    rows = reference.encode_batch([(program["QUERY"], passage) for passage in program["PASSAGES"]])
    inputs = program["build_model_inputs"](reranker, program["QUERY"], program["PASSAGES"])
    assert {key: array.tolist() for key, array in inputs.items()} == {
        "input_ids": [row.ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
        "token_type_ids": [row.type_ids for row in rows],
    }
    assert "input_ids: int64, shape (3, 512)" in run_example("rerank_input", "reranker")


def test_chunk_for_retrieval(tokenizer, reference):
    document = (ROOT / "LICENSE").read_text()
    records = [
        json.loads(line) for line in run_example("chunk_for_retrieval", "example", ROOT / "LICENSE").splitlines()
    ]
    covered_length = 0
    for record in records:
        assert record["start"] <= covered_length < record["end"]
        assert record["text"] == document[record["start"] : record["end"]]
        assert record["tokens"] == len(reference.encode(record["text"]).ids) <= 128
        covered_length = record["end"]
    assert len(records) > 1
    assert covered_length == len(document)


def test_safe_chat_prompt(tokenizer, reference):
    program = load_example("safe_chat_prompt")
    benign_messages = program["MESSAGES"][:1]
    joined = "".join(text for text, _ in program["generate_segments"](benign_messages))
    assert program["encode_prompt"](tokenizer, benign_messages) == reference.encode(joined).ids
    assert run_example("safe_chat_prompt", "example") == "Turns with encode: 4\nTurns with encode_segments: 3\n"


def test_streamed_output(tokenizer, reference):
    program = load_example("streamed_output")
    ids = reference.encode(program["REPLY"]).ids
    parts = list(program["stream_text"](tokenizer, [], ids))
    assert "".join(parts) == program["REPLY"]
    assert 1 < len(parts) < len(ids)
    assert run_example("streamed_output", "example") == program["PROMPT"] + program["REPLY"] + "\n"
