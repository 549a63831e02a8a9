"""The backend for one class of nodes. It installs on this machine through another backend, and probes in a job."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator.backends.apptainer.backend import SURVEY_SECONDS
from validator.backends.apptainer.images import Image
from validator.backends.apptainer.program import NOT_ATTACHED
from validator.backends.bundle import ProbePlan
from validator.backends.interface import Backend, BackendOptions, Base, Queued, Workload, longest_wait
from validator.backends.launch import START_SECONDS, Launcher
from validator.backends.machine import Device, Machine, UnusableGpu, as_problem, proven
from validator.backends.processes import HERE, Place, run_probe
from validator.backends.slurm import fleet
from validator.backends.slurm.job import Job
from validator.backends.slurm.nodes import NodeClass
from validator.catalog import gpus
from validator.judging.evidence import Transcript
from validator.matrix.model import Slurm
from validator.model import APPTAINER_ROUTE, Pin
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack
from validator.store.client import Environment, Inventory
from validator.store.source_builds import WheelJob
from validator.util import caches
from validator.util.caching import Once
from validator.util.errors import CellProblem, UsageError
from validator.util.tasks import Deadline, Progress, Task
from validator.util.wording import brief

NO_SHELL = (
    "validator opens no shell through Slurm. Get a node yourself, as with `srun --gres=gpu:1 --pty bash`, "
    "and run `validator shell` there, without --slurm"
)
_QUEUE_SECONDS = 4 * 3600
_ATTACH_FIX = "check that `srun --gres=gpu:1 nvidia-smi` works in this partition, and tell the administrators if not"


@dataclass(frozen=True)
class Shared:
    """What all the classes of a run have in common."""

    login: Launcher
    """The backend that installs on this machine, and that knows how to start a probe."""
    settings: Slurm
    options: BackendOptions
    jobs: int
    wait: float
    """How many seconds a job may be pending."""
    progress: Progress
    once: Once = field(default_factory=Once)


class SlurmBackend(Queued):
    """The backend that probes cells in one Slurm job, on one class of nodes."""

    def __init__(self, node_class: NodeClass, shared: Shared) -> None:
        self._class, self._shared, self._login = node_class, shared, shared.login
        self.name, self.has_images, self.store_path = self._login.name, self._login.has_images, self._login.store_path
        self.machine = self._without_gpus()
        self._place: Place | None = None
        self._node = ""
        self._proof = threading.Lock()

    def _without_gpus(self) -> Machine:
        """Returns this class's machine with no GPUs.

        Slurm knows nothing of drivers, so the GPUs are unknown until the job has started.
        """
        return Machine(self._login.machine.host.model_copy(update={"id": self._class.name, "nodes": self._class.nodes}))

    def open(self) -> Machine:
        self._shared.once("open", self._login.open)
        self.machine = self._without_gpus()
        return self.machine

    def expected_platform(self, stack: Stack) -> Platform:
        return self._login.expected_platform(stack)

    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        return self._login.inventory(wanted)

    def base(self, stack: Stack, task: Task) -> Base:
        return self._login.base(stack, task)

    def existing(self, image: str | None, task: Task) -> Base:
        return self._login.existing(image, task)

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        self._login.install(base, environments, task)

    def build_wheel(self, base: Base, job: WheelJob, task: Task) -> Path:
        return self._login.build_wheel(base, job, task)

    def shell(self, base: Base, plan: ProbePlan, devices: Sequence[Device], command: Sequence[str], task: Task) -> int:
        raise UsageError(NO_SHELL)

    @contextmanager
    def job(self, workload: Workload, task: Task) -> Iterator[int]:
        if outage := self._class.outage:
            raise outage
        shared, folders = self._shared, caches.folder("jobs")
        folders.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            # The folder's name is new, so a node that has a folder of its own at the store's path is found out.
            folder = stack.enter_context(replace(HERE, shared=folders).folder())
            job = Job(fleet.srun_options(self._class, shared.settings, workload, shared.jobs), folder)
            stack.callback(job.stop)
            job.wait_for_start(shared.wait, self._say, task)
            self._place, self._node = Place(job.lines, job.environ, folder), job.node
            if self._class.model:
                self._look_at_gpus(self._place, task)
            host = self.machine.host
            seen = f", with {', '.join(self.machine.models())} and driver {host.driver}" if host.gpus else ""
            self._say(f"job {job.environ.get('SLURM_JOB_ID')} is running on {job.node}{seen}.")
            yield min(shared.jobs, fleet.probes_that_fit(job.environ))

    def _say(self, message: str) -> None:
        self._shared.progress.say(f"{self._class.name}: {message}")

    def _look_at_gpus(self, place: Place, task: Task) -> None:
        seen = run_probe(os.path.realpath(sys.executable), ProbePlan.for_survey(SURVEY_SECONDS), task, place)
        try:
            found = proven(seen, self.machine.host, _ATTACH_FIX, in_cell=False)
        except UnusableGpu as failure:
            if not (self._shared.options.allow_no_gpu and failure.shows_no_driver):
                raise failure.on_node(self._node, "the job") from None
            self._say(f"{self._node} offers a GPU but shows no trace of one, so its cells run without.")
        else:
            self._check_type(found.gpus[0])
            self.machine = self.machine.with_survey(found)

    def _check_type(self, device: Device) -> None:
        """Raises CellProblem if the job's GPU is clearly not of the type that it asked for.

        Only the names of data-centre GPUs are clear enough: `rtx6000`, say, stands for three generations.
        """
        claimed = gpus.identify(self._class.gpu_type or "")
        is_clear = claimed and claimed.name and claimed.brand in gpus.DATA_CENTER_BRANDS
        if claimed and is_clear and claimed.capability != device.compute_capability:
            summary = f"the job asked {self._node} for a GPU of the type {self._class.gpu_type}, and got {device.name}"
            raise CellProblem("node-labels-wrong", summary, "ask the administrators to correct the node's gres.conf")

    def probe(self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task) -> Transcript:
        assert self._place, "a probe needs a running job"
        if isinstance(base, Image):
            self._require_image(base.container.root, self._place, task)
        if devices and self.has_images:
            self._prove_container(base, devices, self._place, task)
        task.log(f"on the node {self._node}")
        transcript = self._login.probe(base, plan, devices, task, self._place)
        if len(self._class.members) > 1:
            transcript.notes.append(f"ran on {self._node}")
        return transcript

    def _require_image(self, path: Path, place: Place, task: Task) -> None:
        """Raises CellProblem unless the node sees the image.

        The user's own SIF file or sandbox may lie on a disk of the login node's.
        """
        look = ["/bin/sh", "-c", '[ -e "$0" ] || echo missing', str(path)]
        if "missing" in list(place.lines(look, place.environ, Deadline(START_SECONDS), task)):
            fix = "move it to a file system that the compute nodes share with this machine"
            raise CellProblem("not-visible-on-node", f"{self._node} does not see the image {path}", fix)

    def _prove_container(self, base: Base, devices: Sequence[Device], place: Place, task: Task) -> None:
        """Proves that a container on the node gets the GPU, unless that is known already.

        If no container on this node gets it, that is the node's fault, and no cell may fail for it.
        """
        with self._proof:
            if self.machine.host.gpu_route:
                return
            seen = self._login.probe(base, ProbePlan.for_survey(SURVEY_SECONDS), devices, task, place)
            try:
                proven(seen, self.machine.host, NOT_ATTACHED)
            except UnusableGpu as failure:
                if failure.is_cells_own:
                    raise as_problem(failure.finding) from None
                raise failure.on_node(self._node, "its container") from None
            self.machine.host.gpu_route = APPTAINER_ROUTE

    def close(self) -> None:
        self._shared.once("close", self._login.close)


def backends(login: Launcher, settings: Slurm, options: BackendOptions, jobs: int, progress: Progress) -> list[Backend]:
    """Returns a backend for each class of the cluster's nodes. They share `login`, which installs on this machine."""
    shared = Shared(login, settings, options, jobs, longest_wait() or _QUEUE_SECONDS, progress)
    found = fleet.classes(settings, options, progress)
    progress.say("The cells are installed here first. Then each of these classes of nodes gets one Slurm job:")
    for node_class in found:
        outage = node_class.outage
        progress.say(f"  {node_class.name}: {outage.summary if outage else brief(node_class.nodes)}")
    # One node stands for its partition and type, since these trials load the controller.
    samples = {(each.partition, each.model): each for each in found if not each.outage}
    for node_class in samples.values():
        if refusal := fleet.trial(node_class, settings):
            progress.say(f"warning: {node_class.name} will probably get no job. {refusal.summary}")
    if doubt := fleet.doubt_about_store():
        progress.say(f"warning: {doubt}; if so, set VALIDATOR_HOME to a folder that they do see")
    return [SlurmBackend(node_class, shared) for node_class in found]
