"""Finds a project's files, and works out from them which stack it runs on today."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator import versions
from validator.errors import UsageError
from validator.matrix.model import Package
from validator.projects import (
    base_tags,
    dependencies,
    dockerfile_needs,
    files,
    installs,
    needs,
    stack_wheels,
    workflow_cells,
    workflows,
)
from validator.projects.dockerfiles import Dockerfile
from validator.projects.needs import Needs, Statement
from validator.projects.pyprojects import Pyproject
from validator.projects.words import UNKNOWN
from validator.resolving import giving_way

_MOST_DEPTH = 3
_MOST_FOLDERS = 5000
_NOT_THE_PROJECT = re.compile(
    r"\.(?!github$|devcontainer$|docker$|ci$).*|node_modules|__pycache__|site-packages|third.?party|vendor|validator-out"
)
_ASIDE = re.compile(
    r"(?<![a-z])(cpu|rocm|amd|xpu|intel|hpu|npu|tpu|mac(os)?|apple|win(dows)?|arm(64)?|jetson|nightly|"
    r"dev(container)?|develop(ment)?|tests?|docs?|lint|ci|build|examples?|benchmarks?|optional|extras?)(?![a-z])"
)
_FOR_GPUS = re.compile(r"gpu|cuda|cu\d\d|nvidia")


@dataclass
class Source:
    """One of the project's files, with all that it refers to."""

    path: Path
    listed: list[Package] = field(default_factory=list)
    """Its packages, as a matrix lists them."""
    needs: Needs = field(default_factory=Needs)
    """With every dependency file read."""
    system_packages: dict[str, str] = field(default_factory=dict)
    dockerfile: Dockerfile | None = None

    def says(self, about: str) -> Statement | None:
        """The last that it states outright, since a later install replaces an earlier one, or else the first hint."""
        found = [statement for statement in self.needs.statements if statement.about == about]
        outright = [statement for statement in found if not statement.indirect]
        hints = found[:1] if len({s.value for s in found if s.about == about}) == 1 or about == "build" else []
        return next(iter(outright[-1:] or hints), None)

    @property
    def concerns_gpus(self) -> bool:
        names = {needs.name_of(package) for package in self.needs.packages}
        return "torch" in names or any(s.about in ("cuda", "build", "torch", "image") for s in self.needs.statements)


@dataclass
class Project:
    installed: list[Source]
    """The files that say what is installed, the most trusted first."""
    consulted: list[Source]
    """Other files that speak of the stack."""
    notes: list[str]

    def says(self, about: str) -> Statement | None:
        found = [said for source in self.installed if (said := source.says(about))]
        found.sort(key=lambda statement: statement.indirect)
        return next(iter(found), None) or next(filter(None, (source.says(about) for source in self.consulted)), None)

    @property
    def cuda(self) -> Statement | None:
        """The toolkit's version, or without a toolkit that of torch's build."""
        for source in (*self.installed, *self.consulted):
            said = sorted(filter(None, map(source.says, ("cuda", "build"))), key=lambda s: s.indirect)
            if said:
                value = versions.cuda_of(said[0].value) if said[0].about == "build" else said[0].value
                return replace(said[0], value=versions.trim(value, 2))
        return None

    @property
    def package_names(self) -> list[str]:
        """Of its direct dependencies, without torch and the libraries that come with torch."""
        direct = (p for source in self.installed for p in source.needs.packages if p.kind in ("requirement", "wheel"))
        return sorted({name for name in map(needs.name_of, direct) if name and name != "torch"})

    @property
    def uses_torch(self) -> bool:
        return any(needs.name_of(package) == "torch" for source in self.installed for package in source.needs.packages)

    @property
    def has_unknown_index(self) -> bool:
        """Whether it installs from an address that only a build can work out."""
        return any(UNKNOWN in package.text for source in self.installed for package in source.listed)

    @property
    def dockerfile(self) -> Dockerfile | None:
        return self.installed[0].dockerfile

    def disagreements(self) -> Iterator[str]:
        sources = (*self.installed, *self.consulted)
        for about, label in (("torch", "torch"), ("cuda", "CUDA"), ("build", "torch's build"), ("python", "Python")):
            if not (chosen := self.says(about)):
                continue
            stated = [s for source in sources for s in source.needs.statements if s.about == about]
            stated = [s for s in stated if not (s.indirect and _file_of(s) == _file_of(chosen))]
            others = {s.value: s for s in stated if not _agree(s.value, chosen.value)}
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


def read(path: Path, target: str | None = None, job: str | None = None, arch: str = "x86_64") -> Project:
    if not path.exists():
        raise UsageError(f"--from {path}: there is no such file or folder")
    reader = _Reader(target, job, arch)
    if path.is_dir():
        project = reader.folder(path)
    else:
        source = reader.file(
            path, Path.cwd() if path.absolute().is_relative_to(Path.cwd()) else Path(path.absolute().anchor)
        )
        project = Project([source], [], [])
    if target and not project.dockerfile:
        raise UsageError(f"--target names a stage of a Dockerfile, and {path} has none")
    of_files = (note for source in project.installed for note in source.needs.notes)
    project.notes = list(dict.fromkeys((*project.disagreements(), *of_files, *project.notes)))
    return project


def of_dockerfile(file: Dockerfile, context: Path, arch: str) -> Source:
    return _Reader(None, None, arch).installed_by(file, context)


@dataclass(frozen=True)
class _Reader:
    target: str | None
    job: str | None
    arch: str

    def folder(self, top: Path) -> Project:
        notes: list[str] = []
        found: dict[str, list[Source]] = {"Dockerfile": [], "dependencies": [], "workflow": []}
        for path, kind in _candidates(top):
            try:
                found[kind if kind in found else "dependencies"].append(self.file(path, top))
            except UsageError as error:
                is_main = path.parent == top and kind != "workflow" and not _ASIDE.search(path.name.lower())
                if is_main and not (self.target and found["Dockerfile"]):
                    raise
                notes += [f"passed over a file: {error}"] if kind != "workflow" or self.job else []
        for sources in found.values():
            sources.sort(key=lambda source: _preference(source, top))
        images, lists = found["Dockerfile"], found["dependencies"]
        ci = [source for source in found["workflow"] if source.concerns_gpus]
        installed = [image for image in images[:1] if image.concerns_gpus or image.listed or not lists]
        if not any(package.kind == "requirements" for source in installed for package in source.listed):
            installed += [s for s in lists[:1] if not installed or s.path.parent in (top, installed[0].path.parent)]
        installed = installed or ci[:1]
        if not installed:
            raise UsageError(
                f"{top} has no Dockerfile, requirements file, pyproject.toml, lock, conda environment or workflow "
                "that can be read" + "".join(f"; {note}" for note in notes)
            )
        if others := [files.shown(s.path) for s in (*images, *lists) if s.concerns_gpus and not _is_in(s, installed)]:
            notes.append(f"--from FILE starts from another of the project's files: {', '.join(others[:8])}")
        beside = [s for s in lists if s.path.parent == top and not _ASIDE.search(s.path.name.lower())]
        consulted = [source for source in (*beside, *_python_version(top), *ci) if not _is_in(source, installed)]
        return Project(installed, consulted, notes)

    def file(self, path: Path, top: Path) -> Source:
        kind = files.kind_of(path)
        if kind == "Dockerfile" or (
            not kind and re.search(r"(?im)^\s*FROM\s+\S+(\s+AS\s+\S+)?\s*$", files.text_of(path))
        ):
            return self._dockerfile(path, top)
        if kind == "workflow" or (not kind and path.suffix in (".yml", ".yaml")):
            return self._workflow(path)
        if not kind:
            raise UsageError(
                f"{path} is not a Dockerfile, a requirements file, a pyproject.toml, a lock, a conda environment "
                "or a workflow; name one of those, or the project's folder"
            )
        return self._source(path, Needs([installs.listed(path, (), files.shown(path))]))

    def _source(self, path: Path, stated: Needs) -> Source:
        cuda = next((s.value for s in stated.statements if s.about == "cuda"), None)
        chosen = [self._with_torch(package, cuda, stated.notes) for package in stated.packages]
        read = dependencies.flatten(chosen)
        for manifest in [Path(p.text, "pyproject.toml") for p in read.packages if p.kind == "project"]:
            if manifest.is_file() and manifest.parent in path.absolute().parents:  # As with `-e .`: the project itself.
                read.add(dependencies.read(manifest))
        read.statements = [*stated.statements, *read.statements, *stack_wheels.statements(read.packages, self.arch)]
        read.notes += stated.notes
        return Source(path, chosen, read)

    def _with_torch(self, package: Package, cuda: str | None, notes: list[str]) -> Package:
        """Where torch comes only with an extra and none is chosen, takes the extra for CUDA."""
        manifest = Path(package.text).with_name("pyproject.toml") if package.kind == "requirements" else None
        if (
            not manifest
            or files.kind_of(Path(package.text)) not in ("pyproject.toml", "lock file")
            or not manifest.is_file()
        ):
            return package

        def torch_of(extras: Sequence[str]) -> tuple[bool, str]:
            read = dependencies.read(manifest, extras).packages
            torches = [
                p for p in read if needs.name_of(p) == "torch" and not re.search("cpu|rocm|xpu", f"{p.text}{p.index}")
            ]
            builds = (s.value for s in stack_wheels.statements(torches, self.arch) if s.about == "build")
            return bool(torches), next(builds, "")

        with dependencies.well_formed(manifest):
            offers = {choice: torch_of([choice]) for choice in Pyproject(manifest).choices}
        has_torch, build = torch_of(())
        fitting = [name for name, offer in offers.items() if offer > (has_torch, "") and not build]
        if not fitting:
            return package
        wanted = versions.build_of(cuda) if cuda else None
        best = max(
            fitting,
            key=lambda n: (offers[n][1] == wanted, offers[n][1], bool(_FOR_GPUS.search(n)), not _ASIDE.search(n)),
        )
        rest = f"; the other choices are {', '.join(n for n in fitting if n != best)}" if fitting[1:] else ""
        notes.append(f"took the extra or group {best} of {files.shown(manifest)}, since it brings torch{rest}")
        return installs.listed(Path(package.text), [best], package.where)

    def _dockerfile(self, path: Path, top: Path) -> Source:
        file = Dockerfile(path, target=self.target, arch=self.arch)
        return self.installed_by(file, dockerfile_needs.context_of(file, top))

    def installed_by(self, file: Dockerfile, context: Path) -> Source:
        found = dockerfile_needs.installs_of(file, context)
        if not self.target and file.final.parent and _ASIDE.search((file.final.name or "").replace("debug", "dev")):
            found.needs.notes.append(
                f"{file.name} ends in the stage {file.final.name}; "
                f"--target {file.final.parent.name} reads the one before"
            )
        if not file.final.lineage[0].image:
            found.needs.notes.append(
                f"{file.where(file.final.lineage[0].start)} takes its base from an ARG with no default"
            )
        base = base_tags.read(file.final.lineage[0].image)
        if base.has_cudnn:
            found.needs.notes.append("cells load the cuDNN that comes with torch, and their base has no second copy")
        return replace(self._source(file.path, found.needs), system_packages=found.system_packages, dockerfile=file)

    def _workflow(self, path: Path) -> Source:
        """Of the rows of a matrix, the newest stands for the project."""
        jobs, options = workflows.jobs(workflows.load(path)), []
        if self.job:
            jobs = [workflow_cells.choose(jobs, files.shown(path), self.job)[0]]
        for job in jobs:
            rows = [
                (dict(given.row), whole)
                for given, whole in workflow_cells.project(job).rows
                if given.arch in (None, self.arch)
            ]
            if rows or not job.matrix:
                order = ("torch", "cuda", "python")
                row, whole = max(
                    rows or [({}, {})], key=lambda r: [versions.parts(r[0].get(axis, "")) for axis in order]
                )
                found = workflow_cells.installs_of(job, whole, workflow_cells.repository_of(path))
                where = job.matrix.where if job.matrix else ""
                found.needs.statements += [
                    Statement(axis, value.partition("+")[0], where) for axis, value in row.items()
                ]
                if len({tuple(values.items()) for values, _ in rows}) > 1:
                    found.needs.notes.append(
                        f"{where} has several stacks, and the newest is taken; "
                        f"`validator run {files.shown(path)}` tests them all"
                    )
                source = replace(self._source(path, found.needs), system_packages=found.system_packages)
                options.append(
                    (source.concerns_gpus, bool(source.says("cuda") or source.says("build")), bool(row), source)
                )
        if not options:
            raise UsageError(f"{files.shown(path)} has no job for Linux on {self.arch} that can be read")
        return max(options, key=lambda option: option[:3])[3]


def _is_in(source: Source, installed: Sequence[Source]) -> bool:
    """Whether it is one of these files, or one that they refer to."""
    read = {re.sub(r":\d+$", "", p.where) for other in installed for p in other.needs.packages}
    return any(source.path == other.path for other in installed) or files.shown(source.path) in read


def _python_version(top: Path) -> Iterator[Source]:
    path = top / ".python-version"
    if path.is_file() and (found := re.search(r"(?m)^[a-z@-]*(3\.\d+)", files.text_of(path))):
        yield Source(path, needs=Needs(statements=[Statement("python", found[1], files.shown(path))]))


def _preference(source: Source, top: Path) -> tuple[object, ...]:
    """The smallest is the likeliest to describe what the project ships for NVIDIA's GPUs."""
    name = source.path.relative_to(top).as_posix().lower()
    indexes = [p.text for p in source.needs.packages if p.kind == "index" and giving_way.is_torch_index(p.text)]
    only_cpu = bool(indexes) and not source.says("build") and not source.says("cuda")
    kinds = ("lock file", "pyproject.toml", "requirements file", "conda environment", "Dockerfile", "workflow")
    return (
        not source.concerns_gpus or only_cpu,
        bool(_ASIDE.search(name)),
        not (source.says("cuda") or _FOR_GPUS.search(name)),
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
