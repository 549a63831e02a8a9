"""The user's packages, sorted into requirements, wheels and sources to build."""

import re
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from validator import versions
from validator.disk import encoding_of, tomllib
from validator.errors import CellProblem, CombinationFault, UsageError
from validator.matrix.model import Package
from validator.resolving import extra_indexes, giving_way, own_files, source_archives
from validator.resolving.extra_indexes import ExtraIndexes
from validator.resolving.locks import Platform, in_parallel
from validator.sources.indexes import Indexes

_NATIVE = re.compile(r".*\.(c|cc|cpp|cxx|cu|pyx)|(.*/)?(CMakeLists\.txt|meson\.build)")

_NO_LIBRARY = ("tests", "test", "setup", "docs", "examples", "scripts", "benchmarks")
"""Often packed by mistake, and not meant to be imported."""


@dataclass(frozen=True)
class Source:
    """Something to build inside the cell."""

    name: str
    files: Mapping[str, Path]
    archive: str | None
    """Set if `files` is one source archive."""
    build_requirements: tuple[str, ...]
    native: bool
    local: bool = True


@dataclass
class OwnPackages:
    requirements: list[Package] = field(default_factory=list)
    """Constraints and overrides too."""
    wheel_patterns: list[str] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    indexes: ExtraIndexes = field(default_factory=ExtraIndexes)
    notes: list[str] = field(default_factory=list)


def sort(packages: Sequence[Package], indexes: Indexes) -> OwnPackages:
    """`packages` have their dependency files read already."""
    packages = list(map(extra_indexes.without_logins, packages))
    extras, notes = extra_indexes.of(packages, indexes.sources)
    own = OwnPackages(indexes=extras, notes=notes)

    def source_of(package: Package) -> Path | None:
        is_installed = package.kind in ("requirement", "indirect")
        if not is_installed or giving_way.follows_torch(giving_way.name_of(package)):
            return None
        return source_archives.fetch(Requirement(package.text), package.where, indexes, extras)

    for package, source in zip(packages, in_parallel(source_of, packages), strict=True):
        if package.kind == "wheel":
            own.wheel_patterns.append(package.text)
        elif package.kind == "project":
            own.sources.append(_source(Path(package.text), local=True))
        elif source:
            own.sources.append(_source(source, local=False))
            wanted = Requirement(package.text)  # A bare URL's name is a guess, which must not be asked of an index.
            own.requirements += [package] if not wanted.url else [giving_way.loosened(package)] if wanted.extras else []
        elif package.kind not in ("index", "links"):
            own.requirements.append(package)
    return own


def _source(path: Path, local: bool) -> Source:
    try:
        if path.is_dir():
            files = own_files.of_project(path)
            names, settings = list(files), files["pyproject.toml"].read_bytes() if "pyproject.toml" in files else b""
        else:
            with tarfile.open(path) as archive:
                files, names = {path.name: path}, archive.getnames()
                found = next((archive.extractfile(n) for n in names if re.fullmatch(r"[^/]+/pyproject\.toml", n)), None)
                settings = found.read() if found else b""
        needs = (
            tomllib.loads(settings.decode(encoding_of(settings)))
            .get("build-system", {})
            .get("requires", ["setuptools"])
        )
    except (ValueError, tarfile.TarError, EOFError) as error:
        raise UsageError(f"{path}: its archive or its pyproject.toml cannot be read: {error}") from None
    native = any(map(_NATIVE.fullmatch, names))
    return Source(path.name, files, None if path.is_dir() else path.name, tuple(needs), native, local)


def matching_wheels(pattern: str, values: Mapping[str, Sequence[str]]) -> list[Path]:
    """Each placeholder is tried in each of its spellings, the most exact first."""
    patterns = [pattern]
    for name, forms in values.items():
        patterns = list(dict.fromkeys(p.replace(f"{{{name}}}", form) for p in patterns for form in forms))
    for candidate in patterns:
        if found := own_files.matching(Path(candidate)):
            return found
    raise CellProblem("wheel-not-found", f"no file matches {patterns[0]}")


def placeholders(torch: str | None, cuda: str) -> dict[str, list[str]]:
    minor = versions.trim(cuda, 2)
    found = {"cuda": [minor, minor.replace(".", ""), versions.build_of(minor)]}
    return found | (
        {"torch": [torch, versions.trim(torch, 2), versions.trim(torch, 2).replace(".", "")]} if torch else {}
    )


def choose_wheels(paths: Sequence[Path], platform: Platform) -> list[Path]:
    """One for each project. Two that both fit would make the cell's contents a matter of luck."""
    try:
        parsed = {path: parse_wheel_filename(path.name) for path in paths}
    except InvalidWheelFilename as error:
        raise CellProblem("wheel-not-found", str(error)) from None
    tags, chosen = set(platform.tags()), []
    for project in dict.fromkeys(name for name, *_ in parsed.values()):
        fitting = [path for path, (name, _, _, own) in parsed.items() if name == project and own & tags]
        if not fitting:
            raise CombinationFault(
                "dependency-conflict", f"no wheel of {project} fits Python {platform.python} on {platform.arch}"
            )
        if len(fitting) > 1:
            raise CellProblem(
                "wheel-not-found", f"both {fitting[0].name} and {fitting[1].name} match", "narrow the pattern"
            )
        chosen += fitting
    return chosen


def requirement_for(wheel: Path) -> str:
    return f"{parse_wheel_filename(wheel.name)[0]} @ {wheel.as_uri()}"


def modules_of(wheel: Path) -> list[str]:
    """Its top-level modules, and its extension modules, which is where a wrong torch shows."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise CellProblem("download-corrupt", f"{wheel} is not a wheel", "build it again") from None
    files = set(names)
    found = [_outermost(name.removesuffix(".py"), files) for name in names if re.fullmatch(r"[\w/]+\.py", name)]
    found += [
        extension[1]
        for name in names
        if (extension := re.fullmatch(r"([\w/]+)(?:\.cpython-[\w-]+|\.abi3)?\.so", name))
        and _has_entry_point(wheel, name)
    ]
    return list(dict.fromkeys(path.replace("/", ".") for path in found if path.partition("/")[0] not in _NO_LIBRARY))


def _outermost(module: str, files: set[str]) -> str:
    """The first real package on the way to a module. A namespace holds no code, so importing it proves nothing."""
    parents = reversed(PurePosixPath(module).parents[:-1])
    return next((str(parent) for parent in parents if f"{parent}/__init__.py" in files), module)


def _has_entry_point(wheel: Path, name: str) -> bool:
    """torch also loads plain operator libraries that carry an extension's suffix but cannot be imported."""
    with zipfile.ZipFile(wheel) as archive:
        return f"PyInit_{name.rpartition('/')[2].partition('.')[0]}".encode() in archive.read(name)
