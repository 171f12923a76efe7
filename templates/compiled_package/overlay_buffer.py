"""Serializes the structs and arrays of an overlay, as 32-bit words."""

from array import array
from collections.abc import Iterable
from itertools import chain

from .description import Layout


class OverlayBuffer:
    """Each `add_*` method appends data and returns its offset in words. Space for the header is reserved first."""

    def __init__(self, layout: Layout) -> None:
        self.constants = layout["constants"]
        self._structs = layout["structs"]
        self._data = bytearray(4 * self.count_struct_words("Overlay"))

    def count_struct_words(self, struct_name: str) -> int:
        return sum(word_count for _, word_count in self._structs[struct_name])

    def pack_struct(self, struct_name: str, /, **fields: int | list[int]) -> list[int]:
        """Returns the words of a struct. `fields` must match its C declaration in names and sizes."""
        words: list[int] = []
        for name, word_count in self._structs[struct_name]:
            value = fields.pop(name)
            field_words = value if isinstance(value, list) else [value]
            if len(field_words) != word_count:
                raise AssertionError(f"{struct_name}.{name} has {word_count} words, not {len(field_words)}")
            words += field_words
        if fields:
            raise AssertionError(f"{struct_name} has no field {min(fields)!r}")
        return words

    def add_bytes(self, data: bytes | bytearray) -> int:
        """At least one zero byte follows `data`, so text is also a C string."""
        offset = len(self._data) // 4
        self._data += data + bytes(4 - len(data) % 4)
        return offset

    def add_words(self, words: Iterable[int]) -> int:
        return self.add_bytes(array("I", words).tobytes())

    def add_structs(self, structs: Iterable[list[int]]) -> int:
        return self.add_words(chain.from_iterable(structs))

    def add_bitmap(self, indexes: Iterable[int], bit_count: int) -> int:
        bitmap = bytearray(bit_count // 8 + 1)
        for index in indexes:
            bitmap[index >> 3] |= 1 << (index & 7)
        return self.add_bytes(bitmap)

    def add_text(self, text: str | None) -> list[int]:
        """Returns an OverlayText instead of an offset."""
        data = (text or "").encode()
        return self.pack_struct("OverlayText", offset=0 if text is None else self.add_bytes(data), length=len(data))

    def finish(self, header: list[int]) -> bytes:
        self._data[: 4 * len(header)] = array("I", header).tobytes()
        return bytes(self._data)
