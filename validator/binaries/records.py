"""Reads what pip, setuptools, conda, dpkg and rpm record about the packages that they have installed."""

from __future__ import annotations

import contextlib
import csv
import json
import posixpath
import re
import struct
import tempfile
from dataclasses import dataclass, field
from typing import IO, Any, Iterator, Mapping, NamedTuple

from . import names
from .model import Manager

LARGEST_TEXT = 32 << 20
_LARGEST_DATABASE = 256 << 20
_PYTHON = r".*\.dist-info/(RECORD|METADATA|WHEEL)|.*(\.egg-info|\.egg/EGG-INFO)(/PKG-INFO|/(top_level|requires)\.txt)?"
_CONDA = re.compile(r".*/conda-meta/[^/]+\.json")
_DPKG_STATUS = "/var/lib/dpkg/status"
_DPKG_FILES = re.compile(r"/var/lib/dpkg/info/([^/:]+)(:\w+)?\.list")
_RPM = re.compile(r"/(var/lib|usr/lib/sysimage)/rpm/(rpmdb\.sqlite|Packages)")
_RECORD = re.compile("|".join([_PYTHON, _CONDA.pattern, _DPKG_STATUS, _DPKG_FILES.pattern, _RPM.pattern]))
_NEAR_RECORDS = re.compile(r"-info|-INFO|-meta/|/dpkg/|/rpm/")
"""A quick test that most paths fail."""
_PYTHON_METADATA = re.compile(r"(.*?(?:\.dist-info|\.egg-info|\.egg/EGG-INFO))(?:/|$)")
_OTHER_SYSTEM = re.compile(r"""(sys_platform|platform_system|os_name) *== *["'](win32|windows|darwin|nt)["']""", re.I)
_RPM_NAME, _RPM_VERSION, _RPM_FOLDER_INDEXES, _RPM_FILES, _RPM_FOLDERS = 1000, 1001, 1116, 1117, 1118
_BERKELEY_OVERFLOW_PAGE = 7


class File(NamedTuple):
    path: str
    sha256: str = ""
    size: str = ""


class Requirement(NamedTuple):
    name: str
    extras: tuple[str, ...] = ()
    """The extras that it asks of the required package."""
    only_with: tuple[str, ...] = ()
    """The extras of the requiring package, of which one must be asked for. It is empty if it always applies."""


@dataclass
class Record:
    """One installed package."""

    name: str
    version: str
    site: str
    manager: Manager = "pip"
    files: list[File] = field(default_factory=list)
    """Its Python modules, and the files that may be binaries."""
    requirements: list[Requirement] = field(default_factory=list)
    top_level: list[str] = field(default_factory=list)
    """The modules of a package that setuptools installed, which keeps no list of files."""
    is_python: bool = True
    is_manylinux: bool = False


def is_record(path: str) -> bool:
    return bool(_NEAR_RECORDS.search(path) and _RECORD.fullmatch(path))


def condensed(file: IO[bytes], path: str) -> str:
    """Returns the part of a record's file that `read` needs. An rpm database becomes a JSON list."""
    if _RPM.fullmatch(path):
        return json.dumps([*_rpm_packages(file.read(_LARGEST_DATABASE))])
    text = file.read(LARGEST_TEXT).decode("utf-8", "replace")
    if path.endswith(("/METADATA", "/PKG-INFO", ".egg-info")):
        head = text.replace("\r\n", "\n").partition("\n\n")[0]
        return "\n".join(re.findall(r"^(?:Name|Version|Requires-Dist):.*", head, re.MULTILINE))
    if path == _DPKG_STATUS:
        return "\n".join(re.findall(r"^(?:Package|Version):.*", text, re.MULTILINE))
    if _DPKG_FILES.fullmatch(path):
        return "\n".join(filter(_is_worth_keeping, text.splitlines()))
    if _CONDA.fullmatch(path):
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            package = json.loads(text)
            kept: dict[str, Any] = {key: str(package[key]) for key in ("name", "version")}
            kept["depends"] = [entry.partition(" ")[0] for entry in package.get("depends", ())]
            return json.dumps({**kept, "files": [*filter(_is_worth_keeping, package.get("files", ()))]})
        return ""
    return text


def _is_worth_keeping(path: str) -> bool:
    return names.may_be_binary(path.rpartition("/")[2]) or path.endswith(".egg-info")


def read(texts: Mapping[str, str]) -> list[Record]:
    """Returns the packages that these files describe. One that two managers both know is returned once."""
    folders = dict.fromkeys(found[1] for found in map(_PYTHON_METADATA.match, texts) if found)
    read_folders = ((folder, _python_record(folder, texts)) for folder in folders if "/_vendor/" not in folder)
    python = {folder: record for folder, record in read_folders if record}
    others, renamed = [], {}
    for record in _system_records(texts):
        metadata = {found[1] for file in record.files if (found := _PYTHON_METADATA.match(file.path))}
        twins = [python[folder] for folder in sorted(metadata) if folder in python]
        if twins:
            twin = min(twins, key=lambda twin: (twin.name != record.name, twin.site.count("/")))
            twin.manager = record.manager
            twin.files += [file for file in record.files if not twin.files or not file.path.startswith(twin.site)]
            twin.requirements += record.requirements
            renamed[record.name] = twin.name
        elif not metadata or record.manager != "conda":  # Otherwise pip has since removed or replaced the package.
            others.append(record)
    records = [*python.values(), *others]
    for record in (record for record in records if record.manager == "conda"):
        record.requirements = [one._replace(name=renamed.get(one.name, one.name)) for one in record.requirements]
    return records


def _python_record(folder: str, texts: Mapping[str, str]) -> Record | None:
    site, base = posixpath.split(folder)
    metadata = texts.get(f"{folder}/METADATA") or texts.get(f"{folder}/PKG-INFO") or texts.get(folder, "")
    lines = re.findall(r"^Requires-Dist: *(.*)", metadata, re.MULTILINE)
    requirements = [*filter(None, map(_requirement, lines or _egg_requirements(texts.get(f"{folder}/requires.txt"))))]
    if base.endswith(".dist-info"):
        name, _, version = base[: -len(".dist-info")].rpartition("-")
        files = [*_wheel_files(site, texts.get(f"{folder}/RECORD", ""))]
        is_manylinux = bool(re.search(r"^Tag: .*-manylinux", texts.get(f"{folder}/WHEEL", ""), re.MULTILINE))
        return Record(names.normalise(name), version, site, "pip", files, requirements, is_manylinux=is_manylinux)
    stated = dict(re.findall(r"^(Name|Version): *(\S+)", metadata, re.MULTILINE))
    if "Name" not in stated:
        return None
    name, top_level = names.normalise(stated["Name"]), texts.get(f"{folder}/top_level.txt", "").split()
    return Record(name, stated.get("Version", ""), site, requirements=requirements, top_level=top_level)


def _wheel_files(site: str, record: str) -> Iterator[File]:
    for line in record.splitlines():
        row = next(csv.reader([line[:8192].replace("\0", "")])) if line.startswith('"') else line.split(",")
        if len(row) == 3 and (row[0].endswith(".py") or names.may_be_binary(row[0].rpartition("/")[2])):
            file, sha256, size = row
            path = posixpath.normpath(posixpath.join(site, file)) if ".." in file else f"{site.rstrip('/')}/{file}"
            yield File(path, sha256.partition("=")[2], size)


def _egg_requirements(text: str | None) -> Iterator[str]:
    """Yields the lines of a requires.txt as a wheel would state them. Its sections are headed [EXTRA:MARKER]."""
    marker = ""
    for line in (text or "").splitlines():
        if line.startswith("["):
            extra, _, marker = line.strip("[] ").partition(":")
            marker += f' and extra == "{extra}"' if extra else ""
        else:
            yield f"{line}; {marker}"


def _requirement(line: str) -> Requirement | None:
    """Parses a requirement, and returns None for one that applies only to Windows or macOS."""
    found, marker = re.match(r"([\w.-]+) *(?:\[([^\]]*)\])?", line), line.partition(";")[2]
    if not found or (_OTHER_SYSTEM.search(marker) and " or " not in marker):
        return None
    extras = re.findall(r"[\w.-]+", found[2] or "")
    only_with = re.findall(r"""\bextra *== *["']([\w.-]+)""", marker)
    return Requirement(names.normalise(found[1]), (*map(names.normalise, extras),), (*map(names.normalise, only_with),))


def _system_records(texts: Mapping[str, str]) -> Iterator[Record]:
    def record(manager: Manager, root: str, package: Mapping[str, Any]) -> Record:
        files = [File(posixpath.join(root, path)) for path in package["files"]]
        requirements = [Requirement(names.normalise(entry.partition(" ")[0])) for entry in package.get("depends", ())]
        name = names.normalise(package["name"])
        return Record(name, package["version"], root, manager, files, requirements, is_python=False)

    versions = dict(re.findall(r"^Package: *(\S+)\nVersion: *(\S+)", texts.get(_DPKG_STATUS, ""), re.MULTILINE))
    for path, text in texts.items():
        if text and _CONDA.fullmatch(path):
            yield record("conda", posixpath.dirname(posixpath.dirname(path)), json.loads(text))
        elif listed := _DPKG_FILES.fullmatch(path):
            package = {"name": listed[1], "version": versions.get(listed[1], ""), "files": text.splitlines()}
            yield record("dpkg", "/", package)
        elif _RPM.fullmatch(path):
            yield from (record("rpm", "/", package) for package in json.loads(text))


def _rpm_packages(database: bytes) -> Iterator[dict[str, Any]]:
    """Yields the packages of an rpm database. A damaged one leaves its files without owners."""
    headers = _sqlite_headers(database) if database.startswith(b"SQLite") else _berkeley_headers(database)
    for header in headers:
        with contextlib.suppress(struct.error, KeyError, IndexError):
            yield _rpm_package(header)


def _sqlite_headers(database: bytes) -> list[bytes]:
    try:
        import sqlite3
    except ImportError:  # Some Pythons are built without it.
        return []
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(sqlite3.Error):
        with open(f"{folder}/rpm", "wb") as copy:
            copy.write(database)
        with contextlib.closing(sqlite3.connect(copy.name)) as connection:
            # A view in its place could compute for ever.
            if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'Packages' AND type = 'table'").fetchone():
                return [blob for (blob,) in connection.execute("SELECT blob FROM Packages") if isinstance(blob, bytes)]
    return []


def _berkeley_headers(database: bytes) -> Iterator[bytes]:
    """Yields the long values in a Berkeley DB, as RHEL 8 has it. Each lies in a chain of overflow pages."""
    page_size, pages = max(int.from_bytes(database[20:24], "little"), 512), {}
    for start in range(0, len(database) - page_size + 1, page_size):
        previous, following, length, kind = struct.unpack_from("<12xII2xHxB", database, start)
        if kind == _BERKELEY_OVERFLOW_PAGE:
            pages[start // page_size] = previous, following, start + 26, min(length, page_size)
    for number in [number for number, page in pages.items() if not page[0]]:
        parts = []
        while number in pages:
            _, number, start, length = pages.pop(number)
            parts.append(database[start : start + length])
        yield b"".join(parts)


def _rpm_package(header: bytes) -> dict[str, Any]:
    """Reads an rpm header: a table of tags, and then the data that they point into."""
    (count,) = struct.unpack_from(">I", header)
    data = header[8 + 16 * count :]
    tags = {tag: (offset, n) for tag, _, offset, n in struct.iter_unpack(">IIII", header[8 : 8 + 16 * count])}

    def strings(tag: int) -> list[str]:
        offset, n = tags[tag]
        return [part.decode("utf-8", "replace") for part in data[offset:].split(b"\0", n)[:n]]

    offset, n = tags[_RPM_FOLDER_INDEXES]
    folders, indexes = strings(_RPM_FOLDERS), struct.unpack_from(f">{n}I", data, offset)
    paths = (folders[index][:4096] + file for index, file in zip(indexes, strings(_RPM_FILES)))
    files = [*filter(_is_worth_keeping, paths)]
    return {"name": strings(_RPM_NAME)[0], "version": strings(_RPM_VERSION)[0], "files": files}
