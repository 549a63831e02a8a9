"""Reads any kind of dependency file, and turns a matrix's `packages` into single requirements."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from validator.matrix.model import Package, in_brackets
from validator.projects import conda, files, lock_files, needs
from validator.projects.needs import Needs
from validator.projects.pyprojects import Pyproject, of_setup
from validator.util.errors import UsageError


def read(path: Path, extras: Sequence[str] = ()) -> Needs:
    kind = files.kind_of(path)
    with well_formed(path):
        if kind == "lock file":
            return lock_files.read(path, extras)
        if kind in files.MANIFESTS:
            return Pyproject(path).read(extras)
    if extras:
        raise UsageError(f"{files.shown(path)} has no extras; only a pyproject.toml or a lock has them")
    if kind == "conda environment":
        return conda.read(path)
    if kind != "requirements file" and (kind or path.suffix in (".toml", ".lock", ".yml", ".yaml")):
        raise UsageError(
            f"{files.shown(path)} is not a dependency file that validator reads; it reads requirements, "
            "pyproject.toml, uv.lock, poetry.lock, pylock.toml, pixi.toml and conda environments"
        )
    return needs.read_requirements(path)


@contextmanager
def well_formed(path: Path) -> Iterator[None]:
    """Turns the errors from reading a badly laid out file inside the block into a UsageError.

    Valid TOML may still have a table where a list belongs.
    """
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        what = f"{error} is missing" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise UsageError(f"{files.shown(path)} is not laid out as its tool expects: {what}") from None


def split(text: str) -> tuple[Path, list[str]]:
    """Returns the path and the extras in a text such as `uv.lock[gpu,serving]`."""
    found = re.fullmatch(r"(.+)\[([^/\\]*)\]", text)
    if not found or os.path.isfile(text):
        return Path(text), []
    return Path(found[1]), re.findall(r"[\w.-]+", found[2])


def joined(path: Path, extras: Sequence[str], where: str) -> Package:
    """Returns a dependency file as a matrix would list it."""
    return Package("requirements", f"{path.absolute()}{in_brackets(extras)}", where)


def flatten(packages: Sequence[Package], checked: bool = True) -> Needs:
    """Returns the packages with each dependency file replaced by what it lists.

    If `checked`, a local project that is not there is refused.
    """
    found = Needs()
    for package in packages:
        if package.kind == "constraints":
            found.add(needs.read_requirements(Path(package.text), constraints=True))
            continue
        if package.kind != "requirements":
            found.packages.append(package)
            continue
        path, extras = split(package.text)
        if not path.is_file():
            raise UsageError(f"{package.where}: cannot read {path}: there is no such file")
        listed = read(path, extras)
        entries = [replace(entry, no_deps=True) if package.no_deps else entry for entry in listed.packages]
        found.add(replace(listed, packages=[entry.from_index(package.default_index) for entry in entries]))
    for number, package in enumerate(found.packages):  # It grows as projects name others.
        if package.kind != "project":
            continue
        if checked and not is_project(Path(package.text)):
            raise UsageError(f"{package.where}: {package.text} is neither a source archive nor a Python project")
        sources = _sources_of(package, found.packages)
        default = next((entry.text for entry in sources if entry.is_index_url), None)
        found.packages[number] = package.from_index(default)
        found.packages += sources
    return found


def _sources_of(project: Package, listed: Sequence[Package]) -> list[Package]:
    """Returns what a project's pyproject.toml says about where its dependencies come from, unless it is `listed`.

    Its wheel will have only their names, which the main index may have given to someone else.
    """
    manifest = Path(project.text, "pyproject.toml")
    if not manifest.is_file():
        return []
    with well_formed(manifest):
        settings = Pyproject(manifest)
        entries = settings.read([extra for extra in project.extras if canonicalize_name(extra) in settings.extras])
    paths = {os.path.realpath(package.text) for package in listed if package.kind in ("wheel", "project")}
    placed = {needs.name_of(package) for package in listed if package.index or "://" in package.text}
    found = []
    for entry in entries.packages:
        is_local = entry.kind in ("wheel", "project") and os.path.realpath(entry.text) not in paths
        has_own_source = entry.kind == "requirement" and (entry.index or "://" in entry.text)
        if is_local or entry.kind in ("index", "links") or (has_own_source and needs.name_of(entry) not in placed):
            found.append(entry)
    return found


def of_project(folder: Path) -> Needs:
    """Returns the dependencies that the Python project in a folder declares."""
    found = read(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else Needs()
    if (folder / "setup.py").is_file():
        found.add(of_setup(folder / "setup.py"))
    return found


def has_any(manifest: Path) -> bool:
    """Tells whether a pyproject.toml has dependencies or extras. Many hold only the settings of tools."""
    with well_formed(manifest):
        project = Pyproject(manifest)
        return bool(project.extras or project.read().packages)


def is_project(path: Path) -> bool:
    marks = (path / "pyproject.toml", path / "setup.py")
    return any(mark.is_file() for mark in marks) or (path.name.endswith(".tar.gz") and path.is_file())
