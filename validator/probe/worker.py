"""Runs a group's checks, one after another, in this process."""

from __future__ import annotations

import faulthandler
import sys
import time
import traceback
from typing import Any

from . import checks, maps
from .context import Context, Failure, Mismatch
from .protocol import emit
from .registry import Check


def work(plan: dict[str, Any], names: list[str]) -> None:
    faulthandler.enable()
    shared: dict[str, Any] = {}
    reported: list[str] = []
    for name in names:
        emit(plan["token"], "start", check=name)
        result = _run(checks.CHECKS[name], Context(plan, shared))
        mapped = [path for path in maps.libraries() if path not in reported]
        reported += mapped
        sys.stderr.flush()
        emit(plan["token"], "result", check=name, libraries=mapped, **result)
        if result["status"] == "fail" and (checks.CHECKS[name].gate or not _context_is_healthy()):
            return


def _run(check: Check, context: Context) -> dict[str, Any]:
    started = time.perf_counter()
    result = context.result
    try:
        obstacle = check.obstacle(context) if check.obstacle else None
        if obstacle:
            return {"status": "unsupported", "detail": obstacle}
        cuda = _torch_cuda()
        if cuda:
            cuda.reset_peak_memory_stats()
        check.body(context)
        cuda = _torch_cuda()
        if cuda and check.gpu:
            cuda.synchronize()  # A kernel's fault belongs to the check that launched it.
        result["status"] = "pass"
    except Mismatch as error:
        result.update(status="fail", ended="mismatch", detail=str(error), cause=error.cause or check.cause)
    except Failure as error:
        result.update(status="fail", ended="exception", detail=str(error), cause=error.cause)
    except Exception as error:
        traceback.print_exc()
        result.update(status="fail", ended="exception", detail=f"{type(error).__name__}: {error}")
    cuda = _torch_cuda()
    if cuda and check.gpu and result.get("ended") != "exception":
        result["peak_memory_bytes"] = cuda.max_memory_allocated()
    result.update(detail=result.get("detail", "")[:4000], seconds=time.perf_counter() - started)
    return result


def _torch_cuda() -> Any:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def _context_is_healthy() -> bool:
    """After an illegal access every CUDA call fails, so the remaining checks need a new process."""
    cuda = _torch_cuda()
    try:
        return bool(cuda) and cuda.synchronize() is None
    except Exception:
        return False
