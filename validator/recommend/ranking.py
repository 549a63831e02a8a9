"""The cell to ship, among those measured to work on every host."""

from collections.abc import Callable, Iterator, Sequence

from validator import versions
from validator.catalog import gpus
from validator.errors import Exit, UsageError, ValidatorError
from validator.recommend.candidates import Candidate, HostGpu, Trial
from validator.reports import stack_differences
from validator.results import CellResult, Report, TargetHost


class NothingWorks(ValidatorError):
    exit_code = Exit.FAILED


class Unmeasured(ValidatorError):
    """A host that counts has no measurement, so nothing is known."""


def _descending(version: str) -> tuple[int, ...]:
    return tuple(-number for number in (*versions.parts(version), 0, 0, 0, 0)[:4])


def _newness(candidate: Candidate) -> tuple[int, ...]:
    return _descending(candidate.torch) + _descending(versions.trim(candidate.cuda, 2))


PREFERENCES: dict[str, Callable[[Candidate], tuple[int, ...]]] = {
    "newest": _newness,
    "smallest": lambda candidate: (not candidate.size, candidate.size or 0),
    "oldest-driver": lambda candidate: (not candidate.oldest_driver, *versions.parts(candidate.oldest_driver or "")),
}


def best(reports: Sequence[Report], prefer: str = "newest", require: Sequence[str] = ()) -> CellResult:
    return ranked(reports, prefer, require)[0].cell


def ranked(reports: Sequence[Report], prefer: str = "newest", require: Sequence[str] = ()) -> list[Candidate]:
    """The stacks that work everywhere, the best first. If there is none, the error names the smallest change."""
    if prefer not in PREFERENCES:
        raise UsageError(f"cannot prefer {prefer!r}; choose from {', '.join(PREFERENCES)}")
    trials = [trial for report in reports for trial in _trials(report)]
    places = list(dict.fromkeys([*(place for place, _ in trials), *(s for report in reports for s in _idle(report))]))
    measured = [(place, cell) for place, cell in trials if _measured(cell)]
    _refuse_unmeasured(reports, places, measured)

    def rank(candidate: Candidate) -> tuple[object, ...]:
        equals = (candidate.forward_compat, not candidate.own_cudnn, _newness(candidate), _descending(candidate.cudnn))
        return candidate.verdict != "pass", PREFERENCES[prefer](candidate), *equals, not candidate.cell.resolved.image

    by_id: dict[str, list[Trial]] = {}
    for trial in measured:
        by_id.setdefault(trial[1].id, []).append(trial)
    candidates = sorted((candidate for same in by_id.values() for candidate in _stacks(same)), key=rank)
    obstacles = [list(_obstacles(candidate, by_id[candidate.cell.id], places, require)) for candidate in candidates]
    if working := [candidate for candidate, found in zip(candidates, obstacles, strict=True) if not found]:
        return working
    candidate, found = min(zip(candidates, obstacles, strict=True), key=lambda pair: sum(cost for cost, _ in pair[1]))
    steps = "".join(f"\n  - {step}" for step in dict.fromkeys(step for _, step in found))
    raise NothingWorks(
        f"no cell was measured to work on every host. The smallest change is to {candidate.cell.id}:{steps}"
    )


def _trials(report: Report) -> Iterator[Trial]:
    hosts = {host.id: host for host in report.hosts}
    for cell in report.cells:
        host = hosts.get(cell.host or "")
        if not host:
            yield HostGpu(cell.host or "an unnamed host", None, None, cell.gpu, None), cell
        elif cell.gpu or not host.gpus:  # Else it ended before it reached one of the host's GPUs.
            capability = next((gpu.compute_capability for gpu in host.gpus if gpu.name == cell.gpu), None)
            yield HostGpu(host.id, host.arch, host.driver, cell.gpu, capability), cell


def _idle(report: Report) -> Iterator[HostGpu]:
    """A GPU counts even if no cell reached it."""
    for host in report.hosts:
        yield from (HostGpu(host.id, host.arch, host.driver, gpu.name, gpu.compute_capability) for gpu in host.gpus)


def _measured(cell: CellResult) -> bool:
    denied = "ran_on_gpu" in cell.model_fields_set and not cell.ran_on_gpu
    works = cell.verdict in ("pass", "limited") and not denied
    return bool(cell.gpu) and not cell.predicted and (works or cell.verdict == "fail")


def _refuse_unmeasured(reports: Sequence[Report], places: list[HostGpu], measured: list[Trial]) -> None:
    covered = {place for place, _ in measured}
    if not covered:
        raise Unmeasured(
            "no cell was measured on a GPU, and predictions do not count; use `validator run` on a GPU host"
        )
    for target in unmeasured_targets(reports):
        raise Unmeasured(
            f"the target {target.name!r} (GPU {target.gpu}, driver {target.driver}) is unmeasured; "
            "run the matrix on such a host and add its report"
        )
    for place in places:
        if place not in covered:
            raise Unmeasured(f"no cell was measured on {place}; run the matrix on a GPU there, or leave its report out")


def unmeasured_targets(reports: Sequence[Report]) -> list[TargetHost]:
    covered = {place for report in reports for place, cell in _trials(report) if _measured(cell)}
    targets = (target for report in reports for target in report.targets)
    return [target for target in targets if not any(_stands_for(place, target) for place in covered)]


def _stands_for(place: HostGpu, target: TargetHost) -> bool:
    wanted, actual = gpus.identify(target.gpu), gpus.identify(place.gpu or "")
    if wanted and not wanted.name:
        same_gpu = wanted.capability == place.capability
    else:
        same_gpu = wanted == actual if wanted else target.gpu.lower() in (place.gpu or "").lower()
    return same_gpu and versions.matches(target.driver, place.driver or "") and target.arch in (None, place.arch)


def _same_stack(one: Trial, other: Trial) -> bool:
    """A run without an image says nothing about one, and an image from no registry is known only by its id."""
    same_arch = one[0].arch == other[0].arch

    def outline(cell: CellResult) -> tuple[object, ...]:
        resolved = cell.resolved
        image = resolved.digest or resolved.image_pinned or resolved.image
        stack = (versions.trim(resolved.python or "", 2), resolved.torch, resolved.cudnn)
        return image if same_arch else bool(image), *stack, resolved.compiler, resolved.system_packages, resolved.env

    return outline(one[1]) == outline(other[1]) and not stack_differences.differences(one[1], other[1], same_arch)


def _stacks(same_id: list[Trial]) -> list[Candidate]:
    groups: list[list[Trial]] = []
    for trial in same_id:
        group = next((group for group in groups if all(_same_stack(trial, member) for member in group)), None)
        if group:
            group.append(trial)
        else:
            groups.append([trial])
    return [Candidate(group[0][1], group) for group in groups]


def _obstacles(
    candidate: Candidate, same_id: list[Trial], places: list[HostGpu], require: Sequence[str]
) -> Iterator[tuple[int, str]]:
    """What keeps it from being shipped, each with a rough cost: a rerun is a smaller change than a repair."""
    own = {name for _, cell in candidate.trials for name in cell.own_checks}
    for place in places:
        cells = [cell for other, cell in candidate.trials if other == place]
        # One that failed before its image was known cannot be told from this stack.
        unplaced = [c for other, c in same_id if other == place and not (c.resolved.image or c.checks or cells)]
        if failed := [cell for cell in (*cells, *unplaced) if cell.verdict == "fail"]:
            root = "".join(f" ({cause.id}): {cause.fix}" for cause in failed[0].causes[:1])
            yield 3 + len(failed[0].causes), f"it fails on {place}{root}"
        elif not cells and any(other == place for other, _ in same_id):
            yield 1, f"{place} ran another image or other wheels under this id; repeat it there with `run --locked`"
        elif not cells:
            yield 1, f"it was not measured on {place}; run it there"
        else:
            for name in sorted(own.difference(*(cell.own_checks for cell in cells))):
                yield 1, f"your check {name!r} did not run on {place}; run the same matrix there"
            yield from (found for feature in require if (found := _lacking(feature, cells, place)))


def _lacking(feature: str, cells: list[CellResult], place: HostGpu) -> tuple[int, str] | None:
    statuses = {cell.features.get(feature) for cell in cells}
    if "fail" in statuses:
        causes = {check.cause for cell in cells for check in cell.checks if check.feature == feature}
        fixes = [cause.fix for cell in cells for cause in cell.causes if cause.id in causes]
        return 2, f"{feature} fails on {place}; stop requiring it" + "".join(f", or {fix}" for fix in fixes[:1])
    if "pass" in statuses:
        return None
    if "unsupported" in statuses:
        return 2, f"{feature} is unsupported on {place}; stop requiring it"
    return 1, f"{feature} was not tested on {place}; run it there with --require {feature}"
