"""The hosts that a command answers for: this one, or those that the user describes."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from validator.backends.machine import this_machine
from validator.judging.hosts import described
from validator.matrix import spellings
from validator.matrix.model import Matrix, Target
from validator.model import Host
from validator.util.errors import HostError, UsageError
from validator.util.tasks import Progress


@dataclass(frozen=True)
class HostChoice:
    """The values of `--driver`, `--gpu` and `--arch`."""

    drivers: Sequence[str] = ()
    gpus: Sequence[str] = ()
    arch: str | None = None

    @classmethod
    def of(cls, drivers: Sequence[str] | None, gpus: Sequence[str] | None, arch: str | None) -> "HostChoice":
        """Makes the choice from the values as the user typed them."""
        with spellings.given_as("--driver"):
            numbers = [spellings.driver(text) for text in _values("--driver", drivers)]
        with spellings.given_as("--arch"):
            return cls(numbers, _values("--gpu", gpus), spellings.arch(arch) if arch else None)

    @property
    def describes_a_host(self) -> bool:
        return bool(self.drivers or self.gpus)

    def targets(self) -> list[Target]:
        """Returns the hosts that are described in full, by a driver and a GPU."""
        drivers, gpus = self.drivers, self.gpus
        if len(drivers) != len(gpus) and min(len(drivers), len(gpus)) > 1:
            raise UsageError("give one --driver for each --gpu, or one for all of them")
        pairs = zip(drivers, gpus, strict=True) if len(drivers) == len(gpus) else product(drivers, gpus)
        return [Target(f"{gpu} on {driver}", driver, gpu, self.arch) for driver, gpu in dict.fromkeys(pairs)]

    def hosts(self, progress: Progress, matrix: Matrix | None = None) -> list[Host]:
        """Returns the described hosts. Without any, it returns the matrix's targets, and without those, this host."""
        if matrix and matrix.targets and not self.describes_a_host:
            return for_targets([replace(target, arch=target.arch or self.arch) for target in matrix.targets])
        if targets := self.targets():
            return for_targets(targets)
        if self.gpus:
            return [described(gpu, None, gpu, self.arch) for gpu in dict.fromkeys(self.gpus)]
        here = this_host(progress)
        arch = self.arch or here.arch
        others = [described(f"driver {driver}", driver, None, arch) for driver in dict.fromkeys(self.drivers)]
        return [host.model_copy(update={"gpus": here.gpus, "arch": arch}) for host in others or [here]]


def for_targets(targets: Sequence[Target]) -> list[Host]:
    names = [target.name for target in targets]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"two targets are called {repeated!r}; remove one, or give each a name of its own")
    return [described(target.name, target.driver, target.gpu, target.arch) for target in targets]


def _values(flag: str, given: Sequence[str] | None) -> list[str]:
    """Returns the flag's values, split at commas as they are on the axes."""
    for text in given or ():
        if number := re.fullmatch(r"(\d\d?),(\d)", text.strip()):
            raise UsageError(f"{flag}: {text!r} has a comma; write {number[1]}.{number[2]}")
        if not text.strip(", "):
            raise UsageError(f"{flag} has no value")
    return [word.strip() for text in given or () for word in text.split(",") if word.strip()]


def this_host(progress: Progress) -> Host:
    machine = this_machine()
    if sys.platform == "linux":
        from validator.backends.processes import survey

        try:
            machine = machine.with_survey(survey())
        except HostError as error:
            progress.say(f"warning: {error}")
    if machine.host.gpus:
        return machine.host
    progress.say("No usable GPU was found here. Describe a host as in: --driver 535.104.05 --gpu A100")
    return machine.host if sys.platform == "linux" else machine.host.model_copy(update={"arch": "x86_64"})
