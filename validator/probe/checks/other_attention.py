"""The attention that real models run, on torch's own fused kernels and on whichever torch picks."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

from .. import needs
from ..autograd_nodes import attention_backend
from ..context import Context, Unsupported
from ..registry import check
from .attention import SHAPE, compare_attention, grouped_reference, reference
from .compare import compare, random


def _attend(ctx: Context, backends: list[str], q: Any, k: Any, v: Any, **options: bool) -> Any:
    module = importlib.import_module("torch.nn.attention")
    with module.sdpa_kernel([getattr(module.SDPBackend, name) for name in backends]):
        try:
            ctx.torch._fused_sdp_choice(q, k, v, **options)  # This only asks, and runs no kernel.
        except RuntimeError:
            raise Unsupported("this torch does not offer that attention backend on this GPU") from None
        return ctx.torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)


def _causal(ctx: Context, backend: str) -> None:
    attend, inputs = partial(_attend, ctx, [backend], is_causal=True), {name: random(ctx, *SHAPE) for name in "qkv"}
    compare(ctx, attend, inputs, terms=SHAPE[2], precision="float16", reference=partial(reference, causal=True))


@check("attention-flash", suite="standard", feature="flash-attention", needs=needs.flash_attention)
def attention_flash(ctx: Context) -> None:
    _causal(ctx, "FLASH_ATTENTION")


@check("attention-efficient", suite="standard", needs=needs.chosen_attention)
def attention_efficient(ctx: Context) -> None:
    _causal(ctx, "EFFICIENT_ATTENTION")


@check("attention-odd-length", suite="standard", uses="cudnn", needs=needs.torch_2, apart=True)
def attention_odd_length(ctx: Context) -> None:
    """Checks cross-attention to the 77 tokens of a text encoder.

    A length that fills no whole tile needs other code.
    """

    def attend(q: Any, k: Any, v: Any) -> Any:
        output = ctx.torch.nn.functional.scaled_dot_product_attention(q, k, v)
        ctx.facts["backend"] = attention_backend(output)
        return output

    inputs = {"q": random(ctx, *SHAPE), **{name: random(ctx, *SHAPE[:2], 77, SHAPE[3]) for name in "kv"}}
    compare_attention(ctx, attend, inputs, "float16", partial(reference, causal=False))


@check("attention-decode", suite="standard", needs=needs.grouped_attention)
def attention_decode(ctx: Context) -> None:
    """Checks one step of text generation with four key-value heads.

    `defect-attention-decode` does this through cuDNN.
    """
    attend = partial(_attend, ctx, ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"], enable_gqa=True)
    inputs = {"q": random(ctx, 1, 28, 1, 128), **{name: random(ctx, 1, 4, 333, 128) for name in "kv"}}
    compare(ctx, attend, inputs, terms=333, precision="float16", reference=grouped_reference, backward=False)
