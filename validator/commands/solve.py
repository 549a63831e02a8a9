"""`validator solve`: finds the versions that run on some hosts, proves them here, and writes them out."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from validator.audit.locks import LockReader
from validator.audit.subject import Subject
from validator.commands import audit
from validator.commands.hosts import HostChoice, this_host
from validator.judging.causes import describe
from validator.judging.facts import Facts
from validator.judging.hosts import models
from validator.matrix import document, expand, reader, spellings
from validator.matrix.model import Extras, Matrix, Package, Site
from validator.model import CellResult, Host, Report, Resolved, standing
from validator.projects import dependencies
from validator.reports import files
from validator.resolving import cuda_needs, extra_indexes, pin_overrides, user_packages
from validator.resolving.locks import Unavailable
from validator.resolving.resolver import RECENT_GLIBC, Resolver
from validator.resolving.stacks import PYTHONS, cudnn_pin
from validator.running.options import RunOptions
from validator.solving import repairs
from validator.solving.answers import Answer, Solution
from validator.solving.locking import Choices, Locking, Question
from validator.solving.repairs import Today
from validator.solving.solver import Solver
from validator.solving.stacks import Judged, Places
from validator.sources import site_settings
from validator.sources.site_settings import Sources
from validator.util import versions
from validator.util.errors import CellProblem, CombinationFault, HostError, UsageError
from validator.util.tasks import Progress, Silence, Task
from validator.util.wording import counted, some

if TYPE_CHECKING:
    from validator.projects.discovery import Project

MOST_RUNS = 3
"""So many stacks are run before `--verify` gives up."""
_IMAGES_LIBRARY_PATH = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"


@dataclass(frozen=True)
class Request:
    """What to solve for, apart from the packages, and what to do with the answer."""

    hosts: HostChoice
    python: str | None = None
    source: Path | None = None
    """A project, a dependency file, an environment or a report to start from."""
    cell: str | None = None
    """The id of the report's cell to mend."""
    verify: RunOptions | None = None
    out: Path | None = None


def matrix_of(packages: Sequence[str]) -> Matrix:
    """Returns a matrix that has only these entries under `packages`."""
    if not packages:
        return Matrix("the packages")
    tree = document.parse(json.dumps({"packages": list(packages)}, ensure_ascii=False), "the packages")
    return reader.from_tree(tree, "the packages", Path.cwd())


def solve(matrix: Matrix, request: Request, progress: Progress) -> Answer:
    """Returns the answer for the matrix's packages, by its site's settings.

    Raises ValidatorError if an index does not answer, since that says nothing about the packages.
    """
    try:
        return _solve(matrix, request, progress)
    except CellProblem as problem:
        found = describe(problem.cause, Facts(), problem.summary, problem.fix)
        raise HostError(f"{found.summary} [{found.id}]\n  fix: {found.fix}", problem) from None


def _solve(matrix: Matrix, request: Request, progress: Progress) -> Answer:
    packages = dependencies.flatten([package for extras in matrix.extras for package in extras.packages]).packages
    if not (packages or request.source):
        raise UsageError("name a package, as in `validator solve vllm`, or start from a project with --from")
    if request.out and request.out.exists() and (not request.out.is_dir() or any(request.out.iterdir())):
        raise UsageError(f"--out {request.out} is not an empty folder; name a new one, so that nothing is lost")
    sources = site_settings.prepare(matrix.site)
    today, ran = _today(request, sources, progress) if request.source else (Today(()), None)
    hosts = ran[0] if ran and not request.hosts.describes_a_host else request.hosts.hosts(progress, matrix)
    if not all(host.gpus for host in hosts):
        raise UsageError("solve needs a GPU to solve for; describe each host, as in: --gpu A100 --driver 535")
    sources = extra_indexes.with_logins(sources, [*packages, *today.packages])
    question, notes = _question(packages, today, request, Resolver(sources, hosts[0].arch))
    solver, places, start = Solver(question, sources, progress), places_of(hosts), Choices()
    answer = solver.answer(places, start)
    if ran and (suspect := _unseen_culprit(ran[1], answer)):
        notes.append(f"the files of {' '.join(suspect)} do not show what the run found, so that release is passed over")
        start = start.without(suspect[0], [suspect[1]])
        answer = solver.answer(places, start)
    if request.verify:
        given = replace(matrix, extras=(Extras(packages=(*packages, *today.packages)),))
        answer = _verified(answer, solver, places, start, given, request, progress)
    answer.notes += notes
    if request.source:
        answer.solutions = [repairs.with_diff(solution, today) for solution in answer.solutions]
    for number, solution in enumerate(answer.solutions if request.out else ()):
        folder = Path(str(request.out), f"stack-{number + 1}" if answer.solutions[1:] else "")
        _write(folder, solution, solver.chosen[number], solver, matrix, request.hosts)
        answer.notes.append(f"wrote requirements.txt, matrix.yaml and a Dockerfile to {folder}")
    return answer


def newest_for(
    project: "Project",
    python: str | None,
    limits: Sequence[Package],
    hosts: Sequence[Host],
    site: Site,
    progress: Progress,
) -> Answer:
    """Returns the newest stack for a project within some constraints. Its pins of GPU packages give way."""
    today = repairs.of_project(project)
    sources = extra_indexes.with_logins(site_settings.prepare(site), today.packages)
    others = {name: version for name, version in today.versions.items() if not cuda_needs.decides_stack(name)}
    user = user_packages.sort([*today.packages, *limits], sources)
    user.torch_build = None
    named = sorted(project.names, key=lambda name: (not cuda_needs.decides_stack(name), name == "torch", name))
    return Solver(Question(user, named, python, others), sources, progress).answer(places_of(hosts), Choices())


def as_installed(target: str, entry: Package, python: str | None, arch: str, site: Site, progress: Progress) -> Subject:
    """Returns the subject that an installer would make of a requirement or a dependency file, whatever the host."""
    needs, task = dependencies.flatten([entry]), Task(target, progress)
    if not needs.packages:
        raise UsageError(f"{target} names no package")
    sources = extra_indexes.with_logins(site_settings.prepare(site), needs.packages)
    user, resolver = user_packages.sort(needs.packages, sources), Resolver(sources, arch)
    named = list(dict.fromkeys(pin_overrides.name_of(p) for p in user.requirements if p.kind == "requirement"))
    said = {statement.about: statement.value for statement in needs.statements}
    python = _python(python) or versions.trim(said.get("python", ""), 2)
    question = Question(user, named, python, pythons=said.get("pythons", ""))
    locking = Locking(question, resolver, task, RECENT_GLIBC)
    task.stage("resolving")
    locking.require_packages()
    try:
        lock = locking.lock(Choices(build=user.torch_build))
    except Unavailable as conflict:
        raise CombinationFault("dependency-conflict", f"{target} cannot be installed: {conflict.summary}") from None
    # A compiled requirements file lists all that is installed, and the user has not asked for each of those.
    subject = LockReader(resolver, progress).subject(target, lock.pins, ())
    notes = (*subject.notes, f"it was resolved for Python {lock.python}, to {counted(len(lock.pins), 'package')}")
    subject = replace(subject, unknowns=(*subject.unknowns, *question.unknowns), notes=notes)
    if subject.has_gpu_code or subject.unknowns or lock.pin("torch"):
        return subject
    return replace(subject, unknowns=("none of its packages has GPU code",), is_bystander=True)


def _python(text: str | None) -> str | None:
    with spellings.given_as("--python"):
        python = versions.trim(spellings.value("python", text), 2) if text else None
    if text and python not in PYTHONS:
        raise UsageError(f"--python {text}: name one Python from 3.8 on, such as 3.12")
    return python


def places_of(hosts: Sequence[Host]) -> Places:
    return {
        f"{host.id}, {gpu.name}" if gpu and host.gpus[1:] else host.id: Facts.of(host, gpu)
        for host in hosts
        for gpu in models(host)
    }


def _question(
    packages: Sequence[Package], today: Today, request: Request, resolver: Resolver
) -> tuple[Question, list[str]]:
    """Returns the question, and a note on the installed packages that had to be left out of it."""
    python = _python(request.python) or today.python
    user = user_packages.sort([*packages, *today.packages], resolver.sources)
    asked = [package for package in user.requirements if package.kind == "requirement"]
    own = [p for p in asked if today.is_installed and p in today.packages and not resolver.files_of(p.text, user)]
    user.requirements = [package for package in user.requirements if package not in own]
    named = [pin_overrides.name_of(package) for package in asked if package not in own]
    builds = [version.partition("+")[2] for name, version in today.versions.items() if name == "torch"]
    user.torch_build = user.torch_build or next(filter(None, builds), None)
    kept = {name: version for name, version in today.versions.items() if name not in [p.text for p in own]}
    question = Question(user, list(dict.fromkeys(named)), python, kept, today.cuda, bool(request.source), today.pythons)
    return question, [f"left out, since no index has them: {some([p.text for p in own], 8)}"] if own else []


def _today(
    request: Request, sources: Sources, progress: Progress
) -> tuple[Today, tuple[list[Host], CellResult] | None]:
    """Returns what the user has today. For a report, it also returns its hosts and the cell that is to be mended."""
    from validator.projects import discovery, readings

    path = Path(str(request.source))
    if audit.is_report(path):
        report = files.load(path)
        cell = _failed_cell(report, request.cell, path, progress)
        hosts = [host for host in report.hosts if any((one.host, one.id) == (host.id, cell.id) for one in report.cells)]
        locks = LockReader(Resolver(sources, hosts[0].arch if hosts else "x86_64"), progress)
        top_level = locks.subject(cell.id, cell.resolved.lock, (), only=()).installation.top_level
        today = repairs.of_cell(cell, sorted(top_level))
        if not today.packages:
            raise UsageError(f"{path} does not say which packages {cell.id} has; start from the project's files")
        return today, (hosts, cell)
    if request.cell:
        raise UsageError("--cell names a cell of the report after --from")
    if audit.is_environment(path):
        if installed := repairs.of_environment(audit.sandbox(str(path), Task(str(path), progress))):
            return installed, None
        raise UsageError(f"--from {path}: no Python package is installed there")
    today = repairs.of_project(discovery.read(path, readings.Choices(request.hosts.arch or "x86_64")))
    if not today.packages:
        raise UsageError(f"--from {path}: its files name no package")
    return today, None


def _failed_cell(report: Report, wanted: str | None, path: Path, progress: Progress) -> CellResult:
    cells = [cell for cell in report.cells if cell.id == wanted or (not wanted and cell.verdict in ("fail", "limited"))]
    if not cells:
        raise UsageError(f"{path} has no cell {wanted}" if wanted else f"{path} has no cell that failed")
    worst = min(cells, key=lambda cell: standing(cell.verdict))
    if others := sorted({cell.id for cell in cells if cell.verdict == worst.verdict} - {worst.id}):
        progress.say(f"Mending {worst.id}. To mend another, name it with --cell: {some(others, 8)}")
    return worst


def _unseen_culprit(cell: CellResult, answer: Answer) -> tuple[str, str] | None:
    """Returns the release that failed in a run, if the answer would leave everything as it is."""
    if cell.verdict != "fail" or len(answer.solutions) != 1 or answer.solutions[0].changes:
        return None
    pins = answer.solutions[0].pins
    return next(((cause.package, pins[cause.package]) for cause in cell.causes if cause.package in pins), None)


def _verified(
    answer: Answer, solver: Solver, places: Places, start: Choices, matrix: Matrix, request: Request, progress: Progress
) -> Answer:
    """Runs the answer on this host, and goes on to the next for as long as a package fails there."""
    from validator.commands import run

    assert request.verify
    failures: list[str] = []
    while len(answer.solutions) == 1:
        solution = answer.solutions[0]
        own = _as_matrix(solution, solver.chosen[0], matrix)
        report = run.run(own, expand.expand(own), run.Request(), request.verify, progress).report
        cell = min(report.cells, key=lambda cell: standing(cell.verdict))
        solution.verified = cell.verdict
        solution.causes += [cause for cause in cell.causes if cause.id not in [one.id for one in solution.causes]]
        if cell.was_measured_on_gpu and places == places_of([this_host(Silence())]):
            solution.verdict, solution.predicted = cell.verdict or "error", False
        blamed = (
            cause.package or "torch" for cause in cell.causes if cause.blame in ("combination", "image", "unknown")
        )
        culprit = next((name for name in blamed if name in solution.pins), None)
        if cell.verdict != "fail" or not culprit or len(failures) + 1 == MOST_RUNS:
            break
        failures.append(f"{culprit} {solution.pins[culprit]} was run here, and failed: {cell.causes[0].summary}")
        start = start.without(culprit, [solution.pins[culprit]])
        try:
            answer = solver.answer(places, start)
        except UsageError:  # The requirements allow no other release.
            break
    answer.notes += failures
    return answer


def _as_cell(solution: Solution, judged: Judged) -> tuple[dict[str, str], list[str]]:
    """Returns the axes and the requirements of the cell that tests a solution.

    A cuDNN that was added becomes an axis, because a run then puts it on the loader's path.
    """
    cudnn = cudnn_pin([pin for pin in judged.lock.pins if pin.name in solution.added])
    values = {"cuda": solution.cuda, "cudnn": cudnn and cudnn.version, "torch": solution.torch}
    values |= {"python": solution.python, "os": judged.stack.os, "flavor": judged.stack.flavor}
    requirements = [text for text in solution.install if not (cudnn and text.startswith(cudnn.name))]
    return {axis: value for axis, value in values.items() if value}, requirements


def _as_matrix(solution: Solution, judged: Judged, site: Matrix) -> Matrix:
    """Returns a matrix whose one cell is the solution. `site` has the settings, and the packages as they were given."""
    given = [p for p in site.extras[0].packages if not p.is_requirement or pin_overrides.name_of(p) in solution.pins]
    values, requirements = _as_cell(solution, judged)
    asked = [Package("requirement", text, "the answer", in_matrix=True) for text in requirements]
    rest = [Package("locked", f"{name}=={version}", "the answer") for name, version in solution.pins.items()]
    extras = Extras(packages=(*asked, *given, *rest), system_packages=judged.stack.system.packages)
    axes = {axis: (value,) for axis, value in values.items()}
    return Matrix("the answer", site.folder, axes, suite="quick", site=site.site, extras=(extras,))


def _write(folder: Path, solution: Solution, judged: Judged, solver: Solver, matrix: Matrix, hosts: HostChoice) -> None:
    """Writes the lock, a matrix that tests it, and all that its image is built from."""
    from validator.commands import build
    from validator.running.cell_inputs import public_settings

    lock, (values, requirements) = judged.lock, _as_cell(solution, judged)
    resolved = Resolved(
        image=solution.image,
        torch=solution.torch,
        python=solution.python,
        lock=list(lock.pins),
        compiler=judged.stack.system.compiler,
        system_packages=list(judged.stack.system.packages),
    )
    folders = [f"/opt/venv/lib/python{lock.python}/site-packages/{one}" for one in solution.library_path]
    env = {"LD_LIBRARY_PATH": ":".join([*folders, _IMAGES_LIBRARY_PATH])} if folders else {}
    cell = CellResult(id=" ".join(solution.install[:3]), requested=values, resolved=resolved)
    context = build.context(cell, solver.sources, str(next(iter(judged.cases.values())).place.arch), env, Task())
    pins = [*solution.options, *(pin.name + solver.exactly(pin) for pin in lock.pins)]
    listed = {Requirement(text).name for text in solution.install}
    others = [name for name in solver.question.named if name in solution.pins and name not in listed]
    keys = {
        **values,
        "packages": [*solution.options, *requirements, *others, "-c requirements.txt"],
        "system_packages": list(judged.stack.system.packages),
        "targets": [
            {key: value for key, value in asdict(target).items() if value}
            for target in hosts.targets()
            if target.name in solution.hosts
        ],
        **public_settings(matrix),
    }
    own = {
        "requirements.txt": "".join(f"{line}\n" for line in pins),
        "matrix.yaml": "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items() if value),
    }
    build.export({**context, **{name: text.encode() for name, text in own.items()}}, folder)
