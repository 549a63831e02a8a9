"""What a matrix file says, once it is normalised."""

from validator.matrix.model.additions import Extras, OwnCheck, OwnDockerfile, Package, as_one_install, in_brackets
from validator.matrix.model.cell import AXES, DEFAULTS, Cell, Row, is_torch_source, value_matches
from validator.matrix.model.matrix import (
    LARGEST_SEED,
    MOST_CASES,
    USUAL_CASES,
    Expectation,
    Include,
    Matrix,
    WorkflowRow,
)
from validator.matrix.model.places import Cluster, Site, Slurm, Target

__all__ = [
    "AXES",
    "DEFAULTS",
    "LARGEST_SEED",
    "MOST_CASES",
    "USUAL_CASES",
    "Cell",
    "Cluster",
    "Expectation",
    "Extras",
    "Include",
    "Matrix",
    "OwnCheck",
    "OwnDockerfile",
    "Package",
    "Row",
    "Site",
    "Slurm",
    "Target",
    "WorkflowRow",
    "as_one_install",
    "in_brackets",
    "is_torch_source",
    "value_matches",
]
