"""One container's whole life: the files that it is given, its output, its terminal, and its removal."""

import os
import shlex
import shutil
import socket
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import docker
from docker.types import LogConfig
from docker.utils.socket import STDERR, frames_iter

from validator.backends.docker.engine import ENGINE_ERRORS, OWNER_LABEL, RUN_LABEL, Engine, message
from validator.backends.interface import PYTHON, STORE, Base
from validator.backends.launch import FOLDER, RESULTS, Files, Launch, installer_launch
from validator.backends.machine import StartRefused
from validator.probe.child import LONGEST_LINE
from validator.util.tasks import Deadline, Task

UPLOAD_SECONDS = 4 * 3600
SCRATCH = f"{FOLDER}/scratch"
NO_GPU_ENV = {"NVIDIA_VISIBLE_DEVICES": "void"}
"""NVIDIA's images ask for every GPU, and get them wherever `nvidia` is the default runtime."""
_SHM_BYTES = 1 << 30
_MOST_PROCESSES = 4096
_CHUNK = 1 << 22


def stream(files: Files) -> Iterator[bytes]:
    """Yields a tar archive of the files, piece by piece, so that no file on disk is held in memory.

    All are readable and executable by anyone, since an image may run as any user.
    """
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents} - {"."}
    for folder in sorted(folders):
        yield _header(folder, 0, tarfile.DIRTYPE)
    for name, content in files.items():
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        yield _header(name, size, tarfile.REGTYPE)
        if isinstance(content, Path):
            with content.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    yield chunk
        elif content:
            yield content
        if size % tarfile.BLOCKSIZE:
            yield bytes(-size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, size: int, kind: bytes) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size, entry.type, entry.mode = size, kind, 0o755
    return entry.tobuf(tarfile.PAX_FORMAT)


def unpack(chunks: Iterable[bytes], folder: Path) -> None:
    """Unpacks a tar archive into `folder`.

    It takes only plain files, by their last name: what a container wrote must not choose where it lands.
    """
    with tempfile.TemporaryFile() as spool:
        spool.writelines(chunks)
        spool.seek(0)
        with tarfile.open(fileobj=spool) as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    with (folder / PurePosixPath(member.name).name).open("wb") as file:
                        shutil.copyfileobj(content, file)


@dataclass(frozen=True)
class Spec:
    """A description of a container to create."""

    image: str
    command: Sequence[str]
    files: Files = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    private_env: Mapping[str, str] = field(default_factory=dict)
    """Variables that may hold credentials. They travel in a file, so `docker inspect` does not show them."""
    network: str | None = "none"
    host_config: Mapping[str, Any] = field(default_factory=dict)
    interactive: bool = False
    terminal: bool = False
    results: Path | None = None
    """The folder on this machine that gets the files in RESULTS at the end."""
    user: str | None = None
    """The user to run as, in place of the image's own."""


Attachment = tuple[Mapping[str, Any], Mapping[str, str]]
"""The host configuration and the variables that give a container its GPUs."""
NO_GPU: Attachment = ({}, NO_GPU_ENV)


def spec_for(
    engine: Engine, base: Base, launch: Launch, gpus: Attachment = NO_GPU, network: str | None = "none"
) -> Spec:
    """Returns the container that runs a launch on a base. It gets `network` only if the launch asks for one."""
    host_config = {**gpus[0], "shm_size": _SHM_BYTES, "tmpfs": {SCRATCH: "exec,mode=1777"}}
    # The threads of an install or a build grow with the number of cores.
    if engine.can_limit_processes and not (launch.writes_store or launch.results):
        host_config["pids_limit"] = _MOST_PROCESSES
    if base.platform or launch.writes_store:
        host_config["binds"] = {engine.store: {"bind": STORE, "mode": "rw" if launch.writes_store else "ro"}}
    else:  # As in a plain `docker run`, root may read other users' files, and an entrypoint may change user.
        host_config["cap_add"] = ["DAC_OVERRIDE", "CHOWN", "FOWNER", "SETUID", "SETGID"]
    return Spec(
        base.handle,
        launch.command,
        files={**launch.files, **launch.large_files},
        env=gpus[1],
        private_env=launch.variables(base.env),
        network=network if launch.network else "none",
        host_config=host_config,
        results=launch.results,
        user=None if base.platform else base.user,
    )


def _with_private_env(spec: Spec) -> Spec:
    if not spec.private_env:
        return spec
    script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in spec.private_env.items())
    files = {**spec.files, "variables.sh": os.fsencode(f'{script}exec "$@"\n')}
    return replace(spec, files=files, command=["/bin/sh", f"{FOLDER}/variables.sh", *spec.command])


@contextmanager
def created(engine: Engine, spec: Spec, task: Task) -> Iterator[str]:
    """Creates a container with its files, and yields its id. It is removed on the way out, however far it got."""
    api, spec = engine.api, _with_private_env(spec)
    security = ["no-new-privileges"]
    if "device_requests" in spec.host_config and engine.has_selinux and engine.is_podman:
        security.append("label=disable")  # SELinux would keep the container from the GPU's device nodes.
    host_config = api.create_host_config(
        network_mode=spec.network or "default",
        log_config=LogConfig(type="json-file"),  # The host's default may be one that cannot be read back.
        **{"cap_drop": ["ALL"], "security_opt": security, **spec.host_config},
    )
    container = api.create_container(
        spec.image,
        entrypoint=list(spec.command),
        environment=dict(spec.env),
        user=spec.user,
        labels={**engine.labels("container"), RUN_LABEL: engine.run_id, OWNER_LABEL: owner(os.getpid())},
        healthcheck={"test": ["NONE"]},
        host_config=host_config,
        use_config_proxy=spec.network != "none",
        stdin_open=spec.interactive,
        tty=spec.terminal,
    )["Id"]
    try:
        if spec.files:
            chunks = stream({f"{FOLDER[1:]}/{name}": content for name, content in spec.files.items()})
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


def lines(engine: Engine, spec: Spec, limit: Deadline | float, task: Task) -> Generator[str, None, None]:
    """Runs a container, and yields its output. Past the limit, and on Ctrl-C, it is killed."""
    with created(engine, spec, task) as container:
        start(engine, container)
        api, rest = engine.api, b""

        def chunks() -> Iterator[bytes]:  # Podman 4 does not answer the request before the first output.
            yield from api.logs(container, stream=True, follow=True)

        try:
            for chunk in task.follow(chunks(), limit):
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
        elif spec.results:
            unpack(engine.api.get_archive(container, RESULTS)[0], spec.results)


def owner(pid: int) -> str:
    """Names a process so that only one on the same machine, and in the same container, can recognise it."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.islink("/proc/self/ns/pid") else ""
    return f"{socket.gethostname()} {namespace} {pid}"


def is_orphan(container: Mapping[str, Any]) -> bool:
    """Returns whether the process that made the container is known to be gone."""
    made_by = container["Labels"].get(OWNER_LABEL, "")
    pid = made_by.rpartition(" ")[2]
    return (
        pid.isdigit()
        and made_by == owner(int(pid))
        and os.path.isdir("/proc/self")
        and not os.path.isdir(f"/proc/{pid}")
    )


def may_be_in_use(container: Mapping[str, Any]) -> bool:
    """Returns whether a run may still need the container.

    A run on another machine cannot be asked whether it is alive, so its containers count for a day.
    """
    return not is_orphan(container) and (container["State"] == "running" or time.time() - container["Created"] < 86400)


def sweep(engine: Engine) -> None:
    """Removes this run's containers, and those of runs that were killed."""
    with suppress(*ENGINE_ERRORS):
        for container in engine.api.containers(all=True, filters=engine.filters("container")):
            if container["Labels"].get(RUN_LABEL) == engine.run_id or is_orphan(container):
                with suppress(docker.errors.APIError):  # Another run may be sweeping too.
                    engine.api.remove_container(container["Id"], force=True, v=True)


def interact(engine: Engine, spec: Spec, task: Task) -> int:
    """Runs a container on this terminal, and returns its exit status."""
    with created(engine, spec, task) as container:
        attached = engine.api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        connection = getattr(attached, "_sock", attached)
        connection.settimeout(None)
        start(engine, container)
        if spec.terminal:
            with suppress(*ENGINE_ERRORS):  # A short command may be over already.
                engine.api.resize(container, *reversed(os.get_terminal_size()))
        threading.Thread(target=_send_input, args=(connection,), daemon=True).start()
        with _raw(spec.terminal):
            for stream, data in frames_iter(attached, spec.terminal):
                target = sys.stderr if stream == STDERR else sys.stdout
                target.buffer.write(data)
                target.flush()
        return int(engine.api.wait(container)["StatusCode"])


def _send_input(connection: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(sys.stdin.fileno(), 1 << 16):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


@contextmanager
def _raw(terminal: bool) -> Iterator[None]:
    if not terminal or sys.platform == "win32":
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


def ask_store(engine: Engine, image: str, job: Mapping[str, Any]) -> Generator[str, None, None]:
    """Runs the store's installer in a thin image, on a job that downloads nothing, and yields its output."""
    launch = installer_launch(PYTHON, job)
    return lines(engine, spec_for(engine, Base(image), launch), launch.seconds, Task())
