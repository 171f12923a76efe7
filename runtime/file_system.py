"""File operations that differ between Unix and Windows."""

import errno
import os
import sys
import time
from contextlib import suppress
from typing import IO

type StrPath = str | os.PathLike[str]

_LOCK_POLL_SECONDS = 0.05
_ERROR_INVALID_NAME = 123

if sys.platform == "win32":
    import msvcrt

    def try_lock(file: IO[bytes]) -> bool:
        """Takes an exclusive lock on an open file. Returns False if another process holds it."""
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def wait_for_lock(file: IO[bytes]) -> None:
        while not try_lock(file):  # LK_LOCK times out after ten seconds.
            time.sleep(_LOCK_POLL_SECONDS)

    def release_and_delete(file: IO[bytes], is_locked: bool) -> None:
        """Windows cannot delete an open file, so the last process to close it does."""
        if is_locked:
            msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)
        file.close()
        with suppress(PermissionError, FileNotFoundError):
            os.remove(file.name)

else:
    import fcntl

    def try_lock(file: IO[bytes]) -> bool:
        """Takes an exclusive lock on an open file. Returns False if another process holds it."""
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def wait_for_lock(file: IO[bytes]) -> None:
        fcntl.flock(file, fcntl.LOCK_EX)

    def release_and_delete(file: IO[bytes], is_locked: bool) -> None:
        """Deletes first, so that the name never belongs to a file that the next holder has locked."""
        with suppress(FileNotFoundError):
            os.remove(file.name)
        if is_locked:  # Closing would not release it if a child forked meanwhile still has the descriptor.
            fcntl.flock(file, fcntl.LOCK_UN)


def stat_if_exists(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        if sys.platform == "win32" and error.winerror == _ERROR_INVALID_NAME:  # Such as a glob with `*`.
            return None
        raise


def sync_to_disk(path: StrPath) -> None:
    """Flushes a file's data, or a directory's entries where the file system can."""
    if sys.platform == "win32" and os.path.isdir(path):
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
