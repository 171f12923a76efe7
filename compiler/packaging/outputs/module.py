"""A directory of packages, for `TOKC_PATH` or `sys.path`."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from tokc.compiler.errors import CompileError
from tokc.compiler.packaging.distributions import find_distribution_name
from tokc.compiler.packaging.manifest import serialize_manifest
from tokc.compiler.packaging.outputs.atomic import replace_atomically
from tokc.compiler.packaging.outputs.base import BuildArtifact, Output
from tokc.manifest import Manifest, read_manifest
from tokc.names import MANIFEST_FILE_NAME, get_search_path


class ModuleOutput(Output):
    def describe_usage(self, path: Path) -> str:
        usage = f'Load it with: tokc.load("{self.name}")'
        if str(self.directory) in get_search_path():
            return usage
        if sys.platform == "win32":
            return f"{usage}, with the environment variable TOKC_PATH set to {self.directory}"
        return f"{usage}, after `export TOKC_PATH={shlex.quote(str(self.directory))}`"

    def _find_existing(self) -> dict[Path, Manifest | None]:
        path = self.directory / self.package_name
        if not os.path.lexists(path):
            return {}
        if not (path / MANIFEST_FILE_NAME).is_file():
            raise CompileError(f"{path} exists, and is not a compiled tokenizer. Move it, or choose another --name")
        if distribution_name := find_distribution_name(path):
            raise CompileError(f"{path} was installed from a wheel: run `pip uninstall {distribution_name}` first")
        return {path: read_manifest(path)}

    def check_name_conflict(self, manifest: Manifest) -> None:
        self._find_existing()  # Raises for a directory that tokc did not write, even if the name is explicit.
        super().check_name_conflict(manifest)

    def _is_reusable(self, path: Path, manifest: Manifest) -> bool:
        return all((path / file).is_file() for file in manifest["builds"])

    def _write(self, artifact: BuildArtifact, staging_directory: Path) -> Path:
        destination, staged = self.directory / self.package_name, staging_directory / self.package_name
        for file in artifact.list_files():  # `copytree` would hide the errno of a full disk.
            (staged / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(artifact.directory / file, staged / file)
        # Environments with different Pythons share the data directory, so the same model's other builds are kept.
        builds = dict(artifact.manifest["builds"])
        existing = self._find_existing().get(destination)
        if existing and existing["recipe"] == artifact.manifest["recipe"]:
            for file in destination.iterdir():
                if file.name in existing["builds"] and file.name not in builds:
                    shutil.copyfile(file, staged / file.name)
                    builds[file.name] = existing["builds"][file.name]
        (staged / MANIFEST_FILE_NAME).write_bytes(
            serialize_manifest({**artifact.manifest, "builds": dict(sorted(builds.items()))})
        )
        replace_atomically(staged, destination)
        return destination
