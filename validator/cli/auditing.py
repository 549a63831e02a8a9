"""The `audit` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from validator.cli import options as flag


def audit(
    targets: Annotated[
        list[str],
        Argument(metavar="TARGET...", help="An image, a saved image, a wheel, a folder, a binary or a run's report."),
    ],
    gpu: Annotated[
        list[str] | None,
        Option("--gpu", metavar="GPU", help="A host's GPU, such as T4 or 8.6. Repeat it, or use commas."),
    ] = None,
    driver: Annotated[
        list[str] | None, Option("--driver", metavar="VERSION", help="One driver for each GPU, or one for all of them.")
    ] = None,
    arch: flag.Arch = None,
    attach: Annotated[flag.Route | None, Option(help="How the hosts attach GPUs.  [default: not known]")] = None,
    matrix_file: Annotated[
        Path | None, Option("--matrix", metavar="FILE", help="Take the targets, `ignore` and site settings from it.")
    ] = None,
    site: flag.Settings = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 also on limited and unverified.")] = False,
    form: flag.ReportFormatFlag = flag.ReportFormat.table,
) -> None:
    """Say which GPUs and drivers an image or a wheel can run on, by reading its files."""
    from validator.cli import inputs, output, progress
    from validator.commands import audit as command
    from validator.commands import loading
    from validator.commands.hosts import HostChoice
    from validator.matrix.model import Matrix

    choice = HostChoice.of(driver, gpu, arch)
    matrix = inputs.adjusted(loading.matrix_at(matrix_file) if matrix_file else Matrix("the command line"), site)
    with progress.display() as shown:
        report = command.audit(targets, choice, matrix, shown, attach and attach.value)
    output.show_report(report, form.value, strict=strict)
    output.step_summary(report)
    raise typer.Exit(command.exit_code(report, strict))


COMMANDS: flag.Commands = {"audit": audit}
