"""Turns a SOURCE argument (a file, a model directory or a hub name) into a Source."""

import codecs
import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from tokc.compiler.errors import CompileError, UnsupportedTokenizerError
from tokc.compiler.frontend.components import Json
from tokc.compiler.frontend.loading.added_tokens import apply_model_settings
from tokc.compiler.frontend.loading.chat_templates import add_chat_templates
from tokc.compiler.frontend.loading.files import parse_json, read_file
from tokc.compiler.frontend.loading.formats import detect_format
from tokc.compiler.frontend.loading.locate import Location, locate_model, open_model
from tokc.compiler.frontend.loading.model_config import ModelSettings, build_model_config, read_model_settings
from tokc.compiler.frontend.loading.model_files import LocalDirectory
from tokc.compiler.frontend.loading.rank_model import load_rank_model
from tokc.compiler.frontend.loading.sentencepiece_model import load_sentencepiece_model
from tokc.compiler.frontend.loading.tekken import is_tekken, lower_tekken
from tokc.compiler.frontend.loading.tokenizer_json_v2 import lower_tokenizer_json_v2
from tokc.compiler.frontend.loading.transformers_source import load_transformers_source
from tokc.compiler.frontend.loading.validation import check_document_limits
from tokc.compiler.frontend.loading.vocabulary_files import (
    is_vocabulary,
    load_bpe_vocabulary,
    load_wordpiece_vocabulary,
)
from tokc.file_system import StrPath
from tokc.source import Source

__all__ = ["SourceOptions", "load_source"]


class SourceOptions(TypedDict, total=False):
    """The keywords of `load_source`, for the functions that forward them."""

    revision: str | None
    subfolder: str | None
    pattern: str | None
    special_tokens: Mapping[str, int] | None
    add_bos: bool
    add_eos: bool
    transformers: bool
    chat_template: StrPath | None


def load_source(
    source: StrPath,
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    pattern: str | None = None,
    special_tokens: Mapping[str, int] | None = None,
    add_bos: bool = False,
    add_eos: bool = False,
    transformers: bool = False,
    chat_template: StrPath | None = None,
) -> Source:
    """Reads a tokenizer. Every format but SentencePiece's is lowered to a `tokenizers` 0.23 tokenizer.json.

    `revision` is for hub models, `pattern` and `special_tokens` for rank files, and `add_bos` and `add_eos` for
    SentencePiece models and tekken.json. With `transformers`, the result is the pipeline that AutoTokenizer builds.
    `chat_template` is the path of a file that replaces the model's chat templates.
    """
    options = {
        "revision": revision,
        "subfolder": subfolder,
        "pattern": pattern,
        "special_tokens": dict(special_tokens or {}),
        "add_bos": add_bos,
        "add_eos": add_eos,
        "transformers": transformers,
    }
    # Recorded so that `tokc verify` can read the source in the same way.
    info: dict[str, Any] = {"options": {key: value for key, value in options.items() if value}}
    if transformers:
        if pattern is not None or special_tokens or add_bos or add_eos:
            raise CompileError(
                "--transformers cannot be combined with --pattern, --special-token, --add-bos or --add-eos"
            )
        _check_limits_before_transformers(source, revision, subfolder)
        loaded = load_transformers_source(source, revision, subfolder)
        model_files = open_model(source, loaded.info.get("hub_commit") or revision, subfolder)
    else:
        location = locate_model(source, revision, subfolder)
        loaded = _load_file(location, pattern, special_tokens or {}, add_bos, add_eos)
        info |= {"source": location.path.name, "source_file": location.path.name, "default_name": location.default_name}
        info |= location.model_files.describe_origin() if location.model_files else {}
        model_files = location.model_files
    template_path = None if chat_template is None else Path(chat_template)
    loaded = add_chat_templates(loaded, read_model_settings(model_files), template_path)
    return replace(loaded, info=loaded.info | info)


def _load_file(
    location: Location, pattern: str | None, special_tokens: Mapping[str, int], add_bos: bool, add_eos: bool
) -> Source:
    data = read_file(location.path, location.label, is_tokenizer_file=True)
    file_format: str = detect_format(data, location.label)
    document = parse_json(data, location.label) if file_format == "json" else {}
    if file_format == "json":
        file_format = _identify_json(document, location.label)
    if file_format != "ranks" and (pattern is not None or special_tokens):
        raise CompileError(f"{location.label}: --pattern and --special-token are only for tiktoken rank files")
    if file_format not in ("sentencepiece", "tekken") and (add_bos or add_eos):
        raise CompileError(
            f"{location.label}: --add-bos and --add-eos are only for SentencePiece models and tekken.json"
        )
    if file_format in ("wordpiece_vocabulary", "bpe_vocabulary") and location.model_files is None:
        # These formats need the configuration files in their directory.
        location = replace(location, model_files=LocalDirectory(location.path.parent))
    settings = read_model_settings(location.model_files)

    match file_format:
        case "ranks":
            loaded = load_rank_model(data, location, settings, pattern, special_tokens)
        case "sentencepiece":
            loaded = load_sentencepiece_model(data, location, settings, add_bos=add_bos, add_eos=add_eos)
        case "wordpiece_vocabulary":
            loaded = load_wordpiece_vocabulary(data, location, settings)
        case "bpe_vocabulary":
            loaded = load_bpe_vocabulary(data, document, location, settings)
        case "tekken":
            # Mistral's models are trained with BOS. As with a .model, the file alone adds nothing.
            add_bos = add_bos or location.model_files is not None
            config = build_model_config(settings, ())
            loaded = lower_tekken(document, location.label, config, add_bos=add_bos, add_eos=add_eos)
        case _:
            loaded = _load_tokenizer_json(data, document, location, settings)
    return replace(loaded, info={"source_sha256": hashlib.sha256(data).hexdigest()} | loaded.info)


def _identify_json(document: Json, label: str) -> str:
    if isinstance(document.get("model"), dict):
        return "tokenizer"
    if is_tekken(document):
        return "tekken"
    if is_vocabulary(document):
        return "bpe_vocabulary"
    raise CompileError(
        f'{label}: not a tokenizer (it has no "model" object). Pass the tokenizer.json, or the model\'s directory.'
    )


def _load_tokenizer_json(data: bytes, document: Json, location: Location, settings: ModelSettings) -> Source:
    if document.get("version") == "2.0":
        data = lower_tokenizer_json_v2(document)
        document = json.loads(data)
    check_document_limits(document)
    return apply_model_settings(Source("tokenizers", data.removeprefix(codecs.BOM_UTF8)), document, settings, location)


def _check_limits_before_transformers(source: StrPath, revision: str | None, subfolder: str | None) -> None:
    """Raises only UnsupportedTokenizerError: transformers can load directories that `load_source` cannot."""
    try:
        load_source(source, revision=revision, subfolder=subfolder)
    except UnsupportedTokenizerError:
        raise
    except CompileError:
        pass
