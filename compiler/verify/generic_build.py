"""The kernels built once, with the model as an argument. Tests use it to try thousands of models with no C compile."""

import importlib.util
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tokc.compiler.c_layout import ffi
from tokc.compiler.codegen.image import Image
from tokc.compiler.toolchain.extension import build_extension
from tokc.compiler.toolchain.platforms import get_host_target
from tokc.compiler.toolchain.units import list_kernel_and_engine_units, list_python_units

if TYPE_CHECKING:
    from tokc.api import Tokenizer


class GenericBuild:
    def __init__(self, directory: Path, flags: Sequence[str] = ()) -> None:
        """Builds in `directory`, unless it holds a build already."""
        path = directory / f"tokc_generic{sysconfig.get_config_var('EXT_SUFFIX')}"
        if not path.exists():
            units = list_kernel_and_engine_units(get_host_target()) + list_python_units()
            build_extension(units, path.with_suffix(".new"), cwd=directory, flags=flags)
            path.with_suffix(".new").replace(path)
        spec = importlib.util.spec_from_file_location("tokc_generic", path)
        assert spec is not None and spec.loader is not None
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)

    def load(self, image: Image, directory: Path | str = "") -> Tokenizer:
        """`directory` is where the Spec's files are, for the adapters that need them."""
        model, buffers = build_model_struct(image)
        tokenizer: Tokenizer = self.module.load(
            ffi.buffer(model), buffers, "generic", "tokc.templates.compiled_package", str(directory)
        )
        return tokenizer


def build_model_struct(image: Image) -> tuple[Any, list[Any]]:
    """A `Model *`, and the objects that must live as long as it does."""
    buffers: list[Any] = []

    def convert_value(value: Any, ctype: Any) -> Any:
        if isinstance(value, dict):
            types = dict(ctype.fields)
            return {name: convert_value(part, types[name].type) for name, part in value.items()}
        if isinstance(value, tuple):
            return [convert_value(part, ctype.item) for part in value]
        if isinstance(value, np.ndarray):
            # Exactly as long as the table, so that a sanitizer sees any read past it.
            buffers.append(ffi.new("char[]", max(value.nbytes, 1)))
            ffi.buffer(buffers[-1])[: value.nbytes] = value.tobytes()
            return ffi.cast(ctype, buffers[-1])
        if isinstance(value, list):
            structs = ffi.new(f"{ctype.item.cname}[]", [convert_value(part, ctype.item) for part in value])
            buffers.append(structs)
            return structs
        return value

    model = ffi.new("Model *", convert_value(image.model, ffi.typeof("Model")))
    return model, [*buffers, model]
