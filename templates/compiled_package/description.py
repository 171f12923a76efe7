"""A Description is the JSON form of an overlay. The overlay embeds it, so that `derive` can edit and rewrite it."""

import json
from typing import Any, TypedDict

TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class AddedToken(TypedDict):
    """The fields of a tokenizer.json, and two derived ones."""

    id: int
    content: str
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    special: bool
    normalized_content: str
    """`content`, after the normalizer if `normalized` is set."""
    in_model: bool
    """Whether the model's own vocabulary has `content`."""


class TokenReference(TypedDict):
    """Names a token by its text, because `derive` can drop or renumber added tokens."""

    content: str | None
    """None for an id that has no token."""
    model_id: int | None
    """The id to use if no added token has that content."""


class Config(TypedDict):
    named_tokens: dict[str, TokenReference]
    """By role: "bos", "eos" and so on."""
    stop_tokens: list[TokenReference]
    model_max_length: int | None
    pads_left: bool
    default_special_is_text: bool
    """The default of the `special` option is "text"."""


class ChatTemplate(TypedDict):
    name: str
    source: str
    refusal: str | None
    """The error message for a template that cannot be rendered exactly, or None."""
    variables: list[str]
    """The names that the template reads from the request."""
    has_generation_blocks: bool
    literals: list[str]
    """The strings that the template can print."""
    code: str
    """The serialized program, in Base64."""


class Layout(TypedDict):
    """The declarations of engine/overlay_layout.h."""

    constants: dict[str, int]
    structs: dict[str, list[tuple[str, int]]]
    """The name and the size in 32-bit words of each field, in order."""


class Description(TypedDict):
    pipeline_hash: str
    """A hash of the normalizer, pre-tokenizer, model and decoder."""
    package_code: str
    """A hash of this package's Python files."""
    layout: Layout
    added_tokens: list[AddedToken]
    chat_templates: list[ChatTemplate]
    chat_variables: dict[str, str]
    """The special tokens that templates see in addition to the named ones, such as "image_token"."""
    user_defined_pieces: list[tuple[str, int]]
    """The text and id of each SentencePiece piece that is matched like a normalized added token."""
    special_piece_ids: list[int]
    """The SentencePiece pieces of type CONTROL."""
    control_piece_ids: list[int]
    """The user-defined SentencePiece pieces of the form <|...|>."""
    shadowed_tokens: list[tuple[str, int]]
    """The text and id of each vocabulary entry that a later entry with the same text shadows."""
    post_processor: dict[str, Any] | None
    """As in a tokenizer.json."""
    config: Config
    unknown_id: int | None
    id_count: int
    """The model's largest id plus one, without added tokens."""
    token_count: int
    """The size of the model's vocabulary, without added tokens."""
    info: dict[str, Any]


def read_description(tokenizer: Any) -> Description:
    description: Description = json.loads(tokenizer._description)
    return description


def list_added_tokens(description: Description) -> list[dict[str, Any]]:
    """Returns the added tokens as a tokenizer.json lists them."""
    tokens = map(dict[str, Any], description["added_tokens"])
    return [{key: token[key] for key in ("id", "content", *TOKEN_FLAGS)} for token in tokens]


def get_info(tokenizer: Any) -> dict[str, Any]:
    return read_description(tokenizer)["info"]


def get_added_tokens(tokenizer: Any) -> list[dict[str, Any]]:
    return list_added_tokens(read_description(tokenizer))


def get_chat_templates(tokenizer: Any) -> dict[str, str]:
    return {template["name"]: template["source"] for template in read_description(tokenizer)["chat_templates"]}


def get_chat_template(tokenizer: Any) -> str | None:
    return get_chat_templates(tokenizer).get("default")
