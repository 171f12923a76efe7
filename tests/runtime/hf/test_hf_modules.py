"""How a wrapped tokenizer finds or compiles its module, with the real compiler and in fresh processes."""

import json
import os
import subprocess
import sys

import pytest
from transformers import AutoTokenizer, BertTokenizer

from support.builds import UNOPTIMIZED_ENV
from support.drop_in import PASSAGE
from tokc.compiler import CompileError
from tokc.compiler.frontend.loading.transformers_source import load_transformers_source

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
NO_COMPILER_ENV = {"CC": "/no/such/compiler"}
UNPARSABLE_SCORE = -7.9563157552087915  # tokenizers parses no decimal string to this double.
SCRIPT_IMPORTS = "import pickle, sys, tokc, tokc.hf\nfrom transformers import AutoTokenizer\n"


def run_python(data_home, *args, **variables):
    environment = os.environ | {"XDG_DATA_HOME": str(data_home), "TOKC_PATH": ""} | variables
    return subprocess.run([sys.executable, *map(str, args)], env=environment, capture_output=True, text=True)


def get_stdout(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def image_data_home(tmp_path_factory):
    """A data directory after a container image's build."""
    home = tmp_path_factory.mktemp("image_data_home")
    get_stdout(run_python(home, "-m", "tokc", "compile", MODEL, "--transformers"))
    return home


@pytest.fixture
def model_directory(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "##b"]
    BertTokenizer(vocab={word: id for id, word in enumerate(words)}).save_pretrained(tmp_path / "my model")
    return tmp_path / "my model"


def test_a_built_module_is_found_and_pickles_load_in_a_fresh_process(image_data_home, tmp_path):
    write_script = f"""{SCRIPT_IMPORTS}
wrapped = tokc.hf.wrap(AutoTokenizer.from_pretrained({MODEL!r}))
wrapped.add_tokens(["<new>"])
before = pickle.dumps(wrapped)
batch = wrapped(["a <new>", sys.argv[2]], padding=True, truncation=True, max_length=16)
offsets = wrapped(["a <new>", "b"], padding=True, return_offsets_mapping=True)
assert pickle.dumps(wrapped) == before
pickle.dump((wrapped, batch, offsets), open(sys.argv[1], "wb"))
print(tokc.hf.compiled(wrapped).name)
"""
    read_script = """import json, pickle, sys
wrapped, batch, offsets = pickle.load(open(sys.argv[1], "rb"))
import tokenizers
del tokenizers.Tokenizer.encode_batch
print(json.dumps([wrapped.encode(sys.argv[2] + "<new>"), batch.word_ids(0), offsets.tokens(1)]))
"""
    file = tmp_path / "pickle"
    assert (
        get_stdout(run_python(image_data_home, "-c", write_script, file, PASSAGE, **NO_COMPILER_ENV))
        == "ms_marco_minilm_l6_v2"
    )
    original = AutoTokenizer.from_pretrained(MODEL)
    original.add_tokens(["<new>"])
    assert json.loads(get_stdout(run_python(image_data_home, "-c", read_script, file, PASSAGE, **NO_COMPILER_ENV))) == [
        original.encode(PASSAGE + "<new>"),
        [None, 0, 1, *[None] * 13],
        ["[CLS]", "b", "[SEP]", "[PAD]"],
    ]


def test_the_first_load_after_an_image_build_builds_no_backend(image_data_home):
    script = f"""{SCRIPT_IMPORTS}
with tokc.hf.patch(compile=False):
    tokenizer = AutoTokenizer.from_pretrained({MODEL!r})
print(tokenizer(["a", "a b"], padding=True)["input_ids"], tokenizer._tokc.backend)
"""
    output = get_stdout(run_python(image_data_home, "-c", script, **NO_COMPILER_ENV))
    assert output == "[[101, 1037, 102, 0], [101, 1037, 1038, 102]] None"


def test_a_missing_module_is_reported_or_compiled_once(model_directory, tmp_path):
    script = f"""{SCRIPT_IMPORTS}
try:
    print(tokc.hf.wrap(AutoTokenizer.from_pretrained(sys.argv[1]), compile=sys.argv[2] == "compile").encode("AB"))
except tokc.NotCompiledError as error:
    print(error)
"""
    command = f"`tokc compile '{model_directory}' --transformers`"
    assert command in get_stdout(run_python(tmp_path, "-c", script, model_directory, "compile", **NO_COMPILER_ENV))
    assert command in get_stdout(run_python(tmp_path, "-c", script, model_directory, "only find"))
    assert get_stdout(run_python(tmp_path, "-c", script, model_directory, "compile")) == "[2, 5, 6, 3]"
    assert get_stdout(run_python(tmp_path, "-c", script, model_directory, "only find")) == "[2, 5, 6, 3]"


def test_the_source_is_the_live_pipeline_and_not_the_file():
    live = json.loads(load_transformers_source("HuggingFaceTB/SmolLM2-135M-Instruct").data)
    assert live["pre_tokenizer"]["type"] == "ByteLevel"  # The file has a Digits step before it.


def test_code_in_a_model_directory_is_not_run(model_directory, tmp_path):
    (model_directory / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["custom.Custom", None]}}
    (model_directory / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(CompileError, match="never runs"):
        load_transformers_source(model_directory)
    assert not (tmp_path / "ran").exists()


def test_invalid_sources_are_refused(model_directory):
    assert load_transformers_source(model_directory).info["default_name"] == "my_model"
    with pytest.raises(CompileError, match="not one file"):
        load_transformers_source(model_directory / "tokenizer.json")
    with pytest.raises(CompileError, match="no such file or directory"):
        load_transformers_source(model_directory / "missing")
    (model_directory / "tokenizer.json").write_text("{")
    with pytest.raises(CompileError, match="cannot load a tokenizer"):
        load_transformers_source(model_directory)


def test_the_drop_in_packages_import_no_other_library(tmp_path):
    script = "import sys, tokc; tokc.tiktoken.Encoding, tokc.sentencepiece, tokc.hf.wrap; print(*sys.modules)"
    loaded = set(get_stdout(run_python(tmp_path, "-c", script)).split())
    assert not loaded & {"transformers", "tokenizers", "tiktoken", "sentencepiece", "numpy", "tokc.compiler"}


def test_importing_has_no_side_effects(tmp_path):
    script = """
import importlib, pkgutil, tokenizers, transformers
classes = transformers.TokenizersBackend, transformers.PreTrainedTokenizerBase, transformers.AutoTokenizer
classes += tokenizers.Tokenizer, tokenizers.Encoding, tokenizers.normalizers.Normalizer
before = [dict(vars(cls)) for cls in classes]
import tokc.hf
for module in pkgutil.iter_modules(tokc.hf.__path__):
    importlib.import_module(f"tokc.hf.{module.name}")
tokc.hf.sglang.register(), tokc.hf.vllm.register(), tokc.hf.compiled(transformers.BertTokenizer())
assert [dict(vars(cls)) for cls in classes] == before
"""
    get_stdout(run_python(tmp_path, "-c", script, TOKC_SGLANG="0"))


def test_one_ulp_of_a_score_determines_the_ids_and_the_module(tmp_path):
    script = f"""{SCRIPT_IMPORTS}
import copy, math, os, tokenizers, transformers

def make_tokenizer(score):
    tokenizer = transformers.TokenizersBackend(tokenizer_object=tokenizers.Tokenizer(tokenizers.models.Unigram()))
    vocab = [("<unk>", 0.0), ("a", -4.0), ("b", {UNPARSABLE_SCORE} + 4), ("ab", score)]
    tokenizer.backend_tokenizer.model = tokenizers.models.Unigram(vocab, 0)
    return tokenizer

originals = [make_tokenizer(item) for item in ({UNPARSABLE_SCORE}, math.nextafter({UNPARSABLE_SCORE}, -math.inf))]
assert [item.encode("ab") for item in originals] == [[3], [1, 2]]
assert copy.deepcopy(originals[0]).encode("ab") != [3]
wrapped = list(map(tokc.hf.wrap, originals))
assert len({{tokc.hf.compiled(item).fingerprint for item in wrapped}}) == 2
os.environ.update({NO_COMPILER_ENV})
for original, drop_in in zip(originals, wrapped):
    for item in (drop_in, copy.deepcopy(drop_in), pickle.loads(pickle.dumps(drop_in)), tokc.hf.wrap(drop_in)):
        assert item.encode("ab") == item.backend_tokenizer.encode("ab").ids == original.encode("ab")
"""
    get_stdout(run_python(tmp_path, "-c", script, **UNOPTIMIZED_ENV))
