"""Load compiled tokenizers by name.

>>> import tokc
>>> tokc.load("gpt2").encode("Hello, world.")
[15496, 11, 995, 13]
"""

# Loading takes a fraction of a millisecond, and `typing` or `importlib.util` alone would take several. So this module
# imports only modules that the interpreter loads at start-up, including the frozen ones behind importlib.
import os
import sys
from _frozen_importlib import module_from_spec
from _frozen_importlib_external import EXTENSION_SUFFIXES, spec_from_file_location
from _thread import RLock

from tokc.names import MANIFEST_FILE_NAME, PACKAGE_PREFIX, get_package_name, get_search_path, is_hub_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from tokc.api import Tokenizer

__all__ = ["NotCompiledError", "installed", "load"]

_import_lock = RLock()
# A fork waits for other threads' loads, so the child inherits neither a held lock nor a partly initialized module.
if sys.platform != "win32":
    os.register_at_fork(
        before=_import_lock.acquire, after_in_parent=_import_lock.release, after_in_child=_import_lock.release
    )


class NotCompiledError(LookupError):
    """No compiled tokenizer has the name."""


def __getattr__(name: str) -> object:
    """Import a subpackage on first use, so that `tokc.hf.wrap` works after a plain `import tokc`."""
    if name not in ("corpus", "hf", "sentencepiece", "tiktoken"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    __import__(f"{__name__}.{name}")
    return sys.modules[f"{__name__}.{name}"]


def load(name: str) -> Tokenizer:
    """The compiled tokenizer called `name`, or compiled from the hub model `name` ("openai-community/gpt2").

    The search covers `TOKC_PATH`, then installed packages, then the user's data directory, and
    never the current directory. As with `import`, later calls return the same object.
    """
    with _import_lock:
        if is_hub_name(name):
            from tokc.manifest import resolve_hub_name

            name = resolve_hub_name(name)
        package = get_package_name(name)
        if package not in sys.modules:
            _import_package(package, _find_package(name, package))
    tokenizer: Tokenizer = __import__(package).tokenizer
    return tokenizer


def installed() -> Iterator[tuple[str, str]]:
    """The (name, package directory) of every compiled tokenizer, in lookup order: `load` selects the first match."""
    for directory in get_search_path():
        try:
            entries = sorted(os.listdir(directory))
        except OSError:
            continue
        for entry in entries:
            path = os.path.join(directory, entry)
            if entry.startswith(PACKAGE_PREFIX) and entry.isidentifier() and _is_compiled_package(path):
                yield entry.removeprefix(PACKAGE_PREFIX), path


def _is_compiled_package(path: str) -> bool:
    return os.path.isfile(f"{path}/{MANIFEST_FILE_NAME}")


def _find_package(name: str, package: str) -> str:
    for directory in get_search_path():
        if _is_compiled_package(path := f"{directory}{os.sep}{package}"):
            return path
    found_names = ", ".join(sorted({installed_name for installed_name, _ in installed()})) or "none"
    raise NotCompiledError(
        f"no compiled tokenizer is named {name!r} (found: {found_names}). "
        f"Run `tokc compile SOURCE --name {name}`, or add the directory that holds {package} to TOKC_PATH."
    )


def _import_package(package: str, path: str) -> None:
    # As in Python's own search, __init__.py comes last. It only reports that no extension fits this platform.
    for suffix in (*EXTENSION_SUFFIXES, ".py"):
        if os.path.isfile(file := f"{path}{os.sep}__init__{suffix}"):
            break
    else:
        raise ImportError(f"{path} holds no module for this Python: compile it again", name=package, path=path)
    spec = spec_from_file_location(package, file, submodule_search_locations=[path])
    assert spec is not None and spec.loader is not None
    module = sys.modules[package] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[package]
        raise
