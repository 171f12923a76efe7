"""From JSON Lines on disk to shards on disk: `tokc encode` against gigatoken's `encode_files`.

python benchmarks/corpus.py tokenizer.json corpus.jsonl --peer-python peers/bin/python

Each run is a fresh process on the same cores, timed from its start to its end, with its peak resident memory.
gigatoken writes no shards, so it is run twice: as it is, and with its result then saved as a raw array.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

GIGATOKEN_SCRIPT = """
import sys, time
import gigatoken

model, dtype, output_directory, *files = sys.argv[1:]
tokenizer = gigatoken.Tokenizer(model)
start_time = time.perf_counter()
rows = tokenizer.encode_files(gigatoken.JsonlFileSource(files, field="text"))
print(time.perf_counter() - start_time)
if dtype != "none":
    import awkward, numpy

    ids = awkward.to_numpy(awkward.flatten(rows))
    with open(f"{output_directory}/ids.bin", "wb") as file:
        for start in range(0, len(ids), 1 << 18):
            file.write(ids[start : start + (1 << 18)].astype(dtype))
    numpy.save(f"{output_directory}/lengths.npy", awkward.to_numpy(awkward.num(rows)))
"""
TOKC, PEER_WITH_OUTPUT, PEER_WITHOUT_OUTPUT = "tokc encode", "gigatoken, ids saved", "gigatoken, nothing saved"


class Run(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str


def measure_command(command: Sequence[str | Path], output_directory: Path) -> Run:
    """This process must stay small, because a child's peak memory starts from its parent's."""
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    if status:
        sys.exit(f"{command[0]} failed")
    return Run(seconds, usage.ru_maxrss * 1024 / 1e6, output)


def hash_ids(output_directory: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(output_directory.glob("*.bin")):
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()


def prepare_input_files(sources: list[Path], megabytes: float | None, file_count: int, directory: Path) -> list[Path]:
    """The sources, or `file_count` files of `megabytes` in total that repeat their lines."""
    if megabytes is None:
        return sources
    if not any(source.stat().st_size for source in sources):
        sys.exit("the input is empty")

    def repeat_lines() -> Iterator[bytes]:
        while True:
            for source in sources:
                with source.open("rb") as file:
                    yield from (line if line.endswith(b"\n") else line + b"\n" for line in file)

    lines, paths = repeat_lines(), [directory / f"{index:06}.jsonl" for index in range(file_count)]
    for path in paths:
        with path.open("wb") as file:
            while file.tell() < megabytes * 1e6 / file_count:
                file.write(next(lines))
    os.sync()
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a tokenizer.json")
    parser.add_argument("inputs", nargs="+", type=Path, help="JSON Lines with a field 'text'")
    parser.add_argument(
        "--peer-python", metavar="EXE", help="an interpreter with gigatoken; without it, tokc runs alone"
    )
    parser.add_argument("--name", help="the model's name if it is compiled already")
    parser.add_argument(
        "--megabytes", type=float, help="repeat the input to this size, which raises the hit rate of caches"
    )
    parser.add_argument("--files", type=int, default=1, help="with --megabytes: how many files to make")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])

    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory, tokc = Path(temporary_directory, "out"), [sys.executable, "-m", "tokc"]
        name = arguments.name or "benchmark"
        if not arguments.name:
            subprocess.run(
                [*tokc, "compile", arguments.model, "--name", name, "--out", temporary_directory], check=True
            )
            os.environ["TOKC_PATH"] = temporary_directory
        files = list(
            map(
                str,
                prepare_input_files(arguments.inputs, arguments.megabytes, arguments.files, Path(temporary_directory)),
            )
        )
        megabytes = sum(map(os.path.getsize, files)) / 1e6

        # gigatoken applies no template and matches special tokens.
        commands = {
            TOKC: [*tokc, "encode", name, *files, "--out", str(output_directory), "--no-template", "--special=match"]
        }
        measure_command(commands[TOKC], output_directory)
        manifest, ids = json.loads((output_directory / "manifest.json").read_bytes()), hash_ids(output_directory)
        print(f"{megabytes:,.0f} MB in {len(files)} files, {manifest['tokens']:,} tokens,", end=" ")
        print(f"{len(os.sched_getaffinity(0))} cores, median of {arguments.runs} runs")
        if arguments.peer_python:
            for label, dtype in ((PEER_WITH_OUTPUT, manifest["dtype"]), (PEER_WITHOUT_OUTPUT, "none")):
                commands[label] = [
                    arguments.peer_python,
                    "-c",
                    GIGATOKEN_SCRIPT,
                    arguments.model,
                    dtype,
                    str(output_directory),
                    *files,
                ]
            measure_command(commands[PEER_WITH_OUTPUT], output_directory)
            if hash_ids(output_directory) != ids:
                sys.exit("gigatoken's ids differ from tokc's, so their times cannot be compared")

        runs: dict[str, list[Run]] = {label: [] for label in commands}
        for _ in range(arguments.runs):  # Interleaved, so that background load affects all equally.
            for label, command in commands.items():
                runs[label].append(measure_command(command, output_directory))

    seconds = {label: statistics.median(run.seconds for run in samples) for label, samples in runs.items()}
    peak_megabytes = {label: f"{max(run.peak_megabytes for run in samples):,.0f}" for label, samples in runs.items()}
    if PEER_WITHOUT_OUTPUT in runs:
        seconds["gigatoken, the call alone"] = statistics.median(float(run.output) for run in runs[PEER_WITHOUT_OUTPUT])
    print(f"{'':28}{'seconds':>9}{'MB/s':>9}{'time / tokc':>13}{'peak MB':>10}")
    for label, duration in seconds.items():
        ratio = duration / seconds[TOKC]
        print(f"{label:28}{duration:9.2f}{megabytes / duration:9.0f}{ratio:13.2f}{peak_megabytes.get(label, ''):>10}")


if __name__ == "__main__":
    main()
