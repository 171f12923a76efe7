"""Finds a C compiler, and builds its command lines."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tokc.compiler.c_layout import TEMPLATES
from tokc.compiler.errors import CompileError
from tokc.compiler.toolchain.platforms import OLDEST_MACOS, Target, get_host_target
from tokc.compiler.toolchain.tool_runner import ToolRunner
from tokc.compiler.toolchain.units import Unit

_DEFAULT_FLAGS = ("-std=gnu11", "-O2", "-DNDEBUG", "-Wall", "-Wextra", "-pthread")
# These override CFLAGS: Unigram's ids depend on the rounding of each addition, and `prefix_symbols` cannot rewrite the
# intermediate code of link-time optimization.
_REQUIRED_FLAGS = ("-fPIC", "-fvisibility=hidden", "-fno-lto", "-fno-fast-math", "-ffp-contract=off")
_INSTALL_ZIG = "`pip install ziglang`"


@dataclass(frozen=True)
class Toolchain:
    """The commands that build for one target."""

    target: Target
    cc: tuple[str, ...]
    ar: tuple[str, ...]
    cflags: tuple[str, ...] = ()
    ldflags: tuple[str, ...] = ()
    is_zig: bool = False

    def get_version(self) -> str:
        if self.is_zig:
            return f"ziglang {metadata.version('ziglang')}"
        return ToolRunner().run([*self.cc, "--version"], cwd=Path.cwd()).partition("\n")[0]

    def make_compile_command(self, unit: Unit, output: Path, build_directory: Path, flags: Sequence[str]) -> list[str]:
        return [
            *self.cc,
            *_DEFAULT_FLAGS,
            *(["-g0"] if self._strips_symbols else []),
            f"-I{build_directory}",
            f"-I{TEMPLATES}",
            f"-ffile-prefix-map={TEMPLATES}=tokc",
            f"-ffile-prefix-map={build_directory}=.",
            *flags,
            *self.cflags,
            *_REQUIRED_FLAGS,
            # Zig would treat -mtune as the target CPU.
            *(flag for flag in unit.flags if not (self.is_zig and flag.startswith("-mtune"))),
            *([] if unit.depends_on_model else ["-UTOKC_BAKED"]),
            *("-c", str(unit.path), "-o", str(output)),
        ]

    def link(self, objects: Sequence[Path], output: Path, *, flags: Sequence[str] = ()) -> None:
        """Links a shared library."""
        match self.target.system:
            case "macos":
                platform_flags, strip_flags = ["-Wl,-dead_strip"], ["-Wl,-x", "-Wl,-S"]
            case "windows":
                # Zig builds MinGW's start-up code once for each optimization mode, which takes minutes.
                platform_flags, strip_flags = ["-Wl,--gc-sections", "-O2", "-Wl,--out-implib,unused.lib"], ["-s"]
            case _:
                platform_flags, strip_flags = ["-Wl,--gc-sections", "-Wl,-z,noexecstack"], ["-s"]
        platform_flags += strip_flags if self._strips_symbols else []
        options = ["-shared", "-pthread", *platform_flags, *flags, *self.cflags, "-fno-fast-math", *self.ldflags]
        directory = objects[0].parent
        if self.is_zig and self.target.system == "linux-musl":
            options += ["-nostdlib", "-Wl,--no-as-needed", str(self._build_musl_stub(directory))]
        ToolRunner(directory).run([*self.cc, *options, *map(str, objects), "-o", str(output)], cwd=directory)

    def _build_musl_stub(self, directory: Path) -> Path:
        """An empty library with Alpine's soname, which musllinux requires. Zig would record `libc.so` instead."""
        source, library = directory / "empty.c", directory / f"libc.musl-{self.target.arch}.so.1"
        source.touch()
        options = ["-O2", "-s", "-shared", "-nostdlib", f"-Wl,-soname,{library.name}"]
        ToolRunner(directory).run([*self.cc, *options, str(source), "-o", str(library)], cwd=directory)
        return library

    def create_import_library(self, dll_name: str, symbols: Sequence[str], directory: Path) -> Path:
        """Writes the library through which a Windows program links to `symbols`. The DLL itself is not needed."""
        definition = write_module_definition(dll_name, symbols, directory)
        library = definition.with_suffix(".lib")
        command = [self.cc[0], "dlltool", "-m", "i386:x86-64", "-d", definition.name, "-l", library.name]
        ToolRunner().run(command, cwd=directory)
        return library

    def archive(self, objects: Sequence[Path], output: Path) -> None:
        """Writes a static library, with no timestamps or owners in it."""
        mode = "rcs" if self.target.system == "macos" else "rcsD"  # Apple's ar reads ZERO_AR_DATE instead
        ToolRunner().run([*self.ar, mode, str(output), *map(str, objects)], cwd=objects[0].parent)

    @property
    def _strips_symbols(self) -> bool:
        """False if CFLAGS request debug information or a sanitizer, which need the symbols."""
        return not any(flag.startswith(("-g", "-fsanitize")) and flag != "-g0" for flag in self.cflags)


def find_toolchain(target: Target | None = None) -> Toolchain:
    """Zig for a named target and on Windows. Otherwise `CC`, or the system's compiler, or Zig if there is none."""
    has_zig = find_spec("ziglang") is not None
    if target is None and get_host_target().system == "windows":
        target = get_host_target()  # MSVC lacks GNU C, and MinGW's gcc misaligns AVX values on the stack.
    if target is not None:
        if not has_zig:
            raise CompileError(f"building for the target {target} needs Zig's C compiler: {_INSTALL_ZIG}")
        return _get_zig_toolchain(target)
    cc = _split_environment_variable("CC") or next(
        ((name,) for name in ("cc", "gcc", "clang") if shutil.which(name)), ()
    )
    if not cc:
        if has_zig:
            return _get_zig_toolchain(get_host_target())
        raise CompileError(
            "no C compiler was found. Install one (`apt install gcc`, `dnf install gcc`, `xcode-select --install` "
            f"or {_INSTALL_ZIG}), or name one in CC"
        )
    program = shutil.which(cc[0])
    if program is None:
        raise CompileError(f"the C compiler {cc[0]!r}, named in CC, was not found")
    cc = (os.path.abspath(program), *cc[1:])
    return Toolchain(
        get_host_target(),
        cc,
        _split_environment_variable("AR") or ("ar",),
        _split_environment_variable("CFLAGS"),
        _split_environment_variable("LDFLAGS"),
    )


def write_module_definition(dll_name: str, symbols: Sequence[str], directory: Path) -> Path:
    """Writes the .def file that lists a DLL's exports."""
    path = (directory / dll_name).with_suffix(".def")
    path.write_text("\n".join([f"LIBRARY {dll_name}", "EXPORTS", *symbols, ""]), encoding="ascii")
    return path


@contextmanager
def create_object_directory(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="objects-", dir=parent) as directory:
        yield Path(directory)


def _get_zig_toolchain(target: Target) -> Toolchain:
    # With no target, Zig builds for the host's CPU and glibc version.
    systems = {"linux-gnu": "linux-gnu.2.17", "macos": f"macos.{OLDEST_MACOS}", "windows": "windows-gnu"}
    system = systems.get(target.system, target.system)
    spec = find_spec("ziglang")
    assert spec is not None and spec.origin is not None
    zig = str(Path(spec.origin).with_name("zig"))
    cc = (zig, "cc", "-target", f"{target.arch}-{system}")
    return Toolchain(
        target,
        cc,
        (zig, "ar"),
        _split_environment_variable("CFLAGS"),
        _split_environment_variable("LDFLAGS"),
        is_zig=True,
    )


def _split_environment_variable(variable: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise CompileError(f"cannot read {variable}: {error}") from None
