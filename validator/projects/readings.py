"""Reads one of a project's files, of any kind, with all that it refers to."""

import re
from collections.abc import Sequence
from dataclasses import replace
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
from validator.projects.stack_today import Source
from validator.projects.workflows import Job
from validator.resolving import giving_way

ASIDE = re.compile(
    r"(?<![a-z])(cpu|rocm|amd|xpu|intel|hpu|npu|tpu|mac(os)?|apple|win(dows)?|arm(64)?|jetson|nightly|"
    r"dev(container)?|develop(ment)?|tests?|docs?|lint|ci|build|examples?|benchmarks?|optional|extras?)(?![a-z])"
)
"""In the name of a file, a stage or an extra that is not what the project ships for NVIDIA's GPUs."""
FOR_GPUS = re.compile(r"gpu|cuda|cu\d\d|nvidia")


def of_file(path: Path, top: Path, arch: str, target: str | None = None, job: str | None = None) -> Source:
    """A Dockerfile's context is looked for no higher than `top`."""
    kind = files.kind_of(path)
    if kind == "Dockerfile" or (not kind and re.search(r"(?m)^\s*FROM\s+\S+", files.text_of(path))):
        file = Dockerfile(path, target=target, arch=arch)
        return of_dockerfile(file, dockerfile_needs.context_of(file, top), arch)
    if kind == "workflow" or (not kind and path.suffix in (".yml", ".yaml")):
        return _of_workflow(path, job, arch)
    if not kind:
        raise UsageError(
            f"{path} is not a Dockerfile, a requirements file, a pyproject.toml, a lock, a conda environment "
            "or a workflow; name one of those, or the project's folder"
        )
    return _completed(path, Needs([installs.listed(path, (), files.shown(path))]), arch)


def of_dockerfile(file: Dockerfile, context: Path, arch: str) -> Source:
    found, last, first = dockerfile_needs.installs_of(file, context), file.final, file.final.lineage[0]
    source = replace(_completed(file.path, found.needs, arch), system_packages=found.system_packages, dockerfile=file)
    notes = source.needs.notes
    if last is file.stages[-1] and last.parent and ASIDE.search((last.name or "").replace("debug", "dev")):
        notes.append(f"{file.name} ends in the stage {last.name}; --target {last.parent.name} reads the one before")
    if not first.image:
        notes.append(f"{file.where(first.start)} takes its base from an ARG with no default")
    if base_tags.read(first.image).has_cudnn:
        notes.append(f"{file.where(first.start)} has cuDNN in its base; the cells have only the one that torch brings")
    return source


def _of_workflow(path: Path, name: str | None, arch: str) -> Source:
    """From the job that says the most about CUDA."""
    jobs = workflows.jobs(workflows.load(path))
    jobs = [workflow_cells.choose(jobs, files.shown(path), name)[0]] if name else jobs
    sources = [source for job in jobs if (source := _of_job(job, path, arch))]
    if not sources:
        raise UsageError(f"{files.shown(path)} has no job for Linux on {arch} that can be read")
    return max(sources, key=lambda s: (s.concerns_gpus, bool(s.says("cuda") or s.says("build")), bool(s.says("torch"))))


def _of_job(job: Job, path: Path, arch: str) -> Source | None:
    """Of the rows of a matrix, the newest stands for the project."""
    axes, projected = ("torch", "cuda", "python"), workflow_cells.project(job).rows
    rows = [(given.row, whole) for given, whole in projected if given.arch in (None, arch)]
    if job.matrix and not rows:
        return None
    newest, whole = max(rows or [({}, {})], key=lambda row: [versions.parts(row[0].get(axis, "")) for axis in axes])
    found = workflow_cells.installs_of(job, whole, workflow_cells.repository_of(path))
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
    """With the dependency files read that `stated` lists."""
    source = Source(path, needs=Needs([], [*stated.statements], [*stated.notes]))
    source.listed = [_with_torch(package, source, arch) for package in stated.packages]
    read = dependencies.flatten(source.listed, checked=False)
    for project in [package for package in read.packages if package.kind == "project"]:
        folder = Path(project.text)
        if not dependencies.is_project(folder):
            read.notes.append(f"{project.where} installs {files.shown(folder)}, which is not there yet")
        elif (folder / "pyproject.toml").is_file() and folder in path.absolute().parents:  # As with `-e .`.
            read.add(dependencies.read(folder / "pyproject.toml"))
    read.statements += stack_wheels.statements(read.packages, arch)
    source.needs.add(read)
    indexes = (p for p in read.packages if p.kind == "index" and giving_way.is_torch_index(p.text))
    if (for_cpu := next((p for p in indexes if "/cpu" in p.text), None)) and not source.says("build"):
        source.is_for_cpu = True
        source.needs.notes.append(f"{for_cpu.where} installs torch for the CPU; the cells have it for CUDA")
    return source


def _with_torch(package: Package, source: Source, arch: str) -> Package:
    """Where a CUDA torch comes only with an extra and none is chosen, takes the extra that has it."""
    path = Path(package.text)
    kind = files.kind_of(path) if package.kind == "requirements" else None
    manifest = path.with_name("pyproject.toml") if kind == "lock file" else path
    if kind not in ("pyproject.toml", "lock file") or not manifest.is_file():
        return package

    def torch_of(extras: Sequence[str]) -> tuple[bool, str, str]:
        """Whether these extras bring a torch for CUDA, its build, and its release."""
        torches = [p for p in dependencies.read(manifest, extras).packages if needs.name_of(p) == "torch"]
        torches = [p for p in torches if not re.search("cpu|rocm|xpu", f"{p.text} {p.index}")]
        said = {statement.about: statement.value for statement in stack_wheels.statements(torches, arch)}
        return bool(torches), said.get("build", ""), said.get("torch", "")

    with dependencies.well_formed(manifest):
        offers = {choice: torch_of([choice]) for choice in Pyproject(manifest).choices}
    anyway, toolkit = torch_of(()), source.says("cuda")
    better = {name: offer for name, offer in offers.items() if offer[:2] > anyway[:2] and not anyway[1]}
    fitting = {name: o for name, o in better.items() if toolkit and o[1] == versions.build_of(toolkit.value)} or better
    if not fitting:
        return package
    best = max(fitting, key=lambda name: (fitting[name][1], bool(FOR_GPUS.search(name)), not ASIDE.search(name)))
    for axis, part in (("torch", 2), *([] if toolkit else [("cuda", 1)])):
        source.undecided |= {axis} if len({offer[part] for offer in fitting.values()} - {""}) > 1 else set()
    rest = f"; the other choices are {', '.join(name for name in better if name != best)}" if len(better) > 1 else ""
    source.needs.notes.append(
        f"took the extra or group `{best}` of {files.shown(manifest)}, since it brings torch{rest}"
    )
    return installs.listed(path, [best], package.where).from_index(package.default_index)
