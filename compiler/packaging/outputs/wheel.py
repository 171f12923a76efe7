"""A directory of wheels."""

import os
import shlex
import stat
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from packaging.version import InvalidVersion, Version
from wheel.wheelfile import WheelFile  # type: ignore[import-untyped]

from tokc.compiler.errors import CompileError
from tokc.compiler.packaging.manifest import has_build, is_checked
from tokc.compiler.packaging.outputs.atomic import replace_atomically
from tokc.compiler.packaging.outputs.base import BuildArtifact, Output
from tokc.compiler.packaging.outputs.platform_tag import compute_platform_tag
from tokc.manifest import Manifest, parse_manifest
from tokc.names import MANIFEST_FILE_NAME

_FIRST_ZIP_TIME, _LAST_ZIP_TIME = 315_532_800, 4_354_819_199  # 1980 to 2107


def parse_wheel_version(text: str) -> str:
    """The normalized form of a PEP 440 version, which is safe in a file name and in metadata."""
    try:
        return str(Version(text))
    except InvalidVersion:
        raise CompileError(f"--wheel-version {text!r} is not a PEP 440 version, such as 1.2.0") from None


@dataclass(frozen=True)
class WheelOutput(Output):
    version: str | None = None
    """None for the default version."""

    def describe_usage(self, path: Path) -> str:
        return f"Load it with: from {self.package_name} import tokenizer, after `pip install {shlex.quote(str(path))}`"

    def check_name_conflict(self, manifest: Manifest) -> None:
        if self.name == "compiler":
            raise CompileError(
                "a wheel named tokc-compiler would replace tokc itself when installed. Choose another --name"
            )
        super().check_name_conflict(manifest)

    def _find_existing(self) -> dict[Path, Manifest | None]:
        return {
            path: self._read_wheel_manifest(path) for path in sorted(self.directory.glob(f"{self.package_name}-*.whl"))
        }

    def _read_wheel_manifest(self, wheel: Path) -> Manifest | None:
        try:
            with ZipFile(wheel) as archive:
                return parse_manifest(archive.read(f"{self.package_name}/{MANIFEST_FILE_NAME}"))
        except BadZipFile, KeyError:
            return None

    def _is_reusable(self, path: Path, manifest: Manifest) -> bool:
        # The wheel is complete: a zip's index is at its end, and the manifest was found through it.
        return _get_file_version(path) == (self.version or _get_default_version(manifest))

    def _write(self, artifact: BuildArtifact, staging_directory: Path) -> Path:
        assert self.interpreter is not None
        (extension,) = artifact.manifest["builds"]
        platform = compute_platform_tag(artifact.directory / extension, self.target)
        tag = f"{self.interpreter.python_tag}-{self.interpreter.abi_tag}-{platform}"
        version = self.version or _get_default_version(artifact.manifest)
        staged = staging_directory / f"{self.package_name}-{version}-{tag}.whl"
        with _ReproducibleWheel(staged, "w") as wheel:
            for file in artifact.list_files():
                wheel.writestr(f"{self.package_name}/{file.as_posix()}", (artifact.directory / file).read_bytes())
            wheel.writestr(f"{wheel.dist_info_path}/METADATA", self._format_metadata(artifact.manifest, version))
            wheel.writestr(
                f"{wheel.dist_info_path}/WHEEL",
                f"Wheel-Version: 1.0\nGenerator: tokc\nRoot-Is-Purelib: false\nTag: {tag}\n",
            )
        existing, destination = self._find_existing(), self.directory / staged.name
        replace_atomically(staged, destination)
        # Default versions are not ordered by time, so `pip install --find-links` might prefer an older wheel to this
        # one. Wheels with other explicit versions are ordered, and are kept.
        for path, manifest in existing.items():
            if path == destination or not manifest or not has_build(manifest, self.target, self.interpreter):
                continue
            if _get_file_version(path) in (version, _get_default_version(manifest)):
                path.unlink()
        return destination

    def _format_metadata(self, manifest: Manifest, version: str) -> str:
        """The result has no user text: the name is an identifier, and the rest are hashes and versions."""
        assert self.interpreter is not None
        major, minor = self.interpreter.version
        lines = [
            "Metadata-Version: 2.1",
            f"Name: {self.package_name.replace('_', '-')}",
            f"Version: {version}",
            f"Summary: The {self.name} tokenizer, compiled by tokc",
            f"Requires-Python: =={major}.{minor}.*",
            "Provides-Extra: numpy",
            'Requires-Dist: numpy; extra == "numpy"',
            "Description-Content-Type: text/plain",
            "",
            f"from {self.package_name} import tokenizer",
            "",
            f"Source SHA-256: {manifest['source_sha256']}",
            *(f"{tool}: {tool_version}" for tool, tool_version in manifest["versions"].items()),
        ]
        if not is_checked(manifest):
            lines += [
                "",
                f"UNCHECKED: the build machine could not run this module. Run `python -m {self.package_name}`.",
            ]
        return "\n".join(lines) + "\n"


def _get_file_version(wheel: Path) -> str:
    return wheel.name.split("-")[1]


def _get_default_version(manifest: Manifest) -> str:
    """The version includes the build key, because pip skips a wheel whose version is installed already."""
    return f"{manifest['versions']['tokc-compiler'].partition('+')[0]}+h{manifest['recipe'][:12]}"


class _ReproducibleWheel(WheelFile):  # type: ignore[misc]
    """Gives every entry, RECORD included, the same time and mode."""

    def writestr(self, name: Any, data: Any, *_: Any, **__: Any) -> None:
        entry = ZipInfo(name, time.gmtime(read_entry_time())[:6])
        entry.create_system = 3  # Unix
        entry.external_attr = (stat.S_IFREG | 0o644) << 16
        super().writestr(entry, data, ZIP_DEFLATED)


def read_entry_time() -> int:
    """The modification time of every file in a wheel."""
    epoch = os.environ.get("SOURCE_DATE_EPOCH") or "0"
    if not epoch.isdecimal() or float(epoch) > _LAST_ZIP_TIME:
        raise CompileError(f"SOURCE_DATE_EPOCH is {epoch!r}, not a number of seconds that a wheel can hold")
    return max(int(epoch), _FIRST_ZIP_TIME)
