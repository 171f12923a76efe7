"""Identifies a file's format, and explains the formats that tokc does not compile."""

import codecs
import re
from collections.abc import Iterable
from typing import Literal

from tokc.compiler.errors import CompileError

type FileFormat = Literal["json", "ranks", "wordpiece_vocabulary", "sentencepiece"]

SIGNATURE_BYTES = 4096
MISTRAL_SUFFIX = r"\.model\.v\d+(?:m\d+)?"

_GGUF_MESSAGE = (
    "is a GGUF file, whose tokenizer is defined partly by llama.cpp's code. Pass the hub name, the directory or the "
    "tokenizer.json of the model that it was converted from."
)
_RWKV_MESSAGE = (
    "is an RWKV vocabulary, whose longest-match algorithm tokc does not implement. Pass a tokenizer.json if the model "
    "has one; otherwise use the model's own tokenizer."
)
_WEIGHTS_HINT = "not a tokenizer. Pass the model's directory or its tokenizer.json."
_COMPRESSED_HINT = "Unpack it, and pass the tokenizer file."
# A pattern for the start of the file, and the rest of the sentence "this ...".
_FAILED_DOWNLOAD_SIGNATURES = [
    (rb"version https://git-lfs", "is a Git LFS pointer, not the file. Run `git lfs pull` in its repository."),
    (rb"(?i)\s*<(!doctype|html)", "is a web page, not the file. Download the raw file."),
]
_UNSUPPORTED_SIGNATURES = [
    (rb"GGUF[\0-\x1f]", _GGUF_MESSAGE),
    (rb"""\s*\d+ b?['"].*['"] \d+\s""", _RWKV_MESSAGE),
    (rb'(?s).{4}\0{4}\{"', f"is a safetensors file of weights, {_WEIGHTS_HINT}"),
    (rb"PK\x03\x04", "is a zip archive or a PyTorch checkpoint. Pass the tokenizer file itself."),
    (rb"\x80[\x02-\x05]", f"is a Python pickle, {_WEIGHTS_HINT}"),
    (rb"\x1f\x8b", f"is compressed with gzip. {_COMPRESSED_HINT}"),
    (rb"\xfd7zXZ", f"is compressed with xz. {_COMPRESSED_HINT}"),
    (rb"\x28\xb5\x2f\xfd", f"is compressed with zstd. {_COMPRESSED_HINT}"),
    (rb"BZh\d1AY", f"is compressed with bzip2. {_COMPRESSED_HINT}"),
    (rb"\s*#version", "is a list of BPE merges. Pass the vocab.json in the same directory, or the model's directory."),
    (
        rb"\s*<\w+>\t-?\d",
        "is SentencePiece's .vocab listing, which has no normalizer. Pass the .model in the same directory.",
    ),
]
_UNSUPPORTED_NAMES = [
    (r".*\.gguf", _GGUF_MESSAGE),
    (r"rwkv_vocab.*", _RWKV_MESSAGE),
    (r".*\.spm", "is one of Marian's SentencePiece models, whose ids come from a vocab.json. Use transformers for it."),
]
_RANK_LINE = re.compile(rb'\s*(?:[A-Za-z0-9+/]+=*|[="]+)[ \t]+\d+[ \t]*(\r|\n|\Z)')


def check_signature(header: bytes, label: str, *, is_tokenizer_file: bool) -> None:
    """Raises if a file's first bytes show a failed download or, for a tokenizer file, an unsupported format."""
    for signature, description in _FAILED_DOWNLOAD_SIGNATURES + (_UNSUPPORTED_SIGNATURES if is_tokenizer_file else []):
        if re.match(signature, header.removeprefix(codecs.BOM_UTF8)):
            raise CompileError(f"{label}: this {description}")


def describe_unsupported_names(names: Iterable[str]) -> str | None:
    """Explains the first of a model's file names that belongs to a format that is not compiled."""
    matches = (
        f"{name} {text}" for name in names for pattern, text in _UNSUPPORTED_NAMES if re.fullmatch(pattern, name)
    )
    return next(matches, None)


def detect_format(data: bytes, label: str) -> FileFormat:
    """The content decides if the suffix is ambiguous: Llama 3's `tokenizer.model` is a rank file."""
    header, name = data[:SIGNATURE_BYTES].removeprefix(codecs.BOM_UTF8), label.lower()
    # A ModelProto begins with LF and a length byte, which can equal "{", so a quotation mark is required too.
    if name.endswith(".json") or re.match(rb'\s*\{\s*"', header):
        return "json"
    if name.endswith(".tiktoken") or _RANK_LINE.match(header):
        return "ranks"
    # Every piece of a ModelProto has a score or a type, whose tags are 0x15 and 0x18.
    if name.endswith(".txt") or (not re.search(rb"[\x15\x18]", header) and re.search(rb"(?m)^\[UNK\]\r?$", data)):
        return "wordpiece_vocabulary"
    return "sentencepiece"
