"""The commands that read reports."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from validator.cli import options as flag
from validator.reports.changes import Thresholds
from validator.util.errors import Exit, UsageError, ValidatorError
from validator.util.wording import brief

if TYPE_CHECKING:
    from validator.reports.merge import Merged

_SAVED = ("json", "markdown", "csv", "junit", "html")


class DiffFormat(str, Enum):
    table = "table"
    json = "json"
    markdown = "markdown"


class ShownFormat(str, Enum):
    table = "table"
    json = "json"
    markdown = "markdown"
    csv = "csv"
    junit = "junit"
    html = "html"
    github = "github"


class SchemaName(str, Enum):
    matrix = "matrix"
    report = "report"


def report(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[REPORT]...", help="A report.json, or the folder of a run.  [default: validator-out]"),
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write every format, and the logs, there.")] = None,
    gate: Annotated[
        bool, Option("--gate", help="Exit as `run` would for these results, or 3 if some are missing.")
    ] = False,
    strict: Annotated[
        bool,
        Option(
            "--strict", help="Exit as `run --strict` would, and 1 if a cell's image or wheels differ between hosts."
        ),
    ] = False,
    form: Annotated[
        ShownFormat, Option("--format", help="What goes to stdout. github is a matrix of the cells that work.")
    ] = ShownFormat.table,
) -> None:
    """Show a report again in any format, or merge those of several hosts or shards."""
    from validator.cli import output, progress
    from validator.commands.working_cells import working
    from validator.reports import files, formats, gates, merge, output_folder
    from validator.reports.formats import github

    if not paths and (gate or strict):  # A script's list of reports may be empty, and an old run must not stand in.
        raise UsageError(f"name the reports to gate on, as in `validator report {flag.DEFAULT_OUT} --gate`")
    paths = paths or [flag.DEFAULT_OUT]
    merged = merge.merge([(files.load(path), files.folder_of(path)) for path in paths])
    if out:
        if len(paths) > 1 and any(files.is_in(path, out) for path in paths):
            raise UsageError(f"--out {out} would overwrite one of the reports to merge; name another folder")
        with output_folder.owned(out, [*(formats.FILE_NAMES[name] for name in _SAVED), *_logs_to_copy(merged, out)]):
            try:
                _save(merged, out, strict)
            except ValidatorError:
                if not files.is_in(paths[0], out):  # What is there now is an earlier merge, or a part of this one.
                    output_folder.remove_renderings(out)
                    output_folder.set_aside(out)
                raise
    elif len(paths) > 1 and form.value == "json":
        for cell in merged.report.cells:
            cell.log = None  # No folder holds the logs under their merged names.
    if differing := merge.mismatched(merged.report):
        output.say(f"warning: hosts ran different images or wheels for {brief(differing)}")
    if form == ShownFormat.github:
        output.emit(github.render(working(merged.report, strict, progress.Lines())))
    else:
        output.show_with_logs(merged.report, form.value, merged.logs, strict)
    output.step_summary(merged.report)
    for gap in gates.gaps([merged.report]):
        if gate or strict or len(paths) > 1 or gap.kind == "unconfirmed":
            output.say(f"warning: {gap.text}")
    if gate or strict:
        raise typer.Exit(Exit.FAILED if strict and differing else gates.gate_exit_code(merged.report, strict))


def _logs_to_copy(merged: "Merged", out: Path) -> list[str]:
    """Returns the names of the logs that belong inside `out`, and are not there already."""
    targets = {name: (out / name).resolve() for name in merged.logs}
    return [name for name, path in targets.items() if path != merged.logs[name] and path.is_relative_to(out.resolve())]


def _save(merged: "Merged", out: Path, strict: bool) -> None:
    import shutil

    from validator.cli import output

    try:
        out.mkdir(parents=True, exist_ok=True)
        for name in _logs_to_copy(merged, out):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(merged.logs[name], out / name)
    except OSError as error:
        raise UsageError(f"--out {out}: cannot write there: {error.strerror}") from None
    output.save_reports(merged.report, out, _SAVED, strict)
    output.say(f"The reports and the logs are in {out}.")


def _factor(what: str) -> object:
    return Option(metavar="FACTOR", help=f"How many times {what} may grow; inf for no limit.")


def diff(
    old: Annotated[Path, Argument(metavar="OLD", help="The baseline: a report.json, or the folder of a run.")],
    new: Annotated[
        Path | None,
        Argument(
            metavar="NEW", help="The new report. With --across it may be left out, to compare the cells within OLD."
        ),
    ] = None,
    across: Annotated[str | None, Option(metavar="AXIS", help="Pair cells that differ only in this axis.")] = None,
    max_drift: Annotated[float, _factor("a check's error")] = Thresholds.max_drift,
    max_slowdown: Annotated[float, _factor("a call's time")] = Thresholds.max_slowdown,
    max_workload_slowdown: Annotated[
        float, _factor("the time of a --speed workload")
    ] = Thresholds.max_workload_slowdown,
    max_memory: Annotated[float, _factor("peak GPU memory")] = Thresholds.max_memory,
    time_noise_ms: Annotated[
        float, Option(metavar="MS", help="The most slowdown that is put down to launch overhead.")
    ] = Thresholds.time_noise_ms,
    memory_noise_mb: Annotated[
        float, Option(metavar="MB", help="Growth in memory that never counts.")
    ] = Thresholds.memory_noise_mb,
    form: Annotated[DiffFormat, Option("--format", help="What goes to stdout.")] = DiffFormat.table,
) -> None:
    """Show what changed between two runs, and exit 1 on a regression."""
    from validator.cli import output
    from validator.matrix import spellings
    from validator.reports import diff as diffs
    from validator.reports import files

    if not (new or across):
        raise UsageError("give a second report, or --across AXIS to compare the cells inside this one")
    limits = Thresholds(max_drift, max_slowdown, max_memory, time_noise_ms, memory_noise_mb, max_workload_slowdown)
    before = files.load(old)
    found = diffs.compare(before, files.load(new) if new else before, limits, across and spellings.key(across))
    if form is DiffFormat.markdown:
        output.emit(diffs.render_markdown(found))
    else:
        output.show(form.value, found.to_data(), diffs.render(found).splitlines())
    output.diff_summary(found)
    raise typer.Exit(found.exit_code)


def schema(name: Annotated[SchemaName, Argument(metavar="matrix|report", help="Which file's schema.")]) -> None:
    """Print the JSON Schema of a matrix file or of report.json."""
    from validator.cli import output
    from validator.matrix import schema as of_matrix
    from validator.reports import files as of_report

    document = of_matrix.schema() if name is SchemaName.matrix else of_report.schema()
    output.show("json", document, ())


COMMANDS: flag.Commands = {"report": report, "diff": diff, "schema": schema}
