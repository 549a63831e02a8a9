"""`validator audit`: reads images, wheels, folders, files and reports, and says where each can run."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from validator.commands import audit_targets
from validator.commands.hosts import HostChoice
from validator.diagnosis.problems import Problem
from validator.errors import Exit
from validator.matrix.model import Matrix
from validator.prediction.audit import reach, records, rules
from validator.prediction.audit.subject import Subject
from validator.prediction.hosts import described, models
from validator.results import Audit, CellResult, Gpu, Host, Report, TargetHost
from validator.tasks import Progress

_BYSTANDER = "it has no Linux binaries, so it was skipped beside the others"


def audit(
    targets: Sequence[str], choice: HostChoice, matrix: Matrix, progress: Progress, attach: str | None = None
) -> Report:
    """The matrix gives the site settings, what to ignore, and the hosts if `choice` has none."""
    hosts = [host.model_copy(update={"gpu_route": attach}) for host in _hosts(choice, matrix, progress)]
    archs: list[str | None] = [*dict.fromkeys(host.arch for host in hosts)] if hosts else [choice.arch]
    subjects = [
        replace(subject, stakes=replace(subject.stakes, ignore=(*subject.stakes.ignore, *matrix.ignore)))
        for target in dict.fromkeys(targets)
        for subject in audit_targets.read(target, archs, matrix, progress)
    ]
    has_linux_code = not all(subject.is_bystander for subject in subjects)
    audits, cells = [], []
    for subject in subjects:
        if subject.is_bystander and has_linux_code:
            audits.append(Audit(target=subject.name, kind=subject.kind, skipped=True, notes=[_BYSTANDER]))
            cells += [_skipped(subject, host, gpu, _BYSTANDER) for host in hosts for gpu in models(host)]
        else:
            on_any_host = rules.anywhere(subject)
            audits.append(reach.audit(subject, on_any_host))
            cells += [record for host in hosts for record in _records(subject, on_any_host, host, subjects)]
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


def _records(
    subject: Subject, on_any_host: Sequence[Problem], host: Host, subjects: Sequence[Subject]
) -> list[CellResult]:
    twin = _twin_for(subject, host, subjects)
    if not twin:
        return [_with_command(records.record(subject, on_any_host, host, gpu), subject, host) for gpu in models(host)]
    if twin.name == subject.name:  # The same image for the host's CPU answers under this name.
        return []
    note = f"it is for another CPU, and this host would install {twin.name}"
    return [_skipped(subject, host, gpu, note) for gpu in models(host)]


def _hosts(choice: HostChoice, matrix: Matrix, progress: Progress) -> list[Host]:
    """This machine is never one of them, so that the answer is the same on a laptop and on a GPU host."""
    if choice.gpus or (matrix.targets and not choice.drivers):
        return choice.hosts(progress, matrix)
    return [described(f"driver {driver}", driver, None, choice.arch) for driver in dict.fromkeys(choice.drivers)]


def _twin_for(subject: Subject, host: Host, subjects: Sequence[Subject]) -> Subject | None:
    """For a subject that is not for the host's CPU: the same image or package for that CPU, if it was read."""

    def identity(one: Subject) -> object:
        return one.inventory.distributions[0].name if one.kind == "wheel" and one.inventory.distributions else one.name

    if subject.arch in (host.arch, None):
        return None
    return next((other for other in subjects if other.arch == host.arch and identity(other) == identity(subject)), None)


def _skipped(subject: Subject, host: Host, gpu: Gpu | None, note: str) -> CellResult:
    record = records.record(subject, (), host, gpu).fork(verdict="skip", causes=[], notes=[note])
    return _with_command(record, subject, host)


def _with_command(record: CellResult, subject: Subject, host: Host) -> CellResult:
    gpu = host.gpus[0] if host.gpus else None
    name = gpu and (gpu.compute_capability if "compute capability" in gpu.name else gpu.name)
    flags = {"--gpu": name, "--driver": host.driver, "--arch": host.arch}
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    return record.model_copy(update={"command": ["validator", "audit", subject.source or subject.name, *words]})
