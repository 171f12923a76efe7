"""Applies a model's configuration to the added tokens of its tokenizer file, as transformers does."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from tokenizers import AddedToken

from tokc.compiler.errors import CompileError, wrap_reference_errors
from tokc.compiler.frontend.components import Json
from tokc.compiler.frontend.loading.locate import Location
from tokc.compiler.frontend.loading.model_config import ModelSettings, build_model_config, parse_token
from tokc.compiler.limits import check_token_lengths
from tokc.source import Source
from tokc.templates.compiled_package.description import TOKEN_FLAGS
from tokc.unigram_scores import read_scores


def read_added_tokens(document: Json) -> dict[str, Json]:
    """The added tokens of a tokenizer.json, by content. Malformed entries are left for the reference to report."""
    entries = document.get("added_tokens")
    tokens = (parse_token(entry, is_special=False) for entry in (entries if isinstance(entries, list) else ()))
    return {token["content"]: token for token in tokens if token}


def read_model_tokens(document: Json) -> set[str]:
    """The tokens in the model's own vocabulary."""
    vocab = document["model"].get("vocab")
    if isinstance(vocab, list):
        return {entry[0] for entry in vocab if isinstance(entry, list) and entry and isinstance(entry[0], str)}
    return set(vocab if isinstance(vocab, dict) else ())


def apply_model_settings(
    source: Source, document: Json, settings: ModelSettings, location: Location, *, is_self_contained: bool = True
) -> Source:
    """`source` with the model's configuration and added tokens. `document` is the parsed `source.data`.

    The data is unchanged unless the configuration adds a token or changes a flag. A vocabulary or rank file is not
    self-contained: it lists no added tokens, and cannot be compiled without its configuration.
    """
    file_tokens = read_added_tokens(document)
    vocabulary = read_model_tokens(document) | file_tokens.keys()
    declared_ids = {token["content"]: token_id for token_id, token in sorted(settings.declared_tokens.items())}
    config = build_model_config(settings, vocabulary | declared_ids.keys(), document.get("padding"))
    source = replace(source, config=config)
    tokens = _resolve_tokens(settings, file_tokens, vocabulary)
    changes = {content: token for content, token in tokens.items() if token != file_tokens.get(content)}
    if not changes:
        return source

    check_token_lengths(changes, "tokenizer_config.json")
    with wrap_reference_errors(f"{location.label}: tokenizers cannot load this file with its configuration"):
        tokenizer = source.load_tokenizer()
        tokenizer.add_tokens([AddedToken(**token) for token in changes.values()])
        # A new token is accepted only if it gets the id that the configuration declares for it.
        new_contents = [content for content in changes if content not in vocabulary]
        if missing := [
            content for content in new_contents if tokenizer.token_to_id(content) != declared_ids.get(content)
        ]:
            raise_missing_tokens(missing, settings, location, is_self_contained=is_self_contained)
        source = replace(source, data=tokenizer.to_str().encode(), scores=read_scores(tokenizer))
    notes = _describe_changes(changes, file_tokens, location.path.name) if is_self_contained else ()
    return replace(source, notes=(*source.notes, *notes))


def _resolve_tokens(settings: ModelSettings, file_tokens: dict[str, Json], vocabulary: set[str]) -> dict[str, Json]:
    """The added tokens that transformers has after loading, by content, in the order in which it adds them."""
    tokens = {token["content"]: token for _, token in sorted(settings.declared_tokens.items())}
    if settings.is_legacy:
        tokens |= file_tokens
    named_tokens = list(settings.get_named_tokens(vocabulary | tokens.keys()).values())
    for token in named_tokens:
        if token["content"] in tokens:
            tokens[token["content"]] = tokens[token["content"]] | {"special": True}
    for token in [*named_tokens, *settings.get_extra_special_tokens()]:
        if token["content"] not in file_tokens:
            tokens.setdefault(token["content"], token)
    return tokens


def _describe_changes(changes: dict[str, Json], file_tokens: dict[str, Json], file_name: str) -> list[str]:
    contents_by_change: dict[str, list[str]] = {}
    for content, token in changes.items():
        if content in file_tokens:
            flags = [f"{flag}={token[flag]}" for flag in TOKEN_FLAGS if token[flag] != file_tokens[content][flag]]
            change = f"tokenizer_config.json disagrees with {file_name}, and sets {', '.join(flags)} on"
        else:
            change = f"The model's configuration has added tokens that {file_name} does not list:"
        contents_by_change.setdefault(change, []).append(content)
    return [
        f"{change} {_format_token_list(contents)}. The module follows the configuration, as transformers does."
        for change, contents in contents_by_change.items()
    ]


def raise_missing_tokens(
    contents: Sequence[str], settings: ModelSettings, location: Location, *, is_self_contained: bool = True
) -> NoReturn:
    file_hint = suggest_compiling_without_config(location) if is_self_contained else ""
    raise CompileError(
        f"{location.label} does not have these tokens at the ids that the model's configuration needs: "
        f"{_format_token_list(contents)}.{settings.suggest_transformers()}{file_hint}"
    )


def suggest_compiling_without_config(location: Location) -> str:
    """A sentence with the command that compiles the file and ignores the configuration."""
    command = shlex.join(["tokc", "compile", str(location.path)])
    return f" To compile the file alone, with its own ids, run `{command}`."


def _format_token_list(contents: Sequence[str]) -> str:
    listed = ", ".join(f"{content!r:.100}" for content in contents[:3])
    return listed + (f" and {len(contents) - 3} more" if len(contents) > 3 else "")
