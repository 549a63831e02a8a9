"""Reads the bytes of one file, on disk or in an archive, into a Binary."""

from __future__ import annotations

import base64
import hashlib
import posixpath
import re
import shutil
import tempfile
from dataclasses import replace
from typing import IO, Iterable

from . import elf, fatbin, names
from .model import Binary, DeviceCode
from .source import Damaged, Source

TORCH_SYMBOL = (
    r"_Z(T[VISHW]|GV|Z)?N[KRO]{0,2}(2at|3c10|4c10d|5torch|6caffe2|8pybind116detail11type_casterIN(2at|3c10))|"
    r"aoti_torch_|torch_|(_Z\d\d)?THP"
)
_WATCHED_SYMBOL = re.compile(f"{TORCH_SYMBOL}|nccl[A-Z]|_{{0,2}}nvJitLink".encode())
_WATCHED_LIBRARY = re.compile(r"lib(nccl|nvJitLink)\.so")
_SYSTEM_LIBRARY = re.compile(r"lib(c|m|stdc\+\+)\.so\.6")
_SYSTEM_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d{1,4}(\.\d{1,4}){0,3})")
_GPU_WORDS = re.compile(rb"libcu(da|blas|dnn)|libtorch|libc10|__cudaRegister|\.nv_fatbin|cudaLaunchKernel")
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP)\s*\(")
_KEPT_IN_MEMORY = 16 << 20
_CHUNK = 1 << 20


def read_file(file: IO[bytes], size: int, path: str, symbols: bool = True) -> Binary | None:
    """Reads a file into a Binary, or returns None if it is no program or shared library of a platform with CUDA.

    Damage is recorded, never raised. `file` must be seekable. Without `symbols`, the imports and exports are left out,
    which saves most of the time that torch's own libraries take.
    """
    source, found = Source(file, size), Binary(path, size)
    start = source.read_some(0, 1024)
    try:
        if start.startswith(fatbin.MAGIC):
            code, toolkit = fatbin.summarise(source, 0, size)
            return replace(found, device_code=code, toolkit=toolkit)
        if start.startswith(elf.SUPPORTED):
            return _read_elf(source, found, symbols)
        if _should_be_elf(start, path):
            raise Damaged("is not an ELF file" if size else "is empty")
    except Damaged as damage:
        about_gpu = start.startswith(fatbin.MAGIC) or _GPU_WORDS.search(source.read_some(0, 8 << 20))
        return replace(found, damage=str(damage), mentions_gpu=bool(about_gpu))
    return None


def read_stream(stream: IO[bytes], path: str, scratch: str | None = None) -> Binary | None:
    """Reads a member of an archive as `read_file` reads a file.

    An ELF file's tables are at its end, so a large one is copied to `scratch`.
    """
    start = stream.read(1024)
    with tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY, dir=scratch) as copy:
        copy.write(start)
        if start.startswith((elf.SUPPORTED, fatbin.MAGIC)):
            shutil.copyfileobj(stream, copy, _CHUNK)
        size = copy.tell()
        found = read_file(copy, size, path)
        if found and size < _KEPT_IN_MEMORY and "-packages/" in path:
            copy.seek(0)
            return replace(found, sha256=record_hash(copy))
        return found


def record_hash(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in iter(lambda: file.read(_CHUNK), b""):
        digest.update(chunk)
    return base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()


def has_watched_symbols(binary: Binary) -> bool:
    return any(names.is_torch_library(name) or _WATCHED_LIBRARY.match(name) for name in (binary.name, *binary.needed))


def _should_be_elf(start: bytes, path: str) -> bool:
    """Tells whether a file that is not a 64-bit ELF file is damaged, and not simply something else."""
    foreign = start.startswith((b"\x7fELF\x01", b"\x7fELF\x02\x02", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"))
    return names.is_shared_library(posixpath.basename(path)) and not foreign and not _LINKER_SCRIPT.search(start)


def _read_elf(source: Source, found: Binary, symbols: bool) -> Binary | None:
    file = elf.Elf(source)
    if file.machine == elf.CUDA_MACHINE:
        return _read_cubin(source, file, found)
    if file.kind not in (elf.EXECUTABLE, elf.SHARED) or file.machine not in elf.MACHINES:
        return None
    file.read_segments()
    file.read_sections()
    soname = next(iter(file.strings(elf.SONAME)), None)
    starts = file.kind == elf.EXECUTABLE or file.has_interpreter
    section = file.section(b".nv_fatbin")
    code, toolkit = fatbin.summarise(source, section.offset, section.size) if section else ((), None)
    found = replace(
        found,
        machine=elf.MACHINES[file.machine],
        program=starts and not names.is_shared_library(found.name),
        soname=soname,
        needed=tuple(file.strings(elf.NEEDED)),
        search_path=tuple(file.search_path()),
        defined_versions=tuple(file.defined_versions()) if _SYSTEM_LIBRARY.fullmatch(soname or "") else (),
        device_code=code,
        toolkit=toolkit,
    )
    if found.concerns_gpu:
        found = replace(found, needed_versions=_newest_versions(file.needed_versions()))
    if symbols and has_watched_symbols(found):
        imports, exports = file.symbols(_WATCHED_SYMBOL)
        found = replace(found, imports=tuple(imports), exports=tuple(exports))
    return found


def _newest_versions(needed: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    rows = []
    for library, name in needed:
        version = _SYSTEM_VERSION.fullmatch(name)
        if version and _SYSTEM_LIBRARY.fullmatch(library):
            rows.append(([int(part) for part in version[2].split(".")], library, version[1], name))
    newest = {(library, series): (library, name) for _, library, series, name in sorted(rows)}
    return tuple(sorted(newest.values()))


def _read_cubin(source: Source, file: elf.Elf, found: Binary) -> Binary:
    """Reads a cubin that is outside any fatbin.

    The byte of its flags that holds the architecture depends on the format.
    """
    head = source.read_some(0, _CHUNK)
    old_format = head[8] < 8
    arch = file.flags & 0xFF if old_format else file.flags >> 8 & 0xFF
    this_gpu_only = file.flags & 0x800 if old_format else re.search(rb"-arch sm_\d+a", head)
    code = DeviceCode(cubins=(f"sm_{arch}{'a' if this_gpu_only else ''}",), size=source.size)
    return replace(found, device_code=(code,), toolkit=fatbin.toolkit_of_cubin(head))
