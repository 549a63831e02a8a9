"""How the user's Dockerfile is built for one cell: with which arguments, and on which bases.

A base is swapped in a copy of the file. BuildKit's own way, a named context, does nothing and says nothing if the name
differs at all from the file's.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from validator import versions
from validator.catalog import images
from validator.matrix.dockerfile import PLACEHOLDER
from validator.matrix.model import OwnDockerfile
from validator.projects import base_tags, build_arguments, dockerfile_needs
from validator.projects.base_tags import BaseTag
from validator.projects.build_arguments import Goal
from validator.projects.dockerfiles import Dockerfile, Instruction
from validator.projects.edits import Edits
from validator.resolving.base_images import WantedBase
from validator.results import LineChange

FindBase = Callable[[WantedBase], str]
"""Gives the name of an image that exists."""


@dataclass(frozen=True)
class Recipe:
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
        """BuildKit does not warn of an argument that it never uses."""
        declared = {argument.name for argument in self.file.arguments}
        unused = [
            name for name in self.arguments if name not in declared and not re.search("(?i)_proxy$|^BUILDKIT_", name)
        ]
        return [f"{self.file.name} has no `ARG {name}`, so that argument has no effect" for name in unused]

    @property
    def base(self) -> BaseTag:
        """The image under the final stage."""
        return base_tags.read(self.bases[self.file.final.lineage[0].image])


def context_for(own: OwnDockerfile, folder: str) -> Path:
    """`folder` is the matrix file's."""
    if own.context:
        return Path(own.context)
    return dockerfile_needs.context_of(Dockerfile(Path(own.path), target=own.target), Path(folder))


def for_cell(own: OwnDockerfile, context: Path, goal: Goal, arch: str, template: str, find: FindBase) -> Recipe:
    """`template` is the site's `base_image`."""
    original = Dockerfile(Path(own.path), None, own.target, arch)

    def read_with(asked: Goal) -> tuple[Dockerfile, dict[str, str]]:
        arguments = build_arguments.chosen(original, own.args, asked)
        return Dockerfile(original.path, arguments, own.target, arch), arguments

    # An argument may need the CUDA's patch, which is known only once the base that it leads to has been found.
    is_exact = len(versions.parts(goal.cuda or "")) != 2
    file, arguments = read_with(goal if is_exact else replace(goal, cuda=f"{goal.cuda}.0"))
    unchanged = {image for _, image in _images_in(original)} if template == images.DEFAULT_TEMPLATE else set()
    patches = []
    if not is_exact:
        swapped = [_swapped(file, image, goal, template, find, unchanged) for _, image in _images_in(file)]
        patches = [base.cuda for base in map(base_tags.read, swapped) if base.family == "cuda" and base.cuda]
        file, arguments = read_with(replace(goal, cuda=patches[-1]) if patches else goal)
    bases = {image: _swapped(file, image, goal, template, find, unchanged) for _, image in _images_in(file)}
    constants = {name for name, text in own.args.items() if not PLACEHOLDER.search(text)}
    changes = _changes(original, file, {n: value for n, value in arguments.items() if n not in constants}, bases)
    return Recipe(file, _with_bases(file, bases), context, own.target, arguments, own.secrets, bases, changes)


def _images_in(file: Dockerfile) -> Iterator[tuple[Instruction, str]]:
    names = {stage.name for stage in file.stages}
    for stage in file.used:
        yield from [(stage.start, stage.image)] if not stage.parent else []
        for step in stage.steps:
            yield from ((step, name) for name in step.sources if name.lower() not in names and not name.isdigit())


def _swapped(file: Dockerfile, image: str, goal: Goal, template: str, find: FindBase, unchanged: set[str]) -> str:
    """The image to use in this one's place. One of the file's own, `unchanged`, stays if it is what the cell asks."""
    base = base_tags.read(image)
    flavor = (goal.flavor if image == file.final.lineage[0].image else None) or base.flavor or "runtime"
    if base.family == "cuda" and (goal.cuda or goal.os or goal.flavor or goal.cudnn == "image"):
        has_cudnn = base.has_cudnn or goal.cudnn == "image"
        cuda, system = goal.cuda or str(base.cuda), goal.os or base.os
        for own in map(base_tags.read, sorted(unchanged)):
            is_alike = (own.repository, own.os, own.flavor, own.has_cudnn) == (
                base.repository,
                system,
                flavor,
                has_cudnn,
            )
            if is_alike and versions.matches(cuda, own.cuda or ""):
                return own.image
        template = _template_like(base) if template == images.DEFAULT_TEMPLATE else template
        cudnn = "image" if has_cudnn else "bundled"
        return find(WantedBase(cuda, cudnn, system or images.systems(cuda)[0], flavor, template))
    tag = base.tag
    if base.family == "pytorch" and (goal.cuda or goal.torch or goal.flavor):
        tag = base_tags.pytorch_tag(goal.torch or str(base.torch), goal.cuda or str(base.cuda), flavor)
    elif base.family == "python" and goal.python and not versions.matches(goal.python, tag.partition("-")[0]):
        tag = re.sub(r"^[\d.]+", goal.python, tag)
    elif base.family == "ubuntu" and goal.os and goal.os.startswith("ubuntu"):
        tag = goal.os.removeprefix("ubuntu")
    return image if tag == base.tag else f"{base.repository}:{tag}"


def _template_like(base: BaseTag) -> str:
    """A team's own CUDA images may leave the patch or the system out of their tags."""
    cuda = (
        "{cuda}"
        if len(versions.parts(base.cuda or "")) > 2 or base.repository.endswith("nvidia/cuda")
        else "{cuda_short}"
    )
    return f"{base.repository}:{cuda}-{{flavor}}" + ("-{os}" if base.os else "")


def _with_bases(file: Dockerfile, bases: Mapping[str, str]) -> str:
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
    """A base keeps the repository that the file names, since a mirror is the business of the site."""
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
        old, new = base_tags.read(image), base_tags.read(bases[image])
        places = [*step.lines, *before_stages]
        new_tag = new.tag if new.family == old.family else old.tag
        if new_tag == old.tag:
            continue
        if "@" in image:
            for number in places:
                edits.lines[number - 1] = edits.lines[number - 1].replace(image[image.index("@") :], "")
        if not edits.replace(places, old.tag, new_tag):
            for old_part, new_part in zip(_parts(old.tag), _parts(new_tag), strict=False):
                is_found = old_part == new_part or edits.replace(places, old_part, new_part)
                if not is_found and not edits.replace(
                    places, old_part.removeprefix("ubuntu"), new_part.removeprefix("ubuntu")
                ):
                    edits.replace(step.lines, step.arguments[0], f"{old.repository}:{new_tag}")
                    break
    return edits.changes


def _parts(tag: str) -> list[str]:
    """A CUDA tag's cuDNN stays with its flavor, so that tags with and without it have the same number of parts."""
    return re.findall(r"cudnn\d*-\w+|[^-]+", tag)
