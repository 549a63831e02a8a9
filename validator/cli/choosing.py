"""The commands that lead from a first matrix to the image to ship."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from validator.cli import flags, inputs, output
from validator.matrix.model import Matrix
from validator.reports import files, gates, output_folder
from validator.reports.formats import layout
from validator.reports.formats.layout import wrap
from validator.util.errors import Exit, UsageError
from validator.util.tasks import Task


def init(
    hosts: Annotated[flags.Hosts, "gpu", "driver", "arch"],
    path: Annotated[Path, Argument(metavar="[FILE]", help="Where to write; - is stdout.")] = Path("matrix.yaml"),
    project: Annotated[
        Path | None, Option("--from", metavar="PATH", help="Start from a project's folder, or from one of its files.")
    ] = None,
    target: flags.Target = None,
    build_arg: Annotated[flags.Texts, Option(metavar="NAME=VALUE", help="An argument of the Dockerfile.")] = None,
    job: flags.Job = None,
    site: flags.Settings = None,
    offline: flags.Offline = False,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    form: flags.Format = "table",
) -> None:
    """Write a first matrix for this host, for other hosts, or from a project's files."""
    from validator.commands import init as command
    from validator.projects.readings import Choices

    if (target or job or build_arg) and not project:
        raise UsageError("--target, --build-arg and --job say what to read in a project; name it with --from")
    writes = str(path) != "-" and not (project and form == "json")
    if writes:
        command.check_destination(path, force)
    settings = inputs.with_settings(Matrix("the command line"), site).site
    if project:
        choices = Choices(target=target, job=job, arguments=command.build_arguments(build_arg or ()))
        draft = command.draft_from(project, choices, path.parent, settings, hosts.choice(), output.Lines(), offline)
    else:
        draft = command.draft(settings, hosts.choice(), output.Lines(), offline)
    for note in draft.notes:
        output.say("\n".join(wrap(note, "note: ")))
    if not writes:
        return output.show(form, draft.data if project else {"text": draft.text}, draft.text.splitlines())
    command.write(path, draft.text)
    lines = [*wrap(f"Wrote {path}: {draft.summary}."), *draft.details, f"Next: validator plan {path}"]
    output.show(form, {"path": str(path), **draft.data}, lines)


def plan(
    cells: flags.Cells,
    hosts: flags.Hosts,
    checks: Annotated[flags.Checks, "suite", "require"],
    kubernetes: Annotated[flags.Kubernetes, "context", "selector"],
    slurm: Annotated[flags.Slurm, "is_on", "partition", "gpu_type"],
    backend: Annotated[
        flags.BackendName,
        Option(help="The backend to predict for. With kubernetes, its nodes are the hosts."),
    ] = "auto",
    site: flags.Settings = None,
    offline: flags.Offline = False,
    gate: Annotated[bool, Option("--gate", help="Exit as `run` would if the predictions came true.")] = False,
    form: flags.ReportFormat = "table",
    details: flags.Details = False,
) -> None:
    """Predict each cell's verdict and causes, installing and running nothing."""
    from validator.commands import plan as command

    matrix = inputs.with_checks(inputs.with_settings(inputs.matrix_from(cells), site), checks)
    matrix = inputs.with_kubernetes(inputs.with_slurm(matrix, slurm), kubernetes)
    if not (hosts.arch or hosts.gpu) and {row.arch for row in matrix.rows} == {"aarch64"}:
        hosts = replace(hosts, arch="aarch64")
    report = command.plan(
        matrix,
        hosts.choice(),
        output.Lines(),
        only=cells.only or (),
        backend=backend,
        attach=hosts.attach,
        offline=offline,
        gate=gate,
        slurm=slurm.is_on,
    )
    output.show_report(report, form, details=details)
    raise typer.Exit(gates.predicted_exit_code(report) if gate else 0)


def audit(
    targets: Annotated[
        list[str],
        Argument(
            metavar="TARGET...",
            help="An image, a wheel, a folder, a binary, a report, a lock or a pin such as vllm==0.19.1.",
        ),
    ],
    hosts: flags.Hosts,
    matrix_file: Annotated[
        Path | None, Option("--matrix", metavar="FILE", help="Take the targets, `ignore` and site settings from it.")
    ] = None,
    python: Annotated[
        str | None, Option(metavar="X.Y", help="The Python that a lock or a pin is resolved for.")
    ] = None,
    site: flags.Settings = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 also on limited and unverified.")] = False,
    form: flags.ReportFormat = "table",
    details: flags.Details = False,
) -> None:
    """Say which GPUs and drivers an image, a wheel or a lock can run on, by reading its files."""
    from validator.commands import audit as command

    choice, matrix = hosts.choice(), inputs.with_settings(inputs.matrix_at(matrix_file), site)
    with output.progress() as progress:
        report = command.audit(targets, choice, matrix, progress, hosts.attach, python)
    output.show_report(report, form, strict=strict, details=details)
    output.report_summary(report, details)
    raise typer.Exit(command.exit_code(report, strict))


def solve(
    hosts: Annotated[flags.Hosts, "gpu", "driver", "arch"],
    access: Annotated[flags.Access, "gpus", "allow_no_gpu", "attach"],
    packages: Annotated[
        flags.Texts, Argument(metavar="[PACKAGE]...", help="A requirement, such as vllm or 'transformers>=5'.")
    ] = None,
    source: Annotated[
        Path | None,
        Option("--from", metavar="PATH", help="Mend a project, a dependency file, an environment or a run's report."),
    ] = None,
    cell: Annotated[str | None, Option(metavar="ID", help="The report's cell to mend, if several have failed.")] = None,
    python: Annotated[str | None, Option(metavar="X.Y", help="The Python.  [default: 3.12 if that will do]")] = None,
    verify: Annotated[
        bool, Option("--verify", help="Run the answer on this host, and try the next if it fails.")
    ] = False,
    backend: Annotated[flags.BackendName, Option(help="Where --verify runs.")] = "auto",
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a lock, a Dockerfile and a matrix there.")] = None,
    site: flags.Settings = None,
    form: flags.Format = "table",
) -> None:
    """Find the newest versions of your packages whose GPU code runs on every host."""
    from validator.commands import solve as command
    from validator.running.options import RunOptions
    from validator.solving import answers

    matrix = inputs.with_settings(command.matrix_of(packages or ()), site)
    options = RunOptions(backend, access.options()) if verify else None
    request = command.Request(hosts.choice(), python, source, cell, options, out)
    with output.progress() as progress:
        answer = command.solve(matrix, request, progress)
    output.show(form, answer.model_dump(), layout.lines(answers.blocks(answer)))
    raise typer.Exit(answer.exit_code)


def recommend(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[REPORT]...", help="A report from each host.  [default: validator-out]")
    ] = None,
    prefer: flags.Prefer = "newest",
    require: flags.Require = None,
    allow_incomplete: flags.AllowIncomplete = False,
    project: Annotated[
        Path | None, Option("--from", metavar="PATH", help="Also show what to change in this project's files.")
    ] = None,
    form: flags.Format = "table",
) -> None:
    """Pick the cell to ship, among those measured to work on every host."""
    from validator.commands import recommend as command

    reports = [files.load(path) for path in paths or [flags.DEFAULT_OUT]]
    features = inputs.required(require, [name for report in reports for c in report.cells for name in c.features])
    answer = command.recommend(reports, prefer, features, allow_incomplete, project)
    output.show(form, answer.to_data(), answer.lines())
    if answer.errors and not allow_incomplete:  # One of those cells may be the better one.
        output.say("error: some cells could not be measured; to accept this answer anyway, pass --allow-incomplete")
        raise typer.Exit(Exit.UNKNOWN)


def build(
    access: Annotated[flags.Access, "gpus", "allow_no_gpu", "attach"],
    report_file: Annotated[Path, Argument(metavar="[REPORT]", help="A run's report or folder.")] = flags.DEFAULT_OUT,
    cell_id: Annotated[
        str | None, Option("--cell", metavar="ID", help="The cell to build.  [default: the recommended one]")
    ] = None,
    tag: Annotated[str | None, Option(metavar="REF", help="The image's name.  [default: validated:CELL]")] = None,
    push: Annotated[bool, Option("--push", help="Push the image once it has passed.")] = False,
    export: Annotated[Path | None, Option(metavar="DIR", help="Only write a Dockerfile and its lock there.")] = None,
    prefer: flags.Prefer = "newest",
    require: flags.Require = None,
    allow_incomplete: flags.AllowIncomplete = False,
    matrix_file: Annotated[
        Path | None, Option("--matrix", metavar="FILE", help="Take the logins and your own checks from this matrix.")
    ] = None,
    site: flags.Settings = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the image's report goes.")] = flags.DEFAULT_OUT / "build",
    form: flags.ReportFormat = "table",
) -> None:
    """Make a measured cell into a self-contained image, and test that image."""
    from validator.commands import build as building
    from validator.running import cell_inputs, locked
    from validator.running.options import RunOptions

    report = files.load(report_file)
    features = inputs.required(require, [name for record in report.cells for name in record.features])
    cell = building.pick(report, cell_id, prefer, features, allow_incomplete)
    arch = next((host.arch for host in report.hosts if host.id == cell.host), None)
    if not arch:
        raise UsageError(f"{report_file}: a damaged report: it does not describe the host that {cell.id} ran on")
    matrix = inputs.matrix_at(matrix_file) if matrix_file else Matrix("the report", site=locked.site_of(report))
    with_settings = inputs.with_settings(matrix, site)
    places = cell_inputs.site_for(with_settings, [locked.cell_of(cell)])
    locked.fill_tokens(cell)
    if push and (export or not tag):
        raise UsageError("--push needs --tag with the registry's name in it, and does not go with --export")
    added = building.additions_of(cell, matrix, to_test=not export)
    for warning in building.warnings(cell, added, exporting=bool(export)):
        output.say(f"warning: {warning}")
    if export:
        building.export(building.context(cell, places, arch, added.env, Task()), export)
        output.show(form, {"cell": cell.id, "export": str(export)}, [f"Wrote {cell.id} to {export}."])
        return
    if files.is_in(report_file, out):
        raise UsageError(f"--out {out} holds the measured report, which would be lost; name another folder")
    name = inputs.single("image", tag) if tag else building.default_tag(cell)
    options = RunOptions("docker", access.options(), 1, out)
    with output.progress() as display:
        built = building.release(cell, arch, with_settings, added, places, name, push, options, display)
    output_folder.save(built.report, out, ["json"])
    output.show_report(built.report, form, files.logs_of(built.report, out))
    if built.differences:
        output.say(f"\nThe image differs from {cell.id}, so it was discarded: {'; '.join(built.differences)}.")
        raise typer.Exit(gates.exit_code(built.report) or Exit.FAILED)
    output.say(f"\nBuilt {name} from {cell.id}" + (f", and pushed it as {built.digest}" if push else "") + ".")


COMMANDS: flags.Commands = {
    "init": init,
    "solve": solve,
    "plan": plan,
    "audit": audit,
    "recommend": recommend,
    "build": build,
}
