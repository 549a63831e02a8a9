"""Writes the matrices of `init`, and works out the cell that has a project's stack of today."""

import json
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from validator.catalog import images, wheels
from validator.libraries import companions
from validator.matrix.model import Cell, Package, Target, in_brackets
from validator.projects import needs
from validator.projects.discovery import Project, agree
from validator.projects.needs import Statement
from validator.projects.shell import UNKNOWN
from validator.resolving import pin_overrides
from validator.sources import private_urls
from validator.util import redact, versions
from validator.util.caching import fingerprint


@dataclass(frozen=True)
class Step:
    """One stack in a project's matrix: today's, or one that it could move to."""

    cell: Cell
    reasons: list[str]
    """Where its values come from, or why it is offered."""


def today(project: Project, arch: str) -> Step:
    """Returns the stack that the project has today, with the source of each value."""
    said = {axis: project.says(axis) for axis in ("cuda", "torch", "cudnn", "python", "os", "flavor")}
    if (image := project.says("image")) and not (said["torch"] and said["cuda"]):
        return Step(Cell(image=image.value), [f"image: {image.where}. Its name does not tell the versions inside."])
    cell = Cell.of({axis: statement.value for axis, statement in said.items() if statement})
    reasons = {axis: statement.where for axis, statement in said.items() if statement}
    for axis in filter(project.is_undecided, reasons):
        reasons[axis] += ", as the newest of several"
    is_open = not (cell.torch or _build(project) or any(each.is_for_cpu for each in project.installed))
    is_built = any(package.kind == "project" for package in project.packages)  # It needs a torch to be built with.
    if not project.uses_torch:
        reasons["torch"] = "the files name none, so a cell has the one that its packages require, if any"
    elif is_open and not is_built and project.names - {"torch", *companions.NAMES}:
        reasons["torch"] = "not pinned, so the cell has the newest that its packages allow"
    else:
        cell = _with_torch(cell, project, arch, reasons)
    if not cell.cuda:
        reasons["cuda"] = "not stated, so it is the one that the packages were built for"
    if cell.os and cell.cuda and reasons["os"] != reasons["cuda"] and not images.patches(cell.cuda, cell.os):
        cell = replace(cell, os=None)
    if not cell.python and (of_base := project.says("base python")):
        cell = replace(cell, python=of_base.value or None)
        of_conda = f"a guess, as {of_base.where} installs a conda with a Python of its own; write that one in this cell"
        reasons["python"] = f"that of the base image in {of_base.where}" if of_base.value else of_conda
    cell = cell if cell.python else with_python(cell, project, arch)
    cell = cell if cell.is_built else replace(cell, python=needs.USUAL_PYTHON)  # A row must have an axis.
    python = "this is one that the project accepts" if cell.python else "the cell has that of its system"
    reasons.setdefault("python", f"not stated, so {python}")
    shown = [axis for axis in said if getattr(cell, axis) or axis in ("cuda", "torch", "python")]
    return Step(cell, [f"{axis}: {reasons[axis]}" for axis in shown])


def _with_torch(cell: Cell, project: Project, arch: str, reasons: dict[str, str]) -> Cell:
    """Returns the cell with the release and the build of torch that the project gets, and adds to the `reasons`."""
    build = _build(project)
    if not cell.torch:
        cell = replace(cell, torch=_unpinned_torch(cell, project, build.value if build else None, arch))
        reasons["torch"] = "not pinned, so this is the newest that fits"
        newest = _unpinned_torch(replace(cell, cuda=None), project, None, arch)
        indexes = [p for p in project.packages if p.kind in ("index", "links") and pin_overrides.is_torch_index(p.text)]
        if indexes and not any(index.is_index_url for index in indexes) and newest != cell.torch:
            reasons["torch"] += f" its index; pip also asks PyPI and may take {newest}, so write yours in this cell"
    release = wheels.newest_release(str(cell.torch)) if cell.torch != "nightly" else None
    on_pypi = wheels.pypi_torch(release or "", arch)
    if build and (not release or wheels.known_build(release, build.value, arch)):
        installed, origin = build.value, build.where
    elif on_pypi and not (build and build.indirect):
        installed, origin = on_pypi.build, "the one on PyPI"
    else:
        return cell
    if not cell.cuda:
        cell = replace(cell, cuda=versions.cuda_of(installed))
        reasons["cuda"] = "not stated, so this is what that torch on PyPI is built for"
    known = _known(cell, arch)
    if known != wheels.known_build(release or "", installed, arch) or not known:
        cell = replace(cell, torch=f"{cell.torch}+{installed}")
        reasons["torch"] += f"; its build: {origin}"
    known = _known(cell, arch)
    return replace(cell, cudnn=None) if not known or known.cudnn == cell.cudnn else cell


def _build(project: Project) -> Statement | None:
    """Returns the build of torch that the files ask for, unless it went with a torch that a later install replaces."""
    build, torch = project.says("build"), project.says("torch")
    said = (s for each in project.installed for s in each.needs.statements if s.about == "torch" and not s.indirect)
    beside = [statement.value for statement in said if build and statement.where == build.where]
    return None if torch and beside and not any(agree(value, torch.value) for value in beside) else build


def _unpinned_torch(cell: Cell, project: Project, build: str | None, arch: str) -> str:
    def merit(release: str) -> tuple[object, ...]:
        on_pypi = wheels.pypi_torch(release, arch)
        same_major = versions.trim(wheels.usual_cuda(release), 1) == versions.trim(cell.cuda or "", 1)
        return (
            project.allows("torches", release),
            not cell.python or not on_pypi or versions.trim(cell.python, 2) in on_pypi.pythons,
            bool(wheels.known_build(release, build, arch) if build else same_major),
            versions.parts(release),
        )

    return max(wheels.torch_releases(), key=merit)


def _known(cell: Cell, arch: str) -> wheels.KnownBuild | None:
    """Returns what the built-in facts know of the torch that a cell gets."""
    wanted, _, build = (cell.torch or "").partition("+")
    release = wheels.newest_release(wanted) if versions.parts(wanted) and cell.cuda else None
    builds = [build] if build or not release else wheels.preferred_builds(str(cell.cuda))
    return next(filter(None, (wheels.known_build(release or "", each, arch) for each in builds)), None)


def with_python(cell: Cell, project: Project, arch: str) -> Cell:
    """Returns the cell with a Python that suits its torch and the project.

    The cell's own Python stays if torch accepts it, and its system's if both do. Otherwise the nearest is taken.
    """
    known = _known(cell, arch)
    pythons = known.pythons if known else needs.PYTHONS
    fitting = [p for p in pythons if any(project.allows("pythons", f"{p}.{patch}") for patch in (0, 99))]
    cuda = cell.cuda or wheels.usual_cuda("latest")
    system = images.SYSTEMS.get(cell.os or images.default_system(cuda, pythons, False))
    current = versions.trim(cell.python or (system.python if system else needs.USUAL_PYTHON), 2)
    if current in (pythons if cell.python else fitting) or not fitting or (cell.torch and not known):
        return cell
    return replace(cell, python=min(fitting, key=lambda p: abs(versions.parts(p)[1] - versions.parts(current)[1])))


def other_rows(project: Project) -> list[Cell]:
    """Returns the cells of the workflow's matrix that the project is tested over, after the newest."""
    rows = project.installed[0].rows
    return list(dict.fromkeys(map(Cell.of, rows)))[1:]


_NEXT_STEPS = (
    "# `validator plan` predicts these cells, `validator run` measures them, and `validator recommend` picks one."
)
_OPTIONS = {"index": "--extra-index-url ", "links": "--find-links ", "constraints": "-c "}


def of_axes(
    cudas: Sequence[str], torches: Sequence[str], excluded: Mapping[tuple[str, str], str], suits: str
) -> list[str]:
    """Returns the lines of a matrix of CUDA and torch versions. `excluded` says why each pair is left out."""
    lines = [
        f"# Chosen for {suits}.",
        _NEXT_STEPS,
        "matrix:",
        "  # The base image, nvidia/cuda:X.Y.Z-runtime-ubuntu*. It also picks torch's build: the nearest of its major.",
        f"  cuda: {json.dumps(cudas)}",
        '  # A release, a prefix, latest, a build such as 2.8.0+cu126, or a range such as ">=2.8".',
        f"  torch: {json.dumps(torches)}",
        "  # The cuDNN that torch loads: its own, latest, a version such as 9.24, or the image's.",
        "  cudnn: [bundled]",
        '  # python: ["3.12"]',
    ]
    if excluded:
        lines.append("  exclude:")
    for (cuda, torch), reason in excluded.items():
        lines += [f"    # {reason}", f"    - {_flow({'cuda': cuda, 'torch': torch})}"]
    return lines


def of_project(project: Project, steps: Sequence[Step], suits: str, folder: Path) -> list[str]:
    """Returns the lines of a project's matrix, in which paths start at `folder`."""
    first, *others = steps
    lines = [*_comment(f"The project's stack today, and what it could move to on {suits}."), _NEXT_STEPS]
    lines += [line for note in project.notes for line in _comment(f"Note: {note}.")]
    lines += ["include:", "  # Today", *(line for reason in first.reasons for line in _comment(reason, "  #   "))]
    lines.append(_row(first.cell))
    for previous, step in zip(steps, others, strict=False):
        lines += [*(_comment(step.reasons[0], "  # ") if step.reasons != previous.reasons else ()), _row(step.cell)]
    listed = list({(p.kind, p.text): p for each in project.installed for p in each.listed}.values())
    shared = list(_beside_torch(listed)) if first.cell.torch or first.cell.image else listed
    if packages := list(dict.fromkeys(_entries(shared, folder))):
        lines += ["", "# Pins of torch, its companions and NVIDIA's libraries give way to each cell's own versions."]
        lines += ["packages:", *packages]
    if not (listed or first.cell.torch or first.cell.image):
        lines += ["", "# The files name no package. Put the command that starts your program in place of this one."]
        lines += ["checks:", '  - {name: "my program", run: "nvidia-smi -L"}']
    if own := [p for p in listed if _replaces_a_library(p) and first.cell.torch and first.cell.cuda]:
        lines += ["", "# Today these take the place of libraries that torch brings.", "overrides:"]
        lines += [
            f"  - cuda: {json.dumps(first.cell.cuda)}",
            f"    torch: {json.dumps(first.cell.torch)}",
            "    packages:",
        ]
        lines += [f"    {line}" for line in _entries(own, folder)]
    if system := {name: where for each in project.installed for name, where in each.needs.system_packages.items()}:
        lines += ["", "system_packages:", *(_entry(name, where) for name, where in system.items())]
    if file := project.dockerfile:
        how = {"path": _relative(file.path, folder), "target": file.target, "args": dict(file.given)}
        lines += ["", "# To build the Dockerfile itself for each cell, put this in place of the packages above:"]
        lines += [f"# dockerfile: {_flow(how) if file.target or file.given else json.dumps(how['path'])}"]
    return lines


def whole(lines: Sequence[str], targets: Sequence[Target], settings: Mapping[str, str]) -> str:
    """Returns a matrix's text: these lines, and what follows the cells in every matrix that `init` writes."""
    lines = [
        *lines,
        "",
        "# quick, standard or full.",
        "suite: standard",
        "# Features whose failure fails a cell, where it would otherwise only limit it.",
        "# require: [ptx, compile]",
        "",
        "# The hosts that the shipped cell must work on. `recommend` wants a report from each.",
    ]
    rows = [f"  - {_flow({'gpu': t.gpu, 'driver': t.driver, 'arch': t.arch})}" for t in targets]
    lines += ["targets:", *rows] if rows else ["# targets:", '#   - {gpu: "A100", driver: "535"}']
    if settings:
        lines += ["", "# Where images and wheels come from."]
        lines += [f"{key}: {json.dumps(value)}" for key, value in settings.items()]
    return "\n".join([*lines, ""])


def _comment(text: str, start: str = "# ") -> list[str]:
    plain = redact.redact(text)
    return textwrap.wrap(plain, 118, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def _flow(values: Mapping[str, object]) -> str:
    """Returns a mapping on one line, without its empty values."""
    return "{" + ", ".join(f"{key}: {json.dumps(value)}" for key, value in values.items() if value) + "}"


def _row(cell: Cell) -> str:
    values = {axis: value for axis, value in cell.requested.items() if value != "bundled"}
    return f"  - {_flow(values)}"


def _entry(text: str, where: str) -> str:
    return f"  - {json.dumps(text)}  # {' '.join(where.split())}"


def _relative(path: str | Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _entries(packages: Sequence[Package], folder: Path) -> Iterator[str]:
    defaults = {_default_index(package) for package in packages if package.kind not in ("index", "links")}
    for package in packages:
        if package.text and (not package.is_index_url or defaults == {package.text}):
            text = _text(package, folder)
            # Where commands install from different indexes, each entry names its own.
            own_index = _default_index(package)
            if len(defaults) > 1 and own_index:
                text += f" --index-url {own_index}"
            yield from _without_secrets(text, package.where)


def _beside_torch(packages: Sequence[Package]) -> Iterator[Package]:
    """Yields the packages that every cell gets, whichever torch it has."""
    for package in (package for package in packages if not _is_left_to_the_axes(package)):
        follows_torch = pin_overrides.follows_torch(needs.name_of(package) or "")
        yield pin_overrides.loosened(package) if follows_torch and package.kind != "wheel" else package


def _is_left_to_the_axes(package: Package) -> bool:
    name = needs.name_of(package) or ""
    if package.kind in ("index", "links"):
        return pin_overrides.is_torch_index(package.text)
    return name == "torch" or (pin_overrides.is_of_the_stack(name) and not re.fullmatch(r"[\w.-]+", package.text))


def _replaces_a_library(package: Package) -> bool:
    """Tells whether `--no-deps` puts a package in the place of one that torch brings, and no axis stands for it."""
    name = needs.name_of(package) or ""
    return package.no_deps and _is_left_to_the_axes(package) and name not in ("", "torch") and "cudnn" not in name


def _default_index(package: Package) -> str | None:
    url = package.default_index
    return url if url and not pin_overrides.is_torch_index(url) else None


def _without_secrets(text: str, where: str) -> Iterator[str]:
    """Yields a package's entry without its secrets, after comments that say what was left out."""
    public = re.sub(r"\S+://\S+", lambda url: private_urls.with_references(url[0]), text)
    if redact.holds_a_login(text):
        yield "  # The login in this address was left out. Put it in ~/.netrc, or write ${VARIABLE} here."
    for name in redact.VARIABLE.findall(public):
        if name not in text:
            yield f"  # The token in this address was left out. Set {name} to it in the environment."
    if unknown := re.search(rf"\S*{UNKNOWN}\S*", public):
        # Leaving the address out would take its packages from the main index, under whoever has their names there.
        name, pattern = f"INDEX_{fingerprint(where, unknown[0])[:6].upper()}", unknown[0].replace(UNKNOWN, "...")
        yield from _comment(
            f"The address {pattern} is known only during the build. Write it here, or set {name}.", "  # "
        )
        public = public.replace(unknown[0], f"${{{name}}}")
    yield _entry(public, where)


def _text(package: Package, folder: Path) -> str:
    text = package.text
    is_a_folder = package.kind == "links" and "://" not in text and UNKNOWN not in text
    if package.kind in ("requirements", "constraints", "wheel", "project") or is_a_folder:
        text = _relative(text, folder) + in_brackets(package.extras)
        if package.kind == "requirements":
            text = f"-r {text}"
        elif package.kind == "project":
            text = text if re.match(r"\.\.?([/\[]|$)", text) else f"./{text}"
    option = "--index-url " if package.is_index_url else _OPTIONS.get(package.kind, "")
    flag = " --no-deps" if package.no_deps else ""
    return option + text + flag + "".join(f" --hash={digest}" for digest in package.hashes)
