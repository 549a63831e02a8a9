"""Joins the reports of several hosts or shards into one. No record is dropped."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from validator.reports import logs, stack_differences
from validator.results import CellResult, Host, Report

MISMATCH = "not the same stack as on "


@dataclass(frozen=True)
class Merged:
    report: Report
    logs: logs.Logs


def merge(sources: Sequence[tuple[Report, Path | None]]) -> Merged:
    """Each source is a report and the folder that its logs are relative to."""
    reports = [report for report, _ in sources]
    if len(sources) == 1:
        return Merged(reports[0], logs.locate(*sources[0]))
    merged = Report(
        started=min((report.started for report in reports if report.started), default=None),
        interrupted=any(report.interrupted for report in reports),
        command=reports[0].command if all(report.command == reports[0].command for report in reports) else [],
        settings={k: v for k, v in reports[0].settings.items() if all(r.settings.get(k) == v for r in reports)},
        targets=list({target.model_dump_json(): target for r in reports for target in r.targets}.values()),
    )
    files: dict[str, Path] = {}
    for number, (report, folder) in enumerate(sources, 1):
        if report in reports[: number - 1]:
            continue
        merged.shards += report.shards
        merged.regressions += report.regressions
        merged.uncompared += report.uncompared
        located, names = logs.locate(report, folder), _adopt_hosts(merged, report)
        for original in report.cells:
            cell = original.model_copy(update={"host": names.get(original.host or ""), "log": None})
            if original.log in located:
                cell.log = f"logs/{number}/" + re.sub(r"[^\w.+-]", "_", str(original.log).removeprefix("logs/"))
                files[cell.log] = located[str(original.log)]
            if report.command and not merged.command and not cell.command:
                cell = cell.model_copy(update={"command": report.command})
            merged.cells.append(cell)
    _flag_mismatches(merged)
    return Merged(merged, files)


def mismatched(report: Report) -> list[str]:
    """The ids that stand for different images or wheels on different hosts."""
    return list(dict.fromkeys(c.id for c in report.cells if any(note.startswith(MISMATCH) for note in c.notes)))


def _adopt_hosts(merged: Report, report: Report) -> dict[str, str]:
    """Each host's id in the merge. Two hosts are one only if they are alike in all and ran different cells."""
    hosts = {cell.host: Host(id=cell.host, arch="unknown") for cell in report.cells if cell.host}
    hosts |= {host.id: host for host in report.hosts}
    names = {}
    for host in hosts.values():
        ran = {(cell.id, cell.gpu) for cell in report.cells if cell.host == host.id}
        for number in itertools.count(1):
            renamed = host.model_copy(update={"id": host.id if number == 1 else f"{host.id}#{number}"})
            holder = next((known for known in merged.hosts if known.id == renamed.id), None)
            if not holder and (number == 1 or renamed.id not in hosts):
                merged.hosts.append(renamed)
                break
            if holder == renamed and not any(c.host == renamed.id and (c.id, c.gpu) in ran for c in merged.cells):
                break
        names[host.id] = renamed.id
    return names


def _flag_mismatches(report: Report) -> None:
    archs = {host.id: host.arch for host in report.hosts}
    groups: dict[str, list[CellResult]] = {}
    for cell in report.cells:
        cell.notes = [note for note in cell.notes if not note.startswith(MISMATCH)]
        groups.setdefault(cell.id, []).append(cell)
    for cells in groups.values():
        for cell in cells:
            for other in cells:
                same_arch = archs.get(cell.host or "") == archs.get(other.host or "")
                if other is not cell and (found := stack_differences.differences(other, cell, same_arch)):
                    cell.notes.append(f"{MISMATCH}{other.host} (there -> here): {stack_differences.brief(found)}")
                    break
