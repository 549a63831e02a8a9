"""An audit's answer for one host, as a predicted record of the usual report."""

from collections.abc import Sequence

from validator.catalog import generations, toolkits
from validator.diagnosis.binaries import weighing
from validator.diagnosis.binaries.problem import Problem, Weight
from validator.prediction import drivers
from validator.prediction.audit import reach, rules
from validator.prediction.audit.subject import Subject
from validator.prediction.cell_on_host import Place
from validator.prediction.forecast import Forecast, conclude
from validator.prediction.rule_results import Gap, RuleResult
from validator.results import AUDIT_SUITE, CellResult, Gpu, Host, Resolved, Verdict
from validator.wording import some

_CODE = {"native": "native code", "ptx": "only PTX"}


def forecast(subject: Subject, on_any_host: Sequence[Problem], place: Place) -> Forecast:
    """`on_any_host` is what is wrong with the subject on any host."""
    facts = subject.facts(place.facts())
    if subject.arch and subject.arch != place.arch:
        summary = f"{subject.name} was built for {subject.arch}, and this host is {place.arch}"
        problems = [Problem("wrong-cpu-architecture", Weight.BREAKS, summary, f"use a build for {place.arch}")]
    else:
        problems = rules.on_host(subject, facts, on_any_host)
    problems = [weighing.with_the_packages_fix(problem, subject.inventory, facts) for problem in problems]
    of_host = conclude(_host_rules(subject, place), {"driver": True}, facts)
    fatal = reach.with_measured(subject, [p.finding(facts) for p in problems if p.weight == Weight.BREAKS])
    limiting = [p.finding(facts) for p in problems if p.weight in (Weight.LIMITS, Weight.NEWER_GPUS_ONLY)]
    verdict: Verdict = of_host.verdict
    if fatal:
        verdict = "fail"
    elif limiting and (verdict == "pass" or (verdict == "unverified" and not subject.unknowns)):
        verdict = "limited"
    notes = [*(p.summary for p in problems if p.weight == Weight.NOTE), *of_host.notes, *reach.notes(subject)]
    shown = [*(finding.id for finding in (*fatal, *limiting)), *of_host.shown]
    # What rules out the host itself comes first, since no change to the files would help.
    findings = [*of_host.findings, *fatal] if of_host.verdict == "fail" else [*fatal, *of_host.findings]
    findings += limiting
    return Forecast(verdict, findings, list(dict.fromkeys(shown)), list(dict.fromkeys(notes)), of_host.hinges)


def _host_rules(subject: Subject, place: Place) -> list[RuleResult]:
    found = [*drivers.host(place), *drivers.gate(place, subject.requirement), *map(Gap, subject.unknowns)]
    if cuda := toolkits.driver_cuda(subject.inventory.compat_driver or "0"):
        found += drivers.forward_compatibility(place, cuda)
    return found


def record(subject: Subject, on_any_host: Sequence[Problem], host: Host, gpu: Gpu | None) -> CellResult:
    place = Place.of(host, gpu)
    outlook, torch = forecast(subject, on_any_host, place), subject.inventory.distribution("torch")
    notes = list(outlook.notes)
    if outlook.verdict != "fail":
        notes = [*_route(subject, place), *notes]
    if needed := reach.needs(subject):
        notes.append(f"it needs {some(needed, 8)} from its surroundings, which were not read")
    is_image = subject.kind == "image"
    return CellResult(
        id=subject.name,
        host=host.id,
        gpu=place.gpu,
        suite=AUDIT_SUITE,
        predicted=True,
        verdict=outlook.verdict,
        causes=outlook.findings,
        notes=notes,
        requested={"image": subject.name} if is_image else {},
        resolved=Resolved(
            image=subject.name if is_image else None,
            digest=subject.digest,
            torch=torch.version if torch else None,
            image_requirement=list(subject.requirement),
        ),
    )


def _route(subject: Subject, place: Place) -> list[str]:
    if not (place.capability and subject.inventory.binaries):
        return []
    found = reach.reach(subject, generations.Generation("", place.capability, ""))
    by = f" ({some(found.code_set_by)})" if found.code_set_by else ""
    driver = f", from driver {found.oldest_driver} on" if found.oldest_driver else ""
    return [f"it has {_CODE[found.code]} for sm_{place.sm}{by}{driver}"] if found.code in _CODE else []
