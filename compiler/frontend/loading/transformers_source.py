"""The pipeline that transformers builds for a model, which can differ from the one in its tokenizer.json."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.locate import derive_default_name, open_model
from tokc.compiler.frontend.loading.model_config import build_model_config, read_model_settings
from tokc.compiler.frontend.loading.model_files import HubRepository, ModelFiles, limit_hub_timeout
from tokc.file_system import StrPath
from tokc.source import TOKEN_ROLES, Source


def load_auto_tokenizer(model_files: ModelFiles) -> Any:
    """The model's AutoTokenizer, loaded without running any of the model's code."""
    from transformers import AutoTokenizer

    name, options = model_files.label, {}
    if isinstance(model_files, HubRepository):
        limit_hub_timeout()
        name = model_files.name
        options = {"revision": model_files.commit or model_files.revision, "subfolder": model_files.subfolder or ""}
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False, **options)
    except MemoryError:
        raise
    except Exception as error:  # A corrupt directory fails in many ways, some with the base class.
        if "trust_remote_code" in str(error):
            raise CompileError(
                f"{model_files.label}: the tokenizer needs Python code from the model, which tokc never runs. "
                "Compile it without --transformers or, if you trust the code, load it yourself and call tokc.hf.wrap."
            ) from error
        raise CompileError(f"{model_files.label}: transformers cannot load a tokenizer: {error}") from error


def load_transformers_source(source: StrPath, revision: str | None = None, subfolder: str | None = None) -> Source:
    """The Source of the module that `tokc.hf.wrap(AutoTokenizer.from_pretrained(...))` searches for."""
    if (model_files := open_model(source, revision, subfolder)) is None:
        raise CompileError(f"{source}: --transformers reads a model's directory or hub name, not one file")
    settings = read_model_settings(model_files)
    try:
        from transformers import TokenizersBackend
    except ImportError as error:
        raise CompileError("--transformers needs the transformers package: pip install transformers") from error
    from tokc.backend_source import make_source
    from tokc.transformers_snapshot import record_snapshot

    info = {"source": Path(source).resolve().name, "default_name": derive_default_name(Path(source), subfolder)}
    with record_snapshot(info):
        tokenizer = load_auto_tokenizer(model_files)
    if not isinstance(tokenizer, TokenizersBackend):
        raise CompileError(
            f"{model_files.label}: {type(tokenizer).__name__} has no `tokenizers` backend to compile. "
            "Compile it without --transformers, or pass the path of its tokenizer file."
        )
    try:
        loaded = make_source(tokenizer.backend_tokenizer, info | model_files.describe_origin())
    except ValueError as error:
        raise CompileError(f"{model_files.label}: {error}") from error
    # The loaded tokenizer has its class's defaults, which the files omit.
    loaded_config: dict[str, Any] = {
        f"{role}_token": tokenizer.special_tokens_map.get(f"{role}_token") for role in TOKEN_ROLES
    }
    loaded_config |= {"padding_side": tokenizer.padding_side, "model_max_length": tokenizer.model_max_length}
    return replace(loaded, config=build_model_config(replace(settings, tokenizer_config=loaded_config), ()))
