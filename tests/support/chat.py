"""A small chat model, a ChatML-style chat template, and transformers as the reference."""

from functools import cache

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from support.builds import WORDS

SPECIAL_TOKENS = ["<|start|>", "<|end|>", "<s>", "</s>"]
MARKUP_TOKENS = ["<think>", "</think>", "<call>", "</call>"]
UNFLAGGED_CONTROL_TOKENS = ["<|user|>", "<|assistant|>"]

TEMPLATE = """\
{%- if tools %}
    {{- '<|start|>system\\nTools:' }}
    {%- for tool in tools %}{{ '\\n' + tool | tojson }}{% endfor %}
    {{- '<|end|>\\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|start|>' + message.role + '\\n' }}
    {%- if message.reasoning_content %}<think>{{ message.reasoning_content | trim }}</think>{% endif %}
    {%- if message.content is string %}{{ message.content }}
    {%- else %}{{ message.content | map(attribute='text') | join('\\n') }}{% endif %}
    {%- for call in message.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}
    {{- '<|end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}
"""


def create_chat_model():
    model = Tokenizer(models.BPE())
    model.pre_tokenizer, model.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=450, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    model.train_from_iterator([WORDS, "system user assistant tool\n\n"], trainer)
    model.add_special_tokens(SPECIAL_TOKENS)
    model.add_tokens(
        [AddedToken(token, normalized=False) for token in [*MARKUP_TOKENS, *UNFLAGGED_CONTROL_TOKENS, "    "]]
    )
    return model


@cache
def load_chat_reference():
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=create_chat_model())


def make_dialog(*contents):
    return [{"role": ("user", "assistant")[index % 2], "content": content} for index, content in enumerate(contents)]


def make_tool_exchange(call_id, result):
    call = {"id": call_id, "type": "function", "function": {"name": "search", "arguments": {"query": call_id}}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": result}]
