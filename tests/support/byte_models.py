"""Small tokenizers that encode all but "a", "b" and the space as byte tokens, one for each kind of byte decoder."""

from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tokc.source import Source

BYTE_MODELS = ("byte_level", "byte_level_fused", "byte_fallback", "sentencepiece")
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def build_byte_model(build_tokenizer, kind):
    if kind == "sentencepiece":
        return build_tokenizer(Source("sentencepiece", _make_model_proto()))
    if kind == "byte_fallback":
        tokenizer = _make_bpe([*_BYTE_TOKENS, "a", "b"], "▁", byte_fallback=True)
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    else:
        tokenizer = _make_bpe(sorted({*pre_tokenizers.ByteLevel.alphabet()} - {"Ġ"}), "Ġ")
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        # A Replace after ByteLevel sees the whole text, so all of it is pending until the end.
        steps = [decoders.ByteLevel(), *[decoders.Replace("xy", "z")] * (kind == "byte_level_fused")]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["</s>"])
    return build_tokenizer(tokenizer)


def _make_bpe(tokens, space, **options):
    vocab = {token: index for index, token in enumerate([*tokens, space, f"{space}a"])}
    return Tokenizer(models.BPE(vocab, [(space, "a")], **options))


def _make_model_proto():
    proto, piece_type = ModelProto(), ModelProto.SentencePiece
    proto.trainer_spec.model_type, proto.trainer_spec.byte_fallback = "BPE", True
    proto.normalizer_spec.remove_extra_whitespaces = False
    proto.pieces.add(piece="<unk>", type=piece_type.UNKNOWN)
    proto.pieces.add(piece="</s>", type=piece_type.CONTROL)
    for token in _BYTE_TOKENS:
        proto.pieces.add(piece=token, type=piece_type.BYTE)
    for token in ("▁a", "▁", "a", "b"):
        proto.pieces.add(piece=token, score=-1.0)
    return proto.SerializeToString()
