"""Notify listeners of every mutation of a `tokenizers.Tokenizer`.

Its components are references to shared Rust objects, so `backend.normalizer.lowercase = False` changes a pipeline
without changing any Python object. Serializing the pipeline on each call would cost more than the call. Instead, the
mutating methods of `tokenizers` are wrapped once, to run the unpatched method and then notify the listeners.
"""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tokc.backend_source import PIPELINE_PARTS

# Each component's base class, and the attribute of a Tokenizer that holds one.
COMPONENT_CLASSES = {
    normalizers.Normalizer: "normalizer",
    pre_tokenizers.PreTokenizer: "pre_tokenizer",
    models.Model: "model",
    processors.PostProcessor: "post_processor",
    decoders.Decoder: "decoder",
}
SEQUENCE_CLASSES = {
    normalizers.Sequence: "normalizer",
    pre_tokenizers.Sequence: "pre_tokenizer",
    processors.Sequence: "post_processor",
}
REPLACEABLE_METHODS = ("encode_batch", "decode")

# Held while listeners are notified, and while a listener reads the pipeline.
lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


class Listener(Protocol):
    backend: Tokenizer | None

    def invalidate(self, *parts: str) -> None: ...


_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()


def add_listener(listener: Listener) -> None:
    """Call `listener.invalidate(part)` whenever that part of `listener.backend` may have changed."""
    with lock:
        _hook_mutating_methods()
        _listeners.add(listener)


def _notify_listeners(backend: Tokenizer | None, *parts: str) -> None:
    """A component does not know its owners, so `backend` is None when one is mutated, and all are notified."""
    with lock:
        for listener in _listeners:
            if backend is None or listener.backend is backend:
                listener.invalidate(*parts)


def _hook_method(cls: type, name: str, callback: Callable[..., None]) -> None:
    unpatched_method = getattr(cls, name)

    @functools.wraps(unpatched_method)
    def call_and_notify(self: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return unpatched_method(self, *args, **kwargs)
        finally:
            callback(self, *args)

    setattr(cls, name, call_and_notify)


def _notify_of_assignment(backend: Tokenizer, name: str, value: object) -> None:
    if name in PIPELINE_PARTS or name in REPLACEABLE_METHODS:
        _notify_listeners(backend, name)


@functools.cache
def _hook_mutating_methods() -> None:
    for classes, method_names in (
        (COMPONENT_CLASSES, ("__setattr__", "__setstate__")),
        (SEQUENCE_CLASSES, ("__setitem__",)),
    ):
        for cls, part in classes.items():
            for name in method_names:
                _hook_method(cls, name, lambda *_, part=part: _notify_listeners(None, part))
    _hook_method(Tokenizer, "__setattr__", _notify_of_assignment)
    _hook_method(Tokenizer, "__setstate__", lambda backend, *_: _notify_listeners(backend, *PIPELINE_PARTS))
    for name in ("add_tokens", "add_special_tokens"):
        _hook_method(Tokenizer, name, lambda backend, *_: _notify_listeners(backend, "added_tokens"))
    for name in ("train", "train_from_iterator"):  # Other tokenizers may share the model that is trained.
        _hook_method(Tokenizer, name, lambda *_: _notify_listeners(None, "model", "added_tokens"))
