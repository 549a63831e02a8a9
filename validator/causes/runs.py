"""Checks and runs.

validator itself concludes these about a check or a run.
"""

from . import messages
from .model import Cause, possible

CAUSES = (
    Cause(
        "wrong-results",
        "combination",
        summary="a computation on {the_gpu} does not match its reference",
        fix="do not ship this combination; if other combinations are wrong too, test the GPU (`dcgmi diag -r 3`)",
        signs=(possible(*messages.NOT_CLOSE),),
        catch_all=True,
        worded_by_evidence=True,
    ),
    Cause(
        "feature-unsupported",
        "combination",
        summary="a required feature cannot be used with this combination on {the_gpu}",
        fix="drop it from `require`, or pick a GPU, torch release or image flavor that has it",
    ),
    Cause(
        "axis-not-loaded",
        "combination",
        summary="nothing in the cell loaded the cuDNN or the CUDA that its axis names, so that version was not tested",
        fix="add a package or a check that uses the library, or remove that axis",
    ),
    Cause(
        "cuda-not-given",
        "infrastructure",
        summary="the cell names no CUDA, and its packages do not tell which one they were built for",
        fix="give the matrix a `cuda` axis, or pass --cuda",
    ),
    Cause(
        "not-a-cuda-cell",
        "nobody",
        summary="this cell asks for a CPU build, so there is nothing to test on a GPU",
        fix="nothing to do; exclude `cuda: cpu` to hide the row",
    ),
    Cause(
        "other-cpu-architecture",
        "nobody",
        summary="the workflow runs this row on another CPU architecture than this host's",
        fix="run the workflow's matrix on such a host too",
    ),
    Cause(
        "own-check-failed",
        "combination",
        summary="one of your own checks failed",
        fix="read its output in the cell's log, or try it by hand with `validator shell`",
        worded_by_evidence=True,
    ),
    Cause(
        "package-import-failed",
        "combination",
        summary="one of your packages cannot be imported",
        fix="build it against this cell's torch, or add the dependency that it lacks",
        worded_by_evidence=True,
    ),
    Cause(
        "source-build-failed",
        "combination",
        summary="one of your packages does not build in this cell",
        fix="read the compiler's output in the cell's log",
    ),
    Cause(
        "wheel-not-found",
        "infrastructure",
        summary="a wheel's path in the matrix does not lead to exactly one wheel",
        fix="build the wheel for this cell, correct the path, or exclude the cell",
    ),
    Cause(
        "hash-mismatch",
        "infrastructure",
        summary="a file has none of the hashes that the project pins for it",
        fix="find out why the file differs; if it is only for another Python or CPU than the lock, lock for that too",
    ),
    Cause(
        "not-locked",
        "infrastructure",
        summary="the report given to --locked has no pins for this cell",
        fix="run the cell without --locked",
    ),
    Cause(
        "check-crashed",
        "unknown",
        summary="the process crashed, and nothing that it printed says why",
        fix="read the end of the log, and look for Xid lines in dmesg",
        vague=True,
        worded_by_evidence=True,
    ),
    Cause(
        "check-timeout",
        "unknown",
        summary="a check did not finish in time",
        fix="run the cell alone on an idle GPU; if it hangs again, the log names the check",
        vague=True,
        from_contention=True,
        worded_by_evidence=True,
    ),
    Cause(
        "unknown",
        "unknown",
        summary="it failed for a reason that validator does not recognise",
        fix="read the end of the log",
        vague=True,
        worded_by_evidence=True,
    ),
    Cause(
        "probe-incomplete",
        "infrastructure",
        summary="the probe's output stops before its end marker, so the result is not known",
        fix="run the cell again; if it recurs, find what stops the container, such as a memory limit or an eviction",
        from_contention=True,
    ),
    Cause(
        "interrupted",
        "infrastructure",
        summary="the run was interrupted before this cell finished",
        fix="run it again; --only selects single cells",
    ),
    Cause(
        "internal-error",
        "infrastructure",
        summary="validator itself failed, which says nothing about the combination",
        fix="report it as a bug, with the traceback from the log",
    ),
)
