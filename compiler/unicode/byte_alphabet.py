"""The byte alphabet: the 256 printable characters with which byte-level models write bytes."""

from collections.abc import Collection, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, IntArray, measure_lengths, to_code_points, to_text

_PRINTABLE_BYTES = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_OTHER_BYTES = [byte for byte in range(256) if byte not in _PRINTABLE_BYTES]

BYTE_CHARS = "".join(chr(byte if byte in _PRINTABLE_BYTES else 256 + _OTHER_BYTES.index(byte)) for byte in range(256))
UTF8_BYTES = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]
"""The bytes that can occur in UTF-8."""
CHAR_BYTES = np.full(0x200, -1, np.int16)
"""The inverse of BYTE_CHARS, by code point. It is -1 for a character outside the alphabet."""
CHAR_BYTES[to_code_points(BYTE_CHARS)] = np.arange(256)

# The ranges of Unicode scalar values in which UTF-8 has a constant length.
_UTF8_LENGTH_RANGES = ((0, 0x80), (0x80, 0x800), (0x800, 0xD800), (0xE000, 0x10000), (0x10000, CODE_POINT_COUNT))


def iter_utf8_ranges(stop: int = CODE_POINT_COUNT) -> Iterator[tuple[IntArray, NDArray[np.uint8]]]:
    """Yields the scalar values below `stop` in ranges of one UTF-8 length, with a row of bytes for each value."""
    for start, end in _UTF8_LENGTH_RANGES:
        if len(chars := np.arange(start, min(end, stop))):
            yield chars, np.frombuffer(to_text(chars).encode(), np.uint8).reshape(len(chars), -1)


def to_byte_alphabet(token: bytes) -> str:
    return token.decode("latin-1").translate(BYTE_CHARS)


def decode_tokens(tokens: Collection[str]) -> list[bytes]:
    """Returns the bytes that each token stands for, or b"" if it has a character outside the alphabet."""
    values = CHAR_BYTES.take(to_code_points("".join(tokens)), mode="clip")
    bounds = np.append(0, measure_lengths(tokens).cumsum())
    data = values.astype(np.uint8).tobytes()
    decoded = [data[start:end] for start, end in pairwise(bounds.tolist())]
    for index in set(np.searchsorted(bounds, np.flatnonzero(values < 0), side="right").tolist()):
        decoded[index - 1] = b""
    return decoded
