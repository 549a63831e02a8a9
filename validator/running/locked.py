"""What `--locked` takes from an earlier report: its cells, digests and pins."""

from dataclasses import replace

from packaging.version import Version

from validator import versions
from validator.diagnosis.causes import named
from validator.errors import CellProblem, DoesNotExist, UsageError
from validator.matrix.model import AXES, Cell, Expectation, Matrix, Site, Target
from validator.resolving import own_files
from validator.resolving.locks import local_path
from validator.resolving.stacks import Locks, Stack, SystemNeeds
from validator.resolving.torch_builds import TorchBuild
from validator.results import CellResult, Report


def cell_of(record: CellResult) -> Cell:
    return Cell(**{axis: value for axis, value in record.requested.items() if axis in AXES}, included=record.included)


def site_of(report: Report) -> Site:
    return Site(**{key: value for key, value in report.settings.items() if key in Site.__dataclass_fields__})


def locked_matrix(report: Report, matrix: Matrix | None) -> tuple[Matrix, list[Cell]]:
    """The report's cells, suite and requirements. A matrix file adds what a report does not hold: logins and checks."""
    records = [record for record in report.cells if record.was_tried]
    if not records:
        raise UsageError("--locked needs the report of a run, and this one has no measured cell")
    cells = list({record.id: cell_of(record) for record in records}.values())
    if not matrix:
        expect = [Expectation(r.requested, **r.expectation) for r in records if r.expectation]
        expect.sort(key=lambda expectation: -len(expectation.selector))
        targets = tuple(Target(t.name, t.driver, t.gpu, t.arch) for t in report.targets)
        matrix = Matrix("the report", site=site_of(report), expect=tuple(expect), targets=targets)
    for record in records:
        if lost := record.own_checks - {check.name for check in matrix.extras_for(cell_of(record)).checks}:
            raise UsageError(f"the report has your own check {min(lost)!r}; also name the matrix file that defines it")
    return replace(matrix, suite=records[0].suite, require=tuple(records[0].required)), cells


def pins_by_cell(report: Report, arch: str, has_images: bool) -> dict[str, CellResult]:
    """A record that got as far as its probe wins over one that did not."""
    hosts = {host.id for host in report.hosts if host.arch == arch}
    if not hosts:
        raise UsageError(f"--locked: the report has no run on {arch}, and its wheels fit no other CPU")
    alike = [r for r in report.cells if r.host in hosts and (r.backend != "local") == has_images]
    if not alike:
        raise UsageError(f"--locked: the report is from another backend; pass --backend {report.cells[0].backend}")
    return {record.id: record for record in sorted(alike, key=lambda record: bool(record.checks))}


def pinned_stack(cell: Cell, record: CellResult) -> tuple[Stack | None, Locks | None]:
    resolved = record.resolved
    if record.verdict == "skip" and record.causes:
        raise DoesNotExist(named(record.causes[0].id).id, record.causes[0].summary, record.causes[0].fix)
    if cell.image and resolved.image_pinned:
        return None, None
    if not (record.checks and resolved.torch and resolved.python):
        raise CellProblem("not-locked", "the earlier run ended before this cell had its pins")
    check_local_wheels(record)
    public, _, build = resolved.torch.partition("+")
    python = versions.trim(resolved.python, 2)
    native = any(pin.name.startswith("nvidia-cudnn") for pin in resolved.lock)
    stack = Stack(
        cuda=str(cell.cuda),
        torch=TorchBuild(Version(public), build, (python,)),
        cudnn="image" if cell.cudnn == "image" else str(resolved.cudnn) if native else "bundled",
        python=cell.python,
        os=cell.os or "",
        flavor=cell.flavor or "runtime",
        system=SystemNeeds(resolved.compiler, tuple(resolved.system_packages)),
        base_image=resolved.image_pinned,
    )
    return stack, Locks(resolved.lock, resolved.kernel_lock, resolved.cudnn_pinned)


def check_local_wheels(record: CellResult) -> None:
    for pin in (*record.resolved.lock, *record.resolved.kernel_lock):
        if (path := local_path(pin)) and not (path.is_file() and own_files.digest(path) == pin.sha256):
            raise CellProblem(
                "wheel-not-found", f"{path} is gone or has changed since the report", "put that wheel back"
            )
