"""Background compilation: sharing, cancellation and failures."""

import errno
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

from support.builds import train_model
from tokc.compiler import CompileError, compile, driver
from tokc.compiler.toolchain import unit_compiler
from tokc.compiler.toolchain.c_compiler import Toolchain
from tokc.compiler.toolchain.platforms import get_host_target
from tokc.compiler.toolchain.unit_compiler import UnitCompiler
from tokc.compiler.toolchain.units import Unit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Like gcc, it leaves the work to a child process. That child logs its id and the source's name, and then acts on it.
MOCK_COMPILER = """#!/bin/sh
while [ "$1" != -c ]; do shift; done
sh -c 'echo $$ "$1" >> "$0"
case "$1" in
    quick*) echo "$1" > "$2" ;;
    invalid*) echo "syntax error" >&2; exit 1 ;;
    *) exec sleep 600 ;;
esac' "$0.log" "${2##*/}" "$4"
exit $?
"""


@pytest.fixture
def mock_compiler(tmp_path):
    path = tmp_path / "mock-cc"
    path.write_text(MOCK_COMPILER)
    path.chmod(0o755)
    path.with_suffix(".log").touch()
    return path


@pytest.fixture
def compiler(mock_compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(unit_compiler, "count_usable_cpus", lambda: 2)
    with UnitCompiler(Toolchain(get_host_target(), (str(mock_compiler),), ()), tmp_path, tmp_path) as compiler:
        yield compiler


def read_jobs(mock_compiler):
    """The process id and the source's name of each job that has started."""
    return [line.split() for line in mock_compiler.with_suffix(".log").read_text().splitlines()]


def is_running(process_id):
    """False for a zombie, which has no command line. A container's init process may never reap one."""
    try:
        return bool(Path("/proc", process_id, "cmdline").read_bytes())
    except FileNotFoundError, ProcessLookupError:
        return False


def test_each_unit_is_compiled_once(compiler, mock_compiler):
    units = [Unit(Path("quick.c")), Unit(Path("quick.c"), ("-DOTHER",)), Unit(Path("quick_too.c"))]
    compiler.start_units(units[1:], reserved_cpu_count=1)
    compiler.start_units(units)
    objects = compiler.compile_units(units)
    assert [path.read_text() for path in objects] == ["quick.c\n", "quick.c\n", "quick_too.c\n"]
    assert len(set(objects)) == 3 and compiler.compile_units(units[::-1]) == objects[::-1]
    assert len(read_jobs(mock_compiler)) == 3


def test_costlier_units_start_first(compiler, mock_compiler):
    units = [Unit(Path(f"quick{cost}.c"), relative_cost=cost) for cost in (1, 3, 2)]
    compiler.start_units(units, reserved_cpu_count=1)
    compiler.compile_units(units)
    assert [name for _, name in read_jobs(mock_compiler)] == ["quick3.c", "quick2.c", "quick1.c"]


def test_a_queued_unit_moves_to_a_later_queue(compiler):
    quick = Unit(Path("quick.c"))
    compiler.start_units([Unit(Path("endless.c")), quick], reserved_cpu_count=1)
    compiler.start_units([quick])
    assert compiler.compile_units([quick])[0].read_text() == "quick.c\n"


def test_a_failure_does_not_wait_for_other_units(compiler):
    with pytest.raises(CompileError, match="syntax error"):
        compiler.compile_units([Unit(Path("endless.c")), Unit(Path("invalid.c"))])


def test_a_compiler_that_cannot_start_is_reported(compiler, mock_compiler):
    mock_compiler.unlink()
    with pytest.raises(CompileError, match="cannot run .*mock-cc"):
        compiler.compile_units([Unit(Path(f"quick{index}.c")) for index in range(3)])


@pytest.mark.parametrize("error", [CompileError("refused"), KeyboardInterrupt()], ids=repr)
def test_an_error_in_a_pass_terminates_the_compiler_and_leaves_no_files(mock_compiler, tmp_path, monkeypatch, error):
    def fail_once_c_compiles(*_):
        while not any(is_running(process_id) for process_id, _ in read_jobs(mock_compiler)):
            time.sleep(0.01)
        raise error

    model, scratch = train_model("bpe"), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(driver, "read_spec", fail_once_c_compiles)
    monkeypatch.setenv("CC", str(mock_compiler))
    with pytest.raises(type(error)):
        compile(model, out=scratch / "out")
    assert not any(scratch.iterdir())
    assert not any(is_running(process_id) for process_id, _ in read_jobs(mock_compiler))


def test_a_disk_that_fills_while_headers_are_copied_is_reported(tmp_path, monkeypatch):
    def fail_to_copy(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    model = train_model("bpe")
    monkeypatch.setattr(shutil, "copyfile", fail_to_copy)
    with pytest.raises(CompileError, match="No space left.*set TMPDIR to another disk"):
        compile(model, out=tmp_path)
