"""Tells what kind of thing the user has named, and reads it."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from validator.errors import UsageError
from validator.matrix.model import Matrix
from validator.prediction.audit import subject as subjects
from validator.prediction.audit.subject import Subject
from validator.probe.binaries import reading
from validator.probe.binaries.model import Listing
from validator.probe.binaries.trees import Folder, ListedTree
from validator.reports import files
from validator.sources import site_settings, wheel_contents
from validator.sources.images import saved
from validator.tasks import Progress, Task


def read(target: str, archs: Sequence[str | None], matrix: Matrix, progress: Progress) -> list[Subject]:
    """An image gives one subject for each of `archs` that it is offered for. A path comes before an image's name."""
    path, task = Path(target), Task(target, progress)
    if not target:
        raise UsageError("the name of what to audit is empty")
    if not os.path.exists(path):
        # Windows' shells pass a pattern on as it is, as others do without a match.
        if any(sign in target for sign in "*?"):
            return _each(sorted(glob.glob(target)), f"no file matches {target}", archs, matrix, progress)
        _require_image(target)
        return _distinct([image(target, arch, matrix, task) for arch in archs])
    if path.suffix == ".whl" and path.is_file():
        return [wheel(target, path, task)]
    if saved.looks_like_saved_image(path):
        return _saved(target, path, archs, task)
    if _is_report(path):
        beside = _wheels_in(path) if path.is_dir() else []
        return [*_report(target, path), *(wheel(name, Path(name), task) for name in beside)]
    if path.is_dir():
        if wheels := _wheels_in(path):
            found = _folder(target, path, task)
            return [*_each(wheels, "", archs, matrix, progress), *([found] if found.inventory.binaries else [])]
        return [_folder(target, path, task)]
    return [_file(target, path)]


def _require_image(target: str) -> None:
    """A mistyped path, such as `dist/solver`, is a valid name on Docker Hub too, and must not be sent there."""
    from validator.commands.image_reading import is_image_name, is_in_engine

    first, slash, _ = target.partition("/")
    names_registry = slash and re.search(r"[.:]|^localhost$", first) and not os.path.isdir(first)
    if is_image_name(target) and not (names_registry or ":" in target or is_in_engine(target)):
        raise UsageError(
            f"there is no such file or folder as {target}. To audit an image on Docker Hub, give its tag too"
        )


def _wheels_in(folder: Path) -> list[str]:
    """Returns the wheels at any depth, but not those that an environment or a system carries for its own tools."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        is_installed = "pyvenv.cfg" in names or "conda-meta" in folders or here.name.endswith("-packages")
        if here.resolve() not in seen:
            found += [str(here / name) for name in names if name.endswith(".whl")]
        if is_installed or _is_system(here) or here.resolve() in seen:
            folders.clear()
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if name not in (".git", ".cache"))
    return sorted(found)


def _is_system(folder: Path) -> bool:
    return (folder / "etc").is_dir() and (folder / "usr").is_dir()


def _each(
    targets: Sequence[str], complaint: str, archs: Sequence[str | None], matrix: Matrix, progress: Progress
) -> list[Subject]:
    if not targets:
        raise UsageError(complaint)
    return [subject for target in targets for subject in read(target, archs, matrix, progress)]


def image(
    name: str, arch: str | None, matrix: Matrix, task: Task, where: Literal["auto", "engine"] = "auto"
) -> Subject:
    from validator.commands.image_reading import read_image  # It imports the Docker SDK, which files do not need.

    return subjects.of_image(name, read_image(name, site_settings.prepare(matrix.site), task, arch, where))


def sandbox(name: str, task: Task) -> Subject:
    if not os.path.isdir(name):
        raise UsageError("only Apptainer can read a SIF file" if os.path.exists(name) else f"there is no {name}")
    return _folder(name, Path(name), task)


def _saved(target: str, path: Path, archs: Sequence[str | None], task: Task) -> list[Subject]:
    from validator.commands.image_reading import read_saved

    found = [contents for arch in archs for contents in read_saved(path, task, arch)]
    return _distinct([replace(subjects.of_image(one.image.name, one), source=target) for one in found])


def _distinct(found: Sequence[Subject]) -> list[Subject]:
    return list({(subject.name, subject.arch): subject for subject in found}.values())


def wheel(name: str, path: Path, task: Task) -> Subject:
    return subjects.of_wheel(name, path, *wheel_contents.read(path, task))


def _is_report(path: Path) -> bool:
    return path.suffix == ".json" if path.is_file() else (path / files.NAME).is_file() and (path / "logs").is_dir()


def _report(target: str, path: Path) -> list[Subject]:
    report = files.load(path)
    hosts = {host.id: host for host in report.hosts}
    # Of one cell's records on several hosts, the last one stays, so those that were read come last.
    tried = sorted((c for c in report.cells if c.was_tried and c.host in hosts), key=lambda cell: bool(cell.binaries))
    found = [replace(subjects.of_cell(c, hosts[str(c.host)]), source=target) for c in tried if c.verdict != "skip"]
    if not found:
        raise UsageError(f"{target} has no cell that was run; give the report of `validator run` or `validator check`")
    return _distinct(found)


def _folder(target: str, path: Path, task: Task) -> Subject:
    """An unpacked image is read as a whole system. Any other folder may take libraries from the system around it."""
    task.stage("reading", passing=True)
    path = path.resolve()
    if _is_system(path):
        tree = Folder(str(path))
        return subjects.of_listing(target, "folder", tree.list(), tree, complete=True)
    tree = Folder(path.drive, within=_without_drive(path))
    return subjects.of_listing(target, "folder", tree.list([_without_drive(path)]), tree)


def _without_drive(path: Path) -> str:
    return "/" + "/".join(path.parts[1:])


def _file(target: str, path: Path) -> Subject:
    try:
        if not path.is_file():
            raise UsageError(f"{target} is not a regular file or a folder")
        with path.open("rb") as file:
            binary = reading.read_file(file, path.stat().st_size, _without_drive(path.absolute()))
    except OSError as error:
        raise UsageError(f"cannot read {target}: {error.strerror}") from None
    if not binary:
        raise UsageError(
            f"{target} is not a Linux program or shared library, a cubin, a fatbin, a wheel, a saved image or a report"
        )
    listing = Listing((replace(binary, mentions_gpu=bool(binary.damage)),))
    return subjects.of_listing(target, "file", listing, ListedTree(listing))
