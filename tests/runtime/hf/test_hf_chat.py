"""A wrapped tokenizer's `apply_chat_template` renders in the compiled module, with transformers' results."""

import dataclasses
import itertools

import pytest
from transformers import AutoTokenizer, tokenization_utils_base

import tokc.hf
from support.drop_in import PASSAGE, TEXTS, assert_same_outcome
from tokc.hf import chat

pytestmark = pytest.mark.usefixtures("use_generic_build")
CHAT = [{"role": "user", "content": TEXTS[6]}, {"role": "assistant", "content": PASSAGE, "tool_calls": None}]
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Größe"}}]
ECHO_TEMPLATE = "{{ bos_token }}{{ messages }}{{ tools | tojson }}{{ documents }}{{ style }}{{ eos_token }}"


@dataclasses.dataclass
class Message:
    role: str
    content: str


def add(left: int, right: int):
    """Add two numbers.

    Args:
        left: The first.
        right: The second.
    """


@pytest.fixture(scope="module")
def tokenizer_pair(use_generic_build):
    original = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    wrapped = tokc.hf.wrap(original)
    wrapped.apply_chat_template(CHAT)  # The first call also renders the probe with Jinja.
    return original, wrapped


@pytest.fixture
def apply_template(tokenizer_pair, monkeypatch):
    """Compares one call, and returns whether it succeeded and whether the wrapped tokenizer used Jinja."""
    render, calls = tokenization_utils_base.render_jinja_template, []
    monkeypatch.setattr(
        tokenization_utils_base, "render_jinja_template", lambda **options: calls.append(options) or render(**options)
    )

    def compare_call(*args, **kwargs):
        def call(tokenizer):
            calls.clear()
            return tokenizer.apply_chat_template(*args, **kwargs)

        return assert_same_outcome(call, *tokenizer_pair), bool(calls)

    return compare_call


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tokenize": False},
        {"return_dict": False},
        {"add_generation_prompt": True},
        {"continue_final_message": True},
        {"padding": True, "return_tensors": "np"},
        {"truncation": True, "max_length": 20, "return_dict": False},
        {"max_length": 20},
        {"tokenizer_kwargs": {"return_offsets_mapping": True}},
        {"chat_template": ECHO_TEMPLATE, "tools": [*TOOLS, add], "documents": [{"title": "a"}], "style": {"a": None}},
        {"chat_template": ECHO_TEMPLATE, "bos_token": "<s>", "tokenize": False},
    ],
    ids=lambda options: ",".join(options),
)
def test_common_calls_use_no_jinja(apply_template, options):
    for conversation in CHAT, tuple(CHAT), [CHAT, CHAT[:1]], [Message("user", "a"), CHAT[1] | {"reasoning": "b"}]:
        assert apply_template(conversation, **options) == (True, False)


def test_positional_arguments(apply_template):
    assert apply_template(CHAT, TOOLS, None, ECHO_TEMPLATE, True, False, False) == (True, False)
    assert apply_template(CHAT, None, None, None, False, False, True, False, "max_length")[0]
    assert apply_template(conversation=CHAT) == (True, False)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("chat_template", {"default": "a{{ eos_token }}", "tool_use": ECHO_TEMPLATE}),
        ("eos_token", "<|endoftext|>"),
        ("split_special_tokens", True),
        ("model_input_names", ["input_ids", "token_type_ids"]),
    ],
)
def test_later_changes_take_effect(apply_template, tokenizer_pair, monkeypatch, attribute, value):
    for tokenizer in tokenizer_pair:
        monkeypatch.setattr(tokenizer, "chat_template", ECHO_TEMPLATE)
        tokenizer.apply_chat_template(CHAT)
        if attribute.endswith("_token"):  # transformers stores these in a dict, where `setattr` cannot be undone.
            monkeypatch.setitem(tokenizer._special_tokens_map, attribute, value)
        else:
            monkeypatch.setattr(tokenizer, attribute, value)
    for tools, return_dict in itertools.product((None, TOOLS), (False, True)):
        assert apply_template(CHAT, tools, return_dict=return_dict) == (True, False)


def test_added_tokens_take_effect(apply_template, tokenizer_pair):
    before = tokenizer_pair[1].apply_chat_template(CHAT, return_dict=False)
    for tokenizer in tokenizer_pair:
        tokenizer.add_tokens(["apiece"])
    assert apply_template(CHAT) == (True, False)
    assert tokenizer_pair[1].apply_chat_template(CHAT, return_dict=False) != before


def test_a_token_that_only_the_module_infers_is_undefined(apply_template, tokenizer_pair, monkeypatch):
    for tokenizer in tokenizer_pair:
        tokenizer.add_tokens(["<pad>"], special_tokens=True)
        monkeypatch.setitem(tokenizer._special_tokens_map, "pad_token", None)
    assert tokc.hf.compiled(tokenizer_pair[1]).pad_token == "<pad>"
    assert apply_template(CHAT, chat_template="{{ pad_token is defined }}")[0]


@pytest.mark.parametrize(
    "options",
    [
        {"sanitize_control_tokens": True},
        {"return_assistant_tokens_mask": True},
        {"chat_template": "{{ messages | pprint }}"},
        {
            "chat_template": "{{ special }}{{ threads }}{{ cache_salt }}",
            "special": "a",
            "threads": 1,
            "cache_salt": "b",
        },
    ],
    ids=lambda options: ",".join(options),
)
def test_other_calls_use_jinja(apply_template, options):
    assert apply_template(CHAT, **options) == (True, True)


def test_errors_are_transformers_own(apply_template):
    for conversation, options in [
        ([], {}),
        (["a"], {}),
        ("a", {}),
        ([CHAT, "a"], {}),
        (CHAT, {"tools": ["a"]}),
        (CHAT, {"documents": ["a"]}),
        (CHAT, {"messages": []}),
        (CHAT, {"add_generation_prompt": True, "continue_final_message": True}),
        (CHAT, {"chat_template": "{{ raise_exception('no') }}"}),
        (CHAT, {"chat_template": "{{ messages.a.b }}"}),
        (CHAT, {"chat_template": "{{ 1 / 0 }}"}),
        (CHAT, {"chat_template": "{% if %}"}),
        (CHAT, {"chat_template": 1}),
        (CHAT, {"padding": "widest"}),
        ([{"role": "user", "content": "\ud800"}], {}),
    ]:
        assert not apply_template(conversation, **options)[0]


def test_a_transformers_that_prepares_messages_differently_uses_jinja(apply_template, monkeypatch):
    monkeypatch.setattr(chat, "_render_probe_with_transformers", lambda: "other messages")
    assert apply_template(CHAT, chat_template="{{ messages | length }}") == (True, True)
