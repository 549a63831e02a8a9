"""cuDNN is a thin front and a set of parts that it opens on demand. They must all come from one release."""

from __future__ import annotations

import ctypes
import importlib

from .. import maps
from ..context import Context, Failure
from ..registry import check

_PARTS = ("Graph", "Ops", "Adv", "Cnn", "OpsInfer", "OpsTrain", "AdvInfer", "AdvTrain", "CnnInfer", "CnnTrain")


def _built_in(ctx: Context) -> str | None:
    importlib.import_module("torch")
    return None if maps.find(r"libcudnn[.-]") else "cuDNN is not a shared library in this torch"


@check("cudnn-parts", gpu=False, uses="cudnn", obstacle=_built_in)
def cudnn_parts(ctx: Context) -> None:
    """Runs last, so that what it maps cannot help another check. Without a GPU it is what opens the parts."""
    front = ctypes.CDLL(maps.find(r"libcudnn[.-]")[0])
    statuses = {part: getattr(front, f"cudnn{part}VersionCheck", lambda: None)() for part in _PARTS}
    ctx.facts["parts"] = [part for part, status in statuses.items() if status is not None]
    refused = [f"{part.lower()} (status {status})" for part, status in statuses.items() if status]
    if refused:
        mismatch = {14, 1002} & set(statuses.values())  # cuDNN 8's and 9's numbers for a version mismatch
        cause = "cudnn-sublibrary-mismatch" if mismatch else "cudnn-sublibrary-not-found"
        raise Failure(f"cuDNN rejects its own parts: {', '.join(refused)}", cause)
