"""The destinations of a compile: a directory of modules, of wheels or of C libraries, or a Rust crate."""

import os
from pathlib import Path

from tokc.compiler.errors import CompileError
from tokc.compiler.packaging.outputs.base import Output
from tokc.compiler.packaging.outputs.library import LibraryOutput
from tokc.compiler.packaging.outputs.module import ModuleOutput
from tokc.compiler.packaging.outputs.rust_crate import RustCrateOutput
from tokc.compiler.packaging.outputs.wheel import WheelOutput, parse_wheel_version, read_entry_time
from tokc.compiler.toolchain.platforms import Interpreter, Target, get_host_target
from tokc.file_system import StrPath
from tokc.names import get_data_directory


def choose_outputs(
    name: str,
    name_is_default: bool,
    target: Target | None,
    interpreter: Interpreter,
    *,
    out: StrPath | None,
    wheel: StrPath | None,
    c_library: StrPath | None,
    rust_crate: StrPath | None,
    wheel_version: str | None,
) -> list[Output]:
    """The requested outputs, or else a module in the user's data directory."""
    if target is None and interpreter.target != get_host_target():
        raise CompileError(f"{interpreter.executable} is for another platform: add `--target {interpreter.target}`")
    if wheel_version is not None and wheel is None:
        raise CompileError("--wheel-version needs --wheel DIR")
    target = target or interpreter.target
    if out is None and wheel is None and c_library is None and rust_crate is None:
        if target != interpreter.target:
            raise CompileError(f"a module for {target} cannot run here: set its destination with --wheel or --out")
        out = get_data_directory()
    if out is not None or wheel is not None:
        interpreter.require_headers()

    outputs: list[Output] = []
    if out is not None:
        outputs.append(ModuleOutput(Path(os.path.abspath(out)), name, name_is_default, target, interpreter))
    if wheel is not None:
        read_entry_time()  # Refuses an invalid SOURCE_DATE_EPOCH before the build, and before any output is written.
        version = None if wheel_version is None else parse_wheel_version(wheel_version)
        outputs.append(WheelOutput(Path(os.path.abspath(wheel)), name, name_is_default, target, interpreter, version))
    if c_library is not None:
        outputs.append(LibraryOutput(Path(os.path.abspath(c_library)), name, name_is_default, target, None))
    if rust_crate is not None:
        outputs.append(RustCrateOutput(Path(os.path.abspath(rust_crate)), name, name_is_default, target, None))
    return outputs
