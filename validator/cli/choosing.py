"""The commands that help to choose a cell."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from validator.cli import options as flag
from validator.cli import slurm as slurm_flag
from validator.util.errors import UsageError

if TYPE_CHECKING:
    from validator.commands.hosts import HostChoice


class Preference(str, Enum):
    newest = "newest"
    smallest = "smallest"
    oldest_driver = "oldest-driver"
    fastest = "fastest"


Drivers = Annotated[
    list[str] | None, Option("--driver", metavar="VERSION", help="Another host's driver, such as 535.104.05.")
]
GpuNames = Annotated[
    list[str] | None,
    Option("--gpu", metavar="GPU", help="That host's GPU, such as A100 or 8.6. Repeat both for more hosts."),
]


def init(
    path: Annotated[Path, Argument(metavar="[FILE]", help="Where to write; - is stdout.")] = Path("matrix.yaml"),
    project: Annotated[
        Path | None, Option("--from", metavar="PATH", help="Start from a project's folder, or from one of its files.")
    ] = None,
    target: flag.Target = None,
    job: Annotated[str | None, Option(metavar="NAME", help="With --from, the workflow's job to read.")] = None,
    driver: Drivers = None,
    gpu: GpuNames = None,
    arch: flag.Arch = None,
    site: flag.Settings = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Write a first matrix for this host, for other hosts, or from a project's files."""
    from validator.cli import inputs, output, progress
    from validator.commands import init as command
    from validator.commands.hosts import HostChoice
    from validator.matrix.model import Matrix
    from validator.reports.formats.layout import wrap
    from validator.util.wording import counted

    if project:
        return _init_from(project, target, job, path, HostChoice.of(driver, gpu, arch), site, force, form.value)
    if target or job:
        raise UsageError("--target and --job say what to read in a project; name it with --from")
    to_stdout = str(path) == "-"
    if not to_stdout:
        command.check_destination(path, force)
    settings = inputs.adjusted(Matrix("the command line"), site).site
    draft = command.draft(settings, HostChoice.of(driver, gpu, arch), progress.Lines())
    if to_stdout:
        return output.show(form.value, {"text": draft.text}, draft.text.splitlines())
    command.write(path, draft.text)
    choice = draft.choice
    data = {"path": str(path), "cells": choice.size, "cuda": choice.cudas, "torch": choice.torches}
    lines = [*wrap(f"Wrote {path}: {counted(choice.size, 'cell')} for {draft.suits}."), f"Next: validator plan {path}"]
    output.show(form.value, data, lines)


def _init_from(
    source: Path,
    target: str | None,
    job: str | None,
    path: Path,
    hosts: "HostChoice",
    site: list[str] | None,
    force: bool,
    form: str,
) -> None:
    from validator.cli import inputs, output, progress
    from validator.commands import init as command
    from validator.matrix.model import Matrix
    from validator.reports.formats.layout import wrap

    writes = str(path) != "-" and form != "json"
    if writes:
        command.check_destination(path, force)
    settings = inputs.adjusted(Matrix("the command line"), site).site
    draft = command.draft_from(source, target, job, path.parent, settings, hosts, progress.Lines())
    for note in draft.project.notes:
        output.say("\n".join(wrap(note, "note: ")))
    if not writes:
        return output.show(form, draft.to_data(), draft.text.splitlines())
    command.write(path, draft.text)
    output.show(form, None, draft.summary(path))


def plan(
    matrix_file: flag.MatrixFile = None,
    cuda: flag.Cuda = None,
    cudnn: flag.Cudnn = None,
    torch: flag.Torch = None,
    python: flag.Python = None,
    image: flag.Image = None,
    dockerfile: flag.Dockerfile = None,
    job: flag.Job = None,
    only: flag.Only = None,
    driver: Drivers = None,
    gpu: GpuNames = None,
    arch: flag.Arch = None,
    attach: Annotated[flag.Route | None, Option(help="How the host attaches GPUs.  [default: not known]")] = None,
    backend: Annotated[
        flag.BackendName, Option(help="The backend to predict for. With kubernetes, the cluster's nodes are the hosts.")
    ] = flag.BackendName.auto,
    suite: flag.SuiteName = None,
    require: flag.Require = None,
    site: flag.Settings = None,
    context: flag.Context = None,
    selector: flag.Selector = None,
    offline: Annotated[
        bool, Option("--offline", help="Ask no index or registry, and use only the built-in facts.")
    ] = False,
    details: Annotated[bool, Option("--details", help="For several hosts, show every cell on every host.")] = False,
    gate: Annotated[bool, Option("--gate", help="Exit as `run` would if the predictions came true.")] = False,
    form: flag.ReportFormatFlag = flag.ReportFormat.table,
    slurm: Annotated[bool, Option("--slurm", help="Predict for the GPU types that Slurm lists.")] = False,
    partition: slurm_flag.Partitions = None,
    gpu_type: slurm_flag.GpuTypes = None,
) -> None:
    """Predict each cell's verdict and causes, installing and running nothing."""
    from validator.cli import inputs, output, progress
    from validator.commands import plan as command
    from validator.commands.hosts import HostChoice
    from validator.reports import gates

    axes = {"cuda": cuda, "cudnn": cudnn, "torch": torch, "python": python, "image": image}
    matrix = inputs.matrix_from(matrix_file, axes, inputs.ProjectFlags(job, dockerfile))
    matrix = inputs.adjusted(matrix, site, require, suite and suite.value)
    if not (arch or gpu) and {row.arch for row in matrix.rows} == {"aarch64"}:
        arch = "aarch64"
    matrix = slurm_flag.with_flags(matrix, slurm, partition, gpu_type)
    report = command.plan(
        inputs.with_cluster(matrix, {"context": context, "selector": selector}),
        HostChoice.of(driver, gpu, arch),
        progress.Lines(),
        only=only or (),
        backend=backend.value,
        attach=attach and attach.value,
        offline=offline,
        gate=gate,
        slurm=slurm,
    )
    if details and form == flag.ReportFormat.table:
        report.fleet = None
    output.show_report(report, form.value)
    raise typer.Exit(gates.predicted_exit_code(report) if gate else 0)


def recommend(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[REPORT]...", help="A report from each host.  [default: validator-out]")
    ] = None,
    prefer: Annotated[Preference, Option(help="What decides between cells that work.")] = Preference.newest,
    require: Annotated[
        list[str] | None, Option(metavar="FEATURE", help="A feature that must have passed on every host.")
    ] = None,
    allow_incomplete: flag.AllowIncomplete = False,
    project: Annotated[
        Path | None, Option("--from", metavar="PATH", help="Also show what to change in this project's files.")
    ] = None,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Pick the cell to ship, among those measured to work on every host."""
    from validator.cli import inputs, output
    from validator.commands import recommend as command
    from validator.reports import files

    reports = [files.load(path) for path in paths or [flag.DEFAULT_OUT]]
    features = inputs.required(require, [name for report in reports for c in report.cells for name in c.features])
    answer = command.recommend(reports, prefer.value, features, allow_incomplete, project)
    output.show(form.value, answer.to_data(), answer.lines())


COMMANDS: flag.Commands = {"init": init, "plan": plan, "recommend": recommend}
