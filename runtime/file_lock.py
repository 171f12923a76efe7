"""An exclusive lock between processes, whose file is deleted on release."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokc.file_system import release_and_delete, try_lock, wait_for_lock

# NFS without a lock daemon gives ENOLCK, and Lustre without its `flock` mount option gives ENOSYS.
_LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def lock_file(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Yields True while holding the lock on `path`, or False if its file system has no locks.

    `on_wait` is called once if another process holds the lock. The kernel releases the lock of a killed process.

    The holder deletes `path` before it unlocks, so a waiter may acquire a file that no longer has that name. A lock
    is therefore valid only if `path` still names the locked file; otherwise the waiter retries.
    """
    has_waited = False
    while True:
        with path.open("ab") as file:
            try:
                if not try_lock(file):
                    if not has_waited:
                        on_wait()
                    has_waited = True
                    wait_for_lock(file)
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    continue
                is_locked = True
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ESTALE):
                    continue
                if error.errno not in _LOCKS_UNSUPPORTED:
                    raise
                is_locked = False
            try:
                yield is_locked
            finally:
                release_and_delete(file, is_locked)
            return
