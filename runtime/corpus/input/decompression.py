"""Streaming decompression of gzip, zstd, xz and bzip2."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Buffer, Callable
from compression import zstd

type Decompressor = zstd.ZstdDecompressor | lzma.LZMADecompressor | bz2.BZ2Decompressor

CODEC_BY_SUFFIX = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".xz": "xz", ".bz2": "bzip2"}
DECOMPRESSION_ERRORS = (EOFError, zlib.error, zstd.ZstdError, lzma.LZMAError)

_SIGNATURE_BYTES = 10
_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd begins with a skippable frame.
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "bzip2": re.compile(rb"BZh[1-9]1AY&SY"),
}
# `zstd --long=31` needs a larger window than the library allows by default.
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.DecompressionParameter.window_log_max: zstd.DecompressionParameter.window_log_max.bounds()[1]
}
_DECOMPRESSOR_FACTORIES: dict[str, Callable[[], Decompressor]] = {
    "zstd": lambda: zstd.ZstdDecompressor(options=_ZSTD_OPTIONS),
    "xz": lzma.LZMADecompressor,
    "bzip2": bz2.BZ2Decompressor,
}
_READ_BYTES = 1 << 17


def open_decompressed(file: io.BufferedReader, codec: str) -> io.BufferedIOBase:
    if codec == "gzip":
        return gzip.GzipFile(fileobj=file, mode="rb")
    return io.BufferedReader(_MultiStreamReader(file, _DECOMPRESSOR_FACTORIES[codec]))


def open_pipe(pipe: io.BufferedReader) -> io.BufferedIOBase:
    """A pipe has no suffix, so its first bytes identify the codec, if any."""
    # `peek` would return fewer bytes if the writer has not yet sent them all.
    prefix = pipe.read(_SIGNATURE_BYTES)
    file: io.BufferedReader = io.BufferedReader(_PrefixedReader(prefix, pipe))
    codec = next((codec for codec, signature in _SIGNATURES.items() if signature.match(prefix)), None)
    return open_decompressed(file, codec) if codec else file


class _MultiStreamReader(io.RawIOBase):
    """Reads concatenated streams, with any zero padding after each.

    `lzma.open` and `bz2.open` silently stop at padding or at a corrupt stream header, which would lose records.
    """

    def __init__(self, file: io.BufferedReader, make_decompressor: Callable[[], Decompressor]) -> None:
        self._file, self._make_decompressor = file, make_decompressor
        self._decompressor = make_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view, data = memoryview(buffer), b""
        while not data:
            compressed = b""
            if self._decompressor.eof:
                compressed = self._skip_padding(self._decompressor.unused_data)
                if not compressed:
                    return 0
                self._decompressor = self._make_decompressor()
            elif self._decompressor.needs_input and not (compressed := self._file.read(_READ_BYTES)):
                raise EOFError("the compressed data is truncated")
            data = self._decompressor.decompress(compressed, len(view))
        view[: len(data)] = data
        return len(data)

    def _skip_padding(self, data: bytes) -> bytes:
        while not (data := data.lstrip(b"\0")):
            if not (data := self._file.read(_READ_BYTES)):
                break
        return data


class _PrefixedReader(io.RawIOBase):
    """Reads `prefix`, then the rest of `file`."""

    def __init__(self, prefix: bytes, file: io.BufferedReader) -> None:
        self._prefix, self._file = io.BytesIO(prefix), file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        return self._prefix.readinto(buffer) or self._file.readinto1(buffer)
