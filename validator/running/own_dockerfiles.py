"""The stages of a cell that is built from the user's own Dockerfile."""

from dataclasses import replace

from validator.backends.interface import Backend, Base
from validator.matrix.model import Cell, Matrix, OwnDockerfile
from validator.projects import goals, promises, recipes
from validator.results import CellResult, OwnBuild
from validator.running.stages import DockerfileCell, knowing
from validator.sources.indexes import Indexes
from validator.tasks import Task


def choose(cell: Cell, own: OwnDockerfile, matrix: Matrix, arch: str, indexes: Indexes) -> DockerfileCell:
    goals.check(own, cell)
    context = recipes.context_for(own, matrix.folder)
    torch = promises.as_it_stands(own, context, arch).says("torch")
    goal = goals.goal_of(cell, torch.value if torch else None, arch, indexes)
    return DockerfileCell(own, context, goal, indexes.sources.base_image)


def build(
    asked: Cell, cell: DockerfileCell, record: CellResult, backend: Backend, task: Task
) -> tuple[CellResult, DockerfileCell, Base]:
    arch = backend.machine.host.arch
    recipe = recipes.for_cell(
        cell.own, cell.context, cell.goal, arch, cell.template, lambda wanted: backend.find_base(wanted, task)
    )
    base = backend.from_dockerfile(recipe, task)
    how = OwnBuild(target=recipe.target, args=dict(recipe.arguments), bases=dict(recipe.bases), changes=recipe.changes)
    promise = promises.promise(asked, cell.goal, cell.own, recipe, base.env, arch)
    return knowing(record, recipe.notes, dockerfile=how), replace(cell, promise=promise), base
