"""Sorts the user's packages into requirements, wheels and sources to build, and finds and reads local wheels."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from validator.matrix.model import Package, in_brackets
from validator.resolving import extra_indexes, hashes, pin_overrides, source_archives, source_code, user_files
from validator.resolving.extra_indexes import ExtraIndexes
from validator.resolving.locks import Platform, in_parallel
from validator.resolving.source_code import Source
from validator.sources.site_settings import Sources
from validator.util import versions
from validator.util.errors import CellProblem, CombinationFault

_NO_LIBRARY = ("tests", "test", "setup", "docs", "examples", "scripts", "benchmarks")
"""Often packed by mistake, and not meant to be imported."""


@dataclass(frozen=True)
class Build:
    """A project or a source archive that a cell needs, with its wheel once that has been built."""

    source: Source
    package: Package | None = None
    """The entry that names it by its path or its URL. An index's source archive has none."""
    origin: str = ""
    """Its URL, or a fingerprint of a local project's code. A lock of its wheel stands for this origin alone."""
    wheel: Path | None = None

    @property
    def is_local(self) -> bool:
        return bool(self.package and self.package.kind == "project")

    def requirements(self, platform: Platform) -> list[str]:
        """Returns what it will probably require on the platform, with the extras that were asked for."""
        extras = self.package.extras if self.package else ()
        stated = [text for text in self.source.requirements if platform.meets(Requirement(text).marker, extras)]
        return [text.partition(";")[0] for text in stated]


@dataclass
class UserPackages:
    """The user's packages, sorted by how they are installed, with the places that they may come from."""

    requirements: list[Package] = field(default_factory=list)
    """Constraints and overrides too."""
    wheel_patterns: list[str] = field(default_factory=list)
    builds: list[Build] = field(default_factory=list)
    indexes: ExtraIndexes = field(default_factory=ExtraIndexes)
    notes: list[str] = field(default_factory=list)
    confined: list[tuple[str, str]] = field(default_factory=list)
    """The requirements that are kept off the main index with all that they need, each with its default index."""
    wheel_extras: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By the name of a local wheel's package."""
    no_deps: list[str] = field(default_factory=list)
    """The names of those whose requirements are not installed."""
    torch_build: str | None = None
    """The build of torch that they ask for, as in `cu126` or `cpu`."""

    def unbuilt(self, platform: Platform) -> list[Build]:
        """Returns the projects and the archives that still have to be built for the platform."""
        return [build for build in self.builds if not build.wheel and _applies(build, platform)]

    def with_wheels(self, wheels: Sequence[Path]) -> tuple[list[str], "UserPackages"]:
        """Returns the requirements that install these local wheels and the built ones, and the packages with them."""
        lines = [requirement_for(wheel, self.wheel_extras.get(_name_of(wheel), ())) for wheel in wheels]
        confined, no_deps = list(self.confined), list(self.no_deps)
        for build in self.builds:
            if build.wheel and build.package:
                lines.append(requirement_for(build.wheel, build.package.extras))
                if build.package.default_index is not None:
                    confined.append((lines[-1], build.package.default_index))
                if build.package.no_deps:
                    no_deps.append(_name_of(build.wheel))
        return lines, replace(self, confined=confined, no_deps=no_deps)


def _name_of(wheel: Path) -> str:
    return parse_wheel_filename(wheel.name)[0]


def _applies(build: Build, platform: Platform) -> bool:
    return not build.package or build.is_local or platform.meets(Requirement(build.package.text).marker)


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


def sort(packages: Sequence[Package], sources: Sources) -> UserPackages:
    """Sorts the packages by how they are installed, and fetches the source that any of them names by its URL.

    `packages` have their dependency files read already.
    """
    packages = list(map(extra_indexes.without_logins, packages))
    user = places_of(packages, sources)
    user.torch_build = pin_overrides.build_asked_for(packages, sources.torch_index)
    packages = extra_indexes.with_confining_indexes(packages, sources)

    def source_of(package: Package) -> Path | None:
        if package.kind == "project":
            return Path(package.text)
        url = package.is_requirement and Requirement(package.text).url
        if url and not pin_overrides.follows_torch(pin_overrides.name_of(package)):
            return source_archives.fetch(url, package, sources)
        return None

    for package, source in zip(packages, in_parallel(source_of, packages), strict=True):
        if package.kind in ("wheel", "project") and Path(package.text).is_file():
            hashes.check_file(Path(package.text), package.hashes, package.where)
        if package.no_deps and (text := _asked_by(package)):
            user.no_deps.append(canonicalize_name(Requirement(text).name))
        if package.kind == "wheel":
            user.wheel_patterns.append(package.text)
            user.wheel_extras[canonicalize_name(_asked_by(package) or "")] = package.extras
        elif source:
            user.builds.append(Build(source_code.read(source, source.name), package, origin_of(package)))
            # A bare URL's name is a guess, which must not be asked of an index.
            if package.is_requirement and Requirement(package.text).extras:
                user.requirements.append(pin_overrides.loosened(package))
        elif package.kind not in ("index", "links"):
            pinned = package.hashes or hashes.in_url(package.text.split(" ;")[0])
            user.requirements.append(replace(package, hashes=pinned))
    return user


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
        code = {name: file for name, file in user_files.of_project(path).items() if source_code.CODE.fullmatch(name)}
    else:
        code = {"": path}
    return user_files.digest_of_all(code) + in_brackets(package.extras)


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


def placeholders(torch: str | None, cuda: str | None) -> dict[str, list[str]]:
    """Returns the spellings of `{cuda}` and `{torch}` in a wheel pattern, the most exact first."""
    found = {}
    if cuda:
        minor = versions.trim(cuda, 2)
        found["cuda"] = [minor, minor.replace(".", ""), versions.build_of(minor)]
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
    return f"{_name_of(wheel)}{in_brackets(extras)} @ {wheel.as_uri()}"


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
