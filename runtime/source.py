"""A tokenizer as its reference library loads it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from tokenizers import Tokenizer


type TokenRole = Literal["bos", "eos", "pad", "unk", "sep", "cls", "mask"]
TOKEN_ROLES: tuple[TokenRole, ...] = get_args(TokenRole.__value__)


@dataclass(frozen=True)
class ModelConfig:
    """The settings from a model's configuration files. None of them changes the fingerprint."""

    named_tokens: dict[TokenRole, str] = field(default_factory=dict)
    stop_token_ids: tuple[int, ...] = ()
    """The ids that end generation. The compiler adds that of the "eos" token."""
    pad_token_id: int | None = None
    """Applies if `named_tokens` has no "pad"."""
    padding_side: Literal["right", "left"] = "right"
    model_max_length: int | None = None
    default_special: Literal["match", "text"] = "match"
    """The default of the `special` option, which is what the source's reference does."""
    chat_templates: dict[str, str] = field(default_factory=dict)
    """The Jinja source of each chat template, by name. A model with one template names it "default"."""
    chat_variables: dict[str, str] = field(default_factory=dict)
    """The model's own special tokens, such as "image_token", which its chat templates can read."""


@dataclass(frozen=True)
class Source:
    """The input of the compiler. Every format but SentencePiece's is already lowered to a 0.23 `tokenizer.json`."""

    format: Literal["tokenizers", "sentencepiece"]
    data: bytes
    """UTF-8 JSON with no byte-order mark, or a serialized ModelProto."""
    add_bos: bool = False
    add_eos: bool = False
    info: dict[str, Any] = field(default_factory=dict)
    """JSON values to record in the module: `Tokenizer.info` returns them."""
    scores: bytes = b""
    """The `read_scores` of a live Unigram tokenizer, which replace what the reference parses from `data`."""
    config: ModelConfig = field(default_factory=ModelConfig)
    notes: tuple[str, ...] = ()
    """The assumptions and changes that loading made, for `tokc compile` and `tokc explain` to show."""

    def load_tokenizer(self) -> Tokenizer:
        """The reference, for the format "tokenizers"."""
        from tokenizers import Tokenizer

        from tokc.unigram_scores import restore_scores

        tokenizer: Tokenizer = Tokenizer.from_buffer(self.data)
        restore_scores(tokenizer, self.scores)
        return tokenizer

    def remove_default_name(self) -> Source:
        """The name of the source's directory is omitted, so that a build does not depend on its location."""
        return replace(self, info={key: value for key, value in self.info.items() if key != "default_name"})
