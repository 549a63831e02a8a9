"""The GPU code of an image or an environment, and whose code each part is.

Real images are full of GPU code that nobody asked for, so a fault counts by who wanted the code that has it. Spare code
counts for nothing, wanted code fails the cell, and code that was only brought along limits it.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from validator.binaries import names, roles
from validator.binaries.model import Binary, Distribution, Inventory
from validator.binaries.roles import package_of
from validator.catalog import toolkits
from validator.causes import CauseId
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Weight, in_package
from validator.libraries import nvidia
from validator.libraries.table import Library, Side, entry_for, library_for, matches, names_file
from validator.probe.packages.outcome import is_ignored
from validator.util import versions
from validator.util.wording import some

_FOR_WANT_OF_A_SYSTEM_PACKAGE = ("library-not-found", "triton-no-c-compiler", "triton-no-python-headers")
_CUDA_TAG = re.compile(r"-cu(?:da)?(\d\d)x?\b")
_SPEAKS_FOR_ITS_LIBRARY = re.compile(r"lib(cudart|cublas|cudnn_ops(_infer)?)\.so")
"""Other NVIDIA libraries keep their device code in a form of their own, or serve only some GPUs by design."""


@dataclass(frozen=True)
class Policy:
    """What the user has said about the environment."""

    existing: bool = True
    """True if validator did not install it."""
    ignore: Sequence[str] = ()
    named: Sequence[str] = ()
    """The distributions that the matrix, the requirements or the command line name."""
    command: Sequence[str] = ()
    """An image's entrypoint, with its arguments."""


def cuda_linked(binary: Binary) -> str | None:
    """Returns the major version of the CUDA libraries that it links, or is one of."""
    majors = [major for name in (binary.soname or "", *binary.needed) if (major := nvidia.cuda_of(name))]
    return str(max(majors)) if majors else None


def cuda_needed(binary: Binary) -> str | None:
    """Returns the CUDA whose runtime a binary needs.

    With the runtime linked statically, its cubins or its PTX tell.
    """
    ptx = [code.ptx_version for code in binary.device_code if code.ptx_version]
    compiler = binary.toolkit or (toolkits.writing_ptx(max(ptx, key=versions.parts)) if ptx else None)
    return max(filter(None, [cuda_linked(binary), compiler]), key=versions.parts, default=None)


def of_package(package: Distribution, cause: CauseId, weight: Weight, says: str) -> Problem:
    """Returns a problem of a package as a whole. `says` is what follows its name in the summary."""
    summary = f"{package.name} {package.version} {says}"
    return Problem(cause, weight, summary, package=package.name, version=package.version)


def _closure(start: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    """Returns these names, and all that can be reached from them."""
    reached: set[str] = set()
    ahead = list(start)
    while ahead:
        if (name := ahead.pop()) not in reached:
            reached.add(name)
            ahead += following(name)
    return reached


@dataclass(frozen=True)
class Installation:
    """An inventory, with what the user has said about it."""

    inventory: Inventory
    policy: Policy

    def distribution_of(self, binary: Binary) -> Distribution | None:
        owners = (d for d in self.inventory.distributions if d.name == binary.owner and binary.path.startswith(d.site))
        return next(owners, None) or self.inventory.distribution(binary.owner)

    def culprit(self, binary: Binary) -> str:
        """Returns the binary's package with its version, or else the binary's path."""
        found = self.distribution_of(binary)
        return f"{found.name} {found.version}" if found else package_of(binary) or binary.path

    def is_users_build(self, package: str | None) -> bool:
        """Tells whether a package, or a file that none owns, was compiled by the user and not taken from an index."""
        found = self.inventory.distribution(package)
        return not (entry_for(package) or (found and found.published))

    def problem(self, binary: Binary, cause: CauseId, says: str, **fields: Any) -> Problem:
        """Returns a problem that keeps a binary from working. `says` is what follows its name in the summary."""
        package, found = package_of(binary), self.distribution_of(binary)
        who = f"{self.culprit(binary)} ({in_package(binary.path).lstrip('/')})" if package else binary.path
        about = {"package": package, "file": binary.path, "version": found.version if found else None}
        can_rebuild = not binary.is_nvidias and self.is_users_build(package)
        known = {**about, "binary": binary, "cuda": cuda_needed(binary), "can_rebuild": can_rebuild}
        return Problem(cause, **{"weight": Weight.BREAKS, "summary": f"{who} {says}", **known, **fields})

    @cached_property
    def known_libraries(self) -> list[tuple[Distribution, Library]]:
        """Returns the distributions that the table of libraries knows, without their parts and their CPU builds."""
        with_code = {binary.owner for binary in self.inventory.binaries if binary.device_code}
        entries = ((found, library_for(found.name)) for found in self.inventory.distributions)
        return [
            (found, library)
            for found, library in entries
            if library and matches(found.name, library.distributions)
            if found.name in with_code or not library.cpu_builds
        ]

    @cached_property
    def torch_cuda(self) -> str | None:
        return next((cuda_needed(b) for b in self.inventory.binaries if b.name == "libtorch_cuda.so"), None)

    @cached_property
    def deciding(self) -> list[list[Binary]]:
        """Returns the binaries that decide where this can run, torch's first. Of each list, one that fits is enough."""
        loadable = [binary for binary in self.inventory.binaries if binary.role != "optional" and not binary.damage]
        own = [b for b in loadable if not b.is_nvidias and (b.device_code or b.driver_symbols or cuda_linked(b))]
        own.sort(key=lambda binary: (not binary.is_torchs, binary.role != "main"))
        nvidias = [binary for binary in loadable if binary.is_nvidias]
        telling = [binary for binary in nvidias if _SPEAKS_FOR_ITS_LIBRARY.match(binary.name)]
        if own:
            in_use = {binary.name.partition(".")[0] for binary in nvidias if binary.role == "main"}
            telling = [b for b in telling if re.split(r"[._]", b.name)[0] in in_use]
        elif not telling:
            telling = [binary for binary in nvidias if binary.device_code]
        families = roles.grouped(own, lambda binary: (roles.package_key(binary), roles.variant_key(binary)))
        return families + roles.grouped(telling, lambda binary: binary.name.partition(".")[0])

    @cached_property
    def requires(self) -> dict[str, set[str]]:
        """Returns what each distribution requires. The parts of a known library count as required by it."""
        installed = {found.name for found in self.inventory.distributions}
        graph: dict[str, set[str]] = defaultdict(set)
        for found in self.inventory.distributions:
            graph[found.name] |= ({*found.requires, *_parts(found.name, installed)} & installed) - {found.name}
        return dict(graph)

    def all_required_by(self, packages: Iterable[str]) -> set[str]:
        return _closure(packages, lambda name: self.requires.get(name, ()))

    @cached_property
    def top_level(self) -> set[str]:
        """Returns the distributions that no other requires, apart from the system's."""
        own = {found.name for found in self.inventory.distributions if found.manager in ("pip", "conda")}
        unrequired = own.difference(*self.requires.values())
        return unrequired | (own - self.all_required_by(unrequired))  # Those others require each other in a circle.

    @cached_property
    def _started(self) -> set[str]:
        """Returns the names of the programs and modules in the image's entrypoint."""
        words = [posixpath.basename(word) for part in self.policy.command for word in part.split()]
        return {*words, *(word.partition(".")[0] for word in words)}

    @cached_property
    def named(self) -> set[str]:
        """Returns the distributions that the user has asked for by name."""
        started = {d.name for d in self.inventory.distributions if self._started & {d.name, *d.modules}}
        started |= {b.owner for b in self.inventory.binaries if b.owner and b.program and b.name in self._started}
        # In what validator has installed, nothing else can have brought a top-level distribution.
        return {*map(names.normalise, self.policy.named), *started, *(() if self.policy.existing else self.top_level)}

    @cached_property
    def with_gpu_code(self) -> set[str]:
        """Returns the packages that have GPU code of their own, and the paths of such files that no package owns."""
        own = (b for b in self.inventory.binaries if b.role != "optional" and not b.is_nvidias)
        found = {package_of(b) or b.path for b in own if b.device_code or b.links_cuda}
        return found | {package.name for package, _ in self.known_libraries}

    @cached_property
    def wanted(self) -> set[str]:
        """Returns the packages that the user wants, and the paths of the wanted files that no package owns."""

        def passed_on(name: str) -> Iterable[str]:
            return _parts(name, self.requires) if name in self.with_gpu_code else self.requires.get(name, ())

        unowned = (b.path for b in self.inventory.binaries if not (package_of(b) or b.is_nvidias))
        # A plugin of a known library is installed beside it, and nothing requires it.
        plugins = [glob for _, library in self.known_libraries for side in library.sides for glob in side.packages]
        unrequired = (name for name in self.top_level if not matches(name, plugins))
        wanted = _closure(["torch", *self.named, *unrequired, *unowned], passed_on)
        # Whatever GPU code there is must be what the image is for, if nothing else is.
        return wanted if wanted & self.with_gpu_code else wanted | self.with_gpu_code

    @cached_property
    def _wanted_entries(self) -> list[Library]:
        return [library for found, library in self.known_libraries if found.name in self.wanted]

    @cached_property
    def needs_ptx(self) -> bool:
        """Tells whether wanted code has NVRTC write PTX. Unknown code that no package owns may do so."""
        if any(library.writes_ptx for library in self._wanted_entries):
            return True
        unowned = (b for b in self.inventory.binaries if b.path in self.wanted)
        return any(name.startswith("libnvrtc") for binary in unowned for name in binary.needed)

    @cached_property
    def _wanted_libraries(self) -> set[str]:
        """Returns the names of the shared libraries that wanted code links to or must load."""
        needs = {binary.soname or binary.name: binary.needed for binary in self.inventory.binaries}
        own = (b for b in self.inventory.binaries if b.role == "main" and not b.is_nvidias)
        linked = [name for b in own if (package_of(b) or b.path) in self.wanted for name in b.needed]
        for found, library in self.known_libraries:
            if found.name in self.wanted:
                linked += library.opened_by(found.name, versions.parts(found.version))
        return _closure(linked, lambda name: needs.get(name, ()))

    def is_wanted(self, problem: Problem) -> bool:
        binary = problem.binary
        if not binary:
            return problem.package in self.wanted
        if not self.inventory.is_in_use(binary) or (binary.role == "side" and not binary.is_nvidias):
            return False
        if (binary.soname or binary.name) in self._wanted_libraries:
            return True
        if binary.is_nvidias:  # cuDNN and NVRTC open their parts by name.
            return binary.name.startswith(("libcudnn", "libnvrtc")) or not self.with_gpu_code
        return binary.role == "main" and (problem.package or problem.file) in self.wanted

    def is_indispensable(self, culprit: str | None) -> bool:
        """Tells whether a package is named, or is torch, or is the only wanted GPU code."""
        only = self.wanted & self.with_gpu_code <= {culprit, *self.requires.get(str(culprit), ())} - {"torch"}
        return culprit in ("torch", *self.named) or (culprit in self.wanted and only)

    def weigh(self, found: Iterable[Problem], facts: Facts) -> list[Problem]:
        """Returns the problems, each with the weight that it has in the code where it lies."""
        found = [self._unless_ignored(problem) for problem in found]
        faulty = {problem.package or problem.file for problem in found if problem.weight <= Weight.LIMITS}
        broken = {problem.package or problem.file for problem in found if problem.weight == Weight.BREAKS}
        unsupported = {problem.package for problem in found if problem.cause == "gpu-unsupported-by-library"}
        moot = {part for name in unsupported for part in (name, *_parts(str(name), self.requires))}
        something_works = bool(self.with_gpu_code - broken)
        return [
            self._weighed(problem, facts, something_works)
            for problem in found
            if problem.cause == "package-overwritten" or not self._is_a_spare_twin(problem.package, faulty)
            if problem.package not in moot or problem.cause == "gpu-unsupported-by-library"
        ]

    def _unless_ignored(self, problem: Problem) -> Problem:
        if not is_ignored(self.policy.ignore, problem.package, problem.file):
            return problem
        return replace(problem, weight=Weight.NOTE, summary=f"ignored, as the matrix asks: {problem.summary}")

    def _is_a_spare_twin(self, package: str | None, faulty: Collection[str | None]) -> bool:
        """Tells whether the package's build for another CUDA is installed too, and is the one that will be used."""
        tag = _CUDA_TAG.search(package or "")
        if not tag or names.is_nvidias("", package):
            return False
        stem = _CUDA_TAG.sub("", tag.string)
        overwritten = {loser for clash in self.inventory.clashes for loser in clash.losers}
        others = (_CUDA_TAG.search(name) for name in self.with_gpu_code - overwritten - {package})
        twins = {twin[1]: twin.string for twin in others if twin and _CUDA_TAG.sub("", twin.string) == stem}
        torchs = versions.trim(self.torch_cuda or "", 1)
        if torchs in (tag[1], *twins):
            return torchs != tag[1]
        return any(twin not in faulty for twin in twins.values())

    def _weighed(self, problem: Problem, facts: Facts, something_works: bool) -> Problem:
        culprit = problem.package or problem.file
        if problem.weight > Weight.LIMITS or not culprit or problem.cause == "package-overwritten":
            return problem
        if self.is_wanted(problem):
            is_asked_for = culprit in ("torch", *self.named) or problem.can_rebuild
            dispensable = problem.cause in _FOR_WANT_OF_A_SYSTEM_PACKAGE and something_works and not is_asked_for
            return replace(problem, weight=Weight.LIMITS) if dispensable else problem
        if problem.cause == "ptx-only-from-older-toolkit":  # That is only a risk, and nobody has asked for this code.
            return replace(problem, weight=Weight.NOTE)
        side = self._side(problem)
        if side and problem.cause == "arch-not-in-wheel":
            problem = replace(problem, fix=side.instead)
        if side and facts.sm and facts.sm not in side.used_on:
            summary = f"{problem.summary}. That affects only {side.feature}, which is not used on this GPU by default"
            return replace(problem, weight=Weight.NOTE, summary=summary)
        return replace(problem, weight=Weight.LIMITS, costs=(side.feature,) if side else self._users_of(problem))

    def _side(self, problem: Problem) -> Side | None:
        """Returns what the table of libraries says about a side library, or about a package that was brought along."""
        library = entry_for(problem.package)
        own = [side for side in (library.sides if library else ()) if names_file(problem.file or "", side.files)]
        sides = (side for user in self._wanted_entries for side in user.sides)
        used = [side for side in sides if matches(problem.package or "", side.packages)]
        return max(used or own, key=lambda side: len(side.used_on), default=None)

    def _users_of(self, problem: Problem) -> tuple[str, ...]:
        """Returns what is lost with a package that was brought along and that the table does not describe."""
        users = sorted(name for name, required in self.requires.items() if problem.package in required)
        is_brought = users and problem.package not in self.wanted
        return (f"the features of {some(users)} that use {problem.package}",) if is_brought else ()


def _parts(name: str, installed: Iterable[str]) -> list[str]:
    """Returns the other installed distributions that make up the known library of this name."""
    library = library_for(name)
    if not (library and library.parts and matches(name, library.distributions)):
        return []
    return [other for other in installed if other != name and matches(other, library.parts)]
