"""The build key changes with every file and library that determines a compile's output."""

from importlib import metadata
from pathlib import Path

from support.paths import ROOT
from tokc.compiler.packaging import manifest
from tokc.source import Source


def test_build_key_includes_every_compiler_and_template_file():
    expected = {
        file
        for directory in ("compiler", "templates")
        for file in (ROOT / directory).rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    expected |= {ROOT / "runtime" / name for name in ("api.pyi", "source.py", "unigram_scores.py")}
    assert not {*map(Path.resolve, expected)} - {*map(Path.resolve, manifest._list_compiler_files())}


def test_build_key_depends_on_the_jinja2_version(monkeypatch):
    source, get_version = Source("tokenizers", b"{}"), metadata.version
    original_key = manifest.compute_build_key(source)
    monkeypatch.setattr(metadata, "version", lambda name: "0" if name == "jinja2" else get_version(name))
    assert manifest.compute_build_key(source) != original_key
