"""Install the methods that run a wrapped tokenizer on its compiled module.

Python looks `__call__` up on the class, and a wrapped tokenizer keeps its class. So the methods are set on
`TokenizersBackend`, the base class of every model's tokenizer. For an unwrapped tokenizer, each calls the method that
it replaced.
"""

import functools
import inspect
from typing import Any

from transformers.tokenization_utils_tokenizers import TokenizersBackend

from tokc.hf import chat, deferred, encodings, methods, mutation_hooks


def install_methods() -> None:
    cls: Any = TokenizersBackend
    with mutation_hooks.lock:
        if "_tokc" in vars(cls):
            return
        cls._tokc = None
        cls._tokenizer = deferred.DeferredBackendAttribute()
        cls.__getattr__ = deferred.hook_getattr(cls.__getattr__)
        for name in deferred.VOCABULARY_MEMBERS:
            setattr(cls, name, deferred.hook_vocabulary_member(inspect.getattr_static(cls, name)))
        for name, replacement in (
            methods.REPLACEMENT_METHODS | {"apply_chat_template": chat.apply_chat_template}
        ).items():
            setattr(methods.unpatched_methods, name, getattr(cls, name))
            setattr(cls, name, functools.wraps(getattr(cls, name))(replacement))
        encodings.hook_reference_functions()
