"""Reads versions and hardware out of a log: from error messages, nvidia-smi and torch's collect_env."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import chain
from typing import Any

from validator import versions
from validator.catalog import toolkits, wheels
from validator.diagnosis.facts import Facts

_VERSION = r"(\d{1,4}(?:\.\d{1,4}){1,3})"
_TUPLE = r"\(?(\d{1,5}(?:[,.] ?\d{1,3}){0,2})"

# For each field, patterns over the lower-case log with single spaces. What an error says comes before any banner.
_PATTERNS = {
    "driver": (
        r"driver version ?: (\d{3}\.\d+(?:\.\d+)?)",
        r"kmd version: (\d{3}\.\d+(?:\.\d+)?)",
        r"kernel reported version is: (\d{3}\.\d+(?:\.\d+)?)",
    ),
    "driver_cuda": (
        r"too old \(found version (\d{4,5})\)",
        rf"driver version ?: [\d.]{{1,12}} cuda version ?: {_VERSION}",
        rf"cuda umd version: {_VERSION}",
    ),
    "cuda": (
        r"unsatisfied condition: cuda ?>= ?(\d+\.\d+)",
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
        r"torch[ =-]{1,2}(\d\.\d+\.\d[\w.]{0,20}\+(?:cu\d+|cpu))",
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
}
# Over the squeezed log: the capability can decide the cause, so it must survive a line that is cut mid-word.
_CAPABILITY = (
    r"withcudacapabilitysm_(\d{2,3})",
    r"whichisof(?:cuda|compute)capability(?:\(cc\))?(\d{1,2}\.\d)",
    r"value'sm_(\d{2,3})[af]?'isnotdefined",
    r"computecapability:?(\d{1,2}\.\d)(?:,|vmm|core)",
)
_GPU_NAMES = (
    r"found gpu ?\d+ ([\w -]{1,60}?) which is of",
    r"(?:^|: )([\w -]{1,60}?) with cuda capability sm_",
    r"gpu 0: ([\w -]{1,60}?)(?: \(uuid|$)",
)
_LISTED_ARCHS = r"supports cuda capabilities((?: (?:sm|compute)_\d+a?){1,40})"
_WARNS_ABOUT_GPU = re.compile(r"which\s+is\s+of\s|with\s+CUDA\s+capability")
_WSL = ("microsoft-standard", "/usr/lib/wsl/", "/dev/dxg", "wsl environment detected")
# Fields that describe one thing, and so must not come partly from the caller and partly from the log.
_GROUPS = (("driver", "driver_cuda"), ("gpu", "capability"), ("torch", "torch_cuda", "torch_archs"))
_MARKS = (*_WSL, "aarch64", "x86_64", "which is of ", "with cuda capability", "supports hardware cc", "gpu 0: ")
TELLTALES = (*chain(*_PATTERNS.values()), *_CAPABILITY, *_MARKS, _GPU_NAMES[0], _LISTED_ARCHS)
"""Of a long log, `complete` needs only the first place where each of these matches."""


def told(telltales: Collection[str], log: str, squeezed: str) -> set[str]:
    """Those of the telltales that match in a cleaned log."""
    flat = " ".join(log.lower().split()) if telltales else ""
    return {pattern for pattern in telltales if re.search(pattern, squeezed if pattern in _CAPABILITY else flat)}


def complete(facts: Facts, log: str) -> Facts:
    """`facts`, with its gaps filled from a cleaned log. The GPU or cuDNN that an error names wins over the caller's."""
    found = {name: value for name, value in _read(log).items() if value}
    if found.get("capability") not in (None, facts.capability) and _WARNS_ABOUT_GPU.search(log):
        facts = replace(facts, gpu=None, capability=None)
    if found.get("cudnn_compiled"):
        facts = replace(facts, cudnn=None if "cudnn" in found else facts.cudnn, cudnn_compiled=None)
    for group in _GROUPS:
        if not _same_thing(facts, found, group):
            found = {name: value for name, value in found.items() if name not in group}
    return replace(facts, **{name: value for name, value in found.items() if not getattr(facts, name)})


def _same_thing(facts: Facts, found: dict[str, Any], group: tuple[str, ...]) -> bool:
    """Whether nothing says that the log is about another driver, GPU or torch than the caller's."""
    known = {name: getattr(facts, name) for name in group if getattr(facts, name)}
    if "driver" in known and "driver" not in found:
        known.setdefault("driver_cuda", toolkits.driver_cuda(known["driver"]))
    if "driver_cuda" in known and "driver" in found and "driver_cuda" not in found:
        return bool(known["driver_cuda"] == toolkits.driver_cuda(found["driver"]))
    return all(found.get(name, value) == value for name, value in known.items() if name != "torch_archs")


def _read(log: str) -> dict[str, Any]:
    flat = " ".join(log.lower().split())
    found: dict[str, Any] = {name: _first(patterns, flat) for name, patterns in _PATTERNS.items()}
    found["capability"] = _first(_CAPABILITY, flat.replace(" ", ""))
    for name, spell in (
        ("driver_cuda", _cuda_version),
        ("capability", _capability),
        ("cudnn", _cudnn_version),
        ("cudnn_compiled", _cudnn_version),
    ):
        found[name] = found[name] and spell(found[name])
    if not found["torch_cuda"] and (build := re.search(r"\+(cu\d{2,3})", found["torch"] or "")):
        found["torch_cuda"] = versions.cuda_of(build[1])
    return found | {
        "gpu": _gpu_name(log),
        "torch_archs": _listed_archs(flat) or _published_archs(found["torch"] or ""),
        "arch": "aarch64" if "aarch64" in flat and "x86_64" not in flat else None,
        "wsl": any(mark in flat for mark in _WSL),
    }


def _first(patterns: tuple[str, ...], flat: str) -> str | None:
    return next((found[1] for pattern in patterns if (found := re.search(pattern, flat))), None)


def _gpu_name(log: str) -> str | None:
    lines = [line[:500] for line in log.splitlines() if "apability" in line or line.count("GPU 0:")][:50]
    names = (re.search(pattern, line, re.IGNORECASE) for pattern in _GPU_NAMES for line in lines)
    return next((name[1].strip() for name in names if name), None)


def _listed_archs(flat: str) -> tuple[str, ...]:
    """The architectures that one of torch's warnings lists."""
    if listed := re.search(_LISTED_ARCHS, flat):
        return tuple(listed[1].split())
    built = re.findall(r"(\d{1,2})\.(\d) which supports hardware cc", flat) if "supports hardware cc" in flat else []
    return tuple(dict.fromkeys(f"sm_{major}{minor}" for major, minor in built))


def _published_archs(torch: str) -> tuple[str, ...]:
    """The architectures of a build that the catalog knows for both CPUs."""
    release, _, build = torch.partition("+")
    x86, arm = (wheels.pypi_torch(release, arch) for arch in ("x86_64", "aarch64"))
    return tuple(dict.fromkeys(x86.archs + arm.archs)) if x86 and arm and x86.build == arm.build == build else ()


def _cuda_version(text: str) -> str:
    """The driver API writes 12.2 as 12020."""
    return text if "." in text else f"{int(text) // 1000}.{int(text) % 1000 // 10}"


def _capability(text: str) -> str:
    return text if "." in text else f"{text[:-1]}.{text[-1]}"


def _cudnn_version(text: str) -> str:
    """cuDNN writes 8.9.2 as 8902 and 9.10.2 as 91002; torch writes (9, 10, 2)."""
    if not text.isdigit():
        return re.sub(r"[,.] ?", ".", text)
    major, rest = divmod(int(text), 10000 if len(text) == 5 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"
