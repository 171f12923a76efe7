"""The `tokenizers.Encoding` objects of a `BatchEncoding`, emulated so that nothing is computed until it is read."""

import functools
import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import tokenizers

if TYPE_CHECKING:
    from tokc import api


class Padding(NamedTuple):
    length: int | None
    """None for the length of the longest row."""
    multiple: int
    side: str
    id: int
    token: str
    type_id: int

    def compute_width(self, max_row_length: int) -> int:
        length = max_row_length if self.length is None else self.length
        return length + -length % self.multiple


NO_PADDING = Padding(None, 1, "right", 0, "", 0)


@dataclass
class RowEncoder:
    """Computes the full encoding of one row of a batch. Pickles store its fields by name."""

    compiled: api.Tokenizer
    options: dict[str, Any]
    stride: int
    padding: Padding | None

    def encode_full(self, text: Any, pair: Any) -> api.Encoding:
        return self.compiled.encode_full(text, pair, stride=self.stride, **self.options)


class PaddedEncoding:
    """A view of an encoding after padding to `width`, which is 0 for no padding. Pickles store its slots by name.

    `_inner` is the unpadded encoding, and `_before` and `_after` are the numbers of pad tokens on each side. The first
    mutation replaces `_inner` with an equal `tokenizers.Encoding`, to which every mutation is then forwarded.
    """

    __slots__ = ("_after", "_before", "_inner", "_padding", "_width")

    def __init__(
        self, inner: api.Encoding | tokenizers.Encoding, padding: Padding | None = None, width: int = 0
    ) -> None:
        self._inner, self._padding, self._width = inner, padding or NO_PADDING, width
        pad_count = max(0, width - len(inner))
        self._before, self._after = (pad_count, 0) if self._padding.side == "left" else (0, pad_count)

    def __len__(self) -> int:
        return max(self._width, len(self._inner))

    def __repr__(self) -> str:
        attributes = "ids, type_ids, tokens, offsets, attention_mask, special_tokens_mask, overflowing"
        return f"Encoding(num_tokens={len(self)}, attributes=[{attributes}])"

    def _pad_values[T](self, values: list[T], pad_value: T) -> list[T]:
        if self._before:
            return [pad_value] * self._before + values
        return values + [pad_value] * self._after if self._after else values

    @property
    def _padding_sequence_id(self) -> int | None:
        """None, unless the encoding has no sequence ranges: then `tokenizers` assigns every position to sequence 0."""
        return self._inner.token_to_sequence(len(self._inner))

    @property
    def ids(self) -> list[int]:
        return self._pad_values(self._inner.ids, self._padding.id)

    @property
    def tokens(self) -> list[str]:
        return self._pad_values(self._inner.tokens, self._padding.token)

    @property
    def offsets(self) -> list[tuple[int, int]]:
        return self._pad_values(self._inner.offsets, (0, 0))

    @property
    def word_ids(self) -> list[int | None]:
        return self._pad_values(self._inner.word_ids, None)

    @property
    def words(self) -> list[int | None]:
        message = "Deprecated in 0.9.4: Encoding.words is deprecated, please use Encoding.word_ids instead."
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        return self.word_ids

    @property
    def type_ids(self) -> list[int]:
        return self._pad_values(self._inner.type_ids, self._padding.type_id)

    @property
    def attention_mask(self) -> list[int]:
        return self._pad_values(self._inner.attention_mask, 0)

    @property
    def special_tokens_mask(self) -> list[int]:
        return self._pad_values(self._inner.special_tokens_mask, 1)

    @property
    def sequence_ids(self) -> list[int | None]:
        return self._pad_values(self._inner.sequence_ids, self._padding_sequence_id)

    @property
    def n_sequences(self) -> int:
        return self._inner.n_sequences

    @property
    def overflowing(self) -> list[PaddedEncoding]:
        return [PaddedEncoding(window, self._padding, self._width) for window in self._inner.overflowing]

    def _is_padding(self, index: int) -> bool:
        return 0 <= index < self._before or len(self) - self._after <= index < len(self)

    def token_to_sequence(self, token_index: int) -> int | None:
        if self._is_padding(token_index) or token_index == len(self):
            return self._padding_sequence_id
        return self._inner.token_to_sequence(token_index - self._before)

    def token_to_word(self, token_index: int) -> int | None:
        return None if self._is_padding(token_index) else self._inner.token_to_word(token_index - self._before)

    def token_to_chars(self, token_index: int) -> tuple[int, int] | None:
        if self._is_padding(token_index):
            return None if self._padding_sequence_id is None else (0, 0)
        return self._inner.token_to_chars(token_index - self._before)

    def word_to_tokens(self, word_index: int, sequence_index: int = 0) -> tuple[int, int] | None:
        span = self._inner.word_to_tokens(word_index, sequence_index)
        return None if span is None else (span[0] + self._before, span[1] + self._before)

    def word_to_chars(self, word_index: int, sequence_index: int = 0) -> tuple[int, int] | None:
        return self._inner.word_to_chars(word_index, sequence_index)

    def char_to_token(self, char_pos: int, sequence_index: int = 0) -> int | None:
        token = self._inner.char_to_token(char_pos, sequence_index)
        return None if token is None else token + self._before

    def char_to_word(self, char_pos: int, sequence_index: int = 0) -> int | None:
        return self._inner.char_to_word(char_pos, sequence_index)

    def _get_reference_state(self) -> dict[str, Any]:
        """The JSON form of the equal `tokenizers.Encoding`."""
        ranges = {}
        if self._padding_sequence_id is None:
            sequence_ids = self.sequence_ids
            for sequence in range(self.n_sequences):
                start = sequence_ids.index(sequence) if sequence in sequence_ids else 0
                ranges[sequence] = {"start": start, "end": start + sequence_ids.count(sequence)}
        fields = ("ids", "type_ids", "tokens", "offsets", "special_tokens_mask", "attention_mask")
        return {field: getattr(self, field) for field in fields} | {
            "words": self.word_ids,
            "overflowing": [window._get_reference_state() for window in self.overflowing],
            "sequence_ranges": ranges,
        }

    def _convert_to_reference(self) -> tokenizers.Encoding:
        if not isinstance(self._inner, tokenizers.Encoding):
            reference = tokenizers.Encoding()
            reference.__setstate__(json.dumps(self._get_reference_state()).encode())
            self._inner, self._width, self._before, self._after = reference, 0, 0, 0
        return self._inner

    def pad(self, *args: Any, **kwargs: Any) -> None:
        self._convert_to_reference().pad(*args, **kwargs)

    def truncate(self, *args: Any, **kwargs: Any) -> None:
        self._convert_to_reference().truncate(*args, **kwargs)

    def set_sequence_id(self, sequence_id: int) -> None:
        self._convert_to_reference().set_sequence_id(sequence_id)

    @staticmethod
    def merge(encodings: Sequence[Any], growing_offsets: bool = True) -> tokenizers.Encoding:
        return tokenizers.Encoding.merge(_convert_argument(encodings), growing_offsets)


class LazyEncodings(Sequence[PaddedEncoding]):
    """The encodings of a batch. Most callers read only the ids, so a row is fully encoded when it is first used."""

    __slots__ = ("_pairs", "_row_encoder", "_rows", "_texts", "_width")

    def __init__(self, row_encoder: RowEncoder, texts: Sequence[Any], pairs: Sequence[Any] | None, width: int) -> None:
        self._row_encoder = row_encoder
        self._texts = texts
        self._pairs = pairs
        self._width = width
        self._rows: dict[int, PaddedEncoding] = {}

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self._texts))[index]
        if isinstance(row, range):
            return list(map(self.__getitem__, row))
        encoding = self._rows.get(row)
        if encoding is None:
            unpadded = self._row_encoder.encode_full(self._texts[row], self._pairs[row] if self._pairs else None)
            padding = self._row_encoder.padding
            encoding = self._rows[row] = PaddedEncoding(unpadded, padding, self._width if padding else 0)
        return encoding

    def __iter__(self) -> Iterator[PaddedEncoding]:
        return map(self.__getitem__, range(len(self)))

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Any]) -> list[Any]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        # Rows that were never mutated are encoded again from their texts.
        mutated = {row: value for row, value in self._rows.items() if isinstance(value._inner, tokenizers.Encoding)}
        return LazyEncodings, (self._row_encoder, self._texts, self._pairs, self._width), (None, {"_rows": mutated})


def _convert_argument(value: Any) -> Any:
    if isinstance(value, list | tuple | LazyEncodings):
        return list(map(_convert_argument, value))
    return value._convert_to_reference() if isinstance(value, PaddedEncoding) else value


def hook_reference_functions() -> None:
    """Make the functions of `tokenizers` that take its `Encoding`, which cannot be subclassed, accept this module's."""

    def convert_arguments(function: Any) -> Any:
        @functools.wraps(function)
        def call_with_converted_arguments(*args: Any, **kwargs: Any) -> Any:
            return function(
                *map(_convert_argument, args), **{name: _convert_argument(value) for name, value in kwargs.items()}
            )

        return call_with_converted_arguments

    library: Any = tokenizers
    library.Encoding.merge = staticmethod(convert_arguments(library.Encoding.merge))
    library.Tokenizer.post_process = convert_arguments(library.Tokenizer.post_process)
    library.processors.PostProcessor.process = convert_arguments(library.processors.PostProcessor.process)
