"""What changed between two runs, or over one axis of a run."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, get_args

from validator.matrix import spellings
from validator.matrix.model import AXES, is_package
from validator.model import Report
from validator.reports import audit_changes, axes, changes, gates, pairing, wording
from validator.reports.blocks import Block, Items, Text, View
from validator.reports.changes import Effect, Thresholds
from validator.reports.scrub import printable
from validator.util.errors import Exit, UsageError
from validator.util.groups import grouped
from validator.util.wording import counted, listed

_EFFECTS: tuple[Effect, ...] = get_args(Effect)


@dataclass(frozen=True)
class Change:
    """One difference between two reports."""

    effect: Effect
    kind: str
    check: str | None
    text: str
    cell: str | None = None
    """None where the change concerns a host or the whole run."""
    host: str | None = None
    old_cell: str | None = None
    """Set where the cell is compared with one of another id."""


@dataclass(frozen=True)
class Diff:
    """All the differences between two reports."""

    changes: list[Change]
    compared: int
    """Pairs of records with a measurement on both sides."""
    on_gpu: int
    notes: list[str]
    thresholds: Thresholds
    many_hosts: bool
    has_workloads: bool = False
    of_audits: bool = False
    """Whether two audits are compared. Then `compared` counts the images, wheels or files that both have."""

    @property
    def exit_code(self) -> Exit:
        effects = {change.effect for change in self.changes}
        if "regression" in effects:
            return Exit.FAILED
        return Exit.UNKNOWN if "unknown" in effects or not self.compared else Exit.OK

    def lines(self, effect: Effect) -> list[str]:
        return [": ".join(filter(None, [c.cell, c.text])) for c in self.changes if c.effect == effect]

    def to_data(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "exit_code": int(self.exit_code),
            "compared": self.compared,
            "compared_on_gpu": self.on_gpu,
            "thresholds": {name: None if math.isinf(value) else value for name, value in vars(self.thresholds).items()},
            "changes": [asdict(change) for change in self.changes],
            "notes": self.notes,
        }


def compare(
    old: Report, new: Report, thresholds: Thresholds | None = None, across: str | None = None, whole: bool = True
) -> Diff:
    """Compares two reports, and returns what changed.

    With `across`, cells pair up over that axis: inside the report, if `old` and `new` are the same.

    Unless `whole` is off, each report must have all the cells of its matrix.
    """
    across = across and _axis_named(across, old, new)
    limits, old, new = thresholds or Thresholds(), printable(old), printable(new)
    if audit_changes.is_audit(old) or audit_changes.is_audit(new):
        return _between_audits(old, new, limits, across)
    paired = pairing.within(new, across) if across and old == new else pairing.between(old, new, across)
    found = [*_of_hosts(paired), *_of_pairs(paired, limits), *_of_unpaired(paired, new.interrupted)]
    for name, report in (("old", old), ("new", new)):
        for gap in gates.gaps([report]):
            if gap.kind == "interrupted":
                found.append(Change("unknown", "interrupted", None, f"the {name} run was interrupted"))
            elif gap.kind == "unconfirmed" or (whole and gap.kind == "cells"):  # Each target is compared by itself.
                found.append(Change("unknown", "incomplete", None, f"the {name} report is incomplete: {gap.text}"))
    cells = [(before.cell, after.cell) for before, after in paired.pairs]
    measured = [
        pair for pair in cells if all(map(changes.is_measured, pair)) and any(c.verdict != "skip" for c in pair)
    ]
    untimed = Counter(filter(None, (changes.why_untimed(*pair) for pair in measured)))
    notes = [f"{counted(count, 'cell')}: {reason}" for reason, count in untimed.items()]
    if paired.alone:
        notes.append(f"{counted(len(paired.alone), 'cell')}: skipped, or no other cell differs only in {across}")
    if paired.missing and paired.added and not across:
        notes.append("to pair cells over a version bump, use --across with its axis")
    on_gpu = sum(before.ran_on_gpu and after.ran_on_gpu for before, after in measured)
    many_hosts = max(len(axes.by_host(axes.placed(report))) for report in (old, new)) > 1
    return Diff(found, len(measured), on_gpu, notes, limits, many_hosts, any(a.speed and b.speed for a, b in measured))


def _axis_named(text: str, old: Report, new: Report) -> str:
    known = [*dict.fromkeys([*AXES, *filter(is_package, axes.names([*axes.placed(old), *axes.placed(new)]))])]
    axis = spellings.axis(text, known)
    if axis not in known:
        raise UsageError(f"--across: unknown axis {text!r}; use one of: {', '.join(known)}")
    return axis


def _between_audits(old: Report, new: Report, limits: Thresholds, across: str | None) -> Diff:
    if across:
        raise UsageError("--across pairs the cells of a matrix, and an audit has none; give two audits without it")
    if not (audit_changes.is_audit(old) and audit_changes.is_audit(new)):
        mixed = Change("unknown", "incomplete", None, "only one report is an audit; audit both, or run both")
        return Diff([mixed], 0, 0, [], limits, many_hosts=False)
    pairs, missing, added = audit_changes.pair(old, new)
    found = []
    for before, after in pairs:
        differences = [*audit_changes.of_pair(before, after), *audit_changes.on_hosts(old, before, new, after)]
        old_name = before.target if before.target != after.target else None
        found += [Change(*difference, after.target, None, old_name) for difference in differences]
    found += [Change("regression", "missing", None, "missing from the new audit", one.target) for one in missing]
    found += [Change(*audit_changes.of_added(new, one), one.target) for one in added]
    alone = {host.id for host in old.hosts} ^ {host.id for host in new.hosts}
    notes = [f"only one of the audits names {listed(sorted(alone))}"] if alone else []
    return Diff(found, len(pairs), 0, notes, limits, many_hosts=False, of_audits=True)


def _of_hosts(paired: pairing.Pairing) -> Iterator[Change]:
    seen = dict.fromkeys((new.label, ", ".join(changes.of_hosts(old, new))) for old, new in paired.pairs)
    return (Change("change", "host", None, text, host=label) for label, text in seen if text)


def _of_pairs(paired: pairing.Pairing, limits: Thresholds) -> Iterator[Change]:
    for old, new in paired.pairs:
        old_id = old.cell.id if old.cell.id != new.cell.id else None
        yield from (Change(*found, new.cell.id, new.label, old_id) for found in changes.of_pair(old, new, limits))


def _of_unpaired(paired: pairing.Pairing, interrupted: bool) -> Iterator[Change]:
    effect: Effect
    for old in paired.missing:
        if old.cell.verdict == "skip":
            effect = "change"
        elif interrupted:
            effect = "unknown"
        else:
            effect = "regression"
        yield Change(effect, "missing", None, f"missing; it was {changes.outcome(old.cell)}", old.cell.id, old.label)
    for new in paired.added:
        if not changes.is_measured(new.cell):
            effect = "unknown"
        else:
            effect = "regression" if gates.breaks_gate(new.cell, strict=False) else "change"
        yield Change(effect, "added", None, f"added: {changes.outcome(new.cell)}", new.cell.id, new.label)
    for lone in paired.alone:
        if not changes.is_measured(lone.cell):
            yield Change("unknown", "verdict", None, changes.outcome(lone.cell), lone.cell.id, lone.label)


def _subject(change: Change, many_hosts: bool) -> str:
    cells = " -> ".join(filter(None, [change.old_cell, change.cell]))
    if not cells:
        return f"host {change.host}" if change.host else "the run"
    return f"{cells} on {change.host}" if many_hosts else cells


def _summary(diff: Diff) -> str:
    counts = Counter(change.effect for change in diff.changes)
    tally = ", ".join(counted(counts[effect], effect) for effect in _EFFECTS if counts[effect])
    start = {Exit.OK: "No regressions", Exit.FAILED: "Regressed"}.get(diff.exit_code, "Inconclusive")
    if diff.of_audits:
        compared = f"{counted(diff.compared, 'target')} compared"
    else:
        compared = f"{counted(diff.compared, 'cell')} compared, {diff.on_gpu} on a GPU"
    headline = f"{start}: {tally}" if tally else start
    return f"{headline}. {compared}."


def _limits(diff: Diff) -> str:
    if diff.of_audits:
        return wording.AUDIT_CAVEAT
    limits = diff.thresholds
    factors = {"error": limits.max_drift, "time": limits.max_slowdown, "memory": limits.max_memory}
    if diff.has_workloads:
        factors["a workload's time"] = limits.workload_factor
    words = (f"{name} off" if math.isinf(factor) else f"{name} {factor:g}x" for name, factor in factors.items())
    return f"Thresholds, beyond noise: {', '.join(words)}."


def view(diff: Diff) -> View:
    """Returns the changes by subject, the worst first."""
    worst_first = sorted(diff.changes, key=lambda change: _EFFECTS.index(change.effect))
    by_subject = grouped(worst_first, lambda change: _subject(change, diff.many_hosts))
    body: list[Block] = [Items([(c.effect, c.text) for c in group], name) for name, group in by_subject.items()]
    if diff.notes:
        body.append(Items([("note", note) for note in diff.notes]))
    return View("Changes", _summary(diff), [*body, Text(_limits(diff))])
