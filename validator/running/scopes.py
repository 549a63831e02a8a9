"""Says which matrix and which cells a run stands for, so that a gate can tell whether reports add up to all of it."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from validator.caching import fingerprint
from validator.matrix.model import Cell, Extras, Matrix
from validator.matrix.variables import public_env
from validator.projects import dependencies
from validator.resolving import own_files
from validator.results import Report, Scope
from validator.running.options import DEFAULT_SUITE

# Two checkouts of one commit differ in these, and a job writes them while it runs.
_INCIDENTAL = re.compile(r"(.*/)?(\.git(/.*)?|\.coverage(\..*)?|\.DS_Store|.*\.(log|pyc))")


def of(matrix: Matrix, everything: Sequence[Cell], covered: Sequence[Cell], lock: Report | None, shared: bool) -> Scope:
    """`covered` has the cells of all the shards. Runs among which a matrix is `shared` must agree on its files."""
    cells, all_ids = [cell.id for cell in covered], {cell.id for cell in everything}
    left_out = sorted(all_ids.difference(cells))
    if lock:  # The lock may itself be a shard, or a selection.
        absent = [name for scope in lock.scopes for name in scope.cells if name not in all_ids]
        (left_out if left_out else cells).extend(dict.fromkeys(absent))
        left_out += {name: None for scope in lock.scopes for name in scope.left_out if name not in all_ids}
    added = [extras for extras in matrix.extras if any(cell.matches(extras.selector) for cell in covered)]
    asked: tuple[object, ...] = (
        matrix.suite or DEFAULT_SUITE,
        sorted(matrix.require),
        () if lock else matrix.expect,
        bool(lock),
        *sorted(matrix.ignore),
    )
    if matrix.sweep_cases:
        asked += (("sweep", matrix.sweep_cases, matrix.seed),)
    if (own := matrix.dockerfile) and not lock:
        asked += ((own.target, own.args, shared and own_files.digest(Path(own.path))),)
    name = fingerprint(sorted(cells), asked, [_portable(extras, shared and not lock, shared) for extras in added])
    return Scope(id=name, cells=cells, left_out=left_out)


def _portable(extras: Extras, with_packages: bool, with_checks: bool) -> list[object]:
    """Without the paths, which differ between machines. The flags say whose files count by their contents."""
    parts: list[object] = [dict(extras.selector), extras.system_packages, public_env(extras.env)]
    for check in extras.checks:
        content = _contents(own_files.of_check(check)) if with_checks else None
        parts.append((check.name, check.kind, check.command, check.optional, check.feature, content))
    for package in dependencies.flatten(extras.packages).packages:
        path = Path(package.text)
        if package.kind in ("index", "links"):
            continue  # Like a mirror, it may differ between machines.
        if package.kind not in ("wheel", "project"):
            parts.append(package.text)
        elif with_packages and (found := own_files.matching(path)):  # One with a placeholder matches nothing here.
            parts += [_contents(own_files.of_project(each) if each.is_dir() else {each.name: each}) for each in found]
        elif package.kind == "wheel":
            parts.append(path.name)
    return parts


def _contents(files: Mapping[str, Path]) -> str:
    return fingerprint({name: _content(path) for name, path in files.items() if not _INCIDENTAL.fullmatch(name)})


def _content(path: Path) -> object:
    """A wheel that each machine builds for itself differs in its times, which do not count."""
    if path.suffix == ".whl":
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as wheel:
            return sorted((member.filename, member.file_size, member.CRC) for member in wheel.infolist())
    return own_files.digest(path)
