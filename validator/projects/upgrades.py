"""The lines to change in a project's files so that it gets a cell's stack, and how to show them."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from packaging.requirements import Requirement

from validator.catalog import images
from validator.matrix.model import Package, UserDockerfile
from validator.model import CellResult, LineChange
from validator.projects import clues, dockerfile_cells, files, needs
from validator.projects.discovery import Project, agree
from validator.projects.dockerfile_cells import Goal
from validator.projects.dockerfiles import Dockerfile
from validator.projects.files import Edits
from validator.projects.needs import Statement
from validator.resolving import base_images, pin_overrides
from validator.resolving.base_images import WantedBase
from validator.util import versions


def for_project(project: Project, cell: CellResult, arch: str) -> tuple[list[LineChange], list[str]]:
    """Returns the lines to change so that the project gets the stack of a cell that validator built, and notes.

    The notes say what a change of lines cannot do.
    """
    release, _, build = str(cell.resolved.torch).partition("+")
    asked = cell.requested
    goal = Goal(asked.get("cuda"), release, build, None, asked.get("python"), asked.get("os"), asked.get("flavor"))
    edits: dict[str, Edits] = {}
    notes = []

    def of(name: str) -> Edits:
        return edits.get(name) or edits.setdefault(name, Edits(name, files.text_of(Path(name)).split("\n")))

    def change(where: str, old: str, new: str) -> bool:
        name, _, line = where.rpartition(":")
        is_lock = files.kind_of(Path(name or where)) == "lock file"
        if is_lock and old != new:
            notes.append(f"then move torch to {release}+{build} in {name or where}, with the tool that wrote it")
        return old == new or is_lock or (line.isdigit() and of(name).replace([int(line)], old, new))

    if file := project.dockerfile:
        for found in _of_dockerfile(file, goal, cell, arch):
            of(found.file).lines[found.line - 1] = found.new
    installed = {pin.name: pin.version for pin in cell.resolved.lock}
    tested = {pin.name: pin.sha256 for pin in cell.resolved.lock if pin_overrides.follows_torch(pin.name)}
    for package in project.packages:
        for old, new in _replacements(package, installed, build):
            if not change(package.where, old, new) and not (file and package.where.startswith(f"{file.name}:")):
                notes.append(f"also change {old} to {new} for {pin_overrides.described(package)}")
        name, _, line = package.where.rpartition(":")
        sha256 = tested.get(needs.name_of(package) or "")
        is_stale = package.hashes and f"sha256:{sha256}" not in package.hashes
        if sha256 and is_stale and line.isdigit() and of(name).replace_hashes(int(line), sha256):
            notes.append(f"the new hashes in {name} are those of the tested wheels; lock again for other platforms")
        package_name = needs.name_of(package) or ""
        is_left_over = pin_overrides.is_of_the_stack(package_name) and package_name not in installed
        if is_left_over and package.kind == "requirement":
            notes.append(f"also drop {pin_overrides.described(package)}")
    notes += _python_notes(project.says("python"), asked.get("python"), edits)
    if not project.says("build") and any(pin.name == "torch" and "+" in pin.version for pin in cell.resolved.lock):
        notes.append(f"also install torch from the PyTorch index for {build}, since PyPI has another build")
    return [found for each in edits.values() for found in each.changes], list(dict.fromkeys(notes))


def _of_dockerfile(file: Dockerfile, goal: Goal, cell: CellResult, arch: str) -> list[LineChange]:
    tested = clues.of_image(cell.resolved.image or "")

    def find(wanted: WantedBase) -> str:
        known = base_images.known_patches(wanted)
        if tested.family == "cuda":
            patch = tested.cuda
        elif known:
            patch = known[0]
        else:
            patch = f"{versions.trim(wanted.cuda, 2)}.0"
        return base_images.reference(wanted.base_image, wanted, str(patch))

    own = UserDockerfile(file.name, str(file.path), target=file.final.name, args=file.given)
    if tested.os and not goal.os:
        goal = replace(goal, os=tested.os)
    return dockerfile_cells.for_cell(own, file.path.parent, goal, arch, images.DEFAULT_TEMPLATE, find).changes


def _replacements(package: Package, installed: dict[str, str], build: str) -> Iterator[tuple[str, str]]:
    """Yields each text in a package's line that must change, with the text that takes its place."""
    name = needs.name_of(package) or ""
    if package.kind in ("index", "links") and pin_overrides.is_torch_index(package.text):
        yield from ((old, build) for old in re.findall(r"(?<=/)cu\d+", package.text))
    elif package.kind != "wheel" and name in installed and pin_overrides.follows_torch(name):
        wanted, version = Requirement(package.text), installed[name].partition("+")[0]
        for spec in wanted.specifier:
            old, plus, _ = spec.version.partition("+")
            if spec.operator in ("==", "==="):
                yield spec.version, version + (f"+{build}" if plus else "")
            elif not spec.contains(version):
                yield f"{spec.operator}{old}", f"<={version}" if spec.operator[0] == "<" else f"=={version}"


def _python_notes(python: Statement | None, wanted: str | None, edits: dict[str, Edits]) -> list[str]:
    """Returns a note if the project's Python must change and no edit has changed it."""
    if not (python and wanted) or agree(python.value, wanted):
        return []
    is_done = any(wanted in change.new for each in edits.values() for change in each.changes)
    return [] if is_done else [f"also move from Python {python.value} ({python.where}) to {wanted}"]


def diff(changes: Sequence[LineChange]) -> Iterator[str]:
    """Yields the lines of a unified diff. It has lines of context if the file is here, and still is as it was."""
    for name, group in groupby(changes, lambda change: change.file):
        own = list(group)
        text = files.text_of(Path(name)) if Path(name).is_file() else ""
        before = text.removesuffix("\n").split("\n")
        yield from (f"--- a/{name}", f"+++ b/{name}")
        if all(before[change.line - 1 : change.line] == [change.old] for change in own):
            new = {change.line: change.new for change in own}
            after = [new.get(number, line) for number, line in enumerate(before, 1)]
            if not text.endswith("\n"):
                for lines in (before, after):
                    lines[-1] += "\n\\ No newline at end of file"
            yield from list(difflib.unified_diff(before, after, lineterm="", n=1))[2:]
        else:
            for change in own:
                yield from (f"@@ -{change.line} +{change.line} @@", f"-{change.old}", f"+{change.new}")
