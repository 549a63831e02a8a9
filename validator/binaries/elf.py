"""Reads the parts of a 64-bit little-endian ELF file that the dynamic loader acts on."""

from __future__ import annotations

import struct
from typing import Iterator, NamedTuple, Pattern

from .source import Damaged, Source

MAGIC = b"\x7fELF"
SUPPORTED = MAGIC + b"\x02\x01"
"""64 bits and little-endian, as on every platform that CUDA runs on."""
EXECUTABLE, SHARED = 2, 3
CUDA_MACHINE = 190
MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}

NEEDED, SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_STRINGS, _VERSIONS_DEFINED, _VERSIONS_NEEDED = 5, 0x6FFFFFFC, 0x6FFFFFFE
_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_NO_BITS, _DYNAMIC_SYMBOLS = 8, 11
_GLOBAL = 1

_HEADER = struct.Struct("<16xHH12xQQI2xHHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_SECTION = struct.Struct("<II16xQQI20x")
_TAG = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBxH16x")
_NEED, _NEED_DETAIL = struct.Struct("<2xHIII"), struct.Struct("<8xII")
_DEFINITION, _DEFINITION_DETAIL = struct.Struct("<12xII"), struct.Struct("<I4x")
_LONGEST_NAME = 4096
_LONGEST_SEARCH_PATH = 1 << 20  # Bazel writes tens of kilobytes.
_MOST_ENTRIES = 1024


class Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


class Elf:
    """A reader of one ELF file. Every method raises Damaged where the file contradicts itself."""

    def __init__(self, source: Source) -> None:
        self._source = source
        header = source.unpack(_HEADER, 0, "ELF header")
        self.kind: int = header[0]
        self.machine: int = header[1]
        self._segments_at, self._sections_at, self.flags = header[2:5]
        self._segment_count, self._section_count, self._names_index = header[6], header[8], header[9]
        self._segments: list[Segment] = []
        self._sections: list[Section] = []
        self._tags: list[tuple[int, int]] = []

    def read_segments(self) -> None:
        table = self._source.read(self._segments_at, self._segment_count * _SEGMENT.size, "segment table")
        self._segments = [Segment(*row) for row in _SEGMENT.iter_unpack(table)]
        if not any(segment.kind == _LOAD for segment in self._segments):
            raise Damaged("has nothing to load")
        for segment in self._segments:
            if segment.kind == _LOAD and segment.size and segment.offset + segment.size > self._source.size:
                raise Damaged(
                    f"is cut short: it has {self._source.size} bytes of at least {segment.offset + segment.size}"
                )
        dynamic = next((segment for segment in self._segments if segment.kind == _DYNAMIC), None)
        if dynamic:
            count = min(dynamic.size // _TAG.size, _MOST_ENTRIES)
            for tag, value in _TAG.iter_unpack(self._source.read(dynamic.offset, count * _TAG.size, "dynamic section")):
                if not tag:
                    break
                self._tags.append((tag, value))

    def read_sections(self) -> None:
        if self._sections_at:
            table = self._source.read(self._sections_at, self._section_count * _SECTION.size, "section table")
            self._sections = [Section(*row) for row in _SECTION.iter_unpack(table)]

    @property
    def has_interpreter(self) -> bool:
        return any(segment.kind == _INTERPRETER for segment in self._segments)

    @property
    def has_sections(self) -> bool:
        return bool(self._sections)

    def section(self, name: bytes) -> Section | None:
        if self._names_index >= len(self._sections):
            return None
        names = self._contents(self._sections[self._names_index], "table of section names")
        with_data = (section for section in self._sections if section.kind != _NO_BITS)
        return next((section for section in with_data if names.startswith(name + b"\0", section.name)), None)

    def strings(self, tag: int) -> list[str]:
        return [self._string(value) for found, value in self._tags if found == tag]

    def search_path(self) -> list[str]:
        """Returns the folders of the RUNPATH, or else of the RPATH, which the loader ignores beside a RUNPATH."""
        tags = dict(self._tags)
        offset = tags.get(_RUNPATH, tags.get(_RPATH))
        return [] if offset is None else [*filter(None, self._string(offset, _LONGEST_SEARCH_PATH).split(":"))]

    def needed_versions(self) -> Iterator[tuple[str, str]]:
        """Yields each symbol version that the file needs, as a pair of the library and the version."""
        position, budget = self._place(_VERSIONS_NEEDED), _MOST_ENTRIES
        while position is not None and budget > 0:
            count, library, first, step = self._source.unpack(_NEED, position, "version table")
            detail, budget = position + first, budget - 1 - count
            for _ in range(min(count, _MOST_ENTRIES)):
                name, detail_step = self._source.unpack(_NEED_DETAIL, detail, "version table")
                yield self._string(library), self._string(name)
                detail += detail_step
            position = position + step if step else None

    def defined_versions(self) -> Iterator[str]:
        position, budget = self._place(_VERSIONS_DEFINED), _MOST_ENTRIES
        while position is not None and budget > 0:
            first, step = self._source.unpack(_DEFINITION, position, "version table")
            yield self._string(*self._source.unpack(_DEFINITION_DETAIL, position + first, "version table"))
            position, budget = position + step if step else None, budget - 1

    def symbols(self, wanted: Pattern[bytes]) -> tuple[list[str], list[str]]:
        """Returns the imported and the exported symbols whose names start as `wanted` says.

        Weak imports are left out, since nothing has to export them.
        """
        table = next((section for section in self._sections if section.kind == _DYNAMIC_SYMBOLS), None)
        if not table or table.link >= len(self._sections):
            return [], []
        names = self._contents(self._sections[table.link], "string table")
        rows = self._contents(table._replace(size=table.size - table.size % _SYMBOL.size), "symbol table")
        imports: list[str] = []
        exports: list[str] = []
        budget = 4 * len(names)  # Names may overlap, so a small table could otherwise spell gigabytes.
        for start, info, section in _SYMBOL.iter_unpack(rows):
            if (section or info >> 4 == _GLOBAL) and wanted.match(names, start):
                end = names.find(b"\0", start)
                budget -= end - start
                if end < 0 or budget < 0:
                    raise Damaged("has a broken symbol table")
                (exports if section else imports).append(names[start:end].decode("ascii", "replace"))
        return imports, exports

    def _contents(self, section: Section, what: str) -> bytes:
        return self._source.read(section.offset, section.size, what)

    def _place(self, tag: int) -> int | None:
        """Returns the offset in the file of the table that this tag points to, or None if the tag is absent."""
        address = next((value for found, value in self._tags if found == tag), None)
        if address is None:
            return None
        for segment in self._segments:
            if segment.kind == _LOAD and 0 <= address - segment.address < segment.size:
                return segment.offset + address - segment.address
        raise Damaged("has a dynamic section that points outside the file")

    def _string(self, offset: int, longest: int = _LONGEST_NAME) -> str:
        table = self._place(_STRINGS)
        for length in (256, longest) if table is not None else ():
            found = self._source.read_some((table or 0) + offset, length)
            if b"\0" in found:
                return found.partition(b"\0")[0].decode("utf-8", "replace")
        raise Damaged("has a broken string table")
