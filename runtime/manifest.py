"""Reads manifest.json, which records a compiled tokenizer's source and the tools that built it."""

import json
import os
from collections.abc import Iterator
from typing import Any, TypedDict

import tokc
from tokc.names import MANIFEST_FILE_NAME, make_valid_name

FORMAT_VERSION = 1


class Build(TypedDict):
    """One binary."""

    python: str | None
    target: str
    c_compiler: str
    checked: bool


class Manifest(TypedDict):
    format: int
    name: str
    fingerprint: str
    source_sha256: str
    recipe: str
    """The build key: a hash of every input of the tables and the C code. An output with the same key is up to date."""
    info: dict[str, Any]
    versions: dict[str, str]
    builds: dict[str, Build]
    """By file name. A package holds one for each Python and platform that it was compiled for."""
    explanation: Any


def parse_manifest(data: bytes) -> Manifest | None:
    """None if `data` is corrupt, or has another format version."""
    try:
        manifest: Manifest = json.loads(data)
    except ValueError, RecursionError:
        return None
    is_valid = (
        isinstance(manifest, dict)
        and manifest.keys() >= Manifest.__required_keys__
        and manifest["format"] == FORMAT_VERSION
        and isinstance(manifest["info"], dict)
        and isinstance(manifest["builds"], dict)
    )
    return manifest if is_valid else None


def read_manifest(package_directory: str | os.PathLike[str]) -> Manifest | None:
    """None if the package has no readable, valid manifest."""
    try:
        with open(os.path.join(package_directory, MANIFEST_FILE_NAME), "rb") as file:
            return parse_manifest(file.read())
    except OSError:
        return None


def read_installed_manifests() -> Iterator[tuple[str, Manifest]]:
    """The (name, manifest) of each package that `tokc.load` would choose for its name, in lookup order."""
    seen_names = set()
    for name, directory in tokc.installed():
        if name not in seen_names and (manifest := read_manifest(directory)):
            yield name, manifest
        seen_names.add(name)


def resolve_hub_name(hub_name: str) -> str:
    """The name of the tokenizer that was compiled from the hub model `hub_name`.

    Names alone cannot decide this, because the models of two owners can have the same default name.
    """
    fingerprints = {
        name: manifest["fingerprint"]
        for name, manifest in read_installed_manifests()
        if str(manifest["info"].get("source")).lower() == hub_name.lower()
    }
    if (default_name := make_valid_name(hub_name.rpartition("/")[2])) in fingerprints:
        return default_name
    if not fingerprints:
        raise tokc.NotCompiledError(f"no tokenizer was compiled from {hub_name!r}. Run `tokc compile {hub_name}`.")
    if len(set(fingerprints.values())) > 1:
        raise tokc.NotCompiledError(
            f"different tokenizers were compiled from {hub_name!r}: use one of the names {', '.join(fingerprints)}"
        )
    return next(iter(fingerprints))
