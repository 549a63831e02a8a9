"""A report of predictions: one record for each cell, host and GPU model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial

from validator.judging import hosts
from validator.judging.facts import Facts
from validator.judging.hosts import models
from validator.judging.judge import Judgement, judge, worded
from validator.judging.problems import Problem, Weight
from validator.judging.verdict import requirement_met
from validator.matrix.model import Cell, Matrix
from validator.model import APPTAINER_ROUTE, CellResult, Gpu, Host, Report, TargetHost, Verdict
from validator.plan import fleets, lookups
from validator.plan.forecast import forecast
from validator.plan.lookups import Finder, Lookup
from validator.reports import gates
from validator.sources.site_settings import Sources
from validator.util.errors import NoSuchVersion
from validator.util.wording import size_text

_LOOKUPS_AT_ONCE = 4


def plan(
    matrix: Matrix,
    cells: Sequence[tuple[Cell, CellResult]],
    hosts: Sequence[Host],
    has_images: bool,
    sources: Sources | None,
    readers: lookups.Readers | None = None,
) -> Report:
    """Returns a report that predicts each cell on each host and GPU model.

    Each cell comes with its blank record. Without `sources`, nothing is asked of the network.
    """
    lookups: dict[str, list[Lookup]] = {}
    by_apptainer = all(host.gpu_route == APPTAINER_ROUTE for host in hosts)
    for arch in dict.fromkeys(host.arch for host in hosts):
        finder = Finder(matrix, arch, has_images, sources, readers, by_apptainer)
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            lookups[arch] = list((pool.map if sources else map)(finder.look_up, [cell for cell, _ in cells]))
    records = [
        _predict(blank, found, host, gpu, has_images)
        for host in hosts
        for gpu in models(host)
        for (_, blank), found in zip(cells, lookups[host.arch], strict=True)
    ]
    report = Report(hosts=list(hosts), cells=records, targets=[TargetHost(**asdict(t)) for t in matrix.targets])
    positions = {blank.id: position for position, (_, blank) in enumerate(cells)}

    def verdict_on(name: str, host: Host, gpu: Gpu | None) -> Verdict | None:
        position = positions[name]
        record = _predict(cells[position][1], lookups[host.arch][position], host, gpu, has_images)
        # Nobody should move to a driver that still needs the image's own libcuda.
        return None if any(cause.id == "needs-forward-compat" for cause in record.causes) else record.verdict

    fleets.add_answer(report, verdict_on)
    return report


def _predict(blank: CellResult, found: Lookup, host: Host, gpu: Gpu | None, has_images: bool) -> CellResult:
    if host.gpu_route == APPTAINER_ROUTE:
        backend = "apptainer"
    elif has_images:
        backend = "docker"
    else:
        backend = "local"
    placed = {"host": host.id, "gpu": gpu.name if gpu else None, "backend": backend}
    record = blank.model_copy(update={**placed, "predicted": True, "resolved": found.resolved.model_copy()})
    record.packages = found.packages
    record.resolved.image_requirement_met = requirement_met(record, host)
    outlook = _outlook(record, found, host, gpu, has_images)
    record.verdict, record.causes, record.notes = outlook.verdict, outlook.findings, outlook.notes + _download(found)
    if isinstance(found.problem, NoSuchVersion):
        record.absent_version = found.problem.version
    # A cause that the suite does not test cannot be the one that the matrix expects.
    deciding = [cause for cause in record.causes if cause.id in outlook.shown]
    record.expected = bool(record.expectation) and gates.meets_expectation(
        record.model_copy(update={"causes": deciding})
    )
    return record


def _outlook(record: CellResult, found: Lookup, host: Host, gpu: Gpu | None, has_images: bool) -> Judgement:
    place = Facts.of(host, gpu)
    if ended := found.problem:
        causes = [Problem(ended.cause, Weight.BREAKS, ended.summary, ended.fix), *found.besides]
        notes = [str(problem.summary) for problem in found.problems if problem.weight == Weight.NOTE]
        return Judgement(ended.verdict, [worded(cause, place) for cause in causes], [ended.cause], notes)
    of_files = partial(lookups.problems, found.readings)
    if found.stack:
        # PyTorch's runtime images are not built on NVIDIA's, so nothing of those applies.
        on_nvidia_base = has_images and ("image" not in record.axes or found.stack.flavor == "devel")
        with_env = record.model_copy(update={"resolved": record.resolved.model_copy(update={"env": found.env})})
        return forecast(with_env, found.stack, host, gpu, on_nvidia_base, found.problems, of_files)
    of_host = [*hosts.gate(place, tuple(found.resolved.image_requirement)), *hosts.host(place)]
    facts = found.readings[0].facts(place) if found.readings else place
    return judge([*found.problems, *of_host, *of_files(place)], facts)


def _download(found: Lookup) -> list[str]:
    """Returns a note on how much a run would download, if that is known."""
    sizes = {"wheels": found.resolved.download_bytes, "image": found.image_download_bytes}
    known = [f"{size_text(size)} of {what}" for what, size in sizes.items() if size and not found.problem]
    about = "" if found.resolved.lock else "about "
    return [f"downloads {about}{' and '.join(known)}, if nothing is stored yet"] if known else []
