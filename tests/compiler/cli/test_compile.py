"""`tokc compile`, as a user runs it."""

import hashlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer, decoders

import tokc
from support.builds import (
    UNOPTIMIZED_ENV,
    compile_shared,
    encode_in_subprocess,
    encode_with_reference,
    require_program,
    run_command,
    run_failing_tokc,
    run_tokc,
    train_model,
)
from tokc.compiler import CompileError, compile, driver
from tokc.compiler.cli import main
from tokc.compiler.codegen import emit
from tokc.compiler.frontend.loading import load_source
from tokc.compiler.frontend.readers import read_spec


@pytest.fixture
def output_directory(tmp_path):
    """A directory that contains the small BPE model as `small_bpe`."""
    return shutil.copytree(compile_shared("bpe").out, tmp_path / "out")


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def start_compile(source, output_directory, temporary_directory, **options):
    command = [sys.executable, "-m", "tokc", "compile", source, "--name", "small-bpe", "--out", output_directory]
    return subprocess.Popen(
        command, env=os.environ | UNOPTIMIZED_ENV | {"TMPDIR": str(temporary_directory), "TERM": "xterm"}, **options
    )


def test_the_module_is_exact_and_the_output_lists_source_and_destination():
    build = compile_shared("bpe")
    assert encode_in_subprocess("tokc_small_bpe", sys.executable, cwd=build.out) == encode_with_reference(
        train_model("bpe")
    )
    assert build.stdout.startswith("Read tokenizer.json")
    assert f"Wrote {build.out / 'tokc_small_bpe'}\n" in build.stdout
    assert re.search(r"Checked against tokenizers 0\.23\.\d+ on .*portable: \d,\d{3} calls agree\n", build.stdout)
    assert f'tokc.load("small_bpe"), after `export TOKC_PATH={build.out}`\n' in build.stdout
    assert f"from tokc_small_bpe import tokenizer, after `pip install {build.wheel}`\n" in build.stdout
    assert "UNCHECKED" not in build.stderr and "\x1b" not in build.stderr


def test_clang_builds_the_module_with_no_warning(tmp_path):
    env = {"CC": require_program("clang"), "CFLAGS": "-Werror"}
    result = run_tokc("compile", train_model("bpe").parent, "--name", "by-clang", "--out", tmp_path, env=env)
    assert result.returncode == 0, result.stderr
    assert encode_in_subprocess("tokc_by_clang", sys.executable, cwd=tmp_path) == encode_with_reference(
        train_model("bpe")
    )


def test_the_manifest_records_the_source_and_the_tools_but_no_path():
    package = compile_shared("bpe").out / "tokc_small_bpe"
    manifest = json.loads((package / "manifest.json").read_bytes())
    assert (manifest["format"], manifest["name"]) == (1, "small_bpe")
    assert manifest["source_sha256"] == hashlib.sha256(train_model("bpe").read_bytes()).hexdigest()
    assert manifest["versions"]["tokenizers"].startswith("0.23.")
    assert manifest["explanation"]
    assert [build["checked"] for build in manifest["builds"].values()] == [True]
    script = "from tokc_small_bpe import tokenizer; print(tokenizer.fingerprint)"
    assert run_command(sys.executable, "-B", "-c", script, cwd=package.parent).stdout.strip() == manifest["fingerprint"]
    for data in read_all_files(package).values():
        for directory in (
            train_model("bpe").parent.parent,
            tokc.__path__[0].removesuffix("runtime"),
            sys.base_prefix + "/",
        ):
            assert os.fsencode(directory) not in data


def test_the_package_has_type_stubs(tmp_path):
    (tmp_path / "use.py").write_text("from tokc_small_bpe import tokenizer\nreveal_type(tokenizer.encode('a'))\n")
    report = run_command(
        sys.executable, "-m", "mypy", "use.py", cwd=tmp_path, env={"MYPYPATH": compile_shared("bpe").out}
    ).stdout
    assert "list[int]" in report.replace("builtins.", "")


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a b", 'a";b', "$(id)", "é", "a\nb", "x" * 300])
def test_invalid_names_are_refused(tmp_path, name):
    with pytest.raises(CompileError, match="is not a tokenizer's name"):
        compile(train_model("bpe"), name=name, out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_a_default_name_never_replaces_another_model(tmp_path, output_directory):
    other_model = shutil.copytree(train_model("unigram").parent, tmp_path / "Small.BPE")
    original_files = read_all_files(output_directory)
    assert "another source" in run_failing_tokc("compile", other_model, "--out", output_directory)
    assert read_all_files(output_directory) == original_files


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        ([], {"CC": "no-such-cc"}, "was not found"),
        ([], {"CFLAGS": "-include no-such-header.h"}, "no-such-header.h"),
        (["--python", "no-such-python"], {}, "cannot run the Python"),
        (["--target", "sparc"], {}, "unknown target"),
    ],
)
def test_a_failed_compile_writes_nothing(tmp_path, options, env, message):
    assert message in run_failing_tokc(
        "compile", train_model("bpe"), "--out", tmp_path / "out", *options, env=env | {"TMPDIR": tmp_path}
    )
    assert not any(tmp_path.iterdir())


def test_a_module_that_differs_from_its_reference_is_not_installed(tmp_path, monkeypatch):
    other_spec = driver.read_spec(load_source(train_model("wordpiece")))
    monkeypatch.setattr(driver, "read_spec", lambda *_: other_spec)
    monkeypatch.setenv("CFLAGS", UNOPTIMIZED_ENV["CFLAGS"])
    with pytest.raises(CompileError, match="nothing was written.*not exact"):
        compile(train_model("bpe"), out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_the_self_check_detects_a_difference(output_directory):
    assert "is exact on" in run_command(sys.executable, "-m", "tokc_small_bpe", cwd=output_directory).stdout
    expected_path = output_directory / "tokc_small_bpe" / "expected.json"
    cases = json.loads(expected_path.read_bytes())
    cases[-1]["ids"][0] += 1
    expected_path.write_text(json.dumps(cases))
    result = run_command(sys.executable, "-m", "tokc_small_bpe", cwd=output_directory, check=False)
    assert result.returncode == 1 and "NOT exact" in result.stderr


@pytest.mark.parametrize("content", ["[]", '[{"text": "", "ids": [], "offsets": [], "decoded": ""}]', "[{", "[1]"])
def test_the_self_check_fails_with_too_few_cases(output_directory, content):
    (output_directory / "tokc_small_bpe" / "expected.json").write_text(content)
    result = run_command(sys.executable, "-m", "tokc_small_bpe", cwd=output_directory, check=False)
    assert result.returncode == 1 and "is NOT checked" in result.stderr


def test_out_of_memory_has_no_traceback(monkeypatch):
    monkeypatch.setattr(driver, "read_spec", lambda *_: bytearray(1 << 60))
    result = CliRunner().invoke(main, ["compile", str(train_model("bpe"))], catch_exceptions=False)
    assert result.exit_code == 1 and "Error: out of memory" in result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_killed_build_keeps_the_old_module(tmp_path, output_directory, signal_number):
    temporary_directory, original_files = tmp_path / "scratch", read_all_files(output_directory)
    temporary_directory.mkdir()
    with start_compile(
        train_model("unigram"),
        output_directory,
        temporary_directory,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while not any(temporary_directory.glob("tokc-*/objects-*")):
            assert process.poll() is None
            time.sleep(0.01)
        assert [directory.stat().st_mode & 0o777 for directory in temporary_directory.glob("tokc-*")] == [0o700]
        os.killpg(process.pid, signal_number)
    assert process.returncode != 0 and read_all_files(output_directory) == original_files
    assert signal_number == signal.SIGKILL or not any(temporary_directory.iterdir())


def test_a_full_disk_keeps_the_old_module(output_directory):
    original_files = read_all_files(output_directory)
    command = ["sh", "-c", 'ulimit -f 8 && exec "$@"', "sh", sys.executable, "-B", "-m", "tokc", "compile"]
    result = run_command(
        *command, train_model("unigram"), "--name", "small_bpe", "--out", output_directory, check=False
    )
    assert result.returncode == 1 and "set TMPDIR to another disk" in result.stderr
    assert read_all_files(output_directory) == original_files


def test_concurrent_compiles_replace_a_loaded_module(tmp_path, output_directory):
    text = "The tokenizer is no longer the bottleneck."
    script = "from tokc_small_bpe import tokenizer; print(flush=True); print(tokenizer.encode(input()))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=output_directory, **pipes) as reader:
        reader.stdout.readline()
        terminal, child_terminal = pty.openpty()
        first = start_compile(train_model("unigram"), output_directory, tmp_path, stderr=child_terminal)
        second = start_compile(train_model("wordpiece"), output_directory, tmp_path)
        os.close(child_terminal)
        output = b""
        with suppress(OSError), open(terminal, "rb", buffering=0) as terminal_file:  # Linux ends a terminal with EIO.
            while chunk := terminal_file.read(4096):
                output += chunk
        assert (first.wait(), second.wait()) == (0, 0)
        assert json.loads(reader.communicate(text)[0]) == Tokenizer.from_file(str(train_model("bpe"))).encode(text).ids
    assert b"Compiling C" in output
    assert os.listdir(output_directory) == ["tokc_small_bpe"]
    ids = encode_in_subprocess("tokc_small_bpe", sys.executable, cwd=output_directory)
    assert ids in (encode_with_reference(train_model("unigram")), encode_with_reference(train_model("wordpiece")))
    run_command(sys.executable, "-m", "tokc_small_bpe", cwd=output_directory)


def test_the_default_destination_is_the_data_directory_and_a_shadowing_module_is_reported(tmp_path, output_directory):
    data_env = {"XDG_DATA_HOME": tmp_path / "data"}
    result = run_tokc(
        "compile",
        train_model("unigram"),
        "--name",
        "Small.BPE",
        env=UNOPTIMIZED_ENV | data_env | {"TOKC_PATH": output_directory},
    )
    assert f"finds {output_directory / 'tokc_small_bpe'} first" in result.stderr
    script = "import tokc; print(tokc.load('small-bpe').folder)"
    assert run_command(sys.executable, "-c", script, env=data_env).stdout.strip() == str(
        tmp_path / "data/tokc/tokc_small_bpe"
    )


@pytest.fixture
def model_directory(tmp_path):
    """Its Python files have the names of modules that tokc or its children import."""
    directory = shutil.copytree(train_model("bpe").parent, tmp_path / "model")
    for name in ("click", "json", "numpy", "pickle", "tokenizers", "sitecustomize"):
        (directory / f"{name}.py").write_text(f"raise SystemExit('the directory\\'s {name}.py was run')")
    return directory


def test_nothing_in_the_current_directory_is_run(model_directory):
    run_tokc("explain", ".", cwd=model_directory)
    # The caller's own imports are its responsibility, but the check's process must not inherit the directory.
    script = "import os, sys, tokc.compiler.verify.subprocess_check as t; "
    script += "os.chdir(sys.argv[1]); t.call_in_child(int, cwd=os.sep)"
    run_command(sys.executable, "-c", script, model_directory)


def test_package_code_of_another_version_refuses_the_loaded_extension(output_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(emit, "hash_package_code", lambda: "0" * 64)
    newer = tmp_path / "newer"
    newer.mkdir()
    for name, data in emit.build_package_files(read_spec(load_source(train_model("bpe")))).items():
        (newer / name).parent.mkdir(exist_ok=True)
        (newer / name).write_bytes(data)
    script = """import pickle, shutil, sys
from tokc_small_bpe import tokenizer as t
shutil.copytree(sys.argv[1], t.folder, dirs_exist_ok=True)
for call in (lambda: t.derive(added_tokens=["<new>"]), lambda: t.chunk("a", 8), lambda: pickle.dumps(t)):
    try:
        call()
    except ImportError as error:
        print(error)
assert t.decode(t.encode("a")) == "a"
"""
    assert (
        run_command(sys.executable, "-B", "-c", script, newer, cwd=output_directory).stdout.count("restart the process")
        == 3
    )


def test_panics_of_the_reference_are_not_shown(tmp_path):
    tokenizer = Tokenizer.from_file(str(train_model("bpe")))
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 1, 1)])
    tokenizer.save(str(path := tmp_path / "strips.json"))
    script = "import sys, tokenizers; tokenizers.Tokenizer.from_file(sys.argv[1]).decode([])"
    assert "panicked" in run_command(sys.executable, "-c", script, path, check=False).stderr
    assert "panicked" not in run_tokc("compile", path, "--out", tmp_path, env=UNOPTIMIZED_ENV).stderr
