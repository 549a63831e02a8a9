"""Runs one case in this process, and decides whether its results are wrong or only hard to get right."""

from __future__ import annotations

import contextlib
import importlib
import io
import math
import re
from typing import Any, Callable, Dict

from ..checks.compare import avoided_cudnn, environment_forces_tf32
from ..context import TF32_DRIFT_FACTOR, tolerance
from .family import Case, Family, Kind, Outcome, Target, definition, dtype_of, precision

OWN_KERNEL_FACTOR = 8
"""An error counts only if it is this many times that of torch's own kernel."""
MORE_DRAWS = 3
"""torch's own kernel may have been lucky, so its error is taken as the largest over this many more sets of values."""
FLOAT32_MARGIN = 4
"""Thousands of cases reach further into the tail of the rounding errors than the few that the tolerances are for."""
MOST_TERMS = 4096
"""Kernels split longer sums, so their error stops growing."""
GROSS_ERROR = 0.05
_REFUSAL = re.compile("No available kernel|No viable backend")

Results = Dict[str, Any]
Run = Callable[..., Results]


def judge(family: Family, case: Case, target: Target) -> Outcome:
    """Runs the case through cuDNN, and compares its results with float64's and with those of torch's own kernel."""
    torch = importlib.import_module("torch")
    run, dtype = _compiled(definition(family, case, target)), getattr(torch, dtype_of(case))
    try:
        if target.device == "cuda" and "path" not in case and family.backend and not is_default(family, case, target):
            return Outcome("declined")
        got = run(dtype, cudnn=case.get("path") != "without cuDNN")
        if target.device == "cuda":
            torch.cuda.synchronize()
            if not ("path" in case or family.backend or family.forces_cudnn) and avoided_cudnn(got["output"]):
                return Outcome("declined")
    except Exception as error:
        if _REFUSAL.search(str(error)):
            return Outcome("declined")
        return _raised("error" if _own_kernel_runs(run, dtype, error) else "unjudged", error)
    try:
        return _compare(run, got, dtype, _tolerance(family, case))
    except Exception as error:
        return _raised("unjudged", error)


def is_default(family: Family, case: Case, target: Target) -> bool:
    """Tells whether torch sends these arguments to cuDNN without being told to."""
    torch = importlib.import_module("torch")
    torch.backends.cudnn.enabled = True
    if family.backend:
        scope = {"torch": torch, "dtype": getattr(torch, dtype_of(case)), "device": target.device}
        return "Cudnn" in eval(family.backend(case), scope)
    if not family.forces_cudnn:
        return True
    run = _compiled(definition(family, {**case, "path": "ask torch"}, target))
    return bool(run(getattr(torch, dtype_of(case)), cudnn=True))


def run_script(text: str) -> Outcome:
    """Runs a finding's script, and returns `error` if it fails as it should."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(text, {"__name__": "__main__"})
    except Exception as error:
        return _raised("unjudged" if _ran_out_of_memory(error) else "error", error)
    return Outcome("right")


def _compiled(source: str) -> Run:
    cudnn = importlib.import_module("torch").backends.cudnn
    cudnn.benchmark = cudnn.deterministic = False
    scope: dict[str, Any] = {}
    exec(source, scope)
    run: Run = scope["run"]
    return run


def _raised(kind: Kind, error: Exception) -> Outcome:
    return Outcome(kind, message=" ".join(f"{type(error).__name__}: {error}".split())[:300])


def _ran_out_of_memory(error: Exception) -> bool:
    return bool(re.search("out of memory|ALLOC_FAILED|ALLOCATION_FAILED", str(error)))


def _own_kernel_runs(run: Run, dtype: Any, error: Exception) -> bool:
    """Tells whether torch's own kernel runs a case that raised `error`, which puts the blame on cuDNN.

    Arguments that torch refuses anyway are no fault of cuDNN, nor is a lack of memory. After a kernel's fault nothing
    can be tried, so a CUDA error counts as a yes.
    """
    if _ran_out_of_memory(error):
        return False
    try:
        run(dtype, cudnn=False)
    except Exception as second:
        return "CUDA error" in str(second)
    return True


def _tolerance(family: Family, case: Case) -> float:
    terms = min(family.terms(case), MOST_TERMS)
    usual = tolerance(precision(case), terms) * (FLOAT32_MARGIN if precision(case) == "float32" else 1)
    if precision(case) == "tf32" or environment_forces_tf32():
        return max(usual, TF32_DRIFT_FACTOR * tolerance("tf32", terms))
    return usual


def _largest(tensors: Results) -> dict[str, float]:
    """Returns the largest absolute value of each tensor, or NaN if it has one.

    All values come back in one copy, since each wait for a shared GPU is slow.
    """
    torch = importlib.import_module("torch")
    return dict(zip(tensors, torch.stack([value.detach().abs().max() for value in tensors.values()]).tolist()))


def _distances(got: Results, exact: Results) -> dict[str, float]:
    return _largest({name: got[name].detach() - value.detach() for name, value in exact.items()})


def _compare(run: Run, got: Results, dtype: Any, allowed: float) -> Outcome:
    torch = importlib.import_module("torch")
    exact = run(torch.float64, cudnn=False)
    scales, distances = _largest(exact), _distances(got, exact)
    # A result that the dtype can barely hold may overflow on the way, in any kernel.
    names = [name for name, scale in scales.items() if scale < torch.finfo(dtype).max / 4]
    suspects = [name for name in names if not distances[name] <= allowed * scales[name]]
    noise = _distances(run(dtype, cudnn=False), exact) if suspects else {}
    suspects = [name for name in suspects if math.isfinite(noise[name])]
    broken = tuple(name for name in suspects if not math.isfinite(distances[name]))
    if broken:
        return Outcome("non-finite", broken, own_error=noise[broken[0]] / (scales[broken[0]] or 1))
    # Where the terms cancel to nothing, as in the gradient of a softmax over one key, all that is left is rounding.
    suspects = [name for name in suspects if scales[name] > torch.finfo(dtype).eps * max(scales.values())]
    worst = dict(noise)
    for seed in range(1, MORE_DRAWS + 2):
        suspects = [name for name in suspects if distances[name] > OWN_KERNEL_FACTOR * worst[name]]
        if suspects and seed <= MORE_DRAWS:
            again = _distances(run(dtype, cudnn=False, seed=seed), run(torch.float64, cudnn=False, seed=seed))
            worst = {name: max(worst[name], again[name]) for name in suspects}
    if not suspects:
        return Outcome("right" if names else "unjudged")
    name = suspects[0]
    error, limit = distances[name] / scales[name], max(allowed, OWN_KERNEL_FACTOR * worst[name] / scales[name])
    kind: Kind = "wrong" if error > GROSS_ERROR else "imprecise"
    return Outcome(kind, tuple(suspects), error, noise[name] / scales[name], limit)
