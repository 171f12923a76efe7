"""A job that was interrupted resumes to the bytes of a clean run, and a changed job never adds to old output."""

import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.corpus import (  # noqa: F401
    FORMATS,
    compiled_tokenizer,
    compress,
    convert_to_lists,
    encode_reference,
    format_jsonl,
    generate_documents,
    generic_tokenizer,
    read_tree,
    write_file,
)
from tokc.corpus import BadRecordError, ChangedError, CorpusError, Shards, encode, merge
from tokc.corpus.storage import LocalStorage

SHARD_SIZE = 6000

# The command, killed just before its Nth change to the output directory.
KILLED_COMMAND = """
import itertools, os, signal, sys
from tokc.compiler.cli import main

kill_step, steps = int(sys.argv.pop(1)), itertools.count()

def kill_at_step(event, arguments):
    creates_file = event == "open" and str(arguments[0]).endswith(".tmp")
    if (creates_file or event in ("os.rename", "os.remove", "os.rmdir")) and next(steps) == kill_step:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_at_step)
main()
"""


class InterruptedJobError(Exception):
    pass


@pytest.fixture
def inputs(tmp_path):
    directory = tmp_path / "in"
    write_file(directory / "a.jsonl", format_jsonl(generate_documents(80, 1)))
    write_file(directory / "b.jsonl.zst", compress(format_jsonl(generate_documents(80, 2)), ".zst"))
    pq.write_table(pa.table({"text": generate_documents(80, 3)}), directory / "c.parquet", row_group_size=30)
    return directory


def start_and_interrupt(tok, inputs, output_directory, **options):
    def stop_at_last_block(read_bytes, total):
        if read_bytes == total:
            raise InterruptedJobError

    with pytest.raises(InterruptedJobError):
        encode(tok, inputs, output_directory, shard_size=SHARD_SIZE, threads=1, progress=stop_at_last_block, **options)
    assert len(list(output_directory.glob("*.bin"))) > 5 and not (output_directory / "manifest.json").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_a_job_killed_at_random_steps_resumes(compiled_tok, inputs, tmp_path, format):
    piped_path = write_file(
        tmp_path / "piped",
        format_jsonl(generate_documents(40, 4)) + b"{broken\n" + format_jsonl(generate_documents(40, 5)),
    )
    extra_arguments = ["-"] if format == "npy" else ["--input-format=jsonl", piped_path] if format == "parquet" else []
    source = inputs / "*.jsonl*" if format == "parquet" else inputs
    arguments = [
        "encode",
        compiled_tok.name,
        source,
        *extra_arguments,
        f"--format={format}",
        f"--shard-size={SHARD_SIZE}",
        "--skip-bad",
    ]
    arguments += ["--pack=300"] if format == "parquet" else []

    def run_until_killed(output_directory, kill_step):
        command = [
            sys.executable,
            "-c",
            KILLED_COMMAND,
            str(kill_step),
            *arguments,
            "--threads=3",
            "--out",
            output_directory,
        ]
        return subprocess.run(command, input=piped_path.read_bytes(), capture_output=True, timeout=120)

    assert run_until_killed(tmp_path / "clean", -1).returncode == 0
    clean, rng, kill_count = read_tree(tmp_path / "clean"), random.Random(format), 0
    while (
        result := run_until_killed(tmp_path / "out", rng.randrange(50) + 3 * kill_count)
    ).returncode == -signal.SIGKILL:
        kill_count += 1
        visible = {name: data for name, data in read_tree(tmp_path / "out").items() if not name.startswith(".")}
        assert visible.items() <= clean.items()
    assert result.returncode == 0 and b"kept from an earlier run" in result.stdout, result.stderr
    assert kill_count > 1 and read_tree(tmp_path / "out") == clean


def test_a_failed_write_resumes(compiled_tok, inputs, tmp_path):
    write_file(inputs / "d.jsonl", format_jsonl(["fox " * 50_000]))
    arguments = ["encode", compiled_tok.name, inputs, f"--shard-size={SHARD_SIZE}", "--out", tmp_path / "out"]
    result = subprocess.run(
        [sys.executable, "-m", "tokc", *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert result.returncode == 1 and "The same command resumes" in result.stderr
    assert not list((tmp_path / "out").rglob("*.tmp"))
    assert encode(compiled_tok, inputs, tmp_path / "out", shard_size=SHARD_SIZE).reused > 5
    encode(compiled_tok, inputs, tmp_path / "clean", shard_size=SHARD_SIZE)
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "clean")


@pytest.fixture(params=["unfinished", "finished"])
def output_directory(request, tok, inputs, tmp_path):
    if request.param == "finished":
        encode(tok, inputs, tmp_path / "out", shard_size=SHARD_SIZE)
    else:
        start_and_interrupt(tok, inputs, tmp_path / "out")
    return tmp_path / "out"


def test_finished_shards_are_kept_and_corrupt_ones_rewritten(tok, inputs, output_directory, tmp_path):
    kept, corrupted, deleted = sorted(output_directory.glob("*.bin"))[:3]
    inode = kept.stat().st_ino
    corrupted.write_bytes(corrupted.read_bytes()[::-1])
    deleted.unlink()
    os.utime(inputs / "b.jsonl.zst", (1, 1))  # Its content is the same.
    encode(tok, inputs, output_directory, shard_size=SHARD_SIZE)
    encode(tok, inputs, tmp_path / "clean", shard_size=SHARD_SIZE)
    assert kept.stat().st_ino == inode and read_tree(output_directory) == read_tree(tmp_path / "clean")


def edit_and_restore_mtime(inputs):
    path = inputs / "a.jsonl"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"fox", b"dog", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "same size and time": edit_and_restore_mtime,
    "longer": lambda inputs: write_file(
        inputs / "b.jsonl.zst", compress(format_jsonl(generate_documents(81, 2)), ".zst")
    ),
    "shorter": lambda inputs: write_file(
        inputs / "b.jsonl.zst", compress(format_jsonl(generate_documents(30, 2)), ".zst")
    ),
    "new file": lambda inputs: write_file(inputs / "0.jsonl", format_jsonl(["new"])),
    "removed file": lambda inputs: (inputs / "b.jsonl.zst").unlink(),
    "parquet": lambda inputs: pq.write_table(pa.table({"text": generate_documents(80, 4)}), inputs / "c.parquet"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_input_is_refused(tok, inputs, output_directory, tmp_path, change):
    before = {file: file.read_bytes() for file in output_directory.glob("[!.]*")}
    CHANGES[change](inputs)
    with pytest.raises(ChangedError, match="input.*--overwrite"):
        encode(tok, inputs, output_directory, shard_size=SHARD_SIZE)
    assert all(file.read_bytes() == data for file, data in before.items())
    encode(tok, inputs, output_directory, shard_size=SHARD_SIZE, overwrite=True)
    encode(tok, inputs, tmp_path / "clean", shard_size=SHARD_SIZE)
    assert read_tree(output_directory) == read_tree(tmp_path / "clean")


def test_a_changed_task_count_is_reported_with_both_counts(tok, tmp_path):
    paths = [write_file(tmp_path / f"{name}.jsonl", format_jsonl(["the fox " * 10])) for name in "abc"]
    encode(tok, paths, tmp_path / "out", shard_size=100)
    with pytest.raises(ChangedError, match="the task count was 3, and is now 2"):
        encode(tok, paths[:2], tmp_path / "out", shard_size=100)


def test_a_changed_tokenizer_or_option_is_refused(tok, inputs, output_directory):
    before = read_tree(output_directory)
    with pytest.raises(ChangedError, match="another tokenizer"):
        encode(tok.derive(template="$A <eos>"), inputs, output_directory, shard_size=SHARD_SIZE)
    for name, value in {"separator": 1, "format": "npy", "special": "match", "field": "id", "shard_size": 99}.items():
        with pytest.raises(ChangedError, match=f"{name} was"):
            encode(tok, inputs, output_directory, **{"shard_size": SHARD_SIZE, name: value})
    assert read_tree(output_directory) == before


def test_a_chat_template_that_changes_the_ids_of_plain_text_is_refused(tok, tmp_path):
    path = write_file(tmp_path / "a.jsonl", format_jsonl(["a <think> b"]))
    plain = tok.derive(added_tokens=[{"content": "<think>", "special": False}])
    with_markup = plain.derive(chat_template="<think>{{ messages[0].content }}")
    assert plain.fingerprint == with_markup.fingerprint
    assert plain.encode("<think>", special="text") != with_markup.encode("<think>", special="text")
    encode(plain, path, tmp_path / "out")
    assert encode(plain.derive(chat_template="{{ messages[0].content }}"), path, tmp_path / "out").reused == 1
    with pytest.raises(ChangedError, match="other markup tokens"):
        encode(with_markup, path, tmp_path / "out")
    encode(with_markup, path, tmp_path / "other")
    with pytest.raises(CorpusError, match="markup token ids"):
        merge([tmp_path / "out", tmp_path / "other"], tmp_path / "merged")


def test_nothing_is_added_to_a_finished_data_set(tok, inputs, tmp_path):
    encode(tok, inputs, tmp_path / "out", shard_size=SHARD_SIZE)
    before = read_tree(tmp_path / "out")
    for data in (format_jsonl(["new"]), format_jsonl(generate_documents(80))):
        write_file(inputs / "z.jsonl", data)
        with pytest.raises(ChangedError):
            encode(tok, inputs, tmp_path / "out", shard_size=SHARD_SIZE)
        assert read_tree(tmp_path / "out") == before


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("repair_method", ["repair", "skip"])
def test_a_job_continues_after_a_bad_record(tok, tmp_path, repair_method, suffix):
    def write_input(data):
        return write_file(tmp_path / f"a.jsonl{suffix}", compress(data, suffix) if suffix else data)

    texts = generate_documents(80)
    path = write_input(format_jsonl(texts) + b"{broken\n")
    for _ in range(2):
        with pytest.raises(BadRecordError, match="line 81"):
            encode(tok, path, tmp_path / "out", shard_size=SHARD_SIZE)
    if repair_method == "repair":
        write_input(format_jsonl(texts))
    assert encode(tok, path, tmp_path / "out", shard_size=SHARD_SIZE, skip_bad=repair_method == "skip").reused > 1
    assert convert_to_lists(Shards(tmp_path / "out")) == encode_reference(texts)


def test_output_among_the_inputs_is_not_read(tok, inputs):
    first = encode(tok, inputs, inputs, format="parquet")
    assert encode(tok, inputs, inputs, format="parquet", overwrite=True) == first
    assert {"a.jsonl", "b.jsonl.zst", "c.parquet"} < read_tree(inputs).keys()


def test_a_shell_glob_that_later_matches_the_output_resumes(tok, inputs, tmp_path):
    output_directory = inputs / "shards"
    start_and_interrupt(tok, sorted(inputs.iterdir()), output_directory)
    assert encode(tok, sorted(inputs.iterdir()), output_directory, shard_size=SHARD_SIZE).reused > 5
    assert convert_to_lists(Shards(output_directory)) == encode_reference(
        generate_documents(80, 1) + generate_documents(80, 2) + generate_documents(80, 3)
    )
    with pytest.raises(CorpusError, match="shards: no input file found"):
        encode(tok, output_directory, output_directory, overwrite=True)


def test_files_of_unknown_origin_are_not_modified(tok, inputs, tmp_path):
    unrelated_manifest = write_file(tmp_path / "app/manifest.json", b'{"name": "an app"}')
    with pytest.raises(CorpusError, match="not written by tokc"):
        encode(tok, inputs, unrelated_manifest.parent, overwrite=True)
    unlisted_shard = write_file(tmp_path / "old/shard-000007-000000.bin", b"ids")
    with pytest.raises(ChangedError, match="no record"):
        encode(tok, inputs, unlisted_shard.parent)
    assert unrelated_manifest.exists() and unlisted_shard.exists()


def test_concurrent_jobs_in_one_directory_are_refused(tok, inputs, tmp_path):
    with pytest.raises(CorpusError, match="another job"):
        encode(tok, inputs, tmp_path / "out", progress=lambda *_: encode(tok, inputs, tmp_path / "out"))


def read_visible_files(directory):
    return {name: data for name, data in read_tree(directory).items() if not name.startswith(".")}


@pytest.mark.parametrize("data", [b"{broken\n", b"", b'{"body": "a"}\n', format_jsonl(generate_documents(80)) + b"{"])
def test_a_failed_overwrite_keeps_the_old_shards(tok, inputs, output_directory, tmp_path, data):
    before = read_visible_files(output_directory)
    with pytest.raises(CorpusError):
        encode(tok, write_file(tmp_path / "new.jsonl", data), output_directory, shard_size=SHARD_SIZE, overwrite=True)
    assert read_visible_files(output_directory) == before
    assert encode(tok, inputs, output_directory, shard_size=SHARD_SIZE).reused > 5


def test_a_failed_overwrite_resumes_or_is_replaced(tok, inputs, tmp_path):
    texts, options = generate_documents(80), {"shard_size": SHARD_SIZE, "overwrite": True, "threads": 1}
    path = write_file(tmp_path / "new.jsonl", format_jsonl(texts) + b"{")
    for output_format, is_resumed in ("megatron", True), ("npy", False):
        encode(tok, inputs, tmp_path / "out", overwrite=True)
        with pytest.raises(BadRecordError):
            encode(tok, path, tmp_path / "out", **options)
        summary = encode(tok, path, tmp_path / "out", format=output_format, skip_bad=True, **options)
        encode(tok, path, tmp_path / output_format, format=output_format, skip_bad=True, **options)
        assert bool(summary.reused) == is_resumed
        assert read_tree(tmp_path / "out") == read_tree(tmp_path / output_format)


def test_overwrite_interrupted_at_any_step_loses_neither_data_set(tok, inputs, tmp_path, monkeypatch):
    path = write_file(tmp_path / "new.jsonl", format_jsonl(generate_documents(30)))
    encode(tok, inputs / "a.jsonl", tmp_path / "old", shard_size=SHARD_SIZE)
    encode(tok, path, tmp_path / "new", shard_size=SHARD_SIZE)
    old, new = read_tree(tmp_path / "old"), read_tree(tmp_path / "new")

    def make_failing_method(method, steps, failing_step):
        def call_or_fail(*arguments):
            if next(steps) >= failing_step:
                raise InterruptedJobError
            return method(*arguments)

        return call_or_fail

    for failing_step in itertools.count():
        output_directory, steps = shutil.copytree(tmp_path / "old", tmp_path / str(failing_step)), itertools.count()
        with monkeypatch.context() as patch, suppress(InterruptedJobError):
            for name in ("move_file", "remove_file", "remove_directory"):
                patch.setattr(LocalStorage, name, make_failing_method(getattr(LocalStorage, name), steps, failing_step))
            encode(tok, path, output_directory, shard_size=SHARD_SIZE, overwrite=True)
            break
        if (output_directory / "manifest.json").exists():
            assert read_visible_files(output_directory) in (old, new)
        # Once the old shards are modified, the new ones are complete, and a run without `overwrite` installs them.
        is_old = read_visible_files(output_directory) == old
        assert encode(tok, path, output_directory, shard_size=SHARD_SIZE, overwrite=is_old).reused or is_old
        assert read_tree(output_directory) == new
    assert failing_step > 15
