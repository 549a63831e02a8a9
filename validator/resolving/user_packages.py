"""Sorts the user's packages into requirements, wheels and sources to build, and finds and reads local wheels."""

import re
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from validator.matrix.model import Package, in_brackets
from validator.resolving import extra_indexes, hashes, pin_overrides, source_archives, user_files
from validator.resolving.extra_indexes import ExtraIndexes
from validator.resolving.locks import Platform, in_parallel
from validator.sources.indexes import Indexes
from validator.sources.site_settings import Sources
from validator.util import versions
from validator.util.disk import encoding_of, tomllib
from validator.util.errors import CellProblem, CombinationFault, UsageError

_NATIVE = re.compile(r".*\.(c|cc|cpp|cxx|cu|pyx)|(.*/)?(CMakeLists\.txt|meson\.build)")

_CODE = re.compile(rf"{_NATIVE.pattern}|.*\.(py|pxd|h|hh|hpp|cuh|rs|cmake|toml|cfg|in)|requirements[^/]*\.txt")
_NO_LIBRARY = ("tests", "test", "setup", "docs", "examples", "scripts", "benchmarks")
"""Often packed by mistake, and not meant to be imported."""


@dataclass(frozen=True)
class Source:
    """A project or a source archive that is built inside the cell."""

    name: str
    files: Mapping[str, Path]
    archive: str | None
    """Set if `files` is one source archive."""
    build_requirements: tuple[str, ...]
    native: bool
    local: bool = True
    origin: str = ""
    """Its URL, or a fingerprint of a local project's code. A lock of its wheel stands for this origin alone."""
    default_index: str | None = None
    extras: tuple[str, ...] = ()


@dataclass
class UserPackages:
    """The user's packages, sorted by how they are installed, with the places that they may come from."""

    requirements: list[Package] = field(default_factory=list)
    """Constraints and overrides too."""
    wheel_patterns: list[str] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    indexes: ExtraIndexes = field(default_factory=ExtraIndexes)
    notes: list[str] = field(default_factory=list)
    confined: list[tuple[str, str]] = field(default_factory=list)
    """The requirements that are kept off the main index with all that they need, each with its default index."""
    wheel_extras: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By the name of a local wheel's package."""

    def requirements_for(self, wheels: Sequence[Path]) -> list[str]:
        """Returns the requirements that install these local wheels, with the extras that were asked for."""
        return [
            requirement_for(wheel, self.wheel_extras.get(parse_wheel_filename(wheel.name)[0], ())) for wheel in wheels
        ]


def places_of(packages: Sequence[Package], sources: Sources) -> UserPackages:
    """Returns only where the packages may come from. Their addresses have their variables filled in already."""
    extras, notes = extra_indexes.from_packages(packages, sources)
    packages = extra_indexes.with_confining_indexes(packages, sources)
    confined = []
    for package in packages:
        if package.default_index is None:
            continue
        if text := _asked_by(package):
            confined.append((text, package.default_index))
    names = {str(canonicalize_name(Requirement(text).name)): index for text, index in reversed(confined)}
    return UserPackages(indexes=replace(extras, confined=tuple(sorted(names.items()))), notes=notes, confined=confined)


def sort(packages: Sequence[Package], indexes: Indexes) -> UserPackages:
    """Sorts the packages by how they are installed, and fetches the source of those that must be built.

    `packages` have their dependency files read already.
    """
    packages = list(map(extra_indexes.without_logins, packages))
    own = places_of(packages, indexes.sources)
    packages = extra_indexes.with_confining_indexes(packages, indexes.sources)
    locked = {pin_overrides.name_of(p): p.hashes for p in packages if p.kind in ("locked", "constraint") and p.hashes}

    def source_of(package: Package) -> Path | None:
        if not package.is_requirement:
            return None
        name = pin_overrides.name_of(package)
        if pin_overrides.follows_torch(name):
            return None
        is_one_release = "==" in package.text.partition(";")[0]
        pinned = replace(package, hashes=package.hashes or (locked.get(name, ()) if is_one_release else ()))
        return source_archives.fetch(pinned, indexes, own.indexes)

    for package, source in zip(packages, in_parallel(source_of, packages), strict=True):
        if package.kind in ("wheel", "project") and Path(package.text).is_file():
            hashes.check_file(Path(package.text), package.hashes, package.where)
        if package.kind == "wheel":
            own.wheel_patterns.append(package.text)
            own.wheel_extras[canonicalize_name(_asked_by(package) or "")] = package.extras
        elif package.kind == "project":
            own.sources.append(_source(Path(package.text), package))
        elif source:
            own.sources.append(_source(source, package))
            wanted = Requirement(package.text)  # A bare URL's name is a guess, which must not be asked of an index.
            if not wanted.url:
                own.requirements.append(package)
            elif wanted.extras:
                own.requirements.append(pin_overrides.loosened(package))
        elif package.kind not in ("index", "links"):
            own.requirements.append(
                replace(package, hashes=package.hashes or hashes.in_url(package.text.split(" ;")[0]))
            )
    return own


def _asked_by(package: Package) -> str | None:
    """Returns the requirement that a package stands for. A project's is known only once it is built."""
    if package.kind == "wheel":
        return next(iter(re.findall(r"^(\w+)-", Path(package.text).name)), None)
    return package.text if package.is_requirement else None


def origin_of(package: Package) -> str:
    """Returns a requirement's URL, or a fingerprint of a project's code. Data beside the code does not count."""
    if package.kind != "project":
        return Requirement(package.text).url or ""
    path = Path(package.text)
    if path.is_dir():
        code = {name: file for name, file in user_files.of_project(path).items() if _CODE.fullmatch(name)}
    else:
        code = {"": path}
    return user_files.digest_of_all(code) + in_brackets(package.extras)


def _source(path: Path, package: Package) -> Source:
    try:
        if path.is_dir():
            files = user_files.of_project(path)
            names = list(files)
            settings = files["pyproject.toml"].read_bytes() if "pyproject.toml" in files else b""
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
    archive_name = None if path.is_dir() else path.name
    local = package.kind == "project"
    origin = origin_of(package)
    return Source(
        path.name, files, archive_name, tuple(needs), native, local, origin, package.default_index, package.extras
    )


def matching_wheels(pattern: str, values: Mapping[str, Sequence[str]]) -> list[Path]:
    """Returns the files that match a pattern, or raises CellProblem if none does.

    Each placeholder is tried in each of its spellings, the most exact first.
    """
    patterns = [pattern]
    for name, forms in values.items():
        patterns = list(dict.fromkeys(p.replace(f"{{{name}}}", form) for p in patterns for form in forms))
    for candidate in patterns:
        if found := user_files.matching(Path(candidate)):
            return found
    raise CellProblem("wheel-not-found", f"no file matches {patterns[0]}")


def placeholders(torch: str | None, cuda: str) -> dict[str, list[str]]:
    """Returns the spellings of `{cuda}` and `{torch}` in a wheel pattern, the most exact first."""
    minor = versions.trim(cuda, 2)
    found = {"cuda": [minor, minor.replace(".", ""), versions.build_of(minor)]}
    if torch:
        short = versions.trim(torch, 2)
        found["torch"] = [torch, short, short.replace(".", "")]
    return found


def choose_wheels(paths: Sequence[Path], platform: Platform) -> list[Path]:
    """Returns the one wheel of each project that fits the platform.

    Two that both fit are refused, since they would make the cell's contents a matter of luck.
    """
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


def requirement_for(wheel: Path, extras: Sequence[str] = ()) -> str:
    return f"{parse_wheel_filename(wheel.name)[0]}{in_brackets(extras)} @ {wheel.as_uri()}"


def modules_of(wheel: Path) -> list[str]:
    """Returns a wheel's top-level modules, and its extension modules, which is where a wrong torch shows."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise CellProblem("download-corrupt", f"{wheel} is not a wheel", "build it again") from None
    files = set(names)
    found = [_outermost(name.removesuffix(".py"), files) for name in names if re.fullmatch(r"[\w/]+\.py", name)]
    for name in names:
        extension = re.fullmatch(r"([\w/]+)(?:\.cpython-[\w-]+|\.abi3)?\.so", name)
        if extension and _has_entry_point(wheel, name):
            found.append(extension[1])
    return list(dict.fromkeys(path.replace("/", ".") for path in found if path.partition("/")[0] not in _NO_LIBRARY))


def _outermost(module: str, files: set[str]) -> str:
    """Returns the first real package on the way to a module.

    A namespace holds no code, so importing it proves nothing.
    """
    parents = reversed(PurePosixPath(module).parents[:-1])
    return next((str(parent) for parent in parents if f"{parent}/__init__.py" in files), module)


def _has_entry_point(wheel: Path, name: str) -> bool:
    """Tells whether a shared library in the wheel can be imported as a module.

    torch also loads plain operator libraries that carry an extension's suffix but cannot be imported.
    """
    with zipfile.ZipFile(wheel) as archive:
        return f"PyInit_{name.rpartition('/')[2].partition('.')[0]}".encode() in archive.read(name)
