"""Makes a failing case as small and as ordinary as it can be, and finds out what the fault needs.

Each step is a generator that yields the cases that it wants tried and is sent their outcomes. The steps of several
faults can therefore share the processes, and can be tested without torch.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import AbstractSet, Any, Callable, Generator, Iterable, List, Sequence, TypeVar

from .family import PASSES, Case, Choice, Family, Size, Trait
from .outcome import Outcome

T = TypeVar("T")
Steps = Generator[List[Case], List[Outcome], T]

CLEAR_EXCESS = 4
"""A smaller case must stay this far past its limit, if the first one was, so that its script fails reliably."""


@dataclass(frozen=True)
class Need:
    """A condition on one trait, without which the fault did not show."""

    trait: Trait
    text: str
    holds: Callable[[Any], bool]
    failing: AbstractSet[Any]
    """The values with which it did show."""

    def is_met_by(self, case: Case) -> bool:
        return not self.trait.applies(case) or self.holds(case[self.trait.name])


def attempt(family: Family, case: Case, changes: Sequence[Case]) -> Steps[list[tuple[Case, Case, Outcome]]]:
    """Tries each change that leaves a valid case, and returns it with that case and its outcome."""
    changed = [(change, family.tidy({**case, **change})) for change in changes]
    valid = [(change, new) for change, new in changed if family.is_valid(new)]
    outcomes = yield [new for _, new in valid]
    return [(change, new, outcome) for (change, new), outcome in zip(valid, outcomes)]


def shrink(family: Family, case: Case, outcome: Outcome) -> Steps[tuple[Case, Outcome]]:
    least_excess = min(CLEAR_EXCESS, outcome.excess / 2)

    def still_fails(new: Outcome) -> bool:
        return new.symptom == outcome.symptom and new.excess >= least_excess

    thorough = False
    while True:
        simpler = [
            {trait.name: value}
            for trait in family.traits_of(case)
            for value in _simpler_values(trait, case[trait.name])[: None if thorough else 1]
        ]
        best: dict[str, tuple[Case, Case, Outcome]] = {}
        for tried in (yield from attempt(family, case, simpler)):
            if still_fails(tried[2]):
                best.setdefault(next(iter(tried[0])), tried)
        if not best and thorough:
            return case, outcome
        thorough = thorough or not best
        if best:
            # Changes that are harmless alone usually are so together. Trying ever more of them saves many rounds.
            changes = [change for change, _, _ in best.values()]
            combined = [_merged(changes[:count]) for count in range(len(changes), 1, -1)]
            together = yield from attempt(family, case, combined)
            _, case, outcome = next(tried for tried in (*together, *best.values()) if still_fails(tried[2]))


def _simpler_values(trait: Trait, value: Any) -> list[Any]:
    values = list(dict.fromkeys(trait.values))
    return values[: values.index(value)]


def _merged(changes: Iterable[Case]) -> Case:
    return {name: value for change in changes for name, value in change.items()}


def needs(family: Family, case: Case, outcome: Outcome, original: Case) -> Steps[tuple[list[Need], list[Case]]]:
    """Finds what the fault needs, by changing one trait of the shrunk case at a time.

    `original` is the case as it was before shrinking. Besides the needs, it returns those of the changed cases that
    fail in just the same way.
    """
    traits = family.traits_of(case)
    changes = [{t.name: value} for t in traits for value in _other_values(t, case[t.name], original[t.name])]
    tried = yield from attempt(family, case, changes)
    found = []
    for trait in traits:
        own = [(change[trait.name], new) for change, _, new in tried if trait.name in change]
        failing = {case[trait.name], *(value for value, new in own if new.resembles(outcome))}
        clean = {value for value, new in own if new.kind not in ("declined", "unjudged")} - failing
        goes_without_saying = trait is PASSES and any(name.endswith(".grad") for name in outcome.results)
        if clean and not goes_without_saying:
            found.append(
                choice_need(trait, clean, failing) if isinstance(trait, Choice) else _size_need(trait, clean, failing)
            )
    return found, [neighbour for _, neighbour, new in tried if new.symptom == outcome.symptom]


def _other_values(trait: Trait, value: Any, original: Any) -> list[Any]:
    if isinstance(trait, Choice):
        return [other for other in trait.values if other != value]
    return sorted({*_simpler_values(trait, value), value + 1, 2 * value, 3 * value, original} - {value})


def choice_need(trait: Choice, clean: AbstractSet[Any], failing: AbstractSet[Any]) -> Need:
    def worded(values: AbstractSet[Any]) -> str:
        return trait.phrase.format(_either([value for value in trait.values if value in values]))

    text = f"anything but {worded(clean)}" if len(failing) > 2 and len(clean) == 1 else worded(failing)
    return Need(trait, text, lambda value: value not in clean, failing)


def _size_need(trait: Size, clean: set[int], failing: set[int]) -> Need:
    """Returns the simplest rule for a size that fits all the values that were tried."""
    least, most = min(failing), max(failing)
    rules: list[tuple[str, Callable[[int], bool]]] = [
        (f"of {least}", lambda value: value == least),
        (f"of {least} or more", lambda value: value >= least),
        (f"of {most} or less", lambda value: value <= most),
        ("that is odd", lambda value: value % 2 == 1),
        (f"that is a multiple of {least}", lambda value: value % least == 0),
        (f"of {least} modulo {2 * least}", lambda value: value % (2 * least) == least),
        *((f"that is no multiple of {step}", _no_multiple_of(step)) for step in (4, 8, 16, 32, 64, 128)),
        (f"such as {_either(sorted(failing))}", lambda value: value in failing),
    ]
    words, holds = next(rule for rule in rules if all(map(rule[1], failing)) and not any(map(rule[1], clean)))
    return Need(trait, f"{trait.noun} {words}", holds, failing)


def _no_multiple_of(step: int) -> Callable[[int], bool]:
    return lambda value: value % step != 0


def _either(values: Sequence[object]) -> str:
    *most, last = map(str, values)
    return f"{', '.join(most)} or {last}" if most else last
