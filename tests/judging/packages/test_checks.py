"""The real probe in small environments with real ELF files, and the verdict on what it finds."""

import subprocess
import textwrap
import venv
import zipfile

import pytest

from tests.support import binaries, fakes
from tests.support.binaries import elf
from validator.backends.bundle import ProbePlan, UserRun
from validator.backends.processes import run_probe
from validator.judging import verdict
from validator.judging.evidence import Wanted
from validator.model import CellResult, CheckResult, Gpu, Host
from validator.util.tasks import Task

GPU = Gpu(name="NVIDIA H100", compute_capability="9.0")
HOST = Host(id="h", arch=fakes.ARCH, driver="580.65.06", driver_cuda="13.0", gpus=[GPU])
CUSPARSE = "libcusparse.so.99"  # No machine that runs these tests has it.
LOADS_ITS_LIBRARY = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libops.so'))\n"
ONLY_WARNS = f"try:\n{textwrap.indent(LOADS_ITS_LIBRARY, '    ')}except OSError as error:\n    print(error)\n"
TORCH = f"""
import ctypes, os
from types import SimpleNamespace as Names
for name in ("../nvidia/cusparse/lib/{CUSPARSE}", "lib/libc10.so"):
    ctypes.CDLL(os.path.join(os.path.dirname(__file__), name), ctypes.RTLD_GLOBAL)
__version__, version = "2.11.0+cu130", Names(cuda="13.0")
cuda = Names(is_initialized=lambda: False, get_device_capability=lambda: (9, 0))
_C = Names(_cuda_getArchFlags=lambda: "sm_90")
"""


class Environment:
    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.folder, self.site = folder, next(folder.glob("venv/lib/python*/site-packages"))

    def install(self, name, files, version="1.0", requires=()):
        with zipfile.ZipFile(fakes.wheel(self.folder, name, version, files, requires)) as wheel:
            wheel.extractall(self.site)
        return self

    def with_torch(self, requires=()):
        library = elf(soname="libc10.so", exports=(binaries.TORCH_SYMBOL,))
        self.install("torch", {"torch/__init__.py": TORCH, "torch/lib/libc10.so": library}, "2.11.0", requires)
        return self.install("nvidia-cusparse", {f"nvidia/cusparse/lib/{CUSPARSE}": elf(soname=CUSPARSE)})

    def with_ops(self, source, **library):
        return self.install("ops", {"ops/__init__.py": source, "ops/libops.so": elf(**library)})

    def with_entry(self, run, **fields):
        """A library that adds itself to the table."""
        source = f"def run(trial):\n    {run}\nENTRY = dict(module='solver', run=run, operation='a solve', **{fields})"
        entry = "[validator.libraries]\nsolver = solver:ENTRY\n"
        return self.install("solver", {"solver/__init__.py": source, "solver-1.0.dist-info/entry_points.txt": entry})

    def judged(self, existing=True, listed=(), timeout=60, env=None, standard=False, **record):
        """On a GPU, where torch's own check of it passed."""
        cell = CellResult(id="cell", gpu=GPU.name, **record)
        plan = ProbePlan(
            ("torch-import", "binaries", "numpy") if standard else ("torch-import", "binaries"),
            gpu=True,
            ignore=tuple(cell.ignore),
            listed=listed,
            check_timeout=timeout,
            env=env or {},
        )
        transcript = run_probe(str(self.folder / "venv/bin/python"), plan, Task())
        status = "pass" if transcript.results["torch-import"].status == "pass" else "not-run"
        transcript.results["torch-gpu"] = CheckResult(name="torch-gpu", status=status, facts={"cudnn": "9.19.0"})
        wanted = Wanted(environment=None if existing else str(self.site))
        return verdict.judged(cell, HOST, transcript, [*plan.names, "torch-gpu"], wanted, listed)


@pytest.fixture
def bare(tmp_path):
    return Environment(tmp_path)


@pytest.fixture
def environment(bare):
    return bare.with_torch()


def outcome(cell):
    return " ".join([cell.verdict, *(f"{cause.id}:{cause.package}" for cause in cell.causes)])


def states(cell):
    return {package.name: "broken" if package.broken else package.verified for package in cell.packages}


def test_a_healthy_extension_is_loaded_and_raises_no_alarm(environment):
    cell = environment.with_ops(f"import torch\n{LOADS_ITS_LIBRARY}", needs=("libc10.so", CUSPARSE)).judged()
    assert (outcome(cell), states(cell), cell.notes) == ("pass", {"ops": "loaded"}, [])


def test_an_import_that_only_warns_is_not_a_pass(environment):
    environment.with_ops(ONLY_WARNS, needs=("libc10.so",), imports=("defined_nowhere",))
    cell = environment.judged(existing=False)
    assert (outcome(cell), states(cell)) == ("fail package-import-failed:ops", {"ops": "broken"})
    assert "undefined symbol: defined_nowhere" in cell.causes[0].summary


def test_a_fault_that_reading_and_loading_both_see_is_reported_once(environment):
    environment.with_ops(ONLY_WARNS, needs=("libc10.so",), imports=("_ZN3c105ErrorC2Ev",))
    cell = environment.judged(existing=False)
    assert outcome(cell) == "fail extension-built-for-other-torch:ops"
    assert [check.name for check in cell.checks if check.status == "fail"] == ["binaries", "package ops"]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({}, "limited package-import-failed:ops"),
        ({"required": ["binaries"]}, "fail package-import-failed:ops"),
        ({"ignore": ["OPS"]}, "pass"),
    ],
)
def test_a_package_that_was_brought_along_only_limits_an_environment(bare, record, expected):
    environment = bare.with_torch().install("app", {"app/libapp.so": elf(needs=(CUSPARSE,))}, requires=["ops"])
    cell = environment.with_ops("import absent_module", needs=(CUSPARSE,)).judged(**record)
    assert outcome(cell) == expected
    assert "'absent_module'" in cell.causes[0].fix if cell.causes else "`ignore` names it" in cell.notes[0]


def test_a_package_that_works_only_after_torch_gets_a_note(environment):
    cell = environment.with_ops(LOADS_ITS_LIBRARY, needs=(CUSPARSE,)).judged(existing=False)
    assert outcome(cell) == "pass"
    assert cell.notes == [f"ops works only if torch is imported first, since it cannot find {CUSPARSE} by itself"]


def test_a_package_that_breaks_only_after_torch_limits_the_cell(environment):
    cell = environment.with_ops("import sys\nassert 'torch' not in sys.modules", needs=(CUSPARSE,)).judged(
        existing=False
    )
    assert outcome(cell) == "limited package-import-failed:ops"
    assert "has not imported torch" in cell.causes[0].summary


def test_parts_that_a_package_loads_later_or_never_are_no_fault(environment):
    files = {
        "ops/__init__.py": "",
        "ops/libcore.so": elf(soname="libcore.so", needs=(CUSPARSE,)),
        "ops/plugins/liblate.so": elf(needs=("libcore.so", CUSPARSE)),
        "ops/libvideo.so": elf(needs=("libavutil.so.999", CUSPARSE)),
        "ops/other.cpython-27-x86_64-linux-gnu.so": elf(needs=(CUSPARSE,), imports=("cudaFromAnotherAge",)),
    }
    cell = environment.install("ops", files).judged(existing=False)
    assert (outcome(cell), states(cell)) == ("pass", {"ops": "loaded"})


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "check-crashed"),
        ("import time; time.sleep(600)", "check-timeout"),
        ("raise SystemExit(0)", "package-import-failed"),
        ("print('Setting accelerator to CPU. If you have GPU'); import absent", "package-import-failed"),
        ("import os; os._exit(0)", "check-crashed"),
    ],
)
def test_an_import_that_never_returns_is_named_and_the_next_package_is_still_checked(environment, source, cause):
    environment.with_ops(source, needs=(CUSPARSE,)).with_entry("pass")
    cell = environment.judged(existing=False, timeout=6 if "sleep" in source else 60)
    assert (outcome(cell), states(cell)) == (f"fail {cause}:ops", {"ops": "broken", "solver": "ran"})


@pytest.mark.parametrize(
    ("run", "tried", "expected"),
    [
        ("trial.expect_close([1, 2], [1, 2])", False, "pass"),
        ("trial.expect_close([1, 2], [1, 3])", True, "fail wrong-results:solver"),
        ("trial.expect_close([float('nan')], [1])", True, "fail wrong-results:solver"),
        ("trial.expect_close([1, 2], [1, 3])", False, "limited wrong-results:solver"),
        ("trial.expect_gpu('cpu')", False, "fail package-fell-back-to-cpu:solver"),
        ("raise RuntimeError('never seen before')", True, "fail unknown:solver"),
        ("raise RuntimeError('never seen before')", False, "limited unknown:solver"),
        ("raise RuntimeError('no kernel image is available for execution')", False, "fail arch-not-in-wheel:solver"),
    ],
)
def test_an_operation_from_an_entry_point(environment, run, tried, expected):
    assert outcome(environment.with_entry(run, tried_on_gpu=tried).judged()) == expected


def test_an_operation_that_asks_for_a_name_which_the_release_lacks_does_not_fail_the_cell(environment):
    """The stand-in torch has none of the functions that the operation for torchaudio calls."""
    cell = environment.install("torchaudio", {"torchaudio/__init__.py": "import torch"}, "2.11.0").judged()
    assert outcome(cell) == "limited unknown:torchaudio"


def test_an_entry_that_cannot_be_used_is_reported(environment):
    cell = environment.with_entry("pass", mistyped=1).judged()
    assert outcome(cell) == "fail package-import-failed:solver"
    assert "solver:ENTRY" in cell.causes[0].summary
    assert "mistyped" in cell.causes[0].summary


def test_a_library_that_is_opened_by_name_must_be_there(environment):
    environment.install("tensorflow", {"tensorflow/__init__.py": ""}, "2.14.0")
    assert outcome(environment.judged()) == "pass"  # Without device code it is a build for the CPU.
    files = {"tensorflow/__init__.py": "", "tensorflow/libkernels.so": elf(binaries.fatbin("sm_90"))}
    causes = environment.install("tensorflow", files, "2.14.0").judged().causes
    assert ("cuda-library-not-found", "tensorflow") in [(cause.id, cause.package) for cause in causes]


@pytest.mark.parametrize(("listed", "expected"), [((), "pass"), (("triton",), "fail triton-no-c-compiler:triton")])
def test_triton_needs_a_compiler_only_if_it_was_asked_for(bare, listed, expected):
    bare.with_torch(requires=["triton"]).install("triton", {"triton/__init__.py": ""})
    cell = bare.judged(existing=False, listed=listed, env={"PATH": "/absent", "CC": ""}, standard=True)
    assert (outcome(cell), cell.packages[0].verified) == (expected, "loaded")


def test_the_triton_of_torch_may_lack_a_module(bare):
    bare.with_torch(requires=["triton"]).install("triton", {"triton/__init__.py": "import absent"})
    assert bare.judged().notes == []  # The quick suite does not import it.
    cell = bare.judged(standard=True)
    assert (outcome(cell), states(cell)) == ("pass", {"triton": "read"})
    assert "No module named 'absent'" in " ".join(cell.notes)


@pytest.mark.parametrize(
    ("release", "expected"),
    [(None, "fail nvcc-missing"), ("12.8", "fail nvcc-differs-from-torch"), ("13.1", "pass")],
)
def test_a_library_that_compiles_needs_the_toolkit_of_torch(environment, tmp_path, release, expected):
    tools = {"bin/c++": b"", "bin/ninja": b""}
    if release:
        tools["bin/nvcc"] = f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'\n".encode()
    home = binaries.write(tmp_path / "cuda", tools)
    environment.install("flashinfer-python", {"flashinfer/__init__.py": ""})
    cell = environment.judged(env={"CUDA_HOME": str(home), "PATH": str(home / "bin"), "CXX": "c++"})
    assert outcome(cell).removesuffix(":flashinfer-python") == expected


@pytest.mark.parametrize(
    ("version", "targets", "expected"),
    [
        ("0.6.17", "compute_90", "pass"),
        ("0.6.18", "compute_90", "fail nvcc-too-old"),
        ("0.6.17", "compute_80", "fail nvrtc-arch-unsupported"),
    ],
)
def test_a_library_that_compiles_needs_an_nvcc_for_its_release_and_the_gpu(bare, tmp_path, version, targets, expected):
    nvcc = f"#!/bin/sh\n[ $1 = --version ] && echo 'release 12.6, V12.6.1' || echo {targets}\n"
    home = binaries.write(tmp_path / "cuda", {"bin/c++": b"", "bin/ninja": b"", "bin/nvcc": nvcc.encode()})
    bare.with_torch().install("flashinfer-python", {"flashinfer/__init__.py": ""}, version)
    (bare.site / "torch/__init__.py").write_text(TORCH.replace("13.0", "12.6"))
    cell = bare.judged(env={"CUDA_HOME": str(home), "PATH": str(home / "bin"), "CXX": "c++"})
    assert outcome(cell).removesuffix(":flashinfer-python") == expected


def test_without_torch_a_package_that_ran_gives_a_pass(bare):
    cell = bare.with_entry("pass").judged()
    assert (outcome(cell), cell.ran_on_gpu) == ("pass", True)
    assert cell.notes == ["there is no torch; the verdict rests on solver, which ran on the GPU"]
    assert [check.name for check in cell.checks] == ["binaries", "package solver"]


def test_without_torch_a_feature_of_torch_cannot_be_had(bare):
    assert outcome(bare.with_entry("pass").judged(required=["attention"])) == "fail feature-unsupported:None"


def test_without_torch_a_package_that_only_loads_is_not_a_pass(bare):
    bare.install("nvidia-cusparse", {f"nvidia/cusparse/lib/{CUSPARSE}": elf(soname=CUSPARSE)}).with_ops(
        "", needs=(CUSPARSE,)
    )
    assert outcome(bare.judged()) == "unverified"
    assert (
        outcome(bare.with_ops("import absent_module", needs=(CUSPARSE,)).judged()) == "fail package-import-failed:ops"
    )


def test_without_any_gpu_code_it_fails(bare):
    bare.install("nvidia-cusparse", {f"nvidia/cusparse/lib/{CUSPARSE}": elf(binaries.fatbin("sm_90"), CUSPARSE)})
    cell = bare.install("triton", {"triton/__init__.py": ""}).judged()
    assert outcome(cell) == "fail torch-not-installed:None"
    assert "no other GPU code" in cell.causes[0].summary


def test_a_torch_that_has_lost_its_files_is_broken_and_not_absent(bare):
    cell = bare.install("torch", {}, "2.11.0").with_entry("pass").judged()
    assert outcome(cell) == "fail torch-not-installed:None"


def test_a_package_tells_the_cudnn_that_its_own_process_mapped(bare):
    source = "long cudnnGetVersion(void) { return 91902; }"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", bare.folder / "libcudnn.so.9"]
    subprocess.run(build, input=source, text=True, check=True)
    bare.with_ops("", needs=("libcudnn.so.9",))  # Its import loads nothing, so only the probe's fork maps cuDNN.
    plan = ProbePlan(("binaries",), env={"LD_LIBRARY_PATH": str(bare.folder)})
    transcript = run_probe(str(bare.folder / "venv/bin/python"), plan, Task())
    assert transcript.results["package ops"].facts["cudnn"] == "9.19.2"


def test_without_torch_the_users_checks_run_and_their_ptx_error_is_named(bare):
    error = "echo 'launch: the provided PTX was compiled with an unsupported toolchain.'; exit 1"
    own = (UserRun("import json", "import", "json", 60), UserRun("program", "run", error, 60))
    plan = ProbePlan(("binaries",), own, gpu=True)
    transcript = run_probe(str(bare.folder / "venv/bin/python"), plan, Task())
    cell = verdict.judged(CellResult(id="cell", gpu=GPU.name), HOST, transcript, plan.names, Wanted(), ())
    assert transcript.results["import json"].status == "pass"
    assert "ptx-unsupported-toolchain" in [cause.id for cause in cell.causes]


def test_jax_needs_the_libraries_of_its_own_cuda_even_where_xla_takes_others(environment):
    answers = "def __getattr__(name):\n    return lambda: 91000\n"
    files = {"jax/__init__.py": "", "jaxlib/version.py": "__version__ = '1.0'", "jax_plugins/xla_cuda11.py": ""}
    environment.install("jax-cuda11-plugin", {**files, "jax_cuda11_plugin/_versions.py": answers})
    assert outcome(environment.judged(existing=False)) == "fail cuda-library-not-found:jax-cuda11-plugin"
