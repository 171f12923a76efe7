"""The options of a transformers call, translated once into calls on the compiled tokenizer."""

import functools
import os
import sys
from collections.abc import Callable
from numbers import Integral
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from transformers.tokenization_utils_base import BatchEncoding, TruncationStrategy
from transformers.utils.generic import PaddingStrategy
from transformers.utils.import_utils import is_torch_available

from tokc.hf.encodings import LazyEncodings, PaddedEncoding, Padding, RowEncoder
from tokc.hf.inputs import Rows, parse_rows

if TYPE_CHECKING:
    from tokc import api

# What the compiled module raises for invalid input. The call is then repeated on transformers, to raise its error.
INPUT_ERRORS = (TypeError, ValueError, OverflowError)
SIDES = ("left", "right")
# The values of TOKENIZERS_PARALLELISM that tokenizers reads as "no".
PARALLELISM_OFF_VALUES = frozenset({"", "off", "false", "f", "no", "n", "0"})
COLUMN_READERS: dict[str, Any] = {
    "input_ids": attrgetter("ids"),
    "token_type_ids": attrgetter("type_ids"),
    "attention_mask": attrgetter("attention_mask"),
    "special_tokens_mask": attrgetter("special_tokens_mask"),
    "offset_mapping": attrgetter("offsets"),
    "length": len,
}


class UnsupportedOptionsError(Exception):
    """The options are invalid or degenerate, so transformers must handle the call."""


def _require_uint32(value: Any) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**32:
        raise UnsupportedOptionsError
    return int(value)


def _require_choice(value: Any, choices: tuple[Any, ...]) -> Any:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise UnsupportedOptionsError
    return value


def _read_thread_count() -> int | None:
    return 1 if os.environ.get("TOKENIZERS_PARALLELISM", "true").lower() in PARALLELISM_OFF_VALUES else None


def _make_batch_encoding(data: dict[str, Any], encodings: Any, n_sequences: int) -> Any:
    """`BatchEncoding(data, encodings)`, whose constructor takes longer than encoding a short text."""
    result = object.__new__(BatchEncoding)
    result.data = data
    result._encodings = encodings
    result._n_sequences = n_sequences
    return result


class PreparedCall:
    """The options of `TokenizersBackend._encode_plus`, validated once. It is immutable, so threads can share it."""

    def __init__(
        self,
        tokenizer: Any,
        compiled: api.Tokenizer,
        /,
        add_special_tokens: bool = True,
        padding_strategy: PaddingStrategy = PaddingStrategy.DO_NOT_PAD,
        truncation_strategy: TruncationStrategy = TruncationStrategy.DO_NOT_TRUNCATE,
        max_length: int | None = None,
        stride: int = 0,
        is_split_into_words: bool = False,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_tensors: str | None = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_overflowing_tokens: bool = False,
        return_special_tokens_mask: bool = False,
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        verbose: bool = True,
        split_special_tokens: bool | None = None,
        sanitize_control_tokens: bool = False,
        **ignored: object,
    ) -> None:
        if sanitize_control_tokens:
            raise UnsupportedOptionsError
        self.compiled = compiled
        self.pretokenized = _require_choice(is_split_into_words, (True, False))
        self.tensor_type = return_tensors
        self.returns_overflow = bool(return_overflowing_tokens)

        # The keywords for the compiled tokenizer. Defaults are omitted, because parsing each keyword costs time.
        self.options: dict[str, Any] = {}
        if self.pretokenized:
            self.options["pretokenized"] = True
        if not _require_choice(add_special_tokens, (True, False)):
            self.options["add_special_tokens"] = False
        if split_special_tokens is None:
            split_special_tokens = tokenizer.split_special_tokens
        if _require_choice(split_special_tokens, (True, False)):
            self.options["special"] = "unmatched"

        row_stride = 0
        if _require_choice(truncation_strategy, tuple(TruncationStrategy)) != TruncationStrategy.DO_NOT_TRUNCATE:
            row_stride, limit = _require_uint32(stride), _require_uint32(max_length)
            single_template_length = compiled.num_special_tokens_to_add(False)
            pair_template_length = compiled.num_special_tokens_to_add(True)
            # If the template fills `max_length`, tokenizers may return a longer row, but a compiled module raises.
            if (
                limit <= max(single_template_length, pair_template_length + 1)
                or row_stride > limit - single_template_length
            ):
                raise UnsupportedOptionsError
            self.options["max_length"] = limit
            if truncation_strategy != TruncationStrategy.LONGEST_FIRST:
                self.options["truncation"] = truncation_strategy.value
            if _require_choice(tokenizer.truncation_side, SIDES) == "left":
                self.options["truncation_side"] = "left"

        self.padding = None
        if _require_choice(padding_strategy, tuple(PaddingStrategy)) != PaddingStrategy.DO_NOT_PAD:
            self.padding = Padding(
                length=_require_uint32(max_length) if padding_strategy == PaddingStrategy.MAX_LENGTH else None,
                multiple=1 if pad_to_multiple_of is None else max(1, _require_uint32(pad_to_multiple_of)),
                side=_require_choice(tokenizer.padding_side if padding_side is None else padding_side, SIDES),
                id=_require_uint32(tokenizer.pad_token_id),
                token=tokenizer.pad_token,
                type_id=_require_uint32(tokenizer.pad_token_type_id),
            )

        input_names = tokenizer.model_input_names
        self.returns_type_ids = bool(
            "token_type_ids" in input_names if return_token_type_ids is None else return_token_type_ids
        )
        self.returns_attention_mask = bool(
            "attention_mask" in input_names if return_attention_mask is None else return_attention_mask
        )
        extra_column_flags = (return_special_tokens_mask, return_offsets_mapping, return_length)
        requested = (True, self.returns_type_ids, self.returns_attention_mask, *extra_column_flags)
        self.column_names = [name for name, is_requested in zip(COLUMN_READERS, requested, strict=True) if is_requested]
        should_warn = max_length is None and verbose and tokenizer.model_max_length
        self.warning_threshold = tokenizer.model_max_length if should_warn else sys.maxsize

        # These select among the `_encode_*_rows` methods. Only `_encode_full_rows` detects a stride that is too large.
        self.needs_full_encodings = bool(any(extra_column_flags) or self.returns_overflow or row_stride)
        # Indexed by whether the input is a pair. False if the type ids are not requested, or are all zero.
        self.needs_computed_type_ids = [
            self.returns_type_ids and not self._are_all_type_ids_zero(pair) for pair in (None, "a")
        ]
        self.returns_arrays = return_tensors == "np" or (return_tensors == "pt" and is_torch_available())
        pads_one_text = self.padding is not None and (self.padding.length is not None or self.padding.multiple > 1)
        self.has_single_text_fast_path = not (
            self.needs_full_encodings
            or self.needs_computed_type_ids[0]
            or self.pretokenized
            or pads_one_text
            or return_tensors is not None
        )
        encode: Callable[..., list[int]] = compiled.encode
        self.encode = functools.partial(encode, **self.options) if self.options else encode
        self._row_encoder = RowEncoder(compiled, self.options, row_stride, self.padding)

    def _are_all_type_ids_zero(self, pair: str | None) -> bool:
        try:
            sample = self.compiled.encode_full("a", pair, add_special_tokens="add_special_tokens" not in self.options)
        except INPUT_ERRORS:
            return False
        return {0, 1 if pair else 0} <= set(sample.sequence_ids) and not any(sample.type_ids)

    def encode_inputs(self, tokenizer: Any, text: Any, pair: Any) -> Any:
        """The `BatchEncoding` that transformers would return, or None if transformers must handle the call."""
        try:
            if type(text) is str and pair is None and self.has_single_text_fast_path:
                return self.make_single_text_result(tokenizer, text, self.encode(text))

            rows = parse_rows(text, pair, self.pretokenized)
            if rows is None:
                return None
            if not self.needs_full_encodings:
                if self.padding is not None or self.returns_arrays:
                    if (result := self._encode_padded_rows(tokenizer, rows)) is not None:
                        return result
                elif not self.needs_computed_type_ids[rows.pairs is not None]:
                    return self._encode_ragged_rows(tokenizer, rows)
            return self._encode_full_rows(tokenizer, rows)
        except INPUT_ERRORS:
            return None

    def make_single_text_result(self, tokenizer: Any, text: str, ids: list[int]) -> Any:
        """The `BatchEncoding` of one text, whose `ids` are known. Requires `has_single_text_fast_path`."""
        length = len(ids)
        data = {"input_ids": ids}
        if self.returns_type_ids:
            data["token_type_ids"] = [0] * length
        if self.returns_attention_mask:
            data["attention_mask"] = [1] * length
        if length > self.warning_threshold:
            self.warn_if_too_long(tokenizer, [ids])
        return _make_batch_encoding(data, LazyEncodings(self._row_encoder, (text,), None, 0), 1)

    def warn_if_too_long(self, tokenizer: Any, rows: Any) -> None:
        """Log transformers' warning if a row is too long for the model."""
        tokenizer._eventual_warn_about_too_long_sequence(
            next((row for row in rows if len(row) > self.warning_threshold), ()), None, True
        )

    def _encode_padded_rows(self, tokenizer: Any, rows: Rows) -> Any:
        """Encode into rectangular arrays. None if the reference's rows would differ in length."""
        padding = self.padding
        options: dict[str, Any] = self.options | {"pad_id": 0}
        if padding is not None:
            options.update(pad_id=padding.id, pad_side=padding.side, pad_type_id=padding.type_id)
            options.update(pad_to=padding.length, pad_multiple=padding.multiple)
        arrays = self.compiled.encode_padded(
            rows.texts, rows.pairs, type_ids=self.returns_type_ids, threads=_read_thread_count(), **options
        )
        width = arrays["input_ids"].shape[1]
        is_rectangular = arrays["attention_mask"].all() if padding is None else width == padding.compute_width(width)
        if not is_rectangular:
            return None
        if width > self.warning_threshold:
            self.warn_if_too_long(tokenizer, arrays["input_ids"])

        encodings = LazyEncodings(self._row_encoder, rows.texts, rows.pairs, width)
        if not self.returns_arrays:
            return self._make_result({name: arrays[name].tolist() for name in self.column_names}, encodings, rows)
        data: dict[str, Any] = {name: arrays[name] for name in self.column_names}
        if self.tensor_type == "pt":
            import torch

            data = {name: torch.as_tensor(array) for name, array in data.items()}
        return _make_batch_encoding(data, encodings, 1 if rows.pairs is None else 2)

    def _encode_ragged_rows(self, tokenizer: Any, rows: Rows) -> Any:
        """Encode into lists of unequal length."""
        ids = self.compiled.encode_batch(rows.texts, rows.pairs, threads=_read_thread_count(), **self.options).tolist()
        data = {"input_ids": ids}
        if self.returns_type_ids:
            data["token_type_ids"] = [[0] * len(row) for row in ids]
        if self.returns_attention_mask:
            data["attention_mask"] = [[1] * len(row) for row in ids]
        self.warn_if_too_long(tokenizer, ids)
        return self._make_result(data, LazyEncodings(self._row_encoder, rows.texts, rows.pairs, 0), rows)

    def _encode_full_rows(self, tokenizer: Any, rows: Rows) -> Any:
        """Compute each row's full encoding, with its offsets and overflow windows."""
        unpadded = list(
            map(self._row_encoder.encode_full, rows.texts, rows.pairs or [None] * len(rows.texts), strict=False)
        )
        width = 0 if self.padding is None else self.padding.compute_width(max(map(len, unpadded)))
        windows = [[encoding, *encoding.overflowing] if self.returns_overflow else [encoding] for encoding in unpadded]
        encodings = [PaddedEncoding(window, self.padding, width) for row in windows for window in row]
        data = {name: list(map(COLUMN_READERS[name], encodings)) for name in self.column_names}
        if self.returns_overflow:
            data["overflow_to_sample_mapping"] = [row_index for row_index, row in enumerate(windows) for _ in row]
        self.warn_if_too_long(tokenizer, data["input_ids"])
        return self._make_result(data, encodings, rows)

    def _make_result(self, data: dict[str, Any], encodings: Any, rows: Rows) -> Any:
        if not rows.is_batch and self.tensor_type is None and not self.returns_overflow:
            data = {name: column if name == "length" else column[0] for name, column in data.items()}
        return _make_batch_encoding(data, encodings, 1 if rows.pairs is None else 2).convert_to_tensors(
            self.tensor_type
        )
