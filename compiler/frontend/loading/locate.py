"""Finds the tokenizer file that a SOURCE argument refers to."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.formats import MISTRAL_SUFFIX, describe_unsupported_names
from tokc.compiler.frontend.loading.model_files import HubRepository, LocalDirectory, ModelFiles
from tokc.file_system import StrPath
from tokc.names import is_hub_name, make_valid_name

# In order of preference. A tokenizer.json comes before a .model, whose ids may differ.
_PRIMARY_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "spm.model",
    "tiktoken.model",
)
_MISTRAL_FILES = ("tekken.json", *(f"tokenizer.model.{version}" for version in ("v7m1", "v7", "v3", "v2", "v1")))
_VOCABULARY_FILES = ("vocab.json", "encoder.json", "vocab.txt")
_STANDARD_FILES = (*_PRIMARY_FILES, *_MISTRAL_FILES, *_VOCABULARY_FILES)
_FILE_SUFFIX = re.compile(rf"(\.json|\.model|\.tiktoken|\.txt|\.gguf|{MISTRAL_SUFFIX})\Z", re.IGNORECASE)
_NONSTANDARD_TOKENIZER_FILE = re.compile(rf".*(\.model|\.tiktoken|{MISTRAL_SUFFIX})|tekken.*\.json")


@dataclass(frozen=True)
class Location:
    """A tokenizer file, and the model that it belongs to."""

    path: Path
    label: str
    """The file's name in error messages."""
    default_name: str
    model_files: ModelFiles | None = None
    """None for a file that was passed directly, not as part of a directory or hub model."""

    def find_sibling_file(self, name: str) -> Path | None:
        """The path of another file of the same model."""
        return None if self.model_files is None else self.model_files.find_file(name)


def open_model(source: StrPath, revision: str | None, subfolder: str | None) -> ModelFiles | None:
    """The directory or hub repository that `source` names, or None if it names a single file."""
    text = os.fspath(source)
    if subfolder is not None:
        parts = PurePosixPath(subfolder).parts
        if parts[:1] == ("/",) or ".." in parts:
            raise CompileError(f"--subfolder {subfolder!r} must be a relative path inside the model")
        subfolder = "/".join(parts) or None
    if text and os.path.exists(text):
        if revision is not None:
            raise CompileError(f"{text}: --revision is only for hub models, and this is a local path")
        if not os.path.isdir(text):
            if subfolder is not None:
                raise CompileError(f"{text}: --subfolder is only for directories and hub models, and this is a file")
            return None
        if not (directory := Path(text, subfolder or "")).is_dir():
            raise CompileError(f"{directory}: no such directory")
        return LocalDirectory(directory)
    if is_hub_name(source, requires_owner=False) and not _FILE_SUFFIX.search(text):
        return HubRepository(text, revision, subfolder)
    raise CompileError(f"{text}: no such file or directory. Pass a tokenizer file, a model directory or a hub name.")


def locate_model(source: StrPath, revision: str | None, subfolder: str | None = None) -> Location:
    model_files = open_model(source, revision, subfolder)
    if model_files is None:
        return Location(Path(source), os.fspath(source), derive_default_name(Path(source)))
    path = _find_tokenizer_file(model_files)
    return Location(
        path, os.path.join(model_files.label, path.name), derive_default_name(Path(source), subfolder), model_files
    )


def derive_default_name(model: Path, subfolder: str | None = None) -> str:
    """A valid name from a model's file, directory or repository."""
    path = Path(os.path.abspath(model))
    if path.name in _STANDARD_FILES:
        path = path.parent
    name = _FILE_SUFFIX.sub("", path.name)
    if path.parent.name == "snapshots":  # The hub's cache: models--OWNER--NAME/snapshots/COMMIT.
        name = path.parent.parent.name.rpartition("--")[2]
    return make_valid_name(f"{name} {subfolder or ''}")


def _find_tokenizer_file(model_files: ModelFiles) -> Path:
    def find_first_file(names: tuple[str, ...]) -> Path | None:
        return next(filter(None, map(model_files.find_file, names)), None)

    if path := find_first_file(_PRIMARY_FILES):
        return path
    names = model_files.list_names()
    candidates = tuple(filter(_NONSTANDARD_TOKENIZER_FILE.fullmatch, names))
    if len(candidates) > 1 and "tekken.json" not in candidates:
        raise CompileError(f"{model_files.label}: contains {', '.join(candidates)}. Pass the path of one.")
    if path := find_first_file((*(candidates if len(candidates) == 1 else ()), *_MISTRAL_FILES, *_VOCABULARY_FILES)):
        return path
    if description := describe_unsupported_names(names):
        raise CompileError(f"{model_files.label}: {description}")
    subdirectories = [] if isinstance(model_files, HubRepository) else _list_tokenizer_subdirectories(model_files.label)
    hint = (
        f"Add --subfolder with one of: {', '.join(subdirectories)}."
        if subdirectories
        else (
            "If the tokenizer is in a subdirectory, add --subfolder. For a GGUF model, pass the original model instead."
        )
    )
    raise CompileError(
        f"{model_files.label}: found no tokenizer.json, .model, .tiktoken, tekken.json, vocab.txt or vocab.json. {hint}"
    )


def _list_tokenizer_subdirectories(directory: str) -> list[str]:
    return sorted({path.parent.name for name in _STANDARD_FILES for path in Path(directory).glob(f"*/{name}")})
