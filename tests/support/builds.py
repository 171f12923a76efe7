"""Small models and shared builds for the tests of compiling and packaging."""

import json
import os
import platform
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from support.shared_builds import build_once, skip_in_quick_run
from tokc.compiler.verify import load_edge_case_texts

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory(prefix="tokc-tests-")
# The default in tests. At -O0, Zig turns on its sanitizer by default.
UNOPTIMIZED_ENV = {"CFLAGS": "-O0 -fno-sanitize=undefined"}
# The flags that users get, with warnings as errors.
OPTIMIZED_ENV = {"CFLAGS": "-Werror"}
requires_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="emulates other CPUs on x86-64 Linux"
)

WORDS = (
    "the tokenizer is no longer bottleneck compiler tables kernel wheel Image 2027 3.14 it's they'll naïve Größe "
    "привет мир 東京 は 晴れ 你好 世界 مرحبا 😀 def return x_1 += (a, b); {} https://example.org/path"
)


@cache
def generate_texts():
    """Returns the built-in edge cases, then texts whose lengths end in every SIMD lane and span several blocks."""
    rng, words = random.Random(6), WORDS.split()
    separators = [" "] * 8 + ["", "\n", "  ", "\t", "\r\n", ". ", "\u00a0"]
    mixed = ["".join(rng.choice(words) + rng.choice(separators) for _ in range(n)) for n in [*range(80), 3000, 20000]]
    return [*load_edge_case_texts(), *mixed]


def _create_bpe():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return tokenizer, trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, special_tokens=["<|end|>"])


def _create_unigram():
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer, trainers.UnigramTrainer(vocab_size=400, unk_token="<unk>", special_tokens=["<unk>"])


def _create_wordpiece():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer, trainers.WordPieceTrainer(vocab_size=400, special_tokens=["[UNK]", "[CLS]", "[SEP]"])


def train_model(kind):
    """Returns the tokenizer.json of a small model, in a directory named `small-<kind>`."""

    # Training is not deterministic, so all workers must read one file.
    def write_files(directory):
        tokenizer, trainer = {"bpe": _create_bpe, "unigram": _create_unigram, "wordpiece": _create_wordpiece}[kind]()
        trainer.show_progress = False
        tokenizer.train_from_iterator(generate_texts()[-40:-1], trainer)
        tokenizer.save(str(directory / "tokenizer.json"))

    return build_once(f"small-{kind}", write_files) / "tokenizer.json"


def encode_with_reference(path):
    return [encoding.ids for encoding in Tokenizer.from_file(str(path)).encode_batch(generate_texts())]


def run_command(*command, env=None, check=True, **options):
    """Runs a command without the caller's tokc settings, and with a temporary data directory."""
    inherited = {key: value for key, value in os.environ.items() if key not in ("TOKC_PATH", "TOKC_ISA", "PYTHONPATH")}
    environment = (
        inherited | {"XDG_DATA_HOME": f"{TEMPORARY_DIRECTORY.name}/data"} | {k: str(v) for k, v in (env or {}).items()}
    )
    options.setdefault("cwd", TEMPORARY_DIRECTORY.name)
    result = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_tokc(*arguments, **options):
    return run_command(sys.executable, "-m", "tokc", *arguments, **options)


def run_failing_tokc(*arguments, **options):
    """Returns the stderr of a command that must fail with an error message and no traceback."""
    result = run_tokc(*arguments, check=False, **options)
    assert result.returncode in (1, 2) and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result.stderr


def encode_in_subprocess(package, *python, **options):
    """Returns the ids of `generate_texts()`, from a package imported by another interpreter."""
    script = (
        f"import json, sys; from {package} import tokenizer as t; print([t.encode(x) for x in json.load(sys.stdin)])"
    )
    return json.loads(run_command(*python, "-c", script, input=json.dumps(generate_texts()), **options).stdout)


def create_empty_venv(directory):
    """Returns the Python of a new virtual environment with no packages, not even pip."""
    venv.create(directory, symlinks=True)
    return directory / "bin" / "python"


def pip_install(python, *arguments):
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *arguments)


def get_site_packages(python):
    return Path(sysconfig.get_path("purelib", "venv", {"base": python.parent.parent}))


def require_program(program):
    """A missing tool skips a test, except in CI, which installs them all."""
    if path := shutil.which(program):
        return path
    if os.environ.get("TOKC_TEST_REQUIRE_TOOLS"):
        pytest.fail(f"{program} is not installed")
    pytest.skip(f"{program} is not installed")


@dataclass(frozen=True)
class BuildOutputs:
    out: Path
    wheel: Path
    library: Path
    stdout: str
    stderr: str


def compile_shared(kind, target=None, outputs=("out", "wheel", "c-library"), *, optimized=True):
    """Runs `tokc compile` once for each set of arguments. Tests share the outputs, and must not modify them."""
    skip_in_quick_run("compiles a module")

    def write_files(directory):
        options = [f"--{output}={directory / output}" for output in outputs] + [f"--target={target}"] * bool(target)
        flags = "" if optimized else UNOPTIMIZED_ENV["CFLAGS"]
        result = run_tokc("compile", train_model(kind).parent, *options, env={"CFLAGS": f"{flags} -Werror"})
        (directory / "output.json").write_text(json.dumps([result.stdout, result.stderr]))

    directory = build_once("-".join(["build", kind, target or "host", *outputs, str(optimized)]), write_files)
    wheel = next((directory / "wheel").glob("*.whl"), None)
    stdout, stderr = json.loads((directory / "output.json").read_bytes())
    return BuildOutputs(directory / "out", wheel, directory / "c-library", stdout, stderr)


def assert_platform_tag(wheel):
    report = run_command(sys.executable, "-m", "auditwheel", "show", wheel).stdout
    required_tag = re.search(r'platform tag: "(\w+)"', " ".join(report.split()))[1]
    # tokc never goes below 2.17, which CPython itself needs.
    expected = re.sub(r"^manylinux_2_(5|12)_", "manylinux_2_17_", required_tag)
    assert wheel.stem.rpartition("-")[2] == expected, report
