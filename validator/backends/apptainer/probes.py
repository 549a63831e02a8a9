"""Runs the probe in a container."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.backends import bundle
from validator.backends.apptainer import program
from validator.backends.apptainer.images import Image
from validator.backends.apptainer.program import DRIVER_FOLDER, FOLDER, START_SECONDS, Apptainer, Container
from validator.backends.bundle import GRACE_SECONDS, ProbePlan, with_bytecode
from validator.backends.docker.probes import ENTRYPOINT_BYPASSED, ENTRYPOINT_SECONDS
from validator.backends.machine import Device
from validator.backends.processes import HERE, Place
from validator.judging.evidence import Transcript
from validator.util.tasks import Task

ARCHIVE = f"{FOLDER}/probe.pyz"
WITH_THE_NETWORK = "this host allows no network namespaces, so your checks ran with the network"
_LAUNCHER = f"{FOLDER}/launch.sh"
_NO_PYTHON = re.compile(
    r"no Python|no such file or directory|executable file not found|permission denied|library is likely missing",
    re.IGNORECASE,
)
_SCRATCH = "/dev/shm"
"""It is the container's own, is on the node that runs it, and goes with it."""


def cell_variables(plan: ProbePlan, devices: Sequence[Device], place: Place = HERE) -> dict[str, str]:
    """Returns the plan's variables, with what keeps them right under Apptainer."""
    env = dict(plan.env)
    # `--nv` shows every GPU of the host, including those that a scheduler has given to other jobs.
    if devices and "CUDA_VISIBLE_DEVICES" in place.environ:
        env.setdefault("CUDA_VISIBLE_DEVICES", ",".join(device.uuid for device in devices))
    if "LD_LIBRARY_PATH" in env:  # Only this variable leads to the driver.
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, [env["LD_LIBRARY_PATH"], DRIVER_FOLDER]))
    return env


def _with_probe(container: Container, plan: ProbePlan) -> Container:
    archive = with_bytecode(replace(plan, scratch=_SCRATCH, in_image=True).archive())
    return replace(container, files={"probe.pyz": archive, "launch.sh": bundle.launcher()})


def run(apptainer: Apptainer, container: Container, plan: ProbePlan, task: Task, place: Place = HERE) -> Transcript:
    lines = apptainer.lines(_with_probe(container, plan), plan.deadline + GRACE_SECONDS, task, place)
    transcript = plan.transcribe(lines, task)
    said = transcript.tail(20).splitlines()
    if not transcript.begun and program.complaint(said):
        raise program.problem("the container did not start", said)
    if plan.own and not (plan.network or program.can_cut_network()):
        transcript.notes.append(WITH_THE_NETWORK)
    return transcript


def with_way_in(apptainer: Apptainer, image: Image, gpu: bool, task: Task) -> Image | None:
    """Returns an existing image with the command that starts the probe by its own Python, or None if it has none.

    An entrypoint may set the environment up (conda, NVIDIA's compat library), or be an application that ignores us.
    """
    plan = ProbePlan(checks=())
    for container in _ways_in(image.container):
        seconds = ENTRYPOINT_SECONDS if container.entrypoint else START_SECONDS
        transcript = Transcript(plan.token)
        for line in apptainer.lines(_with_probe(replace(container, gpu=gpu), plan), seconds, task):
            transcript.feed(line)
            if transcript.begun:
                notes = image.notes
                if not container.entrypoint and _has_entrypoint(apptainer, image, task):
                    notes = (*notes, ENTRYPOINT_BYPASSED)
                return replace(image, container=container, notes=notes)
        said = transcript.tail(5)
        task.log(said)
        if not (container.entrypoint or _NO_PYTHON.search(said)):  # This says nothing about what the image holds.
            raise program.problem(f"the probe did not start in {image.image}", said.splitlines())
    return None


def _ways_in(container: Container) -> Iterator[Container]:
    yield replace(container, command=[_LAUNCHER], entrypoint=True)
    yield replace(container, command=[_LAUNCHER])
    yield replace(container, command=["python3", "-B", ARCHIVE])


def _has_entrypoint(apptainer: Apptainer, image: Image, task: Task) -> bool:
    """Returns whether the image has a run script that can start.

    Apptainer gives every image a run script, which cannot start where there is no shell.
    """
    return "shell" in apptainer.ask(replace(image.container, command=["/bin/sh", "-c", "echo shell"]), task)
