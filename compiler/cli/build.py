"""`tokc build`."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Any

import click

import tokc.compiler
from tokc.compiler.cli.compile_job import add_output_options, show_terminal_progress
from tokc.compiler.cli.project import read_project
from tokc.compiler.errors import CompileError

_DESTINATIONS = ("out", "wheel", "c_library")


@click.command("build")
@click.argument("project", type=click.Path(path_type=Path), default="pyproject.toml")
@click.option("--force", is_flag=True, help="Compile the models that are up to date too.")
@add_output_options
def run_command(project: Path, force: bool, **options: Any) -> None:
    """Compile the models listed under [tool.tokc], skipping those that are up to date.

    PROJECT is a pyproject.toml or its directory. Options override the file's settings.
    """
    if project.is_dir():
        project /= "pyproject.toml"
    jobs, overrides = read_project(project), _resolve_overrides(options)
    with chdir(project.parent), show_terminal_progress() as progress:
        for job in jobs:
            try:
                arguments = job | overrides
                if not arguments.get("wheel") and "wheel_version" not in overrides:
                    arguments.pop("wheel_version", None)
                tokc.compiler.compile(**arguments, skip_current=not force, progress=progress)
            except CompileError as error:
                raise CompileError(f"{job['name']}: {error}") from error


def _resolve_overrides(options: dict[str, Any]) -> dict[str, Any]:
    """Paths on the command line are relative to the current directory. A destination there replaces the file's."""
    overrides = {key: value for key, value in options.items() if value is not None}
    if overrides.keys() & _DESTINATIONS:
        overrides |= {key: options[key] and options[key].absolute() for key in _DESTINATIONS}
    if os.sep in overrides.get("python", ""):
        overrides["python"] = os.path.abspath(overrides["python"])
    return overrides
