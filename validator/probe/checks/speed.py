"""The checks that time workloads of production size. docs/checks.md describes the method.

Each workload is one call, forward and backward, that keeps a large GPU busy for milliseconds.
"""

from __future__ import annotations

import contextlib
import importlib
import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

from .. import needs
from ..context import Context, Unsupported
from ..driver import Monitor
from ..registry import check
from .compare import DEVICE, attention_backend, avoided_cudnn, convolution_backend

WARM_SECONDS = 0.2
TIMED_SECONDS = 1.25
ROUNDS = 5
REST_FACTOR = 2
"""After each call the GPU rests this many times as long. Otherwise it meets its power limit, and its clock swings."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The median of the rounds, each of which gives the median time of its calls."""
    spread: float
    """The interquartile range of the rounds."""
    calls: int
    clock_mhz: int
    throttled_by: list[str]


def measure(call: Callable[[], object], wait: Callable[[], object], monitor: Monitor) -> Timing:
    import statistics  # It is slow to import, and few of the probe's processes get here.

    def calls_for(seconds: float) -> list[float]:
        times: list[float] = []
        while sum(times) * (1 + REST_FACTOR) < seconds:
            started = time.perf_counter()
            call()
            wait()
            times.append(time.perf_counter() - started)
            while time.perf_counter() < started + times[-1] * (1 + REST_FACTOR):
                pass  # A core that has slept is slow to launch the next call.
        return times

    call()
    wait()
    calls_for(WARM_SECONDS)
    rounds, clocks, throttled_by = [], [], set()
    for _ in range(ROUNDS):
        rounds.append(calls_for(TIMED_SECONDS / ROUNDS))
        clocks.append(monitor.clock_mhz())
        throttled_by |= monitor.throttled_by()
    low, median, high = statistics.quantiles(map(statistics.median, rounds), n=4, method="inclusive")
    return Timing(median, high - low, sum(map(len, rounds)), int(statistics.median(clocks)), sorted(throttled_by))


FULL_SIZE_BYTES = 32 << 30
"""A GPU with this much memory gets the full batch. Each halving of the memory halves it."""
_BACKWARD_TOO = 3
"""A backward pass counts as twice the operations of its forward pass."""


@dataclass(frozen=True)
class Bench:
    """The torch, the device and the dtype that the workloads run with."""

    torch: Any
    device: str
    dtype: Any
    memory_bytes: int

    def batch(self, full: int) -> int:
        """Returns the batch size for this GPU, given the size for a large one.

        It follows the GPU's total memory, not its free memory, so every cell on one GPU model does the same work.
        """
        halvings = max(0, math.ceil(math.log2(FULL_SIZE_BYTES / self.memory_bytes) - 0.2))
        return max(1, full >> halvings)

    def random(self, *shape: int) -> Any:
        return self.torch.randn(shape, device=self.device, dtype=self.dtype)


@dataclass(frozen=True)
class Workload:
    call: Callable[[], object]
    operations: float
    """Floating-point operations in one call, counted as the plain algorithm would need them."""
    shape: str
    backend: str


def _with_backward(bench: Bench, forward: Callable[[], Any], leaves: list[Any]) -> Callable[[], object]:
    for leaf in leaves:
        leaf.requires_grad_()
    upstream = bench.torch.randn_like(forward())
    return lambda: bench.torch.autograd.grad(forward(), leaves, upstream)


def convolution(bench: Bench, dims: int) -> Workload:
    torch = bench.torch
    shape = (bench.batch(256), 256, 56, 56) if dims == 2 else (bench.batch(8), 128, 16, 64, 64)
    layout = torch.channels_last if dims == 2 else torch.channels_last_3d
    x, weight = (bench.random(*s).to(memory_format=layout) for s in (shape, (shape[1], shape[1], *[3] * dims)))
    call = _with_backward(
        bench, lambda: getattr(torch.nn.functional, f"conv{dims}d")(x, weight, padding=1), [x, weight]
    )
    operations = _BACKWARD_TOO * 2 * math.prod(shape) * shape[1] * 3**dims
    return Workload(
        call, operations, f"{shape}, kernel 3, channels-last", convolution_backend(torch, x, weight).lower()
    )


def attention(bench: Bench, backend: str | None) -> Workload:
    """Returns a workload of causal attention. With no `backend`, torch picks one."""
    # The math backend holds every score in memory.
    shape = (1, bench.batch(16), 4096, 128) if backend == "MATH" else (bench.batch(4), 32, 4096, 128)
    q, k, v = (bench.random(*shape).requires_grad_() for _ in range(3))

    def only_that_backend() -> Any:
        if not backend:
            return contextlib.nullcontext()
        backends = importlib.import_module("torch.nn.attention")
        return backends.sdpa_kernel(getattr(backends.SDPBackend, backend))

    def forward() -> Any:
        with only_that_backend():
            return bench.torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    try:
        with only_that_backend():
            bench.torch._fused_sdp_choice(q, k, v, is_causal=True)
    except RuntimeError:
        raise Unsupported("torch does not offer this attention backend here") from None
    # Two products forward and five backward, of which a causal mask spares half.
    operations = 7 * math.prod(shape) * shape[2]
    return Workload(
        _with_backward(bench, forward, [q, k, v]), operations, f"{shape}, causal", attention_backend(forward())
    )


def matmul(bench: Bench) -> Workload:
    rows, size = bench.batch(8192), 8192
    a, b = bench.random(rows, size), bench.random(size, size)
    call = _with_backward(bench, lambda: bench.torch.matmul(a, b), [a, b])
    return Workload(call, _BACKWARD_TOO * 2 * rows * size * size, f"({rows}, {size}) by ({size}, {size})", "cublas")


def lstm(bench: Bench) -> Workload:
    """Returns a workload of an LSTM in float16, which every release sends to cuDNN.

    Each step is large, or launches would take most of the time.
    """
    steps, batch, width, layers = 32, bench.batch(1024), 2048, 2
    with bench.torch.device(bench.device):
        module = bench.torch.nn.LSTM(width, width, layers).half()
    x = bench.random(steps, batch, width).half()
    call = _with_backward(bench, lambda: module(x)[0], [x, *module.parameters()])
    backend = "native" if avoided_cudnn(module(x)[0]) else "cudnn"
    operations = _BACKWARD_TOO * 2 * steps * batch * layers * 8 * width * width
    return Workload(call, operations, f"{layers} layers of {width}, {steps} steps, batch {batch}", backend)


def _training_step(bench: Bench, loss: Callable[[], Any], model: Any) -> Callable[[], object]:
    """Returns a step of plain gradient descent. torch's optimisers import its compiler, which takes too long."""
    torch, weights = bench.torch, list(model.parameters())

    def step() -> None:
        for weight in weights:
            weight.grad = None
        with torch.autocast(bench.device, bench.dtype):
            value = loss()
        value.backward()
        with torch.no_grad():
            torch._foreach_add_(weights, [weight.grad for weight in weights], alpha=-1e-4)

    return step


def resnet(bench: Bench) -> Workload:
    """Returns a workload of one training step with the layers of ResNet-18."""
    torch, nn, batch = bench.torch, bench.torch.nn, bench.batch(256)
    products = [512 * 1000]

    def layer(inputs: int, outputs: int, kernel: int, stride: int, extent: int) -> Any:
        products.append(inputs * outputs * (kernel * extent) ** 2)
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
        )

    with torch.device(bench.device):
        stem, blocks, inputs = nn.Sequential(layer(3, 64, 7, 2, 112), nn.ReLU(), nn.MaxPool2d(3, 2, 1)), [], 64
        for width in (64, 64, 128, 128, 256, 256, 512, 512):
            stride, extent = width // inputs, 56 * 64 // width
            branch = nn.Sequential(
                layer(inputs, width, 3, stride, extent), nn.ReLU(), layer(width, width, 3, 1, extent)
            )
            blocks.append(nn.ModuleList([branch, layer(inputs, width, 1, 2, extent) if stride > 1 else nn.Identity()]))
            inputs = width
        head, labels = nn.Linear(512, 1000), torch.randint(1000, (batch,))
    model = nn.ModuleList([stem, *blocks, head]).to(memory_format=torch.channels_last)
    images = bench.random(batch, 3, 224, 224).to(memory_format=torch.channels_last)

    def loss() -> Any:
        x = stem(images)
        for branch, shortcut in blocks:
            x = (branch(x) + shortcut(x)).relu()
        return nn.functional.cross_entropy(head(x.mean((2, 3))), labels)

    backend = convolution_backend(torch, images, stem[0][0].weight.to(bench.dtype)).lower()
    step = _training_step(bench, loss, model)
    return Workload(step, _BACKWARD_TOO * 2 * batch * sum(products), f"ResNet-18, {batch} images of 224", backend)


def transformer(bench: Bench) -> Workload:
    """Returns a workload of one training step of a causal language model."""
    torch, nn = bench.torch, bench.torch.nn
    batch, length, width, heads, layers, words = bench.batch(16), 2048, 1024, 8, 4, 8192
    sizes = ((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width))
    with torch.device(bench.device):
        embedding, head = nn.Embedding(words, width), nn.Linear(width, words)
        blocks = [
            nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width), *(nn.Linear(*size) for size in sizes)])
            for _ in range(layers)
        ]
        tokens = torch.randint(words, (batch, length))
    backends: list[str] = []

    def loss() -> Any:
        x = embedding(tokens)
        for first_norm, second_norm, project, merge, widen, narrow in blocks:
            q, k, v = project(first_norm(x)).view(batch, length, 3, heads, -1).permute(2, 0, 3, 1, 4)
            attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            backends[:] = [attention_backend(attended)]
            x = x + merge(attended.transpose(1, 2).flatten(2))
            x = x + narrow(nn.functional.gelu(widen(second_norm(x))))
        return nn.functional.cross_entropy(head(x).flatten(0, 1), tokens.roll(-1, 1).flatten())

    step = _training_step(bench, loss, nn.ModuleList([embedding, *blocks, head]))
    step()
    per_token = _BACKWARD_TOO * 2 * (layers * 12 * width * width + width * words) + layers * 7 * length * width
    shape = f"{layers} layers of {width}, {batch} sequences of {length}"
    return Workload(step, batch * length * per_token, shape, backends[0])


_WAIT_SHARE = 0.5
"""The first workload waits this part of a check's time for others to leave the GPU."""
_SETTLING_SECONDS = 1.5
"""NVML's figure for the load covers up to the last second, so our own work shows in it for that long."""


def _has_the_gpu(ctx: Context) -> bool:
    """Tells whether no other process is working on the GPU, after waiting a while for that."""
    if "monitor" not in ctx.shared:
        ctx.shared["monitor"] = Monitor()
        ctx.shared["alone"] = ctx.shared["monitor"].wait_until_idle(ctx.plan.check_timeout * _WAIT_SHARE)
    elif not ctx.shared["alone"] or ctx.shared["monitor"].processes() > 1:  # Another process may be there, but idle.
        ctx.shared["alone"] = ctx.shared["monitor"].wait_until_idle(_SETTLING_SECONDS)
    return bool(ctx.shared["alone"])


def _time_workload(ctx: Context, build: Callable[[Bench], Workload]) -> None:
    torch, result = ctx.torch, ctx.result
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    alone = ctx.shared["alone"] if "alone" in ctx.shared else _has_the_gpu(ctx)
    dtype = torch.float16 if needs.ampere(ctx.setup) else torch.bfloat16
    workload = build(Bench(torch, DEVICE, dtype, torch.cuda.get_device_properties(0).total_memory))
    measured = measure(workload.call, torch.cuda.synchronize, ctx.shared["monitor"])
    shared = not (_has_the_gpu(ctx) and alone)
    result.steady_seconds, result.steady_spread = measured.seconds, measured.spread
    tflops = workload.operations / measured.seconds / 1e12
    ctx.facts.update(shape=workload.shape, backend=workload.backend, tflops=round(tflops, 1), calls=measured.calls)
    ctx.facts.update(shared=shared, throttled_by=measured.throttled_by, clock_mhz=measured.clock_mhz)
    result.detail = f"{workload.shape}: {tflops:.0f} TFLOP/s on {workload.backend}"


def _register(name: str, build: Callable[[Bench], Workload], need: needs.Need) -> None:
    check(f"speed-{name}", suite="speed", optional=True, needs=need)(partial(_time_workload, build=build))


_register("conv", partial(convolution, dims=2), needs.torch_2)
_register("conv-3d", partial(convolution, dims=3), needs.torch_2)
_register("attention-cudnn", partial(attention, backend="CUDNN_ATTENTION"), needs.cudnn_attention)
_register("attention-flash", partial(attention, backend="FLASH_ATTENTION"), needs.flash_attention)
_register("attention-efficient", partial(attention, backend="EFFICIENT_ATTENTION"), needs.chosen_attention)
_register("attention-math", partial(attention, backend="MATH"), needs.chosen_attention)
_register("matmul", matmul, needs.torch_2)
_register("lstm", lstm, needs.torch_2)
_register("resnet", resnet, needs.torch_2)
_register("transformer", transformer, needs.torch_2)
