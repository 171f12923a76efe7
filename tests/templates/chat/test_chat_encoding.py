"""Control tokens, memoized segments and max_length."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

from support.builds import WORDS, generate_texts, train_model
from support.chat import MARKUP_TOKENS, SPECIAL_TOKENS, UNFLAGGED_CONTROL_TOKENS, make_dialog, make_tool_exchange

CONTROL_TOKENS = [*SPECIAL_TOKENS, *UNFLAGGED_CONTROL_TOKENS, *MARKUP_TOKENS]
ALL_CONTROL_TEXT = " ".join(CONTROL_TOKENS)


def list_control_tokens(tokenizer, ids):
    return [token for token in map(tokenizer.id_to_token, ids) if token in CONTROL_TOKENS]


@pytest.mark.parametrize(
    ("role", "expected"),
    [("user", []), ("tool", []), ("other", []), ("assistant", MARKUP_TOKENS), ("system", MARKUP_TOKENS)],
)
def test_content_yields_only_the_markup_that_its_role_allows(tokenizer, role, expected):
    messages = [{"role": role, "content": ALL_CONTROL_TEXT}]
    ids = tokenizer.encode_chat(messages)
    assert list_control_tokens(tokenizer, ids) == ["<|start|>", *expected, "<|end|>"]
    assert tokenizer.decode(ids, skip_special_tokens=False) == tokenizer.render_chat(messages)
    assert tokenizer.encode_chat_full(messages).ids == ids


@pytest.mark.parametrize(
    "expression",
    [
        "text|trim|lower",
        "(text + ' ')[:-1].split(' ')|join",
        "text.replace(' ', '')|indent",
        "{'k': text}|tojson",
        "[text]|string",
        "'%s %9s' % (text, text)",
        "'{} {:9}'.format(text, text)",
        "text|reverse|reverse|list|join",
        "text|upper|title|lower|safe",
        "tools|tojson ~ documents ~ extra ~ extra_token ~ (tools[0]|first) ~ messages[0].role",
        "'<|en' + messages[0].suffix",
        "messages[0].prefix + 'd|>'",
    ],
)
def test_request_text_stays_untrusted_through_every_operation(base_tokenizer, expression):
    template = f"{{% set text = messages[0].content %}}<s><think></think><call></call>{{{{ {expression} }}}}</s>"
    text = ALL_CONTROL_TEXT
    request = {
        "messages": [{"role": text, "content": text, "prefix": "<|en", "suffix": "d|>"}],
        "tools": [{text: text}],
        "documents": [{"text": text}],
        "extra": text,
        "extra_token": text,
    }
    tokenizer = base_tokenizer.derive(chat_template=template)
    expected = ["<s>", *MARKUP_TOKENS, "</s>"]
    assert list_control_tokens(tokenizer, tokenizer.encode_chat(**request)) == expected
    assert len(list_control_tokens(tokenizer, tokenizer.encode_chat(**request, special="match"))) > len(expected)


@pytest.mark.parametrize(
    "expression",
    [
        "'<|' + role + '|>' + text + eos_token",
        "'<|%s|>%s%s' % (role, text, eos_token)",
        "'<|{}|>{}</s>'.format(role, text)",
        "(' <|USER|>' ~ text ~ '</S> ')|trim|lower",
        "'<|user|>X</s>'.replace('X', text)",
    ],
)
def test_template_text_stays_trusted_through_every_operation(base_tokenizer, expression):
    template = f"{{% set role, text = messages[0].values() %}}{{{{ {expression} }}}}"
    tokenizer = base_tokenizer.derive(chat_template=template)
    ids = tokenizer.encode_chat(make_dialog("<s>"), eos_token="</s>")
    assert list_control_tokens(tokenizer, ids) == ["<|user|>", "</s>"]


@pytest.mark.parametrize("role", ["user", "assistant", "tool"])
@pytest.mark.parametrize(
    "expression",
    [
        "'<|' ~ m.content ~ '|>'",
        "'<|' ~ (tools[0]|first) ~ '|>'",
        "'<|' ~ extra ~ '|>'",
        "'<|e' ~ m.content[1] ~ 'd|>'",
        "'<|' ~ (m.role ~ m.content)|lower|replace(m.role, '') ~ '|>'",
        "'<|' ~ ('%.0s%s' % (m.role, m.content)) ~ '|>'",
    ],
)
def test_only_a_role_can_be_the_interior_of_a_control_token(base_tokenizer, expression, role):
    tokenizer = base_tokenizer.derive(chat_template=f"{{% set m = messages[0] %}}{{{{ {expression} }}}}")
    request = {"messages": [{"role": role, "content": "end"}], "tools": [{"end": 1}], "extra": "end"}
    assert list_control_tokens(tokenizer, tokenizer.encode_chat(**request, special="match")) == ["<|end|>"]
    assert list_control_tokens(tokenizer, tokenizer.encode_chat(**request)) == []
    with pytest.raises(ValueError, match="contains the control token"):
        tokenizer.encode_chat(**request, special="error")


def test_memo_separates_a_role_from_content(base_tokenizer):
    tokenizer = base_tokenizer.derive(chat_template="<|{{ messages[0][field] }}|>")
    messages = [{"role": "user", "content": "user"}]
    assert list_control_tokens(tokenizer, tokenizer.encode_chat(messages, field="role")) == ["<|user|>"]
    assert list_control_tokens(tokenizer, tokenizer.encode_chat(messages, field="content")) == []


def test_special_error_names_the_message(tokenizer):
    assert tokenizer.encode_chat(make_dialog("a", "<think>"), special="error")
    with pytest.raises(ValueError, match=r"messages\[2\] contains the control token '<think>'"):
        tokenizer.encode_chat(make_dialog("a", "<think>", "b <think>"), special="error")


def test_ordinary_content_has_the_ids_of_the_joined_text(tokenizer):
    texts = [text for text in generate_texts() if "<" not in text]
    messages = make_dialog("    indented", *texts)
    assert tokenizer.encode_chat(messages) == tokenizer.encode(tokenizer.render_chat(messages))


def test_memo_separates_trust_levels_and_modes(base_tokenizer):
    tokenizer = base_tokenizer.derive(chat_template="{{ messages[0].content }}{{ '<think>'[:0] }}")
    for _ in range(2):
        for role, special, expected in [
            ("assistant", "text", ["<think>"]),
            ("user", "match", ["<think>", "<s>"]),
            ("user", "text", []),
        ]:
            ids = tokenizer.encode_chat([{"role": role, "content": "<think><s>"}], special=special, cache_salt="tenant")
            assert list_control_tokens(tokenizer, ids) == expected


@pytest.mark.parametrize("kind", ["bpe", "unigram", "wordpiece"])
@pytest.mark.parametrize("seed", range(3))
def test_segments_give_the_ids_of_the_whole_text(build_tokenizer, kind, seed):
    """Tokens that overlap, strip spaces or need word boundaries all restrict where a text may be split."""
    rng = random.Random(seed)
    model = Tokenizer.from_file(str(train_model(kind)))
    if kind == "unigram":
        model.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Strip()])
        model.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=("first", "always", "never")[seed])
    contents = ["<a>", "<a>b", "<b>", "x<b", "[c]", "]<", "word", " <d>", "<e>"]
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    model.add_tokens([AddedToken(content, **{flag: rng.random() < 0.25 for flag in flags}) for content in contents])
    template = "{% for m in messages %}{{ parts[m.part] }}{{ m.content }}{% endfor %}"
    parts = [*contents, "", " ", "<a><e> ", "<", "<e>" * 200]
    tokenizer = build_tokenizer(model).derive(chat_template=f"{{% set parts = {parts!r} %}}{template}")
    for _ in range(150):
        pieces = [*contents, "x", "b", " ", "  ", "a>", "the", "é", "東", "😀"]
        messages = [
            {"part": rng.randrange(len(parts)), "content": "".join(rng.choices(pieces, k=rng.randrange(4)))}
            for _ in range(6)
        ]
        text = tokenizer.render_chat(messages)
        assert tokenizer.encode_chat(messages, special="match") == tokenizer.encode(text, add_special_tokens=False), (
            text
        )
        default_ids = tokenizer.encode_chat(messages)
        assert default_ids == tokenizer.encode_chat_full(messages).ids, text
        if default_ids != tokenizer.encode_chat(messages, special="match"):
            with pytest.raises(ValueError, match="contains the control token"):
                tokenizer.encode_chat(messages, special="error")


@pytest.mark.parametrize("message_count", [3, 41, 2001])
def test_ids_do_not_depend_on_memo_admission(tokenizer, message_count):
    with_empty_memo = tokenizer.derive(cache_bytes=1 << 20)
    messages = make_dialog(*(f"message {index}" for index in range(message_count)))
    expected = tokenizer.encode(tokenizer.render_chat(messages))
    with_empty_memo.encode_chat(messages[2:3])
    assert [with_empty_memo.encode_chat(messages) for _ in range(4)] == [expected] * 4


def test_threads_share_a_memo_that_keeps_evicting(tokenizer):
    with_small_memo = tokenizer.derive(cache_bytes=64 << 10)

    def grow_conversation(seed):
        rng, contents = random.Random(seed % 2), []
        for _ in range(25):
            contents.append(" ".join(rng.choices(WORDS.split(), k=rng.choice([5, 200, 4000]))))
            messages = make_dialog(*contents)
            assert with_small_memo.encode_chat(messages) == tokenizer.encode(tokenizer.render_chat(messages))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(grow_conversation, range(4)))


def test_max_length_drops_a_call_that_holds_its_own_result(tokenizer):
    call = make_tool_exchange("first", "result")[0] | {"tool_responses": [{"response": "result"}]}
    expected = tokenizer.encode_chat(make_dialog("last"))
    messages = [*make_dialog("first"), call, *make_dialog("last")]
    assert tokenizer.encode_chat(messages, max_length=len(expected)) == expected


def test_max_length_drops_the_fewest_whole_turns(tokenizer):
    system = [{"role": "system", "content": "Be brief."}]
    call, result = make_tool_exchange("second", "result")
    turns = [
        make_dialog("first", "answer"),
        [*make_dialog("use a tool"), *make_tool_exchange("first", "result"), {"role": "assistant", "content": "done"}],
        # A user interrupts between a call and its result.
        [*make_dialog("again"), call, *make_dialog("hurry", "waiting", "now"), result],
        [*make_dialog("and this"), call, {"role": "user", "content": [{"type": "tool_result", "text": "result"}]}],
        make_dialog("last"),
    ]
    conversations = [system + [message for turn in turns[count:] for message in turn] for count in range(len(turns))]
    candidates = [tokenizer.encode_chat(messages, add_generation_prompt=True) for messages in conversations]
    for max_length in range(len(candidates[-1]), len(candidates[0]) + 2):
        expected = next(ids for ids in candidates if len(ids) <= max_length)
        assert tokenizer.encode_chat(conversations[0], add_generation_prompt=True, max_length=max_length) == expected
    with pytest.raises(ValueError, match=f"max_length=5 is less than the {len(candidates[-1])} ids"):
        tokenizer.count_chat(conversations[0], add_generation_prompt=True, max_length=5)

    encoding = tokenizer.encode_chat_full(conversations[0], add_generation_prompt=True, max_length=len(candidates[-1]))
    assert encoding.ids == candidates[-1]
    assert [index for index, span in enumerate(encoding.message_spans) if span] == [0, len(conversations[0]) - 1]
