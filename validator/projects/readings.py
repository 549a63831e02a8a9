"""Reads one of a project's files, of whichever kind, with all that it refers to."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator.libraries.table import library_for
from validator.matrix import variables
from validator.matrix.model import Package, Row
from validator.projects import clues, dependencies, dockerfiles, files, needs, pyprojects, variants, workflows
from validator.projects.dockerfiles import Dockerfile
from validator.projects.installs import Installs
from validator.projects.needs import Needs, Statement
from validator.projects.shell import UNKNOWN
from validator.projects.variants import Variant
from validator.resolving import pin_overrides
from validator.util import versions
from validator.util.errors import UsageError
from validator.util.wording import brief

ASIDE = re.compile(
    r"(?<![a-z])(cpu|rocm|amd|xpu|intel|hpu|npu|tpu|mac(os)?|apple|win(dows)?|arm(64)?|jetson|nightly|debug|legacy|"
    r"neuron|gaudi|ascend|openvino|ipex|vulkan|directml|musa|"
    r"dev(container)?|develop(ment)?|test(s|ing)?|docs?|lint|ci|build|examples?|benchmarks?|optional|extras?|"
    r"extensions?|plugins?|contrib|demos?|samples?|tutorials?|notebooks?)(?![a-z])"
)
"""In the name of a file, a stage or an extra that is not what the project ships for NVIDIA's GPUs."""
FOR_GPUS = re.compile(r"gpu|cuda|cu\d\d|nvidia")
_MOST_VARIANTS = 24
_TORCH = ("torch", "build")
_COG_COMMANDS = {"system_packages": "apt install", "python_packages": "pip install", "python_requirements": "pip sync"}


@dataclass(frozen=True)
class Choices:
    """What the user says about how to read a project."""

    arch: str = "x86_64"
    target: str | None = None
    job: str | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class Reading:
    """What one file installs, and what it says about the stack."""

    path: Path
    listed: list[Package] = field(default_factory=list)
    """Its packages, as a matrix lists them."""
    needs: Needs = field(default_factory=Needs)
    """With every dependency file read."""
    dockerfile: Dockerfile | None = None
    rows: list[Row] = field(default_factory=list)
    """Those of a workflow's matrix, the newest first."""
    builds_images: bool = False
    undecided: set[str] = field(default_factory=set)
    """The axes for which it offers several values, of which one was picked."""
    is_for_cpu: bool = False

    def says(self, about: str) -> Statement | None:
        """Returns the file's statement about one part of the stack, or None.

        That is the last that it states outright, since a later install replaces an earlier one, or else the first hint.
        Hints that disagree count only for torch's build.
        """
        found = [statement for statement in self.needs.statements if statement.about == about]
        outright = [statement for statement in found if not statement.indirect]
        if outright:
            return outright[-1]
        bound = {statement.where for statement in self.needs.statements if statement.about == "bound"}
        found.sort(key=lambda statement: statement.where not in bound)  # A wheel for one torch knows its build best.
        hints_agree = len({statement.value for statement in found}) == 1
        return found[0] if found and (hints_agree or about == "build") else None

    @property
    def cuda(self) -> Statement | None:
        """Returns the toolkit's minor version, or without a toolkit that of torch's build."""
        said = min(filter(None, map(self.says, ("cuda", "build"))), key=lambda s: s.indirect, default=None)
        if not said:
            return None
        value = versions.cuda_of(said.value) if said.about == "build" else said.value
        return replace(said, about="cuda", value=versions.trim(value, 2))

    @property
    def stack(self) -> dict[str, str]:
        """Returns what it states of torch, CUDA and an image that brings both."""
        return {said.about: said.value for said in (self.says("torch"), self.cuda, self.says("image")) if said}

    @property
    def sources(self) -> set[str]:
        """Returns its own name, and those of the files that its packages stand in."""
        folders = [Path(package.text) for package in self.needs.packages if package.kind == "project"]
        built = [folder / name for folder in folders for name in ("setup.py", "pyproject.toml")]
        return {
            *map(files.shown, (self.path, *built)),
            *(files.without_line(package.where) for package in self.needs.packages),
        }

    @property
    def names(self) -> set[str]:
        """Returns the names of the packages that it asks for itself."""
        direct = (package for package in self.needs.packages if package.kind in ("requirement", "wheel"))
        return set(filter(None, map(needs.name_of, direct)))

    @property
    def gpu_evidence(self) -> int:
        """Returns 3 if it states a CUDA, 2 if it has a package's GPU build, 1 if it has GPU libraries, or else 0."""
        if self.cuda or self.says("image"):
            return 3
        if any(package.is_requirement and FOR_GPUS.search(package.text) for package in self.needs.packages):
            return 2
        return int(bool(self.says("torch")) or any(name == "torch" or library_for(name) for name in self.names))

    @property
    def has_unknown_index(self) -> bool:
        """Tells whether it installs from an address that only a build can work out."""
        return any(UNKNOWN in package.text for package in self.listed)


def of_file(path: Path, top: Path, choices: Choices, declared: Sequence[Variant] = ()) -> Reading:
    """Reads one of the project's files. A dependency file's path may end in extras.

    A Dockerfile's context is looked for no higher than `top`. `declared` are the builds of compose and bake files.
    """
    path, extras = dependencies.split(str(path))
    kind, where = files.kind_of(path), files.shown(path)
    if kind in ("compose file", "bake file"):
        declared = [variant for variant in variants.declared_in(path) if variant.path.is_file()]
        if not declared:
            raise UsageError(f"{where} builds no Dockerfile that is here; test its image with `validator run --image`")
        built = (of_file(file, top, choices, declared) for file in dict.fromkeys(v.path for v in declared))
        return max(built, key=lambda reading: reading.gpu_evidence)
    if kind == "Dockerfile" or (not kind and re.search(r"(?m)^\s*FROM\s+\S+", files.text_of(path))):
        return _for_gpus(Dockerfile(path, choices.arguments, choices.target, choices.arch), top, choices.arch, declared)
    if kind == "workflow" or (not kind and path.suffix in (".yml", ".yaml")):
        return _of_workflow(path, choices)
    if kind == "cog file":
        return _completed(path, _of_cog(path), choices.arch)
    if kind == "setup.py":
        return of_project(path.parent, choices.arch)
    if not kind:
        raise UsageError(f"{path} is not {files.KINDS}; name one of those, or the project's folder")
    return _completed(path, Needs([dependencies.joined(path, extras, where)]), choices.arch, may_choose=not extras)


def of_project(folder: Path, arch: str) -> Reading:
    """Returns a reading that installs the Python project in a folder."""
    path = next(filter(Path.is_file, (folder / "setup.py", folder / "pyproject.toml")))
    return _completed(path, Needs([Package("project", str(folder.absolute()), files.shown(path))]), arch)


def of_dockerfile(file: Dockerfile, context: Path, arch: str, may_choose: bool = False) -> Reading:
    reading = replace(_completed(file.path, dockerfiles.installs_of(file, context), arch, may_choose), dockerfile=file)
    notes, last, first = reading.needs.notes, file.final, file.final.lineage[0]
    if not file.target and last.parent and ASIDE.search(last.name or ""):
        notes.append(f"{file.name} ends in the stage {last.name}; --target {last.parent.name} reads the one before")
    if not first.image:
        notes.append(f"{file.where(first.start)} takes its base from an ARG with no default; pass it with --build-arg")
    if clues.of_image(first.image).has_cudnn:
        notes.append(f"{file.where(first.start)} has cuDNN in its base; a cell with `cudnn: image` loads that one")
    return reading


def _for_gpus(file: Dockerfile, top: Path, arch: str, declared: Sequence[Variant]) -> Reading:
    """Reads a Dockerfile. If it names no CUDA and the user chose nothing, its variant for GPUs is read in its place.

    A note names the variants that have another stack.
    """
    context = dockerfiles.context_of(file, top)
    best = default = of_dockerfile(file, context, arch)
    if file.given or file.target:
        return default
    found, names = [], {argument.name for argument in file.arguments}
    own = [variant for variant in declared if variant.path == file.path.resolve()]
    for variant in [*own, *variants.guessed(file)][:_MOST_VARIANTS]:
        given = {n: v for n, v in variant.arguments.items() if n in names and not variables.is_written_secret(n, v)}
        with suppress(UsageError):
            reading = of_dockerfile(Dockerfile(file.path, given, variant.target, arch), context, arch)
            if reading.gpu_evidence > 1 and not reading.is_for_cpu:
                words = [f"--build-arg {shlex.quote(f'{name}={value}')}" for name, value in given.items()]
                words += [f"--target {variant.target}"] if variant.target else []
                found.append((reading, " ".join(words), variant))
    if better := [each for each in found if each[0].gpu_evidence > default.gpu_evidence and not default.cuda]:
        best, flags, variant = max(better, key=lambda each: (each[0].gpu_evidence, each[2] in own))
        best.needs.notes.insert(0, f"read {file.name} with {flags}, {variant.origin}")
        best.undecided |= {"cuda"} if len({each.cuda.value for each, _, _ in better if each.cuda}) > 1 else set()
    elif not (default.cuda or default.says("image")):
        best = of_dockerfile(file, context, arch, may_choose=True)
    if others := sorted({words for other, words, _ in found if not other.stack.items() <= best.stack.items()}):
        best.needs.notes.append(f"{file.name} also builds another stack; for that, pass {' or '.join(others[:4])}")
    return best


def _of_cog(path: Path) -> Needs:
    """Returns what the image of a cog.yaml holds. cog takes the build of torch that goes with the CUDA."""
    found, build = Installs(path.parent), files.entries(files.entries(files.yaml_of(path)).get("build"))
    for key, axis in (("python_version", "python"), ("cuda", "cuda")):
        if key in build and versions.parts(version := build[key].text(key)):
            found.needs.statements.append(Statement(axis, version, build[key].where))
    if cuda := next((statement for statement in found.needs.statements if statement.about == "cuda"), None):
        found.needs.statements.append(Statement("build", versions.build_of(cuda.value), cuda.where, indirect=True))
    for key in (*_COG_COMMANDS, "run"):
        for item in build[key].items() if key in build else ():
            text = files.entries(item).get("command", item).text(key)
            words = text if key == "run" or re.search(r"(^|\s)-", text) else shlex.quote(text)
            found.script(f"{_COG_COMMANDS.get(key, '')} {words}", {}, "/", item.where)
    return found.needs


def of_instructions(path: Path, arch: str) -> Reading:
    """Reads the stack out of the commands in a README or a script that install torch, or make a Python for it.

    Of several such commands, the one with the newest torch and CUDA is taken. Its packages are those of all commands.
    """
    reading, offers = Reading(path), []
    lines = files.text_of(path).split("\n")
    for number, first in enumerate(lines, 1):
        line = re.sub(r"\\\r?\n", " ", "\n".join(lines[number - 1 : number + 5])) if "\\" in first[-2:] else first
        line = line.partition("\n")[0]
        command = re.search(r"\b(uv|pip3?|mim|conda|mamba) (pip install|install|create|venv) [^`|]{1,500}", line)
        if not command or re.search("nightly|rocm|xpu|cpu", line):
            continue
        found = Installs(path.parent)
        with suppress(UsageError):
            found.script(command[0].rstrip("\\\r"), {}, "/", f"{files.shown(path)}:{number}")
        reading.needs.packages += [package for package in found.needs.packages if package.kind == "requirement"]
        if re.search(r"torch\b|python[= ]", command[0]):
            said = [*found.needs.statements, *clues.statements(found.needs.packages, arch)]
            offers.append({s.about: s for s in said if s.about in (*_TORCH, "python") and not s.indirect})
    offers.sort(key=lambda offer: [versions.parts(offer[a].value.lstrip("cu")) for a in _TORCH if a in offer])
    reading.needs.statements += [offer["python"] for offer in offers if "python" in offer][:1]
    reading.needs.statements += offers[-1].values() if offers else ()
    for about, axis in (("torch", "torch"), ("build", "cuda")):
        if len({offer[about].value for offer in offers if about in offer}) > 1:
            reading.undecided.add(axis)
    return reading


def _of_workflow(path: Path, choices: Choices) -> Reading:
    """Reads a workflow's named job, or else the job that says the most about CUDA."""
    jobs = workflows.jobs(files.yaml_of(path))
    if choices.job:
        jobs = [workflows.choose(jobs, files.shown(path), choices.job)[0]]
    found = list(filter(None, (_of_job(job, path, choices.arch) for job in jobs)))
    if not found:
        raise UsageError(f"{files.shown(path)} has no job for Linux on {choices.arch} that can be read")
    return max(found, key=lambda reading: (reading.gpu_evidence, bool(reading.says("torch")), len(reading.rows)))


def _of_job(job: workflows.Job, path: Path, arch: str) -> Reading | None:
    """Reads what a job installs for the newest row of its matrix, or returns None if it has no row for this CPU."""
    axes = ("torch", "cuda", "python")
    rows = [(given.row, whole) for given, whole in workflows.project(job).rows if given.arch in (None, arch)]
    if job.matrix and not rows:
        return None
    rows.sort(key=lambda pair: [versions.parts(pair[0].get(axis, "")) for axis in axes], reverse=True)
    newest, whole = rows[0] if rows else ({}, {})
    reading = _completed(path, workflows.installs_of(job, whole, workflows.repository_of(path)), arch)
    reading.rows = [row for row, _ in rows if row.keys() & {"cuda", "torch"}]
    reading.builds_images = job.builds_images
    reading.undecided |= {axis for axis in axes if len({row.get(axis) for row, _ in rows}) > 1}
    where, said = job.matrix.where if job.matrix else "", reading.needs.statements
    for row in (*reading.rows, newest):
        said += [Statement(axis, value.partition("+")[0], where, row is not newest) for axis, value in row.items()]
    if "cuda" in newest:  # The job installs the build that goes with it, in whichever way.
        said.insert(0, Statement("build", versions.build_of(newest["cuda"]), where, indirect=True))
        reading.is_for_cpu = False
    return reading


def _completed(path: Path, stated: Needs, arch: str, may_choose: bool = False) -> Reading:
    """Returns the reading of a file, after reading the dependency files and the projects that `stated` lists.

    If it `may_choose`, it adds the extra for GPUs to each dependency file that has one.
    """
    reading = Reading(path, needs=replace(stated, packages=[]))
    reading.listed = [_with_gpu_extra(p, reading, arch) if may_choose else p for p in stated.packages]
    read = dependencies.flatten(reading.listed, checked=False)
    for project in [package for package in read.packages if package.kind == "project"]:
        folder = Path(project.text)
        if not dependencies.is_project(folder):
            read.notes.append(
                f"{project.where} installs {files.shown(folder)}, which is not there yet; "
                "if it is a submodule, run `git submodule update --init`"
            )
        elif folder in path.absolute().parents:  # As with `-e .`.
            read.add(dependencies.of_project(folder))
        elif folder.is_dir() and "torch" in map(needs.name_of, dependencies.of_project(folder).packages):
            read.packages.append(Package("requirement", "torch", project.where))  # It is built against the cell's.
    read.statements += clues.statements(read.packages, arch)
    reading.needs.add(read)
    places = [(p.text if p.kind in ("index", "links") else p.index or "", p.where) for p in read.packages]
    for_cpu = [where for url, where in places if "/cpu" in url and pin_overrides.is_torch_index(url)]
    if for_cpu and not reading.says("build"):
        reading.is_for_cpu = True
        hint = (
            "; if an argument chooses the build, pass it with --build-arg"
            if files.kind_of(path) == "Dockerfile"
            else ""
        )
        reading.needs.notes.append(f"{for_cpu[0]} installs torch for the CPU, and the cells have it for CUDA{hint}")
    return reading


def _with_gpu_extra(package: Package, reading: Reading, arch: str) -> Package:
    """Returns a dependency file with the extra that makes it one for GPUs, if its own choice of extras is not.

    That is an extra with a CUDA build of torch, or else one that is named for GPUs or for torch.
    """
    path, chosen = dependencies.split(package.text)
    kind = files.kind_of(path) if package.kind == "requirements" else None
    manifest = path.with_name("pyproject.toml") if kind == "lock file" else path
    if kind not in ("lock file", *files.MANIFESTS) or not manifest.is_file():
        return package

    def brings(extras: Sequence[str]) -> tuple[str, bool, str]:
        """Returns the CUDA build that these extras bring, whether they bring a torch for CUDA, and its release."""
        found = dependencies.read(manifest, extras)
        torches = [p for p in found.packages if needs.name_of(p) == "torch"]
        torches = [p for p in torches if not re.search("cpu|rocm|xpu", f"{p.text} {p.index}")]
        said = {s.about: s.value for s in (*found.statements, *clues.statements(torches, arch))}
        return said.get("build", ""), bool(torches), said.get("torch", "")

    chosen = [extra for extra in chosen if not re.search("cpu|rocm|xpu", extra)]
    build, has_torch, _ = brings(chosen)
    if any(map(FOR_GPUS.search, chosen)):
        return package
    offers = {name: brings([*chosen, name]) for name in pyprojects.Pyproject(manifest).choices if name not in chosen}
    named = [name for name in offers if FOR_GPUS.search(name) and not ASIDE.search(name)]
    for_gpus = [] if build else [name for name in offers if offers[name][0]]
    if not (for_gpus or has_torch):
        for_gpus = named or [name for name in offers if re.fullmatch("(py)?torch", name)]
    elif not (for_gpus or build) and reading.path.absolute() == path:  # An image with torch is whole as it is.
        for_gpus = [name for name in named if name in ("gpu", "cuda")]
    others = [name for name in offers if name in (*for_gpus, *named) or (offers[name][1] and not has_torch)]
    hint = f"to choose, pass --from {shlex.quote(files.shown(path) + '[NAME]')} with one of {brief(others, 8)}"
    if not for_gpus:
        what = "no extra of {} is taken" if has_torch else "only extras of {} bring torch"
        reading.needs.notes += [f"{what.format(files.shown(manifest))}; {hint}"] if others else []
        return package
    toolkit = reading.says("cuda")
    fitting = [name for name in for_gpus if toolkit and offers[name][0] == versions.build_of(toolkit.value)] or for_gpus
    best = max(fitting, key=lambda name: (offers[name][0], bool(FOR_GPUS.search(name)), -len(name)))
    for axis, place in (("cuda", 0), ("torch", 2)):
        if len({offers[name][place] for name in fitting} - {""}) > 1:
            reading.undecided.add(axis)
    rest = f"; {hint}" if others[1:] else ""
    reading.needs.notes.append(f"took `{best}` of {files.shown(manifest)} for the extra or group for GPUs{rest}")
    return dependencies.joined(path, [*chosen, best], package.where).from_index(package.default_index)
