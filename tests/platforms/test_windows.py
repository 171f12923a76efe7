"""Windows builds, run under Wine. TOKC_TEST_WINDOWS_PYTHON names a python.exe that has tokc's requirements."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from zipfile import ZipFile

import pytest
from tokenizers import Tokenizer

from support.builds import (
    compile_shared,
    encode_with_reference,
    generate_texts,
    require_program,
    requires_x86_linux,
    run_command,
    train_model,
)
from support.paths import PACKAGES, ROOT
from tokc.compiler.toolchain.c_compiler import find_toolchain
from tokc.compiler.toolchain.extension import build_extension
from tokc.compiler.toolchain.platforms import find_interpreter, parse_target
from tokc.compiler.toolchain.units import list_kernel_and_engine_units, list_python_units
from tokc.corpus import Shards

TARGET = "x86_64-windows"
PYTHON = os.environ.get("TOKC_TEST_WINDOWS_PYTHON", "")
DIRECTORY = Path(__file__).parent
# No .NET or browser installer, and no debugger after a crash. Wine's WMI aborts Python's `platform` module, and its C
# runtime lacks functions that NumPy calls, so Microsoft's is used, which conda-forge installs beside python.exe.
DLL_OVERRIDES = "mscoree=;mshtml=;winedbg.exe=;wbemprox=;ucrtbase=n,b"
KERNEL_AND_BINDING_TESTS = ["kernel/test_pipelines.py", "kernel/test_model_protos.py", "python"]

pytestmark = [requires_x86_linux, pytest.mark.skipif(not PYTHON, reason="TOKC_TEST_WINDOWS_PYTHON is not set")]


def to_windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def run_zig(*arguments, **options):
    run_command(*find_toolchain(parse_target(TARGET)).cc, "-O2", "-s", *arguments, **options)


def compile_for_windows(kind):
    """The BPE module is optimized. The others are unoptimized, and include C libraries."""
    if kind == "bpe":
        return compile_shared(kind, TARGET, ("out", "wheel"))
    return compile_shared(kind, TARGET, optimized=False)


@pytest.fixture(scope="module")
def run_in_wine(tmp_path_factory):
    """Returns `run_command` for a new Wine prefix, in whose Python tokc can be imported."""
    prefix, site = tmp_path_factory.mktemp("wine"), tmp_path_factory.mktemp("site")
    for source, package in PACKAGES.items():
        shutil.copytree(ROOT / source, site / package.replace(".", "/"))
    (site / "tokc_compiler-0.dist-info").mkdir()
    (site / "tokc_compiler-0.dist-info" / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: tokc-compiler\nVersion: {metadata.version('tokc-compiler')}\n"
    )
    settings = {"WINEPREFIX": str(prefix), "WINEDLLOVERRIDES": DLL_OVERRIDES, "WINEDEBUG": "-all"}

    def run_wine_command(*command, env=None, **options):
        env = (
            settings
            | {"PYTHONPATH": to_windows_path(site), "XDG_DATA_HOME": "", "PYTHONPYCACHEPREFIX": ""}
            | (env or {})
        )
        options.setdefault("input", "")
        return run_command("wine", *command, env=env, **options)

    # Wine's services outlive each command, so they must not inherit a pipe that a test reads until EOF.
    detached = {"env": os.environ | settings, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([require_program("wineserver"), "--persistent"], check=True, **detached)
    try:
        subprocess.run([require_program("wine"), "winecfg", "-v", "win10"], check=True, **detached)
        shim = prefix / "drive_c" / "windows" / "system32" / "bcryptprimitives.dll"
        if not shim.exists():
            run_zig("-shared", DIRECTORY / "bcryptprimitives.c", "-o", shim)
        yield run_wine_command
    finally:
        subprocess.run(["wineserver", "--kill"], **detached)  # The server of this prefix only.


ENCODE_IN_THREADS = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
tokenizer, texts = __import__(sys.argv[1]).tokenizer, json.load(sys.stdin)
assert "tokc" not in sys.modules
print(list(ThreadPoolExecutor(4).map(lambda _: tokenizer.encode_batch(texts, threads=3).tolist(), range(4))))
"""


@pytest.mark.parametrize("kind", ["bpe", "unigram", "wordpiece"])
def test_wheel_passes_its_self_check(run_in_wine, tmp_path, kind):
    wheel, abi = compile_for_windows(kind).wheel, find_interpreter().abi_tag
    assert wheel.name.endswith(f"-{abi}-{abi}-win_amd64.whl")
    with ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    report = run_in_wine(PYTHON, "-m", f"tokc_small_{kind}", cwd=tmp_path).stdout
    assert "is exact" in report and "portable" in report
    arguments = ("-c", ENCODE_IN_THREADS, f"tokc_small_{kind}")
    result = run_in_wine(PYTHON, *arguments, cwd=tmp_path, input=json.dumps(generate_texts()))
    assert json.loads(result.stdout) == [encode_with_reference(train_model(kind))] * 4


def test_module_for_another_platform_names_both_platforms(run_in_wine):
    command = ("-c", "import tokc_small_bpe")
    on_windows = run_in_wine(PYTHON, *command, cwd=compile_shared("bpe").out, check=False).stderr
    assert f"on x86_64-linux-gnu, but this is {find_interpreter()} on {TARGET}" in on_windows
    on_linux = run_command(sys.executable, *command, cwd=compile_for_windows("bpe").out, check=False).stderr
    assert f"on {TARGET}, but this is {find_interpreter()} on x86_64-linux-gnu" in on_linux


@pytest.mark.parametrize("pattern", ["*.a", "*.lib"])
def test_two_c_libraries_in_one_program(run_in_wine, tmp_path, pattern):
    for kind in ("unigram", "wordpiece"):
        shutil.copytree(compile_for_windows(kind).library, tmp_path, dirs_exist_ok=True)
    run_zig("-I.", DIRECTORY / "two_libraries.c", *tmp_path.glob(pattern), "-o", "both.exe", cwd=tmp_path)
    run_in_wine(tmp_path / "both.exe")
    for dll in tmp_path.glob("*.dll"):
        dll.unlink()
    assert (run_in_wine(tmp_path / "both.exe", check=False).returncode == 0) == (pattern == "*.a")


def test_commands(run_in_wine, tmp_path):
    shutil.copytree(compile_for_windows("bpe").out, tmp_path / "data" / "tokc")
    reference, text = Tokenizer.from_file(str(train_model("bpe"))), "~ the * %PATH% 東京"
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs" / "a.jsonl").write_text((json.dumps({"text": text}) + "\r\n") * 50)

    def run_tokc(*arguments):
        # Wine sets LOCALAPPDATA itself, so it is replaced once Python runs.
        script = "import os, tokc.compiler.cli as c; os.environ['LOCALAPPDATA'] = os.path.abspath('data'); c.main()"
        return run_in_wine(PYTHON, "-c", script, *arguments, cwd=tmp_path).stdout

    assert [entry["name"] for entry in json.loads(run_tokc("list", "--json"))] == ["small_bpe"]
    assert json.loads(run_tokc("tokenize", "small-bpe", text, "--json"))["ids"] == reference.encode(text).ids
    for options in ([], ["--format=npy", "--overwrite"], ["--format=parquet", "--overwrite"]):
        run_tokc("encode", "small-bpe", r"inputs\*.jsonl", "--out", r"out\shards", "--shard-size=1000", *options)
        shards = Shards(tmp_path / "out" / "shards")
        shards.verify()
        assert [document.tolist() for document in shards] == [reference.encode(text).ids] * 50
        assert not list((tmp_path / "out" / "shards").glob(".*"))
    assert "agrees" in run_tokc("verify", "small-bpe", to_windows_path(train_model("bpe")), "--quick", "--splices=10")
    run_tokc("remove", "small-bpe")
    assert not list((tmp_path / "data" / "tokc").iterdir())


def test_kernel_and_binding_tests_pass(run_in_wine, tmp_path):
    target = parse_target(TARGET)
    extension = tmp_path / f"tokc_generic{find_interpreter().get_extension_suffix(target)}"
    units = list_kernel_and_engine_units(target) + list_python_units()
    build_extension(units, extension, cwd=tmp_path, flags=["-Werror"], toolchain=find_toolchain(target))
    env = {"TOKC_TEST_GENERIC_BUILD": to_windows_path(tmp_path), "TOKC_TEST_QUICK": 1, "TOKC_TEST_SEEDS": "0:4"}
    env["TOKC_TEST_SHARED_DIRECTORY"] = to_windows_path(tmp_path)
    paths = [f"tests/templates/{path}" for path in KERNEL_AND_BINDING_TESTS]
    run_in_wine(PYTHON, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *paths, cwd=ROOT, env=env)


REPLACE_IN_THREADS = """
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tokc.compiler.packaging.outputs.atomic import create_staging_directory, replace_atomically

def increment(_):
    with create_staging_directory(Path.cwd()) as staging:
        (staging / "package").mkdir()
        (staging / "package" / "count").write_text(str(int(Path("package/count").read_text()) + 1))
        replace_atomically(staging / "package", Path("package").absolute())

list(ThreadPoolExecutor(3).map(increment, range(12)))
"""


def test_concurrent_writers_are_serialized(run_in_wine, tmp_path):
    """Zig itself does not run under Wine 8, so this tests the last step of `tokc compile` alone."""
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "count").write_text("0")
    run_in_wine(PYTHON, "-c", REPLACE_IN_THREADS, cwd=tmp_path)
    assert (tmp_path / "package" / "count").read_text() == "12"
    assert [path.name for path in tmp_path.iterdir()] == ["package"]
