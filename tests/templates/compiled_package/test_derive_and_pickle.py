import copy
import multiprocessing
import pickle
from operator import attrgetter

import pytest
import tokenizers

from support import hub
from support.assertions import get_fields
from support.chat import create_chat_model
from support.paths import EXAMPLE


@pytest.mark.parametrize("name", hub.MODELS)
def test_derived_tokens_and_template_equal_the_reference(build_tokenizer, name):
    tok, reference = hub.load_with_reference(build_tokenizer, name)
    reference = tokenizers.Tokenizer.from_str(reference.to_str())
    added = [
        {"content": "Größe"},
        {"content": "<tool>", "special": True, "lstrip": True},
        {"content": "step", "single_word": True, "normalized": True},
    ]
    reference.add_tokens([tokenizers.AddedToken(**fields) for fields in added])
    templates = "<tool> $A", "$A <tool>:1 $B:1"
    reference.post_processor = tokenizers.processors.TemplateProcessing(
        *templates, [("<tool>", reference.token_to_id("<tool>"))]
    )
    original_ids = tok.encode(hub.PROSE)
    derived = tok.derive(added_tokens=added, template=templates)
    expected = reference.encode(hub.PROSE, "a <tool> steps")
    assert get_fields(derived.encode_full(hub.PROSE, "a <tool> steps")) == get_fields(expected)
    assert derived.decode(expected.ids) == reference.decode(expected.ids)
    assert (derived.get_vocab(), derived.vocab_size) == (reference.get_vocab(), reference.get_vocab_size())
    assert tok.encode(hub.PROSE) == original_ids
    assert len({tok.fingerprint, derived.fingerprint, tok.derive(added_tokens=added).fingerprint}) == 3
    assert tok.derive(added_tokens=tok.added_tokens, keep_added_tokens=False).fingerprint == tok.fingerprint


@pytest.mark.parametrize("first", ["$", "$A", "$a", "$0", "$2", "$:3", "$2:3", "$2:0", "$a:1"])
@pytest.mark.parametrize("second", ["$B", "$b:1"])
def test_template_string_has_the_syntax_of_the_reference(build_tokenizer, first, second):
    reference, templates = create_chat_model(), (f"<s> {first}", f"{first} <s>:4 {second}")
    tok = build_tokenizer(reference).derive(template=templates)
    special_tokens = [("<s>", reference.token_to_id("<s>"))]
    reference.post_processor = tokenizers.processors.TemplateProcessing(*templates, special_tokens)
    for texts in (["a"], ["a", "b"]):
        assert get_fields(tok.encode_full(*texts)) == get_fields(reference.encode(*texts))


@pytest.fixture(scope="module")
def compiled_tok(load_compiled):
    return load_compiled(EXAMPLE, "pickled")


def test_pickles_hold_the_name_and_the_changes(compiled_tok):
    assert pickle.loads(pickle.dumps(compiled_tok)) is compiled_tok is copy.deepcopy(compiled_tok)
    derived = compiled_tok.derive(added_tokens=["<tool>"], template="$A <tool>")
    data = pickle.dumps(derived)
    assert len(data) < 2000
    assert pickle.loads(data).encode("a<tool>") == derived.encode("a<tool>")
    with pytest.raises(pickle.UnpicklingError, match="not the one that was pickled"):
        pickle.loads(data.replace(derived.fingerprint.encode(), 64 * b"0"))
    window = compiled_tok.encode_full(hub.PROSE, max_length=9, stride=2).overflowing[1]
    assert get_fields(pickle.loads(pickle.dumps(window))) == get_fields(window)


def test_a_tokenizer_unpickled_twice_is_derived_once(compiled_tok):
    variants = [
        compiled_tok.derive(added_tokens=["<a>"]),
        compiled_tok.derive(added_tokens=["<b>"]),
        compiled_tok.derive(cache_bytes=1 << 20),
    ]
    first, second = ([pickle.loads(pickle.dumps(item)) for item in variants] for _ in range(2))
    for original, restored, restored_again in zip(variants, first, second, strict=True):
        assert restored is restored_again
        assert (restored.added_tokens, restored.cache_bytes) == (original.added_tokens, original.cache_bytes)


def encode_last_row(tok):
    return tok.encode_batch(900 * [hub.PROSE], threads=2)[-1]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes(compiled_tok, method):
    derived = compiled_tok.derive(added_tokens=["Größe"])
    expected = encode_last_row(derived)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(encode_last_row, (derived,)) == expected


@pytest.mark.parametrize("keep_added_tokens", [True, False])
@pytest.mark.parametrize("token", ["<mask>", {"content": "<mask>"}, {"content": "<mask>", "special": True}])
def test_adding_an_existing_token_keeps_its_flags(build_tokenizer, token, keep_added_tokens):
    tok, _ = hub.load_with_reference(build_tokenizer, "roberta")
    derived = tok.derive(added_tokens=[token, "<tool>"], keep_added_tokens=keep_added_tokens)
    assert derived.added_tokens[-2] == tok.added_tokens[-1]
    assert tok.added_tokens[-1]["special"] and tok.added_tokens[-1]["lstrip"]
    assert tok.token_to_id("<mask>") not in derived.encode("<mask>", special="text")


def test_explicit_flag_overrides_an_existing_one(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "roberta")
    derived = tok.derive(added_tokens=[{"content": "<mask>", "special": False}])
    assert derived.added_tokens[-1] == tok.added_tokens[-1] | {"special": False}


def test_new_token_never_takes_an_id_of_the_template(compiled_tok):
    tok = compiled_tok.derive(added_tokens=["<first>", "<bos>"], template="<bos> $A")
    (bos_id,) = tok.encode("")
    new_tokens = [f"<new{index}>" for index in range(len(tok.added_tokens) + 1)]
    in_one_call = tok.derive(added_tokens=new_tokens, keep_added_tokens=False)
    in_two_calls = tok.derive(keep_added_tokens=False).derive(added_tokens=new_tokens)
    for derived in (in_one_call, in_two_calls, pickle.loads(pickle.dumps(in_one_call))):
        assert derived.encode("") == [bos_id]
        assert bos_id not in map(derived.token_to_id, new_tokens)
        assert derived.derive(added_tokens=["<bos>"]).token_to_id("<bos>") == bos_id


def test_tokens_with_equal_normalized_text_resolve_to_the_lowest_id(build_tokenizer):
    tok = hub.load_with_reference(build_tokenizer, "bert")[0].derive(added_tokens=["Covid", "covid", "CÖVID"])
    assert [*map(tok.token_to_id, ["Covid", "covid", "CÖVID"])] == [30522, 30523, 30524]
    assert tok.encode("covid Covid", add_special_tokens=False) == [30522, 30522]
    assert tok.decode([30523, 30524]) == "covid covid"


@pytest.mark.parametrize("texts", [[], ["one", "", hub.PROSE]])
def test_batch_pickles(compiled_tok, texts):
    batch = compiled_tok.derive(added_tokens=["one"]).encode_batch(texts)
    for restored in (pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch)):
        assert type(restored) is type(batch)
        assert (list(restored), restored.bounds.tolist()) == (list(batch), batch.bounds.tolist())
    for row_count, data in [(1, bytes(8)), (1, bytes(8) + b"\x09" + bytes(11)), (-1, bytes(8))]:
        with pytest.raises(ValueError, match="corrupt"):
            compiled_tok._restore_batch(row_count, data)


def test_chat_encoding_pickles(compiled_tok):
    tokenizer = compiled_tok.derive(chat_template="{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    encoding = tokenizer.encode_chat_full(
        [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    )
    get_fields = attrgetter("ids", "assistant_mask", "message_spans")
    assert any(encoding.assistant_mask)
    for restored in (pickle.loads(pickle.dumps(encoding)), copy.deepcopy(encoding)):
        assert get_fields(restored) == get_fields(encoding)
    with pytest.raises(ValueError, match="corrupt"):
        compiled_tok._restore_chat_encoding(bytes(4), bytes(2), b"")


@pytest.mark.parametrize("as_bytes", [False, True])
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("query", [[], ["a query"], [hub.PROSE]])
def test_pickled_overflow_window_holds_only_its_tokens(compiled_tok, query, side, as_bytes):
    options = {"cls": ["<tool>", 1], "sep": ["</tool>", 2], "trim_offsets": True, "add_prefix_space": True}
    tok = compiled_tok.derive(
        added_tokens=[{"content": "Größe", "lstrip": True}], template={"type": "RobertaProcessing"} | options
    )
    texts = [text.encode() if as_bytes else text for text in [*query, 100 * hub.PROSE]]
    first = tok.encode_full(*texts, max_length=64, stride=3, truncation_side=side)
    assert len(pickle.loads(pickle.dumps(first)).overflowing) == len(first.overflowing)
    for window in [*first.overflowing[:6], *first.overflowing[-6:]]:
        data = pickle.dumps(window)
        assert len(data) < len(pickle.dumps(tok)) + 2000
        restored = pickle.loads(pickle.dumps(pickle.loads(data)))
        assert (get_fields(restored), restored.overflowing) == (get_fields(window), [])
        start, word = window.offsets[-3][0], window.word_ids[-3]
        for lookup, index in [("char_to_token", start), ("word_to_chars", word)]:
            assert getattr(restored, lookup)(index, len(query)) == getattr(window, lookup)(index, len(query))
