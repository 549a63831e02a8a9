"""Makes a subject's audit, which tells for each GPU generation which code serves it and from which driver on.

The audit also names what sets those limits, and what the subject needs from its surroundings.
"""

import bisect
import posixpath
from collections.abc import Sequence
from itertools import groupby

from validator.audit import rules
from validator.audit import subject as subjects
from validator.audit.subject import Subject
from validator.binaries import names
from validator.binaries.model import Binary
from validator.binaries.roles import package_of
from validator.catalog import gpus, toolkits
from validator.judging import device_code, hosts
from validator.judging.facts import Facts
from validator.judging.hosts import described
from validator.judging.judge import Judgement, judge
from validator.judging.problems import Problem, Weight, gap, note
from validator.model import AUDIT_SUITE, Audit, CellResult, Gpu, GpuPart, Host, Reach, Report, Resolved, TargetOutlook
from validator.reports import gates
from validator.util.wording import some

_ABOUT_THE_GPU = ("arch-not-in-wheel", "cudnn-arch-dropped", "nvrtc-arch-unsupported", "gpu-unsupported-by-library")
_ABOUT_THE_DRIVER = ("driver-too-old", "ptx-unsupported-toolchain")
THE_GPU = "the GPU itself"


def audit(subject: Subject) -> Audit:
    """Returns the audit of a subject."""
    facts = subject.facts(Facts(arch=subject.arch))
    judgement = judge(rules.problems(subject, facts), facts)
    answerable = subject.has_gpu_code and not (subject.unknowns and not subject.inventory.binaries)
    kinds = gpus.found_beside(subject.arch) if answerable else ()
    return Audit(
        target=subject.name,
        kind=subject.kind,
        arch=subject.arch,
        digest=subject.digest,
        packages={d.name: d.version for d in subject.inventory.distributions if subject.inventory.binaries_of(d.name)},
        parts=[
            GpuPart(
                path=binary.path,
                package=package_of(binary),
                has_device_code=bool(binary.device_code),
                has_native_code=any(code.cubins for code in binary.device_code),
            )
            for binary in subject.own_gpu_binaries
        ],
        cpu_parts=_cpu_parts(subject),
        unjudged=list(subject.unknowns),
        generations=[reach(subject, generation) for generation in kinds],
        broken=judgement.verdict == "fail",
        causes=judgement.findings,
        needs=_needs(subject),
        notes=[*judgement.notes, *_notes(subject), *_declared(subject)],
    )


def _cpu_parts(subject: Subject) -> list[str]:
    """Returns the names of the other binaries that lie beside the subject's own GPU binaries."""
    on_gpu = {binary.path for binary in subject.own_gpu_binaries}
    folders = {posixpath.dirname(path) for path in on_gpu}
    beside = (path for path in subject.all_binaries if posixpath.dirname(path) in folders and path not in on_gpu)
    return sorted(set(map(posixpath.basename, beside)))


def reach(subject: Subject, generation: gpus.Generation) -> Reach:
    """Returns which code serves one GPU generation, and from which driver on."""
    capability = generation.capability
    gpu = subject.facts(Facts(capability=capability, arch=subject.arch))
    lacking = [p for p in rules.on_host(subject, gpu, []) if p.cause in _ABOUT_THE_GPU and p.weight <= Weight.LIMITS]
    found = Reach(name=generation.name, compute_capability=capability, examples=generation.examples, code="native")
    if fatal := [problem for problem in lacking if problem.weight == Weight.BREAKS]:
        return found.model_copy(update={"code": "none", "code_set_by": _culprits(fatal, subject)})
    by_ptx = _by_ptx(subject, gpu)
    oldest, set_by = _oldest_driver(subject, capability, Weight.BREAKS)
    whole, whole_set_by = _oldest_driver(subject, capability, Weight.LIMITS)
    if by_ptx:
        code = "ptx"
    elif any(binary.device_code for variants in subject.installation.deciding for binary in variants):
        code = "native"
    else:
        code = "run-time"
    changes = {
        "code": code,
        "code_set_by": by_ptx,
        "oldest_driver": oldest,
        "driver_set_by": set_by,
        "oldest_driver_for_all": whole,
        "driver_for_all_set_by": whole_set_by if whole != oldest else [],
        "parts_without_code": list(dict.fromkeys(_part(problem, subject) for problem in lacking)),
    }
    return found.model_copy(update=changes)


def _oldest_driver(subject: Subject, capability: str, weight: Weight) -> tuple[str | None, list[str]]:
    """Returns the first branch with no driver problem of this weight or more, and what rules out the one before."""

    def obstacles(branch: str) -> list[Problem]:
        facts = subject.facts(Facts(branch, toolkits.driver_cuda(branch), capability=capability, arch=subject.arch))
        return [p for p in rules.on_host(subject, facts, []) if p.cause in _ABOUT_THE_DRIVER and p.weight <= weight]

    branches = toolkits.branches_for(gpus.sm(capability))
    first = bisect.bisect_left(branches, True, key=lambda branch: not obstacles(branch))
    set_by = _culprits(obstacles(branches[first - 1]), subject) if first else [THE_GPU]
    return branches[first] if first < len(branches) else None, set_by


def _culprits(problems: Sequence[Problem], subject: Subject) -> list[str]:
    """Returns the names of what is at fault in these problems.

    torch comes first. NVIDIA's libraries are named only where no package that brought them along is.
    """
    own = [problem for problem in problems if not (problem.binary and problem.binary.is_nvidias)]
    own.sort(key=lambda problem: problem.package != "torch")
    return list(dict.fromkeys(_culprit(problem, subject) for problem in own or problems))


def _culprit(problem: Problem, subject: Subject) -> str:
    if problem.binary:
        return _name(problem.binary, subject)
    return f"{problem.package} {problem.version}" if problem.package else f"the CUDA {subject.toolkit} toolkit"


def _name(binary: Binary, subject: Subject) -> str:
    return subject.installation.culprit(binary) if package_of(binary) else binary.name


def _part(problem: Problem, subject: Subject) -> str:
    binary = problem.binary
    if binary and problem.package and binary.role != "main":
        return f"{binary.name} of {problem.package}"
    return _culprit(problem, subject)


def _needs(subject: Subject) -> list[str]:
    """Returns the libraries that the subject expects of its surroundings, apart from those that every Linux has."""
    loaded = [b for b in subject.inventory.binaries if b.role == "main" or (b.role == "side" and not b.is_nvidias)]
    wanted = sorted({name for binary in loaded for name in binary.from_outside if not names.is_on_every_system(name)})
    # Variants of one binary each need another version of a library, and any one of them will do.
    versions_of = {stem: [*group] for stem, group in groupby(wanted, names.stem)}
    return [group[0] if len(group) == 1 else f"{stem}.so.*" for stem, group in versions_of.items()]


def _notes(subject: Subject) -> list[str]:
    found = [*subject.unknowns, *subject.notes]
    binaries = subject.inventory.binaries
    if subject.has_gpu_code and not subject.unknowns and not any(binary.device_code for binary in binaries):
        found.append("it has no device code of its own: it compiles kernels at run time, or only calls libraries")
    return found


def _declared(subject: Subject) -> list[str]:
    """Returns notes on what only a named host can settle."""
    found = []
    if subject.requirement:
        asked = subject.requirement[0].split()[0]
        found.append(f"the image declares {asked}. NVIDIA's hook enforces that, with exceptions, and CDI does not")
    if version := subject.inventory.compat_driver:
        found.append(
            f"it has the forward-compatibility libcuda {version}, with which a data-center GPU may run on an older "
            "driver than those above"
        )
    return found


def judge_on_host(subject: Subject, place: Facts) -> Judgement:
    """Returns the verdict on a subject for one host."""
    return judge(problems(subject, place), subject.facts(place))


def problems(subject: Subject, place: Facts) -> list[Problem]:
    """Returns all that speaks against the subject on one host.

    What rules out the host itself comes first, since no change to the files would help.
    """
    of_host = [*hosts.host(place), *hosts.gate(place, subject.requirement)]
    if subject.arch and subject.arch != place.arch:
        summary = f"{subject.name} was built for {subject.arch}, and this host is {place.arch}"
        of_files = [Problem("wrong-cpu-architecture", Weight.BREAKS, summary, f"use a build for {place.arch}")]
    else:
        falls_back = "/lib.real/" in (subject.inventory.compat_path or "")
        of_files = hosts.with_forward_compatibility(
            place, subject.compat_cuda, lambda host: rules.problems(subject, subject.facts(host)), falls_back
        )
    remarks = [*map(gap, subject.unknowns), *map(note, _notes(subject))]
    return [*of_host, *of_files, *remarks]


def record(subject: Subject, host: Host, gpu: Gpu | None) -> CellResult:
    """Returns the predicted result of a subject on one host and GPU model."""
    place = Facts.of(host, gpu)
    outlook, torch = judge_on_host(subject, place), subject.inventory.distribution("torch")
    notes = list(outlook.notes)
    if outlook.verdict != "fail" and (by_ptx := _by_ptx(subject, place)):
        notes.insert(0, f"{some(by_ptx)} has only PTX for sm_{place.sm}, which the driver compiles at first use")
    if needed := _needs(subject):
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


def _by_ptx(subject: Subject, facts: Facts) -> list[str]:
    """Returns the names of the packages and files that have only PTX for the GPU."""
    compiled = device_code.served_by_ptx(subject.installation, facts)
    return list(dict.fromkeys(_name(binary, subject) for binary in compiled))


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
        for target in targets:
            host = described(target.name, target.driver, target.gpu, target.arch)
            if host.arch == subject.arch:
                forecast = judge_on_host(subject, Facts.of(host, host.gpus[0]))
                found.append(
                    TargetOutlook(cell=cell.id, target=target.name, verdict=forecast.verdict, causes=forecast.findings)
                )
    return found
