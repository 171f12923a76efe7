"""Real models on the edge-case texts."""

import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor

from support import hub
from support.assertions import decode_incrementally, derive_per_isa, get_fields
from tokc.compiler.verify.inputs import load_edge_case_texts
from tokc.source import Source

pytestmark = pytest.mark.network


@pytest.mark.parametrize("name", hub.MODELS)
def test_edge_case_texts(build_tokenizer, name):
    tok, reference = hub.load_with_reference(build_tokenizer, name)
    for text in [*load_edge_case_texts(), "".join(load_edge_case_texts())]:
        expected = reference.encode(text)
        for variant in derive_per_isa(tok):
            assert (
                variant.encode(text)
                == variant.encode(text.encode())
                == variant.encode_array(text).tolist()
                == expected.ids
            ), text
        assert get_fields(tok.encode_full(text)) == get_fields(expected), text
        assert tok.count(text) == len(expected)
        assert tok.decode(expected.ids) == decode_incrementally(tok, expected.ids) == reference.decode(expected.ids)


@pytest.mark.parametrize("name", hub.MODELS)
def test_smallest_cache_gives_the_same_ids(build_tokenizer, name):
    tok, reference = hub.load_with_reference(build_tokenizer, name)
    small, rng = tok.derive(cache_bytes=65536), random.Random(0)
    text = " ".join("".join(rng.choices("etaoinéж中", k=rng.choice([2, 5, 9, 30]))) for _ in range(8000))
    expected = reference.encode(text)
    for _ in range(2):
        assert small.encode(text) == expected.ids
        assert small.encode_full(text).offsets == expected.offsets
        assert small.decode(expected.ids) == reference.decode(expected.ids)


@pytest.mark.parametrize("start", ["\x01", "a</s>\x01\x02", 150 * hub.PROSE + "</s>\x01"], ids=len)
def test_shifted_offsets_persist_to_the_end_of_a_long_text(build_tokenizer, start):
    tok, reference = hub.load_with_reference(build_tokenizer, "t5")
    text = start + 300 * hub.PROSE
    expected = reference.encode(text)
    assert get_fields(tok.encode_full(text)) == get_fields(expected)
    assert tok.encode_full(text, max_length=5000).offsets[:-1] == expected.offsets[:4999]


def test_sentencepiece_ties_follow_the_cumulative_score(build_tokenizer):
    path = hf_hub_download(hub.MODELS["t5"], "spiece.model")
    tok, reference = build_tokenizer(Source("sentencepiece", Path(path).read_bytes())), SentencePieceProcessor(path)
    assert tok.encode("77777") != tok.encode("a 77777")[-3:]
    for text in [*load_edge_case_texts(), "77777", "a 77777", 2000 * hub.PROSE]:
        assert tok.encode(text) == reference.encode(text)
