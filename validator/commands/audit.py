"""`validator audit`: reads images, wheels, folders, files, locks and reports, and says where each can run."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement

from validator.audit import answers
from validator.audit import subject as subjects
from validator.audit.subject import Subject
from validator.binaries import reading
from validator.binaries.model import Listing
from validator.binaries.trees import Folder, ListedTree
from validator.catalog import gpus
from validator.commands.hosts import HostChoice
from validator.commands.solve_hints import host_flags, with_hints
from validator.judging.hosts import described, models
from validator.matrix.image_names import is_image_name
from validator.matrix.model import Matrix, Package
from validator.model import Audit, CellResult, Gpu, Host, Report, TargetHost
from validator.reports import files
from validator.sources import site_settings, wheel_contents
from validator.sources.images import saved
from validator.util.errors import Exit, UsageError
from validator.util.tasks import Progress, Task


def read(target: str, archs: Sequence[str | None], matrix: Matrix, progress: Progress) -> list[Subject]:
    """Reads what the target names, and returns the subjects to audit.

    An image gives one subject for each of `archs` that it is offered for. A path comes before an image's name.
    """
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
    if is_report(path):
        beside = _wheels_in(path) if path.is_dir() else []
        return [*_report(target, path), *(wheel(name, Path(name), task) for name in beside)]
    if path.is_dir():
        if wheels := _wheels_in(path):
            folder = _folder(target, path, task)
            found = _each(wheels, "", archs, matrix, progress)
            if folder.inventory.binaries:
                found.append(folder)
            return found
        return [_folder(target, path, task)]
    return [_file(target, path)]


def _to_resolve(target: str) -> Package | None:
    """Returns the requirement or the dependency file that the target names. A version tells a package from an image."""
    from validator.projects import dependencies
    from validator.projects.files import DEPENDENCY_FILES, kind_of, text_of

    path, extras = dependencies.split(target)
    if path.is_file():
        kind = kind_of(path)
        # The words of any other text file must not be sent to an index as names of packages.
        is_plain_text = kind == "requirements file" and not re.search(
            r"^[^\n]*req|[<>=~]=", f"{target}\n{text_of(path)}"
        )
        return dependencies.joined(path, extras, target) if kind in DEPENDENCY_FILES and not is_plain_text else None
    if os.path.exists(target) or not re.match(r"[\w.-]+ *(\[[\w,. -]*\])? *[<>=!~]", target):
        return None
    try:
        return Package("requirement", str(Requirement(target)), "the command line")
    except InvalidRequirement:
        raise UsageError(f"{target} is not a requirement; write it as in vllm==0.19.1") from None


def _resolved(
    target: str, entry: Package, python: str | None, archs: Sequence[str | None], matrix: Matrix, progress: Progress
) -> list[Subject]:
    from validator.commands.solve import as_installed

    return [as_installed(target, entry, python, arch or "x86_64", matrix.site, progress) for arch in archs]


def _require_image(target: str) -> None:
    """Raises UsageError for a name that may as well be a missing path as an image.

    A mistyped path, such as `dist/solver`, is a valid name on Docker Hub too, and must not be sent there.
    """
    from validator.commands.image_reading import is_in_engine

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


def is_report(path: Path) -> bool:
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
    """Reads a folder.

    An unpacked image is read as a whole system. Any other folder may take libraries from the system around it.
    """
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


_BYSTANDER = "it has no GPU code for Linux, so it was skipped beside the others"


def audit(
    targets: Sequence[str],
    choice: HostChoice,
    matrix: Matrix,
    progress: Progress,
    attach: str | None = None,
    python: str | None = None,
) -> Report:
    """Audits the targets on each host, and returns the report.

    The matrix gives the site settings, what to ignore, and the hosts if `choice` has none.
    """
    hosts = [host.model_copy(update={"gpu_route": attach}) for host in _hosts(choice, matrix, progress)]
    archs: list[str | None] = [*dict.fromkeys(host.arch for host in hosts)] if hosts else [choice.arch]
    subjects = []
    for target in dict.fromkeys(targets):
        entry = _to_resolve(target)
        found = (
            _resolved(target, entry, python, archs, matrix, progress)
            if entry
            else read(target, archs, matrix, progress)
        )
        subjects += [subject.ignoring(matrix.ignore) for subject in found]
    has_linux_code = not all(subject.is_bystander for subject in subjects)
    audits, cells = [], []
    for subject in subjects:
        if subject.is_bystander and has_linux_code:
            audits.append(Audit(target=subject.name, kind=subject.kind, skipped=True, notes=[_BYSTANDER]))
            cells += [_skipped(subject, host, gpu, _BYSTANDER) for host in hosts for gpu in models(host)]
        else:
            audits.append(answers.audit(subject))
            records = (record for host in hosts for record in _records(subject, host, subjects))
            cells += [_with_hints(record, subject, hosts) for record in records]
    places = [host.id for host in hosts]
    return Report(
        hosts=hosts,
        cells=sorted(cells, key=lambda cell: places.index(str(cell.host))),
        audits=audits,
        targets=[TargetHost(**asdict(target)) for target in choice.targets() or matrix.targets],
    )


def exit_code(report: Report, strict: bool = False) -> Exit:
    """Returns 1 for a fault, and otherwise 3 if something that was asked about could not be judged."""
    failing = ("fail", "limited", "unverified") if strict else ("fail",)
    if report.cells:
        has_fault = any(cell.verdict in failing for cell in report.cells)
    else:
        has_fault = any(found.broken or (strict and found.causes) for found in report.audits)
    if has_fault:
        return Exit.FAILED
    # On a host that is named only by its GPU or only by its driver, `unverified` is the best that was asked for.
    described_whole = {host.id for host in report.hosts if host.driver and host.gpus}
    is_open = any(cell.verdict == "unverified" and cell.host in described_whole for cell in report.cells)
    return Exit.UNKNOWN if is_open or any(found.unjudged for found in report.audits) else Exit.OK


def _records(subject: Subject, host: Host, subjects: Sequence[Subject]) -> list[CellResult]:
    twin = _twin_for(subject, host, subjects)
    if not twin:
        return [_with_command(answers.record(subject, host, gpu), subject, host) for gpu in models(host)]
    if twin.name == subject.name:  # The same image for the host's CPU answers under this name.
        return []
    note = f"it is for another CPU, and this host would install {twin.name}"
    return [_skipped(subject, host, gpu, note) for gpu in models(host)]


def _with_hints(record: CellResult, subject: Subject, hosts: Sequence[Host]) -> CellResult:
    if subject.kind in ("wheel", "file") or not all(host.gpus for host in hosts):
        return record
    path = subject.name.partition("[")[0]
    source = subject.name if os.path.exists(path) and (subject.kind == "lock" or is_environment(Path(path))) else None
    return record.model_copy(update={"causes": with_hints(record.causes, source, host_flags(hosts))})


def is_environment(path: Path) -> bool:
    """Tells whether the path is a virtual environment, a conda environment or a folder of installed packages."""
    return any((path / mark).exists() for mark in ("pyvenv.cfg", "conda-meta")) or any(path.glob("*.dist-info"))


def _hosts(choice: HostChoice, matrix: Matrix, progress: Progress) -> list[Host]:
    """Returns the hosts to audit for.

    This machine is never one of them, so that the answer is the same on a laptop and on a GPU host.
    """
    if choice.gpus or (matrix.targets and not choice.drivers):
        return choice.hosts(progress, matrix)
    return [described(f"driver {driver}", driver, None, choice.arch) for driver in dict.fromkeys(choice.drivers)]


def _twin_for(subject: Subject, host: Host, subjects: Sequence[Subject]) -> Subject | None:
    """Returns the same image or package for the host's CPU, if the subject is for another CPU and that one was read."""

    def identity(one: Subject) -> object:
        return one.inventory.distributions[0].name if one.kind == "wheel" and one.inventory.distributions else one.name

    if subject.arch in (host.arch, None):
        return None
    return next((other for other in subjects if other.arch == host.arch and identity(other) == identity(subject)), None)


def _skipped(subject: Subject, host: Host, gpu: Gpu | None, note: str) -> CellResult:
    record = answers.record(subject, host, gpu).fork(verdict="skip", causes=[], notes=[note])
    return _with_command(record, subject, host)


def _with_command(record: CellResult, subject: Subject, host: Host) -> CellResult:
    gpu = host.gpus[0] if host.gpus else None
    name = gpu and (gpu.name if gpus.identify(gpu.name) else gpu.compute_capability)
    flags = {"--gpu": name, "--driver": host.driver, "--arch": host.arch}
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    return record.model_copy(update={"command": ["validator", "audit", subject.source or subject.name, *words]})
