"""The replacements for the encoding and decoding methods of `TokenizersBackend`.

`_encode_plus` and `_decode` serve every call. `__call__`, `encode`, `decode` and `batch_decode` are fast paths that
bypass transformers' Python code. They apply only if no subclass overrides one of the methods that they bypass.
"""

import copy
from collections.abc import Callable
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import BPE
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.tokenization_utils_tokenizers import TokenizersBackend
from transformers.utils import generic

from tokc.hf.backend_copy import apply_settings, get_settings
from tokc.hf.deferred import replace_backend
from tokc.hf.prepared_call import INPUT_ERRORS, PreparedCall, UnsupportedOptionsError
from tokc.hf.state import WrapperState, get_state

MAX_PREPARED_CALLS = 256
# A long text counts as several rows toward `WrapperState.should_use_backend`.
CHARACTERS_PER_ROW = 100
# The keywords that `__call__` and `encode` both pass to `_encode_plus` as they are, or as strategies.
FAST_PATH_OPTIONS = frozenset(
    {
        *("add_special_tokens", "split_special_tokens", "is_split_into_words", "verbose"),
        *("padding", "padding_side", "pad_to_multiple_of", "truncation", "max_length", "stride"),
        *("return_tensors", "return_token_type_ids", "return_attention_mask", "return_overflowing_tokens"),
        *("return_special_tokens_mask", "return_offsets_mapping", "return_length"),
    }
)
# Every attribute of a tokenizer that a `PreparedCall` depends on. Callers may mutate the last two in place.
read_settings = attrgetter(
    *("__class__", "model_max_length", "padding_side", "truncation_side", "split_special_tokens"),
    *("_pad_token_type_id", "model_input_names", "_special_tokens_map"),
)

to_py_obj: Callable[[Any], Any] = generic.to_py_obj
# The methods that `hooks.install_methods` replaced, by name.
unpatched_methods = SimpleNamespace()


def _is_overridden(tokenizer: Any, *names: str) -> bool:
    return any(
        name in vars(tokenizer) or getattr(type(tokenizer), name) is not getattr(TokenizersBackend, name)
        for name in names
    )


def _get_prepared_call(
    tokenizer: Any, options: dict[str, Any], prepare_call: Callable[..., PreparedCall]
) -> PreparedCall | None:
    """`prepare_call(tokenizer, state, options)`, cached until the tokenizer changes. None to use transformers."""
    state = tokenizer._tokc
    if state is None:
        return None
    # The types distinguish `padding=1` from `padding=True`.
    key: Any = (prepare_call, *options.items(), *map(type, options.values())) if options else prepare_call
    try:
        settings, prepared = state.prepared_calls[key]
        has_same_backend = tokenizer.__dict__.get("_tokenizer", state.backend) is state.backend
        if has_same_backend and not state.is_stale and settings == read_settings(tokenizer):
            return prepared  # type: ignore[no-any-return]
    except KeyError:
        pass
    except TypeError:  # An unhashable option.
        key = None

    if (state := get_up_to_date_state(tokenizer)) is None:
        return None
    # Read before `compiled`, so that a concurrent refresh discards a stale entry.
    prepared_calls = state.prepared_calls
    *settings, input_names, special_tokens = read_settings(tokenizer)
    settings = (*settings, copy.copy(input_names), copy.copy(special_tokens))
    try:
        prepared = prepare_call(tokenizer, state, options)
    except UnsupportedOptionsError:
        prepared = None
    if key is not None:
        if len(prepared_calls) >= MAX_PREPARED_CALLS:
            prepared_calls.clear()
        prepared_calls[key] = settings, prepared
    return prepared  # type: ignore[no-any-return]


def get_up_to_date_state(tokenizer: Any) -> WrapperState | None:
    """The refreshed state of a wrapped tokenizer, or None if this call should run on the backend."""
    state = get_state(tokenizer)
    if state.is_stale:
        if state.should_use_backend():
            return None
        state.refresh()
    return state


def _prepare_call(tokenizer: Any, state: WrapperState, options: dict[str, Any]) -> PreparedCall:
    if not state.can_encode or _is_overridden(tokenizer, "set_truncation_and_padding", "_convert_encoding"):
        raise UnsupportedOptionsError
    return PreparedCall(tokenizer, state.compiled, **options)


def _prepare_fast_path_call(tokenizer: Any, state: WrapperState, options: dict[str, Any]) -> PreparedCall:
    if (
        not options.keys() <= FAST_PATH_OPTIONS
        or hasattr(tokenizer, "_switch_to_input_mode")
        or _is_overridden(tokenizer, "_encode_plus", "_get_padding_truncation_strategies")
    ):
        raise UnsupportedOptionsError
    padding, truncation, max_length, _ = tokenizer._get_padding_truncation_strategies(**options | {"verbose": False})
    ignores_max_length = options.get("padding") is True and truncation == TruncationStrategy.DO_NOT_TRUNCATE
    if ignores_max_length and max_length is not None:  # transformers warns of this on every call.
        raise UnsupportedOptionsError
    resolved = {"padding_strategy": padding, "truncation_strategy": truncation, "max_length": max_length}
    return _prepare_call(tokenizer, state, options | resolved)


def get_single_text_call(tokenizer: Any) -> PreparedCall | None:
    """`tokenizer(text, add_special_tokens=False)`, prepared. None if it needs any other option or the slow path."""
    if type(tokenizer).__call__ is not call_tokenizer:
        return None
    prepared = _get_prepared_call(tokenizer, {"add_special_tokens": False}, _prepare_fast_path_call)
    return (
        prepared if prepared is not None and prepared.has_single_text_fast_path and len(prepared.options) == 1 else None
    )


def call_tokenizer(self: Any, text: Any = None, text_pair: Any = None, *args: Any, **options: Any) -> Any:
    if (
        text is not None
        and not args
        and (prepared := _get_prepared_call(self, options, _prepare_fast_path_call)) is not None
    ):
        result = prepared.encode_inputs(self, text, text_pair)
        if result is not None:
            return result
    return unpatched_methods.__call__(self, text, text_pair, *args, **options)


def encode(self: Any, text: Any, text_pair: Any = None, *args: Any, **options: Any) -> Any:
    if not args and (prepared := _get_prepared_call(self, options, _prepare_fast_path_call)) is not None:
        if type(text) is str and text_pair is None and prepared.has_single_text_fast_path:
            try:
                ids = prepared.encode(text)
                if len(ids) > prepared.warning_threshold:
                    prepared.warn_if_too_long(self, [ids])
                return ids
            except INPUT_ERRORS:
                pass
        elif (result := prepared.encode_inputs(self, text, text_pair)) is not None:
            return result["input_ids"]
    return unpatched_methods.encode(self, text, text_pair, *args, **options)


def encode_plus(self: Any, text: Any, text_pair: Any = None, *args: Any, **options: Any) -> Any:
    if self._tokc is None:
        return unpatched_methods._encode_plus(self, text, text_pair, *args, **options)
    if not args and (prepared := _get_prepared_call(self, options, _prepare_call)) is not None:
        result = prepared.encode_inputs(self, text, text_pair)
        if result is not None:
            return result

    # transformers stores a call's options on the backend, so the call holds a lock and then restores the settings.
    state = get_state(self)
    with state.lock:
        backend = state.load_backend()
        settings = get_settings(backend)
        if isinstance(text, str):
            state.backend_row_count += 1 + len(text) // CHARACTERS_PER_ROW
        elif isinstance(text, list | tuple):
            state.backend_row_count += len(text)
        try:
            return unpatched_methods._encode_plus(self, text, text_pair, *args, **options)
        except BaseException as error:
            if type(error).__name__ == "PanicException":  # No `except Exception` would catch it.
                raise ValueError(str(error)) from None
            raise
        finally:
            apply_settings(backend, settings)


def _decode_with_module(
    tokenizer: Any, ids: list[Any], is_batch: bool, skip_special_tokens: Any, clean_up_spaces: Any
) -> Any:
    """The text or texts, or None if transformers must handle the call."""
    state = get_up_to_date_state(tokenizer)
    if state is None or not state.can_decode or type(skip_special_tokens) is not bool:
        return None
    try:
        result = (state.compiled.decode_batch if is_batch else state.compiled.decode)(ids, skip_special_tokens)
    except INPUT_ERRORS:
        return None
    if not (tokenizer.clean_up_tokenization_spaces if clean_up_spaces is None else clean_up_spaces):
        return result
    if state.is_bpe and not tokenizer.clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output:
        if not state.has_warned_of_clean_up:
            state.has_warned_of_clean_up = True
            # transformers logs its warning for any BPE backend, so an empty one avoids loading the real one.
            unpatched_methods._decode(
                replace_backend(tokenizer, Tokenizer(BPE())), [], clean_up_tokenization_spaces=True
            )
        return result
    return list(map(tokenizer.clean_up_tokenization, result)) if is_batch else tokenizer.clean_up_tokenization(result)


def decode(self: Any, token_ids: Any, skip_special_tokens: Any = False, **options: Any) -> Any:
    if self._tokc is not None and type(self)._decode is decode_row:
        if type(token_ids) is not list:
            token_ids = to_py_obj(token_ids)
        if type(token_ids) is list and token_ids and (item_type := type(token_ids[0])) in (int, list):
            clean_up_spaces = options.get("clean_up_tokenization_spaces")
            if (
                result := _decode_with_module(self, token_ids, item_type is list, skip_special_tokens, clean_up_spaces)
            ) is not None:
                return result
    return unpatched_methods.decode(self, token_ids, skip_special_tokens, **options)


def batch_decode(
    self: Any,
    sequences: Any,
    skip_special_tokens: Any = False,
    clean_up_tokenization_spaces: Any = None,
    **options: Any,
) -> Any:
    if self._tokc is not None:
        if type(sequences) is not list:
            sequences = to_py_obj(sequences)
        if type(sequences) is list and sequences and type(sequences[0]) is list and type(self).decode is decode:
            return self.decode(
                sequences, skip_special_tokens, clean_up_tokenization_spaces=clean_up_tokenization_spaces, **options
            )
    return unpatched_methods.batch_decode(self, sequences, skip_special_tokens, clean_up_tokenization_spaces, **options)


def decode_row(
    self: Any,
    token_ids: Any,
    skip_special_tokens: Any = False,
    clean_up_tokenization_spaces: Any = None,
    **options: Any,
) -> Any:
    if self._tokc is not None:
        ids = [token_ids] if type(token_ids) is int else token_ids
        if type(ids) is list:
            text = _decode_with_module(self, ids, False, skip_special_tokens, clean_up_tokenization_spaces)
            if text is not None:
                return text
        self._tokc.backend_row_count += 1
    return unpatched_methods._decode(self, token_ids, skip_special_tokens, clean_up_tokenization_spaces, **options)


REPLACEMENT_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": call_tokenizer,
    "encode": encode,
    "_encode_plus": encode_plus,
    "decode": decode,
    "batch_decode": batch_decode,
    "_decode": decode_row,
}
