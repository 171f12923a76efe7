"""`tokc.hf.patch`, and the snapshots that let it skip building the backend."""

import copy
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers
import transformers
from transformers import AutoTokenizer, BertTokenizer, ByT5Tokenizer, TokenizersBackend

import tokc.hf
from support.drop_in import PASSAGE, TEXTS, assert_same_outcome, describe_value
from tokc.compiler.frontend.loading.transformers_source import load_transformers_source

pytestmark = pytest.mark.usefixtures("use_generic_build")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "##b"]


@pytest.fixture(autouse=True)
def snapshot_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return tmp_path / "data" / "tokc" / "transformers-snapshots"


@pytest.fixture
def model_directory(tmp_path):
    BertTokenizer(vocab={word: id for id, word in enumerate(WORDS)}).save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def load_patched(source, cls=AutoTokenizer, **options):
    with tokc.hf.patch():
        return cls.from_pretrained(source, **options)


def load_from_snapshot(source, **options):
    load_patched(source, **options)
    tokenizer = load_patched(source, **options)
    assert not has_backend(tokenizer)
    return tokenizer


def has_backend(tokenizer):
    return tokenizer._tokc.backend is not None


def edit_json(path, edit):
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


def swap_ids(document):
    document["model"]["vocab"].update(a=6, b=5)


class CustomTokenizer(BertTokenizer):
    pass


@pytest.mark.parametrize(
    "cls", [AutoTokenizer, BertTokenizer, transformers.PreTrainedTokenizerFast, TokenizersBackend, CustomTokenizer]
)
def test_every_class_is_patched_until_the_block_ends(model_directory, cls):
    wrapped, original = load_patched(model_directory, cls), cls.from_pretrained(model_directory)
    assert type(wrapped) is type(original)
    assert tokc.hf.compiled(wrapped).encode("a bb") == original.encode("a bb")
    assert tokc.hf.compiled(original) is None


def test_a_tokenizer_with_no_backend_is_returned_with_a_warning(tmp_path):
    ByT5Tokenizer().save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="does not run on tokc") as caught:
        assert type(load_patched(tmp_path)) is ByT5Tokenizer
    assert caught[0].filename == __file__


def test_patches_nest(model_directory):
    tokc.hf.patch()
    with tokc.hf.patch(compile=False):
        assert not AutoTokenizer.from_pretrained(model_directory)._tokc.may_compile
    tokc.hf.patch()
    assert AutoTokenizer.from_pretrained(model_directory)._tokc.may_compile
    tokc.hf.unpatch()
    assert tokc.hf.compiled(AutoTokenizer.from_pretrained(model_directory)) is None


@pytest.mark.parametrize(
    "name",
    ["FacebookAI/roberta-base", "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"],
)
def test_common_calls_need_no_backend(name):
    original, wrapped = AutoTokenizer.from_pretrained(name), load_from_snapshot(name)
    ids = original(TEXTS)["input_ids"]
    for call in [
        lambda t: [t(PASSAGE), t.encode(PASSAGE), t.tokenize(PASSAGE), t(PASSAGE, return_offsets_mapping=True)],
        lambda t: t(TEXTS, TEXTS[::-1], padding=True, truncation=True, max_length=32, return_tensors="np"),
        lambda t: [t.batch_decode(ids), t.decode(ids[1], clean_up_tokenization_spaces=True)],
        lambda t: [len(t), t.vocab_size, repr(t), t.all_special_ids, t.eos_token_id, t.num_special_tokens_to_add(True)],
        lambda t: [sorted(t.get_vocab().items()), t.get_added_vocab(), t.convert_ids_to_tokens(range(len(t) + 2))],
        lambda t: [t.convert_tokens_to_ids(["a", "no such token", ""]), t.convert_ids_to_tokens(ids[6], True)],
        lambda t: t.apply_chat_template([{"role": "user"}], chat_template="{{ messages }}{{ eos_token }}"),
        lambda t: [t.name_or_path, t.init_kwargs, t.chat_template],
    ]:
        assert assert_same_outcome(call, original, wrapped)
        assert not has_backend(wrapped)
    assert assert_same_outcome(
        lambda t: {name: getattr(t, name) for name in vars(original).keys() - {"_tokenizer"}}, original, wrapped
    )
    assert wrapped.backend_tokenizer.to_str() == AutoTokenizer.from_pretrained(name).backend_tokenizer.to_str()


def assign_backend(tokenizer):
    tokenizer._tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "[UNK]": 1}, "[UNK]"))
    return len(tokenizer)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.add_tokens(["<new>"]),
        lambda t: setattr(t.backend_tokenizer.normalizer, "lowercase", False),
        lambda t: tokenizers.decoders.DecodeStream().step(t._tokenizer, 5),
        lambda t: t.convert_tokens_to_string(["a", "##b"]),
        lambda t: t.convert_ids_to_tokens([-1]),
        lambda t: t.convert_tokens_to_ids(["\ud800"]),
        lambda t: t.convert_tokens_to_ids([b"a"]),
        lambda t: t(["a", ("a", "b")]),
        lambda t: [copy.deepcopy(t)("a b"), sorted(pickle.loads(pickle.dumps(t))._vocab.items())],
        lambda t: copy.copy(t).add_tokens(["<new>"]),
        assign_backend,
    ],
)
def test_other_calls_build_the_backend(model_directory, call):
    pair = AutoTokenizer.from_pretrained(model_directory), load_from_snapshot(model_directory)
    pair[1]("a")
    assert_same_outcome(call, *pair)
    assert assert_same_outcome(lambda t: [t("A bb <new>"), len(t), sorted(t._vocab.items())], *pair)


def test_threads_get_one_backend(model_directory):
    wrapped = load_from_snapshot(model_directory)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: wrapped.backend_tokenizer, range(8)))) == 1


def test_first_and_later_loads_have_equal_state(model_directory):
    first, second = load_patched(model_directory), load_patched(model_directory)
    assert (has_backend(first), has_backend(second)) == (True, False)
    assert list(vars(first)) == list(vars(second))
    assert pickle.dumps(vars(first)) == pickle.dumps(vars(second))


@pytest.mark.parametrize(
    ("name", "edit"),
    [("tokenizer.json", swap_ids), ("tokenizer_config.json", lambda config: config.update(do_lower_case=False))],
)
def test_an_edited_file_is_not_loaded_from_a_snapshot(model_directory, name, edit):
    before = load_from_snapshot(model_directory).encode("a A")
    edit_json(model_directory / name, edit)
    expected = AutoTokenizer.from_pretrained(model_directory).encode("a A")
    assert load_patched(model_directory).encode("a A") == expected != before
    assert load_from_snapshot(model_directory).encode("a A") == expected


def test_a_new_file_and_other_options_take_effect(model_directory):
    load_from_snapshot(model_directory)
    (model_directory / "chat_template.jinja").write_text("{{ messages }}")
    assert load_patched(model_directory).chat_template == "{{ messages }}"
    for options in {"padding_side": "left"}, {"do_lower_case": False}, {"pad_token": tokenizers.AddedToken("<pad>")}:
        pair = AutoTokenizer.from_pretrained(model_directory, **options), load_from_snapshot(model_directory, **options)
        assert assert_same_outcome(lambda t: t(["A", "a b"], padding=True), *pair)


def test_a_file_named_by_an_option_is_read_every_time(model_directory, tmp_path):
    path = shutil.copy(model_directory / "tokenizer.json", tmp_path)
    assert load_patched(model_directory, tokenizer_file=path).encode("a") == [2, 5, 3]
    edit_json(tmp_path / "tokenizer.json", swap_ids)
    assert load_patched(model_directory, tokenizer_file=path).encode("a") == [2, 6, 3]


@pytest.mark.parametrize("change", [shutil.rmtree, lambda directory: edit_json(directory / "tokenizer.json", swap_ids)])
def test_the_backend_is_built_from_the_files_as_they_were_loaded(model_directory, change):
    wrapped = load_from_snapshot(model_directory)
    change(model_directory)
    assert wrapped.backend_tokenizer.encode("a").ids == wrapped.encode("a") == [2, 5, 3]


def test_saving_over_the_source(model_directory, tmp_path):
    original = AutoTokenizer.from_pretrained(model_directory)
    original.save_pretrained(tmp_path / "expected")
    load_from_snapshot(model_directory).save_pretrained(model_directory)
    for name in "tokenizer.json", "tokenizer_config.json":
        assert (model_directory / name).read_bytes() == (tmp_path / "expected" / name).read_bytes()


def test_a_snapshot_contains_no_path(model_directory, tmp_path):
    moved = shutil.copytree(model_directory, tmp_path / "elsewhere" / "model")
    assert load_transformers_source(model_directory).info == load_transformers_source(moved).info
    load_patched(model_directory)
    wrapped = load_patched(moved)
    assert not has_backend(wrapped)
    assert describe_value(wrapped.init_kwargs) == describe_value(AutoTokenizer.from_pretrained(moved).init_kwargs)


def test_a_corrupt_snapshot_is_replaced(model_directory, snapshot_directory):
    load_patched(model_directory)
    (path,) = snapshot_directory.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert load_from_snapshot(model_directory).encode("a") == [2, 5, 3]


def test_storing_a_snapshot_creates_a_private_data_directory(model_directory, tmp_path, snapshot_directory):
    assert not (tmp_path / "data").exists()
    load_patched(model_directory)
    assert any(snapshot_directory.iterdir())
    assert snapshot_directory.parent.stat().st_mode & 0o777 == 0o700


def test_an_unwritable_data_directory_is_not_an_error(model_directory, tmp_path):
    (tmp_path / "data").write_text("not a directory")
    assert load_patched(model_directory).encode("a") == [2, 5, 3]
