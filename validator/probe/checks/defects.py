"""Known defects of cuDNN, and of torch's use of it, that fit in a small tensor.

Each check runs a control first, which the defect is known to spare.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from .. import needs
from ..context import Context, Mismatch
from ..registry import cudnn_check
from .attention import compare_attention, force_cudnn, random_inputs, reference, through_cudnn
from .compare import DEVICE, random
from .layers import convolve

WIDTH = 64
Case = Callable[[Context, bool], None]


def defect(name: str, trigger: str, need: needs.Need | None = None) -> Callable[[Case], Case]:
    """Registers `case(ctx, triggered)`, which runs once as the control and once with the trigger."""

    def register(case: Case) -> Case:
        @cudnn_check(
            name,
            suite="standard",
            feature="no-defects",
            optional=True,
            needs=need,
            compiles=name.startswith("defect-attention"),
        )
        def body(ctx: Context) -> None:
            try:
                case(ctx, False)
            except Mismatch as error:
                ctx.facts["control_failed"] = True  # That is not the known defect, so it fails the cell.
                raise Mismatch(f"{error}, even without {trigger}") from None
            try:
                case(ctx, True)
            except Mismatch as error:
                raise Mismatch(f"{error} with {trigger}; the control is clean") from None

        return case

    return register


def _very_negative_logits(ctx: Context, heads: int, queries: int, keys: int) -> dict[str, Any]:
    """Returns q, k and v for which every logit is near -120, where exp() of its negation overflows float32."""
    return {
        "q": random(ctx, 1, heads, queries, WIDTH) * 0.01 - 15**0.5,
        "k": random(ctx, 1, heads, keys, WIDTH) * 0.01 + 15**0.5,
        "v": random(ctx, 1, heads, keys, WIDTH),
    }


def _compare_extremes(ctx: Context, attend: Callable[..., Any], inputs: dict[str, Any], causal: bool) -> None:
    # With near-equal keys the true gradients of q and k are differences of large terms, which bf16 cannot resolve.
    compare_attention(ctx, attend, inputs, "bfloat16", partial(reference, causal=causal), finite_only=("q", "k"))


@defect("defect-attention-mask", "a boolean mask, length 704 and very negative logits", needs.cudnn_attention)
def attention_mask(ctx: Context, triggered: bool) -> None:
    """Checks for pytorch/pytorch#196678, which shows at lengths of 64 modulo 128."""
    length = 704 if triggered else 640
    mask = ctx.torch.ones(length, length, dtype=ctx.torch.bool, device=DEVICE).tril()
    inputs = _very_negative_logits(ctx, 1, length, length)
    _compare_extremes(ctx, lambda q, k, v: through_cudnn(ctx, q, k, v, mask), inputs, causal=True)


@defect("defect-attention-one-query", "one query and very negative logits", needs.cudnn_single_query)
def attention_one_query(ctx: Context, triggered: bool) -> None:
    """Checks for NVIDIA/cudnn-frontend#1072 and #160, which show with a single query."""
    inputs = _very_negative_logits(ctx, 2, 1 if triggered else 2, 128)
    if not triggered:
        inputs.update(q=random(ctx, *inputs["q"].shape), k=random(ctx, *inputs["k"].shape))
    _compare_extremes(ctx, lambda q, k, v: through_cudnn(ctx, q, k, v), inputs, causal=False)


@defect("defect-attention-decode", "one query and four key-value heads", needs.cudnn_single_query)
def attention_decode(ctx: Context, triggered: bool) -> None:
    """Checks for pytorch/pytorch#193893.

    It runs one step of text generation, with the heads of a model that was reported to go wrong.
    """
    heads, shared_heads = (28, 4) if triggered else (32, 8)
    inputs = random_inputs(ctx, (1, heads, 1, 128), (1, shared_heads, 333, 128))
    compare_attention(ctx, partial(force_cudnn, ctx, grouped=True), inputs, "bfloat16", reference, backward=False)


def _attend_and_merge(ctx: Context, length: int, merge_heads: bool) -> None:
    """Compares cuDNN's attention with float64, with the output's heads merged if `merge_heads` is set.

    Merging the heads makes the output's gradient arrive with other strides than the output has.
    """

    def finish(output: Any) -> Any:
        return output.transpose(1, 2).flatten(2) if merge_heads else output

    compare_attention(
        ctx,
        lambda q, k, v: finish(through_cudnn(ctx, q, k, v)),
        random_inputs(ctx, (2, 4, length, WIDTH)),
        "float16",
        lambda q, k, v: finish(reference(q, k, v, False)),
    )


@defect("defect-attention-strides", "a transposed output gradient", needs.cudnn_attention)
def attention_strides(ctx: Context, triggered: bool) -> None:
    """Checks for pytorch/pytorch#141147, which shows with a transposed gradient of the output.

    The two cases differ in length, so that neither meets the other's cached plan.
    """
    _attend_and_merge(ctx, 256 if triggered else 128, merge_heads=triggered)


@defect("defect-attention-plan-reuse", "a second gradient layout for a shape already seen", needs.cudnn_attention)
def attention_plan_reuse(ctx: Context, triggered: bool) -> None:
    """Checks attention with a second layout of the gradient, for a shape that torch has already seen.

    The backward plan that torch caches for a shape keeps the strides of the first gradient that it saw.
    """
    _attend_and_merge(ctx, 128, merge_heads=triggered)


@defect("defect-conv-batch", "an fp16 batch of 1251")
def conv_batch(ctx: Context, triggered: bool) -> None:
    """Checks for pytorch/pytorch#59515. torch runs a 1D convolution as this 2D one."""
    convolve(ctx, (1251 if triggered else 1250, 8, 1, 8), (8, 8, 1, 3), "float16")


@defect("defect-conv-3d", "a 3x1x1 kernel in fp16")
def conv_3d(ctx: Context, triggered: bool) -> None:
    """Checks for pytorch/pytorch#40275, which shows with a 3x1x1 kernel in fp16.

    Some releases of torch take the backward pass off cuDNN, as `conv-default` shows.
    """
    convolve(ctx, (1, 8, 5, 7, 13), (8, 8, 3, 1, 1), "float16" if triggered else "float32", prove_backward=False)
