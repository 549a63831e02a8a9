"""Joins this process's stdin and stdout to a container."""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from docker.utils.socket import STDERR, frames_iter

from validator.backends.docker import containers
from validator.backends.docker.containers import Spec
from validator.backends.docker.engine import ENGINE_ERRORS, Engine
from validator.tasks import Task


def interact(engine: Engine, spec: Spec, task: Task) -> int:
    """Gives the container's exit status."""
    with containers.created(engine, spec, task) as container:
        attached = engine.api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        connection = getattr(attached, "_sock", attached)
        connection.settimeout(None)
        containers.start(engine, container)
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
