"""The commands that list and run cells."""

from pathlib import Path
from typing import Annotated

from typer import Option

from validator.cli import options as flag
from validator.cli import slurm as slurm_flag
from validator.util.errors import UsageError


def run(
    matrix_file: flag.MatrixFile = None,
    cuda: flag.Cuda = None,
    cudnn: flag.Cudnn = None,
    torch: flag.Torch = None,
    python: flag.Python = None,
    image: flag.Image = None,
    dockerfile: flag.Dockerfile = None,
    target: flag.Target = None,
    build_arg: flag.BuildArgs = None,
    secret: flag.Secrets = None,
    job: flag.Job = None,
    only: flag.Only = None,
    suite: flag.SuiteName = None,
    require: flag.Require = None,
    sweep: flag.Sweep = None,
    seed: flag.Seed = None,
    speed: flag.Speed = None,
    backend: flag.Backend = flag.BackendName.auto,
    gpus: flag.Gpus = None,
    attach: flag.Attach = None,
    allow_no_gpu: flag.AllowNoGpu = False,
    jobs: flag.Jobs = None,
    timeout: flag.Timeout = None,
    pull: Annotated[bool, Option("--pull", help="Pull images even if the engine has their tag.")] = False,
    site: flag.Settings = None,
    locked: Annotated[
        Path | None, Option(metavar="REPORT", help="Repeat a run with exactly its images and wheels.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Keep the finished cells of the report in --out.")] = False,
    rerun_failed: Annotated[bool, Option("--rerun-failed", help="Like --resume, and run failures again.")] = False,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first unexpected failure.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Split the cells into N shares, and run share I.")] = None,
    skip_predicted_failures: Annotated[
        bool, Option("--skip-predicted-failures", help="Do not measure what `plan` says will fail.")
    ] = False,
    baseline: Annotated[
        Path | None, Option(metavar="REPORT", help="Also exit 1 if a result is worse than in this report.")
    ] = None,
    max_drift: Annotated[
        float | None,
        Option(min=1, metavar="FACTOR", help="With --baseline, how many times a check's error may grow.  [default: 2]"),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where report.json and the logs go.")] = flag.DEFAULT_OUT,
    save: Annotated[list[flag.ReportFormat] | None, Option(help="Also write this format into --out.")] = None,
    strict: flag.Strict = False,
    form: flag.ReportFormatFlag = flag.ReportFormat.table,
    registry: flag.Registry = None,
    context: flag.Context = None,
    namespace: flag.Namespace = None,
    selector: flag.Selector = None,
    toleration: flag.Toleration = None,
    resource: flag.Resource = None,
    runtime_class: flag.RuntimeClass = None,
    pull_secret: flag.PullSecret = None,
    every_node: flag.EveryNode = False,
    ignore: flag.Ignore = None,
    slurm: slurm_flag.Switch = False,
    partition: slurm_flag.Partitions = None,
    gpu_type: slurm_flag.GpuTypes = None,
    account: slurm_flag.Account = None,
    srun_option: slurm_flag.SrunOptions = None,
) -> None:
    """Test a matrix, an image or a Dockerfile on the GPU, and show what works."""
    from validator.backends.interface import BackendOptions
    from validator.cli import inputs, runs
    from validator.commands.run import Request
    from validator.reports import files
    from validator.running.options import RunOptions, default_jobs

    axes = {"cuda": cuda, "cudnn": cudnn, "torch": torch, "python": python, "image": image}
    pinned = files.load(locked) if locked else None
    own = inputs.ProjectFlags(job, dockerfile, target, build_arg, secret)
    matrix, everything = runs.cells_for(matrix_file, axes, site, None, pinned, own)
    cluster = {
        "registry": registry,
        "context": context,
        "namespace": namespace,
        "selector": selector,
        "resource": resource,
        "runtime_class": runtime_class,
        "every_node": every_node,
        "tolerations": tuple(toleration or ()),
        "pull_secrets": tuple(pull_secret or ()),
    }
    matrix = inputs.adjusted(matrix, None, require, suite and suite.value, timeout, ignore)
    matrix = inputs.with_cluster(matrix, cluster).with_depth(sweep, seed, speed)
    matrix = slurm_flag.with_flags(matrix, slurm, partition, gpu_type, account, srun_option, every_node)
    options = RunOptions(
        backend=backend.value,
        access=BackendOptions(gpus, allow_no_gpu, attach and attach.value, pull),
        jobs=jobs or default_jobs(),
        out=out,
        locked=pinned,
        keep_pins=bool(locked and files.is_in(locked, out)),
        fail_fast=fail_fast,
        skip_predicted_failures=skip_predicted_failures,
        command=runs.command_again(),
        slurm=slurm,
    )
    request = Request(only or (), shard, resume, rerun_failed, baseline, max_drift)
    runs.execute(matrix, everything, request, options, strict, form.value, [name.value for name in save or ()])


def check(
    python: Annotated[str | None, Option(metavar="PATH", help="The interpreter whose environment is tested.")] = None,
    suite: flag.SuiteName = None,
    require: flag.Require = None,
    sweep: flag.Sweep = None,
    seed: flag.Seed = None,
    speed: flag.Speed = None,
    gpus: flag.Gpus = None,
    allow_no_gpu: flag.AllowNoGpu = False,
    timeout: flag.Timeout = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write report.json and the log there.")] = None,
    strict: flag.Strict = False,
    form: flag.ReportFormatFlag = flag.ReportFormat.table,
    ignore: flag.Ignore = None,
) -> None:
    """Test the current Python environment as it is, installing nothing."""
    from validator.backends.interface import BackendOptions
    from validator.cli import inputs, runs
    from validator.commands.run import Request
    from validator.matrix.model import Cell, Matrix
    from validator.running.options import RunOptions

    matrix = inputs.adjusted(Matrix("the command line"), None, require, suite and suite.value, timeout, ignore)
    matrix = matrix.with_depth(sweep, seed, speed)
    if matrix.sweep_cases and not out:
        out = flag.DEFAULT_OUT / "check"  # The scripts of the findings need a place.
    access = BackendOptions(gpus, allow_no_gpu, python=_current_python(python))
    runs.execute(matrix, [Cell()], Request(), RunOptions("local", access, 1, out), strict, form.value)


def _current_python(chosen: str | None) -> str:
    """Returns the interpreter that `check` tests.

    Unless one is chosen, it is validator's own if that has torch, and else the one on PATH. Installed as a tool,
    validator has an environment of its own, which is not the one that the user means.
    """
    import importlib.util
    import shutil
    import sys

    if chosen:
        if found := shutil.which(chosen):
            return str(Path(found).absolute())
        raise UsageError(f"--python {chosen}: there is no such program")
    on_path = shutil.which("python") or shutil.which("python3")
    return on_path if on_path and not importlib.util.find_spec("torch") else sys.executable


def list_cells(
    matrix_file: flag.MatrixFile = None,
    cuda: flag.Cuda = None,
    cudnn: flag.Cudnn = None,
    torch: flag.Torch = None,
    python: flag.Python = None,
    image: flag.Image = None,
    dockerfile: flag.Dockerfile = None,
    job: flag.Job = None,
    only: flag.Only = None,
    form: Annotated[
        flag.ListFormat, Option("--format", help="What goes to stdout. github is a matrix for fromJSON.")
    ] = flag.ListFormat.table,
) -> None:
    """Show a matrix's cells. Needs no network, Docker or GPU."""
    from validator.cli import inputs, output
    from validator.commands import cells
    from validator.reports.formats import github

    axes = {"cuda": cuda, "cudnn": cudnn, "torch": torch, "python": python, "image": image}
    listing = cells.listing(inputs.matrix_from(matrix_file, axes, inputs.ProjectFlags(job, dockerfile)), only or ())
    if form == flag.ListFormat.github:
        return output.emit(github.render(listing.cells))
    output.show_report(listing, form.value)


COMMANDS: flag.Commands = {"run": run, "check": check, "list": list_cells}
