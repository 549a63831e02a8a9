"""Starts programs and probes without a container, on this machine or inside a Slurm job."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from validator.backends.bundle import GRACE_SECONDS, ProbePlan, with_bytecode
from validator.backends.machine import Machine, NoGpu, UnusableGpu, hardware_present, survey_fault
from validator.judging.evidence import Transcript
from validator.probe.child import LONGEST_LINE
from validator.probe.events import Survey
from validator.util.errors import HostError
from validator.util.tasks import Deadline, Task


def lines(
    command: Sequence[str], env: Mapping[str, str], limit: Deadline, task: Task, check: bool = False
) -> Iterator[str]:
    """Runs a program, and yields its output. Past the limit, and on Ctrl-C, it and its children are stopped.

    With `check`, it then raises CalledProcessError unless the program has succeeded.
    """
    with subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        output = process.stdout
        assert output
        try:
            for line in task.follow(iter(lambda: output.readline(LONGEST_LINE), b""), limit):
                yield line.decode("utf-8", "replace").rstrip("\r\n")
            if check:
                process.wait()
        except TimeoutError:
            yield f"timed out after {limit.seconds:.0f} s"
        finally:
            process.terminate()  # The probe takes its workers down with it.
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            if os.name == "posix":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    if check and process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command[0])


@dataclass(frozen=True)
class Place:
    """A machine on which commands run: this one, or the node of a Slurm job."""

    lines: Callable[[Sequence[str], Mapping[str, str], Deadline, Task], Iterator[str]]
    """Runs a command there with exactly these variables, as `processes.lines` does on this machine."""
    environ: Mapping[str, str]
    """The variables that a command there would inherit."""
    shared: Path | None = None
    """A folder that both machines see. It is None if there is only this machine."""

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yields a private, temporary folder for files that a command there must read."""
        with tempfile.TemporaryDirectory(prefix="validator-", dir=self.shared, ignore_cleanup_errors=True) as name:
            yield Path(name)


HERE = Place(lines, os.environ)


def run_probe(python: str, plan: ProbePlan, task: Task, place: Place = HERE) -> Transcript:
    with place.folder() as folder:
        archive = folder / "probe.pyz"
        scratch = None if place.shared else str(folder)  # A compute node's own disk is faster than a shared one.
        archive.write_bytes(with_bytecode(replace(plan, scratch=scratch).archive()))
        isolation = ["-I", "-S"] if plan.pythons or plan.survey else []
        command = [python, *isolation, "-B", str(archive)]
        return plan.transcribe(place.lines(command, place.environ, Deadline(plan.deadline + GRACE_SECONDS), task), task)


def survey() -> Survey:
    """Asks this machine's driver for its GPUs.

    It does so in a process of its own, because a broken driver can hang or crash whoever calls it.
    """
    transcript = run_probe(sys.executable, ProbePlan.for_survey(), Task())
    if transcript.survey is None:
        raise HostError(f"asking the driver for its GPUs crashed or hung; try nvidia-smi. {transcript.tail(3)}")
    return transcript.survey


def with_gpus(machine: Machine, wanted: str | None, allow_no_gpu: bool) -> Machine:
    """Returns the machine with the GPUs that are found here. `wanted` is the text of `--gpus`.

    Raises HostError if no cell could have one, unless that is allowed.
    """
    if wanted == "none":
        return machine
    found = survey()
    if found.usable:
        return machine.with_survey(found, wanted)
    if found.gpus or hardware_present():
        raise UnusableGpu(survey_fault(found, "gpu-not-attached" if found.driver else "driver-not-loaded"), found.error)
    if not allow_no_gpu:
        raise NoGpu
    return machine
