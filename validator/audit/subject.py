"""The thing that is audited, once it has been read."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from validator.binaries.model import Binary, Inventory, Listing
from validator.binaries.scan import take_inventory
from validator.binaries.trees import ListedTree, Tree
from validator.catalog import requirements, toolkits
from validator.causes import named
from validator.judging.facts import Facts
from validator.judging.installation import Installation, Policy
from validator.judging.problems import Problem, Weight
from validator.libraries.table import RUN_TIME_COMPILERS, library_for, matches
from validator.model import AuditKind, CellResult, Finding, Host, Loaded
from validator.sources.images.model import ImageContents
from validator.util import versions

_FROM_THE_FILES = (
    "arch-not-in-wheel",
    "ptx-unsupported-toolchain",
    "driver-too-old",
    "cudnn-arch-dropped",
    "gpu-unsupported-by-library",
)


@dataclass(frozen=True)
class Subject:
    """An image, a wheel, a folder, a file, a lock or a recorded cell, with the inventory of its binaries."""

    name: str
    """As the user gave it."""
    kind: AuditKind
    inventory: Inventory
    arch: str | None
    policy: Policy = field(default_factory=Policy)
    complete: bool = False
    """All of a system was read, so a library that is not there is missing."""
    digest: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """An image's variables."""
    measured: Loaded | None = None
    """What the run of a recorded cell had loaded."""
    requirement: tuple[str, ...] = ()
    """The image's NVIDIA_REQUIRE_* expressions."""
    known_faults: tuple[Problem, ...] = ()
    """What a run found wrong with it that no other host would put right."""
    unknowns: tuple[str, ...] = ()
    """Why the answer is not complete. With any of these, nothing is predicted to pass."""
    notes: tuple[str, ...] = ()
    source: str | None = None
    """The report or the archive that it is a part of."""
    all_binaries: tuple[str, ...] = ()
    """The paths of those in the inventory, and of those that have nothing to do with a GPU."""
    is_bystander: bool = False
    """It is a wheel with no Linux binary and no known GPU library, which is passed over beside those that have one."""

    @cached_property
    def installation(self) -> Installation:
        forces_ptx = self.env.get("CUDA_FORCE_PTX_JIT") == "1"
        return Installation(_without_cubins(self.inventory) if forces_ptx else self.inventory, self.policy)

    @cached_property
    def nvrtc(self) -> tuple[str | None, str | None]:
        """Returns the CUDA and the path of the NVRTC that a run would compile with."""
        if self.measured:
            mapped = (path for path in self.measured.libraries.get("kernel", ()) if "/libnvrtc" in path)
            return self.measured.nvrtc, next(mapped, None)
        is_environment = self.kind in ("image", "folder", "lock")
        return _nvrtc(self.inventory, not self.complete) if is_environment else (None, None)

    @property
    def toolkit(self) -> str | None:
        return self.nvrtc[0]

    @property
    def compat_cuda(self) -> str | None:
        """Returns the CUDA of the forward-compatibility libcuda, if it lies where a container would switch it on."""
        path, version = self.inventory.compat_path, self.inventory.compat_driver
        is_found = not path or path.startswith("/usr/local/cuda") or path == self.inventory.libcuda
        return (
            toolkits.driver_cuda(version) if version and is_found and (self.complete or self.kind == "cell") else None
        )

    @property
    def has_gpu_code(self) -> bool:
        """Tells whether the subject uses the GPU, even if it only calls CUDA's libraries or compiles at run time."""
        uses_cuda = any(b.device_code or b.links_cuda or b.is_nvidias or b.damage for b in self.inventory.binaries)
        asked_for = self.installation.named | self.installation.top_level
        compiles = any(matches(name, RUN_TIME_COMPILERS) for name in asked_for)
        return uses_cuda or compiles or has_known_library(self.inventory)

    @property
    def own_gpu_binaries(self) -> list[Binary]:
        """Returns the binaries that have device code or link to CUDA, apart from NVIDIA's libraries."""
        return [b for b in self.inventory.binaries if (b.device_code or b.links_cuda) and not b.is_nvidias]

    def ignoring(self, patterns: Sequence[str]) -> "Subject":
        return replace(self, policy=replace(self.policy, ignore=(*self.policy.ignore, *patterns)))

    def facts(self, of_host: Facts) -> Facts:
        """Returns a host's facts, with those of the subject that a fix may depend on."""
        torch = self.inventory.distribution("torch")
        cuda = self.installation.torch_cuda
        return replace(of_host, cuda=self.toolkit, torch=torch.version if torch else None, torch_cuda=cuda)


def of_image(name: str, contents: ImageContents) -> Subject:
    image, env = contents.image, contents.image.configuration.env
    library_path = [folder for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder.startswith("/")]
    inventory = take_inventory(contents.listing, ListedTree(contents.listing), library_path, image.configuration.arch)
    notes = [f"it is also offered for {', '.join(image.other_archs)}; choose with --arch"] if image.other_archs else []
    notes += contents.notes
    if env.get("CUDA_FORCE_PTX_JIT") == "1":
        notes.append("the image sets CUDA_FORCE_PTX_JIT=1, which makes the driver ignore all native code")
    return Subject(
        name,
        "image",
        inventory,
        image.configuration.arch,
        complete=True,
        digest=image.digest,
        policy=Policy(command=image.configuration.command),
        env=env,
        requirement=tuple(requirements.declared(env)),
        unknowns=(*_unread(inventory), *_without_application(inventory)),
        all_binaries=tuple(binary.path for binary in contents.listing.binaries),
        notes=tuple(notes),
    )


def of_listing(name: str, kind: AuditKind, listing: Listing, tree: Tree, complete: bool = False) -> Subject:
    """Returns the subject for a wheel, a folder or a file.

    These do not say which CPU they are for, except through their binaries.
    """
    machines = Counter(binary.machine for binary in listing.binaries if binary.machine and binary.concerns_gpu)
    arch = machines.most_common(1)[0][0] if machines else None
    inventory = take_inventory(listing, tree, machine=arch, complete=complete)
    unknowns = _unread(inventory)
    if kind == "folder":
        unknowns += _without_application(inventory)
    policy = Policy(existing=kind == "folder")
    paths = tuple(binary.path for binary in listing.binaries)
    return Subject(name, kind, inventory, arch, policy, complete, unknowns=unknowns, all_binaries=paths)


def of_wheel(name: str, path: Path, digest: str, listing: Listing) -> Subject:
    subject = replace(of_listing(name, "wheel", listing, ListedTree(listing)), digest=digest)
    if re.search(r"-(win|macosx)[\w.]*\.whl$", path.name):
        reason = "only Linux binaries can be read, and this wheel is for another system"
        return replace(subject, unknowns=(reason,), is_bystander=True)
    is_pure = path.name.endswith("-any.whl") and not listing.binaries
    return replace(subject, is_bystander=is_pure and not has_known_library(subject.inventory))


def has_known_library(inventory: Inventory) -> bool:
    """Tells whether a package is installed that uses the GPU even if none of its binaries shows that."""
    known = (library_for(distribution.name) for distribution in inventory.distributions)
    return any(library and not (library.cpu_builds or library.for_torch) for library in known)


def _unread(inventory: Inventory) -> tuple[str, ...]:
    return tuple(f"some files could not be read, such as {path}" for path in inventory.unread[:1])


def _without_application(inventory: Inventory) -> tuple[str, ...]:
    """Returns the reason why nothing can be judged, if the only GPU code is NVIDIA's own.

    NVIDIA's libraries come with the base image, so they say nothing about what was meant to be built on it.
    """
    loaded = [binary for binary in inventory.binaries if binary.role != "optional" and not binary.is_nvidias]
    has_own = any(binary.concerns_gpu or binary.is_torchs for binary in loaded) or has_known_library(inventory)
    if has_own or inventory.distribution("torch") or not any(binary.is_nvidias for binary in inventory.binaries):
        return ()
    return ("it has no GPU code but NVIDIA's own libraries, so there is no application in it to judge",)


def of_cell(cell: CellResult, host: Host) -> Subject:
    """Returns the subject for a cell, from what its run recorded."""
    unknowns = [] if cell.binaries else ["its run recorded no binaries; run it again to have them read"]
    decided = cell.causes if cell.verdict == "fail" else []
    faults = tuple(
        cause for cause in decided if cause.blame == "image" or cause.id == "extension-built-for-other-torch"
    )
    if decided and not faults and decided[0].id not in _FROM_THE_FILES:
        unknowns.append(f"it failed on {host.id} with {decided[0].id}; its files cannot tell if it fails elsewhere")
    inventory = Inventory.from_json(cell.binaries or {})
    return Subject(
        cell.id,
        "cell",
        inventory,
        host.arch,
        Policy(not cell.is_built, cell.ignore, (cell.binaries or {}).get("named", ())),
        complete="named" in (cell.binaries or {}),  # Release 0.1 recorded neither that nor the tools.
        digest=cell.resolved.digest,
        measured=cell.loaded,
        requirement=tuple(cell.resolved.image_requirement),
        known_faults=tuple(_as_problem(fault, inventory) for fault in faults),
        unknowns=tuple(unknowns),
    )


def _as_problem(fault: Finding, inventory: Inventory) -> Problem:
    binary = next((binary for binary in inventory.binaries if binary.path == fault.file), None)
    return Problem(
        named(fault.id).id, Weight.BREAKS, fault.summary, fault.fix, fault.package, fault.file, binary=binary
    )


def _nvrtc(inventory: Inventory, wheels_first: bool) -> tuple[str | None, str | None]:
    """Returns the CUDA and the path of the system's NVRTC or of a wheel's, whichever comes first.

    NVRTC's own name has only the major version where it is no link, but that of its builtins has the minor too.
    """
    of_system, of_wheels = [], []
    for binary in inventory.binaries:
        if found := re.fullmatch(r"libnvrtc-builtins\.so\.(\d+\.\d+).*", binary.name):
            if "-packages/" not in binary.path:
                of_system.append((found[1], binary.path))
            elif re.search(r"/(nvidia/(cu\d+|cuda_nvrtc)|torch)/lib/", binary.path):
                of_wheels.append((found[1], binary.path))
    system = min(of_system, key=lambda found: versions.parts(found[0]), default=None)
    wheel = max(of_wheels, key=lambda found: versions.parts(found[0]), default=None)
    return ((wheel or system) if wheels_first else (system or wheel)) or (None, None)


def _without_cubins(inventory: Inventory) -> Inventory:
    def changed(binary: Binary) -> Binary:
        return replace(binary, device_code=tuple(replace(code, cubins=()) for code in binary.device_code))

    return replace(inventory, binaries=tuple(map(changed, inventory.binaries)))
