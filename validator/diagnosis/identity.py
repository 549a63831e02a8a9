"""Were the libraries in the process the ones that the cell asked for? A version number alone proves nothing."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname, normpath

from validator import versions
from validator.cause_ids import CauseId
from validator.diagnosis import cuda_libraries
from validator.diagnosis.evidence import Transcript, Wanted
from validator.results import CheckResult

Fault = tuple[CauseId, str]
"""A cause and its evidence."""


def identify(transcript: Transcript, wanted: Wanted) -> CheckResult:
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
    """Whether the parts from outside the wheel are the wheel's own release. torch in a `-cudnn-` image often is so."""
    release = versions.trim(transcript.fact("cudnn_wheel") or "", 3)
    foreign = [path for path in transcript.mapped("torch", "libcudnn") if "/nvidia/cudnn/lib/" not in path]
    return release == transcript.fact("cudnn") and all(path.endswith(f".so.{release}") for path in foreign)


def _inside(path: str, folder: str | None) -> bool:
    return bool(folder) and normpath(path).startswith(f"{folder}/")


def _hidden_gpu(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    """CUDA reads the list up to its first entry that names no GPU, so only the very first one matters here."""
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
    named = {found[1] for path in paths if (found := re.search(r"\.so\.(\d+\.\d+\.\d+)$", basename(path)))}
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


def _cuda_libraries(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    return cuda_libraries.faults(transcript, prescribed=bool(wanted.environment))


def _nvrtc(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    loaded = transcript.fact("nvrtc")
    copies = [path for path in transcript.mapped("kernel", "libnvrtc") if "builtins" not in basename(path)]
    if len(copies) > 1:
        yield "wrong-library-loaded", f"the kernel checks had two copies of NVRTC: {' and '.join(copies)}"
    if wanted.cuda and loaded and loaded != versions.trim(wanted.cuda, 2):
        yield "wrong-library-loaded", f"the toolkit's NVRTC is {loaded}, but the cell asks for CUDA {wanted.cuda}"


def _gpu(transcript: Transcript, wanted: Wanted) -> Iterator[Fault]:
    for seen in {result.facts["gpu"] for result in transcript.results.values() if "gpu" in result.facts}:
        if wanted.gpu and seen != wanted.gpu:
            yield "wrong-gpu", f"the checks ran on {seen} in place of {wanted.gpu}"
