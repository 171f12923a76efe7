"""Decides what a job can reuse from earlier runs in its output directory."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from tokc.corpus.encoder import get_too_long_skip_reason
from tokc.corpus.errors import ChangedError
from tokc.corpus.manifest import FORMAT_VERSION, Shard, Summary
from tokc.corpus.options import Options
from tokc.corpus.output.directory import JobSettings, OutputDirectory, PreviousRun
from tokc.corpus.plan import Task


@dataclass
class ResumeState:
    """The shards of one task that earlier runs finished."""

    shards: dict[str, Shard] = field(default_factory=dict)
    is_up_to_date: bool = False  # These are all of its shards, and none of its inputs has been modified since.
    is_output_finished: bool = False  # They belong to a finished data set, to which nothing may be added.


def check_settings(previous: PreviousRun, settings: JobSettings, directory: str) -> None:
    """Raise `ChangedError` unless a job with these settings would have written the previous run's shards."""
    old_settings, prefix = previous.settings, f"the shards in {directory} were written"
    if old_settings["format_version"] > FORMAT_VERSION:
        raise ChangedError(f"{prefix} by a later version of tokc")
    if "merged_from" in old_settings:
        raise ChangedError(f"{prefix} by `tokc merge`")
    old_tokenizer = old_settings["tokenizer"]
    if old_tokenizer["fingerprint"] != settings["tokenizer"]["fingerprint"]:
        raise ChangedError(f"{prefix} with another tokenizer ({old_tokenizer['name']}, {old_tokenizer['fingerprint']})")
    old_options = asdict(Options()) | old_settings["options"]
    changeable_names = _find_changeable_options(previous, old_options)
    for name, value in settings["options"].items():
        if old_options[name] != value and name not in changeable_names:
            raise ChangedError(f"{prefix} with other options: {name} was {old_options[name]!r}, and is now {value!r}")
    if old_tokenizer.get("chat_template_sha256") != settings["tokenizer"].get("chat_template_sha256"):
        raise ChangedError(f"{prefix} with another chat template")
    if old_tokenizer.get("markup_token_ids") != settings["tokenizer"].get("markup_token_ids"):
        raise ChangedError(f"{prefix} with other markup tokens, which the tokenizer's chat template determines")


def _find_changeable_options(previous: PreviousRun, old_options: dict[str, Any]) -> set[str]:
    """A job that stopped at a record may continue with another policy for it, if no written shard used the policy."""
    too_long_skip_reason = get_too_long_skip_reason(
        Options(pack=old_options["pack"], too_long_policy=old_options["too_long_policy"])
    )
    has_skipped_bad_record = any(reason != too_long_skip_reason for _, _, reason in Summary(previous.shards).skipped)
    if previous.is_finished or has_skipped_bad_record:
        return set()
    return {"skip_bad", "too_long_policy"} if old_options["too_long_policy"] == "error" else {"skip_bad"}


def get_resume_states(output: OutputDirectory, previous: PreviousRun | None, tasks: list[Task]) -> list[ResumeState]:
    if previous is None:
        return [ResumeState() for _ in tasks]
    shards_by_task: dict[int, dict[str, Shard]] = defaultdict(dict)
    for shard in previous.shards:
        shards_by_task[int(shard.name.split("-")[1])][shard.name] = shard
    if max(shards_by_task) >= len(tasks) or (previous.is_finished and len(shards_by_task) != len(tasks)):
        raise ChangedError(
            f"the inputs have changed since the shards in {output.path} were written: "
            f"the task count was {'' if previous.is_finished else 'at least '}{max(shards_by_task) + 1}, "
            f"and is now {len(tasks)}"
        )
    return [
        ResumeState(shards, output.is_task_up_to_date(task, len(shards), previous), previous.is_finished)
        if (shards := shards_by_task.get(task.index))
        else ResumeState()
        for task in tasks
    ]
