"""An audit's answer for a host: one that the user names, or a target that a run did not measure."""

from collections.abc import Sequence

from validator.audit import reach, rules
from validator.audit import subject as subjects
from validator.audit.hosts import described
from validator.audit.subject import Subject
from validator.catalog import gpus, toolkits
from validator.judging import hosts
from validator.judging.facts import Facts
from validator.judging.judge import Judgement, judge
from validator.judging.problems import Problem, Weight, gap, note
from validator.model import AUDIT_SUITE, CellResult, Gpu, Host, Report, Resolved, TargetOutlook
from validator.reports import gates
from validator.util.wording import some

_CODE = {"native": "native code", "ptx": "only PTX"}


def judge_on_host(subject: Subject, on_any_host: Sequence[Problem], place: Facts) -> Judgement:
    """Returns the verdict on a subject for one host. `on_any_host` is what is wrong with it on any host."""
    return judge(problems(subject, on_any_host, place), subject.facts(place))


def problems(subject: Subject, on_any_host: Sequence[Problem], place: Facts) -> list[Problem]:
    """Returns all that speaks against the subject on one host.

    What rules out the host itself comes first, since no change to the files would help.
    """
    of_host = [*hosts.host(place), *hosts.gate(place, subject.requirement)]
    if cuda := toolkits.driver_cuda(subject.inventory.compat_driver or "0"):
        of_host += hosts.forward_compatibility(place, cuda)
    if subject.arch and subject.arch != place.arch:
        summary = f"{subject.name} was built for {subject.arch}, and this host is {place.arch}"
        of_files = [Problem("wrong-cpu-architecture", Weight.BREAKS, summary, f"use a build for {place.arch}")]
    else:
        of_files = rules.on_host(subject, subject.facts(place), on_any_host)
    remarks = [*map(gap, subject.unknowns), *map(note, reach.notes(subject))]
    return [*of_host, *subject.measured_faults, *of_files, *remarks]


def record(subject: Subject, on_any_host: Sequence[Problem], host: Host, gpu: Gpu | None) -> CellResult:
    """Returns the predicted result of a subject on one host and GPU model."""
    place = Facts.of(host, gpu)
    outlook, torch = judge_on_host(subject, on_any_host, place), subject.inventory.distribution("torch")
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


def _route(subject: Subject, place: Facts) -> list[str]:
    """Returns a note on whether the GPU is served by native code or by PTX."""
    if not (place.capability and subject.inventory.binaries):
        return []
    found = reach.reach(subject, gpus.Generation("", place.capability, ""))
    by = f" ({some(found.code_set_by)})" if found.code_set_by else ""
    driver = f", from driver {found.oldest_driver} on" if found.oldest_driver else ""
    return [f"it has {_CODE[found.code]} for sm_{place.sm}{by}{driver}"] if found.code in _CODE else []


def outlook(report: Report) -> list[TargetOutlook]:
    """Predicts each cell of a report, from its recorded binaries, on each target that was not measured.

    A cell is left out for a target with another CPU, which would get other wheels and another image.
    """
    hosts, found = {host.id: host for host in report.hosts}, []
    targets = gates.unmeasured_targets([report])
    read = {(cell.id, hosts[cell.host].arch): cell for cell in report.cells if cell.binaries and cell.host in hosts}
    if not targets:
        return []
    for cell in read.values():
        subject = subjects.of_cell(cell, hosts[str(cell.host)])
        on_any_host = rules.anywhere(subject)
        for target in targets:
            host = described(target.name, target.driver, target.gpu, target.arch)
            if host.arch == subject.arch:
                forecast = judge_on_host(subject, on_any_host, Facts.of(host, host.gpus[0]))
                found.append(
                    TargetOutlook(cell=cell.id, target=target.name, verdict=forecast.verdict, causes=forecast.findings)
                )
    return found
