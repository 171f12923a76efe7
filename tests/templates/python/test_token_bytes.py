"""`id_to_bytes` and `get_vocab_bytes`."""

import json
import random

import llguidance
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models

from support import hub
from support.byte_models import BYTE_MODELS, build_byte_model


@pytest.mark.parametrize("name", hub.MODELS)
def test_token_bytes_equal_the_references_incremental_decoding(build_tokenizer, name):
    tok, reference = hub.load_with_reference(build_tokenizer, name)
    vocab_bytes, first_id = tok.get_vocab_bytes(), tok.encode("a", add_special_tokens=False)[-1]
    assert len(vocab_bytes) == tok.max_token_id + 1
    prefix = reference.decode([first_id])
    texts = reference.decode_batch([[first_id, token_id] for token_id in range(len(vocab_bytes))])
    assert [prefix + token.decode(errors="replace") for token in vocab_bytes] == texts
    assert vocab_bytes == [*map(tok.id_to_bytes, range(len(vocab_bytes)))]


@pytest.mark.parametrize("kind", BYTE_MODELS)
def test_token_bytes_keep_spaces_and_partial_characters(build_tokenizer, kind):
    tok = build_byte_model(build_tokenizer, kind)
    ids = tok.encode("b a🦑 a")
    assert [*map(tok.id_to_bytes, ids[-6:])] == [b" a", b"\xf0", b"\x9f", b"\xa6", b"\x91", b" a"]
    assert tok.decode(ids) == "b a🦑 a"
    assert tok.id_to_bytes(tok.token_to_id("</s>")) == b""


def test_end_of_word_suffix_is_a_space(build_tokenizer):
    reference = Tokenizer(models.WordLevel({"a</w>": 0, "b": 1, "c": 3}, "b"))
    reference.decoder = decoders.BPEDecoder()
    assert build_tokenizer(reference).get_vocab_bytes() == [b"a ", b"b", b"", b"c"]


def test_special_and_unknown_ids(gpt2):
    assert gpt2.id_to_bytes(np.int64(50256)) == gpt2.id_to_bytes(60000) == b""
    assert gpt2.id_to_bytes(50256, skip_special_tokens=False) == gpt2.get_vocab_bytes(False)[-1] == b"<|endoftext|>"


class GrammarVocabulary:
    """The interface that llguidance.TokenizerWrapper reads."""

    def __init__(self, tok, eos_token_id):
        self.tok, self.tokens = tok, tok.get_vocab_bytes()
        self.eos_token_id, self.bos_token_id = eos_token_id, None

    def __call__(self, text):
        return self.tok.encode(text, add_special_tokens=False, special="text")


@pytest.mark.parametrize("kind", ["gpt2", "byte_fallback", "sentencepiece"])
def test_grammar_engine_constrains_random_tokens_to_valid_json(build_tokenizer, gpt2, kind):
    tok = gpt2 if kind == "gpt2" else build_byte_model(build_tokenizer, kind)
    eos_id = tok.token_to_id("<|endoftext|>" if kind == "gpt2" else "</s>")
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(GrammarVocabulary(tok, eos_id)))
    grammar = '%llguidance {"no_forcing": true}\nstart: /\\["a a[ abé東]{6}", [1-9][0-9]\\]/'
    rng = random.Random(0)
    for _ in range(10):
        matcher, ids = llguidance.LLMatcher(tokenizer, grammar), []
        while not matcher.is_stopped():
            allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8).nonzero()[0]
            ids.append(int(rng.choice(allowed)))
            assert matcher.consume_token(ids[-1])
        assert not matcher.is_error(), matcher.get_error()
        text, number = json.loads(tok.decode(ids))
        assert text.startswith("a a") and len(text) == 9 and 10 <= number < 100
