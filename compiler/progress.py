"""Progress reporting for a compile."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """The reporter for callers from Python: it reports only warnings. The command line has its own."""

    def start_stage(self, description: str) -> None:
        """Called when a stage of the compile starts."""

    def report_result(self, message: str) -> None:
        """Reports a file that was read, checked or written."""

    def report_note(self, message: str) -> None:
        """Reports a possibly unexpected property of the model or the module."""

    def report_warning(self, message: str) -> None:
        """Reports a problem that the user must resolve before relying on the output."""
        warnings.warn(message, stacklevel=2)

    @contextmanager
    def suppress_panic_output(self) -> Iterator[None]:
        """Wraps calls on which the reference may panic harmlessly. Rust prints each panic to standard error."""
        yield
