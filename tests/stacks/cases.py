"""The scorecard's stacks, and the answers that are expected of them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

FOLDER = Path(__file__).parent / "cases"
KINDS = ("healthy", "images", "broken")
GPUS = ("T4", "A10G", "L4", "A100", "H100", "B200", "RTX 4090")
DRIVERS = ("old", "new")
VERDICTS = ("pass", "limited", "fail")


def driver_version(gpu, age):
    if age == "new":
        return "580.95.05"
    return "570.172.08" if gpu == "B200" else "535.230.02"  # No older branch knows Blackwell.


@dataclass(frozen=True)
class Answer:
    """What is expected on some hosts in place of `pass`."""

    verdicts: tuple[str, ...]
    by: list[str]
    """A cause fits this answer if its id, or a package or a file that it blames, contains one of these words."""
    why: str
    source: str
    gpus: tuple[str, ...] = GPUS
    driver: str | None = None
    added: str | None = None
    """Marks an answer that was written or corrected after validator had judged the stack."""

    def fits(self, cause):
        blamed = [cause.id, cause.package, cause.file, *cause.more_packages, *cause.more_files]
        return any(word in name for word in self.by for name in blamed if name)


@dataclass(frozen=True)
class Stack:
    name: str
    kind: str
    build: str
    answers: tuple[Answer, ...]
    source: str | None = None
    """Says that it works wherever no answer holds."""
    image: dict | None = None
    """The `env` and the `command` of a stack that is an image, and not an environment."""

    def answers_on(self, gpu, age):
        return [answer for answer in self.answers if gpu in answer.gpus and answer.driver in (age, None)]


@cache
def stacks():
    common = _load("common")

    def cited(source):
        return common["sources"][source] if " " not in source and "://" not in source else source

    def answer(entry):
        keys = dict(common["answers"][entry] if isinstance(entry, str) else entry)
        return Answer(tuple(keys.pop("is").split(" or ")), source=cited(keys.pop("source")), **keys)

    found = {}
    for kind in KINDS:
        for name, keys in _load(kind).items():
            build = keys["build"] if isinstance(keys["build"], str) else "\n".join(keys["build"])
            answers = tuple(map(answer, keys.get("except", ())))
            source = keys.get("source") and cited(keys["source"])
            found[name] = Stack(name, kind, build, answers, source, keys.get("image"))
    return found


def _load(name):
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_text())
