"""What reports mean for a gate: whether they are complete, which results were expected, and the exit code."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from validator.catalog import gpus
from validator.causes import CauseId
from validator.model import CellResult, CheckResult, Host, Report, Scope, TargetHost
from validator.reports import axes
from validator.util import versions
from validator.util.errors import Exit
from validator.util.groups import grouped
from validator.util.wording import brief


@dataclass(frozen=True)
class Gap:
    """Something that is missing from a set of reports."""

    kind: Literal["interrupted", "unconfirmed", "cells", "target"]
    text: str


@dataclass(frozen=True)
class HostKind:
    """One GPU model on a kind of host. Equal ones can stand in for each other, as the machines that run shards do."""

    gpu: str | None
    capability: str | None
    driver: str | None
    arch: str | None
    has_images: bool = True
    machine: str | None = None
    """The host's name, where it matters which machine it is."""
    name: str = field(default="", compare=False)

    @classmethod
    def of(cls, host: Host, gpu_name: str | None, has_images: bool = True, machine: str | None = None) -> "HostKind":
        gpu = host.gpu_named(gpu_name)
        capability = gpu.compute_capability if gpu else None
        return cls(gpu_name, capability, host.driver, host.arch, has_images, machine, host.id)

    def __str__(self) -> str:
        return f"{self.name} ({self.gpu or 'no GPU'}" + (f", driver {self.driver})" if self.driver else ")")

    @property
    def description(self) -> str:
        return f"{self.gpu} with driver {versions.trim(self.driver or '', 1) or 'unknown'}" if self.gpu else "no GPU"

    def stands_for(self, target: TargetHost) -> bool:
        wanted, actual = gpus.identify(target.gpu), gpus.identify(self.gpu or "")
        if wanted and not wanted.name:
            same_gpu = wanted.capability == self.capability
        else:
            same_gpu = wanted == actual if wanted else target.gpu.lower() in (self.gpu or "").lower()
        return same_gpu and versions.matches(target.driver, self.driver or "") and target.arch in (None, self.arch)


_Placed = list[tuple[HostKind, CellResult]]


def gaps(reports: Sequence[Report]) -> list[Gap]:
    """Returns what is missing from these reports, taken together. With no gaps they are complete."""
    placed = [pair for report in reports for pair in _placed(report)]
    targets = targets_of(reports)
    found = [Gap("unconfirmed", reason) for report in reports for reason in report.unconfirmed]
    if any(report.interrupted for report in reports):
        found.append(Gap("interrupted", "the run was interrupted; finish it with --resume"))
    elif stopped := _ids(cell for _, cell in placed if cell.causes and cell.causes[0].id == "interrupted"):
        found.append(Gap("cells", f"the run did not get to {brief(stopped)}; finish it with --resume"))
    names = [name for report in reports for name in report.shards]
    # A shard that is there twice may have been retried. Scopes tell what each kind of host lacks; without them, count.
    if shards := missing_shards([*set(names)] if all(cell.scope for _, cell in placed) else names):
        found.append(Gap("cells", f"there is no report of shard {brief(shards)}"))
    scopes = {scope.id: scope for report in reports for scope in report.scopes}
    by_scope = grouped(placed, lambda pair: pair[1].scope)
    for scope in scopes.values():
        found += _missing_cells(scope, by_scope.get(scope.id, []), targets, several_matrices=len(scopes) > 1)
    for target in unmeasured_targets(reports):
        about = f"the target {target.name!r} (GPU {target.gpu}, driver {target.driver})"
        found.append(Gap("target", f"{about} is unmeasured; run the matrix on such a host and add its report"))
    return list(dict.fromkeys(found))


def targets_of(reports: Sequence[Report]) -> list[TargetHost]:
    """Returns the reports' targets, each one once."""
    return list({target.model_dump_json(): target for report in reports for target in report.targets}.values())


def unmeasured_targets(reports: Sequence[Report]) -> list[TargetHost]:
    measured = {kind for report in reports for kind, cell in _placed(report) if cell.was_measured_on_gpu}
    return [target for target in targets_of(reports) if not any(kind.stands_for(target) for kind in measured)]


def _placed(report: Report) -> _Placed:
    return [(HostKind.of(p.host, p.cell.gpu, p.cell.backend != "local"), p.cell) for p in axes.placed(report)]


def _ids(cells: Iterator[CellResult]) -> list[str]:
    return list(dict.fromkeys(cell.id for cell in cells))


def _missing_cells(
    scope: Scope, placed: _Placed, targets: Sequence[TargetHost], several_matrices: bool
) -> Iterator[Gap]:
    """Yields the scope's cells that have no result: at all, on one kind of host, or on one of the targets."""

    def lacking(present: set[str]) -> str:
        return brief([name for name in scope.cells if name not in present])

    if missing := lacking({cell.id for _, cell in placed}):
        why = "; the reports come from different matrices, or from before and after an edit" if several_matrices else ""
        yield Gap("cells", f"there is no result for {missing}{why}")
        return
    # A cell that does not exist for one CPU architecture, or without images, may well exist for another.
    skipped: dict[tuple[str | None, bool], set[str]] = defaultdict(set)
    by_kind: dict[HostKind, set[str]] = defaultdict(set)
    by_description: dict[tuple[str, str | None, bool], set[str]] = defaultdict(set)
    known = {kind for kind, cell in placed if kind.gpu or cell.verdict != "skip"}  # Skipping looks at no remote GPU.
    for kind, cell in placed:
        if cell.verdict == "skip":
            skipped[kind.arch, kind.has_images].add(cell.id)
        if kind in known:
            by_kind[kind].add(cell.id)
            by_description[kind.description, kind.arch, kind.has_images].add(cell.id)
    # Shards may be dealt out to unlike hosts. But once two kinds share a cell, each is meant to run the whole matrix.
    if sum(map(len, by_description.values())) > len({name for ids in by_description.values() for name in ids}):
        for (description, arch, has_images), ids in by_description.items():
            if missing := lacking(ids | skipped[arch, has_images]):
                setting = f"{arch or 'unknown CPU'}, {'in images' if has_images else 'local backend'}"
                yield Gap("cells", f"on {description} ({setting}), there is no result for {missing}")
    for target in targets:
        kinds = [kind for kind in by_kind if kind.stands_for(target)]
        ran = {name for kind in kinds for name in by_kind[kind] | skipped[kind.arch, kind.has_images]}
        missing = lacking(ran)
        if ran and missing:
            yield Gap("target", f"on the target {target.name!r}, there is no result for {missing}")


def missing_shards(shards: Sequence[str]) -> list[str]:
    """Returns the shards that are missing among these names.

    Several kinds of host may each run every shard, so a shard is missing if another is there more often.
    """
    seen, missing = Counter(shards), []
    matches = (re.fullmatch(r"\d+/(\d{1,6})", name) for name in seen)
    for total in sorted({int(match[1]) for match in matches if match}):
        counts = {f"{index}/{total}": seen[f"{index}/{total}"] for index in range(1, total + 1)}
        most = max(counts.values(), default=0)
        missing += [name for name, count in counts.items() if count < most]
    return missing


_ANY_FAILURE_OF_YOURS: tuple[CauseId, ...] = (
    "own-check-failed",
    "package-import-failed",
    "check-timeout",
    "check-crashed",
)
RAN = ("pass", "limited", "fail", "unverified")


def meets_expectation(cell: CellResult) -> bool:
    """Tells whether the cell's result is the one that the matrix expects.

    The cause must be one that decided the verdict: a mere limitation does not excuse a failure.
    """
    expectation = cell.expectation
    if not expectation or expectation.get("verdict") != cell.verdict:
        return False
    incidental = {c.cause for c in cell.checks if c.cause} - {c.cause for c in cell.checks if cell.is_fatal(c)}
    deciding = [cause.id for cause in cell.causes if cell.verdict != "fail" or cause.id not in incidental]
    cause, names = expectation.get("cause"), expectation.get("check")
    if cause and cause not in deciding:
        return False
    failed = [c for c in cell.checks if cell.is_fatal(c) or (cell.verdict != "fail" and c.status == "fail")]
    if names:
        known = [c for c in failed if c.name in (names, *names.split(", ")) and cause in (None, c.cause)]
        return bool(known) and _explain_the_rest(known, failed)
    known = [check for check in failed if check.cause == cause]
    if cause in _ANY_FAILURE_OF_YOURS and sum(check.is_own for check in known) > 1:
        return False  # The row does not say which of them is the known one.
    return not cause or _explain_the_rest(known, [check for check in failed if cell.is_fatal(check)])


def _explain_the_rest(known: Sequence[CheckResult], failed: Sequence[CheckResult]) -> bool:
    """Tells whether the `known` failures can account for all the other failed checks.

    A broken stack drags further checks down, but yields no wrong numbers. A check of the user's drags down none.
    """
    names = {check.name for check in known}
    only_own = bool(known) and all(check.origin == "matrix" for check in known)
    wrong_anyway = any(check.ended == "mismatch" for check in known)
    others = [check for check in failed if check.name not in names]
    return not any(only_own or (check.ended == "mismatch" and not wrong_anyway) for check in others)


def surprising_pass(cell: CellResult) -> bool:
    """Tells whether the cell was seen to do better than the matrix expects.

    Without a GPU, or on a broken host, a failure that did not show may still be there.
    """
    expected = (cell.expectation or {}).get("verdict")
    return (expected, cell.verdict) in (("fail", "pass"), ("fail", "limited"), ("limited", "pass"))


def breaks_gate(cell: CellResult, strict: bool) -> bool:
    """Tells whether the cell's result makes a run exit with 1."""
    if strict and (cell.verdict in ("unverified", "skip") or surprising_pass(cell)):
        return True
    if cell.expected:
        return False
    missed_pass = cell.verdict in ("limited", "skip") and (cell.expectation or {}).get("verdict") == "pass"
    had_to_exist = cell.included or bool(cell.absent_version)
    broken = cell.verdict == "fail" or (cell.verdict == "skip" and had_to_exist)
    return broken or missed_pass or (strict and cell.verdict == "limited")


def exit_code(report: Report, strict: bool = False) -> Exit:
    if report.interrupted:
        return Exit.INTERRUPTED
    if report.regressions or any(breaks_gate(cell, strict) for cell in report.cells):
        return Exit.FAILED
    if (
        report.uncompared
        or report.unconfirmed
        or nothing_ran(report)
        or any(cell.verdict == "error" or cell.was_left_unverified for cell in report.cells)
    ):
        return Exit.UNKNOWN
    return Exit.OK


def predicted_exit_code(report: Report) -> Exit:
    """Returns what `plan --gate` exits with. A cell that could not be predicted does not open the gate."""
    code = exit_code(report)
    return code or (Exit.UNKNOWN if any(cell.verdict == "unverified" for cell in report.cells) else Exit.OK)


def nothing_ran(report: Report) -> bool:
    return not any(cell.verdict in RAN for cell in report.cells)


def measured_exit_code(report: Report, strict: bool = False) -> Exit:
    """Returns the exit code of the measured cells.

    A prediction or a listed cell neither opens the gate nor fails it.
    """
    measured = [cell for cell in report.cells if cell.was_tried]
    code = exit_code(report.model_copy(update={"cells": measured}), strict)
    return code or (Exit.UNKNOWN if len(measured) < len(report.cells) else Exit.OK)


def gate_exit_code(report: Report, strict: bool = False) -> Exit:
    """Returns the exit code of a report that is meant to be the whole result, so that a gap in it counts too.

    A single run answers only for its own share.
    """
    return measured_exit_code(report, strict) or (Exit.UNKNOWN if gaps([report]) else Exit.OK)
