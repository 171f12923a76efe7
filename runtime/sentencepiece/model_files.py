"""Read the SentencePiece model that is stored in a compiled package."""

import contextlib
import functools
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

_FILE_NAMES = ("pieces.json", "source.model")


class ModelFiles:
    """A package's model files. They are read lazily, so they are held open in case the package is replaced."""

    def __init__(self, directory: str, model_sha256: str | None) -> None:
        self._directory, self._model_sha256 = directory, model_sha256
        self._descriptors: dict[str, int] = {}
        self._contents: dict[str, bytes] = {}
        with contextlib.suppress(OSError):  # Encoding needs no file, so only a read reports the error.
            if sys.platform == "win32":  # An open file would prevent replacing the package, so read them now.
                self._contents = {name: Path(directory, name).read_bytes() for name in _FILE_NAMES}
                return
            # Opening both files through one directory descriptor takes them from the same package, so the model's
            # hash validates both.
            directory_descriptor = os.open(directory, os.O_RDONLY)
            try:
                for name in _FILE_NAMES:
                    self._descriptors[name] = os.open(name, os.O_RDONLY, dir_fd=directory_descriptor)
            finally:
                os.close(directory_descriptor)

    def _read_file(self, name: str) -> bytes:
        if sys.platform == "win32":
            return self._contents.get(name, b"")
        descriptor = self._descriptors.get(name)
        # Threads and forked processes share a descriptor's position, which pread does not use.
        return b"" if descriptor is None else os.pread(descriptor, os.fstat(descriptor).st_size, 0)

    def read_model(self) -> bytes:
        model = self._read_file("source.model")
        if hashlib.sha256(model).hexdigest() != self._model_sha256:
            raise RuntimeError(
                f"{self._directory} no longer contains the model that this process loaded from it: "
                "restart the process, or compile the model again if the package is corrupt"
            )
        return model

    @functools.cached_property
    def pieces(self) -> Any:
        self.read_model()  # Raises if the package was replaced before it was opened.
        return json.loads(self._read_file("pieces.json"))


# A module is never unloaded, so its files stay open too. All of its processors share them.
open_model_files = functools.cache(ModelFiles)
