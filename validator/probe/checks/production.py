"""What real jobs use and tiny operators do not reach: large tensors, graphs, Triton, NCCL and a training loop."""

from __future__ import annotations

import importlib
import importlib.util
import os
import shutil
import sys
from functools import partial
from typing import Any

from .. import needs, toolkit
from ..compatibility import NO_EAGER_TRITON, eager_torch_needs_c_compiler
from ..context import Context, Failure, Mismatch, numbers, tolerance
from ..events import ONE_GPU
from ..registry import check, cudnn_check
from .compare import DEVICE, Function, compare, random, relative_error

_LARGE_INPUT = (32, 64, 112, 112)
_SAMPLES_AT_ONCE = 2
_COPIED_VALUES = 1 << 22


@cudnn_check("conv-large", suite="standard", feature="fp16")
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
    with ctx.gpu_turn():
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

    exact = partial(_small_network, ctx)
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

    exact = partial(_small_network, ctx)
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


def _record_build_tools(ctx: Context) -> None:
    ctx.facts.update(c_compiler=toolkit.find_c_compiler(), python_headers=toolkit.has_python_headers())


@check("triton-tools", gpu=False, uses="triton")
def triton_tools(ctx: Context) -> None:
    """Checks for the C compiler and the headers that some releases of torch need for ordinary operators."""
    release = ctx.torch.__version__
    if not (eager_torch_needs_c_compiler(numbers(release), os.environ) and importlib.util.find_spec("triton")):
        ctx.result.detail = "this torch needs no C compiler outside torch.compile"
        return
    _record_build_tools(ctx)
    if not (ctx.facts["c_compiler"] and ctx.facts["python_headers"]):
        lacking = "Python.h" if ctx.facts["c_compiler"] else "a C compiler"
        raise Failure(f"torch {release} needs {lacking} for ordinary operators, unless {NO_EAGER_TRITON}=1 is set")


@check("outer-product", uses="triton", slow=True)
def outer_product(ctx: Context) -> None:
    """Checks the product that rotary embeddings compute in every forward pass.

    From 2.13, torch runs it through Triton.
    """
    inputs = {"the frequencies": random(ctx, 2, 64, 1), "the positions": random(ctx, 2, 1, 128)}
    try:
        compare(ctx, ctx.torch.bmm, inputs, terms=1, backward=False)
    except Exception:
        if "triton" in sys.modules:
            _record_build_tools(ctx)
        raise


@check("compile", suite="full", feature="compile", optional=True, uses="triton", needs=needs.torch_compile, slow=True)
def torch_compile(ctx: Context) -> None:
    _record_build_tools(ctx)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    cache = os.environ["TRITON_CACHE_DIR"]
    earlier = set(os.listdir(cache))

    def gate(x: Any, y: Any) -> Any:
        return (x.sin() * y.sigmoid()).sum(-1)

    inputs = {"x": random(ctx, 64, 256), "y": random(ctx, 64, 256)}
    compare(ctx, ctx.torch.compile(gate, fullgraph=True), inputs, terms=256, reference=gate, may_use_tf32=False)
    # torch can be told to swallow a compiler's failure and run the plain function.
    added = (os.path.join(cache, name) for name in set(os.listdir(cache)) - earlier)
    if not any(files for folder in added for _, _, files in os.walk(folder)):
        raise Failure("torch.compile returned without compiling a Triton kernel")


SHM_NEEDED = 256 << 20
TRAINING_STEPS = 40


def _no_nccl(ctx: Context) -> str | None:
    if "MIG" in ctx.torch.cuda.get_device_name():
        return "NCCL does not work across MIG slices"
    return None if hasattr(ctx.torch._C, "_nccl_all_reduce") else "this torch was built without NCCL"


@check("nccl", suite="full", feature="nccl", optional=True, obstacle=_no_nccl)
def nccl(ctx: Context) -> None:
    torch, collectives = ctx.torch, importlib.import_module("torch.cuda.nccl")
    gpus = ctx.facts["gpus"] = torch.cuda.device_count()
    shares = [random(ctx, 1 << 16).float() for _ in range(gpus)]
    sent = [share.to(f"{DEVICE}:{index}") for index, share in enumerate(shares)]
    received = [torch.zeros_like(share) for share in sent]
    ctx.timed(lambda: collectives.all_reduce(sent, received), lambda: [torch.cuda.synchronize(i) for i in range(gpus)])
    expected = torch.stack(shares).double().sum(0)
    for index, total in enumerate(received):
        ctx.judge(f"the sum on GPU {index}", relative_error(total, expected), tolerance("float32", gpus))
    ctx.result.detail = f"across {gpus} GPUs" if gpus > 1 else "on one GPU, so no link between GPUs was tested"


@check("shared-memory", suite="full", feature="shm", optional=True)
def shared_memory(ctx: Context) -> None:
    """Checks that a data loader's workers can hand over their batches, which they do through /dev/shm."""
    free = ctx.facts["shm_free_bytes"] = shutil.disk_usage("/dev/shm").free
    if free < SHM_NEEDED:
        message = f"/dev/shm has {free >> 20} MB free; data loaders and NCCL need at least {SHM_NEEDED >> 20} MB"
        raise Failure(message, "shm-too-small")
    torch = ctx.torch
    samples = random(ctx, 16, 1 << 16).float()
    loader = torch.utils.data.DataLoader(samples, batch_size=4, num_workers=2, multiprocessing_context="fork")
    loaded = ctx.timed(lambda: torch.cat([batch.to(DEVICE) for batch in loader]), torch.cuda.synchronize)
    ctx.judge("the loaded data", relative_error(loaded, samples), tolerance("float32", 0))


@check("training", suite="full", feature="training", uses="cudnn")
def training(ctx: Context) -> None:
    torch, nn = ctx.torch, ctx.torch.nn
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 10 * 10, 4)]
    model, images, labels = nn.Sequential(*layers), random(ctx, 32, 3, 12, 12), torch.arange(32) % 4
    expected = nn.functional.cross_entropy(model.double()(images), labels)
    model, images, labels = model.float().to(DEVICE), images.float().to(DEVICE), labels.to(DEVICE)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)

    def step() -> Any:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        return loss.detach()

    first = ctx.timed(step, torch.cuda.synchronize)
    ctx.judge("the first loss", relative_error(first, expected), tolerance("tf32", 16 * 10 * 10))
    last = [step() for _ in range(TRAINING_STEPS)][-1]
    if not float(last) < float(first) / 2:
        raise Mismatch(f"the loss went from {float(first):.3f} to {float(last):.3f}, and should at least halve")
    ctx.result.detail = f"the loss fell from {float(first):.3f} to {float(last):.3f}"
