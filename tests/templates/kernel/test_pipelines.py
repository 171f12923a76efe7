"""Whole generated tokenizers, against `tokenizers`."""

import json
import random

import pytest
import tokenizers

from support import generators
from support.assertions import (
    ERROR,
    FIELDS,
    PANIC,
    capture_result,
    capture_tokc_result,
    decode_incrementally,
    derive_per_isa,
    get_fields,
)
from tokc.compiler.analysis.plan import make_plan
from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.readers import read_spec
from tokc.source import Source


def load_generated_pipeline(build_tokenizer, rng, generate=generators.generate_pipeline):
    """Generates files until both the reference and tokc accept one."""
    while True:
        document = capture_result(generate, rng)
        reference = capture_result(tokenizers.Tokenizer.from_str, json.dumps(document))
        if reference in (ERROR, PANIC):
            continue
        try:
            return build_tokenizer(Source("tokenizers", json.dumps(document).encode())), reference, document
        except UnsupportedTokenizerError as error:
            assert any(
                cause in error.reason
                for cause in ("at the start of the text", "to an empty string", "to the same text")
            )


@pytest.mark.parametrize("seed", generators.get_seeds(300))
def test_generated_pipeline(build_tokenizer, seed):
    rng = random.Random(seed)
    compare_with_reference(rng, *load_generated_pipeline(build_tokenizer, rng))


@pytest.mark.parametrize("seed", generators.get_seeds(60))
def test_generated_unigram_with_pre_tokens(build_tokenizer, seed):
    rng = random.Random(f"words {seed}")
    compare_with_reference(rng, *load_generated_pipeline(build_tokenizer, rng, generators.generate_word_unigram))


@pytest.mark.parametrize("drops_spaces", [False, True])
def test_a_tie_inside_a_pre_token_is_broken_by_the_cumulative_score(build_tokenizer, drops_spaces):
    letter_pieces = [(char, -1.1 * k) for k, char in enumerate("abcdefgh", 1)]
    pieces = [("<unk>", 0.0), ("▁", -0.3), ("0", -3.3), ("00", -2.2), *letter_pieces]
    reference = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0))
    steps = [tokenizers.pre_tokenizers.WhitespaceSplit()] * drops_spaces + [tokenizers.pre_tokenizers.Metaspace()]
    reference.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
    source = Source("tokenizers", reference.to_str().encode())
    assert make_plan(read_spec(source)).score_spans_pre_token
    tok, reference, rng = build_tokenizer(source), source.load_tokenizer(), random.Random(0)
    words = ["".join(rng.choices("abcdefgh", k=rng.randrange(1, 9))) + "000" for _ in range(300)]
    assert len({tuple(reference.encode(word).tokens[-2:]) for word in words}) == 2
    for text in (*words, " ".join(words), "".join(words), "000"):
        assert tok.encode(text) == reference.encode(text).ids, text


def compare_with_reference(rng, tok, reference, document):
    contents = [token["content"] for token in document["added_tokens"]]
    texts = [generators.generate_text(rng, extra=contents) for _ in range(40)]
    per_isa = derive_per_isa(tok)
    # In a quarter of the cases, the long text spans several blocks.
    long_text, ids_by_text = "".join(rng.choices(texts, k=rng.choice([300, 300, 300, 2000]))), {}
    for text in [*texts, long_text]:
        expected = get_fields(capture_result(reference.encode, text))
        if expected == PANIC:
            continue
        assert get_fields(capture_tokc_result(rng.choice(per_isa).encode_full, text)) == expected, text
        for variant in per_isa if expected != ERROR else ():
            assert variant.encode(text) == expected["ids"], (variant.isa, text)
            ids_by_text[text] = expected["ids"]
    assert rng.choice(per_isa).encode_batch(list(ids_by_text)).tolist() == list(ids_by_text.values())
    assert rng.choice(per_isa).encode_batch([text.encode() for text in ids_by_text]).tolist() == list(
        ids_by_text.values()
    )
    if long_text in ids_by_text:
        untruncated = tok.encode(long_text, add_special_tokens=False)
        for limit in (rng.randrange(1, 40), rng.randrange(1, 400), rng.randrange(1, 2000)):
            assert tok.encode(long_text, add_special_tokens=False, max_length=limit) == untruncated[:limit], limit
    for _ in range(40):
        ids, skip = rng.choices(range(tok.max_token_id + 2), k=rng.randrange(12)), rng.random() < 0.5
        if (expected := capture_result(reference.decode, ids, skip)) != PANIC:
            assert tok.decode(ids, skip) == expected, ids
            assert decode_incrementally(tok, ids, skip_special_tokens=skip) == expected, ids
    assert tok.get_vocab() == reference.get_vocab()
    assert tok.vocab_size == len(tok.get_vocab())
    for token, id_ in reference.get_vocab().items():
        assert (tok.token_to_id(token), tok.id_to_token(id_)) == (id_, reference.id_to_token(id_))


def collect_lookups(encoding, sequences):
    by_token = [
        (encoding.token_to_word(k), encoding.token_to_chars(k), encoding.token_to_sequence(k))
        for k in range(len(encoding))
    ]
    calls = (encoding.word_to_tokens, encoding.word_to_chars, encoding.char_to_token, encoding.char_to_word)
    return by_token, [call(index, sequence) for call in calls for index in range(8) for sequence in range(sequences)]


@pytest.mark.parametrize("seed", generators.get_seeds(100))
def test_generated_options(build_tokenizer, seed):
    rng = random.Random(-seed - 1)
    tok, reference, document = load_generated_pipeline(build_tokenizer, rng)
    contents = [token["content"] for token in document["added_tokens"]]
    for _ in range(60):
        is_pretokenized, adds_special_tokens = rng.random() < 0.2, rng.random() < 0.8
        max_text_length = rng.choice([8, 30, 30, 300])
        inputs = [
            [generators.generate_text(rng, 5, contents) for _ in range(rng.randrange(6))]
            if is_pretokenized
            else generators.generate_text(rng, max_text_length, contents)
            for _ in range(rng.randint(1, 2))
        ]
        max_length, stride = rng.randrange(24), rng.choice([0, 0, 1, 2])
        strategy, side = (
            rng.choice(["longest_first"] * 3 + ["only_first", "only_second"]),
            rng.choice(["right", "right", "left"]),
        )
        reference.encode_special_tokens = rng.random() < 0.2
        if capture_result(reference.enable_truncation, max_length, stride, strategy, side) in (ERROR, PANIC):
            continue
        expected = capture_result(
            reference.encode, *inputs, is_pretokenized=is_pretokenized, add_special_tokens=adds_special_tokens
        )
        options = {
            "max_length": max_length,
            "truncation": strategy,
            "truncation_side": side,
            "pretokenized": is_pretokenized,
        }
        options |= {
            "add_special_tokens": adds_special_tokens,
            "special": "unmatched" if reference.encode_special_tokens else "match",
        }
        actual = capture_tokc_result(tok.encode_full, *inputs, stride=stride, **options)
        # The reference ignores a max_length below the template's length.
        if adds_special_tokens and max_length < tok.num_special_tokens_to_add(pair=len(inputs) == 2):
            assert actual == ERROR
            continue
        if expected == PANIC:
            continue
        assert get_fields(actual) == get_fields(expected), (inputs, options)
        if expected == ERROR:
            continue
        assert tok.encode(*inputs, **options) == expected.ids
        assert tok.encode_batch(*([text] for text in inputs), **options)[0] == expected.ids
        assert collect_lookups(actual, len(inputs)) == collect_lookups(expected, len(inputs)), (inputs, options)
        if capture_tokc_result(getattr, actual, "overflowing") == ERROR:
            # A sequence that keeps no id has no windows: the reference gives all of it, whatever max_length is.
            kept_count = len(actual) - sum(actual.special_tokens_mask)
            assert expected.overflowing and kept_count < len(inputs)
        elif max_text_length < 300:
            # With no post-processor, the reference loses the sequence id of an overflowing token.
            names = FIELDS if document["post_processor"] else FIELDS[:-1]
            assert [get_fields(window, names) for window in actual.overflowing] == [
                get_fields(window, names) for window in expected.overflowing
            ]


@pytest.mark.parametrize("seed", generators.get_seeds(100))
def test_untrusted_text_gives_no_special_token(build_tokenizer, seed):
    rng = random.Random(f"untrusted {seed}")
    tok, reference, document = load_generated_pipeline(build_tokenizer, rng)
    extra = [
        {"content": token, "special": True} | dict.fromkeys(["normalized", "single_word", "lstrip", "rstrip"], False)
        for token in rng.sample(sorted(tok.get_vocab()), 2)
    ]
    tok = tok.derive(added_tokens=extra)
    reference.add_special_tokens([tokenizers.AddedToken(**token) for token in extra])
    special_ids = {token["id"] for token in tok.added_tokens if token["special"]}
    control_ids = special_ids - {tok.token_to_id("<unk>")}
    for _ in range(60):
        text = generators.generate_text(rng, extra=[token["content"] for token in tok.added_tokens])
        expected = capture_result(reference.encode, text, add_special_tokens=False)
        actual = capture_tokc_result(tok.encode, text, add_special_tokens=False, special="text")
        if expected in (ERROR, PANIC):
            continue
        if actual == ERROR:
            # Without its special tokens, a text can be out of vocabulary. That is an error only with no unknown token.
            assert document["model"].get("unk_id", 0) is None, text
            continue
        assert tok.encode(text, add_special_tokens=False) == expected.ids
        assert control_ids.isdisjoint(actual), text
        error_mode_result = capture_tokc_result(tok.encode, text, add_special_tokens=False, special="error")
        if not control_ids.isdisjoint(expected.ids):
            assert error_mode_result == ERROR
        elif special_ids.isdisjoint(expected.ids) and error_mode_result != ERROR:
            assert actual == error_mode_result == expected.ids, text
        index = rng.randrange(len(text) + 1)
        assert (
            tok.encode_segments([(text[:index], True), (text[index:], True)], add_special_tokens=False) == expected.ids
        )
        mixed = capture_tokc_result(
            tok.encode_segments, [("\U0010fffd", True), (text, False)], add_special_tokens=False
        )
        assert mixed == ERROR or control_ids.isdisjoint(mixed) or not control_ids.isdisjoint(tok.encode("\U0010fffd"))
