"""Writes manifest.json. `tokc.manifest` defines its format, and reads it."""

import hashlib
import json
from dataclasses import asdict
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from tokc.compiler.toolchain.c_compiler import Toolchain
from tokc.compiler.toolchain.platforms import Interpreter, Target
from tokc.manifest import FORMAT_VERSION, Build, Manifest
from tokc.source import Source

_SOURCE_SUFFIXES = (".py", ".pyi", ".c", ".h", ".S", ".j2", ".jsonl")


def create_manifest(name: str, source: Source, fingerprint: str, explanation: Any) -> Manifest:
    return Manifest(
        format=FORMAT_VERSION,
        name=name,
        fingerprint=fingerprint,
        source_sha256=get_source_sha256(source),
        recipe=compute_build_key(source),
        info=source.info,
        versions=_get_tool_versions(),
        builds={},
        explanation=explanation,
    )


def record_build(
    manifest: Manifest, file_name: str, toolchain: Toolchain, interpreter: Interpreter | None, *, checked: bool
) -> Manifest:
    """A copy of `manifest` whose only build is the binary `file_name`."""
    build = Build(
        python=str(interpreter) if interpreter else None,
        target=str(toolchain.target),
        c_compiler=toolchain.get_version(),
        checked=checked,
    )
    return {**manifest, "builds": {file_name: build}}


def has_build(manifest: Manifest, target: Target, interpreter: Interpreter | None) -> bool:
    requested = (str(interpreter) if interpreter else None, str(target))
    return any((build["python"], build["target"]) == requested for build in manifest["builds"].values())


def is_checked(manifest: Manifest) -> bool:
    """Whether every binary was compared with the reference on the build machine."""
    return all(build["checked"] for build in manifest["builds"].values())


def get_source_sha256(source: Source) -> str:
    """The hash of the user's file before any lowering, or of `source.data` if there was no file."""
    return str(source.info.get("source_sha256") or hashlib.sha256(source.data).hexdigest())


def compute_build_key(source: Source) -> str:
    """A hash of every field of `source`, and of the tools' versions."""
    inputs = [_get_tool_versions(), metadata.version("jinja2"), asdict(source)]  # jinja2 parses the chat templates.
    serialized = json.dumps(inputs, sort_keys=True, default=lambda data: hashlib.sha256(data).hexdigest())
    return hashlib.sha256(serialized.encode()).hexdigest()


def serialize_manifest(manifest: Manifest) -> bytes:
    return json.dumps(manifest, indent=1).encode() + b"\n"


@cache
def _get_tool_versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in ("tokc-compiler", "tokenizers", "sentencepiece")}
    return {**versions, "tokc-code": _hash_compiler_code()}


def _hash_compiler_code() -> str:
    """Distinguishes two copies of tokc with one version number, such as two commits of a checkout."""
    digest = hashlib.sha256()
    for file in _list_compiler_files():
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def _list_compiler_files() -> list[Path]:
    """Includes the runtime's top-level files: the compiler imports some, and copies api.pyi into each package."""
    patterns = {"tokc": "*", "tokc.compiler": "**/*", "tokc.templates": "**/*"}
    return [
        file
        for package, pattern in patterns.items()
        for file in sorted(Path(str(resources.files(package))).glob(pattern))
        if file.suffix in _SOURCE_SUFFIXES
    ]
