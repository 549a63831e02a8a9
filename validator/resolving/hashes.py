"""Checks a cell's files against the hashes that the project pins."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from validator.matrix.model import Package
from validator.model import Pin
from validator.resolving import pin_overrides, user_files
from validator.resolving.locks import Platform
from validator.resolving.wheel_files import WheelFiles
from validator.sources.indexes import file_at, filename
from validator.util.disk import digest_of
from validator.util.errors import CellProblem
from validator.util.tasks import Task


def in_url(url: str) -> tuple[str, ...]:
    """Returns the hash that follows a URL's `#`, if there is one."""
    found = re.findall(r"(?:^|&)(md5|sha\d+)=([0-9a-f]+)", url.partition("#")[2].lower())
    return tuple(f"{algorithm}:{digest}" for algorithm, digest in found)


def check_file(path: Path, hashes: Collection[str], where: str) -> None:
    """Raises CellProblem unless the file has one of the hashes, or there are none."""
    sha256 = user_files.digest(path) if hashes else None
    if sha256 and f"sha256:{sha256}" not in hashes and not _matches_other_hash(path, hashes):
        raise _mismatch(path.name, sha256, where)


def check_lock(
    pins: Sequence[Pin], packages: Iterable[Package], platform: Platform, files: WheelFiles, task: Task | None
) -> None:
    """Raises CellProblem for a wheel whose release the project pins to other files.

    An index's word for a hash is enough here, since a download is held against it. Without a `task`, nothing is
    downloaded, and a wheel that would have to be is passed over.
    """
    for pin, package in _pinned(pins, packages, platform):
        wheel = file_at(pin.url)
        sha256 = pin.sha256 or (files.sha256(wheel, task) if wheel and task else None)
        if not sha256 or f"sha256:{sha256}" in package.hashes:
            continue
        if _other_algorithms(package.hashes) and (
            not task or _matches_other_hash(files.on_disk(pin, task), package.hashes)
        ):
            continue
        raise _mismatch(filename(pin.url), sha256, package.where)


def _pinned(pins: Sequence[Pin], packages: Iterable[Package], platform: Platform) -> Iterator[tuple[Pin, Package]]:
    """Pairs each wheel with the entries whose hashes apply to it. Those of a pin that gave way do not."""
    by_name = {pin.name: pin for pin in pins}
    for package in (package for package in packages if package.hashes):
        name, wanted = pin_overrides.name_of(package), Requirement(package.text)
        pin = by_name.get(name)
        if not pin or pin_overrides.is_of_the_stack(name) or not platform.meets(wanted.marker):
            continue
        is_kept = wanted.specifier.contains(pin.version, prereleases=True)
        if name in pin_overrides.COMPANIONS:  # The cell chooses their build.
            is_kept = any(spec.version == str(Version(pin.version)) for spec in wanted.specifier)
        if is_kept:
            yield pin, package


def _other_algorithms(hashes: Collection[str]) -> set[str]:
    return {digest.partition(":")[0] for digest in hashes} & (hashlib.algorithms_guaranteed - {"sha256"})


def _matches_other_hash(path: Path, hashes: Collection[str]) -> bool:
    """Tells whether the file matches one of the hashes that are not SHA-256."""
    return any(f"{algorithm}:{digest_of(path, algorithm)}" in hashes for algorithm in _other_algorithms(hashes))


def _mismatch(name: str, sha256: str, where: str) -> CellProblem:
    return CellProblem("hash-mismatch", f"{name} has the hash sha256:{sha256}, which {where} does not list")
