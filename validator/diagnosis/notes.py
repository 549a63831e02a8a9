"""What is worth knowing about a probed cell, and does not bear on its verdict."""

from collections.abc import Sequence

from validator import versions
from validator.probe.checks import extra_of
from validator.probe.events import ONE_GPU
from validator.results import CellResult, CheckResult


def of(cell: CellResult) -> list[str]:
    loaded, notes = cell.loaded, []
    if loaded.forward_compat:
        notes.append(f"ran on a forward-compatibility libcuda, {loaded.libcuda}, not on the host's")
    notes += on_shipped_cudnn(loaded.cudnn_compiled, loaded.cudnn_pinned)
    reasons: dict[str, list[str]] = {}
    for check in cell.checks:
        if check.status == "unsupported" and not check.facts.get("dormant") and check.detail != ONE_GPU:
            reasons.setdefault(check.detail, []).append(check.name)
        elif check.name == "attention-default" and check.facts.get("backend") not in ("cudnn", None):
            notes.append(f"by default, attention runs on the {check.facts['backend']} backend, not on cuDNN")
    notes += _on_timings([check for check in cell.checks if extra_of(check.name) == "speed"])
    return notes + [f"unsupported: {', '.join(names)} ({reason})" for reason, names in reasons.items()]


def _on_timings(checks: Sequence[CheckResult]) -> list[str]:
    notes = []
    if shared := [check.name for check in checks if check.facts.get("shared")]:
        notes.append(f"another process was using the GPU, so these times compare with no others: {', '.join(shared)}")
    for reason in sorted({reason for check in checks for reason in check.facts.get("throttled_by", ())}):
        held_back = [check.name for check in checks if reason in check.facts.get("throttled_by", ())]
        notes.append(f"the GPU was held back by {reason} during {', '.join(held_back)}")
    return notes


def on_shipped_cudnn(compiled: str | None, pinned: str | None) -> list[str]:
    if compiled and pinned and versions.parts(compiled)[:2] != versions.parts(pinned)[:2]:
        return [f"torch was compiled against cuDNN {compiled} but ships {pinned}, which can switch features off"]
    return []
