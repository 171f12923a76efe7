"""Names, the order of lookup, and `tokc list` and `tokc remove`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import tokc
from support.paths import EXAMPLE
from tokc.compiler.cli import main
from tokc.compiler.packaging.manifest import create_manifest
from tokc.names import get_data_directory, normalize_name
from tokc.source import Source


def create_package(directory, name="tiny_one", body="tokenizer = __file__", source="org/tiny", fingerprint=""):
    """A package laid out as a compiled one is, whose tokenizer is its own path."""
    path = directory / f"tokc_{name}"
    path.mkdir(parents=True)
    (path / "__init__.py").write_text(body)
    (path / "manifest.json").write_text(
        json.dumps(create_manifest(name, Source("tokenizers", b"", info={"source": source}), fingerprint, {}))
    )
    return path


def run_python(code, *options, cwd=None):
    return subprocess.run([sys.executable, *options, "-c", code], cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def search_path(tmp_path, monkeypatch):
    """The directories of a lookup, in its order."""
    first, second, site, data = (tmp_path / name for name in ("first", "second", "site", "data"))
    monkeypatch.setenv("TOKC_PATH", os.pathsep.join(["", str(first), str(second)]))
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("XDG_DATA_HOME", str(data))
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    return [first, second, site, data / "tokc"]


def test_names_compare_as_package_names():
    assert {normalize_name(name) for name in ("Llama-3.1", "llama_3_1", "LLAMA.-3__1")} == {"llama_3_1"}


@pytest.mark.parametrize(
    "name", ["", "-a", "a.", "../a", "a/b/c", "/a", "a/", "./a", "a b", "a\n", "a\0", "é", "\u212a", "a" * 101]
)
def test_invalid_names(name):
    with pytest.raises(ValueError, match="not a tokenizer's name"):
        tokc.load(name)


def test_order_of_lookup(search_path):
    packages = [create_package(directory) for directory in search_path]
    assert [Path(directory) for name, directory in tokc.installed() if name == "tiny_one"] == packages
    for path in packages:
        assert run_python("import tokc; print(tokc.load('Tiny-One'))").stdout.strip() == str(path / "__init__.py")
        shutil.rmtree(path)


def test_the_current_directory_is_never_searched(search_path, tmp_path, monkeypatch):
    create_package(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    assert "NotCompiledError" in run_python("import tokc; tokc.load('tiny_one')", cwd=tmp_path).stderr
    monkeypatch.setenv("XDG_DATA_HOME", "relative")
    assert os.path.isabs(get_data_directory())


def test_unknown_name_error_suggests_a_command(search_path):
    create_package(search_path[0])
    with pytest.raises(LookupError, match=r"named 'other' \(found: .*tiny_one.*tokc compile SOURCE --name other"):
        tokc.load("other")


def test_hub_names_find_the_module_compiled_from_them(search_path):
    def load_in_subprocess(name):
        result = run_python(f"import tokc; print(tokc.load({name!r}))")
        return Path(result.stdout).parent.name or result.stderr

    create_package(search_path[0], "tiny_lm", source="Org/Tiny-LM", fingerprint="a")
    create_package(search_path[0], "older", source="Org/Tiny-LM", fingerprint="b")
    create_package(search_path[1], "renamed", source="other/tiny-lm", fingerprint="c")
    assert (load_in_subprocess("org/tiny-lm"), load_in_subprocess("other/tiny-lm")) == ("tokc_tiny_lm", "tokc_renamed")
    with pytest.raises(tokc.NotCompiledError, match="tokc compile third/tiny-lm"):
        tokc.load("third/tiny-lm")
    create_package(search_path[1], "second", source="other/tiny-lm", fingerprint="d")
    with pytest.raises(tokc.NotCompiledError, match="one of the names renamed, second"):
        tokc.load("other/tiny-lm")
    assert "tokc_tiny_lm" in CliRunner().invoke(main, ["explain", "org/tiny-lm", "--json"]).stdout
    assert "tokc_tiny_lm" in CliRunner().invoke(main, ["remove", "org/tiny-lm"]).stdout


FORK_DURING_LOAD_SCRIPT = """
import os, signal, sys, threading, tokc
sys.import_started, sys.fork_requested = threading.Event(), threading.Event()
os.register_at_fork(before=sys.fork_requested.set)
threading.Thread(target=tokc.load, args=["tiny_one"]).start()
sys.import_started.wait()
if not os.fork():
    signal.alarm(60)
    print(tokc.load("tiny_one"), tokc.load("tiny_two"), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_child_forked_during_a_load_can_load(search_path):
    create_package(
        search_path[0], body="import sys; sys.import_started.set(); sys.fork_requested.wait(); tokenizer = 1"
    )
    create_package(search_path[0], "tiny_two", body="tokenizer = 2")
    result = run_python(FORK_DURING_LOAD_SCRIPT)
    assert result.stdout == "1 2\n", result.stderr


def test_failed_import_leaves_no_partial_module(search_path):
    create_package(search_path[0], body="raise ImportError('built for another platform')")
    with pytest.raises(ImportError, match="another platform"):
        tokc.load("tiny_one")
    assert "tokc_tiny_one" not in sys.modules
    result = CliRunner().invoke(main, ["verify", "tiny_one", str(EXAMPLE)])
    assert (result.exit_code, result.stderr) == (1, "Error: built for another platform\n")


def test_loading_imports_nothing_else(load_compiled, tmp_path, monkeypatch):
    load_compiled(EXAMPLE, "example")
    # With -S no .pth file has imported anything, so the runtime is added to the path explicitly.
    (tmp_path / "tokc").symlink_to(Path(tokc.__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = (
        "import os, sys; before = set(sys.modules); import tokc; tok = tokc.load('example'); tok.encode('Hello')\n"
        "import tokc_example; assert tok is tokc_example.tokenizer is tokc.load('EXAMPLE')\n"
        "print(*sorted(set(sys.modules) - before))"
    )
    result = run_python(code, "-S")
    assert result.stdout.split() == ["tokc", "tokc.names", "tokc_example"], result.stderr


def test_list_and_remove(search_path):
    first, shadowed = create_package(search_path[0]), create_package(search_path[3])
    (search_path[0] / "tokc_unrelated").mkdir()

    def list_packages():
        rows = json.loads(CliRunner().invoke(main, ["list", "--json"]).stdout)
        return [(row["folder"], row["hidden"]) for row in rows if row["name"] in ("tiny_one", "unrelated")]

    assert list_packages() == [(str(first), False), (str(shadowed), True)]
    assert f"org/tiny  {first}\n" in CliRunner().invoke(main, ["list"]).stdout

    for invalid_name in ("unrelated", "../first"):
        result = CliRunner().invoke(main, ["remove", "tiny_one", invalid_name])
        assert (result.exit_code, result.stderr[:7], len(list_packages())) == (1, "Error: ", 2)

    assert CliRunner().invoke(main, ["remove", "Tiny.One"]).exit_code == 0
    assert list_packages() == [(str(shadowed), False)]
    assert os.listdir(search_path[0]) == ["tokc_unrelated"]


def test_remove_refuses_a_package_installed_from_a_wheel(search_path):
    path = create_package(search_path[2])
    (search_path[2] / "tokc_tiny_one-1.0.dist-info").mkdir()
    (search_path[2] / "tokc_tiny_one-1.0.dist-info" / "METADATA").write_text("Name: tokc-tiny-one\n")
    result = CliRunner().invoke(main, ["remove", "tiny_one"])
    assert result.exit_code == 1
    assert "pip uninstall tokc-tiny-one" in result.stderr
    assert path.exists()
