"""Collects the problems that a probe's transcript shows, and has them judged.

`judged` is the entry point. The rest weighs failures by how much they matter, and words the findings of the sweep.
"""

from collections.abc import Sequence
from dataclasses import replace

from validator.binaries.model import Inventory
from validator.catalog import compatibility, defects, gpus, requirements
from validator.causes import CAUSES, CauseId, named
from validator.judging import binaries, failed_checks, hosts, identity, logs, package_results
from validator.judging.evidence import Transcript, Wanted
from validator.judging.facts import Facts
from validator.judging.installation import Installation, Policy
from validator.judging.judge import judge, worded
from validator.judging.problems import Problem, Weight, gap, note
from validator.model import CellResult, CheckResult, Finding, Host, Status, SweepFinding
from validator.probe.checks import CHECKS, extra_of, part_used
from validator.probe.events import NEEDS_A_GPU, ONE_GPU
from validator.probe.packages.outcome import PREFIX
from validator.util import versions
from validator.util.wording import counted

NO_GPU_CODE = "there is no torch, and no other GPU code apart from NVIDIA's own libraries"
_CAUSE_OF_SWEEP_KIND: dict[str, CauseId] = {"error": "check-crashed", "crash": "check-crashed", "hang": "check-timeout"}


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
    facts, policy = facts_for(cell, host), Policy(not wanted.environment, cell.ignore, listed)
    checks = _checks(planned, transcript, facts)
    packed = next((check.facts.get("inventory") for check in checks if check.name == "binaries"), None)
    installation = Installation(Inventory.unpacked(packed), policy) if packed else None
    lightened = _weigh_by_relevance(checks, transcript, facts)
    if policy.existing and "ptx" not in cell.required:
        lightened += _unasked_toolkit(checks, transcript, facts, bool(installation and installation.needs_ptx))
    found: list[Problem] = []
    if installation and policy.existing and package_results.lacks_torch(checks, installation.inventory):
        if package_results.has_gpu_code(checks, installation.inventory):
            checks = [check for check in checks if not _is_torchs(check)]
        else:
            found.append(Problem("torch-not-installed", Weight.BREAKS, NO_GPU_CODE, check="torch-import"))
    found += _of_sweep(checks)
    if installation:
        found += package_results.problems(installation, checks, transcript, facts)
        cell.binaries = binaries.for_the_report(installation, package_results.loaded(checks))
    identified, about_identity = identity.identify(transcript, wanted, has_torch=any(map(_is_torchs, checks)))
    cell.checks = [identified, *checks] if identified else checks
    cell.features = _features(cell.checks)
    cell.ran_on_gpu, about_gpu = _gpu_work(cell, installation)
    about_gpu += _extras_without_torch(cell)

    all_answered = all(name in transcript.results for name in planned)
    problems = _beside_a_broken_host([*_lacking_features(cell, all_answered), *_of_checks(cell, found, facts)])
    unfinished = not (transcript.ended and all_answered) or any(map(_was_due, cell.checks))
    if unfinished and all(problem.weight > Weight.BLOCKS for problem in problems):
        problems.append(_unfinished(cell.checks, transcript))
    if cell.ran_on_gpu and "benign-arch-warning" in logs.match(transcript.tail(400), facts):
        problems.append(Problem("benign-arch-warning", Weight.HARMLESS))
    remarks = [*map(note, lightened), *about_gpu, *(problem for problem in found if problem.is_note), *about_identity]
    judgement = judge([*problems, *remarks, *map(note, (*transcript.notes, *notes_on(cell)))], facts)
    return cell.fork(
        verdict=judgement.verdict,
        causes=judgement.findings,
        packages=package_results.summary(cell.checks, judgement.findings, installation),
        notes=[*cell.notes, *judgement.notes],
    )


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


def _checks(planned: Sequence[str], transcript: Transcript, facts: Facts) -> list[CheckResult]:
    """Returns the result of each planned check. After `binaries` come those of the packages that the probe found."""
    checks = []
    for name in planned:
        checks.append(_diagnosed(name, transcript, facts))
        if name == "binaries":
            packages = sorted(
                found for found in transcript.results if found.startswith(PREFIX) and found not in planned
            )
            checks += [transcript.results[package].model_copy(deep=True) for package in packages]
    return checks


def _diagnosed(name: str, transcript: Transcript, facts: Facts) -> CheckResult:
    """Returns the transcript's result for a planned check, to which it adds the cause of a failure."""
    check = transcript.results.get(name) or CheckResult(name=name, status="not-run", detail="the probe gave no result")
    check = check.model_copy(update={"facts": dict(check.facts)})
    if name == "nvcc" and check.status == "pass":
        for clash in hosts.nvcc_against_torch(facts.cuda, facts.torch_cuda):
            check.status, check.cause, check.detail = "fail", clash.cause, str(clash.summary)
        return check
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


def _is_torchs(check: CheckResult) -> bool:
    return check.name in CHECKS and CHECKS[check.name].group == "torch"


def _extras_without_torch(cell: CellResult) -> list[Problem]:
    """Returns a gap for a sweep, and a note for timings, that were asked of a cell without torch."""
    if any(map(_is_torchs, cell.checks)):
        return []
    lost = {
        "sweep": gap("the sweep needs torch, so none of its cases was run"),
        "speed": note("the timed workloads need torch, so nothing was timed"),
    }
    return [lost[extra] for extra in cell.extras]


def _gpu_work(cell: CellResult, installation: Installation | None) -> tuple[bool, list[Problem]]:
    """Tells whether the cell's own code has worked on the GPU, and returns the gap or the note that goes with that."""
    if any(map(_is_torchs, cell.checks)):
        ran = _passed("torch-gpu", cell.checks)
        return ran, [] if ran else [gap(None)]
    if evidence := package_results.evidence_without_torch(cell.checks):
        return True, [note(evidence)]
    is_only_a_toolkit = installation and not package_results.has_gpu_code(cell.checks, installation.inventory)
    if is_only_a_toolkit and _passed("kernel-cubin", cell.checks):
        return True, []
    if cell.gpu and not any(check.status == "fail" for check in cell.checks):
        return False, [gap("there is no torch, and none of the other GPU code could be run or handed to the driver")]
    return False, [gap("there is no torch, so its checks were left out")]


def _of_checks(cell: CellResult, found: Sequence[Problem], facts: Facts) -> list[Problem]:
    """Returns the weighed problems of a cell's checks. `found` has those that come with their own words.

    What decides the verdict comes first, then a named cause before a vague one, then torch before the kernel.
    """
    damaged = [problem for problem in found if problem.cause == "binary-damaged" and not problem.is_note]
    own_words = {check.name: [p for p in found if p.check == check.name and not p.is_note] for check in cell.checks}
    for check in cell.checks:
        if not own_words[check.name] and failed_checks.follows_from_damage(check, [str(p.file) for p in damaged]):
            check.cause, own_words[check.name] = "binary-damaged", [replace(p, weight=Weight.BREAKS) for p in damaged]

    def rank(check: CheckResult) -> tuple[bool, ...]:
        is_clash = check.cause == "package-overwritten"  # It explains whatever else has failed.
        uses_toolkit = part_used(check.name) == "nvrtc"
        return not cell.is_fatal(check), check.status != "fail", named(check.cause).vague, not is_clash, uses_toolkit

    alike: dict[str, list[CheckResult]] = {}
    for check in sorted((check for check in cell.checks if check.cause in CAUSES), key=rank):
        alike.setdefault(check.name if own_words[check.name] else str(check.cause), []).append(check)
    return [
        replace(problem, weight=_weight(problem, first, cell))
        for first, *others in alike.values()
        for problem in own_words[first.name] or [failed_checks.problem(str(first.cause), [first, *others], facts)]
    ]


def _weight(problem: Problem, check: CheckResult, cell: CellResult) -> Weight:
    """Returns the weight that a problem has, given what its check counts for in this cell."""
    cause = named(problem.cause)
    if check.status != "fail":
        return Weight.HARMLESS
    if _breaks_the_host(problem):
        return Weight.BLOCKS
    if check.feature in cell.required or (problem.weight == Weight.BREAKS and not check.optional):
        return Weight.BLOCKS if cause.spares_other_checks else Weight.BREAKS
    return Weight.LIMITS


def _breaks_the_host(problem: Problem) -> bool:
    cause = named(problem.cause)
    return cause.blames_surroundings and not cause.spares_other_checks


def _beside_a_broken_host(problems: list[Problem]) -> list[Problem]:
    """Returns the problems, with those lightened that may only follow from a broken host.

    Only the failures of checks that never touch the GPU still stand then.
    """

    def may_follow(problem: Problem) -> bool:
        stands = problem.check in ("torch-import", "cudnn-load") and not named(problem.cause).vague
        return problem.weight == Weight.BREAKS and not stands

    if not any(problem.weight == Weight.BLOCKS and _breaks_the_host(problem) for problem in problems):
        return problems
    return [replace(problem, weight=Weight.POSSIBLE) if may_follow(problem) else problem for problem in problems]


def _lacking_features(cell: CellResult, all_answered: bool) -> list[Problem]:
    """Returns a problem for each required feature that the cell does not support.

    One of the user's checks names its feature only in its result, so a missing result leaves the question open.
    """
    unheard_of = "unsupported" if all_answered else "not-run"
    lacking = []
    for feature in reversed(cell.required):
        if cell.features.get(feature, unheard_of) == "unsupported":
            why = next((c.detail for c in cell.checks if c.feature == feature), "none of this cell's checks tests it")
            summary = f"{feature} is required, but {why}"
            lacking.append(Problem("feature-unsupported", Weight.BREAKS, summary, instance=feature))
    return lacking


def _unfinished(checks: Sequence[CheckResult], transcript: Transcript) -> Problem:
    missed = next((f"{c.name}: {c.detail}" for c in checks if _was_due(c)), "it printed no end marker")
    output = failed_checks.quote(transcript.tail(3)) or "none"
    return Problem("probe-incomplete", Weight.BLOCKS, f"the probe did not finish ({missed}). Its last output: {output}")


def _was_due(check: CheckResult) -> bool:
    """Tells whether a check should have run, and did not."""
    return check.status == "not-run" and check.detail != NEEDS_A_GPU


def _features(checks: Sequence[CheckResult]) -> dict[str, Status]:
    """Returns the status of each feature: the first of fail, not-run, pass and unsupported that a check has.

    So a feature is unsupported only if none of its checks applies.
    """
    order: tuple[Status, ...] = ("fail", "not-run", "pass", "unsupported")
    names = dict.fromkeys(check.feature for check in checks if check.feature)
    return {name: min((c.status for c in checks if c.feature == name), key=order.index) for name in names}


def _weigh_by_relevance(checks: Sequence[CheckResult], transcript: Transcript, facts: Facts) -> list[str]:
    """Lightens the failures that ordinary use of torch does not meet, and gives the notes that say so."""
    failed = [check for check in checks if check.status == "fail" and not check.is_own]
    notes = []
    if not _prefers_cudnn_attention(transcript, facts):
        notes += _forced_attention([check for check in failed if _forces_cudnn_attention(check)])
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
            failed_checks.set_aside(check)
            check.detail = f"torch does not take this path by default here. When it is forced to, {check.detail}"
    if dormant:
        return [defects.dormant_note(dormant)]
    return ["torch does not use cuDNN attention by default here, so other attention is not affected"] if failed else []


def _unasked_toolkit(checks: Sequence[CheckResult], transcript: Transcript, facts: Facts, needs_ptx: bool) -> list[str]:
    """Lightens the failed checks of an existing environment's NVRTC, and returns the notes that say so."""
    nvrtc, notes = next(iter(transcript.mapped("kernel", "libnvrtc")), None), []
    for check in (check for check in checks if check.status == "fail" and part_used(check.name) == "nvrtc"):
        weight = hosts.weight_of_unasked_toolkit(check.cause, nvrtc, facts, needs_ptx)
        if weight == Weight.NOTE:
            failed_checks.set_aside(check)
            notes.append(hosts.UNUSED_PTX)
        elif weight == Weight.LIMITS and not check.optional:
            check.optional = True
            notes.append(f"torch brings the compiler of CUDA {facts.torch_cuda}, so only the toolkit's is affected")
    return notes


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


def _of_sweep(checks: Sequence[CheckResult]) -> list[Problem]:
    """Returns a problem for each finding of the sweep, and sets the outcome of its checks by them."""
    problems = []
    for check in (check for check in checks if check.findings):
        for found in check.findings:
            defect = defects.behind_finding(found)
            found.known_defect = defect.source if defect else None
        of_check = [replace(_sweep_problem(found), check=check.name) for found in check.findings]
        check.cause = next((problem.cause for problem in of_check if not problem.is_note), None)
        if not check.cause:
            failed_checks.set_aside(check)
        problems += of_check
    return problems


def _sweep_problem(found: SweepFinding) -> Problem:
    """Returns a finding of the sweep as a problem. A known defect off torch's default path is only a note."""
    summary, fix = _sweep_summary(found), _sweep_fix(found)
    if not found.lowers_verdict:
        return note(f"{summary}. To avoid it, {fix}")
    cause = _CAUSE_OF_SWEEP_KIND.get(found.kind, "cudnn-wrong-results")
    return Problem(cause, Weight.BREAKS, summary, fix, instance=found.id)


def sweep_cause(found: SweepFinding) -> Finding:
    """Returns the cause that a finding of the sweep is told as."""
    return worded(_sweep_problem(found), Facts())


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


def notes_on(cell: CellResult) -> list[str]:
    """Returns the notes on what a cell loaded, on its timings and on its unsupported checks."""
    loaded, notes = cell.loaded, []
    if loaded.forward_compat:
        notes.append(f"ran on a forward-compatibility libcuda, {loaded.libcuda}, not on the host's")
    notes += on_shipped_cudnn(loaded.cudnn_compiled, loaded.cudnn_pinned)
    reasons: dict[str, list[str]] = {}
    for check in cell.checks:
        is_no_loss = check.facts.get("dormant") or check.feature == "no-defects" or check.detail == ONE_GPU
        if check.status == "unsupported" and not is_no_loss:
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
