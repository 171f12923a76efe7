"""Runs memory_checks.py in a process that has allocator.c preloaded."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

DIRECTORY = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the preload needs glibc")
def test_memory(generic_build, tmp_path):
    preload = tmp_path / "allocator.so"
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, DIRECTORY / "allocator.c", "-o", preload], check=True)
    settings = {"LD_PRELOAD": f"{preload} {os.environ.get('LD_PRELOAD', '')}", "PYTHONMALLOC": "malloc"}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--capture=sys", DIRECTORY / "memory_checks.py"]
    child = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
