"""tekken.json, Mistral's .model files, Kimi's directories, vocab.txt and vocab.json, each against its own library."""

import base64
import json
import shutil
from importlib.resources import files

import pytest
import tiktoken
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
from mistral_common.tokens.tokenizers.sentencepiece import SentencePieceTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer

from support.assertions import check_module
from support.shared_builds import skip_in_quick_run
from tokc.compiler import compile
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading import load_source
from tokc.compiler.frontend.loading.encodings import KIMI_PATTERN, TEKKEN_PATTERN
from tokc.compiler.frontend.readers import read_spec
from tokc.compiler.packaging.c_library import open_library
from tokc.compiler.verify import load_edge_case_texts
from tokc.source import TOKEN_ROLES

TEXTS = [
    *(text[:300] for text in load_edge_case_texts()),
    "<s>[INST] a [MASK] b <mask> [CLS]<|endoftext|></s><SPECIAL_25> <new> [BOS]<|tool|><|reserved_token_1400|>",
]
SUBSTRINGS = [text.encode()[start : start + width] for width in (2, 3, 4) for text in TEXTS for start in range(20)]
RANKED_TOKENS = list(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *SUBSTRINGS]))
RANKED_TOKENS = [token for token in RANKED_TOKENS if token not in (b"", b"<s>", b"</s>")]
MISTRAL_DATA = files("mistral_common") / "data"


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def create_tekken(**changes):
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
        for rank, token in enumerate(RANKED_TOKENS)
    ]
    sizes = {"num_vocab_tokens": len(vocab), "default_vocab_size": len(vocab) - 70, "default_num_special_tokens": 30}
    config = {"pattern": TEKKEN_PATTERN, "version": "v3", **sizes} | changes.pop("config", {})
    return {"config": config, "vocab": vocab} | changes


def list_special_tokens(*contents):
    return [{"rank": rank, "token_str": content, "is_control": True} for rank, content in enumerate(contents)]


def assert_matches_tekkenizer(build_tokenizer, path):
    source, expected = load_source(path, add_bos=True), Tekkenizer.from_file(path)
    tokenizer = build_tokenizer(source)
    check_module(tokenizer, source)
    assert (tokenizer.vocab_size, tokenizer.pad_token_id) == (expected.n_words, expected.pad_id)
    assert tokenizer.stop_token_ids == {expected.eos_id}
    assert read_spec(source).notes == []
    for text in TEXTS:
        ids = expected.encode(text, bos=True, eos=False)
        assert tokenizer.encode(text) == ids, ascii(text)
        assert tokenizer.decode(ids) == expected.decode(ids)
    assert tokenizer.encode("[INST]") == expected.encode("[INST]", bos=True, eos=False)
    assert tokenizer.encode("[INST]", special="match")[1:] == [tokenizer.token_to_id("[INST]")]
    ids = list(range(expected.num_special_tokens + 100))
    assert tokenizer.decode(ids, skip_special_tokens=False) == expected.decode(ids, SpecialTokenPolicy.KEEP)


@pytest.mark.parametrize(
    "changes",
    [{}, {"config": {"version": "v13"}, "special_tokens": list_special_tokens("<pad>", "</s>", "[INST]", "<s>")}],
)
def test_tekken(tmp_path, build_tokenizer, changes):
    assert_matches_tekkenizer(build_tokenizer, write_json(tmp_path / "tekken.json", create_tekken(**changes)))
    assert load_source(tmp_path).data == load_source(tmp_path / "tekken.json", add_bos=True).data
    assert load_source(tmp_path / "tekken.json").load_tokenizer().encode("").ids == []


def test_a_c_library_from_tekken_matches_no_control_token_by_default(tmp_path):
    skip_in_quick_run("compiles a library")
    path = write_json(tmp_path / "tekken.json", create_tekken())
    compile(path, name="tekken", c_library=tmp_path / "library")
    (shared_library,) = [file for file in (tmp_path / "library").iterdir() if file.suffix in (".so", ".dylib")]
    ffi, library = open_library(shared_library)
    pointer, ids, count = ffi.new("tokc_tekken_workspace **"), ffi.new("uint32_t[8]"), ffi.new("size_t *")
    assert library.tokc_tekken_workspace_new(0, ffi.NULL, pointer) == library.TOKC_OK
    workspace, text = ffi.gc(pointer[0], library.tokc_tekken_workspace_free), ffi.from_buffer(b"[INST]")
    assert library.tokc_tekken_encode(workspace, (text, 6), ffi.NULL, ffi.NULL, ids, 8, count) == library.TOKC_OK
    assert list(ids)[: count[0]] == Tekkenizer.from_file(path).encode("[INST]", bos=False, eos=False)


@pytest.mark.slow
def test_published_tekken(build_tokenizer):
    assert_matches_tekkenizer(build_tokenizer, MISTRAL_DATA / "tekken_240911.json")


@pytest.mark.parametrize(
    ("changes", "location"),
    [
        ({"config": {"pattern": None}}, "config.pattern"),
        ({"config": {"default_vocab_size": 10**6}}, "config.default_vocab_size"),
        ({"config": {"default_num_special_tokens": 5}}, "special_tokens"),
        ({"config": {"version": "v11"}}, "special_tokens"),
        ({"special_tokens": list_special_tokens("<s>", "<s>")}, "special_tokens"),
        ({"special_tokens": list_special_tokens("<s>", "</s>")[1:]}, r"special_tokens\[0\].rank"),
        ({"config": {"default_vocab_size": 31}, "vocab": [{"rank": 0, "token_bytes": "?"}]}, r"vocab\[0\]"),
    ],
)
def test_corrupt_tekken(tmp_path, changes, location):
    with pytest.raises(CompileError, match=f"{location}: "):
        load_source(write_json(tmp_path / "tekken.json", create_tekken(**changes)))


@pytest.mark.parametrize("version", ["v3", "v7m1"])
@pytest.mark.slow
def test_versioned_sentencepiece_model(tmp_path, build_tokenizer, version):
    original = next(path for path in MISTRAL_DATA.iterdir() if path.name.endswith(f".model.{version}"))
    path = shutil.copy(original, tmp_path / f"tokenizer.model.{version}")
    tokenizer, expected = build_tokenizer(load_source(tmp_path)), SentencePieceTokenizer(path)
    for text in TEXTS:
        ids = expected.encode(text, bos=True, eos=False)
        assert (tokenizer.encode(text), tokenizer.decode(ids)) == (ids, expected.decode(ids)), ascii(text)


@pytest.fixture
def kimi_directory(tmp_path):
    tokens = RANKED_TOKENS[:1300]
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    (tmp_path / "tiktoken.model").write_bytes(b"".join(lines))
    declared = {1300: "[BOS]", 1301: "[EOS]", 1310: "<|tool|>", 1555: "[PAD]"}
    config = {
        "added_tokens_decoder": {
            token_id: {"content": content, "special": content != "<|tool|>", "normalized": False}
            for token_id, content in declared.items()
        },
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
        "tokenizer_class": "TikTokenTokenizer",
        "eos_token": "[EOS]",
        "pad_token": "[PAD]",
    }
    write_json(tmp_path / "tokenizer_config.json", config)
    special_ids = {declared.get(token_id, f"<|reserved_token_{token_id}|>"): token_id for token_id in range(1300, 1556)}
    return tmp_path, {
        "mergeable_ranks": {token: rank for rank, token in enumerate(tokens)},
        "special_tokens": special_ids,
    }


@pytest.mark.parametrize("has_code", [False, True])
def test_kimi(kimi_directory, build_tokenizer, has_code):
    directory, encoding_options = kimi_directory
    if has_code:
        code = 'raise SystemExit\nclass TikTokenTokenizer:\n    pat_str = "|".join([r"""\\p{L}+""", r"\\P{L}"])\n'
        (directory / "tokenization_kimi.py").write_text(code)
    source = load_source(directory)
    tokenizer = build_tokenizer(source)
    check_module(tokenizer, source)
    expected = tiktoken.Encoding("kimi", pat_str=r"\p{L}+|\P{L}" if has_code else KIMI_PATTERN, **encoding_options)
    for text in TEXTS:
        assert tokenizer.encode(text) == expected.encode(text, allowed_special="all"), ascii(text)
    assert (tokenizer.vocab_size, tokenizer.pad_token_id, tokenizer.stop_token_ids) == (1556, 1555, {1301})
    assert tokenizer.decode([1300, 1310]) == "<|tool|>"
    assert bool(source.notes) != has_code


def test_another_class_with_a_rank_file_needs_its_pattern(kimi_directory):
    directory, _ = kimi_directory
    config_path = directory / "tokenizer_config.json"
    config_path.write_text(config_path.read_text().replace("TikTokenTokenizer", "OtherTokenizer"))
    (directory / "tokenization_kimi.py").write_text('PAT_STR = r"\\w+|\\W"')
    with pytest.raises(CompileError, match=r"--pattern '\\w\+\|\\W'"):
        load_source(directory)
    assert load_source(directory, pattern=r"\w+|\W").load_tokenizer().encode("[PAD]").ids == [1555]
    (directory / "tokenization_kimi.py").write_text("pat_str = compute(")
    with pytest.raises(CompileError, match="no single literal"):
        load_source(directory)


def write_wordpiece_vocabulary(directory, *, lowercase):
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<s>", "</s>", "<pad>", "<mask>"]
    trainer = trainers.WordPieceTrainer(vocab_size=1500, special_tokens=special_tokens, show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.model.save(str(directory))
    return tokenizer.get_vocab_size()


def write_vocabulary_and_merges(directory, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>", "<|startoftext|>"]
    options |= {"special_tokens": special_tokens, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=900, show_progress=False, **options))
    tokenizer.model.save(str(directory))
    return tokenizer.get_vocab_size()


def assert_matches_transformers(build_tokenizer, directory):
    source, expected = load_source(directory), AutoTokenizer.from_pretrained(directory)
    tokenizer, backend = build_tokenizer(source), expected.backend_tokenizer
    check_module(tokenizer, source)
    for role in TOKEN_ROLES:
        assert getattr(tokenizer, f"{role}_token_id") == getattr(expected, f"{role}_token_id"), role
    for text in TEXTS:
        actual, encoding = tokenizer.encode_full(text, "a b"), backend.encode(text, "a b")
        assert (actual.ids, actual.type_ids, actual.offsets) == (encoding.ids, encoding.type_ids, encoding.offsets)
        assert tokenizer.decode(actual.ids) == Tokenizer.decode(backend, actual.ids)


@pytest.mark.parametrize(
    "config",
    [
        {"tokenizer_class": "BertTokenizer", "do_lower_case": True},
        {"tokenizer_class": "DistilBertTokenizer", "do_lower_case": False, "strip_accents": True},
        {"tokenizer_class": "ElectraTokenizer", "do_lower_case": True, "tokenize_chinese_chars": False},
        {"tokenizer_class": "MPNetTokenizer", "do_lower_case": True},
    ],
    ids=lambda config: config["tokenizer_class"],
)
def test_wordpiece_vocabulary(tmp_path, build_tokenizer, config):
    write_json(tmp_path / "added_tokens.json", {"<new>": write_wordpiece_vocabulary(tmp_path, lowercase=False)})
    write_json(tmp_path / "tokenizer_config.json", config)
    assert_matches_transformers(build_tokenizer, tmp_path)
    assert load_source(tmp_path / "vocab.txt").data == load_source(tmp_path).data


@pytest.mark.parametrize("lowercase", [False, True])
def test_casing_comes_from_a_wordpiece_vocabulary_with_no_configuration(tmp_path, lowercase):
    write_wordpiece_vocabulary(tmp_path, lowercase=lowercase)
    source = load_source(tmp_path / "vocab.txt")
    assert source.load_tokenizer().normalizer.lowercase == lowercase and "do_lower_case" in source.notes[0]


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_wordpiece_vocabulary_with_other_line_ends(tmp_path, line_end):
    line_count = write_wordpiece_vocabulary(tmp_path, lowercase=True)
    path, expected = tmp_path / "vocab.txt", load_source(tmp_path).data
    content = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", line_end) + b" " + line_end)
    assert load_source(tmp_path).data == expected
    path.write_bytes(content.replace(b"\n", b"\n\n", 1))
    with pytest.raises(CompileError, match="vocab.txt, line 2: a blank line"):
        load_source(tmp_path)
    write_json(tmp_path / "config.json", {"vocab_size": line_count + 1})
    assert load_source(tmp_path).load_tokenizer().token_to_id("[UNK]") == 2


@pytest.mark.parametrize(
    "config",
    [
        {"tokenizer_class": "GPT2Tokenizer"},
        {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "bos_token": "</s>", "add_prefix_space": True},
        {"tokenizer_class": "RobertaTokenizer"},
        {"tokenizer_class": "BartTokenizer", "add_prefix_space": True, "trim_offsets": False},
        {"tokenizer_class": "Qwen2Tokenizer"},
        {"tokenizer_class": "CLIPTokenizer"},
    ],
    ids=lambda config: config["tokenizer_class"],
)
def test_vocabulary_and_merges(tmp_path, build_tokenizer, config):
    options = {"end_of_word_suffix": "</w>"} if config["tokenizer_class"] == "CLIPTokenizer" else {}
    declared = {write_vocabulary_and_merges(tmp_path, **options): {"content": "<new>", "lstrip": True}}
    write_json(tmp_path / "tokenizer_config.json", config | {"added_tokens_decoder": declared})
    assert_matches_transformers(build_tokenizer, tmp_path)


@pytest.mark.parametrize("line_end", [b"\r\n\r\n", b"\r"])
def test_merges_with_no_configuration_and_other_line_ends(tmp_path, line_end):
    write_vocabulary_and_merges(tmp_path)
    source, path = load_source(tmp_path / "vocab.json"), tmp_path / "merges.txt"
    assert "GPT-2" in source.notes[0]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", line_end))
    resaved = load_source(tmp_path)
    assert resaved.data == source.data and resaved.info["source_sha256"] != source.info["source_sha256"]
    path.write_text("#version: 0.2\nq absent\n")
    with pytest.raises(CompileError, match="merges.txt, line 2"):
        load_source(tmp_path)


def test_vocabularies_with_an_unknown_pipeline_are_refused(tmp_path):
    write_vocabulary_and_merges(tmp_path, end_of_word_suffix="</w>")
    with pytest.raises(CompileError, match="tokenizer_class"):
        load_source(tmp_path)
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "WhisperTokenizer"})
    with pytest.raises(CompileError, match="WhisperTokenizer.* --transformers`"):
        load_source(tmp_path)
