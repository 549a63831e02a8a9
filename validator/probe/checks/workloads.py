"""What a training job needs beyond single operators."""

from __future__ import annotations

import importlib
import shutil
from typing import Any

from ..context import Context, Failure, Mismatch
from ..registry import check
from ..tolerances import tolerance
from .compare import DEVICE, random, relative_error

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
