"""`Tokenizer.derive`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .chat.templates import read_chat_templates
from .description import TOKEN_FLAGS, AddedToken, Description, read_description
from .overlay import write_overlay
from .post_processor import FIRST_SEQUENCE, list_template_items, parse_templates


def derive(
    tokenizer: Any,
    *,
    added_tokens: Iterable[str | Mapping[str, Any]] = (),
    keep_added_tokens: bool = True,
    template: Any = ...,
    chat_template: Any = ...,
    cache_bytes: int | None = None,
    isa: str | None = None,
) -> Any:
    if isinstance(added_tokens, str | Mapping):
        raise TypeError("added_tokens must be an iterable of tokens; put a single token in a list")
    new_tokens = [*map(_read_token_fields, added_tokens)]
    description = None
    if new_tokens or not keep_added_tokens or template is not ...:
        description = read_description(tokenizer)
        reserved_ids = _find_template_ids(description, template)
        description["added_tokens"] = _merge_tokens(tokenizer, description, new_tokens, keep_added_tokens, reserved_ids)
        if template is not ...:
            description["post_processor"] = _read_template(tokenizer, template, description["added_tokens"])
    if chat_template is not ...:
        description = description or read_description(tokenizer)
        description["chat_templates"] = read_chat_templates(chat_template)
    return create_derived_tokenizer(tokenizer, description, cache_bytes, isa)


def create_derived_tokenizer(
    tokenizer: Any, description: Description | None, cache_bytes: int | None = None, isa: str | None = None
) -> Any:
    """Returns a tokenizer on the same tables. An argument of None keeps that setting."""
    with _report_malformed_template():
        overlay = None if description is None else write_overlay(description)
    return tokenizer._create_derived(
        overlay, isa or tokenizer.isa, tokenizer.cache_bytes if cache_bytes is None else cache_bytes
    )


def make_added_token(tokenizer: Any, fields: Mapping[str, Any], token_id: int) -> AddedToken:
    """`fields` has the content and every flag."""
    content = fields["content"]
    return AddedToken(
        id=token_id,
        content=content,
        single_word=fields["single_word"],
        lstrip=fields["lstrip"],
        rstrip=fields["rstrip"],
        normalized=fields["normalized"],
        special=fields["special"],
        normalized_content=tokenizer.normalize(content) if fields["normalized"] else content,
        in_model=tokenizer._find_model_id(content) is not None,
    )


@contextmanager
def _report_malformed_template() -> Iterator[None]:
    """A post-processor is the only part of a description that comes from the caller unvalidated."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"template is not a valid post_processor: {error!r}") from None


def _read_token_fields(token: str | Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content, and only the flags that the caller passed."""
    fields = {"content": token} if isinstance(token, str) else token
    if not isinstance(fields, Mapping) or not isinstance(fields.get("content"), str):
        raise TypeError(f"an added token is a str, or a dict with a str as its 'content', not {token!r}")
    if unknown_keys := fields.keys() - {"id", "content", *TOKEN_FLAGS}:
        raise ValueError(f"an added token has no field {min(unknown_keys)!r}")
    flags = {key: fields[key] for key in TOKEN_FLAGS if key in fields}
    for key, value in flags.items():
        if isinstance(value, str):  # "false" would count as true.
            raise TypeError(f"added token {fields['content']!r}: {key} must be True or False, not {value!r}")
    return {"content": fields["content"]} | {key: bool(value) for key, value in flags.items()}


def _complete_flags(fields: dict[str, Any], existing: Mapping[str, Any]) -> dict[str, Any]:
    """An omitted flag keeps the value that it has in `existing`, the token's current entry, if there is one."""
    flags = {key: existing.get(key, key == "normalized") for key in TOKEN_FLAGS}
    if fields.get("special") and not flags["special"]:
        flags["normalized"] = False  # The reference's default for a special token.
    return flags | fields


def _find_template_ids(description: Description, template: Any) -> dict[int, str]:
    """Returns the ids past the model's vocabulary that the resulting template emits, with the content of each.

    A template string needs none: it is resolved after the ids are assigned. In a new post-processor only the ids of
    existing tokens are reserved, since its other ids refer to the tokens that are being added.
    """
    keeps_template = template is ...
    if not keeps_template and not isinstance(template, Mapping):
        return {}
    processor = description["post_processor"] if keeps_template else template
    with _report_malformed_template():
        items = [
            item
            for pair in (False, True)
            for item in list_template_items(processor, pair=pair, add_special_tokens=True)
        ]
    contents = {token["id"]: token["content"] for token in description["added_tokens"]}
    return {
        item.id: contents.get(item.id, item.token)
        for item in items
        if description["token_count"] <= item.id < FIRST_SEQUENCE
        and (keeps_template or contents.get(item.id) == item.token)
    }


def _merge_tokens(
    tokenizer: Any,
    description: Description,
    new_tokens: list[dict[str, Any]],
    keep_added_tokens: bool,
    reserved_ids: dict[int, str],
) -> list[AddedToken]:
    """As in the reference, an existing token keeps its id. New tokens get consecutive ids, except `reserved_ids`."""
    previous = {token["content"]: token for token in description["added_tokens"]}
    tokens = dict(previous) if keep_added_tokens else {}
    reserved_by_content = {content: token_id for token_id, content in reserved_ids.items()}
    special_piece_ids = set(description["special_piece_ids"])
    max_id = description["layout"]["constants"]["MAX_ID"]
    next_id = max([description["token_count"], *(token["id"] + 1 for token in tokens.values())])
    for fields in new_tokens:
        if not (content := fields["content"]):
            continue
        token_id = tokens[content]["id"] if content in tokens else tokenizer._find_model_id(content)
        if token_id is None:
            token_id = reserved_by_content.get(content)
        if token_id is None:
            while next_id in reserved_ids:
                next_id += 1
            token_id, next_id = next_id, next_id + 1
        if token_id > max_id:
            raise ValueError(f"added token {content!r}: id {token_id:,} exceeds the limit of {max_id:,}")
        piece_flags = {"special": True, "normalized": False} if token_id in special_piece_ids else {}
        existing = tokens.get(content) or previous.get(content) or piece_flags
        tokens[content] = make_added_token(tokenizer, _complete_flags(fields, existing), token_id)
    return sorted(tokens.values(), key=lambda token: token["id"])


def _read_template(tokenizer: Any, template: Any, added_tokens: list[AddedToken]) -> dict[str, Any] | None:
    if template is None or isinstance(template, Mapping):
        return dict(template) if template else None
    match (template, "$A $B:1") if isinstance(template, str) else template:
        case [str(single), str(pair)]:
            ids = {token["content"]: token["id"] for token in added_tokens}
            return parse_templates(single, pair, lambda token: ids.get(token, tokenizer._find_model_id(token)))
    raise TypeError(f"template must be a str, a (single, pair) of them, a mapping or None, not {template!r}")
