"""Reads the bytes of one file, on disk or in an archive, into a Binary."""

from __future__ import annotations

import base64
import hashlib
import posixpath
import re
import shutil
import tempfile
import zipfile
import zlib
from dataclasses import replace
from functools import partial
from typing import IO, Iterable

from . import elf, fatbin, names
from .model import Binary, DeviceCode
from .source import Damaged, Source

TORCH_SYMBOL = (
    r"_Z(T[VISHW]|GV|Z)?N[KRO]{0,2}(2at|3c10|4c10d|5torch|6caffe2|8pybind116detail11type_casterIN(2at|3c10))|"
    r"aoti_torch_|torch_|(_Z\d\d)?THP"
)
_WATCHED_SYMBOL = re.compile(f"{TORCH_SYMBOL}|nccl[A-Z]|_{{0,2}}nvJitLink".encode())
_DRIVER_SYMBOL = re.compile(rb"cu[A-Z]")
_WATCHED_LIBRARY = re.compile(r"lib(nccl|nvJitLink)\.so")
_SYSTEM_LIBRARY = re.compile(r"lib(c|m|stdc\+\+)\.so\.6")
_SYSTEM_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d{1,4}(\.\d{1,4}){0,3})")
_GPU_WORDS = re.compile(rb"libcu(da|blas|dnn)|libtorch|libc10|__cudaRegister|\.nv_fatbin|cudaLaunchKernel")
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP)\s*\(")
_KEPT_IN_MEMORY = 16 << 20
_CHUNK = 1 << 20
_MOST_INFLATION = 200
_LONGEST_ZIP_END = 22 + 65535


def read_file(file: IO[bytes], size: int, path: str, symbols: bool = True) -> Binary | None:
    """Reads a file into a Binary, or returns None if it is no binary of a platform with CUDA.

    Damage is recorded, never raised. `file` must be seekable. Without `symbols`, the imports and exports are left out,
    which saves most of the time that torch's own libraries take.
    """
    source, found = Source(file, size), Binary(path, size)
    start = source.read_some(0, 1024)
    try:
        if start.startswith(fatbin.MAGIC):
            for_the_driver = (one for one in fatbin.fatbins(source, 0, size) if not one.is_for_a_linker)
            code, toolkit = fatbin.summarise(source, for_the_driver)
            return replace(found, device_code=code, toolkit=toolkit)
        if start.startswith(elf.SUPPORTED):
            return _read_elf(source, found, symbols)
        if _is_jar(start, path):
            return _read_jar(file, found)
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
    is_binary = start.startswith((elf.SUPPORTED, fatbin.MAGIC)) or _is_jar(start, path)
    if not (is_binary or _should_be_elf(start, path)):
        return None
    # zipfile cannot read from a spooled file before Python 3.11.
    spool = tempfile.TemporaryFile if _is_jar(start, path) else partial(tempfile.SpooledTemporaryFile, _KEPT_IN_MEMORY)
    with spool(dir=scratch) as copy:
        copy.write(start)
        if is_binary:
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


def _is_jar(start: bytes, path: str) -> bool:
    """Tells whether the file is a jar to look into. One jar may hold its libraries' jars, but those hold no more."""
    is_zip = start.startswith((b"PK", b"#!"))  # Spring Boot puts a shell script in front.
    return is_zip and path.endswith((".jar", ".war")) and path.count("!/") < 2


def _may_hold_binaries(jar: Source) -> bool:
    """Tells whether a jar's directory names a library, device code or another jar.

    Most jars hold only classes, and searching the directory's bytes is a hundred times quicker than listing them.
    """
    tail = jar.read_some(max(0, jar.size - _LONGEST_ZIP_END), _LONGEST_ZIP_END)
    end_record = tail.rfind(b"PK\x05\x06")
    length = int.from_bytes(tail[end_record + 12 : end_record + 16], "little") + len(tail) - end_record
    if end_record < 0 or length > min(jar.size, _KEPT_IN_MEMORY):
        return True
    return bool(re.search(rb"\.(so|cubin|fatbin|bin|jar)", jar.read_some(jar.size - length, length)))


def _read_jar(file: IO[bytes], found: Binary) -> Binary | None:
    """Reads the device code in a jar. What its libraries link is left out, since Java unpacks and loads them itself."""
    if not _may_hold_binaries(Source(file, found.size)):
        return None
    members: list[Binary] = []
    try:
        with zipfile.ZipFile(file) as jar:
            wanted = [one for one in jar.infolist() if one.file_size and names.may_be_binary(one.filename)]
            if sum(one.file_size for one in wanted) > _KEPT_IN_MEMORY + _MOST_INFLATION * found.size:
                return replace(found, unread=True)
            for entry in wanted:
                with jar.open(entry) as stream:
                    member = read_stream(stream, f"{found.path}!/{entry.filename}")
                if member and (member.device_code or member.members or member.unread):
                    code = tuple(replace(kind, offset=0, size=0) for kind in member.device_code)
                    inner = Binary(entry.filename, member.size, device_code=code, toolkit=member.toolkit)
                    members.append(replace(inner, members=member.members, unread=member.unread))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        return replace(found, members=tuple(members), unread=True)
    return replace(found, members=tuple(members)) if members else None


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
    needed = tuple(file.strings(elf.NEEDED))
    links_driver = any(name.startswith("libcuda.so") for name in needed)
    code, toolkit = _device_code(source, file, links_driver and not found.is_nvidias)
    found = replace(
        found,
        machine=elf.MACHINES[file.machine],
        program=starts and not names.is_shared_library(found.name),
        soname=soname,
        needed=needed,
        driver_symbols=tuple(sorted(file.symbols(_DRIVER_SYMBOL)[0])) if links_driver else (),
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


def _device_code(source: Source, file: elf.Elf, uses_driver_api: bool) -> tuple[tuple[DeviceCode, ...], str | None]:
    """Returns the kinds of device code in an ELF file, and the CUDA that compiled it.

    Searching a whole file is slow. It is done only if the file has no sections, or calls the driver itself and so may
    keep its fatbins among its other data.
    """

    def in_section(name: bytes) -> tuple[tuple[DeviceCode, ...], str | None]:
        section = file.section(name)
        return fatbin.summarise(source, fatbin.fatbins(source, section.offset, section.size) if section else ())

    if not file.section(b".nv_fatbin"):
        return fatbin.summarise(source, fatbin.search(source) if uses_driver_api or not file.has_sections else ())
    linked, toolkit = in_section(b".nv_fatbin")
    return fatbin.with_relocatable(linked, in_section(b"__nv_relfatbin")[0]), toolkit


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
    head = source.read_some(0, 64)
    old_format = head[8] < 8
    if not old_format:
        file.read_sections()
        note = file.section(b".note.nv.tkinfo")  # It holds the assembler's version and its command line.
        head += source.read_some(note.offset, min(note.size, _CHUNK)) if note else b""
    arch = file.flags & 0xFF if old_format else file.flags >> 8 & 0xFF
    suffix = "a" if old_format and file.flags & 0x800 else ""
    if stated := re.search(rb"-arch sm_\d+([af])", head):
        suffix = stated[1].decode()
    code = DeviceCode(cubins=(f"sm_{arch}{suffix}",), size=source.size)
    return replace(found, device_code=(code,), toolkit=fatbin.toolkit_of_cubin(head))
