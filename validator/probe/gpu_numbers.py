"""Names GPUs by number for code that is not validator's. vLLM, for one, crashes on a UUID in CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import functools
import subprocess
import sys

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_AS_IN_NVIDIA_SMI = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
_SECONDS = 60


def numbered(env: dict[str, str], archive: str) -> dict[str, str]:
    """Returns variables that select the same GPUs by number, or by no variable if those are all that there are."""
    wanted = env.get(_VISIBLE, "").split(",")
    if not all(name.startswith(("GPU-", "MIG-")) for name in wanted):
        return env
    unlimited = {name: value for name, value in env.items() if name != _VISIBLE}
    present = _uuids(archive, tuple({**unlimited, **_AS_IN_NVIDIA_SMI}.items()))
    if set(wanted) == set(present):
        return unlimited
    if not set(wanted) <= set(present):  # Of several MIG slices, CUDA reaches all but the first only by UUID.
        return env
    return {**unlimited, **_AS_IN_NVIDIA_SMI, _VISIBLE: ",".join(str(present.index(name)) for name in wanted)}


@functools.lru_cache(maxsize=None)
def _uuids(archive: str, env: tuple[tuple[str, str], ...]) -> list[str]:
    """Returns the UUIDs of the GPUs that CUDA sees with these variables.

    It asks in a process of its own, since the supervisor never loads CUDA.
    """
    command = [sys.executable, "-I", "-B", archive, "uuids"]
    try:
        return subprocess.run(command, env=dict(env), capture_output=True, text=True, timeout=_SECONDS).stdout.split()
    except subprocess.TimeoutExpired:
        return []
