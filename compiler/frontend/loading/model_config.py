"""Reads the configuration files in a tokenizer file's directory, with transformers' rules of precedence."""

import shlex
from collections.abc import Container
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.components import Json
from tokc.compiler.frontend.loading.files import parse_json, read_file
from tokc.compiler.frontend.loading.model_files import ModelFiles
from tokc.compiler.frontend.loading.tokenizer_classes import TokenizerClass, find_tokenizer_class
from tokc.compiler.limits import MAX_ID
from tokc.source import TOKEN_ROLES, ModelConfig
from tokc.templates.compiled_package.description import TOKEN_FLAGS

# transformers writes 1e30 for a model with no limit.
_MAX_MODEL_LENGTH = 1 << 32


@dataclass(frozen=True)
class ModelSettings:
    """The merged contents of a model's configuration files. Each token is a dict of "content" and `TOKEN_FLAGS`."""

    model_files: ModelFiles | None = None
    tokenizer_config: Json = field(default_factory=dict)
    """tokenizer_config.json, updated from special_tokens_map.json where transformers does so."""
    model_config: Json = field(default_factory=dict)
    generation_config: Json = field(default_factory=dict)
    """generation_config.json or, without one, the same keys of config.json."""
    declared_tokens: dict[int, Json] = field(default_factory=dict)
    """Added tokens by id, from "added_tokens_decoder", or else from added_tokens.json."""

    @property
    def is_legacy(self) -> bool:
        """Whether "added_tokens_decoder" is absent. The flags in tokenizer.json then take precedence."""
        return "added_tokens_decoder" not in self.tokenizer_config

    @property
    def class_name(self) -> str | None:
        name = self.tokenizer_config.get("tokenizer_class") or self.model_config.get("tokenizer_class")
        return str(name) if name else None

    @property
    def model_type(self) -> str | None:
        return str(name) if (name := self.model_config.get("model_type")) else None

    @property
    def tokenizer_class(self) -> TokenizerClass | None:
        return find_tokenizer_class(self.class_name, self.model_type)

    def describe_class(self) -> str | None:
        """How the configuration selects a tokenizer class, or None if it does not."""
        if self.class_name:
            return f"the tokenizer class {self.class_name:.100}"
        return self.model_type and f"the tokenizer class of model_type {self.model_type:.100}"

    def get_custom_code(self) -> str | None:
        """The `module.Class` of the model's own tokenizer code, if it has any."""
        auto_map = self.tokenizer_config.get("auto_map")
        entries = auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else auto_map
        return next((entry for entry in _list_values(entries) if isinstance(entry, str)), None)

    def get_named_tokens(self, vocabulary: Container[str]) -> dict[str, Json]:
        """By role: the configuration's `ROLE_token` entries, and the class's defaults that are in `vocabulary`."""
        defaults = (self.tokenizer_class or TokenizerClass()).named_tokens
        values: Json = {role: content for role, content in defaults.items() if content in vocabulary}
        values |= {
            key.removesuffix("_token"): value for key, value in self.tokenizer_config.items() if key.endswith("_token")
        }
        return {role: token for role, value in values.items() if (token := parse_token(value, is_special=True))}

    def get_extra_special_tokens(self) -> list[Json]:
        keys = ("additional_special_tokens", "extra_special_tokens")
        values = [value for key in keys for value in _list_values(self.tokenizer_config.get(key))]
        return [token for value in values if (token := parse_token(value, is_special=True))]

    def suggest_transformers(self) -> str:
        """A sentence with the command that compiles the model through transformers, if that can work."""
        if self.model_files is None or self.get_custom_code():
            return ""
        command = shlex.join(["tokc", "compile", *self.model_files.arguments, "--transformers"])
        return f" To compile the tokenizer that transformers builds, install transformers and run `{command}`."


def read_model_settings(model_files: ModelFiles | None) -> ModelSettings:
    if model_files is None:
        return ModelSettings()

    def read_json(name: str) -> Json:
        path = model_files.find_file(name)
        label = f"{model_files.label}/{name}"
        # transformers writes these with Python's json, which writes a length with no limit as Infinity.
        return {} if path is None else parse_json(read_file(path, label), label, strict=False)

    tokenizer_config, model_config = read_json("tokenizer_config.json"), read_json("config.json")
    if "added_tokens_decoder" in tokenizer_config:
        entries = tokenizer_config["added_tokens_decoder"] or {}
        label = f"{model_files.label}/tokenizer_config.json: added_tokens_decoder"
        if not isinstance(entries, dict):
            raise CompileError(f"{label}: expected an object that maps ids to tokens")
        declared_pairs = list(entries.items())
    else:
        tokenizer_config |= read_json("special_tokens_map.json")
        label = f"{model_files.label}/added_tokens.json"
        declared_pairs = [(token_id, content) for content, token_id in read_json("added_tokens.json").items()]
    text_config = model_config.get("text_config")
    generation_config = read_json("generation_config.json") or (
        (text_config if isinstance(text_config, dict) else {})
        | {key: value for key, value in model_config.items() if value is not None}
    )
    settings = ModelSettings(model_files, tokenizer_config, model_config, generation_config)
    special_tokens = [*settings.get_named_tokens(()).values(), *settings.get_extra_special_tokens()]
    special_contents = {token["content"] for token in special_tokens}
    for token_id, value in declared_pairs:
        token = parse_token(value, is_special=isinstance(value, str) and value in special_contents)
        if not (token and (digits := str(token_id)).isdecimal() and len(digits) < 10 and int(digits) <= MAX_ID):
            raise CompileError(
                f"{label}: expected a token and an id up to {MAX_ID:,}: {value!r:.100}, {token_id!r:.20}"
            )
        settings.declared_tokens[int(token_id)] = token
    return settings


def parse_token(value: object, *, is_special: bool) -> Json | None:
    """The token that a string or an AddedToken object describes, with `tokenizers`' defaults for missing flags."""
    fields = value if isinstance(value, dict) else {"content": value}
    content = fields.get("content")
    if not (isinstance(content, str) and content):
        return None
    is_special = is_special or bool(fields.get("special"))
    flags = {flag: bool(fields.get(flag, flag == "normalized" and not is_special)) for flag in TOKEN_FLAGS}
    return flags | {"content": content, "special": is_special}


def build_model_config(
    settings: ModelSettings, vocabulary: Container[str], stored_padding: object = None
) -> ModelConfig:
    """`vocabulary` has every token's text, and `stored_padding` is the "padding" of a tokenizer.json."""
    config = settings.tokenizer_config
    tokens = settings.get_named_tokens(vocabulary)
    stored_side = str(stored_padding.get("direction")).lower() if isinstance(stored_padding, dict) else None
    side = config.get("padding_side") or stored_side or (settings.tokenizer_class or TokenizerClass()).padding_side
    max_length = config.get("model_max_length", config.get("max_len"))
    has_limit = type(max_length) in (int, Decimal) and 0 < max_length < _MAX_MODEL_LENGTH  # type: ignore[operator]
    return ModelConfig(
        named_tokens={role: tokens[role]["content"] for role in TOKEN_ROLES if role in tokens},
        stop_token_ids=get_token_ids(settings.generation_config, "eos_token_id"),
        pad_token_id=next(iter(get_token_ids(settings.generation_config, "pad_token_id")), None),
        padding_side="left" if side == "left" else "right",
        model_max_length=int(max_length) if has_limit else None,  # type: ignore[arg-type]
    )


def get_token_ids(config: Json, key: str) -> tuple[int, ...]:
    """The ids under `key`, whose value is an id or a list of ids. Some models write -1 for none."""
    return tuple(value for value in _list_values(config.get(key)) if type(value) is int and 0 <= value <= MAX_ID)


def _list_values(value: object) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [value]
