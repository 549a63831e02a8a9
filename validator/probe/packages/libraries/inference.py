"""Inference runtimes. Each gets a tiny model that is built on the spot."""

from __future__ import annotations

import contextlib
import ctypes
import io
import re
import tempfile
from ctypes import c_uint64
from typing import Any

from ...context import Failure
from ...cuda_api import Ctypes
from ..loading import LoadFailure, open_by_name, open_needed
from ..trial import Trial, whole_numbers

_CUDA_PROVIDER = "CUDAExecutionProvider"


def load_onnxruntime(trial: Trial) -> None:
    runtime = trial.module("onnxruntime")
    if _CUDA_PROVIDER not in runtime.get_available_providers():
        raise Failure("the onnxruntime that is imported has no CUDA provider", "package-fell-back-to-cpu")
    try:
        for provider in (binary for binary in trial.binaries if binary.name == "libonnxruntime_providers_cuda.so"):
            open_needed(provider)
        for library in trial.opens:
            open_by_name(library)
    except LoadFailure:
        if hasattr(runtime, "preload_dlls"):
            with contextlib.redirect_stdout(io.StringIO()):
                runtime.preload_dlls()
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
