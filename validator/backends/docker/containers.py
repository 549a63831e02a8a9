"""One container's whole life."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import docker
from docker.types import LogConfig

from validator.backends.docker import archives
from validator.backends.docker.engine import ENGINE_ERRORS, RUN_LABEL, Engine, message
from validator.errors import CellProblem
from validator.probe.child import LONGEST_LINE
from validator.tasks import Deadline, Task

FOLDER = "/.validator"
"""Where uploaded files appear."""
UPLOAD_SECONDS = 4 * 3600


class StartRefused(CellProblem):
    """The engine, the runtime or NVIDIA's hook would not start the container."""

    def __init__(self, words: str) -> None:
        super().__init__("engine-error", words)


@dataclass(frozen=True)
class Spec:
    image: str
    command: Sequence[str]
    own_entrypoint: bool = False
    files: archives.Files = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    network: str | None = "none"
    host_config: Mapping[str, Any] = field(default_factory=dict)
    interactive: bool = False


@contextmanager
def created(engine: Engine, spec: Spec, task: Task) -> Iterator[str]:
    """The container's id. It is removed on the way out, however far it got."""
    api = engine.api
    host_config = api.create_host_config(
        network_mode=spec.network or "default",
        log_config=LogConfig(type="json-file"),  # The host's default may be one that cannot be read back.
        **{"cap_drop": ["ALL"], "security_opt": ["no-new-privileges"], **spec.host_config},
    )
    container = api.create_container(
        spec.image,
        command=list(spec.command if spec.own_entrypoint else spec.command[1:]),
        entrypoint=None if spec.own_entrypoint else [spec.command[0]],
        environment=dict(spec.env),
        labels={**engine.labels("container"), RUN_LABEL: engine.run_id},
        healthcheck={"test": ["NONE"]},
        host_config=host_config,
        use_config_proxy=spec.network != "none",
        stdin_open=spec.interactive,
        tty=spec.interactive,
    )["Id"]
    try:
        if spec.files:
            chunks = archives.stream({f"{FOLDER[1:]}/{name}": content for name, content in spec.files.items()})
            api.put_archive(container, "/", task.follow(chunks, UPLOAD_SECONDS))
        yield container
    finally:
        with suppress(*ENGINE_ERRORS):
            api.remove_container(container, force=True, v=True)


def start(engine: Engine, container: str) -> None:
    try:
        engine.api.start(container)
    except docker.errors.APIError as error:
        raise StartRefused(message(error)) from None


def lines(engine: Engine, spec: Spec, limit: Deadline | float, task: Task) -> Iterator[str]:
    """Runs a container, and yields its output. Past the limit, and on Ctrl-C, it is killed."""
    with created(engine, spec, task) as container:
        start(engine, container)
        chunks, rest = engine.api.logs(container, stream=True, follow=True), b""
        try:
            for chunk in task.follow(chunks, limit):
                *whole, rest = (rest + chunk).split(b"\n")
                rest = rest[-LONGEST_LINE:]
                yield from (line.decode("utf-8", "replace") for line in whole)
        except TimeoutError:
            yield "the container timed out"
            return
        if rest:
            yield rest.decode("utf-8", "replace")
        # A broken connection ends a log like any other end; this call is what tells them apart.
        state = engine.api.inspect_container(container)["State"]
        if state["ExitCode"] or state.get("OOMKilled"):
            memory = ", out of memory" if state.get("OOMKilled") else ""
            yield f"the container ended with status {state['ExitCode']}{memory}"
