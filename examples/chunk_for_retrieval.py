"""Splits a document into overlapping chunks that each fit an embedding model, and prints them as JSON Lines.

tokc compile sentence-transformers/all-MiniLM-L6-v2 --name embedder
python examples/chunk_for_retrieval.py embedder README.md
"""

import json
import sys
from pathlib import Path

import tokc


def generate_records(tokenizer, document, max_tokens=128, overlap=16):
    """Yields the records of a vector index. `start` and `end` are the chunk's character offsets in the document."""
    for chunk in tokenizer.chunk(document, max_tokens, overlap):
        yield {"start": chunk.start, "end": chunk.end, "tokens": tokenizer.count(chunk.text), "text": chunk.text}


def main(name="embedder", path="README.md"):
    document = Path(path).read_text(encoding="utf-8-sig")
    for record in generate_records(tokc.load(name), document):
        print(json.dumps(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
