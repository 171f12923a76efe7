"""The platform and the interpreter that a module is built for."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from tokc.compiler.errors import CompileError

type Arch = Literal["x86_64", "aarch64"]
type System = Literal["linux-gnu", "linux-musl", "macos", "windows"]

OLDEST_MACOS = "11.0"

_ARCH_ALIASES: dict[str, Arch] = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_SYSTEM_ALIASES = {
    "linux-gnu.2.17": "linux-gnu",
    "darwin": "macos",
    "windows-gnu": "windows",
    "windows-msvc": "windows",
}
_MIN_PYTHON = (3, 14)


@dataclass(frozen=True)
class Target:
    """A CPU architecture with an operating system and its C library."""

    arch: Arch
    system: System

    def __str__(self) -> str:
        return f"{self.arch}-{self.system}"

    @property
    def operating_system(self) -> str:
        return self.system.partition("-")[0]


CROSS_TARGETS = (
    *(Target(arch, system) for arch in ("x86_64", "aarch64") for system in ("linux-gnu", "linux-musl", "macos")),
    Target("x86_64", "windows"),
)


def parse_target(triple: str) -> Target:
    """Accepts the spellings of Zig, GCC and Rust: `aarch64-linux-gnu`, `aarch64-unknown-linux-gnu`."""
    arch, _, system = re.sub("-(unknown|pc|apple)-", "-", triple.lower()).partition("-")
    for target in CROSS_TARGETS:
        if target.arch == _ARCH_ALIASES.get(arch) and target.system == _SYSTEM_ALIASES.get(system, system):
            return target
    raise CompileError(f"unknown target {triple!r}: choose one of {', '.join(map(str, CROSS_TARGETS))}")


def get_host_target() -> Target:
    """The platform of this process."""
    # An x86-64 Python on Arm Windows is emulated, so the interpreter's architecture is used, not the CPU's.
    machine = sysconfig.get_platform().removeprefix("win-") if sys.platform == "win32" else os.uname().machine
    return _identify_target(machine, sys.platform, sysconfig.get_config_var("HOST_GNU_TYPE") or "")


def _identify_target(machine: str, system: str, gnu_type: str) -> Target:
    arch = _ARCH_ALIASES.get(machine.lower())
    if (system, arch) == ("win32", "x86_64"):
        return Target("x86_64", "windows")
    if arch is None or system not in ("linux", "darwin"):
        raise CompileError(
            f"tokc builds for Linux and macOS on x86-64 and aarch64, and for Windows on x86-64, "
            f"not for {system} on {machine}"
        )
    if system == "darwin":
        return Target(arch, "macos")
    return Target(arch, "linux-musl" if "musl" in gnu_type else "linux-gnu")


@dataclass(frozen=True)
class Interpreter:
    """A CPython installation, as far as a C extension depends on it."""

    executable: str
    version: tuple[int, int]
    abiflags: str
    """`t` for a free-threaded build, `d` for a debug build."""
    target: Target
    native_suffix: str
    include: Path
    config_header: Path
    """The real `pyconfig.h`. Debian's, in `include`, only forwards to one for the architecture."""

    def __str__(self) -> str:
        return f"Python {self.version[0]}.{self.version[1]}{self.abiflags}"

    @property
    def python_tag(self) -> str:
        return f"cp{self.version[0]}{self.version[1]}"

    @property
    def abi_tag(self) -> str:
        return self.python_tag + self.abiflags

    @property
    def windows_dll_name(self) -> str:
        return f"python{self.abi_tag.removeprefix('cp')}.dll"

    def get_extension_suffix(self, target: Target) -> str:
        """The end of an extension's file name, for this version of Python on `target`."""
        if target == self.target:
            return self.native_suffix
        if target.system == "windows":
            return f".{self.abi_tag}-win_amd64.pyd"
        return f".cpython-{self.abi_tag.removeprefix('cp')}-{'darwin' if target.system == 'macos' else target}.so"

    def require_headers(self) -> None:
        if not (self.include / "Python.h").is_file():
            raise CompileError(
                f"the C headers of {self} are missing (no Python.h in {self.include}). Install them: "
                f"`apt install python{self.version[0]}.{self.version[1]}-dev` on Debian and Ubuntu, "
                "`dnf install python3-devel` on Fedora, `apk add python3-dev` on Alpine"
            )


# Uses only the syntax of Python 3.4, so that an old interpreter gets a clear message and not a SyntaxError.
_DESCRIBE_INTERPRETER = """
import json, platform, sys, sysconfig
properties = dict((key, sysconfig.get_config_var(key) or "") for key in ("EXT_SUFFIX", "HOST_GNU_TYPE", "MULTIARCH"))
properties.update(
    executable=sys.executable, implementation=platform.python_implementation(), version=list(sys.version_info[:2]),
    abiflags=getattr(sys, "abiflags", "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""), system=sys.platform,
    machine=sysconfig.get_platform().rpartition("-")[2] if sys.platform == "win32" else platform.machine(),
    include=sysconfig.get_path("include"), bits=64 if sys.maxsize > 2**32 else 32,
)
print(json.dumps(properties))
"""


def find_interpreter(executable: str | None = None) -> Interpreter:
    """Queries a Python, given as a path or a command. The default is the running one."""
    return _query_interpreter(executable) if executable else _query_running_interpreter()


@cache
def _query_running_interpreter() -> Interpreter:
    return _query_interpreter(sys.executable)


def _query_interpreter(command: str) -> Interpreter:
    """The result may depend on the current directory, through a relative path or a version manager such as pyenv."""
    try:
        # With -I, a json.py in the current directory, which may be a model's, is not imported.
        result = subprocess.run(
            [command, "-I", "-c", _DESCRIBE_INTERPRETER], stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
        properties = json.loads(result.stdout)
    except OSError as error:
        raise CompileError(f"cannot run the Python {command!r}: {error.strerror}") from None
    except subprocess.CalledProcessError, ValueError:
        raise CompileError(f"{command!r} is not a Python 3 interpreter") from None
    major, minor = properties["version"]
    if properties["implementation"] != "CPython" or (major, minor) < _MIN_PYTHON or properties["bits"] != 64:
        raise CompileError(
            f"{command!r} is {properties['bits']}-bit {properties['implementation']} {major}.{minor}; "
            f"modules need 64-bit CPython {_MIN_PYTHON[0]}.{_MIN_PYTHON[1]} or later"
        )
    include = Path(properties["include"])
    multiarch_header = include.parent / properties["MULTIARCH"] / include.name / "pyconfig.h"
    return Interpreter(
        executable=properties["executable"],
        version=(major, minor),
        abiflags=properties["abiflags"],
        target=_identify_target(properties["machine"], properties["system"], properties["HOST_GNU_TYPE"]),
        native_suffix=properties["EXT_SUFFIX"],
        include=include,
        config_header=multiarch_header if multiarch_header.is_file() else include / "pyconfig.h",
    )
