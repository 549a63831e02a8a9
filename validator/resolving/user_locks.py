"""Locks the user's packages beside a cell's torch, if it has one, which they may never move or replace.

Where the two cannot be installed together, it finds the pins that are to blame.
"""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from email import message_from_string

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from validator.libraries import companions
from validator.matrix.model import Package
from validator.model import Pin
from validator.resolving import pin_overrides
from validator.resolving.locks import Platform, Unavailable, local_path
from validator.resolving.relay import UserChoices
from validator.resolving.torch_builds import TorchBuild
from validator.resolving.user_packages import UserPackages
from validator.resolving.wheel_files import WheelFiles
from validator.sources.indexes import file_at
from validator.util import versions
from validator.util.errors import CellProblem, CombinationFault


def needed_by_roots(roots: Iterable[str], pins: Sequence[Pin], platform: Platform, files: WheelFiles) -> set[str]:
    """Returns the names of the requirements and of all that they need. It leaves out what NVIDIA's libraries need."""
    wheels = {pin.name: file_at(pin.url, sha256=pin.sha256) for pin in pins}
    waiting = [wanted for wanted in map(Requirement, roots) if platform.meets(wanted.marker)]
    seen: set[tuple[str, frozenset[str]]] = set()
    for wanted in waiting:  # It grows as dependencies are found.
        name = str(canonicalize_name(wanted.name))
        if (name, frozenset(wanted.extras)) in seen:
            continue
        seen.add((name, frozenset(wanted.extras)))
        wheel = wheels.get(name)
        if not wheel or (pin_overrides.is_of_the_stack(name) and name != "torch"):
            continue
        for text in message_from_string(files.metadata(wheel)).get_all("Requires-Dist", []):
            with suppress(InvalidRequirement):
                dependency = Requirement(text)
                if platform.meets(dependency.marker, wanted.extras):
                    waiting.append(dependency)
    return {name for name, _ in seen}


_MOST_ATTEMPTS = 12

Resolve = Callable[[Sequence[Package]], list[Pin]]


def explained(
    problem: Unavailable, packages: Sequence[Package], resolve: Resolve, torch: str | None
) -> CombinationFault:
    """Returns the conflict as a fault that names the user's pins behind it.

    A pin is blamed only if the packages can be installed without it, and not with it.
    """
    try:
        culprits, pins = _culprits(problem.proof, packages, resolve)
    except CellProblem:
        culprits, pins = [], []
    if not culprits:
        involved = [pin_overrides.described(package) for package in _mentioned(problem.proof, packages)]
        otherwise = ", or choose a torch that it supports" if torch else ""
        fix = f"drop or replace {' or '.join(involved[:4])}{otherwise}" if involved else None
        return CombinationFault("dependency-conflict", problem.summary, fix)
    names = {pin_overrides.name_of(package) for package in culprits}
    fitting = " and ".join(f"{pin.name} {pin.version}" for pin in pins if pin.name in names)
    named = " and ".join(map(pin_overrides.described, culprits))
    verb, which = ("hold", "these pins") if len(culprits) > 1 else ("holds", "that pin")
    fix = f"loosen {which}"
    if fitting:
        fix += f": {fitting} can be installed with it"
    summary = f"{named} {verb} the project back from torch {torch}: {problem.summary}"
    if not torch:
        summary = f"{named} cannot be installed with the other packages: {problem.summary}"
    return CombinationFault("dependency-conflict", summary, fix)


def _mentioned(words: str, packages: Sequence[Package]) -> list[Package]:
    names = set(re.findall(r"[a-z0-9][a-z0-9-]*", words))
    return [package for package in packages if pin_overrides.name_of(package) in names]


def _culprits(words: str, packages: Sequence[Package], resolve: Resolve) -> tuple[list[Package], list[Pin]]:
    """Returns the pins that cause a conflict, and the lock that is possible without them.

    It loosens the pins that the resolver speaks of until it succeeds, and then puts back each that it can.
    """

    def without(pins: Sequence[Package]) -> list[Pin] | Unavailable:
        try:
            return resolve([pin_overrides.loosened(package) if package in pins else package for package in packages])
        except Unavailable as problem:
            return problem

    loose: list[Package] = []
    for _ in range(_MOST_ATTEMPTS):
        more = [p for p in _mentioned(words, packages) if p not in loose and Requirement(p.text).specifier]
        if not more:
            break
        loose += more
        found = without(loose)
        if isinstance(found, Unavailable):
            words = found.proof
            continue
        if len(loose) == 1:
            return loose, found
        for package in loose[:_MOST_ATTEMPTS]:
            others = [other for other in loose if other is not package]
            attempt = without(others)
            if not isinstance(attempt, Unavailable):
                loose, found = others, attempt
        return loose, found
    return [], []


CUDNN = "nvidia-cudnn-cu"


@dataclass(frozen=True)
class OwnStack:
    """What a cell has before the user's packages are added: its torch, if any, with what that requires."""

    lock: Callable[..., list[Pin]]
    """`Locker.lock`, for the cell's platform."""
    needed_by: Callable[[Iterable[str], Sequence[Pin]], set[str]]
    """`needed_by_roots`, for the cell's platform."""
    torch: TorchBuild | None = None
    requirements: Sequence[str] = ()
    overrides: tuple[str, ...] = ()
    pins: Sequence[Pin] = ()


def held(pins: Sequence[Pin], loose: Container[str] = ()) -> tuple[str, ...]:
    """Returns constraints that hold the pins at their versions, except for `loose` and for local wheels."""
    return tuple(f"{pin.name}=={pin.version}" for pin in pins if pin.name not in loose and not local_path(pin))


def with_user_packages(
    cell: OwnStack, further: Sequence[str], user: UserPackages, is_pypi: bool
) -> tuple[list[Pin], list[str]]:
    """Returns the cell's pins with the user's packages added, and notes on what gave way.

    `further` are requirements that no file of the user's states.
    """
    try:
        return _with_user_packages(cell, further, user, is_pypi)
    except CombinationFault as conflict:
        # A companion that the matrix pins and that cannot be installed beside this torch gives way.
        pinned = [
            p for p in user.requirements if p.in_matrix and not p.axis and pin_overrides.name_of(p) in companions.NAMES
        ]
        as_in_files = [replace(p, in_matrix=False) if p in pinned else p for p in user.requirements]
        if conflict.package or not pinned:
            raise
        return _with_user_packages(cell, further, replace(user, requirements=as_in_files), is_pypi)


def _with_user_packages(
    cell: OwnStack, further: Sequence[str], user: UserPackages, is_pypi: bool
) -> tuple[list[Pin], list[str]]:
    adapted = pin_overrides.adapt(
        user.requirements, cell.pins, versions.parts(cell.torch.cuda)[0] if cell.torch else None
    )
    label = cell.torch.label if cell.torch else None
    kept, yielded = adapted.kept, adapted.yielded

    def attempt(packages: Sequence[Package]) -> list[Pin]:
        return resolve(cell, further, replace(user, requirements=list(packages)))

    # A lock's versions of what torch itself needs were chosen for the lock's torch. They stay only if they can.
    brought = {pin.name for pin in cell.pins} - {"numpy"}
    for_torch = [
        package
        for package in kept
        if package.kind in ("locked", "indirect") and pin_overrides.name_of(package) in brought
    ]
    try:
        try:
            pins = attempt(kept)
        except Unavailable:
            if not for_torch:
                raise
            kept, yielded = [package for package in kept if package not in for_torch], yielded + for_torch
            pins = attempt(kept)
    except Unavailable as problem:
        if problem.fix or (not is_pypi and "was not found in" in problem.proof):  # An index lacks it.
            raise
        raise explained(problem, kept, attempt, label) from None
    _check_stack_is_kept(cell, pins)
    return pins, [*user.notes, *pin_overrides.note(yielded, pins, label)]


def resolve(cell: OwnStack, further: Sequence[str], user: UserPackages) -> list[Pin]:
    def texts(*kinds: str) -> tuple[str, ...]:
        return tuple(package.text for package in user.requirements if package.kind in kinds)

    pinned = {pin_overrides.name_of(p) for p in user.requirements if p.in_matrix and Requirement(p.text).specifier}
    wanted, constraints = [*further, *texts("requirement", "indirect")], texts("constraint", "locked")
    overrides = (*texts("override"), *(package.text for package in user.requirements if package.no_deps))
    if cell.torch:
        release = cell.torch.version.release
        constraints += tuple(companions.constraint(name, release) for name in companions.NAMES if name not in pinned)
    brought = sorted(pin.name for pin in cell.pins)
    named = {pin_overrides.name_of(package) for package in user.requirements if Requirement(package.text).specifier}
    choices = UserChoices(
        replace(user.indexes, public=tuple(brought)),
        wheels_only=tuple(name for name in brought if name not in named),
        no_deps=tuple(user.no_deps),
        built=tuple((build.origin, build.wheel.as_uri()) for build in user.builds if build.wheel and not build.package),
    )
    while True:  # What a confined package needs is known only from a lock, and is confined in the next one.
        pins = cell.lock(
            [*cell.requirements, *wanted], overrides=cell.overrides + overrides, constraints=constraints, user=choices
        )
        confined = _confined(cell, user, pins) | dict(choices.indexes.confined)
        if len(confined) == len(choices.indexes.confined):
            break
        choices = replace(choices, indexes=replace(choices.indexes, confined=tuple(sorted(confined.items()))))
    if cell.overrides and wanted:  # An override silences every requirement on cuDNN, and only torch's was meant.
        cell.lock(
            wanted, overrides=overrides, constraints=(*held(pins), *cell.overrides), excludes=("torch",), user=choices
        )
    return pins


def _confined(cell: OwnStack, user: UserPackages, pins: list[Pin]) -> dict[str, str]:
    """Returns the default index of each package that a confined requirement needs, apart from what torch needs."""
    added = [pin for pin in pins if pin.name not in {brought.name for brought in cell.pins}]
    found: dict[str, str] = {}
    for index in dict.fromkeys(index for _, index in user.confined):
        names = cell.needed_by([text for text, its_index in user.confined if its_index == index], added)
        found = {pin.name: index for pin in added if pin.name in names} | found
    return found


def _check_stack_is_kept(cell: OwnStack, pins: list[Pin]) -> None:
    """Raises CombinationFault if the pins replace the cell's torch or cuDNN, or have a companion of another build."""
    torch, before = cell.torch, {pin.name: pin for pin in cell.pins}
    if not torch:
        return
    cudnn = next((name for name in before if name.startswith(CUDNN)), None)
    for pin in pins:
        if pin.name.startswith(CUDNN) and cudnn and pin.name != cudnn:
            summary = f"your packages need {pin.name}, which overwrites {cudnn}"
            fix = f"leave out {pin.name}, or the package that asks for it, so that only {cudnn} is installed"
            raise CombinationFault("dependency-conflict", summary, fix, package=pin.name)
        if pin.name in ("torch", cudnn) and pin.url != before[pin.name].url:
            summary = f"your packages would replace the cell's {pin.name} with {pin.url}"
        elif pin.name in companions.NAMES and torch.index and not pin.version.endswith(torch.build):
            summary = f"there is no {torch.build} build of {pin.name} {pin.version}"
        else:
            continue
        raise CombinationFault("dependency-conflict", summary)
