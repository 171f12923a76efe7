"""The constants and structs that Python shares with C. They are read from engine/model.h, their only definition."""

import re
import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import cffi
import numpy as np
from numpy.typing import NDArray

TEMPLATES = Path(str(resources.files("tokc.templates")))


def load_constants(ffi: cffi.FFI) -> Any:
    """cffi exposes enum constants only on a library. Any library will do, and Windows has no default one."""
    return ffi.dlopen("kernel32" if sys.platform == "win32" else None)


def read_declarations(header_name: str) -> str:
    """Returns a header of templates/engine/ without its preprocessor directives, which cffi cannot parse."""
    return re.sub(r"(?m)^#.*$", "", (TEMPLATES / "engine" / header_name).read_text(encoding="utf-8"))


ffi = cffi.FFI()
ffi.cdef(read_declarations("model.h"))
C = load_constants(ffi)
"""The header's enum constants, as attributes."""

type Table = NDArray[np.generic]
type FieldValue = int | float | Table | Struct | tuple[Struct, ...] | list[Struct]
"""A table or a list initializes a pointer to its elements, and a tuple initializes an inline array."""
type Struct = Mapping[str, FieldValue]
"""The fields of a C struct, by name; an omitted field is zero. The emitter checks each name against the header."""
