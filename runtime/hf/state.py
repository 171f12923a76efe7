"""The state of a wrapped tokenizer, which keeps a compiled tokenizer consistent with its live `tokenizers` backend."""

import json
import re
import shlex
import threading
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from tokenizers import Tokenizer
from tokenizers.models import BPE

from tokc import backend_source
from tokc.hf import mutation_hooks
from tokc.hf.backend_copy import require_same_ids
from tokc.on_demand import find_or_compile
from tokc.unigram_scores import read_scores, restore_scores

if TYPE_CHECKING:
    from tokc import api
    from tokc.transformers_snapshot import Snapshot

# Several derived tokenizers are cached, because translation models switch their post-processor on every call, and
# Code Llama switches its normalizer.
MAX_DERIVED_TOKENIZERS = 4
# This many changes to the added tokens are applied at the next call. `should_use_backend` defers later ones.
EAGER_TOKEN_REFRESH_COUNT = 8


class WrapperState:
    """What wrapping stores in a tokenizer's `_tokc` attribute. The next four fields are valid unless `is_stale`."""

    compiled: api.Tokenizer
    can_encode: bool
    """False if the backend's own method must be called, such as when it was replaced. Likewise `can_decode`."""
    can_decode: bool
    is_bpe: bool

    def __init__(self, model_name: str, may_compile: bool) -> None:
        self.model_name = model_name
        self.may_compile = may_compile
        self.backend: Tokenizer | None = None
        self.snapshot: Snapshot | None = None
        self.vocabulary_attributes: dict[str, Any] = {}
        """The tokenizer's attributes that a snapshot omits, once they are loaded."""
        self.is_stale = True
        self.prepared_calls: dict[object, Any] = {}
        self.chat_tokenizers: dict[str, tuple[api.Tokenizer | None, set[str]]] = {}
        self.lock = threading.RLock()
        self.has_warned_of_clean_up = False
        self.backend_row_count = 0
        """The rows that the backend has processed since the added tokens were last applied."""
        self._load_tokenizer: Callable[[], Any] | None = None
        self._parts: dict[str, Any] = {}
        """The cached `backend_source.read_part` of each part of the pipeline. A mutation removes its entry."""
        self._derived_tokenizers: dict[tuple[str, bytes, int], tuple[api.Tokenizer, bool]] = {}
        self._mutation_count = self._token_mutation_count = self._token_refresh_count = self._added_token_count = 0

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds no compiled tables and no module's path, so equal tokenizers give equal pickles in any process.
        backend = self.load_backend()
        with mutation_hooks.lock:
            model_hash = self._read_part("model")
            return restore_state, (
                backend,
                read_scores(backend),
                self.model_name,
                self.may_compile,
                model_hash,
                self.vocabulary_attributes,
            )

    def set_backend(self, backend: Tokenizer) -> None:
        with mutation_hooks.lock:
            mutation_hooks.add_listener(self)
            self.backend = backend

    def defer_loading(self, snapshot: Snapshot, load_tokenizer: Callable[[], Any]) -> None:
        """Run on `snapshot` until the backend is needed, and then take it from the result of `load_tokenizer`."""
        self.snapshot, self._load_tokenizer = snapshot, load_tokenizer
        self._parts = dict(snapshot.parts)
        self.is_bpe = snapshot.is_bpe

    def load_backend(self) -> Tokenizer:
        if self.backend is None:
            with self.lock:
                if self.snapshot is not None and self._load_tokenizer is not None:
                    attributes = vars(self._load_tokenizer())
                    self.vocabulary_attributes = {name: attributes[name] for name in self.snapshot.omitted_names}
                    self.set_backend(self.vocabulary_attributes.pop("_tokenizer"))
                    self._load_tokenizer = None  # It holds the contents of the model's files.
        assert self.backend is not None
        return self.backend

    def invalidate(self, *parts: str) -> None:
        self.is_stale = True
        self._mutation_count += 1
        self._token_mutation_count += "added_tokens" in parts
        for part in parts:
            self._parts.pop(part, None)

    def should_use_backend(self) -> bool:
        """Whether to leave newly added tokens unapplied for now, and run this call on the backend.

        Applying them takes time in proportion to the number of all added tokens, so a loop that adds one token and
        encodes one text would be quadratic. They are applied only once the backend has processed as many rows as there
        were added tokens, which bounds the total cost of applying them by a constant for each row and each token.
        """
        return (
            self._token_refresh_count > EAGER_TOKEN_REFRESH_COUNT
            and self.backend_row_count < self._added_token_count
            and "added_tokens" not in self._parts
            and all(part in self._parts for part in backend_source.COMPILED_COMPONENTS)
        )

    def get_compiled(self) -> api.Tokenizer:
        if self.is_stale:
            self.refresh()
        return self.compiled

    def refresh(self) -> None:
        with self.lock:
            while self.is_stale:
                with mutation_hooks.lock:
                    mutation_count = self._mutation_count
                    key = backend_source.combine_hashes(map(self._read_part, backend_source.COMPILED_COMPONENTS))
                    if "added_tokens" not in self._parts:
                        self._token_refresh_count += 1
                        self.backend_row_count = 0
                    post_processor, added_tokens = self._read_part("post_processor"), self._read_part("added_tokens")
                    self._added_token_count = len(added_tokens)
                    cache_key = (key, post_processor, self._token_mutation_count)
                # This may compile, so it must not hold the process-wide lock.
                if cache_key not in self._derived_tokenizers:
                    if len(self._derived_tokenizers) >= MAX_DERIVED_TOKENIZERS:
                        self._derived_tokenizers.clear()
                    compiled = self._derive_tokenizer(key, post_processor, added_tokens)
                    self._derived_tokenizers[cache_key] = compiled, _has_ambiguous_tokens(compiled, added_tokens)
                with mutation_hooks.lock:
                    self.compiled, is_ambiguous = self._derived_tokenizers[cache_key]
                    replaced_methods = {} if self.backend is None else vars(self.backend)
                    self.can_encode = "encode_batch" not in replaced_methods and not is_ambiguous
                    self.can_decode = "decode" not in replaced_methods
                    if self.backend is not None:
                        self.is_bpe = isinstance(self.backend.model, BPE)
                    self.prepared_calls, self.chat_tokenizers = {}, {}
                    self.is_stale = self._mutation_count != mutation_count

    def _read_part(self, part: str) -> Any:
        if part not in self._parts:
            self._parts[part] = backend_source.read_part(self.load_backend(), part)
        return self._parts[part]

    def _derive_tokenizer(self, key: str, post_processor: bytes, added_tokens: list[api.AddedToken]) -> api.Tokenizer:
        base_name = PurePath(self.model_name).name
        info = {"source": base_name or "a transformers tokenizer"}
        module = find_or_compile(
            backend_source.KEY_FIELD,
            key,
            name="-".join(["hf", *re.findall("[A-Za-z0-9]+", base_name[:40]), key[:12]]),
            source=lambda: backend_source.make_source(self.load_backend(), info),
            may_compile=self.may_compile,
            hint=(
                f"Build it with `tokc compile {shlex.quote(self.model_name or 'SOURCE')} --transformers` where there "
                "is a C compiler, such as when the image is built. If the tokenizer was loaded with options, or its "
                "pipeline was changed afterwards, call tokc.hf.wrap on it there instead."
            ),
        )
        compiled = module.derive(
            added_tokens=added_tokens, keep_added_tokens=False, template=json.loads(post_processor)
        )
        require_same_ids(added_tokens, compiled)
        return compiled


def _has_ambiguous_tokens(compiled: api.Tokenizer, added_tokens: list[api.AddedToken]) -> bool:
    """Whether two added tokens normalize to the same text. Each backend then chooses one of them at random."""
    texts = [compiled.normalize(token["content"]) for token in added_tokens if token["normalized"]]
    return len(set(texts)) < len(texts)


def get_state(tokenizer: Any) -> WrapperState:
    """The state of a wrapped tokenizer, replaced if another backend was assigned to the tokenizer."""
    state: WrapperState = tokenizer._tokc
    backend = tokenizer.__dict__.get("_tokenizer", state.backend)
    if backend is not state.backend:
        state.load_backend()
        vars(tokenizer).update(state.vocabulary_attributes | vars(tokenizer))
        state = WrapperState(state.model_name, state.may_compile)
        state.set_backend(backend)
        tokenizer._tokc = state
    return state


def restore_state(
    backend: Tokenizer,
    scores: bytes,
    model_name: str,
    may_compile: bool,
    model_hash: str,
    attributes: dict[str, Any] | None = None,
) -> WrapperState:
    """Unpickle a state. Restoring the exact Unigram `scores` gives the backend its original ids and lookup key."""
    from tokc.hf import hooks

    hooks.install_methods()
    restore_scores(backend, scores)
    state = WrapperState(model_name, may_compile)
    state.vocabulary_attributes = attributes or {}
    state._parts["model"] = model_hash
    state.set_backend(backend)
    return state
