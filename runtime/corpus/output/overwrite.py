"""Locks the output directory, and replaces its shards only when the new ones are complete.

With `overwrite`, a job writes to the subdirectory `.replacement`, as to any output directory. The manifest there is the
commit point: before it exists the old shards are unchanged, and after it any later run finishes the replacement.
"""

from collections.abc import Callable

from tokc.corpus.errors import ChangedError
from tokc.corpus.manifest import MANIFEST_NAME, Summary, read_manifest
from tokc.corpus.output.directory import UNFINISHED_NAME, OutputDirectory, is_shard_file_name

_REPLACEMENT_NAME = ".replacement"


def write_output(
    output: OutputDirectory, write: Callable[[OutputDirectory], Summary], *, overwrite: bool, can_reread_inputs: bool
) -> Summary:
    """Call `write` with the directory to write to. It may be called twice if `can_reread_inputs`."""
    output.storage.make_directory(output.path)
    with output.storage.lock_directory(output.path):
        replacement = OutputDirectory(f"{output.path}/{_REPLACEMENT_NAME}")
        _finalize_replacement(output, replacement)
        names = output.list_names()
        if not (
            overwrite and any(name in (MANIFEST_NAME, UNFINISHED_NAME) or is_shard_file_name(name) for name in names)
        ):
            return write(output)
        if MANIFEST_NAME in names:
            read_manifest(output.path)  # Raises for another program's manifest.json, which must not be replaced.
        try:
            if _REPLACEMENT_NAME in names:
                try:
                    if can_reread_inputs:
                        return write(replacement)
                except ChangedError:
                    pass  # The unfinished replacement belongs to another job.
                output.storage.remove_directory(replacement.path)
            return write(replacement)
        finally:
            _finalize_replacement(output, replacement)


def _finalize_replacement(output: OutputDirectory, replacement: OutputDirectory) -> None:
    """Install a finished replacement, and remove one with nothing to resume. This is idempotent."""
    if not output.storage.get_status(replacement.path):
        return
    replacement_names = replacement.list_names()
    if MANIFEST_NAME in replacement_names:
        new_names = {file.name for shard in read_manifest(replacement.path)[1] for file in shard.files}
        old_names = output.list_names()
        if UNFINISHED_NAME in old_names:
            output.storage.remove_directory(f"{output.path}/{UNFINISHED_NAME}")
        output.remove_files(name for name in old_names if name == MANIFEST_NAME)
        output.remove_files(name for name in old_names if is_shard_file_name(name) and name not in new_names)
        for name in (*sorted(new_names.intersection(replacement_names)), MANIFEST_NAME):
            output.storage.move_file(f"{replacement.path}/{name}", f"{output.path}/{name}")
    elif any(map(is_shard_file_name, replacement_names)):
        return
    output.storage.remove_directory(replacement.path)
