"""Expands files, directories and globs into the list of files to read, each once."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from tokc.corpus.errors import CorpusError
from tokc.corpus.input.decompression import CODEC_BY_SUFFIX
from tokc.corpus.options import InputFormat, Options
from tokc.corpus.storage import STDIN, FileStatus, get_storage

if TYPE_CHECKING:
    from tokc.corpus.output.directory import OutputDirectory

_FORMAT_BY_SUFFIX: dict[str, InputFormat] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".txt": "text",
    ".text": "text",
    ".md": "text",
    ".markdown": "text",
}
# Spark and Hadoop write these in the directory of their data. `_temporary` holds uncommitted copies of it.
_SPARK_TEMPORARY = "_temporary"
_SPARK_NAMES = {_SPARK_TEMPORARY, "_SUCCESS", "_metadata", "_common_metadata", "_spark_metadata"}
_DATASET_CARD = "/README.md"

type Entry = tuple[str, FileStatus]


@dataclass(frozen=True, slots=True)
class InputFile:
    path: str
    format: InputFormat
    codec: str | None
    status: FileStatus

    @property
    def display_name(self) -> str:
        return "standard input" if self.path == STDIN else self.path

    @property
    def is_pipe(self) -> bool:
        return self.status.size is None

    @property
    def is_compressed(self) -> bool:
        return self.codec is not None or self.format == "parquet"


def find_input_files(
    arguments: Sequence[str], options: Options, output: OutputDirectory | None
) -> tuple[list[InputFile], list[str]]:
    """The files to read, and the paths that were omitted because they resolve to a file that is already listed.

    Arguments keep their order, and the files of each directory or glob are sorted by path.
    """
    entries: dict[Hashable, Entry] = {}
    duplicate_paths = []
    for argument in arguments:
        matches = _expand_argument(argument, output.is_output_file if output else lambda path: False)
        # When a job resumes, the shell's `data/*` also names its output, `data/shards`.
        if not matches and not (argument and output and output.is_located_at(argument)):
            raise CorpusError(f"{argument}: no input file found")
        for entry in matches:
            path, status = entry
            identity = status.identity or (path if path == STDIN else get_storage(path).get_identity(path))
            if entries.setdefault(identity, entry) is not entry:
                duplicate_paths.append(path)
    if not entries:
        raise CorpusError(f"{arguments[0]}: no input file found" if arguments else "no input was given")
    _refuse_uncommitted_copies([path for path, _ in entries.values()])
    return [_describe_file(path, status, options) for path, status in entries.values()], duplicate_paths


def _expand_argument(argument: str, is_output_file: Callable[[str], bool]) -> list[Entry]:
    if argument == STDIN:
        return [(STDIN, FileStatus(False, None))]
    if not argument:
        return []
    storage = get_storage(argument)
    path = storage.make_absolute(argument)
    status = storage.get_status(path)
    if status and not status.is_directory:
        if is_output_file(path):
            raise CorpusError(f"{path} is part of this job's output, and cannot also be its input")
        return [(path, status)]
    # A dict, because "**" can match a file in several ways.
    files = dict(_match_pattern(path, status, [], ()) if status else _expand_glob(argument))
    # With JSON Lines or Parquet files, a README is the data set's description.
    if any(_detect_format(path) in ("jsonl", "parquet") for path in files if not is_output_file(path)):
        files = {path: status for path, status in files.items() if not path.endswith(_DATASET_CARD)}
    return sorted(entry for entry in files.items() if not is_output_file(entry[0]))


def _expand_glob(pattern: str) -> Iterator[Entry]:
    """Listing starts at the longest literal prefix. Its parents may not be listable, as in `hf://datasets/owner`."""
    parts = pattern.replace(os.sep, "/").rstrip("/").split("/")
    index = next((index for index, part in enumerate(parts) if _has_wildcard(part)), None)
    if index is None:
        return
    prefix = "".join(f"{part}/" for part in parts[:index])
    storage = get_storage(prefix)
    directory = storage.make_absolute(prefix)
    if status := storage.get_status(directory):
        yield from _match_pattern(directory.rstrip("/"), status, [part for part in parts[index:] if part], ())


def _match_pattern(
    path: str, status: FileStatus | None, pattern: list[str], ancestors: tuple[Hashable, ...]
) -> Iterator[Entry]:
    """The files that the remaining components of a glob match below `path`. If `pattern` is empty, all files."""
    if status is None:
        if not pattern or pattern == ["**"]:
            raise CorpusError(f"{path} is a broken link, or has just been removed")
        return
    if not status.is_directory:
        if not pattern or pattern == ["**"]:
            yield path, status
        return
    storage = get_storage(path)
    if pattern and not _has_wildcard(pattern[0]):
        child = f"{path}/{pattern[0]}"
        if child_status := storage.get_status(child):
            yield from _match_pattern(child, child_status, pattern[1:], ancestors)
        return
    identity = status.identity or storage.get_identity(path or "/")
    if identity in ancestors:  # A link to a directory that contains it.
        return
    is_recursive = not pattern or pattern[0] == "**"
    if is_recursive and len(pattern) > 1:
        yield from _match_pattern(path, status, pattern[1:], ancestors)
    name_pattern, child_pattern = ("*", pattern) if is_recursive else (pattern[0], pattern[1:])
    for name, child_status in storage.list_directory(path).items():
        is_hidden = name in _SPARK_NAMES or (name.startswith(".") and not name_pattern.startswith("."))
        if not is_hidden and (name_pattern == "*" or fnmatchcase(name, name_pattern)):
            yield from _match_pattern(f"{path}/{name}", child_status, child_pattern, (*ancestors, identity))


def _has_wildcard(component: str) -> bool:
    return any(char in component for char in "*?[")


def _refuse_uncommitted_copies(paths: list[str]) -> None:
    """A shell expands `data/*` itself, and so passes Spark's `data/_temporary` with the committed files."""
    temporary_component = f"/{_SPARK_TEMPORARY}/"
    for parent in {path.partition(temporary_component)[0] for path in paths if temporary_component in path}:
        if any(path.startswith(f"{parent}/") and temporary_component not in path for path in paths):
            raise CorpusError(
                f"{parent}/{_SPARK_TEMPORARY} holds Spark's uncommitted copies of the files in its parent: "
                f"give the directory {parent}, or a quoted glob, which omit it"
            )


def _split_suffixes(path: str) -> tuple[str, str | None]:
    """The suffix that names the format, and the codec that a further suffix names."""
    stem, dot, extension = path.lower().rpartition(".")
    codec = CODEC_BY_SUFFIX.get(dot + extension)
    if codec:
        _, dot, extension = stem.rpartition(".")
    return dot + extension, codec


def _detect_format(path: str) -> InputFormat | None:
    return _FORMAT_BY_SUFFIX.get(_split_suffixes(path)[0])


def _describe_file(path: str, status: FileStatus, options: Options) -> InputFile:
    suffix, codec = _split_suffixes(path)
    format = options.input_format or _FORMAT_BY_SUFFIX.get(suffix)
    if format is None and status.size is None:
        format = "text" if options.lines else "jsonl"
    if format is None:
        raise CorpusError(
            f"{path}: unknown file suffix (known: {', '.join(_FORMAT_BY_SUFFIX)}, optionally followed by "
            f"{', '.join(CODEC_BY_SUFFIX)}). Give --input-format, or a glob that omits the file."
        )
    file = InputFile(path, format, codec, status)
    if format == "parquet" and (codec or file.is_pipe):
        raise CorpusError(f"{file.display_name}: Parquet cannot be read from a pipe or a compressed file")
    if format == "text" and options.chat:
        raise CorpusError(f"{path} is plain text, and --chat reads JSON Lines or Parquet")
    if codec and status.size == 0:
        raise CorpusError(f"{path}: the {codec} file is truncated: it has 0 bytes")
    return file
