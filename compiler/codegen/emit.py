"""Turns an Image into files for the C compiler. Only numbers reach the C source; all text goes into the tables."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from tokc.compiler.c_layout import TEMPLATES, FieldValue, Struct, Table, ffi
from tokc.compiler.codegen.image import Image
from tokc.compiler.codegen.package_code import hash_package_code, read_package_code
from tokc.compiler.ir.spec import Spec

_TABLE_ALIGNMENT = 64


def build_package_files(spec: Spec) -> dict[str, bytes]:
    """Returns the files that accompany the extension in a compiled package, by path."""
    code_hash, files = hash_package_code(), read_package_code()
    for path in files:
        root_package = "." * (1 + path.count("/"))  # As a relative import.
        files[path] += render_template(
            "compiled_package/guard.py", package_code=code_hash, root_package=root_package
        ).encode()
    return files | spec.files


type _Initializers = list[tuple[str, str]]
"""C designated initializers, as (designator, expression)."""


@dataclass(frozen=True)
class _StructArray:
    type: str
    name: str
    rows: list[_Initializers]


@dataclass
class _Layout:
    """Collects the tables, deduplicated, and the arrays of structs, each before anything that points to it."""

    tables: bytearray = field(default_factory=bytearray)
    table_offsets: dict[bytes, int] = field(default_factory=dict)
    arrays: list[_StructArray] = field(default_factory=list)

    def add_table(self, table: Table) -> str:
        """Returns the C expression for the address of `table`."""
        data = table.tobytes()
        if data not in self.table_offsets:
            self.table_offsets[data] = len(self.tables)
            self.tables += data + bytes(_TABLE_ALIGNMENT - len(data) % _TABLE_ALIGNMENT)
        return f"TABLE({self.table_offsets[data]})"

    def add_array(self, structs: list[Struct], item_type: Any, name: str) -> str:
        rows = [self.add_value(struct, item_type, "", f"{name}_{index}") for index, struct in enumerate(structs)]
        self.arrays.append(_StructArray(item_type.cname, name, rows))
        return name

    def add_value(self, value: FieldValue, ctype: Any, designator: str, name: str) -> _Initializers:
        """Returns the initializers of `value`, whose cffi type is `ctype`. Arrays are named after `name`."""
        match value:
            case np.ndarray():
                return [(designator, self.add_table(value))]
            case Mapping():
                fields = dict(ctype.fields)
                return [
                    initializer
                    for key, member in value.items()
                    for initializer in self.add_value(member, fields[key].type, f"{designator}.{key}", f"{name}_{key}")
                ]
            case tuple():
                return [
                    initializer
                    for index, item in enumerate(value)
                    for initializer in self.add_value(item, ctype.item, f"{designator}[{index}]", name)
                ]
            case list():
                return [(designator, self.add_array(value, ctype.item, name))] if value else []
            case float():
                return [(designator, value.hex())]
            case _:
                return [(designator, f"{value:#x}u" if value >> 31 else f"{value:d}")]


def emit_c_sources(image: Image, name: str, output_directory: Path) -> None:
    """Writes baked.h, tables.S and tables.bin."""
    if not f"tokc_{name}".isidentifier() or not name.isascii():
        raise ValueError(f"name={name!r} is not a normalized module name")
    layout = _Layout()
    variables = {
        "name": name,
        "fields": layout.add_value(image.model, ffi.typeof("Model"), "", "baked"),
        "arrays": layout.arrays,
        "tables_hash": hashlib.sha256(layout.tables).hexdigest(),
        "sizes": [(struct, ffi.sizeof(struct)) for struct in sorted(ffi.list_types()[0])],
    }
    (output_directory / "tables.bin").write_bytes(layout.tables)
    for file_name in ("baked.h", "tables.S"):
        (output_directory / file_name).write_text(render_template(file_name, **variables), encoding="ascii")


def render_template(file_name: str, **variables: object) -> str:
    """Renders templates/`file_name`.j2."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(f"{file_name}.j2").render(variables)
