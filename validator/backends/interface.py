"""What the runner asks of a backend."""

from collections.abc import Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from validator.backends.bundle import ProbePlan
from validator.backends.machine import Device, Machine
from validator.backends.processes import Place
from validator.judging.evidence import Transcript
from validator.model import Pin
from validator.resolving.base_images import WantedBase
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack
from validator.store.client import Environment, Inventory
from validator.store.source_builds import WheelJob
from validator.util.tasks import Task

if TYPE_CHECKING:
    from validator.projects.dockerfile_cells import Recipe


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


class Backend(Protocol):
    """A place where cells are provisioned and probed."""

    name: str
    has_images: bool
    schedules_probes: bool
    """Whether it decides when and on which GPU a probe runs, as a cluster does. Otherwise the runner decides."""
    store_path: str
    """Where the probe sees the store."""

    @property
    def machine(self) -> Machine:
        """Returns all that is known of the host so far."""

    def open(self) -> Machine:
        """Gets the backend ready, quickly and with no download, and returns the machine.

        Raises HostError if no cell could run.
        """

    def prove_gpus(self, base: Base, task: Task) -> Machine:
        """Proves that cells can reach the GPUs, and returns the machine as they will see it. The work is done once."""

    def expected_platform(self, stack: Stack) -> Platform:
        """Returns a guess at the stack's platform that costs nothing, for announcing the downloads."""

    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        """Returns what the store holds, and marks the wanted wheels as used, for `clean`."""

    def base(self, stack: Stack, task: Task) -> Base:
        """Returns the base, with a Python, that the stack's wheels are installed for."""

    def existing(self, image: str | None, task: Task) -> Base:
        """Returns an image to test as it is, or the current Python environment if `image` is None."""

    def find_base(self, wanted: WantedBase, task: Task) -> str:
        """Returns the name of an image that a Dockerfile can stand on."""

    def from_dockerfile(self, recipe: "Recipe", task: Task) -> Base:
        """Builds the user's Dockerfile. The result is then tested as an existing image."""

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None: ...

    def probe(self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task) -> Transcript: ...

    def build_wheel(self, base: Base, job: WheelJob, task: Task) -> Path:
        """Builds a wheel from source on the base, and returns its path on this machine."""

    def shell(self, base: Base, plan: ProbePlan, devices: Sequence[Device], command: Sequence[str], task: Task) -> int:
        """Runs a command, or with none a shell, inside the cell and on this terminal. Returns its exit status."""

    def close(self) -> None: ...


class Relocatable(Backend, Protocol):
    """A backend whose probes can run on another machine that shares this one's files."""

    def probe(
        self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task, place: Place = ...
    ) -> Transcript: ...


@dataclass(frozen=True)
class Workload:
    """What one job has to do."""

    cells: int
    seconds: float
    """The longest that the cells could take, one after another."""
    checks: Set[str]


@runtime_checkable
class Queued(Backend, Protocol):
    """A backend that has a GPU only while its one job runs, and that learns only then which GPU it is."""

    def job(self, workload: Workload, task: Task) -> AbstractContextManager[int]:
        """Waits for the job, and yields the number of probes that fit into it.

        Raises CellProblem if the job does not start.
        """
