"""Makes a measured cell into a self-contained image, probes that image, and only then names and pushes it."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

from validator.backends import pythons
from validator.backends.docker import builds, transfers
from validator.backends.docker.backend import DockerBackend
from validator.backends.docker.engine import ENGINE_ERRORS, engine_faults
from validator.backends.launch import Files
from validator.catalog import wheels
from validator.commands import run
from validator.matrix import variables
from validator.matrix.document import suggest
from validator.matrix.image_names import Reference
from validator.matrix.model import Cell, Extras, Matrix, UserCheck
from validator.model import CellResult, Pin, Report, standing
from validator.reports import axes, changes, files, output_folder, ranking
from validator.resolving import pin_overrides
from validator.resolving.locks import filename, local_path
from validator.resolving.stacks import SystemNeeds, added_cudnn_folders, cudnn_pin
from validator.resolving.wheel_files import WheelFiles
from validator.running import locked
from validator.running.options import RunOptions
from validator.sources import private_urls
from validator.sources.site_settings import Sources
from validator.util import credentials, redact, versions
from validator.util.errors import UsageError
from validator.util.tasks import Progress, Task
from validator.util.wording import listed


@dataclass(frozen=True)
class Additions:
    """What a cell's image gets besides its packages."""

    env: dict[str, str]
    """The variables that go into the image."""
    left_out: list[str]
    """The names of the secret ones."""
    checks: tuple[UserCheck, ...]
    """Only these get the secrets."""


def additions_of(cell: CellResult, matrix: Matrix, to_test: bool) -> Additions:
    """Returns the variables and the checks that the cell's image gets.

    Raises UsageError if the image is `to_test`, and could not be tested as the cell was.
    """
    if to_test and not (cell.resolved.torch or cell.packages):
        raise UsageError(
            f"{cell.id} has neither torch nor a GPU package, so its image would have no GPU code to test; "
            "write its Dockerfile with --export, and add your program to that"
        )
    extras = matrix.extras_for(locked.cell_of(cell))
    checks = extras.checks if to_test else ()
    if to_test and (lost := sorted(cell.own_checks - {check.name for check in checks})):
        raise UsageError(
            f"{cell.id} passed your own check {lost[0]!r}, which the image must pass too; "
            "name the matrix file that defines it with --matrix"
        )
    written = {name: _written(name, text, extras.env.get(name)) for name, text in cell.resolved.env.items()}
    # A secret that no check will get need not be set. Earlier releases saved some with asterisks.
    unneeded = [name for name, text in written.items() if "***" in text or (not checks and _names_a_secret(name, text))]
    filled = variables.fill({name: text for name, text in written.items() if name not in unneeded}, f"{cell.id}: env")
    secrets = tuple((name, filled.values[name]) for name in filled.secret)
    imports = [UserCheck(f"import {module}", "import", module, ".") for module in cell.resolved.imports]
    return Additions(
        {name: value for name, value in filled.values.items() if name.isidentifier() and name not in filled.secret},
        sorted([*unneeded, *filled.secret]),
        tuple(replace(check, env=secrets) for check in (*imports, *checks)),
    )


def _written(name: str, recorded: str, in_matrix: str | None) -> str:
    """Returns a variable's value as it was written.

    A report has only a stand-in for a value that it took for a secret, so the matrix must give that one.
    """
    return in_matrix if in_matrix is not None and (recorded == f"${{{name}}}" or "***" in recorded) else recorded


def _names_a_secret(name: str, text: str) -> bool:
    sources = redact.VARIABLE.findall(text)
    return bool(sources) and any(map(credentials.names_a_secret, (name, *sources)))


STAGE_LABEL = "validator.stage=packages"


def replaced_cudnn(cell: CellResult) -> str | None:
    """Returns the cuDNN that torch or the packages ask for, if the cell has another."""
    pinned = cell.resolved.cudnn_pinned
    return pinned if pinned and (pinned != cell.resolved.cudnn or cell.requested.get("cudnn") == "image") else None


def has_digest(cell: CellResult) -> bool:
    return bool(Reference.parse(cell.resolved.image_pinned or "").digest)


def context(cell: CellResult, sources: Sources, arch: str, env: Mapping[str, str], task: Task) -> Files:
    """Returns the files of the image's build context.

    `env` goes into the image, so it must hold no secret.
    """
    resolved = cell.resolved
    system = SystemNeeds(resolved.compiler, tuple(resolved.system_packages))
    python = cell.requested.get("python") or versions.trim(resolved.python or "", 2)
    arguments = pythons.script_variables(sources, python, system)
    stack = {"torch": resolved.torch, **resolved.versions, "cuDNN": axes.got(cell, "cudnn"), "Python": resolved.python}
    site = f"/opt/venv/lib/python{versions.trim(resolved.python or '', 2)}/site-packages"
    dockerfile = builds.render(
        "release.Dockerfile.jinja",
        cell=cell.id,
        stack=[f"{name} {version}" for name, version in stack.items() if version],
        base=resolved.image_pinned if has_digest(cell) else resolved.image,
        arguments={name: value for name, value in arguments.items() if value},
        stage_label=STAGE_LABEL,
        has_certificates=bool(sources.ca_bundle),
        env=env,
        library_path=":".join(f"{site}/{folder}" for folder in added_cudnn_folders(resolved)),
        has_overrides=bool(replaced_cudnn(cell)),
        user=resolved.image_user,
    )
    files = WheelFiles(sources)
    return {
        "Dockerfile": dockerfile,
        "lock/requirements.txt": "".join(map(_requirement, resolved.lock)).encode(),
        "lock/constraints.txt": _lines(_constraints(cell)),
        "lock/overrides.txt": _lines(_overrides(cell)),
        **{f"lock/{_wheel_name(pin)}": files.on_disk(pin, task) for pin in resolved.lock if _is_brought_along(pin)},
        **pythons.script_files(sources, pythons.uv_binary(sources, arch)),
    }


def _constraints(cell: CellResult) -> Iterator[str]:
    """Yields the constraints that hold torch, its libraries and the other GPU packages at their versions."""
    on_gpu = {canonicalize_name(package.name) for package in cell.packages}
    for pin in cell.resolved.lock:
        if pin_overrides.follows_torch(pin.name) or pin.name in on_gpu:
            yield f"{pin.name}=={pin.version}"


def _overrides(cell: CellResult) -> Iterator[str]:
    """Yields the override that keeps the packages from asking for their own cuDNN, where the cell has another."""
    if not replaced_cudnn(cell):
        return
    if pin := cudnn_pin(cell.resolved.lock):
        yield f"{pin.name}=={pin.version}"
    else:
        build = (cell.resolved.torch or "").partition("+")[2]
        cuda = versions.cuda_of(build) if build else cell.resolved.cuda or cell.axes["cuda"]
        yield f'{wheels.cudnn_package(cuda)} ; sys_platform == "never"'


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{builds.one_line(line)}\n" for line in lines).encode()


def _is_brought_along(pin: Pin) -> bool:
    """Tells whether the wheel is copied into the build context.

    uv writes a wheel's URL into the image, so one whose URL has a token goes in as a file.
    """
    return bool(local_path(pin)) or private_urls.is_private(pin.url)


def _wheel_name(pin: Pin) -> str:
    return Path(filename(pin.url)).name


def _requirement(pin: Pin) -> str:
    place = f"file:///lock/{quote(_wheel_name(pin))}" if _is_brought_along(pin) else pin.url
    checked = f" \\\n    --hash=sha256:{pin.sha256}" if pin.sha256 else ""
    name, version, place = map(builds.one_line, (pin.name, pin.version, place))
    return f"# {name} {version}\n{name} @ {place}{checked}\n"


def export(files: Files, folder: Path) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"--export {folder}: the folder is not empty; name a new one, so that nothing is lost")
        for name, content in files.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, target)
            else:
                target.write_bytes(content)
            target.chmod(0o755 if name == "tools/uv" else 0o644)
    except OSError as error:
        raise UsageError(f"--export {folder}: cannot write there: {error.strerror}") from None


_BUILDABLE = ("unverified", "limited", "pass")
_SAME = ("torch", "cudnn", "nvrtc")


@dataclass(frozen=True)
class Release:
    report: Report
    """The report of the image as built."""
    differences: list[str]
    """How the image differs from the cell. With any difference, it was neither named nor pushed."""
    digest: str | None = None


def pick(
    report: Report,
    cell_id: str | None,
    prefer: str = "newest",
    require: Sequence[str] = (),
    allow_incomplete: bool = False,
) -> CellResult:
    """Returns the cell that is named, or else the recommended one. Raises an error if it should not be built."""
    if cell_id:
        records = [record for record in report.cells if record.id == cell_id]
        if not records:
            raise UsageError(f"the report has no cell {cell_id}; {suggest(cell_id, [c.id for c in report.cells][:50])}")
        cell = min(records, key=lambda record: standing(record.verdict))
        for feature in require:
            if any(record.features.get(feature) != "pass" for record in records):
                raise ranking.NothingWorks(f"{feature} is required, and did not pass in {cell_id}")
    else:
        cell = ranking.best([report], prefer, require, allow_incomplete)
    if cell.predicted or cell.verdict not in _BUILDABLE:
        raise UsageError(
            f"{cell.id} was not measured to work, so it will not be built; `validator recommend` picks one"
        )
    if cell.id in report.regressed:
        raise ranking.NothingWorks(
            f"{cell.id} regressed from the baseline; mend that, or renew the baseline and run again"
        )
    if not allow_incomplete:
        ranking.refuse_incomplete([report])
    if "dockerfile" in cell.requested:
        raise UsageError(
            f"{cell.id} was built from your own Dockerfile: ship {cell.resolved.image_pinned}, "
            "or change the lines that `validator recommend` shows and build it yourself"
        )
    if "image" in cell.requested:
        raise UsageError(f"{cell.id} is an image already: ship {cell.resolved.image_pinned}")
    if not cell.resolved.image_pinned:
        raise UsageError(f"{cell.id} ran on the local backend, which tests no base image; run it with --backend docker")
    locked.check_local_wheels(cell)
    return cell


def default_tag(cell: CellResult) -> str:
    return "validated:" + re.sub(r"[^\w.-]", "-", cell.id)[:128]


def warnings(cell: CellResult, added: Additions, exporting: bool) -> Iterator[str]:
    if cell.verdict != "pass":
        yield f"{cell.id} is {cell.verdict}" + "".join(f": {cause.summary}" for cause in cell.causes[:1])
    if added.left_out:
        yield f"the image holds no secret, so set {listed(added.left_out)} when you run it"
    if exporting and not has_digest(cell):
        yield f"{cell.resolved.image} has no digest that a registry is known to hold, so the Dockerfile names its tag"


def release(
    cell: CellResult,
    arch: str,
    matrix: Matrix,
    added: Additions,
    sources: Sources,
    tag: str,
    push: bool,
    options: RunOptions,
    progress: Progress,
) -> Release:
    """Builds the cell's image and probes it. Only if it does as the cell did is it named, and with `push` pushed."""
    progress.expect(1)
    if options.out:
        output_folder.refuse_to_replace(options.out, [files.NAME, "build.log"])
        options.out.mkdir(parents=True, exist_ok=True)
    task = Task(cell.id, progress, log=options.out / "build.log" if options.out else None)
    with closing(DockerBackend(sources, options.access)) as backend, engine_faults():
        engine, host = backend.engine, backend.open().host
        if host.arch != arch:
            raise UsageError(f"{cell.id} was measured on {arch}, and this engine is {host.arch}")
        base = backend.existing(cell.resolved.image_pinned, task)
        draft = f"{engine.repository}:draft-{engine.run_id}"
        raw = f"{draft}-raw"
        task.stage(f"building on {cell.resolved.image}")
        try:
            arguments = {"BASE": base.handle, **pythons.private_variables(sources)}
            builds.build(engine, context(cell, sources, arch, added.env, task), raw, arguments, backend.network, task)
            engine.api.tag(transfers.unmixed(engine, raw, task), *draft.split(":"))
            progress.finished(cell.id, "built")
            report = run.run(
                _matrix_for(cell, matrix, added.checks), [Cell(image=draft)], run.Request(), options, progress
            ).report
            differences = [difference for built in report.cells for difference in _differences(cell, built)]
            if differences:
                return Release(report, differences)
            reference = Reference.parse(tag)
            engine.api.tag(draft, reference.repository, reference.tag)
            for built in report.cells:
                built.id, built.requested["image"], built.resolved.image = Cell(image=tag).id, tag, tag
            for scope in report.scopes:
                scope.cells = [Cell(image=tag).id]
            return Release(report, [], transfers.push(engine, tag, task) if push else None)
        finally:
            with suppress(*ENGINE_ERRORS):
                engine.api.prune_images({"dangling": True, "label": STAGE_LABEL})
            for name in (raw, draft):
                with suppress(*ENGINE_ERRORS):
                    engine.api.remove_image(name)


def _matrix_for(cell: CellResult, matrix: Matrix, checks: tuple[UserCheck, ...]) -> Matrix:
    """Returns a matrix that asks for the same checks as the cell had."""
    return replace(
        matrix,
        suite=cell.suite,
        sweep=cell.sweep,
        seed=cell.seed,
        speed=cell.speed,
        require=tuple(cell.required),
        ignore=tuple(cell.ignore),
        expect=(),
        extras=(Extras(checks=checks),),
    )


def _differences(cell: CellResult, built: CellResult) -> list[str]:
    """Returns the ways in which the built image did not do as its cell did."""
    if built.verdict not in _BUILDABLE:
        return [f"its verdict is {built.verdict}" + "".join(f": {cause.summary}" for cause in built.causes[:1])]
    found = []
    for name in _SAME:
        before, now = getattr(cell.loaded, name), getattr(built.loaded, name)
        if before and now != before:
            found.append(f"it loaded {name} {now}, and the cell {before}")
    if cell.gpu == built.gpu and _libraries(cell) != _libraries(built):
        found.append(f"other libraries were mapped: {', '.join(sorted(_libraries(cell) ^ _libraries(built)))}")
    if cell.gpu == built.gpu:
        found += [text for effect, text in changes.package_differences(cell, built) if effect == "regression"]
    passed = {check.name for check in cell.checks if check.status == "pass"}
    found += [f"{check.name} fails in it" for check in built.checks if check.status == "fail" and check.name in passed]
    return found


def _libraries(cell: CellResult) -> set[str]:
    """Returns the libraries that torch loaded, named alike wherever its environment lies.

    The driver is left out, because it belongs to the host.
    """
    paths = cell.loaded.libraries.get("torch", [])
    return {path.rpartition("-packages/")[2] for path in paths if not Path(path).name.startswith("libcuda.")}
