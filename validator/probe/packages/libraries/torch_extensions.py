"""Libraries that add compiled operators to torch."""

from __future__ import annotations

import ctypes
import importlib.util
from typing import Any, Callable

from ...context import Failure, numbers
from ..loading import LoadFailure
from ..trial import CannotRun, Trial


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
