"""Reads a project or a source archive without running it: what it probably requires, and what a build takes."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from validator.resolving import user_files
from validator.sources.indexes import Wheel
from validator.util.disk import encoding_of, tomllib
from validator.util.errors import CellProblem, UsageError

_NATIVE = re.compile(r".*\.(c|cc|cpp|cxx|cu|pyx)|(.*/)?(CMakeLists\.txt|meson\.build)")
CODE = re.compile(rf"{_NATIVE.pattern}|.*\.(py|pxd|h|hh|hpp|cuh|rs|cmake|toml|cfg|in)|requirements[^/]*\.txt")
"""The files of a project that decide what is built from it."""
_SETTINGS = re.compile(r"pyproject\.toml|setup\.py|PKG-INFO|(src/)?[^/]+\.egg-info/requires\.txt")
_LARGEST_SETTINGS = 4 << 20
_TOOLS = {"CMakeLists.txt": ("cmake", "ninja"), "meson.build": ("ninja", "patchelf")}
"""Build backends ask for these only once they run, so no pyproject.toml lists them."""
_DAMAGED = (ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Source:
    """A project or a source archive that is built inside the cell."""

    name: str
    files: Mapping[str, Path] = field(default_factory=dict)
    archive: str | None = None
    """Set if `files` is one source archive."""
    build_requirements: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    """What it will probably require. Only its wheel says for sure."""
    native: bool = False
    has_cuda_code: bool = False
    imports_torch: bool = False
    """Its setup.py does, whether or not it says that it needs torch to be built."""


class _Contents(Distribution):
    """The names of a project's files, and the texts of its settings."""

    def __init__(self, path: Path) -> None:
        self.names: list[str] = []
        self._texts: dict[str, str] = {}
        if path.is_dir():
            for name, file in user_files.of_project(path).items():
                self._add(name, file.stat().st_size, file.read_bytes)
        elif tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                for member in tar:
                    if member.isfile() and (stream := tar.extractfile(member)):
                        self._add(member.name.removeprefix("./").partition("/")[2], member.size, stream.read)
        else:
            with zipfile.ZipFile(path) as archive:
                for entry in archive.infolist():
                    self._add(entry.filename.partition("/")[2], entry.file_size, partial(archive.read, entry))
        self.pyproject: dict[str, Any] = tomllib.loads(self._texts.get("pyproject.toml", ""))

    def _add(self, name: str, size: int, read: Callable[[], bytes]) -> None:
        self.names.append(name)
        if _SETTINGS.fullmatch(name) and size <= _LARGEST_SETTINGS:
            data = read()
            self._texts[name.rpartition("/")[2]] = data.decode(encoding_of(data), "replace")

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: Any) -> Path:
        return Path(path)

    @property
    def requirements(self) -> list[str]:
        """Returns the requirements that its packed metadata or its pyproject.toml state, with those of its extras."""
        project = self.pyproject.get("project", {})
        stated = list(project.get("dependencies", []))
        for extra, texts in project.get("optional-dependencies", {}).items():
            for name, _, marker in (text.partition(";") for text in texts):
                stated.append(f"{name} ; " + (f"({marker}) and " if marker else "") + f'extra == "{extra}"')
        packed = self.requires if "PKG-INFO" in self._texts else None
        return _valid(packed or stated)

    @property
    def build_requirements(self) -> list[str]:
        stated = self.pyproject.get("build-system", {}).get("requires", ["setuptools"])
        in_script = re.search(r"setup_requires\s*=\s*[\[(]([^\])]*)", self._texts.get("setup.py", ""))
        asked = re.findall(r"[\"']([^\"']+)[\"']", in_script[1]) if in_script else []
        tools = [tool for name, needed in _TOOLS.items() if name in self.names for tool in needed]
        return [*stated, *_valid(asked), *tools]


def _valid(texts: list[str]) -> list[str]:
    found = []
    for text in texts:
        with suppress(InvalidRequirement):
            found.append(str(Requirement(text)))
    return found


def read(path: Path, name: str) -> Source:
    """Reads a project's folder or a source archive. `name` is the one that it has in messages and in its build."""
    try:
        contents = _Contents(path)
    except _DAMAGED as error:
        raise UsageError(f"{path}: its archive or its pyproject.toml cannot be read: {error}") from None
    return Source(
        name,
        files=user_files.of_project(path) if path.is_dir() else {name: path},
        archive=None if path.is_dir() else name,
        build_requirements=tuple(contents.build_requirements),
        requirements=tuple(contents.requirements),
        native=any(map(_NATIVE.fullmatch, contents.names)),
        has_cuda_code=any(name.endswith((".cu", ".cuh")) for name in contents.names),
        imports_torch=bool(re.search(r"\b(import|from) torch\b", contents.read_text("setup.py") or "")),
    )


def likely_metadata(path: Path, archive: Wheel) -> str:
    """Returns the METADATA file that a wheel built from an index's source archive will probably have."""
    try:
        requirements = _Contents(path).requirements
    except _DAMAGED as error:
        raise CellProblem("download-corrupt", f"{archive.url} is not a whole source archive: {error}") from None
    lines = ["Metadata-Version: 2.1", f"Name: {archive.name}", f"Version: {archive.version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {text}" for text in requirements), ""])
