"""Runs a program on this machine and yields its output line by line."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from validator.probe.child import LONGEST_LINE
from validator.tasks import Task


def lines(command: Sequence[str], env: Mapping[str, str], seconds: float, task: Task) -> Iterator[str]:
    """Past `seconds`, and on Ctrl-C, the program and its children are stopped."""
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
            for line in task.follow(iter(lambda: output.readline(LONGEST_LINE), b""), seconds):
                yield line.decode("utf-8", "replace").rstrip("\r\n")
        except TimeoutError:
            yield f"timed out after {seconds:.0f} s"
        finally:
            process.terminate()  # The probe takes its workers down with it.
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            if os.name == "posix":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
