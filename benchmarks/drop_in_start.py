"""Time transformers' `from_pretrained` and first call, with and without `tokc.hf.patch()`, on Linux.

Each run is a fresh process that has already imported transformers. tokc's figures include importing it. Private memory
is the growth of the process's anonymous memory. The model is read from a directory, so that no hub request is timed.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import click
import harness
from huggingface_hub import snapshot_download

MEASURE_SCRIPT = """
import json, pathlib, re, sys, time
from transformers import AutoTokenizer

def read_private_mb():
    return int(re.search(r"Anonymous: *(\\d+)", pathlib.Path("/proc/self/smaps_rollup").read_text())[1]) / 1024

private_mb, start = read_private_mb(), time.perf_counter()
if sys.argv[1] == "tokc":
    import tokc.hf
    tokc.hf.patch(compile=False)
tokenizer = AutoTokenizer.from_pretrained(sys.argv[2])
ids = tokenizer("What is a tokenizer? Größe, 東京")["input_ids"]
print(json.dumps({"ms": (time.perf_counter() - start) * 1e3, "private_mb": read_private_mb() - private_mb, "ids": ids}))
"""
FILE_PATTERNS = ["config.json", "tokenizer*", "special_tokens_map.json", "vocab.*", "merges.txt", "*.model", "*.jinja"]


def measure_start(library, directory):
    command = [sys.executable, "-c", MEASURE_SCRIPT, library, directory]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@click.command(help=__doc__)
@click.option("--model", default="FacebookAI/xlm-roberta-base", show_default=True, help="A directory or a hub name.")
@click.option("--runs", "run_count", type=click.IntRange(1), default=5, show_default=True)
@harness.reuse_option
@harness.json_option
def main(model, run_count, reuse, output):
    directory = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILE_PATTERNS)
    data_home = harness.CACHE_DIRECTORY / "drop-in-start" / Path(model).name
    os.environ |= {"XDG_DATA_HOME": str(data_home), "TRANSFORMERS_VERBOSITY": "error"}
    if not (reuse and data_home.exists()):
        shutil.rmtree(data_home, ignore_errors=True)
        subprocess.run(
            [sys.executable, "-m", "tokc", "compile", directory, "--transformers", "--name=start"], check=True
        )

    results = {"transformers": [], "tokc": []}
    for _ in range(run_count):
        for library, runs in results.items():
            runs.append(measure_start(library, directory))
    if len({tuple(run["ids"]) for runs in results.values() for run in runs}) != 1:
        raise click.ClickException("the ids differ")

    rows = []
    click.echo(f"{'':<12}{'transformers':>14}{'tokc':>10}{'ratio':>8}")
    for unit in "ms", "private_mb":
        original, patched = (statistics.median(run[unit] for run in runs) for runs in results.values())
        click.echo(f"{unit:<12}{original:>14.1f}{patched:>10.1f}{original / patched:>8.1f}")
        rows.append({"model": model, "unit": unit, "transformers": original, "tokc": patched})
    harness.write_rows(output, rows)


if __name__ == "__main__":
    main()
