"""Every call gives the same result on a transformers tokenizer and on its wrapped copy."""

import copy
import itertools
import json
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, BertTokenizer, ByT5Tokenizer, CLIPTokenizer, NllbTokenizer, TokenizersBackend

import tokc.hf
from support.drop_in import PASSAGE, TEXTS, assert_same_outcome, describe_value
from tokc import backend_source
from tokc.hf import state
from tokc.hf.backend_copy import copy_backend

MODELS = [
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai/whisper-tiny",
]
QUERY = TEXTS[0]
WORDS = [["What", "is", "a", "tokenizer", "?"], ["naïve", "東京", "", "two words"], ["a", "b"]]
INPUTS = {
    **{f"text {index}": ((text,), {}) for index, text in enumerate(TEXTS)},
    "pair": ((QUERY, PASSAGE), {}),
    "pair with an empty text": ((QUERY, ""), {}),
    "batch": ((TEXTS,), {}),
    "tuple": ((tuple(TEXTS[:2]),), {}),
    "batch of one": (([QUERY],), {}),
    "two batches": (([QUERY] * len(TEXTS), TEXTS), {}),
    "batch of pairs": (([(QUERY, PASSAGE), [PASSAGE, "ab"]],), {}),
    "str subclass": (([np.str_(QUERY), np.str_("ab")],), {}),
    "words": ((WORDS[0],), {"is_split_into_words": True}),
    "pair of words": ((WORDS[0], WORDS[1]), {"is_split_into_words": True}),
    "batch of words": (([*WORDS, []],), {"is_split_into_words": True}),
    "two batches of words": ((WORDS, WORDS[::-1]), {"is_split_into_words": True}),
    "batch of pairs of words": (([(WORDS[0], WORDS[1]), (WORDS[2], WORDS[0])],), {"is_split_into_words": True}),
}
OPTION_VALUES = {
    "add_special_tokens": [False],
    "padding": [True, "longest", "max_length"],
    "truncation": [True, False, "only_first", "only_second"],
    "stride": [2],
    "pad_to_multiple_of": [4, 8],
    "padding_side": ["left"],
    "return_tensors": ["np"],
    "return_token_type_ids": [True, False],
    "return_attention_mask": [False],
    "split_special_tokens": [True],
}
EXTRA_COLUMN_OPTIONS = [
    "return_overflowing_tokens",
    "return_special_tokens_mask",
    "return_offsets_mapping",
    "return_length",
]

pytestmark = [
    pytest.mark.filterwarnings("ignore:`max_length` is ignored"),
    pytest.mark.usefixtures("use_generic_build"),
]


@pytest.fixture(scope="module", params=MODELS, ids=lambda name: name.split("/")[1])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def shared_tokenizers(model):
    original = AutoTokenizer.from_pretrained(model)
    return original, tokc.hf.wrap(original)


@pytest.fixture
def mutable_tokenizers(model):
    """The original and the wrapped tokenizer, which the test may mutate."""
    original = AutoTokenizer.from_pretrained(model)
    return original, tokc.hf.wrap(original)


@pytest.fixture
def small_tokenizers():
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "what",
        "What",
        "is",
        "a",
        "token",
        "##izer",
        "?",
        "b",
        "##b",
        "ab",
        "é",
        "e",
        "1",
        "##2",
        "2",
    ]
    original = BertTokenizer(vocab={word: id for id, word in enumerate(words)}, model_max_length=64)
    return original, tokc.hf.wrap(original)


@pytest.fixture
def called_backends(monkeypatch):
    """The backends on which tokenizers itself encoded, or decoded more than one id."""
    backends = []
    for method in ("encode", "encode_batch", "decode", "decode_batch"):
        original_method = getattr(tokenizers.Tokenizer, method)

        def record_call(self, items, *args, method=method, original_method=original_method, **kwargs):
            if method != "decode" or len(items) > 1:
                backends.append(self)
            return original_method(self, items, *args, **kwargs)

        monkeypatch.setattr(tokenizers.Tokenizer, method, record_call)
    return backends


def collect_results(tokenizer):
    """The results of varied calls, to show that a change took effect."""
    texts = [*TEXTS, "What is É12 <new> a<NEW>b tokenizerish  <pad2>"]
    ids = tokenizer(texts)["input_ids"]
    return [
        ids,
        tokenizer(texts[-1]),
        tokenizer.encode(texts[-1], max_length=12),
        tokenizer(texts, texts[::-1], padding=True, truncation=True, max_length=24, return_tensors="np"),
        tokenizer(texts, split_special_tokens=True),
        tokenizer.batch_decode(ids),
        tokenizer.batch_decode(ids, skip_special_tokens=True),
        len(tokenizer),
    ]


def test_the_class_is_kept_and_the_original_is_unchanged(shared_tokenizers):
    original, wrapped = shared_tokenizers
    assert type(wrapped) is type(original)
    assert type(wrapped.backend_tokenizer) is tokenizers.Tokenizer
    assert tokc.hf.compiled(original) is None
    assert tokc.hf.compiled(wrapped).encode(PASSAGE) == original.encode(PASSAGE)
    assert repr(wrapped) == repr(original)
    assert wrapped.get_vocab() == original.get_vocab()


@pytest.mark.parametrize("input_name", INPUTS)
def test_options(shared_tokenizers, input_name, called_backends):
    original, wrapped = shared_tokenizers
    args, input_options = INPUTS[input_name]
    rng = random.Random(input_name)
    success_count = 0
    for attempt in range(40):
        options = {name: rng.choice(values) for name, values in OPTION_VALUES.items() if attempt and rng.random() < 0.4}
        if attempt % 3 == 2:
            options |= {name: True for name in EXTRA_COLUMN_OPTIONS if rng.random() < 0.5}
        if options.get("padding") == "max_length" or (attempt and rng.random() < 0.6):
            options["max_length"] = rng.choice([16, 24, 32, 96])
        for side, method in itertools.product(("left", "right"), ("__call__", "encode")):
            original.truncation_side = wrapped.truncation_side = side
            called_backends.clear()
            try:
                call = lambda tokenizer: getattr(tokenizer, method)(*args, **input_options, **options)  # noqa: B023, E731
                if assert_same_outcome(call, original, wrapped):
                    success_count += 1
                    assert wrapped.backend_tokenizer not in called_backends, options
            except BaseException as error:
                if type(error).__name__ != "PanicException":
                    error.add_note(f"{method}, truncation_side={side}, {options}")
                    raise
                with pytest.raises(ValueError, match="stride"):
                    call(wrapped)
    assert success_count >= 40


def test_alternative_call_signatures(shared_tokenizers, called_backends):
    for call in [
        lambda t: t(text=QUERY, text_pair=PASSAGE),
        lambda t: t(QUERY, None, None, None, False, True),
        lambda t: t(TEXTS, text_target=TEXTS[::-1], padding=True, truncation=True, max_length=16),
        lambda t: t(text_target=QUERY),
        lambda t: t(QUERY, tokenizer_kwargs={"add_special_tokens": False}),
        lambda t: t(QUERY, unknown_option=[1]),
        lambda t: t(TEXTS, padding="max_length", truncation=True, return_tensors="np"),
        lambda t: t(TEXTS, truncation=True, max_length=np.int64(12)),
        lambda t: t.encode(QUERY, PASSAGE, False),
        lambda t: t.tokenize(PASSAGE),
        lambda t: t.tokenize(QUERY, TEXTS[6], add_special_tokens=True),
        lambda t: t.pad([t(text) for text in TEXTS], return_tensors="np"),
        lambda t: t(TEXTS)[1:3],
        lambda t: t(TEXTS)[-1],
    ]:
        assert assert_same_outcome(call, *shared_tokenizers)
    assert shared_tokenizers[0].backend_tokenizer in called_backends
    assert shared_tokenizers[1].backend_tokenizer not in called_backends


def test_errors_and_edge_cases(shared_tokenizers):
    for call in [
        *(lambda t, text=text: t(text) for text in (None, 1, b"a", [], [b"a"], ["a", None], "\ud800", ["a", "\ud800"])),
        *(lambda t, text=text: t.encode(text) for text in (None, b"a", "\ud800", ["a", "b", "c"])),
        lambda t: t(["a", b"b"]),
        lambda t: t([["a", "b", "c"]]),
        lambda t: t([("a", "b"), "cd"]),
        lambda t: t(["a"], "b"),
        lambda t: t("a", ["b"]),
        lambda t: t("a", 0),
        lambda t: t(["a"], ["b", "c"]),
        lambda t: t("a", is_split_into_words=True),
        lambda t: t([], is_split_into_words=True),
        lambda t: (t("a", padding=True), t("a", padding=1)),
        lambda t: t("a", truncation="shortest"),
        lambda t: t("a", padding=True, padding_side="up"),
        lambda t: t("a", add_special_tokens=0),
        lambda t: t("a", return_tensors="jax"),
        lambda t: t("a", return_tensors="pt"),
        lambda t: t(TEXTS, return_tensors="np"),
        lambda t: t("a", padding=True, truncation=True, max_length=10, pad_to_multiple_of=8),
        lambda t: t(PASSAGE, QUERY, truncation="only_second", max_length=8),
        lambda t: t("a", truncation=True, max_length=8, stride=20),
        *(lambda t, n=n: t(PASSAGE, QUERY, truncation=True, max_length=n) for n in (-1, 0, 1, 2, 3, 4, 5, 8.0, 2**70)),
        *(lambda t, ids=ids: t.decode(ids) for ids in ([-100], [[1], [-1]], [2**32], [1.5], [1, None], "a", None)),
        lambda t: t.decode([1, 2], skip_special_tokens=1),
        lambda t: t.batch_decode([[5], 6]),
    ]:
        assert_same_outcome(call, *shared_tokenizers)


def test_a_stride_that_makes_tokenizers_panic_is_a_value_error(shared_tokenizers):
    wrapped = shared_tokenizers[1]
    with pytest.raises(ValueError, match="stride"):
        wrapped(PASSAGE, truncation=True, max_length=12, stride=12 - wrapped.num_special_tokens_to_add())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding": True},
        {"padding": True, "padding_side": "left", "return_tensors": "np"},
        {"padding": "max_length", "truncation": True, "max_length": 20, "stride": 2, "return_overflowing_tokens": True},
    ],
)
def test_alignment(shared_tokenizers, options):
    def query_alignment(tokenizer):
        results = []
        for batch in tokenizer(TEXTS[4:], **options), tokenizer([QUERY, "ab"], TEXTS[5:7], **options):
            for row in range(len(batch["input_ids"])):
                results += [batch.tokens(row), batch.word_ids(row), batch.sequence_ids(row), batch[row].overflowing]
                for index in range(len(batch[row]) + 3):
                    results += [batch.token_to_sequence(row, index), batch.token_to_word(row, index)]
                    results += [batch.token_to_chars(row, index)]
                    for sequence in range(2):
                        results += [
                            batch.word_to_tokens(row, index, sequence),
                            batch[row].word_to_chars(index, sequence),
                        ]
                        results += [batch.char_to_token(row, index, sequence), batch.char_to_word(row, index, sequence)]
        return results

    assert assert_same_outcome(query_alignment, *shared_tokenizers)


@pytest.mark.parametrize(
    "options", [{}, {"padding": True, "padding_side": "left"}, {"truncation": True, "max_length": 12}]
)
def test_encoding_mutation(shared_tokenizers, options):
    def mutate_encodings(tokenizer):
        single, pair = tokenizer(TEXTS[:5], **options), tokenizer(TEXTS[4:], TEXTS[:4], **options)
        with pytest.deprecated_call():
            results = [single[1].words, repr(single[1])]
        results += [tokenizers.Encoding.merge([single[0], pair[0]]), single[0].merge(pair.encodings[2:], False)]
        results += [tokenizer.backend_tokenizer.post_processor.process(single[2], single[3])]
        for batch in tokenizer(TEXTS[:4], **options), tokenizer(TEXTS[4:], TEXTS[:4], **options):
            batch[0].pad(40, direction="left", pad_id=7, pad_token="?")
            batch[1].truncate(5, stride=2, direction="left")
            batch[2].set_sequence_id(1)
            batch[-1].pad(50)
            results += [batch, batch[1].overflowing, batch.word_ids(0), batch.char_to_token(0, 2), batch[3].overflowing]
        return results

    assert assert_same_outcome(mutate_encodings, *shared_tokenizers)


def test_max_length_below_the_template_length_matches_the_reference(shared_tokenizers):
    def encode_with_overflow(pair, strategy, max_length, tokenizer):
        batch = tokenizer(PASSAGE, pair, truncation=strategy, max_length=max_length)
        return [batch, batch[0].overflowing]

    for arguments in itertools.product((None, QUERY), ("longest_first", "only_first"), range(7)):
        assert_same_outcome(lambda t, arguments=arguments: encode_with_overflow(*arguments, t), *shared_tokenizers)
    if shared_tokenizers[0].num_special_tokens_to_add() > 1:
        assert len(shared_tokenizers[1].encode(PASSAGE, truncation=True, max_length=1)) > 40


def test_control_tokens_that_are_not_marked_special_match_the_reference(small_tokenizers):
    for tokenizer in small_tokenizers:
        tokenizer.add_tokens([AddedToken("<|turn|>", normalized=False), AddedToken("<｜user｜>", normalized=False)])
    assert assert_same_outcome(lambda t: t("a<|turn|>[SEP]<｜user｜>", split_special_tokens=True), *small_tokenizers)


def test_added_tokens_with_equal_normalized_text_match_the_backend(small_tokenizers):
    wrapped = small_tokenizers[1]
    words = [f"word{index}" for index in range(20)]
    wrapped.add_tokens(words + [word.upper() for word in words])
    assert wrapped.encode(" ".join(words)) == wrapped.backend_tokenizer.encode(" ".join(words)).ids


def test_adding_tokens_in_a_loop_takes_linear_work(small_tokenizers, monkeypatch, called_backends):
    applied_counts = []
    derive_tokenizer = state.WrapperState._derive_tokenizer

    def count_template_tokens(self, key, template, added_tokens):
        applied_counts.append(len(added_tokens))
        return derive_tokenizer(self, key, template, added_tokens)

    def add_tokens_in_loop(tokenizer):
        results = []
        for index in range(400):
            tokenizer.add_tokens(f"new{index}")
            results += [tokenizer.encode(f"a new{index} b"), tokenizer.decode([len(tokenizer) - 1])]
        return results

    monkeypatch.setattr(state.WrapperState, "_derive_tokenizer", count_template_tokens)
    assert assert_same_outcome(add_tokens_in_loop, *small_tokenizers)
    assert sum(applied_counts) < 4 * 400
    small_tokenizers[1](["a"] * 405)
    called_backends.clear()
    assert small_tokenizers[1].encode("new399", add_special_tokens=False) == [419]
    assert not called_backends


def test_encodings_are_unaffected_by_later_mutation(small_tokenizers):
    def encode_then_mutate(tokenizer):
        texts, words = ["what is", "a b"], [["a", "b"]]
        batches = tokenizer(texts), tokenizer(words, is_split_into_words=True)
        texts[0] = words[0][0] = "tokenizer"
        tokenizer.add_tokens(["a b"])
        return batches

    assert assert_same_outcome(encode_then_mutate, *small_tokenizers)


def test_decoding(shared_tokenizers, called_backends):
    original, wrapped = shared_tokenizers
    rng = random.Random(1)
    rows = original([*TEXTS, "it ' s here , is n't it ?"])["input_ids"]
    rows += [[rng.randrange(len(original) + 50) for _ in range(length)] for length in range(40)]
    padded_ids = original(TEXTS, padding=True, return_tensors="np")["input_ids"]
    for skip_special_tokens, clean_up in itertools.product((False, True), (None, False, True)):
        options = {"skip_special_tokens": skip_special_tokens, "clean_up_tokenization_spaces": clean_up}
        for method, ids in [
            *itertools.product(
                ("decode", "batch_decode"), (rows, padded_ids, list(padded_ids), rows[1], padded_ids[0], [])
            ),
            *(("decode", ids) for ids in (*rows, 7, np.int64(7), tuple(rows[0]))),
        ]:
            assert_same_outcome(lambda t: getattr(t, method)(ids, **options), original, wrapped)  # noqa: B023
    assert original.backend_tokenizer in called_backends
    assert wrapped.backend_tokenizer not in called_backends


def test_decode_stream(shared_tokenizers):
    def stream_text(tokenizer):
        stream = decoders.DecodeStream(skip_special_tokens=True)
        return [stream.step(tokenizer._tokenizer, id) for id in tokenizer.encode(PASSAGE)]

    assert assert_same_outcome(stream_text, *shared_tokenizers)
    assert "tokenizer" in "".join(filter(None, stream_text(shared_tokenizers[1])))


def test_chat_templates(shared_tokenizers, called_backends):
    chat = [{"role": "user", "content": TEXTS[6]}, {"role": "assistant", "content": PASSAGE}]
    template = (
        shared_tokenizers[0].chat_template or "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    )
    for chats, options in [
        (chat, {"add_generation_prompt": True}),
        (chat, {"return_dict": False}),
        ([chat, chat[:1]], {"padding": True, "return_tensors": "np", "truncation": True, "max_length": 64}),
    ]:
        assert assert_same_outcome(
            lambda t: t.apply_chat_template(chats, chat_template=template, **options),  # noqa: B023
            *shared_tokenizers,
        )
    assert shared_tokenizers[1].backend_tokenizer not in called_backends
    assert_same_outcome(
        lambda t: t.apply_chat_template(chat, chat_template=template, sanitize_control_tokens=True), *shared_tokenizers
    )


def test_unigram_ties_break_as_in_the_live_tokenizer(shared_tokenizers):
    # A copy of T5's tokenizer made through JSON segments several of these differently.
    repeated_characters = [
        prefix + char * length
        for prefix in ("", "a", "1")
        for char in "0123456789.-=!?*aehlmoxz_"
        for length in range(14)
    ]
    assert assert_same_outcome(lambda t: t(repeated_characters)["input_ids"], *shared_tokenizers)


def test_changes_copies_and_saving(mutable_tokenizers, called_backends, tmp_path):
    original, wrapped = mutable_tokenizers
    before, copied = describe_value(collect_results(original)), copy.deepcopy(wrapped)
    for change in [
        lambda t: t.add_tokens(["<new>", "tokenizerish", AddedToken("<NEW>", lstrip=True, normalized=False)]),
        lambda t: t.add_special_tokens({"pad_token": "<pad2>"}),
        lambda t: t.add_special_tokens({"extra_special_tokens": ["<new>"], "pad_token": "a"}),
        lambda t: setattr(t, "pad_token", "b"),
        lambda t: setattr(t, "padding_side", "left"),
        lambda t: t.set_prefix_tokens("fr", "translate") if hasattr(t, "set_prefix_tokens") else None,
        lambda t: t.add_special_tokens({"bos_token": "<start>", "eos_token": "<end>"}),
        lambda t: setattr(t, "add_bos_token", True),
        lambda t: setattr(t, "add_eos_token", True),
    ]:
        assert assert_same_outcome(change, original, wrapped)
        assert assert_same_outcome(collect_results, original, wrapped)
    assert describe_value(collect_results(wrapped)) != before
    assert describe_value(collect_results(copied)) == before
    assert not {wrapped.backend_tokenizer, copied.backend_tokenizer} & set(called_backends)

    for name, tokenizer in {"original": original, "wrapped": wrapped}.items():
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.save_pretrained(tmp_path / name)
    files = [{path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in ("original", "wrapped")]
    assert "tokenizer.json" in files[0] and files[0] == files[1]


def replace_backend(tokenizer):
    document = json.loads(tokenizer._tokenizer.to_str())
    document["model"]["vocab"]["##izerish"] = len(document["model"]["vocab"])
    tokenizer._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(document))


def mutate_normalizer_sequence(tokenizer):
    sequence = tokenizer._tokenizer.normalizer = normalizers.Sequence([normalizers.BertNormalizer()])
    collect_results(tokenizer)
    sequence[0] = normalizers.NFD()


def mutate_retained_normalizer(tokenizer):
    tokenizer._tokenizer.normalizer = normalizers.Sequence([normalizers.BertNormalizer()])
    item = tokenizer._tokenizer.normalizer[0]
    collect_results(tokenizer)
    item.lowercase = False


def replace_decode(tokenizer):
    tokenizer._tokenizer.decode = lambda ids, skip_special_tokens: str(len(ids))


POST_PROCESSOR_ARGUMENTS = {"single": "$A:1 ?", "pair": "$B:2 ? $A", "special_tokens": [("?", 11)]}
CHANGES = {
    "normalizer": lambda t: setattr(t._tokenizer, "normalizer", normalizers.NFKC()),
    "normalizer in place": lambda t: setattr(t._tokenizer.normalizer, "lowercase", False),
    "pre-tokenizer": lambda t: setattr(t.backend_tokenizer, "pre_tokenizer", pre_tokenizers.WhitespaceSplit()),
    "decoder": lambda t: setattr(t._tokenizer, "decoder", None),
    "decoder in place": lambda t: setattr(t.decoder, "prefix", "#"),
    "model in place": lambda t: setattr(t._tokenizer.model, "max_input_chars_per_word", 3),
    "template": lambda t: setattr(
        t._tokenizer, "post_processor", processors.TemplateProcessing(**POST_PROCESSOR_ARGUMENTS)
    ),
    "template in place": lambda t: setattr(t._tokenizer.post_processor, "single", "$A [SEP] [SEP]"),
    "no template": lambda t: setattr(t._tokenizer, "post_processor", None),
    "tokens added to the backend": lambda t: t._tokenizer.add_special_tokens(["<new>"]),
    "special token added again as ordinary": lambda t: t.add_tokens(
        [AddedToken("[SEP]", normalized=False, rstrip=True), "<new>"]
    ),
    "input names in place": lambda t: t.model_input_names.remove("token_type_ids"),
    "truncation side": lambda t: setattr(t, "truncation_side", "left"),
    "split special tokens": lambda t: setattr(t, "split_special_tokens", True),
    "pad type": lambda t: setattr(t, "_pad_token_type_id", 3),
    "backend": replace_backend,
    "sequence": mutate_normalizer_sequence,
    "retained normalizer": mutate_retained_normalizer,
    "decode method": replace_decode,
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_takes_effect(small_tokenizers, change):
    original, wrapped = small_tokenizers
    for tokenizer in small_tokenizers:
        tokenizer.model_input_names = list(tokenizer.model_input_names)  # The class's own list is shared.
    before = describe_value(collect_results(wrapped))
    CHANGES[change](wrapped)
    after = describe_value(collect_results(wrapped))
    CHANGES[change](original)
    assert after == describe_value(collect_results(original)) != before


def test_changing_the_original_does_not_affect_the_copy(small_tokenizers):
    original, wrapped = small_tokenizers
    before = describe_value(collect_results(wrapped))
    original.add_tokens(["<new>"])
    original.backend_tokenizer.normalizer.lowercase = False
    original.backend_tokenizer.model.max_input_chars_per_word = 3
    assert describe_value(collect_results(wrapped)) == before != describe_value(collect_results(original))


def test_python_components_are_refused(small_tokenizers):
    class Splitter:
        def pre_tokenize(self, text):
            text.split(lambda index, piece: piece.split(" ", "removed"))

    original, wrapped = small_tokenizers
    for tokenizer in small_tokenizers:
        tokenizer._tokenizer.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(Splitter())
    with pytest.raises(ValueError, match="pre_tokenizer is Python code"):
        tokc.hf.wrap(original)
    for _ in range(2):
        with pytest.raises(ValueError, match="pre_tokenizer is Python code"):
            wrapped("a")


def test_sampling_is_refused():
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([("<unk>", 0.0), ("a", -1.0), ("aa", -1.5)], 0))
    wrapped = tokc.hf.wrap(TokenizersBackend(tokenizer_object=backend))
    wrapped.backend_tokenizer.model.alpha = 0.1
    with pytest.raises(ValueError, match="samples"):
        wrapped("aa")
    wrapped.backend_tokenizer.model.alpha = None
    assert wrapped.encode("aa") == [2]


def test_other_tokenizers_are_refused():
    with pytest.raises(TypeError, match="ByT5Tokenizer is not one"):
        tokc.hf.wrap(ByT5Tokenizer())


def test_a_subclass_keeps_its_overrides(small_tokenizers, called_backends):
    class OverridingTokenizer(BertTokenizer):
        def _encode_plus(self, text, **options):
            return super()._encode_plus(f"{text} ?", **options)

        def _decode(self, token_ids, **options):
            return super()._decode(token_ids, **options).upper()

    for tokenizer in small_tokenizers:
        tokenizer.encode("a")
        tokenizer.__class__ = OverridingTokenizer
    assert assert_same_outcome(
        lambda t: [t("a"), t.encode("a"), t.decode([5, 7]), t.batch_decode([[5, 7]])], *small_tokenizers
    )
    assert small_tokenizers[1].backend_tokenizer not in called_backends


def test_clip_keeps_its_replaced_decode():
    words = ["<|startoftext|>", "<|endoftext|>", "a", "b", "a</w>", "b</w>", "ab</w>"]
    original = CLIPTokenizer(vocab={word: id for id, word in enumerate(words)}, merges=[("a", "b</w>")])
    wrapped = tokc.hf.wrap(original)
    wrapped.add_tokens(["<new>"])
    assert wrapped.decode(wrapped.encode("AB a <new>"), skip_special_tokens=True) == "ab a <new>"


def test_translation_switches_templates_on_each_call(called_backends):
    words = ["<s>", "<pad>", "</s>", "<unk>", "▁", "a", "b", "▁a"]
    languages = {"src_lang": "eng_Latn", "tgt_lang": "fra_Latn"}
    original = NllbTokenizer(vocab={word: id for id, word in enumerate(words)}, merges=[("▁", "a")], **languages)
    wrapped = tokc.hf.wrap(original)
    for language in ("eng_Latn", "deu_Latn"):
        original.src_lang = wrapped.src_lang = language
        assert assert_same_outcome(lambda t: [t("a b", text_target="b a"), t("a b")], original, wrapped)
    assert wrapped.backend_tokenizer not in called_backends


def test_warnings(small_tokenizers, caplog, monkeypatch):
    from transformers.tokenization_utils_base import logger

    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    long_text = "a " * 100
    for call in (
        lambda t: t(long_text),
        lambda t: t.encode(long_text),
        lambda t: t(["a", long_text]),
        lambda t: t([long_text], padding=True),
    ):
        for tokenizer in small_tokenizers:
            caplog.clear()
            tokenizer.deprecation_warnings.clear()
            tokenizer(long_text, verbose=False)
            assert not caplog.text
            call(tokenizer)
            assert "(102 > 64)" in caplog.text
    for tokenizer in small_tokenizers * 2:
        with warnings.catch_warnings(record=True, action="always") as caught:
            tokenizer("a", padding=True, max_length=8)
        assert len(caught) == 1


def test_threads_with_different_options(shared_tokenizers):
    original, wrapped = shared_tokenizers
    calls = [
        lambda t, n=n, side=side: describe_value(
            t(TEXTS, truncation=True, max_length=n, padding=True, padding_side=side)
        )
        for n in (8, 13, 40)
        for side in ("left", "right")
    ]
    # A batch that mixes pairs and texts runs on transformers.
    calls += [
        lambda t, n=n: describe_value(t([PASSAGE, (QUERY, PASSAGE)], truncation=True, max_length=n)) for n in (9, 17)
    ]
    expected = [call(original) for call in calls]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(lambda call: call(wrapped), calls * 20)) == expected * 20
    finally:
        sys.setswitchinterval(interval)


def test_common_calls_bypass_transformers(small_tokenizers):
    wrapped = small_tokenizers[1]
    wrapped.clean_up_tokenization_spaces = False
    calls = [
        lambda: wrapped(QUERY),
        lambda: wrapped.encode(QUERY, add_special_tokens=False),
        lambda: wrapped(TEXTS, TEXTS, padding=True, truncation=True, return_tensors="np"),
        lambda: wrapped.batch_decode([[5, 7], [8]], skip_special_tokens=True),
    ]
    files = set()
    for call in calls:
        call()
        sys.setprofile(lambda frame, event, argument: files.add(frame.f_code.co_filename))
        try:
            call()
        finally:
            sys.setprofile(None)
    assert any(file.endswith("prepared_call.py") for file in files)
    assert not [file for file in files if "/transformers/" in file]


def test_the_key_depends_only_on_compiled_components():
    def get_key(backend):
        return backend_source.make_source(backend, {}).info[backend_source.KEY_FIELD]

    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    backend = tokenizer.backend_tokenizer
    equivalent_backend = copy_backend(backend)
    equivalent_backend.add_tokens(["<new>"])
    equivalent_backend.enable_truncation(8)
    equivalent_backend.post_processor = None
    assert get_key(equivalent_backend) == get_key(backend)

    perturbed = copy.deepcopy(backend)
    assert perturbed.to_str() != backend.to_str()
    assert get_key(perturbed) != get_key(backend)
    equivalent_backend.decoder = decoders.Fuse()
    assert get_key(equivalent_backend) != get_key(backend)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "FacebookAI/xlm-roberta-base"])
def test_the_source_holds_the_live_scores(name):
    backend = AutoTokenizer.from_pretrained(name).backend_tokenizer
    assert backend_source.make_source(backend, {}).load_tokenizer().to_str() == backend.to_str()
