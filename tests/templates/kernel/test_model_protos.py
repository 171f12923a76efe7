"""Generated SentencePiece models, against `sentencepiece`."""

import random

import pytest
from sentencepiece import SentencePieceProcessor

from support import generators
from support.assertions import decode_incrementally, derive_per_isa
from tokc.source import Source


@pytest.mark.parametrize("seed", generators.get_seeds(120))
def test_generated_model(build_tokenizer, seed):
    rng = random.Random(seed)
    proto = generators.generate_model_proto(rng)
    tok, reference = build_tokenizer(Source("sentencepiece", proto)), SentencePieceProcessor(model_proto=proto)
    texts = [generators.generate_text(rng) for _ in range(60)]
    for text in [*texts, "".join(rng.choices(texts, k=1500))]:
        expected, actual = reference.encode_as_offset_mapping(text), tok.encode_full(text)
        assert (actual.ids, actual.offsets, actual.tokens) == (
            expected["ids"],
            expected["offsets"],
            expected["pieces"],
        ), text
        for variant in derive_per_isa(tok):
            assert variant.encode(text) == expected["ids"], (variant.isa, text)
        assert tok.encode(text, max_length=9) == expected["ids"][:9]
    assert tok.encode_batch(texts).tolist() == reference.encode(texts)
    for _ in range(60):
        ids = rng.choices(range(reference.vocab_size()), k=rng.randrange(10))
        assert tok.decode(ids) == decode_incrementally(tok, ids) == reference.decode(ids), ids
    with pytest.raises(IndexError, match="index 1"):
        tok.decode([0, reference.vocab_size()])


def test_template_is_added_on_request(build_tokenizer):
    proto = generators.generate_model_proto(random.Random(0))
    reference = SentencePieceProcessor(model_proto=proto)
    tok = build_tokenizer(Source("sentencepiece", proto, add_bos=True, add_eos=True))
    assert tok.encode("ab c") == reference.encode("ab c", add_bos=True, add_eos=True)
    assert tok.encode("ab c", add_special_tokens=False) == reference.encode("ab c")
