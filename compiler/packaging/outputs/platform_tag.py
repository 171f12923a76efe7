"""The platform tag of a wheel, read from the binary in it."""

import re
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from tokc.compiler.toolchain.platforms import OLDEST_MACOS, Target

# The minor versions of glibc before 2.35 that have a manylinux policy. CPython's own builds need 2.17.
_MANYLINUX_GLIBC_MINORS = (17, 24, 26, 27, 28, 31, 34)
_LIBC_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libpthread)\.so(\.\d+)?|ld-linux.*|libc\.musl-.*")
_GLIBC_VERSION = re.compile(r"GLIBC_2\.(\d+)(\.\d+)?")


def compute_platform_tag(extension: Path, target: Target) -> str:
    """The most widely compatible tag. A binary that needs more than the C library gets a plain `linux` tag."""
    if target.system == "windows":
        return "win_amd64"
    if target.system == "macos":
        return f"macosx_{OLDEST_MACOS.replace('.', '_')}_{'arm64' if target.arch == 'aarch64' else 'x86_64'}"
    libraries, versions = _read_dynamic_requirements(extension)
    glibc_versions = [_GLIBC_VERSION.fullmatch(version) for version in versions]
    if not all(map(_LIBC_LIBRARY.fullmatch, libraries)) or not all(glibc_versions):
        return f"linux_{target.arch}"
    if target.system == "linux-musl":
        return f"musllinux_1_2_{target.arch}"
    required_minor = max((int(version[1]) for version in glibc_versions if version), default=0)
    minor = next((minor for minor in _MANYLINUX_GLIBC_MINORS if minor >= required_minor), required_minor)
    return f"manylinux_2_{minor}_{target.arch}"


def _read_dynamic_requirements(binary: Path) -> tuple[set[str], set[str]]:
    """The libraries and the symbol versions that the dynamic loader requires."""
    libraries: set[str] = set()
    versions: set[str] = set()
    with binary.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if isinstance(section, DynamicSection):
                libraries.update(vars(tag)["needed"] for tag in section.iter_tags("DT_NEEDED"))
            elif isinstance(section, GNUVerNeedSection):
                versions.update(
                    version.name for _, versions_needed in section.iter_versions() for version in versions_needed
                )
    return libraries, versions
