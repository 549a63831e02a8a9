"""Takes the cells, digests and pins of an earlier report for `--locked`, and checks that they still suffice.

A package that the matrix has gained or changed since the report would otherwise go untested. And the store would go on
serving a wheel that was replaced, so a run would vouch for bytes that nobody can get any more.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from validator.causes import named
from validator.libraries import companions
from validator.matrix import expand, spellings
from validator.matrix.model import Cell, Expectation, Matrix, Package, Site, Target, in_brackets
from validator.model import CellResult, Host, KeptPins, Pin, Report, Resolved
from validator.probe.registry import SUITES
from validator.projects import files, needs
from validator.resolving import extra_indexes, hashes, pin_overrides, user_files, user_locks, user_packages
from validator.resolving.locks import Platform, in_parallel, local_path
from validator.resolving.resolver import BuiltCell, Request, Resolver
from validator.resolving.stacks import Locks, Stack, SystemNeeds
from validator.resolving.torch_builds import TorchBuild
from validator.resolving.wheel_files import WheelFiles
from validator.sources import private_urls
from validator.sources.indexes import Wheel, wheel_at
from validator.util import caches, redact, versions
from validator.util.errors import CellProblem, CombinationFault, DoesNotExist, UsageError
from validator.util.tasks import Task
from validator.util.wording import listed


def cell_of(record: CellResult) -> Cell:
    return Cell.of(record.axes, record.included)


def site_of(report: Report) -> Site:
    return Site(**{key: value for key, value in report.settings.items() if key in Site.__dataclass_fields__})


def has_pins(record: CellResult) -> bool:
    """Tells whether the record says all that is needed to repeat it, or says that the cell does not exist."""
    return bool(record.checks) or (record.verdict == "skip" and bool(record.causes))


def _records(report: Report) -> list[tuple[str | None, CellResult]]:
    """Returns the report's records and its kept pins, each with its host's CPU architecture."""
    parts: list[Report | KeptPins] = [report, report.kept_pins] if report.kept_pins else [report]
    records: list[tuple[str | None, CellResult]] = []
    for part in parts:
        archs = {host.id: host.arch for host in part.hosts}
        records += [(archs.get(cell.host or ""), cell) for cell in part.cells]
    return records


def pins_to_keep(lock: Report, hosts: Sequence[Host], results: Sequence[CellResult]) -> KeptPins | None:
    """Returns the pins that a report with these results must carry on, so that replacing the `lock` loses none."""
    archs = {host.id: host.arch for host in hosts}
    repeated = {(archs.get(result.host or ""), result.id) for result in results if has_pins(result)}
    kept = [(arch, cell) for arch, cell in _records(lock) if has_pins(cell) and (arch, cell.id) not in repeated]
    owners = {str(cell.host): Host(id=str(cell.host), arch=str(arch)) for arch, cell in kept}
    return KeptPins(hosts=list(owners.values()), cells=[cell for _, cell in kept]) if kept else None


def locked_matrix(report: Report, matrix: Matrix | None) -> tuple[Matrix, list[Cell]]:
    """Returns a matrix with the report's suite and requirements, and the report's cells.

    A matrix file adds what a report does not hold, such as logins and checks. It can ask for more than the report did,
    but never for less.
    """
    records = [record for _, record in _records(report) if record.verdict]
    if not any(record.was_tried for record in records):
        raise UsageError("--locked needs the report of a run, and this one has no measured cell")
    cells = {record.id: cell_of(record) for record in records}
    ignored = () if matrix else [pattern for record in records for pattern in record.ignore]
    if matrix:
        cells |= {cell.id: cell for cell in _added_since(report, matrix, list(cells.values()))}
    else:
        expect = [expectation_of(record) for record in records if record.expectation]
        expect.sort(key=lambda expectation: -len(expectation.selector))
        targets = tuple(Target(t.name, t.driver, t.gpu, t.arch) for t in report.targets)
        matrix = Matrix("the report", site=site_of(report), expect=tuple(expect), targets=targets)
    for record in records:
        if lost := record.own_checks - {check.name for check in matrix.extras_for(cell_of(record)).checks}:
            raise UsageError(f"the report has your own check {min(lost)!r}; also name the matrix file that defines it")
    suites = [suite for suite in (matrix.suite, *(record.suite for record in records)) if suite in SUITES]
    require = dict.fromkeys([*(feature for record in records for feature in record.required), *matrix.require])
    ignore = dict.fromkeys([*ignored, *matrix.ignore])
    suite = max(suites, key=SUITES.index, default=None)
    widest = max(records, key=lambda record: record.sweep)
    matrix = replace(
        matrix,
        sweep=max(widest.sweep, matrix.sweep_cases),
        seed=widest.seed if widest.sweep else matrix.seed,
        speed=matrix.speed or any(record.speed for record in records),
    )
    return replace(matrix, suite=suite, require=tuple(require), ignore=tuple(ignore)), [*cells.values()]


def expectation_of(record: CellResult) -> Expectation:
    return Expectation(record.axes, **(record.expectation or {}))


def _added_since(report: Report, matrix: Matrix, locked: Sequence[Cell]) -> list[Cell]:
    """Returns the matrix's cells that the report lacks. They have no pins, and must not be left out in silence."""
    if not (report.scopes and (matrix.axes or matrix.include)):
        return []
    # A lock is meant to hold a range still, so a range stands for the values that the report has.
    axes = {}
    for axis, values in matrix.axes.items():
        if any(map(spellings.is_range, values)):
            locked_values = [cell.axes[axis] for cell in locked if axis in cell.axes]
            axes[axis] = tuple(dict.fromkeys(locked_values))
    known = {*(cell.id for cell in locked), *(name for scope in report.scopes for name in scope.left_out)}
    everything = expand.expand(replace(matrix, axes={**matrix.axes, **axes}))
    return [cell for cell in everything if cell.id not in known]


def pins_by_cell(report: Report, arch: str, has_images: bool) -> dict[str, CellResult]:
    """Returns the report's records for this CPU architecture and this kind of backend, by cell id.

    A record that has its pins wins over one that does not.
    """
    here = [record for record_arch, record in _records(report) if record_arch == arch]
    if not here:
        raise UsageError(f"--locked: the report has no run on {arch}, and its wheels fit no other CPU")
    alike = [record for record in here if (record.backend != "local") == has_images]
    if not alike:
        raise UsageError(f"--locked: the report is from another backend; pass --backend {here[0].backend}")
    return {record.id: record for record in sorted(alike, key=has_pins)}


def pinned_cell(request: Request, record: CellResult, resolver: Resolver) -> BuiltCell | None:
    """Returns the cell as the record pins it, or None for an image. Raises what ended the cell then, if anything."""
    cell, resolved = request.cell, record.resolved
    if record.verdict == "skip" and record.causes:
        raise DoesNotExist(named(record.causes[0].id).id, record.causes[0].summary, record.causes[0].fix)
    if missed := next((cause for cause in record.causes if cause.id == "axis-not-in-image"), None):
        raise CombinationFault("axis-not-in-image", missed.summary, missed.fix)  # The same image still lacks it.
    if (cell.image or cell.dockerfile) and resolved.image_pinned:
        return None
    if not (record.checks and resolved.kernel_lock and resolved.python):
        raise CellProblem(
            "not-locked", "the report given to --locked has no pins for this cell, which did not run then"
        )
    check_local_wheels(record)
    fill_tokens(record)
    public, _, build = (resolved.torch or "").partition("+")
    python = versions.trim(resolved.python, 2)
    if cell.cudnn == "image":
        cudnn = "image"
    elif any(pin.name.startswith("nvidia-cudnn") for pin in resolved.lock):
        cudnn = str(resolved.cudnn)
    else:
        cudnn = "bundled"
    stack = Stack(
        cuda=str(cell.cuda or resolved.cuda),
        torch=TorchBuild(Version(public), build, (python,)) if public else None,
        pythons=(python,),
        cudnn=cudnn,
        python=cell.python,
        os=cell.os or "",
        flavor=cell.flavor or "runtime",
        system=SystemNeeds(resolved.compiler, tuple(resolved.system_packages)),
        base_image=resolved.image_pinned,
    )
    platform = replace(resolver.platform(stack, request), python=resolved.python)
    locks = Locks(resolved.lock, resolved.kernel_lock, resolved.cudnn_pinned)
    return BuiltCell(request, stack, locks=locks, platform=platform)


def check_local_wheels(record: CellResult) -> None:
    for pin in (*record.resolved.lock, *record.resolved.kernel_lock):
        path = local_path(pin)
        if path and not (path.is_file() and user_files.digest(path) == pin.sha256):
            raise CellProblem(
                "wheel-not-found", f"{path} is gone or has changed since the report", "put that wheel back"
            )


def fill_tokens(record: CellResult) -> None:
    """Takes the tokens that the wheels' addresses refer to from the environment, unless the matrix has given them."""
    for pin in (*record.resolved.lock, *record.resolved.kernel_lock):
        if redact.VARIABLE.search(pin.url):
            private_urls.filled(f"the report's address for {pin.name}", pin.url)


def check_unchanged(cell: BuiltCell, resolver: Resolver, task: Task) -> list[str]:
    """Raises CellProblem for a wheel that has been replaced. Returns a note if a wheel's source did not answer."""
    torch, indexes = cell.stack.torch, [resolver.sources.index]
    if torch:
        indexes.append(resolver.indexes.torch_index(torch.build, "nightly" if torch.version.is_devrelease else ""))

    def problem_with(pin: Pin) -> CellProblem | None:
        for index in filter(None, indexes):
            with suppress(CellProblem):
                if resolver.indexes.lists_hash(index, pin.name, str(pin.sha256)):
                    return None
        try:
            same = _is_the_same(pin, resolver, task)
        except CellProblem as problem:
            if problem.cause != "download-corrupt":
                return problem
            same = False
        if same:
            return None
        fix = "put the earlier wheel back, or run without --locked to test the new one"
        raise CellProblem("wheel-not-found", f"{pin.url} has been replaced by another wheel since the report", fix)

    remote = [pin for pin in (cell.locks.pins if cell.locks else ()) if pin.sha256 and not local_path(pin)]
    problems = [problem for problem in in_parallel(problem_with, remote) if problem]
    return [f"not every locked wheel could be compared with its source: {problems[0].summary}"] if problems else []


def _is_the_same(pin: Pin, resolver: Resolver, task: Task) -> bool:
    files, wheel = resolver.locker.files, wheel_at(pin.url)
    if not wheel:
        return True
    if pin.size and files.size(wheel) not in (None, pin.size):
        return False
    return files.sha256(wheel, task) == pin.sha256


_LIMITS = ("constraint", "locked", "override")


def check_coverage(cell: BuiltCell, resolved: Resolved, resolver: Resolver, task: Task) -> None:
    """Raises CellProblem if the pins do not give all that is asked for, and names the first thing that they lack."""
    request, platform, wheel_files = cell.request, cell.platform, resolver.locker.files
    assert platform
    packages = [*map(extra_indexes.without_logins, request.packages)]
    with_extras = [f"{needs.name_of(p)}{in_brackets(p.extras)}" for p in packages if p.kind == "wheel" and p.extras]
    packages += [Package("requirement", text, "the matrix") for text in (*request.test_tools, *with_extras)]
    named = [
        p for p in packages if (p.is_requirement or p.kind in _LIMITS) and platform.meets(Requirement(p.text).marker)
    ]
    system_packages = request.matrix.extras_for(request.cell).system_packages
    lacking = [name for name in system_packages if name not in resolved.system_packages]
    wheels = cell.stack.local_wheels([p.text for p in packages if p.kind == "wheel"], platform)
    local = {user_files.digest(wheel): str(wheel) for wheel in wheels}
    lacking += [local[digest] for digest in local if all(pin.sha256 != digest for pin in resolved.lock)]
    lacking += [p.text for p in packages if p.kind == "project" and not _was_built(p, resolved)]
    lacking += _unmet_requirements(named, resolved, cell.stack, platform, wheel_files)
    lacking += _from_the_wrong_index(packages, resolved.lock, platform, resolver)
    if lacking:
        raise CellProblem("not-locked", f"the matrix asks for {lacking[0]}, which the report's pins do not give")
    published = [pin for pin in resolved.lock if not (_is_a_build(pin) or pin.sha256 in local)]
    hashes.check_lock(published, named, platform, wheel_files, task)


def _unmet_requirements(
    packages: Sequence[Package], resolved: Resolved, stack: Stack, platform: Platform, wheels: WheelFiles
) -> Iterator[str]:
    pins = {pin.name: pin for pin in resolved.lock}
    of_the_stack = [pin for pin in resolved.lock if pin_overrides.is_of_the_stack(pin.name)]
    kept = pin_overrides.adapt(packages, of_the_stack, versions.parts(stack.cuda)[0] if stack.torch else None).kept
    overridden = {pin_overrides.name_of(package) for package in kept if package.kind == "override"}

    @cache
    def needed_by(*roots: str) -> set[str]:
        return user_locks.needed_by_roots(roots, resolved.lock, platform, wheels)

    for package in kept:
        name, wanted = pin_overrides.name_of(package), Requirement(package.text)
        pin, is_installed = pins.get(name), package.is_requirement
        if name in overridden and package.kind != "override":
            fits = bool(pin) or not is_installed
        elif wanted.url and is_installed:
            wheel = wheel_at(wanted.url)
            fits = _is_at(pin, wheel) if wheel else _was_built(package, resolved)
        elif not pin:
            fits = not is_installed
        else:
            fits = wanted.specifier.contains(pin.version, prereleases=True)
            # A lock's versions of what torch needs may have given way, and so may a companion.
            fits = fits or (package.kind in ("locked", "indirect") and name in needed_by("torch"))
            fits = fits or (not package.axis and _is_for_another_torch(wanted, pin))
        if fits and wanted.extras and is_installed and not package.no_deps:
            fits = all(other in pins or pin_overrides.is_of_the_stack(other) for other in needed_by(package.text))
        if not fits:
            yield package.text


def _is_for_another_torch(wanted: Requirement, pin: Pin) -> bool:
    """Tells whether the pin is a companion of torch, and no release that goes with the same torch is wanted."""
    if pin.name not in companions.NAMES:
        return False
    has_one_release = companions.torch_of(pin.name, versions.parts(pin.version))
    series = [f"{versions.trim(pin.version, 2)}.{patch}" for patch in range(10)]
    return bool(has_one_release) or not any(wanted.specifier.filter(series))


def _from_the_wrong_index(
    packages: Sequence[Package], pins: Sequence[Pin], platform: Platform, resolver: Resolver
) -> Iterator[str]:
    """Finds the pins from the main index that would now come from one of the project's."""
    indexes, main = resolver.indexes, resolver.sources.index
    places = user_packages.places_of(packages, resolver.sources).indexes
    if not (main and places.places):
        return
    with suppress(CellProblem):  # A locked run goes on with the stored wheels where an index does not answer.
        public = user_locks.needed_by_roots(["torch", "numpy", "setuptools"], pins, platform, resolver.locker.files)
        places = replace(places, public=tuple(public))
        for pin in pins:
            now = places.places_for(pin.name, [main], partial(indexes.has, project=pin.name))
            offered = [wheel for place in now for wheel in indexes.offered(place, pin.name)]
            is_there = any(wheel.url == pin.url or wheel.sha256 == pin.sha256 for wheel in offered)
            if now and not is_there and any(wheel.url == pin.url for wheel in indexes.page(main, pin.name)):
                yield f"{pin.name} from {listed(now)}"


def _is_at(pin: Pin | None, wheel: Wheel) -> bool:
    return bool(pin and pin.url == wheel.url and wheel.sha256 in (None, pin.sha256))


def _was_built(package: Package, resolved: Resolved) -> bool:
    if resolved.built_from is not None:
        return user_packages.origin_of(package) in resolved.built_from
    # Release 0.1 did not record what a wheel was built from, so only its name can be compared. It dropped extras.
    path = Path(package.text)
    settings = [path / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    text = " ".join(files.text_of(file) for file in settings if file.is_file()) if path.is_dir() else package.text
    words = {canonicalize_name(word) for word in re.findall(r"\w[\w.-]*", re.sub(r"-\d.*|\.git\b", " ", text))}
    return not package.extras and any(pin.name in words and _is_a_build(pin) for pin in resolved.lock)


def _is_a_build(pin: Pin) -> bool:
    path = local_path(pin)
    return bool(path and path.parent.parent.name == caches.folder("built").name)
