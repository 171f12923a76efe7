"""`tokc list`."""

import json
from pathlib import Path
from typing import Any

import click

import tokc
from tokc.compiler.cli.terminal import escape_unprintable
from tokc.compiler.packaging.report_keys import DIRECTORY_KEY
from tokc.manifest import read_manifest


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def run_command(as_json: bool) -> None:
    """List the compiled tokenizers, in the order in which `tokc.load` searches."""
    rows, seen_names = [], set()
    for name, directory in tokc.installed():
        size = sum(file.stat().st_size for file in Path(directory).rglob("*") if file.is_file())
        rows.append(
            {
                "name": name,
                "source": _read_source_name(directory),
                "bytes": size,
                DIRECTORY_KEY: directory,
                "hidden": name in seen_names,
            }
        )
        seen_names.add(name)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif rows:
        _print_table(rows)
    else:
        click.echo("No tokenizer is compiled yet. Try `tokc compile openai-community/gpt2`.", err=True)


def _read_source_name(directory: str) -> str:
    manifest = read_manifest(directory)
    return str(manifest["info"].get("source", "")) if manifest else "(unreadable manifest.json)"


def _print_table(rows: list[dict[str, Any]]) -> None:
    lines = [("NAME", "SIZE", "SOURCE", "DIRECTORY")]
    for row in rows:
        directory = row[DIRECTORY_KEY] + (" (hidden by the one above)" if row["hidden"] else "")
        lines.append(
            (
                row["name"],
                f"{row['bytes'] / 1e6:.1f} MB",
                escape_unprintable(row["source"]),
                escape_unprintable(directory),
            )
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, size, source, directory in lines:
        click.echo(f"{name:{widths[0]}}  {size:>{widths[1]}}  {source:{widths[2]}}  {directory}")
