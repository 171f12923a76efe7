"""Runs the Python blocks of the README and the manual: in order, in one namespace and process for each page.

A block that cannot run here is marked ```python notest. A block of `>>>` lines is checked as a doctest.
"""

import doctest
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

# This file also runs as a script, where `support` cannot be imported.
ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "benchmarks" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)


def find_python_blocks(page):
    """Returns (number of the line before the block, code) for each block."""
    text = page.read_text(encoding="utf-8")
    return [
        (text.count("\n", 0, match.start(3)), re.sub(f"(?m)^{match[1]}", "", match[3]))
        for match in FENCE.finditer(text)
        if match[2].strip() in ("python", "pycon")
    ]


def run_page(page):
    # The page runs as the main module, so that what it defines can be pickled.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    for line, code in find_python_blocks(page):
        if code.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
            test.globs = vars(module)
            if doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False).failed:
                sys.exit(1)
        else:
            exec(compile("\n" * line + code, page, "exec"), vars(module))


def run_page_in_subprocess(page, directory):
    return subprocess.run([sys.executable, __file__, page], cwd=directory, capture_output=True, text=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_python_blocks(page)], ids=lambda page: page.relative_to(ROOT).as_posix()
)
def test_python_blocks_run(page, load_compiled, tmp_path, monkeypatch):
    package = Path(load_compiled("openai-community/gpt2", "gpt2").folder)
    monkeypatch.setenv("PYTHONPATH", str(package.parent))  # As if its wheel were installed.
    result = run_page_in_subprocess(page, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("last_block", "passes"),
    [("assert x == 1", True), ("assert x == 2", False), (">>> x\n1", True), (">>> x\n2", False)],
)
def test_a_failing_block_is_detected(tmp_path, last_block, passes):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\n```python notest\nx = 2\n```\n```python\n{last_block}\n```\n")
    assert (run_page_in_subprocess(page, tmp_path).returncode == 0) == passes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_link_targets_exist(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", re.sub("`[^`]*`", "", prose))
    assert [link for link in links if not (page.parent / link).exists()] == []


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
