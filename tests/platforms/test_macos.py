"""Cross-compiled macOS binaries. They cannot be run on Linux, so these tests read what the loader would read."""

import ctypes
import hashlib
import shutil
import struct
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.tags import mac_platforms

from support.builds import compile_shared, requires_x86_linux, run_command
from tokc.compiler.toolchain.c_compiler import find_toolchain
from tokc.compiler.toolchain.platforms import find_interpreter, parse_target

LC_SYMTAB, LC_LOAD_DYLIB, LC_ID_DYLIB, LC_CODE_SIGNATURE, LC_BUILD_VERSION = 0x2, 0xC, 0xD, 0x1D, 0x32
MACH_O_64, MH_DYLIB, PLATFORM_MACOS, LIBSYSTEM_ORDINAL = 0xFEEDFACF, 6, 1, 1
# {target: (kind of model, wheel architecture, Mach-O CPU type)}
TARGETS = {"aarch64-macos": ("unigram", "arm64", 0x0100000C), "x86_64-macos": ("bpe", "x86_64", 0x01000007)}

pytestmark = requires_x86_linux


class MachO:
    def __init__(self, data):
        self.data = data
        self.magic, self.cpu_type, _, self.file_type, command_count = struct.unpack_from("<5I", data)
        self.commands, offset = [], 32
        for _ in range(command_count):
            kind, size = struct.unpack_from("<2I", data, offset)
            self.commands.append((kind, data[offset + 8 : offset + size]))
            offset += size

    def find_commands(self, kind):
        return [body for command_kind, body in self.commands if command_kind == kind]

    def list_dylibs(self, kind):
        return [body[16:].rstrip(b"\0").decode() for body in self.find_commands(kind)]

    def list_external_symbols(self):
        """Yields (name, is_defined, library ordinal)."""
        table, count, strings, _ = struct.unpack("<4I", *self.find_commands(LC_SYMTAB))
        for name, flags, _, description, _ in struct.iter_unpack("<IBBHQ", self.data[table : table + 16 * count]):
            if flags & 1:
                start = strings + name
                yield self.data[start : self.data.index(0, start)].decode(), bool(flags & 0xE), description >> 8

    def assert_valid_signature(self):
        """Apple silicon runs only signed code. An ad hoc signature is the SHA-256 of each page that precedes it."""
        start, _ = struct.unpack("<2I", *self.find_commands(LC_CODE_SIGNATURE))
        magic, _, _, slot_type, directory_offset = struct.unpack_from(">5I", self.data, start)
        assert (magic, slot_type) == (0xFADE0CC0, 0)
        directory = self.data[start + directory_offset :]
        _, _, _, _, hash_offset, _, _, page_count, limit, _, _, _, page_bits = struct.unpack_from(">9I4B", directory)
        assert limit == start
        signed, size = self.data[:limit], 1 << page_bits
        hashes = [hashlib.sha256(signed[offset : offset + size]).digest() for offset in range(0, limit, size)]
        assert directory[hash_offset : hash_offset + 32 * page_count] == b"".join(hashes)


def compile_for_macos(target):
    outputs = ("wheel", "c-library") if target == "aarch64-macos" else ("wheel",)
    return compile_shared(TARGETS[target][0], target, outputs, optimized=False)


@pytest.mark.parametrize("target", TARGETS)
def test_wheel(target):
    (kind, architecture, cpu_type), build, python = TARGETS[target], compile_for_macos(target), find_interpreter()
    assert "UNCHECKED" in build.stderr
    assert build.wheel.stem.endswith(f"-{python.abi_tag}-{next(mac_platforms((11, 0), architecture))}")
    with ZipFile(build.wheel) as wheel:
        module = MachO(wheel.read(f"tokc_small_{kind}/__init__.cpython-{python.abi_tag.removeprefix('cp')}-darwin.so"))
    assert (module.magic, module.cpu_type, module.file_type) == (MACH_O_64, cpu_type, MH_DYLIB)
    assert struct.unpack_from("<2I", *module.find_commands(LC_BUILD_VERSION)) == (PLATFORM_MACOS, 11 << 16)
    assert module.list_dylibs(LC_LOAD_DYLIB) == ["/usr/lib/libSystem.B.dylib"]
    if architecture == "arm64":
        module.assert_valid_signature()

    symbols = list(module.list_external_symbols())
    exports = {name for name, is_defined, _ in symbols if is_defined}
    assert exports - {"__mh_dylib_header", "___dso_handle"} == {f"_PyInit_tokc_small_{kind}"}
    # The linker leaves any unknown symbol to the importing process, so each of those must be one of Python's.
    dynamic_imports = [name for name, is_defined, ordinal in symbols if not is_defined and ordinal != LIBSYSTEM_ORDINAL]
    assert len(dynamic_imports) > 50
    assert [name for name in dynamic_imports if "Py" not in name or not hasattr(ctypes.pythonapi, name[1:])] == []


def test_c_libraries(tmp_path):
    target = "aarch64-macos"
    for build in (compile_for_macos(target), compile_shared("wordpiece", target, ("c-library",), optimized=False)):
        shutil.copytree(build.library, tmp_path, dirs_exist_ok=True)
    library = MachO((tmp_path / "libtokc_small_unigram.dylib").read_bytes())
    assert library.list_dylibs(LC_ID_DYLIB) == ["@rpath/libtokc_small_unigram.dylib"]
    library.assert_valid_signature()
    # Without the prefixes on their internal symbols, two static libraries would define the same names.
    command = [*find_toolchain(parse_target(target)).cc, "-O2", "-I.", Path(__file__).with_name("two_libraries.c")]
    run_command(*command, *tmp_path.glob("*.a"), "-o", "both", cwd=tmp_path)
    program = (tmp_path / "both").read_bytes()
    assert b"_tokc_small_unigram._tokc_tables" in program and b"_tokc_small_wordpiece._tokc_tables" in program
