"""The table of known libraries. To add one, add an entry here and a row to docs/packages.md."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Iterable

from .libraries import arrays, compilers, inference, torch_extensions
from .library import Library

_MATH = ("cuda-runtime", "cublas", "cufft", "curand", "cusolver", "cusparse", "cuda-nvrtc", "nvjitlink")
_FFMPEG = "install FFmpeg's shared libraries; in a matrix, that is `system_packages: [ffmpeg]`"
_BUILD_TOOLS = {
    r"no C\+\+ compiler": "install g++; in a matrix, that is `system_packages: [g++]`",
    "no ninja": "add 'ninja'",
}

LIBRARIES = (
    Library(
        "ONNX Runtime",
        ("onnxruntime-gpu",),
        "onnxruntime",
        opens=inference.onnxruntime_opens,
        optional=("*_tensorrt*",),
        load=inference.load_onnxruntime,
        run=inference.run_onnxruntime,
        operation="a convolution and a matrix product",
        tried_on_gpu=True,
        for_cuda={
            11: "onnxruntime-gpu==1.18.1",
            12: "onnxruntime-gpu>=1.19,<=1.26.0",
            13: "onnxruntime-gpu>=1.27,<=1.32.0",
        },
        cuda_libraries=("cuda-runtime", "cublas", "cufft", "curand", "cuda-nvrtc", "nvjitlink", "cudnn"),
    ),
    Library(
        "CTranslate2",
        ("ctranslate2",),
        "ctranslate2",
        cpu_builds=True,
        opens=inference.ctranslate2_opens,
        run=inference.run_ctranslate2,
        operation="a decoder of one layer",
        tried_on_gpu=True,
        for_cuda={11: "ctranslate2==3.24.0", 12: "ctranslate2>=4.6.3,<=4.9.4"},
        cuda_libraries=("cublas",),
    ),
    Library(
        "JAX",
        ("jax-cuda1?-plugin",),
        "jax",
        parts=("jax-cuda1?-pjrt",),
        load=arrays.load_jax,
        run=arrays.run_jax,
        operation="a jitted matrix product",
        tried_on_gpu=True,
        for_cuda={12: "jax[cuda12]", 13: "jax[cuda13]>=0.7.2"},
        cuda_libraries=(*_MATH, "cuda-cupti", "cudnn"),
        advice={
            "does not match jaxlib": "install jax, jaxlib and the plugin in one and the same version",
            "was built for cuDNN": "install an older JAX, or a torch whose cuDNN is at least the one that JAX needs",
        },
    ),
    Library(
        "TensorFlow",
        ("tensorflow", "tf-nightly"),
        "tensorflow",
        cpu_builds=True,
        opens=arrays.tensorflow_opens,
        run=arrays.run_tensorflow,
        operation="a matrix product and a ReLU",
        for_cuda={12: "tensorflow[and-cuda]>=2.18,<2.23"},
        cuda_libraries=(*_MATH, "cuda-cupti", "cuda-nvcc", "cudnn"),
    ),
    Library(
        "CuPy",
        ("cupy", "cupy-cuda*"),
        "cupy",
        optional=("cutensor*", "cusparselt*", "cudnn*", "nccl*", "nvtx*"),
        load=arrays.load_cupy,
        run=arrays.run_cupy,
        operation="a matrix product, a compiled kernel and an FFT",
        tried_on_gpu=True,
        for_cuda={11: "cupy-cuda11x", 12: "cupy-cuda12x", 13: "cupy-cuda13x"},
        cuda_libraries=_MATH,
    ),
    Library(
        "Numba",
        ("numba-cuda",),
        "numba.cuda",
        load=arrays.load_numba,
        run=arrays.run_numba,
        operation="a jitted kernel",
        tried_on_gpu=True,
        for_cuda={12: "numba-cuda[cu12] cuda-core<1", 13: "numba-cuda[cu13]"},
        advice={
            "row_stack|trapz|in1d": "install 'numpy<2.4', because this numba-cuda uses names that NumPy has removed",
            r"cuda[.-]core|cuda[.-]bindings": "install 'cuda-core<1', which accepts the cuda-bindings that torch pins",
        },
    ),
    Library(
        "Triton",
        ("triton", "pytorch-triton"),
        "triton",
        run=compilers.run_triton,
        operation="a jitted kernel",
        tried_on_gpu=True,
    ),
    Library(
        "torchvision",
        ("torchvision",),
        "torchvision",
        load=torch_extensions.load_torchvision,
        run=torch_extensions.run_torchvision,
        operation="non-maximum suppression",
        tried_on_gpu=True,
        for_torch=torch_extensions.torchvision_for,
    ),
    Library(
        "torchaudio",
        ("torchaudio",),
        "torchaudio",
        run=torch_extensions.run_torchaudio,
        operation="a recursive filter",
        tried_on_gpu=True,
        for_torch=torch_extensions.torchaudio_for,
    ),
    Library(
        "torchcodec",
        ("torchcodec",),
        "torchcodec",
        for_torch=torch_extensions.torchcodec_for,
        cuda_libraries=("npp",),
        advice={r"libav\w+\.so|FFmpeg": _FFMPEG},
    ),
    Library(
        "bitsandbytes",
        ("bitsandbytes",),
        "bitsandbytes",
        optional=("libbitsandbytes_*",),
        load=torch_extensions.load_bitsandbytes,
        run=torch_extensions.run_bitsandbytes,
        operation="a round trip through four bits",
        tried_on_gpu=True,
        for_cuda={12: "bitsandbytes==0.50.2", 13: "bitsandbytes==0.50.2"},
    ),
    Library(
        "xformers",
        ("xformers",),
        "xformers",
        run=torch_extensions.run_xformers,
        operation="attention in half precision",
        tried_on_gpu=True,
        for_torch=torch_extensions.xformers_for,
    ),
    Library(
        "FlashAttention",
        ("flash-attn",),
        "flash_attn",
        run=torch_extensions.run_flash_attn,
        operation="attention in half precision",
    ),
    Library(
        "vLLM",
        ("vllm",),
        "vllm",
        optional=("_flash*", "_vllm_fa*", "_deep*", "_C_extension*"),
        run=torch_extensions.run_vllm,
        operation="RMS normalisation",
        tried_on_gpu=True,
        for_cuda={12: "vllm==0.19.1", 13: "vllm>=0.20"},
    ),
    Library(
        "TensorRT",
        ("tensorrt-cu1?", "tensorrt"),
        "tensorrt",
        parts=("tensorrt", "tensorrt-*libs", "tensorrt-*bindings"),
        run=inference.run_tensorrt,
        operation="an engine of one layer",
        for_cuda={12: "tensorrt-cu12", 13: "tensorrt-cu13"},
    ),
    Library(
        "Transformer Engine",
        ("transformer-engine",),
        "transformer_engine",
        parts=("transformer-engine-*",),
        load=torch_extensions.load_transformer_engine,
        run=torch_extensions.run_transformer_engine,
        operation="a linear layer",
        for_cuda={12: "transformer-engine[core-cu12,pytorch]", 13: "transformer-engine[core-cu13,pytorch]>=2.9"},
    ),
    Library(
        "FlashInfer",
        ("flashinfer-python", "flashinfer"),
        "flashinfer",
        parts=("flashinfer-jit-cache", "flashinfer-cubin"),
        optional=("*",),  # A binary for each kernel and GPU, of which it loads those that it needs.
        load=compilers.load_flashinfer,
        advice=_BUILD_TOOLS,
    ),
    Library("DeepSpeed", ("deepspeed",), "deepspeed", load=compilers.load_deepspeed, advice=_BUILD_TOOLS),
)


def matches(distribution: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(distribution, glob) for glob in globs)


def library_for(distribution: str) -> Library | None:
    """Returns the entry that a distribution belongs to. `distribution` is normalised, as in onnxruntime-gpu."""
    return next((entry for entry in LIBRARIES if matches(distribution, (*entry.distributions, *entry.parts))), None)
