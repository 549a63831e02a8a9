"""Runs a group's checks, one after another, in this process."""

from __future__ import annotations

import faulthandler
import sys
import time
import traceback
from typing import Any, Callable

from . import checks, toolkit
from .context import Context, Failure, Mismatch, Unsupported
from .events import Result, Start, emit
from .plan import Plan
from .registry import Check


def work(plan: Plan, names: list[str]) -> None:
    """Runs the checks and reports each. It stops after a failure that leaves this process of no use to the rest."""
    faulthandler.enable()
    shared: dict[str, Any] = {}
    reported: list[str] = []
    for name in names:
        emit(plan.token, Start(name))
        result = _run_and_measure(checks.CHECKS[name], Context(name, plan, shared))
        if not checks.extra_of(name):  # What a timing loads must not change the verdict.
            result.libraries = [path for path in toolkit.mapped_libraries() if path not in reported]
        reported += result.libraries
        sys.stderr.flush()
        emit(plan.token, result)
        if checks.extra_of(name) == "sweep":
            continue  # Its cases ran in other processes, which the next check can use too.
        if result.status == "fail" and (checks.CHECKS[name].gate or not _context_is_healthy()):
            return


def _run_and_measure(check: Check, context: Context) -> Result:
    started, cuda, held_before = time.perf_counter(), _torch_cuda(), 0
    if cuda:
        cuda.reset_peak_memory_stats()
        held_before = cuda.memory_allocated()
    result = run_check(check, context, sys.stderr.write)
    if result.status == "unsupported":
        return result
    cuda = _torch_cuda()
    if cuda and check.gpu and result.ended != "exception":
        # Without what earlier checks left behind, which depends on how the checks were shared among processes.
        result.peak_memory_bytes = cuda.max_memory_allocated() - held_before
    result.seconds = time.perf_counter() - started
    return result


def run_check(check: Check, context: Context, log: Callable[[str], object]) -> Result:
    """Runs one check in this process. `log` gets the traceback of an unexpected error."""
    result = context.result
    try:
        if obstacle := _why_unsupported(check, context):
            raise Unsupported(obstacle)
        check.body(context)
        cuda = _torch_cuda()
        if cuda and check.gpu:
            cuda.synchronize()  # A kernel's fault belongs to the check that launched it.
        result.status = "pass"
    except Unsupported as reason:
        return Result(check.name, "unsupported", detail=str(reason))
    except Mismatch as error:
        result.fail("mismatch", str(error))
        result.cause = error.cause or check.cause
    except Failure as error:
        result.fail("exception", str(error))
        result.cause = error.cause
    except Exception as error:
        log(traceback.format_exc())
        result.fail("exception", f"{type(error).__name__}: {error}")
    result.detail = result.detail[:4000]
    return result


def _why_unsupported(check: Check, context: Context) -> str | None:
    reason = check.needs(context.setup) if check.needs else None
    return reason or (check.obstacle(context) if check.obstacle else None)


def _torch_cuda() -> Any:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def _context_is_healthy() -> bool:
    """Tells whether torch has a CUDA context that still works.

    After an illegal access every CUDA call fails, so the remaining checks need a new process.
    """
    cuda = _torch_cuda()
    try:
        return bool(cuda) and cuda.synchronize() is None
    except Exception:
        return False
