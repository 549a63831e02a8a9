"""Works out in which cells an environment marker holds. Cells are Linux, so only the Python and the CPU vary."""

import re
from collections.abc import Collection
from functools import lru_cache

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name

from validator.errors import UsageError
from validator.resolving.locks import LINUX

PYTHONS = tuple(f"3.{minor}" for minor in range(8, 17))
_ARCHS = ("x86_64", "aarch64")
_ABOUT_EXTRAS = re.compile(
    r"""\bextra\s*(?P<sign>[=!]=)\s*['"](?P<name>[^'"]*)['"]"""
    r"""|['"](?P<member>[^'"]*)['"]\s*(?P<negated>not\s+)?in\s+(?:extras|dependency_groups)"""
)

Platforms = frozenset[tuple[str, str]]
"""Pairs of a Python and a CPU architecture."""
ALL: Platforms = frozenset((python, arch) for python in PYTHONS for arch in _ARCHS)


def platforms(marker: str | None, where: str, extras: Collection[str] = ()) -> Platforms:
    def decide(found: re.Match[str]) -> str:
        chosen = canonicalize_name(found["name"] or found["member"] or "") in map(canonicalize_name, extras)
        return f'os_name {"==" if chosen == (found["sign"] != "!=" and not found["negated"]) else "!="} "posix"'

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


def suffix(found: Platforms) -> str:
    """What to put after a requirement so that it holds on just these platforms."""
    if found == ALL:
        return ""
    by_arch = {arch: pythons(found, arch) for arch in _ARCHS}
    terms = []
    for arch, some in by_arch.items():
        parts = [] if by_arch["x86_64"] == by_arch["aarch64"] else [f'platform_machine == "{arch}"']
        if len(some) < len(PYTHONS):
            parts.append("(" + " or ".join(f'python_version == "{python}"' for python in some) + ")")
        terms += [" and ".join(parts)] if some else []
    return " ; " + " or ".join(dict.fromkeys(terms))
