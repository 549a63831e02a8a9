"""`explain` and `doctor`."""

import json
from dataclasses import replace

import pytest

from validator.backends import processes
from validator.commands import doctor
from validator.matrix.model import Site
from validator.probe.events import Device, Survey
from validator.sources import site_settings

PTX = "\x1b[31m12:00:01 RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.\x1b[0m\n"
A100 = Device(0, "GPU-0", "A100", "8.0", memory_bytes=40 << 30)
HEALTHY = Survey((A100,), driver="535.104.05", driver_cuda="12.2", libcuda="/lib/libcuda.so.1")


def test_explain_uses_the_numbers_that_it_is_given(cli, tmp_path):
    (tmp_path / "log").write_text(PTX, encoding="utf-16")
    (cause,) = json.loads(cli("explain", "log", "--driver", "535.104.05", "--cuda", "12.6", "--format", "json").stdout)[
        "causes"
    ]
    assert cause["id"] == "ptx-unsupported-toolchain"
    assert "CUDA 12.2" in cause["fix"] and "driver 560" in cause["fix"]


def test_explain_takes_a_gpu(cli):
    log = "RuntimeError: FlashInfer requires GPUs with sm75 or higher"
    causes = [cli("explain", "-", "--gpu", gpu, "--format", "json", input=log) for gpu in ("V100", "RTX 5090")]
    found = [json.loads(done.stdout)["causes"][0]["id"] for done in causes]
    assert found == ["gpu-unsupported-by-library", "nvrtc-arch-unsupported"]
    assert cli("explain", "-", "--gpu", "Voodoo", input=log).returncode == 2


def test_explain_reads_stdin_and_finds_nothing_in_a_healthy_log(cli):
    assert "ptx-unsupported-toolchain" in cli("explain", "-", input=PTX).stdout
    assert json.loads(cli("explain", "-", "--format", "json", input="epoch 1 loss 0.3").stdout) == {"causes": []}
    assert [cli("explain", "absent").returncode, cli("explain", "-", "--driver", "new", input="").returncode] == [2, 2]


@pytest.mark.empty_store
def test_doctor_asks_what_a_matrix_needs(site):
    site.matrix(python_mirror=f"{site.index.root}/pythons")
    site.index.fail("^/pythons", status=401)
    done = site.cli("doctor", "matrix.yaml", "--backend", site.backend, "--format", "json")
    found = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert (done.returncode, found["index"]["status"], found["Python mirror"]["cause"]) == (
        3,
        "ok",
        "index-auth-failed",
    )
    assert found["Python mirror"]["fix"]
    assert ("registry" in found) == ("attach route" in found) == (site.backend == "docker")


@pytest.mark.parametrize(
    ("survey", "name", "cause"),
    [
        ({}, "nvcc", "ptx-unsupported-toolchain"),
        ({"error": "cuInit: CUDA_ERROR_SYSTEM_NOT_READY (802)"}, "driver", "fabric-manager-not-running"),
        (
            {"error": "Failed to initialize NVML: Driver/library version mismatch", "gpus": []},
            "driver",
            "nvml-version-mismatch",
        ),
        (
            {"error": "libcuda.so.1: cannot open", "gpus": [], "driver": None, "libcuda": None},
            "driver",
            "driver-not-loaded",
        ),
        ({"gpus": [replace(A100, busy=True, exclusive_mode=True)]}, "gpu 0", "gpu-busy-exclusive"),
    ],
)
def test_doctor_names_what_is_wrong_with_a_host(monkeypatch, tmp_path, survey, name, cause):
    """These faults cannot be produced, so the driver's answer is replaced."""
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.6, V12.6.85'")
    nvcc.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(processes, "survey", lambda: replace(HEALTHY, **survey))
    monkeypatch.setattr(doctor, "hardware_present", lambda: True)
    found = {seen.name: seen for seen in doctor.examine(site_settings.prepare(Site()), [], "local")}
    assert (found[name].cause, bool(found[name].fix)) == (cause, True)


def test_explain_says_that_a_log_is_empty(cli):
    empty, harmless = (cli("explain", "-", "--driver", "580", input=text) for text in ("", "step 1\n"))
    assert ("the log is empty" in empty.stderr, "the log is empty" in harmless.stderr) == (True, False)
