"""The baked first-level table, with and without a profile."""

import random

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from support.assertions import derive_per_isa
from support.model_kinds import MODEL_KINDS, get_training_texts, load_tokenizer
from tokc.compiler.analysis.plan import make_plan
from tokc.compiler.c_layout import C
from tokc.compiler.codegen.image import build_image
from tokc.compiler.frontend.loading.profile import normalize_documents
from tokc.compiler.frontend.readers import read_spec
from tokc.source import Source


def generate_documents(seed):
    rng = random.Random(seed)
    words = sorted({word for text in get_training_texts() for word in text.split() if word.isascii()})
    words += [first[:4] + second[:4] for first, second in zip(words, reversed(words), strict=True)]
    return [" ".join(rng.choices(words, k=400)) for _ in range(12)]


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_kernel_lookups_find_the_baked_entries(generic_build, kind):
    spec = read_spec(MODEL_KINDS[kind]())
    plan = make_plan(spec)
    image = build_image(spec, plan)
    slots = image.model["vocabulary_table"]["slots"].view(np.uint32).reshape(-1, 4)
    assert (slots[:, 3] != 0).sum() >= 0.95 * len(plan.baked_fragments) > 50

    # Only the table can give this id.
    sentinel_id = len(spec.vocabulary.tokens) - 1
    slots[:, 3] = np.where(slots[:, 3], slots[:, 3] & ~np.uint32(C.NO_ID) | sentinel_id, 0)
    words = [
        key.decode() for key in plan.baked_fragments if key[:1] == b" " and key[1:].islower() and key[1:].isalpha()
    ]
    for tok in derive_per_isa(generic_build.load(image)):
        assert tok.encode("0" + "".join(words)).count(sentinel_id) >= 0.9 * len(words) > 10


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_profile_changes_neither_ids_nor_the_fingerprint(build_tokenizer, generic_build, kind):
    source, expected = MODEL_KINDS[kind](), load_tokenizer(build_tokenizer, kind)
    spec = read_spec(source)
    plan = make_plan(spec, profile=normalize_documents(source, generate_documents(1)))
    assert sum(len(ids) > 1 for ids in plan.baked_fragments.values()) > 30
    documents = generate_documents(1) + generate_documents(2)
    for tok in derive_per_isa(generic_build.load(build_image(spec, plan))):
        assert tok.fingerprint == expected.fingerprint
        # Offsets take the slow path, which does not read the table.
        encodings = [expected.encode_full(document) for document in documents]
        assert all(encoding.offsets for encoding in encodings)
        assert [tok.encode(document) for document in documents] == [encoding.ids for encoding in encodings]


def test_a_profile_keeps_only_fragments_of_several_distinct_documents():
    spec = read_spec(MODEL_KINDS["byte_level"]())
    documents = ["a zqcommon zqrare zqrare zqrare", "b zqcommon zqrare", "c zqcommon", *["d zqcopied"] * 5]
    fragments = make_plan(spec, profile=documents).baked_fragments
    assert [key for key in fragments if b"zq" in key] == [b" zqcommon"]


def test_a_fragment_that_continues_a_pre_token_is_baked_with_no_prefix(build_tokenizer):
    pieces = ["<unk>", "▁", "a", "b", ",", "▁a", "▁b", "▁,", "ab", "▁ab"]
    reference = Tokenizer(models.Unigram([(piece, -1 - index / 7) for index, piece in enumerate(pieces)], 0))
    reference.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    plan = make_plan(read_spec(Source("tokenizers", reference.to_str().encode())))
    assert plan.prefixes_only_pre_token_starts
    assert plan.baked_fragments[b","] == (pieces.index(","),)
    assert plan.baked_fragments[b" ,"] == (pieces.index("▁,"),)
    tok, rng = build_tokenizer(reference), random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("ab, ▁\n", k=rng.randrange(12)))
        assert tok.encode(text) == reference.encode(text).ids


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_ids_are_the_same_after_text_that_misses_the_table(build_tokenizer, kind):
    """300,000 fragments that miss the table exceed SAMPLED_FRAGMENTS in probe.h, so the next ones bypass it."""
    tok, rng = load_tokenizer(build_tokenizer, kind), random.Random(0)
    documents = generate_documents(1)
    expected = [tok.encode(document) for document in documents]
    words = ["".join(rng.choices("jkqvxz", k=7)) for _ in range(50_000)]
    tok.count(" ".join(words * 6), threads=1)
    assert [tok.encode(document) for document in documents] == expected
