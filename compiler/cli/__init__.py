"""The `tokc` command. Each subcommand is the `run_command` of its own module, which is imported on demand."""

import errno
import io
import sys
from importlib import import_module
from typing import Any

import click

from tokc import NotCompiledError
from tokc.compiler.cli.terminal import escape_unprintable_lines
from tokc.compiler.errors import CompileError

# Subcommand: module in this package.
COMMANDS = {
    "bench": "bench",
    "build": "build",
    "compile": "compile",
    "count": "count",
    "decode": "decoding",
    "encode": "encode",
    "explain": "explain",
    "inspect": "inspection",
    "list": "listing",
    "merge": "merge",
    "remove": "remove",
    "tokenize": "tokenization",
    "verify": "verify",
}


class LazyGroup(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # On Windows, click would expand `*`, `~` and `%NAME%` in every argument, including text to tokenize.
        kwargs["windows_expand_args"] = False
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{COMMANDS[cmd_name]}").run_command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Errors that the user can fix end the command with a message and no traceback."""
        try:
            return super().invoke(ctx)
        except (CompileError, NotCompiledError) as error:
            raise click.ClickException(escape_unprintable_lines(str(error))) from error
        except MemoryError as error:
            error.__traceback__ = None  # Frees the failed call's data, since printing needs memory too.
            raise click.ClickException("out of memory. Free some memory, or raise the process's limit") from None
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly when the reader closes the pipe.
                raise
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(escape_unprintable_lines(message)) from error


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="tokc-compiler", prog_name="tokc")
def main() -> None:
    """Compile tokenizers to C extensions that Python imports by name."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Tokens may contain characters that the locale's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
