"""What a project's files ask for, in the same terms for every kind of file, and how pip's own files say it.

pip's line parser is imported on first use, as most runs need none.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from validator.matrix import spellings
from validator.matrix.extras import at_path
from validator.matrix.model import Package, as_one_install
from validator.projects import files
from validator.resolving.locks import LINUX
from validator.util.errors import UsageError
from validator.util.redact import redact

PYTHONS = tuple(f"3.{minor}" for minor in range(8, 17))
_ARCHS = ("x86_64", "aarch64")
_ABOUT_EXTRAS = re.compile(
    r"""\bextra\s*(?P<sign>[=!]=)\s*['"](?P<name>[^'"]*)['"]"""
    r"""|['"](?P<member>[^'"]*)['"]\s*(?P<negated>not\s+)?in\s+(?:extras|dependency_groups)"""
)

USUAL_PYTHON = "3.12"
"""The one that is assumed where nothing states one."""
Platforms = frozenset[tuple[str, str]]
"""Pairs of a Python and a CPU architecture."""
ALL: Platforms = frozenset((python, arch) for python in PYTHONS for arch in _ARCHS)


def platforms_where(marker: str | None, where: str, extras: Collection[str] = ()) -> Platforms:
    """Returns the platforms on which an environment marker holds, with these extras chosen."""

    def decide(found: re.Match[str]) -> str:
        """Returns a condition that is always true or always false, in place of one about extras."""
        chosen = canonicalize_name(found["name"] or found["member"] or "") in map(canonicalize_name, extras)
        must_be_chosen = found["sign"] != "!=" and not found["negated"]
        return 'os_name == "posix"' if chosen == must_be_chosen else 'os_name != "posix"'

    try:
        return _evaluate(_ABOUT_EXTRAS.sub(decide, marker)) if marker else ALL
    except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName):
        raise UsageError(f"{where}: {marker!r} is not a valid environment marker") from None


@lru_cache(1024)
def _evaluate(text: str) -> Platforms:
    marker = Marker(text)

    def holds(python: str, arch: str) -> bool:
        full = f"{python}.99"
        varying = {"python_version": python, "python_full_version": full, "implementation_version": full}
        return marker.evaluate({**LINUX, **varying, "platform_machine": arch})

    return frozenset(pair for pair in ALL if holds(*pair))


def pythons(found: Platforms, arch: str = "x86_64") -> list[str]:
    return [python for python in PYTHONS if (python, arch) in found]


def marker_suffix(found: Platforms) -> str:
    """Returns what to put after a requirement so that it holds on just these platforms."""
    if found == ALL:
        return ""
    by_arch = {arch: pythons(found, arch) for arch in _ARCHS}
    terms = []
    for arch, some in by_arch.items():
        parts = [] if by_arch["x86_64"] == by_arch["aarch64"] else [f'platform_machine == "{arch}"']
        if len(some) < len(PYTHONS):
            parts.append("(" + " or ".join(f'python_version == "{python}"' for python in some) + ")")
        if some:
            terms.append(" and ".join(parts))
    return " ; " + " or ".join(dict.fromkeys(terms))


_BARE_URL = re.compile(r"[a-z][a-z+]*://", re.IGNORECASE)


@dataclass(frozen=True)
class Statement:
    """What one file says about one part of the stack."""

    about: str
    """An axis; `build` for torch's CUDA build; `pythons` or `torches` for a range; `base python` for the one that
    a base image is known to have, which is empty once conda brings its own; or `bound`, for a wheel that was built
    against one torch."""
    value: str
    where: str
    indirect: bool = False
    """It follows from something else, such as a wheel's name, and so counts only if nothing states the value."""


@dataclass
class Needs:
    """The packages that some files ask for, their statements about the stack, and notes on reading them."""

    packages: list[Package] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    system_packages: dict[str, str] = field(default_factory=dict)
    """Each with where it is installed."""

    def add(self, other: "Needs") -> None:
        self.packages += other.packages
        self.statements += other.statements
        self.notes += other.notes
        self.system_packages |= other.system_packages


def package(text: str, where: str, folder: Path, extras: tuple[str, ...] = ()) -> Package | None:
    """Reads a requirement, a URL or a path as pip takes it. Gives None if its marker rules out Linux."""
    has_url = "://" in text
    body, *marker = (part.strip() for part in re.split(r"\s;|;\s" if has_url else ";", text, maxsplit=1))
    platforms = platforms_where(marker[0] if marker else None, where, extras)
    if not platforms:
        return None
    if local := re.fullmatch(r"(?:[\w.-]+(\[.*\])?\s*@\s*)?file:(?://)?(?:\$\{PROJECT_ROOT\}/)?([^#]+)(#.*)?", body):
        return at_path(unquote(local[2]) + (local[1] or ""), where, folder)
    if not has_url and (
        body.startswith((".", "/", "~")) or "/" in body or re.search(r"\.(whl|tar\.gz)(\[.*\])?$", body)
    ):
        return at_path(body, where, folder)
    if "." in body and os.path.isfile(folder / body):
        raise UsageError(f"{where}: {body} is a file, and no package's name; to read it, write -r {body}")
    if _BARE_URL.match(body):
        body = f"{_name_in_url(body)} @ {body}"
    try:
        Requirement(body)
    except InvalidRequirement:
        raise UsageError(f"{where}: not a requirement; write NAME>=VERSION, NAME @ URL or a path") from None
    return Package("requirement", body + marker_suffix(platforms), where)


def _name_in_url(url: str) -> str:
    if egg := re.search(r"[#&]egg=([\w.-]+(\[[\w,-]+\])?)", url):
        return egg[1]
    path = unquote(urlsplit(url).path)
    if path.endswith(".whl"):
        return path.rpartition("/")[2].partition("-")[0]
    repository = re.split(r"@|/archive/|/releases/", path)[0].rstrip("/").rpartition("/")[2]
    return re.sub(r"(-\d.*)?\.(git|tar\.gz|zip)$", "", repository)


def git_url(url: str, revision: str | None, subdirectory: str | None = None) -> str:
    """Returns a place in a git repository as pip spells it."""
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    return (
        f"git+{url}" + (f"@{revision}" if revision else "") + (f"#subdirectory={subdirectory}" if subdirectory else "")
    )


def name_of(entry: Package) -> str | None:
    """Returns the normalised name of a requirement or a wheel.

    A local project's is not known without reading it.
    """
    if entry.kind in ("requirement", "indirect", "constraint", "locked", "override"):
        return canonicalize_name(Requirement(entry.text).name)
    return canonicalize_name(Path(entry.text).name.partition("-")[0]) if entry.kind == "wheel" else None


_MOST_NESTING = 8


def read_requirements(path: Path, constraints: bool = False) -> Needs:
    return Needs(as_one_install(_of_file(path, constraints, (), set())))


def of_lines(lines: Iterable[tuple[str, str]], file: Path) -> Needs:
    """Reads requirements that stand inside another kind of file. Each line comes with where it stands."""
    return Needs(as_one_install(_entries(lines, file, False, (), set())))


def _of_file(path: Path, constraints: bool, above: tuple[Path, ...], seen: set[tuple[Path, bool]]) -> Iterator[Package]:
    import pip_requirements_parser as pip

    if path.resolve() in above or len(above) > _MOST_NESTING:
        raise UsageError(f"{files.shown(path)}: requirements files include each other without end")
    if (path.resolve(), constraints) not in seen:
        seen.add((path.resolve(), constraints))
        name, joined = files.shown(path), list(pip.preprocess(re.sub(r"[\t\u00a0]", " ", files.text_of(path))))
        lines = ((line.line, f"{name}:{line.line_number}") for line in joined if not isinstance(line, pip.CommentLine))
        entries = list(_entries(lines, path, constraints, (*above, path.resolve()), seen))
        indirect = _needed_by_others(joined, name, {name_of(entry) for entry in entries})
        yield from (
            replace(e, kind="indirect") if e.kind == "requirement" and e.where in indirect else e for e in entries
        )


def _needed_by_others(lines: Iterable[Any], file: str, names: set[str | None]) -> set[str]:
    """Returns where the pins stand that only other packages ask for, by the `# via` comments of pip-compile and uv."""
    from pip_requirements_parser import CommentLine

    askers: dict[str, list[str]] = {}
    where = ""
    for line in lines:
        if not isinstance(line, CommentLine):
            where = f"{file}:{line.line_number}"
            continue
        found = re.fullmatch(r"\s*#( via\b|   )\s*(.*)", line.line)
        if found and (where in askers or "via" in found[1]):
            askers.setdefault(where, []).extend(re.findall(r"[^,\s][^,]*", found[2]))
    own = {where: [name for name in found if not name.startswith("-c ")] for where, found in askers.items()}
    return {where for where, found in own.items() if found and all(canonicalize_name(name) in names for name in found)}


def _entries(
    lines: Iterable[tuple[str, str]],
    path: Path,
    constraints: bool,
    above: tuple[Path, ...],
    seen: set[tuple[Path, bool]],
) -> Iterator[Package]:
    import pip_requirements_parser as pip

    parse = pip.get_line_parser()
    for line, where in lines:
        try:
            text, options, _ = parse(line.strip())
        except (pip.OptionParsingError, ValueError) as error:
            raise UsageError(redact(f"{where}: {str(error).partition('error: ')[2].strip() or error}")) from None
        for names, are_constraints in ((options.requirements, constraints), (options.constraints, True)):
            for name in names or ():
                nested = Path(spellings.path(name.removeprefix("file:"), path.parent))
                if not nested.is_file():
                    raise UsageError(redact(f"{where}: there is no file {name}; only local files can be read"))
                yield from _of_file(nested, are_constraints, above, seen)
        # pip ignores an index on a requirement's line. It is kept here, lest a private name be asked of PyPI.
        is_for_cpus = text and "/whl/cpu" in (options.index_url or "")
        if (options.index_url and not is_for_cpus) or options.no_index:
            yield Package.index_url("" if options.no_index else options.index_url.lstrip("="), where)
        for url in options.extra_index_urls or ():
            yield Package("index", url.lstrip("="), where)
        for place in options.find_links or ():
            yield Package("links", place if "://" in place else spellings.path(place, path.parent), where)
        on_this_line = [text] if text else options.editables
        for wanted in on_this_line or ():
            entry = package(wanted, where, _start_of(wanted, path))
            hashes = tuple(digest.lower() for digest in options.hashes or ())
            if entry and not constraints:
                yield replace(entry, hashes=hashes)
            elif entry and entry.kind == "requirement":
                yield Package("constraint", entry.text, where, hashes=hashes)


def _start_of(text: str, file: Path) -> Path:
    """Returns the folder from which a relative path in a requirements file starts.

    pip takes a path from where it runs. For requirements/dev.txt, that is usually the folder above.
    """
    here, above = (os.path.join(folder, text.partition("[")[0]) for folder in (file.parent, file.parent.parent))
    is_there = os.path.isfile(here) or any(os.path.isfile(f"{here}/{name}") for name in ("pyproject.toml", "setup.py"))
    return file.parent.parent if not is_there and text.startswith(".") and os.path.exists(above) else file.parent
