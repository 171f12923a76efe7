"""What `tokc compile` and `tokc build` share: their output options and progress display."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress as Spinner
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from tokc.compiler.cli.arguments import apply_options
from tokc.compiler.cli.terminal import escape_unprintable
from tokc.compiler.progress import Progress
from tokc.compiler.toolchain.platforms import CROSS_TARGETS


def add_output_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds the options that select the outputs. The command receives them as `compile`'s keywords."""
    directory = click.Path(file_okay=False, path_type=Path)
    targets = ", ".join(map(str, CROSS_TARGETS))
    options = [
        click.option(
            "--out", type=directory, metavar="DIR", help="Install the module here, not in your data directory."
        ),
        click.option("--wheel", type=directory, metavar="DIR", help="Write a self-contained wheel here."),
        click.option("--wheel-version", metavar="VERSION", help="The wheel's version. The default ends in a hash."),
        click.option("--c-library", type=directory, metavar="DIR", help="Write C libraries and their header here."),
        click.option("--python", metavar="EXE", help="Build for this interpreter, not for the one that runs tokc."),
        click.option("--target", metavar="TRIPLE", help=f"Build with Zig for one of {targets}."),
    ]
    return apply_options(command, options)


class TerminalProgress(Progress):
    """Results go to standard output, and all else to standard error."""

    def __init__(self, spinner: Spinner) -> None:
        self._spinner = spinner
        self._task = spinner.add_task("")

    def start_stage(self, description: str) -> None:
        self._spinner.update(self._task, description=escape_unprintable(description), refresh=True)

    def report_result(self, message: str) -> None:
        self._print_line(message, err=False)

    def report_note(self, message: str) -> None:
        self._print_line(f"Note: {message}", err=True)

    def report_warning(self, message: str) -> None:
        self._print_line(f"Warning: {message}", err=True)

    @contextmanager
    def suppress_panic_output(self) -> Iterator[None]:
        # Rust writes to the file descriptor. That is process-wide, so only the command line may redirect it.
        saved_stderr = os.dup(2)
        try:
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), 2)
            yield
        finally:
            os.dup2(saved_stderr, 2)
            os.close(saved_stderr)

    def _print_line(self, line: str, *, err: bool) -> None:
        # While the spinner runs, rich replaces the streams that are attached to the terminal.
        print(escape_unprintable(line), file=sys.stderr if err else sys.stdout, flush=True)


@contextmanager
def show_terminal_progress() -> Iterator[Progress]:
    """Shows the current stage where standard error is a terminal. SIGTERM cleans up as Ctrl-C does."""
    spinner = Spinner(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    # An exception ends the C compilers, which have their own process groups. A signal that nohup ignores stays ignored.
    signal_numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    previous_handlers = {
        number: signal.signal(number, lambda signal_number, _: sys.exit(128 + signal_number))
        for number in signal_numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        with spinner:
            yield TerminalProgress(spinner)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
