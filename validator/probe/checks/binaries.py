"""Reads every binary of the environment. The controller decides what the findings mean for the cell."""

from __future__ import annotations

import contextlib
import time
from ctypes import c_void_p
from typing import TYPE_CHECKING, NamedTuple

from ...binaries.model import Binary, DeviceCode, Inventory
from ..compatibility import cubin_runs_on
from ..context import Context
from ..driver import Ctypes, CudaError, open_device
from ..registry import check

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

SECONDS = 15
_LARGEST_FATBIN = 64 << 20
_LARGEST_PTX = 512 << 10
"""The driver can take minutes to compile a few megabytes of PTX."""


class Answer(NamedTuple):
    path: str
    kind: int
    """An index into the file's device code."""
    status: int
    """What cuModuleLoadData returned."""


def ask_driver(inventory: Inventory, seconds_to_start: float) -> list[Answer]:
    """Has the driver load a sample of the device code, and returns the answers that came in time.

    torch and NVIDIA's libraries are left out, as checks run them. The time limit counts from the first answer, because
    on a busy host CUDA alone can take longer than that to start.
    """
    import multiprocessing  # Every process of the probe imports this module, and only one gets here.

    binaries = inventory.own_device_code()
    # Every file's commonest kind comes before any file's second.
    questions = sorted(((kind, b) for b in binaries for kind in range(len(b.device_code))), key=lambda pair: pair[0])
    # The driver cannot be interrupted, and a damaged fatbin may crash it, so it gets a process of its own.
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_load_samples, args=(questions, sender))
    process.start()
    sender.close()
    answers: list[Answer] = []
    deadline = time.monotonic() + seconds_to_start
    with contextlib.suppress(EOFError):
        while receiver.poll(max(0, deadline - time.monotonic())):
            answers.append(receiver.recv())
            if len(answers) == 1:
                deadline = time.monotonic() + SECONDS
    process.kill()
    process.join(10)
    return answers


def _load_samples(questions: list[tuple[int, Binary]], sender: Connection) -> None:
    api = Ctypes()
    try:
        gpu = open_device(api)
    except (OSError, CudaError):
        return  # The `driver` check reports this.
    for kind, binary in questions:
        code = binary.device_code[kind]
        if not _is_quick_to_load(code, gpu):
            continue
        with open(binary.path, "rb") as file:
            file.seek(code.offset)
            image = file.read(code.size)
        try:
            api.driver("cuModuleUnload", api.driver("cuModuleLoadData", image, out=c_void_p))
            sender.send(Answer(binary.path, kind, 0))
        except CudaError as error:
            sender.send(Answer(binary.path, kind, error.code))


def _is_quick_to_load(code: DeviceCode, gpu: int) -> bool:
    plain = (int(target[3:]) for target in code.cubins if target[3:].isdigit())
    native = f"sm_{gpu}a" in code.cubins or any(cubin_runs_on(arch, gpu) for arch in plain)
    return 0 < code.size <= _LARGEST_FATBIN and (native or code.ptx_bytes <= _LARGEST_PTX)


@check("binaries", group="binaries", gpu=False, feature="binaries", optional=True, slow=True)
def binaries(ctx: Context) -> None:
    from ...binaries import scan  # The probe's other processes need not pay for importing the reader.

    inventory = scan.shared_inventory(whole_image=ctx.plan.whole_image)
    ctx.facts["inventory"] = inventory.packed()
    if ctx.plan.gpu and inventory.own_device_code():
        seconds = max(ctx.plan.check_timeout, SECONDS)
        ctx.facts["driver_answers"] = ask_driver(inventory, seconds)
