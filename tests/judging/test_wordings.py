"""Each library words a fault in its own way. These logs are made up, around the words that tell the cause."""

import time

import pytest

from validator.judging.facts import Facts
from validator.judging.logs import match

TOLD = {
    "arch-not-in-wheel": [
        "what(): This program was not compiled for SM 61\n: cudaErrorInvalidDevice: invalid device ordinal",
        "NotImplementedError: No compiled scaled_gemm for CUDA device capability: 121",
        "Runtime compute cap 120 is not compatible with compile time compute cap 86",
        f"CUDA runtime error in cub::Sort({'buffer, ' * 30}stream): invalid device function (sort.cu:9)",
        "this arch isn't supported!\nblock: [1,0,0], thread: [7,0,0] Assertion `0` failed.",
    ],
    "container-toolkit-missing": [
        f"Failed to initialize NVML: {reason}\nIf this is a GPU node, did you set the docker default runtime?"
        for reason in ("could not load NVML library", "ERROR_LIBRARY_NOT_FOUND")
    ],
    "cuda-library-not-found": [
        'Unable to dynamically load the "curand" shared library',
        "serve: error while loading shared libraries: libnvinfer.so.10: cannot open shared object file",
    ],
    "dependency-conflict": ["Could not solve for environment specs"],
    "extension-built-for-other-torch": [
        "DLL load failed while importing sampler_ext: The specified procedure could not be found."
    ],
    "gpu-lacks-feature": ["('This scheme is not supported for ', 'the current GPU. Min capability: 89. ')"],
    "gpu-out-of-memory": ["FatalError: Allocate too much memory for the GPU memory pool, assigned 6000 MB"],
    "host-compiler-unsupported": [
        "nvcc fatal   : The version ('21.0') of the host compiler ('clang') is not supported"
    ],
    "library-not-found": [r'OSError: [WinError 126] loading "C:\My Apps\site-packages\torch\lib\fbgemm.dll"'],
    "nvcc-missing": [
        "a.cpp(3): fatal error C1083: Cannot open include file: 'cublas_v2.h'",
        "a.cc:3:10: fatal error: 'cufft.h' file not found",
        "make[2]: nvcc: No such file or directory",
        "CMake Error at a.cmake:9 (message):\n  Could NOT find CUDAToolkit (missing: CUDA_CUDART)",
    ],
    "nvcc-too-new": ["/usr/local/cuda-13.1/bin/nvcc -c a.cu\nfatal error: cuda/std/tuple: No such file or directory"],
    "nvcc-too-old": ["/usr/bin/nvcc -c a.cu\nfatal error: cuda/std/tuple: No such file or directory"],
    "package-lacks-cuda-build": ["cv2.error: (-216:No CUDA support)", "RuntimeError: Unknown backend gpu"],
    "package-needs-other-torch": ["AttributeError: 'KernelMetadata' object has no attribute 'cluster_dims'"],
}
GUESSED = {
    "cudnn-version-incompatible": ["RuntimeError: this layer requires cuDNN >= 9.3"],
    "driver-not-loaded": ["modprobe: ERROR: could not insert 'nvidia_current': Key was rejected by service"],
    "driver-too-old": [
        "The CUDA driver version (11.4) is lower than this build needs",
        "[hevc_nvenc @ 0x1] The minimum required Nvidia driver for nvenc is 570.0 or newer",
    ],
    "driver-wedged": ["RuntimeError: CUDA failed with error unknown error", "nvml vram init failure: 999"],
    "gpu-access-revoked": ["Failed to initialize NVML: GPU access blocked by the operating system"],
    "gpu-hardware-fault": ["NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x1:0x2:3)"],
    "gpu-hook-failed": ["nvidia-container-cli: container error: no cgroup was found"],
    "gpu-lacks-feature": ["ValueError: TF32 requires an Ampere GPU", "Error: your GPU does not support bfloat16"],
    "gpu-out-of-memory": [
        "GPUassert: out of memory a.cu 12",
        "RuntimeError: Insufficient VRAM for these weights",
        "ValueError: 9 GiB are needed, which is larger than the available KV cache memory",
    ],
    "gpu-unsupported-by-library": [
        "AssertionError: the fused kernel needs sm_90 or later",
        "ImportError: a GPU of CUDA capability 6.1 is not supported",
        "[av1_nvenc @ 0x1] No capable devices found",
    ],
    "host-compiler-unsupported": ['/usr/include/c++/15/utility(88): error: identifier "__x" is undefined'],
    "host-out-of-memory": ["traceback : Signal 9 (SIGKILL) received by PID 77"],
    "no-gpu": [
        "RuntimeError: No GPU found for training",
        "TrainerError: GPU device not found",
        "    assert torch.cuda.is_available()\nAssertionError",
    ],
    "nvcc-missing": ["OSError: unable to locate the CUDA toolkit"],
    "nvcc-too-old": ["RuntimeError: this package requires CUDA 12.4 or newer"],
    "package-fell-back-to-cpu": ["WARNING: Device is changed from GPU to CPU"],
    "package-lacks-cuda-build": [
        "ValueError: the solver was built without CUDA",
        "ModuleNotFoundError: No module named 'points.group_cuda'",
    ],
    "package-needs-other-torch": [
        "a.cu:1:10: fatal error: ATen/cuda/Atomic.cuh: No such file or directory",
        "TypeError: load() got an unexpected keyword argument 'weights_only'",
    ],
    "packages-out-of-step": ["ImportError: cannot import name 'Params' from 'cumm.gemm'"],
    "pod-unschedulable": ["0/4 nodes are available: 4 Insufficient nvidia.com/gpu."],
    "system-call-refused": ["cuInit: CUDA_ERROR_OPERATING_SYSTEM"],
    "tensorrt-engine-mismatch": ["Failed to deserialize the TensorRT engine"],
    "wrong-gpu": ["You requested gpu: [0, 1]\nBut your machine only has: [0]"],
    "wrong-library-loaded": ["ImportError: ops.so: undefined symbol: cusparseSpMM"],
}
OF_NO_CAUSE = [
    "WARNING: the fused kernel requires Ampere, so the plain one is used",
    "KeyError: 'image'\nWARNING: the fused kernel requires Ampere",
    "ERROR: no GPU found, falling back to the CPU",
    "epoch 3, test error: 0.25\nno GPU is available for the plots",
    "FP8 is only supported on GPUs with compute capability >= 8.9. The weights will be converted",
    "ERROR:attention:Cannot use FA version 2, as FA2 is only supported on devices with compute capability >= 8",
    "ValueError: this task requires a seed for Hopper-v4",
    "ValueError: this model requires tensor parallelism 64",
    "RuntimeError: the hook requires a stream while capturing or replaying",
    "-- Could NOT find CUDA (missing: CUDA_NVCC_EXECUTABLE)\n-- Configuring done",
    "error: command 'gcc' failed: No such file or directory",
    "RuntimeWarning: numpy.ufunc size changed, may indicate binary incompatibility. Expected 192",
    "IPluginCreator not found in Plugin Registry\nFailed to deserialize the cuda engine",
    "your GPU has capability (8, 6) (too old)\n`cutlassF` is not supported because: attn_bias.stride(-2) % 8 != 0",
    "assert torch.cuda.is_available()\nmodel = build(size)\nassert size > 0\nAssertionError",
    "TypeError: fit() got an unexpected keyword argument 'epochs'",
]


def cases(logs_by_cause):
    return [(log, cause) for cause, logs in logs_by_cause.items() for log in logs]


@pytest.mark.parametrize(("log", "cause"), cases(TOLD))
def test_a_librarys_own_words_tell_the_cause(log, cause):
    assert match(log, Facts(), guesses=False) == [cause]


@pytest.mark.parametrize(("log", "cause"), cases(GUESSED))
def test_a_family_of_wordings_gives_a_guess_on_which_no_verdict_rests(log, cause):
    assert match(log, Facts())[0] == cause
    assert match(log, Facts(), guesses=False) == []


@pytest.mark.parametrize("log", OF_NO_CAUSE)
def test_the_same_words_in_a_warning_or_another_sense_have_no_cause(log):
    assert match(log, Facts()) == []


def test_old_torchs_words_for_a_failed_product_are_read_by_the_versions():
    log = "RuntimeError: cublas runtime error : the GPU program failed to execute"
    assert match(log, Facts()) == []
    assert match(f"RTX 3090, torch 1.5.0+cu101\n{log}", Facts())[0] == "arch-not-in-wheel"


def test_a_missing_gpu_is_put_down_to_torch_only_where_torch_is_in_the_log():
    log = "on an RTX 3090\nRuntimeError: GPU device not found"
    assert "torch-cpu-only" not in match(log, Facts())
    assert match(f'File "/site-packages/torch/a.py", line 1\n{log}', Facts())[0] == "torch-cpu-only"


@pytest.mark.parametrize("unit", ["error: ", "error: fp8 requires ", "error: no gpu gpu ", "/include/bits/"])
def test_time_grows_in_line_with_the_errors_that_nearly_match(unit):
    def seconds(size):
        start = time.process_time()
        match(f"sm_90 ampere found detected (1): error:{'.' * 300}{unit * (size // len(unit))}", Facts())
        return time.process_time() - start

    assert seconds(200_000) < 30 * seconds(20_000) + 0.1
