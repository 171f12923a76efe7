"""Wrap a transformers tokenizer: either one that is loaded, or one that is restored from a snapshot."""

import base64
import contextlib
import copy
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from transformers.tokenization_utils_tokenizers import TokenizersBackend

from tokc import names, on_demand, transformers_snapshot
from tokc.hf import hooks, mutation_hooks
from tokc.hf.backend_copy import copy_backend
from tokc.hf.state import WrapperState
from tokc.transformers_snapshot import LoadCall, Snapshot

SNAPSHOT_DIRECTORY_NAME = "transformers-snapshots"


def _get_backend(tokenizer: Any) -> tokenizers.Tokenizer:
    if not isinstance(tokenizer, TokenizersBackend) or not isinstance(tokenizer._tokenizer, tokenizers.Tokenizer):
        raise TypeError(
            f"tokc.hf.wrap takes a transformers tokenizer that runs on `tokenizers` (a TokenizersBackend), "
            f"and {type(tokenizer).__name__} is not one"
        )
    return tokenizer._tokenizer


def copy_tokenizer(tokenizer: Any) -> Any:
    """A deep copy with the same results, which `copy.deepcopy` alone does not give for a Unigram model."""
    backend = _get_backend(tokenizer)
    copied = copy.deepcopy(tokenizer, {id(backend): copy_backend(backend)})
    replaced_methods = [name for name in mutation_hooks.REPLACEABLE_METHODS if name in vars(backend)]
    if replaced_methods == ["decode"] and hasattr(copied, "_wrap_decode_method_backend_tokenizer"):
        copied._wrap_decode_method_backend_tokenizer()  # CLIP's replacement is a closure over its own backend.
    elif replaced_methods:
        raise ValueError(
            f"the backend's `{replaced_methods[0]}` was replaced, and cannot be copied: replace it after wrap"
        )
    return copied


def _attach_state(tokenizer: Any, state: WrapperState) -> Any:
    state.refresh()
    hooks.install_methods()
    tokenizer._tokc = state
    return tokenizer


def wrap_in_place(tokenizer: Any, *, may_compile: bool = True) -> Any:
    """As `tokc.hf.wrap`, without the copy."""
    backend = _get_backend(tokenizer)
    if tokenizer.__dict__.get("_tokc") is not None:
        tokenizer._tokc.may_compile = may_compile
        return tokenizer
    state = WrapperState(str(tokenizer.name_or_path), may_compile)
    state.set_backend(backend)
    return _attach_state(tokenizer, state)


def wrap_if_supported(tokenizer: Any, *, may_compile: bool = True) -> Any:
    """As `wrap_in_place`, for loaders that also return tokenizers of other kinds."""
    if isinstance(tokenizer, TokenizersBackend):
        return wrap_in_place(tokenizer, may_compile=may_compile)
    warnings.warn(
        f"{type(tokenizer).__name__} has no `tokenizers` backend, so it does not run on tokc",
        skip_file_prefixes=tuple(str(Path(file).parent) for file in (names.__file__, transformers.__file__)),
    )
    return tokenizer


def load_wrapped(call: LoadCall, *, may_compile: bool) -> Any:
    """The wrapped result of `call`. If a snapshot of it exists, the backend is built only when it is first needed."""
    if not issubclass(call.cls, TokenizersBackend) or call.key is None:
        return wrap_if_supported(call.run(), may_compile=may_compile)
    path = Path(names.get_data_directory(), SNAPSHOT_DIRECTORY_NAME, call.key)
    state = WrapperState(call.name, may_compile)
    if (snapshot := _find_snapshot(call, path)) is not None:
        state.defer_loading(snapshot, call.run_on_original_files)
    else:
        loaded_tokenizer = call.run()
        if (data := call.take_snapshot(loaded_tokenizer)) is None:
            return wrap_in_place(loaded_tokenizer, may_compile=may_compile)
        _store_snapshot(data, path)
        # The first load gives the same object as later ones, so that their pickles, and cache keys, are equal.
        snapshot = call.read_snapshot(data)
        state.defer_loading(snapshot, lambda: loaded_tokenizer)
        state.load_backend()
    tokenizer: Any = object.__new__(call.cls)
    vars(tokenizer).update(snapshot.attributes)
    return _attach_state(tokenizer, state)


def _find_snapshot(call: LoadCall, path: Path) -> Snapshot | None:
    with contextlib.suppress(OSError, zlib.error):
        return call.read_snapshot(path.read_bytes())
    if (module := on_demand.find_tokenizer(transformers_snapshot.KEY_FIELD, path.name)) is None:
        return None
    return call.read_snapshot(base64.b64decode(module.info[transformers_snapshot.DATA_FIELD]))


def _store_snapshot(data: bytes, path: Path) -> None:
    with contextlib.suppress(OSError):  # On a read-only file system, the next process loads the files again.
        names.create_data_directory()
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            temporary = Path(directory, path.name)
            temporary.write_bytes(data)
            temporary.replace(path)
