"""From a probe's transcript to a cell's verdict, causes, features and notes."""

from collections.abc import Mapping, Sequence

from validator import versions
from validator.catalog import requirements
from validator.cause_ids import CauseId
from validator.diagnosis import beside_torch, identity, rules, text
from validator.diagnosis.binaries.weighing import Stakes
from validator.diagnosis.causes import CAUSES, describe, named
from validator.diagnosis.evidence import Transcript, Wanted
from validator.diagnosis.facts import Facts
from validator.diagnosis.packages import judging as packages
from validator.probe.checks import part_used
from validator.probe.events import NEEDS_A_GPU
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
        elif check.status == "fail":
            check.cause = rules.cause_of(check, transcript, facts)
            check.optional &= not check.facts.get("control_failed")
    stakes = Stakes(not wanted.environment, cell.ignore, listed)
    beside = beside_torch.judge(probed, transcript, facts, stakes)
    probed = beside.checks
    identified = identity.identify(transcript, wanted)
    cell.checks = [identified, *probed] if beside.has_torch or identified.status == "fail" else probed
    cell.features = _features(cell.checks)
    torch_ran = any(check.name == "torch-gpu" and check.status == "pass" for check in probed)
    cell.ran_on_gpu = torch_ran or beside.verified_without_torch
    cell.causes = packages.without_repeats(_findings(cell, facts, beside.findings))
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
        summary = f"the probe did not finish ({missed}). Its last output: {_squeeze(transcript.tail(3)) or 'none'}"
        cell.causes.insert(0, describe("probe-incomplete", facts, summary))
    if cell.ran_on_gpu and "benign-arch-warning" in text.match(transcript.tail(400), facts):
        cell.causes.append(describe("benign-arch-warning", facts))
    cell.notes += [*transcript.notes, *_notes(cell)]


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
    groups = (worded.get(key) or [_finding(named(key).id, checks, facts)] for key, checks in shown.items())
    return [finding for group in groups for finding in group]


def _finding(cause: CauseId, checks: list[CheckResult], facts: Facts) -> Finding:
    first, others = checks[0], [check.name for check in checks[1:]]
    if CAUSES[cause].worded_by_evidence:
        also = f". Also {', '.join(others[:4])}{f' and {len(others) - 4} more' * (len(others) > 4)}" if others else ""
        return describe(cause, facts, _evidence(first) + also)
    if first.is_own and cause == "arch-not-in-wheel":
        gpu = (facts.capability or "").strip()
        summary = f"{first.name}: your code has no kernel for {facts.gpu} (sm_{gpu.replace('.', '')})"
        return describe(cause, facts, summary, f"build it for this GPU, as with TORCH_CUDA_ARCH_LIST={gpu}")
    return describe(cause, facts, _squeeze(first.detail) if cause == "cuda-library-not-found" else None)


def _evidence(check: CheckResult) -> str:
    detail, end = _squeeze(check.detail), _squeeze("\n".join(check.output.splitlines()[-3:]))
    if check.cause == "unknown":
        end = end if detail[:40] in end else f"{end} {detail}"
        return f"{check.name} failed for an unknown reason. The log ends: {end}"
    if check.is_own and end:
        return f"{check.name}: {detail}. Its output ends: {end}"
    return detail if check.name == "identity" else f"{check.name}: {detail}"


def _squeeze(words: str) -> str:
    words = " ".join(words.split())
    return words if len(words) <= 400 else f"{words[:400]}..."


def _notes(cell: CellResult) -> list[str]:
    loaded, notes = cell.loaded, []
    if loaded.forward_compat:
        notes.append(f"ran on a forward-compatibility libcuda, {loaded.libcuda}, not on the host's")
    compiled, pinned = loaded.cudnn_compiled, loaded.cudnn_pinned
    if compiled and pinned and versions.parts(compiled)[:2] != versions.parts(pinned)[:2]:
        notes.append(f"torch was compiled against cuDNN {compiled} but ships {pinned}, which can switch features off")
    reasons: dict[str, list[str]] = {}
    for check in cell.checks:
        if check.status == "unsupported":
            reasons.setdefault(check.detail, []).append(check.name)
        elif check.name == "attention-default" and check.facts.get("backend") not in ("cudnn", None):
            notes.append(f"by default, attention runs on the {check.facts['backend']} backend, not on cuDNN")
    return notes + [f"unsupported: {', '.join(names)} ({reason})" for reason, names in reasons.items()]
