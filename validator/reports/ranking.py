"""The cell to ship, among those measured to work on every host."""

import re
import statistics
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from validator.catalog import compatibility, gpus, toolkits
from validator.matrix.model import is_package
from validator.model import CellResult, Host, Report
from validator.reports import axes, gates, merge, speed
from validator.reports.gates import HostKind
from validator.util import versions
from validator.util.errors import Exit, UsageError, ValidatorError
from validator.util.groups import grouped


@dataclass(frozen=True)
class Setbacks:
    """What is wrong with one stack, on all the hosts together."""

    limits: frozenset[Hashable]
    crashes: bool
    is_refused: bool
    """NVIDIA's hook does not start its image."""

    @classmethod
    def of(cls, records: Iterable[tuple[Hashable, CellResult]]) -> "Setbacks":
        """Collects the setbacks of the records, each of which comes with the host that it is for."""
        records = list(records)
        return cls(
            frozenset((host, limit) for host, cell in records for limit in _limits(cell)),
            any(_crashes(cell) for _, cell in records),
            any(cell.resolved.image_requirement_met is False for _, cell in records),
        )


def setback_ranks(rivals: Sequence[Setbacks]) -> list[tuple[int, int]]:
    """Returns a sort key for each rival, of which the lowest is the best.

    A crash and a refused image count first. After that, a rival falls behind each that has only a part of its limits.
    """

    def severity(one: Setbacks) -> int:
        return one.crashes + one.is_refused

    kinds = set(rivals)
    outdone = {a: sum(b.limits < a.limits and severity(b) <= severity(a) for b in kinds) for a in kinds}
    return [(severity(rival), outdone[rival]) for rival in rivals]


def _limits(cell: CellResult) -> Iterator[Hashable]:
    """Yields a key for each of the cell's limits.

    Several defects share one cause, so the failed checks and the sweep's findings count too.
    """
    for cause in cell.causes:
        if cause.blame != "nobody" and not cause.untested:
            yield cause.id, cause.package
    for check in cell.checks:
        if check.status == "fail":
            yield check.name
            yield from (finding.id for finding in check.findings if finding.lowers_verdict)


def _crashes(cell: CellResult) -> bool:
    """Tells whether a check of the cell crashed. A hang counts as a crash."""
    failed = [check for check in cell.checks if check.status == "fail"]
    in_sweep = any(finding.kind in ("crash", "hang") for check in failed for finding in check.findings)
    return in_sweep or any(check.ended in ("crash", "timeout") for check in failed)


Trial = tuple[HostKind, CellResult]
"""A record, with the kind of host that it is from."""


@dataclass(frozen=True)
class Candidate:
    """One stack, with every measurement of it."""

    cell: CellResult
    trials: list[Trial]

    @property
    def verdict(self) -> str:
        return "limited" if any(cell.verdict == "limited" for _, cell in self.trials) else "pass"

    @cached_property
    def setbacks(self) -> Setbacks:
        return Setbacks.of(self.trials)

    @property
    def forward_compat(self) -> bool:
        return any(cell.loaded.forward_compat for _, cell in self.trials)

    def version(self, axis: str) -> str:
        return axes.got(self.cell, axis) or self.cell.axes.get(axis, "")

    @property
    def cuda(self) -> str:
        return self.version("cuda") or self.cell.loaded.nvrtc or self.cell.loaded.torch_cuda or ""

    @property
    def leading_axes(self) -> list[str]:
        """Returns what `newest` goes by before CUDA: what the matrix names, and then a torch that came with it."""
        named = [axis for axis in self.cell.axes if axis == "torch" or is_package(axis)]
        return [*named, "torch"] if self.version("torch") and "torch" not in named else named

    @property
    def own_cudnn(self) -> bool:
        """Tells whether its cuDNN is the one that its packages would install by themselves."""
        asked, resolved = self.cell.axes.get("cudnn", "bundled"), self.cell.resolved
        return asked == "bundled" or (asked != "image" and resolved.cudnn_pinned == (resolved.cudnn or ""))

    @property
    def size(self) -> int | None:
        """Returns the bytes of the base image and the wheels together."""
        resolved = self.cell.resolved
        wheels = sum(pin.size or 0 for pin in resolved.lock) or resolved.download_bytes or 0
        return (resolved.image_bytes or 0) + wheels or None

    @cached_property
    def seconds(self) -> float | None:
        """Returns the overall time of its workloads, or None unless every host has timed them.

        Each host counts once.
        """
        by_host: dict[HostKind, list[float]] = {host: [] for host, _ in self.trials}
        for host, cell in self.trials:
            if seconds := speed.overall_seconds(cell):
                by_host[host].append(seconds)
        if not all(by_host.values()):
            return None
        return statistics.geometric_mean(map(statistics.median, by_host.values()))

    @property
    def oldest_driver(self) -> str | None:
        """Returns the oldest Linux driver on whose own libcuda this stack should do all that it did on every host."""
        build = re.search(r"\+(cu\d{3})", self.version("torch"))
        torch_cuda = self.cell.loaded.torch_cuda or (versions.cuda_of(build[1]) if build else self.cuda)
        with_ptx = not any(cell.features.get("ptx") == "fail" for _, cell in self.trials)
        floors = [compatibility.oldest_driver(self.cuda, with_ptx), compatibility.oldest_driver(torch_cuda)]
        if not floors[0]:
            return None
        built_for = {package.built_for for _, cell in self.trials for package in cell.packages if not package.ignored}
        floors += [compatibility.oldest_driver(f"{versions.trim(cuda, 1)}.0") for cuda in built_for if cuda]
        floors += [toolkits.first_driver(gpus.sm(s.capability)) for s, _ in self.trials if s.capability]
        return versions.newest(floor for floor in floors if floor)


Obstacle = tuple[int, str]
"""What keeps a cell from being shipped, with a rough cost: a rerun is a smaller change than a repair."""


class NothingWorks(ValidatorError):
    """The results are complete, and no cell works on every host."""

    exit_code = Exit.FAILED


class Unmeasured(ValidatorError):
    """Results that count are missing, so nothing is known."""


def _descending(version: str) -> tuple[int, ...]:
    return tuple(-number for number in (*versions.parts(version), 0, 0, 0, 0)[:4])


def _newness(candidate: Candidate) -> tuple[int, ...]:
    in_order = [*map(candidate.version, candidate.leading_axes), versions.trim(candidate.cuda, 2)]
    return tuple(number for version in in_order for number in _descending(version))


PREFERENCES: dict[str, Callable[[Candidate], tuple[int, ...]]] = {
    "newest": _newness,
    "smallest": lambda candidate: (not candidate.size, candidate.size or 0),
    "oldest-driver": lambda candidate: (not candidate.oldest_driver, *versions.parts(candidate.oldest_driver or "")),
    "fastest": lambda candidate: (not candidate.seconds,),  # `_in_order` then orders those that were timed.
}
SAME_SPEED = 1.02
"""Overall times within this factor of the best are a tie, which the other rules decide."""


def best(
    reports: Sequence[Report], prefer: str = "newest", require: Sequence[str] = (), allow_incomplete: bool = False
) -> CellResult:
    return ranked(reports, prefer, require, allow_incomplete)[0].cell


def ranked(
    reports: Sequence[Report], prefer: str = "newest", require: Sequence[str] = (), allow_incomplete: bool = False
) -> list[Candidate]:
    """Returns the stacks that work everywhere, the best first.

    If there is none, the error names the smallest change.
    """
    if prefer not in PREFERENCES:
        raise UsageError(f"cannot prefer {prefer!r}; choose from {', '.join(PREFERENCES)}")
    sharded = any(report.shards for report in reports)
    placed = [place for report in reports for place in axes.placed(report)]
    # A record without a GPU, on a host that has one, ended before it reached it. The GPU counts all the same.
    trials = [(_kind(p.host, p.cell.gpu, sharded), p.cell) for p in placed if p.cell.gpu or not p.host.gpus]
    all_gpus = [_kind(host, gpu.name, sharded) for report in reports for host in report.hosts for gpu in host.gpus]
    hosts = list(dict.fromkeys([*(host for host, _ in trials), *all_gpus]))
    measured = [(host, cell) for host, cell in trials if cell.was_measured_on_gpu]
    if not measured:
        raise Unmeasured(
            "no cell was measured on a GPU, and predictions do not count; use `validator run` on a GPU host"
        )
    if not allow_incomplete:
        refuse_incomplete(reports)
    covered = {host for host, _ in measured}
    for host in hosts:
        if host not in covered:
            raise Unmeasured(f"no cell was measured on {host}; run the matrix on a GPU there, or leave its report out")

    def rank(candidate: Candidate) -> tuple[object, ...]:
        cudnn = _descending(axes.got(candidate.cell, "cudnn") or "")
        equals = (candidate.forward_compat, not candidate.own_cudnn, _newness(candidate), cudnn)
        return candidate.verdict != "pass", PREFERENCES[prefer](candidate), *equals, not candidate.cell.resolved.image

    by_id = grouped(measured, lambda trial: trial[1].id)
    candidates = sorted((candidate for same in by_id.values() for candidate in _stacks(same)), key=rank)
    regressed = {name for report in reports for name in report.regressed}

    def obstacles(candidate: Candidate) -> list[Obstacle]:
        found = list(_obstacles(candidate, by_id[candidate.cell.id], hosts, require))
        if candidate.cell.id in regressed:
            found.append((3, "it regressed from the baseline; mend that, or accept it by renewing the baseline"))
        return found

    absences = [len(hosts) - len({host for host, _ in candidate.trials}) for candidate in candidates]
    if working := [c for c, absent in zip(candidates, absences, strict=True) if not absent and not obstacles(c)]:
        return _in_order(working, by_speed=prefer == "fastest")
    nearest = _nearest(absences, lambda index: sum(cost for cost, _ in obstacles(candidates[index])))
    steps = "".join(f"\n  - {step}" for step in dict.fromkeys(step for _, step in obstacles(candidates[nearest])))
    raise NothingWorks(
        f"no cell was measured to work on every host. The smallest change is to {candidates[nearest].cell.id}:{steps}"
    )


def soundness(candidates: Sequence[Candidate]) -> list[tuple[object, ...]]:
    """Returns a sort key for each candidate. A preference decides only between those with the same key."""
    ranks = setback_ranks([candidate.setbacks for candidate in candidates])
    return [(candidate.verdict != "pass", *rank) for candidate, rank in zip(candidates, ranks, strict=True)]


def _in_order(preferred: list[Candidate], by_speed: bool) -> list[Candidate]:
    """Puts the soundest first, and otherwise keeps the order of the preference."""
    pairs = sorted(zip(soundness(preferred), preferred, strict=True), key=lambda pair: pair[0])
    if by_speed:
        best_key, best = pairs[0]
        least = min((c.seconds for key, c in pairs if c.seconds and key == best_key), default=None)
        if not least:
            raise Unmeasured(
                f"no cell with the verdict {best.verdict} and the fewest limits has had all its workloads timed, with "
                "the GPU to itself, on every host; run the matrix with --speed"
            )
        pairs.sort(key=lambda pair: (pair[0], not pair[1].seconds, max(pair[1].seconds or 0, least * SAME_SPEED)))
    return [candidate for _, candidate in pairs]


def refuse_incomplete(reports: Sequence[Report]) -> None:
    if gaps := gates.gaps(reports):
        listed = "".join(f"\n  - {gap.text}" for gap in gaps)
        raise Unmeasured(f"the results are incomplete:{listed}\nTo go on with what there is, pass --allow-incomplete.")


def _nearest(absences: Sequence[int], cost: Callable[[int], int]) -> int:
    """Returns the index of the cheapest candidate.

    Each host that lacks a candidate costs at least 1, so most need no closer look.
    """
    first, *others = sorted(range(len(absences)), key=absences.__getitem__)
    cheapest = (cost(first), first)
    for index in others:
        if (absences[index], index) < cheapest:
            cheapest = min(cheapest, (cost(index), index))
    return cheapest[1]


def _kind(host: Host, gpu: str | None, sharded: bool) -> HostKind:
    """Returns what a cell must have been measured on. With shards, machines that are alike count as one."""
    return HostKind.of(host, gpu, machine=None if sharded else host.id)


class _Stack:
    """What one record ran, prepared once, since it may be held against those of many hosts."""

    def __init__(self, trial: Trial) -> None:
        self.arch, self.cell, resolved = trial[0].arch, trial[1], trial[1].resolved
        # A run without an image says nothing about one, and an image from no registry is known only by its id.
        self.image = resolved.digest or resolved.image_pinned or resolved.image
        added = (resolved.compiler, tuple(resolved.system_packages), frozenset(resolved.env.items()))
        self.outline = (
            bool(self.image),
            versions.trim(resolved.python or "", 2),
            resolved.torch,
            resolved.cudnn,
            *added,
        )
        self.hashes = frozenset(pin.sha256 for pin in resolved.lock) if all(p.sha256 for p in resolved.lock) else None

    @property
    def key(self) -> Hashable:
        """Returns a value that is equal for records that compare alike with any other."""
        return self.arch, self.image, self.outline, merge.identity(self.cell)

    def is_same_as(self, other: "_Stack") -> bool:
        same_arch = self.arch == other.arch
        if same_arch and (self.image != other.image or (self.hashes and other.hashes and self.hashes != other.hashes)):
            return False
        return self.outline == other.outline and not merge.differences(self.cell, other.cell, same_arch)


def _stacks(same_id: list[Trial]) -> list[Candidate]:
    """Returns a candidate for each distinct stack that ran under one id."""
    groups: list[tuple[list[_Stack], list[Trial]]] = []
    for identical in grouped(same_id, lambda trial: _Stack(trial).key).values():
        stack = _Stack(identical[0])
        for stacks, trials in groups:
            if all(map(stack.is_same_as, stacks)):
                stacks.append(stack)
                trials.extend(identical)
                break
        else:
            groups.append(([stack], identical))
    return [Candidate(trials[0][1], trials) for _, trials in groups]


def _obstacles(
    candidate: Candidate, same_id: list[Trial], hosts: list[HostKind], require: Sequence[str]
) -> Iterator[Obstacle]:
    """Yields what keeps the candidate from being shipped. `same_id` has the trials of every stack with its id."""
    own = {name for _, cell in candidate.trials for name in cell.own_checks}
    this_stack, any_stack = (grouped(trials, lambda trial: trial[0]) for trials in (candidate.trials, same_id))
    for host in hosts:
        cells, namesakes = ([cell for _, cell in trials.get(host, ())] for trials in (this_stack, any_stack))
        # One that failed before its image was known cannot be told from this stack.
        unplaced = [cell for cell in namesakes if not (cell.resolved.image or cell.checks or cells)]
        if failed := [cell for cell in (*cells, *unplaced) if cell.verdict == "fail"]:
            root = "".join(f" ({cause.id}): {cause.fix}" for cause in failed[0].causes[:1])
            yield 3 + len(failed[0].causes), f"it fails on {host}{root}"
        elif not cells and namesakes:
            yield 1, f"{host} ran another image or other wheels under this id; repeat it there with `run --locked`"
        elif not cells:
            yield 1, f"it was not measured on {host}; run it there"
        else:
            for name in sorted(own.difference(*(cell.own_checks for cell in cells))):
                yield 1, f"your check {name!r} did not run on {host}; run the same matrix there"
            for feature in require:
                if obstacle := _lacking(feature, cells, host):
                    yield obstacle


def _lacking(feature: str, cells: list[CellResult], host: HostKind) -> Obstacle | None:
    statuses = {cell.features.get(feature) for cell in cells}
    if "fail" in statuses:
        causes = {check.cause for cell in cells for check in cell.checks if check.feature == feature}
        fixes = [cause.fix for cell in cells for cause in cell.causes if cause.id in causes]
        return 2, f"{feature} fails on {host}; stop requiring it" + "".join(f", or {fix}" for fix in fixes[:1])
    if "pass" in statuses:
        return None
    if "unsupported" in statuses:
        return 2, f"{feature} is unsupported on {host}; stop requiring it"
    return 1, f"{feature} was not tested on {host}; run it there with --require {feature}"
