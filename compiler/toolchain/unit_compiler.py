"""Compiles translation units in the background."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Self

from tokc.compiler.toolchain.c_compiler import Toolchain
from tokc.compiler.toolchain.tool_runner import ToolRunner
from tokc.compiler.toolchain.units import Unit
from tokc.cpu_count import count_usable_cpus


class UnitCompiler:
    """Compiles each unit once, however often it is requested. Leaving the `with` block terminates unfinished jobs.

    `build_directory` and the templates are on the include path, and `flags` go to every unit.
    """

    def __init__(
        self, toolchain: Toolchain, build_directory: Path, object_directory: Path, flags: Sequence[str] = ()
    ) -> None:
        self.toolchain, self.build_directory, self.object_directory = toolchain, build_directory, object_directory
        self._flags = flags
        self._runner = ToolRunner(object_directory)
        self._pools: list[ThreadPoolExecutor] = []
        self._jobs: dict[Unit, Future[Path]] = {}
        # The jobs of all the pools together never outnumber the CPUs, which bounds memory.
        self._cpu_permits = threading.Semaphore(count_usable_cpus())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.cancel()
        for pool in self._pools:
            pool.shutdown()

    def start_units(self, units: Sequence[Unit], *, reserved_cpu_count: int = 0) -> None:
        """Starts the units, costliest first, with one job for each CPU that is not reserved for the caller.

        A unit that is still queued from an earlier call moves to this call's queue. A running one continues.
        """
        queued_units = [unit for unit in units if unit not in self._jobs or self._jobs[unit].cancel()]
        queued_units.sort(key=lambda unit: -unit.relative_cost)
        job_count = max(count_usable_cpus() - reserved_cpu_count, 1)
        pool, started = ThreadPoolExecutor(job_count), threading.Semaphore(0)
        self._pools.append(pool)

        def run_compiler(command: list[str], output: Path) -> Path:
            if not self._cpu_permits.acquire(blocking=False):
                started.release()  # The caller need not wait for an earlier job.
                self._cpu_permits.acquire()
            try:
                self._runner.run(command, cwd=self.build_directory, on_start=started.release)
            finally:
                self._cpu_permits.release()
            return output

        for unit in queued_units:
            # One file may be in several units, with different flags.
            output = self.object_directory / f"{[*self._jobs, unit].index(unit)}-{unit.path.stem}.o"
            command = self.toolchain.make_compile_command(unit, output, self.build_directory, self._flags)
            self._jobs[unit] = pool.submit(run_compiler, command, output)
        # A thread needs the GIL many times to start a process, and the caller's next passes hold it for long periods.
        for _ in queued_units[:job_count]:
            started.acquire()

    def compile_units(self, units: Sequence[Unit]) -> list[Path]:
        """Starts any new units, waits for all, and returns their object files in the same order."""
        self.start_units([unit for unit in units if unit not in self._jobs])
        for job in as_completed(self._jobs[unit] for unit in units):
            job.result()  # Raises the first failure without waiting for the other jobs.
        return [self._jobs[unit].result() for unit in units]
