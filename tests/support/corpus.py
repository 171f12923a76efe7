"""A small model, seeded documents, and files that hold them, for the tests of tokc.corpus."""

import bz2
import gzip
import json
import lzma
import os
import random
import threading
from compression import zstd
from functools import cache
from itertools import accumulate, pairwise

import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import tokc
from tokc.compiler.cli import main

FORMATS = ["megatron", "npy", "parquet"]
CODEC_SUFFIXES = [".gz", ".zst", ".xz", ".bz2"]
WORDS = ["the", "quick", "fox", "naïve", "東京", "🙂", "2024-01-01", '"quoted"', "back\\slash", "{", "}", "<eos>", "\t"]
CHAT_TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ preamble }}"
    "{% for message in messages %}"
    "{% if message.role == 'system' and not loop.first %}{{ raise_exception('misplaced system message') }}{% endif %}"
    "{{ '<bos>' + message.role + '\\n' }}"
    "{% if message.role == 'assistant' %}{% generation %}{{ message.content or '' }}"
    "{% if 'tool_calls' in message %}{{ message.tool_calls | tojson }}{% endif %}<eos>{% endgeneration %}"
    "{% else %}{{ message.content }}<eos>{% endif %}{{ '\\n' }}"
    "{% endfor %}"
)


def generate_documents(count, seed=0, breaks=("\n", "\r\n", "\u2028", "\x00")):
    """Each begins with its number, so that no two can be swapped undetected."""
    rng = random.Random(seed)
    return [
        " ".join([f"{seed}.{number}", *rng.choices([*WORDS, *breaks], k=rng.choice([0, 3, 20, 150]))])
        for number in range(count)
    ]


def generate_conversations(count, seed=0):
    """Records with `messages`. Some have a system message, or tools and a call of one."""
    rng = random.Random(seed)
    texts = iter(text.replace("<eos>", "") for text in generate_documents(8 * count, seed))
    records = []
    for index in range(count):
        roles = ["system"] * rng.randint(0, 1) + ["user", "assistant"] * rng.randint(1, 3)
        records.append({"messages": [{"role": role, "content": next(texts)} for role in roles]})
        if index % 5 == 3:
            function = {"name": "find", "parameters": {f"argument_{index % 2}": {"type": "string"}}}
            records[-1]["tools"] = [{"type": "function", "function": function}]
            call = {"type": "function", "function": {"name": "find", "arguments": {"query": "東京"}}}
            records[-1]["messages"][-1]["tool_calls"] = [call]
    return records


@cache
def train_reference_json():
    reference = Tokenizer(models.BPE())
    reference.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    reference.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<bos>", "<eos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    reference.train_from_iterator([text.replace("<eos>", "") for text in generate_documents(200)], trainer)
    reference.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 0)])
    return reference.to_str()


def encode_reference(texts, *, template=True, match=False, separator=None):
    reference = Tokenizer.from_str(train_reference_json())
    reference.encode_special_tokens = not match
    rows = [reference.encode(text, add_special_tokens=template).ids for text in texts]
    return [[*row, separator] if row and separator is not None else row for row in rows]


def format_jsonl(texts, field="text"):
    lines = (json.dumps({"id": k, field: text}, ensure_ascii=k % 2 == 0) for k, text in enumerate(texts))
    return "".join(f"{line}\n" for line in lines).encode()


def format_records(records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def compress(data, suffix):
    return {".gz": gzip, ".zst": zstd, ".xz": lzma, ".bz2": bz2}[suffix].compress(data)


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def create_pipe(path, data):
    """Make a named pipe whose writer sends the first byte alone, as a slow producer would."""

    def write_data():
        with open(path, "wb") as pipe:
            pipe.write(data[:1])
            pipe.flush()
            pipe.write(data[1:])

    os.mkfifo(path)
    threading.Thread(target=write_data, daemon=True).start()
    return path


def convert_to_lists(shards):
    return [row.tolist() for row in shards]


def read_sequences(shards):
    """(ids, loss mask) for each sequence of each row."""
    return [
        (shards[index][start:stop].tolist(), shards.get_loss_mask(index)[start:stop].tolist())
        for index in range(len(shards))
        for start, stop in pairwise([0, *accumulate(shards.get_sequence_lengths(index))])
    ]


def read_tree(directory):
    return {str(path.relative_to(directory)): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(scope="module", name="tok")
def generic_tokenizer(build_tokenizer):
    return build_tokenizer(Tokenizer.from_str(train_reference_json()))


@pytest.fixture(scope="module", name="compiled_tok")
def compiled_tokenizer(load_compiled, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "corpus-tokenizer.json"
    path.write_text(train_reference_json(), encoding="utf-8")
    return load_compiled(path, "corpus")


def invoke_command(tokenizer, *arguments, input=None):
    """Run a command in this process, where every name loads `tokenizer`. An unhandled exception propagates."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokc, "load", lambda name: tokenizer)
        return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
