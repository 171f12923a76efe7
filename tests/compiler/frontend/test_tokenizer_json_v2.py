"""The 2.0 format. Each case is a 0.23 pipeline and the form in which tokenizers 1.0 saves it."""

import json

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.components import GPT2_PATTERN
from tokc.compiler.frontend.loading import load_source
from tokc.compiler.verify import load_edge_case_texts

METASPACE_SPLIT = {"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext", "invert": False}


def make_regex(pattern, syntax):
    return {"Regex": {"pattern": pattern, "syntax": syntax}}


def make_metaspace(prepend, whitespace):
    return {"type": "Metaspace", "replacement": "▁", "prepend": prepend, "whitespace_match": whitespace}


def train_tokenizer(pre_tokenizer, decoder):
    tokenizer = tokenizers.Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoder
    trainer = trainers.BpeTrainer(vocab_size=1500, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    tokenizer.train_from_iterator([text[:200] for text in load_edge_case_texts()], trainer)
    return tokenizer


def save_and_load(tmp_path, tokenizer, *, byte_level=False, **components):
    document = (
        json.loads(tokenizer.to_str())
        | {"version": "2.0", "role_to_token": None, "piece_normalizer": None}
        | components
    )
    document["model"]["byte_level"] = byte_level
    document["added_tokens"] = [token | {"control": False} for token in document["added_tokens"]]
    (tmp_path / "v2.json").write_text(json.dumps(document, sort_keys=True))
    return tokenizers.Tokenizer.from_buffer(load_source(tmp_path / "v2.json").data)


def assert_same_results(actual, expected):
    for text in load_edge_case_texts():
        actual_encoding, expected_encoding = actual.encode(text, "b c"), expected.encode(text, "b c")
        assert (actual_encoding.ids, actual_encoding.type_ids) == (expected_encoding.ids, expected_encoding.type_ids), (
            ascii(text)
        )
        assert actual.decode(actual_encoding.ids) == expected.decode(expected_encoding.ids)


@pytest.mark.parametrize("prefix_space", [False, True])
def test_byte_level(tmp_path, prefix_space):
    original = train_tokenizer(pre_tokenizers.ByteLevel(add_prefix_space=prefix_space), decoders.ByteLevel())
    split = {"type": "Split", "pattern": make_regex(GPT2_PATTERN, "fancy_regex")}
    piece_normalizer = {"type": "PrefixSpace"} if prefix_space else None
    actual = save_and_load(
        tmp_path, original, byte_level=True, pre_tokenizer=split, piece_normalizer=piece_normalizer, decoder=None
    )
    assert_same_results(actual, original)


def test_prefix_space_goes_before_the_split_only(tmp_path):
    original = train_tokenizer(pre_tokenizers.ByteLevel(), decoders.ByteLevel())
    components = {"pre_tokenizer": {"type": "Digits"}, "piece_normalizer": {"type": "PrefixSpace"}}
    actual = save_and_load(tmp_path, original, byte_level=True, **components)
    assert [pre_token for pre_token, _ in actual.pre_tokenizer.pre_tokenize_str("a12 b")] == ["Ġa", "12", "Ġb"]


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("prepend", ["always", "first", "never"])
def test_metaspace(tmp_path, prepend, split):
    original = train_tokenizer(
        pre_tokenizers.Metaspace(prepend_scheme=prepend, split=split), decoders.Metaspace("▁", prepend)
    )
    components = {
        "pre_tokenizer": METASPACE_SPLIT if split else None,
        "piece_normalizer": make_metaspace(prepend, "only_space"),
        "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend},
    }
    assert_same_results(save_and_load(tmp_path, original, **components), original)


def test_any_whitespace_with_a_template_and_a_replacement(tmp_path):
    steps = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    original = train_tokenizer(steps, decoders.Metaspace())
    original.normalizer = normalizers.Replace(tokenizers.Regex(r"\d{2}+|.$"), "0")
    original.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A </s> </s> $B:1", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    single = [{"ids": [1]}, {"seq": "A"}]
    pair = [*single, {"ids": [2, 2]}, {"seq": "B", "type_id": 1}]
    components = {
        "normalizer": {"type": "Replace", "pattern": make_regex(r"\d{2}+|.$", "oniguruma"), "content": "0"},
        "pre_tokenizer": METASPACE_SPLIT,
        "piece_normalizer": make_metaspace("always", "any_unicode"),
        "post_processor": {"type": "TemplateProcessing", "single": single, "pair": pair},
    }
    assert_same_results(save_and_load(tmp_path, original, **components), original)


@pytest.mark.parametrize(("syntax", "pre_tokens"), [("oniguruma", ["1234567"]), ("fancy_regex", ["123", "456", "7"])])
def test_regex_syntax(tmp_path, syntax, pre_tokens):
    split = {"type": "Split", "pattern": make_regex(r"\d{1,3}+", syntax)}
    actual = save_and_load(tmp_path, tokenizers.Tokenizer(models.BPE()), pre_tokenizer=split)
    assert [pre_token for pre_token, _ in actual.pre_tokenizer.pre_tokenize_str("1234567")] == pre_tokens


def test_scores_keep_their_precision(tmp_path):
    vocab = '[["a",-2.01229286193847660],["b",-0.30000000000000004441]]'
    (tmp_path / "v2.json").write_text(f'{{"version": "2.0", "model": {{"type": "Unigram", "vocab": {vocab}}}}}')
    assert vocab.encode() in load_source(tmp_path / "v2.json").data


@pytest.mark.parametrize(
    ("components", "location"),
    [
        ({"piece_normalizer": {"type": "Novel"}}, "piece_normalizer"),
        ({"piece_normalizer": make_metaspace("never", "any_unicode")}, "piece_normalizer.whitespace_match"),
        (
            {"piece_normalizer": make_metaspace("first", "only_space"), "normalizer": {"type": "Nmt"}},
            "piece_normalizer.prepend",
        ),
        ({"pre_tokenizer": {"type": "Split", "pattern": make_regex("a", "pcre")}}, "pre_tokenizer.pattern"),
        ({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "a"}}}, "pre_tokenizer"),
        ({"post_processor": {"type": "TemplateProcessing", "single": [{"ids": [9]}]}}, "post_processor"),
        ({"decoder": {}}, "decoder"),
    ],
)
def test_errors_name_the_json_path(tmp_path, components, location):
    with pytest.raises(UnsupportedTokenizerError) as caught:
        save_and_load(tmp_path, tokenizers.Tokenizer(models.BPE()), **components)
    assert caught.value.location == location
