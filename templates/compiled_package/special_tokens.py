"""Decides which tokens are control tokens, and resolves the tokens that the model's configuration names."""

from collections.abc import Iterable
from typing import Any

from .description import AddedToken, ChatTemplate, Description, TokenReference, read_description


def has_control_token_syntax(content: str) -> bool:
    """Whether `content` is <|...|>, with ASCII or full-width bars. Files often do not flag these as special."""
    return len(content) > 4 and (content[:2], content[-2:]) in (("<|", "|>"), ("<｜", "｜>"))


def find_control_ids(description: Description) -> tuple[set[int], set[int]]:
    """Returns the ids of the control tokens, and the subset that are control tokens only as markup tokens."""
    added_tokens = description["added_tokens"]
    contents = [token["content"] for token in added_tokens] + [
        content for content, _ in description["user_defined_pieces"]
    ]
    markup = find_markup_tokens(description["chat_templates"], contents)
    special_ids = {
        token["id"] for token in added_tokens if token["special"] or has_control_token_syntax(token["content"])
    }
    special_ids.update(description["control_piece_ids"])
    markup_ids = {token["id"] for token in added_tokens if token["content"] in markup}
    markup_ids.update(token_id for content, token_id in description["user_defined_pieces"] if content in markup)
    return special_ids | markup_ids, markup_ids - special_ids


def list_markup_ids(tokenizer: Any) -> list[int]:
    """These depend on the chat templates, which the fingerprint omits, and they change the ids of untrusted text."""
    return sorted(find_control_ids(read_description(tokenizer))[1])


def resolve_named_tokens(description: Description) -> dict[str, tuple[str | None, int | None]]:
    """Returns the content and the id of each role's token. The id is None if the vocabulary lacks the token."""
    added_tokens = description["added_tokens"]
    added_ids = _map_contents_to_ids(added_tokens)
    named_tokens = {
        role: (reference["content"], _resolve_id(reference, added_ids))
        for role, reference in description["config"]["named_tokens"].items()
    }
    if named_tokens.get("pad", (None, None))[1] is None and (
        pad := next(filter(_has_pad_token_name, added_tokens), None)
    ):
        named_tokens["pad"] = pad["content"], pad["id"]
    return named_tokens


def resolve_stop_ids(description: Description) -> list[int]:
    added_ids = _map_contents_to_ids(description["added_tokens"])
    stop_ids = {_resolve_id(reference, added_ids) for reference in description["config"]["stop_tokens"]}
    return sorted(token_id for token_id in stop_ids if token_id is not None)


def find_markup_tokens(templates: Iterable[ChatTemplate], contents: Iterable[str]) -> set[str]:
    """Returns the tokens of `contents` that occur in a template's literals and have both letters and punctuation.

    Any other added token in a template, such as a run of spaces, a plain word or "```", is ordinary vocabulary.
    """
    text = "\0".join(literal for template in templates for literal in template["literals"])
    return {
        content
        for content in contents
        if content in text
        and any(map(str.isalpha, content))
        and not all(char.isalnum() or char.isspace() for char in content)
    }


def _map_contents_to_ids(added_tokens: list[AddedToken]) -> dict[str | None, int]:
    return {token["content"]: token["id"] for token in added_tokens}


def _resolve_id(reference: TokenReference, added_ids: dict[str | None, int]) -> int | None:
    return added_ids.get(reference["content"], reference["model_id"])


def _has_pad_token_name(token: AddedToken) -> bool:
    return token["special"] and token["content"].strip("<|[]>").lower() in ("pad", "padding")
