"""A Rust crate around the static C library."""

import shlex
import shutil
from pathlib import Path

from tokc.compiler.codegen.emit import render_template
from tokc.compiler.errors import CompileError
from tokc.compiler.packaging.outputs.atomic import replace_atomically
from tokc.compiler.packaging.outputs.base import BuildArtifact, Output
from tokc.manifest import Manifest, parse_manifest

_RENDERED_FILES = (
    "Cargo.toml",
    "build.rs",
    "src/lib.rs",
    "src/ffi.rs",
    "src/types.rs",
    "examples/encode.rs",
    "tests/tokenizer.rs",
)


class RustCrateOutput(Output):
    """`directory` is the crate's root."""

    def describe_self_check(self) -> str:
        return "run `cargo test`"

    def describe_usage(self, path: Path) -> str:
        return f"Use it with: cargo add --path {shlex.quote(str(path))}"

    @property
    def _library_files(self) -> list[str]:
        """The manifest is last, because it marks the other files as up to date."""
        return [f"lib{self.package_name}.a", f"{self.package_name}.h", f"{self.package_name}.json"]

    @property
    def _manifest_path(self) -> Path:
        return self.directory / "lib" / self._library_files[-1]

    def check_name_conflict(self, manifest: Manifest) -> None:
        super().check_name_conflict(manifest)
        existing = [file for file in _RENDERED_FILES if (self.directory / file).exists()]
        if existing and not (self.directory / "lib" / self._library_files[0]).exists():
            raise CompileError(
                f"{self.directory} has a {existing[0]} that is not {self.package_name}'s. "
                "Pass an empty or new directory to --rust-crate"
            )

    def _find_existing(self) -> dict[Path, Manifest | None]:
        path = self._manifest_path
        return {self.directory: parse_manifest(path.read_bytes())} if path.exists() else {}

    def _is_reusable(self, path: Path, manifest: Manifest) -> bool:
        files = [*_RENDERED_FILES, *(f"lib/{file}" for file in self._library_files)]
        return all((path / file).is_file() for file in files)

    def _write(self, artifact: BuildArtifact, staging_directory: Path) -> Path:
        values = {
            "name": self.name,
            "prefix": self.package_name,
            "fingerprint": artifact.manifest["fingerprint"],
            "target": self.target,
            "rust_arch": self.target.arch,
            "rust_os": self.target.operating_system,
        }
        *library_files, manifest_file = (f"lib/{file}" for file in self._library_files)
        staged = {
            file: staging_directory / Path(file).name for file in [*library_files, *_RENDERED_FILES, manifest_file]
        }
        for file, path in staged.items():
            if file in _RENDERED_FILES:
                path.write_text(render_template(f"rust/{file}", **values), encoding="utf-8")
            else:
                shutil.copyfile(artifact.directory / path.name, path)
        for file, path in staged.items():
            (self.directory / file).parent.mkdir(0o755, exist_ok=True)
            replace_atomically(path, self.directory / file)
        return self.directory
