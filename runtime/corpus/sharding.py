"""Assigns the blocks of a task to shards."""

import pickle
from collections.abc import Generator, Iterator
from itertools import chain
from tempfile import SpooledTemporaryFile

from tokc.corpus.input.blocks import Block
from tokc.corpus.plan import Task

_MAX_LOOKAHEAD_MEMORY = 8 << 20


def assign_shards(
    blocks: Iterator[Block], task: Task, shard_size: int, spool_directory: str
) -> Generator[tuple[int, Block]]:
    """Each block with the index of its shard in the task.

    A new shard begins once the current one has `shard_size` bytes, provided that `task.min_shard_bytes` remain. For
    a pipe, or near the end of compressed input, that needs reading ahead, into a temporary file.
    """
    shard_index = shard_bytes = 0
    remaining_stored_bytes = task.stored_bytes
    has_unknown_size = task.has_pipe or task.has_compressed_file
    for next_block in blocks:
        pending = iter([next_block])
        if shard_bytes >= shard_size:
            remaining_bytes = max(0, remaining_stored_bytes)
            if remaining_bytes < task.min_shard_bytes and has_unknown_size:
                remaining_bytes, pending = _read_ahead(chain(pending, blocks), task.min_shard_bytes, spool_directory)
            if remaining_bytes >= task.min_shard_bytes:
                shard_index, shard_bytes = shard_index + 1, 0
        for block in pending:
            shard_bytes += block.size
            remaining_stored_bytes -= block.stored_bytes
            yield shard_index, block


def _read_ahead(blocks: Iterator[Block], min_bytes: float, spool_directory: str) -> tuple[int, Iterator[Block]]:
    """Consume blocks until they hold `min_bytes` or end. Returns their size, and an iterator that replays them."""
    spool = SpooledTemporaryFile(_MAX_LOOKAHEAD_MEMORY, dir=spool_directory)  # noqa: SIM115
    size = block_count = 0
    try:
        while size < min_bytes and (block := next(blocks, None)):
            pickle.dump(block, spool, pickle.HIGHEST_PROTOCOL)
            size, block_count = size + block.size, block_count + 1
    except BaseException:
        spool.close()
        raise

    def replay_blocks() -> Iterator[Block]:
        with spool:
            spool.seek(0)
            for _ in range(block_count):
                yield pickle.load(spool)

    return size, replay_blocks()
