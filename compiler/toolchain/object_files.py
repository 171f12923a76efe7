"""Reads and renames the global symbols of 64-bit little-endian object files: ELF, Mach-O and COFF.

Each format stores a symbol's name as an offset into a string table. To rename, the table is copied to the end of the
file and extended there, so no other offset changes. `objcopy` would have to be installed for each target.
"""

import io
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection


class Symbol(NamedTuple):
    name: str
    is_defined: bool
    record_offset: int


class ObjectFile(ABC):
    symbols: list[Symbol]
    """The symbols with global binding, whatever their visibility."""
    c_name_prefix = ""
    """The prefix that the C compiler adds to each identifier."""
    _strings: bytearray

    def __init__(self, path: Path) -> None:
        self._path = path
        self._data = bytearray(path.read_bytes())

    def rename_symbols(self, new_names: Mapping[str, str]) -> None:
        """Rewrites the file. This object is stale afterwards."""
        for symbol in self.symbols:
            if symbol.name in new_names:
                self._set_name_offset(symbol, len(self._strings))
                self._strings += new_names[symbol.name].encode() + b"\0"
        self._move_strings_to_end()
        self._path.write_bytes(self._data + self._strings)

    def _read_name(self, offset: int) -> str:
        return self._strings[offset : self._strings.index(0, offset)].decode()

    def _set_name_offset(self, symbol: Symbol, offset: int) -> None:
        struct.pack_into("<I", self._data, symbol.record_offset, offset)

    @abstractmethod
    def _move_strings_to_end(self) -> None:
        """Updates the headers for a string table that follows `_data`."""


class _ElfFile(ObjectFile):
    _SH_OFFSET = 24  # In a section header. sh_size follows it.

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        elf = ELFFile(io.BytesIO(self._data))
        (table,) = (section for section in elf.iter_sections() if isinstance(section, SymbolTableSection))
        self._strings = bytearray(elf.get_section(table["sh_link"]).data())
        self._header_offset = elf["e_shoff"] + table["sh_link"] * elf["e_shentsize"]
        self.symbols = [
            Symbol(symbol.name, symbol["st_shndx"] != "SHN_UNDEF", table["sh_offset"] + index * table["sh_entsize"])
            for index, symbol in enumerate(table.iter_symbols())
            if symbol["st_info"]["bind"] != "STB_LOCAL"
        ]

    def _move_strings_to_end(self) -> None:
        struct.pack_into("<2Q", self._data, self._header_offset + self._SH_OFFSET, len(self._data), len(self._strings))


class _MachOFile(ObjectFile):
    c_name_prefix = "_"
    _HEADER_SIZE, _NLIST_SIZE = 32, 16
    _LC_SYMTAB, _N_EXT, _N_TYPE = 0x2, 0x01, 0x0E

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._command_offset = self._HEADER_SIZE
        while (command := struct.unpack_from("<6I", self._data, self._command_offset))[0] != self._LC_SYMTAB:
            self._command_offset += command[1]
        _, _, table_offset, symbol_count, strings_offset, strings_size = command
        self._strings = self._data[strings_offset : strings_offset + strings_size]
        self.symbols = []
        for offset in range(table_offset, table_offset + symbol_count * self._NLIST_SIZE, self._NLIST_SIZE):
            name_offset, flags = struct.unpack_from("<IB", self._data, offset)
            if flags & self._N_EXT:
                self.symbols.append(Symbol(self._read_name(name_offset), bool(flags & self._N_TYPE), offset))

    def _move_strings_to_end(self) -> None:
        self._strings += bytes(-len(self._strings) % 8)
        struct.pack_into("<2I", self._data, self._command_offset + 16, len(self._data), len(self._strings))


class _CoffFile(ObjectFile):
    """The string table starts with its own size, and always ends the file. A name of up to 8 bytes is stored inline."""

    _RECORD = struct.Struct("<8sIhHBB")
    _CLASS_EXTERNAL = 2

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        offset, record_count = struct.unpack_from("<2I", self._data, 8)
        strings_offset = offset + record_count * self._RECORD.size
        self._data, self._strings = self._data[:strings_offset], self._data[strings_offset:]
        self.symbols = []
        while offset < strings_offset:
            field, _, section, _, storage_class, auxiliary_count = self._RECORD.unpack_from(self._data, offset)
            if storage_class == self._CLASS_EXTERNAL:
                name = (
                    field.rstrip(b"\0").decode() if field[0] else self._read_name(int.from_bytes(field[4:], "little"))
                )
                self.symbols.append(Symbol(name, section != 0, offset))
            offset += (1 + auxiliary_count) * self._RECORD.size

    def _set_name_offset(self, symbol: Symbol, offset: int) -> None:
        struct.pack_into("<2I", self._data, symbol.record_offset, 0, offset)

    def _move_strings_to_end(self) -> None:
        struct.pack_into("<I", self._strings, 0, len(self._strings))


_READERS: dict[bytes, Callable[[Path], ObjectFile]] = {
    b"\x7fE": _ElfFile,
    b"\xcf\xfa": _MachOFile,
    b"\x64\x86": _CoffFile,
}


def read_object_file(path: Path) -> ObjectFile:
    with path.open("rb") as file:
        magic = file.read(2)
    return _READERS[magic](path)
