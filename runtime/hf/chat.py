"""The replacement for `apply_chat_template`, which renders the template in the compiled module."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from transformers.tokenization_utils_base import PreTrainedTokenizerBase

from tokc.hf import methods
from tokc.hf.inputs import SEQUENCE_TYPES
from tokc.hf.prepared_call import INPUT_ERRORS
from tokc.hf.state import WrapperState
from tokc.source import TOKEN_ROLES

if TYPE_CHECKING:
    from tokc import api

MAX_CACHED_TEMPLATES = 8
# transformers passes these keywords to the template or rejects them, but `render_chat` would take them as options.
RESERVED_VARIABLES = frozenset({"special", "threads", "cache_salt", "conversations"})
# A module defines these variables if it can infer them from the vocabulary, even where transformers does not.
INFERRED_VARIABLES = tuple(f"{role}_token" for role in TOKEN_ROLES)
# How transformers prepares messages for a template differs between its versions. This request shows each difference.
PROBE_TEMPLATE = "{{ messages }}{{ tools }}{{ documents }}"
PROBE_MESSAGES: Any = [{"role": "assistant", "content": None, "reasoning": "a"}, {"role": "user", "content": b"b"}]


def _get_chat_tokenizer(state: WrapperState, template: str) -> tuple[api.Tokenizer | None, set[str]]:
    """(the compiled tokenizer with `template` or None if Jinja must render it, the inferred variables that it reads).

    A call must supply all of those variables, or the module would define one that transformers leaves undefined.
    """
    cache = state.chat_tokenizers  # Read before `compiled`, so that a concurrent refresh discards a stale entry.
    if (entry := cache.get(template)) is None:
        compiled = state.compiled
        entry = None, set()
        # A package that tokc 0.1.0 compiled has no chat methods.
        if hasattr(compiled, "render_chat") and _preprocesses_messages_like_transformers(compiled):
            inferred_names = {name for name in INFERRED_VARIABLES if name in template and getattr(compiled, name)}
            with contextlib.suppress(ValueError):  # The template is refused.
                entry = compiled.derive(chat_template=template), inferred_names
        if len(cache) >= MAX_CACHED_TEMPLATES:
            cache.clear()
        cache[template] = entry
    return entry


@functools.cache
def _render_probe_with_transformers() -> Any:
    tokenizer = PreTrainedTokenizerBase()  # type: ignore[no-untyped-call]
    return tokenizer.apply_chat_template(PROBE_MESSAGES, chat_template=PROBE_TEMPLATE, tokenize=False)


def _preprocesses_messages_like_transformers(compiled: api.Tokenizer) -> bool:
    actual = compiled.derive(chat_template=PROBE_TEMPLATE).render_chat(PROBE_MESSAGES)
    return bool(actual == _render_probe_with_transformers())


def _list_conversations(conversation: Any) -> tuple[Any, bool] | None:
    """The conversations of a call, and whether it is a batch. None unless they are plain lists or tuples."""
    if not (isinstance(conversation, SEQUENCE_TYPES) and conversation) or hasattr(conversation[0], "messages"):
        return None
    if not isinstance(conversation[0], SEQUENCE_TYPES):
        return [conversation], False
    return (conversation, True) if all(isinstance(item, SEQUENCE_TYPES) for item in conversation) else None


def apply_chat_template(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if self._tokc is not None:
        try:
            if (result := _apply_compiled_template(self, *args, **kwargs)) is not None:
                return result
        except INPUT_ERRORS:
            pass
    return methods.unpatched_methods.apply_chat_template(self, *args, **kwargs)


def _apply_compiled_template(
    tokenizer: Any,
    /,
    conversation: Any,
    tools: Any = None,
    documents: Any = None,
    chat_template: Any = None,
    add_generation_prompt: Any = False,
    continue_final_message: Any = False,
    tokenize: Any = True,
    *,
    sanitize_control_tokens: Any = None,
    padding: Any = False,
    truncation: Any = False,
    max_length: Any = None,
    return_tensors: Any = None,
    return_dict: Any = True,
    return_assistant_tokens_mask: Any = False,
    tokenizer_kwargs: Any = None,
    **variables: Any,
) -> Any:
    """The result of `apply_chat_template`, or None if transformers must handle the call."""
    if sanitize_control_tokens is None:
        sanitize_control_tokens = tokenize and getattr(tokenizer, "sanitize_control_tokens", False)
    if sanitize_control_tokens or return_assistant_tokens_mask or not RESERVED_VARIABLES.isdisjoint(variables):
        return None
    # A failed call is repeated on transformers, so it must not consume an iterator.
    if not (isinstance(tools, list | tuple | None) and isinstance(documents, list | tuple | None)):
        return None
    if (parsed := _list_conversations(conversation)) is None:
        return None
    if (state := methods.get_up_to_date_state(tokenizer)) is None:
        return None
    conversations, is_batch = parsed
    compiled, inferred_names = _get_chat_tokenizer(state, tokenizer.get_chat_template(chat_template, tools))
    variables = tokenizer.special_tokens_map | variables
    if compiled is None or not inferred_names <= variables.keys():
        return None
    arguments = tools, documents, add_generation_prompt, continue_final_message

    # With no other option, `encode_chat` gives the same ids, and reuses those of the turns that it has seen before.
    has_no_options = padding is False and truncation is False and max_length is None and return_tensors is None
    if tokenize and has_no_options and not (is_batch or tokenizer_kwargs):
        prepared = methods.get_single_text_call(tokenizer)
        if prepared is not None:
            ids = compiled.encode_chat(conversation, *arguments, special="match", **variables)
            text = compiled.render_chat(conversation, *arguments, **variables) if return_dict else ""
            result = prepared.make_single_text_result(tokenizer, text, ids)
            return result if return_dict else ids

    texts = [compiled.render_chat(messages, *arguments, **variables) for messages in conversations]
    rendered = texts if is_batch else texts[0]
    if not tokenize:
        return rendered
    result = tokenizer(
        rendered,
        padding=padding,
        truncation=truncation,
        max_length=max_length,
        add_special_tokens=False,
        return_tensors=return_tensors,
        **tokenizer_kwargs or {},
    )
    return result if return_dict else result["input_ids"]
