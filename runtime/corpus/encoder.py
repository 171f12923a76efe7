"""Encodes blocks of records as rows of ids. Any number of threads may share an encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tokc.corpus.input.blocks import Block, InvalidRecord
from tokc.corpus.input.conversations import Conversation
from tokc.corpus.input.text import LinesBlock
from tokc.corpus.manifest import InputRange
from tokc.corpus.options import Options
from tokc.corpus.rows import Counts, Ids, Mask, RowBatch, compute_bounds, sum_ranges

if TYPE_CHECKING:
    from tokc.api import Batch, Texts, Tokenizer

# Megatron's preprocessor uses this threshold, and shards can be merged only with others of the same dtype.
_MEGATRON_UINT16_THRESHOLD = 65_500


@dataclass
class EncodedBlocks:
    rows: RowBatch
    input_ranges: list[InputRange]  # For each block, with line numbers relative to it.


class _Documents(NamedTuple):
    ids: Ids
    mask: Mask | None
    lengths: Counts


class _Record(NamedTuple):
    block_index: int
    line: int  # 1-based, in the block.
    value: Any


def choose_dtype(tokenizer: Tokenizer, options: Options) -> str:
    id_count = 1 + max([tokenizer.max_token_id, *tokenizer.encode("")])  # A template may use ids that no token has.
    if options.format == "megatron":
        return "uint16" if id_count < _MEGATRON_UINT16_THRESHOLD else "int32"
    return "uint16" if id_count <= 1 << 16 else "uint32"


def describe_too_long(options: Options) -> str:
    """The reason that the manifest gives for a document that does not fit in a row."""
    reason = f"the document is longer than --pack {options.pack} tokens"
    return reason if options.too_long_policy == "skip" else f"{reason}: choose --too-long split, truncate or skip"


def get_too_long_skip_reason(options: Options) -> str | None:
    """The skip reason that does not need `skip_bad`: with the policy "skip", that a document is too long."""
    return describe_too_long(options) if options.too_long_policy == "skip" else None


class Encoder:
    def __init__(self, tokenizer: Tokenizer, options: Options) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._dtype = np.dtype(choose_dtype(tokenizer, options))
        self._text_keywords: dict[str, Any] = {
            "add_special_tokens": options.add_special_tokens,
            "special": options.special,
            "threads": 1,
        }

    def encode_blocks(self, blocks: Sequence[Block]) -> EncodedBlocks:
        input_ranges = [InputRange(block.span.file.path, block.start, block.stop) for block in blocks]
        documents = None
        if len(blocks) == 1 and not self._options.chat:
            documents = self._encode_whole_block(blocks[0], input_ranges[0])
        if documents is None:
            documents = self._encode_records(blocks, input_ranges)
        rows = self._make_rows(documents, input_ranges)
        for block, input_range in zip(blocks, input_ranges, strict=True):
            if isinstance(block, LinesBlock):
                input_range.blank_lines = (
                    input_range.lines - input_range.documents - sum(map(len, input_range.skipped.values()))
                )
        return EncodedBlocks(rows, input_ranges)

    def _encode_whole_block(self, block: Block, input_range: InputRange) -> _Documents | None:
        """The fast path, which makes no Python object per record. None if any record must be reported."""
        parsed = block.parse_texts()
        if parsed is None or (batch := self._try_encode_batch(parsed[1])) is None:
            return None
        documents = self._append_separators(_Documents(batch.ids, None, np.diff(batch.bounds)))
        if self._find_rejected_documents(documents):
            return None
        input_range.lines, input_range.documents = parsed[0], len(documents.lengths)
        return documents

    def _encode_records(self, blocks: Sequence[Block], input_ranges: list[InputRange]) -> _Documents:
        records = []
        for block_index, block in enumerate(blocks):
            input_ranges[block_index].lines = block.count_lines()
            records += [_Record(block_index, index + 1, value) for index, value in block.parse_records()]
        encode_values = self._encode_conversations if self._options.chat else self._encode_texts
        documents, skip_reasons = encode_values([record.value for record in records])
        documents = self._append_separators(documents)
        if rejected := self._find_rejected_documents(documents):
            record_indices = [index for index in range(len(records)) if index not in skip_reasons]
            skip_reasons |= {record_indices[index]: reason for index, reason in rejected.items()}
            is_kept = np.ones(len(documents.lengths), np.bool_)
            is_kept[list(rejected)] = False
            documents = _select_tokens(documents, np.repeat(is_kept, documents.lengths), documents.lengths[is_kept])
        for index, record in enumerate(records):
            if index in skip_reasons:
                input_ranges[record.block_index].skipped.setdefault(skip_reasons[index], []).append(record.line)
            else:
                input_ranges[record.block_index].documents += 1
        return documents

    def _encode_texts(self, values: list[bytes | InvalidRecord]) -> tuple[_Documents, dict[int, str]]:
        """The documents of the valid values, and the skip reason of each invalid value by its index."""
        batch = self._try_encode_batch([value for value in values if isinstance(value, bytes)])
        if batch is None:
            values = [self._validate_text(value) if isinstance(value, bytes) else value for value in values]
            texts = [value for value in values if isinstance(value, bytes)]
            batch = self._tokenizer.encode_batch(texts, **self._text_keywords)
        skip_reasons = {index: value.reason for index, value in enumerate(values) if isinstance(value, InvalidRecord)}
        return _Documents(batch.ids, None, np.diff(batch.bounds)), skip_reasons

    def _try_encode_batch(self, texts: Texts) -> Batch | None:
        try:
            return self._tokenizer.encode_batch(texts, **self._text_keywords)
        except ValueError:
            return None

    def _validate_text(self, text: bytes) -> bytes | InvalidRecord:
        try:
            self._tokenizer.count(text, **self._text_keywords)
        except UnicodeDecodeError:
            return InvalidRecord("invalid UTF-8")
        except ValueError as error:
            return InvalidRecord(str(error))
        return text

    def _encode_conversations(self, values: list[Conversation | InvalidRecord]) -> tuple[_Documents, dict[int, str]]:
        """As `_encode_texts`."""
        ids, mask, lengths, skip_reasons = bytearray(), bytearray(), [], {}
        for index, value in enumerate(values):
            if isinstance(value, InvalidRecord):
                skip_reasons[index] = value.reason
                continue
            try:
                encoding = self._tokenizer.encode_chat_full(
                    value.messages,
                    tools=value.tools,
                    special=self._options.special,
                    threads=1,
                    **value.template_variables,
                )
            except (ValueError, TypeError, RecursionError) as error:
                skip_reasons[index] = f"the chat template cannot encode the conversation: {error}"
                continue
            conversation_mask = bytearray(encoding.assistant_mask_buffer)
            for message_index in value.untrained_indices:
                start, stop = encoding.message_spans[message_index] or (0, 0)  # None if it is not rendered.
                conversation_mask[start:stop] = bytes(stop - start)
            if 1 not in conversation_mask:
                skip_reasons[index] = "the conversation has no assistant token to train on"
                continue
            ids += encoding.ids_buffer
            mask += conversation_mask
            lengths.append(len(conversation_mask))
        arrays = np.frombuffer(ids, np.uint32), np.frombuffer(mask, np.bool_), np.array(lengths, np.int64)
        return _Documents(*arrays), skip_reasons

    def _append_separators(self, documents: _Documents) -> _Documents:
        """As in Megatron, a document with no tokens gets no separator. A separator is outside the loss mask."""
        ids, mask, lengths = documents
        ids = ids.astype(self._dtype, copy=False)
        if self._options.separator is None:
            return _Documents(ids, mask, lengths)
        has_tokens = lengths > 0
        ends = compute_bounds(lengths)[1:][has_tokens]
        mask = None if mask is None else np.insert(mask, ends, False)
        return _Documents(np.insert(ids, ends, self._options.separator), mask, lengths + has_tokens)

    def _find_rejected_documents(self, documents: _Documents) -> dict[int, str]:
        """The documents that are too long for a row and can be neither split nor truncated, each with the reason."""
        row_length, policy = self._options.pack, self._options.too_long_policy
        if row_length is None or policy == "split":
            return {}
        indices = np.flatnonzero(documents.lengths > row_length).tolist()
        if policy != "truncate":
            return dict.fromkeys(indices, describe_too_long(self._options))
        mask, starts = documents.mask, compute_bounds(documents.lengths)
        return {
            index: f"the conversation has no assistant token to train on in its first {row_length} tokens"
            for index in indices
            if mask is not None and not mask[starts[index] : starts[index] + row_length].any()
        }

    def _make_rows(self, documents: _Documents, input_ranges: list[InputRange]) -> RowBatch:
        """Split or truncate the documents that are too long, and add each block's token counts to `input_ranges`."""
        row_length, document_counts = (
            self._options.pack,
            np.array([input_range.documents for input_range in input_ranges], np.int64),
        )
        sequence_lengths = documents.lengths
        if row_length is not None and (is_too_long := documents.lengths > row_length).any():
            is_truncated = self._options.too_long_policy == "truncate"
            for input_range, count in zip(input_ranges, sum_ranges(is_too_long, document_counts).tolist(), strict=True):
                input_range.truncated_documents, input_range.split_documents = (
                    (count, 0) if is_truncated else (0, count)
                )
            if is_truncated:
                sequence_lengths = np.minimum(documents.lengths, row_length)
                run_lengths = np.column_stack((sequence_lengths, documents.lengths - sequence_lengths)).ravel()
                is_kept = np.repeat(np.tile([True, False], len(sequence_lengths)), run_lengths)
                documents = _select_tokens(documents, is_kept, sequence_lengths)
            else:
                sequence_lengths = _split_lengths(documents.lengths, row_length)
        token_counts = sum_ranges(documents.lengths, document_counts)
        trained_counts = token_counts if documents.mask is None else sum_ranges(documents.mask, token_counts)
        for input_range, token_count, trained_count in zip(
            input_ranges, token_counts.tolist(), trained_counts.tolist(), strict=True
        ):
            input_range.tokens, input_range.trained_tokens = token_count, trained_count
        return RowBatch.from_documents(documents.ids, documents.mask, sequence_lengths)


def _select_tokens(documents: _Documents, is_kept: Mask, lengths: Counts) -> _Documents:
    return _Documents(documents.ids[is_kept], None if documents.mask is None else documents.mask[is_kept], lengths)


def _split_lengths(lengths: Counts, max_length: int) -> Counts:
    """Replace each length by `length // max_length` copies of `max_length` and the remainder, which may be 0."""
    full_counts, remainders = np.divmod(lengths, max_length)
    parts = np.full(len(lengths) + int(full_counts.sum()), max_length, np.int64)
    parts[np.cumsum(full_counts + 1) - 1] = remainders
    return parts
