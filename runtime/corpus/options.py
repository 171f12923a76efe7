"""The options that determine a job's output."""

from dataclasses import dataclass
from typing import Literal, get_args

from tokc.corpus.errors import CorpusError

type InputFormat = Literal["jsonl", "parquet", "text"]
type OutputFormat = Literal["megatron", "npy", "parquet"]
type SpecialPolicy = Literal["text", "match", "error"]
type TooLongPolicy = Literal["split", "truncate", "skip", "error"]

MAX_PACK_LENGTH = 1 << 24


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `encode` and `count` that the manifest records. The field names are its keys."""

    format: OutputFormat = "megatron"
    input_format: InputFormat | None = None
    field: str = "text"
    lines: bool = False
    add_special_tokens: bool = True
    special: SpecialPolicy = "text"
    separator: int | None = None
    skip_bad: bool = False
    shard_size: int = 512 << 20
    chat: bool = False
    pack: int | None = None
    too_long_policy: TooLongPolicy | None = None

    def __post_init__(self) -> None:
        for name, choices in (
            ("format", get_args(OutputFormat.__value__)),
            ("input_format", (None, *get_args(InputFormat.__value__))),
            ("special", get_args(SpecialPolicy.__value__)),
            ("too_long_policy", (None, *get_args(TooLongPolicy.__value__))),
        ):
            if getattr(self, name) not in choices:
                raise CorpusError(f"{name} is {getattr(self, name)!r}, and must be one of {choices}")
        if self.shard_size < 1:
            raise CorpusError(f"shard_size is {self.shard_size}, and must be positive")
        if self.pack is not None and not (type(self.pack) is int and 1 <= self.pack <= MAX_PACK_LENGTH):
            raise CorpusError(f"pack is {self.pack!r}, and must be a row length from 1 to {MAX_PACK_LENGTH:,} tokens")
        if self.too_long_policy and self.pack is None:
            raise CorpusError("--too-long needs --pack, which sets the maximum length")
        if self.chat and (self.lines or self.input_format == "text"):
            raise CorpusError("--chat reads JSON Lines or Parquet, and cannot be combined with --lines or text input")
        if self.chat and not self.add_special_tokens:
            raise CorpusError("--chat cannot be combined with --no-template: the chat template adds the special tokens")
