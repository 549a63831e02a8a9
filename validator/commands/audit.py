"""`validator audit`: reads images, wheels, folders, files and reports, and says where each can run."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from validator.commands import audit_targets
from validator.commands.hosts import HostChoice
from validator.errors import Exit
from validator.matrix.model import Matrix
from validator.prediction.audit import reach, records, rules
from validator.prediction.audit.subject import Subject
from validator.prediction.hosts import described, models
from validator.results import CellResult, Host, Report, TargetHost
from validator.tasks import Progress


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
    on_any_host = [rules.anywhere(subject) for subject in subjects]
    cells = []
    for host in hosts:
        for subject, problems in zip(subjects, on_any_host, strict=True):
            twin = _twin_for(subject, host, subjects)
            for gpu in models(host) if not (twin and twin.name == subject.name) else ():
                record = records.record(subject, problems, host, gpu)
                cells.append(_with_command(_skipped(record, twin) if twin else record, subject, host))
    return Report(
        hosts=hosts,
        cells=cells,
        audits=[reach.audit(subject, problems) for subject, problems in zip(subjects, on_any_host, strict=True)],
        targets=[TargetHost(**asdict(target)) for target in choice.targets() or matrix.targets],
    )


def exit_code(report: Report, strict: bool = False) -> Exit:
    failing = ("fail", "limited", "unverified") if strict else ("fail",)
    if report.cells:
        return Exit.FAILED if any(cell.verdict in failing for cell in report.cells) else Exit.OK
    return Exit.FAILED if any(found.broken or (strict and found.causes) for found in report.audits) else Exit.OK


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


def _skipped(record: CellResult, twin: Subject) -> CellResult:
    note = f"it is for another CPU, and this host would install {twin.name}"
    return record.model_copy(update={"verdict": "skip", "causes": [], "notes": [note]})


def _with_command(record: CellResult, subject: Subject, host: Host) -> CellResult:
    gpu = host.gpus[0] if host.gpus else None
    name = gpu and (gpu.compute_capability if "compute capability" in gpu.name else gpu.name)
    flags = {"--gpu": name, "--driver": host.driver, "--arch": host.arch}
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    return record.model_copy(update={"command": ["validator", "audit", subject.source or subject.name, *words]})
