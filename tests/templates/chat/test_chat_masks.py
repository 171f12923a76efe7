"""Assistant masks and message spans."""

from itertools import groupby

import pytest

from support.chat import create_chat_model, make_dialog, make_tool_exchange
from tokc.source import ModelConfig, Source

DIALOG = make_dialog("東京", "the", "kernel", "wheel")


def decode_masked_runs(tokenizer, messages, **options):
    encoding = tokenizer.encode_chat_full(messages, **options)
    runs = groupby(zip(encoding.ids, encoding.assistant_mask, strict=True), lambda pair: pair[1])
    return [
        tokenizer.decode([token_id for token_id, _ in run], skip_special_tokens=False) for flag, run in runs if flag
    ]


def test_mask_covers_reasoning_calls_and_the_end_of_turn(tokenizer):
    reply = {"role": "assistant", "reasoning_content": " Hm ", "content": "Done"}
    messages = [*make_dialog("Hi", "", "Go"), *make_tool_exchange("x", "found"), reply]
    assert decode_masked_runs(tokenizer, messages, tools=[{"name": "search"}], add_generation_prompt=True) == [
        "<|end|>",
        '<call>{"name": "search", "arguments": {"query": "x"}}</call><|end|>',
        "<think>Hm</think>Done<|end|>",
    ]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        pytest.param(
            (
                "{% for m in messages %}"
                "{{ '[Q] ' + m.content + ' [A]' if m.role == 'user' else ' ' + m.content + '</s>' }}{% endfor %}"
            ),
            [" the</s>", " wheel</s>"],
            id="header in the user's turn",
        ),
        pytest.param(
            "{% for m in messages %}{{ m.role|upper }}:\n{{ m.content }}\n\n{% endfor %}",
            ["the\n\n", "wheel\n\n"],
            id="no generation prompt and no control token",
        ),
        pytest.param(
            "{% set s = namespace(text='') %}{% for m in messages %}"
            "{% set s.text = s.text + '<|' + m.role + '|>' + m.content + '<|end|>\n' %}"
            "{% endfor %}{{ s.text }}{{ '<|assistant|>' if add_generation_prompt }}",
            ["the<|end|>", "wheel<|end|>"],
            id="accumulated text",
        ),
        pytest.param(
            "{% for m in messages %}{{ '<|end|>' if not loop.first }}<|{{ m.role }}|>{{ m.content }}{% endfor %}<|end|>"
            "{{ '<|assistant|><think>' if add_generation_prompt }}",
            ["the<|end|>", "wheel<|end|>"],
            id="terminator in the next iteration",
        ),
        pytest.param(
            (
                "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>"
                "{{ '<|assistant|>' if loop.last and add_generation_prompt }}{% endfor %}"
            ),
            ["the<|end|>", "wheel<|end|>"],
            id="generation prompt in the loop",
        ),
        pytest.param(
            "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}<|assistant|>",
            ["the<|end|>", "wheel<|end|>"],
            id="unconditional generation prompt",
        ),
    ],
)
def test_mask_excludes_the_header(base_tokenizer, template, expected):
    tokenizer = base_tokenizer.derive(chat_template=template)
    assert decode_masked_runs(tokenizer, DIALOG, add_generation_prompt=True) == expected


@pytest.mark.parametrize(
    "template",
    [
        (
            "{% for m in messages %}{{ '<|user|>' + m.content + '<|assistant|>' if m.role == 'user' "
            "else m.content + '<|end|>' }}{% endfor %}"
        ),
        (
            "{% for m in messages %}{{ '<|user|>' + m.content if m.role == 'user' else m.content + '<|end|>' }}"
            "{{ '<|assistant|>' if m.role == 'user' and (not loop.last or add_generation_prompt) }}{% endfor %}"
        ),
        (
            "{% for i in range(messages|length) %}<|start|>{{ messages[i].role }}\n{{ messages[i].content }}<|end|>"
            "{% endfor %}{{ '<|start|>assistant\n' if add_generation_prompt }}"
        ),
    ],
)
def test_mask_of_an_empty_message_is_its_terminator(base_tokenizer, template):
    tokenizer = base_tokenizer.derive(chat_template=template)
    assert decode_masked_runs(tokenizer, make_dialog("Hi", "", "Go", "the")) == ["<|end|>", "the<|end|>"]


@pytest.mark.parametrize("reply", ["the", None])
def test_header_is_found_if_the_template_ignores_content_parts(base_tokenizer, reply):
    tokenizer = base_tokenizer.derive(
        chat_template="{% for m in messages %}<|{{ m.role }}|>{{ m.content if m.content is string }}<|end|>{% endfor %}"
    )
    parts = [{"type": "text", "text": "Go"}]
    messages = make_dialog("Hi", "wheel", "Go", reply or parts, parts)
    assert decode_masked_runs(tokenizer, messages) == ["wheel<|end|>", f"{reply or ''}<|end|>"]


def test_header_is_found_in_a_template_that_needs_tools_and_content_parts(base_tokenizer):
    template = "{{ tools|length }}{% for m in messages %}<|{{ m.role }}|>{{ m.content[0].text + '' }}</s>{% endfor %}"
    messages = make_dialog([{"text": "Hi"}], [{"text": "the"}])
    messages[1]["tool_calls"] = [{}]
    assert decode_masked_runs(base_tokenizer.derive(chat_template=template), messages, tools=[]) == ["the</s>"]


def test_mask_includes_a_stop_token_that_starts_the_next_turn(build_tokenizer):
    model = create_chat_model()
    template = (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
        "{{ '<|assistant|>' if add_generation_prompt }}"
    )
    config = ModelConfig(stop_token_ids=(model.token_to_id("<|user|>"),), chat_templates={"default": template})
    tokenizer = build_tokenizer(Source("tokenizers", model.to_str().encode(), config=config))
    assert decode_masked_runs(tokenizer, DIALOG) == ["the<|user|>", "wheel"]


def test_generation_blocks_give_the_mask_of_transformers(base_tokenizer, reference):
    template = (
        "{% for m in messages %}{{ m.role }}: {% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content }} {% endgeneration %}"
        "{% else %}{{ m.content }}{% endif %}<|end|>{% endfor %}"
    )
    expected = reference.apply_chat_template(DIALOG, chat_template=template, return_assistant_tokens_mask=True)
    encoding = base_tokenizer.derive(chat_template=template).encode_chat_full(DIALOG)
    assert (encoding.ids, encoding.assistant_mask) == (expected["input_ids"], expected["assistant_masks"])
    assert any(encoding.assistant_mask)


def test_message_spans_and_buffers(tokenizer):
    encoding = tokenizer.encode_chat_full(DIALOG, tools=[{"name": "search"}], add_generation_prompt=True)
    texts = [
        tokenizer.decode(encoding.ids[start:end], skip_special_tokens=False) for start, end in encoding.message_spans
    ]
    assert texts == [tokenizer.render_chat([message]) for message in DIALOG]
    assert encoding.ids_buffer.tolist() == encoding.ids
    assert encoding.assistant_mask_buffer.tolist() == encoding.assistant_mask
    assert len(encoding) == len(encoding.ids)
