"""Checks that the libraries in the process were the ones that the cell asked for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename, dirname, normpath

from validator.causes import CauseId
from validator.judging.evidence import Transcript, Wanted
from validator.model import CheckResult
from validator.util import versions

_WHEELS = {
    "cudart": "cuda-runtime",
    "cublas": "cublas",
    "cublasLt": "cublas",
    "cufft": "cufft",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "nccl": "nccl",
    "nvJitLink": "nvjitlink",
    "nvrtc": "cuda-nvrtc",
}
"""For each library, the name of its wheel without `nvidia-` and `-cu12`."""
# Other libraries open these two by name, so a healthy torch in one of NVIDIA's images often maps the image's copy.
_OPENED_BY_NAME = ("nvJitLink", "nvrtc")

Fault = tuple[CauseId, str]
"""A cause and its evidence."""


@dataclass(frozen=True)
class Copy:
    """One mapped library."""

    name: str
    major: str
    path: str
    from_wheel: bool
    wheel_release: str | None
    """The release of this library that is installed beside torch."""

    @property
    def release(self) -> str | None:
        """Returns the library's release, if it is known.

        A toolkit's file has its release in its name, and a wheel's does not.
        """
        if self.from_wheel:
            return self.wheel_release
        named = self.path.rpartition(".so.")[2]
        return named if len(versions.parts(named)) > 2 else None

    @property
    def series(self) -> str:
        """Returns the X.Y of the library's release, or else its folder.

        Copies of one series work together. One of an unknown release goes only with those in its own folder.
        """
        return versions.trim(self.release, 2) if self.release else dirname(self.path)

    def __str__(self) -> str:
        release = f" {self.release}" if self.release else ""
        return f"lib{self.name}{release} from {dirname(self.path)}"


def _copies(transcript: Transcript) -> Iterator[Copy]:
    installed: dict[str, list[str]] = transcript.fact("cuda_wheels") or {}
    beside_torch = tuple(path.rpartition("torch/lib/")[0] for path in transcript.mapped("torch", "libtorch_cuda"))
    if not beside_torch:  # torch's import failed, so its wheels cannot be told from other copies.
        return
    for path in map(normpath, transcript.mapped("torch", "lib")):
        found = re.match(r"lib(\w+)\.so\.(\d+)", basename(path))
        if found and found[1] in _WHEELS:
            releases = (r for r in installed.get(_WHEELS[found[1]], ()) if versions.matches(found[2], r))
            yield Copy(found[1], found[2], path, path.startswith(beside_torch), next(releases, None))


def _cuda_libraries(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    """Yields the faults among the mapped CUDA libraries, and adds a note for a foreign copy that is no fault.

    A cell that was built from a list of wheels must load those. An existing image may swap a whole library.
    """
    prescribed = bool(wanted.environment)
    copies = list(_copies(transcript))
    mixed = next(_mixed_cublas(copies), ())
    if mixed:
        yield "cublas-library-mix", f"{mixed[0]} was loaded with {mixed[1]}"
    for copy in copies:
        if copy.from_wheel or not copy.wheel_release or copy in mixed or copy.release == copy.wheel_release:
            continue
        words = f"{copy} was loaded, although torch's wheel has {copy.wheel_release}"
        if prescribed and copy.name not in _OPENED_BY_NAME and copy.series != versions.trim(copy.wheel_release, 2):
            yield "wrong-library-loaded", words
        else:
            transcript.notes.append(words)


def _mixed_cublas(copies: list[Copy]) -> Iterator[tuple[Copy, ...]]:
    """Yields each pair of a libcublas and a libcublasLt that do not go together.

    libcublas calls private functions of libcublasLt, which change from one series to the next.
    """
    for major in dict.fromkeys(copy.major for copy in copies):
        fronts, backs = ([c for c in copies if (c.name, c.major) == (name, major)] for name in ("cublas", "cublasLt"))
        in_both = {copy.series for copy in fronts} & {copy.series for copy in backs}
        for front in fronts:
            yield from ((front, back) for back in backs if front.series != back.series and back.series not in in_both)


def identify(transcript: Transcript, wanted: Wanted) -> CheckResult:
    """Returns the result of the `identity` check, which fails if the wrong libraries or the wrong GPU were used."""
    faults = [
        fault
        for judge in (_hidden_gpu, _cudnn, _torch, _cuda_libraries, _nvrtc, _gpu)
        for fault in judge(transcript, wanted)
    ]
    if faults:
        return CheckResult(name="identity", status="fail", cause=faults[0][0], detail="; ".join(f[1] for f in faults))
    if not transcript.fact("cudnn"):
        return CheckResult(name="identity", status="not-run", detail="torch did not load a cuDNN")
    return CheckResult(name="identity", status="pass")


def folders(paths: list[str]) -> list[str]:
    return sorted({dirname(normpath(path)) for path in paths})


def cudnn_folders(transcript: Transcript) -> list[str]:
    return folders(transcript.mapped("torch", "libcudnn"))


def one_release(transcript: Transcript) -> bool:
    """Tells whether the parts of cuDNN from outside the wheel are of the wheel's own release.

    That is often so for torch in a `-cudnn-` image.
    """
    release = versions.trim(transcript.fact("cudnn_wheel") or "", 3)
    foreign = [path for path in transcript.mapped("torch", "libcudnn") if "/nvidia/cudnn/lib/" not in path]
    return release == transcript.fact("cudnn") and all(path.endswith(f".so.{release}") for path in foreign)


def _inside(path: str, folder: str | None) -> bool:
    return bool(folder) and normpath(path).startswith(f"{folder}/")


def _hidden_gpu(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    """Yields a fault if the image's CUDA_VISIBLE_DEVICES hides every GPU.

    CUDA reads the list up to its first entry that names no GPU, so only the very first one matters here.
    """
    value, uuids = transcript.image_cuda_devices, wanted.gpu_uuids
    if value is None:
        return
    first = value.partition(",")[0].strip()
    if index := re.match(r"\+?\d+", first, re.ASCII):
        hidden = bool(uuids) and int(index[0][:9]) >= len(uuids)
    elif first.startswith(("GPU-", "MIG-")):
        hidden = bool(uuids) and all(uuid and not uuid.startswith(first) for uuid in uuids)
    else:
        hidden = True
    if hidden:
        yield "image-hides-gpu", f'the image sets CUDA_VISIBLE_DEVICES="{value}", which hides every GPU from its users'


def _cudnn(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    paths, loaded = transcript.mapped("torch", "libcudnn"), transcript.fact("cudnn")
    places = folders(paths)
    numbered = (re.search(r"\.so\.(\d+\.\d+\.\d+)$", basename(path)) for path in paths)
    named = {found[1] for found in numbered if found}
    if len(places) > 1 and not wanted.cudnn_place and one_release(transcript):
        transcript.notes.append(
            f"cuDNN {loaded} is mixed from {' and '.join(places)}; upgrading either one will break it"
        )
    elif len(places) > 1:
        yield "cudnn-sublibrary-mismatch", f"parts of cuDNN were loaded from both {' and '.join(places)}"
    elif len(named) > 1:
        yield "cudnn-sublibrary-mismatch", f"parts of cuDNN {' and '.join(sorted(named))} were loaded together"
    if not loaded:
        return
    if wanted.cudnn and versions.parts(wanted.cudnn)[:3] != versions.parts(loaded):
        yield "wrong-library-loaded", f"cuDNN {loaded} was loaded in place of {wanted.cudnn}"
    from_wheel = [_inside(path, wanted.environment) for path in paths]
    if wanted.cudnn_place and not paths:
        yield "wrong-library-loaded", "torch reports a cuDNN, but no libcudnn was mapped"
    elif wanted.cudnn_place == "wheel" and not any(from_wheel):
        yield "wrong-library-loaded", f"cuDNN came from {places[0]}, not from the cell's wheel"
    elif wanted.cudnn_place == "image" and any(from_wheel):
        yield "wrong-library-loaded", "cuDNN came from a wheel, not from the image"


def _torch(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    loaded, cuda, python = (transcript.fact(name) for name in ("torch", "torch_cuda", "python"))
    if wanted.python and python and not versions.matches(wanted.python, python):
        yield "wrong-library-loaded", f"Python {python} ran in place of {wanted.python}"
    if not (wanted.torch and loaded and cuda):
        return
    actual = f"{loaded.partition('+')[0]}+{versions.build_of(cuda)}"
    if actual != wanted.torch:
        yield "wrong-library-loaded", f"torch {actual} was loaded in place of {wanted.torch}"
    paths = transcript.mapped("torch", "libtorch_cuda")
    if wanted.environment and not (paths and all(_inside(path, wanted.environment) for path in paths)):
        yield "wrong-library-loaded", f"torch came from {' and '.join(folders(paths)) or 'nowhere'}, not from the cell"


def _nvrtc(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    loaded = transcript.fact("nvrtc")
    copies = [path for path in transcript.mapped("kernel", "libnvrtc") if "builtins" not in basename(path)]
    if len(copies) > 1:
        yield "wrong-library-loaded", f"the kernel checks had two copies of NVRTC: {' and '.join(copies)}"
    if wanted.cuda and loaded and loaded != versions.trim(wanted.cuda, 2):
        yield "wrong-library-loaded", f"the toolkit's NVRTC is {loaded}, but the cell asks for CUDA {wanted.cuda}"


def _gpu(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    for seen in sorted({result.facts["gpu"] for result in transcript.results.values() if "gpu" in result.facts}):
        if wanted.gpu and seen != wanted.gpu:
            yield "wrong-gpu", f"the checks ran on {seen} in place of {wanted.gpu}"
