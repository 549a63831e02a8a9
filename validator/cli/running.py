"""The commands that run cells, and the one that tidies up after them."""

import importlib.util
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from validator.cli import flags, inputs, output
from validator.matrix import expand
from validator.matrix.model import Cell, Matrix, is_package
from validator.model import Report
from validator.reports import diff, files, formats, gates, output_folder
from validator.reports.formats import layout, markdown, rows
from validator.util import redact
from validator.util.errors import Exit, UsageError, ValidatorError
from validator.util.wording import brief, size_text

if TYPE_CHECKING:
    from validator.commands.run import Request
    from validator.running.options import RunOptions

_ONE_RUN_ONLY = ("--only", "--shard", "--out", "--format", "--save", "--baseline", "--max-drift")
_ONE_RUN_SWITCHES = ("--resume", "--rerun-failed", "--fail-fast", "--skip-predicted-failures", "--details")


def run(
    cells: flags.Cells,
    checks: flags.Checks,
    access: flags.Access,
    kubernetes: flags.Kubernetes,
    slurm: flags.Slurm,
    backend: flags.Backend = "auto",
    every_node: Annotated[
        bool, Option("--every-node", help="On Kubernetes or Slurm, test every node, and not just one of each kind.")
    ] = False,
    jobs: Annotated[
        int | None,
        Option(min=1, metavar="N", help="How many cells are tested at once.  [default: 2 to 16, by cores and memory]"),
    ] = None,
    site: flags.Settings = None,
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
    out: Annotated[Path, Option(metavar="DIR", help="Where report.json and the logs go.")] = flags.DEFAULT_OUT,
    save: Annotated[flags.Texts, Option(metavar="FORMAT", help="Also save markdown, csv, junit or html.")] = None,
    strict: flags.Strict = False,
    form: flags.ReportFormat = "table",
    details: flags.Details = False,
) -> None:
    """Test a matrix, an image or a Dockerfile on the GPU, and show what works."""
    from validator.commands.run import Request
    from validator.running.options import RunOptions, default_jobs

    pinned = files.load(locked) if locked else None
    matrix, everything = _cells_to_run(cells, site, pinned)
    matrix = inputs.with_kubernetes(inputs.with_checks(matrix, checks), kubernetes, every_node)
    matrix = inputs.with_slurm(matrix, slurm, every_node)
    options = RunOptions(
        backend=backend,
        access=access.options(),
        jobs=jobs or default_jobs(),
        out=out,
        locked=pinned,
        keep_pins=bool(locked and files.is_in(locked, out)),
        fail_fast=fail_fast,
        skip_predicted_failures=skip_predicted_failures,
        command=_command_again(),
        slurm=slurm.is_on,
    )
    request = Request(cells.only or (), shard, resume, rerun_failed, baseline, max_drift)
    _run_and_show(matrix, everything, request, options, strict, form, details, save or ())


def check(
    checks: flags.Checks,
    access: Annotated[flags.Access, "gpus", "allow_no_gpu"],
    python: Annotated[str | None, Option(metavar="PATH", help="The interpreter whose environment is tested.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write report.json and the log there.")] = None,
    strict: flags.Strict = False,
    form: flags.ReportFormat = "table",
    details: flags.Details = False,
) -> None:
    """Test the current Python environment as it is, installing nothing."""
    from validator.commands.run import Request
    from validator.running.options import RunOptions

    matrix = inputs.with_checks(Matrix("the command line"), checks)
    if matrix.sweep_cases and not out:
        out = flags.DEFAULT_OUT / "check"  # The scripts of the findings need a place.
    options = RunOptions("local", access.options(_current_python(python)), 1, out)
    _run_and_show(matrix, [Cell()], Request(), options, strict, form, details)


def preflight(
    command: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="The job, which starts if every GPU passes.")
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write the preflight as one file that needs only a Python.")
    ] = None,
    python: Annotated[str | None, Option(metavar="PATH", help="The interpreter that the job uses.")] = None,
    timeout: Annotated[int, Option(metavar="SECONDS", min=1, help="The time for each check.")] = 120,
    no_torch: Annotated[bool, Option("--no-torch", help="Run only the kernel check, even beside a torch.")] = False,
) -> None:
    """Check every visible GPU in seconds, and then start a job."""
    from validator.commands import preflight as checking
    from validator.probe.preflight import TIMEOUT, finish

    if not export:
        finish(checking.check(_current_python(python), timeout, not no_torch), command or ())
    if command or python or no_torch or timeout != TIMEOUT:
        raise UsageError("--export only writes the file; give the command and the other flags when you run that")
    checking.export(export)
    output.say(f"Wrote {export}. Run it with the job's Python: python3 {export} -- COMMAND")


def _current_python(chosen: str | None) -> str:
    """Returns the interpreter that `check` and `preflight` test.

    Unless one is chosen, it is validator's own if that has torch, and else the one on PATH. Installed as a tool,
    validator has an environment of its own, which is not the one that the user means.
    """
    if chosen:
        if found := shutil.which(chosen):
            return str(Path(found).absolute())
        raise UsageError(f"--python {chosen}: there is no such program")
    on_path = shutil.which("python") or shutil.which("python3")
    return on_path if on_path and not importlib.util.find_spec("torch") else sys.executable


def _cells_to_run(cells: flags.Cells, site: flags.Texts, locked: Report | None = None) -> tuple[Matrix, list[Cell]]:
    """Returns the matrix and all of its cells. They come from the `locked` report if there is one."""
    from validator.commands.cells import expanded
    from validator.running.locked import locked_matrix

    if not locked:
        matrix = inputs.with_settings(inputs.matrix_from(cells), site)
        return matrix, expanded(matrix, to_run=output.Lines())
    if cells.names_a_stack:
        raise UsageError("--locked takes its cells from the report; choose among them with --only")
    if cells.file:
        output.say(f"--locked takes each cell's image and wheels from the report, and all the rest from {cells.file}.")
    matrix, everything = locked_matrix(locked, inputs.matrix_from(cells) if cells.file else None)
    return inputs.with_settings(matrix, site), everything


def _command_again() -> tuple[str, ...]:
    """Returns this command line, without secrets and without the flags that belong to this one run."""
    from validator.sources import private_urls

    words, kept = iter(sys.argv[1:]), ["validator"]
    for word in words:
        if word in _ONE_RUN_ONLY:
            next(words, None)
        elif word.partition("=")[0] not in (*_ONE_RUN_ONLY, *_ONE_RUN_SWITCHES):
            kept.append(private_urls.with_references(redact.without_login(word)))
    return tuple(kept)


def _run_and_show(
    matrix: Matrix,
    cells: Sequence[Cell],
    request: "Request",
    options: "RunOptions",
    strict: bool,
    form: str,
    details: bool,
    save: Sequence[str] = (),
) -> None:
    from validator.commands import run as command

    forms = [name for name in save if name not in ("table", "json")]
    if options.out:
        output_folder.refuse_to_replace(options.out, map(formats.file_name, forms))
    with output.progress() as progress:
        done = command.run(matrix, cells, request, options, progress)
    report, found = done.report, done.against_baseline
    code = gates.exit_code(report, strict)
    if options.out and (options.out / files.NAME).exists():
        try:
            output_folder.save(report, options.out, forms, strict, details)
            output.say(f"The report and the logs are in {options.out}.\n")
        except ValidatorError as error:  # The results are still printed.
            output.say(f"error: {error}")
            code = code or error.exit_code
    output.show_report(report, form, files.logs_of(report, options.out), strict, details)
    output.report_summary(report, details)
    if found:
        show = output.emit if form == "table" else output.say
        show(f"\nAgainst the baseline:\n{layout.render(diff.view(found))}")
        output.step_summary(lambda room: markdown.render(diff.view(found), room))
    for reason in report.unconfirmed:
        output.say(f"error: {reason}")
    raise typer.Exit(code)


def list_cells(
    cells: flags.Cells,
    form: Annotated[
        Literal["table", "json", "github"],
        Option("--format", help="What goes to stdout. github is a matrix for fromJSON."),
    ] = "table",
) -> None:
    """Show a matrix's cells. Needs no network, Docker or GPU."""
    from validator.commands.cells import listing

    report = listing(inputs.matrix_from(cells), cells.only or ())
    if form == "github":
        output.emit(rows.as_github_matrix(report.cells))
    else:
        output.show_report(report, form)


def shell(
    access: Annotated[flags.Access, "gpus", "allow_no_gpu", "attach"],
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
    backend: flags.Backend = "auto",
    site: flags.Settings = None,
    slurm: Annotated[bool, Option("--slurm", hidden=True)] = False,
) -> None:
    """Open a shell, or run a command, inside a cell, with its variables and its GPU."""
    from validator.commands.run import open_shell
    from validator.running.options import RunOptions

    if slurm:
        from validator.backends.slurm.backend import NO_SHELL

        raise UsageError(NO_SHELL)
    from_a_run = f"To take the cell from the last run, add --locked {flags.DEFAULT_OUT}"
    if not (locked or matrix_file or inputs.DEFAULT_FILE.exists()):
        raise UsageError(f"there is no matrix.yaml here; name a matrix with --matrix. {from_a_run}")
    pinned = files.load(locked) if locked else None
    matrix, everything = _cells_to_run(flags.Cells(matrix_file), site, pinned)
    cells = expand.matching(everything, cell_id)
    if not cells:
        known = f"{locked or matrix.source} has no cell {cell_id}; it has {brief([cell.id for cell in everything])}"
        raise UsageError(known if locked else f"{known}. {from_a_run}")
    if len(cells) > 1:
        raise UsageError(f"{cell_id} matches {len(cells)} cells; name one, such as {cells[0].id}")
    options = RunOptions(backend, access.options(), 1, locked=pinned)
    raise typer.Exit(open_shell(matrix, cells[0], options, command or [], output.Lines()))


def bisect(
    cells: flags.Cells,
    checks: Annotated[flags.Checks, "suite", "require", "ignore", "sweep", "seed", "timeout"],
    access: Annotated[flags.Access, "gpus", "allow_no_gpu", "attach"],
    slurm: flags.Slurm,
    axis: Annotated[str, Option(metavar="NAME", help="cuda, cudnn, torch, python or a package's name.")],
    good: Annotated[str, Option(metavar="VERSION", help="A version that works.")],
    bad: Annotated[str, Option(metavar="VERSION", help="A version that does not work. It may be the older one.")],
    finding: Annotated[
        str | None, Option(metavar="ID", help="Follow this finding of the sweep, and not the verdict.")
    ] = None,
    backend: flags.Backend = "auto",
    site: flags.Settings = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="Each step's report goes into a folder below this one.")
    ] = flags.DEFAULT_OUT / "bisect",
    form: flags.Format = "table",
) -> None:
    """Find the first published version on one axis at which a cell stops working."""
    from validator.commands import bisect as command
    from validator.running.options import RunOptions

    axis, extras = command.axis_named(axis)
    good, bad = inputs.single(axis, good, "--good"), inputs.single(axis, bad, "--bad")
    # The other flags may need a value on this axis to make a cell, and the search replaces whatever value it has.
    needs_value = cells.names_a_stack and not cells.file
    if not is_package(axis):
        cells = replace(cells, **{axis: [good] if needs_value else None})  # type: ignore[arg-type]
    elif needs_value or extras:
        cells = replace(cells, versions=[*(cells.versions or ()), f"{axis}{extras}={good}"])
    matrix, everything = _cells_to_run(cells, site)
    matrix = inputs.with_slurm(inputs.with_checks(matrix, replace(checks, speed=False)), slurm)
    options = RunOptions(backend, access.options(), 1, out, slurm=slurm.is_on)
    with output.progress() as progress:
        chosen = expand.select(everything, cells.only or ())
        found = command.search(matrix, chosen, axis, good, bad, options, progress, finding)
    output.show(form, found.to_data(axis, finding), found.lines(axis))
    raise typer.Exit(Exit.UNKNOWN if found.stuck_at else Exit.OK)


_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_BYTES = {"": 1, "b": 1, **{unit + end: 1000**power for power, unit in enumerate("kmgt", 1) for end in ("", "b")}}


def _amount(name: str, text: str | None, units: dict[str, int]) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    if not found or found[2] not in units:
        raise UsageError(f"{name} {text}: write a number and a unit, one of {', '.join(filter(None, units))}")
    return float(found[1]) * units[found[2]]


def clean(
    backend: Annotated[
        flags.BackendName, Option(help="Whose files to remove. auto means those of every backend.")
    ] = "auto",
    older_than: Annotated[
        str | None,
        Option(metavar="AGE", help="Remove only the wheels that were not used for this long, such as 30d or 12h."),
    ] = None,
    max_size: Annotated[
        str | None,
        Option(metavar="SIZE", help="Remove only enough wheels to bring the store down to this size, such as 50GB."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be removed.")] = False,
    form: flags.Format = "table",
) -> None:
    """Remove the containers, images, wheels and caches that validator keeps for its runs."""
    from validator.commands import clean

    limits = clean.Limits(_amount("--older-than", older_than, _SECONDS), _amount("--max-size", max_size, _BYTES))
    items = clean.clean(backend, dry_run, limits if limits != clean.Limits() else None)
    table = [[item.kind, item.name, "" if item.size is None else size_text(item.size)] for item in items]
    total = size_text(sum(item.size or 0 for item in items))
    lines = [
        *layout.simple(table, ("kind", "name", "size"), 1),
        "",
        f"{'Would remove' if dry_run else 'Removed'} {total}.",
    ]
    removed = [{"kind": item.kind, "name": item.name, "bytes": item.size} for item in items]
    output.show(form, {"dry_run": dry_run, "removed": removed}, lines if items else ["Nothing to remove."])


COMMANDS: flags.Commands = {
    "run": run,
    "check": check,
    "preflight": preflight,
    "list": list_cells,
    "shell": shell,
    "bisect": bisect,
    "clean": clean,
}
