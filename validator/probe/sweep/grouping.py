"""Turns many failing cases into a few problems: one case is shrunk, and what it needs accounts for the others.

Each step of shrinking is a generator that yields the cases that it wants tried and is sent their outcomes. The steps
of several faults can therefore share the processes, and can be tested without torch.
"""

from __future__ import annotations

import collections
import hashlib
import math
from dataclasses import dataclass, field, replace
from typing import AbstractSet, Any, Callable, Generator, Iterable, List, Sequence, TypeVar

from .family import PASSES, Case, Choice, Family, Outcome, Size, Trait

T = TypeVar("T")
Steps = Generator[List[Case], List[Outcome], T]

CLEAR_EXCESS = 4
"""A smaller case must stay this far past its limit, if the first one was, so that its script fails reliably."""


@dataclass(frozen=True)
class Condition:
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
    """Returns the simplest case that still fails in the same way, with its outcome."""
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
            jointly = yield from attempt(family, case, combined)
            _, case, outcome = next(tried for tried in (*jointly, *best.values()) if still_fails(tried[2]))


def _simpler_values(trait: Trait, value: Any) -> list[Any]:
    values = list(dict.fromkeys(trait.values))
    return values[: values.index(value)]


def _merged(changes: Iterable[Case]) -> Case:
    return {name: value for change in changes for name, value in change.items()}


def find_needs(
    family: Family, case: Case, outcome: Outcome, original: Case
) -> Steps[tuple[list[Condition], list[Case]]]:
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
            if isinstance(trait, Choice):
                found.append(_choice_condition(trait, clean, failing))
            else:
                found.append(_size_condition(trait, clean, failing))
    return found, [neighbour for _, neighbour, new in tried if new.symptom == outcome.symptom]


def _other_values(trait: Trait, value: Any, original: Any) -> list[Any]:
    if isinstance(trait, Choice):
        return [other for other in trait.values if other != value]
    return sorted({*_simpler_values(trait, value), value + 1, 2 * value, 3 * value, original} - {value})


def _choice_condition(trait: Choice, clean: AbstractSet[Any], failing: AbstractSet[Any]) -> Condition:
    def worded(values: AbstractSet[Any]) -> str:
        return trait.phrase.format(_either([value for value in trait.values if value in values]))

    text = f"anything but {worded(clean)}" if len(failing) > 2 and len(clean) == 1 else worded(failing)
    return Condition(trait, text, lambda value: value not in clean, failing)


def _size_condition(trait: Size, clean: set[int], failing: set[int]) -> Condition:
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
    return Condition(trait, f"{trait.noun} {words}", holds, failing)


def _no_multiple_of(step: int) -> Callable[[int], bool]:
    return lambda value: value % step != 0


def _either(values: Sequence[object]) -> str:
    *most, last = map(str, values)
    return f"{', '.join(most)} or {last}" if most else last


ROUNDS = 3
SHRUNK_PER_ROUND = 5
TRIED_AGAIN = 3
"""So many cases of one symptom are run a second time, until one fails again."""
WORKAROUND_CASES = 6
GROSS_EXCESS = 10


@dataclass(frozen=True)
class FailedCase:
    number: int
    case: Case
    outcome: Outcome


@dataclass
class Problem:
    """One fault: its smallest case, the conditions under which it shows, and the failed cases that it explains."""

    case: Case
    outcome: Outcome
    needs: list[Condition] | None
    """None if the case was not shrunk."""
    neighbours: list[Case] = field(default_factory=list)
    """Cases that differ from it in one trait, and fail alike."""
    failures: list[FailedCase] = field(default_factory=list)
    workarounds: list[str] = field(default_factory=list)

    def explains(self, case: Case, outcome: Outcome) -> bool:
        if self.outcome.kind == "imprecise":
            # An algorithm loses precision, and cuDNN picks it by a heuristic that no simple condition describes.
            return outcome.resembles(self.outcome) and case["dtype"] == self.case["dtype"]
        if outcome.kind == "imprecise":  # Wrong values can happen to be nearly right.
            outcome = replace(outcome, kind="wrong")
        return outcome.resembles(self.outcome) and all(need.is_met_by(case) for need in self.needs or ())

    def covers(self, other: Problem) -> bool:
        """Tells whether the other problem is the same fault, reached in another way."""
        return any(self.explains(case, other.outcome) for case in (other.case, *other.neighbours))

    def conditions(self) -> list[str]:
        """Returns in words what the fault needs in order to show."""
        if self.outcome.kind != "imprecise":
            return [need.text for need in self.needs or ()]
        texts = []
        for need in self.needs or ():
            if isinstance(trait := need.trait, Choice):
                failing = {*need.failing, *(f.case[trait.name] for f in self.failures if trait.applies(f.case))}
                if clean := {value for value in trait.values if not need.holds(value)} - failing:
                    texts.append(_choice_condition(trait, clean, failing).text)
        if any(isinstance(need.trait, Size) for need in self.needs or ()):
            texts.append("sizes for which cuDNN picks the same algorithm")
        return texts

    def name(self, family: Family) -> str:
        """Returns an id that is the same for the same fault in another cell, as far as that can be told."""
        marks = [self.case["dtype"]] if self.outcome.kind == "imprecise" else self.conditions()
        digest = hashlib.sha256(repr((self.outcome.symptom, marks)).encode()).hexdigest()
        return f"{family.name}-{self.outcome.kind}-{digest[:4]}"


def problems(
    family: Family, failures: Sequence[FailedCase], run: Callable[[list[Case], bool], list[Outcome]]
) -> list[Problem]:
    """Groups the failures into problems, and returns those with the most failures first.

    `run(cases, again)` gives the outcomes of cases. Unless `again` is set, it may answer from memory.
    """
    found: list[Problem] = []
    left = sorted(failures, key=lambda failure: (math.prod(family.sizes(failure.case)), failure.number))
    for _ in range(ROUNDS):
        groups = _by_symptom(left)[:SHRUNK_PER_ROUND]
        candidates = [_most_typical(family, group) for group in groups]
        second = iter(run([failure.case for some in candidates for failure in some], True))
        repeated = [[failure for failure in some if next(second).resembles(failure.outcome)] for some in candidates]
        for some, again in zip(candidates, repeated):
            # What was barely wrong once, or slow once, is put down to chance. A gross fault stays, repeatable or not.
            left = [f for f in left if f not in some or f in again or _is_gross(f.outcome)]
        examples = [again[0] for again in repeated if again]
        for example, problem in zip(examples, together([_study(family, each) for each in examples], run)):
            problem.failures.append(example)
            found.append(problem)
            left.remove(example)
        left = _unexplained(left, found)
    found = _without_repeats(found)
    for group in _by_symptom([failure for failure in left if _is_gross(failure.outcome)]):
        found.append(Problem(group[0].case, group[0].outcome, None, failures=group))
    together([_try_workarounds(family, problem) for problem in found], run)
    return sorted(found, key=lambda problem: -len(problem.failures))


def _is_gross(outcome: Outcome) -> bool:
    return outcome.kind != "hang" and outcome.excess >= GROSS_EXCESS


def _most_typical(family: Family, group: list[FailedCase]) -> list[FailedCase]:
    """Returns the few failures of the group that are the most typical of it.

    A case that shares its choices with many others leads to what they all need, where an odd one would mislead.
    """
    choices = [trait.name for trait in family.traits if isinstance(trait, Choice)]
    counts = collections.Counter((name, failure.case[name]) for failure in group for name in choices)

    def oddness(failure: FailedCase) -> tuple[bool, int]:
        marginal = failure.outcome.excess < CLEAR_EXCESS
        return marginal, -math.prod(counts[name, failure.case[name]] for name in choices)

    return sorted(group, key=oddness)[:TRIED_AGAIN]


def _without_repeats(found: Sequence[Problem]) -> list[Problem]:
    kept: list[Problem] = []
    for problem in sorted(found, key=lambda problem: -len(problem.failures)):
        if home := next((larger for larger in kept if larger.covers(problem)), None):
            home.failures += problem.failures
        else:
            kept.append(problem)
    return kept


def _by_symptom(failures: Sequence[FailedCase]) -> list[list[FailedCase]]:
    groups: dict[tuple[str, ...], list[FailedCase]] = {}
    for failure in failures:
        groups.setdefault(failure.outcome.symptom, []).append(failure)
    return sorted(groups.values(), key=len, reverse=True)


def _unexplained(failures: Sequence[FailedCase], found: Sequence[Problem]) -> list[FailedCase]:
    """Returns the failures that no problem explains, and adds the others to their problems."""
    left: list[FailedCase] = []
    for failure in failures:
        home = next((problem for problem in found if problem.explains(failure.case, failure.outcome)), None)
        (home.failures if home else left).append(failure)
    return left


def _study(family: Family, example: FailedCase) -> Steps[Problem]:
    case, outcome = yield from shrink(family, example.case, example.outcome)
    needs, neighbours = yield from find_needs(family, case, outcome, example.case)
    return Problem(case, outcome, needs, neighbours)


def _try_workarounds(family: Family, problem: Problem) -> Steps[Problem]:
    """Tries the family's workarounds, and records on the problem those that help.

    One counts only if it mends the shrunk case and a sample of the others.
    """
    step = max(1, len(problem.failures) // (WORKAROUND_CASES - 1))
    cases = [problem.case, *(failure.case for failure in problem.failures[::step])][:WORKAROUND_CASES]
    useful = [way for way in family.workarounds if {**problem.case, **way.changes} != problem.case]
    changed = [(way, family.tidy({**case, **way.changes})) for way in useful for case in cases]
    outcomes = yield [case for _, case in changed]
    failed = [way for (way, _), outcome in zip(changed, outcomes) if outcome.kind != "right"]
    problem.workarounds = [way.advice for way in useful if way not in failed]
    return problem


def together(steps: Sequence[Steps[Problem]], run: Callable[[list[Case], bool], list[Outcome]]) -> list[Problem]:
    """Runs all the steps to their end at once, so that each batch of cases fills the processes."""
    wanted, done = {index: next(each) for index, each in enumerate(steps)}, {}
    while wanted:
        outcomes = iter(run([case for cases in wanted.values() for case in cases], False))
        for index, cases in list(wanted.items()):
            try:
                wanted[index] = steps[index].send([next(outcomes) for _ in cases])
            except StopIteration as stop:
                done[index] = stop.value
                del wanted[index]
    return [done[index] for index in range(len(steps))]
