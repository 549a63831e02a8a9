"""The preflight on a simulated driver, and the causes that it gives for errors that real GPUs have shown."""

import os
import pickle
import re
import signal
import subprocess
import sys
import time
import zipfile

import pytest
import yaml

from tests.support import drivers, fakes
from tests.support.sites import ROOT
from validator import api
from validator.backends import machine as machines
from validator.causes import CAUSES
from validator.commands.preflight import export
from validator.probe import preflight, toolkit
from validator.probe.checks import CHECKS
from validator.probe.events import Device, Result

# This adds the probe's one kernel to the driver. FAULT says what goes wrong, and it does so on the second GPU only.
KERNEL = r"""
#include <unistd.h>
static int has(const char *fault) { return chosen() == 1 && getenv("FAULT") && !strcmp(getenv("FAULT"), fault); }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_ECC_UNCORRECTABLE"; return 0; }
int cuDevicePrimaryCtxRetain(void **context) { *context = malloc(1); return 0; }
int cuCtxSetCurrent(void) { return 0; }
int cuCtxSynchronize(void) { if (has("crash")) abort(); if (has("hang")) sleep(600); return has("ecc") ? 214 : 0; }
int cuModuleLoadData(void **module) { *module = malloc(1); return 0; }
int cuModuleGetFunction(void **function) { *function = malloc(1); return 0; }
int cuMemAlloc_v2(void **pointer, size_t size) { *pointer = malloc(size); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuLaunchKernel(void *f, long a, long b, long c, long d, long e, long g, long shared, void *stream, void **values) {
    float *x = *(float **)values[1], *y = *(float **)values[2];
    for (int i = 0; i < *(int *)values[3]; i++) y[i] = *(float *)values[0] * x[i] + i + has("wrong");
    return 0;
}
"""
NVRTC = """
int nvrtcVersion(int *major, int *minor) { *major = 13; *minor = 0; return 0; }
int nvrtcCreateProgram(void) { return 0; }
int nvrtcCompileProgram(void) { return 0; }
int nvrtcGetCUBINSize(void *program, unsigned long *size) { *size = 1; return 0; }
int nvrtcGetCUBIN(void) { return 0; }
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A folder with the exported file, a driver with two GPUs, an NVRTC, and a Python that has no packages."""
    folder = tmp_path_factory.mktemp("preflight")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drivers, "_SOURCE", drivers._SOURCE + KERNEL)
        drivers.stand_in(folder / "driver", [("H100", "9.0"), ("T4", "7.5")], "580.65.06")
    (folder / "nvrtc").mkdir()
    command = ["cc", "-shared", "-fPIC", "-o", folder / "nvrtc/libnvrtc.so.13", "-xc", "-"]
    subprocess.run(command, input=NVRTC, text=True, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    export(folder / "preflight.pyz")
    return folder


def variables(machine, **more):
    return {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": f"{machine}/driver:{machine}/nvrtc", **more}


def run(machine, *arguments, python=None, stdin="", **env):
    command = [python or machine / "env/bin/python", machine / "preflight.pyz", *arguments]
    return subprocess.run(command, env=variables(machine, **env), input=stdin, capture_output=True, text=True)


def stopped(done):
    """The exit code, and each cause with its GPUs. The command must have printed nothing."""
    assert done.stdout == ""
    return done.returncode, re.findall(r"(?m)^preflight failed(?: on (.*?))?: .* \[([\w-]+)\]$", done.stderr)


def test_the_command_takes_its_place_with_its_input_arguments_and_signals(machine):
    script = 'cat; echo "$1" $PPID; grep SigIgn /proc/$$/status; exit 7'
    done = run(machine, "--", "sh", "-c", script, "sh", "--timeout", stdin="input ")
    *words, ignored = done.stdout.split()
    assert (done.returncode, words) == (7, ["input", "--timeout", str(os.getpid()), "SigIgn:"])
    assert not int(ignored, 16) & 1 << signal.SIGPIPE - 1
    line = r"preflight passed in [\d.]+ s: 2 GPUs \(H100 and T4, driver 580.65.06\) ran a kernel; \S+ has no torch.*\n"
    assert re.fullmatch(line, done.stderr)


@pytest.mark.parametrize(
    ("fault", "code", "cause"),
    [("wrong", 1, "wrong-results"), ("ecc", 3, "gpu-hardware-fault"), ("crash", 1, "check-crashed")],
)
def test_a_fault_of_the_second_gpu_stops_the_command(machine, fault, code, cause):
    assert stopped(run(machine, "--", "echo", "started", FAULT=fault)) == (code, [("GPU 1 (T4)", cause)])


@pytest.mark.long
def test_a_hang_stops_the_command(machine):
    assert stopped(run(machine, "--timeout", "8", "echo", FAULT="hang")) == (1, [("GPU 1 (T4)", "check-timeout")])


def test_a_gpu_that_the_job_does_not_see_is_not_checked(machine):
    done = run(machine, FAULT="wrong", CUDA_VISIBLE_DEVICES="0")
    assert (done.returncode, "1 GPU (H100," in done.stderr) == (0, True)


def test_nothing_passes_where_no_kernel_could_run(machine):
    if machines.hardware_present() or toolkit.find_nvrtc(["system"]):
        pytest.skip("this host has a driver or a toolkit of its own")
    without_nvrtc = run(machine, "echo", LD_LIBRARY_PATH=f"{machine}/driver")
    assert stopped(without_nvrtc) == (3, [("GPU 0 (H100), GPU 1 (T4)", "probe-incomplete")])
    assert stopped(run(machine, "echo", LD_LIBRARY_PATH="")) == (3, [("", "gpu-not-attached")])


def test_a_torch_for_the_cpu_fails_unless_it_is_left_out(machine, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.11.0+cpu'\nclass version: cuda = None")
    env = {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    assert stopped(run(machine, "echo", **env)) == (1, [("GPU 0 (H100)", "torch-cpu-only")])
    assert run(machine, "--no-torch", "echo", "started", **env).stdout == "started\n"


def test_a_library_that_is_cut_short_is_named(machine, tmp_path):
    with zipfile.ZipFile(fakes.torch_wheels(tmp_path, "2.11.0", "9.19.0", ["3.12"])[0]) as wheel:
        wheel.extractall(tmp_path)
    library = tmp_path / "torch/lib/libtorch_cuda.so"
    library.write_bytes(library.read_bytes()[:2000])
    done = run(machine, "echo", PYTHONPATH=str(tmp_path), CUDA_VISIBLE_DEVICES="0")
    assert (stopped(done), str(library) in done.stderr) == ((1, [("GPU 0 (H100)", "binary-damaged")]), True)


def test_a_signal_ends_it_with_its_workers(machine, tmp_path):
    pid = tmp_path / "pid"
    (tmp_path / "torch.py").write_text(
        f"import os, time\nopen({str(pid)!r}, 'w').write(str(os.getpid()))\ntime.sleep(99)"
    )
    env = variables(machine, PYTHONPATH=str(tmp_path), CUDA_VISIBLE_DEVICES="0")
    with subprocess.Popen([machine / "env/bin/python", machine / "preflight.pyz"], env=env) as process:
        while process.poll() is None and not (pid.exists() and pid.read_text()):
            time.sleep(0.02)
        process.terminate()
    assert (process.returncode, os.path.exists(f"/proc/{pid.read_text().strip()}")) == (143, False)


def test_a_command_that_does_not_exist_ends_as_in_a_shell(machine):
    done = run(machine, "no-such-program")
    assert (done.returncode, "cannot start no-such-program" in done.stderr) == (127, True)


def test_the_oldest_python_runs_the_file(machine):
    ask = "PYENV_VERSION=3.8 python3.8 -c 'import sys; print(sys.executable)'"
    found = subprocess.run(ask, shell=True, capture_output=True).stdout
    if not found:
        pytest.skip("there is no Python 3.8 on PATH")
    done = run(machine, python=found.decode().strip(), FAULT="ecc")
    assert stopped(done) == (3, [("GPU 1 (T4)", "gpu-hardware-fault")])


def test_the_command_line_does_what_the_file_does(machine, cli, tmp_path):
    flags = ("preflight", "--python", machine / "env/bin/python", "--", "echo", "started")
    command = [sys.executable, "-m", "validator", *flags]
    done = subprocess.run(command, cwd=ROOT, env=variables(machine, TMPDIR=tmp_path), capture_output=True, text=True)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (0, "started\n", [])
    assert [cli("preflight", "--export", *more).returncode for more in (["a"], ["b", "echo"], ["no/c"])] == [0, 2, 2]
    assert (tmp_path / "a").stat().st_size < 1_000_000  # The limit of a ConfigMap


NO_PLAN = "RuntimeError: cuDNN Frontend error: [cudnn_frontend] Error: No valid execution plans built."
NO_NVRTC = "libnvrtc.so.13: cannot open shared object file: No such file or directory"
# An H100 with torch 2.11.0 and cuDNN 9.19.0 gave these two, without NVRTC and without a part of cuDNN.
NO_ENGINE = (
    'RuntimeError: cuDNN Frontend error: No valid engine configs for ______________ {"engineId":2,"smVersion":900,'
    '"knobChoices":{"CUDNN_KNOB_TYPE_KERNEL_CFG":32}} Warning: CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING;'
    " Reason: Could not open libnvrtc at: this->libnvrtc == nullptr"
)
NO_PART = (
    "RuntimeError: CUDNN_BACKEND_TENSOR_DESCRIPTOR cudnnFinalize failedptrDesc->finalize() cudnn_status: "
    "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED"
)
NO_HANDLE = "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"


def fault_of(check, detail, **facts):
    failed = Result(check, "fail", ended="exception", detail=detail)
    return preflight._fault_of_checks("GPU 0", [Result("torch-gpu", "pass", facts=facts), failed])


@pytest.mark.parametrize(
    ("check", "detail", "facts", "cause", "code"),
    [
        ("attention", NO_PLAN, {"nvrtc_trouble": NO_NVRTC}, "cudnn-needs-nvrtc", 1),
        ("attention", NO_PLAN, {"nvrtc_trouble": None}, "cudnn-no-execution-plan", 1),
        ("attention", NO_ENGINE, {"torch_cuda": "13.0"}, "cudnn-needs-nvrtc", 1),
        ("conv", NO_PART, {}, "cudnn-sublibrary-not-found", 1),
        ("conv", NO_HANDLE, {"free_memory_bytes": 1 << 26}, "gpu-out-of-memory", 3),
        ("conv", NO_HANDLE, {"free_memory_bytes": 1 << 36}, "unknown", 1),
        ("torch-gpu", "AcceleratorError: CUDA error: out of memory", {}, "gpu-out-of-memory", 3),
        ("torch-gpu", "RuntimeError: No CUDA GPUs are available", {}, "no-gpu", 3),
        ("torch-gpu", "The NVIDIA driver on your system is too old (found version 12040)", {}, "driver-too-old", 1),
        ("torch-gpu", "CUDA error: no kernel image is available for execution", {}, "arch-not-in-wheel", 1),
    ],
)
def test_an_error_gets_its_cause(check, detail, facts, cause, code):
    fault = fault_of(check, detail, **facts)
    assert (fault.cause, fault.exit_code, fault.stops_the_job) == (cause, code, True)


def test_attention_that_torch_would_not_choose_stops_the_job_only_for_the_hosts_fault():
    errors = (NO_PLAN, "CUDA error: uncorrectable ECC error encountered")
    faults = [fault_of("attention", error, prefers_cudnn_attention=False) for error in errors]
    assert [preflight.Outcome([fault]).exit_code for fault in faults] == [0, 3]


def test_a_gpu_is_not_failed_or_credited_for_what_it_lacks():
    results = [Result("torch-gpu", "pass"), Result("conv", "pass"), Result("attention", "unsupported")]
    assert preflight._fault_of_checks("GPU 0", results) is None
    assert preflight._passed("a T4", [results], 0).endswith("a T4 ran a kernel and a convolution")


@pytest.mark.parametrize(("free", "total", "full"), [(1, 80, True), (3, 80, False), (1, 4, False), (None, 80, False)])
def test_a_gpu_is_full_only_if_little_of_it_is_free(free, total, full):
    assert preflight._is_full(Device(0, "", "", "9.0", total << 30, free_bytes=free and free << 30)) == full


def test_its_checks_and_causes_are_those_of_the_tables():
    names = [*preflight.KERNEL_CHECKS, *preflight.TORCH_CHECKS]
    assert [name for name in CHECKS if name in names] == names
    assert preflight._FIXES.keys() <= CAUSES.keys()


def test_the_call_raises_an_error_that_survives_pickling(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(api.PreflightError) as raised:
        api.preflight(["cuda:1", 1, 0])
    faults = pickle.loads(pickle.dumps(raised.value)).faults
    assert [(fault.gpu, fault.cause) for fault in faults] == [(f"cuda:{n}", "torch-not-installed") for n in (1, 0)]


@pytest.mark.parametrize("devices", [[], "cpu", -1, ["cuda:0", "mps"]])
def test_the_call_refuses_what_is_no_cuda_device(devices):
    with pytest.raises(api.UsageError):
        api.preflight(devices)


def test_the_init_container_of_the_example_has_the_jobs_image_and_gpus():
    pod = yaml.safe_load((ROOT / "examples/preflight/job.yaml").read_text())["spec"]["template"]["spec"]
    (first,), (job,) = pod["initContainers"], pod["containers"]
    assert (first["image"], first["resources"]) == (job["image"], job["resources"])
