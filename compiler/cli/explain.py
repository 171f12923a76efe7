"""`tokc explain`."""

import json
from collections.abc import Iterable
from itertools import cycle, groupby
from typing import Any

import click
from rich.console import Console
from rich.filesize import decimal
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

import tokc
from tokc.compiler.cli.arguments import add_source_options, find_installed_directory, load_tokenizer
from tokc.compiler.cli.terminal import escape_unprintable
from tokc.compiler.errors import CompileError
from tokc.compiler.packaging.report_keys import (
    APPLIES_KEY,
    DIRECTORY_KEY,
    JSON_PATH_KEY,
    OPTIMIZATIONS_KEY,
    PRE_TOKEN_INDEX_KEY,
)
from tokc.manifest import read_manifest

_COLORS = ("black on bright_cyan", "black on bright_yellow", "black on bright_green", "black on bright_magenta")
_MIN_LISTED_TABLE_BYTES = 10_000


@click.command("explain")
@click.argument("model", metavar="NAME_OR_SOURCE")
@click.argument("text", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
@add_source_options
def run_command(model: str, text: str | None, as_json: bool, **options: Any) -> None:
    """Show a tokenizer's pipeline, optimizations and tables, and how it tokenizes TEXT.

    A compiled NAME takes precedence over a directory or hub model of the same name. A SOURCE is analyzed but not built.
    """
    if text is not None and text.encode(errors="replace").decode() != text:
        raise click.BadParameter("it is not UTF-8", param_hint="TEXT")
    directory = None if any(options.values()) else _find_directory_if_compiled(model)
    report = _build_package_report(model, directory, text) if directory else _build_source_report(model, text, options)
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    _print_analysis(console, report)
    if text is not None:
        _print_tokens(console, text, report["tokens"])


def _find_directory_if_compiled(model: str) -> str | None:
    try:
        return find_installed_directory(model)
    except click.ClickException, tokc.NotCompiledError:
        return None


def _build_package_report(name: str, directory: str, text: str | None) -> dict[str, Any]:
    manifest = read_manifest(directory)
    if manifest is None or not isinstance(manifest["explanation"], dict):
        raise CompileError(f"{directory}: manifest.json is corrupt, or has another format; compile {name} again")
    report = {"source": _describe_origin(manifest["info"]), DIRECTORY_KEY: directory, **manifest["explanation"]}
    if text is not None:
        encoding = load_tokenizer(name).encode_full(text, add_special_tokens=False)
        report["tokens"] = _make_token_rows(encoding.ids, encoding.tokens, encoding.offsets, encoding.word_ids)
    return report


def _build_source_report(model: str, text: str | None, options: dict[str, Any]) -> dict[str, Any]:
    from tokc.compiler.analysis.plan import make_plan
    from tokc.compiler.codegen.image import build_image
    from tokc.compiler.frontend.loading import load_source
    from tokc.compiler.frontend.readers import read_spec
    from tokc.compiler.packaging.report import build_report
    from tokc.compiler.verify.calls import Call
    from tokc.compiler.verify.references import load_reference

    source = load_source(model, **options).remove_default_name()
    spec = read_spec(source)
    plan = make_plan(spec)
    report = {"source": _describe_origin(source.info), **build_report(source, spec, plan, build_image(spec, plan))}
    if text is not None:
        reference = load_reference(source)
        if not (result := reference.get_result(Call("encode", text))):
            raise CompileError(f"{reference.name} cannot encode this text: {reference.last_error}")
        ids = result["ids"]
        word_ids = result.get("word_ids", [0] * len(ids))
        report["tokens"] = _make_token_rows(ids, map(reference.id_to_token, ids), result["offsets"], word_ids)
    return report


def _describe_origin(info: dict[str, Any]) -> str:
    return ", ".join(dict.fromkeys(info[key] for key in ("source", "source_file") if key in info))


def _make_token_rows(*columns: Iterable[Any]) -> list[dict[str, Any]]:
    return [
        dict(zip(("id", "token", "offsets", PRE_TOKEN_INDEX_KEY), row, strict=True))
        for row in zip(*columns, strict=True)
    ]


def _print_section(console: Console, title: str, rows: Iterable[Iterable[str | Text]]) -> None:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) if isinstance(cell, str) else cell for cell in row))
    for column in table.columns:
        column.overflow = "fold"
    console.print(title, style="bold")
    console.print(Padding(table, (0, 0, 0, 2), expand=False))


def _print_analysis(console: Console, report: dict[str, Any]) -> None:
    keys = {"source": "source", "directory": DIRECTORY_KEY, "fingerprint": "fingerprint"}
    _print_section(console, "Tokenizer", ((label, report[key]) for label, key in keys.items() if report.get(key)))
    _print_section(console, "Pipeline", ((step[JSON_PATH_KEY], step["description"]) for step in report["pipeline"]))
    applies_labels = {True: Text("yes", "green"), False: Text("no", "yellow")}
    optimizations = (
        (remark["topic"], applies_labels[remark[APPLIES_KEY]], remark["detail"]) for remark in report[OPTIMIZATIONS_KEY]
    )
    _print_section(console, "Optimizations", optimizations)
    sizes = sorted(report["tables"].items(), key=lambda item: -item[1])
    rows = [(name, size) for name, size in sizes if size >= _MIN_LISTED_TABLE_BYTES]
    rows += [("others", sum(size for _, size in sizes[len(rows) :])), ("total", sum(report["tables"].values()))]
    _print_section(console, "Tables", ((name, Text(decimal(size), justify="right")) for name, size in rows if size))
    for template in report.get("chat_templates", ()):
        _print_section(console, f"Chat template {template['name']!a}", _list_chat_template_rows(template))
    _print_section(console, "Notes", ([note] for note in report["notes"] or ["None."]))


def _list_chat_template_rows(template: dict[str, Any]) -> list[tuple[str, str]]:
    if template["refusal"]:
        return [("refused", template["refusal"])]
    return [
        ("variables", ", ".join(template["variables"])),
        ("control tokens", " ".join(template["control_tokens"]) or "The template contains none."),
        ("assistant mask", template["assistant_mask"]),
    ]


def _print_tokens(console: Console, text: str, tokens: list[dict[str, Any]]) -> None:
    spans = [
        [token["offsets"] for token in group] for _, group in groupby(tokens, lambda token: token[PRE_TOKEN_INDEX_KEY])
    ]
    rows = {
        "pre-tokens": _color_parts(text[group[0][0] : group[-1][1]] for group in spans),
        "tokens": _color_parts(token["token"] for token in tokens),
        "ids": _color_parts(str(token["id"]) for token in tokens),
    }
    console.print(f"Text (tokens with no template: {len(tokens)})", style="bold")
    for label, line in rows.items():
        console.print(Text(f"  {label:12}") + line, soft_wrap=True)


def _color_parts(parts: Iterable[str]) -> Text:
    """Adjacent parts get different colors, and a bar between them for terminals without color."""
    return Text("|").join(Text(escape_unprintable(part), color) for part, color in zip(parts, cycle(_COLORS)))
