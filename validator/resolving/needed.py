"""Follows requirements through the wheels of a lock."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from email import message_from_string

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from validator.resolving import giving_way
from validator.resolving.locks import Platform
from validator.resolving.wheel_files import WheelFiles
from validator.results import Pin
from validator.sources.indexes import wheel_at


def by(roots: Iterable[str], pins: Sequence[Pin], platform: Platform, files: WheelFiles) -> set[str]:
    """Returns the names of the requirements and of all that they need. It leaves out what NVIDIA's libraries need."""
    wheels = {pin.name: wheel_at(pin.url, sha256=pin.sha256) for pin in pins}
    waiting = [wanted for wanted in map(Requirement, roots) if platform.meets(wanted.marker)]
    seen: set[tuple[str, frozenset[str]]] = set()
    for wanted in waiting:  # It grows as dependencies are found.
        name = str(canonicalize_name(wanted.name))
        if (name, frozenset(wanted.extras)) in seen:
            continue
        seen.add((name, frozenset(wanted.extras)))
        wheel = wheels.get(name)
        if not wheel or (giving_way.is_of_the_stack(name) and name != "torch"):
            continue
        for text in message_from_string(files.metadata(wheel)).get_all("Requires-Dist", []):
            with suppress(InvalidRequirement):
                dependency = Requirement(text)
                waiting += [dependency] if platform.meets(dependency.marker, wanted.extras) else []
    return {name for name, _ in seen}
