"""The commands that list and run cells."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from validator.cli import options as flag
from validator.errors import Exit, UsageError

if TYPE_CHECKING:
    from validator.matrix.model import Cell, Matrix
    from validator.running.options import RunOptions


def run(
    matrix_file: flag.MatrixFile = None,
    cuda: flag.Cuda = None,
    cudnn: flag.Cudnn = None,
    torch: flag.Torch = None,
    python: flag.Python = None,
    image: flag.Image = None,
    only: flag.Only = None,
    suite: flag.SuiteName = None,
    require: flag.Require = None,
    backend: flag.Backend = flag.BackendName.auto,
    gpus: flag.Gpus = None,
    attach: flag.Attach = None,
    allow_no_gpu: flag.AllowNoGpu = False,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Probes at once.  [default: 2 to 8, by cores]")] = None,
    timeout: flag.Timeout = None,
    pull: Annotated[bool, Option("--pull", help="Pull images even if the engine has their tag.")] = False,
    site: flag.Settings = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where report.json and the logs go.")] = flag.DEFAULT_OUT,
    strict: flag.Strict = False,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Provision each cell, probe it on the GPU, and tabulate what works."""
    from validator.backends.interface import BackendOptions
    from validator.cli import inputs
    from validator.matrix import expand
    from validator.running.options import RunOptions, default_jobs

    matrix = inputs.matrix_from(
        matrix_file, {"cuda": cuda, "cudnn": cudnn, "torch": torch, "python": python, "image": image}
    )
    matrix = inputs.adjusted(matrix, site, require, suite and suite.value, timeout)
    cells = expand.select(expand.expand(matrix), only or [])
    access = BackendOptions(gpus, allow_no_gpu, attach and attach.value, pull)
    _execute(matrix, cells, RunOptions(backend.value, access, jobs or default_jobs(), out), strict, form.value)


def check(
    python: Annotated[str | None, Option(metavar="PATH", help="The interpreter whose environment is tested.")] = None,
    suite: flag.SuiteName = None,
    require: flag.Require = None,
    gpus: flag.Gpus = None,
    allow_no_gpu: flag.AllowNoGpu = False,
    timeout: flag.Timeout = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write report.json and the log there.")] = None,
    strict: flag.Strict = False,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Probe the current Python environment as it is, installing nothing."""
    from validator.backends.interface import BackendOptions
    from validator.cli import inputs
    from validator.matrix.model import Cell, Matrix
    from validator.running.options import RunOptions

    matrix = inputs.adjusted(Matrix("the command line"), None, require, suite and suite.value, timeout)
    access = BackendOptions(gpus, allow_no_gpu, python=_current_python(python))
    _execute(matrix, [Cell()], RunOptions("local", access, 1, out), strict, form.value)


def _current_python(chosen: str | None) -> str:
    """Installed as a tool, validator has an environment of its own, and the user means the one on PATH."""
    import importlib.util
    import shutil
    import sys

    if chosen:
        if found := shutil.which(chosen):
            return str(Path(found).absolute())
        raise UsageError(f"--python {chosen}: there is no such program")
    on_path = shutil.which("python") or shutil.which("python3")
    return on_path if on_path and not importlib.util.find_spec("torch") else sys.executable


def _execute(matrix: "Matrix", cells: "list[Cell]", options: "RunOptions", strict: bool, form: str) -> None:
    from validator import runner
    from validator.cli import output, progress
    from validator.reports import files, outcome

    with progress.display(len(cells)) as display:
        report = runner.run(matrix, cells, options, display)
    saved = options.out and (options.out / files.NAME).exists()
    if options.out and saved:
        output.say(f"The report and the logs are in {options.out}.\n")
    output.show_report(report, form)
    raise typer.Exit(outcome.exit_code(report, strict) or (Exit.UNKNOWN if options.out and not saved else Exit.OK))


def list_cells(
    matrix_file: flag.MatrixFile = None,
    cuda: flag.Cuda = None,
    cudnn: flag.Cudnn = None,
    torch: flag.Torch = None,
    python: flag.Python = None,
    only: flag.Only = None,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Show a matrix's cells. Needs no network, Docker or GPU."""
    from validator.cli import inputs, output
    from validator.matrix import expand
    from validator.reports.model import Report
    from validator.running import records

    matrix = inputs.matrix_from(matrix_file, {"cuda": cuda, "cudnn": cudnn, "torch": torch, "python": python})
    cells = expand.select(expand.expand(matrix), only or [])
    output.show_report(Report(cells=[records.blank(cell, matrix) for cell in cells]), form.value)


COMMANDS: flag.Commands = {"run": run, "check": check, "list": list_cells}
