"""Runs the probe in a container."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from validator.backends import bundle
from validator.backends.bundle import GRACE_SECONDS, ProbePlan, with_bytecode
from validator.backends.docker import containers
from validator.backends.docker.containers import FOLDER, Spec, StartRefused
from validator.backends.docker.engine import Engine
from validator.backends.docker.images import PYTHON
from validator.backends.interface import Base
from validator.judging.evidence import Transcript
from validator.util.errors import CombinationFault
from validator.util.tasks import Deadline, Task

STORE = "/opt/validator/store"
SCRATCH = f"{FOLDER}/scratch"
SHM_BYTES = 1 << 30
MOST_PROCESSES = 4096
ENTRYPOINT_SECONDS = 45
ENTRYPOINT_BYPASSED = "the image's entrypoint does not run the command it is given, so it was bypassed"
_NOT_EXECUTABLE = ("no such file or directory", "executable file not found", "exec format error", "permission denied")

AddPython = Callable[[Base, Task], str]
"""Gives the name of an image that is derived from an existing one, and has a Python."""


def specification(engine: Engine, base: Base, plan: ProbePlan, gpu: Mapping[str, Any], env: Mapping[str, str]) -> Spec:
    host_config = {**gpu, "shm_size": SHM_BYTES, "tmpfs": {SCRATCH: "exec,mode=1777"}}
    if engine.can_limit_processes:
        host_config["pids_limit"] = MOST_PROCESSES
    if base.platform:
        host_config["binds"] = {engine.store: {"bind": STORE, "mode": "ro"}}
    else:  # As in a plain `docker run`, root may read other users' files, and an entrypoint may change user.
        host_config["cap_add"] = ["DAC_OVERRIDE", "CHOWN", "FOWNER", "SETUID", "SETGID"]
    archive = with_bytecode(replace(plan, scratch=SCRATCH, in_image=True).archive())
    files = {"probe.pyz": archive, "launch.sh": bundle.launcher()}
    return Spec(base.handle, [PYTHON, "-I", "-B", f"{FOLDER}/probe.pyz"], files=files, env=env, host_config=host_config)


def run(engine: Engine, base: Base, plan: ProbePlan, spec: Spec, add_python: AddPython, task: Task) -> Transcript:
    """Runs the probe in a container, and adds a Python if an existing image lacks one. Raises StartRefused."""
    if base.platform:
        return plan.transcribe(containers.lines(engine, spec, plan.deadline + GRACE_SECONDS, task), task)
    if transcript := _with_the_images_python(engine, base, plan, spec, task):
        return transcript
    derived = replace(spec, image=add_python(base, task), user=base.user)
    if transcript := _with_the_images_python(engine, base, plan, derived, task):
        transcript.notes.append("the image has no Python 3.8 or later, so a copy of it with Python added was tested")
        return transcript
    raise CombinationFault("python-missing", f"{base.image} has no Python 3.8 or later that its user may run")


def _with_the_images_python(engine: Engine, base: Base, plan: ProbePlan, spec: Spec, task: Task) -> Transcript | None:
    """Runs the probe with an existing image's own Python, or returns None if it has none."""
    seconds = plan.deadline + GRACE_SECONDS
    # An entrypoint may set the environment up (conda, NVIDIA's compat library), or be an application that ignores us.
    entrypoint = ((engine.inspect(base.handle) or {}).get("Config") or {}).get("Entrypoint")
    launch = f"{FOLDER}/launch.sh"
    through_entrypoint = [launch, f"{seconds:.0f}", *(entrypoint or ()), launch]
    directly = [[launch], ["python3", "-B", f"{FOLDER}/probe.pyz"]]
    commands = [through_entrypoint, *directly] if entrypoint else directly
    said = ""
    for command in commands:
        seconds_to_begin = ENTRYPOINT_SECONDS if command is through_entrypoint else seconds
        try:
            lines = _lines(engine, replace(spec, command=command), plan, seconds_to_begin, task)
            transcript = plan.transcribe(lines, task)
        except StartRefused as refused:
            if "exec" not in str(refused) or "nvidia-container" in str(refused) or not _cannot_execute(str(refused)):
                raise
            said += str(refused)
            continue
        if transcript.begun:
            if entrypoint and command is not through_entrypoint:
                transcript.notes.append(ENTRYPOINT_BYPASSED)
            return transcript
        said = transcript.tail(5)
        if command is not through_entrypoint and not ("no Python" in said or _cannot_execute(said)):
            return transcript
    if "exec format error" in said:
        raise CombinationFault("python-missing", f"{base.image} is built for another CPU", "use this CPU's image")
    return None


def _cannot_execute(words: str) -> bool:
    return any(sign in words for sign in _NOT_EXECUTABLE)


def _lines(engine: Engine, spec: Spec, plan: ProbePlan, seconds_to_begin: float, task: Task) -> Iterator[str]:
    """Yields the container's output, which ends early unless the probe begins within `seconds_to_begin` seconds."""
    deadline = Deadline(seconds_to_begin)
    for line in containers.lines(engine, spec, deadline, task):
        if plan.token in line and '"begin"' in line:
            deadline.reset(plan.deadline + GRACE_SECONDS)
        yield line
