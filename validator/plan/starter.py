"""Chooses the cells of a first matrix for some hosts, and writes that matrix."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from validator.catalog import defects
from validator.judging.hosts import models
from validator.judging.judge import Judgement
from validator.matrix.expand import Published, built_in
from validator.matrix.model import Cell, Target
from validator.model import CellResult, Host
from validator.plan import tables
from validator.plan.forecast import forecast
from validator.resolving.stacks import Resolver
from validator.util import versions
from validator.util.errors import CellProblem, UsageError

_TORCHES_PER_CUDA = 2
_SOUND, _LIMITED, USELESS = range(3)
_DEFECTS = {defect.cause for defect in defects.DEFECTS}


class Grade(NamedTuple):
    """How well a combination suits the hosts, and why not better."""

    level: int
    reason: str = ""
    exists: bool = True


@dataclass(frozen=True)
class Choice:
    """The CUDA and torch versions of a first matrix, and the pairs of them that it leaves out."""

    cudas: list[str]
    torches: list[str]
    excluded: dict[tuple[str, str], str]
    """Why, by CUDA and torch."""

    @property
    def size(self) -> int:
        return len(self.cudas) * len(self.torches) - len(self.excluded)


def choose(hosts: Sequence[Host], published: Published = built_in, resolver: Resolver | None = None) -> Choice:
    """Chooses the newest CUDA that suits every host and one to fall back on, each with its newest torch releases.

    With `resolver`, it chooses only among the builds that its indexes have.

    With `resolver`, only among the builds that its indexes have.
    """
    cudas, torches = (_minors(published(axis)) for axis in ("cuda", "torch"))
    grades = {
        (cuda, torch): grade(Cell(cuda=cuda, torch=torch), hosts, resolver) for cuda in cudas for torch in torches
    }
    best = min(grade.level for grade in grades.values())
    if best == USELESS:
        raise UsageError(f"no known combination suits {'every' if hosts[1:] else 'this'} host: {_commonest(grades)}")
    suiting = {cuda: [torch for torch in torches if grades[cuda, torch].level == best] for cuda in cudas}
    first, *older = (cuda for cuda in cudas if suiting[cuda])
    other_major = [cuda for cuda in older if versions.parts(cuda)[0] == versions.parts(first)[0] - 1]
    current = [cuda for cuda in other_major if versions.parts(cuda)[0] >= 12]  # CUDA 11's images are retired.
    chosen = [*(current or older)[:1], first]
    picked = sorted({torch for cuda in chosen for torch in suiting[cuda][:_TORCHES_PER_CUDA]}, key=versions.parts)
    pairs = [(cuda, torch) for cuda in chosen for torch in picked]
    return Choice(chosen, picked, {pair: grades[pair].reason for pair in pairs if grades[pair].level > best})


def _minors(released: Sequence[str]) -> list[str]:
    return sorted({versions.trim(version, 2) for version in released}, key=versions.parts, reverse=True)


def _commonest(grades: Mapping[tuple[str, str], Grade]) -> str:
    """Returns the reason that most of the grades give.

    That a combination does not exist says nothing about the hosts, so other reasons come first.
    """
    existing = [grade for grade in grades.values() if grade.exists]
    reasons = [grade.reason for grade in existing or grades.values()]
    return max(dict.fromkeys(reasons), key=reasons.count)


def grade(cell: Cell, hosts: Sequence[Host], resolver: Resolver | None) -> Grade:
    """Returns the worst grade that a cell gets on any of the hosts."""
    found = []
    for host in hosts:
        try:
            stack, problems = tables.stack(cell, host.arch)
        except CellProblem as problem:
            return Grade(USELESS, problem.summary, exists=False)
        for gpu in models(host):
            outlook = forecast(CellResult(id=cell.id), stack, host, gpu, has_images=True, more=problems)
            found.append(_grade_of_outlook(outlook, described=bool(gpu and host.driver)))
    worst = max(found, key=lambda grade: grade.level)
    if resolver and worst.level != USELESS:
        try:
            resolver.stack(cell)
        except CellProblem as problem:
            return Grade(USELESS, problem.summary)
    return worst


def _grade_of_outlook(outlook: Judgement, described: bool) -> Grade:
    """Grades the prediction for one GPU.

    A known defect counts for nothing here: on some GPUs every current cuDNN has one.
    """
    limits = [finding.summary for finding in outlook.findings if finding.id in set(outlook.shown) - _DEFECTS]
    if outlook.verdict == "fail":
        return Grade(USELESS, outlook.findings[0].summary)
    if outlook.verdict == "unverified" and described:
        return Grade(USELESS, outlook.notes[0] if outlook.notes else outlook.findings[0].summary)
    return Grade(_LIMITED, limits[0]) if limits else Grade(_SOUND)


NEXT_STEPS = (
    "# `validator plan` predicts these cells, `validator run` measures them, and `validator recommend` picks one."
)


def render(choice: Choice, suits: str, targets: Sequence[Target], settings: Mapping[str, str]) -> str:
    lines = [
        f"# Chosen for {suits}.",
        NEXT_STEPS,
        "matrix:",
        "  # The base image, nvidia/cuda:X.Y.Z-runtime-ubuntu*. It also picks torch's build: the nearest of its major.",
        f"  cuda: {json.dumps(choice.cudas)}",
        '  # A release, a prefix, latest, a build such as 2.8.0+cu126, or a range such as ">=2.8".',
        f"  torch: {json.dumps(choice.torches)}",
        "  # The cuDNN that torch loads: its own, latest, a version such as 9.24, or the image's.",
        "  cudnn: [bundled]",
        '  # python: ["3.12"]',
    ]
    if choice.excluded:
        lines.append("  exclude:")
    for (cuda, torch), reason in choice.excluded.items():
        lines += [f"    # {reason}", f'    - {{cuda: "{cuda}", torch: "{torch}"}}']
    return "\n".join([*lines, *closing_lines(targets, settings), ""])


def closing_lines(targets: Sequence[Target], settings: Mapping[str, str]) -> list[str]:
    """Returns what follows the cells in every matrix that `init` writes."""
    lines = [
        "",
        "# quick, standard or full.",
        "suite: standard",
        "# Features whose failure fails a cell, where it would otherwise only limit it.",
        "# require: [ptx, compile]",
        "",
        "# The hosts that the shipped cell must work on. `recommend` wants a report from each.",
    ]
    rows = [{"gpu": t.gpu, "driver": t.driver} | ({"arch": t.arch} if t.arch else {}) for t in targets]
    flows = [", ".join(f"{key}: {json.dumps(value)}" for key, value in row.items()) for row in rows]
    if flows:
        lines += ["targets:", *(f"  - {{{flow}}}" for flow in flows)]
    else:
        lines += ["# targets:", '#   - {gpu: "A100", driver: "535"}']
    if settings:
        lines += ["", "# Where images and wheels come from."]
        lines += [f"{key}: {json.dumps(value)}" for key, value in settings.items()]
    return lines
