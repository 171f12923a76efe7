"""Runs one task. The same code runs on a thread of this process and on a Ray worker."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, zip_longest
from operator import itemgetter
from typing import TYPE_CHECKING

from tokc.corpus.encoder import EncodedBlocks, Encoder, choose_dtype, get_too_long_skip_reason
from tokc.corpus.errors import BadRecordError, ChangedError
from tokc.corpus.formats import ShardLayout
from tokc.corpus.input.blocks import BLOCK_BYTES, Block, count_lines_before, read_byte_blocks
from tokc.corpus.input.jsonl import JsonBlock
from tokc.corpus.input.text import DocumentBlock, LinesBlock
from tokc.corpus.manifest import FORMAT_VERSION, InputRange, Shard, Summary, has_valid_checksum, make_hasher
from tokc.corpus.options import Options
from tokc.corpus.output.directory import OutputDirectory, format_shard_name
from tokc.corpus.output.packing import pack_batches
from tokc.corpus.output.resume import ResumeState
from tokc.corpus.plan import Span, Task
from tokc.corpus.rows import RowBatch
from tokc.corpus.sharding import assign_shards

if TYPE_CHECKING:
    from tokc.api import Tokenizer

type EncodeFunction = Callable[[list[Block]], EncodedBlocks]
type OrderedMap = Callable[[EncodeFunction, Iterable[list[Block]]], Iterable[tuple[list[Block], EncodedBlocks]]]
type ProgressCallback = Callable[[int], None]

# Smaller blocks, as from many small files, are encoded together, because each call has a fixed cost.
_SMALL_BLOCK_BYTES = 64 << 10
_MAX_GROUP_BLOCKS = 1024


@dataclass(frozen=True)
class Job:
    """What all tasks share. If `output` is None, they count tokens and write nothing."""

    tokenizer: Tokenizer
    options: Options
    output: OutputDirectory | None = None
    format_version: int = FORMAT_VERSION


def map_serially(encode: EncodeFunction, groups: Iterable[list[Block]]) -> Iterator[tuple[list[Block], EncodedBlocks]]:
    return ((blocks, encode(blocks)) for blocks in groups)


class TaskRun:
    """`report_progress` receives the stored bytes of each block that is read, and may raise to stop the run."""

    def __init__(
        self,
        job: Job,
        task: Task,
        resume_state: ResumeState,
        map_in_order: OrderedMap = map_serially,
        report_progress: ProgressCallback = lambda stored_bytes: None,
    ) -> None:
        self._job, self._task, self._resume_state = job, task, resume_state
        self._map_in_order, self._report_progress = map_in_order, report_progress
        self._encoder = Encoder(job.tokenizer, job.options)
        # The position in the current span, for the line numbers in errors.
        self._span: Span | None = None
        self._span_start = self._span_line_count = 0

    def run(self) -> Summary:
        output, old_shards = self._job.output, self._resume_state.shards
        if output is None:
            collector = _InputRangeCollector()
            with closing(self._read_blocks()) as blocks:
                row_count = sum(batch.row_count for batch in self._encode_rows(blocks, collector))
            return Summary(
                [Shard.from_input_ranges(format_shard_name(self._task.index, 0), collector.finish(), row_count, [])]
            )

        valid_names = {
            name
            for name, shard in old_shards.items()
            if all(has_valid_checksum(output.path, file) for file in shard.files)
        }
        if self._resume_state.is_up_to_date and len(valid_names) == len(old_shards):
            self._report_progress(self._task.stored_bytes)
            return Summary([old_shards[name] for name in sorted(old_shards)], len(old_shards))

        shards = []
        with (
            closing(self._read_blocks()) as blocks,
            closing(
                assign_shards(blocks, self._task, self._job.options.shard_size, output.staging_directory)
            ) as indexed_blocks,
        ):
            for shard_index, group in groupby(indexed_blocks, itemgetter(0)):
                name, shard_blocks = format_shard_name(self._task.index, shard_index), map(itemgetter(1), group)
                if name in valid_names:
                    shards.append(self._verify_shard_inputs(old_shards[name], shard_blocks))
                else:
                    shards.append(self._write_shard(output, name, shard_blocks))
        if unmatched_names := old_shards.keys() - {shard.name for shard in shards}:
            raise _make_changed_error(old_shards[min(unmatched_names)].inputs[0].path, min(unmatched_names))
        output.write_task_checkpoint(self._task, len(shards), self._job.format_version)
        return Summary(shards, len(valid_names))

    def _read_blocks(self) -> Generator[Block]:
        for span in self._task.spans:
            for block in _read_span(span, self._job.options):
                self._report_progress(block.stored_bytes)
                yield block

    def _verify_shard_inputs(self, shard: Shard, blocks: Iterable[Block]) -> Shard:
        """Check by content that a finished shard was encoded from these blocks."""
        collector = _InputRangeCollector()
        for block in blocks:
            if collector.add_block(block):
                self._enter_span(block)
                if len(collector.input_ranges) <= len(shard.inputs):
                    self._span_line_count += shard.inputs[len(collector.input_ranges) - 1].lines
        self._compare_with_previous(shard.name, collector.finish())
        return shard

    def _write_shard(self, output: OutputDirectory, name: str, blocks: Iterable[Block]) -> Shard:
        options, collector = self._job.options, _InputRangeCollector()
        layout = ShardLayout(
            options.format, choose_dtype(self._job.tokenizer, options), options.chat, bool(options.pack)
        )
        files, row_count = output.write_shard(
            name,
            layout,
            self._encode_rows(blocks, collector),
            lambda: self._compare_with_previous(name, collector.finish()),
        )
        shard = Shard.from_input_ranges(name, collector.finish(), row_count, files)
        output.write_shard_checkpoint(shard, self._job.format_version)
        return shard

    def _encode_rows(self, blocks: Iterable[Block], collector: _InputRangeCollector) -> Iterator[RowBatch]:
        batches, row_length = self._encode_documents(blocks, collector), self._job.options.pack
        return pack_batches(batches, row_length) if row_length else batches

    def _encode_documents(self, blocks: Iterable[Block], collector: _InputRangeCollector) -> Iterator[RowBatch]:
        for group, encoded in self._map_in_order(self._encoder.encode_blocks, _group_small_blocks(blocks)):
            for block, block_range in zip(group, encoded.input_ranges, strict=True):
                if collector.add_block(block):
                    self._enter_span(block)
                if block_range.skipped and not self._job.options.skip_bad:
                    self._raise_for_bad_record(block.span, block_range.skipped)
                self._span_line_count += block_range.lines
                collector.input_ranges[-1].add_counts(block_range)
            yield encoded.rows

    def _enter_span(self, block: Block) -> None:
        if block.span != self._span:
            self._span, self._span_start, self._span_line_count = block.span, block.start, 0

    def _raise_for_bad_record(self, span: Span, lines_by_reason: dict[str, list[int]]) -> None:
        too_long_skip_reason = get_too_long_skip_reason(self._job.options)
        bad_records = [
            (lines[0], reason) for reason, lines in lines_by_reason.items() if reason != too_long_skip_reason
        ]
        if not bad_records:
            return
        line, reason = min(bad_records)
        line += self._span_line_count
        if span.file.format == "parquet":
            raise BadRecordError(span.file.display_name, self._span_start + line, reason, "row")
        preceding_lines = count_lines_before(span.file, self._span_start) if self._span_start else 0
        raise BadRecordError(span.file.display_name, preceding_lines + line, reason)

    def _compare_with_previous(self, name: str, input_ranges: list[InputRange]) -> None:
        """Refuse a shard that an earlier run encoded from other input, or that a finished data set lacks."""
        old_shard = self._resume_state.shards.get(name)
        if old_shard is None:
            if self._resume_state.is_output_finished:
                raise _make_changed_error(input_ranges[0].path, "the output")
            return
        for old, new in zip_longest(old_shard.inputs, input_ranges):
            if old is None or new is None or old.content_key != new.content_key:
                raise _make_changed_error((new or old).path, name)


class _InputRangeCollector:
    """Groups the blocks of a shard by the span that they came from, and computes each group's checksum."""

    def __init__(self) -> None:
        self.input_ranges: list[InputRange] = []
        self._span: Span | None = None
        self._hasher = make_hasher()

    def add_block(self, block: Block) -> bool:
        """True if the block begins a new input range."""
        is_new = block.span != self._span
        if is_new:
            self.finish()
            self.input_ranges.append(InputRange(block.span.file.path, block.start, block.start))
            self._span = block.span
            self._hasher.reset()
        self.input_ranges[-1].stop = block.stop
        for buffer in block.get_buffers():
            self._hasher.update(buffer)
        return is_new

    def finish(self) -> list[InputRange]:
        if self.input_ranges:
            self.input_ranges[-1].xxh128 = self._hasher.hexdigest()
        return self.input_ranges


def _read_span(span: Span, options: Options) -> Iterator[Block]:
    block_bytes, format = min(BLOCK_BYTES, options.shard_size), span.file.format
    if format == "parquet":
        from tokc.corpus.input.parquet import read_parquet_blocks

        yield from read_parquet_blocks(span, options, block_bytes)
        return
    is_document = format == "text" and not options.lines
    for start, data, stored_bytes in read_byte_blocks(span, None if is_document else block_bytes):
        fields = span, start, start + len(data), stored_bytes, data
        if format == "jsonl":
            yield JsonBlock(*fields, options.field, options.chat)
        else:
            yield DocumentBlock(*fields) if is_document else LinesBlock(*fields)


def _group_small_blocks(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    group: list[Block] = []
    group_bytes = 0
    for block in blocks:
        is_large = block.size >= _SMALL_BLOCK_BYTES
        if group and (is_large or group_bytes >= BLOCK_BYTES or len(group) == _MAX_GROUP_BLOCKS):
            yield group
            group, group_bytes = [], 0
        if is_large:
            yield [block]
        else:
            group.append(block)
            group_bytes += block.size
    if group:
        yield group


def _make_changed_error(path: str, subject: str) -> ChangedError:
    return ChangedError(f"the input has changed at {path} since {subject} was written")
