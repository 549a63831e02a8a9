"""What an image from the user's Dockerfile must hold to count as its cell, and how to open up what the file pins."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from validator import versions
from validator.diagnosis.axes import Promise
from validator.errors import UsageError
from validator.matrix.model import Cell, OwnDockerfile
from validator.projects import base_tags, readings
from validator.projects.build_arguments import Goal
from validator.projects.dockerfiles import Dockerfile
from validator.projects.recipes import Recipe
from validator.projects.stack_today import Project, Source


def reading(file: Dockerfile, context: Path, arch: str) -> Source:
    """What the file installs. The build may know how to read a file that is not understood here."""
    with suppress(UsageError):
        return readings.of_dockerfile(file, context, arch)
    return Source(file.path)


def as_it_stands(own: OwnDockerfile, context: Path, arch: str) -> Project:
    """With the matrix's arguments that are the same for every cell."""
    constants = {name: value for name, value in own.args.items() if "{" not in value}
    return Project([reading(Dockerfile(Path(own.path), constants, own.target, arch), context, arch)], [], [])


def promise(cell: Cell, goal: Goal, own: OwnDockerfile, recipe: Recipe, env: Mapping[str, str], arch: str) -> Promise:
    """`env` has the built image's variables."""
    base, steps = recipe.base, (step for stage in recipe.file.final.lineage for step in stage.steps)
    sets_it_itself = any(step.keyword == "ENV" and "CUDA_VERSION" in step.arguments[::2] for step in steps)
    of_tag = base.cuda if base.family in ("cuda", "pytorch") else None
    toolkit = of_tag if sets_it_itself else env.get("CUDA_VERSION") or of_tag
    in_name = (base.os, base.flavor, *base.tag.split("-"))
    was_swapped = base_tags.read(recipe.file.final.lineage[0].image).family == "cuda"  # A site's tags may not tell.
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


def _advice(installed: Source, recipe: Recipe) -> dict[str, str]:
    name = recipe.file.name
    torch, build = installed.says("torch"), installed.says("build")
    by_argument = "add `ARG PYTORCH_VERSION={}` to the stage, and install `torch==${{PYTORCH_VERSION}}`"
    opening = by_argument.format(torch.value if torch else "2.8.0")
    if not torch:
        about_torch = f"no build argument chooses torch in {name}: {opening}"
    elif carrier := next((a.name for a in recipe.file.arguments if torch.value in (a.value, f"{a.value}.0")), None):
        about_torch = f'{name} takes torch from the argument {carrier}: set `args: {{{carrier}: "{{torch}}"}}`'
    elif re.sub(r":\d+$", "", torch.where) == name:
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
