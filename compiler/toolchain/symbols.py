"""Queries and rewrites the global symbols of a set of object files."""

from collections.abc import Sequence
from pathlib import Path

from tokc.compiler.toolchain.object_files import read_object_file


def prefix_symbols(objects: Sequence[Path], prefix: str) -> None:
    """Renames, in place, the global symbols that `objects` define, unless they start with `prefix` and `_`.

    A program can then link the static libraries of several tokenizers. Hidden symbols would still collide in one link.
    """
    files = [read_object_file(path) for path in objects]
    prefix = files[0].c_name_prefix + prefix
    defined_names = {symbol.name for file in files for symbol in file.symbols if symbol.is_defined}
    # No C identifier has a dot, so the new names cannot collide with a program's own.
    new_names = {name: f"{prefix}.{name}" for name in defined_names if not name.startswith(f"{prefix}_")}
    for file in files:
        file.rename_symbols(new_names)


def list_symbols(objects: Sequence[Path], *, defined: bool) -> list[str]:
    """The sorted global symbols that any of `objects` defines, or that any of them needs."""
    files = map(read_object_file, objects)
    return sorted({symbol.name for file in files for symbol in file.symbols if symbol.is_defined == defined})
