"""Runs a torch computation on the GPU and on the CPU in float64, forward and backward, and compares them."""

from __future__ import annotations

import contextlib
import os
import zlib
from typing import Any, Callable, Iterator, Sequence

from .. import needs
from ..context import TF32_DRIFT_FACTOR, Context, Failure, Mismatch, Unsupported, tolerance


def convolution_backend(torch: Any, x: Any, weight: Any, groups: int = 1) -> str:
    """Returns the backend that torch picks for this convolution, and for its backward pass."""
    ones, zeros = [1] * (x.dim() - 2), [0] * (x.dim() - 2)
    padding = [size // 2 for size in weight.shape[2:]]
    return str(torch._C._select_conv_backend(x, weight, None, ones, padding, ones, False, zeros, groups).name)


def attention_backend(output: Any) -> str:
    """Returns the name of the attention kernel that gave this output, which must need a gradient."""
    node = type(output.grad_fn).__name__
    return next((name.lower() for name in ("Cudnn", "Flash", "Efficient") if name in node), "math")


def avoided_cudnn(output: Any) -> bool:
    """Tells whether the output was computed without cuDNN.

    It is False for an output that needs no gradient, since that has no graph to tell by.
    """
    nodes, seen = [output.grad_fn], set()
    for node in nodes:
        if node is not None and node not in seen:
            if "Cudnn" in type(node).__name__:
                return False
            seen.add(node)
            nodes += [following for following, _ in node.next_functions]
    return bool(seen)


DEVICE = "cuda"

Function = Callable[..., Any]


def random(ctx: Context, *shape: int) -> Any:
    """Returns a random float64 tensor that is the same in every cell and every run, whichever checks came before."""
    seed = zlib.crc32(repr((next(ctx.draws), shape)).encode())
    generator = ctx.torch.Generator().manual_seed(seed)
    return ctx.torch.randn(shape, dtype=ctx.torch.float64, device="cpu", generator=generator)


@contextlib.contextmanager
def tf32(ctx: Context, allowed: bool) -> Iterator[None]:
    """Switches TF32 on or off meanwhile, unless the settings belong to the user's program."""
    backends = () if ctx.plan.keeps_settings else (ctx.torch.backends.cudnn, ctx.torch.backends.cuda.matmul)
    before = [backend.allow_tf32 for backend in backends]
    for backend in backends:
        backend.allow_tf32 = allowed
    try:
        yield
    finally:
        for backend, value in zip(backends, before):
            backend.allow_tf32 = value


def relative_error(got: Any, expected: Any) -> float:
    if got.shape != expected.shape:
        raise Mismatch(f"the result has shape {tuple(got.shape)}, not {tuple(expected.shape)}")
    got, expected = got.detach().cpu().to(expected.dtype), expected.detach()
    return float((got - expected).abs().max() / expected.abs().max().clamp_min(1e-30))


def require_cudnn(output: Any, node: str) -> None:
    """Raises Failure unless the output's autograd node has `node` in its name.

    The autograd node names the backend that ran forward, and that will run backward.
    """
    if node not in type(output.grad_fn).__name__:
        raise Failure(f"ran as {type(output.grad_fn).__name__}, not through cuDNN", "cudnn-not-used")


def compare(
    ctx: Context,
    function: Function,
    inputs: dict[str, Any],
    *,
    terms: int,
    precision: str = "float32",
    reference: Function | None = None,
    backward: bool = True,
    finite_only: Sequence[str] = (),
    may_use_tf32: bool = True,
) -> None:
    """Runs `function` on the GPU, and raises Mismatch if its output or gradients are too far from float64's.

    `terms` is the longest sum behind any value. Gradients named in `finite_only` have no usable reference. `precision`
    is a dtype's name, or `tf32`. Switch `may_use_tf32` off for work that has no matrix products in it.
    """
    if precision == "tf32":
        _compare_tf32(ctx, lambda: _errors(ctx, function, reference, inputs, "float32", backward), terms)
        return
    with tf32(ctx, False):
        errors = _errors(ctx, function, reference, inputs, precision, backward)
        forced_by = _tf32_forced_by(ctx) if may_use_tf32 else None
    limit = tolerance(precision, terms)
    if forced_by and max(errors.values()) > limit:  # cuDNN then uses TF32 inside half-precision convolutions too.
        limit = max(limit, TF32_DRIFT_FACTOR * tolerance("tf32", terms))
    for name, error in errors.items():
        if name not in finite_only or not error < float("inf"):
            ctx.judge(_label(name), error, limit)
    if forced_by and limit > tolerance(precision, terms):
        ctx.result.detail = f"drifts by {max(errors.values()):.1e}, because {forced_by} keeps TF32 on"
        ctx.result.cause, ctx.facts["tf32_forced_by"] = "tf32-tolerance", forced_by


def environment_forces_tf32() -> bool:
    return os.environ.get("NVIDIA_TF32_OVERRIDE", "0") not in ("0", "")


def _tf32_forced_by(ctx: Context) -> str | None:
    """Returns what keeps TF32 on although it has just been switched off, if anything does."""
    if needs.ampere(ctx.setup):
        return None
    if ctx.plan.keeps_settings:  # Even reading the flags raises an error once a program has used torch's newer ones.
        return "the program"
    if environment_forces_tf32():
        return f"NVIDIA_TF32_OVERRIDE={os.environ['NVIDIA_TF32_OVERRIDE']}"
    # From torch 2.0 this variable sets only the initial value, and the flag reads as off here.
    return "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1" if ctx.torch.backends.cuda.matmul.allow_tf32 else None


def _label(name: str) -> str:
    return "the output" if name == "output" else f"the gradient of {name}"


def _errors(
    ctx: Context, function: Function, reference: Function | None, inputs: dict[str, Any], dtype: str, backward: bool
) -> dict[str, float]:
    """Returns the relative error of the output and of each gradient, as the worse of the first and a later call."""
    torch = ctx.torch

    def gradients(output: Any, of: list[Any], upstream: Any) -> Any:
        # The same as passing `upstream` to autograd, which would spend half a second importing sympy.
        return torch.autograd.grad((output * upstream).sum(), of)

    rounded = [value.to(getattr(torch, dtype)) for value in inputs.values()]
    exact = [value.double().requires_grad_(backward) for value in rounded]
    on_gpu = [value.to(DEVICE).requires_grad_(backward) for value in rounded]
    expected = [(reference or function)(*exact)]
    upstream = random(ctx, *expected[0].shape).to(rounded[0].dtype)
    if backward:
        expected += gradients(expected[0], exact, upstream.double())
    upstream = upstream.to(DEVICE)

    def run() -> list[Any]:
        output = function(*on_gpu)
        return [output, *(gradients(output, on_gpu, upstream) if backward else ())]

    got = ctx.timed(run, torch.cuda.synchronize)
    if got[0].device.type != DEVICE:
        raise Failure(f"the result was computed on the {got[0].device.type}", "wrong-results")
    # A later call takes the cached plan, as all but the first step of a training run do.
    errors = [list(map(relative_error, results, expected)) for results in (got, run())]
    return {
        name: first if first > later or first != first else later
        for name, first, later in zip(["output", *inputs], *errors)
    }


def _compare_tf32(ctx: Context, measure: Callable[[], dict[str, float]], terms: int) -> None:
    """Judges the errors with TF32 on against a wide tolerance, and those with it off against float32's."""
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        raise Unsupported("NVIDIA_TF32_OVERRIDE=0 keeps TF32 off")
    with tf32(ctx, True):
        drift = measure()
    with tf32(ctx, False):
        forced_by = _tf32_forced_by(ctx)
        without = {} if forced_by else measure()
    for name, error in without.items():
        if not error <= tolerance("float32", terms):
            ctx.judge(f"{_label(name)}, with TF32 off,", error, tolerance("float32", terms))
    for name, error in drift.items():
        ctx.judge(_label(name), error, TF32_DRIFT_FACTOR * tolerance("tf32", terms))
    worst = max(drift.values())
    if worst > tolerance("float32", terms):
        remedy = f"{forced_by} keeps it on" if forced_by else "the drift vanishes with TF32 off"
        ctx.result.detail = f"drifts by {worst:.1e} under TF32; {remedy}"
    if worst > tolerance("tf32", terms):
        ctx.result.cause = "tf32-tolerance"
