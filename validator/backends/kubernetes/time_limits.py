"""How long each kind of wait on a cluster may last."""

from dataclasses import dataclass

from validator.backends.fleets import longest_wait


@dataclass(frozen=True)
class TimeLimits:
    """The limits on each kind of wait, in seconds."""

    queue: float = 600
    """For a node, or for room in a quota."""
    queue_again: float = 10
    """The same, for a class whose last Job waited in vain."""
    retry: float = 60
    """For a fault that may pass by itself: a registry's, a pod network's, or the API server's silence."""
    start: float = 1800
    """From getting a node to running, which is mostly the image's pull."""

    @classmethod
    def from_environment(cls) -> "TimeLimits":
        wait = longest_wait()
        if not wait:
            return cls()
        return cls(wait, min(wait, cls.queue_again), min(wait, cls.retry), max(wait, cls.start))
