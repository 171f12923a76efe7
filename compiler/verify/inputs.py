"""Edge-case texts for comparing tokenizers."""

import json
import random
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import batched, chain

from tokc.compiler.verify.calls import Call
from tokc.compiler.verify.references import Reference

_CODE_POINTS_PER_TEXT = 128


@cache
def load_edge_case_texts() -> tuple[str, ...]:
    """The built-in cases: whitespace runs, contractions, combining marks, partial added tokens and more."""
    lines = files(__package__).joinpath("edge_cases.jsonl").read_bytes().splitlines()
    return tuple(json.loads(line)["text"] for line in lines)


def generate_edge_case_texts(reference: Reference, splice_count: int, seed: int) -> list[str]:
    """The built-in cases, some of the model's special tokens in context, some of its words, and splices of all three.

    A model with no unknown token may be able to encode nothing but its own words.
    """
    rng = random.Random(seed)
    special_tokens = rng.sample(reference.special_tokens, min(len(reference.special_tokens), 16))
    texts = [*load_edge_case_texts(), *chain.from_iterable(map(embed_in_contexts, special_tokens))]
    words = [decode_token(reference, token_id) for token_id in rng.choices(reference.ids, k=200)]
    return texts + words[:64] + [_splice_texts(texts, words + special_tokens, rng) for _ in range(splice_count)]


def embed_in_contexts(token: str) -> list[str]:
    return [
        token,
        f"a{token}b {token}  {token}{token}\n\t{token} é{token}_",
        f" {token[:-1]} {token[1:]}{token.upper()}",
    ]


def decode_token(reference: Reference, token_id: int) -> str:
    """The token's text, or an empty string if the reference cannot decode it."""
    result = reference.get_result(Call("decode", [token_id])) or {}
    return str(result.get("decoded_with_special", result.get("decoded", "")))


def _splice_texts(texts: list[str], words: list[str], rng: random.Random) -> str:
    """Concatenates random substrings of `texts`, random characters and `words`."""
    # A prefix of random length shifts the rest to every lane of a vector register.
    parts = ["x" * rng.randrange(130) * rng.randrange(2)]
    for text in rng.choices(texts, k=rng.randrange(1, 12)):
        start = rng.randrange(len(text) + 1)
        parts.append(text[start : start + rng.randrange(1, 24)])
        random_value = rng.random()
        if random_value < 0.1:
            parts.append(chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)])))
        elif random_value < 0.4:
            parts.append(rng.choice(words) * rng.choice([1, 1, 1, 2, 9]))
    return "".join(parts)


def generate_code_point_texts(step: int = 1) -> Iterator[str]:
    """Every `step`-th code point, between letters, after a space, and beside a digit, a period and a newline."""
    chars = map(chr, chain(range(0, 0xD800, step), range(0xE000, 0x110000, step)))
    for batch in batched(chars, _CODE_POINTS_PER_TEXT, strict=False):
        yield "".join(f"a{char}B {char}1{char}.{char}\n" for char in batch)
