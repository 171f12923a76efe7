"""Support a tokenizer that was restored from a snapshot, whose backend is built only when something needs it.

Such a tokenizer has no `_tokenizer` in its `__dict__`, before or after the backend is built: its `WrapperState`
owns the backend. So code that copies or pickles the `__dict__` directly, as `datasets` does, gets a complete
tokenizer.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

from tokenizers import AddedToken

from tokc.hf.state import WrapperState
from tokc.transformers_snapshot import VOCABULARY_ATTRIBUTES

# The members of a tokenizer that only look up the vocabulary.
VOCABULARY_MEMBERS = (
    *("convert_tokens_to_ids", "convert_ids_to_tokens", "_convert_id_to_token", "get_vocab", "vocab_size", "__len__"),
    *("added_tokens_decoder", "num_special_tokens_to_add"),
)


class DeferredBackendAttribute:
    """`TokenizersBackend._tokenizer`. As a non-data descriptor, it is reached only if the instance has no backend."""

    def __get__(self, tokenizer: Any, cls: type | None = None) -> Any:
        return None if tokenizer is None or tokenizer._tokc is None else tokenizer._tokc.load_backend()


class VocabularyView:
    """The lookups of a `tokenizers.Tokenizer`. Other members, and invalid arguments, go to the real backend."""

    def __init__(self, state: WrapperState) -> None:
        assert state.snapshot is not None
        self._state, self._compiled, self._snapshot = state, state.compiled, state.snapshot

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state.load_backend(), name)

    def token_to_id(self, token: Any) -> int | None:
        if isinstance(token, str) and not any("\ud800" <= char <= "\udfff" for char in token):
            return self._compiled.token_to_id(token)
        return self._state.load_backend().token_to_id(token)

    def id_to_token(self, id: int) -> str | None:
        return (self._compiled if 0 <= id < 2**32 else self._state.load_backend()).id_to_token(int(id))

    def get_vocab(self, with_added_tokens: bool = True) -> dict[str, int]:
        return self._compiled.get_vocab(with_added_tokens)

    def get_vocab_size(self, with_added_tokens: bool = True) -> int:
        return self._snapshot.vocab_sizes[with_added_tokens]

    def get_added_tokens_decoder(self) -> dict[int, AddedToken]:
        return {id: copy.copy(token) for id, token in self._snapshot.added_tokens_decoder.items()}

    def num_special_tokens_to_add(self, is_pair: Any) -> int:
        return (self._compiled if type(is_pair) is bool else self._state.load_backend()).num_special_tokens_to_add(
            is_pair
        )


def replace_backend(tokenizer: Any, backend: Any) -> Any:
    """A shallow copy of `tokenizer` with another backend, on which to run one of transformers' own methods."""
    copied = object.__new__(type(tokenizer))
    vars(copied).update(vars(tokenizer), _tokenizer=backend)
    return copied


def hook_vocabulary_member(member: Any) -> Any:
    """Make a method or property run on a `VocabularyView` for as long as the backend is not built."""
    if isinstance(member, property):
        return member.getter(hook_vocabulary_member(member.fget))

    @functools.wraps(member)
    def call_with_vocabulary_view(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        state = self._tokc
        if state is not None and state.backend is None and "_tokenizer" not in vars(self):
            self = replace_backend(self, VocabularyView(state))
        return member(self, *args, **kwargs)

    return call_with_vocabulary_view


def hook_getattr(unpatched_getattr: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    """Make `__getattr__` find the attributes that a snapshot omits."""

    @functools.wraps(unpatched_getattr)
    def get_attribute(self: Any, name: str) -> Any:
        if name in VOCABULARY_ATTRIBUTES and (state := self._tokc) is not None:
            state.load_backend()
            if name in state.vocabulary_attributes:
                return state.vocabulary_attributes[name]
        return unpatched_getattr(self, name)

    return get_attribute
