"""Builds the shared library, the static library and the header of a model."""

import os
import re
import shutil
import struct
from pathlib import Path
from typing import Any

import cffi

from tokc.compiler.c_layout import TEMPLATES
from tokc.compiler.codegen.emit import render_template
from tokc.compiler.errors import CompileError
from tokc.compiler.packaging.manifest import record_build, serialize_manifest
from tokc.compiler.packaging.outputs.base import BuildArtifact
from tokc.compiler.packaging.outputs.library import get_shared_library_name
from tokc.compiler.progress import Progress
from tokc.compiler.toolchain.c_compiler import Toolchain, create_object_directory, write_module_definition
from tokc.compiler.toolchain.platforms import get_host_target
from tokc.compiler.toolchain.symbols import list_symbols, prefix_symbols
from tokc.compiler.toolchain.unit_compiler import UnitCompiler
from tokc.compiler.toolchain.units import Unit
from tokc.compiler.verify import subprocess_check
from tokc.manifest import Manifest
from tokc.names import get_package_name

_INTERFACE_FILES = ("library.c", "library_encode.c", "library_decode.c", "self_check.c", "recorded_cases.S")


def build_library(
    unit_compiler: UnitCompiler,
    encoder_units: list[Unit],
    manifest: Manifest,
    self_check_cases: list[dict[str, Any]],
    progress: Progress,
) -> BuildArtifact:
    """Links `encoder_units` with the C interface, and checks the result if this machine can run it."""
    toolchain, build_directory = unit_compiler.toolchain, unit_compiler.build_directory
    prefix, target = get_package_name(manifest["name"]), toolchain.target
    artifact_directory = build_directory / "c-library"
    artifact_directory.mkdir()
    shared_library = artifact_directory / get_shared_library_name(prefix, target)
    header = render_template("library/library.h", name=manifest["name"], prefix=prefix)
    for path in (build_directory / "library.h", artifact_directory / f"{prefix}.h"):
        path.write_text(header, encoding="utf-8", newline="\n")
    (build_directory / "cases.bin").write_bytes(b"".join(map(_pack_case, self_check_cases)))

    progress.start_stage(f"Compiling the C library for {target}")
    interface_units = [Unit(TEMPLATES / "library" / file, (f"-DTOKC_PREFIX={prefix}",)) for file in _INTERFACE_FILES]
    shared_objects = unit_compiler.compile_units([*encoder_units, *interface_units])
    with create_object_directory(build_directory) as directory:
        # `prefix_symbols` rewrites these copies. Their names go into the archive, so they depend on no other output.
        objects = [
            shutil.copyfile(path, directory / f"{index}-{path.name.partition('-')[2]}")
            for index, path in enumerate(shared_objects)
        ]
        _link_shared_library(toolchain, objects, shared_library, prefix)
        prefix_symbols(objects, prefix)
        toolchain.archive(objects, artifact_directory / f"lib{prefix}.a")

    can_run_here = target == get_host_target()
    if can_run_here:
        progress.start_stage("Checking the C library against the reference")
        subprocess_check.call_in_child(_run_self_check, shared_library, prefix, cwd=build_directory)
    manifest = record_build(manifest, shared_library.name, toolchain, None, checked=can_run_here)
    (artifact_directory / f"{prefix}.json").write_bytes(serialize_manifest(manifest))
    return BuildArtifact(artifact_directory, manifest)


def _link_shared_library(toolchain: Toolchain, objects: list[Path], output: Path, prefix: str) -> None:
    match toolchain.target.system:
        case "macos":
            toolchain.link(objects, output, flags=[f"-Wl,-install_name,@rpath/{output.name}"])
        case "windows":
            # A DLL has no symbol visibility, only a list of exports.
            directory = objects[0].parent
            exports = [name for name in list_symbols(objects, defined=True) if name.startswith(f"{prefix}_")]
            toolchain.link([*objects, write_module_definition(output.name, exports, directory)], output)
            toolchain.create_import_library(output.name, exports, directory).replace(output.with_suffix(".lib"))
        case _:
            toolchain.link(objects, output, flags=[f"-Wl,-soname,{output.name}"])


def open_library(shared_library: Path) -> tuple[cffi.FFI, Any]:
    """Loads a built library through cffi, with the declarations of the header beside it."""
    header = shared_library.with_name(f"{shared_library.stem.removeprefix('lib')}.h").read_text()
    ffi = cffi.FFI()
    ffi.cdef(re.sub(r"^#ifdef __cplusplus\n.*\n|^#.*", "", header, flags=re.MULTILINE))
    return ffi, ffi.dlopen(str(shared_library))


def _pack_case(case: dict[str, Any]) -> bytes:
    """Serializes `case` as a `RecordedCase` of self_check.c."""
    text, decoded, ids = case["text"].encode(), case["decoded"].encode(), case["ids"]
    packed: bytes = struct.pack(f"<3I{len(ids)}I", len(text), len(decoded), len(ids), *ids) + text + decoded
    return packed + bytes(-len(packed) % 4)


def _run_self_check(shared_library: Path, prefix: str) -> None:
    ffi, library = open_library(shared_library)
    text: Any = ffi.new("tokc_text *", [ffi.NULL, 0])
    if status := getattr(library, f"{prefix}_self_check")(text):
        message = ffi.string(getattr(library, f"{prefix}_status_message")(status))
        raise CompileError(f"{os.fsdecode(message)}, for the text {bytes(ffi.buffer(text.data, text.length))!r:.1000}")
