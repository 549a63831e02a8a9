"""What `--locked` takes from an earlier report: its cells, digests and pins."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from validator.causes import named
from validator.matrix import expand, spellings
from validator.matrix.model import Cell, Expectation, Matrix, Site, Target
from validator.model import CellResult, Host, KeptPins, Report
from validator.probe.registry import SUITES
from validator.resolving import user_files
from validator.resolving.locks import local_path
from validator.resolving.resolver import BuiltCell, Request, Resolver
from validator.resolving.stacks import Locks, Stack, SystemNeeds
from validator.resolving.torch_builds import TorchBuild
from validator.sources import private_urls
from validator.util import redact, versions
from validator.util.errors import CellProblem, CombinationFault, DoesNotExist, UsageError


def cell_of(record: CellResult) -> Cell:
    return Cell.of(record.axes, record.included)


def site_of(report: Report) -> Site:
    return Site(**{key: value for key, value in report.settings.items() if key in Site.__dataclass_fields__})


def has_pins(record: CellResult) -> bool:
    """Tells whether the record says all that is needed to repeat it, or says that the cell does not exist."""
    return bool(record.checks) or (record.verdict == "skip" and bool(record.causes))


def _records(report: Report) -> list[tuple[str | None, CellResult]]:
    """Returns the report's records and its kept pins, each with its host's CPU architecture."""
    parts: list[Report | KeptPins] = [report, report.kept_pins] if report.kept_pins else [report]
    records: list[tuple[str | None, CellResult]] = []
    for part in parts:
        archs = {host.id: host.arch for host in part.hosts}
        records += [(archs.get(cell.host or ""), cell) for cell in part.cells]
    return records


def pins_to_keep(lock: Report, hosts: Sequence[Host], results: Sequence[CellResult]) -> KeptPins | None:
    """Returns the pins that a report with these results must carry on, so that replacing the `lock` loses none."""
    archs = {host.id: host.arch for host in hosts}
    repeated = {(archs.get(result.host or ""), result.id) for result in results if has_pins(result)}
    kept = [(arch, cell) for arch, cell in _records(lock) if has_pins(cell) and (arch, cell.id) not in repeated]
    owners = {str(cell.host): Host(id=str(cell.host), arch=str(arch)) for arch, cell in kept}
    return KeptPins(hosts=list(owners.values()), cells=[cell for _, cell in kept]) if kept else None


def locked_matrix(report: Report, matrix: Matrix | None) -> tuple[Matrix, list[Cell]]:
    """Returns a matrix with the report's suite and requirements, and the report's cells.

    A matrix file adds what a report does not hold, such as logins and checks. It can ask for more than the report did,
    but never for less.
    """
    records = [record for _, record in _records(report) if record.verdict]
    if not any(record.was_tried for record in records):
        raise UsageError("--locked needs the report of a run, and this one has no measured cell")
    cells = {record.id: cell_of(record) for record in records}
    ignored = () if matrix else [pattern for record in records for pattern in record.ignore]
    if matrix:
        cells |= {cell.id: cell for cell in _added_since(report, matrix, list(cells.values()))}
    else:
        expect = [expectation_of(record) for record in records if record.expectation]
        expect.sort(key=lambda expectation: -len(expectation.selector))
        targets = tuple(Target(t.name, t.driver, t.gpu, t.arch) for t in report.targets)
        matrix = Matrix("the report", site=site_of(report), expect=tuple(expect), targets=targets)
    for record in records:
        if lost := record.own_checks - {check.name for check in matrix.extras_for(cell_of(record)).checks}:
            raise UsageError(f"the report has your own check {min(lost)!r}; also name the matrix file that defines it")
    suites = [suite for suite in (matrix.suite, *(record.suite for record in records)) if suite in SUITES]
    require = dict.fromkeys([*(feature for record in records for feature in record.required), *matrix.require])
    ignore = dict.fromkeys([*ignored, *matrix.ignore])
    suite = max(suites, key=SUITES.index, default=None)
    widest = max(records, key=lambda record: record.sweep)
    matrix = replace(
        matrix,
        sweep=max(widest.sweep, matrix.sweep_cases),
        seed=widest.seed if widest.sweep else matrix.seed,
        speed=matrix.speed or any(record.speed for record in records),
    )
    return replace(matrix, suite=suite, require=tuple(require), ignore=tuple(ignore)), [*cells.values()]


def expectation_of(record: CellResult) -> Expectation:
    return Expectation(record.axes, **(record.expectation or {}))


def _added_since(report: Report, matrix: Matrix, locked: Sequence[Cell]) -> list[Cell]:
    """Returns the matrix's cells that the report lacks. They have no pins, and must not be left out in silence."""
    if not (report.scopes and (matrix.axes or matrix.include)):
        return []
    # A lock is meant to hold a range still, so a range stands for the values that the report has.
    axes = {}
    for axis, values in matrix.axes.items():
        if any(map(spellings.is_range, values)):
            locked_values = [cell.axes[axis] for cell in locked if axis in cell.axes]
            axes[axis] = tuple(dict.fromkeys(locked_values))
    known = {*(cell.id for cell in locked), *(name for scope in report.scopes for name in scope.left_out)}
    everything = expand.expand(replace(matrix, axes={**matrix.axes, **axes}))
    return [cell for cell in everything if cell.id not in known]


def pins_by_cell(report: Report, arch: str, has_images: bool) -> dict[str, CellResult]:
    """Returns the report's records for this CPU architecture and this kind of backend, by cell id.

    A record that has its pins wins over one that does not.
    """
    here = [record for record_arch, record in _records(report) if record_arch == arch]
    if not here:
        raise UsageError(f"--locked: the report has no run on {arch}, and its wheels fit no other CPU")
    alike = [record for record in here if (record.backend != "local") == has_images]
    if not alike:
        raise UsageError(f"--locked: the report is from another backend; pass --backend {here[0].backend}")
    return {record.id: record for record in sorted(alike, key=has_pins)}


def pinned_cell(request: Request, record: CellResult, resolver: Resolver) -> BuiltCell | None:
    """Returns the cell as the record pins it, or None for an image. Raises what ended the cell then, if anything."""
    cell, resolved = request.cell, record.resolved
    if record.verdict == "skip" and record.causes:
        raise DoesNotExist(named(record.causes[0].id).id, record.causes[0].summary, record.causes[0].fix)
    if missed := next((cause for cause in record.causes if cause.id == "axis-not-in-image"), None):
        raise CombinationFault("axis-not-in-image", missed.summary, missed.fix)  # The same image still lacks it.
    if (cell.image or cell.dockerfile) and resolved.image_pinned:
        return None
    if not (record.checks and resolved.kernel_lock and resolved.python):
        raise CellProblem(
            "not-locked", "the report given to --locked has no pins for this cell, which did not run then"
        )
    check_local_wheels(record)
    fill_tokens(record)
    public, _, build = (resolved.torch or "").partition("+")
    python = versions.trim(resolved.python, 2)
    if cell.cudnn == "image":
        cudnn = "image"
    elif any(pin.name.startswith("nvidia-cudnn") for pin in resolved.lock):
        cudnn = str(resolved.cudnn)
    else:
        cudnn = "bundled"
    stack = Stack(
        cuda=str(cell.cuda or resolved.cuda),
        torch=TorchBuild(Version(public), build, (python,)) if public else None,
        pythons=(python,),
        cudnn=cudnn,
        python=cell.python,
        os=cell.os or "",
        flavor=cell.flavor or "runtime",
        system=SystemNeeds(resolved.compiler, tuple(resolved.system_packages)),
        base_image=resolved.image_pinned,
    )
    platform = replace(resolver.platform(stack, request), python=resolved.python)
    locks = Locks(resolved.lock, resolved.kernel_lock, resolved.cudnn_pinned)
    return BuiltCell(request, stack, locks=locks, platform=platform)


def check_local_wheels(record: CellResult) -> None:
    for pin in (*record.resolved.lock, *record.resolved.kernel_lock):
        path = local_path(pin)
        if path and not (path.is_file() and user_files.digest(path) == pin.sha256):
            raise CellProblem(
                "wheel-not-found", f"{path} is gone or has changed since the report", "put that wheel back"
            )


def fill_tokens(record: CellResult) -> None:
    """Takes the tokens that the wheels' addresses refer to from the environment, unless the matrix has given them."""
    for pin in (*record.resolved.lock, *record.resolved.kernel_lock):
        if redact.VARIABLE.search(pin.url):
            private_urls.filled(f"the report's address for {pin.name}", pin.url)
