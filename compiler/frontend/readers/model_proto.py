"""Reads a SentencePiece .model."""

import hashlib
import json
import math
from itertools import islice
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokc.compiler.c_layout import C
from tokc.compiler.errors import UnsupportedTokenizerError, wrap_reference_errors
from tokc.compiler.frontend.readers.models import UNKNOWN_PENALTY
from tokc.compiler.frontend.readers.round_trip import describe_normalization
from tokc.compiler.ir.spec import (
    Bpe,
    DecodeKind,
    DecodeStep,
    MapChars,
    Model,
    PartialDescription,
    Rewrite,
    SentencePieceRules,
    Spec,
    Unigram,
    Vocabulary,
    WordLevel,
)
from tokc.compiler.limits import MAX_MERGES, check_vocabulary
from tokc.compiler.unicode.charsmap import read_charsmap
from tokc.source import Source

_MODEL_TYPES = {1: "Unigram", 2: "BPE", 3: "word", 4: "character"}


def read_model_proto(source: Source) -> Spec:
    with wrap_reference_errors("sentencepiece cannot load this file"):
        reference = SentencePieceProcessor(model_proto=source.data)
    # The reference modifies some models as it loads them: with byte fallback, it marks a NUL piece as unused.
    proto = ModelProto.FromString(reference.serialized_model_proto())
    tokens, types, scores = ([getattr(piece, name) for piece in proto.pieces] for name in ("piece", "type", "score"))
    for index, (token, score) in enumerate(zip(tokens, scores, strict=True)):
        if not isinstance(token, str) or not math.fabs(score) < 1e30:
            raise UnsupportedTokenizerError(
                f"pieces[{index}]", "it is not UTF-8, or its score is not finite or is too large to sum"
            )
    # A reserved piece shadows a normal one with the same text, and a NUL piece, always unused, is never found.
    ids = _select_pieces(tokens, types, C.PIECE_NORMAL, C.PIECE_USER_DEFINED, C.PIECE_UNUSED)
    ids |= _select_pieces(tokens, types, C.PIECE_UNKNOWN, C.PIECE_CONTROL, C.PIECE_BYTE)
    ids.pop("\0", None)
    check_vocabulary(ids, "pieces")
    unknown_id = types.index(C.PIECE_UNKNOWN) if C.PIECE_UNKNOWN in types else None
    vocabulary = Vocabulary(tokens, ids, unknown_id, byte_fallback=proto.trainer_spec.byte_fallback, piece_types=types)
    model_type = _MODEL_TYPES[proto.trainer_spec.model_type]
    literals = _select_pieces(tokens, types, C.PIECE_USER_DEFINED)
    special_ids = {name: getattr(reference, name)() for name in ("bos_id", "eos_id", "pad_id", "unk_id")}
    sha256 = hashlib.sha256(source.data).hexdigest()
    description: PartialDescription = {
        "pipeline_hash": sha256,
        "added_tokens": [],
        # These models never merge or split a user-defined piece, so it is matched like an added token.
        "user_defined_pieces": list(literals.items()) if model_type in ("BPE", "character") else [],
        "post_processor": _build_template(source, special_ids, tokens),
        "pad_id": special_ids["pad_id"] if special_ids["pad_id"] >= 0 else None,
        "info": source.info | {"sentencepiece": special_ids, "source_sha256": sha256},
    }
    normalizer_spec = proto.normalizer_spec
    return Spec(
        _read_normalizer(
            normalizer_spec, "normalizer_spec", tuple(literals), as_suffix=proto.trainer_spec.treat_whitespace_as_suffix
        ),
        [],
        _read_model(model_type, tokens, types, scores),
        vocabulary,
        _read_decoder(proto),
        description,
        [
            ("normalizer_spec", _summarize_normalizer(normalizer_spec)),
            ("pieces", f"SentencePiece {model_type} with {len(tokens):,} pieces"),
        ],
        _describe_round_trip(normalizer_spec, vocabulary),
        {"source.model": source.data, "pieces.json": json.dumps({"scores": scores, "types": types}).encode()},
    )


def _select_pieces(tokens: list[str], types: list[int], *requested_types: int) -> dict[str, int]:
    return {token: id_ for id_, token in enumerate(tokens) if types[id_] in requested_types}


def _read_normalizer(
    normalizer_spec: Any, json_path: str, literals: tuple[str, ...] = (), *, as_suffix: bool = False
) -> list[Rewrite]:
    stage = SentencePieceRules(
        read_charsmap(normalizer_spec.precompiled_charsmap, f"{json_path}.precompiled_charsmap"),
        literals,
        collapses_spaces=normalizer_spec.remove_extra_whitespaces,
        space_before=normalizer_spec.add_dummy_prefix and not as_suffix,
        space_after=normalizer_spec.add_dummy_prefix and as_suffix,
        escapes_spaces=normalizer_spec.escape_whitespaces,
    )
    return [stage, MapChars(((" ", "▁"),))] if normalizer_spec.escape_whitespaces else [stage]


def _read_model(model_type: str, tokens: list[str], types: list[int], scores: list[float]) -> Model:
    encodable = _select_pieces(tokens, types, C.PIECE_NORMAL, C.PIECE_USER_DEFINED)
    if model_type == "word":
        return WordLevel(encodable)
    if model_type == "character":
        return Bpe({token: id_ for token, id_ in encodable.items() if len(token) == 1}, np.zeros((0, 4), np.int64))
    if model_type == "BPE":
        return _read_bpe(tokens, types, scores)
    normal_scores = [score for score, type_ in zip(scores, types, strict=True) if type_ == C.PIECE_NORMAL]
    # The reference replaces a user-defined piece's score with one that grows with its length, so that it is chosen.
    scores = scores.copy()
    for token, id_ in _select_pieces(tokens, types, C.PIECE_USER_DEFINED).items():
        scores[id_] = float(np.float32(0.1 * (len(token.encode()) - 1)))
    min_score = np.float32(min(normal_scores, default=np.finfo(np.float32).max))
    return Unigram(encodable, scores, float(min_score - np.float32(UNKNOWN_PENALTY)))


def _read_bpe(tokens: list[str], types: list[int], scores: list[float]) -> Bpe:
    """Two adjacent symbols merge if their concatenation is a piece. Unused pieces and unknown characters take part too,
    as intermediate symbols."""
    pieces = _select_pieces(tokens, types, C.PIECE_NORMAL, C.PIECE_UNUSED)
    symbols = _select_pieces(tokens, types, C.PIECE_NORMAL)
    intermediates = sorted({*pieces, *"".join(pieces)} - symbols.keys())
    symbols |= {token: len(tokens) + index for index, token in enumerate(intermediates)}
    # The reference compares the scores' bits, so 0.0 has higher priority than -0.0.
    priorities = {token: (-scores[id_], math.copysign(1, -scores[id_])) for token, id_ in pieces.items()}
    ranks = {key: rank for rank, key in enumerate(sorted(set(priorities.values())))}
    lengths = set(map(len, symbols))
    all_merges = (
        (symbols[token[:split]], symbols[token[split:]], symbols[token], ranks[key])
        for token, key in priorities.items()
        for split in range(1, len(token))
        if split in lengths and len(token) - split in lengths and token[:split] in symbols and token[split:] in symbols
    )
    merges = list(islice(all_merges, MAX_MERGES + 1))
    if len(merges) > MAX_MERGES:
        raise UnsupportedTokenizerError("pieces", f"they imply over {MAX_MERGES:,} merges")
    return Bpe(symbols, np.array(merges, np.int64).reshape(-1, 4))


def _read_decoder(proto: Any) -> list[DecodeStep]:
    normalizer_spec = proto.normalizer_spec
    flags = (
        normalizer_spec.add_dummy_prefix * C.ADD_DUMMY_PREFIX
        | normalizer_spec.remove_extra_whitespaces * C.SPACES_COLLAPSE
    )
    if not isinstance(proto.trainer_spec.unk_surface, str):
        raise UnsupportedTokenizerError("trainer_spec.unk_surface", "it is not UTF-8")
    steps = [DecodeStep(DecodeKind.SENTENCEPIECE, content=proto.trainer_spec.unk_surface, flags=flags)]
    if proto.denormalizer_spec.precompiled_charsmap:
        rewrite = tuple(_read_normalizer(proto.denormalizer_spec, "denormalizer_spec"))
        steps += [
            DecodeStep(DecodeKind.FUSE),
            DecodeStep(DecodeKind.REPLACE_INVALID_UTF8),
            DecodeStep(DecodeKind.REWRITE, rewrite=rewrite),
        ]
    return steps


def _build_template(source: Source, special_ids: dict[str, int], tokens: list[str]) -> dict[str, Any] | None:
    added_ids = {
        name: special_ids[f"{name}_id"]
        for name, is_added in (("bos", source.add_bos), ("eos", source.add_eos))
        if is_added
    }
    for name, id_ in added_ids.items():
        if id_ < 0:
            raise UnsupportedTokenizerError(
                f"trainer_spec.{name}_id", f"the model has no such piece, which --add-{name} requires"
            )

    def wrap_sequence(sequence: str) -> list[dict[str, Any]]:
        names = [name for name in ("bos", sequence, "eos") if name == sequence or name in added_ids]
        return [{"Sequence" if name == sequence else "SpecialToken": {"id": name, "type_id": 0}} for name in names]

    special_tokens = {name: {"id": name, "ids": [id_], "tokens": [tokens[id_]]} for name, id_ in added_ids.items()}
    template = {
        "single": wrap_sequence("A"),
        "pair": wrap_sequence("A") + wrap_sequence("B"),
        "special_tokens": special_tokens,
    }
    return {"type": "TemplateProcessing"} | template if added_ids else None


def _summarize_normalizer(normalizer_spec: Any) -> str:
    options = [
        name
        for name in ("add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces")
        if getattr(normalizer_spec, name)
    ]
    return f"{normalizer_spec.name!r} ({', '.join(options)})"


def _describe_round_trip(normalizer_spec: Any, vocabulary: Vocabulary) -> list[str]:
    effects = [
        (normalizer_spec.precompiled_charsmap, "applies a character map"),
        (normalizer_spec.remove_extra_whitespaces, "strips and collapses spaces"),
    ]
    notes = [describe_normalization("normalizer_spec", effect) for applies, effect in effects if applies]
    return notes if vocabulary.byte_fallback else [*notes, "Out-of-vocabulary characters become the unknown piece."]
