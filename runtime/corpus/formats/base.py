"""The interface that each shard format implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any, ClassVar

from tokc.corpus.rows import Ids, RowBatch


@dataclass(frozen=True)
class ShardLayout:
    format: str
    dtype: str
    has_mask: bool
    is_packed: bool

    @staticmethod
    def from_settings(settings: Mapping[str, Any]) -> ShardLayout:
        options = settings["options"]
        return ShardLayout(options["format"], settings["dtype"], bool(options.get("chat")), bool(options.get("pack")))


class ShardWriter(ABC):
    """Writes one shard into open local files, which are keyed by suffix. Its memory does not grow with the shard."""

    requires_tokens: ClassVar[bool] = False

    @abstractmethod
    def __init__(
        self, files: Mapping[str, IO[bytes]], layout: ShardLayout, staging_directory: str, cleanup: ExitStack
    ) -> None: ...

    @staticmethod
    @abstractmethod
    def get_suffixes(layout: ShardLayout) -> list[str]: ...

    @abstractmethod
    def write_rows(self, batch: RowBatch) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...


class ShardReader(ABC):
    """Reads the shard whose files are `prefix` followed by the writer's suffixes."""

    row_count: int

    @abstractmethod
    def __init__(self, prefix: str, layout: ShardLayout) -> None: ...

    @abstractmethod
    def read_ids(self, row_index: int) -> Ids: ...

    @abstractmethod
    def read_rows(self, start: int, stop: int) -> RowBatch:
        """The range is one row, or one of `get_batch_ranges()`."""

    @abstractmethod
    def get_batch_ranges(self) -> Iterator[tuple[int, int]]:
        """Consecutive ranges that cover all rows, and that each fit in memory."""
