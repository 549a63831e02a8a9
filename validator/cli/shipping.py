"""The commands that work with one cell."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from validator.cli import options as flag
from validator.cli import slurm as slurm_flag
from validator.util.errors import Exit, UsageError


def build(
    report_file: Annotated[Path, Argument(metavar="[REPORT]", help="A run's report or folder.")] = flag.DEFAULT_OUT,
    cell_id: Annotated[
        str | None, Option("--cell", metavar="ID", help="The cell to build.  [default: the recommended one]")
    ] = None,
    tag: Annotated[str | None, Option(metavar="REF", help="The image's name.  [default: validated:CELL]")] = None,
    push: Annotated[bool, Option("--push", help="Push the image once it has passed.")] = False,
    export: Annotated[Path | None, Option(metavar="DIR", help="Only write a Dockerfile and its lock there.")] = None,
    prefer: Annotated[
        str, Option(metavar="WHAT", help="How to choose the cell: newest, smallest, oldest-driver or fastest.")
    ] = "newest",
    require: flag.Require = None,
    allow_incomplete: flag.AllowIncomplete = False,
    matrix_file: Annotated[
        Path | None, Option("--matrix", metavar="FILE", help="Take the logins and your own checks from this matrix.")
    ] = None,
    site: flag.Settings = None,
    gpus: flag.Gpus = None,
    attach: flag.Attach = None,
    allow_no_gpu: flag.AllowNoGpu = False,
    out: Annotated[Path, Option(metavar="DIR", help="Where the image's report goes.")] = flag.DEFAULT_OUT / "build",
    form: flag.ReportFormatFlag = flag.ReportFormat.table,
) -> None:
    """Make a measured cell into a self-contained image, and test that image."""
    from validator.backends.interface import BackendOptions
    from validator.cli import inputs, output, progress
    from validator.commands import build as building
    from validator.commands import loading
    from validator.matrix.model import Matrix
    from validator.reports import files, gates
    from validator.running import cell_inputs, locked
    from validator.running.options import RunOptions
    from validator.util.tasks import Task

    report = files.load(report_file)
    features = inputs.required(require, [name for record in report.cells for name in record.features])
    cell = building.pick(report, cell_id, prefer, features, allow_incomplete)
    arch = next((host.arch for host in report.hosts if host.id == cell.host), None)
    if not arch:
        raise UsageError(f"{report_file}: a damaged report: it does not describe the host that {cell.id} ran on")
    matrix = loading.matrix_at(matrix_file) if matrix_file else Matrix("the report", site=locked.site_of(report))
    places = cell_inputs.site_for(inputs.adjusted(matrix, site), [locked.cell_of(cell)])
    locked.fill_tokens(cell)
    if push and (export or not tag):
        raise UsageError("--push needs --tag with the registry's name in it, and does not go with --export")
    added = building.additions_of(cell, matrix, to_test=not export)
    for warning in building.warnings(cell, added, exporting=bool(export)):
        output.say(f"warning: {warning}")
    if export:
        building.export(building.context(cell, places, arch, added.env, Task()), export)
        output.show(form.value, {"cell": cell.id, "export": str(export)}, [f"Wrote {cell.id} to {export}."])
        return
    if files.is_in(report_file, out):
        raise UsageError(f"--out {out} holds the measured report, which would be lost; name another folder")
    name = inputs.single("image", tag) if tag else building.default_tag(cell)
    options = RunOptions("docker", BackendOptions(gpus, allow_no_gpu, attach and attach.value), 1, out)
    with progress.display() as display:
        built = building.release(cell, arch, inputs.adjusted(matrix, site), added, places, name, push, options, display)
    output.save_reports(built.report, out, ["json"])
    output.show_report(built.report, form.value, out)
    if built.differences:
        output.say(f"\nThe image differs from {cell.id}, so it was discarded: {'; '.join(built.differences)}.")
        raise typer.Exit(gates.exit_code(built.report) or Exit.FAILED)
    output.say(f"\nBuilt {name} from {cell.id}" + (f", and pushed it as {built.digest}" if push else "") + ".")


def shell(
    cell_id: Annotated[str, Argument(metavar="CELL", help="A cell's id, as `validator list` shows it.")],
    command: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="The command to run.  [default: a shell]")
    ] = None,
    matrix_file: Annotated[
        Path | None, Option("--matrix", metavar="FILE", help="The matrix that has the cell.  [default: matrix.yaml]")
    ] = None,
    locked: Annotated[
        Path | None, Option(metavar="REPORT", help="Take the cell from this report, with exactly its image and wheels.")
    ] = None,
    backend: flag.Backend = flag.BackendName.auto,
    gpus: flag.Gpus = None,
    attach: flag.Attach = None,
    allow_no_gpu: flag.AllowNoGpu = False,
    site: flag.Settings = None,
    slurm: Annotated[bool, Option("--slurm", hidden=True)] = False,
) -> None:
    """Open a shell, or run a command, inside a cell, with its variables and its GPU."""
    from validator.backends.interface import BackendOptions
    from validator.cli import inputs, progress, runs
    from validator.commands.shell import open_shell
    from validator.matrix import expand
    from validator.reports import files
    from validator.running.options import RunOptions
    from validator.util.wording import brief

    if slurm:
        from validator.backends.slurm.backend import NO_SHELL

        raise UsageError(NO_SHELL)
    from_a_run = f"To take the cell from the last run, add --locked {flag.DEFAULT_OUT}"
    if not (locked or matrix_file or inputs.DEFAULT_FILE.exists()):
        raise UsageError(f"there is no matrix.yaml here; name a matrix with --matrix. {from_a_run}")
    pinned = files.load(locked) if locked else None
    matrix, everything = runs.cells_for(matrix_file, {}, site, None, pinned)
    cells = expand.matching(everything, cell_id)
    if not cells:
        known = f"{locked or matrix.source} has no cell {cell_id}; it has {brief([cell.id for cell in everything])}"
        raise UsageError(known if locked else f"{known}. {from_a_run}")
    if len(cells) > 1:
        raise UsageError(f"{cell_id} matches {len(cells)} cells; name one, such as {cells[0].id}")
    options = RunOptions(backend.value, BackendOptions(gpus, allow_no_gpu, attach and attach.value), 1, locked=pinned)
    raise typer.Exit(open_shell(matrix, cells[0], options, command or [], progress.Lines()))


def bisect(
    axis: Annotated[str, Option(metavar="NAME", help="cuda, cudnn, torch or python.")],
    good: Annotated[str, Option(metavar="VERSION", help="A version that works.")],
    bad: Annotated[str, Option(metavar="VERSION", help="A version that does not work. It may be the older one.")],
    matrix_file: flag.MatrixFile = None,
    cuda: flag.Cuda = None,
    cudnn: flag.Cudnn = None,
    torch: flag.Torch = None,
    python: flag.Python = None,
    only: flag.Only = None,
    suite: flag.SuiteName = None,
    require: flag.Require = None,
    sweep: flag.Sweep = None,
    seed: flag.Seed = None,
    finding: Annotated[
        str | None, Option(metavar="ID", help="Follow this finding of the sweep, and not the verdict.")
    ] = None,
    backend: flag.Backend = flag.BackendName.auto,
    gpus: flag.Gpus = None,
    allow_no_gpu: flag.AllowNoGpu = False,
    timeout: flag.Timeout = None,
    site: flag.Settings = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="Each step's report goes into a folder below this one.")
    ] = flag.DEFAULT_OUT / "bisect",
    form: flag.OutputFormat = flag.Format.table,
    slurm: slurm_flag.Switch = False,
    partition: slurm_flag.Partitions = None,
    gpu_type: slurm_flag.GpuTypes = None,
    account: slurm_flag.Account = None,
    srun_option: slurm_flag.SrunOptions = None,
) -> None:
    """Find the first published version on one axis at which a cell stops working."""
    from validator.backends.interface import BackendOptions
    from validator.cli import bisecting, inputs, runs
    from validator.commands import bisect
    from validator.matrix import spellings
    from validator.running.options import RunOptions

    axis = spellings.key(axis)
    if axis not in bisect.AXES:
        raise UsageError(f"--axis {axis}: bisect works on {', '.join(bisect.AXES)}")
    good, bad = inputs.single(axis, good), inputs.single(axis, bad)
    axes = {"cuda": cuda, "cudnn": cudnn, "torch": torch, "python": python}
    only_flags = not matrix_file and any(axes.values())
    matrix, cells = runs.cells_for(matrix_file, {**axes, axis: [good] if only_flags else None}, site, only)
    matrix = inputs.adjusted(matrix, None, require, suite and suite.value, timeout).with_depth(sweep, seed, False)
    matrix = slurm_flag.with_flags(matrix, slurm, partition, gpu_type, account, srun_option)
    options = RunOptions(backend.value, BackendOptions(gpus, allow_no_gpu), 1, out, slurm=slurm)
    raise typer.Exit(bisecting.execute(matrix, cells, axis, good, bad, options, form.value, finding))


COMMANDS: flag.Commands = {"build": build, "shell": shell, "bisect": bisect}
