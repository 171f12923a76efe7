"""Lowers vocab.txt, or vocab.json with merges.txt, to the pipeline that the model's transformers class builds."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tokc.compiler.errors import CompileError, wrap_reference_errors
from tokc.compiler.frontend.components import Json
from tokc.compiler.frontend.loading.added_tokens import apply_model_settings
from tokc.compiler.frontend.loading.files import decode_text, read_file
from tokc.compiler.frontend.loading.locate import Location
from tokc.compiler.frontend.loading.model_config import ModelSettings
from tokc.compiler.frontend.loading.tokenizer_classes import Pipeline
from tokc.compiler.limits import MAX_ID, check_token_lengths, check_vocabulary
from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS
from tokc.source import Source

type _Token = tuple[str, int]

_QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CLIP_PATTERN = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
# What Rust's `trim_end` removes. Python's `rstrip` would remove U+001C to U+001F too.
_WHITESPACE = "".join(char for char in map(chr, range(0x3001)) if char.isspace() and not "\x1c" <= char <= "\x1f")
# `splitlines` would also split at characters that can be tokens, such as U+2028.
_LINE_END = re.compile(r"\r\n?|\n")
_CLASS_HINT = 'If you know its class, put it in a tokenizer_config.json: {"tokenizer_class": "CLIPTokenizer"}.'


def is_vocabulary(document: Json) -> bool:
    """Whether a JSON object maps tokens to ids."""
    return (
        bool(document) and all(type(value) is int for value in document.values()) and min(document.values()) in (0, 1)
    )


def load_wordpiece_vocabulary(data: bytes, location: Location, settings: ModelSettings) -> Source:
    """A WordPiece vocab.txt, in which a token's id is the index of its line."""
    vocab = _read_wordpiece_vocabulary(data, location.label, settings.model_config.get("vocab_size"))
    notes = []
    if not settings.describe_class():
        if "[UNK]" not in vocab:
            raise CompileError(
                f"{location.label}: not a WordPiece vocabulary, as it has no [UNK]. Pass the model's directory."
            )
        settings = _update_config(settings, tokenizer_class="BertTokenizer")
    pipeline = _get_pipeline(settings, location, ("bert", "mpnet"))
    if "do_lower_case" not in settings.tokenizer_config:
        # Lowercasing would make every token with a capital letter unreachable.
        is_cased = any(re.search("[A-Z]", token) for token in vocab if not token.startswith(("[", "<")))
        settings = _update_config(settings, do_lower_case=not is_cased)
        notes.append(
            f"No tokenizer_config.json sets do_lower_case. {location.path.name} has {'' if is_cased else 'no '}capital "
            f"letters, so text is {'not ' if is_cased else ''}lowercased."
        )
    config = settings.tokenizer_config
    if pipeline == "mpnet" and isinstance(mask := config.get("mask_token", "<mask>"), str):
        settings = _update_config(settings, mask_token={"content": mask, "lstrip": True})
    unknown, cls, sep = (_get_named_token(role, vocab, settings, location) for role in ("unk", "cls", "sep"))

    with wrap_reference_errors(f"{location.label}: tokenizers cannot load this vocabulary with its configuration"):
        tokenizer = Tokenizer(models.WordPiece(vocab, unk_token=unknown[0]))
        tokenizer.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
            strip_accents=config.get("strip_accents"),
            lowercase=config["do_lower_case"],
        )
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        if pipeline == "mpnet":
            tokenizer.post_processor = processors.RobertaProcessing(sep, cls, True, False)
        else:
            tokenizer.post_processor = processors.BertProcessing(sep, cls)
    return _create_source(tokenizer, settings, location, notes, {})


def load_bpe_vocabulary(data: bytes, vocab: Json, location: Location, settings: ModelSettings) -> Source:
    """A byte-level BPE model. `vocab` is the parsed `data`."""
    merges_name = re.sub(r"encoder\.json$", "vocab.bpe", re.sub(r"vocab\.json$", "merges.txt", location.path.name))
    if merges_name == location.path.name or not (merges_path := location.find_sibling_file(merges_name)):
        raise CompileError(
            f"{location.label}: this vocabulary has no merges.txt in the same directory. Character-level and Marian "
            "vocabularies are not supported. Pass the model's tokenizer.json, if it has one."
        )
    merges_data = read_file(merges_path, str(merges_path))
    check_vocabulary(vocab, location.label)
    notes = []
    if not settings.describe_class():
        if BYTE_CHARS[ord(" ")] not in vocab or any(token.endswith("</w>") for token in vocab):
            raise CompileError(f"{location.label}: not GPT-2's kind of byte-level vocabulary. {_CLASS_HINT}")
        settings = _update_config(settings, tokenizer_class="GPT2Tokenizer")
        notes.append("No configuration names a tokenizer class, so GPT-2's is used. It adds no tokens around a text.")
    pipeline = _get_pipeline(settings, location, ("gpt2", "roberta", "qwen2", "clip"))
    merges = _read_merges(merges_data, merges_path, vocab)
    with wrap_reference_errors(f"{location.label}: tokenizers cannot load this vocabulary with its configuration"):
        tokenizer = _build_byte_level_bpe(pipeline, vocab, merges, settings, location)
    return _create_source(
        tokenizer, settings, location, notes, {"source_sha256": hashlib.sha256(data + merges_data).hexdigest()}
    )


def make_bos_eos_template(bos: _Token | None, eos: _Token | None) -> processors.TemplateProcessing:
    """The post-processor that puts `bos` before and `eos` after each sequence, where they are not None."""

    def format_template_items(sequence: str, type_id: int) -> list[str]:
        return [f"{name}:{type_id}" for name in (bos and "bos", sequence, eos and "eos") if name]

    tokens = {"bos": bos, "eos": eos}
    special_tokens = [{"id": name, "tokens": [token[0]], "ids": [token[1]]} for name, token in tokens.items() if token]
    return processors.TemplateProcessing(
        format_template_items("$A", 0), format_template_items("$A", 0) + format_template_items("$B", 1), special_tokens
    )


def _build_byte_level_bpe(
    pipeline: Pipeline,
    vocab: dict[str, int],
    merges: list[tuple[str, str]],
    settings: ModelSettings,
    location: Location,
) -> Tokenizer:
    def get_token(role: str) -> _Token:
        return _get_named_token(role, vocab, settings, location)

    config = settings.tokenizer_config
    add_prefix_space = bool(config.get("add_prefix_space"))
    if pipeline == "clip":
        tokenizer = Tokenizer(models.BPE(vocab, merges, end_of_word_suffix="</w>", unk_token=get_token("unk")[0]))
        collapse_spaces = normalizers.Replace(Regex(r"\s+"), " ")
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), collapse_spaces, normalizers.Lowercase()])
        split = pre_tokenizers.Split(Regex(_CLIP_PATTERN), "removed", invert=True)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    elif pipeline == "qwen2":
        tokenizer = Tokenizer(models.BPE(vocab, merges))
        tokenizer.normalizer = normalizers.NFC()
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=False)
        split = pre_tokenizers.Split(Regex(_QWEN2_PATTERN), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    else:
        tokenizer = Tokenizer(models.BPE(vocab, merges))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space)
    tokenizer.decoder = decoders.ByteLevel()

    if pipeline == "clip":
        tokenizer.post_processor = processors.RobertaProcessing(get_token("eos"), get_token("bos"), False, False)
    elif pipeline == "roberta":
        options = (config.get("trim_offsets", True), add_prefix_space)
        tokenizer.post_processor = processors.RobertaProcessing(get_token("sep"), get_token("cls"), *options)
    else:
        named_tokens = settings.get_named_tokens(vocab)
        bos, eos = (
            get_token(role) if config.get(f"add_{role}_token") and role in named_tokens else None
            for role in ("bos", "eos")
        )
        tokenizer.post_processor = make_bos_eos_template(bos, eos)
    return tokenizer


def _read_wordpiece_vocabulary(data: bytes, label: str, declared_size: object) -> dict[str, int]:
    lines = _LINE_END.split(decode_text(data, label).rstrip(" \t\r\n"))
    blank_index = next((index for index, line in enumerate(lines) if not line.strip(" \t")), None)
    if blank_index is not None and len(lines) != declared_size:
        raise CompileError(
            f"{label}, line {blank_index + 1}: a blank line takes an id, and shifts all later ones. Delete it or, if "
            f'the model has that id, set "vocab_size": {len(lines)} in a config.json in the same directory.'
        )
    if len(lines) > MAX_ID:
        raise CompileError(f"{label}: it has {len(lines):,} lines, and the limit is {MAX_ID:,}")
    vocab = {line.rstrip(_WHITESPACE): token_id for token_id, line in enumerate(lines)}
    check_token_lengths(vocab, label)
    return vocab


def _read_merges(data: bytes, path: Path, vocab: dict[str, int]) -> list[tuple[str, str]]:
    merges = []
    for line_number, line in enumerate(_LINE_END.split(decode_text(data, str(path))), 1):
        parts = line.split()
        if not parts or parts[0] == "#version:":
            continue
        if len(parts) != 2 or not vocab.keys() >= {*parts, "".join(parts)}:
            raise CompileError(
                f"{path}, line {line_number}: expected two tokens whose concatenation is a token: {line[:60]!r}"
            )
        merges.append((parts[0], parts[1]))
    return merges


def _get_pipeline(settings: ModelSettings, location: Location, supported: tuple[Pipeline, ...]) -> Pipeline:
    pipeline = settings.tokenizer_class and settings.tokenizer_class.pipeline
    if pipeline is None or pipeline not in supported or settings.get_custom_code():
        raise CompileError(
            f"{location.label}: the file does not define how text is split, and tokc does not implement "
            f"{settings.get_custom_code() or settings.describe_class()} for it."
            f"{settings.suggest_transformers() or ' Pass a tokenizer.json instead.'}"
        )
    return pipeline


def _get_named_token(role: str, vocab: dict[str, int], settings: ModelSettings, location: Location) -> _Token:
    token_ids = {token["content"]: token_id for token_id, token in settings.declared_tokens.items()} | vocab
    token = settings.get_named_tokens(token_ids).get(role)
    if token is None or token["content"] not in token_ids:
        raise CompileError(
            f"{location.label}: it has no {role}_token. Name one of its tokens in tokenizer_config.json."
        )
    return token["content"], token_ids[token["content"]]


def _update_config(settings: ModelSettings, **values: object) -> ModelSettings:
    return replace(settings, tokenizer_config=settings.tokenizer_config | values)


def _create_source(
    tokenizer: Tokenizer, settings: ModelSettings, location: Location, notes: list[str], info: Json
) -> Source:
    data = tokenizer.to_str().encode()
    source = Source("tokenizers", data, info=info, notes=tuple(notes))
    return apply_model_settings(source, json.loads(data), settings, location, is_self_contained=False)
