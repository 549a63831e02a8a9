"""A kernel of our own, compiled with the toolkit and launched through the driver."""

from __future__ import annotations

import contextlib
import ctypes
import os
import subprocess
import tempfile
from ctypes import byref, c_float, c_int, c_uint64, c_void_p
from typing import Any

from .. import toolkit
from ..child import describe_exit
from ..compatibility import cubin_runs_on
from ..context import Context, Failure, numbers, tolerance
from ..driver import Api, Bindings, Ctypes, cuda_version, describe_device, host_driver, open_device
from ..registry import check

SOURCE = b"""
extern "C" __global__ void axpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + i;
}
"""
LENGTH, BLOCK, SCALE = 4099, 128, 2.5


def _nvrtc_path(ctx: Context) -> str | None:
    if "nvrtc_path" not in ctx.shared:
        ctx.shared["nvrtc_path"] = toolkit.find_nvrtc(ctx.plan.nvrtc_sources)
    path: str | None = ctx.shared["nvrtc_path"]
    return path


def _no_nvrtc(ctx: Context) -> str | None:
    return None if ctx.plan.nvrtc_promised or _nvrtc_path(ctx) else "there is no NVRTC to compile with"


def _bindings_find_the_driver() -> bool:
    """Tells whether cuda-python can open the driver.

    Its older releases open the driver as libcuda.so, a name that many containers do not have.
    """
    try:
        with contextlib.suppress(Failure):  # The driver has answered, and `driver` reports what it said.
            Bindings().driver("cuDriverGetVersion")
    except RuntimeError as error:
        return "dlopen" not in str(error)
    return True


def _compiler(ctx: Context) -> Api:
    """Loads NVRTC once, and returns the interface to it and to the driver: cuda-python if that fits, else ctypes."""
    if "api" not in ctx.shared:
        path = _nvrtc_path(ctx)
        if not path:
            raise Failure("the image's toolkit has no libnvrtc", "cuda-library-not-found")
        library, major, minor = toolkit.load_nvrtc(path), c_int(), c_int()
        library.nvrtcVersion(byref(major), byref(minor))
        bindings = toolkit.installed_version("cuda-bindings", "cuda-python")
        # Bindings of another major would fetch an NVRTC of their own.
        usable = "kernel" in ctx.plan.pythons or numbers(bindings)[:1] == (major.value,)
        usable = usable and (not ctx.plan.gpu or _bindings_find_the_driver())
        ctx.shared.update(library=library, api=Bindings() if usable else Ctypes(library))
        ctx.shared["compiler_facts"] = {
            "nvrtc": f"{major.value}.{minor.value}",
            "cuda_python": bindings,
            "launcher": "cuda-python" if usable else "ctypes",
        }
    ctx.facts.update(ctx.shared["compiler_facts"])
    api: Api = ctx.shared["api"]
    return api


def _known_archs(ctx: Context) -> list[int]:
    """Returns the sm numbers that NVRTC can compile for, or none for an NVRTC before 11.2, which cannot be asked."""
    library, count = ctx.shared["library"], c_int()
    if not hasattr(library, "nvrtcGetSupportedArchs"):
        return []
    library.nvrtcGetNumSupportedArchs(byref(count))
    archs = (c_int * count.value)()
    library.nvrtcGetSupportedArchs(archs)
    return list(archs)


def _launch(ctx: Context, api: Api, image: bytes) -> None:
    module = api.driver("cuModuleLoadData", image, out=c_void_p)
    function = api.driver("cuModuleGetFunction", module, b"axpy", out=c_void_p)
    x = (c_float * LENGTH)(*(i * 0.37 - 700 for i in range(LENGTH)))
    y = (c_float * LENGTH)(*[float("nan")] * LENGTH)
    size = ctypes.sizeof(x)
    on_device = [api.driver("cuMemAlloc", size, out=c_uint64) for _ in "xy"]
    for pointer, values in zip(on_device, (x, y)):
        api.driver("cuMemcpyHtoD", pointer, ctypes.addressof(values), size)
    values_passed: list[Any] = [c_float(SCALE), c_uint64(int(on_device[0])), c_uint64(int(on_device[1])), c_int(LENGTH)]
    arguments = (c_void_p * 4)(*map(ctypes.addressof, values_passed))
    geometry = (-(-LENGTH // BLOCK), 1, 1, BLOCK, 1, 1)
    ctx.timed(
        lambda: api.driver("cuLaunchKernel", function, *geometry, 0, 0, ctypes.addressof(arguments), 0),
        lambda: api.driver("cuCtxSynchronize"),
    )
    api.driver("cuMemcpyDtoH", ctypes.addressof(y), on_device[1], size)
    expected = [SCALE * x[i] + i for i in range(LENGTH)]
    errors = [abs(got - want) if got == got else float("inf") for got, want in zip(y, expected)]
    ctx.result.peak_memory_bytes = 2 * size
    ctx.judge("the kernel's output", max(errors) / max(map(abs, expected)), tolerance("float32", 1))


@check("driver", group="kernel", gate=True)
def driver(ctx: Context) -> None:
    api = Ctypes()
    ctx.facts["kernel_driver"] = host_driver()
    if folder := toolkit.driver_off_path():
        ctx.facts["driver_off_path"] = folder
    ctx.facts["driver_cuda"] = cuda_version(api.driver("cuDriverGetVersion", out=c_int))
    open_device(api)
    device = describe_device(api, 0)
    ctx.facts.update(gpu=device.name, compute_capability=device.compute_capability)


@check("nvrtc", group="kernel", gpu=False, feature="nvrtc", uses="nvrtc", obstacle=_no_nvrtc)
def nvrtc(ctx: Context) -> None:
    api = _compiler(ctx)
    archs = ctx.facts["nvrtc_archs"] = _known_archs(ctx)
    ptx = api.compile(SOURCE, f"--gpu-architecture=compute_{max(archs, default=75)}", "PTX")
    if b".entry axpy" not in ptx:
        raise Failure("NVRTC's output lacks the kernel", "wrong-results")


def _no_cubin(ctx: Context) -> str | None:
    if _nvrtc_path(ctx):
        _compiler(ctx)
        return None if hasattr(ctx.shared["library"], "nvrtcGetCUBIN") else "NVRTC before 11.1 writes no cubin"
    return _no_nvrtc(ctx)


@check("kernel-cubin", group="kernel", feature="nvrtc", uses="nvrtc", obstacle=_no_cubin)
def kernel_cubin(ctx: Context) -> None:
    api = _compiler(ctx)
    gpu = open_device(api)
    # A cubin serves the later GPUs of its major, so a toolkit need not know this very one.
    target = max((arch for arch in _known_archs(ctx) if cubin_runs_on(arch, gpu)), default=gpu)
    ctx.facts["target"] = f"sm_{target}"
    _launch(ctx, api, api.compile(SOURCE, f"--gpu-architecture=sm_{target}", "CUBIN"))


@check("kernel-ptx", group="kernel", feature="ptx", optional=True, uses="nvrtc", obstacle=_no_nvrtc)
def kernel_ptx(ctx: Context) -> None:
    api = _compiler(ctx)
    gpu = open_device(api)
    target = max((arch for arch in _known_archs(ctx) if arch <= gpu), default=gpu)
    ctx.facts["target"] = f"compute_{target}"
    _launch(ctx, api, api.compile(SOURCE, f"--gpu-architecture=compute_{target}", "PTX"))


def _no_nvcc(ctx: Context) -> str | None:
    if "system" not in ctx.plan.nvrtc_sources:
        return "the local backend installs no nvcc"
    return None if toolkit.find_nvcc() else "there is no nvcc"


@check("nvcc", group="kernel", suite="full", feature="nvcc", optional=True, uses="nvcc", obstacle=_no_nvcc, slow=True)
def nvcc(ctx: Context) -> None:
    api, folder = Ctypes(), tempfile.mkdtemp()
    source, cubin = os.path.join(folder, "axpy.cu"), os.path.join(folder, "axpy.cubin")
    with open(source, "wb") as text:
        text.write(SOURCE)
    command = [str(toolkit.find_nvcc()), "-cubin", f"-arch=sm_{open_device(api)}", "-o", cubin, source]
    built = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if built.returncode:
        raise Failure(f"nvcc failed: {built.stdout.strip() or describe_exit(built.returncode)}")
    with open(cubin, "rb") as binary:
        _launch(ctx, api, binary.read())
