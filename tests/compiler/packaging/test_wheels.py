"""Wheels of compiled tokenizers, in environments that hold nothing else."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from email import message_from_bytes
from zipfile import ZipFile

import pytest
from huggingface_hub import hf_hub_download

from support.builds import (
    assert_platform_tag,
    compile_shared,
    create_empty_venv,
    encode_in_subprocess,
    encode_with_reference,
    generate_texts,
    pip_install,
    run_command,
    run_failing_tokc,
    run_tokc,
    train_model,
)
from tokc.compiler import CompileError, compile
from tokc.compiler.packaging.outputs import choose_outputs
from tokc.compiler.packaging.outputs.base import BuildArtifact
from tokc.compiler.toolchain.platforms import find_interpreter
from tokc.manifest import read_manifest

XLMR = "FacebookAI/xlm-roberta-base"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(scope="module")
def xlmr(tmp_path_factory):
    """(XLM-R's wheel, the Python of an environment that holds only that wheel)."""
    directory = tmp_path_factory.mktemp("xlmr")
    run_tokc(
        "compile", XLMR, "--name", "xlmr", "--wheel", directory / "wheels", env={"XDG_DATA_HOME": directory / "data"}
    )
    assert not (directory / "data").exists()
    (wheel,) = (directory / "wheels").iterdir()
    python = create_empty_venv(directory / "environment")
    pip_install(python, "--no-index", wheel)
    return wheel, python


def test_a_wheel_is_exact_with_neither_tokc_nor_numpy(xlmr):
    _, python = xlmr
    for absent in ("tokc", "numpy", "tokenizers"):
        assert "No module named" in run_command(python, "-c", f"import {absent}", check=False).stderr
    assert encode_in_subprocess("tokc_xlmr", python) == encode_with_reference(hf_hub_download(XLMR, "tokenizer.json"))
    assert "is exact" in run_command(python, "-m", "tokc_xlmr").stdout


@linux_only
def test_auditwheel_agrees_with_the_tag(xlmr):
    assert_platform_tag(xlmr[0])


PRIVATE_MEMORY_SCRIPT = """
import json, re, sys

def get_private_kb():
    with open("/proc/self/smaps_rollup") as file:
        return sum(map(int, re.findall(r"Private_(?:Clean|Dirty): +(\\d+)", file.read())))

passage, before = json.loads(input()), get_private_kb()
from tokc_xlmr import tokenizer
print(len(tokenizer.encode(passage)), flush=True)
input()
print(get_private_kb() - before, flush=True)
input()
"""


@linux_only
def test_eight_processes_share_the_tables(xlmr):
    def query_workers(line):
        for worker in workers:
            print(line, file=worker.stdin, flush=True)
        return [worker.stdout.readline() for worker in workers]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(subprocess.Popen([xlmr[1], "-c", PRIVATE_MEMORY_SCRIPT], **pipes)) for _ in range(8)
        ]
        assert min(map(int, query_workers(json.dumps(generate_texts()[-2][:2000])))) > 200
        added_kb = list(map(int, query_workers("")))
        query_workers("")
    assert max(added_kb) < 3000, added_kb


def test_wheel_contents():
    with ZipFile(compile_shared("bpe").wheel) as wheel:
        names = wheel.namelist()
        metadata = message_from_bytes(wheel.read(next(name for name in names if name.endswith("/METADATA"))))
        assert {entry.date_time for entry in wheel.infolist()} == {(1980, 1, 1, 0, 0, 0)}
    assert metadata["Name"] == "tokc-small-bpe"
    assert metadata.get_all("Requires-Dist") == ['numpy; extra == "numpy"']
    assert re.search("Source SHA-256: [0-9a-f]{64}", metadata.get_payload())
    assert {f"tokc_small_bpe/{name}" for name in ("__init__.pyi", "api.pyi", "py.typed", "manifest.json")} < set(names)
    assert not [name for name in names if "__pycache__" in name]


def publish_wheel(directory, version):
    """Publishes the shared build again, so that no C is compiled."""
    package = compile_shared("bpe").out / "tokc_small_bpe"
    files = shutil.copytree(
        package, directory / "files", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    options = {"out": None, "wheel": directory, "c_library": None, "rust_crate": None, "wheel_version": version}
    (output,) = choose_outputs("small_bpe", False, None, find_interpreter(), **options)
    return output, output.publish(BuildArtifact(files, read_manifest(package)))


def test_explicit_versions_are_ordered_and_kept(tmp_path):
    default_output, _ = publish_wheel(tmp_path, None)
    _, newer = publish_wheel(tmp_path, "v1.10.0-RC1")
    older_output, older = publish_wheel(tmp_path, "1.9")
    assert [wheel.name.split("-")[1] for wheel in sorted(tmp_path.glob("*.whl"))] == ["1.10.0rc1", "1.9"]
    build_key = read_manifest(tmp_path / "files")["recipe"]
    assert (older_output.find_up_to_date(build_key), default_output.find_up_to_date(build_key)) == (older, None)
    options = ["--dry-run", "--quiet", "--report=-", "--pre", "--no-index", "--find-links", tmp_path]
    report = json.loads(run_command(sys.executable, "-m", "pip", "install", *options, "tokc-small-bpe").stdout)
    assert report["install"][0]["download_info"]["url"] == newer.as_uri()


@pytest.mark.parametrize("version", ["", "latest", "1.0/../x", "1.0\nRequires-Dist: x"])
def test_invalid_wheel_versions(tmp_path, version):
    with pytest.raises(CompileError, match="not a PEP 440 version"):
        compile(train_model("bpe"), wheel=tmp_path, wheel_version=version)


@pytest.mark.parametrize("epoch", ["-1", "yesterday", "9" * 11])
def test_an_invalid_source_date_epoch_is_refused_before_any_output_is_written(tmp_path, monkeypatch, epoch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", epoch)
    with pytest.raises(CompileError, match=f"SOURCE_DATE_EPOCH is '{epoch}'"):
        compile(train_model("bpe"), out=tmp_path / "out", wheel=tmp_path / "wheel")
    assert not any(tmp_path.iterdir())


def test_a_wheel_version_needs_a_wheel():
    assert "needs --wheel" in run_failing_tokc("compile", train_model("bpe"), "--wheel-version", "1.0")


def test_a_wheel_name_that_conflicts_with_tokc_is_refused(tmp_path):
    assert "tokc itself" in run_failing_tokc("compile", train_model("bpe"), "--name", "compiler", "--wheel", tmp_path)
