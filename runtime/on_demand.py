"""Finds the module that was compiled from a given model, or compiles it. The drop-in classes share this."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import tokc
from tokc.manifest import read_installed_manifests
from tokc.names import create_data_directory, normalize_name

if TYPE_CHECKING:
    from tokc.api import Tokenizer
    from tokc.source import Source

_NO_MATCH_MESSAGE = "no compiled module matches this tokenizer"


def find_tokenizer(field: str, value: str) -> Tokenizer | None:
    """The first installed tokenizer whose `info[field]` is `value` and that this Python can load."""
    for name, manifest in read_installed_manifests():
        if manifest["info"].get(field) != value:
            continue
        try:
            tokenizer = tokc.load(name)
        except tokc.NotCompiledError, ValueError, ImportError:  # Removed, misnamed, or built for another Python.
            continue
        if tokenizer.info.get(field) == value:  # The process may have loaded an older module of this name.
            return tokenizer
    return None


def find_or_compile(
    field: str, value: str, *, name: str, source: Callable[[], Source], may_compile: bool, hint: str
) -> Tokenizer:
    """As `find_tokenizer`, but a miss compiles `source()` as `name`, or raises an error that ends in `hint`."""
    if (tokenizer := find_tokenizer(field, value)) is not None:
        return tokenizer
    if not may_compile:
        raise tokc.NotCompiledError(f"{_NO_MATCH_MESSAGE}. {hint}")
    from tokc.compiler.errors import CompileError, UnsupportedTokenizerError

    try:
        return _compile_once(field, value, name, source)
    except UnsupportedTokenizerError:
        raise
    except (CompileError, ImportError, OSError) as error:
        if (tokenizer := find_tokenizer(field, value)) is not None:  # Another process may have installed it.
            return tokenizer
        raise tokc.NotCompiledError(f"{_NO_MATCH_MESSAGE}, and compiling one failed: {error}\n{hint}") from error


def _compile_once(field: str, value: str, name: str, load_source: Callable[[], Source]) -> Tokenizer:
    """Of the processes that need a module at the same time, one compiles it and the others then load it."""
    import logging

    from tokc.file_lock import lock_file

    # A warning reaches standard error even if the application has not configured logging.
    log_warning = logging.getLogger("tokc").warning
    lock_path = Path(create_data_directory(), f".compiling-{normalize_name(name)}")
    with lock_file(lock_path, on_wait=lambda: log_warning("tokc: waiting for another process to compile %s", name)):
        if (tokenizer := find_tokenizer(field, value)) is not None:
            return tokenizer
        from tokc.compiler import compile

        source = load_source()
        log_warning("tokc: compiling %s into %s. This happens once, and can take a minute.", name, lock_path.parent)
        directory = compile(source, name=name)
    if (tokenizer := find_tokenizer(field, value)) is None:
        raise tokc.NotCompiledError(
            f"{_NO_MATCH_MESSAGE}: {directory} was compiled, but a package of that name shadows it"
        )
    return tokenizer


def is_unsupported_tokenizer_error(error: Exception) -> bool:
    """Whether `find_or_compile` raised `error` because tokc cannot reproduce the tokenizer exactly."""
    from tokc.compiler.errors import UnsupportedTokenizerError

    return isinstance(error, UnsupportedTokenizerError)


def convert_rank_file(data: bytes, label: str, pattern: str) -> Source:
    """The compiler's input for the tiktoken rank file `data`. Error messages call the file `label`.

    Every error is an `UnsupportedTokenizerError`, because tiktoken accepts ranks that exceed a rank file's limits.
    """
    from tokc.compiler.errors import CompileError, UnsupportedTokenizerError
    from tokc.compiler.frontend.loading.ranks import lower_rank_file

    try:
        source = lower_rank_file(data, label, pattern, {})
    except UnsupportedTokenizerError:
        raise
    except CompileError as error:
        raise UnsupportedTokenizerError("mergeable_ranks or pat_str", str(error)) from error
    if source.info["tiktoken"]["pattern"] != pattern:
        raise UnsupportedTokenizerError("pat_str", f"{pattern!r} is the name of an encoding, not a regex")
    return source
