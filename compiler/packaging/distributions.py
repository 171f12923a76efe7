"""Detects packages that pip installed, which tokc must neither replace nor delete."""

from importlib import metadata
from pathlib import Path


def find_distribution_name(package_directory: Path) -> str | None:
    """The name of the wheel that installed this package, or None."""
    distributions = metadata.distributions(name=package_directory.name, path=[str(package_directory.parent)])
    return next((distribution.name for distribution in distributions), None)
