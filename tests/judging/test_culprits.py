"""`explain` names the package at fault, and gives a fix that suits it.

`broken_packages.jsonl` holds what real wheels from PyPI printed, without a GPU, in the environment that each row names.
"""

import json
from pathlib import Path

import pytest

from validator.causes import CAUSES, fill
from validator.judging.causes import placeholders
from validator.judging.facts import Facts
from validator.judging.logs import explain

BROKEN = [json.loads(line) for line in Path(__file__).with_name("broken_packages.jsonl").read_text().splitlines()]
SITE = "/opt/venv/lib/python3.12/site-packages"
ABSENT = "cannot open shared object file: No such file or directory"
NO_CUBLAS_12 = "RuntimeError: Library libcublas.so.12 is not found or cannot be loaded"
TORCH_13 = "PyTorch version: 2.14.1+cu130"


def first(log, facts=None):
    return explain(log, facts or Facts())[0]


@pytest.mark.parametrize("row", BROKEN, ids=lambda row: row["environment"])
def test_a_really_broken_environment_gets_its_cause_and_its_fix(row):
    finding = first(row["log"])
    assert (finding.id, row["fix"] in finding.fix) == (row["cause"], True), finding.fix


def test_the_last_frame_is_the_culprit_and_not_the_packages_that_called_it():
    frames = f'File "{SITE}/vllm/__init__.py", line 3\nFile "{SITE}/{{}}/__init__.py", line 9\n'
    error = f"ImportError: libcudart.so.12: {ABSENT}"
    assert first(frames.format("torchaudio") + error).package == "torchaudio"
    assert "vllm" not in repr(first(frames.format("torch") + error))


def test_a_companion_is_pinned_to_the_torch_in_the_log():
    log = f"PyTorch version: 2.10.0+cu128\nOSError: {SITE}/torchaudio/lib/libtorchaudio.so: undefined symbol: _ZN2at4"
    assert "'torchaudio==2.10" in first(log).fix


@pytest.mark.parametrize("known", [TORCH_13, ""])
def test_ctranslate2_beside_cuda_13_needs_the_wheel_and_a_way_to_find_it(known):
    assert "add 'nvidia-cublas-cu12', and then import torch before ctranslate2" in first(f"{known}\n{NO_CUBLAS_12}").fix


def test_a_build_that_the_driver_cannot_run_is_never_advised():
    log = f"Failed to load library libonnxruntime_providers_cuda.so with error: libcublasLt.so.{{}}: {ABSENT}"
    assert "1.27" not in first(log.format(12), Facts(driver="550.54")).fix
    assert first(log.format(13), Facts(driver="550.54")).remedies[0].values == ("onnxruntime-gpu>=1.19,<=1.26.0",)


@pytest.mark.parametrize("known", [TORCH_13, ""])
@pytest.mark.parametrize(
    "error",
    [
        f"Could not load library libcudnn_ops_infer.so.8. Error: libcudnn_ops_infer.so.8: {ABSENT}",
        f"libonnxruntime_providers_cuda.so with error: libcudnn.so.8: {ABSENT}",
        f"libonnxruntime_providers_cuda.so with error: libcudnn.so.9: {ABSENT}\nRequire cuDNN 9.* and CUDA 12.*",
        f"libonnxruntime_providers_cuda.so with error: libcublasLt.so.12: {ABSENT}",
        "Cannot dlopen some GPU libraries. Please make sure the missing libraries mentioned above are installed",
    ],
)
def test_a_cudnn_wheel_that_would_overwrite_torchs_is_never_advised(known, error):
    fix = first(f"{known}\n{error}").fix
    assert "nvidia-cudnn" not in fix
    assert "so.8" not in error or "would overwrite torch's" in fix


def test_xformers_beside_a_cpu_torch_is_torchs_fault():
    log = "xFormers can't load C++/CUDA extensions. xFormers was built for:\nPyTorch 2.1.0+cu121 with CUDA 1201 "
    assert [finding.id for finding in explain(f"{log}(you have 2.1.0+cpu)", Facts())] == ["torch-cpu-only"]


def test_signs_of_a_driver_put_its_path_before_a_missing_gpu():
    error = f"ImportError: libcuda.so.1: {ABSENT}"
    assert first(error).id == "gpu-not-attached"
    assert first(f"| NVIDIA-SMI 550.54.15  Driver Version: 550.54.15 |\n{error}").id == "driver-not-on-library-path"


def test_the_wording_of_every_sign_can_be_filled_in_without_any_facts():
    worded = [sign for cause in CAUSES.values() for sign in cause.signs if sign.fix]
    assert all(fill(words, placeholders(Facts())) for sign in worded for words in (sign.summary, sign.fix))


NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.mark.parametrize(
    ("log", "package"),
    [
        (f"Fail: [ONNXRuntimeError] : 1 : FAIL : {NO_KERNEL}", "onnxruntime-gpu"),
        (f'File "{SITE}/faster_whisper/transcribe.py", line 3\nRuntimeError: {NO_KERNEL}', "ctranslate2"),
        (f"File {SITE}/transformers/a.py\n{NO_KERNEL}\nCUDA kernel errors might be asynchronously reported", None),
        (f"PyTorch version: 2.8.0+cu128\nGPU 0: Tesla P40 (UUID: 1)\nFile {SITE}/timm/a.py\n{NO_KERNEL}", "torch"),
        ("nvcc fatal : Unknown option '--threads'\nERROR: Failed building wheel for mamba-ssm", "mamba-ssm"),
        (f"File {SITE}/old_llm/a.py\nImportError: cannot import name 'cuda' from 'cuda'", "old-llm"),
    ],
)
def test_the_package_at_fault_is_named_as_data_and_in_the_fix(log, package):
    finding = first(log)
    assert finding.package == package
    assert (package or "") in finding.fix


@pytest.mark.parametrize(
    ("log", "facts", "command"),
    [
        (
            NO_CUBLAS_12,
            Facts(gpu="RTX 4090", capability="8.9", driver="550"),
            "ctranslate2 --gpu 'RTX 4090' --driver 550",
        ),
        (f"{TORCH_13}\n{SITE}/xformers/_C.so: undefined symbol: _ZN2at4", Facts(), "xformers torch==2.14.1"),
        ("CUDA error: no kernel image is available", Facts(capability="6.1"), "--from . --gpu 6.1"),
        (f"{SITE}/awq_ext.so: undefined symbol: _ZN2at4", Facts(), "--from ."),
        ("GPU0 is not compatible with the current PyTorch installation", Facts(), "torch"),
        ("CUDA out of memory.", Facts(driver="550"), None),
    ],
)
def test_a_fix_that_other_versions_can_bring_ends_with_the_solve_command(log, facts, command):
    assert first(log, facts).fix.partition("`validator solve ")[2] == (f"{command}`" if command else "")
