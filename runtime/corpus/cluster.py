"""Runs tasks on a Ray cluster. Needs the `ray` extra."""

import os
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from tokc.corpus.errors import CorpusError
from tokc.corpus.local import Runner, WorkItem, increase_mmap_threshold
from tokc.corpus.manifest import Summary
from tokc.corpus.output.resume import ResumeState
from tokc.corpus.plan import Task
from tokc.corpus.task import Job, ProgressCallback, TaskRun

if TYPE_CHECKING:
    from tokc.api import Tokenizer


def runtime_env(tokenizer: Tokenizer) -> dict[str, Any]:
    """The `runtime_env` with which `ray.init` sends the compiled package to each node, once.

    A tokenizer is pickled as its name and fingerprint, so tasks can then take it as an argument.
    """
    return {"py_modules": [tokenizer.folder]}


@contextmanager
def connect_to_ray(tokenizer: Tokenizer, address: str) -> Iterator[Runner]:
    # A cluster that is started here would probe cloud metadata addresses.
    if address in ("", "local"):
        raise CorpusError("--ray takes the address of a running cluster, or 'auto'. One machine is faster without Ray.")
    ray = _import_ray()
    if ray.is_initialized():
        yield partial(_run_on_ray, ray)
        return
    if address == "auto" and os.environ.get("RAY_ADDRESS") == "local":
        raise CorpusError("RAY_ADDRESS is 'local', and --ray takes the address of a running cluster")
    with tempfile.TemporaryDirectory() as empty_directory:
        environment = runtime_env(tokenizer)
        # With no `working_dir`, Ray puts the current directory, which may hold a model's code, on every worker's
        # sys.path, and under `uv run` uploads it. `ray job submit` has its own, and would refuse a second one.
        if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
            environment["working_dir"] = empty_directory
        try:
            ray.init(address, runtime_env=environment, logging_level="error", log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise CorpusError(f"cannot connect to Ray at {address}: {error}") from error
    try:
        yield partial(_run_on_ray, ray)
    finally:
        ray.shutdown()


def _import_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Under `uv run`, Ray would start each worker with `uv run` in a copy of the project. The nodes have tokc already.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
    except ModuleNotFoundError as error:
        if sys.version_info >= (3, 15):
            version = "{}.{}".format(*sys.version_info)
            raise CorpusError(
                f"--ray needs Ray, which has no build for Python {version}: "
                "run tokc on Python 3.14 with its `ray` extra, or omit --ray to use this machine's cores"
            ) from error
        raise CorpusError("--ray needs Ray: install tokc with its `ray` extra") from error
    return ray


def _run_on_ray(ray: Any, job: Job, work_items: list[WorkItem], report_progress: ProgressCallback) -> list[Summary]:
    remote_function = ray.remote(num_cpus=1, retry_exceptions=[OSError])(_run_task)
    queued = deque(work_items)
    running: dict[Any, Task] = {}
    results: dict[int, Summary] = {}
    errors: dict[int, Exception] = {}
    # After an error the running tasks finish: the next run reuses their shards, and `ray.cancel` can abort the driver
    # if a task is finishing at that moment.
    while running or (queued and not errors):
        # Submit more tasks than the cluster has CPUs, so that an autoscaler adds nodes.
        max_running = 2 * max(1, ray.cluster_resources().get("CPU", 0))
        while queued and not errors and len(running) < max_running:
            task, resume_state = queued.popleft()
            running[remote_function.remote(job, task, resume_state)] = task
        (object_ref,), _ = ray.wait(list(running))
        task = running.pop(object_ref)
        try:
            results[task.index] = ray.get(object_ref)
            report_progress(task.stored_bytes)
        except ray.exceptions.RayError as error:
            errors[task.index] = error
    if errors:
        raise _unwrap_error(errors[min(errors)])  # The first in input order, as on one machine.
    return [results[task.index] for task, _ in work_items]


def _run_task(job: Job, task: Task, resume_state: ResumeState) -> Summary:
    increase_mmap_threshold()
    try:
        return TaskRun(job, task, resume_state).run()
    except CorpusError as error:
        if isinstance(error.__cause__, OSError):  # A storage error may be transient, and Ray retries an OSError.
            raise OSError(str(error)) from None
        raise


def _unwrap_error(error: Exception) -> CorpusError:
    cause = getattr(error, "cause", None)
    if isinstance(cause, CorpusError):
        return cause
    return CorpusError(f"a Ray task failed, and the same command resumes the job: {error}")
