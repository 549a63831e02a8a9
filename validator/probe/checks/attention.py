"""cuDNN's fused attention, whose kernels cuDNN compiles at run time with NVRTC."""

from __future__ import annotations

import ctypes
from functools import partial
from typing import Any, Sequence

from .. import needs
from ..autograd_nodes import attention_backend
from ..context import Context, Failure, numbers
from ..cuda_api import Ctypes
from ..registry import check
from .attention_backends import force_cudnn
from .compare import Function, compare, random, require_cudnn
from .kernel import SOURCE

SHAPE = (2, 4, 128, 64)


def through_cudnn(ctx: Context, q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Any:
    output = force_cudnn(ctx, q, k, v, mask, causal)
    require_cudnn(output, "CudnnAttention")
    return output


def reference(q: Any, k: Any, v: Any, causal: bool) -> Any:
    scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
    if causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:]).triu(1).bool(), float("-inf"))
    return scores.softmax(-1) @ v


def grouped_reference(q: Any, k: Any, v: Any) -> Any:
    """Computes the reference attention for k and v with fewer heads than q."""
    k, v = (tensor.repeat_interleave(q.shape[1] // tensor.shape[1], 1) for tensor in (k, v))
    return reference(q, k, v, causal=False)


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
    ctx: Context,
    attend: Function,
    inputs: dict[str, Any],
    precision: str,
    expected: Function,
    finite_only: Sequence[str] = (),
    backward: bool = True,
) -> None:
    try:
        terms = inputs["k"].shape[2]
        compare(
            ctx,
            attend,
            inputs,
            terms=terms,
            precision=precision,
            reference=expected,
            finite_only=finite_only,
            backward=backward,
        )
    except RuntimeError:
        ctx.facts["nvrtc_trouble"] = _nvrtc_trouble(ctx)
        raise


def _attend(ctx: Context, precision: str, causal: bool) -> None:
    attend, expected = partial(through_cudnn, ctx, causal=causal), partial(reference, causal=causal)
    compare_attention(ctx, attend, {name: random(ctx, *SHAPE) for name in "qkv"}, precision, expected)


@check(
    "attention", feature="attention", needs=needs.cudnn_attention, uses="cudnn", cause="cudnn-wrong-results", apart=True
)
def attention(ctx: Context) -> None:
    _attend(ctx, "bfloat16", causal=True)


@check(
    "attention-fp16",
    suite="standard",
    feature="attention",
    needs=needs.cudnn_attention,
    uses="cudnn",
    cause="cudnn-wrong-results",
    apart=True,
)
def attention_fp16(ctx: Context) -> None:
    _attend(ctx, "float16", causal=False)


@check("attention-default", suite="standard", uses="cudnn", needs=needs.torch_2, apart=True)
def attention_default(ctx: Context) -> None:
    """Checks attention on whichever backend torch picks by itself, which differs by GPU and release."""

    def attend(q: Any, k: Any, v: Any) -> Any:
        output = ctx.torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        ctx.facts["backend"] = attention_backend(output)
        return output

    inputs = {name: random(ctx, *SHAPE) for name in "qkv"}
    compare_attention(ctx, attend, inputs, "float16", partial(reference, causal=True))
    ctx.result.detail = f"the default attention backend is {ctx.facts['backend']}"
