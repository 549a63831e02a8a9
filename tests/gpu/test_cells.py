"""Provisioned cells on a real GPU. What to expect comes from the host's driver."""

import json

import pytest

from tests.support import fakes, standins
from validator.util import versions

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("stocked")]


@pytest.fixture(scope="module")
def two_toolkits(host):
    return host.run("two-toolkits", cuda=["13.0", "13.1"])


def expected(cell, host):
    driver, toolkit = (
        versions.parts(cell["loaded"]["driver_cuda"] or host["driver_cuda"]),
        versions.parts(cell["requested"]["cuda"]),
    )
    return (
        "fail driver-too-old" if driver[0] < 13 else "limited ptx-unsupported-toolchain" if driver < toolkit else "pass"
    )


def test_a_toolkit_newer_than_the_driver_is_limited(two_toolkits):
    host = two_toolkits.report["hosts"][0]
    assert two_toolkits.verdicts == [expected(cell, host) for cell in two_toolkits.cells]
    assert [cell["loaded"]["nvrtc"] for cell in two_toolkits.cells] == ["13.0", "13.1"]
    assert [cell["prediction"]["verdict"] for cell in two_toolkits.cells] == [
        cell["verdict"] for cell in two_toolkits.cells
    ]
    assert two_toolkits.checks()["kernel-cubin"]["facts"]["launcher"] == "cuda-python"
    assert host["gpu_route"] in ("cdi", "hook", "runtime")


def test_a_second_run_proves_access_from_the_first_ones_image(host, two_toolkits):
    again = host.run("again")
    assert again.verdicts == two_toolkits.verdicts[:1]
    assert again.report["hosts"] == two_toolkits.report["hosts"]
    assert "proving GPU access" not in again.stderr


def test_the_local_backend_agrees(host):
    outcome = host.run("local", "--backend", "local")
    assert outcome.verdicts == [expected(outcome.cell, outcome.report["hosts"][0])]


def test_a_cell_without_nvrtc_fails(host, two_toolkits):
    resolved = two_toolkits.cells[0]["resolved"]
    steps = f"FROM {resolved['image']}\nRUN find /usr/local -name 'libnvrtc*' -delete"
    bare = standins.build(host.client, f"{host.env['VALIDATOR_STORE']}/bare:1", steps)
    version = next(pin["version"] for pin in resolved["lock"] if pin["name"] == "nvidia-cuda-nvrtc")
    empty = fakes.wheel(host.folder / "empty", "nvidia-cuda-nvrtc", version)
    outcome = host.run("no-nvrtc", base_image=bare, packages=[str(empty)])
    assert (outcome.verdicts, outcome.code) == (["fail cudnn-needs-nvrtc"], 1)
    assert [outcome.checks()[name]["status"] for name in ("conv", "gru", "matmul", "attention")] == ["pass"] * 3 + [
        "fail"
    ]


def test_the_full_suite_measures_every_check_in_little_memory(host):
    outcome = host.run("full", suite="full")
    numeric = [check for check in outcome.cell["checks"] if check["status"] == "pass" and check["tolerance"]]
    assert len(numeric) > 30
    assert all(check["first_seconds"] and check["steady_seconds"] and check["peak_memory_bytes"] for check in numeric)
    assert max(check["peak_memory_bytes"] for check in numeric) < 1e9  # The CUDA context takes most of the other GB.
    assert [
        check["name"] for check in outcome.cell["checks"] if check["status"] == "fail" and not check["optional"]
    ] == []
    assert outcome.cell["prediction"]["verdict"] == outcome.cell["verdict"]
    if outcome.report["hosts"][0]["gpus"][0]["compute_capability"] == "9.0":
        assert outcome.verdicts == ["limited cudnn-wrong-results"]
        assert outcome.checks()["defect-attention-mask"]["status"] == "fail"


def test_plan_and_doctor_agree_with_the_run(host, two_toolkits):
    planned = json.loads(host.cli("plan", "two-toolkits.yaml", "--offline", "--format", "json").stdout)["cells"]
    assert [cell["verdict"] for cell in planned] == [cell["verdict"] for cell in two_toolkits.cells]
    assert host.cli("doctor", "two-toolkits.yaml").returncode == 0
