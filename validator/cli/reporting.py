"""The commands that read reports."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from validator.cli import flags, output
from validator.reports import diff as diffs
from validator.reports import files, gates, merge, output_folder
from validator.reports.changes import Thresholds
from validator.reports.formats import layout, markdown, rows
from validator.util.errors import Exit, UsageError
from validator.util.wording import brief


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
        Literal[flags.FormatName, "github"],
        Option("--format", help="What goes to stdout. github is a matrix of the cells that work."),
    ] = "table",
    details: flags.Details = False,
) -> None:
    """Show a report again in any format, or merge those of several hosts or shards."""
    if not paths and (gate or strict):  # A script's list of reports may be empty, and an old run must not stand in.
        raise UsageError(f"name the reports to gate on, as in `validator report {flags.DEFAULT_OUT} --gate`")
    paths = paths or [flags.DEFAULT_OUT]
    merged = merge.merge([(files.load(path), files.folder_of(path)) for path in paths])
    if out:
        if len(paths) > 1 and any(files.is_in(path, out) for path in paths):
            raise UsageError(f"--out {out} would overwrite one of the reports to merge; name another folder")
        output_folder.export(merged.report, merged.logs, out, strict, details, is_its_own=files.is_in(paths[0], out))
        output.say(f"The reports and the logs are in {out}.")
    elif len(paths) > 1 and form == "json":
        for cell in merged.report.cells:
            cell.log = None  # No folder holds the logs under their merged names.
    if differing := merge.mismatched(merged.report):
        output.say(f"warning: hosts ran different images or wheels for {brief(differing)}")
    if form == "github":
        from validator.commands.recommend import working

        output.emit(rows.as_github_matrix(working(merged.report, strict, output.Lines())))
    else:
        output.show_report(merged.report, form, merged.logs, strict, details)
    output.report_summary(merged.report, details)
    for gap in gates.gaps([merged.report]):
        if gate or strict or len(paths) > 1 or gap.kind == "unconfirmed":
            output.say(f"warning: {gap.text}")
    if gate or strict:
        raise typer.Exit(Exit.FAILED if strict and differing else gates.gate_exit_code(merged.report, strict))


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
    form: Annotated[Literal["table", "json", "markdown"], Option("--format", help="What goes to stdout.")] = "table",
) -> None:
    """Show what changed between two runs, and exit 1 on a regression."""
    if not (new or across):
        raise UsageError("give a second report, or --across AXIS to compare the cells inside this one")
    limits = Thresholds(max_drift, max_slowdown, max_memory, time_noise_ms, memory_noise_mb, max_workload_slowdown)
    before = files.load(old)
    found = diffs.compare(before, files.load(new) if new else before, limits, across)
    shown = diffs.view(found)
    if form == "markdown":
        output.emit(markdown.render(shown))
    else:
        output.show(form, found.to_data(), layout.render(shown).splitlines())
    output.step_summary(partial(markdown.render, shown))
    raise typer.Exit(found.exit_code)


def schema(
    name: Annotated[Literal["matrix", "report"], Argument(metavar="matrix|report", help="Which file's schema.")],
) -> None:
    """Print the JSON Schema of a matrix file or of report.json."""
    from validator.matrix.schema import schema as of_matrix

    output.show("json", of_matrix() if name == "matrix" else files.schema(), ())


COMMANDS: flags.Commands = {"report": report, "diff": diff, "schema": schema}
