"""The calls that each part of a check makes."""

import random
from collections.abc import Iterable, Iterator
from itertools import batched

from tokc.compiler.verify.calls import Call
from tokc.compiler.verify.inputs import (
    decode_token,
    embed_in_contexts,
    generate_code_point_texts,
    generate_edge_case_texts,
)
from tokc.compiler.verify.references import Reference

_WORDS_PER_TEXT = 64
# The reference takes about a kilobyte for each token, so longer documents are checked in parts.
_MAX_CHARACTERS = 1 << 20


def generate_edge_case_calls(reference: Reference, splice_count: int, seed: int) -> Iterator[Call]:
    texts = generate_edge_case_texts(reference, splice_count, seed)
    # One long text spans several of the kernel's blocks.
    for text in [*texts, "".join(texts[-300:])]:
        yield from _generate_round_trip(reference, text)
        if len(text) < 200:
            yield Call("encode_with_template", text)
            if reference.supports_pairs:
                yield Call("pair", text)
    rng = random.Random(seed)
    for ids in (reference.ids, reference.ids[:600]):  # Byte and control tokens are mostly among the first.
        for _ in range(splice_count // 2):
            yield Call("decode", rng.choices(ids, k=rng.randrange(12)))


def generate_code_point_calls(step: int) -> Iterator[Call]:
    return (Call("encode", text) for text in generate_code_point_texts(step))


def generate_vocabulary_calls(reference: Reference, step: int) -> Iterator[Call]:
    """Each entry decoded, and its text encoded: alone, between spaces, and joined to its neighbors."""
    for token in reference.special_tokens[::step]:
        yield from (Call("encode", text) for text in embed_in_contexts(token))
    for batch in batched(reference.ids[::step], _WORDS_PER_TEXT, strict=False):
        words = [decode_token(reference, token_id) for token_id in batch]
        yield from (Call("decode", ids) for ids in [*([token_id] for token_id in batch), list(batch)])
        yield from (Call("encode", text) for text in [*words, " ".join(words), "".join(words)])


def generate_document_calls(reference: Reference, documents: Iterable[str]) -> Iterator[Call]:
    for document in documents:
        for start in range(0, len(document), _MAX_CHARACTERS):
            yield from _generate_round_trip(reference, document[start : start + _MAX_CHARACTERS])


def _generate_round_trip(reference: Reference, text: str) -> Iterator[Call]:
    yield Call("encode", text)
    if result := reference.get_result(Call("encode_with_template", text)):
        yield Call("decode", result["ids"])
