"""Compiles a tokenizer, encodes with it, and compares its results and speed with the reference's.

Usage: python examples/demo.py [SOURCE], where SOURCE is a file, a model directory or a hub name.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tokc

TEXT = "The tokenizer is no longer the bottleneck."


def run_tokc(*arguments: str) -> None:
    print(f"\n$ tokc {' '.join(arguments)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "tokc", *arguments]).returncode:
        sys.exit(status)


def main(source: str = os.path.relpath(Path(__file__).with_name("tokenizer.json"))) -> None:
    with tempfile.TemporaryDirectory() as directory:  # The demo leaves nothing installed.
        os.environ["TOKC_PATH"] = directory
        run_tokc("compile", source, "--name", "demo", "--out", directory)

        tokenizer = tokc.load("demo")
        ids = tokenizer.encode(TEXT)
        print(f'\n>>> tok = tokc.load("demo")\n>>> ids = tok.encode({TEXT!r})\n{ids}')
        print(f">>> [tok.id_to_token(id) for id in ids]\n{[tokenizer.id_to_token(token_id) for token_id in ids]}")
        print(f">>> tok.decode(ids)\n{tokenizer.decode(ids)!r}")

        run_tokc("verify", "demo", source, "--quick")
        run_tokc("bench", "demo", source)


if __name__ == "__main__":
    main(*sys.argv[1:2])
