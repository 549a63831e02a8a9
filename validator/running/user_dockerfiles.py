"""The stages of a cell that is built from the user's own Dockerfile."""

from dataclasses import replace

from validator.backends.interface import Backend, Base
from validator.matrix.model import Cell, Matrix, UserDockerfile
from validator.model import CellResult, OwnBuild
from validator.projects import dockerfile_cells
from validator.running.stages import DockerfileCell, with_resolved
from validator.sources.indexes import Indexes
from validator.util.tasks import Task


def choose(cell: Cell, own: UserDockerfile, matrix: Matrix, arch: str, indexes: Indexes) -> DockerfileCell:
    dockerfile_cells.check(own, cell)
    context = dockerfile_cells.context_for(own, matrix.folder)
    torch = dockerfile_cells.as_it_stands(own, context, arch).says("torch")
    goal = dockerfile_cells.goal_of(cell, torch.value if torch else None, arch, indexes)
    return DockerfileCell(own, context, goal, indexes.sources.base_image)


def build(
    asked: Cell, cell: DockerfileCell, record: CellResult, backend: Backend, task: Task
) -> tuple[CellResult, DockerfileCell, Base]:
    arch = backend.machine.host.arch
    recipe = dockerfile_cells.for_cell(
        cell.own, cell.context, cell.goal, arch, cell.template, lambda wanted: backend.find_base(wanted, task)
    )
    base = backend.from_dockerfile(recipe, task)
    how = OwnBuild(target=recipe.target, args=dict(recipe.arguments), bases=dict(recipe.bases), changes=recipe.changes)
    promise = dockerfile_cells.promise(asked, cell.goal, cell.own, recipe, base.env, arch)
    return with_resolved(record, recipe.notes, dockerfile=how), replace(cell, promise=promise), base
