"""`encode` and `count`: find the inputs, divide them into tasks, run those, and write the manifest."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from tokc.corpus.encoder import choose_dtype
from tokc.corpus.errors import CorpusError
from tokc.corpus.input import conversations
from tokc.corpus.input.discovery import InputFile, find_input_files
from tokc.corpus.local import Runner, WorkItem, run_locally
from tokc.corpus.manifest import FORMAT_VERSION, Summary, renumber_lines
from tokc.corpus.options import InputFormat, Options, OutputFormat, SpecialPolicy, TooLongPolicy
from tokc.corpus.output.directory import JobSettings, OutputDirectory
from tokc.corpus.output.overwrite import write_output
from tokc.corpus.output.resume import ResumeState, check_settings, get_resume_states
from tokc.corpus.plan import Task, make_tasks
from tokc.corpus.task import Job, ProgressCallback
from tokc.cpu_count import count_usable_cpus
from tokc.file_system import StrPath

if TYPE_CHECKING:
    from tokc.api import Tokenizer

type ProgressHandler = Callable[[int, int | None], None]


class JobKeywords(TypedDict, total=False):
    """The keywords of both `encode` and `count`. docs/corpus.md has their meanings and defaults."""

    input_format: InputFormat | None
    field: str
    lines: bool
    add_special_tokens: bool
    special: SpecialPolicy
    separator: str | int | None
    skip_bad: bool
    shard_size: int
    chat: bool
    pack: int | None
    too_long_policy: TooLongPolicy | None
    threads: int | None
    ray: str | None
    progress: ProgressHandler | None


@dataclass(frozen=True)
class _JobArguments:
    """The validated arguments of a call."""

    options: Options
    files: list[InputFile]
    duplicate_paths: list[str]
    runner: AbstractContextManager[Runner]
    progress: ProgressHandler | None


def encode(
    tokenizer: Tokenizer,
    inputs: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    format: OutputFormat = "megatron",
    overwrite: bool = False,
    **keywords: Unpack[JobKeywords],
) -> Summary:
    """Write the documents of `inputs` as shards in the directory `out`, or resume an interrupted run.

    >>> encode(tokc.load("gpt2"), ["a.jsonl", "more/"], "shards", separator="<|endoftext|>").documents
    7158
    >>> encode(tokc.load("qwen3"), "chats.jsonl", "packed", format="parquet", chat=True, pack=4096).rows
    512
    """
    output = OutputDirectory(os.fspath(out))
    arguments = _validate_arguments(tokenizer, inputs, output, format=format, **keywords)
    with arguments.runner as run_tasks:
        write = partial(_write_shards, tokenizer, arguments, run_tasks)
        can_reread_inputs = not any(file.is_pipe for file in arguments.files)
        return write_output(output, write, overwrite=overwrite, can_reread_inputs=can_reread_inputs)


def count(tokenizer: Tokenizer, inputs: StrPath | Iterable[StrPath], **keywords: Unpack[JobKeywords]) -> Summary:
    """Count the documents and tokens that `encode` would write.

    >>> count(tokc.load("gpt2"), "a.jsonl").tokens
    9503012
    """
    arguments = _validate_arguments(tokenizer, inputs, None, **keywords)
    tasks = make_tasks(arguments.files, arguments.options, FORMAT_VERSION)
    with arguments.runner as run_tasks:
        return _run_job(
            Job(tokenizer, arguments.options), arguments, run_tasks, [(task, ResumeState()) for task in tasks]
        )


def _validate_arguments(
    tokenizer: Tokenizer,
    inputs: StrPath | Iterable[StrPath],
    output: OutputDirectory | None,
    *,
    separator: str | int | None = None,
    threads: int | None = None,
    ray: str | None = None,
    progress: ProgressHandler | None = None,
    **option_values: Any,
) -> _JobArguments:
    if is_chat := option_values.get("chat"):
        option_values.setdefault("field", conversations.DEFAULT_FIELD)
        _check_chat_template(tokenizer)
    if option_values.get("pack") is not None and option_values.get("too_long_policy") is None:
        option_values["too_long_policy"] = "error" if is_chat else "split"
    options = Options(**option_values, separator=_resolve_separator(tokenizer, separator))
    if threads is not None and threads < 1:
        raise CorpusError(f"threads is {threads}, and must be positive")
    input_paths = [os.fspath(item) for item in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    files, duplicate_paths = find_input_files(input_paths, options, output)
    runner: AbstractContextManager[Runner]
    if ray is None:
        runner = nullcontext(partial(run_locally, thread_count=threads or count_usable_cpus()))
    elif any(file.is_pipe for file in files):
        raise CorpusError("Ray's workers cannot read standard input or a pipe: save it to a file that they can reach")
    else:
        from tokc.corpus.cluster import connect_to_ray

        runner = connect_to_ray(tokenizer, ray)
    return _JobArguments(options, files, duplicate_paths, runner, progress)


def _write_shards(
    tokenizer: Tokenizer, arguments: _JobArguments, run_tasks: Runner, output: OutputDirectory
) -> Summary:
    previous = output.read_previous_run()
    format_version = previous.settings["format_version"] if previous else FORMAT_VERSION
    settings = _make_settings(tokenizer, arguments.options, format_version)
    if previous:
        check_settings(previous, settings, output.path)
    tasks = make_tasks(arguments.files, arguments.options, format_version)
    work_items = list(zip(tasks, get_resume_states(output, previous, tasks), strict=True))
    with output.begin_run(settings, previous):
        summary = _run_job(Job(tokenizer, arguments.options, output, format_version), arguments, run_tasks, work_items)
        if not summary.documents:
            raise CorpusError("the input holds no documents")
        output.write_manifest(settings, summary)
    return summary


def _make_settings(tokenizer: Tokenizer, options: Options, format_version: int) -> JobSettings:
    tokenizer_settings: dict[str, object] = {"name": tokenizer.name, "fingerprint": tokenizer.fingerprint}
    if options.chat:
        templates = json.dumps(tokenizer.chat_templates, sort_keys=True)
        tokenizer_settings["chat_template_sha256"] = hashlib.sha256(templates.encode()).hexdigest()
    elif options.special != "match":
        # A module from 0.1.0 has no markup tokens, and lacks the method.
        markup_ids: list[int] = getattr(tokenizer, "_list_markup_ids", list)()
        if markup_ids:
            tokenizer_settings["markup_token_ids"] = markup_ids
    return {
        "format_version": format_version,
        "tokenizer": tokenizer_settings,
        "options": asdict(options),
        "dtype": choose_dtype(tokenizer, options),
    }


def _run_job(job: Job, arguments: _JobArguments, run_tasks: Runner, work_items: list[WorkItem]) -> Summary:
    report_progress = _make_progress_callback([task for task, _ in work_items], arguments.progress)
    results: dict[int, Summary] = {}
    # Tasks with old shards run first, so that a changed input is detected before any new shard is written.
    for has_old_shards in (True, False):
        items = [(task, state) for task, state in work_items if bool(state.shards) == has_old_shards]
        results.update(zip([task.index for task, _ in items], run_tasks(job, items, report_progress), strict=True))
    shards = [shard for task, _ in work_items for shard in results[task.index].shards]
    summary = Summary(shards, sum(result.reused for result in results.values()), arguments.duplicate_paths)
    renumber_lines(summary.input_ranges)
    if not summary.documents and (skipped := summary.skipped):
        path, line, reason = skipped[0]
        raise CorpusError(
            f"the input holds no documents: every record was skipped ({len(skipped):,}). "
            f"The first is {path}:{line}: {reason}"
        )
    return summary


def _check_chat_template(tokenizer: Tokenizer) -> None:
    if not hasattr(tokenizer, "chat_template"):
        raise CorpusError(f"{tokenizer.name} was compiled before tokc had chat templates: compile it again")
    if not tokenizer.chat_templates:
        raise CorpusError(
            f"{tokenizer.name} has no chat template: compile it from the model's directory or hub name, "
            "or give --chat-template FILE"
        )


def _resolve_separator(tokenizer: Tokenizer, separator: str | int | None) -> int | None:
    if separator is None:
        return None
    token_id = tokenizer.token_to_id(separator) if isinstance(separator, str) else int(separator)
    special_tokens = [token["content"] for token in tokenizer.added_tokens if token.get("special")]
    hint = f" (its special tokens include {', '.join(special_tokens[:8])})" if special_tokens else ""
    if token_id is None or not 0 <= token_id <= tokenizer.max_token_id:
        raise CorpusError(f"the separator {separator!r} is not a token of {tokenizer.name}{hint}")
    if isinstance(separator, str):
        is_added = not separator.isspace() and any(token["id"] == token_id for token in tokenizer.added_tokens)
        # SentencePiece's control pieces are not added tokens, but decode to nothing, as special tokens do.
        if not is_added and tokenizer.decode([token_id, token_id]):
            raise CorpusError(
                f"the separator {separator!r} is an ordinary token of {tokenizer.name}, which also occurs inside "
                f"documents{hint}. To use it anyway, give --separator-id {token_id}."
            )
    return token_id


def _make_progress_callback(tasks: list[Task], progress: ProgressHandler | None) -> ProgressCallback:
    """The callback sums the stored bytes that all threads have read, and passes the sum to `progress`."""
    total_bytes = None if any(task.has_pipe for task in tasks) else sum(task.stored_bytes for task in tasks)
    read_bytes, lock = 0, Lock()

    def report_progress(stored_bytes: int) -> None:
        nonlocal read_bytes
        if progress:
            with lock:
                read_bytes += stored_bytes
                progress(read_bytes, total_bytes)

    return report_progress
