"""The arguments of a chat call, compared with apply_chat_template."""

import copy
import dataclasses
import enum
import pickle
import re
import sys
from collections import OrderedDict
from types import MappingProxyType

import numpy as np
import pytest

from support.chat import TEMPLATE, create_chat_model, make_dialog, make_tool_exchange
from tokc.compiler.verify.chat import generate_chat_requests
from tokc.source import ModelConfig, Source

ECHO_TEMPLATE = "{{ messages|tojson }}{{ tools }}{{ documents }}{{ extra }}{# content reasoning_content #}"


class Role(enum.StrEnum):
    USER = "user"


@dataclasses.dataclass
class Message:
    role: str
    content: object
    name: None = None


class PydanticMessage:
    def model_dump(self):
        return {"role": "user", "content": "dumped", "tool_calls": None}


def search_web(query: str):
    """Searches the web.

    Args:
        query: The search terms.
    """


def test_text_and_ids_match_transformers(tokenizer, reference):
    for request in generate_chat_requests(seed=0):
        keywords = {"conversation" if key == "messages" else key: value for key, value in request.items()}
        assert tokenizer.render_chat(**request) == reference.apply_chat_template(
            **keywords, chat_template=TEMPLATE, tokenize=False
        )
        expected = reference.apply_chat_template(**keywords, chat_template=TEMPLATE)["input_ids"]
        assert tokenizer.encode_chat(**request, special="match") == expected
        assert tokenizer.encode_chat_full(**request, special="match").ids == expected
        assert tokenizer.count_chat(**request, special="match") == len(expected)


@pytest.mark.parametrize(
    ("messages", "options"),
    [
        ([Message(Role.USER, (np.int64(1), np.bool_(False), np.zeros(2))), PydanticMessage()], {}),
        ((OrderedDict(role="user", content=MappingProxyType({1: None})),), {"extra": {Role.USER: b"x", 2.5: 10**30}}),
        ([{"reasoning": "a", "role": "assistant", "thinking": None}, {"thinking": "b", "reasoning_content": "c"}], {}),
        (make_dialog("Hi"), {"tools": (search_web, {"name": "f"}), "documents": ({"text": "t"},)}),
        (make_dialog("Hi", "It is "), {"continue_final_message": True}),
        (make_dialog("Hi", [{"text": "a"}, {"text": "b"}, {"type": "image"}]), {"continue_final_message": True}),
        ([{"role": "assistant", "reasoning": "Hm"}], {"continue_final_message": "reasoning"}),
    ],
)
def test_request_is_normalized_as_in_transformers(base_tokenizer, reference, messages, options):
    expected = reference.apply_chat_template(messages, chat_template=ECHO_TEMPLATE, tokenize=False, **options)
    assert base_tokenizer.derive(chat_template=ECHO_TEMPLATE).render_chat(messages, **options) == expected


def test_continuing_a_trimmed_message_leaves_the_request_unchanged(base_tokenizer):
    messages = make_dialog("Hi", [{"type": "text", "text": "It is "}])
    original = copy.deepcopy(messages)
    tokenizer = base_tokenizer.derive(chat_template="{{ messages[-1].content[0].text|trim }}<|end|>")
    assert tokenizer.render_chat(messages, continue_final_message=True) == "It is"
    assert messages == original


@pytest.mark.parametrize(
    ("messages", "options", "error", "message"),
    [
        ([], {}, ValueError, "messages must hold from 1 to"),
        ("Hi", {}, TypeError, "messages must be a list of dicts, not str"),
        ([*make_dialog("Hi"), "Hello"], {}, TypeError, "messages[1] must be a dict, not str"),
        (
            [*make_dialog("Hi"), {"content": "a"}],
            {},
            ValueError,
            "the field 'role' is missing in messages[1] (chat template line 7",
        ),
        ([{"role": ["user"]}], {}, TypeError, "cannot add str and list (the field 'role' of messages[0])"),
        (make_dialog("a", 5), {}, TypeError, "expected an iterable, not int (the field 'content' of messages[1])"),
        (make_dialog("a", "b\ud800"), {}, ValueError, "messages[1] has a lone surrogate"),
        (make_dialog("a"), {"tools": [{}, "f"]}, TypeError, "tools[1] must be a dict"),
        (make_dialog("a"), {"documents": ["text"]}, TypeError, "documents[0] must be a dict, not str"),
        (make_dialog("a"), {"continue_final_message": True, "add_generation_prompt": True}, ValueError, "cannot both"),
        (
            make_tool_exchange("a", None),
            {"continue_final_message": True},
            ValueError,
            "messages[1] has no field 'content'",
        ),
        (make_dialog("a"), {"special": "unmatched"}, ValueError, "special must be 'text', 'error' or 'match'"),
        (make_dialog("a"), {"cache_salt": 1}, TypeError, "cache_salt must be a str"),
        (make_dialog("a"), {"chat_template": "{{ x }}"}, ValueError, "one of the names ['default']"),
    ],
)
def test_invalid_request_names_its_cause(tokenizer, messages, options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        tokenizer.encode_chat(messages, **options)


def test_cyclic_request_is_an_error(tokenizer):
    messages = make_dialog([])
    messages[0]["content"].append(messages)
    with pytest.raises(ValueError, match="nesting limit"):
        tokenizer.render_chat(messages)


def test_raise_exception_reports_the_line_and_the_message(base_tokenizer):
    template = "{% for m in messages %}\n{{ raise_exception('Roles must alternate') if loop.last }}{% endfor %}"
    with pytest.raises(ValueError, match=re.escape("Roles must alternate (chat template line 2, at messages[1])")):
        base_tokenizer.derive(chat_template=template).render_chat(make_dialog("a", "b"))


def test_calls_release_their_references(tokenizer):
    content = "".join(["some ", "content"])
    reference_count = sys.getrefcount(content)
    for method in (tokenizer.render_chat, tokenizer.encode_chat, tokenizer.encode_chat_full, tokenizer.count_chat):
        method(make_dialog(content, content))
        with pytest.raises(TypeError):
            method(make_dialog(content, 5))
    assert sys.getrefcount(content) == reference_count


def test_named_template_is_selected_as_in_transformers(base_tokenizer):
    tokenizer = base_tokenizer.derive(chat_template={"default": "D", "tool_use": "T", "rag": "R"})
    options = [{}, {"tools": []}, {"tools": [], "chat_template": "rag"}]
    assert [tokenizer.render_chat(make_dialog("Hi"), **keywords) for keywords in options] == ["D", "T", "R"]
    assert (tokenizer.chat_template, [*tokenizer.chat_templates]) == ("D", ["default", "tool_use", "rag"])


def test_missing_template_error_suggests_how_to_set_one(tokenizer):
    without_template = tokenizer.derive(chat_template=None)
    assert without_template.chat_template is None
    with pytest.raises(ValueError, match="--chat-template FILE"):
        without_template.encode_chat(make_dialog("Hi"))


def test_compiled_template_keeps_its_token_variables_and_refusal(build_tokenizer):
    templates = {"default": "{{ bos_token }}{{ image_token }}{{ eos_token }}", "broken": "\n{% include 'x' %}"}
    config = ModelConfig({"bos": "<s>"}, chat_templates=templates, chat_variables={"image_token": "<|start|>"})
    tokenizer = build_tokenizer(Source("tokenizers", create_chat_model().to_str().encode(), config=config))
    assert tokenizer.encode_chat(make_dialog("Hi")) == tokenizer.encode("<s><|start|>")
    assert tokenizer.render_chat(make_dialog("Hi"), bos_token="", eos_token="!") == "<|start|>!"
    with pytest.raises(ValueError, match="chat template line 2: the tag 'include' is not supported"):
        tokenizer.render_chat(make_dialog("Hi"), chat_template="broken")


def test_template_is_preserved_by_derive_and_pickling(base_tokenizer, tokenizer):
    derived = tokenizer.derive(added_tokens=["<new>"])
    restore, _ = derived.__reduce__()
    restored = pickle.loads(pickle.dumps(restore))(base_tokenizer)
    assert restored.chat_template == TEMPLATE
    assert restored.encode_chat(make_dialog("<new>")) == derived.encode(tokenizer.render_chat(make_dialog("<new>")))
