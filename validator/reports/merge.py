"""Joins the reports of several hosts or shards into one. No record is dropped."""

import hashlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from validator.model import CellResult, Host, Pin, Report
from validator.reports import files, gates
from validator.util.wording import brief


def differences(old: CellResult, new: CellResult, same_arch: bool = True) -> list[str]:
    """Returns how two records differ in what both resolved. Between CPU architectures, only versions compare."""
    before, after, found = old.resolved, new.resolved, []
    if before.image and after.image and before.image != after.image and before.digest != after.digest:
        found.append(f"image {before.image} -> {after.image}")
    elif same_arch and before.digest and after.digest and before.digest != after.digest:
        found.append(f"image digest {before.digest[:19]} -> {after.digest[:19]}")
    found += _pins(before.lock, after.lock, same_arch)
    if old.backend == new.backend:  # The local backend adds the toolkit's wheels to this lock.
        found += _pins(before.kernel_lock, after.kernel_lock, same_arch)
    if not (before.lock and after.lock):
        for name in ("torch", "cudnn"):
            was, now = getattr(old.loaded, name), getattr(new.loaded, name)
            if was and now and was != now:
                found.append(f"{name} {was} -> {now}")
        earlier = {package.name: package.version for package in old.packages}
        changed = (package for package in new.packages if earlier.get(package.name, package.version) != package.version)
        found += [f"{package.name} {earlier[package.name]} -> {package.version}" for package in changed]
    return list(dict.fromkeys(found))


def identity(cell: CellResult) -> Hashable:
    """Returns all that `differences` looks at. Records with one identity compare alike with any other record."""
    resolved = cell.resolved
    locks = (
        frozenset((pin.name, pin.version, pin.sha256) for pin in pins) for pins in (resolved.lock, resolved.kernel_lock)
    )
    packages = tuple((package.name, package.version) for package in cell.packages)
    return resolved.image, resolved.digest, cell.backend, cell.loaded.torch, cell.loaded.cudnn, packages, *locks


def _pins(old: list[Pin], new: list[Pin], same_arch: bool) -> list[str]:
    if not (old and new):
        return []
    before, after = ({canonicalize_name(pin.name): pin for pin in lock} for lock in (old, new))
    found = []
    for name in sorted(before.keys() | after.keys(), key=lambda name: (name != "torch", "cudnn" not in name, name)):
        was, now = before.get(name), after.get(name)
        if was and now and was.version != now.version:
            found.append(f"{name} {was.version} -> {now.version}")
        elif not same_arch:
            continue
        elif not (was and now):
            found.append(f"{name} {(before | after)[name].version} {'removed' if was else 'added'}")
        elif was.sha256 and now.sha256 and was.sha256 != now.sha256:
            found.append(f"{name} {was.version} hash {was.sha256[:8]} -> {now.sha256[:8]}")
    return found


@dataclass(frozen=True)
class Merged:
    report: Report
    logs: files.Logs


def merge(sources: Sequence[tuple[Report, Path | None]]) -> Merged:
    """Joins the sources into one report. Each is a report and the folder that its logs are relative to."""
    reports = [report for report, _ in sources]
    if len(sources) == 1:
        _flag_mismatches(reports[0])  # A merge by an earlier release does not have `differs_from`.
        return Merged(reports[0], files.logs_of(*sources[0]))
    merged = Report(
        started=min((report.started for report in reports if report.started), default=None),
        interrupted=any(report.interrupted for report in reports),
        command=reports[0].command if all(report.command == reports[0].command for report in reports) else [],
        settings={k: v for k, v in reports[0].settings.items() if all(r.settings.get(k) == v for r in reports)},
        targets=gates.targets_of(reports),
        scopes=list({scope.id: scope for report in reports for scope in report.scopes}.values()),
    )
    log_files: dict[str, Path] = {}
    hosts, seen = _Hosts(), set()
    for number, (report, folder) in enumerate(sources, 1):
        content = hashlib.sha256(report.to_json().encode(errors="replace")).digest()
        if content in seen:
            continue
        seen.add(content)
        merged.unconfirmed += report.unconfirmed
        merged.shards += report.shards
        merged.audits += report.audits
        merged.regressions += report.regressions
        merged.regressed += report.regressed
        merged.uncompared += report.uncompared
        located, names = files.logs_of(report, folder), hosts.adopt(report)
        for original in report.cells:
            cell = original.model_copy(update={"host": names.get(original.host or ""), "log": None})
            if original.log in located:
                cell.log = f"logs/{number}/" + re.sub(r"[^\w.+-]", "_", str(original.log).removeprefix("logs/"))
                log_files[cell.log] = located[str(original.log)]
            if report.command and not merged.command and not cell.command:
                cell = cell.model_copy(update={"command": report.command})
            merged.cells.append(cell)
    merged.hosts = list(hosts.by_id.values())
    _flag_mismatches(merged)
    return Merged(merged, log_files)


def mismatched(report: Report) -> list[str]:
    """Returns the ids that stand for different images or wheels on different hosts."""
    return list(dict.fromkeys(c.id for c in report.cells if c.differs_from))


class _Hosts:
    """The hosts of a merged report.

    Two hosts become one only if they are alike in all and ran different cells, as shards do.
    """

    def __init__(self) -> None:
        self.by_id: dict[str, Host] = {}
        self._ran: dict[str, set[tuple[str, str | None]]] = defaultdict(set)

    def adopt(self, report: Report) -> dict[str, str]:
        """Adds the report's hosts, and returns the id that each has in the merge."""
        ran: dict[str, set[tuple[str, str | None]]] = defaultdict(set)
        for cell in report.cells:
            if cell.host:
                ran[cell.host].add((cell.id, cell.gpu))
        hosts = {name: Host(id=name, arch="unknown") for name in ran} | {host.id: host for host in report.hosts}
        return {name: self._place(host, ran[name], reserved=hosts) for name, host in hosts.items()}

    def _place(self, host: Host, ran: set[tuple[str, str | None]], reserved: Container[str]) -> str:
        for number in itertools.count(1):
            name = host.id if number == 1 else f"{host.id}#{number}"
            if name not in self.by_id and (number == 1 or name not in reserved):
                self.by_id[name] = host.model_copy(update={"id": name})
                break
            if self._ran[name].isdisjoint(ran) and self.by_id.get(name) == host.model_copy(update={"id": name}):
                break
        self._ran[name] |= ran
        return name


def _flag_mismatches(report: Report) -> None:
    """Marks the records whose id stands for another stack on another host, unless an earlier merge has done so."""
    archs, counts = {host.id: host.arch for host in report.hosts}, Counter(cell.id for cell in report.cells)
    groups: dict[str, dict[Hashable, list[CellResult]]] = defaultdict(lambda: defaultdict(list))
    for cell in report.cells:
        if counts[cell.id] > 1 and not cell.predicted:
            groups[cell.id][archs.get(cell.host or ""), identity(cell)].append(cell)
    for stacks in groups.values():
        for alike, (other, *_) in itertools.permutations(stacks.values(), 2):
            unmarked = [cell for cell in alike if not cell.differs_from]
            same_arch = archs.get(alike[0].host or "") == archs.get(other.host or "")
            if unmarked and (found := differences(other, alike[0], same_arch)):
                note = f"not the same stack as on {other.host} (there -> here): {brief(found)}"
                for cell in unmarked:
                    cell.differs_from = other.host or "an unnamed host"
                    cell.notes = list(dict.fromkeys([*cell.notes, note]))
