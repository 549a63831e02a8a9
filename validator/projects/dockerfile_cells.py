"""Works out how the user's Dockerfile is built for one cell, and what the image must then hold.

A base is swapped in a copy of the file. BuildKit's own way, a named context, does nothing and says nothing if the name
differs at all from the file's.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from validator.catalog import images, wheels
from validator.judging.axes import Promise
from validator.libraries import companions
from validator.matrix import dockerfile, variables
from validator.matrix.dockerfile import PLACEHOLDER
from validator.matrix.model import Cell, UserDockerfile, is_torch_source
from validator.model import LineChange
from validator.projects import clues, dockerfiles, files, readings
from validator.projects.clues import BaseTag, axis_of
from validator.projects.dockerfiles import Dockerfile, Instruction
from validator.projects.files import Edits
from validator.projects.readings import Reading
from validator.resolving import user_files
from validator.resolving.base_images import WantedBase
from validator.resolving.torch_builds import newest_match
from validator.sources.indexes import Indexes
from validator.util import redact, versions
from validator.util.errors import CellProblem, DoesNotExist, UsageError

_BUILD = re.compile(r"(?:(?<=/)|(?<=\+)|^)cu\d{3}(?=/?$)")


@dataclass(frozen=True)
class Goal:
    """What one cell asks of a Dockerfile. None leaves that part as the file has it."""

    cuda: str | None = None
    torch: str | None = None
    """A whole release, without its build."""
    build: str | None = None
    """The build of torch that goes with this CUDA."""
    cudnn: str | None = None
    python: str | None = None
    os: str | None = None
    flavor: str | None = None
    companions: tuple[tuple[str, str], ...] = ()
    """The releases of torchvision and torchaudio that an index has for this torch, by name."""

    @property
    def placeholders(self) -> dict[str, str]:
        values = {**vars(self), "cuda_short": self.cuda and versions.trim(self.cuda, 2)}
        if torch := versions.parts(self.torch or ""):
            values |= {name: companions.release(name, torch) for name in companions.NAMES} | dict(self.companions)
        return {name: value for name, value in values.items() if value and isinstance(value, str)}


def _arguments_for(file: Dockerfile, written: Mapping[str, str], goal: Goal) -> dict[str, str]:
    """Returns a cell's build arguments: the matrix's own, and those of the file that an axis is recognised in."""
    found: dict[str, str] = {}
    has_default = {argument.name for argument in file.arguments if argument.default is not None}
    for argument in file.arguments:
        is_derived = "$" in (argument.default or "") or (argument.default is None and argument.name in has_default)
        if is_derived:
            continue
        if value := _in_its_spelling(argument.name, argument.value, goal):
            found.setdefault(argument.name, value)
    values = goal.placeholders
    return found | {name: PLACEHOLDER.sub(lambda word: values.get(word[1], ""), text) for name, text in written.items()}


def _in_its_spelling(name: str, default: str, goal: Goal) -> str | None:
    """Returns the cell's value for an argument, spelled as its default is, or None if the cell has none for it."""
    axis, values = axis_of(name), goal.placeholders
    if goal.torch == "nightly" and (axis or "").startswith("torch"):
        return None  # No version stands for it.
    if axis in ("torch", *companions.NAMES) and re.fullmatch(r"(\d\.\d+(\.\d+)?(\+cu\d+)?)?", default):
        release, plus, build = default.partition("+")
        release = values.get(str(axis), release)
        if not (goal.torch or (plus and goal.build)):
            return None
        return f"{release}+{goal.build or build}" if plus else release
    if _BUILD.search(default):
        return goal.build and _BUILD.sub(goal.build, default)
    if axis == "cuda" and goal.cuda:
        minor = versions.trim(goal.cuda, 2)
        spellings = {
            r"(\d+\.\d+\.\d+)?": goal.cuda,
            r"\d+\.\d+": minor,
            r"\d+-\d+": minor.replace(".", "-"),
            r"\d{3}": (goal.build or "").removeprefix("cu"),
            r"\d\d": versions.trim(minor, 1),
        }
        return next((value for shape, value in spellings.items() if re.fullmatch(shape, default)), None)
    python = re.fullmatch(r"(python)?3(\.?)\d+(\.\d+)?|", default)
    if axis == "python" and goal.python and python:
        prefix, is_dotless = python[1] or "", python[2] == ""
        version = versions.trim(goal.python, 2).replace(".", "") if is_dotless else goal.python
        return prefix + version
    if axis == "os" and goal.os:
        return goal.os.removeprefix("ubuntu") if re.fullmatch(r"\d\d\.\d\d", default) else goal.os
    if axis == "cudnn" and versions.parts(goal.cudnn or "") and re.fullmatch(r"(\d+(\.\d+){2,3})?", default):
        return goal.cudnn
    return goal.flavor if axis == "flavor" else None


_AXIS_BEHIND = {"cuda_short": "cuda", "build": "cuda", **dict.fromkeys(companions.NAMES, "torch")}
_CREDENTIAL = re.compile(r":([^\s:@/]+)@|(?:password|token)\W+([^\s\"']+)", re.IGNORECASE)
"""Inside a secret file, such as a netrc or a pip.conf."""


def check(own: UserDockerfile, cell: Cell) -> None:
    """Raises UsageError for a mistake in the Dockerfile or its settings that no build could make up for."""
    Dockerfile(Path(own.path), target=own.target)
    if own.context and not Path(own.context).is_dir():
        raise UsageError(f"dockerfile: the context {own.context} is not a folder")
    if is_torch_source(cell.torch or ""):
        raise UsageError(
            "a Dockerfile installs its own torch, so the torch axis must hold versions, not wheels or indexes"
        )
    for name, text in own.args.items():
        for word in PLACEHOLDER.findall(text):
            axis = _AXIS_BEHIND.get(word, word)
            if not getattr(cell, axis) and not (word == "build" and "+" in (cell.torch or "")):
                raise UsageError(f"dockerfile: {name} uses {{{word}}}, but {cell.id} has no {axis}; add that axis")


def check_secrets(own: UserDockerfile) -> None:
    """Refuses a build argument that is a secret, and has the real secrets hidden, should a step print one."""
    for name in variables.fill(own.args, "dockerfile").secret:
        hint = "If it is no secret, write the value itself in place of its variable"
        raise UsageError(f"dockerfile: {dockerfile.refusal(name)}. {hint}")
    from_variables = {name: source for name, source in own.secrets.items() if redact.VARIABLE.fullmatch(source)}
    values = variables.fill(from_variables, "dockerfile").values
    for name, source in own.secrets.items():
        if name in values:
            redact.remember(values[name])
        elif not Path(source).is_file():  # What was written is not shown: it may be the secret itself.
            raise UsageError(f"dockerfile: the secret {name} must be ${{VARIABLE}}, or the path of a file that exists")
        else:
            text = files.text_of(Path(source))
            redact.remember(text)
            for found in _CREDENTIAL.finditer(text):
                redact.remember(found[1] or found[2])


def goal_of(cell: Cell, own_torch: str | None, arch: str, indexes: Indexes | None) -> Goal:
    """Returns what a cell asks of a Dockerfile, with its torch, build and cuDNN made exact.

    `own_torch` is the one that the file installs anyway. Without `indexes`, the built-in facts name the release.
    """
    if cell.cuda == "cpu":
        raise DoesNotExist("not-a-cuda-cell", "a CPU build has nothing to test on a GPU")
    wanted, _, build = (cell.torch or "").partition("+")
    release = _release(wanted, indexes) if wanted else None
    if cell.cuda and not build:
        known = wheels.torch_builds(release or wheels.newest_release(own_torch or "") or "", arch)
        nearest = wheels.nearest_build(cell.cuda, known or wheels.build_lines())
        if release and known and not nearest:
            fix = f"use CUDA {' or '.join(map(versions.cuda_of, known))} with it, or choose another torch"
            summary = f"there is no torch {release} for CUDA {versions.parts(cell.cuda)[0]} on {arch}"
            raise DoesNotExist("no-matching-wheel", summary, fix)
        build = nearest or versions.build_of(cell.cuda)
    cudnn = cell.cudnn
    if cudnn and cudnn not in ("bundled", "image"):
        offered = wheels.cudnn_releases(cell.cuda or wheels.usual_cuda(release or own_torch or "latest"), arch)
        cudnn = versions.newest([v for v in offered if cudnn == "latest" or versions.matches(cudnn, v)] or [cudnn])
    paired = tuple(_companions(release, indexes)) if release and indexes else ()
    return Goal(cell.cuda, release, build or None, cudnn, cell.python, cell.os, cell.flavor, paired)


def _companions(release: str, indexes: Indexes) -> Iterator[tuple[str, str]]:
    """Yields the name and the release of each of a torch's companions. It yields no more once the index is silent."""
    if torch := versions.parts(release):
        with suppress(CellProblem):
            for name in companions.NAMES:
                final = (wheel for wheel in indexes.main(name) if not (wheel.yanked or wheel.version.is_prerelease))
                yield name, companions.release(name, torch, {wheel.version.release for wheel in final})


def _release(wanted: str, indexes: Indexes | None) -> str:
    if wanted == "nightly" or len(versions.parts(wanted)) > 2:
        return wanted
    with suppress(CellProblem):  # The Dockerfile may reach an index that this machine cannot.
        if found := indexes and newest_match(wanted, indexes.main("torch")):
            return str(found)
    return wheels.newest_release(wanted) or wanted


FindBase = Callable[[WantedBase], str]
"""Gives the name of an image that exists."""


@dataclass(frozen=True)
class Recipe:
    """Everything that is needed to build the user's Dockerfile for one cell."""

    file: Dockerfile
    """As it reads with the cell's arguments, before any base is swapped."""
    text: str
    """What is built. Its lines have the same numbers as the file's."""
    context: Path
    target: str | None
    arguments: Mapping[str, str]
    secrets: Mapping[str, str]
    bases: Mapping[str, str]
    """For each image that the file stands on, the one that is used."""
    changes: list[LineChange]
    """What would make the user's file build this cell by default."""

    @property
    def notes(self) -> list[str]:
        """Returns a note for each argument that the file does not declare, since BuildKit does not warn of those."""
        declared = {argument.name for argument in self.file.arguments}
        unused = [
            name for name in self.arguments if name not in declared and not re.search("(?i)_proxy$|^BUILDKIT_", name)
        ]
        return [f"{self.file.name} has no `ARG {name}`, so that argument has no effect" for name in unused]

    @property
    def base(self) -> BaseTag:
        """Returns the image under the final stage."""
        return clues.of_image(self.bases[self.file.final.lineage[0].image])


def context_for(own: UserDockerfile, folder: str) -> Path:
    """Returns the build's context: the one that is given, or else a guess. `folder` is the matrix file's."""
    if own.context:
        return Path(own.context)
    return dockerfiles.context_of(Dockerfile(Path(own.path), target=own.target), Path(folder))


def for_cell(own: UserDockerfile, context: Path, goal: Goal, arch: str, template: str, find: FindBase) -> Recipe:
    """Returns the recipe that builds the Dockerfile for a goal. `template` is the site's `base_image`."""
    original = Dockerfile(Path(own.path), None, own.target, arch)

    def read_with(asked: Goal) -> tuple[Dockerfile, dict[str, str]]:
        arguments = _arguments_for(original, own.args, asked)
        return Dockerfile(original.path, arguments, own.target, arch), arguments

    # An argument may need the CUDA's patch, which is known only once the base that it leads to has been found.
    is_exact = len(versions.parts(goal.cuda or "")) != 2
    file, arguments = read_with(goal if is_exact else replace(goal, cuda=f"{goal.cuda}.0"))
    unchanged = {image for _, image in _images_in(original)} if template == images.DEFAULT_TEMPLATE else set()
    patches = []
    if not is_exact:
        swapped = [_swapped(file, image, goal, template, find, unchanged) for _, image in _images_in(file)]
        patches = [base.cuda for base in map(clues.of_image, swapped) if base.family == "cuda" and base.cuda]
        file, arguments = read_with(replace(goal, cuda=patches[-1]) if patches else goal)
    bases = {image: _swapped(file, image, goal, template, find, unchanged) for _, image in _images_in(file)}
    constants = {name for name, text in own.args.items() if not PLACEHOLDER.search(text)}
    changes = _changes(original, file, {n: value for n, value in arguments.items() if n not in constants}, bases)
    return Recipe(file, _with_bases(file, bases), context, own.target, arguments, own.secrets, bases, changes)


def _images_in(file: Dockerfile) -> Iterator[tuple[Instruction, str]]:
    """Yields each image that the build stands on or takes files from, with the instruction that names it."""
    names = {stage.name for stage in file.stages}
    for stage in file.used:
        if not stage.parent:
            yield stage.start, stage.image
        for step in stage.steps:
            yield from ((step, name) for name in step.sources if name.lower() not in names and not name.isdigit())


def _swapped(file: Dockerfile, image: str, goal: Goal, template: str, find: FindBase, unchanged: set[str]) -> str:
    """Returns the image to use in this one's place.

    One of the file's own, `unchanged`, stays if it is what the cell asks.
    """
    base = clues.of_image(image)
    flavor = (goal.flavor if image == file.final.lineage[0].image else None) or base.flavor or "runtime"
    if base.family == "cuda" and (goal.cuda or goal.os or goal.flavor or goal.cudnn == "image"):
        has_cudnn = base.has_cudnn or goal.cudnn == "image"
        cuda, system = goal.cuda or str(base.cuda), goal.os or base.os
        wanted = (base.repository, system, flavor, has_cudnn)
        for own in map(clues.of_image, sorted(unchanged)):
            is_alike = (own.repository, own.os, own.flavor, own.has_cudnn) == wanted
            if is_alike and versions.matches(cuda, own.cuda or ""):
                return own.image
        template = _template_like(base) if template == images.DEFAULT_TEMPLATE else template
        cudnn = "image" if has_cudnn else "bundled"
        return find(WantedBase(cuda, cudnn, system or images.systems(cuda)[0], flavor, template))
    tag = base.tag
    if base.family == "pytorch" and (goal.cuda or goal.torch or goal.flavor):
        tag = clues.pytorch_tag(goal.torch or str(base.torch), goal.cuda or str(base.cuda), flavor)
    elif base.family == "python" and goal.python and not versions.matches(goal.python, tag.partition("-")[0]):
        tag = re.sub(r"^[\d.]+", goal.python, tag)
    elif base.family == "ubuntu" and goal.os and goal.os.startswith("ubuntu"):
        tag = goal.os.removeprefix("ubuntu")
    return image if tag == base.tag else f"{base.repository}:{tag}"


def _template_like(base: BaseTag) -> str:
    """Returns a template for images that are named like this one.

    A team's own CUDA images may leave the patch or the system out of their tags.
    """
    has_patch = len(versions.parts(base.cuda or "")) > 2 or base.repository.endswith("nvidia/cuda")
    cuda = "{cuda}" if has_patch else "{cuda_short}"
    return f"{base.repository}:{cuda}-{{flavor}}" + ("-{os}" if base.os else "")


def _with_bases(file: Dockerfile, bases: Mapping[str, str]) -> str:
    """Returns the file's text with its images swapped, and with every line at its old number."""
    edits = Edits(file.name, file.lines)
    for step, image in _images_in(file):
        if bases[image] == image:
            continue
        if step.keyword == "FROM":
            whole = " ".join(("FROM", *step.flags, bases[image], *step.arguments[1:]))
            edits.lines[step.lines[0] - 1 : step.lines[-1]] = [whole, *[""] * (len(step.lines) - 1)]
        else:
            edits.replace(step.lines, f"from={image}", f"from={bases[image]}")
    return "\n".join(edits.lines)


def _changes(
    original: Dockerfile, file: Dockerfile, arguments: Mapping[str, str], bases: Mapping[str, str]
) -> list[LineChange]:
    """Returns the changes that would make the file use these arguments and bases by default.

    A base keeps the repository that the file names, since a mirror is the business of the site.
    """
    edits, done = Edits(file.name, file.lines), set[str]()
    has_default = {argument.name for argument in original.arguments if argument.default is not None}
    for argument in original.arguments:
        name, value = argument.name, arguments.get(argument.name, argument.value)
        if value != argument.value and (argument.default is not None or name not in has_default | done):
            line = name if argument.default is None else f"{name}={argument.default}"
            edits.replace(argument.instruction.lines, line, f'{name}="{value}"' if " " in value else f"{name}={value}")
            done.add(name)
    before_stages = [n for a in file.arguments for n in a.instruction.lines if n < file.stages[0].start.lines[0]]
    for step, image in _images_in(file):
        old, new = clues.of_image(image), clues.of_image(bases[image])
        places = [*step.lines, *before_stages]
        new_tag = new.tag if new.family == old.family else old.tag
        if new_tag == old.tag:
            continue
        if "@" in image:
            for number in places:
                edits.lines[number - 1] = edits.lines[number - 1].replace(image[image.index("@") :], "")
        if not edits.replace(places, old.tag, new_tag):
            for old_part, new_part in zip(_tag_parts(old.tag), _tag_parts(new_tag), strict=False):
                if old_part == new_part or edits.replace(places, old_part, new_part):
                    continue
                if not edits.replace(places, old_part.removeprefix("ubuntu"), new_part.removeprefix("ubuntu")):
                    edits.replace(step.lines, step.arguments[0], f"{old.repository}:{new_tag}")
                    break
    return edits.changes


def _tag_parts(tag: str) -> list[str]:
    """Splits a tag at its dashes.

    A CUDA tag's cuDNN stays with its flavor, so that tags with and without it have the same number of parts.
    """
    return re.findall(r"cudnn\d*-\w+|[^-]+", tag)


def reading(file: Dockerfile, context: Path, arch: str) -> Reading:
    """Returns what the file installs, or an empty reading if it is not understood here.

    The build may still know how to read such a file.
    """
    with suppress(UsageError):
        return readings.of_dockerfile(file, context, arch)
    return Reading(file.path)


def as_it_stands(own: UserDockerfile, context: Path, arch: str) -> Reading:
    """Returns what the Dockerfile installs with only the matrix's arguments that are the same for every cell."""
    constants = {name: value for name, value in own.args.items() if "{" not in value}
    return reading(Dockerfile(Path(own.path), constants, own.target, arch), context, arch)


def promise(cell: Cell, goal: Goal, own: UserDockerfile, recipe: Recipe, env: Mapping[str, str], arch: str) -> Promise:
    """Returns what the built image must hold to stand for the cell. `env` has the built image's variables."""
    base, steps = recipe.base, (step for stage in recipe.file.final.lineage for step in stage.steps)
    sets_it_itself = any(step.keyword == "ENV" and "CUDA_VERSION" in step.arguments[::2] for step in steps)
    of_tag = base.cuda if base.family in ("cuda", "pytorch") else None
    toolkit = of_tag if sets_it_itself else env.get("CUDA_VERSION") or of_tag
    in_name = (base.os, base.flavor, *base.tag.split("-"))
    was_swapped = clues.of_image(recipe.file.final.lineage[0].image).family == "cuda"  # A site's tags may not tell.
    original = as_it_stands(own, recipe.context, arch)
    own_cuda, own_torch = original.cuda, original.says("torch")
    now = reading(recipe.file, recipe.context, arch)
    build = now.says("build")
    wanted_torch, _, wanted_build = (cell.torch or "").partition("+")
    return Promise(
        cuda=cell.cuda,
        torch=goal.torch if wanted_torch == "latest" else wanted_torch or None,
        build=wanted_build or None,
        cudnn=goal.cudnn if cell.cudnn == "latest" else cell.cudnn,
        python=cell.python,
        arch=arch,
        toolkit=toolkit,
        written_build=build.value if build and not build.indirect and base.family != "pytorch" else None,
        is_todays=bool(own_cuda and versions.matches(own_cuda.value, cell.cuda or ""))
        and (not goal.torch or bool(own_torch and versions.matches(wanted_torch, own_torch.value))),
        missed={
            axis: f"the image stands on {base.image}, but the cell asks for {axis} {wanted}"
            for axis, wanted in (("os", cell.os), ("flavor", cell.flavor))
            if wanted and wanted not in in_name and not was_swapped
        },
        advice=_advice(now, recipe),
    )


def _advice(installed: Reading, recipe: Recipe) -> dict[str, str]:
    """Returns, for each part of the stack, how to change the Dockerfile so that a cell can choose it."""
    name = recipe.file.name
    torch, build = installed.says("torch"), installed.says("build")
    by_argument = "add `ARG PYTORCH_VERSION={}` to the stage, and install `torch==${{PYTORCH_VERSION}}`"
    opening = by_argument.format(torch.value if torch else "2.8.0")
    if not torch:
        about_torch = f"no build argument chooses torch in {name}: {opening}"
    elif carrier := next((a.name for a in recipe.file.arguments if torch.value in (a.value, f"{a.value}.0")), None):
        about_torch = f'{name} takes torch from the argument {carrier}: set `args: {{{carrier}: "{{torch}}"}}`'
    elif files.without_line(torch.where) == name:
        about_torch = f"{torch.where} pins torch {torch.value}: {opening} there"
    else:
        about_torch = (
            f"{torch.where} pins torch {torch.value}: {opening} in {name}, after that file or in place of its pin"
        )
    pinned = f"{build.where} chooses torch's {build.value} build" if build else "pip takes PyPI's only build of torch"
    index = f"add `ARG TORCH_BACKEND={build.value if build else 'cu128'}`, and install torch with"
    return {
        "torch": f"{about_torch}. Or leave the file as it is, and start from `validator init --from {name}`",
        "build": f"{pinned}: {index} `--index-url https://download.pytorch.org/whl/${{TORCH_BACKEND}}`",
        "cuda": f"{name} stands on {recipe.base.image}, which validator cannot swap: choose the base with an ARG, and "
        'set it as in `args: {BASE_IMAGE: "example/base:{cuda}"}`',
        "python": f"add `ARG PYTHON_VERSION` to {name}, and use it where the file installs Python",
        "cudnn": f"torch brings its own cuDNN: add `ARG CUDNN_VERSION` to {name}, and install that wheel after torch",
        "base": f"choose the base of {name} with an ARG, and set it under `args` with {{os}} and {{flavor}}",
    }


def ignored(dockerfile: Path, context: Path, secrets: Sequence[str] = ()) -> list[str]:
    """Returns the patterns of the project's .dockerignore, and more for the secrets' files and validator's output.

    That output changes while cells are built, so `COPY . .` would never come from the cache.
    """
    options = (dockerfile.with_name(f"{dockerfile.name}.dockerignore"), context / ".dockerignore")
    text = next((files.text_of(path) for path in options if path.is_file()), "")
    patterns = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    folders = (logs.parent for depth in ("*", "*/*") for logs in context.glob(f"{depth}/logs"))
    ours = [folder for folder in folders if user_files.is_output(folder)]
    inside = [path for path in (*ours, *map(Path, secrets)) if path.is_relative_to(context)]
    return patterns + [path.relative_to(context).as_posix() for path in inside]
