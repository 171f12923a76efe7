"""Forward what a drop-in module does not implement to the library that it replaces."""

import importlib
import importlib.util
import os
import warnings
from collections.abc import Callable
from typing import Any


def make_module_getattr(library_name: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds attributes and submodules in `library_name`, imported on first use."""

    def get_attribute(name: str) -> Any:
        # The import system and `inspect` probe for names such as `__wrapped__`, which must not import the library.
        if name.startswith("__") and name not in ("__all__", "__version__"):
            raise AttributeError(name)
        library = importlib.import_module(library_name)
        if name == "__all__":  # For `import *`.
            return [member for member in dir(library) if not member.startswith("_")]
        is_submodule = hasattr(library, "__path__") and importlib.util.find_spec(f"{library_name}.{name}")
        return importlib.import_module(f"{library_name}.{name}") if is_submodule else getattr(library, name)

    return get_attribute


def warn_of_fallback(error: Exception, library_name: str) -> None:
    """Warn that a model runs on `library_name`, because compiling it was refused with `error`."""
    warnings.warn(
        f"tokc cannot compile this model, so it runs on {library_name}: {error}",
        skip_file_prefixes=(os.path.dirname(__file__) + os.sep,),
    )
