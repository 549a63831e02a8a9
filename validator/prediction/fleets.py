"""Adds to a plan for several hosts what only the hosts together can tell."""

from collections.abc import Callable
from functools import cache

from validator import versions
from validator.catalog import architectures, toolkits
from validator.diagnosis.facts import Facts
from validator.prediction.side_effects import SideEffects
from validator.recommend import fleet
from validator.reports import views
from validator.results import CellResult, Gpu, Host, Report, Verdict

Predict = Callable[[str, Host, Gpu | None], Verdict | None]
"""The verdict of the cell with this id on a host that is not in the plan."""


def add_answer(report: Report, predict: Predict) -> None:
    parts, hosts = views.sections(report), {host.id: host for host in report.hosts}
    if len(parts) < 2:
        return

    def where(record: CellResult) -> tuple[Host, Gpu | None]:
        host = hosts[str(record.host)]
        return host, host.gpu_named(record.gpu)

    def newer_drivers(record: CellResult) -> list[str]:
        host, gpu = where(record)
        return _newer_drivers(host.driver, gpu.compute_capability if gpu else None)

    def verdict_on(record: CellResult, driver: str) -> Verdict | None:
        host, gpu = where(record)
        upgraded = host.model_copy(update={"driver": driver, "driver_cuda": toolkits.driver_cuda(driver)})
        return predict(record.id, upgraded, gpu)

    effects = SideEffects({part.label: Facts.of(*where(part.cells[0])) for part in parts})
    for part in parts:
        for record in part.cells:
            record.causes = [effects.warned(cause, part.label) for cause in record.causes]
    report.fleet = fleet.answer(report, newer_drivers, verdict_on)


@cache
def _newer_drivers(driver: str | None, capability: str | None) -> list[str]:
    """The branches that support this GPU. A whole number is given only for a move within the host's own branch."""
    if not driver or (capability and architectures.is_jetson(capability)):  # A Jetson's driver comes with JetPack.
        return []
    current = versions.parts(driver)
    last = toolkits.last_branch(architectures.sm(capability)) if capability else None
    firsts = [toolkit.driver for cuda in toolkits.known() if (toolkit := toolkits.toolkit(cuda))]
    newer = [first for first in firsts if versions.parts(first)[: len(current)] > current]
    supported = [first for first in newer if not last or versions.parts(first)[0] <= last]
    return [first if versions.parts(first)[0] == current[0] else versions.trim(first, 1) for first in supported]
