"""Divides the inputs into tasks of about one shard each.

The division depends only on the inputs and the options, so the shards are the same for any number of threads or nodes.
Files are split at fixed offsets, not into equal parts, so that repairing a record does not move the boundaries of
shards that are already written.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from tokc.corpus.input.discovery import InputFile
from tokc.corpus.options import Options

# The assumed compression ratio. A task that holds more data than estimated writes several shards.
_COMPRESSION_RATIO = 4
# A remainder below this fraction of `shard_size` joins the previous shard. Sizes then lie between 0.6 and 1.6 times
# `shard_size`, and the last shard of a file differs from the others by a factor of at most 1.7.
_MIN_SHARD_FRACTION = 0.6


@dataclass(frozen=True, slots=True)
class Span:
    """The lines that begin in bytes [start, stop), or for Parquet those row groups. `stop=None` is the file's end.

    `stored_bytes` is the span's size in storage, which is before decompression.
    """

    file: InputFile
    start: int
    stop: int | None
    stored_bytes: int

    @property
    def estimated_bytes(self) -> int:
        return self.stored_bytes * (_COMPRESSION_RATIO if self.file.is_compressed else 1)


@dataclass(frozen=True, slots=True)
class Task:
    """Consecutive spans that one reader encodes into shards, independently of other tasks."""

    index: int
    spans: tuple[Span, ...]
    min_shard_bytes: float

    @property
    def stored_bytes(self) -> int:
        return sum(span.stored_bytes for span in self.spans)

    @property
    def has_pipe(self) -> bool:
        return any(span.file.is_pipe for span in self.spans)

    @property
    def has_compressed_file(self) -> bool:
        return any(span.file.is_compressed for span in self.spans)


def make_tasks(files: list[InputFile], options: Options, format_version: int) -> list[Task]:
    # Format 1 has no minimum, and a directory in that format resumes with the boundaries that it began with.
    min_fraction = _MIN_SHARD_FRACTION if format_version > 1 else 0
    min_bytes = min_fraction * options.shard_size
    groups: list[list[Span]] = []
    group_bytes = 0
    for file in files:
        for span in _split_file(file, options, min_fraction):
            if not groups or (group_bytes + span.estimated_bytes > options.shard_size and group_bytes >= min_bytes):
                groups.append([])
                group_bytes = 0
            groups[-1].append(span)
            group_bytes += span.estimated_bytes
    if len(groups) > 1 and group_bytes < min_bytes:
        groups[-2:] = [groups[-2] + groups[-1]]
    return [Task(index, tuple(group), min_bytes) for index, group in enumerate(groups)]


def _split_file(file: InputFile, options: Options, min_fraction: float) -> Iterator[Span]:
    size, shard_size = file.status.size or 0, options.shard_size
    if file.format == "parquet" and size * _COMPRESSION_RATIO > shard_size:
        from tokc.corpus.input.parquet import count_row_groups

        if group_count := count_row_groups(file):
            step = max(1, group_count * shard_size // (size * _COMPRESSION_RATIO))
            for start, stop in _split_range(group_count, step, min_fraction):
                yield Span(file, start, stop, size * stop // group_count - size * start // group_count)
            return
    elif size > shard_size and not file.codec and (file.format == "jsonl" or options.lines):
        for start, stop in _split_range(size, shard_size, min_fraction):
            yield Span(file, start, stop, stop - start)
        return
    yield Span(file, 0, None, size)


def _split_range(length: int, step: int, min_fraction: float) -> Iterator[tuple[int, int]]:
    starts = list(range(0, length, step))
    if len(starts) > 1 and length - starts[-1] < min_fraction * step:
        starts.pop()
    return pairwise([*starts, length])
