"""How the probe loads and runs the libraries in the table. One that has no steps here is only imported and loaded."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib
import importlib.util
import io
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from ctypes import c_uint64
from dataclasses import dataclass
from typing import Any, Callable, Sequence

from ...binaries.model import Binary
from ...libraries import nvidia
from ...libraries.table import library_for
from .. import toolkit
from ..context import Failure, Mismatch, numbers, tolerance
from ..driver import Ctypes
from .loading import LoadFailure, open_by_name, open_needed


class CannotRun(Exception):
    """An error that says that the operation does not apply here, for a reason that is no fault of the package."""


class Trial:
    """What a library's steps are given: the package, and the means to check a result."""

    def __init__(self, package: str, version: str, binaries: Sequence[Binary], gpu: bool, wanted: bool) -> None:
        self.package, self.version = package, numbers(version)
        self.binaries = binaries
        self.gpu = gpu
        self.wanted = wanted
        """False for a package that is there only because torch requires it."""
        self.opens: Sequence[str] = ()
        """The libraries that this release opens by name."""
        self.notes: list[str] = []
        self.error: float | None = None
        self.tolerance: float | None = None

    @staticmethod
    def module(name: str) -> Any:
        return importlib.import_module(name)

    @property
    def torch(self) -> Any:
        return self.module("torch")

    def expect_gpu(self, device: object) -> None:
        """Fails unless `device`, which is where the library says that its result lies, names a GPU."""
        if not any(word in str(device).lower() for word in ("cuda", "gpu")):
            raise Failure(f"the operation ran on {device}, and not on the GPU", "package-fell-back-to-cpu")

    def expect_close(self, result: Any, expected: Any, precision: str = "float32", within: float = 0) -> None:
        """Compares two arrays, tensors or nested lists. `within` replaces the precision's own tolerance."""
        got, wanted = _flatten(result), _flatten(expected)
        if len(got) != len(wanted):
            raise Mismatch(f"the result has {len(got)} values in place of {len(wanted)}")
        if any(value != value or abs(value) == float("inf") for value in got):
            raise Mismatch("the result is not finite")
        error = max(abs(a - b) for a, b in zip(got, wanted)) / (max(map(abs, wanted)) or 1)
        self.error, self.tolerance = error, within or tolerance(precision, 64)
        if error > self.tolerance:
            raise Mismatch(f"the result is off by {error:.1e} (at most {self.tolerance:.1e} allowed)")


def _flatten(values: Any) -> list[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, (list, tuple)):
        return [number for item in values for number in _flatten(item)]
    return [float(values)]


def whole_numbers(*shape: int) -> Any:
    """Returns a float32 NumPy array of small whole numbers, whose sums and products are exact even in TF32."""
    numpy = importlib.import_module("numpy")
    return numpy.random.RandomState(sum(shape)).randint(-4, 5, shape).astype("float32")


_JAX_LIBRARIES = ("cuda-runtime", "cublas", "cufft", "cusolver", "cusparse")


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
    # XLA takes a library of any CUDA where its own is missing, so asking it for their versions proves nothing.
    for part in _JAX_LIBRARIES:
        if soname := nvidia.BY_PART[part].soname(major):
            open_by_name(soname, trial.binaries)
    try:
        versions.cupti_get_version()
    except (RuntimeError, SystemError):  # Some releases need a GPU to answer, so an error alone proves nothing.
        open_by_name(f"libcupti.so.{major}", trial.binaries)
    try:
        loaded = versions.cudnn_get_version()
    except (RuntimeError, SystemError):
        loaded = 0
    built = versions.cudnn_build_version()
    if not loaded:
        open_by_name("libcudnn.so.9", trial.binaries)
    elif loaded // 100 < built // 100:
        wanted, found = (f"{number // 10000}.{number // 100 % 100}" for number in (built, loaded))
        raise Failure(f"it was built for cuDNN {wanted} but loaded {found}", "cudnn-version-incompatible")
    if not trial.gpu:  # With a GPU, the operation shows whether XLA can compile.
        _require_libdevice()


def _require_libdevice() -> None:
    """Raises Failure if none of the folders in which XLA may look has libdevice, the toolkit's maths library.

    ptxas comes with it. It is not asked for, since newer releases can use nvJitLink in its place.
    """
    ptxas = os.path.realpath(shutil.which("ptxas") or "/bin/ptxas")
    toolkits = [
        *re.findall(r"--xla_gpu_cuda_data_dir=['\"]?([^\s'\"]+)", os.environ.get("XLA_FLAGS", "")),
        *(os.environ.get(name) for name in ("CUDA_ROOT", "CUDA_HOME", "CUDA_DIR")),
        *(os.path.join(root, "nvidia", wheel) for root in sys.path for wheel in ("cuda_nvcc", "cu13")),
        os.path.dirname(os.path.dirname(ptxas)),
        sys.prefix,
        *glob.glob("/usr/local/cuda*"),
        "/opt/cuda",
    ]
    if not any(os.path.isdir(f"{folder}/nvvm/libdevice") for folder in toolkits if folder):
        raise Failure("XLA needs the toolkit's ptxas and libdevice, and finds none", "ptxas-missing")


def _convolved(image: Any, weight: Any) -> Any:
    """Returns the reference for a 3 by 3 convolution of an 8 by 8 image, with the channels first and no padding."""
    einsum = importlib.import_module("numpy").einsum
    windows = ((image[:, :, y : y + 6, x : x + 6], weight[:, :, y, x]) for y in range(3) for x in range(3))
    return sum(einsum("nchw,oc->nohw", *pair) for pair in windows)


def run_jax(trial: Trial) -> None:
    jax = trial.module("jax")
    try:
        device = jax.devices("cuda")[0]
    except RuntimeError as error:
        raise Failure(f"JAX has no CUDA backend: {error}", "package-fell-back-to-cpu") from None
    inputs = image, weight, matrix = whole_numbers(1, 4, 8, 8), whole_numbers(2, 4, 3, 3), whole_numbers(6, 8)

    def compute(image: Any, weight: Any, matrix: Any) -> Any:
        # These go through cuDNN, cuBLAS and libdevice.
        return jax.numpy.exp(jax.lax.conv(image, weight, (1, 1), "VALID") @ matrix / 1024)

    try:
        result = jax.jit(compute)(*(jax.device_put(value, device) for value in inputs))
    except Exception:
        _require_libdevice()  # XLA says only that no candidate could be compiled.
        raise
    trial.expect_gpu(next(iter(result.devices())).platform)
    trial.expect_close(result, trial.module("numpy").exp(_convolved(image, weight) @ matrix / 1024), "tf32")


def run_tensorflow(trial: Trial) -> None:
    tensorflow = trial.module("tensorflow")
    if not tensorflow.config.list_physical_devices("GPU"):
        raise Failure("TensorFlow lists no GPU, and would use the CPU", "package-fell-back-to-cpu")
    tensorflow.config.set_soft_device_placement(False)
    image, weight, matrix = whole_numbers(1, 4, 8, 8), whole_numbers(2, 4, 3, 3), whole_numbers(6, 8)
    with tensorflow.device("/GPU:0"):
        features = tensorflow.nn.conv2d(image.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0), 1, "VALID")
        result = tensorflow.nn.relu(tensorflow.matmul(tensorflow.transpose(features, (0, 3, 1, 2)), matrix))
    trial.expect_gpu(result.device)
    trial.expect_close(result.numpy(), (_convolved(image, weight) @ matrix).clip(0), "tf32")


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


# Triton reads a kernel's source from its file.
_TRITON_KERNEL = """
import triton
import triton.language as tl

@triton.jit
def add(left, right, out, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(left + index) + tl.load(right + index))
"""


def run_triton(trial: Trial) -> None:
    if not importlib.util.find_spec("torch"):
        raise CannotRun("launching a kernel needs torch")
    for present, what, cause in (
        (toolkit.find_c_compiler(), "a C compiler", "triton-no-c-compiler"),
        (toolkit.has_python_headers(), "Python's headers", "triton-no-python-headers"),
    ):
        if not present:  # Most images with torch lack these, and need them only for torch.compile.
            reason = f"launching a kernel needs {what}"
            raise Failure(reason, cause) if trial.wanted else CannotRun(reason)
    if os.environ.get("TRITON_INTERPRET") == "1":
        raise Failure("TRITON_INTERPRET is set, so kernels run on the CPU", "package-fell-back-to-cpu")
    torch = trial.torch
    if not trial.wanted and torch.cuda.get_device_capability() < (8, 0):
        raise CannotRun("Triton supports compute capability 8.0 and later")
    path = os.path.join(tempfile.mkdtemp(), "kernel.py")
    with open(path, "w", encoding="utf-8") as file:
        file.write(_TRITON_KERNEL)
    left = torch.arange(128.0, device="cuda")
    out = torch.zeros_like(left)
    runpy.run_path(path)["add"][(1,)](left, left * 2, out, BLOCK=128)
    trial.expect_close(out, [3 * index for index in range(128)])


def _check_toolkit(trial: Trial, home: str | None) -> None:
    """Raises Failure unless the library has an nvcc that fits torch, a C++ compiler and ninja.

    `home` is the toolkit that the library will compile with.
    """
    nvcc = os.path.join(home or "", "bin", "nvcc")
    if not (home and os.access(nvcc, os.X_OK)):
        where = f"{nvcc} does not exist" if home else "there is no CUDA toolkit"
        raise Failure(f"it compiles its kernels with nvcc, and {where}", "nvcc-missing")
    said = _output_of(nvcc, "--version")
    release, wanted = re.search(r"release (\d+\.\d+)", said), trial.torch.version.cuda
    if not release:
        raise Failure(f"it compiles its kernels with {nvcc}, which does not start: {said.strip()}", "nvcc-missing")
    if wanted and numbers(release[1])[0] != numbers(wanted)[0]:
        message = f"it compiles with {nvcc}, which is CUDA {release[1]}, and torch was built for CUDA {wanted}"
        raise Failure(message, "nvcc-differs-from-torch")
    _check_nvcc_release(trial, nvcc, release[1])
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.path.dirname(sys.executable), *os.get_exec_path()])
    for tool, what in ((os.environ.get("CXX", "c++").split(" ")[0], "C++ compiler"), ("ninja", "ninja")):
        if not shutil.which(tool, path=path):
            raise Failure(f"it compiles its kernels with nvcc, and there is no {what} to go with it", "nvcc-missing")
    trial.notes.append(f"will compile with {nvcc} (CUDA {release[1]})")


def _check_nvcc_release(trial: Trial, nvcc: str, cuda: str) -> None:
    """Raises Failure if this nvcc is older than the library needs, or does not know the GPU."""
    major, minor = trial.torch.cuda.get_device_capability() if trial.gpu else (0, 0)
    sm, library = major * 10 + minor, library_for(trial.package)
    uses = f"it compiles with {nvcc}, which is CUDA {cuda}"
    targets = re.findall(r"compute_(\d+)", _output_of(nvcc, "--list-gpu-arch")) if sm else []
    if targets and str(sm) not in targets:
        raise Failure(f"{uses} and does not know sm_{sm}", "nvrtc-arch-unsupported")
    lowest = library.lowest_nvcc(trial.version, sm) if library else ()
    if numbers(cuda) < lowest:
        raise Failure(f"{uses}, and needs CUDA {lowest[0]}.{lowest[1]} or later", "nvcc-too-old")


def _output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace").stdout


def load_flashinfer(trial: Trial) -> None:
    if importlib.util.find_spec("flashinfer_jit_cache"):
        return  # Its kernels come compiled.
    home, on_path = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"), shutil.which("nvcc")
    _check_toolkit(trial, home or (os.path.dirname(os.path.dirname(on_path)) if on_path else "/usr/local/cuda"))


def load_deepspeed(trial: Trial) -> None:
    if trial.gpu:
        trial.expect_gpu(trial.module("deepspeed.accelerator").get_accelerator().device_name())
    if not any(binary.device_code for binary in trial.binaries):  # Otherwise its operators were built beforehand.
        # Some releases of torch leave CUDA_HOME unset where they see no GPU, so its finder is asked directly.
        _check_toolkit(trial, trial.module("torch.utils.cpp_extension")._find_cuda_home())


_CUDA_PROVIDER = "CUDAExecutionProvider"


def load_onnxruntime(trial: Trial) -> None:
    runtime = trial.module("onnxruntime")
    if _CUDA_PROVIDER not in runtime.get_available_providers():
        raise Failure("the onnxruntime that is imported has no CUDA provider", "package-fell-back-to-cpu")

    def open_cuda() -> None:
        for provider in (binary for binary in trial.binaries if binary.name == "libonnxruntime_providers_cuda.so"):
            open_needed(provider)
        for library in trial.opens:
            open_by_name(library)

    try:
        open_cuda()
    except LoadFailure:
        with contextlib.redirect_stdout(io.StringIO()):
            getattr(runtime, "preload_dlls", lambda: None)()
        open_cuda()
        trial.notes.append("finds its CUDA libraries only after `import torch` or `onnxruntime.preload_dlls()`")


def _protobuf(*fields: tuple[int, int | str | bytes]) -> bytes:
    """Encodes a message from its field numbers and values, so that the onnx package is not needed."""

    def varint(number: int) -> bytes:
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    message = b""
    for number, value in fields:
        if isinstance(value, int):
            message += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            message += varint(number << 3 | 2) + varint(len(data)) + data
    return message


def onnx_model() -> bytes:
    """Returns an ONNX model of result = MatMul(Conv(image, filter), matrix), in float32.

    The numbers are the field numbers of onnx.proto.
    """
    float_tensor = _protobuf((1, _protobuf((1, 1))))
    graph = _protobuf(
        (1, _protobuf((1, "image"), (1, "filter"), (2, "features"), (4, "Conv"))),
        (1, _protobuf((1, "features"), (1, "matrix"), (2, "result"), (4, "MatMul"))),
        (2, "probe"),
        *((11, _protobuf((1, name), (2, float_tensor))) for name in ("image", "filter", "matrix")),
        (12, _protobuf((1, "result"), (2, float_tensor))),
    )
    return _protobuf((1, 7), (7, graph), (8, _protobuf((2, 13))))


def run_onnxruntime(trial: Trial) -> None:
    runtime = trial.module("onnxruntime")
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = runtime.InferenceSession(onnx_model(), options, providers=[_CUDA_PROVIDER], enable_fallback=0)
    session.disable_fallback()
    trial.expect_gpu(session.get_providers()[0])  # The list of available providers would name CUDA in any case.
    inputs = {"image": whole_numbers(1, 4, 8, 8), "filter": whole_numbers(2, 4, 1, 1), "matrix": whole_numbers(8, 8)}
    features = trial.module("numpy").einsum("nchw,oc->nohw", inputs["image"], inputs["filter"][:, :, 0, 0])
    trial.expect_close(session.run(None, inputs)[0], features @ inputs["matrix"], "tf32")


def save_language_model(trial: Trial, folder: str) -> None:
    """Saves a decoder with one layer and a vocabulary of eight tokens into the folder."""
    spec = trial.module("ctranslate2.specs").TransformerDecoderModelSpec.from_config(1, 2)
    decoder, width = spec.decoder, 16
    layer = decoder.layer[0]
    for part, rows in [
        (decoder.embeddings, 8),
        (decoder.projection, 8),
        (layer.self_attention.linear[0], 3 * width),
        (layer.self_attention.linear[1], width),
        (layer.ffn.linear_0, width),
        (layer.ffn.linear_1, width),
    ]:
        part.weight = whole_numbers(rows, width) / 16
    for norm in (decoder.layer_norm, layer.self_attention.layer_norm, layer.ffn.layer_norm):
        norm.gamma, norm.beta = whole_numbers(width) / 16 + 1, whole_numbers(width) / 16
    spec.register_vocabulary(["<unk>", "<s>", "</s>", *"abcde"])
    spec.validate()
    spec.optimize()
    spec.save(folder)


def run_ctranslate2(trial: Trial) -> None:
    folder, tokens = tempfile.mkdtemp(), [["<s>", *"abcdeba"]]
    save_language_model(trial, folder)
    on_gpu, on_cpu = (trial.module("ctranslate2").Generator(folder, device=device) for device in ("cuda", "cpu"))
    trial.expect_gpu(on_gpu.device)
    trial.expect_close(on_gpu.score_batch(tokens)[0].log_probs, on_cpu.score_batch(tokens)[0].log_probs, "tf32")


def _tensorrt_engine(tensorrt: Any, logger: Any, length: int) -> Any:
    builder = tensorrt.Builder(logger)
    explicit_batch = re.match(r"[78]\.", tensorrt.__version__)  # From release 10 on there is no other kind.
    network = builder.create_network(1 if explicit_batch else 0)
    layer = network.add_activation(network.add_input("x", tensorrt.float32, (1, length)), tensorrt.ActivationType.RELU)
    layer.get_output(0).name = "y"
    network.mark_output(layer.get_output(0))
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    if plan is None:
        raise Failure("TensorRT could not build an engine of one layer")
    return plan


def run_tensorrt(trial: Trial) -> None:
    tensorrt, driver = trial.module("tensorrt"), Ctypes()
    values = (ctypes.c_float * 64)(*range(-32, 32))
    result, size = (ctypes.c_float * len(values))(*[-1] * len(values)), ctypes.sizeof(values)
    logger = tensorrt.Logger(tensorrt.Logger.WARNING)
    runtime = tensorrt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(_tensorrt_engine(tensorrt, logger, len(values)))
    context = engine.create_execution_context()
    buffers = {name: driver.driver("cuMemAlloc", size, out=c_uint64) for name in "xy"}
    for name, host in (("x", values), ("y", result)):
        driver.driver("cuMemcpyHtoD", buffers[name], ctypes.addressof(host), size)
        context.set_tensor_address(name, buffers[name])
    if not context.execute_async_v3(0):
        raise Failure("TensorRT could not run its engine")
    driver.driver("cuCtxSynchronize")
    driver.driver("cuMemcpyDtoH", ctypes.addressof(result), buffers["y"], size)
    trial.expect_close(list(result), [max(value, 0) for value in values])


def _random(trial: Trial, *shape: int, dtype: str = "float32") -> Any:
    generator = trial.torch.Generator().manual_seed(sum(shape))
    return trial.torch.randn(*shape, generator=generator).to("cuda", getattr(trial.torch, dtype))


def _exact(tensor: Any) -> Any:
    return tensor.detach().cpu().double()


def load_torchvision(trial: Trial) -> None:
    if trial.torch.version.cuda and trial.binaries and not any(binary.device_code for binary in trial.binaries):
        raise Failure("its operators were built for the CPU only", "package-lacks-cuda-build")


def run_torchvision(trial: Trial) -> None:
    boxes = trial.torch.tensor([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30], [21, 21, 31, 31.0]], device="cuda")
    scores = trial.torch.tensor([0.5, 0.9, 0.8, 0.1], device="cuda")
    kept = trial.module("torchvision.ops").nms(boxes, scores, 0.5)
    trial.expect_gpu(kept.device)
    trial.expect_close(kept, [1, 2])


def run_torchaudio(trial: Trial) -> None:
    signal = _random(trial, 64)
    feedback, forward = (trial.torch.tensor(values, device="cuda") for values in ([1, -0.5], [1, 0.0]))
    filtered = trial.module("torchaudio.functional").lfilter(signal, feedback, forward, clamp=False)
    expected = [0.0]
    for sample in signal.tolist():
        expected.append(sample + expected[-1] / 2)
    trial.expect_gpu(filtered.device)
    trial.expect_close(filtered, expected[1:], "tf32")


def load_bitsandbytes(trial: Trial) -> None:
    """Loads the library that bitsandbytes has for torch's CUDA.

    It has a library for each CUDA, and hides a failure to load one. Without a GPU it does not even try.
    """
    cuda = numbers(trial.torch.version.cuda)[:2]
    extension = trial.module("bitsandbytes.cextension")
    if not cuda or not hasattr(extension, "get_cuda_bnb_library_path"):
        return
    specs = trial.module("bitsandbytes.cuda_specs").CUDASpecs(
        highest_compute_capability=(8, 0), cuda_version_string=f"{cuda[0]}{cuda[1]}", cuda_version_tuple=cuda
    )
    path = extension.get_cuda_bnb_library_path(specs)
    if not path.exists():
        raise Failure(f"it has no {path.name}, the library for CUDA {cuda[0]}.{cuda[1]}", "package-lacks-cuda-build")
    try:
        ctypes.CDLL(str(path))
    except OSError as error:
        raise LoadFailure(str(error), str(path)) from None


def run_bitsandbytes(trial: Trial) -> None:
    functional = trial.module("bitsandbytes.functional")
    # Each block holds only values that four bits can express, so the round trip loses nothing.
    values = trial.torch.tensor([1, -0.5, 0.25, 0] * 64, device="cuda") * 3
    packed, state = functional.quantize_4bit(values, blocksize=64, quant_type="fp4")
    restored = functional.dequantize_4bit(packed, state)
    trial.expect_gpu(packed.device)
    trial.expect_close(restored, values, "float16")


def _check_attention(trial: Trial, attention: Callable[[Any, Any, Any], Any]) -> None:
    """Compares the attention of xformers or FlashAttention with float64.

    Both libraries take tensors of (batch, length, heads, width).
    """
    query, key, value = _random(trial, 3, 1, 32, 2, 64, dtype="float16")
    output = attention(query, key, value)
    query, key, value = (_exact(tensor).transpose(1, 2) for tensor in (query, key, value))
    expected = ((query @ key.transpose(2, 3) / 8).softmax(-1) @ value).transpose(1, 2)
    trial.expect_gpu(output.device)
    trial.expect_close(output, expected, "float16")


def run_xformers(trial: Trial) -> None:
    operators = trial.module("xformers.ops")
    if not hasattr(operators, "memory_efficient_attention"):
        raise CannotRun("this release has attention only if mslk is installed")
    _check_attention(trial, operators.memory_efficient_attention)


def run_flash_attn(trial: Trial) -> None:
    _check_attention(trial, trial.module("flash_attn").flash_attn_func)


def run_vllm(trial: Trial) -> None:
    if not trial.module("vllm.platforms").current_platform.is_cuda():
        raise Failure("vLLM detected no CUDA platform, and would not use the GPU", "package-fell-back-to-cpu")
    values, weight = _random(trial, 4, 64, dtype="float16"), _random(trial, 64, dtype="float16")
    output = trial.torch.zeros_like(values)
    trial.module("vllm._custom_ops").rms_norm(output, values, weight, 1e-6)
    expected = _exact(values) * (_exact(values).square().mean(-1, keepdim=True) + 1e-6).rsqrt() * _exact(weight)
    trial.expect_close(output, expected, "float16")


def _has_torch_part(trial: Trial) -> bool:
    """Tells whether Transformer Engine's binding for torch is installed.

    Its core also serves JAX, and the binding is built separately.
    """
    built = any(binary.name.startswith("transformer_engine_torch") for binary in trial.binaries)
    return built or bool(importlib.util.find_spec("transformer_engine_torch"))


def load_transformer_engine(trial: Trial) -> None:
    if _has_torch_part(trial):
        trial.module("transformer_engine.pytorch")  # The package's own import swallows this one's error.


def run_transformer_engine(trial: Trial) -> None:
    if not _has_torch_part(trial):
        raise CannotRun("its binding for torch is not installed")
    layer, values = trial.module("transformer_engine.pytorch").Linear(64, 32, bias=False), _random(trial, 16, 64)
    output = layer(values)
    trial.expect_gpu(output.device)
    trial.expect_close(output, _exact(values) @ _exact(layer.weight).T, "tf32")


Step = Callable[[Trial], None]


@dataclass(frozen=True)
class Steps:
    """What the probe does with a library once it has imported it."""

    load: Step | None = None
    """Runs after the import, and needs no GPU. It raises if the library's own loader reports a fault."""
    run: Step | None = None
    """One small operation on the GPU, with a checked result."""
    operation: str = ""
    """What `run` does, for reports."""
    tried_on_gpu: bool = False
    """`run` has been seen to pass on a real GPU. If not, an error that is not recognised may be ours."""


STEPS = {
    "ONNX Runtime": Steps(
        load=load_onnxruntime,
        run=run_onnxruntime,
        operation="a convolution and a matrix product",
        tried_on_gpu=True,
    ),
    "CTranslate2": Steps(run=run_ctranslate2, operation="a decoder of one layer", tried_on_gpu=True),
    "JAX": Steps(load=load_jax, run=run_jax, operation="a jitted convolution and matrix product", tried_on_gpu=True),
    "TensorFlow": Steps(run=run_tensorflow, operation="a convolution, a matrix product and a ReLU"),
    "CuPy": Steps(
        load=load_cupy,
        run=run_cupy,
        operation="a matrix product, a compiled kernel and an FFT",
        tried_on_gpu=True,
    ),
    "Numba": Steps(load=load_numba, run=run_numba, operation="a jitted kernel", tried_on_gpu=True),
    "Triton": Steps(run=run_triton, operation="a jitted kernel", tried_on_gpu=True),
    "torchvision": Steps(
        load=load_torchvision,
        run=run_torchvision,
        operation="non-maximum suppression",
        tried_on_gpu=True,
    ),
    "torchaudio": Steps(run=run_torchaudio, operation="a recursive filter", tried_on_gpu=True),
    "bitsandbytes": Steps(
        load=load_bitsandbytes,
        run=run_bitsandbytes,
        operation="a round trip through four bits",
        tried_on_gpu=True,
    ),
    "xformers": Steps(run=run_xformers, operation="attention in half precision", tried_on_gpu=True),
    "FlashAttention": Steps(run=run_flash_attn, operation="attention in half precision"),
    "vLLM": Steps(run=run_vllm, operation="RMS normalisation", tried_on_gpu=True),
    "TensorRT": Steps(run=run_tensorrt, operation="an engine of one layer"),
    "Transformer Engine": Steps(
        load=load_transformer_engine,
        run=run_transformer_engine,
        operation="a linear layer",
    ),
    "FlashInfer": Steps(load=load_flashinfer),
    "DeepSpeed": Steps(load=load_deepspeed),
}
"""By the name of the library's entry in the table."""
