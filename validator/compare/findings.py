"""Which of a sweep's findings came and went between two records of a cell."""

from collections.abc import Iterator
from typing import Literal

from validator.results import CellResult, CheckResult, SweepFinding


def swept(check: CheckResult | None) -> int:
    """The number of cases that it drew. 0 if it is no check of a sweep, or never judged one."""
    return int(check.facts.get("cases", 0)) if check and check.facts.get("judged") else 0


def has(check: CheckResult, wanted: SweepFinding, same_seed: bool) -> bool:
    """What a fault needs can shift between releases, and its id with it. With one seed, its cases tell it too."""

    def is_alike(found: SweepFinding) -> bool:
        same_results = not wanted.results or bool(set(found.results) & set(wanted.results))
        return found.kind == wanted.kind and same_results and bool(set(found.cases) & set(wanted.cases))

    return any(found.id == wanted.id or (same_seed and is_alike(found)) for found in check.findings)


def differences(
    old: CellResult, new: CellResult
) -> Iterator[tuple[Literal["regression", "improvement", "change"], str, str]]:
    """The effect, the check's name and the wording. A finding counts only if the other run had its cases too."""
    same_seed, before = old.seed == new.seed, {check.name: check for check in old.checks}

    def only_in(check: CheckResult, other: CheckResult) -> Iterator[tuple[SweepFinding, bool]]:
        for found in check.findings:
            if not has(other, found, same_seed):
                yield found, same_seed and any(number < swept(other) for number in found.cases)

    for now in new.checks:
        was = before.get(now.name)
        if not (was and swept(was) and swept(now)):
            continue
        for found, tried in only_in(now, was):
            text = f"the finding {found.id} is new: {found.symptom}"
            text += "" if tried else " (the old sweep did not have its cases)"
            yield "regression" if tried and found.lowers_verdict else "change", now.name, text
        for found, tried in only_in(was, now):
            text = "is gone" if tried else "was not seen again, but the new sweep did not have its cases"
            yield "improvement" if tried else "change", now.name, f"the finding {found.id} {text}: {found.symptom}"
