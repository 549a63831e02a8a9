"""Where each record of a report stands: on which host, and at which value of each axis."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from validator.matrix.model import is_package
from validator.model import CellResult, Host, Report
from validator.util import versions
from validator.util.groups import grouped

_TITLES = {"cuda": "CUDA", "cudnn": "cuDNN", "python": "Python", "os": "OS", "dockerfile": "Dockerfile"}


@dataclass(eq=False)
class Placed:
    """A record with its host."""

    cell: CellResult
    host: Host
    label: str
    """The host as people see it: its name, and the GPU model and the backend if it has several."""

    @cached_property
    def axes(self) -> dict[str, str]:
        return self.cell.axes


def placed(report: Report) -> list[Placed]:
    """Returns the report's records with their hosts. A host that the report does not describe has only a name."""
    hosts = {host.id: host for host in report.hosts}
    settings = {(cell.host, cell.gpu, cell.backend) for cell in report.cells}
    gpus_of_host = Counter(host for host, _ in {(host, gpu) for host, gpu, _ in settings})
    backends_of_host = Counter(host for host, _ in {(host, backend) for host, _, backend in settings})
    found = []
    for cell in report.cells:
        name = cell.host or "unknown host"
        if name not in hosts:
            hosts[name] = Host(id=name, arch="")
        words = [name]
        if gpus_of_host[cell.host] > 1:
            words.append(cell.gpu or "no GPU")
        if backends_of_host[cell.host] > 1:
            words.append(cell.backend or "no backend")
        found.append(Placed(cell, hosts[name], ", ".join(words)))
    return found


def by_host(places: Iterable[Placed]) -> dict[str, list[Placed]]:
    """Groups the records by the label of their host."""
    return grouped(places, lambda place: place.label)


def names(places: Sequence[Placed]) -> list[str]:
    """Returns the axes that any of the records has, in the order in which they are shown."""
    found = {axis for place in places for axis in place.axes}
    order = ("dockerfile", "cuda", "cudnn", "torch", *sorted(filter(is_package, found)), "python", "os", "flavor")
    return [axis for axis in (*order, "image") if axis in found]


def values(places: Iterable[Placed], axis: str) -> list[str]:
    """Returns the values that the records have on the axis, the oldest first."""
    return sorted({place.axes[axis] for place in places if axis in place.axes}, key=sort_key)


def sort_key(value: str) -> tuple[bool, tuple[int, ...], str]:
    return value in ("latest", "nightly"), versions.parts(value), value


def title(axis: str) -> str:
    return _TITLES.get(axis, axis)


def loaded(cell: CellResult, axis: str) -> str | None:
    """Returns the version on the axis that was seen in one of the cell's processes."""
    if is_package(axis):
        seen = {package.name: package.version for package in cell.packages if package.verified != "read"}
        return seen.get(axis)
    return {"cudnn": cell.loaded.cudnn, "torch": cell.loaded.torch, "python": cell.loaded.python}.get(axis)


def got(cell: CellResult, axis: str) -> str | None:
    """Returns the version that the cell really had on the axis: the loaded one, or else the resolved one."""
    resolved = cell.resolved
    built_in = {"cuda": resolved.cuda, "cudnn": resolved.cudnn, "torch": resolved.torch, "python": resolved.python}
    return loaded(cell, axis) or built_in.get(axis) or resolved.versions.get(axis)
