"""Adds to a plan for several hosts what only the hosts together can tell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

from validator.catalog import compatibility, gpus, toolkits, wheels
from validator.judging.causes import fitting_torch
from validator.judging.facts import Facts
from validator.model import CellResult, Finding, Gpu, Host, Report, Verdict
from validator.reports import axes, fleet
from validator.util import versions
from validator.util.wording import listed

FOR_THE_DRIVER = {
    "driver-too-old",
    "ptx-unsupported-toolchain",
    "image-requires-newer-driver",
    "forward-compat-unsupported-gpu",
    "triton-ptxas-newer-than-driver",
}
"""The causes whose fixes offer the newest CUDA that the host's driver implements."""
FOR_THE_GPU = {"nvrtc-arch-unsupported", "triton-ptxas-too-old", "cudnn-no-execution-plan", "cudnn-arch-dropped"}
"""Those whose fixes offer a CUDA that knows the host's GPU."""
FOR_CUDNN = {"cudnn-version-incompatible", "cudnn-wrong-results", "cudnn-performance-regression"}
"""Those whose fixes may offer a later cuDNN."""
_CUDNN_THAT_DROPS_GPUS = "9.11"


class SideEffects:
    """The harm that the fix for one host would do to the others."""

    def __init__(self, places: Mapping[str, Facts]) -> None:
        """Takes the facts of each host, by the name that a report gives it."""
        self._places = places
        self._warned: dict[tuple[str, str, str, str], Finding] = {}

    def warned(self, finding: Finding, host: str) -> Finding:
        """Returns the finding, with a fix that names the other hosts that it would harm."""
        key = (host, finding.id, finding.summary, finding.fix)
        if key not in self._warned:
            others = {name: place for name, place in self._places.items() if name != host}
            harms = "; ".join(_harms(finding, self._places[host], others))
            self._warned[key] = finding.model_copy(update={"fix": f"{finding.fix}. But {harms}"}) if harms else finding
        return self._warned[key]


def _harms(finding: Finding, place: Facts, others: Mapping[str, Facts]) -> Iterator[str]:
    """Yields each way in which the finding's fix would harm the other hosts."""
    if finding.id in FOR_THE_DRIVER and place.driver_cuda:
        served = [cuda for cuda in toolkits.known() if not place.cuda_driver.is_older_than(cuda)]
        yield from _unsupported(served[-1] if served else toolkits.known()[0], others)
    elif finding.id in FOR_THE_GPU:
        knowing = [cuda for cuda in toolkits.known() if not compatibility.toolkit_lacks_gpu(cuda, place.capability)]
        if knowing and toolkits.last_branch(place.sm):  # A retired GPU needs an older CUDA, and a new one a newer.
            yield from _unsupported(knowing[-1], others)
        elif knowing:
            yield from _unsupported(knowing[0], others)
            yield from _past_drivers(knowing[0], others)
    elif finding.id == "arch-not-in-wheel":
        torch = fitting_torch(place)
        if torch and torch in finding.fix:
            yield from _other_torch(torch, str(place.arch), others)
    elif finding.id in FOR_CUDNN and "use cuDNN" in finding.fix:
        support = partial(compatibility.cudnn_support, _CUDNN_THAT_DROPS_GPUS)
        if dropped := [name for name, gpu in _gpus(others) if support(gpu) == "gpu-too-old"]:
            yield f"cuDNN {_CUDNN_THAT_DROPS_GPUS} and later do not run on {listed(dropped)}"


def _gpus(places: Mapping[str, Facts]) -> list[tuple[str, str]]:
    return [(name, place.capability) for name, place in places.items() if place.capability]


def _other_torch(torch: str, arch: str, others: Mapping[str, Facts]) -> Iterator[str]:
    if not (wheel := wheels.pypi_torch(torch.partition("+")[0], arch)):
        return
    cuda = versions.cuda_of(wheel.build)
    if lacking := [name for name, gpu in _gpus(others) if compatibility.code_for(wheel.archs, gpu, cuda) != "cubin"]:
        yield f"torch {torch} has no kernels for {listed(lacking)}"
    if too_old := [name for name, other in others.items() if other.cuda_driver.is_too_old_for(cuda)]:
        yield f"torch {torch} does not start on the {_drivers(too_old)}"


def _unsupported(cuda: str, others: Mapping[str, Facts]) -> Iterator[str]:
    if lacking := [name for name, other in others.items() if compatibility.toolkit_lacks_gpu(cuda, other.capability)]:
        yield f"CUDA {cuda} would break {listed(lacking)}, whose {'GPUs' if lacking[1:] else 'GPU'} it does not support"


def _past_drivers(cuda: str, others: Mapping[str, Facts]) -> Iterator[str]:
    too_old = [name for name, other in others.items() if other.cuda_driver.is_too_old_for(cuda)]
    older = [name for name, other in others.items() if other.cuda_driver.is_older_than(cuda) and name not in too_old]
    if too_old:
        yield f"CUDA {cuda} does not start on the {_drivers(too_old)}"
    if older:
        yield f"CUDA {cuda} is newer than the {_drivers(older)}, which can limit or break it there"


def _drivers(hosts: Sequence[str]) -> str:
    return f"{'drivers' if hosts[1:] else 'driver'} of {listed(hosts)}"


Predict = Callable[[str, Host, Gpu | None], Verdict | None]
"""The verdict of the cell with this id on a host that is not in the plan."""


def add_answer(report: Report, predict: Predict) -> None:
    """Adds the answer for the whole fleet to a report with several hosts, and warns of fixes that harm others."""
    parts, hosts = axes.by_host(axes.placed(report)), {host.id: host for host in report.hosts}
    if len(parts) < 2:
        return

    def where(record: CellResult) -> tuple[Host, Gpu | None]:
        host = hosts[str(record.host)]
        return host, host.gpu_named(record.gpu)

    def newer_drivers(record: CellResult) -> list[str]:
        host, gpu = where(record)
        return newer_drivers_for(host.driver, gpu.compute_capability if gpu else None)

    def verdict_on(record: CellResult, driver: str) -> Verdict | None:
        host, gpu = where(record)
        upgraded = host.model_copy(update={"driver": driver, "driver_cuda": toolkits.driver_cuda(driver)})
        return predict(record.id, upgraded, gpu)

    effects = SideEffects({label: Facts.of(*where(places[0].cell)) for label, places in parts.items()})
    for label, places in parts.items():
        for place in places:
            place.cell.causes = [effects.warned(cause, label) for cause in place.cell.causes]
    report.fleet = fleet.answer(report, newer_drivers, verdict_on)


@cache
def newer_drivers_for(driver: str | None, capability: str | None) -> list[str]:
    """Returns the newer driver branches that support this GPU.

    A full version is given only for a move within the host's own branch.
    """
    if not driver or (capability and gpus.is_jetson(capability)):  # A Jetson's driver comes with JetPack.
        return []
    current = versions.parts(driver)
    last = toolkits.last_branch(gpus.sm(capability)) if capability else None
    firsts = [toolkit.driver for toolkit in map(toolkits.toolkit, toolkits.known()) if toolkit]
    newer = [first for first in firsts if versions.parts(first)[: len(current)] > current]
    supported = [first for first in newer if not last or versions.parts(first)[0] <= last]
    return [first if versions.parts(first)[0] == current[0] else versions.trim(first, 1) for first in supported]
