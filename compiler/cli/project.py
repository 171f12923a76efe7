"""Reads the list of models under `[tool.tokc]` in a pyproject.toml."""

import re
import tomllib
from pathlib import Path
from typing import Any

from tokc.compiler.errors import CompileError
from tokc.names import normalize_name

# Keys and their types. Each is the keyword of `compile` with the same name.
_OUTPUT_KEYS: dict[str, type] = {
    "out": str,
    "wheel": str,
    "wheel-version": str,
    "c-library": str,
    "python": str,
    "target": str,
}
_MODEL_KEYS: dict[str, type] = {
    "source": str,
    "revision": str,
    "subfolder": str,
    "sha256": str,
    "wheel-version": str,
    "pattern": str,
    "special-tokens": dict,
    "add-bos": bool,
    "add-eos": bool,
    "transformers": bool,
    "profile": list,
    "chat-template": str,
}
_TYPE_NAMES = {str: "a string", bool: "true or false", dict: "a table", list: "an array"}
_EXAMPLE = '[tool.tokc.models.gpt2]\nsource = "openai-community/gpt2"'


def read_project(path: Path) -> list[dict[str, Any]]:
    """The arguments of `compile` for each model. Paths in them are relative to the file's directory."""
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool")
        settings = tools.get("tokc", {}) if isinstance(tools, dict) else {}
        return _parse_settings(settings)
    except ValueError as error:  # The errors of the decoder and of the parser are ValueErrors too.
        raise CompileError(f"{path}: {error}") from error
    except RecursionError:
        raise CompileError(f"{path}: nested too deeply") from None


def _parse_settings(settings: Any) -> list[dict[str, Any]]:
    shared_settings = _parse_table(settings, {**_OUTPUT_KEYS, "models": dict}, "tool.tokc")
    models = shared_settings.pop("models", None)
    if not models:
        raise ValueError(f"no model is listed. Add one like this:\n\n{_EXAMPLE}")
    jobs: dict[str, dict[str, Any]] = {}
    for name, model in models.items():
        normalized = normalize_name(name)
        if normalized in jobs:
            raise ValueError(f"the models {jobs[normalized]['name']!r} and {name!r} have the same name, {normalized}")
        jobs[normalized] = {"name": name, **shared_settings, **_parse_model(model, f"tool.tokc.models.{name}")}
    return list(jobs.values())


def _parse_model(table: Any, key_path: str) -> dict[str, Any]:
    model = _parse_table({"source": table} if isinstance(table, str) else table, _MODEL_KEYS, key_path)
    if "source" not in model:
        raise ValueError(f"{key_path} has no source")
    if "sha256" in model and not re.fullmatch(r"[0-9a-fA-F]{64}", model["sha256"]):
        raise ValueError(f"{key_path}.sha256 must be 64 hexadecimal digits")
    if not all(isinstance(path, str) and "\0" not in path for path in model.get("profile", [])):
        raise ValueError(f"{key_path}.profile must be an array of paths")
    for token, token_id in model.get("special_tokens", {}).items():
        if type(token_id) is not int or token_id < 0:
            raise ValueError(f"{key_path}.special-tokens: the id of {token!r} must be a non-negative integer")
    return model


def _parse_table(table: Any, key_types: dict[str, type], key_path: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{key_path} must be a table")
    for key, value in table.items():
        if key not in key_types:
            hint = ". A name with a dot in it needs quotes" if isinstance(value, dict) and "source" in key_types else ""
            raise ValueError(f"{key_path} has the unknown key {key!r} (known: {', '.join(key_types)}){hint}")
        if not isinstance(value, key_types[key]):
            raise ValueError(f"{key_path}.{key} must be {_TYPE_NAMES[key_types[key]]}")
        if value == "":
            raise ValueError(f"{key_path}.{key} is empty")
        if isinstance(value, str) and "\0" in value and key != "pattern":
            raise ValueError(f"{key_path}.{key} has a NUL character")
    return {key.replace("-", "_"): value for key, value in table.items()}
