"""What a project's files ask for, in the same terms for every kind of file.

It also reads single requirements, and works out on which platforms their markers hold.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from validator.matrix.extras import at_path
from validator.matrix.model import Package
from validator.resolving.locks import LINUX
from validator.util.errors import UsageError

PYTHONS = tuple(f"3.{minor}" for minor in range(8, 17))
_ARCHS = ("x86_64", "aarch64")
_ABOUT_EXTRAS = re.compile(
    r"""\bextra\s*(?P<sign>[=!]=)\s*['"](?P<name>[^'"]*)['"]"""
    r"""|['"](?P<member>[^'"]*)['"]\s*(?P<negated>not\s+)?in\s+(?:extras|dependency_groups)"""
)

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
    """An axis, `build` for torch's CUDA build, or `pythons` or `torches` for a range."""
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

    def add(self, other: "Needs") -> None:
        self.packages += other.packages
        self.statements += other.statements
        self.notes += other.notes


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


def name_of(entry: Package) -> str | None:
    """Returns the normalised name of a requirement or a wheel.

    A local project's is not known without reading it.
    """
    if entry.kind in ("requirement", "indirect", "constraint", "locked", "override"):
        return canonicalize_name(Requirement(entry.text).name)
    return canonicalize_name(Path(entry.text).name.partition("-")[0]) if entry.kind == "wheel" else None
