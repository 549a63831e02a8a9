"""Finds a project's files, chooses those that say what is installed, and tells from them which stack it has today."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from validator.catalog import wheels
from validator.libraries import companions
from validator.libraries.table import library_for
from validator.matrix.model import Package
from validator.projects import clues, dependencies, files, mentions, needs, readings, variants
from validator.projects.dockerfiles import Dockerfile
from validator.projects.needs import Needs, Statement
from validator.projects.readings import ASIDE, FOR_GPUS, Choices, Reading
from validator.resolving import pin_overrides
from validator.util import versions
from validator.util.errors import UsageError
from validator.util.wording import brief, some

_WRITE_IT = "to test another, write it in the first cell"


@dataclass
class Project:
    """A project's files, sorted by how much they are trusted."""

    installed: list[Reading]
    """The files that say what is installed."""
    consulted: list[Reading] = field(default_factory=list)
    """The files that are asked about what those leave open."""
    compared: list[Reading] = field(default_factory=list)
    """The files that only show whether the project disagrees with itself."""
    notes: list[str] = field(default_factory=list)

    def says(self, about: str) -> Statement | None:
        """Returns the most trusted statement about one part of the stack, or None.

        `cuda` is the toolkit's minor version, or without a toolkit that of torch's build.
        """
        if about == "cuda":
            return next((each.cuda for each in (*self.installed, *self.consulted) if each.cuda), None)
        own = sorted(filter(None, (each.says(about) for each in self.installed)), key=lambda said: said.indirect)
        return next(filter(None, (*own, *(each.says(about) for each in self.consulted))), None)

    def stated(self, axis: str) -> str | None:
        """Returns the project's version for an axis, or None where the files leave the choice open."""
        said = self.says(axis)
        if not said or not versions.parts(said.value) or self.is_undecided(axis):
            return None
        return versions.trim(said.value, 2) if axis == "python" else said.value

    def is_undecided(self, axis: str) -> bool:
        """Tells whether the file that speaks for an axis offers several values."""
        said, everything = self.says(axis), (*self.installed, *self.consulted)
        return any(axis in each.undecided and said in (each.says(axis), each.cuda) for each in everything)

    def allows(self, about: str, version: str) -> bool:
        """Tells whether a version lies in the project's range of `torches` or `pythons`."""
        limit = self.says(about)
        with suppress(InvalidSpecifier):
            return not limit or SpecifierSet(limit.value).contains(version)
        return True

    def differs(self, said: Statement) -> bool:
        """Tells whether a statement is not the project's. For CUDA, its toolkit and its torch's build both count."""
        own = [statement.value for statement in [self.says(said.about)] if statement]
        if said.about == "cuda" and (build := self.says("build")):
            own.append(versions.cuda_of(build.value))
        return not any(agree(said.value, value) for value in own)

    @property
    def packages(self) -> list[Package]:
        """Returns all that is installed, with every dependency file read."""
        return [package for each in self.installed for package in each.needs.packages]

    @property
    def names(self) -> set[str]:
        """Returns the names of the project's direct dependencies."""
        return {name for each in self.installed for name in each.names}

    @property
    def uses_torch(self) -> bool:
        """Tells whether the files name torch. If not, its packages may still require it."""
        has_index = any(p.kind in ("index", "links") and pin_overrides.is_torch_index(p.text) for p in self.packages)
        return bool(self.names & {"torch", *companions.NAMES} or has_index or self.says("torch"))

    @property
    def dockerfile(self) -> Dockerfile | None:
        return self.installed[0].dockerfile

    def disagreements(self) -> Iterator[str]:
        everything = (*self.installed, *self.consulted, *self.compared)
        for about, label in (("torch", "torch"), ("cuda", "CUDA"), ("build", "torch's build"), ("python", "Python")):
            chosen = self.says(about)
            hints = [s for each in self.installed for s in each.needs.statements if s.about == about]
            if not chosen:
                if hints:
                    yield f"the files disagree: {label} may be {_places(hints)}; write yours in the first cell"
                continue
            others: list[Statement] = []
            for reading in everything:
                own = [s for s in reading.needs.statements if s.about == about]
                differing = [s for s in own if not agree(s.value, chosen.value)]
                if not (reading.rows and len(differing) < len(own)):  # One of a workflow's rows is enough.
                    others += [
                        s for s in differing if reading.rows or not s.indirect or (chosen.indirect and s in hints)
                    ]
            if others:
                yield _disagreement(label, chosen, others)
        if (image := self.says("image")) and (torch := self.says("torch")) and not self.says("cuda"):
            yield (
                f"{torch.where} names torch {torch.value}, and the first cell has the torch of {image.value} in its "
                "place; to test that release, write `cuda` and `torch` in place of the cell's `image`"
            )
        toolkit, build = self.installed[0].says("cuda"), self.says("build")
        if toolkit and build and self.uses_torch and versions.build_of(toolkit.value) != build.value:
            yield (
                f"the files disagree: the CUDA toolkit is {toolkit.value} in {toolkit.where}, "
                f"but torch is built for CUDA {versions.cuda_of(build.value)} in {build.where}"
            )


def _disagreement(label: str, chosen: Statement, others: Sequence[Statement]) -> str:
    taken = f"{label} is {chosen.value} in {chosen.where}, which is taken"
    return f"the files disagree: {taken}, but {_places(others)}; {_WRITE_IT}"


def _places(statements: Sequence[Statement]) -> str:
    return some([f"{value} in {where}" for value, where in sorted({s.value: s.where for s in statements}.items())])


def agree(first: str, second: str) -> bool:
    return versions.matches(first, second) or versions.matches(second, first)


def read(path: Path, choices: Choices | None = None) -> Project:
    """Reads a project's folder, or one of its files."""
    choices = choices or Choices()
    if path.is_dir():
        project = _Folder(path, choices).project()
    elif dependencies.split(str(path))[0].exists():
        top = Path.cwd() if path.absolute().is_relative_to(Path.cwd()) else Path(path.absolute().anchor)
        project = Project([readings.of_file(path, top, choices)])
    else:
        raise UsageError(f"--from {path}: there is no such file or folder")
    if choices.target and not project.dockerfile:
        raise UsageError(f"--target {choices.target}: {path} has no Dockerfile with such a stage")
    declared = {argument.name for argument in project.dockerfile.arguments} if project.dockerfile else set()
    for name in choices.arguments.keys() - declared:
        raise UsageError(f"--build-arg {name}: {files.shown(project.installed[0].path)} has no `ARG {name}`")
    if project.installed[0].builds_images:  # It ships each of its rows, and the newest is today's.
        project.installed[0].undecided.clear()
    of_files = [note for each in project.installed for note in each.needs.notes]
    _take_torch_for_python(project, choices.arch)
    outdated = _drop_outdated_torch(project)
    project.notes = list(dict.fromkeys((*outdated, *project.disagreements(), *of_files, *project.notes)))
    return project


def _take_torch_for_python(project: Project, arch: str) -> None:
    """Puts the torch for the project's own Python in the place of the one for the usual Python."""
    python = project.stated("python")
    for each in project.installed if python else ():
        torches = [package for package in each.needs.packages if needs.name_of(package) == "torch"]
        usual, own = (list(clues.statements(torches, arch, name)) for name in (needs.USUAL_PYTHON, str(python)))
        if own != usual:
            each.needs.statements = [said for said in each.needs.statements if said not in usual] + own


def _drop_outdated_torch(project: Project) -> list[str]:
    """Drops a torch that lies outside the project's own range, as installing the project does, and returns a note."""
    pin, limit = project.says("torch"), project.says("torches")
    if not (pin and limit) or project.allows("torches", wheels.newest_release(pin.value) or pin.value):
        return []
    everything = (*project.installed, *project.consulted)
    for said in (each.needs.statements for each in everything):
        if pin in said and limit in said[: said.index(pin)] and not pin.indirect:  # The pin is installed last.
            return []
    for each in everything:
        each.needs.statements = [statement for statement in each.needs.statements if statement.about != "torch"]
    return [_disagreement("torch", limit, [pin])]


_MOST_DEPTH = 3
_MOST_FOLDERS = 5000
_MOST_OTHER_FILES = 30
_NOT_THE_PROJECT = re.compile(
    r"\.(git|hg|tox|nox|pixi|eggs|.*cache|local|conda)|node_modules|__pycache__|site-packages|third.?party|3rdparty"
    r"|vendor|submodules|external|validator-out"
)
_USUAL_FOLDER = re.compile(
    r"((scripts|tools)/)?\.?(docker\w*|containers?|deploy\w*|ops|packaging|images|infra|install\w*|setup|github"
    r"|requirements|reqs?|deps|envs?|environments?|conda|gpu|cuda|nvidia)/.*"
)
_USUAL_WORD = re.compile(
    r"(docker|container)(file)?s?|deploy\w*|ops|packaging|images?|infra|install\w*|setup|scripts|tools|requirements|reqs?"
    r"|deps|envs?|environments?|conda|pyproject|pixi|uv|poetry|(py)?lock|cog|txt|in|toml|ya?ml|py|gpu|cu(da|dnn)?|nvidia"
    r"|(py)?torch|linux|ubuntu|x|base|app|main|full|global|runtime|prod(uction)?|release|latest"
)
_INSTALL_SCRIPTS = ("install*.py", "install*.sh", "setup*.sh", "launch.py")
_GPU_BUILDS = {
    "onnxruntime": "onnxruntime-gpu",
    "jax": "jax[cuda12] or jax[cuda13]",
    "paddlepaddle": "paddlepaddle-gpu",
}
_OWN, _OTHER_PART, _ASIDE = range(3)


class _Folder:
    """The files in a project's folder.

    Its own files count first. Those of a subfolder with a name of its own count only if these install nothing, and
    those of its docs, its examples and its variants for other hardware come last.
    """

    def __init__(self, top: Path, choices: Choices) -> None:
        self._top, self._choices = top, choices
        self._files = list(_files_in(top))
        self._kinds = dict(_candidates(self._files, top))
        self._notes: list[str] = []
        self._declared: list[variants.Variant] = []
        for path in self._paths(("compose file", "bake file"), _OWN, _OTHER_PART):
            try:
                self._declared += variants.declared_in(path)
            except UsageError as error:
                self._notes.append(f"passed over a file: {error}")

    def project(self) -> Project:
        images: list[Reading] = []
        lists: list[Reading] = []
        jobs = [
            job
            for job in self._read(("workflow",), _OWN, _OTHER_PART, _ASIDE)
            if job.gpu_evidence and not job.is_for_cpu
        ]
        for standing in (_OWN, _OTHER_PART, _ASIDE):
            if not any(each.gpu_evidence or each.names for each in (*images, *lists)):
                images = self._read(("Dockerfile", "cog file"), standing) + images
                lists = self._read((*files.DEPENDENCY_FILES, "setup.py"), standing) + lists
        installed = self._as_library(images, lists, jobs) or self._as_application(images, lists) or jobs[:1]
        if not installed:
            notes = "".join(f"; {note}" for note in self._notes)
            raise UsageError(f"{self._top} has no file that can be read; validator looks for {files.KINDS}{notes}")
        read = {name for each in installed for name in each.sources}
        read |= {re.sub(r"(uv|poetry)\.lock$", "pyproject.toml", name) for name in read}
        unused = [each for each in (*images, *lists) if files.shown(each.path) not in read]
        beside = [each for each in unused if each in lists and self._is_main(each.path)]
        compared = [*beside, *(job for job in jobs if job.cuda and job not in installed)]
        project = Project(installed, self._consulted(installed, compared), compared, self._notes)
        _add_packages_of_guides(project)
        if self._standing(installed[0].path) != _OWN and installed[0] not in jobs:
            self._notes.append(
                f"the project's main files name no packages, so {files.shown(installed[0].path)} stands in for them; "
                "if it is not what you install, name another file after --from"
            )
        self._notes += self._other_starts(project, [*unused, *(job for job in jobs if job.rows[1:] and job.cuda)], read)
        self._notes += self._other_mentions(project, read)
        if not (project.says("cuda") or project.says("torch") or project.says("image")):
            self._notes += self._what_is_left_open(project)
        return project

    def _other_starts(self, project: Project, unused: list[Reading], read: set[str]) -> Iterator[str]:
        """Yields a note on the other files that a stack could be taken from, led by those that state another."""
        found = [each for each in unused if each.gpu_evidence]
        aside = self._paths(("Dockerfile", *files.DEPENDENCY_FILES), _OTHER_PART, _ASIDE)
        aside = [path for path in aside if self._standing(path) == _OTHER_PART or FOR_GPUS.search(self._name(path))]
        for path in sorted(aside, key=lambda path: len(path.parts))[:_MOST_OTHER_FILES]:
            with suppress(UsageError):
                found.append(readings.of_file(path, self._top, Choices(self._choices.arch)))
        stacks = {}
        for each in (each for each in found if each.gpu_evidence and files.shown(each.path) not in read):
            stated = [] if each.rows else filter(None, (each.says("torch") or each.says("image"), each.cuda))
            stacks[files.shown(each.path)] = ", ".join(_in_words(said) for said in stated if project.differs(said))
        names = [f"{name} ({stack})" for name, stack in stacks.items() if stack]
        if names := names + [name for name, stack in stacks.items() if not stack]:
            yield f"to start from another of the project's files, name it after --from: {brief(names, 8)}"

    def _other_mentions(self, project: Project, read: set[str]) -> Iterator[str]:
        """Yields a note on the versions that guides and scripts name and that were not taken.

        A file that also names the version that was taken is left out, unless that was picked from among its own.
        """
        others: dict[str, str] = {}
        for path in self._files:
            if not mentions.may_name_a_stack(self._name(path)) or files.shown(path) in read:
                continue
            file, lines = files.shown(path), mentions.lines_of(path)
            for axis in ("torch", "cuda", "python"):
                taken = project.says(axis)
                is_source = bool(taken and files.without_line(taken.where) == file)
                if axis == "python" and (taken or project.dockerfile or path.parent != self._top):
                    continue
                named = list(mentions.in_lines(lines, file, axis, in_prose=is_source or axis == "python"))
                differing = list(filter(project.differs, named))
                if differing == named or is_source:
                    others = {_in_words(said): said.where for said in differing} | others
        if others:
            places = brief([f"{version} in {where}" for version, where in sorted(others.items(), reverse=True)], 8)
            yield f"the project also names {places}; if you install that, write it in the first cell"

    def _what_is_left_open(self, project: Project) -> Iterator[str]:
        """Yields notes on where a project whose files state no stack may get it from."""
        for script in (path for name in _INSTALL_SCRIPTS for path in sorted(self._top.glob(name))):
            if script.is_file() and re.search(r"(?i)cuda|gpu|torch", files.text_of(script)):
                yield (
                    f"{files.shown(script)} may install a stack of its own, and was not followed; "
                    "put what it installs for NVIDIA's GPUs in the matrix"
                )
        texts = [package.text for package in project.packages]
        for name, for_gpus in _GPU_BUILDS.items():
            if name in project.names and not any(FOR_GPUS.search(text) for text in texts if text.startswith(name)):
                yield f"the files install {name}, which has no GPU code; its build for GPUs is {for_gpus}"

    def _as_application(self, images: list[Reading], lists: list[Reading]) -> list[Reading]:
        """Returns the likeliest image, and the likeliest dependency file unless the image installs one."""
        if any(each.gpu_evidence for each in lists):  # An odd name and none of the project's files make a side variant.
            images = [each for each in images if _installs_own_files(each) or not self._odd_words(each.path)]
        if lists and lists[0].says("torch"):  # A cog file that lists its own packages is seldom kept up to date.
            images = [each for each in images if _installs_own_files(each) or each.dockerfile]
        chosen = [each for each in images[:1] if self._is_for_gpus(each) or each.listed or not lists]
        if chosen and _installs_own_files(chosen[0]):
            return chosen
        setup = self._top / "setup.py"
        compiles = setup.is_file() and "CUDAExtension" in files.text_of(setup)
        itself = [each for each in lists[1:] if each.path == setup and compiles]
        return chosen + self._whole(lists) + itself

    def _whole(self, lists: list[Reading]) -> list[Reading]:
        """Returns the likeliest dependency file, or a requirements file that includes it and has the same stack."""
        for each in lists[1:]:
            is_usual = self._kinds[each.path] == "requirements file" and not self._odd_words(each.path)
            if is_usual and each.stack == lists[0].stack and lists[0].sources < each.sources:
                return [each]
        return lists[:1]

    def _as_library(self, images: list[Reading], lists: list[Reading], jobs: list[Reading]) -> list[Reading]:
        """Returns the job whose matrix a library is tested over, and the library itself, or nothing for an application.

        A matrix over both CUDA and torch outranks the other files. Any other counts only if they state no version.
        """
        tested = [job for job in jobs if job.rows and not job.builds_images]
        is_package = self._kinds.keys() & {self._top / "setup.py", self._top / "pyproject.toml"}
        if not tested or not is_package or self._choices.target or self._choices.arguments:
            return []
        job = max(tested, key=lambda each: len(each.rows[0].keys() & {"cuda", "torch"}))
        is_stated = any(each.stack for each in (*images, *lists[:1]))
        if is_stated and not (job.rows[0].keys() >= {"cuda", "torch"} or self._choices.job):
            return []
        job.needs = Needs(statements=[said for said in job.needs.statements if said.about not in ("torches", "bound")])
        job.listed, job.undecided = [], set()  # What the job installs beside the library is for building it.
        return [job, readings.of_project(self._top, self._choices.arch)]

    def _consulted(self, installed: list[Reading], compared: list[Reading]) -> list[Reading]:
        """Returns the files that may fill in what the installed ones leave open.

        An image is what its own file says. A file that speaks of another torch is about another stack.
        """
        file, python = installed[0].dockerfile, list(_python_version(self._top))
        if file or self._kinds.get(installed[0].path) == "cog file":
            return python if file and re.search(r"\buv (sync|run|venv|python)", file.text) else []
        names = ("README*", "readme*", "INSTALL*", "install*.sh", "setup*.sh", "docs/[iI][nN][sS]*.md")
        texts = [path for name in names for path in sorted(self._top.glob(name), key=lambda p: len(p.name))[:1]]
        guides = [readings.of_instructions(path, self._choices.arch) for path in texts if path.is_file()]
        consulted: list[Reading] = []
        for each in (*python, *compared, *guides):
            torch, its = Project(installed, consulted).says("torch"), each.says("torch")
            if torch and not its:
                each.needs.statements = [s for s in each.needs.statements if self._goes_with(s, torch.value)]
            if not (torch and its) or agree(torch.value, its.value):
                consulted.append(each)
        return consulted

    def _goes_with(self, said: Statement, torch: str) -> bool:
        """Tells whether a statement may be about this torch, as a build that the release does not have is not."""
        builds = wheels.torch_builds(wheels.newest_release(torch) or "", self._choices.arch)
        return said.about != "build" or not builds or said.value in builds

    def _paths(self, kinds: Sequence[str], *standings: int) -> list[Path]:
        return [path for path, kind in self._kinds.items() if kind in kinds and self._standing(path) in standings]

    def _read(self, kinds: Sequence[str], *standings: int) -> list[Reading]:
        """Reads the files of these kinds and standings, and returns them with the likeliest first."""
        found = []
        for path in self._paths(kinds, *standings):
            try:
                found.append(readings.of_file(path, self._top, self._choices, self._declared))
            except UsageError as error:
                if self._is_main(path) and not (self._choices.target and "Dockerfile" in kinds):
                    raise
                if "workflow" not in kinds or self._choices.job:
                    self._notes.append(f"passed over a file: {error}")
        return sorted(found, key=lambda each: self._preference(each, kinds))

    def _preference(self, reading: Reading, kinds: Sequence[str]) -> tuple[object, ...]:
        """Returns a sort key: the smallest is the likeliest to describe what the project ships for NVIDIA's GPUs."""
        name = self._name(reading.path)
        odd_words = 0 if "workflow" in kinds else self._odd_words(reading.path)
        is_named = reading.says("image") or FOR_GPUS.search(name)
        return (
            reading.is_for_cpu or not self._is_for_gpus(reading),
            odd_words > 0,
            not (reading.cuda or is_named),
            not (reading.says("cuda") or is_named),  # A CPU image may install a lock with a CUDA build.
            odd_words,
            name.count("/"),
            not reading.says("torch"),
            kinds.index(self._kinds[reading.path]),
            name.endswith(".in"),
            len(name),
            name,
        )

    def _name(self, path: Path) -> str:
        return re.sub(r"\B(?=dockerfile)", ".", path.relative_to(self._top).as_posix().lower())

    def _is_main(self, path: Path) -> bool:
        return path.parent == self._top and not self._odd_words(path)

    def _is_for_gpus(self, reading: Reading) -> bool:
        return bool(reading.gpu_evidence or FOR_GPUS.search(self._name(reading.path)))

    def _odd_words(self, path: Path) -> int:
        """Counts the path's words that are neither usual nor in the project's name. They mark a variant."""
        own, words = self._top.resolve().name.lower(), re.findall("[a-z]+", self._name(path))
        return sum(not _USUAL_WORD.fullmatch(word) and word not in own for word in words)

    def _standing(self, path: Path) -> int:
        name = self._name(path)
        if ASIDE.search(name):
            return _ASIDE
        return _OWN if "/" not in name or _USUAL_FOLDER.fullmatch(name) else _OTHER_PART


def _add_packages_of_guides(project: Project) -> None:
    """Adds the torch that a guide has its reader install if the files name none.

    A note names the guide's other packages that the files lack, if they are pinned or known to use the GPU.
    """
    guides = (each for each in project.consulted if each not in project.compared)
    named = {str(needs.name_of(p)): p for guide in guides for p in reversed(guide.needs.packages)}
    if (torch := named.get("torch")) and not project.uses_torch:
        project.installed.append(Reading(Path(files.without_line(torch.where)), [torch], Needs([torch])))
        project.notes.append(f"only {torch.where} names torch; if you do not install it, take it out of the matrix")
    lacking = named.keys() - {"torch", *companions.NAMES, *map(needs.name_of, project.packages)}
    needed = {name for name in lacking if library_for(name) or "==" in named[name].text}
    if places := [f"{name} ({named[name].where})" for name in sorted(needed) if not ASIDE.search(name)]:
        project.notes.append(f"a guide also installs {some(places)}; list what you use of that under packages")


def _in_words(said: Statement) -> str:
    name = {"cuda": "CUDA", "python": "Python"}.get(said.about, said.about)
    return "its base's torch" if name == "image" else f"{name} {said.value}"


def _installs_own_files(image: Reading) -> bool:
    return any(package.kind in ("requirements", "project") for package in image.listed)


def _python_version(top: Path) -> Iterator[Reading]:
    path = top / ".python-version"
    if path.is_file() and (found := re.search(r"(?m)^[a-z@-]*(3\.\d+)", files.text_of(path))):
        yield Reading(path, needs=Needs(statements=[Statement("python", found[1], files.shown(path))]))


def _files_in(top: Path) -> Iterator[Path]:
    for count, (place, folders, names) in enumerate(os.walk(top)):
        folder = Path(place)
        is_deep = len(folder.relative_to(top).parts) >= _MOST_DEPTH or count > _MOST_FOLDERS
        kept = (n for n in folders if not _NOT_THE_PROJECT.fullmatch(n) and not _is_environment(folder / n))
        folders[:] = [] if is_deep else sorted(kept)
        yield from filter(os.path.isfile, (folder / name for name in sorted(names)))


def _candidates(paths: Sequence[Path], top: Path) -> Iterator[tuple[Path, str]]:
    for path in paths:
        hint = f"{path.parent.name}/{path.name}".lower()
        if path.suffix in (".yml", ".yaml") and not re.search(r"^workflows/|env|conda|compose|/cog\.", hint):
            continue
        kind = files.kind_of(path)
        if kind == "requirements file" and not re.search(r"requirements|^(reqs?|deps)/", hint):
            continue
        if kind and (kind != "pyproject.toml" or path.parent != top or dependencies.has_any(path)):
            yield path, kind


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
