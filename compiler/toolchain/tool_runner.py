"""Runs the C compiler, the linker and the archiver, and translates their failures."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path

from tokc.compiler.errors import CompileError
from tokc.compiler.toolchain.platforms import OLDEST_MACOS

_MAX_DIAGNOSTIC_LINES = 60
_SIGKILL = 9  # The signal module lacks it on Windows.
_OUT_OF_SPACE = re.compile("No space left on device|NoSpaceLeft|[Qq]uota exceeded|DiskQuota")
_OUT_OF_MEMORY = re.compile("out of memory|memory exhausted|OutOfMemory|Killed signal terminated")


class ToolRunner:
    """Runs tools from any number of threads, until `cancel` is called."""

    def __init__(self, scratch_directory: Path | None = None) -> None:
        self._environment = os.environ | {"LC_ALL": "C", "ZERO_AR_DATE": "1", "MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
        if scratch_directory is not None:
            self._environment["TMPDIR"] = str(scratch_directory)
            # Zig's cache does not notice a change to an .incbin file, so each build gets an empty one.
            self._environment["ZIG_LOCAL_CACHE_DIR"] = str(scratch_directory / "zig-cache")
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[str]] = []
        self._is_canceled = False

    def run(self, command: Sequence[str], *, cwd: Path, on_start: Callable[[], object] = lambda: None) -> str:
        """Returns the tool's standard output. Calls `on_start` once the process exists, or has failed to start."""
        try:
            process = self._start_process(command, cwd)
        finally:
            on_start()
        with process:
            try:
                # The pipes stay open until the tool's own children have exited too.
                stdout, stderr = process.communicate()
            except BaseException:
                _terminate_process_group(process)
                raise
        if process.returncode == 0:
            return stdout
        if _OUT_OF_SPACE.search(stderr):
            raise CompileError(
                f"no space is left for the build in {cwd}. Free disk space, or set TMPDIR to another disk"
            )
        if process.returncode == -_SIGKILL or _OUT_OF_MEMORY.search(stderr):
            raise CompileError("the C compiler ran out of memory, or was killed. Free some memory, or use fewer CPUs")
        diagnostics = "\n".join((stderr or stdout).splitlines()[:_MAX_DIAGNOSTIC_LINES])
        raise CompileError(
            f"the C build failed with status {process.returncode}:\n{shlex.join(command)}\n{diagnostics}"
        )

    def cancel(self) -> None:
        """Terminates the running tools. Later calls of `run` raise CancelledError."""
        with self._lock:
            self._is_canceled = True
            for process in self._processes:
                _terminate_process_group(process)

    def _start_process(self, command: Sequence[str], cwd: Path) -> subprocess.Popen[str]:
        with self._lock:
            if self._is_canceled:
                raise CancelledError
            try:
                process = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    errors="replace",
                    process_group=0,
                )
            except OSError as error:
                raise CompileError(f"cannot run {command[0]!r}: {error.strerror}") from None
            self._processes.append(process)
            return process


def _terminate_process_group(process: subprocess.Popen[str]) -> None:
    """A compiler driver does not forward signals to the child that does the work, such as gcc's cc1."""
    if process.returncode is not None:
        return
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/f", "/t", "/pid", str(process.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of zombies.
            os.killpg(process.pid, signal.SIGTERM)
