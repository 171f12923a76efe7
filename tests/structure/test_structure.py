"""The dependency checks of `make lint` fail on a forbidden import or include, and every package is distributed."""

import shutil
import sys
import tomllib

import pytest

from support.builds import run_command
from support.paths import PACKAGES, ROOT

# (file to add, its content, part of the report)
VIOLATIONS = [
    ("compiler/regex/added.py", "import tokc.compiler.driver", "only earlier stages BROKEN"),
    ("compiler/analysis/added.py", "import tokc.compiler.frontend", "only earlier stages BROKEN"),
    ("compiler/added.py", "", "only earlier stages BROKEN"),
    ("runtime/added.py", "def load():\n    import tokc.compiler.errors", "import the compiler BROKEN"),
    ("compiler/cli/added.py", "import tokc.hf", "drop-in modules BROKEN"),
    ("compiler/verify/added.py", "import tokc.corpus.errors", "tokc.corpus BROKEN"),
    ("templates/compiled_package/added.py", "import tokc", "nothing else from tokc BROKEN"),
    ("templates/compiled_package/added.py", "import tokc.names", "nothing else from tokc BROKEN"),
    ("templates/kernel/models/added.h", '#include "kernel/cache/cache.h"', "models must not include kernel/cache"),
    ("templates/kernel/models/added.h", '#include "kernel/normalizer/x.h"', "models must not include"),
    ("templates/kernel/simd/added.h", '#include "../kernel.c"', "simd must not include"),
    ("templates/kernel/added/added.h", "", "kernel/added is not in KERNEL_LAYERS"),
]


@pytest.mark.parametrize(("path", "content", "expected"), VIOLATIONS)
def test_a_violation_is_reported(tmp_path, path, content, expected):
    for directory in PACKAGES:
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text(content)
    script = ROOT / ".ci" / "check_structure.py"
    result = run_command(sys.executable, script, tmp_path, check=False, env={"COLUMNS": 200})
    assert result.returncode == 1
    assert expected in result.stdout and "added" in result.stdout


def test_pyproject_lists_every_package():
    expected = {
        ".".join([package, *path.parent.relative_to(ROOT / directory).parts])
        for directory, package in PACKAGES.items()
        for path in (ROOT / directory).rglob("__init__.py")
    }
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert expected <= set(settings["tool"]["setuptools"]["packages"])
