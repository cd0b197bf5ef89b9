"""Reads the data of a cubin, which is an ELF file: resources, constants and variables."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SECTION_WITHOUT_BYTES = 8
# The attributes in `.nv.info` sections, and the format of those that have a length.
MIN_STACK_SIZE, PARAMETER, SIZED = 0x12, 0x17, 4
UNKNOWN_STACK_SIZE = 0xFFFFFFFF


@dataclass(frozen=True)
class Section:
    name: str
    info: int
    data: bytes


@dataclass(frozen=True)
class Symbol:
    name: str
    section: int
    value: int


def _string(table: bytes, start: int) -> str:
    return table[start : table.index(0, start)].decode()


class Cubin:
    def __init__(self, path: Path) -> None:
        image = path.read_bytes()
        (start,) = struct.unpack_from("<Q", image, 0x28)
        size, count, names = struct.unpack_from("<HHH", image, 0x3A)
        headers = [struct.unpack_from("<IIQQQQII", image, start + n * size) for n in range(count)]
        self._sections = [
            Section(
                _string(image, headers[names][4] + name),
                info,
                bytes(length) if kind == SECTION_WITHOUT_BYTES else image[at : at + length],
            )
            for name, kind, _, _, at, length, _, info in headers
        ]
        self._by_name = {section.name: section for section in self._sections}
        self._symbols = [
            Symbol(_string(self._data(".strtab"), name), section, value)
            for name, _, _, section, value, _ in struct.iter_unpack(
                "<IBBHQQ", self._data(".symtab")
            )
        ]

    def has_kernel(self, kernel: str) -> bool:
        return f".nv.constant0.{kernel}" in self._by_name

    def registers(self, kernel: str) -> int:
        return self._by_name[f".text.{kernel}"].info >> 24

    def shared_bytes(self, kernel: str) -> int:
        return len(self._data(f".nv.shared.{kernel}"))

    def stack_bytes(self, kernel: str) -> int:
        """The stack that the kernel needs, or 0 if recursion hides it."""
        for value in self._attributes(".nv.info", MIN_STACK_SIZE):
            symbol, size = struct.unpack("<II", value)
            if self._symbols[symbol].name == kernel and size != UNKNOWN_STACK_SIZE:
                return int(size)
        return 0

    def parameters(self, kernel: str) -> list[tuple[int, int]]:
        """The offset and the size of each parameter, in order."""
        values = self._attributes(f".nv.info.{kernel}", PARAMETER)
        fields = (struct.unpack("<IHHI", value) for value in values)
        return sorted((offset, flags >> 18) for _, _, offset, flags in fields)

    def immediate(self, kernel: str, pc: int) -> int:
        """The bits in which an instruction keeps an immediate operand."""
        return int.from_bytes(self._data(f".text.{kernel}")[pc + 4 : pc + 8], "little")

    def constant_banks(self, kernel: str) -> dict[int, Section]:
        pattern = re.compile(rf"\.nv\.constant(\d+)(\.{re.escape(kernel)})?")
        return {int(m[1]): s for s in self._sections if (m := pattern.fullmatch(s.name))}

    def variable_sections(self) -> list[Section]:
        return [s for s in self._sections if s.name in (".nv.global", ".nv.global.init")]

    def pointers(self, section: Section) -> Iterator[tuple[int, str, int]]:
        """Where `section` holds a variable's address: the offset, its section, and its place there.

        Addresses of functions are left out, so a call through one of them fails.
        """
        relocations = list(struct.iter_unpack("<QIIq", self._data(f".rela{section.name}")))
        for offset, kind, symbol in struct.iter_unpack("<QII", self._data(f".rel{section.name}")):
            addend = int.from_bytes(section.data[offset : offset + 8], "little")
            relocations.append((offset, kind, symbol, addend))
        for offset, _, number, addend in relocations:
            symbol = self._symbols[number]
            if (target := self._sections[symbol.section]) in self.variable_sections():
                yield offset, target.name, symbol.value + addend

    def _data(self, name: str) -> bytes:
        return self._by_name[name].data if name in self._by_name else b""

    def _attributes(self, section: str, wanted: int) -> Iterator[bytes]:
        data, at = self._data(section), 0
        while at < len(data):
            layout, attribute, length = struct.unpack_from("<BBH", data, at)
            end = at + 4 + (length if layout == SIZED else 0)
            if attribute == wanted:
                yield data[at + 4 : end]
            at = end
