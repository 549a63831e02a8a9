"""Finds a project's files, and works out from them which stack it has today."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator.matrix.model import Package
from validator.projects import clues, dependencies, dockerfiles, files, installs, needs, workflows
from validator.projects.dockerfiles import Dockerfile
from validator.projects.needs import Needs, Statement
from validator.projects.pyprojects import Pyproject
from validator.projects.shell import UNKNOWN
from validator.projects.workflows import Job
from validator.resolving import pin_overrides
from validator.util import versions
from validator.util.errors import UsageError


@dataclass(eq=False)
class Source:
    """One of the project's files, with all that it refers to."""

    path: Path
    listed: list[Package] = field(default_factory=list)
    """Its packages, as a matrix lists them."""
    needs: Needs = field(default_factory=Needs)
    """With every dependency file read."""
    system_packages: dict[str, str] = field(default_factory=dict)
    dockerfile: Dockerfile | None = None
    undecided: set[str] = field(default_factory=set)
    """The axes for which it offers several values, of which one was picked."""
    is_for_cpu: bool = False

    def says(self, about: str) -> Statement | None:
        """Returns the file's statement about one part of the stack, or None.

        That is the last that it states outright, since a later install replaces an earlier one, or else the first hint.
        Hints that disagree count only for torch's build.
        """
        found = [statement for statement in self.needs.statements if statement.about == about]
        outright = [statement for statement in found if not statement.indirect]
        if outright:
            return outright[-1]
        hints_agree = len({statement.value for statement in found}) == 1
        return found[0] if found and (hints_agree or about == "build") else None

    @property
    def concerns_gpus(self) -> bool:
        names = {needs.name_of(package) for package in self.needs.packages}
        return "torch" in names or any(s.about in ("cuda", "build", "torch", "image") for s in self.needs.statements)


@dataclass
class Project:
    """A project's files, sorted by how much they are trusted."""

    installed: list[Source]
    """The files that say what is installed, the most trusted first."""
    consulted: list[Source]
    """Other files that speak of the stack."""
    notes: list[str]

    def says(self, about: str) -> Statement | None:
        """Returns the most trusted statement about one part of the stack, or None."""
        said = (source.says(about) for source in self.installed)
        found = [statement for statement in said if statement]
        found.sort(key=lambda statement: statement.indirect)
        others = (source.says(about) for source in self.consulted if not source.undecided)
        return next(iter(found), None) or next(filter(None, others), None)

    def stated(self, axis: str) -> str | None:
        """Returns the project's version for an axis, or None where the files leave the choice open."""
        said = self.cuda if axis == "cuda" else self.says(axis)
        is_picked = any(axis in source.undecided for source in self.installed)
        if not said or is_picked or not versions.parts(said.value):
            return None
        return versions.trim(said.value, 2) if axis == "python" else said.value

    @property
    def cuda(self) -> Statement | None:
        """Returns the toolkit's version, or without a toolkit that of torch's build."""
        for source in (*self.installed, *(other for other in self.consulted if not other.undecided)):
            said = sorted(filter(None, map(source.says, ("cuda", "build"))), key=lambda s: s.indirect)
            if said:
                value = versions.cuda_of(said[0].value) if said[0].about == "build" else said[0].value
                return replace(said[0], value=versions.trim(value, 2))
        return None

    @property
    def package_names(self) -> list[str]:
        """Returns the names of the project's direct dependencies, without torch."""
        direct = (p for source in self.installed for p in source.needs.packages if p.kind in ("requirement", "wheel"))
        return sorted({name for name in map(needs.name_of, direct) if name and name != "torch"})

    @property
    def uses_torch(self) -> bool:
        return any(needs.name_of(package) == "torch" for source in self.installed for package in source.needs.packages)

    @property
    def has_unknown_index(self) -> bool:
        """Tells whether the project installs from an address that only a build can work out."""
        return any(UNKNOWN in package.text for source in self.installed for package in source.listed)

    @property
    def dockerfile(self) -> Dockerfile | None:
        return self.installed[0].dockerfile

    def disagreements(self) -> Iterator[str]:
        sources = (*self.installed, *self.consulted)
        for about, label in (("torch", "torch"), ("cuda", "CUDA"), ("build", "torch's build"), ("python", "Python")):
            if not (chosen := self.says(about)):
                continue
            others: dict[str, Statement] = {}
            for source in sources:
                own = [s for s in source.needs.statements if s.about == about]
                differing = [s for s in own if not _agree(s.value, chosen.value)]
                if not (source.undecided and len(differing) < len(own)):  # One of its several values is enough.
                    others |= {s.value: s for s in differing if not (s.indirect and _file_of(s) == _file_of(chosen))}
            if others:
                rest = " and ".join(f"{s.value} in {s.where}" for s in others.values())
                yield f"the files disagree: {label} is {chosen.value} in {chosen.where}, which is taken, but {rest}"
        toolkit, build = self.says("cuda"), self.says("build")
        if toolkit and build and versions.build_of(toolkit.value) != build.value:
            yield (
                f"the files disagree: the CUDA toolkit is {toolkit.value} in {toolkit.where}, "
                f"but torch is built for CUDA {versions.cuda_of(build.value)} in {build.where}"
            )


def _file_of(statement: Statement) -> str:
    return re.sub(r":\d+$", "", statement.where)


def _agree(first: str, second: str) -> bool:
    return versions.matches(first, second) or versions.matches(second, first)


ASIDE = re.compile(
    r"(?<![a-z])(cpu|rocm|amd|xpu|intel|hpu|npu|tpu|mac(os)?|apple|win(dows)?|arm(64)?|jetson|nightly|"
    r"dev(container)?|develop(ment)?|tests?|docs?|lint|ci|build|examples?|benchmarks?|optional|extras?)(?![a-z])"
)
"""In the name of a file, a stage or an extra that is not what the project ships for NVIDIA's GPUs."""
FOR_GPUS = re.compile(r"gpu|cuda|cu\d\d|nvidia")


def of_file(path: Path, top: Path, arch: str, target: str | None = None, job: str | None = None) -> Source:
    """Reads one of the project's files, of whichever kind.

    A Dockerfile's context is looked for no higher than `top`.
    """
    kind = files.kind_of(path)
    if kind == "Dockerfile" or (not kind and re.search(r"(?m)^\s*FROM\s+\S+", files.text_of(path))):
        file = Dockerfile(path, target=target, arch=arch)
        return of_dockerfile(file, dockerfiles.context_of(file, top), arch)
    if kind == "workflow" or (not kind and path.suffix in (".yml", ".yaml")):
        return _of_workflow(path, job, arch)
    if not kind:
        raise UsageError(
            f"{path} is not a Dockerfile, a requirements file, a pyproject.toml, a lock, a conda environment "
            "or a workflow; name one of those, or the project's folder"
        )
    return _completed(path, Needs([installs.listed(path, (), files.shown(path))]), arch)


def of_dockerfile(file: Dockerfile, context: Path, arch: str) -> Source:
    found, last, first = dockerfiles.installs_of(file, context), file.final, file.final.lineage[0]
    source = replace(_completed(file.path, found.needs, arch), system_packages=found.system_packages, dockerfile=file)
    notes = source.needs.notes
    if last is file.stages[-1] and last.parent and ASIDE.search((last.name or "").replace("debug", "dev")):
        notes.append(f"{file.name} ends in the stage {last.name}; --target {last.parent.name} reads the one before")
    if not first.image:
        notes.append(f"{file.where(first.start)} takes its base from an ARG with no default")
    if clues.of_image(first.image).has_cudnn:
        notes.append(f"{file.where(first.start)} has cuDNN in its base; the cells have only the one that torch brings")
    return source


def _of_workflow(path: Path, name: str | None, arch: str) -> Source:
    """Reads a workflow's named job, or else the job that says the most about CUDA."""
    jobs = workflows.jobs(workflows.load(path))
    if name:
        jobs = [workflows.choose(jobs, files.shown(path), name)[0]]
    of_jobs = (_of_job(job, path, arch) for job in jobs)
    sources = [source for source in of_jobs if source]
    if not sources:
        raise UsageError(f"{files.shown(path)} has no job for Linux on {arch} that can be read")
    return max(sources, key=lambda s: (s.concerns_gpus, bool(s.says("cuda") or s.says("build")), bool(s.says("torch"))))


def _of_job(job: Job, path: Path, arch: str) -> Source | None:
    """Reads what a job installs, or returns None if its matrix has no row for this CPU.

    Of the rows of a matrix, the newest stands for the project.
    """
    axes, projected = ("torch", "cuda", "python"), workflows.project(job).rows
    rows = [(given.row, whole) for given, whole in projected if given.arch in (None, arch)]
    if job.matrix and not rows:
        return None
    newest, whole = max(rows or [({}, {})], key=lambda row: [versions.parts(row[0].get(axis, "")) for axis in axes])
    found = workflows.installs_of(job, whole, workflows.repository_of(path))
    source = replace(_completed(path, found.needs, arch), system_packages=found.system_packages)
    where = job.matrix.where if job.matrix else ""
    for row, is_other in (*((row, True) for row, _ in rows), (newest, False)):
        source.needs.statements += [Statement(axis, v.partition("+")[0], where, is_other) for axis, v in row.items()]
    if several := {axis for axis in axes if len({row.get(axis) for row, _ in rows}) > 1}:
        source.undecided |= several
        source.needs.notes.append(
            f"{where} has several stacks, and the newest is taken; `validator run {files.shown(path)}` tests them all"
        )
    return source


def _completed(path: Path, stated: Needs, arch: str) -> Source:
    """Returns the source for a file, after reading the dependency files that `stated` lists."""
    source = Source(path, needs=Needs([], [*stated.statements], [*stated.notes]))
    source.listed = [_with_torch(package, source, arch) for package in stated.packages]
    read = dependencies.flatten(source.listed, checked=False)
    for project in [package for package in read.packages if package.kind == "project"]:
        folder = Path(project.text)
        if not dependencies.is_project(folder):
            read.notes.append(f"{project.where} installs {files.shown(folder)}, which is not there yet")
        elif (folder / "pyproject.toml").is_file() and folder in path.absolute().parents:  # As with `-e .`.
            read.add(dependencies.read(folder / "pyproject.toml"))
    read.statements += clues.statements(read.packages, arch)
    source.needs.add(read)
    indexes = (p for p in read.packages if p.kind == "index" and pin_overrides.is_torch_index(p.text))
    for_cpu = next((index for index in indexes if "/cpu" in index.text), None)
    if for_cpu and not source.says("build"):
        source.is_for_cpu = True
        source.needs.notes.append(f"{for_cpu.where} installs torch for the CPU; the cells have it for CUDA")
    return source


def _with_torch(package: Package, source: Source, arch: str) -> Package:
    """Returns the package, with the extra that has a CUDA torch if only an extra has one and none is chosen."""
    path = Path(package.text)
    kind = files.kind_of(path) if package.kind == "requirements" else None
    manifest = path.with_name("pyproject.toml") if kind == "lock file" else path
    if kind not in ("pyproject.toml", "lock file") or not manifest.is_file():
        return package

    def torch_of(extras: Sequence[str]) -> tuple[bool, str, str]:
        """Returns whether these extras bring a torch for CUDA, its build, and its release."""
        torches = [p for p in dependencies.read(manifest, extras).packages if needs.name_of(p) == "torch"]
        torches = [p for p in torches if not re.search("cpu|rocm|xpu", f"{p.text} {p.index}")]
        said = {statement.about: statement.value for statement in clues.statements(torches, arch)}
        return bool(torches), said.get("build", ""), said.get("torch", "")

    with dependencies.well_formed(manifest):
        offers = {choice: torch_of([choice]) for choice in Pyproject(manifest).choices}
    anyway, toolkit = torch_of(()), source.says("cuda")
    better = {name: offer for name, offer in offers.items() if offer[:2] > anyway[:2] and not anyway[1]}
    fitting = {name: o for name, o in better.items() if toolkit and o[1] == versions.build_of(toolkit.value)} or better
    if not fitting:
        return package
    best = max(fitting, key=lambda name: (fitting[name][1], bool(FOR_GPUS.search(name)), not ASIDE.search(name)))
    releases = {release for _, _, release in fitting.values() if release}
    builds = {build for _, build, _ in fitting.values() if build}
    if len(releases) > 1:
        source.undecided.add("torch")
    if len(builds) > 1 and not toolkit:
        source.undecided.add("cuda")
    rest = f"; the other choices are {', '.join(name for name in better if name != best)}" if len(better) > 1 else ""
    source.needs.notes.append(
        f"took the extra or group `{best}` of {files.shown(manifest)}, since it brings torch{rest}"
    )
    return installs.listed(path, [best], package.where).from_index(package.default_index)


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
        project = Project([of_file(path, top, arch, target, job)], [], [])
    if target and not project.dockerfile:
        raise UsageError(f"--target {target}: {path} has no Dockerfile with such a stage")
    if not any(source.concerns_gpus for source in (*project.installed, *project.consulted)):
        names = " and ".join(files.shown(source.path) for source in project.installed)
        project.notes.append(f"neither torch nor CUDA was found in {names}")
    of_files = (note for source in project.installed for note in source.needs.notes)
    project.notes = list(dict.fromkeys((*project.disagreements(), *of_files, *project.notes)))
    return project


def _of_folder(top: Path, target: str | None, job: str | None, arch: str) -> Project:
    """Finds the project's files in a folder, and chooses those that say what is installed.

    A Dockerfile says the most, then a dependency file, and a workflow counts only where there is neither.
    """
    notes: list[str] = []
    found: dict[str, list[Source]] = {"Dockerfile": [], "dependencies": [], "workflow": []}
    for path, kind in _candidates(top):
        try:
            found[kind if kind in found else "dependencies"].append(of_file(path, top, arch, target, job))
        except UsageError as error:
            is_main = path.parent == top and not ASIDE.search(path.name.lower())
            if is_main and not (target and kind == "Dockerfile"):
                raise
            if kind != "workflow" or job:
                notes.append(f"passed over a file: {error}")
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
    """Tells whether a source is one of these files, or one that they refer to."""
    read = {re.sub(r":\d+$", "", p.where) for other in installed for p in other.needs.packages}
    locks = [Path(name) for name in read if files.kind_of(Path(name)) == "lock file"]
    read |= {files.shown(lock.with_name("pyproject.toml")) for lock in locks}
    return any(source.path == other.path for other in installed) or files.shown(source.path) in read


def _python_version(top: Path) -> Iterator[Source]:
    path = top / ".python-version"
    if path.is_file() and (found := re.search(r"(?m)^[a-z@-]*(3\.\d+)", files.text_of(path))):
        yield Source(path, needs=Needs(statements=[Statement("python", found[1], files.shown(path))]))


def _preference(source: Source, top: Path) -> tuple[object, ...]:
    """Returns a sort key: the smallest is the likeliest to describe what the project ships for NVIDIA's GPUs."""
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
