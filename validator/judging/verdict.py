"""Turns a probe's transcript into a cell's verdict, causes, features and notes.

`judged` is the entry point. The rest weighs failures by how much they matter, and words the findings of the sweep.
"""

from collections.abc import Mapping, Sequence

from validator.catalog import compatibility, defects, gpus, requirements
from validator.causes import CAUSES, CauseId, named
from validator.judging import failed_checks, identity, logs, package_results
from validator.judging.binaries import Policy
from validator.judging.causes import describe
from validator.judging.evidence import Transcript, Wanted
from validator.judging.facts import Facts
from validator.judging.judge import one_for_each_root, verdict_of
from validator.judging.problems import Weight
from validator.model import CellResult, CheckResult, Finding, Host, Status, SweepFinding, Verdict
from validator.probe.checks import extra_of, part_used
from validator.probe.events import NEEDS_A_GPU, ONE_GPU
from validator.util import versions
from validator.util.wording import counted


def notes_on(cell: CellResult) -> list[str]:
    """Returns the notes on what a cell loaded, on its timings and on its unsupported checks."""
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
    """Returns a note if torch ships another minor version of cuDNN than it was compiled against."""
    if compiled and pinned and versions.parts(compiled)[:2] != versions.parts(pinned)[:2]:
        return [f"torch was compiled against cuDNN {compiled} but ships {pinned}, which can switch features off"]
    return []


def weigh_by_relevance(
    checks: Sequence[CheckResult], transcript: Transcript, facts: Facts, existing: bool
) -> list[str]:
    """Lightens the failures that ordinary use of torch does not meet, and gives the notes that say so.

    `existing` means an image or environment that was tested as it is, and whose toolkit nobody asked for.
    """
    failed = [check for check in checks if check.status == "fail" and not check.is_own]
    notes = []
    if not _prefers_cudnn_attention(transcript, facts):
        notes += _forced_attention([check for check in failed if _forces_cudnn_attention(check)])
    if existing and _passed("torch-gpu", checks):
        notes += _unused_toolkit(failed, facts)
    if _passed("torch-gpu", checks):
        notes += _unseen_defects(checks, transcript, facts)
    return notes


def _passed(name: str, checks: Sequence[CheckResult]) -> bool:
    return any(check.name == name and check.status == "pass" for check in checks)


def _prefers_cudnn_attention(transcript: Transcript, facts: Facts) -> bool:
    """Tells whether torch uses cuDNN attention by default, as torch answered or else as the catalog says.

    Where nothing is known the answer is yes, so that no failure is lightened.
    """
    if (answer := transcript.fact("prefers_cudnn_attention")) is not None:
        return bool(answer)
    if not (facts.torch and facts.torch_cuda and facts.cudnn and facts.capability):
        return True
    return compatibility.prefers_cudnn_attention(facts.torch, facts.torch_cuda, facts.cudnn, facts.capability)


def _forces_cudnn_attention(check: CheckResult) -> bool:
    defect = defects.behind(check.name)
    return check.feature == "attention" or bool(defect and defect.in_attention)


def _forced_attention(failed: Sequence[CheckResult]) -> list[str]:
    """Lightens the failed checks that force cuDNN attention on torch, and returns the notes that say so.

    If it cannot be used at all, the cell is limited. A known defect in it is only a note.
    """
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
    """Makes the checks optional that failed only because the toolkit lacks the GPU, and returns a note on that.

    torch compiles with the NVRTC of its own build, which may know a GPU that the image's toolkit does not.
    """
    refused = [c for c in failed if part_used(c.name) == "nvrtc" and c.cause == "nvrtc-arch-unsupported"]
    if not refused or not facts.torch_cuda or compatibility.toolkit_lacks_gpu(facts.torch_cuda, facts.capability):
        return []
    for check in refused:
        check.optional = True
    return [f"torch brings the compiler of CUDA {facts.torch_cuda}, so only code built with the toolkit is affected"]


def _unseen_defects(checks: Sequence[CheckResult], transcript: Transcript, facts: Facts) -> list[str]:
    """Returns the known defects of these releases that no check can be trusted to show."""
    if not (facts.torch and facts.cudnn and facts.capability):
        return []
    found = defects.matching(versions.trim(facts.torch, 3), facts.cudnn, gpus.sm(facts.capability))
    shown = {check.name for check in checks if check.status == "fail" or check.facts.get("dormant")}
    return [
        f"a known defect that no check showed: {defect.description}; {defects.advice([defect])}"
        for defect in found
        if (not defect.check or defect.check_may_miss) and defect.check not in shown
        if not defect.in_attention or _prefers_cudnn_attention(transcript, facts)
    ]


_CAUSE_OF_SWEEP_KIND: dict[str, CauseId] = {"error": "check-crashed", "crash": "check-crashed", "hang": "check-timeout"}


def weigh_sweep(checks: Sequence[CheckResult], facts: Facts) -> tuple[dict[str, list[Finding]], list[str]]:
    """Returns the causes of each sweep check, by its name, and the notes.

    A known defect on a path that torch does not take by itself is a note. Every other finding is a cause.
    """
    causes: dict[str, list[Finding]] = {}
    notes = []
    for check in checks:
        if not check.findings:
            continue
        for found in check.findings:
            defect = defects.behind_finding(found)
            found.known_defect = defect.source if defect else None
        causes[check.name] = []
        for found in check.findings:
            summary, fix = _sweep_summary(found), _sweep_fix(found)
            if found.lowers_verdict:
                cause = _CAUSE_OF_SWEEP_KIND.get(found.kind, "cudnn-wrong-results")
                causes[check.name].append(describe(cause, facts, summary, fix))
            else:
                notes.append(f"{summary}. To avoid it, {fix}")
        if causes[check.name]:
            check.cause = causes[check.name][0].id
        else:
            check.status, check.cause, check.ended, check.facts["dormant"] = "unsupported", None, None, True
    return causes, notes


def _sweep_summary(found: SweepFinding) -> str:
    sentences = [f"{found.id}, in {counted(found.count, 'case')} of the sweep: {found.symptom}"]
    if found.needs:
        sentences.append(f"It needs {'; '.join(found.needs)}")
    else:
        sentences.append("It needs nothing in particular" if found.shrunk else "What it needs was not found out")
    sentences.append(
        "torch takes this path by default" if found.by_default else "torch takes this path only when it is told to"
    )
    sentences.append(f"It is a known defect ({found.known_defect})" if found.known_defect else "It is no known defect")
    return ". ".join(sentences)


def _sweep_fix(found: SweepFinding) -> str:
    if found.workarounds:
        advice = f"{', or '.join(found.workarounds)} (tried by the sweep)"
    else:
        advice = "try another cuDNN or torch release, since no workaround that the sweep tried has helped"
    if found.reproduced:
        return f"{advice}. {found.script_file}, beside the report, reproduces it"
    return f"{advice}. {found.script_file}, beside the report, has the case, but did not fail in a new process"


def facts_for(cell: CellResult, host: Host) -> Facts:
    loaded, gpu = cell.loaded, host.gpu_named(cell.gpu)
    return Facts(
        driver=host.driver,
        driver_cuda=loaded.driver_cuda or host.driver_cuda,
        gpu=cell.gpu,
        capability=gpu.compute_capability if gpu else None,
        arch=host.arch,
        wsl=host.wsl,
        cuda=loaded.nvrtc or cell.requested.get("cuda"),
        cuda_python=loaded.cuda_python,
        libcuda=loaded.libcuda,
        python=loaded.python or cell.resolved.python,
        torch=loaded.torch or cell.resolved.torch,
        torch_cuda=loaded.torch_cuda,
        torch_archs=tuple(loaded.torch_archs),
        cudnn=loaded.cudnn or cell.resolved.cudnn,
        cudnn_compiled=loaded.cudnn_compiled,
    )


def requirement_met(cell: CellResult, host: Host) -> bool | None:
    """Tells whether the host meets what the image declares, which is apart from whether the image ran."""
    gpu = host.gpu_named(cell.gpu)
    if not (gpu and cell.resolved.image_requirement):
        return None
    known = {"cuda": host.driver_cuda, "driver": host.driver, "arch": gpu.compute_capability, "brand": gpu.brand}
    return requirements.met(cell.resolved.image_requirement, known)


def judged(
    record: CellResult,
    host: Host,
    transcript: Transcript,
    planned: Sequence[str],
    wanted: Wanted,
    listed: Sequence[str] = (),
) -> CellResult:
    """Returns a copy of the record with what the probe showed.

    `listed` names the distributions that the matrix asks for.
    """
    cell = record.fork(loaded=transcript.loaded())
    facts, existing = facts_for(cell, host), not wanted.environment
    probed = [_diagnosed(name, transcript, facts) for name in planned]
    lightened = weigh_by_relevance(probed, transcript, facts, existing)
    beside = package_results.judge(probed, transcript, facts, Policy(existing, cell.ignore, listed))
    worded = _with_consequences_of_damage(beside)
    swept, dormant = weigh_sweep(beside.checks, facts)
    identified = identity.identify(transcript, wanted)
    checks = [identified, *beside.checks] if beside.has_torch or identified.status == "fail" else beside.checks
    torch_ran = any(check.name == "torch-gpu" and check.status == "pass" for check in checks)
    cell = cell.fork(
        checks=checks,
        features=_features(checks),
        ran_on_gpu=torch_ran or beside.verified_without_torch,
        binaries=beside.recorded.to_json() if beside.recorded else None,
    )
    causes = package_results.without_repeats(_findings(cell, facts, worded | swept))
    all_answered = all(name in transcript.results for name in planned)
    lacking = _lacking_features(cell, facts, all_answered)
    verdict = _verdict(cell, complete=transcript.ended and all_answered, lacking=bool(lacking))
    unexplained = verdict == "error" and not any(named(cause.id).blames_surroundings for cause in (*lacking, *causes))
    first = [_unfinished(beside.checks, transcript, facts)] if unexplained else []
    was_warned = cell.ran_on_gpu and "benign-arch-warning" in logs.match(transcript.tail(400), facts)
    last = [describe("benign-arch-warning", facts)] if was_warned else []
    return cell.fork(
        verdict=verdict,
        causes=[*first, *lacking, *one_for_each_root(causes, facts), *last],
        packages=package_results.summary(checks, causes, beside.inventory),
        notes=[*cell.notes, *lightened, *dormant, *beside.notes, *transcript.notes, *notes_on(cell)],
    )


def _diagnosed(name: str, transcript: Transcript, facts: Facts) -> CheckResult:
    """Returns the transcript's result for a planned check, to which it adds the cause of a failure."""
    check = transcript.results.get(name) or CheckResult(name=name, status="not-run", detail="the probe gave no result")
    if check.status != "fail":
        return check
    if not facts.gpu and failed_checks.wanted_a_gpu(check):
        check.status, check.detail, check.ended = "not-run", NEEDS_A_GPU, None
    elif extra_of(check.name) == "speed":  # A timing never changes the verdict.
        check.status, check.ended, check.cause = "unsupported", None, None
        check.detail = f"it could not be timed: {failed_checks.quote(check.detail)}"
    else:
        check.cause = failed_checks.cause_of(check, transcript, facts)
        check.optional &= not check.facts.get("control_failed")
    return check


def _lacking_features(cell: CellResult, facts: Facts, all_answered: bool) -> list[Finding]:
    """Returns a finding for each required feature that the cell does not support.

    One of the user's checks names its feature only in its result, so a missing result leaves the question open.
    """
    unheard_of = "unsupported" if all_answered else "not-run"
    lacking = []
    for feature in reversed(cell.required):
        if cell.features.get(feature, unheard_of) == "unsupported":
            why = next((c.detail for c in cell.checks if c.feature == feature), "none of this cell's checks tests it")
            lacking.append(describe("feature-unsupported", facts, f"{feature} is required, but {why}"))
    return lacking


def _unfinished(checks: Sequence[CheckResult], transcript: Transcript, facts: Facts) -> Finding:
    """Returns the finding that the probe did not finish."""
    missed = next((f"{c.name}: {c.detail}" for c in checks if _was_due(c)), "it printed no end marker")
    output = failed_checks.quote(transcript.tail(3)) or "none"
    return describe("probe-incomplete", facts, f"the probe did not finish ({missed}). Its last output: {output}")


def _with_consequences_of_damage(beside: package_results.CombinedResults) -> dict[str, list[Finding]]:
    """Returns the findings by check, after blaming a damaged file for each check that failed on it.

    Such a check gets that file's cause, and no cause of its own.
    """
    damaged = [finding for finding in beside.findings.get("binaries", ()) if finding.id == "binary-damaged"]
    worded, summaries = dict(beside.findings), [finding.summary for finding in damaged]
    for check in beside.checks:
        if failed_checks.follows_from_damage(check, summaries):
            check.cause, worded[check.name] = "binary-damaged", damaged
    return worded


def _was_due(check: CheckResult) -> bool:
    """Tells whether a check should have run, and did not."""
    return check.status == "not-run" and check.detail != NEEDS_A_GPU


def _host_is_broken(check: CheckResult) -> bool:
    cause = named(check.cause)
    return cause.blames_surroundings and not cause.spares_other_checks


def _verdict(cell: CellResult, complete: bool, lacking: bool) -> Verdict:
    failed = [check for check in cell.checks if check.status == "fail"]
    of_host = [check for check in failed if _host_is_broken(check)]
    fatal = [check for check in failed if cell.is_fatal(check) and check not in of_host]
    # On a broken host any failure may be a consequence. Only those that never touch the GPU still stand.
    if of_host:
        still_stands = any(c.name in ("torch-import", "cudnn-load") and not named(c.cause).vague for c in fatal)
        return "fail" if still_stands else "error"
    if fatal and all(named(check.cause).spares_other_checks for check in fatal):
        return "error"
    if not (fatal or lacking) and (not complete or any(_was_due(check) for check in cell.checks)):
        return "error"
    present = {Weight.BREAKS: fatal or lacking, Weight.GAP: not cell.ran_on_gpu, Weight.LIMITS: failed}
    return verdict_of([weight for weight, applies in present.items() if applies])


def _features(checks: Sequence[CheckResult]) -> dict[str, Status]:
    """Returns the status of each feature: the first of fail, not-run, pass and unsupported that a check has.

    So a feature is unsupported only if none of its checks applies.

    A feature is unsupported only if none of its checks applies.
    """
    order: tuple[Status, ...] = ("fail", "not-run", "pass", "unsupported")
    names = dict.fromkeys(check.feature for check in checks if check.feature)
    return {name: min((c.status for c in checks if c.feature == name), key=order.index) for name in names}


def _findings(cell: CellResult, facts: Facts, worded: Mapping[str, list[Finding]]) -> list[Finding]:
    """Returns the findings of a cell's checks, the root first.

    What decides the verdict comes first, then a named cause before a vague one, then torch before the kernel.

    `worded` has the findings of the checks that word their own, by the check's name.
    """

    def rank(check: CheckResult) -> tuple[bool, ...]:
        toolkit = part_used(check.name) == "nvrtc"
        return (
            not _host_is_broken(check),
            not cell.is_fatal(check),
            check.status != "fail",
            named(check.cause).vague,
            check.cause != "package-overwritten",  # It explains whatever else has failed.
            toolkit,
        )

    shown: dict[str, list[CheckResult]] = {}
    for check in sorted((check for check in cell.checks if check.cause in CAUSES), key=rank):
        shown.setdefault(check.name if worded.get(check.name) else str(check.cause), []).append(check)
    groups = (worded.get(key) or [failed_checks.finding(named(key).id, checks, facts)] for key, checks in shown.items())
    return list({id(finding): finding for group in groups for finding in group}.values())
