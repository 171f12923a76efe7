"""One interface to files, by local path or by URI.

Local paths bypass `pyarrow.fs`: importing it takes as long as encoding tens of megabytes, and it cannot open pipes.
"""

import io
import os
import re
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from tokc.corpus.errors import CorpusError
from tokc.file_lock import lock_file
from tokc.file_system import stat_if_exists, sync_to_disk

STDIN = "-"

_LOCK_FILE = ".lock"
# In an object store, an upload becomes visible only when it is complete, and a rename is a copy.
_OBJECT_STORES = ("s3:", "gs:", "gcs:", "abfs:", "abfss:")
_MAX_SERVER_SIDE_COPY_BYTES = 5_000_000_000  # S3's limit for CopyObject, with which pyarrow renames.
_URI_ROOT = re.compile(r"[a-z][a-z0-9+]*://[^/]*")


class FileStatus(NamedTuple):
    is_directory: bool
    size: int | None  # None for a pipe.
    mtime_ns: int = 0
    ctime_ns: int = 0  # Unlike mtime, `cp -p` and `touch` cannot set it back.
    identity: Hashable = None  # As `get_identity`, if it is known without another request.


class LocalStorage:
    def make_absolute(self, path: str) -> str:
        if sys.platform == "win32":  # Paths are joined and split at "/", which Windows accepts too.
            return os.path.abspath(path).replace(os.sep, "/")
        # Not abspath, which would resolve "link/.." to the wrong directory.
        parts = os.path.join(os.getcwd(), path).split("/")
        return "/" + "/".join(part for part in parts if part not in ("", "."))

    def get_identity(self, path: str) -> Hashable:
        """A key that is equal for all paths to one file, through symbolic or hard links."""
        status = self.get_status(path)
        return (status and status.identity) or os.path.realpath(path)

    def get_status(self, path: str) -> FileStatus | None:
        if not (status := stat_if_exists(path)):
            return None
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        # Some network file systems have no inode numbers, and others reuse them, so size and time are compared too.
        identity = (status.st_dev, status.st_ino, size, size and status.st_mtime_ns) if status.st_ino else None
        return FileStatus(stat.S_ISDIR(status.st_mode), size, status.st_mtime_ns, status.st_ctime_ns, identity)

    def list_directory(self, path: str) -> dict[str, FileStatus | None]:
        """The status of each entry by name; None for a broken link."""
        return {name: self.get_status(f"{path}/{name}") for name in os.listdir(path or "/")}

    def open(self, path: str) -> io.BufferedReader:
        return open(0, "rb", closefd=False) if path == STDIN else open(path, "rb")

    def make_directory(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def remove_file(self, path: str) -> None:
        os.remove(path)

    def remove_directory(self, path: str) -> None:
        shutil.rmtree(path)

    def get_staging_directory(self, temporary_directory: str) -> str:
        """The local directory in which files are written before `publish_file`."""
        return temporary_directory

    def publish_file(self, local_path: str, path: str, temporary_directory: str) -> None:
        """Move a complete local file to `path` atomically and durably."""
        sync_to_disk(local_path)
        self.move_file(local_path, path)

    def move_file(self, source: str, destination: str) -> None:
        os.replace(source, destination)
        sync_to_disk(os.path.dirname(destination))

    @contextmanager
    def lock_directory(self, directory: str) -> Iterator[None]:
        def raise_locked_error() -> None:
            raise CorpusError(f"another job is writing to {directory}")

        with lock_file(Path(directory, _LOCK_FILE), on_wait=raise_locked_error):
            yield


class ArrowStorage:
    """A file system of `pyarrow.fs`. Paths are full URIs, which begin with `root_uri`: a scheme and an authority."""

    def __init__(self, root_uri: str) -> None:
        from pyarrow import fs

        self._arrow_fs = fs
        self._root_uri = root_uri
        try:
            self._file_system, self._root_path = fs.FileSystem.from_uri(root_uri + "/")
        except (ValueError, ImportError) as error:
            raise CorpusError(f"{root_uri}: {error}") from error

    def make_absolute(self, path: str) -> str:
        return path.rstrip("/")

    def get_identity(self, path: str) -> Hashable:
        is_local = self._file_system.type_name == "local"
        return LocalStorage().get_identity(self._strip_scheme(path)) if is_local else path

    def get_status(self, path: str) -> FileStatus | None:
        try:
            return self._convert_status(self._file_system.get_file_info(self._strip_scheme(path)))
        except (ValueError, NotImplementedError) as error:  # As for `hf://datasets/owner`, which is not a repository.
            raise CorpusError(f"{path}: {error}") from error

    def list_directory(self, path: str) -> dict[str, FileStatus | None]:
        entries = self._file_system.get_file_info(self._arrow_fs.FileSelector(self._strip_scheme(path)))
        return {entry.base_name: self._convert_status(entry) for entry in entries}

    def open(self, path: str) -> io.BufferedReader:
        return io.BufferedReader(self._file_system.open_input_file(self._strip_scheme(path)), 1 << 16)

    def make_directory(self, path: str) -> None:
        self._file_system.create_dir(self._strip_scheme(path))

    def remove_file(self, path: str) -> None:
        self._file_system.delete_file(self._strip_scheme(path))

    def remove_directory(self, path: str) -> None:
        self._file_system.delete_dir(self._strip_scheme(path))

    def get_staging_directory(self, temporary_directory: str) -> str:
        return tempfile.gettempdir()

    def publish_file(self, local_path: str, path: str, temporary_directory: str) -> None:
        upload_path = path if path.startswith(_OBJECT_STORES) else make_temporary_path(temporary_directory)
        with open(local_path, "rb") as file:
            self._upload_file(file, upload_path)
        if upload_path != path:
            self.move_file(upload_path, path)

    def move_file(self, source: str, destination: str) -> None:
        status = self.get_status(source) if source.startswith(_OBJECT_STORES) else None
        if status and (status.size or 0) > _MAX_SERVER_SIDE_COPY_BYTES:
            with self.open(source) as file:
                self._upload_file(file, destination)
            self.remove_file(source)
        else:
            self._file_system.move(self._strip_scheme(source), self._strip_scheme(destination))

    @contextmanager
    def lock_directory(self, directory: str) -> Iterator[None]:
        if self._file_system.type_name == "local":
            with LocalStorage().lock_directory(self._strip_scheme(directory)):
                yield
        else:
            yield  # pyarrow's file systems have no locks.

    def _upload_file(self, file: IO[bytes], path: str) -> None:
        try:
            with self._file_system.open_output_stream(self._strip_scheme(path), compression=None) as stream:
                shutil.copyfileobj(file, stream, 1 << 20)
        except BaseException:
            with suppress(OSError):  # Closing the stream has committed the part that was written.
                self.remove_file(path)
            raise
        if self._file_system.type_name == "local":
            sync_to_disk(self._strip_scheme(path))

    def _strip_scheme(self, uri: str) -> str:
        return str(self._root_path.rstrip("/") + uri.removeprefix(self._root_uri)) or "/"

    def _convert_status(self, info: Any) -> FileStatus | None:
        if info.type == self._arrow_fs.FileType.NotFound:
            return None
        return FileStatus(info.type == self._arrow_fs.FileType.Directory, info.size, info.mtime_ns or 0)


_get_arrow_storage = cache(ArrowStorage)


def get_storage(path: str) -> LocalStorage | ArrowStorage:
    root = _URI_ROOT.match(path)
    if not root:
        return LocalStorage()
    if re.search(r"//[^/]*:[^/]*@", root[0]) or re.search(r"\?\w+=", path):
        # The manifest records each URI, and would disclose the password.
        raise CorpusError("a URI cannot contain a password or options: set them in the environment")
    return _get_arrow_storage(root[0])


def make_temporary_path(directory: str) -> str:
    return f"{directory}/{uuid.uuid4().hex}.tmp"


def read_chunks(file: IO[bytes], chunk_size: int = 1 << 18) -> Iterator[bytes]:
    while chunk := file.read(chunk_size):
        yield chunk
