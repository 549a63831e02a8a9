"""Asks the driver which GPUs there are, and proves that CUDA can use them."""

from __future__ import annotations

import ctypes
import os
import re
import uuid
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from dataclasses import replace
from typing import Any

from . import maps, toolkit
from .cuda_api import CAPABILITY_ATTRIBUTES, Api, Ctypes, CudaError, cuda_version
from .events import Device, Survey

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
        found = replace(found, libcuda=next(iter(maps.find(r"libcuda\.so")), None))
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
