"""The example for Hugging Face `datasets`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.corpus import compiled_tokenizer, encode_reference, format_jsonl, generate_documents, write_file  # noqa: F401

datasets = pytest.importorskip("datasets")


def test_the_datasets_example(compiled_tok, tmp_path):
    texts = generate_documents(100)
    example = Path(__file__).parents[3] / "examples/datasets_map.py"
    subprocess.run(
        [
            sys.executable,
            example,
            compiled_tok.name,
            write_file(tmp_path / "a.jsonl", format_jsonl(texts)),
            tmp_path / "out",
        ],
        env={**os.environ, "HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"},
        check=True,
    )
    assert datasets.load_from_disk(tmp_path / "out")[:]["input_ids"] == encode_reference(texts)
