"""Where these engines differ from Docker's classic store. No test here needs a base image, so all are quick."""

import json
import os
from contextlib import closing

import pytest

from tests.engines.helpers import PODMANS, in_registry, offer_a_gpu, only, tiny_image
from tests.support.services import free_port
from validator.backends import processes
from validator.backends.docker import builds, containers, routes, transfers
from validator.backends.docker.backend import DockerBackend
from validator.backends.docker.engine import Engine
from validator.backends.interface import BackendOptions, Base
from validator.backends.launch import Launch
from validator.backends.machine import UnusableGpu
from validator.probe.events import Device, Survey
from validator.sources.site_settings import Sources
from validator.util.errors import CellProblem, UsageError
from validator.util.tasks import Task

pytestmark = [pytest.mark.engine, pytest.mark.xdist_group("engines")]


@pytest.fixture
def connected(engine):
    with closing(Engine()) as found:
        yield found


def pinned(image):
    with closing(DockerBackend(Sources(), BackendOptions())) as backend:
        return backend.existing(image, Task()).pinned


def opened(**options):
    with closing(DockerBackend(Sources(), BackendOptions(**options))) as backend:
        backend.open()
        return backend.routes


def test_an_image_is_pinned_to_a_digest_only_if_its_registry_holds_that(
    engine, connected, registry, monkeypatch, tmp_path
):
    for place in (registry, f"127.0.0.1:{free_port()}"):  # The second does not answer.
        local = tiny_image(engine, f"{place}/team/local")
        assert connected.inspect(local)["RepoDigests"]
        assert pinned(local) == connected.inspect(local)["Id"]

    shared = tiny_image(engine, f"{registry}/team/shared")
    pushed = transfers.push(connected, shared, Task())
    assert pushed == f"{registry}/team/shared@{in_registry(shared)[0]}"
    engine.client.api.remove_image(shared)
    assert pinned(shared) == pushed
    monkeypatch.setenv("VALIDATOR_HOME", str(tmp_path))  # As if the user had pulled it.
    assert pinned(shared) == pushed


def test_a_push_that_fails_says_why(engine, connected):
    with pytest.raises(CellProblem, match="connection refused") as raised:
        transfers.push(connected, tiny_image(engine, f"127.0.0.1:{free_port()}/team/lost"), Task())
    assert raised.value.cause == "registry-unreachable"


@only("containerd_store")
def test_mixed_media_types_are_made_one_kind_and_nothing_else_changes(engine, connected, registry):
    mixed, mended = f"{registry}/team/mixed:1", f"{registry}/team/mixed:2"
    dockerfile = f"FROM {tiny_image(engine, f'{registry}/team/base')}\nCOPY file /\nENV A=1"
    builds.build(connected, {"Dockerfile": dockerfile.encode(), "file": b"x"}, mixed, {}, None, Task())
    engine.client.api.tag(transfers.unmixed(connected, mixed, Task()), *mended.rsplit(":", 1))
    assert [in_registry(transfers.push(connected, name, Task()))[1] for name in (mixed, mended)] == [
        {"docker", "oci"},
        {"oci"},
    ]
    for part in ("Config", "RootFS"):
        assert connected.inspect(mended)[part] == connected.inspect(mixed)[part]
    assert transfers.unmixed(connected, mended, Task()) == connected.inspect(mended)["Id"]


def test_a_builders_own_error_is_kept(engine, connected, registry):
    dockerfile = f"FROM {tiny_image(engine, f'{registry}/team/base')}\nENV A=1\nCOPY absent.txt /"
    with pytest.raises(CellProblem, match=r"absent\.txt.*(no such file|does not exist)"):
        builds.build(connected, {"Dockerfile": dockerfile.encode()}, f"{registry}/team/failed:1", {}, None, Task())


@only(*PODMANS)
def test_podman_has_networks_that_it_does_not_list(connected):
    wanted = ["host", "none", "podman", None]
    assert [connected.install_network(name) for name in wanted] == wanted
    with pytest.raises(UsageError, match="has no network 'hots'; it has bridge, host"):
        connected.install_network("hots")


def test_clean_finds_the_stores_images_under_any_prefix(engine, connected, cli):
    ours = [routes.empty_image(connected), tiny_image(engine, f"validator/{connected.store}")]
    ours += [tiny_image(engine, f"localhost/validator/{connected.store}")] if "podman" in engine.kind else []
    theirs = [
        tiny_image(engine, name)
        for name in (f"validator/{connected.store}2", f"127.0.0.1:1/validator/{connected.store}")
    ]
    other_store = {**connected.labels("store"), "validator.store": f"{connected.store}2"}
    volume = engine.client.api.create_volume(f"{connected.store}2", labels=other_store)["Name"]
    container = engine.client.api.create_container(
        theirs[0], "x", labels={**other_store, "validator.kind": "container"}
    )
    assert connected.thin_images() == []
    assert cli("clean", "--backend", "docker").returncode == 0
    engine.client.api.remove_container(container)  # These raise if another store's things have gone.
    engine.client.api.remove_volume(volume)
    assert [name for name in (*ours, *theirs) if connected.inspect(name)] == theirs


@pytest.mark.parametrize(
    ("engine", "limit"), [("containerd_store", 4096), ("podman", 4096), ("rootless_podman", None)], indirect=["engine"]
)
def test_a_probes_processes_are_limited_only_where_the_engine_can_do_that(connected, limit):
    assert containers.spec_for(connected, Base("any"), Launch([])).host_config.get("pids_limit") == limit


def test_doctor_names_the_engine(engine, cli):
    checks = json.loads(cli("doctor", "--format", "json").stdout)["checks"]
    (seen,) = [check for check in checks if check["name"] == "engine"]
    status, start, middle = {
        "containerd_store": ("ok", "Docker ", " with the containerd image store at "),
        "podman": ("ok", "Podman 5.8", os.environ["DOCKER_HOST"]),
        "rootless_podman": ("ok", "Podman 5.8", os.environ["DOCKER_HOST"]),
        "old_podman": ("warning", "Podman 4.8", "ignores every request for a GPU"),
    }[engine.kind]
    assert seen["status"] == status and seen["detail"].startswith(start) and middle in seen["detail"], seen


@only(*PODMANS)
def test_podman_has_a_route_only_if_it_heeds_a_request(engine):
    assert opened(allow_no_gpu=True) == []
    offer_a_gpu(engine)
    assert opened(allow_no_gpu=True) == (["cdi"] if engine.kind == "podman" else [])
    with pytest.raises(UsageError, match="through CDI only"):
        opened(route="hook")


@pytest.mark.parametrize(
    ("engine", "fix"),
    [("podman", "nvidia-ctk cdi generate"), ("old_podman", "Podman 5.4 or later")],
    indirect=["engine"],
)
def test_a_gpu_that_podman_cannot_attach_is_never_excused(engine, fix, monkeypatch):
    gpu = Device(0, "GPU-1", "NVIDIA L4", "8.9")
    monkeypatch.setattr(processes, "survey", lambda: Survey((gpu,), driver="580.65.06"))
    with pytest.raises(UnusableGpu, match=fix):
        opened(allow_no_gpu=True)
