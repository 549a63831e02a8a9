"""Array libraries that use CUDA without torch."""

from __future__ import annotations

import contextlib
from typing import Any

from ....libraries import nvidia
from ...context import Failure
from ..loading import LoadFailure, open_by_name
from ..trial import Trial, whole_numbers

_JAX_LIBRARIES = ("cuda-runtime", "cublas", "cufft", "cusolver", "cusparse", "cuda-cupti", "cudnn")


def load_jax(trial: Trial) -> None:
    """Checks that JAX's CUDA plugin matches jaxlib and can load its libraries.

    JAX logs what is wrong with its plugin and goes on with the CPU, so the plugin's own tests are called here.
    """
    major = int(trial.package.split("-")[1][len("cuda") :])
    jaxlib = trial.module("jaxlib.version").__version__
    plugin_version = ".".join(map(str, trial.version))
    if jaxlib.split(".")[:3] != plugin_version.split(".")[:3]:
        raise Failure(f"it does not match jaxlib {jaxlib}, so JAX leaves it unused", "package-fell-back-to-cpu")
    plugin = trial.module(f"jax_plugins.xla_cuda{major}")
    getattr(plugin, "_load_nvidia_libraries", lambda: None)()
    versions = trial.module(f"jax_cuda{major}_plugin._versions")
    for part in _JAX_LIBRARIES:
        name = {"cuda-runtime": "cuda_runtime", "cuda-cupti": "cupti"}.get(part, part)
        try:
            getattr(versions, f"{name}_get_version", lambda: None)()
        except RuntimeError:
            # Some releases need a GPU to answer, so an error alone proves nothing.
            if soname := nvidia.BY_PART[part].soname(major):
                open_by_name(soname, trial.binaries)
    loaded, built = versions.cudnn_get_version(), versions.cudnn_build_version()
    if not loaded:
        open_by_name("libcudnn.so.9", trial.binaries)
    elif loaded // 100 < built // 100:
        wanted, found = (f"{number // 10000}.{number // 100 % 100}" for number in (built, loaded))
        raise Failure(f"it was built for cuDNN {wanted} but loaded {found}", "cudnn-version-incompatible")


def run_jax(trial: Trial) -> None:
    jax = trial.module("jax")
    try:
        device = jax.devices("cuda")[0]
    except RuntimeError as error:
        raise Failure(f"JAX has no CUDA backend: {error}", "package-fell-back-to-cpu") from None
    left, right = whole_numbers(16, 64), whole_numbers(64, 8)
    result = jax.jit(lambda a, b: a @ b + 1)(jax.device_put(left, device), jax.device_put(right, device))
    trial.expect_gpu(next(iter(result.devices())).platform)
    trial.expect_close(result, left @ right + 1)


def run_tensorflow(trial: Trial) -> None:
    tensorflow = trial.module("tensorflow")
    if not tensorflow.config.list_physical_devices("GPU"):
        raise Failure("TensorFlow lists no GPU, and would use the CPU", "package-fell-back-to-cpu")
    tensorflow.config.set_soft_device_placement(False)
    left, right = whole_numbers(16, 64), whole_numbers(64, 8)
    with tensorflow.device("/GPU:0"):
        result = tensorflow.nn.relu(tensorflow.matmul(left, right))
    trial.expect_gpu(result.device)
    trial.expect_close(result.numpy(), (left @ right).clip(0))


def load_cupy(trial: Trial) -> None:
    """Makes CuPy load its CUDA libraries.

    CuPy imports with the wrong CUDA, and fails when a library is first used.
    """
    for library in ("cublas", "cusolver", "cusparse", "curand", "nvrtc"):
        # Unlike an import of the dotted name, this form lets CuPy find the library first.
        __import__("cupy_backends.cuda.libs", fromlist=[library])
    __import__("cupy.cuda", fromlist=["cufft"])
    try:
        trial.module("cupy_backends.cuda.libs.nvrtc").getVersion()
    except RuntimeError as error:
        raise LoadFailure(str(error)) from None


def run_cupy(trial: Trial) -> None:
    cupy, numpy = trial.module("cupy"), trial.module("numpy")
    left, right = whole_numbers(16, 64), whole_numbers(64, 8)
    result = cupy.fft.fft(cupy.asarray(left) @ cupy.asarray(right) + 1).real
    trial.expect_gpu(result.device)
    trial.expect_close(result, numpy.fft.fft((left @ right + 1).astype("float64")).real)


def _numba_kernel(trial: Trial) -> Any:
    cuda = trial.module("numba.cuda")

    def double_and_count(values: Any) -> None:
        index = cuda.grid(1)
        if index < values.size:
            values[index] = 2 * values[index] + index

    return double_and_count


def load_numba(trial: Trial) -> None:
    """Compiles a kernel, which makes Numba load its compiler and needs no GPU."""
    numba = trial.module("numba")
    if numba.config.ENABLE_CUDASIM:
        raise Failure("NUMBA_ENABLE_CUDASIM is set, so kernels run on the CPU", "package-fell-back-to-cpu")
    with contextlib.suppress(AttributeError):
        numba.config.CUDA_LOW_OCCUPANCY_WARNINGS = False
    trial.module("numba.cuda").compile_ptx(_numba_kernel(trial), (numba.float32[:],), cc=(8, 0))


def run_numba(trial: Trial) -> None:
    cuda, values = trial.module("numba.cuda"), whole_numbers(100)
    on_gpu = cuda.to_device(values)
    cuda.jit(_numba_kernel(trial))[1, 128](on_gpu)
    trial.expect_close(on_gpu.copy_to_host(), [2 * value + index for index, value in enumerate(values.tolist())])
