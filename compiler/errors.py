"""Errors that the user can fix. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class CompileError(Exception):
    """The command cannot complete. The message gives the cause and the fix."""


class UnsupportedTokenizerError(CompileError):
    """Part of a tokenizer cannot be reproduced exactly. `location` is a file name or a JSON path."""

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(f"{location}: {reason}")
        self.location = location
        self.reason = reason


class ReferenceLibraryError(CompileError):
    """A reference library raised an exception, or panicked."""


@contextmanager
def wrap_reference_errors(prefix: str = "the reference failed") -> Iterator[None]:
    """Converts a reference library's exceptions to ReferenceLibraryError, with `prefix` before the message.

    The libraries have no exception classes of their own. A Rust panic is not an Exception, and cannot be imported.
    """
    try:
        yield
    except CompileError, MemoryError:
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ReferenceLibraryError(f"{prefix}: {error!s:.1000}") from error
