"""Runs the probe in a container."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from validator.backends import bundle
from validator.backends.bundle import GRACE_SECONDS, ProbePlan
from validator.backends.docker import containers
from validator.backends.docker.containers import FOLDER, Spec, StartRefused
from validator.backends.docker.engine import Engine
from validator.backends.docker.images import PYTHON
from validator.backends.interface import Base
from validator.diagnosis.evidence import Transcript
from validator.errors import CombinationFault
from validator.tasks import Deadline, Task

STORE = "/opt/validator/store"
SCRATCH = f"{FOLDER}/scratch"
SHM_BYTES = 1 << 30
ENTRYPOINT_SECONDS = 45
_NOT_EXECUTABLE = ("no such file or directory", "executable file not found", "exec format error", "permission denied")


def specification(engine: Engine, base: Base, plan: ProbePlan, gpu: Mapping[str, Any], env: Mapping[str, str]) -> Spec:
    host_config = {**gpu, "shm_size": SHM_BYTES, "tmpfs": {SCRATCH: "exec,mode=1777"}, "pids_limit": 4096}
    if base.platform:
        host_config["binds"] = {engine.store: {"bind": STORE, "mode": "ro"}}
    files = {"probe.pyz": replace(plan, scratch=SCRATCH).archive(), "launch.sh": bundle.launcher()}
    return Spec(base.handle, [PYTHON, "-I", "-B", f"{FOLDER}/probe.pyz"], files=files, env=env, host_config=host_config)


def run(
    engine: Engine, base: Base, plan: ProbePlan, gpu: Mapping[str, Any], env: Mapping[str, str], task: Task
) -> Transcript:
    """Raises StartRefused."""
    spec = specification(engine, base, plan, gpu, env)
    if base.platform:
        return plan.transcribe(containers.lines(engine, spec, plan.deadline + GRACE_SECONDS, task), task)
    # An entrypoint may set the environment up (conda, NVIDIA's compat library), or be an application that ignores us.
    config = (engine.inspect(base.handle) or {}).get("Config") or {}
    launch = replace(spec, command=[f"{FOLDER}/launch.sh"])
    attempts = [replace(launch, own_entrypoint=True)] if config.get("Entrypoint") else []
    attempts += [launch, replace(spec, command=["python3", "-B", f"{FOLDER}/probe.pyz"])]
    said = ""
    for attempt in attempts:
        try:
            transcript = plan.transcribe(_until_begun(engine, attempt, plan, task), task)
        except StartRefused as refused:
            if "exec" not in str(refused) or "nvidia-container" in str(refused) or not _cannot_execute(str(refused)):
                raise
            said += str(refused)
            continue
        if transcript.begun:
            if config.get("Entrypoint") and not attempt.own_entrypoint:
                transcript.notes.append(
                    "the image's entrypoint does not run the command it is given, so it was bypassed"
                )
            return transcript
        said += transcript.tail(5)
        if not attempt.own_entrypoint and not ("no Python" in said or _cannot_execute(said)):
            return transcript
    if "exec format error" in said:
        raise CombinationFault("python-missing", f"{base.image} is built for another CPU", "use this CPU's image")
    raise CombinationFault("python-missing", f"{base.image} has no Python 3.8 or later")


def _cannot_execute(words: str) -> bool:
    return any(sign in words for sign in _NOT_EXECUTABLE)


def _until_begun(engine: Engine, spec: Spec, plan: ProbePlan, task: Task) -> Iterator[str]:
    """The container's output, which ends early if its own entrypoint does not start the probe in time."""
    patience = Deadline(ENTRYPOINT_SECONDS if spec.own_entrypoint else plan.deadline + GRACE_SECONDS)
    for line in containers.lines(engine, spec, patience, task):
        if plan.token in line and '"begin"' in line:
            patience.reset(plan.deadline + GRACE_SECONDS)
        yield line
