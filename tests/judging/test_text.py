"""`error_messages.jsonl` holds what tools printed, each with its public source and with private paths shortened.

Its causes are model-labelled. `ambiguous` marks a text that does not tell its cause by itself, and `told` one
that needs the versions in it or beside it. `noted` marks one that healthy runs print too, and which gets only a note.
"""

import html
import json
import textwrap
import time
from pathlib import Path

import pytest

from validator.judging.facts import Facts
from validator.judging.logs import examine, explain, match

REPORTS = [json.loads(line) for line in Path(__file__).with_name("error_messages.jsonl").read_text().splitlines()]
CLEAR = [report for report in REPORTS if not report.get("ambiguous") and not {"told", "noted"} & report.keys()]
NOTED = [report for report in REPORTS if "noted" in report]
TOLD = [report for report in REPORTS if "told" in report]
AMBIGUOUS = [report for report in REPORTS if report.get("ambiguous")]
NOISE = "".join(f"epoch 1 step {step} loss 0.{step} device cuda:0\n" for step in range(20))


def prefixed(prefix):
    return lambda log: textwrap.indent(log, prefix)


DISGUISES = {
    "plain": lambda log: log,
    "noise": lambda log: f"{NOISE}{log}\n{NOISE}",
    "colour": lambda log: log.replace(" ", "\x1b[0m \x1b[1;31m"),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "one line": lambda log: " ".join(log.split()),
    "json": lambda log: json.dumps({"log": f"\x1b[31m{log}\n"}),
    "html": lambda log: html.escape(log).replace("\n", "<br/>"),
    "bold": lambda log: f"**{log.replace(': ', ':** **')}**",
    "escaped markdown": lambda log: log.replace("_", "\\_"),
    "windows console": lambda log: log.replace(" ", "\u2190[0m "),
    "syslog": lambda log: log.replace(" ", "#033[0m ").replace("\n", "#012"),
    "rich": lambda log: textwrap.fill(log, 50).replace("\n", "    train.py:84\n", 1),
    "cut at 60": lambda log: "\n".join(
        line[at : at + 60] for line in log.split("\n") for at in range(0, len(line), 60)
    ),
    **{
        f"wrapped behind {prefix}": lambda log, prefix=prefix: prefixed(prefix)(textwrap.fill(log, 50))
        for prefix in (
            "2026-03-01T10:00:00.1234567Z ",
            "#12 34.56 ",
            "[rank0]: ",
            "[1,7]<stderr>:",
            "> ",
            "trainer-1  | ",
            "(EngineCore_DP0 pid=316) ERROR 02-24 00:11:22 [core.py:936] ",
        )
    },
}

HEALTHY = [
    "",
    "| NVIDIA-SMI 580.65.06   Driver Version: 580.65.06   CUDA Version: 13.0 |\n| Volatile Uncorr. ECC |",
    "E cuda_dnn.cc:9342] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN",
    "dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open shared",
    "UserWarning: Plan failed with a cudnnException: CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: "
    "cudnnFinalize Descriptor Failed cudnn_status: CUDNN_STATUS_NOT_SUPPORTED",
    "ldconfig: /usr/lib/wsl/lib/libcuda.so.1 is not a symbolic link",
    "The NVIDIA driver's CUDA version is 12.4 which is older than the PTX compiler version (12.6.85).",
    "WARNING: CUDA Forward Compatibility mode ENABLED.\nUsing CUDA 12.8 driver version 570.124.06",
    "dlsym: cuInit - 0x7f928be999a0\ncalling cuInit\n2 devices",
    "Tip: if you see CUDA out of memory, lower the batch size",
    "+ grep -c 'no kernel image is available' train.log\n0",
    'if "CUDA out of memory" in str(error):',
    "tests/test_oom.py::test_retry[CUDA out of memory] PASSED",
    '"OOMKilled": false,',
    "Unable to find image 'ubuntu:24.04' locally\nStatus: Downloaded newer image for ubuntu:24.04",
    "WARNING: Retrying (Retry(total=4, connect=None)) after connection broken by 'ReadTimeoutError'\n"
    "Successfully installed torch-2.8.0",
    "loaded torchvision/transforms/v2/_misc.py\nwaiting for a client timed out, which is fine",
    "No module named 'torchvision', skipping the image tests",
    "NOTE: The SHMEM allocation limit is set to the default of 64MB.  This may be insufficient for PyTorch.",
    "CUDA_SETUP: WARNING! libcudart.so not found in any environmental path. Searching in backup paths...",
    "NCCL INFO NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object file",
    "Trying to initialize CUDA: 2 devices",
    "INFO: no CUDA device found, so the tests run on the CPU",
    "[warning] Failed to load safetensors using method MIO: CUDA error: operation not supported",
    "OSError: [Errno 95] Operation not supported: '/data/cuda/cache'",
    "CUDA error: operation not supported on global/shared address space",
    "cp: cannot stat '/usr/local/nvidia/README': No such file or directory",
    "No CUDA runtime is found, using CUDA_HOME='/usr/local/cuda'",
    "The detected CUDA version (12.4) has a minor version mismatch with the version that was used to compile PyTorch",
    "Installed CUDA version 12.4 does not match the version torch was compiled with 12.1 but since the APIs are "
    "compatible, accepting this combination",
    "bash: nvcc: command not found",
    "TF-TRT Warning: Could not find TensorRT",
    "Can't find libdevice directory ${CUDA_DIR}/nvvm/libdevice. This may result in compilation or runtime failures",
    "Unable to initialize backend 'rocm': module 'jaxlib.xla_extension' has no attribute 'GpuAllocatorConfig'",
    "Failed to load GPU Faiss: name 'GpuIndexIVFFlat' is not defined. Will not load constructor refs for GPU indexes.",
    "Skipping import of cpp extensions due to incompatible torch version 2.9.0+cu128 for torchao version 0.14.1",
    "Applied providers: ['CUDAExecutionProvider', 'CPUExecutionProvider']",
    "Some nodes were not assigned to the preferred execution providers which may or may not have an negative impact",
    "WARNING: BNB_CUDA_VERSION=124 environment variable detected; loading libbitsandbytes_cuda124.so.",
    "Failed to load FFmpeg6 extension.\nOSError: libavutil.so.58: cannot open shared object file\nLoading FFmpeg5",
    "Your device 'Tesla T4' (with compute capability 7.5) doesn't support torch.bfloat16. Falling "
    "back to torch.float16",
    "Cannot use FA version 2 is not supported due to FA2 is only supported on devices with compute capability >= 8",
    "WARNING: CUDA Minor Version Compatibility mode ENABLED.\nCUDA Forward Compatibility is preferred over Minor "
    "Version Compatibility for use with this container but was unavailable:\n"
    "[[Forward compatibility was attempted on non supported HW "
    "(CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) cuInit()=804]]",
    "RuntimeError: CUDA error: an illegal memory access was encountered",
    "AttributeError: module 'torch' has no attribute 'tensr'",
    "Please NOTE: device: 0, GPU Compute Capability: 8.6, Driver API Version: 12.9, Runtime API Version: 12.6",
    "ImportError: libtorch_python.so: undefined symbol: _ZN5torch4cuda4nccl13get_max_countEv",
]


def name(report):
    return f"{report['cause']} {report['source'].removeprefix('https://github.com/')}"


@pytest.mark.parametrize("report", CLEAR, ids=name)
def test_a_report_gets_its_cause_first_however_it_is_pasted(report):
    firsts = {form: match(disguise(report["log"]), Facts())[:1] for form, disguise in DISGUISES.items()}
    assert firsts == {form: [report["cause"]] for form in DISGUISES}


@pytest.mark.parametrize("report", AMBIGUOUS, ids=name)
def test_an_ambiguous_report_lists_its_cause(report):
    assert report["cause"] in match(report["log"], Facts())


@pytest.mark.parametrize("report", TOLD, ids=name)
def test_versions_find_the_cause_of_a_report(report):
    assert match(report["log"], Facts(**report["told"]))[0] == report["cause"]


@pytest.mark.parametrize("report", NOTED, ids=name)
def test_a_report_that_healthy_runs_print_too_gets_a_note_however_it_is_pasted(report):
    for disguise in DISGUISES.values():
        judged = examine(disguise(report["log"]), Facts())
        assert (judged.findings, [report["noted"] in note for note in judged.notes]) == ([], [True])


@pytest.mark.parametrize("log", HEALTHY)
def test_a_healthy_log_has_no_cause(log):
    assert match(log, Facts()) == []
    assert explain(prefixed("2026-03-01T10:00:00Z ")(f"{NOISE}{log}\n{NOISE}"), Facts()) == []


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("cuModuleLoadData: CUDA_ERROR_UNSUPPORTED_PTX_VERSION (222)", "ptx-unsupported-toolchain"),
        ("cuModuleLoadData: CUDA_ERROR_NO_BINARY_FOR_GPU (209)", "arch-not-in-wheel"),
        ("cuModuleLoadData: CUDA_ERROR_JIT_COMPILER_NOT_FOUND (221)", "ptx-jit-unavailable"),
        ("cuModuleLoadData: CUDA_ERROR_JIT_COMPILATION_DISABLED (223)", "ptx-jit-unavailable"),
        ("cuInit: CUDA_ERROR_STUB_LIBRARY (34)", "stub-libcuda-loaded"),
        ("cuInit: CUDA_ERROR_NO_DEVICE (100)", "no-gpu"),
        ("cuInit: CUDA_ERROR_NOT_FOUND (500)", "wsl-toolkit-too-old"),
        ("cuInit: CUDA_ERROR_SYSTEM_NOT_READY (802)", "fabric-manager-not-running"),
        ("cuInit: CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE (804)", "forward-compat-unsupported-gpu"),
        ("cuInit: CUDA_ERROR_UNKNOWN (999)", "driver-wedged"),
        ("cuDevicePrimaryCtxRetain: CUDA_ERROR_DEVICE_UNAVAILABLE (46)", "gpu-busy-exclusive"),
        ("cuCtxSynchronize: CUDA_ERROR_ECC_UNCORRECTABLE (214)", "gpu-hardware-fault"),
        ("cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY (2)", "gpu-out-of-memory"),
        ("RuntimeError: Failed to dlopen libcuda.so.1", "gpu-not-attached"),
        ("ValueError: libcublas.so.*[0-9] not found in the system path ['/opt/venv']", "cuda-library-not-found"),
        ("cuDNN version 91100 is not compatible with devices with SM < 7.5.", "cudnn-arch-dropped"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", "driver-not-loaded"),
        ('exec: "python3": executable file not found in $PATH: unknown', "python-missing"),
        ('Get "https://registry.example/v2/": dial tcp: lookup registry.example: no such host', "registry-unreachable"),
        ('Head "https://registry.example/v2/a/b/manifests/1": unauthorized: denied', "registry-auth-failed"),
        (
            "Because a==1 depends on b==1 and you require b==2, your requirements are unsatisfiable",
            "dependency-conflict",
        ),
        ("libctranslate2.so.4: cannot enable executable stack as shared object requires", "glibc-too-new"),
        ("RuntimeError: Ninja is required to load C++ extensions", "nvcc-missing"),
        ("ModuleNotFoundError: No module named 'torch.distributed.device_mesh'", "package-needs-other-torch"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "host-out-of-memory"),
        ("Not compiled with GPU support (nms at /src/ops/nms.h:22)", "package-lacks-cuda-build"),
        ("Please compile with gpu to EnableGpu()", "package-lacks-cuda-build"),
        ("FATAL: this function is for sm80, but was built for sm600", "arch-not-in-wheel"),
        ("XlaRuntimeError: INTERNAL: Could not find the corresponding function", "nvrtc-arch-unsupported"),
        ("allocator: cudaMallocAsync\nRuntimeError: CUDA error: operation not supported", "gpu-lacks-feature"),
        ("Hash mismatch for `torch==2.8.0`", "download-corrupt"),
        ("Memory cgroup out of memory: Killed process 4242 (python)", "host-out-of-memory"),
    ],
)
def test_text_that_needs_no_guess(log, cause):
    assert match(log, Facts(), guesses=False) == [cause]


@pytest.mark.parametrize(
    ("root", "consequence", "cause"),
    [
        (
            "Failed to initialize NVML: Driver/library version mismatch",
            "No CUDA GPUs are available",
            "nvml-version-mismatch",
        ),
        ("Reason: Could not open libnvrtc", "cuDNN Frontend error: No valid engine configs", "cudnn-needs-nvrtc"),
        ("write /var/lib/x: no space left on device", "did not complete successfully: exit code: 1", "disk-full"),
        (
            "CUDA error: out of memory",
            "CUBLAS_STATUS_NOT_INITIALIZED\nSegmentation fault (core dumped)",
            "gpu-out-of-memory",
        ),
        (
            "Retrying (Retry(total=0, connect=None)) after connection broken by 'NewConnectionError'",
            "ERROR: No matching distribution found for torch",
            "index-unreachable",
        ),
        (
            "Error: libcuda.so: cannot open shared object file",
            "Could not load library libcudnn_cnn_infer.so.8.",
            "libcuda-dev-link-missing",
        ),
    ],
)
def test_a_consequence_gives_way_to_its_root_in_either_order(root, consequence, cause):
    assert match(f"{root}\n{consequence}", Facts()) == [cause]
    assert match(f"{consequence}\n{root}", Facts()) == [cause]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("OSError: libwhisper.so: undefined symbol: ggml_backend_cuda_init", "package-lacks-cuda-build"),
        ("RuntimeError: no NVIDIA GPU was detected", "torch-cpu-only"),
        ("E cuda_blas.cc:226] failed to create cublas handle", "gpu-out-of-memory"),
        ("RuntimeError: CUDA driver error: operation not supported", "gpu-lacks-feature"),
        ("cuCtxSynchronize: CUDA_ERROR_LAUNCH_TIMEOUT", "gpu-watchdog"),
        ("RuntimeError: CUDA error: invalid device function", "nvcc-differs-from-torch"),
    ],
)
def test_text_that_only_allows_a_cause(log, cause):
    assert cause in match(log, Facts())
    assert cause not in match(log, Facts(), guesses=False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("my card is an rtx3090", "torch-cpu-only"),
        ("GPU: GTX 1660", "torch-cpu-only"),
        ("on a 3060 Ti", "torch-cpu-only"),
        ("tuned for the RTX 4000 series", "no-gpu"),
        ("reading /configs/rtx3090.yaml", "no-gpu"),
    ],
)
def test_a_gpu_is_read_as_people_write_it(words, cause):
    assert match(f"{words}\nRuntimeError: Torch is not able to use GPU", Facts())[0] == cause


TAKEN_BACK = (
    "W dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'; dlerror: libcudart.so.11.0: cannot open "
    "shared object file\nI cudart_stub.cc:29] Ignore above cudart dlerror if you do not have a GPU set up."
)


def test_a_warning_that_tensorflow_takes_back_is_only_a_note():
    judged = examine(f"{TAKEN_BACK}\nKeyError: 'label'", Facts())
    assert (judged.findings, ["TensorFlow" in note for note in judged.notes]) == ([], [True])


def test_a_warning_that_tensorflow_takes_back_does_not_hide_a_missing_library():
    [finding] = explain(f"{TAKEN_BACK}\nImportError: libcublas.so.12: cannot open shared object file", Facts())
    assert finding.summary == "the program was built for CUDA 12, and the loader cannot find libcublas.so.12"


def test_a_fix_that_is_the_same_for_either_cuda_is_given_once():
    [finding] = explain("ImportError: libcudart.so.12: cannot open shared object file", Facts())
    assert finding.fix.count("nvidia-cuda-runtime-cu12") == 1


def test_a_name_that_torch_lacks_is_a_matter_of_versions_only_in_an_installed_package():
    torchs = "File \"/site-packages/torch/__init__.py\", line 9\nAttributeError: module 'torch' has no attribute 'a'"
    assert match(f'File "/site-packages/peft/a.py", line 1\n{torchs}', Facts()) == ["package-needs-other-torch"]
    assert match(f'File "/app/a.py", line 1\n{torchs}', Facts()) == []


def test_a_fatal_error_comes_before_an_earlier_warning():
    log = "UserWarning: Failed to initialize NumPy: _ARRAY_API not found\nRuntimeError: CUDA out of memory."
    assert match(log, Facts()) == ["gpu-out-of-memory", "numpy-abi-mismatch"]


@pytest.mark.parametrize(
    "warning",
    [
        "UserWarning: Failed to initialize NumPy: _ARRAY_API not found",
        "Could not load dynamic library 'libcudart.so.11.0'; dlerror: libcudart.so.11.0: cannot open shared object",
        "UserWarning: Applied workaround for CuDNN issue, install nvrtc.so",
    ],
)
def test_an_error_with_one_usual_cause_comes_before_an_earlier_warning(warning):
    assert match(f"{warning}\nRuntimeError: Found no NVIDIA driver on your system.", Facts())[0] == "gpu-not-attached"


def test_a_link_stands_for_its_text():
    log = "Error: stat [nvidia.com/gpu=all](http://nvidia.com/gpu=all): no such file or directory"
    assert match(log, Facts()) == ["cdi-device-unresolvable"]


def test_an_engine_that_finds_no_driver_has_both_causes():
    log = "nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown"
    assert match(log, Facts()) == ["daemon-cannot-see-driver", "driver-not-loaded"]


def test_source_shown_in_a_traceback_is_not_an_error():
    log = """\
    208 if not hasattr(torch._C, '_cuda_getDeviceCount'):
    209     raise AssertionError("Torch not compiled with CUDA enabled")
--> 216 torch._C._cuda_init()
RuntimeError: No CUDA GPUs are available"""
    assert match(log, Facts()) == ["no-gpu", "gpu-not-attached", "gpu-access-revoked"]


INSUFFICIENT = "cudaErrorInsufficientDriver"
MISMATCH = "cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH (803)"
TOO_OLD_FOR_FLASHINFER = "RuntimeError: FlashInfer requires GPUs with sm75 or higher"
NO_ENGINE = "RuntimeError: GET was unable to find an engine to execute this computation"


@pytest.mark.parametrize(
    ("log", "facts", "cause"),
    [
        (INSUFFICIENT, Facts(driver="570.26", torch_cuda="13.0"), "driver-too-old"),
        (INSUFFICIENT, Facts(driver="570.26", cuda="12.9", cuda_python="13.0.3"), "cuda-python-newer-than-driver"),
        (INSUFFICIENT, Facts(driver="580.65.06", torch_cuda="12.8"), "gpu-not-attached"),
        (INSUFFICIENT, Facts(driver="580.65.06"), "gpu-not-attached"),
        ("Torch is not able to use GPU", Facts(driver="550.54", torch_cuda="13.0"), "driver-too-old"),
        (NO_ENGINE, Facts(capability="12.0", torch_cuda="12.4", torch_archs=("sm_90",)), "arch-not-in-wheel"),
        (TOO_OLD_FOR_FLASHINFER, Facts(capability="7.0"), "gpu-unsupported-by-library"),
        (TOO_OLD_FOR_FLASHINFER, Facts(capability="12.0"), "nvrtc-arch-unsupported"),
        ("PyTorch: 2.7.0+cpu\nTorch is not able to use GPU", Facts(), "torch-cpu-only"),
        ("CUDA error 36", Facts(driver="525.60", cuda="12.8"), "driver-too-old"),
        ("CUDA error 36", Facts(driver="580.65", cuda="12.8"), "driver-too-new-for-package"),
        (MISMATCH, Facts(libcuda="/usr/local/cuda/compat/libcuda.so.1"), "compat-libcuda-shadows-driver"),
        (MISMATCH, Facts(libcuda="/usr/lib/libcuda.so.1"), "nvml-version-mismatch"),
        (NO_ENGINE, Facts(capability="6.1", cudnn="9.11.0"), "cudnn-arch-dropped"),
    ],
)
def test_facts_decide_between_causes(log, facts, cause):
    assert match(log, facts)[0] == cause


@pytest.mark.parametrize(
    ("log", "facts", "cause"),
    [
        (INSUFFICIENT, Facts(driver="580.65.06"), "driver-too-old"),
        (NO_ENGINE, Facts(capability="8.6"), "cudnn-arch-dropped"),
        (NO_ENGINE, Facts(capability="6.1", torch_cuda="11.8"), "cudnn-arch-dropped"),
        ("Torch is not able to use GPU", Facts(torch_cuda="12.8"), "torch-cpu-only"),
    ],
)
def test_a_cause_that_the_versions_rule_out_is_not_listed(log, facts, cause):
    assert cause not in match(log, facts)


def test_what_follows_a_kernels_assertion_is_no_cause():
    error = "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"
    assertion = "indexSelectLargeIndex: block: [44,0,0], thread: [96,0,0] Assertion `srcIndex < size` failed."
    judged = examine(f"{assertion}\n{error}", Facts(driver="535.104", cuda="12.4"))
    assert (judged.findings, ["assertion" in note for note in judged.notes]) == ([], [True])


def test_a_generic_error_names_the_command_that_can_tell():
    judged = examine("CUDA error: unspecified launch failure", Facts(driver="580.65", cuda="12.8", capability="9.0"))
    assert (judged.findings, ["validator check" in note for note in judged.notes]) == ([], [True])


@pytest.mark.parametrize(("size", "cause"), [("2.00 GiB", "gpu-out-of-memory"), ("131071.75 GiB", "arch-not-in-wheel")])
def test_an_allocation_that_no_gpu_could_make_is_not_a_lack_of_memory(size, cause):
    assert match(f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {size}.", Facts()) == [cause]


def test_a_missing_driver_during_a_build_is_the_builds_fault():
    error = "RuntimeError: Found no NVIDIA driver on your system."
    assert match(f"{error}\nerror: subprocess-exited-with-error", Facts())[0] == "no-driver-at-build-time"


def test_this_host_stands_in_only_for_a_log_that_names_no_other():
    host = Facts(driver="580.65.06", driver_cuda="13.0")
    assert examine(INSUFFICIENT, Facts(), host).findings[0].id == "gpu-not-attached"
    assert examine(f"Driver Version: 470.57\n{INSUFFICIENT}", Facts(), host).findings[0].id == "driver-too-old"


def test_a_guess_says_so_and_can_be_left_out():
    log = "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"
    assert explain(log, Facts())[0].summary.startswith("possibly: ")
    assert match(log, Facts(), guesses=False) == []


@pytest.mark.parametrize(
    ("gpu", "supported", "cause"),
    [
        ("6.1", "(7.0) - (12.0)", "arch-not-in-wheel"),
        ("12.0", "(5.0) - (9.0)", "arch-not-in-wheel"),
        ("12.1", "(8.0) - (12.0)", "benign-arch-warning"),
    ],
)
def test_the_range_warning_is_harmless_only_within_the_newest_major(gpu, supported, cause):
    log = (
        f"Found GPU0 X which is of cuda capability {gpu}.\n"
        f"Minimum and Maximum cuda capability supported by this version of PyTorch is\n{supported}"
    )
    assert match(log, Facts()) == [cause]
    assert match(f"{log}\nCUDA error: no kernel image is available", Facts()) == ["arch-not-in-wheel"]


def test_a_warning_about_another_gpu_is_not_judged_by_this_hosts():
    log = (
        "NVIDIA GeForce RTX 5090 with CUDA capability sm_120 is not compatible with the current PyTorch installation.\n"
        "The current PyTorch install supports CUDA capabilities sm_80 sm_86 sm_90."
    )
    [finding] = explain(log, Facts(gpu="H200", capability="9.0"))
    assert finding.summary == "torch has no kernels for NVIDIA GeForce RTX 5090 (sm_120), only for sm_80 sm_86 sm_90"


PTX = "Cuda compilation tools, release 13.5, V13.5.10\nthe provided PTX was compiled with an unsupported toolchain."


@pytest.mark.parametrize(
    ("banner", "start"),
    [
        (
            "| NVIDIA-SMI 535.104.05  Driver Version: 535.104.05  CUDA Version: 12.2 |",
            "driver 535 compiles PTX up to CUDA 12.2",
        ),
        (
            "| NVIDIA-SMI 610.43.02  KMD Version: 610.43.02  CUDA UMD Version: 13.3 |",
            "driver 610 compiles PTX up to CUDA 13.3",
        ),
        ("Nvidia driver version: 550.54.15", "driver 550 compiles PTX up to CUDA 12.4"),
        (
            "Linux-5.15-microsoft-standard-WSL2\nNvidia driver version: 551.86",
            "Windows driver 551 compiles PTX up to CUDA 12.4",
        ),
    ],
)
def test_the_driver_is_read_from_the_log_unless_the_caller_knows_it(banner, start):
    assert explain(f"{banner}\n{PTX}", Facts())[0].fix.startswith(start)
    assert "driver 570 compiles PTX up to CUDA 12.8" in explain(f"{banner}\n{PTX}", Facts(driver="570.26"))[0].fix


@pytest.mark.parametrize(
    ("log", "numbers"),
    [
        ("PyTorch was compiled  against (9, 10, 2) but found runtime version (9, 1, 0).", ["9.1.0", "9.10.2"]),
        ("cuDNN version mismatch: PyTorch was compiled against 7102 but linked against 7604", ["7.6.4", "7.1.2"]),
        (
            "PyTorch version: 2.8.0+cu128\nThe NVIDIA driver on your system is too old (found version 11040)",
            ["11.4", "12.8"],
        ),
    ],
)
def test_versions_are_read_from_the_message(log, numbers):
    summary = explain(log, Facts())[0].summary
    assert all(number in summary for number in numbers), summary


@pytest.mark.parametrize("unit", [NOISE, "a", " ", "\\", "[", "1.", "/v2/", "cuda error: ", "failed to fetch http:"])
def test_time_grows_in_line_with_size(unit):
    def seconds(size):
        start = time.process_time()
        assert match(f"{unit * (size // len(unit))}\nCUDA out of memory.", Facts()) == ["gpu-out-of-memory"]
        return time.process_time() - start

    assert seconds(200_000) < 30 * seconds(20_000) + 0.1
