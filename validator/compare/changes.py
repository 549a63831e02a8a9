"""What differs between two records of a cell, and how much each difference matters."""

from collections.abc import Iterator
from typing import Literal

from validator.compare import findings, packages, speed
from validator.compare.pairing import Placed
from validator.compare.thresholds import Thresholds
from validator.probe.checks import CHECKS
from validator.reports import stack_differences, views
from validator.reports.speed import timing
from validator.results import CellResult, CheckResult, standing
from validator.wording import brief, size_text

Effect = Literal["regression", "unknown", "improvement", "change"]
Found = tuple[Effect, str, str | None, str]
"""The effect, the kind of difference, the check that it concerns, and its wording."""

_RAN = ("pass", "fail")


def is_measured(cell: CellResult) -> bool:
    return cell.was_tried and cell.verdict != "error"


def outcome(cell: CellResult) -> str:
    return views.verdict_text(cell) + (f" [{cell.causes[0].id}]" if cell.causes else "")


def why_untimed(old: CellResult, new: CellResult) -> str | None:
    if not (old.ran_on_gpu and new.ran_on_gpu):
        return None
    if old.gpu != new.gpu:
        return "times and memory were not compared, as the GPU model differs"
    return None if old.exclusive and new.exclusive else "times were not compared, as the GPU was shared; use --jobs 1"


def of_pair(before: Placed, after: Placed, limits: Thresholds) -> Iterator[Found]:
    old, new = before.cell, after.cell
    if is_measured(old) and is_measured(new):
        checks = list(_checks(old, new, limits))
        checks += [(effect, "package", None, text) for effect, text in packages.differences(old, new)]
        checks += [(effect, "finding", name, text) for effect, name, text in findings.differences(old, new)]
        yield from _verdict(old, new, lost_checks=any(kind == "lost-check" for _, kind, _, _ in checks))
        yield from checks
    else:
        yield "unknown", "verdict", None, f"{outcome(old)} -> {outcome(new)}: no measurements to compare"
    for name in ("backend", "suite"):
        if getattr(old, name) != getattr(new, name):
            yield "change", name, None, f"{name} {getattr(old, name)} -> {getattr(new, name)}"
    if pins := stack_differences.differences(old, new, before.host.arch == after.host.arch):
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
                if (earlier := timing(was)) and (later := timing(now)):
                    for effect, text in speed.differences(earlier, later, limits):
                        yield effect, "speed", name, text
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
            yield (
                "regression",
                "lost-test",
                now.name,
                f"{now.name}: these tests {words}: {brief(lost)}",
            )
    gained = [name for name, status in after.items() if status == "pass" and before.get(name) != "pass"]
    if before and gained:
        yield "change", "new-test", now.name, f"{now.name}: these tests newly pass: {brief(gained)}"


def _grew(check: CheckResult, what: str, old: float, new: float, texts: tuple[str, str]) -> str:
    return f"{check.name}: {what} {texts[0]} -> {texts[1]}" + (f" ({new / old:.1f}x)" if old else "")


def _accuracy(was: CheckResult, now: CheckResult, limits: Thresholds, other_kernels: bool) -> Iterator[Found]:
    old, new = was.error, now.error
    if old is not None and new is None:
        yield "regression", "lost-check", now.name, f"{now.name} no longer measures its error"
    elif old is not None and new is not None and limits.drifted(old, new):
        text = _grew(now, "error", old, new, (f"{old:.1e}", f"{new:.1e}"))
        if other_kernels and now.tolerance and limits.is_usual_for_other_kernels(old, new, now.tolerance):
            yield "change", "drift", now.name, f"{text}, which is {new / now.tolerance:.0%} of its tolerance"
        else:
            yield "regression", "drift", now.name, text


def _memory(was: CheckResult, now: CheckResult, limits: Thresholds, other_kernels: bool) -> Iterator[Found]:
    old, new = was.peak_memory_bytes, now.peak_memory_bytes
    if old is not None and new is not None and limits.swelled(old, new):
        effect: Effect = "change" if other_kernels and limits.is_a_workspace(old, new) else "regression"
        yield effect, "memory", now.name, _grew(now, "peak memory", old, new, (size_text(old), size_text(new)))


def _time(was: CheckResult, now: CheckResult, limits: Thresholds) -> Iterator[Found]:
    def text(what: str, old: float, new: float) -> str:
        return _grew(now, what, old, new, (views.duration(old), views.duration(new)))

    if was.steady_seconds is not None and now.steady_seconds is not None:
        if limits.slowed(was.steady_seconds, now.steady_seconds, max(was.steady_spread or 0, now.steady_spread or 0)):
            yield "regression", "time", now.name, text("time a call", was.steady_seconds, now.steady_seconds)
    elif now.name not in CHECKS and was.seconds and now.seconds and limits.slowed(was.seconds, now.seconds, 1 / 3):
        # A user's check runs once, so its noise is not known.
        yield "change", "time", now.name, text("time", was.seconds, now.seconds) + ", measured only once"


def _torch_backends(was: CheckResult, now: CheckResult) -> Iterator[Found]:
    """Which of torch's implementations did the work."""

    def chosen(check: CheckResult) -> dict[str, object]:
        several = check.facts.get("backends")
        cases = {f"{check.name}, {case},": name for case, name in several.items()} if isinstance(several, dict) else {}
        return {check.name: check.facts.get("backend"), **cases}

    old = chosen(was)
    for case, backend in chosen(now).items():
        if backend and old.get(case) not in (None, backend):
            left_cudnn = timing(now) and old[case] == "cudnn" and now.name.startswith("speed-conv")
            yield (
                "regression" if left_cudnn else "change",
                "torch-backend",
                now.name,
                f"{case} ran on {old[case]} and now runs on {backend}",
            )
