"""What changed between two audits: a GPU that was lost, a driver that was raised, a fault that is new."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from posixpath import basename

from validator.binaries.names import is_nvidias
from validator.model import AUDIT_SUITE, Audit, CellResult, GpuPart, Reach, Report, standing
from validator.reports.changes import Effect, Found, library_of
from validator.reports.wording import CODE, generation
from validator.util import versions
from validator.util.groups import grouped, paired
from validator.util.wording import brief, listed

_CODE_RANKS = {"none": 0, "run-time": 1, "ptx": 2, "native": 3}


def is_audit(report: Report) -> bool:
    return bool(report.audits) and all(cell.suite == AUDIT_SUITE for cell in report.cells)


def _without_version(audit: Audit) -> Hashable:
    """Returns what identifies the audited thing from one version to the next.

    A wheel keeps its name and Python tags, and an image, a file or a folder the last part of its name.
    """
    name = re.split(r"[/\\]", audit.target.rstrip("/\\"))[-1]
    if audit.kind == "wheel":
        parts = name.split("-")
        return parts[0].lower(), *parts[-3:-1]
    return re.split("[:@]", name)[0] if audit.kind == "image" else name


def _build(audit: Audit) -> list[str]:
    """Returns what names its CUDA or its torch, such as the `cu128` in a wheel's version, a tag or a folder."""
    return re.findall(r"(?:cu|cuda|torch)\d[\d.]*\d", audit.target)


# From the closest likeness to the loosest.
_LIKENESSES: tuple[Callable[[Audit], Hashable], ...] = (
    lambda audit: (audit.target, audit.arch),
    lambda audit: (audit.kind, _without_version(audit), *_build(audit), audit.arch),
    lambda audit: (audit.kind, _without_version(audit), audit.arch),
)


def pair(old: Report, new: Report) -> tuple[list[tuple[Audit, Audit]], list[Audit], list[Audit]]:
    """Returns the pairs of an old and a new audit of one thing, the audits that are missing, and the added ones.

    Two audits of one thing each are compared whatever their names.
    """
    if len(old.audits) == len(new.audits) == 1:
        return [(old.audits[0], new.audits[0])], [], []
    pairs, unpaired, added = paired(old.audits, new.audits, _LIKENESSES)
    # One wheel for the stable ABI may take the place of those for each Python.
    stable = {_wheel(audit): audit for audit in new.audits if audit.kind == "wheel" and "-abi3-" in audit.target}
    missing = []
    for audit in unpaired:
        if audit.kind == "wheel" and (successor := stable.get(_wheel(audit))):
            pairs.append((audit, successor))
            added = [other for other in added if other is not successor]
        elif not audit.skipped:
            missing.append(audit)
    return pairs, missing, added


def _wheel(audit: Audit) -> Hashable:
    """Returns what the wheels of one build have in common, whichever Python they are for."""
    return re.split(r"[/\\]", audit.target)[-1].partition("-")[0].lower(), *_build(audit), audit.arch


def of_pair(old: Audit, new: Audit) -> Iterator[Found]:
    """Yields all that differs between an old and a new audit of one thing."""
    if old.skipped and new.skipped:
        return
    yield from _faults(old, new)
    yield from _lost_code(old, new)
    if new.unjudged and new.generations:
        yield "unknown", "gpu", None, new.unjudged[0]
    if old.arch and new.arch and old.arch != new.arch:
        yield "regression", "cpu", None, f"it was built for {old.arch}, and now is for {new.arch}"
    elif old.generations and new.generations:
        yield from _generations(old, new)
    elif not (new.broken or old.broken):
        yield "unknown", "gpu", None, "the files of one of them were not read, so its GPUs are not known"
    if needs := [name for name in new.needs if name not in old.needs]:
        yield "change", "needs", None, f"it now needs {brief(needs)} from its surroundings"
    names = (name for name in old.packages | new.packages if old.packages.get(name) != new.packages.get(name))
    if pins := [f"{name} {old.packages.get(name, 'none')} -> {new.packages.get(name, 'none')}" for name in names]:
        yield "change", "pins", None, ", ".join(pins)


def of_added(report: Report, added: Audit) -> Found:
    """Returns the change for something that is audited for the first time, which is a regression if it is faulty."""
    on_hosts = [cause for cell in _by_host(report, added).values() if cell.verdict == "fail" for cause in cell.causes]
    if causes := [*added.causes, *on_hosts]:
        return "regression", "added", None, f"added, with {causes[0].id}: {causes[0].summary}"
    if added.unjudged:
        return "unknown", "added", None, f"added, but {added.unjudged[0]}"
    return "change", "added", None, "added"


def _lost_code(old: Audit, new: Audit) -> Iterator[Found]:
    """Finds the packages and files that were removed, or built again without CUDA.

    The rest of an image may still serve every GPU, so no generation would show it.
    """
    if new.parts is None or new.skipped or (new.unjudged and not new.generations):
        return
    after = _by_owner(new.parts)
    if old.parts is None:  # Release 0.1 recorded only which packages had GPU binaries.
        still_there = set(map(library_of, new.packages))
        names = [name for name in old.packages if not is_nvidias("", name) and library_of(name) not in still_there]
        yield from (("regression", "lost-code", None, f"{name} has no GPU code any more") for name in names)
        return
    for owner, parts in _by_owner(old.parts).items():
        left, package = after.get(owner, []), parts[0].package
        # Another release of someone else's package may well join or split its libraries.
        is_other_release = old.kind != "wheel" and old.packages.get(package or "") != new.packages.get(package or "")
        before_counts, after_counts = (_counts(each, is_other_release) for each in (parts, left))
        if any(now < before for before, now in zip(before_counts, after_counts, strict=True)):
            kept = {(_file_name(part), part.has_device_code) for part in left}
            lost = [basename(part.path) for part in parts if (_file_name(part), part.has_device_code) not in kept]
            what = f"{brief(lost)} of {package}" if package else brief(lost)
            yield "regression", "lost-code", None, f"gone, or built without its GPU code: {what}"
        elif not is_other_release:
            yield from _built_with_less(parts, left, new.cpu_parts)


def _built_with_less(before: Sequence[GpuPart], after: Sequence[GpuPart], cpu_parts: Sequence[str]) -> Iterator[Found]:
    """Compares the files that have kept their names, because a new file can hide a loss in the counts."""
    on_cpu = {name.partition(".")[0] for name in cpu_parts}
    for part in before:
        namesakes = [other for other in after if _file_name(other) == _file_name(part)]
        if part.has_native_code and namesakes and not any(other.has_native_code for other in namesakes):
            yield "regression", "lost-code", None, f"built without its native GPU code: {basename(part.path)}"
        elif not namesakes and _file_name(part) in on_cpu:
            yield "regression", "lost-code", None, f"built without its GPU code: {basename(part.path)}"


def _by_owner(parts: Sequence[GpuPart]) -> dict[str | None, list[GpuPart]]:
    """Groups the files by the library that owns them.

    The files that no package owns are kept together, so that renaming one loses nothing.
    """
    return grouped(parts, lambda part: part.package and library_of(part.package))


def _file_name(part: GpuPart) -> str:
    return basename(part.path).partition(".")[0]


def _counts(parts: Sequence[GpuPart], only_whether_any: bool) -> list[int]:
    """Returns how many of the files use CUDA at all, and how many have device code."""
    counts = [len(parts), sum(part.has_device_code for part in parts)]
    return [min(count, 1) for count in counts] if only_whether_any else counts


def _faults(old: Audit, new: Audit) -> Iterator[Found]:
    before, after = ({(cause.id, cause.package): cause for cause in audit.causes} for audit in (old, new))
    if new.broken and not old.broken:
        yield "regression", "broken", None, "it no longer runs anywhere"
    elif old.broken and not new.broken:
        yield "improvement", "broken", None, "it is no longer broken"
    for key, cause in after.items():
        if key not in before:
            yield "regression", "cause", None, f"{cause.id}: {cause.summary}"
    for key, cause in before.items():
        if key not in after and not new.broken:
            yield "improvement", "cause", None, f"{cause.id} is gone"


def _generations(old: Audit, new: Audit) -> Iterator[Found]:
    """Yields the changes for each GPU generation. A change that several generations share is said once."""
    before = {reach.compute_capability: reach for reach in old.generations}
    shared: dict[tuple[Effect, str, str], list[str]] = {}
    for reach in new.generations:
        if reach.compute_capability not in before:
            continue
        for change in _reach(before[reach.compute_capability], reach):
            shared.setdefault(change, []).append(f"{generation(reach)} ({reach.examples})")
    for (effect, kind, text), gpus in shared.items():
        yield effect, kind, None, f"{text}: {listed(gpus)}"


def _reach(old: Reach, new: Reach) -> Iterator[tuple[Effect, str, str]]:
    """Yields the changes in what one GPU generation is offered."""
    served_before, served_now = (reach.code != "none" and bool(reach.oldest_driver) for reach in (old, new))
    if served_before and not served_now:
        yield "regression", "lost-gpu", f"no longer runs{_because(new.code_set_by or new.driver_set_by)}"
    elif served_now and not served_before:
        yield "improvement", "new-gpu", "now runs"
    if not (served_before and served_now):
        return
    if old.code != new.code:
        effect: Effect = "regression" if _CODE_RANKS[new.code] < _CODE_RANKS[old.code] else "improvement"
        yield effect, "code", f"{CODE[old.code]} -> {CODE[new.code]}{_because(new.code_set_by)}"
    yield from _driver("oldest driver", old.oldest_driver, new.oldest_driver, new.driver_set_by)
    if (old.oldest_driver_for_all, new.oldest_driver_for_all) != (old.oldest_driver, new.oldest_driver):
        by = new.driver_for_all_set_by or new.driver_set_by
        yield from _driver("oldest driver for all its code", old.oldest_driver_for_all, new.oldest_driver_for_all, by)
    # A part is named with its version, which is no change in itself.
    known = {re.sub(r"\d[\w.+]*", "", part) for part in old.parts_without_code}
    if parts := [part for part in new.parts_without_code if re.sub(r"\d[\w.+]*", "", part) not in known]:
        yield "regression", "lost-part", f"no code any more in {brief(parts)}"


def _driver(what: str, old: str | None, new: str | None, set_by: list[str]) -> Iterator[tuple[Effect, str, str]]:
    """Yields the change in the oldest driver that will do, if there is one. None stands for no driver at all."""
    if old == new:
        return
    text = f"{what} {old or 'none'} -> {new or 'none'}"
    if old and (not new or versions.parts(new) > versions.parts(old)):
        yield "regression", "driver", f"{text}{_because(set_by)}"
    else:
        yield "improvement", "driver", text


def _because(culprits: list[str]) -> str:
    return f", because of {brief(culprits)}" if culprits else ""


def on_hosts(old_report: Report, old: Audit, new_report: Report, new: Audit) -> Iterator[Found]:
    """Yields the verdicts that changed on the hosts that both audits name.

    A host can fail although its GPU is supported, as when the image declares that it needs a newer driver.
    """
    before, after = _by_host(old_report, old), _by_host(new_report, new)
    for host, cell in after.items():
        was = before.get(host)
        if was and was.verdict != cell.verdict:
            effect: Effect = "regression" if standing(cell.verdict) < standing(was.verdict) else "improvement"
            cause = "".join(f" [{cause.id}]" for cause in cell.causes[:1])
            yield effect, "verdict", None, f"on {host}: {was.verdict} -> {cell.verdict}{cause}"


def _by_host(report: Report, audit: Audit) -> dict[str | None, CellResult]:
    """Returns the audit's record on each host.

    An image for several CPUs has an audit for each, and each answers for the hosts with that CPU.
    """
    archs = {host.id: host.arch for host in report.hosts}
    own = (cell for cell in report.cells if cell.id == audit.target and cell.verdict != "skip")
    return {cell.host: cell for cell in own if audit.arch in (None, archs.get(cell.host or ""))}
