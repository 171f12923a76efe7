"""A model's configuration files, against transformers."""

import base64
import json
import shlex
import shutil

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

from support.model_kinds import train_sentencepiece
from support.paths import EXAMPLE
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading import load_source
from tokc.compiler.frontend.loading.locate import open_model
from tokc.compiler.packaging.manifest import compute_build_key
from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS
from tokc.compiler.verify.transformers_check import describe_transformers_difference
from tokc.source import TOKEN_ROLES

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEXT_ID = tokenizers.Tokenizer.from_file(str(EXAMPLE)).get_vocab_size()
GENERIC_CLASS = {"tokenizer_class": "PreTrainedTokenizerFast"}


def write_model(directory, file_name="tokenizer.json", **json_files):
    data = EXAMPLE.read_bytes() if file_name.endswith(".json") else train_sentencepiece().data
    (directory / file_name).write_bytes(data)
    for name, content in json_files.items():
        (directory / f"{name}.json").write_text(json.dumps(content))
    return directory


@pytest.mark.parametrize(
    "name",
    [
        SMOLLM2,
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-uncased",
        "google-t5/t5-small",
    ],
)
@pytest.mark.network
def test_hub_model_has_the_settings_of_transformers_and_an_unchanged_file(name):
    source, expected = load_source(name), AutoTokenizer.from_pretrained(name)
    expected_tokens = {role: token for role in TOKEN_ROLES if (token := getattr(expected, f"{role}_token"))}
    assert source.config.named_tokens == expected_tokens
    assert (source.config.model_max_length, source.config.padding_side) == (expected.model_max_length, "right")
    assert source.data == load_source(hf_hub_download(name, "tokenizer.json")).data


def test_settings_are_stored_in_the_module(tmp_path, build_tokenizer):
    config = {"eos_token": {"content": "<|im_end|>"}, "padding_side": "left", "model_max_length": 2048.0}
    generation = {"eos_token_id": [0, 7], "pad_token_id": 7}
    write_model(tmp_path, tokenizer_config=config, generation_config=generation, config={"eos_token_id": 9})
    source = load_source(tmp_path)
    tokenizer = build_tokenizer(source)
    assert (tokenizer.eos_token, tokenizer.pad_token_id, tokenizer.bos_token) == ("<|im_end|>", 7, None)
    assert tokenizer.stop_token_ids == {0, 7, tokenizer.token_to_id("<|im_end|>")}
    assert (tokenizer.model_max_length, tokenizer.padding_side) == (2048, "left")
    assert tokenizer.fingerprint == build_tokenizer(load_source(EXAMPLE)).fingerprint

    (tmp_path / "generation_config.json").unlink()
    assert load_source(tmp_path).config.stop_token_ids == (9,)
    assert compute_build_key(load_source(tmp_path)) != compute_build_key(source)


@pytest.mark.parametrize("length", [float("inf"), float("nan"), 1e30, int(1e30), None, "512", True, -1])
def test_unlimited_model_max_length_is_none(tmp_path, length):
    write_model(tmp_path, tokenizer_config={"model_max_length": length}, generation_config={"pad_token_id": -1})
    source = load_source(tmp_path)
    assert (source.config.model_max_length, source.config.pad_token_id) == (None, None)


def declare_token(token_id, content, **flags):
    return {"added_tokens_decoder": {str(token_id): {"content": content, **flags}}}


@pytest.mark.parametrize(
    ("config", "other_files", "note"),
    [
        (declare_token(0, "<|endoftext|>", special=True, lstrip=True, rstrip=True), {}, "lstrip=True, rstrip=True on"),
        (declare_token(0, "<|endoftext|>", special=False, normalized=False), {}, "sets special=False on"),
        (declare_token(0, "<|endoftext|>", normalized=False) | {"eos_token": "<|endoftext|>"}, {}, None),
        (declare_token(NEXT_ID, "<new>", special=True), {}, "does not list: '<new>'"),
        ({"pad_token": "<new>"}, {"added_tokens": {"<new>": NEXT_ID, "<2>": NEXT_ID + 1}}, "'<new>', '<2>'"),
        ({"pad_token": "!"}, {}, "does not list: '!'"),
        ({"additional_special_tokens": ["!"]}, {}, "does not list: '!'"),
        ({"eos_token": "!"}, {"special_tokens_map": {"eos_token": {"content": "<|endoftext|>", "lstrip": True}}}, None),
    ],
)
def test_added_tokens_follow_transformers(tmp_path, config, other_files, note):
    write_model(tmp_path, tokenizer_config=GENERIC_CLASS | config, **other_files)
    source, expected = load_source(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    actual = source.load_tokenizer()
    assert repr(sorted(actual.get_added_tokens_decoder().items())) == repr(
        sorted(expected.added_tokens_decoder.items())
    )
    text = "a <|endoftext|> b <new>! <2>"
    assert actual.encode(text).ids == expected.encode(text)
    assert source.config.named_tokens.get("eos") == expected.eos_token
    assert (note in source.notes[0]) if note else (not source.notes and source.data == EXAMPLE.read_bytes())


@pytest.mark.parametrize("file_name", ["tokenizer.json", "spiece.model"])
@pytest.mark.parametrize(
    "json_files",
    [
        {"tokenizer_config": declare_token(5000, "<new>")},
        {"tokenizer_config": {"pad_token": "<new>"}},
        {"tokenizer_config": {"pad_token": {"content": "<new>"}}},
        {"tokenizer_config": {"additional_special_tokens": ["<new>"]}},
        {"tokenizer_config": {"extra_special_tokens": {"image_token": "<new>"}}},
        {"special_tokens_map": {"mask_token": "<new>"}},
        {"added_tokens": {"<new>": 5000}},
    ],
)
def test_tokens_with_an_undetermined_id_are_refused(tmp_path, file_name, json_files):
    write_model(tmp_path, file_name, **json_files)
    with pytest.raises(CompileError, match=f"{file_name} does not have .*'<new>'.* --transformers`"):
        load_source(tmp_path)
    assert load_source(tmp_path / file_name).info["source_file"] == file_name


@pytest.mark.parametrize(
    "json_files",
    [
        {"tokenizer_config": {"added_tokens_decoder": ["a"]}},
        {"tokenizer_config": {"added_tokens_decoder": {"x": {"content": "a"}}}},
        {"tokenizer_config": {"added_tokens_decoder": {"1": {"content": 5}}}},
        {"added_tokens": {"a": "b"}},
        {"generation_config": []},
    ],
)
def test_corrupt_configuration_names_its_file(tmp_path, json_files):
    with pytest.raises(CompileError, match=rf"{next(iter(json_files))}\.json"):
        load_source(write_model(tmp_path, **json_files))


def test_configuration_with_bom_and_crlf(tmp_path):
    (write_model(tmp_path) / "tokenizer_config.json").write_bytes(b'\xef\xbb\xbf{\r\n"eos_token": "<|im_end|>"}\r\n')
    assert load_source(tmp_path).config.named_tokens == {"eos": "<|im_end|>"}


@pytest.mark.parametrize(
    "json_files",
    [
        *(
            {"tokenizer_config": {"tokenizer_class": f"{name}Tokenizer"}}
            for name in ("Camembert", "MBart", "T5", "New")
        ),
        {"tokenizer_config": {"tokenizer_class": "XLMRobertaTokenizerFast"}},
        {"config": {"model_type": "xlm-roberta"}},
        {"config": {"model_type": "llama", "tokenizer_class": "PegasusTokenizer"}},
        {"tokenizer_config": declare_token(0, "<s>")},
        {"vocab": {"<s>": 0}},
    ],
)
def test_a_model_that_may_renumber_its_pieces_is_refused(tmp_path, json_files):
    with pytest.raises(CompileError, match="To compile the file alone"):
        load_source(write_model(tmp_path, "sentencepiece.bpe.model", **json_files))


@pytest.mark.network
def test_the_suggested_command_gives_the_trained_ids(tmp_path):
    shutil.copy(hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"), tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "XLMRobertaTokenizer"}')
    with pytest.raises(CompileError) as caught:
        load_source(tmp_path)
    assert shlex.split(str(caught.value).split("`")[1]) == ["tokc", "compile", str(tmp_path), "--transformers"]
    source = load_source(tmp_path, transformers=True)
    assert source.load_tokenizer().encode("Hello world").ids == [0, 35378, 8999, 2]
    assert source.config.named_tokens["pad"] == "<pad>"


def test_transformers_is_not_suggested_for_custom_code(tmp_path):
    config = {"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["custom.Custom", None]}}
    with pytest.raises(CompileError, match="To compile the file alone") as caught:
        load_source(write_model(tmp_path, "tokenizer.model", tokenizer_config=config))
    assert "--transformers" not in str(caught.value)


@pytest.mark.parametrize("file_name", ["encoder.json", "vocab.json", "small-vocab.json", "small.tiktoken"])
def test_a_file_that_needs_its_configuration_is_not_suggested_as_the_source(tmp_path, file_name):
    is_rank_file = file_name.endswith(".tiktoken")
    ranks = "".join(f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256))
    vocab = json.dumps({char: byte for byte, char in enumerate(BYTE_CHARS)})
    (tmp_path / file_name).write_text(ranks if is_rank_file else vocab)
    for merges_name in ("vocab.bpe", "merges.txt", "small-merges.txt"):
        (tmp_path / merges_name).write_text("#version: 0.2\n")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(declare_token(5, "<new>")))
    with pytest.raises(CompileError, match="does not have .*'<new>'") as caught:
        load_source(tmp_path, pattern=r"\S+") if is_rank_file else load_source(tmp_path / file_name)
    assert "To compile the file alone" not in str(caught.value)


def test_a_model_that_preserves_its_piece_ids_gets_its_bos(tmp_path):
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "add_eos_token": False}
    source = load_source(write_model(tmp_path, "tokenizer.model", tokenizer_config=config))
    assert (source.add_bos, source.add_eos, source.config.padding_side) == (True, False, "left")
    assert not load_source(tmp_path / "tokenizer.model").add_bos


@pytest.mark.network
def test_a_class_that_gives_other_ids_is_reported(tmp_path):
    note = describe_transformers_difference(open_model(SMOLLM2, None, None), load_source(SMOLLM2))
    assert note.startswith("GPT2Tokenizer of transformers") and "Add --transformers" in note

    write_model(tmp_path, tokenizer_config=GENERIC_CLASS)
    assert describe_transformers_difference(open_model(tmp_path, None, None), load_source(tmp_path)) is None
