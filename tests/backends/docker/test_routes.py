"""The requests for NVIDIA's hook and runtime. No test host has either, so only their shape is checked."""

from types import SimpleNamespace

import pytest

from validator.backends.docker import routes
from validator.backends.machine import Device

GPU = Device(1, "GPU-abc", "A100", "8.0")


def engine(*names):
    return SimpleNamespace(info={"DiscoveredDevices": [{"Source": "cdi", "ID": f"nvidia.com/gpu={n}"} for n in names]})


def request(host, route, devices=()):
    (found,) = routes.attach(host, route, devices)[0]["device_requests"]
    return found["Driver"], found["Count"], found["DeviceIDs"], found["Capabilities"]


def test_the_hook_gets_a_count_or_ids_but_never_both_or_neither():
    assert request(engine(), "hook") == ("", -1, [], [["gpu"]])
    assert request(engine(), "hook", [GPU]) == ("", 0, ["GPU-abc"], [["gpu"]])


def test_cdi_takes_the_narrowest_name_that_the_spec_has():
    assert request(engine("all", "1", "GPU-abc"), "cdi", [GPU]) == ("cdi", 0, ["nvidia.com/gpu=GPU-abc"], [])
    assert request(engine("all"), "cdi", [GPU])[2] == request(engine(), "cdi")[2] == ["nvidia.com/gpu=all"]


def test_the_runtime_is_told_by_a_variable():
    assert routes.attach(engine(), "runtime", [GPU]) == ({"runtime": "nvidia"}, {"NVIDIA_VISIBLE_DEVICES": "GPU-abc"})


@pytest.mark.parametrize(
    "refusal",
    [
        "failed to generate CDI spec: failed to initialize NVML: Driver Not Loaded",
        "nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown",
        "failed to initialize NVML: ERROR_DRIVER_NOT_LOADED",
    ],
)
def test_a_route_that_finds_no_driver_is_not_worth_trying(monkeypatch, refusal):
    monkeypatch.setattr(routes, "_start_empty", lambda *_: refusal)
    assert routes.available(SimpleNamespace(info={"Runtimes": {"nvidia": {}}}, is_podman=False), "runtime") == (
        [],
        refusal,
    )
