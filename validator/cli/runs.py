"""What the commands that run cells have in common."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import typer

from validator.cli import inputs, output, progress
from validator.commands import run
from validator.commands.cells import expanded
from validator.matrix import expand
from validator.matrix.model import Cell, Matrix
from validator.model import Report
from validator.reports import diff, files, formats, gates, output_folder
from validator.running.locked import locked_matrix
from validator.running.options import RunOptions
from validator.util import redact
from validator.util.errors import UsageError, ValidatorError

_ONE_RUN_ONLY = ("--only", "--shard", "--out", "--format", "--save", "--baseline", "--max-drift")
_ONE_RUN_SWITCHES = ("--resume", "--rerun-failed", "--fail-fast", "--skip-predicted-failures")


def cells_for(
    path: Path | None,
    axes: Mapping[str, Sequence[str] | None],
    site: Sequence[str] | None,
    only: Sequence[str] | None,
    locked: Report | None = None,
    flags: inputs.ProjectFlags | None = None,
) -> tuple[Matrix, list[Cell]]:
    if locked:
        if any(axes.values()) or (flags and flags.dockerfile):
            raise UsageError("--locked takes its cells from the report; choose among them with --only")
        if path:
            output.say(f"--locked takes each cell's image and wheels from the report, and all the rest from {path}.")
        matrix, cells = locked_matrix(locked, inputs.matrix_from(path, {}, flags) if path else None)
        return inputs.adjusted(matrix, site), expand.select(cells, only or [])
    matrix = inputs.adjusted(inputs.matrix_from(path, axes, flags), site)
    return matrix, expand.select(expanded(matrix, to_run=progress.Lines()), only or [])


def command_again() -> tuple[str, ...]:
    """Returns this command line, without secrets and without the flags that belong to this one run."""
    from validator.sources import private_urls

    words, kept = iter(sys.argv[1:]), ["validator"]
    for word in words:
        if word in _ONE_RUN_ONLY:
            next(words, None)
        elif word.partition("=")[0] not in (*_ONE_RUN_ONLY, *_ONE_RUN_SWITCHES):
            kept.append(private_urls.with_references(redact.without_login(word)))
    return tuple(kept)


def execute(
    matrix: Matrix,
    cells: Sequence[Cell],
    request: run.Request,
    options: RunOptions,
    strict: bool,
    form: str,
    save: Sequence[str] = (),
) -> None:
    forms = [name for name in save if name not in ("table", "json")]
    if options.out:
        output_folder.refuse_to_replace(options.out, [formats.FILE_NAMES[name] for name in forms])
    with progress.display() as display:
        done = run.run(matrix, cells, request, options, display)
    report, found = done.report, done.against_baseline
    code = gates.exit_code(report, strict)
    if options.out and (options.out / files.NAME).exists():
        try:
            output.save_reports(report, options.out, forms, strict)
            output.say(f"The report and the logs are in {options.out}.\n")
        except ValidatorError as error:  # The results are still printed.
            output.say(f"error: {error}")
            code = code or error.exit_code
    output.show_report(report, form, options.out, strict)
    output.step_summary(report)
    if found:
        show = output.emit if form == "table" else output.say
        show(f"\nAgainst the baseline:\n{diff.render(found)}")
        output.diff_summary(found)
    for reason in report.unconfirmed:
        output.say(f"error: {reason}")
    raise typer.Exit(code)
