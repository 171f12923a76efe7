"""The interface of a compiled tokenizer. Each compiled package carries a copy."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, Unpack, final, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Text = str | bytes
type Ids = Sequence[int] | NDArray[np.integer[Any]]
type Special = Literal["match", "text", "error", "unmatched"]
type Side = Literal["right", "left"]

class ArrowArray(Protocol):
    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]: ...

class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...

type Texts = Iterable[Text] | ArrowArray | ArrowStream

class Options(TypedDict, total=False):
    add_special_tokens: bool
    special: Special
    max_length: int | None
    truncation: Literal["longest_first", "only_first", "only_second"]
    truncation_side: Side
    pretokenized: bool
    threads: int | None

class AddedToken(TypedDict, total=False):
    id: int
    content: str
    special: bool
    normalized: bool
    single_word: bool
    lstrip: bool
    rstrip: bool

class Chunk(NamedTuple):
    text: Text
    start: int
    end: int

@final
class Encoding:
    """One encoded text or pair. Each field is computed when it is read."""

    @property
    def ids(self) -> list[int]: ...
    @property
    def tokens(self) -> list[str]: ...
    @property
    def offsets(self) -> list[tuple[int, int]]: ...
    @property
    def word_ids(self) -> list[int | None]: ...
    @property
    def type_ids(self) -> list[int]: ...
    @property
    def attention_mask(self) -> list[int]: ...
    @property
    def special_tokens_mask(self) -> list[int]: ...
    @property
    def sequence_ids(self) -> list[int | None]: ...
    @property
    def n_sequences(self) -> int: ...
    @property
    def overflowing(self) -> list[Encoding]: ...
    def __len__(self) -> int: ...
    def token_to_sequence(self, token_index: int) -> int | None: ...
    def token_to_word(self, token_index: int) -> int | None: ...
    def token_to_chars(self, token_index: int) -> tuple[int, int] | None: ...
    def word_to_tokens(self, word_index: int, sequence_index: int = 0) -> tuple[int, int] | None: ...
    def word_to_chars(self, word_index: int, sequence_index: int = 0) -> tuple[int, int] | None: ...
    def char_to_token(self, char_pos: int, sequence_index: int = 0) -> int | None: ...
    def char_to_word(self, char_pos: int, sequence_index: int = 0) -> int | None: ...

@final
class Batch:
    """Rows of ids, stored contiguously: row `k` is `ids[bounds[k]:bounds[k + 1]]`."""

    @property
    def ids(self) -> NDArray[np.uint32]: ...
    @property
    def bounds(self) -> NDArray[np.int64]: ...
    def tolist(self) -> list[list[int]]: ...
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, row: int) -> list[int]: ...
    @overload
    def __getitem__(self, row: slice) -> list[list[int]]: ...
    def __iter__(self) -> Iterator[list[int]]: ...
    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]: ...

@final
class DecodeStream:
    """Turns ids into text as they arrive."""

    @property
    def stopped(self) -> bool: ...
    @property
    def stop_string(self) -> str | None: ...
    def step(self, id: int | Ids, /) -> str: ...
    def finish(self) -> str: ...

@final
class ChatEncoding:
    @property
    def ids(self) -> list[int]: ...
    @property
    def assistant_mask(self) -> list[int]: ...
    @property
    def message_spans(self) -> list[tuple[int, int] | None]: ...
    @property
    def ids_buffer(self) -> memoryview: ...
    @property
    def assistant_mask_buffer(self) -> memoryview: ...
    def __len__(self) -> int: ...

@final
class Tokenizer:
    """A compiled tokenizer. It has no mutable settings, so any number of threads may share it."""

    @property
    def name(self) -> str: ...
    @property
    def vocab_size(self) -> int: ...
    @property
    def max_token_id(self) -> int: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def isa(self) -> str: ...
    @property
    def isas(self) -> tuple[str, ...]: ...
    @property
    def cache_bytes(self) -> int: ...
    @property
    def folder(self) -> str: ...
    @property
    def info(self) -> dict[str, Any]: ...
    @property
    def added_tokens(self) -> list[AddedToken]: ...
    @property
    def bos_token(self) -> str | None: ...
    @property
    def bos_token_id(self) -> int | None: ...
    @property
    def eos_token(self) -> str | None: ...
    @property
    def eos_token_id(self) -> int | None: ...
    @property
    def pad_token(self) -> str | None: ...
    @property
    def pad_token_id(self) -> int | None: ...
    @property
    def unk_token(self) -> str | None: ...
    @property
    def unk_token_id(self) -> int | None: ...
    @property
    def sep_token(self) -> str | None: ...
    @property
    def sep_token_id(self) -> int | None: ...
    @property
    def cls_token(self) -> str | None: ...
    @property
    def cls_token_id(self) -> int | None: ...
    @property
    def mask_token(self) -> str | None: ...
    @property
    def mask_token_id(self) -> int | None: ...
    @property
    def stop_token_ids(self) -> frozenset[int]: ...
    @property
    def model_max_length(self) -> int | None: ...
    @property
    def padding_side(self) -> Side: ...
    def encode(
        self, text: Text | Sequence[Text], pair: Text | Sequence[Text] | None = None, **options: Unpack[Options]
    ) -> list[int]: ...
    def encode_array(
        self, text: Text | Sequence[Text], pair: Text | Sequence[Text] | None = None, **options: Unpack[Options]
    ) -> NDArray[np.uint32]: ...
    def count(
        self, text: Text | Sequence[Text], pair: Text | Sequence[Text] | None = None, **options: Unpack[Options]
    ) -> int: ...
    def encode_full(
        self,
        text: Text | Sequence[Text],
        pair: Text | Sequence[Text] | None = None,
        *,
        stride: int = 0,
        **options: Unpack[Options],
    ) -> Encoding: ...
    def encode_batch(self, texts: Texts | Text, pairs: Texts | None = None, **options: Unpack[Options]) -> Batch: ...
    def encode_padded(
        self,
        texts: Texts | Text,
        pairs: Texts | None = None,
        *,
        pad_id: int | None = None,
        pad_to: int | None = None,
        pad_multiple: int | None = None,
        pad_side: Side | None = None,
        pad_type_id: int = 0,
        type_ids: bool | None = None,
        dtype: DTypeLike = "int64",
        **options: Unpack[Options],
    ) -> dict[str, NDArray[Any]]: ...
    def encode_segments(self, segments: Iterable[tuple[Text, bool]], **options: Unpack[Options]) -> list[int]: ...
    def render_chat(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        documents: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        *,
        special: Literal["text", "error", "match"] = "text",
        threads: int | None = None,
        max_length: int | None = None,
        cache_salt: str | None = None,
        chat_template: str | None = None,
        **template_variables: Any,
    ) -> str: ...
    def encode_chat(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        documents: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        *,
        special: Literal["text", "error", "match"] = "text",
        threads: int | None = None,
        max_length: int | None = None,
        cache_salt: str | None = None,
        chat_template: str | None = None,
        **template_variables: Any,
    ) -> list[int]: ...
    def encode_chat_full(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        documents: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        *,
        special: Literal["text", "error", "match"] = "text",
        threads: int | None = None,
        max_length: int | None = None,
        cache_salt: str | None = None,
        chat_template: str | None = None,
        **template_variables: Any,
    ) -> ChatEncoding: ...
    def count_chat(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        documents: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        *,
        special: Literal["text", "error", "match"] = "text",
        threads: int | None = None,
        max_length: int | None = None,
        cache_salt: str | None = None,
        chat_template: str | None = None,
        **template_variables: Any,
    ) -> int: ...
    @property
    def chat_template(self) -> str | None: ...
    @property
    def chat_templates(self) -> dict[str, str]: ...
    def chunk(
        self,
        text: Text,
        max_tokens: int,
        overlap: int = 0,
        *,
        separators: Iterable[str | re.Pattern[str]] | None = None,
        add_special_tokens: bool = True,
        special: Special | None = None,
    ) -> list[Chunk]: ...
    def normalize(self, text: Text) -> str: ...
    def decode(self, ids: Ids, skip_special_tokens: bool = True) -> str: ...
    def decode_bytes(self, ids: Ids, skip_special_tokens: bool = True) -> bytes: ...
    def decode_batch(self, rows: Iterable[Ids], skip_special_tokens: bool = True) -> list[str]: ...
    def decode_stream(
        self, prompt: Ids = (), skip_special_tokens: bool = True, *, stop: str | Iterable[str] | None = ()
    ) -> DecodeStream: ...
    def id_to_bytes(self, id: int, skip_special_tokens: bool = True) -> bytes: ...
    def get_vocab_bytes(self, skip_special_tokens: bool = True) -> list[bytes]: ...
    def token_to_id(self, token: str) -> int | None: ...
    def id_to_token(self, id: int) -> str | None: ...
    def get_vocab(self, with_added_tokens: bool = True) -> dict[str, int]: ...
    def num_special_tokens_to_add(self, pair: bool = False) -> int: ...
    def derive(
        self,
        *,
        added_tokens: Iterable[str | AddedToken] = (),
        keep_added_tokens: bool = True,
        template: str | tuple[str, str] | Mapping[str, Any] | None = ...,
        chat_template: str | Mapping[str, str] | None = ...,
        cache_bytes: int = ...,
        isa: str = ...,
    ) -> Tokenizer: ...
