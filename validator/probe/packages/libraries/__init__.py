"""How the probe loads and runs the libraries in the table. One that has no steps here is only imported and loaded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

from ..trial import Trial
from . import arrays, compilers, inference, torch_extensions

Step = Callable[[Trial], None]


@dataclass(frozen=True)
class Steps:
    """What the probe does with a library once it has imported it."""

    load: Step | None = None
    """Runs after the import, and needs no GPU. It raises if the library's own loader is not content."""
    run: Step | None = None
    """One small operation on the GPU, with a checked result."""
    operation: str = ""
    """What `run` does, for reports."""
    tried_on_gpu: bool = False
    """`run` has been seen to pass on a real GPU. If not, an error that is not recognised may be ours."""


STEPS = {
    "ONNX Runtime": Steps(
        load=inference.load_onnxruntime,
        run=inference.run_onnxruntime,
        operation="a convolution and a matrix product",
        tried_on_gpu=True,
    ),
    "CTranslate2": Steps(run=inference.run_ctranslate2, operation="a decoder of one layer", tried_on_gpu=True),
    "JAX": Steps(load=arrays.load_jax, run=arrays.run_jax, operation="a jitted matrix product", tried_on_gpu=True),
    "TensorFlow": Steps(run=arrays.run_tensorflow, operation="a matrix product and a ReLU"),
    "CuPy": Steps(
        load=arrays.load_cupy,
        run=arrays.run_cupy,
        operation="a matrix product, a compiled kernel and an FFT",
        tried_on_gpu=True,
    ),
    "Numba": Steps(load=arrays.load_numba, run=arrays.run_numba, operation="a jitted kernel", tried_on_gpu=True),
    "Triton": Steps(run=compilers.run_triton, operation="a jitted kernel", tried_on_gpu=True),
    "torchvision": Steps(
        load=torch_extensions.load_torchvision,
        run=torch_extensions.run_torchvision,
        operation="non-maximum suppression",
        tried_on_gpu=True,
    ),
    "torchaudio": Steps(run=torch_extensions.run_torchaudio, operation="a recursive filter", tried_on_gpu=True),
    "bitsandbytes": Steps(
        load=torch_extensions.load_bitsandbytes,
        run=torch_extensions.run_bitsandbytes,
        operation="a round trip through four bits",
        tried_on_gpu=True,
    ),
    "xformers": Steps(run=torch_extensions.run_xformers, operation="attention in half precision", tried_on_gpu=True),
    "FlashAttention": Steps(run=torch_extensions.run_flash_attn, operation="attention in half precision"),
    "vLLM": Steps(run=torch_extensions.run_vllm, operation="RMS normalisation", tried_on_gpu=True),
    "TensorRT": Steps(run=inference.run_tensorrt, operation="an engine of one layer"),
    "Transformer Engine": Steps(
        load=torch_extensions.load_transformer_engine,
        run=torch_extensions.run_transformer_engine,
        operation="a linear layer",
    ),
    "FlashInfer": Steps(load=compilers.load_flashinfer),
    "DeepSpeed": Steps(load=compilers.load_deepspeed),
}
"""By the name of the library's entry in the table."""
