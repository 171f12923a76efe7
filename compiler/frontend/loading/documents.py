"""Reads the text files that `tokc verify`, `tokc bench`, `--profile` and the benchmarks take."""

import io
import json
from collections.abc import Iterable
from pathlib import Path

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.files import decode_text


def read_documents(paths: Iterable[Path]) -> list[str]:
    """A `.jsonl` file has a document in the "text" of each line. Any other file is one document."""
    documents = []
    for path in paths:
        text = decode_text(path.read_bytes(), str(path))
        if path.suffix.lower() != ".jsonl":
            documents.append(text)
            continue
        for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
            try:
                if line.strip():
                    documents.append(json.loads(line)["text"].encode().decode())
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                raise CompileError(
                    f'{path}, line {line_number}: expected a JSON object with a "text" string'
                ) from error
    return documents


def split_texts(texts: Iterable[str], max_chars: int) -> list[str]:
    return [text[start : start + max_chars] for text in texts for start in range(0, len(text), max_chars)]
