"""Joins the reports of several hosts or shards into one. No record is dropped."""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from validator.reports import completeness, logs, stack_differences
from validator.results import CellResult, Host, Report
from validator.wording import brief

_MISMATCH = "not the same stack as on "


@dataclass(frozen=True)
class Merged:
    report: Report
    logs: logs.Logs


def merge(sources: Sequence[tuple[Report, Path | None]]) -> Merged:
    """Each source is a report and the folder that its logs are relative to."""
    reports = [report for report, _ in sources]
    if len(sources) == 1:
        if any(note.startswith(_MISMATCH) for cell in reports[0].cells for note in cell.notes):
            _flag_mismatches(reports[0])  # A merge by an earlier release has the notes alone.
        return Merged(reports[0], logs.locate(*sources[0]))
    merged = Report(
        started=min((report.started for report in reports if report.started), default=None),
        interrupted=any(report.interrupted for report in reports),
        command=reports[0].command if all(report.command == reports[0].command for report in reports) else [],
        settings={k: v for k, v in reports[0].settings.items() if all(r.settings.get(k) == v for r in reports)},
        targets=completeness.targets_of(reports),
        scopes=list({scope.id: scope for report in reports for scope in report.scopes}.values()),
    )
    files: dict[str, Path] = {}
    hosts, seen = _Hosts(), set()
    for number, (report, folder) in enumerate(sources, 1):
        if (content := hashlib.sha256(report.to_json().encode(errors="replace")).digest()) in seen:
            continue
        seen.add(content)
        merged.unconfirmed += report.unconfirmed
        merged.shards += report.shards
        merged.audits += report.audits
        merged.regressions += report.regressions
        merged.uncompared += report.uncompared
        located, names = logs.locate(report, folder), hosts.adopt(report)
        for original in report.cells:
            cell = original.model_copy(update={"host": names.get(original.host or ""), "log": None})
            if original.log in located:
                cell.log = f"logs/{number}/" + re.sub(r"[^\w.+-]", "_", str(original.log).removeprefix("logs/"))
                files[cell.log] = located[str(original.log)]
            if report.command and not merged.command and not cell.command:
                cell = cell.model_copy(update={"command": report.command})
            merged.cells.append(cell)
    merged.hosts = list(hosts.by_id.values())
    _flag_mismatches(merged)
    return Merged(merged, files)


def mismatched(report: Report) -> list[str]:
    """The ids that stand for different images or wheels on different hosts."""
    return list(dict.fromkeys(c.id for c in report.cells if c.differs_from))


class _Hosts:
    """Two hosts become one only if they are alike in all and ran different cells, as shards do."""

    def __init__(self) -> None:
        self.by_id: dict[str, Host] = {}
        self._ran: dict[str, set[tuple[str, str | None]]] = defaultdict(set)

    def adopt(self, report: Report) -> dict[str, str]:
        """The id that each of the report's hosts has in the merge."""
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
    archs = {host.id: host.arch for host in report.hosts}
    groups: dict[str, dict[Hashable, list[CellResult]]] = defaultdict(lambda: defaultdict(list))
    for cell in report.cells:
        cell.notes, cell.differs_from = [note for note in cell.notes if not note.startswith(_MISMATCH)], None
        groups[cell.id][archs.get(cell.host or ""), stack_differences.identity(cell)].append(cell)
    for stacks in groups.values():
        for alike in stacks.values():
            for other in (others[0] for others in stacks.values()):
                same_arch = archs.get(alike[0].host or "") == archs.get(other.host or "")
                if found := stack_differences.differences(other, alike[0], same_arch):
                    for cell in alike:
                        cell.differs_from = other.host or "an unnamed host"
                        cell.notes.append(f"{_MISMATCH}{other.host} (there -> here): {brief(found)}")
                    break
