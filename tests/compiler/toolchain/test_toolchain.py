"""Finding and running the C compiler."""

import ctypes
import errno
import os
import shutil
import sys
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from tokc.compiler import CompileError
from tokc.compiler.packaging.outputs.platform_tag import compute_platform_tag
from tokc.compiler.toolchain import c_compiler as toolchain
from tokc.compiler.toolchain.c_compiler import find_toolchain
from tokc.compiler.toolchain.extension import build_extension
from tokc.compiler.toolchain.platforms import Target, find_interpreter, get_host_target, parse_target
from tokc.compiler.toolchain.tool_runner import ToolRunner
from tokc.compiler.toolchain.units import Unit

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")

PROBE_SOURCE = """
#include <Python.h>
extern const unsigned char table[];
__attribute__((visibility("default"))) int probe(void) { return table[0] + EXTRA; }
__attribute__((visibility("default"))) const char *file(void) { return __FILE__; }
"""
TABLE = """
#ifdef __APPLE__
#define table _table
#endif
.data
.globl table
table: .incbin "table.bin"
"""


def build_probe(directory, value=40, code=PROBE_SOURCE, **options):
    directory.mkdir(exist_ok=True)
    (directory / "probe.c").write_text(code)
    (directory / "table.S").write_text(TABLE)
    (directory / "table.bin").write_bytes(bytes([value]))
    output = directory / f"probe{value}.so"
    build_extension(
        [Unit(directory / "probe.c", ("-DEXTRA=2",)), Unit(directory / "table.S")], output, cwd=directory, **options
    )
    return output


@pytest.fixture(autouse=True)
def no_compiler_settings(monkeypatch):
    for variable in ("CC", "CFLAGS", "LDFLAGS"):
        monkeypatch.delenv(variable, raising=False)


def test_the_same_bytes_are_built_in_any_directory(tmp_path):
    first, second = build_probe(tmp_path / "one"), build_probe(tmp_path / "a directory's $(other) name, é")
    assert ctypes.CDLL(first).probe() == 42
    assert first.read_bytes() == second.read_bytes()


@linux_only
@pytest.mark.parametrize(("cflags", "has_symbols"), [("", False), ("-g", True)])
def test_output_is_stripped_unless_cflags_enable_symbols(tmp_path, monkeypatch, cflags, has_symbols):
    monkeypatch.setenv("CFLAGS", cflags)
    with build_probe(tmp_path).open("rb") as file:
        assert ELFFile(file).has_section(".symtab") == has_symbols


def test_a_warning_is_an_error_only_on_request(tmp_path, monkeypatch):
    code = PROBE_SOURCE + "static int never_used;\n"
    build_probe(tmp_path, code=code)
    monkeypatch.setenv("CFLAGS", "-Werror")
    with pytest.raises(CompileError, match="never_used"):
        build_probe(tmp_path, code=code)


def test_cflags_cannot_change_floating_point_rounding(tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-ffast-math")
    build_probe(tmp_path, code=PROBE_SOURCE + "#ifdef __FAST_MATH__\n#error fast math is on\n#endif\n")


@linux_only
def test_zig_is_the_fallback_compiler_and_does_not_cache_stale_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert find_toolchain().is_zig
    assert [ctypes.CDLL(build_probe(tmp_path, value)).probe() for value in (1, 5)] == [3, 7]


def test_missing_tool_errors_name_the_package_to_install(tmp_path, monkeypatch):
    with pytest.raises(CompileError, match=r"no Python.h.*apt install python3\.\d+-dev"):
        build_probe(tmp_path, interpreter=replace(find_interpreter(), include=tmp_path))
    monkeypatch.setenv("CC", "no-such-cc --flag")
    with pytest.raises(CompileError, match="'no-such-cc', named in CC, was not found"):
        find_toolchain()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(toolchain, "find_spec", lambda name: None)
    with pytest.raises(CompileError, match="no C compiler was found.*apt install gcc.*pip install ziglang"):
        find_toolchain()
    with pytest.raises(CompileError, match="aarch64-linux-musl needs Zig.*pip install ziglang"):
        find_toolchain(parse_target("aarch64-linux-musl"))


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_tool_that_runs_out_of_disk_space_is_reported(tmp_path, code):
    command = [sys.executable, "-c", "import sys; sys.exit(sys.argv[1])", f"error writing to a.s: {os.strerror(code)}"]
    with pytest.raises(CompileError, match="set TMPDIR to another disk"):
        ToolRunner().run(command, cwd=tmp_path)


@pytest.mark.parametrize(
    ("triple", "target"),
    [
        ("x86_64-linux-gnu.2.17", Target("x86_64", "linux-gnu")),
        ("aarch64-unknown-linux-musl", Target("aarch64", "linux-musl")),
        ("arm64-linux-gnu", Target("aarch64", "linux-gnu")),
        ("amd64-linux-musl", Target("x86_64", "linux-musl")),
    ],
)
def test_target_aliases_are_accepted(triple, target):
    assert parse_target(triple) == target


@pytest.mark.parametrize("triple", ["", "riscv64-linux-gnu", "x86_64-linux-gnu.2.5", "aarch64-windows"])
def test_other_targets_are_refused(triple):
    with pytest.raises(CompileError, match="choose one of x86_64-linux-gnu"):
        parse_target(triple)


@pytest.mark.parametrize(
    ("command", "message"), [("no-such-python", "cannot run"), ("true", "is not a Python 3 interpreter")]
)
def test_a_command_that_is_not_python_is_refused(command, message):
    with pytest.raises(CompileError, match=message):
        find_interpreter(command)


@linux_only
@pytest.mark.parametrize("command", ["./python-shim", "python-shim"])
def test_a_python_command_runs_in_the_current_directory(tmp_path, monkeypatch, command):
    """Like pyenv's, this shim reads the version from the current directory."""
    (shim := tmp_path / "python-shim").write_text('#!/bin/sh\nexec "$(cat .python-path)" "$@"\n')
    shim.chmod(0o755)
    (tmp_path / ".python-path").write_text(sys.executable)
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    assert find_interpreter(command) == find_interpreter()
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(CompileError):
        find_interpreter(command)


@linux_only
def test_a_binary_that_needs_another_library_gets_a_plain_linux_tag(tmp_path, monkeypatch):
    assert compute_platform_tag(build_probe(tmp_path), get_host_target()).startswith(("manylinux_2_", "musllinux_1_2"))
    monkeypatch.setenv("LDFLAGS", f"-Wl,--no-as-needed {tmp_path / 'probe40.so'}")
    assert compute_platform_tag(build_probe(tmp_path, 1), get_host_target()) == f"linux_{get_host_target().arch}"
