"""From a probe's transcript to a cell's verdict, causes and features."""

from collections.abc import Mapping, Sequence

from validator.catalog import requirements
from validator.diagnosis import beside_torch, findings, identity, notes, relevance, rules, sweep_findings, text
from validator.diagnosis.binaries.weighing import Stakes
from validator.diagnosis.causes import CAUSES, describe, named
from validator.diagnosis.evidence import Transcript, Wanted
from validator.diagnosis.facts import Facts
from validator.diagnosis.judge import one_for_each_root, verdict_of
from validator.diagnosis.packages import judging as packages
from validator.diagnosis.problems import Weight
from validator.probe.checks import extra_of, part_used
from validator.probe.events import NEEDS_A_GPU
from validator.results import CellResult, CheckResult, Finding, Host, Status, Verdict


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
    """Whether the host meets what the image declares, which is apart from whether the image ran."""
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
    """A copy of the record with what the probe showed. `listed` names the distributions that the matrix asks for."""
    cell = record.fork(loaded=transcript.loaded())
    facts, existing = facts_for(cell, host), not wanted.environment
    probed = [_diagnosed(name, transcript, facts) for name in planned]
    lightened = relevance.weigh(probed, transcript, facts, existing)
    beside = beside_torch.judge(probed, transcript, facts, Stakes(existing, cell.ignore, listed))
    worded = _with_consequences_of_damage(beside)
    swept, dormant = sweep_findings.weigh(beside.checks, facts)
    identified = identity.identify(transcript, wanted)
    checks = [identified, *beside.checks] if beside.has_torch or identified.status == "fail" else beside.checks
    torch_ran = any(check.name == "torch-gpu" and check.status == "pass" for check in checks)
    cell = cell.fork(
        checks=checks,
        features=_features(checks),
        ran_on_gpu=torch_ran or beside.verified_without_torch,
        binaries=beside.recorded.to_json() if beside.recorded else None,
    )
    causes = packages.without_repeats(_findings(cell, facts, worded | swept))
    all_answered = all(name in transcript.results for name in planned)
    lacking = _lacking_features(cell, facts, all_answered)
    verdict = _verdict(cell, complete=transcript.ended and all_answered, lacking=bool(lacking))
    unexplained = verdict == "error" and not any(named(cause.id).blames_surroundings for cause in (*lacking, *causes))
    first = [_unfinished(beside.checks, transcript, facts)] if unexplained else []
    was_warned = cell.ran_on_gpu and "benign-arch-warning" in text.match(transcript.tail(400), facts)
    last = [describe("benign-arch-warning", facts)] if was_warned else []
    return cell.fork(
        verdict=verdict,
        causes=[*first, *lacking, *one_for_each_root(causes, facts), *last],
        packages=packages.summary(checks, causes, beside.inventory),
        notes=[*cell.notes, *lightened, *dormant, *beside.notes, *transcript.notes, *notes.of(cell)],
    )


def _diagnosed(name: str, transcript: Transcript, facts: Facts) -> CheckResult:
    """The transcript's result for a planned check, to which it adds the cause of a failure."""
    check = transcript.results.get(name) or CheckResult(name=name, status="not-run", detail="the probe gave no result")
    if check.status != "fail":
        return check
    if not facts.gpu and rules.wanted_a_gpu(check):
        check.status, check.detail, check.ended = "not-run", NEEDS_A_GPU, None
    elif extra_of(check.name) == "speed":  # A timing never changes the verdict.
        check.status, check.ended, check.cause = "unsupported", None, None
        check.detail = f"it could not be timed: {findings.quote(check.detail)}"
    else:
        check.cause = rules.cause_of(check, transcript, facts)
        check.optional &= not check.facts.get("control_failed")
    return check


def _lacking_features(cell: CellResult, facts: Facts, all_answered: bool) -> list[Finding]:
    """One of the user's checks names its feature only in its result, so a missing result leaves the question open."""
    unheard_of = "unsupported" if all_answered else "not-run"
    lacking = []
    for feature in reversed(cell.required):
        if cell.features.get(feature, unheard_of) == "unsupported":
            why = next((c.detail for c in cell.checks if c.feature == feature), "none of this cell's checks tests it")
            lacking.append(describe("feature-unsupported", facts, f"{feature} is required, but {why}"))
    return lacking


def _unfinished(checks: Sequence[CheckResult], transcript: Transcript, facts: Facts) -> Finding:
    missed = next((f"{c.name}: {c.detail}" for c in checks if _was_due(c)), "it printed no end marker")
    output = findings.quote(transcript.tail(3)) or "none"
    return describe("probe-incomplete", facts, f"the probe did not finish ({missed}). Its last output: {output}")


def _with_consequences_of_damage(beside: beside_torch.CombinedResults) -> dict[str, list[Finding]]:
    """A check that failed on a damaged file gets that file's cause, and no cause of its own."""
    damaged = [finding for finding in beside.findings.get("binaries", ()) if finding.id == "binary-damaged"]
    worded, summaries = dict(beside.findings), [finding.summary for finding in damaged]
    for check in beside.checks:
        if rules.follows_from_damage(check, summaries):
            check.cause, worded[check.name] = "binary-damaged", damaged
    return worded


def _was_due(check: CheckResult) -> bool:
    """It should have run, and did not."""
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
    if fatal and all(named(check.cause).spares_other_checks for check in fatal):
        return "error"
    if not (fatal or lacking) and (not complete or any(_was_due(check) for check in cell.checks)):
        return "error"
    present = {Weight.BREAKS: fatal or lacking, Weight.GAP: not cell.ran_on_gpu, Weight.LIMITS: failed}
    return verdict_of([weight for weight, applies in present.items() if applies])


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
