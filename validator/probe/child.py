"""Child processes: reading their output against a deadline, and keeping them away from the store and the network."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import os
import re
import select
import signal
import socket
import struct
import subprocess
import time
from dataclasses import replace
from typing import Any, Callable

from . import events
from .events import Result, Start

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

    def next_result(
        self, check: str, token: str, output: Output, deadline: float, on_start: Callable[[str], None] = lambda _: None
    ) -> Result:
        """Returns the next result that the child reports, or a failure of `check` if it ends or hangs before that.

        `on_start` is told of each check or stage that the child begins.
        """
        began = time.monotonic()
        try:
            while (line := self.read_line(deadline)) is not None:
                text, event = events.split(token, line)
                if text.strip():
                    output.add(text)
                if isinstance(event, Start):
                    on_start(event.check)
                elif isinstance(event, Result):
                    return replace(event, output=output.tail()) if event.status == "fail" else event
        except TimeoutError:
            detail = f"no result after {time.monotonic() - began:.0f} s"
            return Result(check, "fail", ended="timeout", detail=detail, output=output.tail())
        code = self.returncode or 0
        return Result(check, "fail", facts={"exit": code}, output=output.tail()).fail("crash", describe_exit(code))


RUNNING: set[Child] = set()


LOG_BYTES_PER_CHECK = 1 << 18
TAIL_LINES = 60


class Output:
    """The output of one check. Its start goes to the log, and its end is kept for diagnosis."""

    def __init__(self, label: str, logged: bool = True) -> None:
        self._label, self._room = label, LOG_BYTES_PER_CHECK if logged else 0
        self._tail: collections.deque[str] = collections.deque(maxlen=TAIL_LINES)

    def add(self, line: str) -> None:
        line = shortened(line, 2000)
        self._tail.append(line)
        if self._room > 0:
            self._room -= len(line) + len(self._label) + 4
            events.write(f"[{self._label}] {line}" + ("\n[the rest is left out]" if self._room <= 0 else ""))

    def tail(self) -> str:
        return shortened("\n".join(self._tail)[::-1], 12000)[::-1]


def shortened(text: str, most: int) -> str:
    """Returns the text, cut to at most `most` characters.

    It cuts between words if there are several, since a part of a secret would no longer be recognised and hidden.
    """
    if len(text) <= most:
        return text
    words = re.match(r"(?s)(.+)[\s'\",]", text[: most + 1])
    return words[1] if words else text[:most]


def describe_exit(code: int) -> str:
    names = {int(number): number.name for number in signal.Signals}
    return (
        f"the process was killed by {names.get(-code, -code)}" if code < 0 else f"the process exited with status {code}"
    )


_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_KEPT_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a user namespace may not drop
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def confine(store: str, network: bool) -> None:
    """Makes the store read-only for this process and its children, and cuts them off the network unless `network`.

    Raises OSError where namespaces are not allowed.
    """
    import fcntl

    libc = ctypes.CDLL(None, use_errno=True)

    def call(name: str, *args: object) -> None:
        if getattr(libc, name)(*args):
            raise OSError(ctypes.get_errno(), f"{name} was refused")

    user, group = os.getuid(), os.getgid()
    call("unshare", _NEW_MOUNTS | (_NEW_USER if user else 0) | (0 if network else _NEW_NETWORK))
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    call("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None)
    path, kept = os.fsencode(store), os.statvfs(store).f_flag & _KEPT_FLAGS
    call("mount", path, path, None, ctypes.c_ulong(_BIND), None)
    call("mount", None, path, None, ctypes.c_ulong(_REMOUNT | _BIND | _READ_ONLY | kept), None)
    if not network:  # A container without a network still has its loopback.
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
