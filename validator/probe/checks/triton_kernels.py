"""The work that torch hands to Triton, which builds a small Python extension before its first kernel."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

from .. import needs, toolkit
from ..compatibility import NO_EAGER_TRITON, eager_torch_needs_c_compiler
from ..context import Context, Failure, numbers
from ..registry import check
from .compare import compare, random


def _record_build_tools(ctx: Context) -> None:
    ctx.facts.update(c_compiler=toolkit.find_c_compiler(), python_headers=toolkit.has_python_headers())


@check("triton-tools", gpu=False, uses="triton")
def triton_tools(ctx: Context) -> None:
    """Finds without a GPU what `outer-product` would run into on one."""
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
