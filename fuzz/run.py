"""Runs the fuzz targets one after another, and exits with 1 if any fails. `make fuzz` calls this.

Each target keeps its corpus, its log and any failing input in build/fuzz/TARGET. To reproduce a failure, run the
command on the first line of the log with the failing input's file in place of the corpus.
"""

import math
import shlex
import subprocess
import sys
from pathlib import Path

import click
from engine_build import DIRECTORY, build_fuzzer, get_engine_seeds
from parsers import PYTHON_TARGETS

from support.model_kinds import MODEL_KINDS

BUILD_DIRECTORY = DIRECTORY.parent / "build" / "fuzz"
TARGETS = [*MODEL_KINDS, *PYTHON_TARGETS]
INPUT_TIMEOUT_SECONDS = 60
# Atheris leaks the result of each comparison of arrays, so its process is restarted periodically.
MAX_PROCESS_SECONDS = 120


def run_fuzzer(target: str, seconds: int, directory: Path) -> bool:
    corpus = directory / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    if target in MODEL_KINDS:
        # The few inputs that expand to long texts would otherwise take nearly all the time.
        flags = ["-max_len=1024", "-entropic_scale_per_exec_time=1"]
        command, seeds = [build_fuzzer(MODEL_KINDS[target](), directory), *flags], get_engine_seeds()
    else:
        command, seeds = [sys.executable, DIRECTORY / "parsers.py", target], PYTHON_TARGETS[target][1]()
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    process_count = 1 if target in MODEL_KINDS else math.ceil(seconds / MAX_PROCESS_SECONDS)
    command += [f"-max_total_time={math.ceil(seconds / process_count)}", f"-timeout={INPUT_TIMEOUT_SECONDS}"]
    command += [f"-artifact_prefix={directory}/", corpus]
    with (directory / "log").open("w") as log:
        print(shlex.join(map(str, command)), file=log, flush=True)
        passed = all(subprocess.run(command, stdout=log, stderr=log).returncode == 0 for _ in range(process_count))
    lines = (directory / "log").read_text(errors="replace").splitlines()
    if passed:
        click.echo(
            f"{target}: {sum(int(line.split()[1]) for line in lines if line.startswith('Done ')):,} inputs passed"
        )
    else:
        click.echo("\n".join([*lines[-40:], f"{target}: FAILED, see {directory}"]))
    return passed


@click.command(help=__doc__)
@click.option("--seconds", type=click.IntRange(1), default=600, show_default=True, help="For each target.")
@click.argument("targets", nargs=-1, type=click.Choice(TARGETS))
def main(seconds: int, targets: tuple[str, ...]) -> None:
    passed = [run_fuzzer(target, seconds, BUILD_DIRECTORY / target) for target in targets or TARGETS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
