"""Replaces files and directories atomically: no reader sees a partial one, even after a crash or on a full disk."""

import ctypes
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokc.file_lock import lock_file
from tokc.file_system import sync_to_disk

_LOCK_NAME = ".tokc-lock"
_STAGING_PREFIX = ".tokc-staging"

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # Also the value of macOS's RENAME_SWAP.
_EXCHANGE_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV)


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """A private, empty directory inside `directory`, from which renames are atomic.

    A lock serializes writers where the file system has locks. Elsewhere each still has its own staging directory, so a
    concurrent writer may fail, but the files of two writers are never mixed.
    """
    with lock_file(directory / _LOCK_NAME) as is_locked:
        if is_locked:  # No other writer is active, so these are left over from a killed compile.
            for stale_directory in directory.glob(f"{_STAGING_PREFIX}*"):
                shutil.rmtree(stale_directory, ignore_errors=True)
        # NFS keeps the files of a loaded module until it is unloaded. A later compile deletes them.
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=directory, ignore_cleanup_errors=True) as staging:
            yield Path(staging)


def replace_atomically(staged: Path, destination: Path) -> None:
    """Moves a file or a directory out of staging. Processes keep the old files that they have open."""
    for path in [*(staged.rglob("*") if staged.is_dir() else ()), staged]:
        _restrict_and_sync(path)
    if staged.is_dir() and os.path.lexists(destination):
        _replace_directory(staged, destination)
    else:
        staged.replace(destination)


def _restrict_and_sync(path: Path) -> None:
    """Removes others' write permission, whatever the umask, and flushes the data so that it precedes the rename."""
    path.chmod(path.stat().st_mode & 0o755)
    sync_to_disk(path)


def _replace_directory(staged: Path, destination: Path) -> None:
    try:
        _exchange_paths(staged, destination)
    except OSError as error:
        if error.errno not in _EXCHANGE_UNSUPPORTED:
            raise
        # NFS has no exchange, and overlayfs cannot rename a directory of a lower layer: `move` then copies it.
        previous = staged.with_name("previous")
        # On Windows a rename fails while a file is in use, and `move` would then delete all the other files.
        (os.rename if sys.platform == "win32" else shutil.move)(destination, previous)
        try:
            staged.rename(destination)
        except BaseException:
            previous.rename(destination)
            raise


def _exchange_paths(first: Path, second: Path) -> None:
    if sys.platform == "win32":
        raise OSError(errno.ENOSYS, "Windows cannot exchange two directories")
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        failed = libc.renamex_np(bytes(first), bytes(second), _RENAME_EXCHANGE)
    else:
        # Called by its system call number, since musl and glibc before 2.28 have no renameat2().
        if not (syscall_number := {"x86_64": 316, "aarch64": 276}.get(os.uname().machine)):
            raise OSError(errno.ENOSYS, f"the number of renameat2 is unknown for {os.uname().machine}")
        failed = libc.syscall(syscall_number, _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    if failed:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), str(second))
