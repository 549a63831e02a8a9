"""The driver and NVRTC calls of the kernel checks, through cuda-python or, where there is none, through ctypes."""

from __future__ import annotations

import ctypes
import importlib
from abc import ABC, abstractmethod
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from .context import Failure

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
