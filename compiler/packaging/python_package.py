"""Builds the package `tokc_<name>`: the extension and the files beside it."""

import json
from importlib import resources

from tokc.compiler.c_layout import TEMPLATES
from tokc.compiler.packaging.manifest import record_build, serialize_manifest
from tokc.compiler.packaging.outputs.base import BuildArtifact
from tokc.compiler.progress import Progress
from tokc.compiler.toolchain.extension import link_extension
from tokc.compiler.toolchain.platforms import Interpreter, find_interpreter
from tokc.compiler.toolchain.unit_compiler import UnitCompiler
from tokc.compiler.toolchain.units import Unit
from tokc.compiler.verify import Recording, subprocess_check
from tokc.manifest import Manifest
from tokc.names import MANIFEST_FILE_NAME, get_package_name
from tokc.source import Source

_INIT_TYPE_STUB = b"from .api import Tokenizer\n\ntokenizer: Tokenizer\n"


def build_package(
    unit_compiler: UnitCompiler,
    units: list[Unit],
    source: Source,
    manifest: Manifest,
    recording: Recording,
    package_files: dict[str, bytes],
    interpreter: Interpreter,
    progress: Progress,
) -> BuildArtifact:
    """Links `units` into a package with `package_files`, and checks the result if this machine can run it."""
    toolchain = unit_compiler.toolchain
    package = unit_compiler.build_directory / "packages" / get_package_name(manifest["name"])
    package.mkdir(parents=True)
    extension = package / f"__init__{interpreter.get_extension_suffix(toolchain.target)}"
    can_run_here = toolchain.target == interpreter.target

    progress.start_stage(f"Compiling C for {interpreter} on {toolchain.target}")
    link_extension(unit_compiler.compile_units(units), extension, toolchain, interpreter)

    manifest = record_build(manifest, extension.name, toolchain, interpreter, checked=can_run_here)
    files = {
        **package_files,
        "__init__.py": (TEMPLATES / "compiled_package" / "entry_points" / "wrong_platform.py").read_bytes(),
        "__init__.pyi": _INIT_TYPE_STUB,
        "__main__.py": (TEMPLATES / "compiled_package" / "entry_points" / "self_check.py").read_bytes(),
        "api.pyi": resources.files("tokc").joinpath("api.pyi").read_bytes(),
        "expected.json": json.dumps(recording.self_check_cases, separators=(",", ":")).encode(),
        "py.typed": b"",
        MANIFEST_FILE_NAME: serialize_manifest(manifest),
    }
    for name, data in files.items():
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_bytes(data)

    if can_run_here:
        progress.start_stage("Checking against the reference")
        if interpreter.native_suffix == find_interpreter().native_suffix:
            summary = subprocess_check.check_with_recording(package, recording, source)
        else:  # The references may not be installed in that Python.
            summary = subprocess_check.run_self_check(package, interpreter)
        progress.report_result(summary)
    return BuildArtifact(package, manifest)
