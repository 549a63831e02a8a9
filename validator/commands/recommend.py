"""`validator recommend`: picks the cell to ship, and says why, in words and as data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from validator.matrix.model import is_package
from validator.model import CellResult, Finding, LineChange, Report
from validator.reports import axes, gates, wording
from validator.reports.blocks import Block, Items, Table, Text
from validator.reports.formats import layout
from validator.reports.ranking import PREFERENCES, SAME_SPEED, Candidate, NothingWorks, Unmeasured, ranked, soundness
from validator.util.tasks import Progress
from validator.util.wording import brief, counted, listed, size_text

_SUPERLATIVES = {
    "smallest": "is the smallest",
    "oldest-driver": "needs the oldest driver",
    "fastest": f"is the fastest, or within {SAME_SPEED - 1:.0%} of it",
}
_MOST_RUNNERS_UP = 5


@dataclass(frozen=True)
class Recommendation:
    ranking: Sequence[Candidate]
    """The stacks that work on every host, the best first."""
    prefer: str
    require: Sequence[str]
    missing: Sequence[str] = ()
    """What the reports lack, if incomplete ones were allowed."""
    regressed: Sequence[str] = ()
    """The ids of the cells that were passed over because they regressed from the baseline."""
    changes: Sequence[LineChange] | None = None
    """What to change in the user's own files to get this cell. None if it is not known which they are."""
    further_steps: Sequence[str] = ()
    errors: Sequence[str] = ()
    """The ids of the cells that could not be measured."""

    @property
    def cell(self) -> CellResult:
        return self.ranking[0].cell

    @property
    def runners_up(self) -> list[CellResult]:
        return [candidate.cell for candidate in self.ranking[1:]]

    @property
    def reason(self) -> str:
        return _reason(self.ranking, self.prefer, self.require)

    def to_data(self) -> dict[str, Any]:
        """Returns what `--format json` prints."""
        left_aside = {"missing": list(self.missing), "regressed": list(self.regressed), "errors": list(self.errors)}
        own = {"diff": "".join(f"{line}\n" for line in self._diff()), "further_steps": list(self.further_steps)}
        best, *others = map(_as_data, self.ranking)
        data = {"recommended": best, "reason": self.reason, "runners_up": others} | left_aside
        return data if self.changes is None else data | own

    def _diff(self) -> list[str]:
        from validator.projects import upgrades

        return list(upgrades.diff(self.changes or ()))

    def lines(self) -> list[str]:
        lines = layout.lines([_the_cell(self.ranking[0], self.reason), *_runners_up(self.ranking)])
        if self.changes:
            lines += ["", "To move to it, change these lines:", "", *self._diff()]
        elif self.changes is not None and not self.further_steps:
            lines += ["", "Your files give this stack as they are."]
        notes = [*self.further_steps, *(f"the results are incomplete: {text}" for text in self.missing)]
        if self.regressed:
            notes.append(f"passed over, because of a regression from the baseline: {brief([*self.regressed])}")
        if self.errors:
            notes.append(f"these cells ended in an error and may be better, so run them again: {brief([*self.errors])}")
        if notes:
            lines += ["", *(line for note in notes for line in layout.wrap(note, "note: "))]
        return lines


def recommend(
    reports: Sequence[Report],
    prefer: str = "newest",
    require: Sequence[str] = (),
    allow_incomplete: bool = False,
    project: Path | None = None,
) -> Recommendation:
    """Picks the cell to ship. Raises NothingWorks or Unmeasured, with the reason, if there is none.

    `project` is the folder or the file whose lines are to change, where the cells do not come from a Dockerfile.
    """
    ranking = ranked(reports, prefer, require, allow_incomplete)
    regressed: set[str] = set()
    for report in reports:
        regressed.update({cell.id for cell in report.cells}.intersection(report.regressed))
    missing = [gap.text for gap in gates.gaps(reports)]
    errors = sorted({cell.id for report in reports for cell in report.cells if cell.verdict == "error"})
    changes, further_steps = _changes(ranking[0], project)
    return Recommendation(ranking, prefer, require, missing, sorted(regressed), changes, further_steps, errors)


def _changes(best: Candidate, project: Path | None) -> tuple[list[LineChange] | None, list[str]]:
    resolved = best.cell.resolved
    if resolved.dockerfile:
        return resolved.dockerfile.changes, []
    if not project:
        return None, []
    if not resolved.lock:
        return None, [f"{best.cell.id} is an existing image, so it calls for no change to the project's files"]
    from validator.projects import discovery, readings, upgrades

    arch = best.trials[0][0].arch or "x86_64"
    return upgrades.for_project(discovery.read(project, readings.Choices(arch)), best.cell, arch)


def working(report: Report, strict: bool, progress: Progress) -> list[CellResult]:
    """Returns the cells that work on every host, in the report's order.

    With `strict`, a cell that is limited on any host is left out.
    """
    try:
        ranking = ranked([report])
    except (NothingWorks, Unmeasured) as reason:
        progress.say(f"warning: the matrix is empty, because {reason}")
        return []
    good = {c.cell.id: c.cell.fork(verdict=c.verdict) for c in ranking if c.verdict == "pass" or not strict}
    return [good[name] for name in dict.fromkeys(cell.id for cell in report.cells) if name in good]


def _reason(ranking: Sequence[Candidate], prefer: str, require: Sequence[str]) -> str:
    """Says why the first of the ranking is the one to ship."""
    best, preference = ranking[0], PREFERENCES[prefer]
    keys = soundness(ranking)
    alike = [other for other in ranking if other.verdict == best.verdict]
    peers = [other for other, key in zip(ranking, keys, strict=True) if key == keys[0]]
    places = {place for place, _ in best.trials}
    newest = ", and then ".join([*best.leading_axes, "CUDA"])
    merit = _SUPERLATIVES.get(prefer, f"has the newest {newest}")
    verb = "pass" if best.verdict == "pass" else "work"
    scope = (f" with {' and '.join(require)}" if require else "") + (" on every host" if len(places) > 1 else "")
    words = f"of the {counted(len(alike), 'cell')} measured to {verb}{scope}, "
    if len(alike) == 1:
        words = f"it is the only cell measured to {verb}{scope}"
    elif len(peers) == len(alike):
        words += f"it {merit}"
    else:
        words += _passed_over(best, alike[len(peers) :])
        if len(peers) > 1:
            words += f"; of the other {len(peers)}, it {merit}"
    equals = [other for other in peers[1:] if preference(other) == preference(best)]
    if prefer == "fastest":
        equals = [other for other in equals if (other.seconds or 0) <= (best.seconds or 0) * SAME_SPEED]
        if untimed := [other.cell.id for other in peers if not other.seconds]:
            words += f"; not timed, and so passed over: {brief(untimed)}"
    if not best.forward_compat and any(other.forward_compat for other in equals):
        words += "; between equals, it runs on the host's own libcuda"
    elif best.own_cudnn and not all(other.own_cudnn for other in equals):
        words += "; between equals, it keeps the cuDNN that its packages ask for"
    return words


def _passed_over(best: Candidate, others: Sequence[Candidate]) -> str:
    """Says what the cells of the same verdict have against them."""

    def flaw(other: Candidate) -> str:
        if other.setbacks.crashes and not best.setbacks.crashes:
            return "a crash"
        if other.setbacks.is_refused and not best.setbacks.is_refused:
            return "an image that NVIDIA's hook refuses"
        return "more limits"

    counts = Counter(map(flaw, others))
    return listed([f"{count} {'has' if count == 1 else 'have'} {words}" for words, count in counts.items()])


def _limits(candidate: Candidate) -> list[Finding]:
    limited = (cell for _, cell in candidate.trials if cell.verdict == "limited")
    return list({(c.id, c.summary): c for cell in limited for c in cell.causes if c.blame != "nobody"}.values())


def _cautions(candidate: Candidate) -> Iterator[str]:
    cells = [cell for _, cell in candidate.trials]
    if candidate.forward_compat:
        yield "it ran on a forward-compatibility libcuda, which needs a data-center GPU and the container toolkit"
    if any(cell.resolved.image_requirement_met is False for cell in cells):
        yield "the image's declared driver requirement is not met, so NVIDIA's hook refuses it where CDI does not"
    if not candidate.own_cudnn and (candidate.version("torch") or candidate.cell.resolved.cudnn_pinned):
        yield "its cuDNN is not the one that its packages pin; later installs undo that unless `build` made the image"
    not_run = (p.name for cell in cells for p in cell.packages if p.verified != "ran" and not p.for_torch_only)
    if names := list(dict.fromkeys(not_run)):
        yield f"no operation of {brief(names)} ran on the GPU; a check of your own can add one"
    if not candidate.cell.resolved.image:
        yield "no image was tested"
    if all(cell.suite == "quick" for cell in cells):
        yield "only the quick suite ran, which does not look for known defects"


def _as_data(candidate: Candidate) -> dict[str, Any]:
    cell = candidate.cell
    return {
        "id": cell.id,
        "verdict": candidate.verdict,
        "requested": cell.requested,
        "image": cell.resolved.image,
        "digest": cell.resolved.digest,
        "torch": candidate.version("torch") or None,
        "cudnn": axes.got(cell, "cudnn") or "",
        "versions": {axis: candidate.version(axis) for axis in cell.axes if is_package(axis)},
        "packages": [package.model_dump() for package in cell.packages],
        "bytes": candidate.size,
        "overall_seconds": candidate.seconds,
        "oldest_driver": candidate.oldest_driver,
        "hosts": list(dict.fromkeys(str(place) for place, _ in candidate.trials)),
        "limits": [limit.model_dump() for limit in _limits(candidate)],
        "notes": list(_cautions(candidate)),
    }


def _the_cell(best: Candidate, reason: str) -> Items:
    versions = {axis: best.version(axis) for axis in best.leading_axes} | {"cuDNN": axes.got(best.cell, "cudnn")}
    stack = [f"{name} {version}" for name, version in versions.items() if version]
    if best.size:
        stack.append(size_text(best.size))
    driver = best.oldest_driver and f"{best.oldest_driver} or later should do (by NVIDIA's tables; not measured)"
    rows = [
        ("why", reason),
        ("image", best.cell.resolved.image),
        ("stack", ", ".join(stack)),
        ("packages", wording.packages(best.cell)),
        *(("measured", str(place)) for place in dict.fromkeys(place for place, _ in best.trials)),
        ("driver", driver),
        *(("limit", f"{limit.id}: {limit.summary}. Fix: {limit.fix}") for limit in _limits(best)),
        *(("note", caution) for caution in _cautions(best)),
    ]
    return Items([(label, text) for label, text in rows if text], f"Ship {best.cell.id} ({best.verdict})")


def _runners_up(ranking: Sequence[Candidate]) -> Iterator[Block]:
    """Yields the table of the next best cells. Each names a limit that the best cell does not have, if it has one."""
    best, *others = ranking
    shared, rows = {limit.id for limit in _limits(best)}, []
    for other in others[:_MOST_RUNNERS_UP]:
        limit = min((limit.id for limit in _limits(other)), key=shared.__contains__, default=None)
        verdict = f"{other.verdict} ({limit})" if limit else other.verdict
        rows.append([other.cell.id, verdict, size_text(other.size) if other.size else "-", other.oldest_driver or "-"])
        if best.seconds:
            rows[-1].append(f"{other.seconds / best.seconds:.2f}x" if other.seconds else "-")
    if rows:
        yield Table(["runner-up", "verdict", "size", "oldest driver", *(["time"] if best.seconds else [])], rows)
    if len(others) > len(rows):
        yield Text(f"There are {len(others) - len(rows)} more; --format json lists them all.")
