"""`tokc remove`."""

import tempfile
from pathlib import Path

import click

from tokc.compiler.cli.arguments import find_installed_directory
from tokc.compiler.packaging.distributions import find_distribution_name


@click.command("remove")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def run_command(names: tuple[str, ...]) -> None:
    """Delete the compiled tokenizer that `tokc.load(NAME)` finds."""
    # Every name is checked first, so that one mistake deletes nothing.
    for directory in dict.fromkeys([_find_removable_directory(name) for name in names]):
        # A single rename removes the package, so a process that loads it meanwhile finds all of it or none.
        with tempfile.TemporaryDirectory(prefix=".removing-", dir=directory.parent) as temporary_directory:
            directory.rename(Path(temporary_directory, directory.name))
        click.echo(f"Removed {directory}")


def _find_removable_directory(name: str) -> Path:
    directory = find_installed_directory(name)
    if directory is None:
        raise click.ClickException(f"no compiled tokenizer is named {name!r}; `tokc list` shows the available ones")
    if distribution_name := find_distribution_name(Path(directory)):
        raise click.ClickException(f"{name} was installed from a wheel: run `pip uninstall {distribution_name}`")
    return Path(directory)
