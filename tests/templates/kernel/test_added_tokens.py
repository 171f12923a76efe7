"""Texts in which added tokens repeat and are prefixes of each other."""

import random

from tokenizers import Tokenizer

from support.assertions import derive_per_isa
from support.model_kinds import create_byte_level


def test_a_repeated_token_is_still_the_longest_match(build_tokenizer):
    tokens = ["<|ab", "<|ab|>", "<|ab|>\n", "<|ab|>\n\n<", "<|ba|>", "<|", "<|😀|>", "ab|"]
    reference = Tokenizer.from_str(create_byte_level().data.decode())
    reference.add_tokens(tokens)
    rng = random.Random(0)
    for tok in derive_per_isa(build_tokenizer(reference)):
        for _ in range(300):
            text = "".join(rng.choices([*tokens, *"<|>ab\n 😀"], k=rng.randrange(40)))
            assert tok.encode(text) == reference.encode(text).ids
