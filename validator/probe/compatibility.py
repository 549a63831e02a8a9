"""The two compatibility rules that a probe applies inside a cell. The controller uses them through its catalog."""

from __future__ import annotations

JETSON = frozenset({53, 62, 72, 87, 101, 110})
"""The architectures of Jetson boards, which neither share cubins with their desktop siblings nor run theirs."""


def cubin_runs_on(built: int, gpu: int, cuda: tuple[int, ...] = ()) -> bool:
    """Whether a cubin for the sm number `built` runs on a GPU: it serves the later GPUs of its own major too.

    `cuda` is the toolkit that compiled it. From 13.2, Xavier and Orin run the cubins of their desktop siblings.
    """
    if built == gpu:
        return True
    runs_siblings = gpu not in JETSON or (gpu in (72, 87) and cuda >= (13, 2))
    return built < gpu and built // 10 == gpu // 10 and built not in JETSON and runs_siblings


def torch_accepts_cudnn(compiled: tuple[int, ...], loaded: tuple[int, ...]) -> bool:
    """torch needs the major that it was compiled against, and at least that minor. A bare major means its newest."""
    return loaded[0] == compiled[0] and loaded[:2] >= compiled[: min(len(loaded), 2)]
