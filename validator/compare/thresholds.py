"""When a difference in error, time or memory is more than noise."""

import math
from dataclasses import dataclass

from validator.errors import UsageError

ERROR_NOISE = 8 * 2.0**-24
"""Eight float32 roundoffs: the order of an atomic sum alone can move a result so far."""
SPREADS = 3
# A short call is mostly launch overhead, which moves up to threefold between runs of one cell.
LAUNCH_NOISE_FACTOR = 4
LAUNCH_NOISE_SECONDS = 0.001


@dataclass(frozen=True)
class Thresholds:
    """Each `max_` is the new value over the old. Infinity switches a comparison off."""

    max_drift: float = 2.0
    max_slowdown: float = 2.0
    max_memory: float = 1.5
    time_noise_ms: float = 5.0
    """The most that is put down to launch overhead."""
    memory_noise_mb: float = 8.0
    max_workload_slowdown: float = 1.1
    """For the workloads of --speed, which are long enough to be timed closely."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            flag = f"--{name.replace('_', '-')}"
            if name.startswith("max_") and not value >= 1:
                raise UsageError(f"{flag} is a factor, the new value over the old, so it must be at least 1")
            if not value >= 0:
                raise UsageError(f"{flag} must be at least 0")

    def drifted(self, old: float, new: float) -> bool:
        return math.isnan(new) or _grown(old, new, self.max_drift, ERROR_NOISE)

    def slowed(self, old: float, new: float, spread: float) -> bool:
        launch = min(self.time_noise_ms / 1e3, LAUNCH_NOISE_SECONDS + LAUNCH_NOISE_FACTOR * old)
        return _grown(old, new, self.max_slowdown, max(launch, SPREADS * spread))

    @property
    def workload_factor(self) -> float:
        """`max_slowdown` counts too where it is the stricter, and where it switches all times off."""
        both = (self.max_workload_slowdown, self.max_slowdown)
        return math.inf if math.inf in both else min(both)

    def workload_slowed(self, old: float, new: float, spread: float) -> bool:
        return _grown(old, new, self.workload_factor, SPREADS * spread)

    def swelled(self, old: float, new: float) -> bool:
        return _grown(old, new, self.max_memory, self.memory_noise_mb * 1e6)


def _grown(old: float, new: float, factor: float, noise: float) -> bool:
    return new > old * factor and new - old > noise
