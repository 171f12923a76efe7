"""Copy a `tokenizers.Tokenizer` exactly, and save and restore its per-call settings."""

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenizers import AddedToken, Tokenizer
from tokenizers.models import Unigram, WordLevel

from tokc.backend_source import list_added_tokens, serialize_component

if TYPE_CHECKING:
    from tokc import api


class BackendSettings(NamedTuple):
    """What transformers sets on a backend before each call."""

    truncation: dict[str, Any] | None
    padding: dict[str, Any] | None
    encode_special_tokens: bool


def get_settings(backend: Tokenizer) -> BackendSettings:
    return BackendSettings(backend.truncation, backend.padding, backend.encode_special_tokens)


def apply_settings(backend: Tokenizer, settings: BackendSettings) -> None:
    backend.encode_special_tokens = settings.encode_special_tokens
    if settings.truncation is None:
        backend.no_truncation()
    else:
        backend.enable_truncation(**settings.truncation)
    if settings.padding is None:
        backend.no_padding()
    else:
        backend.enable_padding(**settings.padding)


def require_same_ids(tokens: list[api.AddedToken], rebuilt_tokenizer: Tokenizer | api.Tokenizer) -> None:
    for token in tokens:
        if rebuilt_tokenizer.token_to_id(token["content"]) != token["id"]:
            raise ValueError(
                f"the added token {token['content']!r} has id {token['id']}, which it would not keep if the tokenizer "
                "were saved and loaded again. Add tokens after replacing or training the model, not before."
            )


def copy_backend(backend: Tokenizer) -> Tokenizer:
    """A copy with the same results. `deepcopy` would perturb Unigram scores, so a Unigram model is shared instead."""
    without_model = Tokenizer(WordLevel())
    for name in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        serialize_component(backend, name)  # Raises an error that names a component written in Python.
        setattr(without_model, name, getattr(backend, name))
    copied = copy.deepcopy(without_model)
    copied.model = backend.model if isinstance(backend.model, Unigram) else copy.deepcopy(backend.model)
    # The first pass records which tokens were ever special, and the second sets the flags that the backend reports.
    tokens = list_added_tokens(backend)
    arguments: list[dict[str, Any]] = [{key: value for key, value in token.items() if key != "id"} for token in tokens]
    copied.add_tokens([AddedToken(**fields) for fields in arguments])
    copied.add_tokens(list(backend.get_added_tokens_decoder().values()))
    require_same_ids(tokens, copied)
    apply_settings(copied, get_settings(backend))
    return copied
