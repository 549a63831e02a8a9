"""Checks that the libraries in the process were the ones that the cell asked for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from posixpath import basename, dirname, normpath

from validator.causes import CauseId
from validator.judging.evidence import Transcript, Wanted
from validator.judging.problems import Problem, Problems, Weight, note
from validator.libraries import nvidia
from validator.model import CheckResult
from validator.util import versions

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
        library = nvidia.library_of(basename(path))
        if found and library and found[1] in (library.files[0], "cublasLt") and library.part != "cudnn":
            releases = (r for r in installed.get(library.part, ()) if versions.matches(found[2], r))
            yield Copy(found[1], found[2], path, path.startswith(beside_torch), next(releases, None))


def _cuda_libraries(transcript: Transcript, wanted: Wanted) -> Problems:
    """Yields the faults among the mapped CUDA libraries, and a note for a foreign copy that is no fault.

    A cell that was built from a list of wheels must load those. An existing image may swap a whole library.
    """
    prescribed = bool(wanted.environment)
    copies = list(_copies(transcript))
    mixed = next(_mixed_cublas(copies), ())
    if mixed:
        yield _wrong(f"{mixed[0]} was loaded with {mixed[1]}", "cublas-library-mix")
    for copy in copies:
        if copy.from_wheel or not copy.wheel_release or copy in mixed or copy.release == copy.wheel_release:
            continue
        words = f"{copy} was loaded, although torch's wheel has {copy.wheel_release}"
        if prescribed and copy.name not in _OPENED_BY_NAME and copy.series != versions.trim(copy.wheel_release, 2):
            yield _wrong(words)
        else:
            yield note(words)


def _mixed_cublas(copies: list[Copy]) -> Iterator[tuple[Copy, ...]]:
    """Yields each pair of a libcublas and a libcublasLt that do not go together.

    libcublas calls private functions of libcublasLt, which change from one series to the next.
    """
    for major in dict.fromkeys(copy.major for copy in copies):
        fronts, backs = ([c for c in copies if (c.name, c.major) == (name, major)] for name in ("cublas", "cublasLt"))
        in_both = {copy.series for copy in fronts} & {copy.series for copy in backs}
        for front in fronts:
            yield from ((front, back) for back in backs if front.series != back.series and back.series not in in_both)


def identify(transcript: Transcript, wanted: Wanted, has_torch: bool) -> tuple[CheckResult | None, list[Problem]]:
    """Returns the result of the `identity` check, and the notes and the unproven axes that go with it.

    The check fails if the wrong libraries or the wrong GPU were used. There is none if nothing was there to compare.
    """
    rules = (_hidden_gpu, _cudnn, _torch, _cuda_libraries, _packages, _nvrtc, _gpu)
    found = [problem for rule in rules for problem in rule(transcript, wanted)]
    faults = [problem for problem in found if problem.weight == Weight.BREAKS]
    others = [problem for problem in found if problem.weight != Weight.BREAKS]
    if faults:
        detail = "; ".join(str(fault.summary) for fault in faults)
        return CheckResult(name="identity", status="fail", cause=faults[0].cause, detail=detail), others
    if has_torch and not transcript.fact("cudnn"):
        return CheckResult(name="identity", status="not-run", detail="torch did not load a cuDNN"), others
    unproven = [] if has_torch else [*_unproven_axes(transcript, wanted)]
    is_proven = has_torch or (wanted.environment and wanted.gpu and not unproven)
    return CheckResult(name="identity", status="pass") if is_proven else None, [*others, *unproven]


def _wrong(summary: str, cause: CauseId = "wrong-library-loaded") -> Problem:
    return Problem(cause, Weight.BREAKS, summary)


def _packages(transcript: Transcript, wanted: Wanted) -> Problems:
    """Yields a problem for each package whose own process had another cuDNN than the cell's axis names."""
    if not wanted.cudnn_named:
        return
    for check in transcript.package_checks():
        # Some wheels bundle the front of cuDNN under another name. It opens the other parts, which do the work.
        paths = [path for path in transcript.mapped(check.name, "libcudnn") if "-" not in basename(path)]
        if paths:
            for problem in _wanted_cudnn(paths, check.facts.get("cudnn"), wanted):
                yield replace(problem, summary=f"in the process of {check.facts['package']}, {problem.summary}")


def _unproven_axes(transcript: Transcript, wanted: Wanted) -> Problems:
    """Yields a gap for each axis of a cell without torch that none of its processes has loaded."""
    packages = [check.name for check in transcript.package_checks()]
    files = {basename(path) for name in packages for path in transcript.mapped(name, "lib")}
    if wanted.cudnn_named and not any(re.match(r"libcudnn[._]", name) for name in files):
        summary = f"no package loaded {f'cuDNN {wanted.cudnn}' if wanted.cudnn else 'a cuDNN'}, so it was not tested"
        fix = "leave the cudnn axis out, or add a package that uses cuDNN"
        yield Problem("axis-not-loaded", Weight.GAP, summary, fix, axis="cudnn")
    if not wanted.cuda:
        return
    majors = {major for name in files if (major := nvidia.cuda_of(name))}
    if majors and versions.parts(wanted.cuda)[0] not in majors:
        summary = f"the packages ran on libraries of CUDA {max(majors)}, so CUDA {wanted.cuda} was not tested with them"
        fix = f"leave this cell out, or use the packages' builds for CUDA {versions.trim(wanted.cuda, 1)}"
        yield Problem("axis-not-loaded", Weight.GAP, summary, fix, axis="cuda")
    elif not (majors or transcript.fact("nvrtc")):
        summary = f"nothing loaded a library of CUDA {wanted.cuda}, so it was not tested"
        yield Problem("axis-not-loaded", Weight.GAP, summary, "use the runtime or the devel flavor", axis="cuda")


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


def _hidden_gpu(transcript: Transcript, wanted: Wanted) -> Problems:
    return hidden_gpu(transcript.image_cuda_devices, wanted.gpu_uuids)


def hidden_gpu(value: str | None, uuids: Sequence[str] = ()) -> Problems:
    """Yields a problem if an image's CUDA_VISIBLE_DEVICES hides all of these GPUs, or would on any host.

    CUDA reads the list up to its first entry that names no GPU, so only the very first one matters here.
    """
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
        summary = f'the image sets CUDA_VISIBLE_DEVICES="{value}", which hides every GPU from its users'
        yield _wrong(summary, "image-hides-gpu")


def _cudnn(transcript: Transcript, wanted: Wanted) -> Problems:
    paths, loaded = transcript.mapped("torch", "libcudnn"), transcript.fact("cudnn", of_packages=False)
    places = folders(paths)
    numbered = (re.search(r"\.so\.(\d+\.\d+\.\d+)$", basename(path)) for path in paths)
    named = {found[1] for found in numbered if found}
    if len(places) > 1 and not wanted.cudnn_place and one_release(transcript):
        yield note(f"cuDNN {loaded} is mixed from {' and '.join(places)}; upgrading either one will break it")
    elif len(places) > 1:
        yield _wrong(f"parts of cuDNN were loaded from both {' and '.join(places)}", "cudnn-sublibrary-mismatch")
    elif len(named) > 1:
        yield _wrong(f"parts of cuDNN {' and '.join(sorted(named))} were loaded together", "cudnn-sublibrary-mismatch")
    if loaded:
        yield from _wanted_cudnn(paths, loaded, wanted)


def _wanted_cudnn(paths: list[str], loaded: str | None, wanted: Wanted) -> Problems:
    """Yields a problem if the cuDNN of one process is of another release, or from another place, than the cell's."""
    if loaded and wanted.cudnn and versions.parts(wanted.cudnn)[:3] != versions.parts(loaded):
        yield _wrong(f"cuDNN {loaded} was loaded in place of {wanted.cudnn}")
    foreign = [path for path in paths if _inside(path, wanted.environment) != (wanted.cudnn_place == "wheel")]
    if wanted.cudnn_place and not paths:
        yield _wrong("torch reports a cuDNN, but no libcudnn was mapped")
    elif wanted.cudnn_place == "wheel" and foreign:
        yield _wrong(f"cuDNN came from {folders(foreign)[0]}, not from the cell's wheel")
    elif wanted.cudnn_place == "image" and foreign:
        yield _wrong("cuDNN came from a wheel, not from the image")


def _torch(transcript: Transcript, wanted: Wanted) -> Problems:
    loaded, cuda, python = (transcript.fact(name) for name in ("torch", "torch_cuda", "python"))
    if wanted.python and python and not versions.matches(wanted.python, python):
        yield _wrong(f"Python {python} ran in place of {wanted.python}")
    if not (wanted.torch and loaded and cuda):
        return
    actual = f"{loaded.partition('+')[0]}+{versions.build_of(cuda)}"
    if actual != wanted.torch:
        yield _wrong(f"torch {actual} was loaded in place of {wanted.torch}")
    paths = transcript.mapped("torch", "libtorch_cuda")
    if wanted.environment and not (paths and all(_inside(path, wanted.environment) for path in paths)):
        yield _wrong(f"torch came from {' and '.join(folders(paths)) or 'nowhere'}, not from the cell")


def _nvrtc(transcript: Transcript, wanted: Wanted) -> Problems:
    loaded = transcript.fact("nvrtc")
    copies = [path for path in transcript.mapped("kernel", "libnvrtc") if "builtins" not in basename(path)]
    if len(copies) > 1:
        yield _wrong(f"the kernel checks had two copies of NVRTC: {' and '.join(copies)}")
    if wanted.cuda and loaded and loaded != versions.trim(wanted.cuda, 2):
        yield _wrong(f"the toolkit's NVRTC is {loaded}, but the cell asks for CUDA {wanted.cuda}")


def _gpu(transcript: Transcript, wanted: Wanted) -> Problems:
    for seen in sorted({result.facts["gpu"] for result in transcript.results.values() if "gpu" in result.facts}):
        if wanted.gpu and seen != wanted.gpu:
            yield _wrong(f"the checks ran on {seen} in place of {wanted.gpu}", "wrong-gpu")
