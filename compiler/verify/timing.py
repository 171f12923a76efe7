"""Times a compiled tokenizer and its reference, on text that is in neither one's cache."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.documents import split_texts
from tokc.compiler.verify.references import Reference

if TYPE_CHECKING:
    from tokc.api import Tokenizer

PASSAGE_CHARACTERS = 2000
QUERY_CHARACTERS = 60
MAX_CHARACTERS = 16_000_000
_SUBSET_COUNT = 4


@dataclass(frozen=True)
class Timing:
    job: str
    bytes: int
    seconds: float
    reference_seconds: float


def load_default_documents() -> list[str]:
    """English prose with some code, which every Python has."""
    from pydoc_data.topics import topics

    # Topics repeat whole sections of one another, which would inflate the cache hit rate.
    return ["\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))]


def time_against_reference(tokenizer: Tokenizer, reference: Reference, documents: list[str]) -> list[Timing]:
    """Each encoding job has its own quarter of the text. The remaining quarter warms up both tokenizers."""
    width = max(1, min(PASSAGE_CHARACTERS, sum(map(len, documents)) // _SUBSET_COUNT))
    passages = split_texts(documents, width)[: MAX_CHARACTERS // PASSAGE_CHARACTERS]
    if len(passages) < _SUBSET_COUNT:
        raise CompileError("there is too little text to time")
    warm_up, passage_texts, query_texts, batch_texts = (
        passages[index::_SUBSET_COUNT] for index in range(_SUBSET_COUNT)
    )
    encode = partial(tokenizer.encode, add_special_tokens=False, special="match")
    encode_batch = partial(tokenizer.encode_batch, add_special_tokens=False, special="match")
    for call in (encode_batch, reference.encode_batch):
        call(warm_up)
    rows = [encode(text) for text in warm_up]

    def time_job(
        job: str,
        texts: list[str],
        inputs: list[Any],
        compiled_call: Callable[..., Any],
        reference_call: Callable[..., Any],
    ) -> Timing:
        return Timing(
            job,
            sum(len(text.encode()) for text in texts),
            _time_calls(compiled_call, inputs),
            _time_calls(reference_call, inputs),
        )

    timings = [
        time_job("encode passages", passage_texts, passage_texts, encode, reference.encode),
        time_job("encode queries", query_texts, split_texts(query_texts, QUERY_CHARACTERS), encode, reference.encode),
        time_job("encode a batch", batch_texts, [batch_texts], encode_batch, reference.encode_batch),
        time_job("decode passages", warm_up, rows, tokenizer.decode, reference.decode),
    ]
    if mismatch_count := sum(encode(text) != reference.encode(text) for text in passages):
        raise CompileError(f"the ids differ on {mismatch_count} of {len(passages)} passages; `tokc verify` shows where")
    return timings


def format_timings(timings: list[Timing], compiled_label: str, reference_label: str) -> str:
    lines = [f"{'':16}{'text':>9}{compiled_label:>18}{reference_label:>22}{'ratio':>9}"]
    for timing in timings:
        megabytes = timing.bytes / 1e6
        lines.append(
            f"{timing.job:16}{megabytes:6.2f} MB{megabytes / timing.seconds:13.1f} MB/s"
            f"{megabytes / timing.reference_seconds:17.1f} MB/s{timing.reference_seconds / timing.seconds:8.1f}x"
        )
    return "\n".join([*lines, "Every passage has the same ids in both."])


def _time_calls(call: Callable[..., Any], inputs: list[Any]) -> float:
    start = time.perf_counter()
    for argument in inputs:
        call(argument)
    return time.perf_counter() - start
