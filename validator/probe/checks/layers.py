"""cuDNN's convolution, batch normalisation and recurrent networks."""

from __future__ import annotations

import math
import warnings
from typing import Any

from .. import needs
from ..context import Context, Failure, Unsupported
from ..registry import check, cudnn_check
from .compare import DEVICE, compare, convolution_backend, random, require_cudnn


def _plain_case_uses_cudnn(ctx: Context) -> bool:
    """Tells whether torch sends an ordinary convolution to cuDNN.

    If it does, torch has a rule of its own for the case at hand. If not, cuDNN is switched off altogether.
    """
    plain_x, plain_weight = (ctx.torch.zeros(shape, device=DEVICE) for shape in ((2, 8, 8, 8), (8, 8, 3, 3)))
    return convolution_backend(ctx.torch, plain_x, plain_weight) == "Cudnn"


def convolve(
    ctx: Context,
    shape: tuple[int, ...],
    filters: tuple[int, ...],
    precision: str,
    *,
    channels_last: bool = False,
    prove_backward: bool = True,
) -> None:
    """Compares one convolution through cuDNN with float64.

    The forward pass calls cuDNN by name, where the usual entry point could fall back without a word.
    """
    torch, groups = ctx.torch, shape[1] // filters[1]
    ones, padding = [1] * len(shape[2:]), [size // 2 for size in filters[2:]]

    def through_cudnn(x: Any, weight: Any) -> Any:
        if channels_last:
            x, weight = (value.to(memory_format=torch.channels_last) for value in (x, weight))
        backend = ctx.facts["backend"] = convolution_backend(ctx.torch, x, weight, groups)
        if prove_backward and backend != "Cudnn":
            if _plain_case_uses_cudnn(ctx):
                raise Unsupported(f"this torch runs such a convolution as {backend}, not through cuDNN")
            raise Failure(f"the backward pass would run as {backend}, not through cuDNN", "cudnn-not-used")
        allow_tf32 = not ctx.plan.keeps_settings and torch.backends.cudnn.allow_tf32
        return torch.cudnn_convolution(x, weight, padding, ones, ones, groups, False, False, allow_tf32)

    def reference(x: Any, weight: Any) -> Any:
        return getattr(torch.nn.functional, f"conv{len(ones)}d")(x, weight, padding=padding, groups=groups)

    inputs = {"the input": random(ctx, *shape), "the weight": random(ctx, *filters)}
    terms = max(math.prod(filters[1:]), math.prod(shape) // shape[1])
    compare(ctx, through_cudnn, inputs, terms=terms, precision=precision, reference=reference)


def _register_convolution(
    name: str,
    precision: str,
    shape: tuple[int, ...] = (4, 32, 16, 16),
    filters: tuple[int, ...] = (32, 32, 3, 3),
    suite: str = "standard",
    feature: str | None = None,
    need: needs.Need | None = None,
    channels_last: bool = False,
) -> None:
    @cudnn_check(name, suite=suite, feature=feature, needs=need)
    def body(ctx: Context) -> None:
        convolve(ctx, shape, filters, precision, channels_last=channels_last)


_register_convolution("conv", "float32", suite="quick")
# Wide and channels-last, or cuDNN would see no gain in tensor cores and stay with float32.
_register_convolution(
    "conv-tf32", "tf32", (8, 64, 16, 16), (64, 64, 3, 3), feature="tf32", need=needs.ampere, channels_last=True
)
_register_convolution("conv-fp16", "float16", feature="fp16")
_register_convolution("conv-bf16", "bfloat16", feature="bf16", need=needs.bf16_convolution)
_register_convolution("conv-channels-last", "float16", channels_last=True)
_register_convolution("conv-depthwise", "float16", filters=(32, 1, 3, 3), channels_last=True)
_register_convolution("conv-3d", "float32", shape=(2, 8, 6, 10, 10), filters=(16, 8, 3, 3, 3))


@cudnn_check("batch-norm")
def batch_norm(ctx: Context) -> None:
    def normalise(x: Any, weight: Any, bias: Any) -> Any:
        mean, variance = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
        output = ctx.torch.nn.functional.batch_norm(x, mean, variance, weight, bias, training=True)
        if x.device.type == DEVICE:
            require_cudnn(output, "CudnnBatchNorm")
        return output

    inputs = {"the input": random(ctx, 8, 16, 12, 12), "the weight": random(ctx, 16), "the bias": random(ctx, 16)}
    compare(ctx, normalise, inputs, terms=8 * 12 * 12, may_use_tf32=False)


@check("conv-default", suite="standard", feature="cudnn-default", optional=True, uses="cudnn")
def conv_default(ctx: Context) -> None:
    """Checks that ordinary convolutions pick cuDNN by themselves. Off it they are several times slower and larger."""
    torch, backends = ctx.torch, {}
    inputs = {"the input": random(ctx, 4, 16, 12, 12), "the weight": random(ctx, 16, 16, 3, 3)}
    ctx.facts["control_failed"] = True  # Only the choice of backend is optional: wrong numbers fail the cell.
    compare(ctx, torch.nn.functional.conv2d, inputs, terms=4 * 12 * 12)
    del ctx.facts["control_failed"]
    for dtype in ["float32", "float16"] + ([] if needs.bf16_convolution(ctx.setup) else ["bfloat16"]):
        for dims in (2, 3):
            x, weight = (
                torch.zeros(shape, dtype=getattr(torch, dtype), device=DEVICE, requires_grad=True)
                for shape in ((2, 16) + (8,) * dims, (32, 16) + (3,) * dims)
            )
            backends[f"conv{dims}d {dtype}"] = convolution_backend(ctx.torch, x, weight)
    ctx.facts["backends"] = backends
    fallen = [f"{case} ({backend})" for case, backend in backends.items() if backend != "Cudnn"]
    if fallen:
        raise Failure(f"torch does not use cuDNN by default for {', '.join(fallen)}", "cudnn-performance-regression")


STEPS, BATCH, WIDTH = 12, 4, 32
LENGTHS = (12, 9, 5, 1)


def _recur(ctx: Context, kind: str, precision: str, packed: bool) -> None:
    torch, rows = ctx.torch, {"gru": 3, "lstm": 4}[kind] * WIDTH

    def run(x: Any, *weights: Any) -> Any:
        state = x.new_zeros(1, BATCH, WIDTH)
        hidden = (state, state) if kind == "lstm" else state
        options = (list(weights), True, 1, 0.0, True, False)  # biases, one layer, no dropout, training, one way
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
            if packed:
                sequences = torch.nn.utils.rnn.pack_padded_sequence(x, list(LENGTHS))
                output = getattr(torch, kind)(sequences.data, sequences.batch_sizes, hidden, *options)[0]
            else:
                output = getattr(torch, kind)(x, hidden, *options, False)[0]
        if x.device.type == DEVICE:
            require_cudnn(output, "CudnnRnn")
        return output

    shapes = {"weight_ih": (rows, WIDTH), "weight_hh": (rows, WIDTH), "bias_ih": (rows,), "bias_hh": (rows,)}
    weights = {name: random(ctx, *shape) * 0.1 for name, shape in shapes.items()}
    inputs = {"the input": random(ctx, STEPS, BATCH, WIDTH), **weights}
    compare(ctx, run, inputs, terms=STEPS * (rows + WIDTH), precision=precision)


def _register_rnn(
    name: str,
    precision: str = "float32",
    suite: str = "standard",
    feature: str | None = None,
    need: needs.Need | None = None,
) -> None:
    @cudnn_check(name, suite=suite, feature=feature, needs=need)
    def body(ctx: Context) -> None:
        _recur(ctx, name.split("-")[0], precision, packed=name.endswith("packed"))


_register_rnn("gru", suite="quick")
_register_rnn("lstm", suite="quick")
_register_rnn("gru-tf32", "tf32", feature="tf32", need=needs.ampere)
_register_rnn("lstm-fp16", "float16", feature="fp16")
_register_rnn("gru-packed")
_register_rnn("lstm-packed")
