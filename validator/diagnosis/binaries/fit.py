"""Whether one binary's device code serves a GPU and a driver.

Neither the union nor the intersection of a file's targets is the answer. One stray fatbin can name an architecture
that the rest lacks, and healthy libraries hold kernels for one generation beside their general ones. So the fatbins
are counted, leaving out those that are specialised for another GPU.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from validator import versions
from validator.catalog import architectures, toolkits
from validator.catalog.compatibility import code_for
from validator.diagnosis.facts import Facts
from validator.probe.binaries.model import Binary, DeviceCode

NO_CODE_FOR_GPU, PTX_TOO_NEW = 209, 222
_STRAY = 0.1
"""Below this share of a file's fatbins, the ones that serve a GPU are taken for strays."""
_NAMED_FOR_ITS_CUDA = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink)(?:[-.][0-9a-f]{8})?\.so\.(\d+)")


class Cover(IntEnum):
    NONE = 0
    PART = 1
    WHOLE = 2


@dataclass(frozen=True)
class Fit:
    binary: Binary
    cover: Cover
    """How much of it has code for the GPU, as cubins or as PTX."""
    cover_on_driver: Cover
    """The same, without the PTX that the driver cannot compile."""
    native: bool
    runtime_runs: bool

    @property
    def rank(self) -> tuple[int, ...]:
        return self.cover_on_driver if self.runtime_runs else -1, self.cover, self.native


def fit(binary: Binary, facts: Facts, answers: Mapping[int, int] | None = None) -> Fit:
    """`answers` has the driver's own word on some kinds of device code. What `facts` leaves open counts as fitting."""
    driver = facts.cuda_driver
    runtime_runs = not driver.is_too_old_for(cuda_needed(binary))
    if not (binary.device_code and facts.capability):
        return Fit(binary, Cover.WHOLE, Cover.WHOLE, True, runtime_runs)
    native, served, compiled = [], [], []
    for kind, code in enumerate(binary.device_code):
        route = code_for((*code.cubins, *code.ptx), facts.capability, binary.toolkit)
        answer = (answers or {}).get(kind)
        if answer == NO_CODE_FOR_GPU or (route == "none" and answer not in (0, PTX_TOO_NEW)):
            continue
        served.append(code)
        if route == "cubin" and answer != PTX_TOO_NEW:
            native.append(code)
        too_new = answer == PTX_TOO_NEW or (route == "ptx" and driver.rejects_ptx_version(code.ptx_version or ""))
        if answer == 0 or not too_new:
            compiled.append(code)
    gpu = architectures.sm(facts.capability)
    return Fit(
        binary,
        _cover(binary, served, served, gpu),
        _cover(binary, compiled, served, gpu),
        2 * _count(native) > _count(served),
        runtime_runs,
    )


def _cover(binary: Binary, usable: list[DeviceCode], served: list[DeviceCode], gpu: int) -> Cover:
    if not usable:
        return Cover.NONE
    if binary.is_nvidias:  # They pick among thousands of specialised fatbins at run time.
        return Cover.WHOLE
    has_own = any(len(generations(code)) == 1 and not code.ptx for code in served)

    def is_for_another_gpu(code: DeviceCode) -> bool:
        alone = len(generations(code)) == 1 and not code.ptx
        return is_specialised(code) or (alone and (has_own or oldest_target(code) > gpu))

    share = _count(usable) / _count([c for c in binary.device_code if c in served or not is_for_another_gpu(c)])
    return Cover.WHOLE if share > 0.5 else Cover.PART if share >= _STRAY else Cover.NONE


def _count(kinds: list[DeviceCode]) -> int:
    return sum(code.count for code in kinds)


def _numbers(code: DeviceCode) -> list[int]:
    return [int(re.sub(r"\D", "", target)) for target in (*code.cubins, *code.ptx)]


def generations(code: DeviceCode) -> set[int]:
    return {number // 10 for number in _numbers(code)}


def oldest_target(code: DeviceCode) -> int:
    return min(_numbers(code), default=0)


def is_specialised(code: DeviceCode) -> bool:
    """It has only `a` and `f` targets, so it uses instructions that other GPUs lack."""
    return all(target[-1] in "af" for target in (*code.cubins, *code.ptx))


def cuda_linked(binary: Binary) -> str | None:
    """The major version of the CUDA libraries that it links, or is one of."""
    found = (_NAMED_FOR_ITS_CUDA.match(name) for name in (binary.soname or "", *binary.needed))
    return max((match[1] for match in found if match), key=int, default=None)


def cuda_needed(binary: Binary) -> str | None:
    """The CUDA whose runtime it needs. With the runtime linked statically, its cubins or its PTX tell."""
    ptx = [code.ptx_version for code in binary.device_code if code.ptx_version]
    compiler = binary.toolkit or (toolkits.writing_ptx(max(ptx, key=versions.parts)) if ptx else None)
    return max(filter(None, [cuda_linked(binary), compiler]), key=versions.parts, default=None)
