"""Builds a Python extension module."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tokc.compiler.c_layout import TEMPLATES
from tokc.compiler.toolchain.c_compiler import Toolchain, create_object_directory, find_toolchain
from tokc.compiler.toolchain.platforms import Interpreter, Target, find_interpreter
from tokc.compiler.toolchain.symbols import list_symbols
from tokc.compiler.toolchain.unit_compiler import UnitCompiler
from tokc.compiler.toolchain.units import Unit

_PYTHON_SYMBOL = re.compile(r"(?:__imp_)?(_?Py\w+)")
_ABI_MACROS = {"t": "Py_GIL_DISABLED", "d": "Py_DEBUG"}


def build_extension(
    units: Sequence[Unit],
    output: Path,
    *,
    cwd: Path,
    flags: Sequence[str] = (),
    toolchain: Toolchain | None = None,
    interpreter: Interpreter | None = None,
) -> None:
    """Compiles and links a Python extension, by default for the running interpreter.

    `cwd` and the templates are on the include path, and `flags` go to every unit.
    """
    toolchain = toolchain or find_toolchain()
    interpreter = interpreter or find_interpreter()
    cwd = cwd.resolve()
    python_flags = copy_python_headers(interpreter, toolchain.target, cwd)
    with create_object_directory(cwd) as directory, UnitCompiler(toolchain, cwd, directory, flags) as unit_compiler:
        objects = unit_compiler.compile_units([unit.add_flags(python_flags) for unit in units])
        link_extension(objects, output.resolve(), toolchain, interpreter)


def copy_python_headers(interpreter: Interpreter, target: Target, build_directory: Path) -> list[str]:
    """Copies Python's headers, with a pyconfig.h that is right for `target`. Returns the flags that use them."""
    interpreter.require_headers()
    # A path that is constant relative to `build_directory` lets a compiler cache share objects among builds.
    destination = build_directory / "python-headers"
    (destination / "cpython").mkdir(parents=True, exist_ok=True)
    for header in [*interpreter.include.glob("*.h"), *interpreter.include.glob("cpython/*.h")]:
        shutil.copyfile(header, destination / header.relative_to(interpreter.include))
    flags = ["-isystem", str(destination), f"-ffile-prefix-map={destination}=python"]
    if target.operating_system == interpreter.target.operating_system != "windows":
        shutil.copyfile(interpreter.config_header, destination / "pyconfig.h")
        return flags
    shutil.copyfile(TEMPLATES / "python" / "cross_pyconfig.h", destination / "pyconfig.h")
    return flags + [f"-D{_ABI_MACROS[flag]}=1" for flag in interpreter.abiflags]


def link_extension(objects: Sequence[Path], output: Path, toolchain: Toolchain, interpreter: Interpreter) -> None:
    # On Unix, Python's symbols come from the process that imports the module. A DLL must name their library.
    flags = ["-undefined", "dynamic_lookup"] if toolchain.target.system == "macos" else []
    if toolchain.target.system == "windows":
        matches = map(_PYTHON_SYMBOL.fullmatch, list_symbols(objects, defined=False))
        symbols = sorted({match[1] for match in matches if match})
        objects = [*objects, toolchain.create_import_library(interpreter.windows_dll_name, symbols, objects[0].parent)]
    toolchain.link(objects, output, flags=flags)
