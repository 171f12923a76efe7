"""Checks a new binary in a child process: it may crash, and the caller may have loaded another of the same name."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from tokc.compiler.errors import CompileError
from tokc.compiler.toolchain.platforms import Interpreter
from tokc.compiler.verify import Recording, check_recording
from tokc.names import get_import_path
from tokc.source import Source

_RUN_PACKAGE = "import runpy, sys; sys.path.insert(0, '.'); runpy.run_module(sys.argv[1], run_name='__main__')"


def check_with_recording(package: Path, recording: Recording, source: Source) -> str:
    """Returns the check's summary."""
    return call_in_child(_import_and_check, package, recording, source, cwd=package.parent)


def run_self_check(package: Path, interpreter: Interpreter) -> str:
    """Runs the package's self-check in `interpreter`, and returns its summary."""
    return _run_child([interpreter.executable, "-I", "-B", "-c", _RUN_PACKAGE, package.name], cwd=package.parent)


def call_in_child(function: Callable[..., str | None], *arguments: Any, cwd: Path) -> str:
    """Returns the line of text that `function` returns.

    Unlike `multiprocessing`, this does not run the caller's main script a second time.
    """
    search_path = os.pathsep.join(map(os.path.abspath, get_import_path()))
    command = [sys.executable, "-P", "-B", "-c", f"from {__name__} import _run_pickled_call; _run_pickled_call()"]
    return _run_child(command, cwd=cwd, stdin=pickle.dumps((function, arguments)), PYTHONPATH=search_path)


def _run_pickled_call() -> None:
    try:
        function, arguments = pickle.load(sys.stdin.buffer)
        print(f"\n{function(*arguments) or ''}")
    except CompileError as error:
        sys.exit(str(error))
    except MemoryError:
        sys.exit("out of memory")


def _import_and_check(package: Path, recording: Recording, source: Source) -> str:
    sys.path.insert(0, str(package.parent))
    try:
        tokenizer = import_module(package.name).tokenizer
    except ImportError as error:
        raise CompileError(
            f"{error}\nIf {package.parent} is mounted noexec, set TMPDIR to another directory"
        ) from error
    return check_recording(tokenizer, recording, source)


def _run_child(command: list[str], *, cwd: Path, stdin: bytes = b"", **variables: str) -> str:
    """Returns the last line of standard output."""
    environment = {key: value for key, value in os.environ.items() if key != "TOKC_ISA"}
    environment |= variables | {"PYTHONIOENCODING": "utf-8:backslashreplace"}
    result = subprocess.run(command, cwd=cwd, env=environment, input=stdin, capture_output=True)
    if result.returncode != 0:
        report = result.stderr.decode(errors="replace").strip()
        if result.returncode < 0:
            report = f"its process ended with: {signal.strsignal(-result.returncode)}\n{report}".strip()
        raise CompileError(f"the new build failed its check, so nothing was written: {report}")
    return result.stdout.decode(errors="replace").removesuffix("\n").rpartition("\n")[2]
