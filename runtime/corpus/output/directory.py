"""The output directory, and the checkpoints from which a job resumes in it.

Until the manifest appears, the subdirectory `.unfinished` holds the job's settings, the files being written, and
checkpoints: one for each finished shard, written after its files, and one for each finished task. Every file appears
atomically, so a checkpoint never describes data that was not completely written.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

from tokc.corpus.errors import ChangedError, CorpusError
from tokc.corpus.formats import WRITERS, ShardLayout
from tokc.corpus.manifest import (
    MANIFEST_NAME,
    Shard,
    ShardFile,
    Summary,
    describe_file,
    has_expected_size,
    read_json,
    read_manifest,
    serialize_json,
)
from tokc.corpus.plan import Task
from tokc.corpus.rows import RowBatch
from tokc.corpus.storage import ArrowStorage, LocalStorage, get_storage, make_temporary_path

UNFINISHED_NAME = ".unfinished"
_SETTINGS_NAME = "settings.json"
_MAX_SHARD_INDEX = 999_999
_SUFFIXES = [
    suffix
    for format, writer in WRITERS.items()
    for suffix in writer.get_suffixes(ShardLayout(format, "uint16", has_mask=True, is_packed=True))
]
_SHARD_FILE_NAME = re.compile(rf"shard-\d{{6}}-\d{{6}}({'|'.join(map(re.escape, _SUFFIXES))})")

# The manifest's "format_version", "tokenizer", "options" and "dtype", and after a merge its "merged_from".
type JobSettings = dict[str, Any]


@dataclass
class PreviousRun:
    """The settings and finished shards of earlier runs in a directory."""

    settings: JobSettings
    shards: list[Shard]
    is_finished: bool
    checkpoint_names: set[str] = field(default_factory=set)


def format_shard_name(task_index: int, shard_index: int) -> str:
    if max(task_index, shard_index) > _MAX_SHARD_INDEX:
        raise CorpusError("this job would write over a million shards: give a larger --shard-size")
    return f"shard-{task_index:06}-{shard_index:06}"


def is_shard_file_name(name: str) -> bool:
    return _SHARD_FILE_NAME.fullmatch(name) is not None


class OutputDirectory:
    def __init__(self, path: str) -> None:
        if not path:
            raise CorpusError("the name of the output directory is empty")
        self.path = get_storage(path).make_absolute(path)
        self._unfinished_path = f"{self.path}/{UNFINISHED_NAME}"

    @property
    def storage(self) -> LocalStorage | ArrowStorage:
        return get_storage(self.path)

    @property
    def staging_directory(self) -> str:
        return self.storage.get_staging_directory(self._unfinished_path)

    def is_output_file(self, path: str) -> bool:
        """Whether a job writes this file, which is then not an input even if it is in an input directory."""
        parent, _, name = path.rpartition("/")
        return (name == MANIFEST_NAME or is_shard_file_name(name)) and self.is_located_at(f"{parent}/")

    def is_located_at(self, directory: str) -> bool:
        storage = get_storage(directory)
        return storage.get_identity(storage.make_absolute(directory)) == self.storage.get_identity(self.path)

    def list_names(self) -> Collection[str]:
        return self.storage.list_directory(self.path) if self.storage.get_status(self.path) else ()

    def remove_files(self, names: Iterable[str]) -> None:
        for name in names:
            self.storage.remove_file(f"{self.path}/{name}")

    def read_previous_run(self) -> PreviousRun | None:
        """None if no earlier run has finished a shard with any document."""
        names = self.list_names()
        checkpoint_names = set(self.storage.list_directory(self._unfinished_path) if UNFINISHED_NAME in names else ())
        settings, shards = None, list[Shard]()
        if MANIFEST_NAME in names:
            settings, shards = read_manifest(self.path)
        elif _SETTINGS_NAME in checkpoint_names:
            settings = self._read_checkpoint(_SETTINGS_NAME)
            records = [self._read_checkpoint(name) for name in sorted(checkpoint_names) if name.startswith("shard-")]
            shards = [Shard.from_json(record) for record in records if record]
        if settings is None and any(map(is_shard_file_name, names)):
            raise ChangedError(f"{self.path} holds shards with no record of how they were written")
        if settings is None or not any(shard.documents for shard in shards):
            return None
        return PreviousRun(settings, shards, MANIFEST_NAME in names, checkpoint_names)

    @contextmanager
    def begin_run(self, settings: JobSettings, previous: PreviousRun | None) -> Iterator[None]:
        """Record the settings, and remove every file of an earlier run that `previous` does not describe."""
        self.storage.make_directory(self._unfinished_path)
        stale_names = [
            f"{UNFINISHED_NAME}/{name}"
            for name in self.storage.list_directory(self._unfinished_path)
            if name.endswith(".tmp") or (previous is None and name != _SETTINGS_NAME)
        ]
        self.remove_files(stale_names)
        self._write_json(f"{self._unfinished_path}/{_SETTINGS_NAME}", settings, settings["format_version"])
        names = self.list_names()
        if previous is None and MANIFEST_NAME in names:
            self.remove_files([MANIFEST_NAME])
        # A process that is killed between writing a shard's files and its checkpoint leaves unrecorded files.
        recorded_names = {file.name for shard in previous.shards for file in shard.files} if previous else set()
        self.remove_files(name for name in names if is_shard_file_name(name) and name not in recorded_names)
        try:
            yield
        finally:
            if self.storage.get_status(f"{self.path}/{MANIFEST_NAME}"):
                self.storage.remove_directory(self._unfinished_path)

    def write_shard(
        self, name: str, layout: ShardLayout, batches: Iterable[RowBatch], validate: Callable[[], None] = lambda: None
    ) -> tuple[list[ShardFile], int]:
        """Returns the files, none for an empty shard, and the row count. `validate` runs before any file appears."""
        writer_class = WRITERS[layout.format]
        suffixes = writer_class.get_suffixes(layout)
        row_count = token_count = 0
        with self._stage_files(len(suffixes)) as files, ExitStack() as cleanup:
            writer = writer_class(dict(zip(suffixes, files, strict=True)), layout, self.staging_directory, cleanup)
            for batch in batches:
                writer.write_rows(batch)
                row_count, token_count = row_count + batch.row_count, token_count + len(batch.ids)
            writer.finish()
            validate()
            shard_files = []
            if (token_count if writer_class.requires_tokens else row_count) > 0:
                for file, suffix in zip(files, suffixes, strict=True):
                    file.seek(0)
                    shard_files.append(describe_file(name + suffix, file))
                    self._publish_file(file, f"{self.path}/{name}{suffix}")
        return shard_files, row_count

    def write_shard_checkpoint(self, shard: Shard, format_version: int) -> None:
        self._write_json(f"{self._unfinished_path}/{shard.name}.json", shard, format_version)

    def write_task_checkpoint(self, task: Task, shard_count: int, format_version: int) -> None:
        path = f"{self._unfinished_path}/task-{task.index}.json"
        self._write_json(path, _make_task_checkpoint(task, shard_count), format_version)

    def is_task_up_to_date(self, task: Task, shard_count: int, previous: PreviousRun) -> bool:
        """Whether the task finished with this many shards, and its inputs still have the same sizes and times."""
        name = f"task-{task.index}.json"
        if task.has_pipe or name not in previous.checkpoint_names:
            return False
        return bool(self._read_checkpoint(name) == _make_task_checkpoint(task, shard_count))

    def write_manifest(self, settings: JobSettings, summary: Summary) -> None:
        for file in (file for shard in summary.shards for file in shard.files):
            if not has_expected_size(self.path, file):
                raise CorpusError(f"{self.path}/{file.name} was written, and is now missing or truncated")
        manifest = {**settings, **summary.compute_totals(), "shards": summary.shards}
        self._write_json(f"{self.path}/{MANIFEST_NAME}", manifest, settings["format_version"])

    @contextmanager
    def _stage_files(self, file_count: int) -> Iterator[list[IO[bytes]]]:
        """New local files for `_publish_file`. Those that are not published are removed."""
        paths = [make_temporary_path(self.staging_directory) for _ in range(file_count)]
        try:
            with ExitStack() as cleanup:
                yield [cleanup.enter_context(open(path, "w+b")) for path in paths]
        except OSError as error:
            raise CorpusError(
                f"cannot write to {self.path}: {error.strerror or error}. The same command resumes the job."
            ) from error
        finally:
            for path in paths:
                with suppress(FileNotFoundError):
                    os.remove(path)

    def _publish_file(self, file: IO[bytes], path: str) -> None:
        file.close()  # A network file system may report a full disk only now.
        self.storage.publish_file(file.name, path, self._unfinished_path)

    def _read_checkpoint(self, name: str) -> Any:
        return read_json(f"{self._unfinished_path}/{name}")

    def _write_json(self, path: str, value: object, format_version: int) -> None:
        with self._stage_files(1) as (file,):
            file.write(serialize_json(value, format_version))
            self._publish_file(file, path)


def _make_task_checkpoint(task: Task, shard_count: int) -> dict[str, Any]:
    spans = []
    for span in task.spans:
        is_directory, size, mtime_ns, ctime_ns, _ = span.file.status
        spans.append([span.file.path, span.start, span.stop, is_directory, size, mtime_ns, ctime_ns])
    return {"spans": spans, "shards": shard_count}
