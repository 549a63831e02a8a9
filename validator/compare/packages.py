"""How the GPU packages and the binaries of two records of a cell differ."""

from collections.abc import Iterator
from typing import Literal

from validator.probe.packages.table import library_for
from validator.results import CellResult, GpuPackage

Difference = tuple[Literal["regression", "improvement", "change"], str]

_LEVELS = {"read": "only read", "loaded": "loaded", "ran": "run on the GPU"}


def differences(old: CellResult, new: CellResult) -> Iterator[Difference]:
    """Versions are left to the comparison of pins. A report from before these checks existed has nothing to compare."""
    if not all(any(check.name == "binaries" for check in cell.checks) for cell in (old, new)):
        return
    before, after = _by_library(old), _by_library(new)
    for key, was in before.items():
        now = after.get(key)
        if not now:
            yield "change" if was.for_torch_only else "regression", f"{was.name} is no longer among the GPU packages"
        elif now.broken and not was.broken:
            yield "regression", f"{now.name} {now.version} is now broken{_reason(new, now)}"
        elif was.broken and not now.broken:
            yield ("change", f"{now.name} is now ignored") if now.ignored else ("improvement", f"{now.name} now works")
        elif was.verified != now.verified and not now.broken:
            lower = list(_LEVELS).index(now.verified) < list(_LEVELS).index(was.verified)
            text = f"{now.name} was {_LEVELS[was.verified]}, and is now {_LEVELS[now.verified]}"
            yield "regression" if lower else "change", text
    for now in (after[key] for key in after if key not in before):
        if now.broken:
            yield "regression", f"{now.name} {now.version} is new, and is broken{_reason(new, now)}"
        else:
            yield "change", f"{now.name} {now.version} is a new GPU package"
    if old.verdict == new.verdict:  # One broken file must not hide the next.
        known = {(cause.id, cause.file) for cause in old.causes}
        files = (cause for cause in new.causes if cause.file and not cause.package)
        yield from (("regression", cause.summary) for cause in files if (cause.id, cause.file) not in known)


def _by_library(cell: CellResult) -> dict[str, GpuPackage]:
    """A library's builds for two CUDAs, such as cupy-cuda12x and cupy-cuda13x, count as one package."""
    return {(library.name if (library := library_for(p.name)) else p.name): p for p in cell.packages}


def _reason(cell: CellResult, package: GpuPackage) -> str:
    return next(
        (f" ({cause.id})" for cause in cell.causes if package.name in (cause.package, *cause.more_packages)), ""
    )
