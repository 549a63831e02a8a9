"""Finds the causes that a log shows."""

from collections.abc import Iterable
from dataclasses import dataclass

from validator.cause_ids import CauseId
from validator.diagnosis import culprits, logfacts
from validator.diagnosis.causes import CAUSES, Cause, describe
from validator.diagnosis.causes.model import Sign, Weight
from validator.diagnosis.causes.wording import fill, placeholders
from validator.diagnosis.facts import Facts
from validator.diagnosis.scanning import Place, Scan, scan
from validator.results import Finding


@dataclass(frozen=True)
class _Hit:
    cause: Cause
    sign: Sign
    place: Place

    @property
    def weight(self) -> Weight:
        return self.sign.weight

    @property
    def position(self) -> int:
        return self.place.position


def match(text: str, facts: Facts, *, guesses: bool = True) -> list[CauseId]:
    """Cause ids, the root first; none for a healthy log.

    With `guesses` off, a cause that the text allows but does not point to is left out: no verdict should rest on one.
    """
    found = scan([text])
    hits = _ranked(found, logfacts.complete(facts, found.excerpt))
    return [hit.cause.id for hit in hits if guesses or hit.weight > Weight.POSSIBLE]


def explain(text: str | Iterable[str], facts: Facts) -> list[Finding]:
    """The causes of `match`, worded with `facts` and with what the log itself tells. Guesses say that they are.

    A large log may come in parts, and is then never held whole.
    """
    found = scan([text] if isinstance(text, str) else text)
    facts = logfacts.complete(facts, found.excerpt)
    findings = []
    for hit in _ranked(found, facts):
        summary, fix = (fill(words, placeholders(facts)) for words in (hit.sign.summary, hit.sign.fix))
        finding = culprits.reworded(describe(hit.cause.id, facts, summary, fix), hit.cause.id, hit.place, facts)
        if hit.weight == Weight.POSSIBLE:
            finding.summary = f"possibly: {finding.summary}"
        findings.append(finding)
    return findings


def _ranked(search: Scan, facts: Facts) -> list[_Hit]:
    hits = [hit for cause in CAUSES.values() if (hit := _best_hit(cause, search, facts))]
    roots = [hit for hit in hits if hit.weight > Weight.POSSIBLE]
    faults = [hit for hit in roots if hit.cause.blame != "nobody"]

    def is_worth_telling(hit: _Hit) -> bool:
        if hit.weight > Weight.POSSIBLE:
            return not any(hit.cause.id in root.cause.explains and root.weight >= hit.weight for root in roots)
        # A guess stays as another reading of text that only probably means something else, or for want of better.
        return not faults or (
            all(fault.weight < Weight.CERTAIN for fault in faults)
            and any(fault.position == hit.position for fault in faults)
        )

    def rank(hit: _Hit) -> tuple[bool, int, bool, bool, int]:
        return hit.cause.blame == "nobody", -hit.weight, hit.sign.warning, hit.cause.catch_all, hit.position

    return sorted(filter(is_worth_telling, hits), key=rank)


def _best_hit(cause: Cause, search: Scan, facts: Facts) -> _Hit | None:
    hits = [_Hit(cause, sign, place) for sign in cause.signs if (place := _place(sign, search, facts))]
    return max(
        hits, key=lambda hit: (hit.weight, not hit.sign.warning, bool(hit.sign.fix), -hit.position), default=None
    )


def _place(sign: Sign, search: Scan, facts: Facts) -> Place | None:
    place = search.first(sign.patterns)
    if not place or (sign.when and not sign.when(facts)):
        return None
    return None if (sign.beside and not search.first(sign.beside)) or search.first(sign.without) else place
