"""Finds a project's files, and chooses those that say what it ships."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from validator.errors import UsageError
from validator.projects import files, installs, readings
from validator.projects.needs import Needs, Statement
from validator.projects.readings import ASIDE, FOR_GPUS
from validator.projects.stack_today import Project, Source

_MOST_DEPTH = 3
_MOST_FOLDERS = 5000
_NOT_THE_PROJECT = re.compile(
    r"\.(?!github$|devcontainer$|docker$|ci$).*|node_modules|__pycache__|site-packages|third.?party|vendor|validator-out"
)


def read(path: Path, target: str | None = None, job: str | None = None, arch: str = "x86_64") -> Project:
    if not path.exists():
        raise UsageError(f"--from {path}: there is no such file or folder")
    if path.is_dir():
        project = _of_folder(path, target, job, arch)
    else:
        top = Path.cwd() if path.absolute().is_relative_to(Path.cwd()) else Path(path.absolute().anchor)
        project = Project([readings.of_file(path, top, arch, target, job)], [], [])
    if target and not project.dockerfile:
        raise UsageError(f"--target {target}: {path} has no Dockerfile with such a stage")
    if not any(source.concerns_gpus for source in (*project.installed, *project.consulted)):
        names = " and ".join(files.shown(source.path) for source in project.installed)
        project.notes.append(f"neither torch nor CUDA was found in {names}")
    of_files = (note for source in project.installed for note in source.needs.notes)
    project.notes = list(dict.fromkeys((*project.disagreements(), *of_files, *project.notes)))
    return project


def _of_folder(top: Path, target: str | None, job: str | None, arch: str) -> Project:
    """A Dockerfile says the most, then a dependency file, and a workflow counts only where there is neither."""
    notes: list[str] = []
    found: dict[str, list[Source]] = {"Dockerfile": [], "dependencies": [], "workflow": []}
    for path, kind in _candidates(top):
        try:
            found[kind if kind in found else "dependencies"].append(readings.of_file(path, top, arch, target, job))
        except UsageError as error:
            is_main = path.parent == top and not ASIDE.search(path.name.lower())
            if is_main and not (target and kind == "Dockerfile"):
                raise
            notes += [f"passed over a file: {error}"] if kind != "workflow" or job else []
    images, lists, workflows = (sorted(own, key=lambda source: _preference(source, top)) for own in found.values())
    workflows = [source for source in workflows if source.concerns_gpus]
    installed = [image for image in images[:1] if image.concerns_gpus or image.listed or not lists]
    if not any(package.kind == "requirements" for source in installed for package in source.listed):
        installed += [s for s in lists[:1] if not installed or s.path.parent in (top, installed[0].path.parent)]
    installed = installed or workflows[:1]
    if not installed:
        raise UsageError(
            f"{top} has no Dockerfile, requirements file, pyproject.toml, lock, conda environment or workflow "
            "that can be read" + "".join(f"; {note}" for note in notes)
        )
    unused = [s for s in (*images, *lists) if not _is_in(s, installed)]
    if others := [files.shown(source.path) for source in unused if source.concerns_gpus]:
        notes.append(f"to start from another of the project's files, name it after --from: {', '.join(others[:8])}")
    beside = [s for s in unused if s in lists and s.path.parent == top and not ASIDE.search(s.path.name.lower())]
    return Project(installed, [*beside, *_python_version(top), *(s for s in workflows if s not in installed)], notes)


def _is_in(source: Source, installed: Sequence[Source]) -> bool:
    """Whether it is one of these files, or one that they refer to."""
    read = {re.sub(r":\d+$", "", p.where) for other in installed for p in other.needs.packages}
    locks = [Path(name) for name in read if files.kind_of(Path(name)) == "lock file"]
    read |= {files.shown(lock.with_name("pyproject.toml")) for lock in locks}
    return any(source.path == other.path for other in installed) or files.shown(source.path) in read


def _python_version(top: Path) -> Iterator[Source]:
    path = top / ".python-version"
    if path.is_file() and (found := re.search(r"(?m)^[a-z@-]*(3\.\d+)", files.text_of(path))):
        yield Source(path, needs=Needs(statements=[Statement("python", found[1], files.shown(path))]))


def _preference(source: Source, top: Path) -> tuple[object, ...]:
    """The smallest is the likeliest to describe what the project ships for NVIDIA's GPUs."""
    name = source.path.relative_to(top).as_posix().lower()
    kinds = ("lock file", "pyproject.toml", "requirements file", "conda environment", "Dockerfile", "workflow")
    return (
        not source.concerns_gpus or source.is_for_cpu,
        bool(ASIDE.search(name)),
        not (source.says("cuda") or FOR_GPUS.search(name)),
        name.count("/"),
        not source.says("torch"),
        kinds.index(files.kind_of(source.path) or "workflow"),
        name.endswith(".in"),
        len(name),
        name,
    )


def _candidates(top: Path) -> Iterator[tuple[Path, str]]:
    for count, (place, folders, names) in enumerate(os.walk(top)):
        folder = Path(place)
        is_deep = len(folder.relative_to(top).parts) >= _MOST_DEPTH or count > _MOST_FOLDERS
        kept = (n for n in folders if not _NOT_THE_PROJECT.fullmatch(n) and not _is_environment(folder / n))
        folders[:] = [] if is_deep else sorted(kept)
        for path in (folder / name for name in sorted(names)):
            hint = f"{folder.name}/{path.name}".lower()
            is_yaml = path.suffix in (".yml", ".yaml")
            if (is_yaml and not re.search(r"^workflows/|env|conda", hint)) or not path.is_file():
                continue
            kind = files.kind_of(path)
            if kind == "requirements file" and not re.search(r"requirements|^(reqs?|deps)/", hint):
                continue
            if kind and (kind != "pyproject.toml" or folder != top or installs.has_dependencies(path)):
                yield path, kind


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
