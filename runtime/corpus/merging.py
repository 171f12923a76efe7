"""`merge`: joins finished output directories into one shard."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from typing import Any

from tokc.corpus.errors import ChangedError, CorpusError
from tokc.corpus.formats import ShardLayout
from tokc.corpus.manifest import FORMAT_VERSION, Shard, Summary, has_valid_checksum
from tokc.corpus.options import Options
from tokc.corpus.output.directory import JobSettings, OutputDirectory, format_shard_name
from tokc.corpus.output.overwrite import write_output
from tokc.corpus.reader import Shards
from tokc.file_system import StrPath

# The options that determine the layout of a row. Those that only select the input may differ between sources.
_SHARED_OPTIONS = ("format", "add_special_tokens", "separator", "chat", "pack")


def merge(directories: StrPath | Iterable[StrPath], out: StrPath, *, overwrite: bool = False) -> Summary:
    """Write the rows of finished local directories, in order, as one shard in `out`. The sources are not modified.

    >>> merge(["books", "web"], "all").shards[0].name
    'shard-000000-000000'
    """
    output = OutputDirectory(os.fspath(out))
    sources = [Shards(path) for path in ([directories] if isinstance(directories, str | os.PathLike) else directories)]
    if not sources:
        raise CorpusError("no directory to merge was given")
    paths = [source.directory for source in sources]
    for source in sources:
        if paths.count(source.directory) > 1:
            raise CorpusError(f"{source.directory} is given more than once")
        if output.is_located_at(source.directory):
            raise CorpusError(f"{source.directory} cannot be both a source and the output")
        _check_compatible(sources[0], source)
    settings = {
        "format_version": FORMAT_VERSION,
        "tokenizer": sources[0].manifest["tokenizer"],
        "options": _get_options(sources[0]),
        "dtype": sources[0].manifest["dtype"],
        "merged_from": [{"path": source.directory, "options": _get_options(source)} for source in sources],
    }
    return write_output(
        output, partial(_write_merged_shard, sources, settings), overwrite=overwrite, can_reread_inputs=True
    )


def _get_options(source: Shards) -> dict[str, Any]:
    return {**asdict(Options()), **source.manifest["options"]}


def _get_shared_settings(source: Shards) -> dict[str, Any]:
    tokenizer, options = source.manifest["tokenizer"], _get_options(source)
    return {
        **{name: options[name] for name in _SHARED_OPTIONS},
        "the tokenizer's fingerprint": tokenizer["fingerprint"],
        "the chat template's SHA-256": tokenizer.get("chat_template_sha256"),
        "the list of markup token ids": tokenizer.get("markup_token_ids"),
        "dtype": source.manifest["dtype"],
    }


def _check_compatible(first: Shards, other: Shards) -> None:
    other_settings = _get_shared_settings(other)
    for name, value in _get_shared_settings(first).items():
        if other_settings[name] != value:
            raise CorpusError(
                f"cannot merge: {name} is {value!r} in {first.directory}, "
                f"and {other_settings[name]!r} in {other.directory}"
            )


def _write_merged_shard(sources: list[Shards], settings: JobSettings, output: OutputDirectory) -> Summary:
    input_ranges = [input_range for source in sources for input_range in source.summary.input_ranges]
    if previous := output.read_previous_run():
        if changed_keys := [key for key, value in settings.items() if previous.settings.get(key) != value]:
            raise ChangedError(
                f"the shards in {output.path} were written with other settings: {', '.join(changed_keys)}"
            )
        if Summary(previous.shards).input_ranges != input_ranges:
            raise ChangedError(f"the shards in {output.path} were merged from other inputs")
    for source in sources:
        source.verify()
    with output.begin_run(settings, previous):
        if previous and all(has_valid_checksum(output.path, file) for file in previous.shards[0].files):
            return Summary(previous.shards, reused=1)
        name = format_shard_name(0, 0)
        batches = (batch for source in sources for batch in source.read_batches())
        files, row_count = output.write_shard(name, ShardLayout.from_settings(settings), batches)
        summary = Summary([Shard.from_input_ranges(name, input_ranges, row_count, files)])
        output.write_manifest(settings, summary)
    return summary
