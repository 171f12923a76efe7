"""Turn a live `tokenizers.Tokenizer` into the compiler's input, and into the key that finds its compiled module."""

import hashlib
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tokenizers import Tokenizer
from tokenizers.models import Unigram

from tokc.unigram_scores import read_scores

if TYPE_CHECKING:
    from tokc.api import AddedToken
    from tokc.source import Source

KEY_FIELD = "transformers_key"
# The post-processor and the added tokens are run-time data, so the key omits them.
COMPILED_COMPONENTS = ("normalizer", "pre_tokenizer", "model", "decoder")
# The sections of a tokenizer.json that determine its results.
PIPELINE_PARTS = (*COMPILED_COMPONENTS, "post_processor", "added_tokens")


def serialize_component(backend: Tokenizer, name: str) -> bytes:
    """The JSON of the pipeline component `name`."""
    component = getattr(backend, name)
    try:
        return b"null" if component is None else bytes(component.__getstate__())
    except Exception as error:  # tokenizers raises the base class.
        raise ValueError(f"the tokenizer's {name} is Python code, which tokc cannot compile") from error


def hash_component(backend: Tokenizer, name: str) -> str:
    if name == "model" and isinstance(backend.model, Unigram) and backend.model.alpha:  # The JSON omits alpha.
        raise ValueError(f"the tokenizer's model samples segmentations (alpha={backend.model.alpha}); tokc does not")
    return hashlib.sha256(serialize_component(backend, name)).hexdigest()


def list_added_tokens(backend: Tokenizer) -> list[AddedToken]:
    """The added tokens in id order, with the flags that are in effect."""
    return [
        {
            "id": id,
            "content": token.content,
            # A token that was ever special stays special, even if it is added again without the flag.
            "special": token.special or backend.decode([id], True) != backend.decode([id], False),
            "normalized": token.normalized,
            "single_word": token.single_word,
            "lstrip": token.lstrip,
            "rstrip": token.rstrip,
        }
        for id, token in sorted(backend.get_added_tokens_decoder().items())
    ]


def read_part(backend: Tokenizer, part: str) -> Any:
    """One of `PIPELINE_PARTS`: the hash of a compiled component, the post-processor's JSON, or the added tokens."""
    if part == "added_tokens":
        return list_added_tokens(backend)
    return hash_component(backend, part) if part in COMPILED_COMPONENTS else serialize_component(backend, part)


def combine_hashes(hashes: Iterable[str]) -> str:
    """The lookup key, from the hashes of `COMPILED_COMPONENTS` in order."""
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()


def make_source(backend: Tokenizer, info: dict[str, Any]) -> Source:
    """The pipeline that `backend` runs, with its lookup key added to `info`."""
    from tokc.source import Source

    key = combine_hashes(hash_component(backend, name) for name in COMPILED_COMPONENTS)
    # transformers sets truncation and padding on every call.
    data = json.dumps(json.loads(backend.to_str()) | {"truncation": None, "padding": None}).encode()
    info = {"source_sha256": hashlib.sha256(data).hexdigest(), **info, KEY_FIELD: key}
    return Source("tokenizers", data, info=info, scores=read_scores(backend))
