"""The drop-in classes compared with transformers, tiktoken and sentencepiece, on one thread.

Each job's inputs are partitioned into rounds, so that no text is timed twice. In each round the original and the
drop-in process the same texts, and their results are compared. The first round warms both up; the figure is the median
of the others. tiktoken gets the ranks of a byte-level model, because its own are not on the hub.
"""

import os
import statistics
import time
from dataclasses import dataclass
from typing import Any

# Read by the libraries as they load.
os.environ |= {"TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import click
import harness
import numpy as np
import sentencepiece
import tiktoken
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

import tokc.hf
import tokc.sentencepiece
import tokc.tiktoken
from tokc.compiler.frontend.loading.documents import split_texts
from tokc.compiler.frontend.loading.encodings import KNOWN_ENCODINGS

ROUND_COUNT = 6
PAIR_COUNT = 200
PASSAGE_LENGTH = 512
QUERY_LENGTH = 48


@dataclass(frozen=True)
class Job:
    name: str
    call: Any
    inputs: list


def convert_to_lists(result):
    """Arrays and mappings as lists, for comparison."""
    if hasattr(result, "keys"):
        return {key: np.asarray(result[key]).tolist() for key in result}
    return result


def time_calls(job, tokenizer, inputs):
    call, start = job.call, time.perf_counter()
    for item in inputs:
        call(tokenizer, item)
    return (time.perf_counter() - start) / len(inputs)


def measure_job(library, job, original, drop_in):
    if len(job.inputs) < ROUND_COUNT:
        raise click.ClickException(f"there is too little text for {ROUND_COUNT} rounds of {job.name}")
    timings = []
    for round_index in range(ROUND_COUNT):
        inputs = job.inputs[round_index::ROUND_COUNT]
        timings.append([time_calls(job, tokenizer, inputs) for tokenizer in (original, drop_in)])
        if any(
            convert_to_lists(job.call(original, item)) != convert_to_lists(job.call(drop_in, item)) for item in inputs
        ):
            raise click.ClickException(f"{library}, {job.name}: the results differ")
    original_us, tokc_us = (statistics.median(column) * 1e6 for column in zip(*timings[1:], strict=True))
    click.echo(f"{library:<14}{job.name:<26}{original_us:>12.1f}{tokc_us:>12.1f}{original_us / tokc_us:>8.1f}")
    return {
        "library": library,
        "job": job.name,
        "original_us": original_us,
        "tokc_us": tokc_us,
        "ratio": original_us / tokc_us,
    }


def make_transformers_jobs(tokenizer, passages):
    single_passages, pair_passages, query_passages = (passages[start::3] for start in range(3))
    queries = [passage[:QUERY_LENGTH] for passage in query_passages]
    groups = [
        pair_passages[start : start + PAIR_COUNT] for start in range(0, len(pair_passages) - PAIR_COUNT + 1, PAIR_COUNT)
    ]
    options = {"padding": True, "truncation": True, "return_tensors": "np"}
    pairs = [([group[0][-QUERY_LENGTH:]] * PAIR_COUNT, group) for group in groups]
    return [
        Job(f"{PAIR_COUNT} padded pairs to NumPy", lambda t, pair: t(*pair, **options), pairs),
        Job("one passage", lambda t, text: t(text), single_passages),
        Job("one short query", lambda t, text: t(text), queries),
        Job(
            f"batch_decode of {PAIR_COUNT}",
            lambda t, rows: t.batch_decode(rows, skip_special_tokens=True),
            [tokenizer(group)["input_ids"] for group in groups],
        ),
    ]


def make_tiktoken_definition(model):
    byte_by_char = {char: byte for byte, char in bytes_to_unicode().items()}
    reference = Tokenizer.from_file(str(model.path))
    special_tokens = {token.content: id for id, token in reference.get_added_tokens_decoder().items()}
    ranks = {
        bytes(map(byte_by_char.get, token)): id
        for token, id in reference.get_vocab().items()
        if token not in special_tokens
    }
    return {
        "mergeable_ranks": ranks,
        "special_tokens": special_tokens,
        "pat_str": KNOWN_ENCODINGS["cl100k_base"].pattern,
    }


@click.command(help=__doc__)
@click.option("--transformers", "name", default="cross-encoder/ms-marco-MiniLM-L6-v2", show_default=True)
@harness.make_model_option("--tiktoken", "tiktoken_model", default="openai-community/gpt2")
@harness.make_model_option("--sentencepiece", "sentencepiece_model", default="google-t5/t5-small:spiece.model")
@harness.texts_option
@click.option("--characters", default=8_000_000, show_default=True, help="How much of the text to use.")
@harness.json_option
def main(name, tiktoken_model, sentencepiece_model, corpora, characters, output):
    os.environ["XDG_DATA_HOME"] = str(harness.CACHE_DIRECTORY / "drop-in")  # The drop-ins compile here.
    documents = harness.truncate_texts([document for corpus in corpora for document in corpus.documents], characters)
    passages = [text for text in split_texts(documents, PASSAGE_LENGTH) if len(text) == PASSAGE_LENGTH]
    click.echo(f"{'library':<14}{'job':<26}{'original µs':>12}{'tokc µs':>12}{'ratio':>8}")

    tokenizer = AutoTokenizer.from_pretrained(name)
    wrapped = tokc.hf.wrap(tokenizer)
    rows = [measure_job("transformers", job, tokenizer, wrapped) for job in make_transformers_jobs(tokenizer, passages)]

    definition = make_tiktoken_definition(tiktoken_model)
    ordinary_passages = [text for text in passages if not any(token in text for token in definition["special_tokens"])]
    encodings = [library.Encoding(tiktoken_model.name, **definition) for library in (tiktoken, tokc.tiktoken)]
    rows.append(
        measure_job("tiktoken", Job("one passage", lambda e, text: e.encode(text), ordinary_passages), *encodings)
    )

    processors = [
        library.SentencePieceProcessor(str(sentencepiece_model.path)) for library in (sentencepiece, tokc.sentencepiece)
    ]
    rows.append(measure_job("sentencepiece", Job("one passage", lambda p, text: p.encode(text), passages), *processors))
    harness.write_rows(output, rows)


if __name__ == "__main__":
    main()
