"""The user's packages, sorted into requirements, wheels and sources to build."""

import re
import tarfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from validator import versions
from validator.disk import encoding_of, tomllib
from validator.errors import CellProblem, CombinationFault, UsageError
from validator.matrix import spellings
from validator.matrix.model import Package
from validator.resolving import own_files, source_archives
from validator.resolving.locks import Platform
from validator.sources.indexes import Indexes

_NATIVE = re.compile(r".*\.(c|cc|cpp|cxx|cu|pyx)|(.*/)?(CMakeLists\.txt|meson\.build)")
_MOST_NESTING = 8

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
    requirements: list[str] = field(default_factory=list)
    wheel_patterns: list[str] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)


def flatten(packages: Sequence[Package], depth: int = 0) -> Iterator[Package]:
    """With requirements files read, and each path that is the same for all cells checked."""
    for package in packages:
        if package.kind == "requirements":
            yield from flatten(list(_read_requirements(package, depth)), depth + 1)
        elif package.kind == "project" and not _is_project(Path(package.text)):
            raise UsageError(f"{package.where}: {package.text} is neither a source archive nor a Python project")
        else:
            yield package


def _is_project(path: Path) -> bool:
    marks = (path / "pyproject.toml", path / "setup.py")
    return any(mark.is_file() for mark in marks) or (path.name.endswith(".tar.gz") and path.is_file())


def _read_requirements(package: Package, depth: int) -> Iterator[Package]:
    path = Path(package.text)
    try:
        data = path.read_bytes()
        text = data.decode(encoding_of(data))
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{package.where}: cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if depth > _MOST_NESTING:
        raise UsageError(f"{package.where}: requirements files include each other without end")
    for number, raw in enumerate(text.splitlines(), 1):
        line, where = re.sub(r"(^|\s)#.*|--hash[= ]\S+|\\$|^(-e|--editable)\s+", "", raw).strip(), f"{path}:{number}"
        if nested := re.fullmatch(r"(?:-r|--requirement)[\s=]*(.+)", line):
            yield Package("requirements", spellings.path(nested[1], path.parent), where)
        elif line.startswith("-"):
            option = re.split(r"[\s=]", line)[0]
            raise UsageError(f"{where}: {option} could bring in another torch; remove it, and set index_url if need be")
        elif "://" not in line and (line.startswith((".", "/")) or line.endswith(".whl")):
            yield Package("wheel" if line.endswith(".whl") else "project", spellings.path(line, path.parent), where)
        elif line:
            try:
                Requirement(line)
            except InvalidRequirement:
                raise UsageError(f"{where}: not a requirement; write NAME>=VERSION, NAME @ URL or a path") from None
            yield Package("requirement", line, where)


def sort(packages: Sequence[Package], indexes: Indexes) -> OwnPackages:
    own = OwnPackages()
    for package in flatten(packages):
        if package.kind == "wheel":
            own.wheel_patterns.append(package.text)
        elif package.kind == "project":
            own.sources.append(_source(Path(package.text), local=True))
        elif archive := source_archives.fetch(Requirement(package.text), package.where, indexes):
            own.sources.append(_source(archive, local=False))
            own.requirements.append(package.text.partition("@")[0])
        else:
            own.requirements.append(package.text)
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
        needs = tomllib.loads(settings.decode()).get("build-system", {}).get("requires", ["setuptools"])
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
    if not name.endswith(".so"):
        return False
    with zipfile.ZipFile(wheel) as archive:
        return f"PyInit_{name.rpartition('/')[2].partition('.')[0]}".encode() in archive.read(name)
