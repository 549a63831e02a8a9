"""What a project's files say about its stack, each alone and all together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator import versions
from validator.matrix.model import Package
from validator.projects import needs
from validator.projects.dockerfiles import Dockerfile
from validator.projects.needs import Needs, Statement
from validator.projects.words import UNKNOWN


@dataclass(eq=False)
class Source:
    """One of the project's files, with all that it refers to."""

    path: Path
    listed: list[Package] = field(default_factory=list)
    """Its packages, as a matrix lists them."""
    needs: Needs = field(default_factory=Needs)
    """With every dependency file read."""
    system_packages: dict[str, str] = field(default_factory=dict)
    dockerfile: Dockerfile | None = None
    undecided: set[str] = field(default_factory=set)
    """The axes for which it offers several values, of which one was picked."""
    is_for_cpu: bool = False

    def says(self, about: str) -> Statement | None:
        """The last that it states outright, since a later install replaces an earlier one, or else the first hint."""
        found = [statement for statement in self.needs.statements if statement.about == about]
        outright = [statement for statement in found if not statement.indirect]
        hints = found[:1] if len({s.value for s in found}) == 1 or about == "build" else []
        return next(iter(outright[-1:] or hints), None)

    @property
    def concerns_gpus(self) -> bool:
        names = {needs.name_of(package) for package in self.needs.packages}
        return "torch" in names or any(s.about in ("cuda", "build", "torch", "image") for s in self.needs.statements)


@dataclass
class Project:
    installed: list[Source]
    """The files that say what is installed, the most trusted first."""
    consulted: list[Source]
    """Other files that speak of the stack."""
    notes: list[str]

    def says(self, about: str) -> Statement | None:
        found = [said for source in self.installed if (said := source.says(about))]
        found.sort(key=lambda statement: statement.indirect)
        others = (source.says(about) for source in self.consulted if not source.undecided)
        return next(iter(found), None) or next(filter(None, others), None)

    def stated(self, axis: str) -> str | None:
        """None where the files leave the choice open."""
        said = self.cuda if axis == "cuda" else self.says(axis)
        is_picked = any(axis in source.undecided for source in self.installed)
        if not said or is_picked or not versions.parts(said.value):
            return None
        return versions.trim(said.value, 2) if axis == "python" else said.value

    @property
    def cuda(self) -> Statement | None:
        """The toolkit's version, or without a toolkit that of torch's build."""
        for source in (*self.installed, *(other for other in self.consulted if not other.undecided)):
            said = sorted(filter(None, map(source.says, ("cuda", "build"))), key=lambda s: s.indirect)
            if said:
                value = versions.cuda_of(said[0].value) if said[0].about == "build" else said[0].value
                return replace(said[0], value=versions.trim(value, 2))
        return None

    @property
    def package_names(self) -> list[str]:
        """Of its direct dependencies, without torch."""
        direct = (p for source in self.installed for p in source.needs.packages if p.kind in ("requirement", "wheel"))
        return sorted({name for name in map(needs.name_of, direct) if name and name != "torch"})

    @property
    def uses_torch(self) -> bool:
        return any(needs.name_of(package) == "torch" for source in self.installed for package in source.needs.packages)

    @property
    def has_unknown_index(self) -> bool:
        """Whether it installs from an address that only a build can work out."""
        return any(UNKNOWN in package.text for source in self.installed for package in source.listed)

    @property
    def dockerfile(self) -> Dockerfile | None:
        return self.installed[0].dockerfile

    def disagreements(self) -> Iterator[str]:
        sources = (*self.installed, *self.consulted)
        for about, label in (("torch", "torch"), ("cuda", "CUDA"), ("build", "torch's build"), ("python", "Python")):
            if not (chosen := self.says(about)):
                continue
            others: dict[str, Statement] = {}
            for source in sources:
                own = [s for s in source.needs.statements if s.about == about]
                differing = [s for s in own if not _agree(s.value, chosen.value)]
                if not (source.undecided and len(differing) < len(own)):  # One of its several values is enough.
                    others |= {s.value: s for s in differing if not (s.indirect and _file_of(s) == _file_of(chosen))}
            if others:
                rest = " and ".join(f"{s.value} in {s.where}" for s in others.values())
                yield f"the files disagree: {label} is {chosen.value} in {chosen.where}, which is taken, but {rest}"
        toolkit, build = self.says("cuda"), self.says("build")
        if toolkit and build and versions.build_of(toolkit.value) != build.value:
            yield (
                f"the files disagree: the CUDA toolkit is {toolkit.value} in {toolkit.where}, "
                f"but torch is built for CUDA {versions.cuda_of(build.value)} in {build.where}"
            )


def _file_of(statement: Statement) -> str:
    return re.sub(r":\d+$", "", statement.where)


def _agree(first: str, second: str) -> bool:
    return versions.matches(first, second) or versions.matches(second, first)
