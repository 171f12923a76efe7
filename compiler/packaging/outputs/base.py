"""The interface that all outputs share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from tokc.compiler.errors import CompileError
from tokc.compiler.packaging.manifest import has_build
from tokc.compiler.packaging.outputs.atomic import create_staging_directory
from tokc.compiler.toolchain.platforms import Interpreter, Target
from tokc.manifest import Manifest
from tokc.names import create_data_directory, get_data_directory, get_package_name


@dataclass(frozen=True)
class BuildArtifact:
    """A directory of finished files, still inside the build directory."""

    directory: Path
    manifest: Manifest

    def list_files(self) -> list[Path]:
        """Sorted paths, relative to `directory`."""
        return sorted(path.relative_to(self.directory) for path in self.directory.rglob("*") if path.is_file())


@dataclass(frozen=True)
class Output(ABC):
    """A directory that receives one kind of artifact."""

    directory: Path
    name: str
    name_is_default: bool
    target: Target
    interpreter: Interpreter | None
    """None for the C library."""

    @property
    def package_name(self) -> str:
        return get_package_name(self.name)

    def describe_self_check(self) -> str:
        """How to check the artifact on its target machine."""
        return f"run `python -m {self.package_name}`"

    @abstractmethod
    def describe_usage(self, path: Path) -> str:
        """How to load the artifact that was published at `path`."""

    def find_up_to_date(self, build_key: str) -> Path | None:
        """The complete artifact that an earlier compile with this `build_key` left here, if any."""
        for path, manifest in self._find_existing().items():
            if (
                manifest
                and manifest["recipe"] == build_key
                and has_build(manifest, self.target, self.interpreter)
                and self._is_reusable(path, manifest)
            ):
                return path
        return None

    def check_name_conflict(self, manifest: Manifest) -> None:
        """Many models share a default name (`model`, `checkpoint`), so only an explicit name replaces another model."""
        if not self.name_is_default:
            return
        for path, existing in self._find_existing().items():
            if existing and (
                existing["source_sha256"] == manifest["source_sha256"]
                or existing["fingerprint"] == manifest["fingerprint"]
            ):
                continue
            origin = existing["info"].get("source", "unnamed") if existing else "unknown"
            raise CompileError(
                f"{path} was made from another source ({origin!r}, with other contents). "
                f"Choose a new name with --name, or replace it with `--name {self.name}`"
            )

    def publish(self, artifact: BuildArtifact) -> Path:
        """Installs `artifact` atomically, and returns its path."""
        try:
            if self.directory == Path(get_data_directory()):
                create_data_directory()
            self.directory.mkdir(0o755, parents=True, exist_ok=True)
            with create_staging_directory(self.directory) as staging_directory:
                self.check_name_conflict(artifact.manifest)  # Another compile may have finished meanwhile.
                return self._write(artifact, staging_directory)
        except OSError as error:
            raise CompileError(f"cannot write to {self.directory}: {error.strerror or error}") from error

    @abstractmethod
    def _find_existing(self) -> dict[Path, Manifest | None]:
        """The artifacts of this name in the directory. None marks a manifest that cannot be read."""

    @abstractmethod
    def _is_reusable(self, path: Path, manifest: Manifest) -> bool:
        """Whether the artifact at `path` has all its files, under the names that this output would give them."""

    @abstractmethod
    def _write(self, artifact: BuildArtifact, staging_directory: Path) -> Path: ...
