"""Whole runs on the real kubelet, whose node offers a GPU that it does not have."""

import io
import json
import random
import tarfile

import pytest
import requests

from tests.cluster.cluster import GPU
from tests.cluster.settings import ACCOUNT
from tests.support import fakes, standins
from tests.support.services import wait_for

pytestmark = pytest.mark.cluster
quick = pytest.mark.cluster_quick

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.manifest.v1+json"
PASSWORD = "only-for-the-index"


def image_cells(*images):
    return {"include": [{"image": image} for image in images]}


def fetch(registry, repository, what):
    response = requests.get(f"http://{registry}/v2/{repository}/{what}", headers={"Accept": MANIFEST}, timeout=60)
    response.raise_for_status()
    return response


def pushed_cells(registry, repository):
    tags = [tag for tag in fetch(registry, repository, "tags/list").json()["tags"] if tag.startswith("cell-")]
    return [fetch(registry, repository, f"manifests/{tag}").json() for tag in tags]


@pytest.fixture(scope="session")
def base_template(images, registry):
    steps = "COPY libnvrtc.so.13 /usr/local/cuda/lib64/\n"
    steps += "ENV CUDA_VERSION=13.0.2 NVIDIA_VISIBLE_DEVICES=all LD_LIBRARY_PATH=/usr/local/cuda/lib64"
    files = {"libnvrtc.so.13": fakes.library("libnvrtc.so.13", "13.0.88")}
    images("cuda:13.0.2", steps, files, on=standins.SYSTEM_WITH_PYTHON)
    return f"{registry}/cuda:{{cuda}}"


@quick
def test_built_cells_run_as_jobs(validator, cluster, session_engine, registry, wheels, base_template, tmp_path):
    large = tmp_path / "wheels"
    large.mkdir()
    for path in wheels.iterdir():
        (large / path.name).symlink_to(path)
    (runtime,) = large.glob("nvidia_cuda_runtime-13.0.*")
    runtime.unlink()
    fakes.wheel(large, "nvidia-cuda-runtime", "13.0.88", {"nvidia/ballast": random.randbytes(32 << 20)})
    before = len(cluster.audit())

    with fakes.Index(large, login=("user", PASSWORD)) as index:
        matrix = {"cuda": "13.0", "torch": "2.14.1", "cudnn": ["bundled", "9.20"]}
        matrix |= {"base_image": base_template, "index_url": index.login_url, "torch_index_url": index.torch_url}
        flags = ["--registry", f"{registry}/built", "--allow-no-gpu"]
        assert validator.run(matrix, *flags, env=session_engine[1]) == 1
        assert len(index.downloads) == len(set(index.downloads))

    assert validator.outcomes == [("unverified", None), ("fail", "cudnn-version-incompatible")]
    good = validator.report["cells"][0]
    assert (good["backend"], good["host"], good["gpu"]) == ("kubernetes", "Tesla-T4-580.65.06", None)
    assert (good["loaded"]["torch"], good["loaded"]["cudnn"], good["loaded"]["nvrtc"]) == (
        "2.14.1+cu130",
        "9.24.0",
        "13.0",
    )
    assert [(host["nodes"], host["gpus"]) for host in validator.report["hosts"]] == [(["real"], [])]

    first, second = pushed_cells(registry, "built")
    assert first["layers"][:-1] == second["layers"][:-1]
    assert first["layers"][-2]["size"] > 32 << 20 > 100 * first["layers"][-1]["size"]
    config = fetch(registry, "built", f"blobs/{first['config']['digest']}").text
    assert "CUDA_VERSION=13.0.2" in json.loads(config)["config"]["Env"]
    assert PASSWORD not in config
    for layer in first["layers"][-4:]:
        blob = fetch(registry, "built", f"blobs/{layer['digest']}").content
        with tarfile.open(fileobj=io.BytesIO(blob)) as files:
            assert not any(PASSWORD.encode() in files.extractfile(entry).read() for entry in files if entry.isfile())

    assert {entry["user"]["username"] for entry in cluster.audit()[before:]} == {ACCOUNT}
    assert not cluster.all("jobs")
    wait_for(lambda: not cluster.all("pods") and not cluster.all("configmaps"))


def test_a_dockerfile_is_built_pushed_and_held_to_its_axes(validator, plain_image, session_engine, registry, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {plain_image}\nRUN touch /built\n")
    matrix = {"dockerfile": "Dockerfile", "torch": ["2.14.1", "2.11.0"], "checks": {"name": "own", "run": "ls /built"}}
    assert validator.run(matrix, "--registry", f"{registry}/own", "--gpus", "none", env=session_engine[1]) == 1
    assert validator.outcomes == [("unverified", None), ("fail", "axis-not-in-image")]
    assert validator.report["cells"][0]["resolved"]["image_pinned"].startswith(f"{registry}/own@sha256:")
    assert len(pushed_cells(registry, "own")) == 1


@quick
def test_existing_images_need_no_docker(validator, images, plain_image, session_engine, registry):
    setting_up = images("setup:1", 'ENV FAKE_TORCH=segfault\nENTRYPOINT ["env", "FAKE_TORCH="]')
    application = images("application:1", 'ENTRYPOINT ["echo", "serving"]')
    no_python = images("bare:1", on=standins.system(session_engine[0]))
    matrix = image_cells(plain_image, setting_up, application, no_python, f"{registry}/plain:missing")

    assert validator.run(matrix, "--gpus", "none", "--jobs", "5") == 1

    unverified = ("unverified", None)
    assert validator.outcomes == [*[unverified] * 3, ("fail", "python-missing"), ("error", "image-tag-not-found")]
    cells = validator.report["cells"]
    assert ["bypassed" in " ".join(cell["notes"]) for cell in cells[:3]] == [False, False, True]
    digest = fetch(registry, "plain", "manifests/1").headers["Docker-Content-Digest"]
    assert cells[0]["resolved"]["digest"] == digest


@quick
def test_a_gpu_that_does_not_reach_the_pod_is_an_error(validator, plain_image):
    assert validator.run(image_cells(plain_image)) == 3
    assert validator.outcomes == [("error", "gpu-not-attached")]


def test_a_cluster_without_gpus_needs_the_flag(validator, cluster, plain_image):
    unlabelled = {"metadata": {"labels": {"nvidia.com/gpu.product": None}}}
    labelled = {"metadata": {"labels": {"nvidia.com/gpu.product": "Tesla-T4"}}}
    flags = ["--resource", f"{GPU}-of-another-kind"]
    with cluster.patched(cluster.path("nodes", "real"), unlabelled, labelled):
        assert validator.run(image_cells(plain_image), *flags) == 3
        assert "--allow-no-gpu" in validator.said
        assert validator.run(image_cells(plain_image), *flags, "--allow-no-gpu") == 0
    assert validator.outcomes == [("unverified", None)]


def test_a_secret_reaches_a_check_only_through_a_secret(
    validator, cluster, session_engine, registry, wheels, base_template
):
    check = {"name": "token", "run": f'test "$(printf %s "$API_TOKEN" | wc -c)" = {len(PASSWORD)}'}
    matrix = {"cuda": "13.0", "torch": "2.14.1", "base_image": base_template, "wheelhouse": str(wheels)}
    matrix |= {"env": {"API_TOKEN": "${GIVEN_TOKEN}"}, "checks": [check]}
    flags, env = ["--registry", f"{registry}/secret", "--gpus", "none"], {**session_engine[1], "GIVEN_TOKEN": PASSWORD}
    before, role = len(cluster.audit()), cluster.path("roles", "validator")

    assert validator.run(matrix, *flags, env=env) == 3
    assert validator.outcomes == [("error", "cluster-access-denied")]

    rules = cluster.request("GET", role).json()["rules"]
    wider = [*rules, {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}]
    with cluster.patched(role, {"rules": wider}, {"rules": rules}):
        assert validator.run(matrix, *flags, env=env) == 0
    assert {check["name"]: check["status"] for check in validator.report["cells"][0]["checks"]}["token"] == "pass"
    assert "configmaps" not in {entry["objectRef"]["resource"] for entry in cluster.audit()[before:]}
    wait_for(lambda: not cluster.all("secrets"))


def test_built_cells_need_a_registry(validator, wheels):
    assert validator.run({"cuda": "13.0", "torch": "2.14.1", "wheelhouse": str(wheels)}) == 2
    assert "--registry" in validator.said


def test_clean_removes_what_was_built(validator, cli, session_engine, registry, wheels, base_template):
    client, engine = session_engine
    env = {**engine, "VALIDATOR_STORE": "validator-cluster-clean"}
    matrix = {"cuda": "13.0", "torch": "2.14.1", "base_image": base_template, "wheelhouse": str(wheels)}
    assert validator.run(matrix, "--registry", f"{registry}/cleaned", "--gpus", "none", env=env) == 0
    assert client.images.list(filters={"label": "validator.kind=cell"})

    assert cli("clean", env=env).returncode == 0

    assert not client.images.list(all=True, filters={"label": "validator.store=validator-cluster-clean"})


def test_real_torch(validator, session_engine, registry):
    client, engine = session_engine
    client.images.push(standins.cuda_base(client, f"{registry}/real-cuda:13.0.2", "13.0.2"))
    matrix = {"cuda": "13.0", "torch": "2.14.1", "base_image": f"{registry}/real-cuda:{{cuda}}"}

    assert validator.run(matrix, "--registry", f"{registry}/real", "--allow-no-gpu", env=engine, seconds=3000) == 0

    (cell,) = validator.report["cells"]
    assert (cell["verdict"], cell["loaded"]["torch"], cell["loaded"]["nvrtc"]) == ("unverified", "2.14.1+cu130", "13.0")
    passed = {check["name"] for check in cell["checks"] if check["status"] == "pass"}
    assert {"identity", "torch-import", "cudnn-load"} <= passed
