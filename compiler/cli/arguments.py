"""Arguments and options that several commands take."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tokc
from tokc.names import is_hub_name, normalize_name

if TYPE_CHECKING:
    from tokc.api import Tokenizer
    from tokc.source import Source

text_files_argument = click.argument(
    "files", metavar="[TEXT_FILE]...", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)


def apply_options[Command: Callable[..., Any]](
    command: Command, options: Sequence[Callable[[Command], Command]]
) -> Command:
    """Applies click's decorators so that `--help` lists them in the order of `options`."""
    for option in reversed(options):
        command = option(command)
    return command


def parse_name(name: str) -> str:
    """The normalized form of a NAME argument, which may be the hub name that the tokenizer was compiled from."""
    if is_hub_name(name):
        from tokc.manifest import resolve_hub_name

        return resolve_hub_name(name)
    try:
        return normalize_name(name)
    except ValueError as error:
        raise click.ClickException(str(error)) from error


def find_installed_directory(name: str) -> str | None:
    """The directory of the package that `tokc.load(name)` imports."""
    requested_name = parse_name(name)
    return next((directory for found_name, directory in tokc.installed() if found_name == requested_name), None)


def load_tokenizer(name: str) -> Tokenizer:
    """`tokc.load`, with a message in place of a traceback for a bad name or a module that cannot run here."""
    try:
        return tokc.load(parse_name(name))
    except ImportError as error:
        raise click.ClickException(str(error)) from error


def load_matching_source(tokenizer: Tokenizer, source: str, options: dict[str, Any]) -> Source:
    """Reads `source` with `options` or, if none is set, with the options that compiled `tokenizer`."""
    from tokc.compiler.frontend.loading import load_source

    if not any(value for key, value in options.items() if key != "chat_template"):
        options = {**tokenizer.info.get("options", {}), "chat_template": options.get("chat_template")}
        if source != tokenizer.info.get("source"):
            options.pop("revision", None)
            if not Path(source, options.get("subfolder", "")).is_dir():
                options.pop("subfolder", None)
    loaded = load_source(source, **options)
    if loaded.info.get("source_sha256") != tokenizer.info.get("source_sha256"):
        click.echo(f"Note: {tokenizer.name} was compiled from a file with other contents than {source}.", err=True)
    return loaded


def _parse_special_tokens(
    _ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]
) -> dict[str, int] | None:
    tokens: dict[str, int] = {}
    for value in values:
        token, _, digits = value.rpartition("=")
        if not (token and re.fullmatch("[0-9]{1,20}", digits)):
            raise click.BadParameter(f"{value!r} is not TOKEN=ID, as in '<|endoftext|>=100257'")
        if tokens.setdefault(token, int(digits)) != int(digits):
            raise click.BadParameter(f"{token!r} has two ids")
    return tokens or None


def add_source_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds the options that control how SOURCE is read. The command receives them as `load_source`'s keywords."""
    options = [
        click.option("--revision", metavar="REF", help="The branch, tag or commit of a hub model."),
        click.option("--subfolder", metavar="PATH", help="The model's subdirectory that contains the tokenizer."),
        click.option("--pattern", metavar="REGEX", help="For a rank file: tiktoken's regex, or an encoding's name."),
        click.option(
            "--special-token",
            "special_tokens",
            metavar="TOKEN=ID",
            multiple=True,
            callback=_parse_special_tokens,
            help="For a rank file: a special token. May be repeated.",
        ),
        click.option("--add-bos", is_flag=True, help="For a .model or tekken.json: begin each text with BOS."),
        click.option("--add-eos", is_flag=True, help="For a .model or tekken.json: end each text with EOS."),
        click.option("--transformers", is_flag=True, help="Read the pipeline that transformers' AutoTokenizer builds."),
        click.option(
            "--chat-template",
            metavar="FILE",
            help="A Jinja file or .json configuration to use instead of the model's chat template.",
        ),
    ]
    return apply_options(command, options)
