"""Reads the headers of fatbins, the containers in which nvcc stores cubins and PTX. They need no unpacking."""

from __future__ import annotations

import contextlib
import re
import struct
from dataclasses import replace
from typing import Iterable, Iterator, NamedTuple

from .model import DeviceCode
from .source import Damaged, Source

MAGIC = b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<4s2xHQ")
_SIGNATURE = MAGIC + b"\x01\x00\x10\x00"
"""The magic number, with the only version and size of header that nvcc has written."""
_SEARCHED_AT_ONCE = 4 << 20
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ8xQ")
_PTX, _CUBIN, _LTO_IR = 1, 2, 8
_LZ4, _ZSTD, _THIS_GPU_ONLY, _THIS_FAMILY_ONLY = 0x2000, 0x8000, 0x100000, 0x200000
_NEW_FORMAT = (1, 8)
"""The cubin format that CUDA 13 writes for every GPU, and that CUDA 12.8 and 12.9 write from sm_100 on."""
_SMALLEST_WITH_A_KERNEL = {False: 1700, True: 2400}
"""The size of a cubin, in the old format and in the new one."""
_SURELY_HAS_A_KERNEL = 4096
_MOST_KINDS = 1000
_CUBINS_ASKED_FOR_TOOLKIT = 16
_WHAT = "device code"


class Entry(NamedTuple):
    """One cubin, or one piece of PTX or of a linker's input."""

    kind: int
    arch: int
    flags: int
    version: tuple[int, int]
    offset: int
    size: int
    unpacked_size: int

    @property
    def is_ptx(self) -> bool:
        return self.kind == _PTX

    @property
    def target(self) -> str:
        suffix = "a" if self.flags & _THIS_GPU_ONLY else "f" if self.flags & _THIS_FAMILY_ONLY else ""
        return f"{'compute' if self.is_ptx else 'sm'}_{self.arch}{suffix}"

    @property
    def packed(self) -> bool:
        return bool(self.flags & (_LZ4 | _ZSTD))


class Fatbin(NamedTuple):
    offset: int
    size: int
    entries: list[Entry]
    """Its cubins and its PTX."""
    is_for_a_linker: bool
    """It has LTO IR and no cubin, so nvJitLink is meant to compile it, and not the driver."""


def fatbins(source: Source, start: int, length: int) -> Iterator[Fatbin]:
    """Yields the fatbins that lie one after another in this part of the file."""
    source.require(start, length, _WHAT)
    position, end = start, start + length
    while position < end:
        head = source.read(position, min(end - position, _HEADER.size), _WHAT)
        if head[0] == 0:  # The linker pads between the fatbins of different objects.
            padded = source.read(position, min(end - position, 4096), _WHAT)
            position += len(padded) - len(padded.lstrip(b"\0"))
            continue
        magic, header_size, body_size = _HEADER.unpack(head.ljust(_HEADER.size, b"\0"))
        size = header_size + body_size
        if magic != MAGIC or header_size < _HEADER.size or position + size > end:
            raise Damaged(f"has a broken fatbin at byte {position}")
        entries = list(_entries(source, position + header_size, position + size))
        kinds = {entry.kind for entry in entries}
        loadable = [entry for entry in entries if entry.kind in (_PTX, _CUBIN)]
        yield Fatbin(position, size, loadable, _LTO_IR in kinds and _CUBIN not in kinds)
        position += size


def search(source: Source) -> Iterator[Fatbin]:
    """Yields the fatbins that lie anywhere in the file, for when no section tells where they are."""
    end_of_last = 0
    for start in range(0, source.size, _SEARCHED_AT_ONCE):
        for match in re.finditer(re.escape(_SIGNATURE), source.read_some(start, _SEARCHED_AT_ONCE + len(MAGIC) + 3)):
            position = start + match.start()
            with contextlib.suppress(Damaged):  # Other data may hold these bytes too.
                if position >= end_of_last:
                    found = next(fatbins(source, position, source.size - position))
                    end_of_last = position + found.size
                    yield found


def _entries(source: Source, position: int, end: int) -> Iterator[Entry]:
    while position < end:
        kind, header_size, size, minor, major, arch, flags, unpacked = source.unpack(_ENTRY, position, _WHAT)
        if header_size < _ENTRY.size or position + header_size + size > end:
            raise Damaged(f"has a broken fatbin entry at byte {position}")
        yield Entry(kind, arch, flags, (major, minor), position + header_size, size, unpacked or size)
        position += header_size + size


def summarise(source: Source, found: Iterable[Fatbin]) -> tuple[tuple[DeviceCode, ...], str | None]:
    """Returns the kinds of device code in these fatbins, commonest first, and the CUDA that compiled it."""
    kinds: dict[object, Fatbin] = {}
    counts: dict[object, int] = {}
    witnesses: list[Entry] = []
    for fatbin in found:
        key = frozenset((entry.target, entry.version if entry.is_ptx else None) for entry in fatbin.entries)
        cubins = [entry for entry in fatbin.entries if not entry.is_ptx]
        if cubins and key not in kinds and len(witnesses) < _CUBINS_ASKED_FOR_TOOLKIT:
            witnesses.append(min(cubins, key=lambda entry: entry.arch))
        if not fatbin.entries or (cubins and _lacks_kernels(source, cubins)):
            continue
        if key not in kinds or fatbin.size < kinds[key].size:
            kinds[key] = fatbin
        counts[key] = counts.get(key, 0) + 1
        if len(kinds) > _MOST_KINDS:
            raise Damaged(f"has more than {_MOST_KINDS} kinds of fatbin")
    code = [replace(_describe(smallest), count=counts[key]) for key, smallest in kinds.items()]
    toolkits = filter(None, (_toolkit(source, cubin) for cubin in witnesses))
    newest = max(toolkits, key=lambda version: [int(part) for part in version.split(".")], default=None)
    return tuple(sorted(code, key=lambda kind: -kind.count)), newest


def with_relocatable(linked: Iterable[DeviceCode], relocatable: Iterable[DeviceCode]) -> tuple[DeviceCode, ...]:
    """Returns the device code of a file that was built with `nvcc -rdc`.

    The linked fatbin has only cubins. The PTX stays with the relocatable objects, and the driver links it for a GPU
    that none of the cubins serves. Neither part loads as it lies on such a GPU, so these kinds have no size.
    """
    with_ptx = {code.cubins: replace(code, offset=0, size=0) for code in relocatable if code.ptx}
    kinds = [with_ptx[code.cubins] if code.cubins in with_ptx and not code.ptx else code for code in linked]
    return (*kinds, with_ptx[()]) if () in with_ptx else tuple(kinds)


def _describe(fatbin: Fatbin) -> DeviceCode:
    ordered = sorted(fatbin.entries, key=lambda entry: (entry.arch, entry.target))
    ptx = [entry for entry in ordered if entry.is_ptx]
    return DeviceCode(
        cubins=tuple(dict.fromkeys(entry.target for entry in ordered if not entry.is_ptx)),
        ptx=tuple(dict.fromkeys(entry.target for entry in ptx)),
        ptx_version="{}.{}".format(*max(entry.version for entry in ptx)) if ptx else None,
        offset=fatbin.offset,
        size=fatbin.size,
        ptx_bytes=max((entry.unpacked_size for entry in ptx), default=0),
    )


def _lacks_kernels(source: Source, cubins: list[Entry]) -> bool:
    """Tells whether these cubins hold no kernel.

    nvcc links an empty fatbin into every program, for targets that need not be those of the program's kernels.
    """
    smallest = min(cubins, key=lambda entry: entry.unpacked_size)
    # A kernel may be compiled out for the older targets only, so the largest cubin has to be small too.
    if any(cubin.unpacked_size >= _SURELY_HAS_A_KERNEL for cubin in cubins):
        return False
    if smallest.packed:
        return smallest.unpacked_size < _SMALLEST_WITH_A_KERNEL[smallest.version >= _NEW_FORMAT]
    return not any(b".text." in source.read(cubin.offset, cubin.size, _WHAT) for cubin in cubins)


def _toolkit(source: Source, cubin: Entry) -> str | None:
    head = source.read(cubin.offset, min(cubin.size, 1 << 20), _WHAT) if not cubin.flags & _ZSTD else b""
    found = toolkit_of_cubin(_start_of_lz4(head) if cubin.flags & _LZ4 else head)
    return found or ("13" if cubin.version == _NEW_FORMAT and cubin.arch < 100 else None)


def toolkit_of_cubin(head: bytes) -> str | None:
    """Returns the version of the CUDA that compiled a cubin, if the cubin's first bytes tell.

    The old format has it as the ELF version, 124 for 12.4, and the new one in a note.
    """
    if head[:4] == b"\x7fELF" and len(head) > 20 and head[20] >= 70:
        return f"{head[20] // 10}.{head[20] % 10}"
    found = re.search(rb"Cuda compilation tools, release (\d{2}\.\d{1,2})", head)
    return found[1].decode() if found else None


def _start_of_lz4(block: bytes, wanted: int = 24) -> bytes:
    """Unpacks the first bytes of an LZ4 block, which alternates between literal bytes and copies of earlier output."""
    output, data = bytearray(), iter(block[:1024])

    def length(short: int) -> int:
        more = 255 if short == 15 else 0
        while more == 255:
            more = next(data, 0)
            short += more
        return short

    for token in data:
        output += bytes(next(data, 0) for _ in range(min(length(token >> 4), wanted)))
        distance = next(data, 0) | next(data, 0) << 8
        if len(output) >= wanted or not 0 < distance <= len(output):
            break
        for _ in range(min(length(token & 15) + 4, wanted)):
            output.append(output[-distance])
    return bytes(output[:wanted])
