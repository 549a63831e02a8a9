"""What real jobs use and tiny operators do not reach: a large tensor, autocast, a graph, FP8 and a second GPU."""

from __future__ import annotations

from typing import Any

from .. import needs
from ..context import Context, Failure, Mismatch
from ..events import ONE_GPU
from ..registry import check
from ..tolerances import tolerance
from .compare import DEVICE, Function, compare, random

_LARGE_INPUT = (32, 64, 112, 112)
_SAMPLES_AT_ONCE = 2
_COPIED_VALUES = 1 << 22


@check("conv-large", suite="standard", feature="fp16", uses="cudnn", cause="cudnn-wrong-results")
def conv_large(ctx: Context) -> None:
    """Checks a convolution of production size, for which cuDNN picks other kernels.

    The CPU would take seconds, so float64 runs on the GPU, off cuDNN.
    """
    torch, channels = ctx.torch, _LARGE_INPUT[1]
    source = torch.Generator(DEVICE).manual_seed(0)
    x, upstream, weight = (
        torch.randn(shape, device=DEVICE, dtype=torch.float16, generator=source).to(memory_format=torch.channels_last)
        for shape in (_LARGE_INPUT, _LARGE_INPUT, (channels, channels, 3, 3))
    )

    def through_cudnn(x: Any, weight: Any) -> Any:
        return torch.nn.functional.conv2d(x, weight, padding=1)

    def torchs_own(x: Any, weight: Any) -> Any:
        return torch._C._nn.thnn_conv2d(x, weight, (3, 3), None, (1, 1), (1, 1))

    def both_passes(convolve: Function, x: Any, weight: Any, upstream: Any) -> list[Any]:
        leaves = [x.detach().requires_grad_(), weight.detach().requires_grad_()]
        output = convolve(*leaves)
        return [output.detach(), *torch.autograd.grad((output * upstream).sum(), leaves)]

    got = ctx.timed(lambda: both_passes(through_cudnn, x, weight, upstream), torch.cuda.synchronize)
    distances, scales, weight_gradient = [], [], 0
    with ctx.turn_on_the_gpu():
        for start in range(0, len(x), _SAMPLES_AT_ONCE):  # All at once would need over a GB.
            part = slice(start, start + _SAMPLES_AT_ONCE)
            *exact, share = both_passes(
                torchs_own, *(t.double().contiguous() for t in (x[part], weight, upstream[part]))
            )
            weight_gradient += share
            distances.append(torch.stack([(mine[part] - right).abs().max() for mine, right in zip(got, exact)]))
            scales.append(torch.stack([right.abs().max() for right in exact]))
        errors = (torch.stack(distances).amax(0) / torch.stack(scales).amax(0)).tolist()
    errors.append(float((got[2] - weight_gradient).abs().max() / torch.abs(weight_gradient).max()))
    for what, error in zip(("the output", "the gradient of the input", "the gradient of the weight"), errors):
        ctx.judge(what, error, tolerance("float16", x.numel() // channels))


def _small_network(ctx: Context, x: Any, filters: Any, weight: Any) -> Any:
    functions = ctx.torch.nn.functional
    features = functions.gelu(functions.conv2d(x, filters, padding=1))
    return functions.linear(functions.layer_norm(features.flatten(1), weight.shape[1:]), weight)


def _network_inputs(ctx: Context) -> dict[str, Any]:
    return {
        "the input": random(ctx, 4, 32, 16, 16),
        "the filters": random(ctx, 32, 32, 3, 3) / 16,
        "the weight": random(ctx, 16, 32 * 16 * 16) / 64,
    }


@check("autocast", suite="standard", feature="fp16", uses="cudnn", needs=needs.torch_2)
def autocast(ctx: Context) -> None:
    """Checks a network with float32 weights, whose products run in float16 and whose normalisation in float32."""
    torch = ctx.torch

    def mixed(*inputs: Any) -> Any:
        with torch.autocast(DEVICE, torch.float16):
            output = _small_network(ctx, *(value.float() for value in inputs))
        if output.dtype != torch.float16:
            raise Failure(f"autocast left a linear layer in {output.dtype}", "wrong-results")
        return output

    def exact(*inputs: Any) -> Any:
        return _small_network(ctx, *inputs)

    compare(ctx, mixed, _network_inputs(ctx), terms=32 * 16 * 16, precision="float16", reference=exact)


@check("cuda-graph", suite="standard", feature="cuda-graphs", optional=True, uses="cudnn", needs=needs.torch_2)
def cuda_graph(ctx: Context) -> None:
    """Checks the replay of a CUDA graph.

    It is captured on zeros, so only a replay that reads the new inputs gives the right result.
    """
    torch, inputs = ctx.torch, _network_inputs(ctx)
    held = [torch.zeros(value.shape, dtype=torch.float16, device=DEVICE) for value in inputs.values()]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        _small_network(ctx, *held)  # The libraries must have made their handles before the capture.
        graph.capture_begin()
        try:
            output = _small_network(ctx, *held)
        finally:
            graph.capture_end()
    torch.cuda.synchronize()

    def replay(*values: Any) -> Any:
        for place, value in zip(held, values):
            place.copy_(value)
        graph.replay()
        return output.clone()

    def exact(*values: Any) -> Any:
        return _small_network(ctx, *values)

    compare(ctx, replay, inputs, terms=32 * 16 * 16, precision="float16", reference=exact, backward=False)


@check("matmul-fp8", suite="standard", feature="fp8", optional=True, needs=needs.fp8)
def matmul_fp8(ctx: Context) -> None:
    """Checks a matrix product in FP8.

    The inputs are values that FP8 holds exactly, so only the sum and the bf16 result are rounded.
    """
    torch, fp8 = ctx.torch, ctx.torch.float8_e4m3fn
    scales = [torch.tensor(scale, device=DEVICE) for scale in (0.5, 3.0)]

    def multiply(a: Any, b: Any) -> Any:
        return torch._scaled_mm(a.to(fp8), b.to(fp8).T, *scales, out_dtype=torch.bfloat16)

    inputs = {name: random(ctx, 128, 256).float().to(fp8).double() for name in "ab"}
    compare(
        ctx, multiply, inputs, terms=256, precision="bfloat16", reference=lambda a, b: 1.5 * a @ b.T, backward=False
    )


def _one_gpu(ctx: Context) -> str | None:
    return ONE_GPU if ctx.torch.cuda.device_count() < 2 else None


@check("peer-copy", suite="standard", feature="peer-copy", optional=True, obstacle=_one_gpu, cause="peer-copy-broken")
def peer_copy(ctx: Context) -> None:
    """Checks that data survives a copy between two GPUs, in both directions.

    Where an IOMMU or a PCIe switch drops direct transfers, the copy reports no error and the data is lost.
    """
    torch = ctx.torch
    direct = ctx.facts["direct"] = torch.cuda.can_device_access_peer(0, 1)
    for source, target in ((0, 1), (1, 0)):
        sent = torch.arange(_COPIED_VALUES, dtype=torch.int32) * 2 + source + 1
        arrived = sent.to(f"{DEVICE}:{source}").to(f"{DEVICE}:{target}").cpu()
        if wrong := int((arrived != sent).sum()):
            raise Mismatch(f"{wrong} of {len(sent)} values changed in a copy from GPU {source} to GPU {target}")
    ctx.result.detail = "directly" if direct else "through the host's memory, as these GPUs have no direct link"
