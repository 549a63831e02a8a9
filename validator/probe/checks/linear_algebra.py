"""The other CUDA libraries under torch, its own use of NVRTC, and NumPy."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from .. import needs
from ..context import Context, Mismatch
from ..registry import check
from .compare import DEVICE, compare, random

SIZE = 128


def _register_matmul(
    name: str, precision: str, suite: str = "standard", feature: str | None = None, need: needs.Need | None = None
) -> None:
    @check(name, suite=suite, feature=feature, needs=need)
    def body(ctx: Context) -> None:
        inputs = {"a": random(ctx, SIZE, 2 * SIZE), "b": random(ctx, 2 * SIZE, SIZE)}
        compare(ctx, ctx.torch.matmul, inputs, terms=2 * SIZE, precision=precision)


_register_matmul("matmul", "float32", suite="quick")
_register_matmul("matmul-tf32", "tf32", feature="tf32", need=needs.ampere)
# Half precision is in the quick suite because a libcublasLt from another install may spare float32.
_register_matmul("matmul-fp16", "float16", suite="quick", feature="fp16")
_register_matmul("matmul-bf16", "bfloat16", feature="bf16", need=needs.ampere)


@check("cublaslt", suite="standard")
def cublaslt(ctx: Context) -> None:
    """Checks cuBLASLt with a linear layer and its bias, which torch hands to it to be fused."""
    inputs = {"the input": random(ctx, 64, SIZE), "the weight": random(ctx, SIZE, SIZE), "the bias": random(ctx, SIZE)}
    compare(ctx, ctx.torch.nn.functional.linear, inputs, terms=SIZE, precision="float16")


@check("cufft", suite="standard")
def cufft(ctx: Context) -> None:
    torch = ctx.torch
    compare(
        ctx,
        lambda x: torch.view_as_real(torch.fft.rfft(x)),
        {"x": random(ctx, 8, 384)},
        terms=384,
        backward=False,
        may_use_tf32=False,
    )


@check("cusolver", suite="standard")
def cusolver(ctx: Context) -> None:
    root = random(ctx, SIZE, SIZE)
    well_conditioned = root @ root.T / SIZE + ctx.torch.eye(SIZE)
    compare(ctx, ctx.torch.linalg.cholesky, {"a": well_conditioned}, terms=SIZE, backward=False)


@check("cusparse", suite="standard")
def cusparse(ctx: Context) -> None:
    values = random(ctx, SIZE, SIZE)
    compare(
        ctx,
        lambda a, b: ctx.torch.sparse.mm(a.to_sparse(), b),
        {"a": values * (values > 1), "b": random(ctx, SIZE, 16)},
        terms=SIZE,
        reference=lambda a, b: a @ b,
        backward=False,
    )


@check("torch-nvrtc", suite="standard", compiles=True)
def torch_nvrtc(ctx: Context) -> None:
    """Checks operators for which torch ships no kernel, and which it compiles on first use."""

    def compiled_on_use(x: Any) -> Any:
        return ctx.torch.special.i0e(x) + (x > -2).long().prod(-1, keepdim=True)

    compare(ctx, compiled_on_use, {"x": random(ctx, 64, 16)}, terms=16, backward=False, may_use_tf32=False)


def _no_numpy(ctx: Context) -> str | None:
    return None if importlib.util.find_spec("numpy") else "NumPy is not installed"


@check("numpy", suite="standard", gpu=False, feature="numpy", obstacle=_no_numpy)
def numpy(ctx: Context) -> None:
    module = importlib.import_module("numpy")
    ctx.facts["numpy"] = module.__version__
    array, device = module.arange(1000, dtype="float32"), DEVICE if ctx.plan.gpu else "cpu"
    doubled = ctx.timed(lambda: (ctx.torch.from_numpy(array).to(device) * 2).cpu().numpy(), lambda: None)
    if not (doubled == array * 2).all():
        raise Mismatch("an array changed on its way through torch")
    ctx.result.error = 0.0
