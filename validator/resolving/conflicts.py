"""Tells in plain sentences why uv found no lock.

uv prints a proof, with a step for each release that it tried. Only the facts that the proof starts from are kept.
"""

import re
from collections.abc import Iterator

from validator.util.wording import shortened, some

_ANY = r"([a-z0-9](?:[\w.-]*\w)?)(?:\[[\w,.-]*\])?(?:\{[^}]*\})?((?:,?[<>=!~]=*[\w.*+!-]*[\w*])*)"
"""A package's name, and its versions."""
_LACKS = {
    rf"{_ANY} was not found in": "there is no package called {name}",
    rf"there (?:is|are) no versions? of {_ANY}": "there is no {release}",
    rf"{_ANY} ha(?:s|ve) no (?:usable|wheels with a matching Python)": "{release} has no wheel for Python {python}",
    rf"{_ANY} ha(?:s|ve) no wheels with a matching platform": "{release} has no wheel for this system",
    rf"{_ANY} (?:depends? on|requires?) Python": "{release} needs another Python than {python}",
    rf"{_ANY} (?:was|were) yanked": "{release} was withdrawn",
}
_MOST_FACTS = 6


def in_words(proof: str, python: str) -> str:
    """Returns the facts behind a conflict, as one sentence."""
    text = " ".join(proof.partition("hint:")[0].split())
    premises = re.sub(r"we can conclude that .*?(?:(?:And b|B)ecause|$)|(?:all versions of|one of:) ", " ", text)
    facts = list(dict.fromkeys([*_requirements(premises), *_lacks(premises, python)]))
    asked = re.findall(rf"you require ((?:{_ANY}(?: and (?!you|there|only))?)+)", premises)
    if own := list(dict.fromkeys(one.strip() for found in asked for one in found[0].split(" and ") if one.strip())):
        facts = [*facts[:_MOST_FACTS], f"you asked for {some(own, 6)}"]
    return "; ".join(facts) or shortened(text, 400)


def _release(name: str, versions: str) -> str:
    return name + re.sub(r"^===?(?=[^,]+$)", " ", versions)


def _requirements(premises: str) -> Iterator[str]:
    """Yields what each package requires of each other. Of many releases, the first and the last stand for all."""
    pairs: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for name, versions, other, wanted in re.findall(rf"{_ANY} depends? on +{_ANY}", premises):
        pairs.setdefault((name, other), []).append((_release(name, versions), other + wanted))
    for (name, _), found in pairs.items():
        (first, first_needs), (last, last_needs) = found[0], found[-1]
        if first == last:
            yield f"{first} requires {first_needs}"
        else:
            yield f"no release of {name} fits: {first} requires {first_needs}, and {last} requires {last_needs}"


def _lacks(premises: str, python: str) -> Iterator[str]:
    for pattern, words in _LACKS.items():
        for name, versions in dict(re.findall(pattern, premises)).items():
            yield words.format(name=name, release=_release(name, versions), python=python)
