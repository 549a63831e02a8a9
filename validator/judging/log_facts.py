"""Reads the versions that a log states, and tells which causes they speak for or against."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from validator.catalog import compatibility, gpus, toolkits, wheels
from validator.causes import Certainty
from validator.judging.causes import major, torch_code
from validator.judging.facts import Facts
from validator.util import versions

_VERSION = r"(\d{1,4}(?:\.\d{1,4}){1,3})"
_TUPLE = r"\(?(\d{1,5}(?:[,.] ?\d{1,3}){0,2})"

# For each field, the patterns that tell it. What an error says comes before any banner.
_PATTERNS = {
    "driver": (
        r"driver version ?: (\d{3}\.\d+(?:\.\d+)?)",
        r"nvidia-smi (\d{3}\.\d+(?:\.\d+)?) ",
        r"kmd version: (\d{3}\.\d+(?:\.\d+)?)",
        r"kernel reported version is: (\d{3}\.\d+(?:\.\d+)?)",
    ),
    "driver_cuda": (
        r"too old \(found version (\d{4,5})\)",
        rf"driver version ?: [\d.]{{1,12}} cuda version ?: {_VERSION}",
        rf"cuda umd version: {_VERSION}",
        rf"driver api version: {_VERSION}",
        rf"cuda toolkit:? [\d.]{{3,6}}, driver:? {_VERSION}",
        rf"cuda driver version / runtime version {_VERSION}",
    ),
    "cuda": (
        r"unsatisfied condition: cuda ?>= ?(\d+\.\d+)",
        rf"the detected cuda version \({_VERSION}",
        rf"runtime api version: {_VERSION}",
        rf"cuda toolkit:? {_VERSION}, driver",
        rf"cuda driver version / runtime version [\d.]{{3,6}} / {_VERSION}",
        rf"cuda compiler identification is nvidia {_VERSION}",
        rf"cuda compilation tools, release {_VERSION}",
        rf"cuda runtime version: {_VERSION}",
        rf"== cuda version {_VERSION}",
    ),
    "cuda_python": (rf"cuda[-_](?:bindings|python)(?:==| |-){_VERSION}",),
    "libcuda": (r"(/usr/local/cuda[\d.-]{0,8}/compat/(?:lib/|lib\.real/)?libcuda\.so[.\d]{0,16})",),
    "python": (rf"python version ?: {_VERSION}", r"/python(3\.\d{1,2})/(?:site|dist)-packages"),
    "torch": (
        r"torch version ?: (\d\.\d+\.\d[\w.+]{0,40})",
        r"pytorch [\w.+]{1,30} with cuda \w{1,6} \(you have (\d\.\d+\.\d[\w.+]{0,40})\)",
        r"the pytorch version \((\d\.\d+\.\d[\w.+]{0,40})\) is not compatible",
        r"torch(?: version)?[ =:-]{1,3}(\d\.\d+\.\d[\w.]{0,20}\+(?:cu\d+|cpu))",
    ),
    "torch_cuda": (
        rf"cuda used to build pytorch ?: {_VERSION}",
        rf"version that was used to compile ?pytorch \({_VERSION}",
        rf"version torch was compiled with {_VERSION}",
        rf"pytorch has cuda version[= ]{_VERSION}",
        rf"pytorch binaries were compiled with cuda {_VERSION}",
    ),
    "cudnn": (
        rf"but (?:found runtime version|linked against) {_TUPLE}",
        rf"loaded runtime cudnn library: {_TUPLE}",
        r"cudnn version (\d{4,5}) is not compatible",
        r"loaded cudnn version (\d{4,5})",
        rf"nvidia[-_]cudnn[-_]cu\d\d(?:==| |-){_VERSION}",
    ),
    "cudnn_compiled": (rf"pytorch was compiled against {_TUPLE}", rf"but source was compiled with:? {_TUPLE}"),
    "capability": (  # It can decide the cause, so these have no spaces, and survive a line that is cut mid-word.
        r"withcudacapabilitysm_(\d{2,3})",
        r"whichisof(?:cuda|compute)capability(?:\(cc\))?(\d{1,2}\.\d)",
        r"value'sm_(\d{2,3})[af]?'isnotdefined",
        r"yourdeviceisofcudacapability(\d{1,2}\.\d)",
        r"unsupportedgpuarchitecture'(?:compute|sm)_(\d{2,3})[af]?'",
        r"computecapability:?(\d{1,2}\.\d)(?:,|vmm|core)",
    ),
    "gpu": (
        r"found gpu ?\d+ ([\w -]{1,60}?) which is of",
        r"((?:(?:nvidia|geforce|tesla|quadro) (?:[\w-]{1,20} ){0,4})?[\w-]{1,20}) with cuda capability sm_",
        r"gpu 0: ([\w -]{1,60}?) (?:\(uuid|gpu 1:|nvidia driver)",
        r"((?:geforce|nvidia|tesla|quadro) "
        r"(?:[rg]tx (?:pro )?a?\d{3,4}|[a-z]{1,2}\d{1,3}[gs]?)(?: ada)?)\b",
        r"(?<![\w/.-])([rg]tx ?a?\d{3,4}(?: ada)?|[1-5]0[5-9]0 ?ti)(?!\d| series)",  # As people write it.
    ),
    "torch_archs": (
        r"supports cuda capabilities((?: (?:sm|compute)_\d+a?){1,40})",
        r"ccs it supports: ((?:- [\d.]{3,4} which supports hardware cc [^-]{1,60}){1,20})",
    ),
    "arch": ("(x86_64)", "(aarch64)"),
    "wsl": ("(microsoft-standard|/usr/lib/wsl/|/dev/dxg|wsl environment detected)",),
}
QUESTIONS = frozenset(chain(*_PATTERNS.values()))
_WARNINGS_ABOUT_A_GPU = _PATTERNS["capability"][:2]
# Fields that describe one thing, and so must not come partly from the caller and partly from the log.
_DRIVER = ("driver", "driver_cuda")
_GROUPS = (_DRIVER, ("gpu", "capability"), ("torch", "torch_cuda", "torch_archs"))


def complete(facts: Facts, values: Mapping[str, str]) -> Facts:
    """Returns `facts`, with its gaps filled from a log's answers to `QUESTIONS`.

    The GPU or cuDNN that an error names wins over the caller's.
    """
    found = _read(values)
    if found.get("capability") != facts.capability and any(warning in values for warning in _WARNINGS_ABOUT_A_GPU):
        facts = replace(facts, gpu=None, capability=None)
    if found.get("cudnn_compiled"):
        facts = replace(facts, cudnn=None if "cudnn" in found else facts.cudnn, cudnn_compiled=None)
    for group in _GROUPS:
        if not _same_thing(facts, found, group):
            found = {name: value for name, value in found.items() if name not in group}
    return replace(facts, **{name: value for name, value in found.items() if not getattr(facts, name)})


def on_host(facts: Facts, host: Facts) -> Facts:
    """Returns `facts` with this host's driver and GPU, unless they tell of a driver or a GPU that it does not have."""
    if not all(_same_thing(host, _known(facts), group) for group in (_DRIVER, ("capability",))):
        return facts
    return replace(facts, **{name: value for name, value in _known(host).items() if not getattr(facts, name)})


def _known(facts: Facts) -> dict[str, Any]:
    return {name: value for name, value in asdict(facts).items() if value}


def _same_thing(facts: Facts, found: dict[str, Any], group: tuple[str, ...]) -> bool:
    """Tells whether nothing says that the log is about another driver, GPU or torch than the caller's."""
    known = {name: getattr(facts, name) for name in group if getattr(facts, name)}
    if "driver" in known and "driver" not in found:
        known.setdefault("driver_cuda", toolkits.driver_cuda(known["driver"]))
    if "driver_cuda" in known and "driver" in found and "driver_cuda" not in found:
        return bool(known["driver_cuda"] == toolkits.driver_cuda(found["driver"]))
    return all(found.get(name, value) == value for name, value in known.items() if name != "torch_archs")


def _read(values: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, patterns in _PATTERNS.items():
        stated = [values[pattern] for pattern in patterns if pattern in values]
        if stated:
            found[name] = _SPELLINGS.get(name, str)(stated[0])
    model = gpus.identify(found.get("gpu", ""))
    if model:
        found.setdefault("capability", model.capability)
    if "capability" not in found or (model and model.capability != found["capability"]):
        found.pop("gpu", None)  # The name is no GPU's, or the error is about another GPU.
    if build := re.search(r"\+(cu\d{2,3})", found.get("torch", "")):
        found.setdefault("torch_cuda", versions.cuda_of(build[1]))
        found.setdefault("torch_archs", _published_archs(found["torch"]))
    return found


def _listed_archs(text: str) -> tuple[str, ...]:
    """Returns the architectures that one of torch's warnings lists."""
    built = [f"sm_{major}{minor}" for major, minor in re.findall(r"(\d{1,2})\.(\d) which supports", text)]
    return tuple(built or text.split())


def _published_archs(torch: str) -> tuple[str, ...]:
    """Returns the architectures of a build that the catalog knows, on whichever CPU."""
    release, _, build = torch.partition("+")
    known = (wheels.pypi_torch(release, arch) for arch in ("x86_64", "aarch64"))
    return tuple(dict.fromkeys(arch for wheel in known if wheel and wheel.build == build for arch in wheel.archs))


def _cuda_version(text: str) -> str:
    """Returns a CUDA version in dotted form. The driver API writes 12.2 as 12020."""
    return text if "." in text else f"{int(text) // 1000}.{int(text) % 1000 // 10}"


def _capability(text: str) -> str:
    return text if "." in text else f"{text[:-1]}.{text[-1]}"


def _cudnn_version(text: str) -> str:
    """Returns a cuDNN version in dotted form.

    cuDNN writes 8.9.2 as 8902 and 9.10.2 as 91002; torch writes (9, 10, 2).
    """
    if not text.isdigit():
        return re.sub(r"[,.] ?", ".", text)
    major, rest = divmod(int(text), 10000 if len(text) == 5 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


_SPELLINGS: dict[str, Callable[[str], object]] = {
    "driver_cuda": _cuda_version,
    "capability": _capability,
    "cudnn": _cudnn_version,
    "cudnn_compiled": _cudnn_version,
    "torch_archs": _listed_archs,
    "wsl": bool,
}


def by_versions(facts: Facts) -> dict[str, Certainty]:
    """Returns how sure the versions make each cause or claim that they say anything about."""
    return {**_by_driver(facts), **_by_gpu(facts), **_by_torch(facts)}


def _shown(is_so: bool) -> Certainty:
    return Certainty.CERTAIN if is_so else Certainty.NONE


def _by_driver(facts: Facts) -> dict[str, Certainty]:
    driver, said = facts.cuda_driver, {}
    build = facts.torch_cuda or facts.cuda
    runs_every_major = major(driver.cuda) >= major(toolkits.known()[-1])
    if driver.is_too_old_for(facts.torch_cuda) or driver.is_too_old_for(facts.cuda):
        said["driver-too-old"] = Certainty.CERTAIN
        said["cuda-python-newer-than-driver"] = Certainty.NONE
    elif runs_every_major or (driver.cuda and major(build)):
        # Below the newest major, a package may still bring a runtime that is newer than the one that is known.
        said["driver-too-old"] = Certainty.NONE if runs_every_major else Certainty.POSSIBLE
        said["driver-covers-runtime"] = Certainty.NONE if facts.libcuda else Certainty.LIKELY
    if runs_every_major or facts.cuda_python:
        said.setdefault("cuda-python-newer-than-driver", _shown(driver.is_too_old_for(facts.cuda_python)))
    if driver.is_too_old_for(build):
        said["runtime-beyond-driver"] = said["driver-older-than-build"] = Certainty.LIKELY
    elif driver.is_older_than(build):
        said["driver-older-than-build"] = Certainty.POSSIBLE
    elif major(driver.cuda) > major(build) > 0 and runs_every_major:
        said["driver-of-later-major"] = Certainty.LIKELY
    if driver.rejects_ptx_of(facts.cuda):
        said["ptx-unsupported-toolchain"] = Certainty.LIKELY
    elif driver.cuda and major(build) and not driver.is_older_than(build):
        said["ptx-unsupported-toolchain"] = Certainty.NONE
    if driver.cuda or facts.sm:
        said["host-has-no-gpu"] = Certainty.NONE
    if facts.libcuda:
        is_compat = compatibility.is_forward_compat(facts.libcuda, facts.driver)
        said["compat-libcuda-shadows-driver"] = _shown(is_compat)
        said["libcuda-is-the-hosts"] = Certainty.NONE if is_compat else Certainty.LIKELY
    if facts.wsl:
        said["wsl-toolkit-too-old"] = Certainty.LIKELY
    return said


def _by_gpu(facts: Facts) -> dict[str, Certainty]:
    said = {}
    build = facts.torch_cuda or facts.cuda
    if facts.sm >= 75:
        said["gpu-before-turing"] = said["cudnn-arch-dropped"] = Certainty.NONE
    elif facts.sm and major(facts.cudnn):
        support = compatibility.cudnn_support(str(facts.cudnn), str(facts.capability))
        said["cudnn-arch-dropped"] = _shown(support == "gpu-too-old")
    elif 0 < major(build) < 12:  # No cuDNN for these has dropped a GPU that they know.
        said["cudnn-arch-dropped"] = Certainty.NONE
    elif facts.sm:
        said["cudnn-arch-dropped"] = Certainty.POSSIBLE
    if 0 < facts.sm < 80:
        said["tf32-tolerance"] = Certainty.NONE
    if facts.sm:
        said["gpu-before-ampere"] = Certainty.LIKELY if facts.sm < 80 else Certainty.NONE
    if facts.sm and compatibility.toolkit_lacks_gpu(facts.cuda, facts.capability):
        said["toolkit-lacks-gpu"] = Certainty.CERTAIN
    if facts.sm >= 100:  # FlashInfer leaves out a GPU that its toolkit does not know, and then calls it too old.
        said["gpu-before-blackwell"], said["gpu-from-blackwell"] = Certainty.NONE, Certainty.LIKELY
    if torch_code(facts) in ("ptx", "none"):
        said["build-lacks-gpu"] = Certainty.LIKELY
    elif facts.sm and _is_unknown_to(build, facts):
        said["build-lacks-gpu"] = Certainty.POSSIBLE  # Its PTX, or code for an earlier minor, may do.
    return said


def _is_unknown_to(cuda: str | None, facts: Facts) -> bool:
    before_the_table = 0 < major(cuda) < major(toolkits.known()[0])
    return facts.sm >= 80 if before_the_table else compatibility.toolkit_lacks_gpu(cuda, facts.capability)


def _by_torch(facts: Facts) -> dict[str, Certainty]:
    said = {}
    if code := torch_code(facts):
        # PTX does not count, because the cuBLAS and cuDNN beside such a build still lack the GPU.
        said["torch-lacks-kernels"] = _shown(code != "cubin")
        said["benign-arch-warning"] = Certainty.LIKELY if code == "cubin" else Certainty.NONE
    if "+cpu" in (facts.torch or ""):
        said["torch-cpu-only"] = Certainty.LIKELY
    elif facts.torch_cuda:
        said["torch-cpu-only"] = Certainty.NONE
    if versions.parts(facts.torch or "") >= (2, 3):
        said["torch-needs-numpy-1"] = Certainty.NONE
    return said
