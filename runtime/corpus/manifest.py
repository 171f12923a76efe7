"""The manifest: the record of what a job read and wrote. The field names of its classes are the stored keys."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO, Any

import xxhash

from tokc.corpus.errors import CorpusError
from tokc.corpus.storage import get_storage, read_chunks

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"

# A job that resumes a directory of format 1 leaves it in format 1, which lacks these keys.
_FORMAT_2_KEYS = frozenset(
    (
        "chat",
        "pack",
        "too_long_policy",
        "rows",
        "blank_lines",
        "trained_tokens",
        "split_documents",
        "truncated_documents",
    )
)

make_hasher = xxhash.xxh3_128


@dataclass
class InputRange:
    """The range of one input file that a shard holds: byte offsets after decompression, or row indices for Parquet.

    `lines`, `documents`, `tokens` and the fields after `skipped` are counts.
    """

    path: str
    start: int
    stop: int
    xxh128: str = ""
    first_line: int = 1
    lines: int = 0
    documents: int = 0
    tokens: int = 0
    skipped: dict[str, list[int]] = field(default_factory=dict)  # The line numbers of skipped records, by reason.
    blank_lines: int = 0
    trained_tokens: int = 0
    split_documents: int = 0
    truncated_documents: int = 0

    @property
    def content_key(self) -> tuple[str, int, int, str]:
        """Equal for two ranges only if they have the same location and content."""
        return self.path, self.start, self.stop, self.xxh128

    def add_counts(self, next_range: InputRange) -> None:
        """Add the counts of the range that follows this one. Line numbers are relative to the start of each."""
        for reason, lines in next_range.skipped.items():
            self.skipped.setdefault(reason, []).extend(self.lines + line for line in lines)
        self.lines += next_range.lines
        self.documents += next_range.documents
        self.tokens += next_range.tokens
        self.blank_lines += next_range.blank_lines
        self.trained_tokens += next_range.trained_tokens
        self.split_documents += next_range.split_documents
        self.truncated_documents += next_range.truncated_documents


Piece = InputRange  # The name that pickles from 0.1.0 contain.


@dataclass
class ShardFile:
    name: str
    bytes: int
    xxh128: str


@dataclass
class Shard:
    name: str
    documents: int
    tokens: int
    files: list[ShardFile]
    inputs: list[InputRange]
    rows: int

    @staticmethod
    def from_input_ranges(name: str, input_ranges: list[InputRange], row_count: int, files: list[ShardFile]) -> Shard:
        document_count, token_count = (
            sum(input_range.documents for input_range in input_ranges),
            sum(input_range.tokens for input_range in input_ranges),
        )
        return Shard(name, document_count, token_count, files, input_ranges, row_count)

    @staticmethod
    def from_json(record: dict[str, Any]) -> Shard:
        files = [ShardFile(**file) for file in record["files"]]
        input_ranges = [
            InputRange(**{"trained_tokens": input_range["tokens"], **input_range}) for input_range in record["inputs"]
        ]
        return Shard(**{"rows": record["documents"], **record, "files": files, "inputs": input_ranges})


@dataclass
class Summary:
    """The result of `encode`, `count` and `merge`."""

    shards: list[Shard]
    reused: int = 0  # The number of shards that an earlier run had finished.
    duplicate_paths: list[str] = field(default_factory=list)  # Paths that were skipped as aliases of another input.

    @property
    def input_ranges(self) -> list[InputRange]:
        return [input_range for shard in self.shards for input_range in shard.inputs]

    @property
    def documents(self) -> int:
        return sum(shard.documents for shard in self.shards)

    @property
    def tokens(self) -> int:
        return sum(shard.tokens for shard in self.shards)

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def skipped(self) -> list[tuple[str, int, str]]:
        """(path, line, reason) for each skipped record, in input order."""
        return [
            (input_range.path, line, reason)
            for input_range in self.input_ranges
            for line, reason in sorted(
                (line, reason) for reason, lines in input_range.skipped.items() for line in lines
            )
        ]

    def compute_totals(self) -> dict[str, int]:
        """The totals that the manifest stores."""
        input_ranges = self.input_ranges
        return {
            "documents": self.documents,
            "tokens": self.tokens,
            "skipped": sum(len(lines) for input_range in input_ranges for lines in input_range.skipped.values()),
            "rows": self.rows,
            "blank_lines": sum(input_range.blank_lines for input_range in input_ranges),
            "trained_tokens": sum(input_range.trained_tokens for input_range in input_ranges),
            "split_documents": sum(input_range.split_documents for input_range in input_ranges),
            "truncated_documents": sum(input_range.truncated_documents for input_range in input_ranges),
        }


def renumber_lines(input_ranges: Iterable[InputRange]) -> None:
    """Make line numbers relative to each file. A task that begins inside a file does not know its first line."""
    line = 1
    for input_range in input_ranges:
        if input_range.start == 0:
            line = 1
        shift, input_range.first_line = line - input_range.first_line, line
        input_range.skipped = {
            reason: [number + shift for number in lines] for reason, lines in input_range.skipped.items()
        }
        line += input_range.lines


def describe_file(name: str, file: IO[bytes]) -> ShardFile:
    hasher, size = make_hasher(), 0
    for chunk in read_chunks(file):
        hasher.update(chunk)
        size += len(chunk)
    return ShardFile(name, size, hasher.hexdigest())


def has_expected_size(directory: str, file: ShardFile) -> bool:
    status = get_storage(directory).get_status(f"{directory}/{file.name}")
    return status is not None and status.size == file.bytes


def has_valid_checksum(directory: str, file: ShardFile) -> bool:
    if not has_expected_size(directory, file):
        return False
    with get_storage(directory).open(f"{directory}/{file.name}") as stream:
        return describe_file(file.name, stream) == file


def serialize_json(value: object, format_version: int) -> bytes:
    text = json.dumps(value, indent=1, default=vars)
    if format_version == 1:
        record = json.loads(
            text, object_hook=lambda item: {key: item[key] for key in item if key not in _FORMAT_2_KEYS}
        )
        text = json.dumps(record, indent=1)
    return f"{text}\n".encode()


def read_json(path: str) -> Any:
    """The file's value, or None if it is not valid JSON."""
    with get_storage(path).open(path) as file:
        try:
            return json.load(file)
        except ValueError:
            return None


def read_manifest(directory: str) -> tuple[dict[str, Any], list[Shard]]:
    path = f"{directory}/{MANIFEST_NAME}"
    manifest = read_json(path)
    try:
        if (version := manifest["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise CorpusError(f"{path} has format version {version}, and this tokc reads 1 to {FORMAT_VERSION}")
        return manifest, [Shard.from_json(record) for record in manifest["shards"]]
    except (LookupError, TypeError) as error:
        raise CorpusError(f"{path} is corrupt, or was not written by tokc") from error
