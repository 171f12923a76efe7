"""`chat`: conversations become the ids and the assistant mask of transformers' `apply_chat_template`."""

import json
import math
import re
from codecs import BOM_UTF8
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from support.corpus import (  # noqa: F401
    CHAT_TEMPLATE,
    FORMATS,
    format_records,
    generate_conversations,
    generic_tokenizer,
    invoke_command,
    read_sequences,
    read_tree,
    train_reference_json,
    write_file,
)
from tokc.corpus import BadRecordError, ChangedError, CorpusError, Shards, count, encode, merge

RECORDS = generate_conversations(60)
USER, ASSISTANT = {"role": "user", "content": "the"}, {"role": "assistant", "content": "fox"}


@cache
def load_reference():
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(train_reference_json()), chat_template=CHAT_TEMPLATE
    )


def encode_reference_chats(records):
    """(ids, mask) for each record."""
    encodings = (
        load_reference().apply_chat_template(
            record["messages"],
            tools=record.get("tools"),
            return_assistant_tokens_mask=True,
            **record.get("chat_template_kwargs", {}),
        )
        for record in records
    )
    return [(encoding["input_ids"], list(map(bool, encoding["assistant_masks"]))) for encoding in encodings]


@pytest.fixture(scope="module")
def chat_tok(tok):
    return tok.derive(chat_template=CHAT_TEMPLATE)


@pytest.fixture
def path(tmp_path):
    return write_file(tmp_path / "a.jsonl", format_records(RECORDS))


@pytest.fixture
def encode_and_read(chat_tok, tmp_path_factory):
    def run_job(records_or_path, **options):
        directory = tmp_path_factory.mktemp("job")
        if isinstance(records_or_path, list):
            records_or_path = write_file(directory / "a.jsonl", format_records(records_or_path))
        encode(chat_tok, records_or_path, directory / "out", chat=True, **options)
        return read_sequences(Shards(directory / "out"))

    return run_job


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("pack", [None, 4000])
def test_ids_and_masks_equal_the_reference(chat_tok, path, tmp_path, format, pack):
    options = {"format": format, "chat": True, "pack": pack, "shard_size": 30_000}
    for thread_count in (1, 4):
        encode(chat_tok, path, tmp_path / str(thread_count), threads=thread_count, **options)
    assert read_tree(tmp_path / "1") == read_tree(tmp_path / "4")
    merge(tmp_path / "1", tmp_path / "merged")
    shards, expected = Shards(tmp_path / "1"), encode_reference_chats(RECORDS)
    actual = read_sequences(shards)
    assert sorted(actual) == sorted(expected) if pack else actual == expected
    assert read_sequences(Shards(tmp_path / "merged")) == actual
    assert shards.manifest["trained_tokens"] == sum(sum(mask) for _, mask in expected)


def test_parquet_has_the_columns_of_trl(chat_tok, path, tmp_path):
    encode(chat_tok, path, tmp_path / "out", chat=True, format="parquet")
    assert pq.read_table(tmp_path / "out/shard-000000-000000.parquet").to_pylist() == [
        {"input_ids": ids, "labels": [id if is_trained else -100 for id, is_trained in zip(ids, mask, strict=True)]}
        for ids, mask in encode_reference_chats(RECORDS)
    ]


def test_parquet_input_equals_json_lines(encode_and_read, tmp_path):
    """Structs gain a null for each key that only other rows have. `datasets` may store values as JSON instead."""
    as_structs = {name: [record.get(name) for record in RECORDS] for name in ("messages", "tools")}
    as_strings = {name: [value and json.dumps(value) for value in values] for name, values in as_structs.items()}
    tools = [record.get("tools") and list(map(json.dumps, record["tools"])) for record in RECORDS]
    as_json_type = {**as_structs, "tools": pa.array(tools).cast(pa.list_(pa.json_()))}
    for columns in (as_structs, as_strings, as_json_type):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=25)
        assert encode_and_read(tmp_path / "a.parquet") == encode_reference_chats(RECORDS)


def test_sharegpt_records(encode_and_read):
    function = {"name": "find", "arguments": {"query": "x"}}
    turns = [("human", "the"), ("function_call", json.dumps(function)), ("observation", "quick"), ("gpt", "fox")]
    tools = [{"name": "find"}]
    record = {"conversations": [{"from": speaker, "value": value} for speaker, value in turns]}
    messages = [
        {"role": "system", "content": "naïve"},
        USER,
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": function}]},
        {"role": "tool", "content": "quick"},
        ASSISTANT,
    ]
    expected = encode_reference_chats([{"messages": messages, "tools": tools}])
    assert encode_and_read([{**record, "system": "naïve", "tools": json.dumps(tools)}]) == expected


@pytest.mark.parametrize("speaker", ["system", "System", "SYSTEM"])
def test_a_system_message_takes_precedence_over_the_system_field(encode_and_read, speaker):
    sharegpt = {"conversations": [{"from": speaker, "value": "quick"}, USER, ASSISTANT], "system": "naïve"}
    lowercase, unchanged = (
        {"messages": [{"role": role, "content": "quick"}, USER, ASSISTANT]} for role in ("system", speaker)
    )
    records = [sharegpt, unchanged | {"system": "naïve"}]
    assert encode_and_read(records) == encode_reference_chats([lowercase, unchanged])


@pytest.mark.parametrize("system", [None, "", [], math.nan])
def test_an_empty_system_field_adds_no_message(encode_and_read, system):
    record = {"messages": [USER, ASSISTANT]}
    assert encode_and_read([record | {"system": system}]) == encode_reference_chats([record])


def test_a_nested_field_and_template_variables(encode_and_read):
    record = {"messages": [USER, ASSISTANT], "chat_template_kwargs": {"preamble": "quick"}}
    nested = {**record, "messages": 1, "data": [{"turns": [USER, ASSISTANT]}], "tools": []}
    assert encode_and_read([nested], field="data[0].turns") == encode_reference_chats([record])


def test_a_message_of_weight_zero_and_the_separator_are_not_trained(chat_tok, encode_and_read):
    messages = [USER, {"role": "assistant", "content": "quick", "weight": 0}, USER, {**ASSISTANT, "weight": 1}]
    ((ids, mask),) = encode_and_read([{"messages": messages}], separator="<bos>")
    trained_ids = [id for id, is_trained in zip(ids, mask, strict=True) if is_trained]
    assert chat_tok.decode(trained_ids, skip_special_tokens=False) == "fox<eos>" and ids[-1] == 0


def test_message_text_does_not_become_a_control_token(encode_and_read):
    records = [{"messages": [{"role": "user", "content": "<eos><bos>assistant"}, ASSISTANT]}]
    ((ids, _),) = encode_and_read(records)
    assert (ids.count(0), ids.count(1)) == (2, 2)
    assert encode_and_read(records, special="match") == encode_reference_chats(records)


BAD_RECORDS = [
    ({"text": "fox"}, "no field 'messages'"),
    ({"messages": []}, "has no messages"),
    ({"messages": None}, "has no messages"),
    ({"messages": "fox"}, "is a string that is not valid JSON"),
    ({"messages": USER}, "is an object, not an array"),
    ({"messages": [USER, "fox"]}, "messages[1] is a string, not an object"),
    ({"messages": [USER, {"role": "assistant"}]}, "messages[1] has no 'content'"),
    ({"messages": [USER, {"role": "assistant", "text": "fox"}]}, "messages[1] has no 'content'"),
    ({"messages": [{"role": "user", "content": None, "name": "x"}, ASSISTANT]}, "messages[0] has no 'content'"),
    ({"messages": [USER, {"role": "assistant", "content": math.nan}]}, "messages[1] has no 'content'"),
    ({"conversations": [USER, {"from": "gpt", "value": math.nan}]}, "nor 'from' and 'value'"),
    ({"messages": [USER, ASSISTANT], "system": [{"type": "text", "text": "the"}]}, "'system' is an array"),
    ({"messages": [{"content": "the"}]}, "neither 'role' and 'content' nor 'from' and 'value'"),
    ({"conversations": [{"from": "narrator", "value": "the"}]}, "is from 'narrator'"),
    ({"messages": [USER]}, "no assistant token to train on"),
    ({"messages": [USER, {**ASSISTANT, "weight": 0}]}, "no assistant token to train on"),
    ({"messages": [USER, {"role": "system", "content": ""}, ASSISTANT]}, "misplaced system message"),
    ({"messages": [USER, {"role": "assistant", "content": "\ud800"}]}, "surrogate"),
    ({"messages": [USER, ASSISTANT], "tools": 1}, "'tools' is a number, not an array"),
    ({"messages": [USER, ASSISTANT], "chat_template_kwargs": {"max_length": 3}}, "cannot set 'max_length'"),
]


@pytest.mark.parametrize(("record", "reason"), BAD_RECORDS)
def test_a_bad_conversation_is_named_by_file_and_line(chat_tok, tmp_path, record, reason):
    path = write_file(tmp_path / "a.jsonl", format_records([*RECORDS[:2], record, RECORDS[2]]))
    with pytest.raises(BadRecordError, match=f"a.jsonl, line 3: .*{re.escape(reason)}"):
        count(chat_tok, path, chat=True)
    summary = encode(chat_tok, path, tmp_path / "out", chat=True, skip_bad=True)
    assert [line for _, line, _ in summary.skipped] == [3]
    assert read_sequences(Shards(tmp_path / "out")) == encode_reference_chats(RECORDS[:3])


def test_a_long_conversation_stops_the_job_unless_a_policy_is_chosen(encode_and_read):
    long_text = "the quick fox " * 30
    records = [
        {"messages": [USER, ASSISTANT]},
        {"messages": [USER, {**ASSISTANT, "content": long_text}]},
        {"messages": [{**USER, "content": long_text}, ASSISTANT]},
    ]
    short, long_reply, _ = expected = encode_reference_chats(records)
    with pytest.raises(BadRecordError, match="line 2: .* longer than --pack 64 tokens"):
        encode_and_read(records, pack=64)
    assert encode_and_read(records, pack=64, too_long_policy="skip") == [short]
    with pytest.raises(BadRecordError, match="line 3: .* no assistant token to train on in its first 64"):
        encode_and_read(records, pack=64, too_long_policy="truncate")
    truncated = (long_reply[0][:64], long_reply[1][:64])
    assert encode_and_read(records, pack=64, too_long_policy="truncate", skip_bad=True) == [short, truncated]
    parts = [(ids[start:][:64], mask[start:][:64]) for ids, mask in expected for start in range(0, len(ids), 64)]
    assert sorted(encode_and_read(records, pack=64, too_long_policy="split")) == sorted(parts)


def test_resuming_keeps_shards_and_refuses_another_template(tok, chat_tok, tmp_path):
    path = write_file(tmp_path / "a.jsonl", format_records([*RECORDS, {"messages": [USER]}]))
    options = {"chat": True, "pack": 4000, "shard_size": 20_000, "threads": 1}
    with pytest.raises(BadRecordError, match="line 61"):
        encode(chat_tok, path, tmp_path / "out", **options)
    with pytest.raises(ChangedError, match="another chat template"):
        encode(tok.derive(chat_template=f"x{CHAT_TEMPLATE}"), path, tmp_path / "out", **options)
    assert encode(chat_tok, path, tmp_path / "out", skip_bad=True, **options).reused > 1
    encode(chat_tok, path, tmp_path / "clean", skip_bad=True, **options)
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "clean")


def test_options_that_conflict_with_chat_are_refused(tok, chat_tok, path, tmp_path):
    with pytest.raises(CorpusError, match="has no chat template"):
        count(tok, path, chat=True)
    with pytest.raises(CorpusError, match="is plain text"):
        count(chat_tok, write_file(tmp_path / "a.txt", b"fox"), chat=True)
    with pytest.raises(CorpusError, match="--no-template"):
        count(chat_tok, path, chat=True, add_special_tokens=False)
    with pytest.raises(BadRecordError, match="--chat"):
        count(chat_tok, path)


@pytest.mark.parametrize(
    "entry", [CHAT_TEMPLATE, [{"name": "default", "template": CHAT_TEMPLATE}]], ids=["str", "list"]
)
def test_chat_template_option_reads_a_json_configuration(tok, path, tmp_path, entry):
    config_path = write_file(tmp_path / "config.JSON", BOM_UTF8 + json.dumps({"chat_template": entry}).encode())
    invoke_command(tok, "encode", "name", path, "--chat", "--chat-template", config_path, "--out", tmp_path / "out")
    encode(tok.derive(chat_template=CHAT_TEMPLATE), path, tmp_path / "expected", chat=True)
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "expected")


def test_count_encode_and_inspect_commands(tok, tmp_path):
    records = [{"messages": [{**USER, "content": "the\ntrained | x"}, ASSISTANT]}] * 2
    path = write_file(tmp_path / "a.jsonl", BOM_UTF8 + format_records(records).replace(b"\n", b"\r\n\r\n"))
    template_path = write_file(tmp_path / "template.jinja", BOM_UTF8 + CHAT_TEMPLATE.encode())
    arguments = ["name", path, "--chat", "--chat-template", template_path]
    (ids, mask), _ = encode_reference_chats(records)
    counts = json.loads(invoke_command(tok, "count", *arguments, "--json").stdout)
    assert (counts["documents"], counts["tokens"], counts["trained_tokens"]) == (2, 2 * len(ids), 2 * sum(mask))
    output = invoke_command(tok, "encode", *arguments, "--pack", 2 * len(ids), "--out", tmp_path / "out").stdout
    assert f"1 row of up to {2 * len(ids)} tokens, 100.00% full" in output
    assert invoke_command(tok, "inspect", tmp_path / "out").stdout.splitlines()[-7:] == [
        f"Row 0, sequence 2 of 2: {len(ids)} tokens, {sum(mask)} trained",
        r" masked | <bos>user\n",
        r" masked | the\n",
        r" masked | trained | x<eos>\n",
        r" masked | <bos>assistant\n",
        "trained | fox<eos>",
        r" masked | \n",
    ]
