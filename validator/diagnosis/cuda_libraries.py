"""Did torch's CUDA libraries come from its wheels? The loader's path can put an image's copy in the place of one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename, dirname, normpath

from validator import versions
from validator.cause_ids import CauseId
from validator.diagnosis.evidence import Transcript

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
        """A toolkit's file has its release in its name, and a wheel's does not."""
        named = self.path.rpartition(".so.")[2]
        return self.wheel_release if self.from_wheel else named if len(versions.parts(named)) > 2 else None

    @property
    def series(self) -> str:
        """Copies of one series work together. One of an unknown release goes only with those in its own folder."""
        return versions.trim(self.release, 2) if self.release else dirname(self.path)

    def __str__(self) -> str:
        return f"lib{self.name}{f' {self.release}' if self.release else ''} from {dirname(self.path)}"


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


def faults(transcript: Transcript, prescribed: bool) -> Iterator[tuple[CauseId, str]]:
    """With `prescribed`, the cell was built from a list of wheels. An existing image may swap a whole library."""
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
    """libcublas calls private functions of libcublasLt, which change from one series to the next."""
    for major in dict.fromkeys(copy.major for copy in copies):
        fronts, backs = ([c for c in copies if (c.name, c.major) == (name, major)] for name in ("cublas", "cublasLt"))
        in_both = {copy.series for copy in fronts} & {copy.series for copy in backs}
        for front in fronts:
            yield from ((front, back) for back in backs if front.series != back.series and back.series not in in_both)
