"""Whether reports cover all that their matrix asks for. `report`, `diff`, `recommend` and `build` all ask here."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from validator import versions
from validator.catalog import gpus
from validator.results import CellResult, Host, Report, Scope, TargetHost
from validator.wording import brief


@dataclass(frozen=True)
class Gap:
    kind: Literal["interrupted", "unconfirmed", "cells", "target"]
    text: str


@dataclass(frozen=True)
class _HostKind:
    """Hosts of one kind can stand in for each other, as the machines that run shards do."""

    gpu: str | None
    capability: str | None
    driver: str | None
    arch: str | None
    has_images: bool

    @classmethod
    def of(cls, cell: CellResult, host: Host | None) -> "_HostKind":
        has_images = cell.backend != "local"
        if not host:
            return cls(cell.gpu, None, None, None, has_images)
        capability = gpu.compute_capability if (gpu := host.gpu_named(cell.gpu)) else None
        return cls(cell.gpu, capability, host.driver, host.arch, has_images)

    def __str__(self) -> str:
        return f"{self.gpu} with driver {versions.trim(self.driver or '', 1) or 'unknown'}" if self.gpu else "no GPU"

    def stands_for(self, target: TargetHost) -> bool:
        wanted, actual = gpus.identify(target.gpu), gpus.identify(self.gpu or "")
        if wanted and not wanted.name:
            same_gpu = wanted.capability == self.capability
        else:
            same_gpu = wanted == actual if wanted else target.gpu.lower() in (self.gpu or "").lower()
        return same_gpu and versions.matches(target.driver, self.driver or "") and target.arch in (None, self.arch)


_Placed = list[tuple[_HostKind, CellResult]]


def gaps(reports: Sequence[Report]) -> list[Gap]:
    """What is missing from these reports, taken together. With no gaps they are complete."""
    placed = [pair for report in reports for pair in _placed(report)]
    targets = targets_of(reports)
    found = [Gap("unconfirmed", reason) for report in reports for reason in report.unconfirmed]
    if any(report.interrupted for report in reports):
        found.append(Gap("interrupted", "the run was interrupted; finish it with --resume"))
    elif stopped := _ids(cell for _, cell in placed if cell.causes and cell.causes[0].id == "interrupted"):
        found.append(Gap("cells", f"the run did not get to {brief(stopped)}; finish it with --resume"))
    names = [name for report in reports for name in report.shards]
    # A shard that is there twice may have been retried. Scopes tell what each kind of host lacks; without them, count.
    if shards := missing_shards([*set(names)] if all(cell.scope for _, cell in placed) else names):
        found.append(Gap("cells", f"there is no report of shard {brief(shards)}"))
    scopes = {scope.id: scope for report in reports for scope in report.scopes}
    by_scope: dict[str | None, _Placed] = defaultdict(list)
    for kind, cell in placed:
        by_scope[cell.scope].append((kind, cell))
    for scope in scopes.values():
        found += _missing_cells(scope, by_scope[scope.id], targets, several_matrices=len(scopes) > 1)
    for target in unmeasured_targets(reports):
        about = f"the target {target.name!r} (GPU {target.gpu}, driver {target.driver})"
        found.append(Gap("target", f"{about} is unmeasured; run the matrix on such a host and add its report"))
    return list(dict.fromkeys(found))


def targets_of(reports: Sequence[Report]) -> list[TargetHost]:
    """Each one once."""
    return list({target.model_dump_json(): target for report in reports for target in report.targets}.values())


def unmeasured_targets(reports: Sequence[Report]) -> list[TargetHost]:
    measured = {kind for report in reports for kind, cell in _placed(report) if cell.was_measured_on_gpu}
    return [target for target in targets_of(reports) if not any(kind.stands_for(target) for kind in measured)]


def _placed(report: Report) -> _Placed:
    hosts = {host.id: host for host in report.hosts}
    return [(_HostKind.of(cell, hosts.get(cell.host or "")), cell) for cell in report.cells]


def _ids(cells: Iterator[CellResult]) -> list[str]:
    return list(dict.fromkeys(cell.id for cell in cells))


def _missing_cells(
    scope: Scope, placed: _Placed, targets: Sequence[TargetHost], several_matrices: bool
) -> Iterator[Gap]:
    def lacking(present: set[str]) -> str:
        return brief([name for name in scope.cells if name not in present])

    if missing := lacking({cell.id for _, cell in placed}):
        why = "; the reports come from different matrices, or from before and after an edit" if several_matrices else ""
        yield Gap("cells", f"there is no result for {missing}{why}")
        return
    # A cell that does not exist for one CPU architecture, or without images, may well exist for another.
    skipped: dict[tuple[str | None, bool], set[str]] = defaultdict(set)
    by_kind: dict[_HostKind, set[str]] = defaultdict(set)
    by_description: dict[tuple[str, str | None, bool], set[str]] = defaultdict(set)
    known = {kind for kind, cell in placed if kind.gpu or cell.verdict != "skip"}  # Skipping looks at no remote GPU.
    for kind, cell in placed:
        if cell.verdict == "skip":
            skipped[kind.arch, kind.has_images].add(cell.id)
        if kind in known:
            by_kind[kind].add(cell.id)
            by_description[str(kind), kind.arch, kind.has_images].add(cell.id)
    # Shards may be dealt out to unlike hosts. But once two kinds share a cell, each is meant to run the whole matrix.
    if sum(map(len, by_description.values())) > len({name for ids in by_description.values() for name in ids}):
        for (description, arch, has_images), ids in by_description.items():
            if missing := lacking(ids | skipped[arch, has_images]):
                setting = f"{arch or 'unknown CPU'}, {'in images' if has_images else 'local backend'}"
                yield Gap("cells", f"on {description} ({setting}), there is no result for {missing}")
    for target in targets:
        kinds = [kind for kind in by_kind if kind.stands_for(target)]
        ran = {name for kind in kinds for name in by_kind[kind] | skipped[kind.arch, kind.has_images]}
        if ran and (missing := lacking(ran)):
            yield Gap("target", f"on the target {target.name!r}, there is no result for {missing}")


def missing_shards(shards: Sequence[str]) -> list[str]:
    """Several kinds of host may each run every shard, so a shard is missing if another is there more often."""
    seen, missing = Counter(shards), []
    for total in sorted({int(found[1]) for name in seen if (found := re.fullmatch(r"\d+/(\d{1,6})", name))}):
        counts = {f"{index}/{total}": seen[f"{index}/{total}"] for index in range(1, total + 1)}
        most = max(counts.values(), default=0)
        missing += [name for name, count in counts.items() if count < most]
    return missing
