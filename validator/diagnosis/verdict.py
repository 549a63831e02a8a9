"""From a probe's transcript to a cell's verdict, causes, features and notes."""

from collections.abc import Mapping, Sequence

from validator import versions
from validator.catalog import requirements
from validator.diagnosis import beside_torch, findings, identity, relevance, rules, sweep_findings, text
from validator.diagnosis.binaries.weighing import Stakes
from validator.diagnosis.causes import CAUSES, describe, named
from validator.diagnosis.evidence import Transcript, Wanted
from validator.diagnosis.facts import Facts
from validator.diagnosis.packages import judging as packages
from validator.probe.checks import extra_of, part_used
from validator.probe.events import NEEDS_A_GPU, ONE_GPU
from validator.results import CellResult, CheckResult, Finding, Gpu, Host, Status, Verdict


def facts_for(cell: CellResult, host: Host) -> Facts:
    loaded, gpu = cell.loaded, _gpu(cell, host)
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


def _gpu(cell: CellResult, host: Host) -> Gpu | None:
    return next((gpu for gpu in host.gpus if gpu.name == cell.gpu), None)


def requirement_met(cell: CellResult, host: Host) -> bool | None:
    """Whether the host meets what the image declares, which is apart from whether the image ran."""
    gpu = _gpu(cell, host)
    if not (gpu and cell.resolved.image_requirement):
        return None
    known = {"cuda": host.driver_cuda, "driver": host.driver, "arch": gpu.compute_capability, "brand": gpu.brand}
    return requirements.met(cell.resolved.image_requirement, known)


def judge(
    cell: CellResult,
    host: Host,
    transcript: Transcript,
    planned: Sequence[str],
    wanted: Wanted,
    listed: Sequence[str] = (),
) -> None:
    """Fills `cell` in. `listed` names the distributions that the matrix asks for."""
    cell.loaded = transcript.loaded()
    facts = facts_for(cell, host)
    silent = [name for name in planned if name not in transcript.results]
    absent = {name: CheckResult(name=name, status="not-run", detail="the probe gave no result") for name in silent}
    probed = [transcript.results.get(name) or absent[name] for name in planned]
    for check in probed:
        if check.status == "fail" and not cell.gpu and rules.wanted_a_gpu(check):
            check.status, check.detail, check.ended = "not-run", NEEDS_A_GPU, None
        elif check.status == "fail" and extra_of(check.name) == "speed":  # A timing never changes the verdict.
            check.status, check.ended, check.cause = "unsupported", None, None
            check.detail = f"it could not be timed: {findings.squeeze(check.detail)}"
        elif check.status == "fail":
            check.cause = rules.cause_of(check, transcript, facts)
            check.optional &= not check.facts.get("control_failed")
    cell.notes += relevance.weigh(probed, transcript, facts, existing=not wanted.environment)
    stakes = Stakes(not wanted.environment, cell.ignore, listed)
    beside = beside_torch.judge(probed, transcript, facts, stakes)
    probed, worded = beside.checks, _with_consequences_of_damage(beside)
    swept, dormant = sweep_findings.weigh(probed, facts)
    worded |= swept
    cell.notes += dormant
    identified = identity.identify(transcript, wanted)
    cell.checks = [identified, *probed] if beside.has_torch or identified.status == "fail" else probed
    cell.features = _features(cell.checks)
    torch_ran = any(check.name == "torch-gpu" and check.status == "pass" for check in probed)
    cell.ran_on_gpu = torch_ran or beside.verified_without_torch
    cell.causes = packages.without_repeats(_findings(cell, facts, worded))
    cell.binaries = beside.recorded.to_json() if beside.recorded else None
    cell.packages = packages.summary(cell.checks, cell.causes, beside.inventory)
    cell.notes += beside.notes
    # One of the user's checks names its feature only in its result.
    unheard_of = "not-run" if silent else "unsupported"
    lacking = [feature for feature in cell.required if cell.features.get(feature, unheard_of) == "unsupported"]
    for feature in lacking:
        why = next((c.detail for c in cell.checks if c.feature == feature), "none of this cell's checks tests it")
        cell.causes.insert(0, describe("feature-unsupported", facts, f"{feature} is required, but {why}"))
    cell.verdict = _verdict(cell, complete=transcript.ended and not silent, lacking=bool(lacking))
    if cell.verdict == "error" and not any(named(cause.id).blames_surroundings for cause in cell.causes):
        missed = next((f"{c.name}: {c.detail}" for c in probed if _was_due(c)), "it printed no end marker")
        summary = (
            f"the probe did not finish ({missed}). Its last output: {findings.squeeze(transcript.tail(3)) or 'none'}"
        )
        cell.causes.insert(0, describe("probe-incomplete", facts, summary))
    if cell.ran_on_gpu and "benign-arch-warning" in text.match(transcript.tail(400), facts):
        cell.causes.append(describe("benign-arch-warning", facts))
    cell.notes += [*transcript.notes, *_notes(cell)]


def _with_consequences_of_damage(beside: beside_torch.Judgement) -> dict[str, list[Finding]]:
    """A check that failed on a damaged file gets that file's cause, and no cause of its own."""
    damaged = [finding for finding in beside.findings.get("binaries", ()) if finding.id == "binary-damaged"]
    worded, summaries = dict(beside.findings), [finding.summary for finding in damaged]
    for check in beside.checks:
        if rules.follows_from_damage(check, summaries):
            check.cause, worded[check.name] = "binary-damaged", damaged
    return worded


def _was_due(check: CheckResult) -> bool:
    return check.status == "not-run" and check.detail != NEEDS_A_GPU


def _host_is_broken(check: CheckResult) -> bool:
    cause = named(check.cause)
    return cause.blames_surroundings and not cause.spares_other_checks


def _verdict(cell: CellResult, complete: bool, lacking: bool) -> Verdict:
    failed = [check for check in cell.checks if check.status == "fail"]
    hosts = [check for check in failed if _host_is_broken(check)]
    fatal = [check for check in failed if cell.is_fatal(check) and check not in hosts]
    # On a broken host any failure may be a consequence. Only those that never touch the GPU still stand.
    if hosts:
        return (
            "fail"
            if any(c.name in ("torch-import", "cudnn-load") and not named(c.cause).vague for c in fatal)
            else "error"
        )
    if fatal or lacking:
        return "error" if fatal and all(named(check.cause).spares_other_checks for check in fatal) else "fail"
    if not complete or any(_was_due(check) for check in cell.checks):
        return "error"
    if not cell.ran_on_gpu:
        return "unverified"
    return "limited" if failed else "pass"


def _features(checks: Sequence[CheckResult]) -> dict[str, Status]:
    """A feature is unsupported only if none of its checks applies."""
    order: tuple[Status, ...] = ("fail", "not-run", "pass", "unsupported")
    names = dict.fromkeys(check.feature for check in checks if check.feature)
    return {name: min((c.status for c in checks if c.feature == name), key=order.index) for name in names}


def _findings(cell: CellResult, facts: Facts, worded: Mapping[str, list[Finding]]) -> list[Finding]:
    """The root first: what decides the verdict, then a named cause before a vague one, then torch before the kernel.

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
    groups = (worded.get(key) or [findings.finding(named(key).id, checks, facts)] for key, checks in shown.items())
    return list({id(finding): finding for group in groups for finding in group}.values())


def _notes(cell: CellResult) -> list[str]:
    loaded, notes = cell.loaded, []
    if loaded.forward_compat:
        notes.append(f"ran on a forward-compatibility libcuda, {loaded.libcuda}, not on the host's")
    compiled, pinned = loaded.cudnn_compiled, loaded.cudnn_pinned
    if compiled and pinned and versions.parts(compiled)[:2] != versions.parts(pinned)[:2]:
        notes.append(f"torch was compiled against cuDNN {compiled} but ships {pinned}, which can switch features off")
    reasons: dict[str, list[str]] = {}
    for check in cell.checks:
        if check.status == "unsupported" and not check.facts.get("dormant") and check.detail != ONE_GPU:
            reasons.setdefault(check.detail, []).append(check.name)
        elif check.name == "attention-default" and check.facts.get("backend") not in ("cudnn", None):
            notes.append(f"by default, attention runs on the {check.facts['backend']} backend, not on cuDNN")
    notes += _notes_on_timings([check for check in cell.checks if extra_of(check.name) == "speed"])
    return notes + [f"unsupported: {', '.join(names)} ({reason})" for reason, names in reasons.items()]


def _notes_on_timings(checks: Sequence[CheckResult]) -> list[str]:
    notes = []
    if shared := [check.name for check in checks if check.facts.get("shared")]:
        notes.append(f"another process was using the GPU, so these times compare with no others: {', '.join(shared)}")
    for reason in sorted({reason for check in checks for reason in check.facts.get("throttled_by", ())}):
        held_back = [check.name for check in checks if reason in check.facts.get("throttled_by", ())]
        notes.append(f"the GPU was held back by {reason} during {', '.join(held_back)}")
    return notes
