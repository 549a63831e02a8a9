"""The backend for one class of nodes."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from validator.backends.bundle import ProbePlan
from validator.backends.docker.backend import DockerBackend
from validator.backends.interface import Backend, BackendOptions, Base, gpus_to_ask_for
from validator.backends.kubernetes.images import Builder, Pushed
from validator.backends.kubernetes.jobs import Jobs, State
from validator.backends.kubernetes.manifests import SCRATCH, USER, Request
from validator.backends.kubernetes.nodes import NodeClass
from validator.backends.launch import ImageProbe, Launch, probe_launch
from validator.backends.machine import Device, Machine, StartRefused, UnusableGpu, as_problem, proven
from validator.judging.evidence import Transcript
from validator.matrix.image_names import Reference
from validator.model import Pin
from validator.projects.dockerfile_cells import Recipe
from validator.resolving.base_images import WantedBase
from validator.resolving.locks import Platform
from validator.resolving.stacks import Stack
from validator.sources.registries import Registries
from validator.store.client import Environment, Inventory
from validator.store.source_builds import WheelJob
from validator.util.errors import CellProblem, UsageError
from validator.util.tasks import Progress, Task

_ATTACH_FIX = "check the device plugin; where NVIDIA's runtime is not the nodes' default, pass --runtime-class nvidia"
_CLAIM_FIX = "check NVIDIA's DRA driver on that node, and that the node's container runtime has CDI switched on"


@dataclass(frozen=True)
class Shared:
    """What all the classes of a run have in common."""

    jobs: Jobs
    builder: Builder
    registries: Registries
    options: BackendOptions
    progress: Progress
    cleanup: ExitStack
    """A run closes all of its backends at its end, so the first of them does this for all."""


class KubernetesBackend(Backend):
    """The backend that runs cells as Jobs on one class of nodes."""

    name = "kubernetes"
    schedules_probes = True

    def __init__(self, node_class: NodeClass, shared: Shared) -> None:
        self._class, self._shared, self._builder = node_class, shared, shared.builder
        self._unproven = bool(node_class.gpus) and shared.options.gpus != "none"
        self.machine = node_class.machine(self._unproven)
        self._proof = threading.Lock()
        self._fault: CellProblem | None = None
        """What is wrong with this class, whatever the cell. The other classes go on."""

    def _require_registry(self) -> None:
        if not self._builder.registry:
            raise UsageError(
                "cells that are built must be pushed to where the nodes can pull them; "
                "name a repository with --registry, or with `registry` under `kubernetes:`"
            )

    def expected_platform(self, stack: Stack) -> Platform:
        self._require_registry()
        return replace(self._builder.docker().expected_platform(stack), arch=self._class.arch)

    def inventory(self, wanted: Sequence[Pin] = ()) -> Inventory:
        return self._builder.inventory(wanted)

    def base(self, stack: Stack, task: Task) -> Base:
        """Returns the stack's thin image, with the system's packages added already.

        It must be whole before anything is installed, since it is pushed at once and the cells' layers go on top of it.
        """
        base = self._docker().base(stack, task)
        self._docker().images.complete(base, task)
        return base

    def find_base(self, wanted: WantedBase, task: Task) -> str:
        return self._docker().find_base(wanted, task)

    def from_dockerfile(self, recipe: Recipe, task: Task) -> Base:
        self._docker()
        return self._builder.from_dockerfile(recipe, task)

    def _docker(self) -> DockerBackend:
        """Returns the Docker backend that builds the images, or raises if it cannot build for these nodes."""
        self._require_registry()
        docker = self._builder.docker()
        if docker.machine.host.arch != self._class.arch:
            summary = f"these nodes are {self._class.arch}, but the Docker engine builds for {docker.machine.host.arch}"
            fix = f"run them apart, with --selector and with DOCKER_HOST naming an {self._class.arch} engine"
            raise CellProblem("image-build-failed", summary, fix)
        return docker

    def existing(self, image: str | None, task: Task) -> Base:
        """Returns the image, pinned to its digest if this machine can find that out.

        The nodes may have a login or a mirror that this machine lacks, so only they can say that it is missing.
        """
        name = str(image)
        try:
            found = self._shared.registries.image(name, self._class.arch)
        except CellProblem as problem:
            task.log(f"the image's digest is not known beforehand: {problem.summary}")
            found = None
        if not (found and found.digest):
            digest = Reference.parse(name).digest
            return Base(name, image=name, digest=digest, pinned=digest and name)
        pinned = Reference.parse(name).at(found.digest)
        return Base(pinned, image=name, digest=found.digest, pinned=pinned, env=found.env)

    def install(self, base: Base, environments: Sequence[Environment], task: Task) -> None:
        self._builder.install(base, environments, task)

    def build_wheel(self, base: Base, job: WheelJob, task: Task) -> Path:
        return self._builder.docker().build_wheel(base, job, task)

    def shell(self, base: Base, plan: ProbePlan, devices: Sequence[Device], command: Sequence[str], task: Task) -> int:
        raise UsageError("the kubernetes backend opens no shell; use --backend docker on a host like these nodes")

    def prove_gpus(self, base: Base, task: Task) -> Machine:
        """Has one Job survey a GPU of this class, and returns the machine that it saw.

        Labels are only a claim, and spell a GPU's name in their own way.
        """
        with self._proof:
            if self._unproven and not self._fault:
                image = self._builder.bare(base, task) if base.platform else Pushed(base.handle)
                task.stage("proving GPU access")
                # This image's own demands on the driver are its cell's business, not the class's.
                env = {**base.loader_env, "NVIDIA_DISABLE_REQUIRE": "1"}
                self._take_survey(*self._run(base, image, ProbePlan.for_survey(), 1, env, task))
            if self._fault:
                raise CellProblem(self._fault.cause, self._fault.summary, self._fault.fix)
        return self.machine

    def _take_survey(self, transcript: Transcript, node: str) -> None:
        """Takes on the GPU that a survey saw, or records the class's fault, or raises a fault that is the cell's."""
        try:
            found = proven(transcript, self.machine.host, _CLAIM_FIX if self._class.claim else _ATTACH_FIX)
        except UnusableGpu as failure:
            if failure.is_cells_own:
                raise as_problem(failure.finding) from None
            if self._shared.options.allow_no_gpu and failure.shows_no_driver:
                self._shared.progress.say(f"{node} offers a GPU but shows no trace of one, so its cells run without.")
                self.machine, self._unproven = self._class.machine(with_gpus=False), False
            elif failure.survey and failure.finding.id != "gpu-not-attached":
                self._fault = failure.on_node(node, "its pod")
            else:  # An image's own variables can bring this about, so the next cell looks again.
                raise failure.on_node(node, "its pod") from None
            return
        seen = self.machine.with_survey(found)
        device = seen.devices[0]
        self._fault = self._mislabelled(node, device.name, device.compute_capability, seen.host.driver)
        if not self._fault:
            self.machine, self._unproven = self._class.with_device(seen, device), False

    def _mislabelled(
        self, node: str, gpu: str | None, capability: str | None, driver: str | None
    ) -> CellProblem | None:
        words = self._class.contradiction(gpu, capability, driver)
        return CellProblem("node-labels-wrong", f"{node} is not what its labels say: {words}") if words else None

    def probe(self, base: Base, plan: ProbePlan, devices: Sequence[Device], task: Task) -> Transcript:
        image = self._builder.cell(base, plan.pythons, task) if base.platform else Pushed(base.handle)
        count = gpus_to_ask_for(plan.checks, len(devices))
        transcript, node = self._run(base, image, plan, count, {}, task)
        # The survey saw one node of the class, and this may be another.
        gpu = transcript.fact("gpu")
        capability, driver = transcript.fact("compute_capability"), transcript.fact("kernel_driver")
        if devices and (wrong := self._mislabelled(node, gpu, capability, driver)):
            raise wrong
        if devices and gpu not in (None, devices[0].name):
            summary = f"the checks ran on {gpu} in place of {devices[0].name}"
            raise CellProblem("wrong-gpu", summary, f"{node} has GPUs of several models; test it with --backend docker")
        if len(self._class.nodes) > 1:
            transcript.notes.append(f"ran on {node}")
        return transcript

    def _run(
        self, base: Base, image: Pushed, plan: ProbePlan, gpus: int, env: Mapping[str, str], task: Task
    ) -> tuple[Transcript, str]:
        """Runs the probe in a pod, and returns the transcript and the node."""
        states: list[State] = []

        def start(_: Base, launch: Launch) -> Iterator[str]:
            request = Request(task.name, self._class, image.image, launch, gpus, env, plan.has_secrets)
            state, lines = self._shared.jobs.run(request, task)
            states.append(state)
            # The kernel names a mapped library by its real folder, and the runner knows that folder by its link.
            for link, folder in image.links.items():
                lines = [line.replace(f"{folder}/", f"{link}/") for line in lines]
            return iter(lines)

        try:  # A ConfigMap has no room for the probe's bytecode.
            transcript = ImageProbe(plan, probe_launch(base, plan, SCRATCH, bytecode=False), start, task).run(base)
        except StartRefused as refused:
            task.log(refused.words)
            if re.search(r"nvidia-container-cli|CDI device", refused.words):  # Other causes have advice for Docker.
                raise refused.explained(self.machine.host, base.env) from None
            raise
        last = states[-1]
        if last.out_of_memory and not transcript.ended:
            summary = f"the pod ran out of memory on {last.node}"
            raise CellProblem("host-out-of-memory", summary, "raise the namespace's default memory limit to 8Gi")
        if last.image_id and not Reference.parse(image.image).digest:
            transcript.notes.append(f"the node pulled {last.image_id}")
        if transcript.begun and not base.platform:
            transcript.notes.append(f"ran as user {USER}, since a restricted pod may not be root")
        return transcript, str(last.node)

    def close(self) -> None:
        self._shared.cleanup.close()
