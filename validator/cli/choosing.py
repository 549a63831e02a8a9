"""The commands that help to choose a cell."""

import re
import sys
from dataclasses import asdict, replace
from enum import Enum
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from validator.cli import options as flag
from validator.errors import HostError, UsageError

if TYPE_CHECKING:
    from validator.matrix.model import Target
    from validator.results import Host


class Preference(str, Enum):
    newest = "newest"
    smallest = "smallest"
    oldest_driver = "oldest-driver"


Drivers = Annotated[list[str] | None, Option("--driver", metavar="VERSION", help="Another host's driver: 535.104.05.")]
GpuNames = Annotated[
    list[str] | None, Option("--gpu", metavar="GPU", help="Its GPU: A100, or 8.6. Repeat both for more hosts.")
]
Arch = Annotated[str | None, Option(metavar="CPU", help="x86_64 or aarch64.  [default: what the GPU comes with]")]


def init(
    path: Annotated[Path, Argument(metavar="[FILE]", help="Where to write; - is stdout.")] = Path("matrix.yaml"),
    driver: Drivers = None,
    gpu: GpuNames = None,
    arch: Arch = None,
    site: flag.Settings = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Write a commented matrix that suits this host, or a described one."""
    from validator.cli import inputs, output
    from validator.matrix.model import Matrix
    from validator.prediction import starter
    from validator.reports.formats.table import describe_host, wrap
    from validator.resolving.stacks import Resolver
    from validator.sources import published, site_settings
    from validator.wording import counted

    to_stdout = str(path) == "-"
    if not to_stdout and path.exists() and not force:
        raise UsageError(f"{path} exists; pass --force to replace it, or name another file")
    chosen = inputs.adjusted(Matrix("the command line"), site).site
    settings = {key: value for key, value in asdict(chosen).items() if value}
    if key := next((key for key, value in settings.items() if re.search(r"://[^/$]+@", value)), None):
        raise UsageError(f"--set {key} would write a login into the file; put ${{VARIABLE}} in its place")
    hosts, targets = _hosts(driver, gpu, arch)
    if settings:
        asked, cpu = site_settings.prepare(chosen), hosts[0].arch
        choice = starter.choose(hosts, published.online(asked, cpu), Resolver(asked, cpu))
    else:
        choice = starter.choose(hosts)
    suits = (
        "; ".join(describe_host(host, model.name) for host in hosts for model in host.gpus) or "no GPU in particular"
    )
    text = starter.render(choice, suits, targets, settings)
    if to_stdout:
        return output.show(form.value, {"text": text}, text.splitlines())
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path}: cannot write the matrix: {error.strerror}") from None
    data = {"path": str(path), "cells": choice.size, "cuda": choice.cudas, "torch": choice.torches}
    lines = [*wrap(f"Wrote {path}: {counted(choice.size, 'cell')} for {suits}."), f"Next: validator plan {path}"]
    output.show(form.value, data, lines)


def plan(
    matrix_file: flag.MatrixFile = None,
    cuda: flag.Cuda = None,
    cudnn: flag.Cudnn = None,
    torch: flag.Torch = None,
    python: flag.Python = None,
    image: flag.Image = None,
    only: flag.Only = None,
    driver: Drivers = None,
    gpu: GpuNames = None,
    arch: Arch = None,
    attach: Annotated[flag.Route | None, Option(help="How the host attaches GPUs.  [default: not known]")] = None,
    backend: Annotated[
        flag.BackendName, Option(help="local leaves images out; kubernetes asks the cluster for hosts.")
    ] = flag.BackendName.auto,
    suite: flag.SuiteName = None,
    require: flag.Require = None,
    site: flag.Settings = None,
    context: flag.Context = None,
    selector: flag.Selector = None,
    offline: Annotated[bool, Option("--offline", help="Use the built-in facts only.")] = False,
    gate: Annotated[bool, Option("--gate", help="Exit as `run` would if the predictions came true.")] = False,
    form: flag.ReportFormatFlag = flag.ReportFormat.table,
) -> None:
    """Predict each cell's verdict and causes, downloading nothing large."""
    from validator.cli import inputs, output, progress
    from validator.matrix import expand
    from validator.prediction import plans
    from validator.prediction.hosts import for_targets
    from validator.reports import outcome
    from validator.running import records
    from validator.running.options import DEFAULT_SUITE
    from validator.sources import published, site_settings

    axes = {"cuda": cuda, "cudnn": cudnn, "torch": torch, "python": python, "image": image}
    matrix = inputs.adjusted(inputs.matrix_from(matrix_file, axes), site, require, suite and suite.value)
    if backend.value == "kubernetes" and not (driver or gpu or (offline and matrix.targets)):
        from validator.backends.kubernetes import node_targets

        cluster = inputs.with_cluster(matrix, {"context": context, "selector": selector}).cluster
        matrix = replace(matrix, targets=(*matrix.targets, *node_targets(cluster, progress.Lines())))
    if matrix.targets and not (driver or gpu):
        hosts = for_targets([replace(target, arch=target.arch or _arch(arch)) for target in matrix.targets])
    else:
        hosts, _ = _hosts(driver, gpu, arch)
    for host in hosts:
        host.gpu_route = attach and attach.value
    has_images = backend.value != "local"
    if backend.value == "auto" and not (driver or gpu or matrix.targets) and hosts[0].gpus:
        from validator.backends.docker.engine import configured

        has_images = configured()
    asked = None if offline else site_settings.prepare(matrix.site)
    cells = expand.expand(matrix, published.online(asked, hosts[0].arch) if asked else expand.built_in)
    blanks = [(cell, records.blank(cell, matrix)) for cell in expand.select(cells, only or [])]
    for _, record in blanks:
        record.suite = matrix.suite or DEFAULT_SUITE
    report = plans.plan(matrix, blanks, hosts, has_images, asked)
    output.show_report(report, form.value)
    raise typer.Exit(outcome.exit_code(report) if gate else 0)


def recommend(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[REPORT]...", help="One for each host.  [default: validator-out]")
    ] = None,
    prefer: Annotated[Preference, Option(help="What decides between cells that work.")] = Preference.newest,
    require: Annotated[list[str] | None, Option(metavar="FEATURE", help="It must have passed on every host.")] = None,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Pick the cell to ship, among those measured to work on every host."""
    from validator.cli import inputs, output
    from validator.recommend import advice
    from validator.recommend.ranking import ranked
    from validator.reports import files

    reports = [files.load(path) for path in paths or [flag.DEFAULT_OUT]]
    features = inputs.required(require, [name for report in reports for c in report.cells for name in c.features])
    ranking = ranked(reports, prefer.value, features)
    details = (ranking, prefer.value, features)
    output.show(form.value, advice.as_data(*details), advice.as_lines(*details))


def _arch(text: str | None) -> str | None:
    from validator.matrix import spellings

    try:
        return spellings.arch(text) if text else None
    except spellings.BadValue as error:
        raise UsageError(f"--arch: {error}") from None


def _hosts(drivers: list[str] | None, gpus: list[str] | None, arch: str | None) -> "tuple[list[Host], list[Target]]":
    """The hosts that the flags describe, else this one. Those described in full are targets too."""
    from validator.cli import inputs
    from validator.matrix.model import Target
    from validator.prediction.hosts import described, for_targets

    numbers, gpus, arch = [inputs.driver(text) for text in drivers or ()], gpus or [], _arch(arch)
    if numbers and gpus:
        if len(numbers) != len(gpus) and min(len(numbers), len(gpus)) > 1:
            raise UsageError("give one --driver for each --gpu, or one for all of them")
        pairs = zip(numbers, gpus, strict=True) if len(numbers) == len(gpus) else product(numbers, gpus)
        targets = [Target(f"{gpu} on {driver}", driver, gpu, arch) for driver, gpu in dict.fromkeys(pairs)]
        return for_targets(targets), targets
    if gpus:
        return [described(gpu, None, gpu, arch) for gpu in dict.fromkeys(gpus)], []
    here = _this_host()
    if not numbers:
        return [here.model_copy(update={"arch": arch or here.arch})], []
    others = [described(f"driver {driver}", driver, None, arch or here.arch) for driver in dict.fromkeys(numbers)]
    return [host.model_copy(update={"gpus": here.gpus}) for host in others], []


def _this_host() -> "Host":
    from validator.cli import output
    from validator.launch.machine import this_machine

    machine = this_machine()
    if sys.platform == "linux":
        from validator.launch.local_probe import survey

        try:
            machine = machine.with_survey(survey())
        except HostError as error:
            output.say(f"warning: {error}")
    if machine.host.gpus:
        return machine.host
    output.say("No usable GPU was found here. Describe a host as in: --driver 535.104.05 --gpu A100")
    return machine.host if sys.platform == "linux" else machine.host.model_copy(update={"arch": "x86_64"})


COMMANDS: flag.Commands = {"init": init, "plan": plan, "recommend": recommend}
