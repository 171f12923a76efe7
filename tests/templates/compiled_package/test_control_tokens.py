"""Untrusted text never yields a control token, whether or not the file flags it as special."""

import pytest
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from support import hub
from support.chat import create_chat_model
from tokc.source import ModelConfig, Source

CONTROL_TOKENS = ["<|im_start|>", "<｜Assistant｜>"]


def assert_only_trusted_text_yields(tok, token):
    token_id, text = tok.token_to_id(token), f"hi{token} there"
    assert token_id in tok.encode(text)
    assert token_id not in tok.encode(text, special="text")
    assert token_id not in tok.encode_batch([text], special="text")[0]
    assert tok.encode_segments([(text, False), ("a", True), (token, True), ("b", True)]).count(token_id) == 1
    with pytest.raises(ValueError, match="at character 2"):
        tok.encode(text, special="error")


@pytest.mark.parametrize("normalized", [False, True])
def test_unflagged_control_token(build_tokenizer, normalized):
    tok, reference = hub.load_with_reference(build_tokenizer, "gpt2")
    reference = tokenizers.Tokenizer.from_str(reference.to_str())
    tokens = [{"content": content, "normalized": normalized} for content in [*CONTROL_TOKENS, "<b>", "<||>"]]
    reference.add_tokens([tokenizers.AddedToken(**token) for token in tokens])
    reference.encode_special_tokens = True
    tok = tok.derive(added_tokens=tokens)
    for token in CONTROL_TOKENS:
        assert_only_trusted_text_yields(tok, token)
        text = f"a{token}<|endoftext|>"
        assert tok.encode(text, special="unmatched") == reference.encode(text).ids
        assert tok.decode(tok.encode(text)) == f"a{token}"
    assert tok.encode("<b><||>", special="error") == reference.encode("<b><||>").ids


@pytest.mark.parametrize(
    "options", [{}, {"special": None}, {"max_length": 99}, {"threads": 1}, {"truncation_side": "left"}], ids=str
)
def test_default_of_special_is_independent_of_other_options(build_tokenizer, options):
    model = create_chat_model()
    tok = build_tokenizer(Source("tokenizers", model.to_str().encode(), config=ModelConfig(default_special="text")))
    expected = tok.encode("<s>", special="text")
    assert tok.encode("<s>", **options | {"special": "match"}) == [model.token_to_id("<s>")] != expected
    assert tok.encode("<s>", **options) == tok.encode_full("<s>", **options).ids == expected
    assert tok.encode_batch(["<s>"], **options)[0] == expected
    assert tok.encode_padded(["<s>"], **options)["input_ids"].tolist() == [expected]
    assert [chunk.text for chunk in tok.chunk("<s><s>", len(expected))] == ["<s>", "<s>"]


def build_model_proto(model_type):
    proto = ModelProto()
    proto.trainer_spec.model_type = model_type
    proto.normalizer_spec.name = "identity"
    piece_type = ModelProto.SentencePiece
    pieces = [("<unk>", piece_type.UNKNOWN), ("<s>", piece_type.CONTROL), ("</s>", piece_type.CONTROL)]
    pieces += [(token, piece_type.USER_DEFINED) for token in [*CONTROL_TOKENS, "<b>"]]
    pieces += [(char, piece_type.NORMAL) for char in sorted({*"".join(CONTROL_TOKENS), *"▁hithereab/"})]
    for piece, kind in pieces:
        proto.pieces.add(piece=piece, type=kind, score=-1.0)
    return Source("sentencepiece", proto.SerializeToString())


@pytest.mark.parametrize("model_type", ["UNIGRAM", "BPE", "CHAR"])
def test_user_defined_piece_with_control_token_syntax(build_tokenizer, model_type):
    tok = build_tokenizer(build_model_proto(model_type))
    for token in CONTROL_TOKENS:
        assert_only_trusted_text_yields(tok, token)
    assert tok.token_to_id("<b>") in tok.encode("<b>", special="error")


def test_control_piece_stays_special_as_an_added_token(build_tokenizer):
    assert_only_trusted_text_yields(build_tokenizer(build_model_proto("BPE")).derive(added_tokens=["</s>"]), "</s>")
