"""The Docker backend against a real engine and a real registry."""

import json
import os
import re
import secrets
from contextlib import closing, nullcontext

import pytest
import requests

from tests.support import fakes, services, standins
from tests.support.sites import Site
from validator.backends.docker import containers, transfers
from validator.backends.docker.engine import Engine
from validator.util.errors import CellProblem
from validator.util.tasks import Task

pytestmark = pytest.mark.engine
PASSWORD = "s3cret/with space#and@signs"


@pytest.mark.empty_store
def test_a_base_is_pulled_by_its_newest_patch_and_the_banner_does_no_harm(docker_site, bases):
    client, newest = docker_site.client, f"{bases}:13.0.2-runtime-ubuntu22.04"
    for tag in (f"{bases}:13.0.0-runtime-ubuntu22.04", newest):
        client.api.tag(f"{bases}:13.0.1-runtime-ubuntu24.04", tag)
        client.images.push(tag)
        client.images.remove(tag)
    outcome = docker_site.run(os="ubuntu22.04")
    resolved = outcome.cell["resolved"]
    assert (outcome.verdicts, resolved["image"]) == (["unverified"], newest), outcome
    assert resolved["image_pinned"] == f"{bases}@{resolved['digest']}"
    assert outcome.cell["loaded"]["libraries"]["kernel"][-1].startswith("/usr/local/cuda/lib64/libnvrtc")
    assert docker_site.containers() == []
    client.images.remove(newest)


def test_a_missing_tag_is_a_skip_unless_nvidia_is_known_to_publish_it(docker_site):
    outcome = docker_site.run(os=["ubuntu20.04", "ubuntu24.04"], flavor="base")
    assert outcome.verdicts == ["skip image-tag-not-found", "error mirror-incomplete"], outcome


def test_an_image_whose_toolkit_is_not_the_one_asked_for_fails(docker_site, bases):
    outcome = docker_site.run(cuda="13.1", base_image=f"{bases}:13.0.1-runtime-ubuntu24.04")
    assert outcome.verdicts == ["fail wrong-library-loaded"], outcome


def test_the_images_own_cudnn_is_the_one_loaded(docker_site, bases):
    tag = f"{bases}:13.0.1-cudnn-runtime-ubuntu24.04"
    steps = f"FROM {bases}:13.0.1-runtime-ubuntu24.04\nCOPY libcudnn.so.9 /usr/local/cuda/lib64/\n"
    steps += "ENV NV_CUDNN_VERSION=9.26.0.51-1"
    standins.build(docker_site.client, tag, steps, {"libcudnn.so.9": fakes.library("libcudnn.so.9", "9.26.0")})
    outcome = docker_site.run(cudnn="image")
    assert (outcome.verdicts, outcome.cell["loaded"]["cudnn"]) == (["unverified"], "9.26.0"), outcome
    assert not any("cudnn" in pin["name"] for pin in outcome.cell["resolved"]["lock"])
    docker_site.client.images.remove(tag)


def test_a_python_that_cannot_be_had_is_an_error(docker_site):
    outcome = docker_site.run(python="3.14", os="ubuntu24.04", python_mirror=f"{docker_site.index.root}/pythons")
    assert outcome.verdicts == ["error python-unavailable"], outcome
    assert any(request.path.startswith("/pythons/") for request in docker_site.index.requests)


@pytest.mark.long
def test_system_packages_reach_their_cell_alone_and_an_unknown_one_is_an_error(docker_site):
    outcome = docker_site.run(
        cudnn=["9.19", "9.20", "9.21"],
        checks=[{"name": "greets", "run": "hello"}],
        overrides=[
            {"cudnn": "9.19", "system_packages": ["hello"]},
            {"cudnn": "9.21", "system_packages": ["no-such-package"]},
        ],
    )
    assert [outcome.checks(cell)["greets"]["status"] for cell in (0, 1)] == ["pass", "fail"], outcome
    assert outcome.verdicts[2] == "error image-build-failed"
    assert "no-such-package" in outcome.cells[2]["causes"][0]["summary"]


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "registry-auth-failed"), (429, "registry-rate-limit"), (503, "registry-unreachable")]
)
def test_a_registry_that_refuses_is_an_error_with_its_cause(docker_site, status, cause):
    docker_site.index.fail("^/v2/.+", status=status)
    docker_site.index.fail("^/v2/$", status=200)
    outcome = docker_site.run(base_image=f"{docker_site.index.address}/cuda")
    assert (outcome.verdicts, outcome.code) == ([f"error {cause}"], 3), outcome
    assert len([request for request in docker_site.index.requests if "/manifests/" in request.path]) < 40


class Relay(fakes.Index):
    """The real registry, behind a server that can spoil its answers."""

    # The engine sends an Accept header for each, in no fixed order, and a request here keeps only the last.
    MANIFESTS = "application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.manifest.v1+json"

    def __init__(self, registry):
        super().__init__()
        self.registry = registry

    def answer(self, request):
        real = requests.get(f"http://{self.registry}{request.path}", headers={"Accept": self.MANIFESTS})
        kept = ("Content-Type", "Docker-Content-Digest")
        return real.status_code, {name: real.headers[name] for name in kept if name in real.headers}, real.content


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"cut": True, "times": 1}, None),
        ({"corrupt": True}, "download-corrupt"),
        ({"stall": 60}, "registry-unreachable"),
    ],
    ids=str,
)
def test_a_pull_that_goes_wrong_half_way_is_retried_or_named(session_engine, registry, monkeypatch, fault, cause):
    """The engine has sent HTTP 200 by then, and tells of the failure only inside the stream."""
    client, name = session_engine[0], f"spoilt:{secrets.token_hex(4)}"
    layer = b"".join(containers.stream({"data": secrets.token_bytes(100_000)}))
    client.api.import_image_from_data(layer, *f"{registry}/{name}".rsplit(":", 1))
    client.images.push(f"{registry}/{name}")
    client.images.remove(f"{registry}/{name}")
    for variable, value in session_engine[1].items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(transfers, "STALL_SECONDS", 3 if "stall" in fault else 60)
    with Relay(registry) as relay, closing(Engine()) as engine:
        relay.fail("/blobs/", **fault)
        with pytest.raises(CellProblem) if cause else nullcontext() as raised:
            transfers.pull(engine, f"{relay.address}/{name}", Task())
        assert (raised and raised.value.cause, bool(engine.inspect(f"{relay.address}/{name}"))) == (cause, not cause), (
            raised and raised.value
        )


def test_logins_reach_the_index_and_nothing_else(cli, tmp_path, wheel_folder, session_engine, bases):
    client = session_engine[0]
    with fakes.Index(wheel_folder, login=("builder", PASSWORD)) as index:
        settings = {"base_image": bases, "index_url": index.login_url, "python_mirror": index.login_url}
        site = Site(cli, tmp_path, index, "docker", session_engine[1], settings)
        outcome = site.run("--save", "html", "--set", f"index_url={index.login_url}")
        assert outcome.verdicts == ["unverified"], outcome
        chosen = ["--cell", outcome.cell["id"], "--matrix", "matrix.yaml"]
        built = site.cli("build", *chosen, "--gpus", "none", "--tag", "validator-test/private:1")
        assert built.returncode == 0, built.stderr
        exported = site.cli("build", *chosen, "--export", "exported")
    files = [p for folder in ("validator-out", "exported") for p in (tmp_path / folder).rglob("*") if p.is_file()]
    texts = [outcome.stdout, outcome.stderr, built.stdout, built.stderr, exported.stderr]
    texts += [path.read_text(errors="replace") for path in files if path.name != "uv"]
    for image in client.api.images(all=True):
        texts.append(json.dumps([client.api.history(image["Id"]), client.api.inspect_image(image["Id"])]))
    search = ["sh", "-c", "grep -rls s3cret /opt /usr/local /root /tmp /etc; true"]
    texts.append(
        client.containers.run("validator-test/private:1", entrypoint=search, remove=True, network_mode="none")
        .decode()
        .replace("/", "s3cret")
    )
    assert [text[:200] for text in texts if "s3cret" in text] == []
    client.images.remove("validator-test/private:1")
    site.cli("clean")


@pytest.mark.empty_store
def test_clean_removes_what_was_made_and_only_that(docker_site, bases):
    client, store, home = docker_site.client, os.environ["VALIDATOR_STORE"], os.environ["VALIDATOR_HOME"]
    docker_site.run()
    thin = client.images.list(f"validator/{store}", filters={"label": "validator.kind=thin"})[0].tags[0]
    derived = standins.build(client, "validator-test/derived:1", f"FROM {thin}\nENV MINE=1")
    theirs = client.containers.create(derived, "true")
    notes = docker_site.write(f"{home}/store/notes.txt", "mine")

    listed = json.loads(docker_site.cli("clean", "--dry-run", "--format", "json").stdout)["removed"]
    assert {item["kind"] for item in listed} >= {"image", "volume", "cache"}
    assert client.volumes.list(filters={"name": store})
    assert re.search(r"Removed \d+ [kM]B", docker_site.cli("clean").stdout)
    assert client.volumes.list(filters={"name": store}) == client.images.list(f"validator/{store}") == []
    assert client.images.list(derived) and client.images.list(bases) and notes.exists()
    theirs.remove()
    client.images.remove(derived)


def test_a_gpu_that_the_engine_offers_but_cuda_cannot_use_is_never_excused(cli, tmp_path, index, bases):
    """The CDI spec names a harmless device, so the request is granted and the container has no GPU."""
    with services.private_engine() as engine:
        edits = {"deviceNodes": [{"path": "/dev/nvidia-pretend", "hostPath": "/dev/null"}]}
        spec = {"cdiVersion": "0.6.0", "kind": "nvidia.com/gpu", "devices": [{"name": "all", "containerEdits": edits}]}
        (engine.cdi / "nvidia.json").write_text(json.dumps(spec))
        services.wait_for(lambda: services.answering(engine.url).info().get("DiscoveredDevices"))
        site = Site(cli, tmp_path, index, "docker", {"DOCKER_HOST": engine.url}, {"base_image": bases})
        site.flags = ["--allow-no-gpu"]
        outcome = site.run()
        assert (outcome.code, outcome.verdicts) == (3, ["error gpu-not-attached"]), outcome
        assert "route cdi" in outcome.log()
        assert index.downloads == []
        assert site.again().verdicts == outcome.verdicts  # Now an image is at hand for an early look.
        doctor = json.loads(site.cli("doctor", "--format", "json").stdout)
        assert {check["name"]: check["cause"] for check in doctor["checks"]}["attach route"] == "gpu-not-attached"
