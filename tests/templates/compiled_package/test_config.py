"""The model's configuration, as the tokenizer exposes it."""

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers

from support import hub
from tokc.source import ModelConfig, Source

ROLES = ("bos", "eos", "pad", "unk", "sep", "cls", "mask")


def get_named_tokens(tok):
    pairs = {role: (getattr(tok, f"{role}_token"), getattr(tok, f"{role}_token_id")) for role in ROLES}
    return {role: pair for role, pair in pairs.items() if pair != (None, None)}


def build_with_config(build_tokenizer, **fields):
    reference = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    reference.add_special_tokens(["<s>", "</s>", "<end_of_turn>"])
    return build_tokenizer(Source("tokenizers", reference.to_str().encode(), config=ModelConfig(**fields)))


@pytest.fixture(scope="module")
def tok_with_config(build_tokenizer):
    named_tokens = {"bos": "<s>", "eos": "</s>", "pad": "</s>", "sep": "b", "mask": "<absent>"}
    return build_with_config(
        build_tokenizer, named_tokens=named_tokens, stop_token_ids=(5, 2), padding_side="left", model_max_length=2
    )


def test_config_is_exposed_and_preserved_by_derive(tok_with_config):
    for tok in (tok_with_config, tok_with_config.derive(added_tokens=["<tool>"], template="<s> $A")):
        assert get_named_tokens(tok) == {
            "bos": ("<s>", 3),
            "eos": ("</s>", 4),
            "pad": ("</s>", 4),
            "unk": ("?", 0),
            "sep": ("b", 2),
            "mask": ("<absent>", None),
        }
        assert (tok.stop_token_ids, tok.model_max_length, tok.padding_side) == (frozenset({2, 4, 5}), 2, "left")
        assert type(tok.stop_token_ids) is frozenset


def test_config_changes_neither_ids_nor_fingerprint(build_tokenizer, tok_with_config):
    assert tok_with_config.encode("a b a b") == [1, 2, 1, 2]
    assert tok_with_config.fingerprint == build_with_config(build_tokenizer).fingerprint


def test_padding_defaults_come_from_the_config(build_tokenizer, tok_with_config):
    assert tok_with_config.encode_padded(["a", "a b"])["input_ids"].tolist() == [[4, 1], [1, 2]]
    assert tok_with_config.encode_padded(["a", "a b"], pad_side="right", pad_id=0)["input_ids"].tolist() == [
        [1, 0],
        [1, 2],
    ]
    assert get_named_tokens(build_with_config(build_tokenizer, pad_token_id=5))["pad"] == ("<end_of_turn>", 5)


def test_named_token_ids_are_updated_when_derive_renumbers_tokens(tok_with_config):
    tok = tok_with_config.derive(added_tokens=["</s>", "<new>", "<absent>"], keep_added_tokens=False)
    assert (tok.bos_token_id, tok.eos_token_id, tok.pad_token_id, tok.mask_token_id) == (None, 3, 3, 5)
    assert tok.stop_token_ids == {2, 3}


def test_placeholder_for_no_limit_is_none(build_tokenizer):
    assert build_with_config(build_tokenizer, model_max_length=int(1e30)).model_max_length is None


def test_config_defaults_come_from_the_tokenizer_file(build_tokenizer):
    gpt2, bert = (hub.load_with_reference(build_tokenizer, name)[0] for name in ("gpt2", "bert"))
    assert (get_named_tokens(gpt2), gpt2.stop_token_ids, gpt2.model_max_length) == ({}, frozenset(), None)
    assert get_named_tokens(bert) == {"pad": ("[PAD]", 0), "unk": ("[UNK]", 100)}
    with open(hf_hub_download(hub.MODELS["t5"], "spiece.model"), "rb") as file:
        t5 = build_tokenizer(Source("sentencepiece", file.read()))
    assert get_named_tokens(t5) == {"eos": ("</s>", 1), "pad": ("<pad>", 0), "unk": ("<unk>", 2)}
    assert t5.stop_token_ids == {1}
