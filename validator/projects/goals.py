"""From a cell's axes to the exact values that its Dockerfile is given."""

import re
from contextlib import suppress
from pathlib import Path

from validator import redact, versions
from validator.catalog import wheels
from validator.errors import CellProblem, DoesNotExist, UsageError
from validator.matrix import dockerfile, variables
from validator.matrix.dockerfile import PLACEHOLDER
from validator.matrix.model import Cell, OwnDockerfile, is_torch_source
from validator.projects import files, stack_wheels
from validator.projects.build_arguments import Goal
from validator.projects.dockerfiles import Dockerfile
from validator.resolving.torch_builds import newest_match
from validator.sources.indexes import Indexes

_AXIS_BEHIND = {"cuda_short": "cuda", "build": "cuda", "torchvision": "torch"}
_CREDENTIAL = re.compile(r":([^\s:@/]+)@|(?:password|token)\W+([^\s\"']+)", re.IGNORECASE)
"""Inside a secret file, such as a netrc or a pip.conf."""


def check(own: OwnDockerfile, cell: Cell) -> None:
    """Refuses what no build could make up for."""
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


def check_secrets(own: OwnDockerfile) -> None:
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
            redact.remember(text := files.text_of(Path(source)))
            for found in _CREDENTIAL.finditer(text):
                redact.remember(found[1] or found[2])


def goal_of(cell: Cell, own_torch: str | None, arch: str, indexes: Indexes | None) -> Goal:
    """`own_torch` is the one that the file installs anyway. Without `indexes`, the built-in facts name the release."""
    if cell.cuda == "cpu":
        raise DoesNotExist("not-a-cuda-cell", "a CPU build has nothing to test on a GPU")
    wanted, _, build = (cell.torch or "").partition("+")
    release = _release(wanted, indexes) if wanted else None
    if cell.cuda and not build:
        known = wheels.torch_builds(release or stack_wheels.newest_release(own_torch or "") or "", arch)
        nearest = wheels.nearest_build(cell.cuda, known or wheels.build_lines())
        if release and known and not nearest:
            fix = f"use CUDA {' or '.join(map(versions.cuda_of, known))} with it, or choose another torch"
            summary = f"there is no torch {release} for CUDA {versions.parts(cell.cuda)[0]} on {arch}"
            raise DoesNotExist("no-matching-wheel", summary, fix)
        build = nearest or versions.build_of(cell.cuda)
    cudnn = cell.cudnn
    if cudnn and cudnn not in ("bundled", "image"):
        offered = wheels.cudnn_releases(cell.cuda or stack_wheels.usual_cuda(release or own_torch or "latest"), arch)
        cudnn = versions.newest([v for v in offered if cudnn == "latest" or versions.matches(cudnn, v)] or [cudnn])
    return Goal(cell.cuda, release, build or None, cudnn, cell.python, cell.os, cell.flavor)


def _release(wanted: str, indexes: Indexes | None) -> str:
    if wanted == "nightly" or len(versions.parts(wanted)) > 2:
        return wanted
    with suppress(CellProblem):  # The Dockerfile may reach an index that this machine cannot.
        if found := indexes and newest_match(wanted, indexes.main("torch")):
            return str(found)
    return stack_wheels.newest_release(wanted) or wanted
