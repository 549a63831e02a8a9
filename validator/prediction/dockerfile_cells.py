"""What a cell from the user's Dockerfile will hold, as far as reading the file can tell."""

from contextlib import suppress

from validator import versions
from validator.catalog import images
from validator.diagnosis import axes
from validator.errors import CellProblem, CombinationFault
from validator.matrix.model import Cell, Matrix, OwnDockerfile
from validator.prediction import offline
from validator.projects import goals, promises, recipes, stack_wheels
from validator.projects.stack_today import Project
from validator.resolving import base_images
from validator.resolving.base_images import WantedBase
from validator.resolving.stacks import Stack
from validator.results import OwnBuild


def expected(cell: Cell, own: OwnDockerfile, matrix: Matrix, arch: str) -> tuple[Stack | None, OwnBuild, list[str]]:
    """Its stack if the file tells it, how it will be built, and notes. Raises the fault of an axis that is pinned."""
    context = recipes.context_for(own, matrix.folder)
    before = promises.as_it_stands(own, context, arch).says("torch")
    goal = goals.goal_of(cell, before.value if before else None, arch, None)

    def find(wanted: WantedBase) -> str:
        template = images.DEFAULT_TEMPLATE if not matrix.site.base_image else wanted.base_image
        offline.base(template, wanted)  # It raises for a tag that NVIDIA never published.
        return (base_images.known(wanted.base_image, wanted) or base_images.possible(wanted.base_image, wanted)[::-1])[
            0
        ]

    recipe = recipes.for_cell(own, context, goal, arch, images.DEFAULT_TEMPLATE, find)
    how = OwnBuild(target=recipe.target, args=dict(recipe.arguments), bases=dict(recipe.bases))
    after, base = Project([promises.reading(recipe.file, context, arch)], [], []), recipe.base
    torch, build = after.says("torch"), after.says("build")
    if base.family == "pytorch" and torch and torch.where == recipe.file.where(recipe.file.final.lineage[0].start):
        release, torch_cuda = str(base.torch), str(base.cuda)
    elif torch and not torch.indirect and (build or not after.has_unknown_index):
        release, torch_cuda = (
            torch.value,
            versions.cuda_of(build.value) if build else stack_wheels.usual_cuda(torch.value),
        )
    else:
        return None, how, recipe.notes
    promise = promises.promise(Cell(cell.cuda, None, cell.torch), goal, own, recipe, {}, arch)
    held = axes.Contents(stack_wheels.newest_release(release) or release, torch_cuda)
    if miss := next((miss for miss in axes.misses(promise, held) if promise.toolkit or not cell.cuda), None):
        raise CombinationFault("axis-not-in-image", miss.summary.replace(" has ", " will have ", 1), miss.fix)
    with suppress(CellProblem):
        flavor = base.flavor if base.family == "cuda" or base.flavor == "devel" else "base"
        like = Cell(
            base.cuda or torch_cuda, None, f"{release}+{versions.build_of(torch_cuda)}", cell.python, base.os, flavor
        )
        return offline.stack(like, arch)[0], how, recipe.notes
    return None, how, recipe.notes
