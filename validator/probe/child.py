"""A child process whose output is read line by line against a deadline."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time
from typing import Any

LONGEST_LINE = 1 << 18
_POLL_SECONDS = 0.2


class Child:
    """A running child process. Leaving the `with` block kills it and all that it started."""

    def __init__(self, command: list[str], env: dict[str, str], cwd: str | None = None) -> None:
        self._process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdout
        self._pipe = self._process.stdout
        self._buffer = b""
        self._closed = False

    def __enter__(self) -> Child:
        RUNNING.add(self)
        return self

    def __exit__(self, *_: Any) -> None:
        self.kill()
        self._pipe.close()
        RUNNING.discard(self)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # A process stuck in the driver cannot be killed.
            self._process.wait(10)

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    def read_line(self, deadline: float) -> str | None:
        """Returns the child's next line of output, or None once the child has ended.

        Raises TimeoutError past `deadline`, which is on the monotonic clock.
        """
        while b"\n" not in self._buffer and len(self._buffer) < LONGEST_LINE:
            if time.monotonic() > deadline:
                raise TimeoutError
            ended = self._process.poll() is not None
            if not self._closed and select.select([self._pipe], [], [], 0 if ended else _POLL_SECONDS)[0]:
                chunk = os.read(self._pipe.fileno(), 1 << 16)
                self._buffer += chunk
                self._closed = not chunk
            elif ended:  # The end of the pipe is no sign: something that the child forked may hold it open.
                if not self._buffer:
                    return None
                break
            elif self._closed:
                time.sleep(0.005)
        line, _, self._buffer = self._buffer.partition(b"\n")
        return line.decode("utf-8", "replace")


RUNNING: set[Child] = set()
