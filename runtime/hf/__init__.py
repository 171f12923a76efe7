"""Run transformers tokenizers on compiled modules.

>>> import tokc.hf
>>> from transformers import AutoTokenizer
>>> tokenizer = tokc.hf.wrap(AutoTokenizer.from_pretrained("openai-community/gpt2"))
>>> tokenizer("Hello, world.")["input_ids"]
[15496, 11, 995, 13]
"""

# vLLM and SGLang import this package even when their plug-in is off, so each function imports what it needs.
import contextlib
import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokc import api

__all__ = ["compiled", "patch", "unpatch", "wrap"]

_patches = contextlib.ExitStack()


def wrap[T](tokenizer: T, *, compile: bool = True) -> T:
    """A copy of `tokenizer`, of the same class and with the same results, that runs on a compiled module.

    The module is found by a hash of the tokenizer's pipeline, and compiled if there is none. If that fails, or
    `compile` is false, `tokc.NotCompiledError` names the command that builds it.
    """
    from tokc.hf.wrapping import copy_tokenizer, wrap_in_place

    return wrap_in_place(copy_tokenizer(tokenizer), may_compile=compile)  # type: ignore[no-any-return]


def compiled(tokenizer: Any) -> api.Tokenizer | None:
    """The compiled tokenizer of a wrapped one, with its current template and added tokens. None if not wrapped."""
    if getattr(tokenizer, "_tokc", None) is None:
        return None
    from tokc.hf.state import get_state

    return get_state(tokenizer).get_compiled()


def patch(*, compile: bool = True) -> contextlib.ExitStack:
    """Make every class's `from_pretrained` return wrapped tokenizers, until `unpatch()` or the end of a `with`."""
    from tokc.hf.wrapping import load_wrapped
    from tokc.transformers_snapshot import intercept_loading

    scope = _patches.enter_context(contextlib.ExitStack())
    scope.enter_context(intercept_loading(functools.partial(load_wrapped, may_compile=compile)))
    return scope


def unpatch() -> None:
    """Undo every `patch`. Tokenizers that are already wrapped stay wrapped."""
    _patches.close()
