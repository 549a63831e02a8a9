"""For which GPUs and releases a check applies. The probe and `plan` ask the same functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Optional

# For each of these torch releases and all before it, the first Python that torch.compile does not support.
_COMPILE_LIMITS = (((2, 0), (3, 11)), ((2, 3), (3, 12)), ((2, 5), (3, 13)), ((2, 9), (3, 14)))


@dataclass(frozen=True)
class Setup:
    """A GPU and the releases that run on it, each as its numbers."""

    capability: tuple[int, ...]
    """Empty if the GPU is not known, in which case nothing is ruled out on its account."""
    torch: tuple[int, ...]
    python: tuple[int, ...]

    def gpu_is_before(self, *capability: int) -> bool:
        return () < self.capability < capability


Need = Callable[[Setup], Optional[str]]
"""Gives the reason why a check cannot apply, or None if it can."""


def ampere(setup: Setup) -> str | None:
    return "needs compute capability 8.0" if setup.gpu_is_before(8, 0) else None


def torch_2(setup: Setup) -> str | None:
    return "needs torch 2.0" if setup.torch < (2, 0) else None


def bf16_convolution(setup: Setup) -> str | None:
    return ampere(setup) or ("torch sends bf16 convolutions to cuDNN only from 2.0" if setup.torch < (2, 0) else None)


def cudnn_attention(setup: Setup) -> str | None:
    oldest = (2, 8) if setup.capability >= (10, 0) else (2, 5)
    too_old = "cuDNN attention needs torch {}.{} on this GPU".format(*oldest) if setup.torch < oldest else None
    return ampere(setup) or too_old


def cudnn_single_query(setup: Setup) -> str | None:
    too_old = "cuDNN attention for a single query needs torch 2.6" if setup.torch < (2, 6) else None
    return cudnn_attention(setup) or too_old


def chosen_attention(setup: Setup) -> str | None:
    return "choosing an attention backend needs torch 2.3" if setup.torch < (2, 3) else None


def flash_attention(setup: Setup) -> str | None:
    return ampere(setup) or chosen_attention(setup)


def grouped_attention(setup: Setup) -> str | None:
    return "attention with fewer key-value heads needs torch 2.5" if setup.torch < (2, 5) else None


def fp8(setup: Setup) -> str | None:
    if setup.gpu_is_before(8, 9):
        return "FP8 needs compute capability 8.9"
    return "the FP8 check needs torch 2.5" if setup.torch < (2, 5) else None


def torch_compile(setup: Setup) -> str | None:
    if setup.torch < (2, 0):
        return torch_2(setup)
    if any(setup.torch[:2] <= torch and setup.python >= python for torch, python in _COMPILE_LIMITS):
        return "this torch cannot compile on this Python"
    return "Triton needs compute capability 7.0" if setup.gpu_is_before(7, 0) else None
