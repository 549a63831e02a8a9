"""Lets the processes of one probe take turns on the GPU, so that one does not lengthen what another is timing."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from typing import Iterator

_LONGEST_WAIT_SECONDS = 2
"""A process that hangs during its turn must not take the others' checks with it."""


@contextlib.contextmanager
def turn_on_the_gpu() -> Iterator[None]:
    import fcntl  # Unix only, and the controller imports this module anywhere.

    with open(os.path.join(tempfile.gettempdir(), "gpu-turn"), "w") as file:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except OSError:
                time.sleep(0.002)
        yield
