"""What every format says about a report, apart from how it is laid out."""

import shlex
from collections import Counter
from dataclasses import dataclass, field

from validator.model import CellResult, CheckResult, GpuPackage, Host, Report
from validator.reports.gates import surprising_pass
from validator.util.wording import counted

VERDICTS = ("pass", "limited", "unverified", "fail", "skip", "error")
_AXIS_FLAGS = ("cuda", "cudnn", "torch", "python", "image")


@dataclass
class Section:
    """The cells of one host, GPU model and backend."""

    label: str
    """Short, and unique in its report."""
    description: str
    cells: list[CellResult] = field(default_factory=list)


def sections(report: Report) -> list[Section]:
    hosts = {host.id: host for host in report.hosts}
    groups: dict[tuple[str | None, str | None, str | None], list[CellResult]] = {}
    for cell in report.cells:
        groups.setdefault((cell.host, cell.gpu, cell.backend), []).append(cell)
    gpus_of_host = Counter(host for host, _ in {(host, gpu) for host, gpu, _ in groups})
    backends_of_host = Counter(host for host, _ in {(host, backend) for host, _, backend in groups})
    found = []
    for (host, gpu, backend), cells in groups.items():
        words = [host or "unknown host"]
        if gpus_of_host[host] > 1:
            words.append(gpu or "no GPU")
        if backends_of_host[host] > 1:
            words.append(backend or "no backend")
        known = hosts.get(host or "")
        # A cluster's nodes whose job never ran may well have a GPU.
        unseen = known and known.nodes and not any(cell.checks for cell in cells)
        description = describe_host(known, gpu, backend, "GPU not seen" if unseen else "no GPU")
        found.append(Section(", ".join(words), description, cells))
    return found


def across_hosts(parts: list[Section]) -> dict[str, list[CellResult | None]]:
    """Returns, for each cell id, its record in each section."""
    by_id = [{cell.id: cell for cell in part.cells} for part in parts]
    names = dict.fromkeys(name for cells in by_id for name in cells)
    return {name: [cells.get(name) for cells in by_id] for name in names}


def describe_host(host: Host | None, gpu_name: str | None, backend: str | None = None, no_gpu: str = "no GPU") -> str:
    if not host:
        return "unknown host"
    gpu = host.gpu_named(gpu_name)
    parts = [f"{gpu.name} (sm_{(gpu.compute_capability or '?').replace('.', '')})" if gpu else no_gpu, host.arch]
    if host.driver:
        parts.append(f"driver {host.driver}" + (f" (CUDA {host.driver_cuda})" if host.driver_cuda else ""))
    if backend:
        parts.append(f"{backend} backend" + (f", GPU by {host.gpu_route}" if host.gpu_route else ""))
    return ", ".join(parts)


def verdict_text(cell: CellResult) -> str:
    marks = [mark for mark, holds in (("predicted", cell.predicted), ("expected", cell.expected)) if holds]
    return f"{cell.verdict or '-'}" + (f" ({', '.join(marks)})" if marks else "")


def stack(cell: CellResult) -> list[str]:
    """Returns the versions of torch, cuDNN and NVRTC as loaded.

    What was resolved but never seen in a process is in brackets.
    """

    def show(loaded: str | None, resolved: str | None) -> str:
        return loaded or (f"({resolved})" if resolved else "-")

    loaded, resolved = cell.loaded, cell.resolved
    return [show(loaded.torch, resolved.torch), show(loaded.cudnn, resolved.cudnn), loaded.nvrtc or "-"]


def package_state(package: GpuPackage) -> str:
    """Says how far the package was verified."""
    if package.broken or package.ignored:
        return "broken" if package.broken else "ignored"
    return {"read": "only read", "loaded": "loaded", "ran": "ran on the GPU"}[package.verified]


def packages(cell: CellResult) -> str:
    """Returns the cell's GPU packages in one line, which is empty if it has none."""
    return ", ".join(f"{package.name} {package.version} ({package_state(package)})" for package in cell.packages)


def notes(cell: CellResult) -> list[str]:
    expectation, found = cell.expectation or {}, list(cell.notes)
    wanted = " with ".join(filter(None, [expectation.get("verdict"), expectation.get("cause")]))
    if "check" in expectation:
        wanted += f" in {expectation['check']}"
    if cell.absent_version and not cell.expected:
        found.insert(0, f"{cell.absent_version} exists nowhere, so this skip counts as a failure; is it mistyped?")
    if cell.expected and "reason" in expectation:
        found.insert(0, f"expected: {expectation['reason']}")
    elif expectation and not cell.expected and (surprising_pass(cell) or cell.verdict in ("fail", "limited", "skip")):
        found.insert(0, f"unexpected: the matrix expects {wanted}")
    return found


def summary(report: Report) -> str:
    counts = Counter(str(cell.verdict) for cell in report.cells)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict]) or "No verdicts"
    predicted = sum(cell.predicted for cell in report.cells)
    if predicted:
        tally = f"Predicted: {tally}" if predicted == len(report.cells) else f"{tally} ({predicted} only predicted)"
    if report.regressions:
        tally += f"; {counted(len(report.regressions), 'regression')} from the baseline"
    verified = sum(c.ran_on_gpu and not c.predicted and c.verdict in ("pass", "limited", "fail") for c in report.cells)
    warning = ""
    if report.interrupted:
        warning = "Interrupted. "
    elif report.unconfirmed:
        warning = "Not confirmed as current. "
    return f"{warning}{tally}. {verified} of {len(report.cells)} cells verified on a GPU."


OUTLOOK_HEADERS = ("cell", "target", "verdict", "cause")
OUTLOOK_TITLE = "Predicted from the cells' binaries, for the targets that were not measured"


def outlook_rows(report: Report) -> list[list[str]]:
    """Returns the outlook's rows, each with a cell, a target, the predicted verdict and the first cause."""
    return [
        [entry.cell, entry.target, f"{entry.verdict} (predicted)", entry.causes[0].summary if entry.causes else ""]
        for entry in report.outlook
    ]


def rerun_command(report: Report, cell: CellResult) -> str:
    command = cell.command or report.command
    if command[1:2] in (["check"], ["audit"]):
        return shlex.join(command)
    if command:
        return shlex.join([*command, "--only", cell.id])
    words = ["validator", "run" if cell.requested else "check"]
    if cell.requested.keys() - _AXIS_FLAGS:  # Only a matrix file can name the other axes.
        words += ["--only", cell.id]
    else:
        words += [word for axis, value in cell.requested.items() for word in (f"--{axis}", value)]
    if cell.backend and cell.requested:
        words += ["--backend", cell.backend]
    if cell.sweep:
        words += ["--sweep", str(cell.sweep), "--seed", str(cell.seed)]
    if cell.speed:
        words.append("--speed")
    if cell.suite:
        words += ["--suite", cell.suite]
    return shlex.join(words)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 100:
        return f"{seconds:.0f} s"
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    if seconds >= 9.995e-4:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds * 1e6:.3g} us"


def accuracy(check: CheckResult) -> str:
    if check.error is None:
        return ""
    return f"{check.error:.1e}" + (f" ({check.tolerance:.1e})" if check.tolerance else "")
