"""How much a failure weighs depends on whether torch takes the failing path by itself."""

from collections.abc import Sequence

from validator import versions
from validator.catalog import architectures, compatibility, defects
from validator.diagnosis.causes import named
from validator.diagnosis.evidence import Transcript
from validator.diagnosis.facts import Facts
from validator.probe.checks import part_used
from validator.results import CheckResult


def weigh(checks: Sequence[CheckResult], transcript: Transcript, facts: Facts, existing: bool) -> list[str]:
    """Lightens the failures that ordinary use of torch does not meet, and gives the notes that say so.

    `existing` means an image or environment that was tested as it is, and whose toolkit nobody asked for.
    """
    failed = [check for check in checks if check.status == "fail" and not check.is_own]
    notes = []
    if not _prefers_cudnn_attention(transcript, facts):
        notes += _forced_attention([check for check in failed if _forces_cudnn_attention(check)])
    if existing and _passed("torch-gpu", checks):
        notes += _unused_toolkit(failed, facts)
    return notes + (_unseen_defects(checks, transcript, facts) if _passed("torch-gpu", checks) else [])


def _passed(name: str, checks: Sequence[CheckResult]) -> bool:
    return any(check.name == name and check.status == "pass" for check in checks)


def _prefers_cudnn_attention(transcript: Transcript, facts: Facts) -> bool:
    """As torch answered. Failing that, as the catalog says. Where nothing is known, no failure is lightened."""
    if (answer := transcript.fact("prefers_cudnn_attention")) is not None:
        return bool(answer)
    if not (facts.torch and facts.torch_cuda and facts.cudnn and facts.capability):
        return True
    return compatibility.prefers_cudnn_attention(facts.torch, facts.torch_cuda, facts.cudnn, facts.capability)


def _forces_cudnn_attention(check: CheckResult) -> bool:
    defect = defects.behind(check.name)
    return check.feature == "attention" or bool(defect and defect.in_attention)


def _forced_attention(failed: Sequence[CheckResult]) -> list[str]:
    """If it cannot be used at all, the cell is limited. A known defect in it is only a note."""
    dormant = []
    for check in failed:
        check.optional = True
        defect, cause = defects.behind(check.name), named(check.cause)
        if defect and not check.facts.get("control_failed") and (cause.id == defect.cause or cause.vague):
            dormant.append(f"{defect.summary} (shown by {check.name})")
            check.status, check.cause, check.ended, check.facts["dormant"] = "unsupported", None, None, True
            check.detail = f"torch does not take this path by default here. When it is forced to, {check.detail}"
    if dormant:
        return [defects.dormant_note(dormant)]
    return ["torch does not use cuDNN attention by default here, so other attention is not affected"] if failed else []


def _unused_toolkit(failed: Sequence[CheckResult], facts: Facts) -> list[str]:
    """torch compiles with the NVRTC of its own build, which may know a GPU that the image's toolkit does not."""
    refused = [c for c in failed if part_used(c.name) == "nvrtc" and c.cause == "nvrtc-arch-unsupported"]
    if not refused or not facts.torch_cuda or compatibility.toolkit_lacks_gpu(facts.torch_cuda, facts.capability):
        return []
    for check in refused:
        check.optional = True
    return [f"torch brings the compiler of CUDA {facts.torch_cuda}, so only code built with the toolkit is affected"]


def _unseen_defects(checks: Sequence[CheckResult], transcript: Transcript, facts: Facts) -> list[str]:
    """The known defects of these releases that no check can be trusted to show."""
    if not (facts.torch and facts.cudnn and facts.capability):
        return []
    found = defects.matching(versions.trim(facts.torch, 3), facts.cudnn, architectures.sm(facts.capability))
    shown = {check.name for check in checks if check.status == "fail" or check.facts.get("dormant")}
    return [
        f"a known defect that no check showed: {defect.description}; {defects.advice([defect])}"
        for defect in found
        if (not defect.check or defect.check_may_miss) and defect.check not in shown
        if not defect.in_attention or _prefers_cudnn_attention(transcript, facts)
    ]
