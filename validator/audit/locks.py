"""Reads a lock as if it were installed, and fetches no more of its wheels than an answer needs.

Most of a lock's bytes are torch's and NVIDIA's, which the tables describe. Those files are known by their names alone.
"""

import io
import re
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from validator.audit import rules
from validator.audit.subject import Subject
from validator.binaries import names, reading, records, trees
from validator.binaries.model import Binary, DeviceCode, Listing
from validator.binaries.scan import take_inventory
from validator.catalog import images, wheels
from validator.judging.installation import Policy
from validator.judging.problems import Problems, Weight
from validator.libraries import nvidia
from validator.libraries.table import library_for, names_file
from validator.model import Pin, Remedy
from validator.resolving.locks import in_parallel, is_source
from validator.resolving.resolver import Resolver
from validator.resolving.stacks import Stack
from validator.sources import wheel_contents
from validator.sources.images import cache
from validator.sources.images.model import BadImage
from validator.sources.indexes import file_at, filename
from validator.sources.wheel_contents import SITE
from validator.util import versions
from validator.util.caching import Once, fingerprint
from validator.util.errors import CellProblem, write_problem
from validator.util.tasks import Progress, Task
from validator.util.wording import some

T = TypeVar("T")

_WHEELS_AT_ONCE = 2
_SMALLEST_PROGRAM = 100_000
"""Below this size, a file is opened only if it is named as a library or as device code."""
DEVEL_TOOLS = tuple(f"/usr/local/cuda/{tool}" for tool in ("bin/nvcc", "bin/ptxas", "nvvm/libdevice/libdevice.10.bc"))
_CUDNN_9 = ["libcudnn.so.9", *(f"libcudnn_{part}.so.9" for part in rules.CUDNN_9_PARTS)]
_TORCH_CUDA = "libtorch_cuda.so"
_TORCH_SYMBOL = re.compile(reading.TORCH_SYMBOL)
_MAY_BE_IN_TORCH_CUDA = re.compile(r"(?i)(?!_ZNK?3c104cuda).*(cuda|cublas|cudnn|nccl|c10d|native)")


class Member(NamedTuple):
    """One file of a wheel that may be a binary, as the wheel's table of contents has it."""

    name: str
    size: int
    packed_size: int
    checksum: int

    @property
    def path(self) -> str:
        return f"{SITE}/{self.name}"

    @property
    def file(self) -> str:
        return self.name.rpartition("/")[2]


def torch_build(pin: Pin, arch: str) -> str | None:
    """Returns the build of a locked torch, such as `cu128` or `cpu`, or None if only its files can tell."""
    release, _, build = pin.version.partition("+")
    if build or release not in wheels.torch_releases():
        return build or None
    on_pypi = wheels.pypi_torch(release, arch)
    return on_pypi.build if on_pypi else "cpu"


def base_files(stack: Stack) -> list[str]:
    """Returns the paths of the libraries and the tools in a stack's base image."""
    cuda = versions.parts(stack.cuda)[0]
    parts = [part for part in nvidia.NVIDIA_LIBRARIES if not part.apart]
    files = [part.soname(cuda) for part in parts if stack.flavor != "base" or part.part == "cuda-runtime"]
    if stack.flavor != "base":
        files += [f"libcublasLt.so.{cuda}", f"libnvrtc-builtins.so.{versions.trim(stack.cuda, 2)}", "libnccl.so.2"]
        files += [f"libnpp{name}.so.{cuda}" for name in ("ial", "icc", "idei", "if", "ig", "im", "ist", "isu", "s")]
    if stack.cudnn == "image":
        files += (
            ["libcudnn.so.8", "libcudnn_ops_infer.so.8", "libcudnn_cnn_infer.so.8"]
            if images.cudnn_token(stack.cuda) == "cudnn8"
            else _CUDNN_9
        )
    return [
        *(f"/usr/local/cuda/lib64/{file}" for file in files if file),
        *(DEVEL_TOOLS if stack.flavor == "devel" else ()),
    ]


class LockReader:
    """A reader of locks for one CPU architecture. What it reads of a wheel is kept under the wheel's hash."""

    def __init__(self, resolver: Resolver, progress: Progress, downloads: bool = True) -> None:
        """Without `downloads`, a large wheel whose server sends no parts raises CellProblem."""
        self._downloads = downloads
        self._resolver, self._files, self._progress = resolver, resolver.locker.files, progress
        self._once = Once()
        self._sizes: list[int] = []

    @property
    def bytes_read(self) -> int:
        """Returns the packed size of the binaries that it has looked at, whether they were in the cache or not."""
        return sum(self._sizes)

    def subject(
        self,
        name: str,
        pins: Sequence[Pin],
        named: Sequence[str],
        only: Collection[str] | None = None,
        beside: Sequence[str] = (),
    ) -> Subject:
        """Returns the subject that the pins would make if they were installed.

        With `only`, the binaries of the other packages are not opened, and no symbol is judged. `beside` has the paths
        of the libraries and the tools that a base image adds.
        """
        packed = sorted((pin for pin in pins if not is_source(pin)), key=lambda pin: pin.name)
        in_parallel(self._members, packed)
        torch = next((pin for pin in packed if pin.name == "torch"), None)

        def listing(pin: Pin) -> Listing:
            is_in_tables = nvidia.is_package(pin.name) or bool(torch and pin.name in ("triton", "pytorch-triton"))
            if pin is torch:
                return self._torch(pin)
            is_read = not is_in_tables and (only is None or pin.name in only)
            return self._listing(pin, self._members(pin) if is_read else ())

        with ThreadPoolExecutor(_WHEELS_AT_ONCE) as pool:
            listings = dict(zip((pin.name for pin in packed), pool.map(listing, packed), strict=True))
        found = [*self._with_symbols(listings, torch if only is None else None), _named_only(beside)]
        whole = Listing(
            tuple({binary.path: binary for one in found for binary in one.binaries}.values()),
            texts=tuple(text for one in found for text in one.texts),
        )
        inventory = take_inventory(whole, trees.ListedTree(whole), machine=self._resolver.arch, complete=False)
        unknowns, notes = self._unread(pins)
        policy = Policy(existing=False, named=named)
        subject = Subject(name, "lock", inventory, self._resolver.arch, policy, unknowns=unknowns, notes=notes)
        return subject if torch else replace(subject, known_faults=tuple(_without_torch(subject)))

    def _unread(self, pins: Sequence[Pin]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Returns a sentence on the source archives that may build GPU code, and one on the others."""
        with_gpu_code, others = [], []
        for pin in filter(is_source, pins):
            is_for_gpus = library_for(pin.name) or nvidia.is_package(pin.name) or names.has_gpu_in_name(pin.name)
            if is_for_gpus or self._resolver.builds_for([pin], self._task(pin))[0].source.has_cuda_code:
                with_gpu_code.append(f"{pin.name} {pin.version}")
            else:
                others.append(f"{pin.name} {pin.version}")
        start = "not read, since only the source is published: "
        return (
            (f"{start}{some(with_gpu_code, 8)}. Only a run can build and judge that",) if with_gpu_code else (),
            (f"{start}{some(others, 8)}. There is no CUDA code in that",) if others else (),
        )

    def _torch(self, pin: Pin, opened: Callable[[str], bool] = lambda file: False) -> Listing:
        """Returns torch's listing, with the device code that the tables give it. `opened` picks files to read."""
        build = torch_build(pin, self._resolver.arch) or ""
        known = wheels.known_build(pin.version.partition("+")[0], build, self._resolver.arch)
        read = [m for m in self._members(pin) if opened(m.file) or (m.file == _TORCH_CUDA and not known)]
        listing = self._listing(pin, read)
        if not known or opened(_TORCH_CUDA):
            return listing
        cubins, ptx = (tuple(arch for arch in known.archs if arch.startswith(kind)) for kind in ("sm", "compute"))
        described: dict[str, Any] = {"device_code": (DeviceCode(cubins, ptx),), "toolkit": versions.cuda_of(build)}
        binaries = (replace(b, **described) if b.name == _TORCH_CUDA else b for b in listing.binaries)
        return replace(listing, binaries=tuple(binaries))

    def _with_symbols(self, listings: Mapping[str, Listing], torch: Pin | None) -> list[Listing]:
        """Returns the listings with only the imports that can be judged, and with torch's exports if there are any.

        A package that requires exactly this torch was built for it. torch's CUDA library is two thirds of the wheel, so
        it is read only if it alone can tell whether an extension loads.
        """
        release = torch.version.partition("+")[0] if torch else "none"
        pinned = re.compile(rf"(?m)^Requires-Dist: *torch *\(?=={re.escape(release)}\b")
        doubtful = [
            binary
            for name, listing in listings.items()
            if name != "torch" and not any(pinned.search(text) for _, text in listing.texts)
            for binary in listing.binaries
            if binary.links_torch and binary.imports
        ]
        imports = {binary.path: [*filter(_TORCH_SYMBOL.match, binary.imports)] for binary in doubtful}
        if torch and doubtful:
            of_torch = self._torch(torch, lambda file: names.is_torch_library(file) and "torch_cuda" not in file)
            exported = {symbol for binary in of_torch.binaries for symbol in binary.exports}
            lacking = {path: set(symbols) - exported for path, symbols in imports.items()}
            if any(symbols and all(map(_MAY_BE_IN_TORCH_CUDA.match, symbols)) for symbols in lacking.values()):
                of_torch = self._torch(torch, lambda file: names.is_torch_library(file) and "linalg" not in file)
            else:
                imports = {
                    path: [s for s in sorted(lacking[path]) if not _MAY_BE_IN_TORCH_CUDA.match(s)] for path in imports
                }
            listings = {**listings, "torch": of_torch}
        return [
            replace(one, binaries=tuple(replace(b, imports=tuple(imports.get(b.path, ()))) for b in one.binaries))
            for one in listings.values()
        ]

    def _listing(self, pin: Pin, read: Sequence[Member]) -> Listing:
        """Returns a wheel's listing, in which the members that are not `read` have only their names."""
        wanted = [member.name for member in read]

        def of_wheel(wheel: zipfile.ZipFile) -> Any:
            return wheel_contents.listing_of(wheel, wanted, self._task(pin)).to_json()

        def make() -> Listing:
            self._sizes.append(sum(member.packed_size for member in read))
            found = self._remembered(pin, fingerprint(wanted), of_wheel, Listing.from_json) if read else Listing()
            rest = _named_only([member.path for member in set(self._members(pin)).difference(read)])
            return Listing((*found.binaries, *rest.binaries), texts=(*found.texts, *rest.texts, *self._records(pin)))

        return self._once((pin.url, *wanted), make)

    def _records(self, pin: Pin) -> list[tuple[str, str]]:
        """Returns what an installer would record of a wheel. Checksums stand in for hashes, to tell copies apart."""
        folder, wheel = (
            f"{SITE}/{pin.name.replace('-', '_')}-{pin.version}.dist-info",
            file_at(pin.url, sha256=pin.sha256),
        )
        assert wheel
        metadata = io.BytesIO(self._files.metadata(wheel).encode())
        rows = (f"{member.name},crc32={member.checksum},{member.size}" for member in self._members(pin))
        return [
            (f"{folder}/METADATA", records.condensed(metadata, f"{folder}/METADATA")),
            (f"{folder}/RECORD", "\n".join(rows)),
            (f"{folder}/WHEEL", "\n".join(f"Tag: {tag}" for tag in wheel.tags)),
        ]

    def _members(self, pin: Pin) -> list[Member]:
        """Returns the files of a wheel that may be binaries, but for those that their library works without."""
        library, is_pure = library_for(pin.name), filename(pin.url).endswith("-any.whl")

        def of_wheel(wheel: zipfile.ZipFile) -> list[Member]:
            wheel_contents.refuse_if_hostile(wheel, filename(pin.url), pin.size or 0)
            found = (Member(one.filename, one.file_size, one.compress_size, one.CRC) for one in wheel.infolist())
            return [member for member in found if _may_be_binary(member, is_pure)]

        def parse(rows: Any) -> list[Member]:
            found = (Member(*row) for row in rows)
            return [member for member in found if not (library and names_file(member.path, library.optional))]

        return self._once(("members", pin.url), lambda: self._remembered(pin, "members", of_wheel, parse))

    def _remembered(self, pin: Pin, what: str, read: Callable[[zipfile.ZipFile], Any], parse: Callable[[Any], T]) -> T:
        wheel = file_at(pin.url, sha256=pin.sha256)
        stamp = pin.sha256 or (wheel and self._files.stamp(wheel))
        key = f"{what} of {filename(pin.url)} {stamp}"
        if stamp and (found := cache.load(key, parse)) is not None:
            return found
        try:
            data = self._files.read(pin, read, self._task(pin) if self._downloads else None)
            if stamp:
                cache.save(key, data)
        except BadImage as error:
            raise CellProblem("download-corrupt", f"cannot read {filename(pin.url)}: {error}") from None
        except OSError as error:
            raise write_problem(error, f"cannot unpack {filename(pin.url)} in {cache.scratch()}") from None
        return parse(data)

    def _task(self, pin: Pin) -> Task:
        return Task(f"{pin.name} {pin.version}", self._progress)


def _without_torch(subject: Subject) -> Problems:
    """Yields a problem for each wanted extension of torch, in a lock that has no torch."""
    for binary in subject.inventory.binaries:
        is_wanted = binary.role == "main" and binary.owner in subject.installation.wanted
        if is_wanted and any(map(names.is_torch_library, binary.from_outside)):
            says, add = "needs torch, and does not require it", (Remedy(action="add", values=("torch",)),)
            yield subject.installation.problem(binary, "torch-not-installed", says, weight=Weight.LIMITS, remedies=add)


def _may_be_binary(member: Member, in_pure_wheel: bool) -> bool:
    if trees.is_left_out(member.path) or ".dist-info/" in member.name:
        return False
    if names.is_named_as_binary(member.file) or names.is_tool(member.file):
        return True
    return not in_pure_wheel and member.size >= _SMALLEST_PROGRAM and names.may_be_binary(member.file)


def _named_only(paths: Sequence[str]) -> Listing:
    """Returns a listing of the libraries and the tools among these files, of which only the names are known."""
    texts = [path for path in paths if trees.is_wanted_text(path)]
    files = ((path, path.rpartition("/")[2]) for path in sorted(paths) if path not in texts)
    binaries = (Binary(path) for path, file in files if names.is_shared_library(file) or names.is_tool(file))
    return Listing(tuple(binaries), texts=tuple((path, "") for path in texts))
