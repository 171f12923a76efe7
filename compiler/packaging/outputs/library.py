"""A directory of C libraries with their headers."""

import shutil
from pathlib import Path

from tokc.compiler.packaging.outputs.atomic import replace_atomically
from tokc.compiler.packaging.outputs.base import BuildArtifact, Output
from tokc.compiler.toolchain.platforms import Target
from tokc.manifest import Manifest, parse_manifest


def get_shared_library_name(package: str, target: Target) -> str:
    if target.system == "windows":
        return f"{package}.dll"
    return f"lib{package}.{'dylib' if target.system == 'macos' else 'so'}"


class LibraryOutput(Output):
    def describe_self_check(self) -> str:
        return f"call {self.package_name}_self_check()"

    def describe_usage(self, path: Path) -> str:
        return f"Use it with: #include <{self.package_name}.h>, and link with -l{self.package_name}"

    @property
    def _library_path(self) -> Path:
        return self.directory / get_shared_library_name(self.package_name, self.target)

    def _find_existing(self) -> dict[Path, Manifest | None]:
        manifest_path = self.directory / f"{self.package_name}.json"
        return {self._library_path: parse_manifest(manifest_path.read_bytes())} if manifest_path.exists() else {}

    def _is_reusable(self, path: Path, manifest: Manifest) -> bool:
        files = [*manifest["builds"], f"lib{self.package_name}.a", f"{self.package_name}.h"]
        files += [f"{self.package_name}.lib"] if self.target.system == "windows" else []
        return all((self.directory / file).is_file() for file in files)

    def _write(self, artifact: BuildArtifact, staging_directory: Path) -> Path:
        # Stage every file before replacing any. The manifest goes last, because it marks the others as up to date.
        files = sorted(artifact.directory.iterdir(), key=lambda file: file.suffix == ".json")
        for staged in [shutil.copyfile(file, staging_directory / file.name) for file in files]:
            replace_atomically(staged, self.directory / staged.name)
        return self._library_path
