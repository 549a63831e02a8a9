"""The probe by itself, for the failures that need no GPU."""

import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from tests.support import fakes, standins
from validator.backends import bundle
from validator.backends import machine as gpus
from validator.backends.bundle import ProbePlan, UserRun
from validator.backends.local import run_probe
from validator.model import CheckResult
from validator.probe import events
from validator.probe.context import Context, Mismatch, tolerance
from validator.probe.plan import Plan
from validator.util.tasks import Task


def statuses(transcript):
    return {name: result.status for name, result in transcript.results.items()}


def test_without_a_driver_the_gpu_checks_fail_or_are_left_out():
    if gpus.hardware_present():
        pytest.skip("this host has a GPU")
    transcript = run_probe(sys.executable, ProbePlan(("driver", "kernel-cubin"), gpu=True), Task())
    assert (statuses(transcript), transcript.ended) == ({"driver": "fail", "kernel-cubin": "not-run"}, True)


@pytest.mark.wheels
def test_a_real_nvrtc_compiles_through_ctypes_and_fails_without_its_builtins(tmp_path):
    shutil.copytree(standins.unpacked("nvidia-cuda-nvrtc==13.0.*") / "nvidia/cu13/lib", tmp_path / "lib")
    plan = ProbePlan(("nvrtc",), env={"LD_LIBRARY_PATH": str(tmp_path / "lib")}, nvrtc_sources=("system",))
    whole = run_probe(sys.executable, plan, Task())
    assert (statuses(whole), whole.fact("nvrtc"), whole.fact("launcher")) == ({"nvrtc": "pass"}, "13.0", "ctypes")
    for builtins in (tmp_path / "lib").glob("*builtins*"):
        builtins.unlink()
    assert "builtins" in run_probe(sys.executable, plan, Task()).results["nvrtc"].detail


def test_the_oldest_python_runs_it(tmp_path):
    python = shutil.which("python3.8")
    if not python or subprocess.run([python, "-c", ""], capture_output=True).returncode:
        pytest.skip("there is no Python 3.8 on PATH")
    (tmp_path / "libnvrtc.so.13").write_bytes(fakes.library("libnvrtc.so.13", "13.0"))
    transcript = run_probe(python, ProbePlan(("nvrtc", "torch-import"), env={"LD_LIBRARY_PATH": str(tmp_path)}), Task())
    assert (statuses(transcript)["nvrtc"], transcript.fact("python")[:4]) == ("pass", "3.8.")


@pytest.mark.parametrize("error", [float("nan"), float("inf"), 1.01e-3])
def test_an_error_past_its_tolerance_or_not_a_number_fails(error):
    context = Context("matmul", ProbePlan(), {})
    context.judge("the output", 1e-3, 1e-3)
    with pytest.raises(Mismatch):
        context.judge("the output", error, 1e-3)


def test_tolerances_tell_the_precisions_apart():
    """float32's must stay below TF32's roundoff, or a silent switch to TF32 would pass."""
    assert tolerance("float32", 2048) < 2**-11 < tolerance("float16", 1) < tolerance("bfloat16", 1) < 0.05


def test_a_plan_arrives_as_it_was_sent():
    own = UserRun("mine", "script", "a.py", 5, {"a.py": Path("own/0")}, network=True)
    plan = Plan(("conv",), (own,), pythons={"torch": "/env/bin/python"}, env={"A": "b"})
    assert Plan.from_json(plan.to_json()) == plan


@pytest.mark.parametrize(
    "event",
    [
        events.Result("conv", "fail", ended="crash", facts={"exit": -11}, libraries=["/lib/libcudnn.so.9"]),
        events.Survey((events.Device(0, "GPU-1", "A100", "8.0"),), driver="580.65.06"),
        events.End(),
    ],
    ids=lambda event: type(event).__name__,
)
def test_an_event_arrives_as_it_was_sent_and_a_cut_one_is_only_text(event):
    line = events.line_of("token", event)
    assert events.split("token", f"warning{line}") == ("warning", event)
    assert events.split("token", line[:-1]) == (line[:-1], None)


def test_the_report_describes_every_field_of_a_result():
    assert {field.name for field in fields(events.Result)} - CheckResult.model_fields.keys() == {"check", "libraries"}


def test_a_python_of_another_version_runs_the_source_beside_the_bytecode(tmp_path, monkeypatch):
    archive = ProbePlan().archive()
    for header in (bundle._HEADER, b"\0\0\r\n" + bundle._HEADER[4:]):
        monkeypatch.setattr(bundle, "_HEADER", header)
        bundle._compiled.cache_clear()
        (tmp_path / "probe.pyz").write_bytes(bundle.with_bytecode(archive))
        assert '"end"' in subprocess.check_output([sys.executable, tmp_path / "probe.pyz"], text=True)
    bundle._compiled.cache_clear()
