"""Pieces that `sentencepiece` treats specially when it loads a model, and the notes on round trips."""

import json

import pytest
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.readers import read_spec
from tokc.source import Source

Piece = ModelProto.SentencePiece
TEXTS = ["a\0", "\0", "\0\0 ab\0b", "ab <s> <0x41> A"]


def make_model(model_type, extra_pieces, byte_fallback):
    proto = ModelProto()
    proto.trainer_spec.model_type, proto.trainer_spec.byte_fallback = model_type, byte_fallback
    pieces = [("<unk>", Piece.UNKNOWN), ("<s>", Piece.CONTROL)]
    pieces += [(f"<0x{byte:02X}>", Piece.BYTE) for byte in range(256) if byte_fallback]
    for text, piece_type in [*pieces, *extra_pieces, *((text, Piece.NORMAL) for text in ("▁", "a", "b", "ab"))]:
        proto.pieces.add(piece=text, type=piece_type, score=-1)
    return proto.SerializeToString()


def assert_matches_reference(build_tokenizer, data):
    tokenizer, reference = build_tokenizer(Source("sentencepiece", data)), SentencePieceProcessor(model_proto=data)
    assert [*map(tokenizer.encode, TEXTS)] == reference.encode(TEXTS)
    assert tokenizer.vocab_size == reference.vocab_size()
    for id_ in range(reference.vocab_size()):
        piece = reference.id_to_piece(id_)
        assert tokenizer.id_to_token(id_) == piece
        # The unknown id is 0, and stands for a piece that is not found.
        assert (tokenizer.token_to_id(piece) or 0) == reference.piece_to_id(piece)
        assert tokenizer.decode([id_]) == reference.decode([id_])


@pytest.mark.parametrize("model_type", TrainerSpec.ModelType.values())
@pytest.mark.parametrize(
    ("piece_types", "byte_fallback"),
    [([Piece.NORMAL], True), ([Piece.USER_DEFINED, Piece.CONTROL], True), ([Piece.UNUSED], False)],
)
def test_nul_piece_is_never_produced(build_tokenizer, model_type, piece_types, byte_fallback):
    nul_pieces = [("\0", piece_type) for piece_type in piece_types]
    assert_matches_reference(build_tokenizer, make_model(model_type, nul_pieces, byte_fallback))


def test_nul_piece_that_the_reference_rejects_is_an_error():
    with pytest.raises(CompileError, match="null character"):
        read_spec(Source("sentencepiece", make_model(TrainerSpec.BPE, [("\0", Piece.NORMAL)], False)))


def test_reserved_piece_shadows_a_normal_piece_with_the_same_text(build_tokenizer):
    duplicates = [("<s>", Piece.NORMAL), ("<0x41>", Piece.NORMAL)]
    assert_matches_reference(build_tokenizer, make_model(TrainerSpec.UNIGRAM, duplicates, True))


def test_notes_describe_lossy_decoding():
    document = {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []},
    }
    assert read_spec(Source("tokenizers", json.dumps(document).encode())).notes == [
        "normalizer applies Unicode NFC, so decoding returns the normalized text.",
        "pre_tokenizer discards whitespace, which decoding cannot restore exactly.",
        "Out-of-vocabulary characters or words are dropped.",
    ]
