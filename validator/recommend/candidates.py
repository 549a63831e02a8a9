"""One stack as a candidate for shipping, with the places where it was measured."""

import re
import statistics
from dataclasses import dataclass, field
from functools import cached_property

from validator import versions
from validator.catalog import architectures, compatibility, toolkits
from validator.recommend.setbacks import Setbacks
from validator.reports import speed
from validator.results import CellResult


@dataclass(frozen=True)
class HostGpu:
    """One GPU model on one host. Host names repeat, as in cloud images, so the driver tells hosts apart too."""

    host: str = field(compare=False)
    arch: str | None
    driver: str | None
    gpu: str | None
    capability: str | None
    identity: str | None
    """The host's name, or None if machines that are alike in the rest stand in for each other, as with shards."""

    def __str__(self) -> str:
        return f"{self.host} ({self.gpu or 'no GPU'}" + (f", driver {self.driver})" if self.driver else ")")


Trial = tuple[HostGpu, CellResult]


@dataclass(frozen=True)
class Candidate:
    """One stack, with every measurement of it."""

    cell: CellResult
    trials: list[Trial]

    @property
    def verdict(self) -> str:
        return "limited" if any(cell.verdict == "limited" for _, cell in self.trials) else "pass"

    @cached_property
    def setbacks(self) -> Setbacks:
        return Setbacks.of(self.trials)

    @property
    def forward_compat(self) -> bool:
        return any(cell.loaded.forward_compat for _, cell in self.trials)

    @property
    def torch(self) -> str:
        return self.cell.loaded.torch or self.cell.resolved.torch or self.cell.requested.get("torch", "")

    @property
    def cuda(self) -> str:
        return self.cell.requested.get("cuda") or self.cell.loaded.nvrtc or self.cell.loaded.torch_cuda or ""

    @property
    def cudnn(self) -> str:
        return self.cell.loaded.cudnn or self.cell.resolved.cudnn or ""

    @property
    def own_cudnn(self) -> bool:
        asked = self.cell.requested.get("cudnn", "bundled")
        return asked == "bundled" or (
            asked != "image" and self.cell.resolved.cudnn_pinned == (self.cell.resolved.cudnn or "")
        )

    @property
    def size(self) -> int | None:
        """The base image and the wheels."""
        resolved = self.cell.resolved
        wheels = sum(pin.size or 0 for pin in resolved.lock) or resolved.download_bytes or 0
        return (resolved.image_bytes or 0) + wheels or None

    @cached_property
    def seconds(self) -> float | None:
        """The overall time of its workloads, in which each host counts once. None unless every host has timed them."""
        by_place: dict[HostGpu, list[float]] = {place: [] for place, _ in self.trials}
        for place, cell in self.trials:
            if seconds := speed.overall_seconds(cell):
                by_place[place].append(seconds)
        if not all(by_place.values()):
            return None
        return statistics.geometric_mean(map(statistics.median, by_place.values()))

    @property
    def oldest_driver(self) -> str | None:
        """The oldest Linux driver on whose own libcuda this stack should do all that it did on every host."""
        build = re.search(r"\+(cu\d{3})", self.torch)
        torch_cuda = self.cell.loaded.torch_cuda or (versions.cuda_of(build[1]) if build else self.cuda)
        with_ptx = not any(cell.features.get("ptx") == "fail" for _, cell in self.trials)
        floors = [compatibility.oldest_driver(self.cuda, with_ptx), compatibility.oldest_driver(torch_cuda)]
        if not floors[0]:
            return None
        built_for = {package.built_for for _, cell in self.trials for package in cell.packages if not package.ignored}
        floors += [compatibility.oldest_driver(f"{versions.trim(cuda, 1)}.0") for cuda in built_for if cuda]
        floors += [toolkits.first_driver(architectures.sm(s.capability)) for s, _ in self.trials if s.capability]
        return versions.newest(floor for floor in floors if floor)
