"""The one program of a job. It runs on the compute node, and starts the commands that it is sent on stdin.

A job thus serves every cell of its class, and needs no job steps, which share a GPU only in recent releases of Slurm.
It imports nothing from the rest of validator. Each message is one line of JSON, and its own follow the job's token:

    to it      {"id": 1, "command": [...], "env": {...}}    {"id": 1} stops that command
    from it    {"environ": {...}}    {"id": 1, "line": "..."}    {"id": 1, "end": "done" | "suspended" | "unstartable"}

The end of stdin ends the job, so a job does not outlive its run.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_LONGEST_LINE = 1 << 18


class Agent:
    """The server that starts and stops a job's commands, and passes their output on."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._speaking = threading.Lock()
        self._is_ending = False
        self._continuations = 0

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, self._end)
        signal.signal(signal.SIGCONT, self._continued)
        self._say(environ=dict(os.environ))
        for request in map(json.loads, sys.stdin.buffer):
            if "command" in request:
                self._start(request["id"], request["command"], request["env"])
            elif process := self._running.get(request["id"]):
                _in_thread(_stop, process)
        self._end()

    def _say(self, **message: Any) -> None:
        """Sends a message to the controller, unless the job is ending.

        When Slurm ends the job it kills the checks too, and that must not be reported as their crash.
        """
        with self._speaking:
            if not self._is_ending:
                print(f"\n{self._token}{json.dumps(message)}", flush=True)

    def _start(self, number: int, command: list[str], env: dict[str, str]) -> None:
        try:
            self._running[number] = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            self._say(id=number, end="unstartable", why=error.strerror)
        else:
            _in_thread(self._follow, number)

    def _follow(self, number: int) -> None:
        process, continuations = self._running[number], self._continuations
        assert process.stdout
        with process.stdout as output:
            while line := output.readline(_LONGEST_LINE):
                self._say(id=number, line=line.decode("utf-8", "replace").rstrip("\r\n"))
        _stop(process)
        del self._running[number]
        self._say(id=number, end="done" if continuations == self._continuations else "suspended")

    def _continued(self, *_: object) -> None:
        self._continuations += 1

    def _end(self, *_: object) -> None:
        self._is_ending = True
        for process in list(self._running.values()):
            _stop(process)
        os._exit(0)


def _in_thread(work: Callable[[Any], None], argument: Any) -> None:
    """Starts the work in a thread that blocks the signals that the agent handles.

    Python handles signals only in the main thread, and one that went to another would not end its wait for input.
    """

    def without_signals() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCONT])
        work(argument)

    threading.Thread(target=without_signals, daemon=True).start()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()  # The probe takes its workers down with it.
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    Agent(sys.argv[1]).serve()
