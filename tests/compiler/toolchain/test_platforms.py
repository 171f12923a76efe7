"""Modules for other Pythons, other C libraries and other CPUs."""

import json
import os
import shutil
import sys
from zipfile import ZipFile

import pytest

from support.builds import (
    assert_platform_tag,
    compile_shared,
    encode_in_subprocess,
    encode_with_reference,
    generate_texts,
    pip_install,
    require_program,
    requires_x86_linux,
    run_command,
    run_failing_tokc,
    run_tokc,
    train_model,
)
from support.paths import ROOT
from tokc.compiler.c_layout import TEMPLATES
from tokc.compiler.toolchain.platforms import find_interpreter

OTHER_PYTHONS = [path for path in os.environ.get("TOKC_TEST_PYTHONS", "").split(os.pathsep) if path]
THIS_PYTHON = f"Python {sys.version_info[0]}.{sys.version_info[1]}"

THREADED_ENCODE_SCRIPT = """
import json, sys, sysconfig
from concurrent.futures import ThreadPoolExecutor
from tokc_small_bpe import tokenizer

if sysconfig.get_config_var("Py_GIL_DISABLED"):
    assert not sys._is_gil_enabled()
texts = json.load(sys.stdin)
print(list(ThreadPoolExecutor(8).map(lambda _: [tokenizer.encode(text) for text in texts], range(8))))
"""


@pytest.mark.parametrize("python", OTHER_PYTHONS)
def test_another_python(tmp_path, python):
    other = find_interpreter(python)
    message = run_command(python, "-c", "import tokc_small_bpe", cwd=compile_shared("bpe").out, check=False).stderr
    assert f"compiled for {THIS_PYTHON} on {other.target}, but this is {other} on {other.target}" in message

    out = shutil.copytree(compile_shared("bpe").out, tmp_path / "out")
    run_tokc(
        "compile",
        train_model("bpe").parent,
        "--python",
        python,
        "--out",
        out,
        "--wheel",
        tmp_path,
        env={"CFLAGS": "-Werror"},
    )
    expected = encode_with_reference(train_model("bpe"))
    for executable in (python, sys.executable):
        assert encode_in_subprocess("tokc_small_bpe", executable, cwd=out) == expected

    run_command(python, "-m", "venv", "--without-pip", tmp_path / "environment")
    installed = tmp_path / "environment" / "bin" / "python"
    pip_install(installed, "--no-index", *tmp_path.glob("*.whl"))
    result = run_command(installed, "-W", "error", "-c", THREADED_ENCODE_SCRIPT, input=json.dumps(generate_texts()))
    assert json.loads(result.stdout) == [expected] * 8


@requires_x86_linux
@pytest.mark.parametrize("cpu", ["Nehalem", "SandyBridge"])
def test_a_cpu_without_avx2(cpu):
    emulated, out = (require_program("qemu-x86_64"), "-cpu", cpu, sys.executable), compile_shared("bpe").out
    script = "from tokc_small_bpe import tokenizer; print(tokenizer.isas)"
    assert run_command(*emulated, "-c", script, cwd=out).stdout == "('portable',)\n"
    assert encode_in_subprocess("tokc_small_bpe", *emulated, cwd=out) == encode_with_reference(train_model("bpe"))
    forced = run_command(*emulated, "-c", script, cwd=out, env={"TOKC_ISA": "avx2"}, check=False)
    assert forced.returncode == 1 and "avx2" in forced.stderr


@requires_x86_linux
@pytest.mark.parametrize(
    ("target", "tag"), [("aarch64-linux-gnu", "manylinux_2_17_aarch64"), ("x86_64-linux-musl", "musllinux_1_2_x86_64")]
)
def test_a_cross_compiled_module_is_marked_unchecked(tmp_path, target, tag):
    build = compile_shared("bpe", target, ("out", "wheel"))
    assert "UNCHECKED" in build.stderr and "python -m tokc_small_bpe" in build.stderr
    assert build.wheel.stem.endswith(tag)
    assert_platform_tag(build.wheel)
    with ZipFile(build.wheel) as wheel:
        assert b"UNCHECKED" in wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA")))
        (record,) = json.loads(wheel.read("tokc_small_bpe/manifest.json"))["builds"].values()
    assert (record["target"], record["checked"]) == (target, False)

    script = "import tokc; tokc.load('small_bpe')"
    message = run_command(sys.executable, "-c", script, env={"TOKC_PATH": build.out}, check=False).stderr
    assert f"compiled for {THIS_PYTHON} on {target}, but this is {THIS_PYTHON} on x86_64-linux-gnu" in message
    assert "with --wheel or --out" in run_failing_tokc("compile", train_model("bpe"), "--target", target)


@requires_x86_linux
def test_an_aarch64_module_passes_its_self_check():
    python = os.environ.get("TOKC_TEST_AARCH64_PYTHON")
    if not python:
        pytest.skip("TOKC_TEST_AARCH64_PYTHON does not name an aarch64 build of this version of Python")
    emulated = (require_program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", python)
    out = compile_shared("bpe", "aarch64-linux-gnu", ("out", "wheel")).out
    report = run_command(*emulated, "-m", "tokc_small_bpe", cwd=out).stdout
    assert "is exact" in report and "neon" in report and "portable" in report
    assert encode_in_subprocess("tokc_small_bpe", *emulated, cwd=out) == encode_with_reference(train_model("bpe"))


@requires_x86_linux
@pytest.mark.parametrize("compiler", [("aarch64-linux-gnu-gcc",), ("clang", "--target=aarch64-linux-gnu")])
def test_the_neon_layer_equals_the_portable_layer(tmp_path, compiler):
    def run_layer(layer):
        flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-static", f"-I{TEMPLATES}", f"-DTOKC_ISA_{layer}"]
        run_command(
            require_program(compiler[0]),
            *compiler[1:],
            *flags,
            ROOT / "tests" / "templates" / "kernel" / "simd_layer.c",
            "-o",
            tmp_path / layer,
        )
        return run_command(require_program("qemu-aarch64"), tmp_path / layer).stdout.splitlines()

    require_program("aarch64-linux-gnu-gcc")  # clang links with its libraries.
    expected = run_layer("PORTABLE")
    assert len(expected) > 4000 and run_layer("NEON") == expected
