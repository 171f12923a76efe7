"""Runs tasks on the cores of this machine.

Each running task has a thread that reads and writes in order, and submits its blocks to a pool that all tasks share.
One task can therefore use every core, and several files are decompressed at once.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from functools import partial

from tokc.corpus.manifest import Summary
from tokc.corpus.output.resume import ResumeState
from tokc.corpus.plan import Task
from tokc.corpus.task import Job, ProgressCallback, TaskRun, map_serially

type WorkItem = tuple[Task, ResumeState]
type Runner = Callable[[Job, list[WorkItem], ProgressCallback], list[Summary]]

# A reader of uncompressed input keeps this many encoder threads busy, and each further reader costs memory.
_ENCODERS_PER_READER = 4


def increase_mmap_threshold() -> None:
    """Stop glibc from returning each block's buffers to the system, after which they cause page faults again.

    glibc raises its threshold to the size of the largest mapping that has been freed, up to 32 MiB.
    """
    bytes(16 << 20)


def run_locally(
    job: Job, work_items: list[WorkItem], report_progress: ProgressCallback, thread_count: int
) -> list[Summary]:
    increase_mmap_threshold()
    is_cancelled = threading.Event()
    running_indices: set[int] = set()

    def report_or_cancel(stored_bytes: int) -> None:
        if is_cancelled.is_set():
            raise CancelledError
        report_progress(stored_bytes)

    def get_max_pending() -> int:
        return max(2, 2 * thread_count // len(running_indices))

    def run_task(item: WorkItem) -> Summary:
        map_on_pool = partial(_map_in_order, encoder_pool, get_max_pending)
        running_indices.add(item[0].index)
        try:
            return TaskRun(job, *item, map_on_pool if thread_count > 1 else map_serially, report_or_cancel).run()
        finally:
            running_indices.remove(item[0].index)

    is_compressed = any(task.has_compressed_file for task, _ in work_items)
    reader_count = min(
        len(work_items), thread_count if is_compressed else math.ceil(thread_count / _ENCODERS_PER_READER)
    )
    with ThreadPoolExecutor(thread_count) as encoder_pool:
        # Only on the main thread can Ctrl-C interrupt the wait for a pipe.
        if reader_count <= 1 or any(task.has_pipe for task, _ in work_items):
            return [run_task(item) for item in work_items]
        with ThreadPoolExecutor(reader_count) as reader_pool:  # Its exit waits, so no task runs after an error.
            try:
                return list(reader_pool.map(run_task, work_items))
            except BaseException:
                is_cancelled.set()
                raise


def _map_in_order[Item, Result](
    pool: Executor, get_max_pending: Callable[[], int], function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[tuple[Item, Result]]:
    """As `pool.map` with a `buffersize`, except that the size can change as tasks begin and end."""
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            while pending and (len(pending) > get_max_pending() or pending[0][1].done()):
                item, future = pending.popleft()
                yield item, future.result()
        while pending:
            item, future = pending.popleft()
            yield item, future.result()
    finally:
        for _, future in pending:
            future.cancel()
