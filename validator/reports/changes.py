"""What differs between two records of a cell, and how much each difference matters.

It compares verdicts, checks, errors, times, memory, a sweep's findings, GPU packages and hosts.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from validator.libraries.table import library_for
from validator.model import CellResult, CheckResult, GpuPackage, SweepFinding, standing
from validator.probe.checks import CHECKS
from validator.reports import merge, wording
from validator.reports.axes import Placed
from validator.reports.speed import Timing, timing
from validator.util.errors import UsageError
from validator.util.wording import brief, size_text

Effect = Literal["regression", "unknown", "improvement", "change"]
Found = tuple[Effect, str, str | None, str]
"""The effect, the kind of difference, the check that it concerns, and its wording."""

_RAN = ("pass", "fail")
ERROR_NOISE = 8 * 2.0**-24
"""Eight float32 roundoffs: the order of an atomic sum alone can move a result so far."""
SPREADS = 3
# Another cuDNN, torch or GPU picks other kernels, whose healthy errors differ severalfold and stay below a quarter of
# the tolerance. cuBLAS and cuBLASLt may each take a workspace of 32 MiB, however small the matrices are.
OTHER_KERNELS_DRIFT = 5
HEALTHY_SHARE_OF_TOLERANCE = 0.25
OTHER_KERNELS_MEMORY_NOISE = 10
# A short call is mostly launch overhead, which moves up to threefold between runs of one cell.
LAUNCH_NOISE_FACTOR = 4
LAUNCH_NOISE_SECONDS = 0.001


@dataclass(frozen=True)
class Thresholds:
    """The limits beyond which a change counts as a regression.

    Each `max_` is the new value over the old. Infinity switches a comparison off.
    """

    max_drift: float = 2.0
    max_slowdown: float = 2.0
    max_memory: float = 1.5
    time_noise_ms: float = 5.0
    """The most that is put down to launch overhead."""
    memory_noise_mb: float = 8.0
    max_workload_slowdown: float = 1.1
    """For the workloads of --speed, which are long enough to be timed closely."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            flag = f"--{name.replace('_', '-')}"
            if name.startswith("max_") and not value >= 1:
                raise UsageError(f"{flag} is a factor, the new value over the old, so it must be at least 1")
            if not value >= 0:
                raise UsageError(f"{flag} must be at least 0")

    def drifted(self, old: float, new: float) -> bool:
        return math.isnan(new) or _grown(old, new, self.max_drift, ERROR_NOISE)

    def is_usual_for_other_kernels(self, old: float, new: float, tolerance: float) -> bool:
        """Tells whether an error that has drifted is still what one expects of other, healthy kernels."""
        is_healthy = new <= tolerance * HEALTHY_SHARE_OF_TOLERANCE
        return is_healthy and new <= old * self.max_drift * OTHER_KERNELS_DRIFT

    def is_a_workspace(self, old: float, new: float) -> bool:
        """Tells whether memory has grown by no more than other kernels may take as their workspace."""
        return new - old <= self.memory_noise_mb * 1e6 * OTHER_KERNELS_MEMORY_NOISE

    def slowed(self, old: float, new: float, spread: float) -> bool:
        launch = min(self.time_noise_ms / 1e3, LAUNCH_NOISE_SECONDS + LAUNCH_NOISE_FACTOR * old)
        return _grown(old, new, self.max_slowdown, max(launch, SPREADS * spread))

    @property
    def workload_factor(self) -> float:
        """Returns the factor by which a workload of --speed may slow down.

        `max_slowdown` counts too where it is the stricter, and where it switches all times off.
        """
        both = (self.max_workload_slowdown, self.max_slowdown)
        return math.inf if math.inf in both else min(both)

    def workload_slowed(self, old: float, new: float, spread: float) -> bool:
        return _grown(old, new, self.workload_factor, SPREADS * spread)

    def swelled(self, old: float, new: float) -> bool:
        return _grown(old, new, self.max_memory, self.memory_noise_mb * 1e6)


def _grown(old: float, new: float, factor: float, noise: float) -> bool:
    return new > old * factor and new - old > noise


def swept(check: CheckResult | None) -> int:
    """Returns the number of cases that the check drew, or 0 if it is no check of a sweep or never judged one."""
    return int(check.facts.get("cases", 0)) if check and check.facts.get("judged") else 0


def has_finding(check: CheckResult, wanted: SweepFinding, same_seed: bool) -> bool:
    """Tells whether the check has the `wanted` finding.

    What a fault needs can shift between releases, and its id with it. With one seed, its cases tell it too.
    """

    def is_alike(found: SweepFinding) -> bool:
        same_results = not wanted.results or bool(set(found.results) & set(wanted.results))
        return found.kind == wanted.kind and same_results and bool(set(found.cases) & set(wanted.cases))

    return any(found.id == wanted.id or (same_seed and is_alike(found)) for found in check.findings)


def _findings(old: CellResult, new: CellResult) -> Iterator[Found]:
    """Yields each finding that only one of the sweeps has.

    A finding is a regression or an improvement only if the other run had its cases too.
    """
    same_seed, before = old.seed == new.seed, {check.name: check for check in old.checks}

    def only_in(check: CheckResult, other: CheckResult) -> Iterator[tuple[SweepFinding, bool]]:
        for found in check.findings:
            if not has_finding(other, found, same_seed):
                yield found, same_seed and any(number < swept(other) for number in found.cases)

    for now in new.checks:
        was = before.get(now.name)
        if not (was and swept(was) and swept(now)):
            continue
        for found, tried in only_in(now, was):
            text = f"the finding {found.id} is new: {found.symptom}"
            if not tried:
                text += " (the old sweep did not have its cases)"
            yield "regression" if tried and found.lowers_verdict else "change", "finding", now.name, text
        for found, tried in only_in(was, now):
            text = "is gone" if tried else "was not seen again, but the new sweep did not have its cases"
            effect: Effect = "improvement" if tried else "change"
            yield effect, "finding", now.name, f"the finding {found.id} {text}: {found.symptom}"


_LEVELS = {"read": "only read", "loaded": "loaded", "ran": "run on the GPU"}


def package_differences(old: CellResult, new: CellResult) -> Iterator[tuple[Effect, str]]:
    """Yields how the GPU packages of two records differ.

    Versions are left to the comparison of pins. A report from before these checks existed has nothing to compare.
    """
    if not all(any(check.name == "binaries" for check in cell.checks) for cell in (old, new)):
        return
    before, after = ({library_of(package.name): package for package in cell.packages} for cell in (old, new))
    for key, was in before.items():
        now = after.get(key)
        if not now:
            yield "change" if was.for_torch_only else "regression", f"{was.name} is no longer among the GPU packages"
        elif now.broken and not was.broken:
            yield "regression", f"{now.name} {now.version} is now broken{_reason(new, now)}"
        elif was.broken and not now.broken:
            yield ("change", f"{now.name} is now ignored") if now.ignored else ("improvement", f"{now.name} now works")
        elif was.verified != now.verified and not now.broken:
            lower = list(_LEVELS).index(now.verified) < list(_LEVELS).index(was.verified)
            text = f"{now.name} was {_LEVELS[was.verified]}, and is now {_LEVELS[now.verified]}"
            yield "regression" if lower else "change", text
    for now in (after[key] for key in after if key not in before):
        if now.broken:
            yield "regression", f"{now.name} {now.version} is new, and is broken{_reason(new, now)}"
        else:
            yield "change", f"{now.name} {now.version} is a new GPU package"
    if old.verdict == new.verdict:  # One broken file must not hide the next.
        known = {(cause.id, cause.file) for cause in old.causes}
        files = (cause for cause in new.causes if cause.file and not cause.package)
        yield from (("regression", cause.summary) for cause in files if (cause.id, cause.file) not in known)


def library_of(package: str) -> str:
    """Returns the name of the library that a package is a build of.

    The builds of one library for two CUDAs, such as cupy-cuda12x and cupy-cuda13x, have one name.
    """
    known = library_for(package)
    return known.name if known else re.sub(r"-(cu|cuda)\d+x?\b", "", package)


def _reason(cell: CellResult, package: GpuPackage) -> str:
    return next(
        (f" ({cause.id})" for cause in cell.causes if package.name in (cause.package, *cause.more_packages)), ""
    )


_USUAL_THROTTLING = "its power limit"


def _workload(was: Timing, now: Timing, limits: Thresholds) -> Iterator[tuple[Effect, str]]:
    """Yields how a timing of `--speed` has changed, or why it cannot be compared."""
    name = now.check.name
    if was.shape != now.shape:
        yield "change", f"{name} was not compared, because its size went from {was.shape} to {now.shape}"
        return
    if was.shared or now.shared:
        yield "unknown", f"{name} was not compared, because another process was using the GPU"
        return
    spread = max(was.spread, now.spread)
    text = (
        f"{name}: {wording.duration(was.seconds)} -> {wording.duration(now.seconds)} ({now.seconds / was.seconds:.2f}x"
    )
    text += f", with a spread of {spread / was.seconds:.1%})"
    if limits.workload_slowed(was.seconds, now.seconds, spread):
        # A hot GPU is no fault of the cell. The power limit is different, since the cell's own kernels reach it.
        reasons = sorted(set(now.throttled_by) - {*was.throttled_by, _USUAL_THROTTLING})
        if reasons:
            yield "unknown", f"{text}, but the GPU was held back by {' and '.join(reasons)}"
        else:
            yield "regression", text
    elif limits.workload_slowed(now.seconds, was.seconds, spread):
        yield "improvement", text


def is_measured(cell: CellResult) -> bool:
    return cell.was_tried and cell.verdict != "error"


def outcome(cell: CellResult) -> str:
    return wording.verdict_text(cell) + (f" [{cell.causes[0].id}]" if cell.causes else "")


def why_untimed(old: CellResult, new: CellResult) -> str | None:
    if not (old.ran_on_gpu and new.ran_on_gpu):
        return None
    if old.gpu != new.gpu:
        return "times and memory were not compared, as the GPU model differs"
    return None if old.exclusive and new.exclusive else "times were not compared, as the GPU was shared; use --jobs 1"


def of_pair(before: Placed, after: Placed, limits: Thresholds) -> Iterator[Found]:
    """Yields all that differs between an old and a new record."""
    old, new = before.cell, after.cell
    if is_measured(old) and is_measured(new):
        checks = list(_checks(old, new, limits))
        checks += [(effect, "package", None, text) for effect, text in package_differences(old, new)]
        checks += _findings(old, new)
        yield from _verdict(old, new, lost_checks=any(kind == "lost-check" for _, kind, _, _ in checks))
        yield from checks
    else:
        yield "unknown", "verdict", None, f"{outcome(old)} -> {outcome(new)}: no measurements to compare"
    for name in ("backend", "suite"):
        if getattr(old, name) != getattr(new, name):
            yield "change", name, None, f"{name} {getattr(old, name)} -> {getattr(new, name)}"
    if pins := merge.differences(old, new, before.host.arch == after.host.arch):
        yield "change", "pins", None, ", ".join(pins)


def of_hosts(before: Placed, after: Placed) -> list[str]:
    def facts(placed: Placed) -> dict[str, str | None]:
        host = placed.host
        return {
            "name": host.id,
            "GPU": placed.cell.gpu,
            "driver": host.driver,
            "architecture": host.arch,
            "engine": host.engine,
            "GPU route": host.gpu_route,
        }

    old, new = facts(before), facts(after)
    return [f"{name} {old[name] or 'none'} -> {new[name] or 'none'}" for name in old if old[name] != new[name]]


def _verdict(old: CellResult, new: CellResult, lost_checks: bool) -> Iterator[Found]:
    text = f"{outcome(old)} -> {outcome(new)}"
    if standing(new.verdict) < standing(old.verdict):
        yield "regression", "verdict", None, text + (f": {new.causes[0].summary}" if new.causes else "")
    elif new.verdict != old.verdict:
        # A failure that was not looked for again is not fixed.
        fixed = new.verdict in ("pass", "limited") and not lost_checks
        yield "improvement" if fixed else "change", "verdict", None, text
    elif [cause.id for cause in old.causes[:1]] != [cause.id for cause in new.causes[:1]]:
        yield "change", "cause", None, text


def _checks(old: CellResult, new: CellResult, limits: Thresholds) -> Iterator[Found]:
    """Yields the checks that no longer run, those that newly do, and the changes in those that ran both times."""
    before, after = ({check.name: check for check in cell.checks} for cell in (old, new))
    ran_before, ran_after = (
        [c.name for c in cell.checks if c.status in _RAN and not c.is_of_a_package] for cell in (old, new)
    )
    if lost := [name for name in ran_before if name not in ran_after]:
        yield "regression", "lost-check", None, f"no longer run: {brief(lost)}"
    if gained := [name for name in ran_after if name not in ran_before]:
        names = [f"{name} (fails)" for name in gained if after[name].status == "fail"]
        names += [name for name in gained if after[name].status == "pass"]
        yield "change", "new-check", None, f"newly run: {brief(names)}"
    for name in gained:  # As when a new torch sends work down a faulty path that the old one did not take.
        if name in before and (before[name].status, after[name].status) == ("unsupported", "fail"):
            yield "regression", "check", name, f"{name} did not apply before, and now fails"
    other_kernels = _has_other_kernels(old, new)
    for name in (name for name in ran_before if name in ran_after):
        was, now = before[name], after[name]
        if (was.status, now.status) == ("pass", "fail"):
            yield "regression", "check", name, f"{name} now fails: {' '.join(now.detail.split())[:200]}"
        elif (was.status, now.status) == ("fail", "pass"):
            yield "improvement", "check", name, f"{name} now passes"
        elif now.status == "pass":
            yield from _accuracy(was, now, limits, other_kernels)
            if old.gpu == new.gpu:
                yield from _memory(was, now, limits, other_kernels)
                earlier, later = timing(was), timing(now)
                if earlier and later:
                    yield from ((effect, "speed", name, text) for effect, text in _workload(earlier, later, limits))
                elif old.exclusive and new.exclusive:
                    yield from _time(was, now, limits)
        yield from _tests(was, now)
        yield from _torch_backends(was, now)


def _has_other_kernels(old: CellResult, new: CellResult) -> bool:
    """Tells whether the GPU model, torch or one of NVIDIA's libraries differs."""

    def libraries(cell: CellResult) -> tuple[object, ...]:
        wheels = {pin.name: pin.version for pin in cell.resolved.lock if pin.name.startswith("nvidia-")}
        return cell.gpu, cell.loaded.torch, cell.loaded.cudnn, wheels

    return libraries(old) != libraries(new)


def _tests(was: CheckResult, now: CheckResult) -> Iterator[Found]:
    before, after = ({test.test: test.status for test in check.tests} for check in (was, now))
    passed = [name for name, status in before.items() if status == "pass"]
    for status, words in (("fail", "now fail"), ("skip", "are now skipped"), (None, "no longer run")):
        if lost := [name for name in passed if after.get(name) == status]:
            yield "regression", "lost-test", now.name, f"{now.name}: these tests {words}: {brief(lost)}"
    gained = [name for name, status in after.items() if status == "pass" and before.get(name) != "pass"]
    if before and gained:
        yield "change", "new-test", now.name, f"{now.name}: these tests newly pass: {brief(gained)}"


def _grew(check: CheckResult, what: str, old: float, new: float, show: Callable[[float], str]) -> str:
    return f"{check.name}: {what} {show(old)} -> {show(new)}" + (f" ({new / old:.1f}x)" if old else "")


def _accuracy(was: CheckResult, now: CheckResult, limits: Thresholds, other_kernels: bool) -> Iterator[Found]:
    old, new = was.error, now.error
    if old is not None and new is None:
        yield "regression", "lost-check", now.name, f"{now.name} no longer measures its error"
    elif old is not None and new is not None and limits.drifted(old, new):
        text = _grew(now, "error", old, new, "{:.1e}".format)
        if other_kernels and now.tolerance and limits.is_usual_for_other_kernels(old, new, now.tolerance):
            yield "change", "drift", now.name, f"{text}, which is {new / now.tolerance:.0%} of its tolerance"
        else:
            yield "regression", "drift", now.name, text


def _memory(was: CheckResult, now: CheckResult, limits: Thresholds, other_kernels: bool) -> Iterator[Found]:
    old, new = was.peak_memory_bytes, now.peak_memory_bytes
    if old is not None and new is not None and limits.swelled(old, new):
        effect: Effect = "change" if other_kernels and limits.is_a_workspace(old, new) else "regression"
        yield effect, "memory", now.name, _grew(now, "peak memory", old, new, size_text)


def _time(was: CheckResult, now: CheckResult, limits: Thresholds) -> Iterator[Found]:
    old, new = was.steady_seconds, now.steady_seconds
    if old is not None and new is not None:
        if limits.slowed(old, new, max(was.steady_spread or 0, now.steady_spread or 0)):
            yield "regression", "time", now.name, _grew(now, "time a call", old, new, wording.duration)
    elif now.name not in CHECKS and was.seconds and now.seconds and limits.slowed(was.seconds, now.seconds, 1 / 3):
        text = _grew(now, "time", was.seconds, now.seconds, wording.duration)
        yield "change", "time", now.name, f"{text}, measured only once"  # So its noise is not known.


def _torch_backends(was: CheckResult, now: CheckResult) -> Iterator[Found]:
    """Yields the cases in which another of torch's implementations now does the work."""

    def chosen(check: CheckResult) -> dict[str, object]:
        several = check.facts.get("backends")
        cases = {f"{check.name}, {case},": name for case, name in several.items()} if isinstance(several, dict) else {}
        return {check.name: check.facts.get("backend"), **cases}

    old = chosen(was)
    for case, backend in chosen(now).items():
        if backend and old.get(case) not in (None, backend):
            left_cudnn = timing(now) and old[case] == "cudnn" and now.name.startswith("speed-conv")
            text = f"{case} ran on {old[case]} and now runs on {backend}"
            yield "regression" if left_cudnn else "change", "torch-backend", now.name, text
