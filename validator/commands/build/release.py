"""Builds a cell's image, probes it as built, and only then names and pushes it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from validator.backends.docker import builds, pulls
from validator.backends.docker.backend import DockerBackend
from validator.backends.docker.engine import ENGINE_ERRORS, engine_faults
from validator.commands import run
from validator.commands.build import recipe
from validator.commands.build.additions import Additions
from validator.matrix.document import suggest
from validator.matrix.model import Cell, Extras, Matrix, UserCheck
from validator.model import CellResult, Report, standing
from validator.reports import changes, files, output_folder, ranking
from validator.running import locked
from validator.running.options import RunOptions
from validator.sources.registries import Reference
from validator.sources.site_settings import Sources
from validator.util.errors import UsageError
from validator.util.tasks import Progress, Task
from validator.util.wording import listed

_BUILDABLE = ("unverified", "limited", "pass")
_SAME = ("torch", "cudnn", "nvrtc")


@dataclass(frozen=True)
class Release:
    report: Report
    """The report of the image as built."""
    differences: list[str]
    """How the image differs from the cell. With any difference, it was neither named nor pushed."""
    digest: str | None = None


def pick(
    report: Report,
    cell_id: str | None,
    prefer: str = "newest",
    require: Sequence[str] = (),
    allow_incomplete: bool = False,
) -> CellResult:
    if cell_id:
        records = [record for record in report.cells if record.id == cell_id]
        if not records:
            raise UsageError(f"the report has no cell {cell_id}; {suggest(cell_id, [c.id for c in report.cells][:50])}")
        cell = min(records, key=lambda record: standing(record.verdict))
        for feature in require:
            if any(record.features.get(feature) != "pass" for record in records):
                raise ranking.NothingWorks(f"{feature} is required, and did not pass in {cell_id}")
    else:
        cell = ranking.best([report], prefer, require, allow_incomplete)
    if cell.predicted or cell.verdict not in _BUILDABLE:
        raise UsageError(
            f"{cell.id} was not measured to work, so it will not be built; `validator recommend` picks one"
        )
    if cell.id in report.regressed_ids():
        raise ranking.NothingWorks(
            f"{cell.id} regressed from the baseline; mend that, or renew the baseline and run again"
        )
    if not allow_incomplete:
        ranking.refuse_incomplete([report])
    if "dockerfile" in cell.requested:
        raise UsageError(
            f"{cell.id} was built from your own Dockerfile: ship {cell.resolved.image_pinned}, "
            "or change the lines that `validator recommend` shows and build it yourself"
        )
    if "image" in cell.requested:
        raise UsageError(f"{cell.id} is an image already: ship {cell.resolved.image_pinned}")
    if not cell.resolved.image_pinned:
        raise UsageError(f"{cell.id} ran on the local backend, which tests no base image; run it with --backend docker")
    locked.check_local_wheels(cell)
    return cell


def default_tag(cell: CellResult) -> str:
    return "validated:" + re.sub(r"[^\w.-]", "-", cell.id)[:128]


def warnings(cell: CellResult, added: Additions, exporting: bool) -> Iterator[str]:
    if cell.verdict != "pass":
        yield f"{cell.id} is {cell.verdict}" + "".join(f": {cause.summary}" for cause in cell.causes[:1])
    if added.left_out:
        yield f"the image holds no secret, so set {listed(added.left_out)} when you run it"
    if exporting and not recipe.has_digest(cell):
        yield f"{cell.resolved.image} has no digest that a registry is known to hold, so the Dockerfile names its tag"


def release(
    cell: CellResult,
    arch: str,
    matrix: Matrix,
    added: Additions,
    sources: Sources,
    tag: str,
    push: bool,
    options: RunOptions,
    progress: Progress,
) -> Release:
    progress.expect(1)
    if options.out:
        output_folder.refuse_to_replace(options.out, [files.NAME, "build.log"])
        options.out.mkdir(parents=True, exist_ok=True)
    task = Task(cell.id, progress, log=options.out / "build.log" if options.out else None)
    with closing(DockerBackend(sources, options.access)) as backend, engine_faults():
        engine, host = backend.engine, backend.open().host
        if host.arch != arch:
            raise UsageError(f"{cell.id} was measured on {arch}, and this engine is {host.arch}")
        base = backend.existing(cell.resolved.image_pinned, task)
        draft = f"validator/{engine.store}:draft-{engine.run_id}"
        raw = f"{draft}-raw"
        task.stage(f"building on {cell.resolved.image}")
        try:
            arguments = {"BASE": base.handle, **builds.private_arguments(sources)}
            context = recipe.context(cell, sources, arch, added.env, task)
            builds.build(engine, context, raw, arguments, backend.network, task)
            engine.api.tag(builds.unmixed(engine, raw, task), *draft.split(":"))
            progress.finished(cell.id, "built")
            report = run.run(
                _matrix_for(cell, matrix, added.checks), [Cell(image=draft)], run.Request(), options, progress
            ).report
            differences = [difference for built in report.cells for difference in _differences(cell, built)]
            if differences:
                return Release(report, differences)
            reference = Reference.parse(tag)
            engine.api.tag(draft, reference.repository, reference.tag)
            for built in report.cells:
                built.id, built.requested["image"], built.resolved.image = Cell(image=tag).id, tag, tag
            for scope in report.scopes:
                scope.cells = [Cell(image=tag).id]
            return Release(report, [], pulls.push(engine, tag, task) if push else None)
        finally:
            with suppress(*ENGINE_ERRORS):
                engine.api.prune_images({"dangling": True, "label": recipe.STAGE_LABEL})
            for name in (raw, draft):
                with suppress(*ENGINE_ERRORS):
                    engine.api.remove_image(name)


def _matrix_for(cell: CellResult, matrix: Matrix, checks: tuple[UserCheck, ...]) -> Matrix:
    """Returns a matrix that asks for the same checks as the cell had."""
    return replace(
        matrix,
        suite=cell.suite,
        sweep=cell.sweep,
        seed=cell.seed,
        speed=cell.speed,
        require=tuple(cell.required),
        ignore=tuple(cell.ignore),
        expect=(),
        extras=(Extras(checks=checks),),
    )


def _differences(cell: CellResult, built: CellResult) -> list[str]:
    if built.verdict not in _BUILDABLE:
        return [f"its verdict is {built.verdict}" + "".join(f": {cause.summary}" for cause in built.causes[:1])]
    found = []
    for name in _SAME:
        before, now = getattr(cell.loaded, name), getattr(built.loaded, name)
        if before and now != before:
            found.append(f"it loaded {name} {now}, and the cell {before}")
    if cell.gpu == built.gpu and _libraries(cell) != _libraries(built):
        found.append(f"other libraries were mapped: {', '.join(sorted(_libraries(cell) ^ _libraries(built)))}")
    if cell.gpu == built.gpu:
        found += [text for effect, text in changes.package_differences(cell, built) if effect == "regression"]
    passed = {check.name for check in cell.checks if check.status == "pass"}
    found += [f"{check.name} fails in it" for check in built.checks if check.status == "fail" and check.name in passed]
    return found


def _libraries(cell: CellResult) -> set[str]:
    """Returns the libraries that torch loaded, named alike wherever its environment lies.

    The driver is left out, because it belongs to the host.
    """
    paths = cell.loaded.libraries.get("torch", [])
    return {path.rpartition("-packages/")[2] for path in paths if not Path(path).name.startswith("libcuda.")}
