"""Checks that torch imports, accepts its cuDNN and runs a kernel of its own."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
import re
import sys

from .. import needs, toolkit
from ..compatibility import torch_accepts_cudnn
from ..context import Context, Failure
from ..registry import check
from .compare import DEVICE, compare, random


def _pinned_cudnn() -> str | None:
    from importlib import metadata  # It is slow to import, and few of the probe's processes get here.

    with contextlib.suppress(metadata.PackageNotFoundError):
        for requirement in metadata.requires("torch") or []:
            found = re.match(r"nvidia[-_]cudnn[-_]cu\d+\s*\(?==\s*([\d.]+)", requirement)
            if found:
                return found[1]
    return None


def _cuda_wheels() -> dict[str, list[str]]:
    """Returns the installed releases of NVIDIA's wheels, by their names without `nvidia-` and `-cu12`."""
    found: dict[str, list[str]] = {}
    for folder in filter(os.path.isdir, sys.path):
        for path in glob.glob(os.path.join(glob.escape(folder), "nvidia_*.dist-info")):
            named = re.fullmatch(r"nvidia_(\w+?)(?:_cu\d+)?-(.+)\.dist-info", os.path.basename(path))
            if named:
                found.setdefault(named[1].replace("_", "-"), []).append(named[2])
    return found


@check("torch-import", gpu=False, gate=True)
def torch_import(ctx: Context) -> None:
    cudnn_wheel = toolkit.installed_version("nvidia-cudnn-cu13", "nvidia-cudnn-cu12", "nvidia-cudnn-cu11")
    ctx.facts.update(python=sys.version.split()[0], cudnn_wheel=cudnn_wheel, cudnn_pinned=_pinned_cudnn())
    ctx.facts["cuda_wheels"] = _cuda_wheels()
    if not importlib.util.find_spec("torch"):
        raise Failure(f"{sys.executable} has no torch", "torch-not-installed")
    torch = ctx.torch
    ctx.facts.update(torch=str(torch.__version__), torch_cuda=torch.version.cuda)
    if not torch.version.cuda:
        raise Failure(f"torch {torch.__version__} is not a CUDA build", "torch-cpu-only")
    ctx.facts["torch_archs"] = (torch._C._cuda_getArchFlags() or "").split()


@check("cudnn-load", gpu=False, uses="cudnn")
def cudnn_load(ctx: Context) -> None:
    torch = ctx.torch
    if not torch.backends.cudnn.is_available():
        raise Failure("this torch was built without cuDNN", "cudnn-not-used")
    compiled, loaded = torch._C._cudnn.getCompileVersion(), torch._C._cudnn.getRuntimeVersion()
    ctx.facts.update(cudnn=".".join(map(str, loaded)), cudnn_compiled=".".join(map(str, compiled)))
    # torch's own test of this raises on the first call only, and a variable can switch it off.
    if not torch_accepts_cudnn(compiled, loaded):
        message = "torch was compiled against cuDNN {cudnn_compiled} but loaded {cudnn}".format(**ctx.facts)
        raise Failure(message, "cudnn-version-incompatible")
    torch.backends.cudnn.version()


def prefers_cudnn(ctx: Context) -> bool | None:
    """Tells whether attention, with a mask or without, goes through cuDNN without being told to.

    It returns None if torch cannot say.
    """
    if needs.cudnn_attention(ctx.setup):
        return False
    torch = ctx.torch
    try:
        cudnn = int(importlib.import_module("torch.nn.attention").SDPBackend.CUDNN_ATTENTION)
        q = torch.zeros(1, 2, 128, 64, dtype=torch.float16, device=DEVICE, requires_grad=True)
        return cudnn in [torch._fused_sdp_choice(q, q, q, mask) for mask in (None, q.new_zeros(128, 128))]
    except (AttributeError, TypeError, RuntimeError):  # The function is private, and any release may change it.
        return None


@check("torch-gpu", gate=True)
def torch_gpu(ctx: Context) -> None:
    torch = ctx.torch
    torch.cuda.init()
    ctx.facts.update(gpu=torch.cuda.get_device_name(), compute_capability=".".join(map(str, ctx.setup.capability)))
    ctx.facts["free_memory_bytes"] = torch.cuda.mem_get_info()[0]
    compare(
        ctx,
        lambda x, y: x * y + x.sin(),
        {"x": random(ctx, 64, 64), "y": random(ctx, 64, 64)},
        terms=1,
        may_use_tf32=False,
    )
    ctx.facts["prefers_cudnn_attention"] = prefers_cudnn(ctx)
