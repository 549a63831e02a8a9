"""Calls the driver, NVRTC and NVML, through cuda-python or ctypes, and asks them which GPUs there are."""

from __future__ import annotations

import ctypes
import importlib
import os
import re
import time
import uuid
from abc import ABC, abstractmethod
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from dataclasses import replace
from typing import Any

from . import toolkit
from .context import Failure
from .events import Device, Survey

CAPABILITY_ATTRIBUTES = (75, 76)


class CudaError(Failure):
    def __init__(self, call: str, name: str, code: int, log: str = "") -> None:
        super().__init__(f"{call}: {name} ({code})" + (f"\n{log}" if log else ""))
        self.code = code


class Api(ABC):
    """An interface to the driver and to NVRTC.

    Calls take Python values, as in cuda-python, and return the one value that they put out.
    """

    @abstractmethod
    def driver(self, name: str, *args: Any, out: Any = None) -> Any:
        """Calls the driver's function `name`. `out` is the ctypes type of the call's leading output parameter."""

    @abstractmethod
    def attribute(self, number: int, device: Any) -> int: ...

    @abstractmethod
    def compile(self, source: bytes, option: str, kind: str) -> bytes:
        """Compiles the source with NVRTC, and returns the output of this `kind`, which is CUBIN or PTX."""


class Bindings(Api):
    def __init__(self) -> None:
        try:
            modules = [importlib.import_module(f"cuda.bindings.{name}") for name in ("driver", "nvrtc")]
        except ModuleNotFoundError:  # cuda-python before 12.6
            modules = [importlib.import_module(f"cuda.{name}") for name in ("cuda", "nvrtc")]
        self._driver, self._nvrtc = modules

    @staticmethod
    def _call(module: Any, name: str, *args: Any) -> Any:
        status, *values = getattr(module, name)(*args)
        if int(status):
            raise CudaError(name, status.name, int(status))
        return values[0] if values else None

    def driver(self, name: str, *args: Any, out: Any = None) -> Any:
        return self._call(self._driver, name, *args)

    def attribute(self, number: int, device: Any) -> int:
        return int(self.driver("cuDeviceGetAttribute", self._driver.CUdevice_attribute(number), device))

    def compile(self, source: bytes, option: str, kind: str) -> bytes:
        program = self._call(self._nvrtc, "nvrtcCreateProgram", source, b"probe.cu", 0, [], [])

        def fetch(what: str) -> bytes:
            buffer = bytearray(self._call(self._nvrtc, f"nvrtcGet{what}Size", program))
            self._call(self._nvrtc, f"nvrtcGet{what}", program, buffer)
            return bytes(buffer)

        (status,) = self._nvrtc.nvrtcCompileProgram(program, 1, [option.encode()])
        if int(status):
            raise CudaError("nvrtcCompileProgram", status.name, int(status), _text(fetch("ProgramLog")))
        return fetch(kind)


class Ctypes(Api):
    # cuda.h maps these names to their 64-bit versions.
    _VERSIONED = ("cuMemAlloc", "cuMemFree", "cuMemcpyHtoD", "cuMemcpyDtoH", "cuDeviceTotalMem")

    def __init__(self, nvrtc: ctypes.CDLL | None = None, libcuda: str = "libcuda.so.1") -> None:
        self._nvrtc: Any = nvrtc
        self._libcuda = libcuda

    def driver(self, name: str, *args: Any, out: Any = None) -> Any:
        library = ctypes.CDLL(self._libcuda)
        value = out() if out else None
        arguments = [c_void_p(arg) if isinstance(arg, int) else arg for arg in args]
        function = getattr(library, f"{name}_v2" if name in self._VERSIONED else name)
        status = function(*([] if value is None else [byref(value)]), *arguments)
        if status:
            text = c_char_p()
            library.cuGetErrorName(status, byref(text))
            raise CudaError(name, (text.value or b"CUDA error").decode(), status)
        return None if value is None else value.value

    def attribute(self, number: int, device: Any) -> int:
        return int(self.driver("cuDeviceGetAttribute", number, device, out=c_int))

    def _compiler(self, name: str, *args: Any, program: c_void_p | None = None) -> None:
        status = getattr(self._nvrtc, name)(*args)
        if status:
            self._nvrtc.nvrtcGetErrorString.restype = c_char_p
            log = _text(self._fetch(program, "ProgramLog")) if program else ""
            raise CudaError(name, self._nvrtc.nvrtcGetErrorString(status).decode(), status, log)

    def _fetch(self, program: c_void_p, what: str) -> bytes:
        size = c_size_t()
        self._compiler(f"nvrtcGet{what}Size", program, byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._compiler(f"nvrtcGet{what}", program, buffer)
        return buffer.raw

    def compile(self, source: bytes, option: str, kind: str) -> bytes:
        program = c_void_p()
        self._compiler("nvrtcCreateProgram", byref(program), source, b"probe.cu", 0, None, None)
        self._compiler("nvrtcCompileProgram", program, 1, (c_char_p * 1)(option.encode()), program=program)
        return self._fetch(program, kind)


def open_device(api: Api) -> int:
    """Makes the first GPU current, and gives its sm number."""
    api.driver("cuInit", 0)
    device = api.driver("cuDeviceGet", 0, out=c_int)
    api.driver("cuCtxSetCurrent", api.driver("cuDevicePrimaryCtxRetain", device, out=c_void_p))
    major, minor = (api.attribute(number, device) for number in CAPABILITY_ATTRIBUTES)
    return major * 10 + minor


def _text(log: bytes) -> str:
    return log.rstrip(b"\0\n").decode(errors="replace")


def cuda_version(number: int) -> str:
    """Returns the driver API's version number as text: 13000 gives 13.0."""
    return f"{number // 1000}.{number % 1000 // 10}"


_WINDOWS = os.name == "nt"
_COMPUTE_MODE = 20
# NVML's brand numbers, under the names that NVIDIA_REQUIRE_CUDA uses.
_BRANDS = (
    "unknown quadro tesla nvs grid geforce titan vapps vpc vcs vws cloudgaming quadrortx nvidiartx nvidia geforcertx "
    "titanrtx"
)


def describe_device(api: Api, index: int) -> Device:
    device = api.driver("cuDeviceGet", index, out=c_int)
    name, raw_uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    api.driver("cuDeviceGetName", name, len(name), device)
    mig = b"MIG" in name.value
    api.driver("cuDeviceGetUuid_v2" if mig else "cuDeviceGetUuid", raw_uuid, device)
    return Device(
        index=index,
        uuid=f"{'MIG' if mig else 'GPU'}-{uuid.UUID(bytes=raw_uuid.raw)}",
        name=name.value.decode(errors="replace"),
        compute_capability=".".join(str(api.attribute(number, device)) for number in CAPABILITY_ATTRIBUTES),
        memory_bytes=api.driver("cuDeviceTotalMem", device, out=c_size_t),
        exclusive_mode=api.attribute(_COMPUTE_MODE, device) != 0,
    )


def ask_cuda() -> Survey:
    api, found = Ctypes(libcuda="nvcuda.dll" if _WINDOWS else "libcuda.so.1"), Survey()
    try:
        found = Survey(driver_cuda=cuda_version(api.driver("cuDriverGetVersion", out=c_int)))
        api.driver("cuInit", 0)
        count = api.driver("cuDeviceGetCount", out=c_int)
        found = replace(found, gpus=tuple(describe_device(api, index) for index in range(count)))
    except (OSError, CudaError) as error:
        found = replace(found, error=str(error))
    if not _WINDOWS and os.path.exists("/proc/self/maps"):
        found = replace(found, libcuda=next(iter(toolkit.find_mapped(r"libcuda\.so")), None))
    return found


def _with_prefix(uuid: str) -> str:
    """Returns the UUID with the prefix that CUDA's name for the GPU has. On a Jetson, NVML leaves it out."""
    return uuid if not uuid or uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}"


def _ask_nvml() -> Survey:
    try:
        nvml = ctypes.CDLL("nvml.dll" if _WINDOWS else "libnvidia-ml.so.1")
    except OSError:
        return Survey()
    status = nvml.nvmlInit_v2()
    if status:
        nvml.nvmlErrorString.restype = ctypes.c_char_p
        return Survey(error=f"Failed to initialize NVML: {nvml.nvmlErrorString(status).decode()}")

    def text(name: str, *args: Any) -> str:
        buffer = ctypes.create_string_buffer(96)
        getattr(nvml, name)(*args, buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    count, brands, gpus = c_uint(), _BRANDS.split(), []
    nvml.nvmlDeviceGetCount_v2(byref(count))
    for index in range(count.value):
        handle, brand, major, minor, processes = c_void_p(), c_uint(), c_int(), c_int(), c_uint()
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(handle)):
            continue
        nvml.nvmlDeviceGetBrand(handle, byref(brand))
        nvml.nvmlDeviceGetCudaComputeCapability(handle, byref(major), byref(minor))
        nvml.nvmlDeviceGetComputeRunningProcesses(handle, byref(processes), None)  # Sets the count that it needs.
        memory = (ctypes.c_ulonglong * 3)()  # total, free, used
        nvml.nvmlDeviceGetMemoryInfo(handle, memory)
        gpus.append(
            Device(
                index=index,
                uuid=_with_prefix(text("nvmlDeviceGetUUID", handle)),
                name=text("nvmlDeviceGetName", handle),
                compute_capability=f"{major.value}.{minor.value}",
                brand=brands[brand.value] if brand.value < len(brands) else "unknown",
                free_bytes=memory[1] if memory[0] else None,
                busy=processes.value > 0,
            )
        )
    return Survey(tuple(gpus), driver=text("nvmlSystemGetDriverVersion"))


def kernel_driver() -> str | None:
    """Returns the version of the loaded kernel module, or None if it cannot be read."""
    try:
        with open("/proc/driver/nvidia/version", encoding="utf-8") as file:
            found = re.search(r"\s(\d{3}\.\d+(\.\d+)?)\s", file.readline())
    except OSError:
        return None
    return found[1] if found else None


def host_driver() -> str | None:
    """Returns the version of the host's own driver, whichever libcuda is mapped.

    It tries the kernel module's file and then NVML. Many containers lack that file, and NVML is slower to ask.
    """
    return kernel_driver() or _ask_nvml().driver


def _with_nvml(gpu: Device, managed: Device | None) -> Device:
    """Returns the GPU with NVML's index, brand, use and free memory.

    Users know a GPU by nvidia-smi's index, which CUDA_VISIBLE_DEVICES does not shift.
    """
    if not managed:
        return gpu
    return replace(gpu, index=managed.index, brand=managed.brand, busy=managed.busy, free_bytes=managed.free_bytes)


def survey() -> Survey:
    nvml, cuda = _ask_nvml(), ask_cuda()
    managed = {gpu.uuid: gpu for gpu in nvml.gpus}
    gpus = tuple(_with_nvml(gpu, managed.get(gpu.uuid)) for gpu in cuda.gpus)
    return Survey(
        gpus=gpus or nvml.gpus,
        driver=nvml.driver or kernel_driver(),
        driver_cuda=cuda.driver_cuda,
        libcuda=cuda.libcuda,
        driver_off_path=None if cuda.libcuda else toolkit.driver_off_path(),
        wsl=os.path.exists("/dev/dxg"),
        error="" if gpus else "\n".join(filter(None, [nvml.error, cuda.error])),
    )


IDLE_PERCENT = 5
_SM_CLOCK = 1
_THROTTLING = {
    0x4: "its power limit",
    0x8: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}


class Monitor:
    """NVML's view of the GPU that is being timed.

    Where NVML is missing or cannot answer, as on a MIG slice, it reports nothing amiss.
    """

    def __init__(self) -> None:
        self._handle = c_void_p()
        try:
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]
        if self._nvml.nvmlInit_v2():
            return
        if first.startswith(("GPU-", "MIG-")):
            self._nvml.nvmlDeviceGetHandleByUUID(first.encode(), byref(self._handle))
        else:
            self._nvml.nvmlDeviceGetHandleByIndex_v2(int(first) if first.isdecimal() else 0, byref(self._handle))

    def _ask(self, function: str, *arguments: object) -> None:
        if self._handle:
            getattr(self._nvml, function)(self._handle, *arguments)

    def processes(self) -> int:
        count = c_uint()
        self._ask("nvmlDeviceGetComputeRunningProcesses", byref(count), None)  # This sets the count that it needs.
        return count.value

    def wait_until_idle(self, seconds: float) -> bool:
        """Waits for the GPU to be idle, and returns False if it is still at work after that long.

        The caller must have nothing running on it.
        """
        deadline, rates = time.monotonic() + seconds, (c_uint * 2)()
        while True:
            self._ask("nvmlDeviceGetUtilizationRates", rates)
            if rates[0] <= IDLE_PERCENT or time.monotonic() > deadline:
                return bool(rates[0] <= IDLE_PERCENT)
            time.sleep(0.05)

    def clock_mhz(self) -> int:
        clock = c_uint()
        self._ask("nvmlDeviceGetClockInfo", _SM_CLOCK, byref(clock))
        return clock.value

    def throttled_by(self) -> set[str]:
        reasons = c_ulonglong()
        self._ask("nvmlDeviceGetCurrentClocksThrottleReasons", byref(reasons))
        return {words for bit, words in _THROTTLING.items() if reasons.value & bit}
