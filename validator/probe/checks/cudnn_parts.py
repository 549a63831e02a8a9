"""cuDNN is a thin front and a set of parts that it opens on demand. They must all come from one release."""

from __future__ import annotations

import ctypes
import importlib
import os

from .. import toolkit
from ..context import Context, Failure
from ..registry import check

_PARTS = ("Graph", "Ops", "Adv", "Cnn", "OpsInfer", "OpsTrain", "AdvInfer", "AdvTrain", "CnnInfer", "CnnTrain")
# The files of a whole cuDNN, by its major. Some are opened only for certain work, so their absence may not show.
_FILES = {
    "8": ("ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"),
    "9": ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"),
}


def _built_in(ctx: Context) -> str | None:
    importlib.import_module("torch")
    return None if toolkit.find_mapped(r"libcudnn[.-]") else "cuDNN is not a shared library in this torch"


def _missing_files(front: str) -> list[str]:
    """Returns the files of cuDNN that are neither beside the front nor on the loader's path.

    A cuDNN with no parts at all is in one file, and lacks nothing.
    """
    folder, major = os.path.dirname(front), front.rpartition(".so.")[2].partition(".")[0]
    names = [f"libcudnn_{part}.so.{major}" for part in _FILES.get(major, ())]
    absent = [name for name in names if not os.path.exists(os.path.join(folder, name))]
    return [] if absent == names else [name for name in absent if not _loads(name)]


def _loads(name: str) -> bool:
    try:
        return bool(ctypes.CDLL(name))
    except OSError:
        return False


@check("cudnn-parts", gpu=False, uses="cudnn", obstacle=_built_in)
def cudnn_parts(ctx: Context) -> None:
    """Checks that cuDNN has all its parts, and that it accepts their versions.

    It runs last, so that what it maps cannot help another check. Without a GPU, no other check opens the parts.
    """
    path = toolkit.find_mapped(r"libcudnn[.-]")[0]
    missing = ctx.facts["missing_files"] = _missing_files(path)
    if missing:
        raise Failure(f"{os.path.dirname(path)} lacks {' and '.join(missing)}", "cudnn-sublibrary-not-found")
    front = ctypes.CDLL(path)
    statuses = {part: getattr(front, f"cudnn{part}VersionCheck", lambda: None)() for part in _PARTS}
    ctx.facts["parts"] = [part for part, status in statuses.items() if status is not None]
    refused = [f"{part.lower()} (status {status})" for part, status in statuses.items() if status]
    if refused:
        mismatch = {14, 1002} & set(statuses.values())  # cuDNN 8's and 9's numbers for a version mismatch
        cause = "cudnn-sublibrary-mismatch" if mismatch else "cudnn-sublibrary-not-found"
        raise Failure(f"cuDNN rejects its own parts: {', '.join(refused)}", cause)
