"""Says which matrix and which cells a run stands for, so that a gate can tell whether reports add up to all of it."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from validator.matrix.model import Cell, Extras, Matrix
from validator.matrix.variables import public_env
from validator.model import Report, Scope
from validator.projects import dependencies
from validator.resolving import user_files
from validator.running.options import DEFAULT_SUITE
from validator.util.caching import fingerprint
from validator.util.errors import UsageError


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        index, _, count = text.partition("/")
        if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
            raise UsageError(f"--shard {text}: write I/N with I from 1 to N, as in 2/4")
        return cls(int(index), int(count))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def of(self, cells: Sequence[Cell]) -> list[Cell]:
        """Returns this shard's cells. Cells of one torch stay together, since torch is most of the download."""
        if self.count > len(cells):
            raise UsageError(f"--shard {self}: there are only {len(cells)} cells, so a shard would be empty; use fewer")
        ordered = sorted(cells, key=lambda cell: (cell.torch or "", cell.versions, cell.cuda or "", cell.id))
        return ordered[len(cells) * (self.index - 1) // self.count : len(cells) * self.index // self.count]


# Two checkouts of one commit differ in these, and a job writes them while it runs.
_INCIDENTAL = re.compile(r"(.*/)?(\.git(/.*)?|\.coverage(\..*)?|\.DS_Store|.*\.(log|pyc))")


def of(matrix: Matrix, everything: Sequence[Cell], covered: Sequence[Cell], lock: Report | None, shared: bool) -> Scope:
    """Returns the scope of a run: the cells that it stands for, under a hash of what the matrix asks.

    `covered` has the cells of all the shards. Runs among which a matrix is `shared` must agree on its files.
    """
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
    if matrix.axis_extras:
        asked += (matrix.axis_extras,)
    own = matrix.dockerfile
    if own and not lock:
        asked += ((own.target, own.args, shared and user_files.digest(Path(own.path))),)
    name = fingerprint(sorted(cells), asked, [_portable(extras, shared and not lock, shared) for extras in added])
    return Scope(id=name, cells=cells, left_out=left_out)


def _portable(extras: Extras, with_packages: bool, with_checks: bool) -> list[object]:
    """Returns what the extras ask for, without the paths, which differ between machines.

    The flags say whose files count by their contents.
    """
    parts: list[object] = [dict(extras.selector), extras.system_packages, public_env(extras.env)]
    for check in extras.checks:
        content = _contents(user_files.of_check(check)) if with_checks else None
        parts.append((check.name, check.kind, check.command, check.optional, check.feature, content))
    for package in dependencies.flatten(extras.packages).packages:
        path = Path(package.text)
        if package.kind in ("index", "links"):
            continue  # Like a mirror, it may differ between machines.
        if package.kind not in ("wheel", "project"):
            parts.append(package.text + " --no-deps" * package.no_deps)
        elif with_packages and (found := user_files.matching(path)):  # One with a placeholder matches nothing here.
            parts += [_contents(user_files.of_project(each) if each.is_dir() else {each.name: each}) for each in found]
        elif package.kind == "wheel":
            parts.append(path.name)
    return parts


def _contents(files: Mapping[str, Path]) -> str:
    return fingerprint({name: _content(path) for name, path in files.items() if not _INCIDENTAL.fullmatch(name)})


def _content(path: Path) -> object:
    """Returns a value that stands for the file's contents.

    A wheel that each machine builds for itself differs in its times, which do not count.
    """
    if path.suffix == ".whl":
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as wheel:
            return sorted((member.filename, member.file_size, member.CRC) for member in wheel.infolist())
    return user_files.digest(path)
