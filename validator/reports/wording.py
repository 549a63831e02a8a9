"""The words in which every format and command speaks of a host, a cell, a check and an audit."""

import shlex
from collections import Counter
from collections.abc import Sequence

from validator.matrix.model import is_package
from validator.model import Audit, CellResult, CheckResult, Finding, GpuPackage, Host, Reach, Report
from validator.reports.axes import Placed
from validator.reports.gates import surprising_pass
from validator.util.wording import brief, counted

VERDICTS = ("pass", "limited", "unverified", "fail", "skip", "error")
CODE = {"native": "native", "ptx": "PTX only", "none": "none", "run-time": "no own code"}
AUDIT_CAVEAT = "Predicted from the files; nothing was run."


def describe_host(host: Host, gpu_name: str | None, no_gpu: str = "no GPU") -> str:
    gpu = host.gpu_named(gpu_name)
    parts = [f"{gpu.name} (sm_{(gpu.compute_capability or '?').replace('.', '')})" if gpu else no_gpu, host.arch]
    if host.driver:
        parts.append(f"driver {host.driver}" + (f" (CUDA {host.driver_cuda})" if host.driver_cuda else ""))
    return ", ".join(filter(None, parts))


def describe_setting(places: Sequence[Placed]) -> str:
    """Describes the host, the GPU and the backend that these records share."""
    host, cell = places[0].host, places[0].cell
    # A cluster's nodes whose job never ran may well have a GPU.
    is_unseen = host.nodes and not any(place.cell.checks for place in places)
    parts = [describe_host(host, cell.gpu, "GPU not seen" if is_unseen else "no GPU")]
    if cell.backend:
        parts.append(f"{cell.backend} backend" + (f", GPU by {host.gpu_route}" if host.gpu_route else ""))
    return ", ".join(parts)


def verdict_text(cell: CellResult, marks_prediction: bool = True) -> str:
    holding = {"predicted": cell.predicted and marks_prediction, "expected": cell.expected}
    marks = [mark for mark, holds in holding.items() if holds]
    return f"{cell.verdict or '-'}" + (f" ({', '.join(marks)})" if marks else "")


def cause_items(cause: Finding) -> list[tuple[str, str]]:
    """Returns the cause and its fix, each with its label."""
    return [("risk" if cause.untested else "cause", f"{cause.id}: {cause.summary}"), ("fix", cause.fix)]


def _package_state(package: GpuPackage) -> str:
    """Says how far the package was verified."""
    if package.broken or package.ignored:
        return "broken" if package.broken else "ignored"
    return {"read": "only read", "loaded": "loaded", "ran": "ran on the GPU"}[package.verified]


def packages(cell: CellResult) -> str:
    """Returns the cell's GPU packages in one line, which is empty if it has none."""
    return ", ".join(f"{package.name} {package.version} ({_package_state(package)})" for package in cell.packages)


def notes(cell: CellResult) -> list[str]:
    return [*expectation_notes(cell), *cell.notes]


def expectation_notes(cell: CellResult) -> list[str]:
    """Returns the notes on how the cell's result compares with what the matrix expects of it."""
    expectation, found = cell.expectation or {}, []
    if cell.expected:
        return [f"expected: {expectation['reason']}"] if "reason" in expectation else []
    if expectation and (surprising_pass(cell) or cell.verdict in ("fail", "limited", "skip")):
        wanted = " with ".join(filter(None, [expectation.get("verdict"), expectation.get("cause")]))
        where = f" in {expectation['check']}" if "check" in expectation else ""
        found.append(f"unexpected: the matrix expects {wanted}{where}")
    if cell.absent_version:
        found.append(f"{cell.absent_version} exists nowhere, so this skip counts as a failure; is it mistyped?")
    return found


def summary(report: Report) -> str:
    """Returns the report's tally of verdicts, and how many of them a GPU has verified."""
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


def rerun_command(report: Report, cell: CellResult) -> str:
    """Returns a command line that runs this one cell again."""
    command = cell.command or report.command
    if command[1:2] in (["check"], ["audit"]):
        return shlex.join(command)
    if command:
        return shlex.join([*command, "--only", cell.id])
    words = ["validator", "run" if cell.requested else "check"]
    if cell.requested.keys() & {"dockerfile", "os", "flavor"}:  # Only a matrix file can name these.
        words += ["--only", cell.id]
    else:
        for axis, value in cell.axes.items():
            words += ["--versions", f"{axis}={value}"] if is_package(axis) else [f"--{axis}", value]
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


def audit_title(audit: Audit) -> str:
    return f"{audit.target} ({', '.join(filter(None, [audit.kind, audit.arch]))})"


def audit_notes(audit: Audit) -> list[str]:
    needs = [f"it needs these from its surroundings: {', '.join(audit.needs)}"] if audit.needs else []
    return [*needs, *audit.notes]


def generation(reach: Reach) -> str:
    return f"{reach.name} sm_{reach.compute_capability.replace('.', '')}"


def reach_row(reach: Reach) -> list[str]:
    """Returns a generation's name, examples, kind of code, oldest driver, and what sets those limits."""
    driver = "-" if reach.code == "none" else reach.oldest_driver or "none"
    return [generation(reach), reach.examples, CODE[reach.code], driver, reach_limits(reach)]


def reach_limits(reach: Reach) -> str:
    if reach.code == "none":
        return _few(reach.code_set_by)
    parts = [f"PTX: {_few(reach.code_set_by)}"] if reach.code_set_by else []
    parts.append(f"driver: {_few(reach.driver_set_by)}")
    if reach.driver_for_all_set_by:
        needed = reach.oldest_driver_for_all
        driver = f"driver {needed}" if needed else "no driver"
        parts.append(f"{driver} for all of {_few(reach.driver_for_all_set_by)}")
    if reach.parts_without_code:
        parts.append(f"no code in {_few(reach.parts_without_code)}")
    return "; ".join(parts)


def _few(names: Sequence[str]) -> str:
    return brief(names, 2 if len(names) == 2 else 1)
