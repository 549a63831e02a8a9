"""Finds the pins that keep a project's packages from being installed with a cell's torch."""

import re
from collections.abc import Callable, Sequence

from packaging.requirements import Requirement

from validator.errors import CellProblem, CombinationFault
from validator.matrix.model import Package
from validator.resolving import giving_way
from validator.resolving.locks import Unavailable
from validator.results import Pin

_MOST_ATTEMPTS = 12

Resolve = Callable[[Sequence[Package]], list[Pin]]


def explained(problem: Unavailable, packages: Sequence[Package], resolve: Resolve, torch: str) -> CombinationFault:
    """A pin is blamed only if the packages can be installed without it, and not with it."""
    try:
        culprits, pins = _culprits(problem.summary, packages, resolve)
    except CellProblem:
        culprits, pins = [], []
    if not culprits:
        involved = [giving_way.described(package) for package in _mentioned(problem.summary, packages)]
        fix = f"drop or replace {' or '.join(involved[:4])}, or choose a torch that it supports" if involved else None
        return CombinationFault("dependency-conflict", problem.summary, fix)
    names = {giving_way.name_of(package) for package in culprits}
    fitting = " and ".join(f"{pin.name} {pin.version}" for pin in pins if pin.name in names)
    named = " and ".join(map(giving_way.described, culprits))
    return CombinationFault(
        "dependency-conflict",
        f"{named} {'hold' if culprits[1:] else 'holds'} the project back from torch {torch}. {problem.summary}",
        f"loosen {'these pins' if culprits[1:] else 'that pin'}"
        + (f": {fitting} can be installed with it" if fitting else ""),
    )


def _mentioned(words: str, packages: Sequence[Package]) -> list[Package]:
    names = set(re.findall(r"[a-z0-9][a-z0-9-]*", words))
    return [package for package in packages if giving_way.name_of(package) in names]


def _culprits(words: str, packages: Sequence[Package], resolve: Resolve) -> tuple[list[Package], list[Pin]]:
    """Loosens the pins that the resolver speaks of until it succeeds, and then puts back each that it can."""

    def without(pins: Sequence[Package]) -> list[Pin] | Unavailable:
        try:
            return resolve([giving_way.loosened(package) if package in pins else package for package in packages])
        except Unavailable as problem:
            return problem

    loose: list[Package] = []
    for _ in range(_MOST_ATTEMPTS):
        more = [p for p in _mentioned(words, packages) if p not in loose and Requirement(p.text).specifier]
        if not more:
            break
        loose += more
        if isinstance(found := without(loose), Unavailable):
            words = found.summary
            continue
        for package in loose[:_MOST_ATTEMPTS] if loose[1:] else ():
            others = [other for other in loose if other is not package]
            if not isinstance(attempt := without(others), Unavailable):
                loose, found = others, attempt
        return loose, found
    return [], []
