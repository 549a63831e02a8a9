"""What the reader observes, as frozen values that survive a round trip through JSON."""

from __future__ import annotations

import base64
import dataclasses
import json
import posixpath
import zlib
from dataclasses import dataclass
from typing import Any, Literal, Mapping, TypeVar

from . import names

SAVED_INVENTORY = "inventory"
"""The file, in the probe's scratch folder, through which its processes share one scan."""

Role = Literal["main", "side", "optional"]
Manager = Literal["pip", "conda", "dpkg", "rpm"]
V = TypeVar("V", bound="Value")


@dataclass(frozen=True)
class Value:
    def to_json(self) -> dict[str, Any]:
        """Returns the fields as data for JSON.

        Fields that have their default are left out, because every cell of a report holds an inventory.
        """
        fields = dataclasses.fields(self)
        return {f.name: _plain(value) for f in fields if (value := getattr(self, f.name)) != f.default}

    @classmethod
    def from_json(cls: type[V], data: Mapping[str, Any]) -> V:
        """Makes a value from what `to_json` gave. Fields from a later release are ignored."""
        known = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: _frozen(value, _NESTED.get(name)) for name, value in data.items() if name in known})


def _plain(value: Any) -> Any:
    if isinstance(value, Value):
        return value.to_json()
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _frozen(value: Any, item_type: type[Value] | None = None) -> Any:
    if not isinstance(value, list):
        return value
    return tuple(item_type.from_json(item) if item_type else _frozen(item) for item in value)


@dataclass(frozen=True)
class DeviceCode(Value):
    """All the fatbins of one file that were compiled for the same targets. A fatbin holds one source file's kernels."""

    cubins: tuple[str, ...] = ()
    """The targets of the native code, such as sm_86 or sm_90a."""
    ptx: tuple[str, ...] = ()
    """The targets of the PTX, such as compute_90."""
    ptx_version: str | None = None
    count: int = 1
    offset: int = 0
    """Where the smallest of these fatbins starts in the file."""
    size: int = 0
    """Its size. It is 0 if the file has no fatbin that the driver could be handed as it lies."""
    ptx_bytes: int = 0
    """The unpacked size of that fatbin's largest PTX, which decides how long the driver takes to compile it."""


@dataclass(frozen=True)
class Binary(Value):
    """A program, a shared library, a cubin or a fatbin.

    The fields from `owner` on depend on its surroundings, and are set only in an inventory.
    """

    path: str
    size: int = 0
    machine: str = ""
    """The CPU architecture as `uname -m` spells it. It is empty for a file that holds only device code."""
    program: bool = False
    soname: str | None = None
    needed: tuple[str, ...] = ()
    search_path: tuple[str, ...] = ()
    """Its RUNPATH or RPATH."""
    needed_versions: tuple[tuple[str, str], ...] = ()
    """The symbol versions that it needs from the C and C++ libraries, such as (libc.so.6, GLIBC_2.34)."""
    defined_versions: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    """The symbols that it needs from torch, NCCL and nvJitLink, whose releases are the ones that get mixed up."""
    exports: tuple[str, ...] = ()
    driver_symbols: tuple[str, ...] = ()
    """The functions that it cannot be loaded without, of those in libcuda."""
    device_code: tuple[DeviceCode, ...] = ()
    toolkit: str | None = None
    """The CUDA that compiled its device code: 12.8, or 13 where the file tells only the major version."""
    damage: str | None = None
    """What is wrong with the file, as a phrase that follows its name."""
    mentions_gpu: bool = False
    """It is damaged, and what is left of it speaks of CUDA or torch."""
    sha256: str | None = None
    """As a RECORD spells it. It is set for small files that cannot be read a second time."""
    members: tuple[Binary, ...] = ()
    """The files with device code in a jar. An inventory lists each by itself, as app.jar!/kernel.cubin."""
    unread: bool = False
    """It is a jar that could not be read whole."""

    owner: str | None = None
    """The name of the package that installed it."""
    role: Role = "main"
    """Whether its package cannot work without it, loses a feature without it, or is not expected to load it."""
    missing: tuple[str, ...] = ()
    """The libraries that it needs and that are nowhere to be had. The driver's libraries are never among them."""
    off_path: tuple[str, ...] = ()
    """The paths of libraries that it needs and that the loader finds only if something else has loaded them first."""
    from_outside: tuple[str, ...] = ()
    """The libraries that it needs and that may be on the system, where only a wheel or a folder was read."""
    missing_versions: tuple[str, ...] = ()
    missing_symbols: tuple[str, ...] = ()
    """The first few of the symbols that it imports and that nothing exports."""

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def links_torch(self) -> bool:
        return any(map(names.is_torch_library, self.needed))

    @property
    def links_cuda(self) -> bool:
        return any(names.is_cuda_library(name) or names.is_driver_library(name) for name in self.needed)

    @property
    def is_nvidias(self) -> bool:
        """Tells whether it is a part of CUDA, cuDNN or another of NVIDIA's libraries, and not code that uses them."""
        return names.is_nvidias(self.path, self.owner)

    @property
    def is_torchs(self) -> bool:
        return self.owner == "torch" or names.is_torch_library(self.name)

    @property
    def concerns_gpu(self) -> bool:
        return bool(self.device_code or self.mentions_gpu or self.links_cuda or self.links_torch)


@dataclass(frozen=True)
class Distribution(Value):
    """An installed package. A Python package has its Python name, whichever manager installed it."""

    name: str
    """Normalised, as in onnxruntime-gpu."""
    version: str
    site: str
    """The folder that it is installed in."""
    modules: tuple[str, ...] = ()
    """The top-level names that it can be imported by."""
    absent: tuple[str, ...] = ()
    """The paths of shared libraries that it installed and that are gone."""
    manager: Manager = "pip"
    published: bool = False
    """It is a manylinux wheel or a package of conda, dpkg or rpm, so its user has probably not compiled it."""
    requires: tuple[str, ...] = ()
    """The packages that it requires on Linux, with those of the extras that another installed package asks for."""


@dataclass(frozen=True)
class Clash(Value):
    """Files that several distributions install to the same paths, with different contents."""

    owners: tuple[str, ...]
    losers: tuple[str, ...]
    """The owners that have lost a shared library to another owner."""
    paths: tuple[str, ...]
    """The first few of them, with shared libraries first."""
    count: int
    harmful: bool = False
    """GPU code was lost. It is false where the GPU build of a package has overwritten its CPU build."""


@dataclass(frozen=True)
class Inventory(Value):
    """The binaries of an environment that concern the GPU, and the distributions that they belong to."""

    binaries: tuple[Binary, ...] = ()
    distributions: tuple[Distribution, ...] = ()
    clashes: tuple[Clash, ...] = ()
    files_read: int = 0
    unread: tuple[str, ...] = ()
    """The first few files and folders that could not be opened."""
    sites: tuple[str, ...] = ()
    """The folders that the tested Python imports from. It is empty where no Python was started."""
    library_path: tuple[str, ...] = ()
    """LD_LIBRARY_PATH, without links."""
    compat_driver: str | None = None
    """The version of the forward-compatibility libcuda that is among the files."""
    compat_path: str | None = None
    libcuda: str | None = None
    """The file that LD_LIBRARY_PATH supplies as libcuda.so.1, such as a stub or the forward-compatibility library."""
    tools: tuple[str, ...] = ()
    """The paths of nvcc, ptxas, libdevice, ninja and the compilers for C and C++."""
    empty_driver_files: tuple[str, ...] = ()
    """The first few of the mount points that NVIDIA's runtime leaves behind in an image that was built with it."""

    def packed(self) -> str:
        """Returns the inventory as compressed text that fits one line of the probe's output."""
        return base64.b64encode(zlib.compress(json.dumps(self.to_json()).encode())).decode()

    @classmethod
    def unpacked(cls, text: str) -> Inventory:
        return cls.from_json(json.loads(zlib.decompress(base64.b64decode(text))))

    @classmethod
    def saved_in(cls, folder: str) -> Inventory:
        with open(posixpath.join(folder, SAVED_INVENTORY), encoding="ascii") as saved:
            return cls.unpacked(saved.read())

    def is_in_use(self, binary: Binary) -> bool:
        """Tells whether the binary is in use, and does not belong to another Python environment in the same image."""
        elsewhere = self.sites and "-packages/" in binary.path
        return not elsewhere or binary.path.startswith(tuple(f"{site}/" for site in self.sites))

    def own_device_code(self) -> list[Binary]:
        """Returns the binaries with device code, apart from torch's, NVIDIA's and those not expected to load."""
        return [
            b for b in self.binaries if b.device_code and b.role != "optional" and not (b.is_nvidias or b.is_torchs)
        ]

    def binaries_of(self, name: str) -> list[Binary]:
        return [binary for binary in self.binaries if binary.owner == name]

    def distribution(self, name: str | None) -> Distribution | None:
        return next((found for found in self.distributions if found.name == name), None)

    def gpu_packages(self) -> list[Distribution]:
        """Returns the distributions that have device code or link CUDA or torch.

        torch itself and NVIDIA's libraries are left out.
        """
        owners = {b.owner for b in self.binaries if b.concerns_gpu and not b.is_nvidias and b.owner != "torch"}
        return [found for found in self.distributions if found.name in owners]


@dataclass(frozen=True)
class Listing(Value):
    """All that was read from a folder, a wheel or an image's layer, before any file is related to another."""

    binaries: tuple[Binary, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    """Each symbolic link's path and target."""
    texts: tuple[tuple[str, str], ...] = ()
    """The path and the text of each record of installed packages and each of the loader's configuration files."""
    unread: tuple[str, ...] = ()


_NESTED: dict[str, type[Value]] = {
    "device_code": DeviceCode,
    "binaries": Binary,
    "members": Binary,
    "distributions": Distribution,
    "clashes": Clash,
}
