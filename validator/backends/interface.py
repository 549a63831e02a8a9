"""What the runner asks of a backend, and what the backends for clusters ask of their cluster."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from validator.backends.bundle import ProbePlan
from validator.backends.machine import Device, Machine
from validator.judging.evidence import Transcript
from validator.model import Pin
from validator.resolving.base_images import WantedBase
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack
from validator.store.client import Environment, Inventory
from validator.store.source_builds import WheelJob
from validator.util.errors import CellProblem, UsageError
from validator.util.tasks import Task

if TYPE_CHECKING:
    from validator.projects.dockerfile_cells import Recipe

TOOLS = "/opt/validator"
"""Where a container has what validator adds to its image."""
STORE, UV, PYTHON = f"{TOOLS}/store", f"{TOOLS}/uv", f"{TOOLS}/python"
WAIT_VARIABLE = "VALIDATOR_CLUSTER_WAIT"
_NCCL_GPUS = 2


@dataclass(frozen=True)
class BackendOptions:
    """The user's choices that affect a backend."""

    gpus: str | None = None
    allow_no_gpu: bool = False
    route: str | None = None
    pull: bool = False
    python: str | None = None
    """The interpreter whose environment the local backend tests as it is."""


@dataclass(frozen=True)
class Base:
    """What a cell runs on: an image, or a Python of this machine."""

    handle: str
    """The image's id, or the interpreter's path."""
    platform: Platform | None = None
    """None for an existing image or environment, into which nothing is installed."""
    python: str | None = None
    """No command, but the key by which the store tells environments apart: the Python's path and minor version."""
    interpreter: str = PYTHON
    """The command that starts that Python."""
    image: str | None = None
    digest: str | None = None
    pinned: str | None = None
    """A reference to exactly this image."""
    size: int | None = None
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    loader_env: Mapping[str, str] = field(default_factory=dict)
    """The cell's own LD_ variables. They decide whether the driver is found, so the proof of the GPU needs them too."""


class Backend(ABC):
    """A place where cells are provisioned and probed."""

    name: str
    machine: Machine
    """All that is known of the host so far."""
    has_images = True
    schedules_probes = False
    """Whether it decides when and on which GPU a probe runs, as a cluster does. Otherwise the runner decides."""
    store_path = STORE
    """Where the probe sees the store."""

    def open(self) -> Machine:
        """Gets the backend ready, quickly and with no download, and returns the machine.

        Raises HostError if no cell could run.
        """
        return self.machine

    def prove_gpus(self, base: Base, task: Task) -> Machine:
        """Proves that cells can reach the GPUs, and returns the machine as they will see it. The work is done once."""
        return self.machine

    @abstractmethod
    def expected_platform(self, stack: Stack) -> Platform:
        """Returns a guess at the stack's platform that costs nothing, for announcing the downloads."""

    @abstractmethod
    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        """Returns what the store holds, and marks the wanted wheels as used, for `clean`."""

    @abstractmethod
    def base(self, stack: Stack, task: Task) -> Base:
        """Returns the base of a cell that validator builds. It has a Python, for which the wheels are installed."""

    @abstractmethod
    def existing(self, image: str | None, task: Task) -> Base:
        """Returns an image to test as it is, or the current Python environment if `image` is None."""

    def find_base(self, wanted: WantedBase, task: Task) -> str:
        """Returns the name of an image that a Dockerfile can stand on."""
        raise self._builds_no_images()

    def from_dockerfile(self, recipe: "Recipe", task: Task) -> Base:
        """Builds the user's Dockerfile. The result is then tested as an existing image."""
        raise self._builds_no_images()

    def _builds_no_images(self) -> CellProblem:
        summary = f"this cell is built from a Dockerfile, and the {self.name} backend builds no images"
        fix = "build and push the image where there is Docker, and name it under `image:`"
        return CellProblem("needs-docker", summary, fix if self.has_images else None)

    @abstractmethod
    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        """Adds the environments to the store, unless they are there."""

    @abstractmethod
    def build_wheel(self, base: Base, job: WheelJob, task: Task) -> Path:
        """Builds a wheel from source on the base, and returns its path on this machine."""

    @abstractmethod
    def probe(self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task) -> Transcript:
        """Runs the probe in the cell, with these GPUs, and returns what it printed."""

    @abstractmethod
    def shell(self, base: Base, plan: ProbePlan, devices: Sequence[Device], command: Sequence[str], task: Task) -> int:
        """Runs a command, or with none a shell, inside the cell and on this terminal. Returns its exit status."""

    def close(self) -> None:
        """Removes what the run has left behind, apart from the store and the caches."""
        return


@dataclass(frozen=True)
class Workload:
    """What one job has to do."""

    cells: int
    seconds: float
    """The longest that the cells could take, one after another."""
    checks: Set[str]


class Queued(Backend):
    """A backend that has a GPU only while its one job runs, and that learns only then which GPU it is."""

    @abstractmethod
    def job(self, workload: Workload, task: Task) -> AbstractContextManager[int]:
        """Waits for the job, and yields the number of probes that fit into it.

        Raises CellProblem if the job does not start.
        """


def longest_wait() -> float | None:
    """Returns the seconds that the user is willing to wait for a node, or None if they have not said."""
    text = os.environ.get(WAIT_VARIABLE)
    if not text:
        return None
    try:
        wait = float(text)
    except ValueError:
        wait = math.nan
    if not 0 < wait < 1e7:
        raise UsageError(f"{WAIT_VARIABLE} must be a number of seconds above 0, not {text!r}")
    return wait


def gpus_to_ask_for(checks: Collection[str], offered: int) -> int:
    """Returns how many GPUs a job needs: one, or two for the NCCL check, and never more than a node offers."""
    return min(offered, _NCCL_GPUS if "nccl" in checks else 1)
