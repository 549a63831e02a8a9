"""The checks that time production-size workloads."""

from __future__ import annotations

from functools import partial
from typing import Callable

from .. import needs
from ..context import Context
from ..registry import check
from ..speed import timing, workloads
from ..speed.monitor import Monitor
from .compare import DEVICE

_WAIT_SHARE = 0.5
"""The first workload waits this part of a check's time for others to leave the GPU."""
_SETTLING_SECONDS = 1.5
"""NVML's figure for the load covers up to the last second, so our own work shows in it for that long."""


def _has_the_gpu(ctx: Context) -> bool:
    if "monitor" not in ctx.shared:
        ctx.shared["monitor"] = Monitor()
        ctx.shared["alone"] = ctx.shared["monitor"].wait_until_idle(ctx.plan.check_timeout * _WAIT_SHARE)
    elif not ctx.shared["alone"] or ctx.shared["monitor"].processes() > 1:  # Another process may be there, but idle.
        ctx.shared["alone"] = ctx.shared["monitor"].wait_until_idle(_SETTLING_SECONDS)
    return bool(ctx.shared["alone"])


def _measure(ctx: Context, build: Callable[[workloads.Bench], workloads.Workload]) -> None:
    torch, result = ctx.torch, ctx.result
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    alone = ctx.shared["alone"] if "alone" in ctx.shared else _has_the_gpu(ctx)
    dtype = torch.float16 if needs.ampere(ctx.setup) else torch.bfloat16
    workload = build(workloads.Bench(torch, DEVICE, dtype, torch.cuda.get_device_properties(0).total_memory))
    measured = timing.measure(workload.call, torch.cuda.synchronize, ctx.shared["monitor"])
    shared = not (_has_the_gpu(ctx) and alone)
    result.steady_seconds, result.steady_spread = measured.seconds, measured.spread
    tflops = workload.operations / measured.seconds / 1e12
    ctx.facts.update(shape=workload.shape, backend=workload.backend, tflops=round(tflops, 1), calls=measured.calls)
    ctx.facts.update(shared=shared, throttled_by=measured.throttled_by, clock_mhz=measured.clock_mhz)
    result.detail = f"{workload.shape}: {tflops:.0f} TFLOP/s on {workload.backend}"


def _register(name: str, build: Callable[[workloads.Bench], workloads.Workload], need: needs.Need) -> None:
    check(f"speed-{name}", suite="speed", optional=True, needs=need)(partial(_measure, build=build))


_register("conv", partial(workloads.convolution, dims=2), needs.torch_2)
_register("conv-3d", partial(workloads.convolution, dims=3), needs.torch_2)
_register("attention-cudnn", partial(workloads.attention, backend="CUDNN_ATTENTION"), needs.cudnn_attention)
_register("attention-flash", partial(workloads.attention, backend="FLASH_ATTENTION"), needs.flash_attention)
_register("attention-efficient", partial(workloads.attention, backend="EFFICIENT_ATTENTION"), needs.chosen_attention)
_register("attention-math", partial(workloads.attention, backend="MATH"), needs.chosen_attention)
_register("matmul", workloads.matmul, needs.torch_2)
_register("lstm", workloads.lstm, needs.torch_2)
_register("resnet", workloads.resnet, needs.torch_2)
_register("transformer", workloads.transformer, needs.torch_2)
