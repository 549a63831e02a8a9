"""Attention: cuDNN's, whose kernels it compiles at run time with NVRTC, and torch's own fused kernels."""

from __future__ import annotations

import ctypes
import importlib
from functools import partial
from typing import Any, Sequence

from .. import needs
from ..context import Context, Failure, Unsupported, numbers
from ..driver import Ctypes
from ..registry import check, cudnn_check
from .compare import Function, attention_backend, compare, random, require_cudnn
from .kernel import SOURCE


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


SHAPE = (2, 4, 128, 64)


def through_cudnn(ctx: Context, q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Any:
    output = force_cudnn(ctx, q, k, v, mask, causal)
    require_cudnn(output, "CudnnAttention")
    return output


def reference(q: Any, k: Any, v: Any, causal: bool = False) -> Any:
    """Computes attention plainly. k and v may have fewer heads than q."""
    k, v = (tensor.repeat_interleave(q.shape[1] // tensor.shape[1], 1) for tensor in (k, v))
    scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
    if causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:]).triu(1).bool(), float("-inf"))
    return scores.softmax(-1) @ v


def random_inputs(ctx: Context, queries: Sequence[int] = SHAPE, keys: Sequence[int] | None = None) -> dict[str, Any]:
    """Returns q of the first shape, and k and v of the second, which by default is the same."""
    return {"q": random(ctx, *queries), **{name: random(ctx, *(keys or queries)) for name in "kv"}}


def _nvrtc_trouble(ctx: Context) -> str | None:
    """Returns what keeps cuDNN from compiling in this process, or None if nothing does.

    It looks for NVRTC the way cuDNN does: by name.
    """
    major = numbers(ctx.torch.version.cuda)[0]
    try:
        library = ctypes.CDLL(f"libnvrtc.so.{'11.2' if major == 11 else major}")
        Ctypes(library).compile(SOURCE, "--gpu-architecture=compute_80", "PTX")
    except (OSError, Failure) as error:
        return " ".join(str(error).split())
    return None


def compare_attention(
    ctx: Context, attend: Function, inputs: dict[str, Any], precision: str, expected: Function, **options: Any
) -> None:
    """Calls `compare`, and records whether NVRTC works if the attention raises an error."""
    try:
        compare(ctx, attend, inputs, terms=inputs["k"].shape[2], precision=precision, reference=expected, **options)
    except RuntimeError:
        ctx.facts["nvrtc_trouble"] = _nvrtc_trouble(ctx)
        raise


def _compare_cudnn_attention(ctx: Context, precision: str, causal: bool) -> None:
    attend, expected = partial(through_cudnn, ctx, causal=causal), partial(reference, causal=causal)
    compare_attention(ctx, attend, random_inputs(ctx), precision, expected)


def _compare_default_attention(ctx: Context, inputs: dict[str, Any], causal: bool) -> None:
    def attend(q: Any, k: Any, v: Any) -> Any:
        output = ctx.torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        ctx.facts["backend"] = attention_backend(output)
        return output

    compare_attention(ctx, attend, inputs, "float16", partial(reference, causal=causal))


@cudnn_check("attention", feature="attention", needs=needs.cudnn_attention, compiles=True)
def attention(ctx: Context) -> None:
    _compare_cudnn_attention(ctx, "bfloat16", causal=True)


@cudnn_check("attention-fp16", suite="standard", feature="attention", needs=needs.cudnn_attention, compiles=True)
def attention_fp16(ctx: Context) -> None:
    _compare_cudnn_attention(ctx, "float16", causal=False)


@check("attention-default", suite="standard", uses="cudnn", needs=needs.torch_2, compiles=True)
def attention_default(ctx: Context) -> None:
    """Checks attention on whichever backend torch picks by itself, which differs by GPU and release."""
    _compare_default_attention(ctx, random_inputs(ctx), causal=True)
    ctx.result.detail = f"the default attention backend is {ctx.facts['backend']}"


def _attend_with(ctx: Context, backends: list[str], q: Any, k: Any, v: Any, **options: bool) -> Any:
    module = importlib.import_module("torch.nn.attention")
    with module.sdpa_kernel([getattr(module.SDPBackend, name) for name in backends]):
        try:
            ctx.torch._fused_sdp_choice(q, k, v, **options)  # This only asks, and runs no kernel.
        except RuntimeError:
            raise Unsupported("this torch does not offer that attention backend on this GPU") from None
        return ctx.torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)


def _causal(ctx: Context, backend: str) -> None:
    attend, expected = partial(_attend_with, ctx, [backend], is_causal=True), partial(reference, causal=True)
    compare(ctx, attend, random_inputs(ctx), terms=SHAPE[2], precision="float16", reference=expected)


@check("attention-flash", suite="standard", feature="flash-attention", needs=needs.flash_attention)
def attention_flash(ctx: Context) -> None:
    _causal(ctx, "FLASH_ATTENTION")


@check("attention-efficient", suite="standard", needs=needs.chosen_attention)
def attention_efficient(ctx: Context) -> None:
    _causal(ctx, "EFFICIENT_ATTENTION")


@check("attention-odd-length", suite="standard", uses="cudnn", needs=needs.torch_2, compiles=True)
def attention_odd_length(ctx: Context) -> None:
    """Checks cross-attention to the 77 tokens of a text encoder.

    A length that fills no whole tile needs other code.
    """
    _compare_default_attention(ctx, random_inputs(ctx, keys=(*SHAPE[:2], 77, SHAPE[3])), causal=False)


@check("attention-decode", suite="standard", needs=needs.grouped_attention)
def attention_decode(ctx: Context) -> None:
    """Checks one step of text generation with four key-value heads.

    `defect-attention-decode` does this through cuDNN.
    """
    attend = partial(_attend_with, ctx, ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"], enable_gqa=True)
    inputs = random_inputs(ctx, (1, 28, 1, 128), (1, 4, 333, 128))
    compare(ctx, attend, inputs, terms=333, precision="float16", reference=reference, backward=False)
