"""When a difference in error, time or memory is more than noise."""

import math
from dataclasses import dataclass

from validator.errors import UsageError

ERROR_NOISE = 8 * 2.0**-24
"""Eight float32 roundoffs: the order of an atomic sum alone can move a result so far."""
SPREADS = 3
# Another cuDNN, torch or GPU picks other kernels, whose healthy errors differ severalfold and stay below a quarter of
# the tolerance. cuBLAS and cuBLASLt may each take a workspace of 32 MiB, however small the matrices are.
OTHER_KERNELS_DRIFT = 5
HEALTHY_SHARE_OF_TOLERANCE = 0.25
OTHER_KERNELS_MEMORY_NOISE = 10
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

    def is_usual_for_other_kernels(self, old: float, new: float, tolerance: float) -> bool:
        """Tells whether an error that has drifted is still what one expects of other, healthy kernels."""
        is_healthy = new <= tolerance * HEALTHY_SHARE_OF_TOLERANCE
        return is_healthy and new <= old * self.max_drift * OTHER_KERNELS_DRIFT

    def is_a_workspace(self, old: float, new: float) -> bool:
        """Tells whether memory has grown by no more than other kernels may take as their workspace."""
        return new - old <= self.memory_noise_mb * 1e6 * OTHER_KERNELS_MEMORY_NOISE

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
