"""Shared code: models, the peers' environments, worker processes and results files. Linux only."""

import functools
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
from huggingface_hub import hf_hub_download

from tokc.compiler.cli.arguments import load_tokenizer
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.documents import read_documents
from tokc.compiler.frontend.loading.locate import derive_default_name, locate_model

DIRECTORY = Path(__file__).resolve().parent
CACHE_DIRECTORY = Path(os.environ.get("TOKC_BENCHMARK_HOME", Path.home() / ".cache" / "tokc-benchmarks")).absolute()
MODULE_DIRECTORY = CACHE_DIRECTORY / "compiled"

# The other tokenizer libraries that tokc is compared with, each with its pip requirement.
PEERS = {
    "tokenizers": "tokenizers==0.23.3",
    "tokenizers_1": "tokenizers==1.0.1",
    "sentencepiece": "sentencepiece==0.2.3",
    "gigatoken": "gigatoken==0.10.0",
    "fastokens": "fastokens==0.3.5",
    "snaptokens": "snaptokens==0.2.6",
    "splintr": "splintr-rs==0.22.0",
    "nanotoken": "nanotoken==0.1.0",
    "tokie": "tokie==0.1.4",
    "baseten": "basetenkenizer==0.2.8",
    "kitoken": "kitoken==0.11.1",
    "iree": "iree-tokenizer==0.3.0",
}
# Peers with conflicting requirements, such as the two versions of tokenizers, get separate virtual environments.
ENVIRONMENTS = {
    "peers": ["tokenizers", "sentencepiece", "gigatoken", "fastokens", "tokie", "kitoken", "iree"],
    "v1": ["tokenizers_1"],
    "additional_peers": ["snaptokens", "splintr", "nanotoken", "baseten"],
}


@dataclass(frozen=True)
class Model:
    name: str
    path: Path

    @property
    def reference(self):
        return "sentencepiece" if self.path.suffix == ".model" else "tokenizers"

    @property
    def compiled_name(self):
        return f"benchmark_{self.name}"

    def list_peers(self):
        """The peers that may read the model: each reference reads only its own format."""
        return [name for name in PEERS if name == self.reference or name not in ("tokenizers", "sentencepiece")]


@dataclass(frozen=True)
class Corpus:
    name: str
    documents: list[str]


def find_model(argument):
    """From a file, a directory, a hub name, or HUB_NAME:FILE."""
    repository, _, file = argument.partition(":")
    if file and not os.path.exists(argument):
        return Model(derive_default_name(Path(repository)), Path(hf_hub_download(repository, file)))
    location = locate_model(argument, None)
    return Model(location.default_name, location.path.absolute())


def _make_callback(convert):
    def convert_argument(_context, _parameter, argument):
        try:
            return [convert(value) for value in argument] if isinstance(argument, tuple) else convert(argument)
        except (CompileError, OSError) as error:
            raise click.BadParameter(str(error)) from error

    return convert_argument


def make_model_option(*names, help="A file, a directory, a hub name or HUB_NAME:FILE.", **settings):
    return click.option(
        *names, callback=_make_callback(find_model), metavar="SOURCE", help=help, show_default=True, **settings
    )


models_option = make_model_option("--model", "models", multiple=True, required=True)
texts_option = click.option(
    "--text",
    "corpora",
    multiple=True,
    required=True,
    metavar="FILE",
    callback=_make_callback(lambda path: Corpus(Path(path).stem, read_documents([Path(path)]))),
    help='A text file, or JSON Lines with a "text" field. Tens of megabytes give stable results.',
)
json_option = click.option("--json", "output", type=click.Path(path_type=Path), help="Also write the rows here.")
reuse_option = click.option("--reuse", is_flag=True, help="Keep the modules that an earlier run compiled.")


def compile_model(model, reuse):
    """The compiled tokenizer. With `reuse`, one from an earlier run is used if it came from the same file."""
    os.environ["TOKC_PATH"] = str(MODULE_DIRECTORY)
    stamp_path = MODULE_DIRECTORY / f"{model.compiled_name}.source"
    if not (reuse and stamp_path.exists() and stamp_path.read_text() == str(model.path)):
        command = [sys.executable, "-m", "tokc", "compile", model.path, "--name", model.compiled_name]
        if status := subprocess.run([*command, "--out", MODULE_DIRECTORY], stdout=sys.stderr).returncode:
            sys.exit(status)
        stamp_path.write_text(str(model.path))
    return load_tokenizer(model.compiled_name)


@functools.cache
def find_python(library):
    """The Python that has the library. A peer's environment is installed on first use."""
    if library in ("tokc", "transformers"):
        return sys.executable
    name = next(name for name, members in ENVIRONMENTS.items() if library in members)
    python, stamp_path = CACHE_DIRECTORY / name / "bin" / "python", CACHE_DIRECTORY / name / "requirements.txt"
    requirements = "\n".join(["numpy", "protobuf", *(PEERS[peer] for peer in ENVIRONMENTS[name])])
    if not stamp_path.exists() or stamp_path.read_text() != requirements:
        base_python = shutil.which("python3.14") or sys.executable  # tokie has no build for Python 3.15.
        subprocess.run([base_python, "-m", "venv", "--clear", CACHE_DIRECTORY / name], check=True)
        pip_install(python, *requirements.split())
        stamp_path.write_text(requirements)
    return python


def pip_install(python, *arguments):
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments], check=True)


class LibraryError(click.ClickException):
    """A library does not support the model, the job or the text."""


class Worker:
    """A library in a fresh process, pinned to `threads` cores."""

    def __init__(self, library, model, threads=1, environment=None):
        self.library, self.threads = library, threads
        self.source = model.compiled_name if library == "tokc" else str(model.path)
        cores = sorted(os.sched_getaffinity(0))[-threads:]
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [find_python(library), DIRECTORY / "worker.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=os.environ | {"RAYON_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"} | (environment or {}),
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(BrokenPipeError):
            self._process.communicate()
        self._process.wait()
        self._errors.close()

    def load_library(self):
        return self.call("load_library", self.library, self.source, self.threads)

    def call(self, *request):
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return json.loads(reply)
        self._errors.seek(0)
        raise LibraryError(f"{self.library}: {(self._errors.read().strip().splitlines() or ['crashed'])[-1]:.200}")


def measure_libraries(libraries, measure):
    """{library: measure(library)}, without the peers that fail. A failure of tokc ends the benchmark."""
    results = {}
    for library in libraries:
        try:
            results[library] = measure(library)
        except LibraryError:
            if library == "tokc":
                raise
    return results


def truncate_texts(texts, character_count):
    """The first texts, up to a number of characters in all."""
    result = []
    for text in texts:
        if character_count <= 0:
            break
        result.append(text[:character_count])
        character_count -= len(text)
    return result


def count_utf8_bytes(texts):
    return sum(len(text.encode()) for text in texts)


def compute_mismatch_rate(actual, expected):
    return (
        sum(left != right for left, right in zip(actual, expected, strict=True)) / len(expected)
        if len(actual) == len(expected)
        else 1.0
    )


def write_rows(output, rows):
    if output is not None:
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        machine = {
            "cpu": cpu[1] if cpu else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "python": platform.python_version(),
        }
        output.write_text(json.dumps({"machine": machine, "peers": PEERS, "rows": rows}, indent=1) + "\n")
