"""The compatibility rules that a probe applies inside a cell. The controller uses them through its catalog."""

from __future__ import annotations

from typing import Mapping

NO_EAGER_TRITON = "TORCH_DISABLE_NATIVE_JIT"
"""Set to 1, this keeps torch from running ordinary operators through Triton."""
JETSON = frozenset({53, 62, 72, 87, 101, 110})
"""The architectures of Jetson boards, which neither share cubins with their desktop siblings nor run theirs."""


def cubin_runs_on(built: int, gpu: int, cuda: tuple[int, ...] = ()) -> bool:
    """Tells whether a cubin for the sm number `built` runs on a GPU. It serves the later GPUs of its own major too.

    `cuda` is the toolkit that compiled it. From 13.2, Xavier and Orin run the cubins of their desktop siblings.
    """
    if built == gpu:
        return True
    runs_siblings = gpu not in JETSON or (gpu in (72, 87) and cuda >= (13, 2))
    return built < gpu and built // 10 == gpu // 10 and built not in JETSON and runs_siblings


def torch_accepts_cudnn(compiled: tuple[int, ...], loaded: tuple[int, ...]) -> bool:
    """Tells whether a torch that was compiled against one cuDNN accepts the one that is loaded.

    torch needs the major that it was compiled against, and at least that minor. A bare major means its newest.
    """
    return loaded[0] == compiled[0] and loaded[:2] >= compiled[: min(len(loaded), 2)]


def eager_torch_uses_triton(torch: tuple[int, ...], env: Mapping[str, str]) -> bool:
    """Tells whether torch runs some ordinary operators through Triton.

    The outer product of rotary embeddings is one of them.
    """
    return torch[:2] >= (2, 13) and env.get(NO_EAGER_TRITON, "").strip() != "1"


def eager_torch_needs_c_compiler(torch: tuple[int, ...], env: Mapping[str, str]) -> bool:
    """Tells whether torch needs a C compiler and Python's headers for ordinary operators.

    Triton needs them, and only from 2.15 does torch do without Triton where they are missing.
    """
    return eager_torch_uses_triton(torch, env) and torch[:2] < (2, 15)
