"""The rules themselves, and that prediction and diagnosis draw the same conclusions from them."""

import pytest

from validator.catalog import compatibility, wheels
from validator.catalog.compatibility import Driver
from validator.judging import failed_checks, hosts, logs
from validator.judging.evidence import Transcript
from validator.judging.facts import Facts
from validator.judging.problems import Problem
from validator.matrix.model import Cell
from validator.model import CellResult, CheckResult
from validator.plan import rules
from validator.plan.cell_on_host import CellOnHost
from validator.resolving import tables
from validator.util import versions

GPUS = ("K80", "GTX 1080", "V100", "T4", "A100", "L4", "H100", "B200", "RTX 5090", "GB10", "Jetson Orin", "Thor")
DRIVERS = ("450.51.06", "470.82.01", "525.50", "535.104.05", "555.42.02", "572.83", "580.65.06", "595.45.04")


@pytest.mark.parametrize(
    ("targets", "capability", "cuda", "code"),
    [
        ("sm_86", "8.9", "", "cubin"),
        ("sm_86", "8.0", "", "none"),
        ("sm_90", "10.0", "", "none"),
        ("compute_90", "12.0", "", "ptx"),
        ("compute_80 sm_80", "8.6", "", "cubin"),
        ("compute_90a", "10.0", "", "none"),
        ("sm_120a", "12.1", "", "none"),
        ("sm_100f", "10.3", "", "cubin"),
        ("compute_100f", "12.0", "", "none"),
        ("sm_80 sm_86", "8.7", "13.0", "none"),
        ("sm_80", "8.7", "13.2", "cubin"),
        ("sm_87", "8.9", "13.2", "none"),
    ],
)
def test_cubin_rule(targets, capability, cuda, code):
    assert compatibility.code_for(targets.split(), capability, cuda) == code


@pytest.mark.parametrize(
    ("driver", "cuda", "too_old", "rejects_ptx"),
    [
        (Driver.of("535.104.05"), "12.2", False, False),
        (Driver.of("535.104.05"), "12.6", False, True),
        (Driver.of("535.104.05"), "13.0", True, True),
        (Driver.of("525.50"), "12.1", True, True),
        (Driver.of("525"), "12.1", False, True),
        (Driver.of("525.50", wsl=True), "12.1", False, True),
        (Driver.of("555.42.02"), "12.6", False, False),
        (Driver.of("565.57.01", "12.7"), "12.8", False, True),
        (Driver.of("535.104.05", "13.0"), "13.2", False, True),
        (Driver.of("418"), "11.8", True, True),
        (Driver.of("700"), "13.9", False, False),
        (Driver.of(None), "13.0", False, False),
    ],
)
def test_a_driver_against_a_toolkit(driver, cuda, too_old, rejects_ptx):
    assert (driver.is_too_old_for(cuda), driver.rejects_ptx_of(cuda)) == (too_old, rejects_ptx)


def test_a_driver_against_a_ptx_version():
    assert [Driver.of("580").rejects_ptx_version(ptx) for ptx in ("8.7", "9.0", "9.1")] == [False, False, True]


@pytest.mark.parametrize(
    ("libcuda", "cause"),
    [
        ("/usr/lib/libcuda.so.590.44.01", "compat-libcuda-shadows-driver"),
        ("/usr/local/cuda/compat/libcuda.so.570.26", "compat-libcuda-shadows-driver"),
        ("/usr/lib/libcuda.so.580.95.05", "nvml-version-mismatch"),
    ],
)
def test_error_803_is_blamed_on_whoever_brought_the_libcuda(libcuda, cause):
    log = "Error 803: system has unsupported display driver / cuda driver combination"
    assert logs.match(log, Facts(driver="580.65.06", libcuda=libcuda))[0] == cause


QUICK = ("V100", "B200")  # One that builds have dropped, and one that older builds lack.


def cases(gpu):
    for driver in DRIVERS:
        host = hosts.described("host", driver, gpu, None)
        for release in {versions.trim(release, 2): release for release in wheels.torch_releases()}.values():
            for build in wheels.torch_builds(release, host.arch):
                stack = tables.stack(Cell(cuda=versions.cuda_of(build), torch=f"{release}+{build}"), host.arch)
                yield CellOnHost.of(CellResult(id="cell"), stack, Facts.of(host, host.gpus[0]), has_images=False)


@pytest.mark.parametrize("gpu", [pytest.param(gpu, marks=() if gpu in QUICK else pytest.mark.long) for gpu in GPUS])
def test_a_failure_is_diagnosed_as_it_was_predicted(gpu):
    """A check that fails without a word must get the predicted cause, and none where nothing was predicted."""
    seen = set()
    for case in cases(gpu):
        said = sorted(
            [*hosts.host(case.place), *rules.of_stack(case)], key=lambda found: found.cause != "driver-too-old"
        )
        for check in ("torch-gpu", "conv", "kernel-cubin"):
            predicted = [result.cause for result in said if isinstance(result, Problem) and result.check == check]
            # Which GPUs NVRTC knows is asked of NVRTC itself in a run.
            predicted = [cause for cause in predicted if cause != "nvrtc-arch-unsupported"]
            failed = CheckResult(name=check, status="fail", ended="exception")
            diagnosed = failed_checks.cause_of(failed, Transcript("token"), case.facts())
            assert diagnosed == next(iter(predicted), "unknown"), (check, case.place.driver, case.stack.torch.label)
            seen.add(diagnosed)
    assert {"unknown", "driver-too-old"} <= seen
