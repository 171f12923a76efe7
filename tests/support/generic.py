"""The generic build: the kernels compiled once, with the model as a run-time argument."""

import hashlib
import os
import sys
import sysconfig
import tempfile
from pathlib import Path
from unittest import mock

import tokenizers
from filelock import FileLock

from support.builds import UNOPTIMIZED_ENV
from support.paths import ROOT
from tokc.compiler.analysis.plan import make_plan
from tokc.compiler.c_layout import TEMPLATES
from tokc.compiler.codegen.image import build_image
from tokc.compiler.frontend.readers import read_spec
from tokc.compiler.verify.generic_build import GenericBuild
from tokc.source import Source


def create_generic_build():
    """Reuses the build of an earlier run that had the same sources, flags and Python."""
    if prebuilt_directory := os.environ.get("TOKC_TEST_GENERIC_BUILD"):  # Cross-compiled, for the tests under Wine.
        return GenericBuild(Path(prebuilt_directory))
    # The kernel tests are about optimized code, so conftest.py's default for other builds does not apply.
    flags = os.environ.get("CFLAGS", "").removeprefix(UNOPTIMIZED_ENV["CFLAGS"])
    sources = [*sorted(TEMPLATES.rglob("*.[ch]")), *sorted((ROOT / "compiler" / "toolchain").glob("*.py"))]
    settings = [flags, os.environ.get("CC"), sys.version, sysconfig.get_config_var("EXT_SUFFIX")]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources) + repr(settings).encode())
    directory = ROOT / "build" / "generic" / key.hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / "lock"), mock.patch.dict(os.environ, CFLAGS=flags):
        return GenericBuild(directory, flags=["-Werror"])


def load_generic(generic_build, source, parent_directory=None):
    """Builds the tables of `source`. Its model files, if any, go in a new directory inside `parent_directory`."""
    if isinstance(source, tokenizers.Tokenizer):
        source = Source("tokenizers", source.to_str().encode())
    spec = read_spec(source)
    directory = tempfile.mkdtemp(dir=parent_directory) if parent_directory and spec.files else ""
    for name, data in spec.files.items() if directory else ():
        Path(directory, name).write_bytes(data)
    return generic_build.load(build_image(spec, make_plan(spec)), directory)
