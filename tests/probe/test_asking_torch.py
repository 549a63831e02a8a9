"""What the checks make of torch's answers. torch and the driver are replaced, since no test host has these faults."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from validator.probe import driver
from validator.probe.checks import CHECKS, attention, compare, kernel, layers, startup
from validator.probe.context import Context, Failure, Mismatch, Unsupported
from validator.probe.events import Device, Survey
from validator.probe.plan import Plan


@pytest.fixture
def torch(monkeypatch):
    module = MagicMock(__version__="2.11.0+cu130")
    module.cuda.get_device_capability.return_value = (9, 0)
    backends = SimpleNamespace(sdpa_kernel=nullcontext, SDPBackend=SimpleNamespace(CUDNN_ATTENTION=3))
    monkeypatch.setitem(sys.modules, "torch", module)
    monkeypatch.setitem(sys.modules, "torch.nn.attention", backends)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    return module


def context():
    return Context("check", Plan(gpu=True), {})


def compared(monkeypatch, error, **options):
    monkeypatch.setattr(compare, "_errors", lambda *_: {"output": error})
    compare.compare(ctx := context(), None, {}, terms=256, **options)
    return ctx.result


def test_forced_tf32_reaches_half_precision_convolutions(torch, monkeypatch):
    """An H100 gave these errors for conv-fp16 and autocast with the variable set, and 4e-4 for the first without."""
    for error in (6.1e-3, 7.3e-3):
        with pytest.raises(Mismatch):
            compared(monkeypatch, error, precision="float16")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    for error in (6.1e-3, 7.3e-3):
        assert compared(monkeypatch, error, precision="float16").cause == "tf32-tolerance"
    assert compared(monkeypatch, 2e-2, precision="bfloat16").cause is None
    with pytest.raises(Mismatch):
        compared(monkeypatch, 2e-2, precision="float16")


def test_float32_is_judged_as_tf32_where_a_variable_forces_it(torch, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    result = compared(monkeypatch, 3e-4)
    assert (result.cause, result.facts) == ("tf32-tolerance", {"tf32_forced_by": "NVIDIA_TF32_OVERRIDE=1"})
    assert compared(monkeypatch, 3e-4, precision="tf32").error == 3e-4
    assert compared(monkeypatch, 1e-7).cause is None
    for error, options in ((0.1, {}), (float("nan"), {}), (3e-4, {"may_use_tf32": False})):
        with pytest.raises(Mismatch):
            compared(monkeypatch, error, **options)


def test_the_variable_excuses_nothing_on_a_gpu_without_tf32(torch, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    torch.cuda.get_device_capability.return_value = (7, 5)
    with pytest.raises(Mismatch):
        compared(monkeypatch, 3e-4)


def test_tf32_is_not_passed_where_a_variable_keeps_it_off(torch, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    with pytest.raises(Unsupported, match="NVIDIA_TF32_OVERRIDE=0"):
        compared(monkeypatch, 1e-7, precision="tf32")


def test_torchs_own_variable_loosens_the_tolerance_only_where_tf32_stays_on(torch, monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    with pytest.raises(Mismatch):
        compared(monkeypatch, 3e-4)
    type(torch.backends.cuda.matmul).allow_tf32 = property(lambda _: True, lambda *_: None)  # As in torch 1.13
    assert compared(monkeypatch, 3e-4).facts == {"tf32_forced_by": "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1"}


def test_attention_that_torch_refuses_is_unsupported_and_is_not_run(torch):
    torch.backends.cuda.can_use_cudnn_attention.return_value = False
    with pytest.raises(Unsupported):
        attention.force_cudnn(context(), "q", "k", "v", "mask")
    torch.backends.cuda.SDPAParams.assert_called_once_with("q", "k", "v", "mask", 0.0, False, False)
    torch.nn.functional.scaled_dot_product_attention.assert_not_called()


@pytest.mark.parametrize(("choices", "prefers"), [([3, 3], True), ([1, 3], True), ([1, 2], False), (TypeError, None)])
def test_torch_is_asked_whether_it_picks_cudnn_attention(torch, choices, prefers):
    torch._fused_sdp_choice.side_effect = choices
    assert startup.prefers_cudnn(context()) is prefers


@pytest.mark.parametrize(("plain", "outcome"), [("Cudnn", Unsupported), ("Slow2d", Failure)])
def test_a_convolution_off_cudnn_fails_only_if_a_plain_one_is_off_it_too(torch, monkeypatch, plain, outcome):
    backends = iter(["Slow2d", plain])
    monkeypatch.setattr(layers, "convolution_backend", lambda *_: next(backends))
    monkeypatch.setattr(layers, "compare", lambda ctx, function, inputs, **_: function(*inputs.values()))
    with pytest.raises(outcome):
        CHECKS["conv-bf16"].body(context())


def test_nccl_is_unsupported_on_a_mig_slice(torch):
    torch.cuda.get_device_name.side_effect = ["NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA A100-SXM4-40GB"]
    assert [bool(CHECKS["nccl"].obstacle(context())) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("error", "launcher"), [(RuntimeError("Failed to dlopen libcuda.so"), "ctypes"), (None, "cuda-python")]
)
def test_bindings_that_cannot_open_the_driver_give_way_to_ctypes(monkeypatch, error, launcher):
    monkeypatch.setattr(kernel, "Bindings", lambda: SimpleNamespace(driver=MagicMock(side_effect=error)))
    monkeypatch.setattr(kernel.toolkit, "load_nvrtc", lambda path: MagicMock())
    ctx = Context("kernel-cubin", Plan(gpu=True, pythons={"kernel": "python"}), {"nvrtc_path": "libnvrtc.so.12"})
    kernel._compiler(ctx)
    assert ctx.facts["launcher"] == launcher


def test_a_jetsons_gpu_is_one_gpu_although_nvml_spells_its_uuid_otherwise(monkeypatch):
    seen_by_nvml = Device(0, driver._with_prefix("1234"), "Orin", "8.7", busy=True)
    monkeypatch.setattr(driver, "_ask_nvml", lambda: Survey((seen_by_nvml,), driver="540.4.0"))
    monkeypatch.setattr(driver, "ask_cuda", lambda: Survey((Device(0, "GPU-1234", "Orin", "8.7"),)))
    assert driver.survey().gpus == (seen_by_nvml,)
