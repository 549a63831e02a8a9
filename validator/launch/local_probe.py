"""Runs the probe without a container."""

import sys
from dataclasses import replace

from validator.diagnosis.evidence import Transcript
from validator.errors import HostError
from validator.launch.bundle import GRACE_SECONDS, ProbePlan
from validator.launch.bytecode import with_bytecode
from validator.launch.places import HERE, Place
from validator.matrix import variables
from validator.probe.events import Survey
from validator.tasks import Task


def run_probe(python: str, plan: ProbePlan, task: Task, place: Place = HERE) -> Transcript:
    variables.remember_inherited()
    with place.folder() as folder:
        archive = folder / "probe.pyz"
        scratch = None if place.shared else str(folder)  # A compute node's own disk is faster than a shared one.
        archive.write_bytes(with_bytecode(replace(plan, scratch=scratch).archive()))
        command = [python, *(["-I"] if plan.pythons or plan.survey else []), "-B", str(archive)]
        return plan.transcribe(place.lines(command, place.environ, plan.deadline + GRACE_SECONDS, task), task)


def survey() -> Survey:
    """In a process of its own: a broken driver can hang or crash whoever calls it."""
    transcript = run_probe(sys.executable, ProbePlan.for_survey(), Task())
    if transcript.survey is None:
        raise HostError(f"asking the driver for its GPUs crashed or hung; try nvidia-smi. {transcript.tail(3)}")
    return transcript.survey
