"""Checks that dependencies point one way: Python imports by .importlinter, and the kernel's #include lines.

Usage: python .ci/check_structure.py [PROJECT_DIRECTORY]
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# A directory may include its own headers and those of lower layers. Directories of one layer are independent.
KERNEL_LAYERS = [["encode"], ["cache"], ["pretokenizer"], ["input"], ["normalizer", "models"], ["tables"], ["simd"]]
LAYER_INDEX = {name: index for index, layer in enumerate(KERNEL_LAYERS) for name in layer}


def find_include_violations(templates: Path) -> Iterator[str]:
    kernel = templates / "kernel"
    for path in sorted(kernel.glob("*/**/*.[ch]")):
        stage = path.relative_to(kernel).parts[0]
        if stage not in LAYER_INDEX:
            yield f"{path}: kernel/{stage} is not in KERNEL_LAYERS"
            continue
        for name in re.findall(r'^\s*#\s*include\s+"(.*)"', path.read_text(encoding="utf-8"), re.MULTILINE):
            # As the C compiler does, look beside the including file first.
            header = (path.parent / name if (path.parent / name).exists() else templates / name).resolve()
            other = header.relative_to(kernel).parts[0] if header.is_relative_to(kernel) else stage
            if other != stage and LAYER_INDEX.get(other, -1) <= LAYER_INDEX[stage]:
                yield f"{path}: kernel/{stage} must not include {name}"


def check_imports(project: Path) -> bool:
    """import-linter needs the package in one directory, as it is once installed."""
    with tempfile.TemporaryDirectory() as directory:
        for source, package in [("runtime", "tokc"), ("compiler", "tokc/compiler"), ("templates", "tokc/templates")]:
            shutil.copytree(project / source, Path(directory, package))
        script = "from importlinter.cli import lint_imports_command; lint_imports_command()"
        command = [sys.executable, "-c", script, "--no-cache", "--no-logo", str(ROOT / ".importlinter")]
        return subprocess.run(command, cwd=directory).returncode == 0


def main() -> None:
    project = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else ROOT
    violations = list(find_include_violations(project / "templates"))
    print("\n".join(violations) or "The kernel's includes follow its layers.", flush=True)
    sys.exit(not check_imports(project) or bool(violations))


if __name__ == "__main__":
    main()
