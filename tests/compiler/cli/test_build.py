"""`tokc build` and the `[tool.tokc]` table."""

import hashlib
import shutil
import sys

import pytest

from support.builds import (
    UNOPTIMIZED_ENV,
    compile_shared,
    encode_in_subprocess,
    encode_with_reference,
    run_failing_tokc,
    run_tokc,
    train_model,
)
from tokc.compiler import CompileError
from tokc.compiler.cli.project import read_project

NO_COMPILER = {"CC": "no-such-cc"}


@pytest.fixture
def project(tmp_path):
    """A project that lists the small BPE model, with all its outputs up to date."""
    shutil.copytree(compile_shared("bpe").out.parent, tmp_path, dirs_exist_ok=True)
    shutil.copytree(train_model("bpe").parent, tmp_path / "model")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.tokc]\nout = "out"\nwheel = "wheel"\nc-library = "c-library"\n'
        '[tool.tokc.models.small-bpe]\nsource = "model"\n'
        f'sha256 = "{hashlib.sha256(train_model("bpe").read_bytes()).hexdigest()}"\n'
    )
    return tmp_path


def test_only_changed_models_are_compiled(tmp_path):
    source = shutil.copyfile(train_model("bpe"), tmp_path / "a.json")
    (tmp_path / "pyproject.toml").write_text('[tool.tokc]\nwheel = "wheels"\nmodels = { a = "a.json" }\n')
    assert "Wrote" in run_tokc("build", tmp_path, env=UNOPTIMIZED_ENV).stdout
    assert "Up to date" in run_tokc("build", cwd=tmp_path, env=NO_COMPILER).stdout
    assert "no-such-cc" in run_failing_tokc("build", "--force", cwd=tmp_path, env=NO_COMPILER)

    assert "no-such-cc" in run_failing_tokc("build", "--wheel-version", "2.0", cwd=tmp_path, env=NO_COMPILER)

    (old_wheel,) = (tmp_path / "wheels").iterdir()
    shutil.copyfile(train_model("wordpiece"), source)
    run_tokc(
        "build", tmp_path / "pyproject.toml", "--out", "out", "--wheel", "wheels", cwd=tmp_path, env=UNOPTIMIZED_ENV
    )
    assert encode_in_subprocess("tokc_a", sys.executable, cwd=tmp_path / "out") == encode_with_reference(source)
    (new_wheel,) = (tmp_path / "wheels").iterdir()
    assert new_wheel.name != old_wheel.name  # Otherwise pip would keep the old one installed.


@pytest.mark.parametrize("missing_file", ["out/*/*.so", "wheel/*.whl", "c-library/*.a"])
def test_an_output_with_a_file_missing_is_not_up_to_date(project, missing_file):
    assert run_tokc("build", project, env=NO_COMPILER).stdout.count("Up to date") == 3
    next(project.glob(missing_file)).unlink()
    assert "no-such-cc" in run_failing_tokc("build", project, env=NO_COMPILER)


def test_a_source_with_another_hash_is_refused(project):
    shutil.copyfile(train_model("unigram"), project / "model" / "tokenizer.json")
    assert "small-bpe: the source's SHA-256 is" in run_failing_tokc("build", project)


def test_project_file_with_bom_and_crlf(tmp_path):
    text = (
        '[tool.tokc]\nc-library = "c"\n\n[tool.tokc.models]\na = "a.json"\n"b-3.1" = {source = "b", add-bos = true}\n'
    )
    path = tmp_path / "pyproject.toml"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_project(path) == [
        {"name": "a", "source": "a.json", "c_library": "c"},
        {"name": "b-3.1", "source": "b", "add_bos": True, "c_library": "c"},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[project]", "no model is listed"),
        ("[tool.tokc\n", "line 1"),
        ("[tool.tokc]\nwheels = 'x'", "tool.tokc has the unknown key 'wheels'"),
        ("[tool.tokc]\nmodels = ['x']", "tool.tokc.models must be a table"),
        ("[tool.tokc.models.a]\nrevision = 'x'", "tool.tokc.models.a has no source"),
        ("[tool.tokc.models.a]\nsource = 'x'\nrevision = 1", "revision must be a string"),
        ("[tool.tokc.models.a]\nsource = 'x'\nsha256 = 'abc'", "64 hexadecimal digits"),
        ("[tool.tokc.models.a]\nsource = 'x'\nspecial-tokens = {a = '1'}", "must be a non-negative integer"),
        ("[tool.tokc.models.llama-3.1]\nsource = 'x'", "needs quotes"),
        ("[tool.tokc.models]\na-b = 'x'\nA_B = 'y'", "have the same name"),
        ('[tool.tokc]\nout = "a\\u0000"', "out has a NUL"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        ("[tool.tokc.models]\n'../a' = 'x'", "is not a tokenizer's name"),
    ],
)
def test_errors_name_the_key(tmp_path, text, message):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(CompileError, match=f"(?s)pyproject.toml: .*{message}"):
        read_project(tmp_path / "pyproject.toml")
