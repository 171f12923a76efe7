"""Loads a SentencePiece model, and checks that its ids are those of the model that it belongs to."""

import re

from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.added_tokens import raise_missing_tokens, suggest_compiling_without_config
from tokc.compiler.frontend.loading.formats import MISTRAL_SUFFIX
from tokc.compiler.frontend.loading.locate import Location
from tokc.compiler.frontend.loading.model_config import ModelSettings, build_model_config
from tokc.source import Source


def load_sentencepiece_model(
    data: bytes, location: Location, settings: ModelSettings, *, add_bos: bool, add_eos: bool
) -> Source:
    piece_ids = _read_piece_ids(data, location.label)
    # Mistral's own library loads these by their versioned suffix. It preserves their ids, and begins a prompt with BOS.
    is_mistral_model = location.model_files is not None and bool(re.search(f"{MISTRAL_SUFFIX}$", location.path.name))
    if not is_mistral_model:
        _check_ids_are_preserved(location, settings)
    tokens = [*settings.get_named_tokens(piece_ids).values(), *settings.get_extra_special_tokens()]
    missing = [
        token["content"]
        for token_id, token in settings.declared_tokens.items()
        if piece_ids.get(token["content"]) != token_id
    ]
    missing += [token["content"] for token in tokens if token["content"] not in piece_ids]
    if missing:
        raise_missing_tokens(list(dict.fromkeys(missing)), settings, location)
    return Source(
        "sentencepiece",
        data,
        add_bos=add_bos or bool(settings.tokenizer_config.get("add_bos_token", is_mistral_model)),
        add_eos=add_eos or bool(settings.tokenizer_config.get("add_eos_token")),
        config=build_model_config(settings, piece_ids),
    )


def _read_piece_ids(data: bytes, label: str) -> dict[str, int]:
    message = (
        f"{label}: not a tokenizer.json, a tekken.json, a rank file, a vocab.txt or a complete SentencePiece model. "
        "If the file is truncated, download it again; otherwise pass the model's directory or hub name."
    )
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        raise CompileError(message) from error
    # The settings follow the pieces, so a file that is truncated between two pieces parses, and has none.
    if not (model.pieces and (model.HasField("trainer_spec") or model.HasField("normalizer_spec"))):
        raise CompileError(message)
    return {piece.piece: piece_id for piece_id, piece in enumerate(model.pieces)}


def _check_ids_are_preserved(location: Location, settings: ModelSettings) -> None:
    """Many classes renumber the pieces or wrap the text, in code: XLM-R adds 1 to each id, and T5 appends </s>.

    No file records that, so only classes that are known to do neither are accepted.
    """
    if class_description := settings.describe_class():
        if settings.tokenizer_class and settings.tokenizer_class.preserves_piece_ids:
            return
        cause = f"the model uses {class_description}, which may renumber this file's pieces or add tokens to each text"
    elif dictionary := next(filter(None, map(location.find_sibling_file, ("dict.txt", "vocab.json"))), None):
        cause = f"the model's ids come from the {dictionary.name} in the same directory"
    else:
        return
    hint = settings.suggest_transformers() if class_description else ""
    raise CompileError(f"{location.label}: {cause}.{hint}{suggest_compiling_without_config(location)}")
