"""Asks torch which attention it would send to cuDNN. Asking runs no kernel and loads no NVRTC."""

from __future__ import annotations

import importlib
from typing import Any

from .. import needs
from ..context import Context, Unsupported
from .compare import DEVICE


def prefers_cudnn(ctx: Context) -> bool | None:
    """Tells whether attention, with a mask or without, goes through cuDNN without being told to.

    It returns None if torch cannot say.
    """
    if needs.cudnn_attention(ctx.setup):
        return False
    torch = ctx.torch
    try:
        cudnn = int(importlib.import_module("torch.nn.attention").SDPBackend.CUDNN_ATTENTION)
        q = torch.zeros(1, 2, 128, 64, dtype=torch.float16, device=DEVICE, requires_grad=True)
        return cudnn in [torch._fused_sdp_choice(q, q, q, mask) for mask in (None, q.new_zeros(128, 128))]
    except (AttributeError, TypeError, RuntimeError):  # The function is private, and any release may change it.
        return None


def force_cudnn(
    ctx: Context, q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False, grouped: bool = False
) -> Any:
    """Runs attention with every backend but cuDNN switched off. With `grouped`, k and v have fewer heads than q."""
    backends, cuda = importlib.import_module("torch.nn.attention"), ctx.torch.backends.cuda
    with backends.sdpa_kernel(backends.SDPBackend.CUDNN_ATTENTION):
        if not cuda.can_use_cudnn_attention(cuda.SDPAParams(q, k, v, mask, 0.0, causal, grouped)):
            raise Unsupported("this torch does not send such attention to cuDNN on this GPU")
        attend = ctx.torch.nn.functional.scaled_dot_product_attention
        return attend(q, k, v, attn_mask=mask, is_causal=causal, enable_gqa=grouped)
