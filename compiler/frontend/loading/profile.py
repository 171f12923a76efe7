"""Reads the sample text of `tokc compile --profile`."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.documents import read_documents
from tokc.compiler.limits import MAX_PROFILE_BYTES, MIN_PROFILE_DOCUMENTS
from tokc.source import Source


def read_profile(paths: Sequence[Path]) -> list[str]:
    """Returns the distinct documents in `paths`."""
    try:
        if (size := sum(path.stat().st_size for path in paths)) > MAX_PROFILE_BYTES:
            raise CompileError(
                f"--profile: the files have {size:,} bytes, over the limit of {MAX_PROFILE_BYTES:,}. Pass a sample"
            )
        documents = list(dict.fromkeys(read_documents(paths)))
    except OSError as error:
        raise CompileError(f"--profile: cannot read {error.filename}: {error.strerror}") from error
    if len(documents) < MIN_PROFILE_DOCUMENTS:
        raise CompileError(
            f"--profile needs at least {MIN_PROFILE_DOCUMENTS} distinct documents, and found {len(documents)}. "
            'A .jsonl file has one in the "text" of each line, and any other file is one document'
        )
    return documents


def hash_profile(documents: list[str]) -> str:
    return hashlib.sha256(json.dumps(documents).encode()).hexdigest()


def normalize_documents(source: Source, documents: list[str]) -> Iterator[str]:
    if not documents:
        return
    if source.format == "sentencepiece":
        from sentencepiece import SentencePieceProcessor

        yield from map(SentencePieceProcessor(model_proto=source.data).normalize, documents)
    else:
        normalizer = source.load_tokenizer().normalizer
        yield from map(normalizer.normalize_str, documents) if normalizer is not None else documents
