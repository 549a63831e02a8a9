"""A real torch and real cuDNNs, with no GPU, from a base that has no Python."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import standins
from tests.support.sites import ROOT, Outcome, child_env
from validator.resolving.locks import find_uv

pytestmark = [pytest.mark.wheels, pytest.mark.empty_store]


def use_pypi(site):
    del site.settings["index_url"]
    return site


def disk_use(site):
    if site.backend == "docker":
        return next(
            v["UsageData"]["Size"] for v in site.client.df()["Volumes"] if v["Name"] == os.environ["VALIDATOR_STORE"]
        )
    return int(subprocess.check_output(["du", "-sb", f"{os.environ['VALIDATOR_HOME']}/store"]).split()[0])


@pytest.fixture(
    params=[pytest.param("local", marks=pytest.mark.long), pytest.param("docker", marks=pytest.mark.engine)]
)
def real_site(request):
    site = use_pypi(request.getfixturevalue(f"{request.param}_site"))
    if request.param == "docker":
        repository = f"{request.getfixturevalue('registry')}/bare/cuda"
        tag = standins.cuda_base(site.client, f"{repository}:13.0.1-runtime-ubuntu24.04", "13.0.1")
        site.client.images.push(tag)
        site.client.images.remove(tag)
        site.settings["base_image"] = repository
    yield site
    site.cli("clean", "--backend", site.backend)


def test_each_cell_loads_its_own_cudnn_and_a_mixture_is_caught(real_site):
    site = real_site
    site.run(cudnn="9.29")
    before = disk_use(site)
    outcome = site.run(cudnn=["9.20", "9.29"])
    assert outcome.verdicts == ["fail cudnn-version-incompatible", "unverified"], outcome
    assert [cell["loaded"]["cudnn"][:4] for cell in outcome.cells] == ["9.20", "9.29"]
    assert outcome.checks()["nvrtc"]["facts"]["launcher"] == "cuda-python"
    wheel = next(pin["size"] for pin in outcome.cells[0]["resolved"]["lock"] if "cudnn" in pin["name"])
    assert wheel < disk_use(site) - before < 1.5 * wheel  # It takes 1.35 times its size when unpacked.

    # The front library of 9.20 looks for its parts on the loader's path first, and reports their version.
    newer = next(path for path in outcome.cells[1]["loaded"]["libraries"]["torch"] if "libcudnn_graph" in path)
    mixed = site.run(cudnn="9.20", variables={"LD_LIBRARY_PATH": f"{Path(newer).parent}:/usr/local/cuda/lib64"})
    assert "no wheel to download" in mixed.stderr
    assert (mixed.verdicts, mixed.cell["loaded"]["cudnn"][:4]) == (["fail cudnn-sublibrary-mismatch"], "9.29"), mixed

    if site.backend == "local":
        Path(newer).with_name("libcudnn_adv.so.9").unlink()
        partial = site.run(cudnn="9.29")
        assert (partial.verdicts, partial.checks()["cudnn-parts"]["status"]) == (
            ["fail cudnn-sublibrary-not-found"],
            "fail",
        )


@pytest.mark.engine
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(docker_site, tmp_path, source):
    env = {name: value for name, value in child_env(docker_site.env).items() if name != "PYTHONPATH"}

    def call(*command):
        return subprocess.run(list(map(str, command)), cwd=tmp_path, env=env, capture_output=True, text=True)

    if source == "wheel":
        call(find_uv(), "build", "--out-dir", "dist", ROOT).check_returncode()
    package = next(tmp_path.glob("dist/*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    call(find_uv(), "venv", "--python", sys.executable, "installed").check_returncode()
    call(find_uv(), "pip", "install", "--python", "installed", package).check_returncode()
    docker_site.matrix()
    outcome = Outcome(call("installed/bin/validator", "run", *docker_site.flags, "--save", "html"), docker_site.out)
    assert (outcome.code, outcome.verdicts) == (0, ["unverified"]), outcome


@pytest.mark.long
def test_broken_gpu_packages_are_named_and_their_printed_fixes_heal_them(local_site):
    site = use_pypi(local_site)
    healthy = ["bitsandbytes==0.50.2", "torchvision==0.29.2"]
    broken = {"onnxruntime-gpu": "==1.26.0", "ctranslate2": "==4.9.4", "torchcodec": "==0.10.0"}
    try:
        first = site.run(suite="quick", packages=[*healthy, *map("".join, broken.items())])
        assert (first.cell["verdict"], first.code) == ("fail", 1), first
        roots = {cause["package"]: cause for cause in reversed(first.cell["causes"])}
        assert {name: cause["id"] for name, cause in roots.items()} == {
            "onnxruntime-gpu": "cuda-library-not-found",
            "ctranslate2": "cuda-library-not-found",
            "torchcodec": "extension-built-for-other-torch",
        }

        fixed = list(healthy)
        for name, cause in roots.items():
            fixed += re.findall(r" '(\S+)'", cause["fix"])
            fixed += [] if cause["fix"].startswith(f"replace {name}") else [name + broken[name]]
        second = site.run(suite="quick", packages=fixed)
        assert (second.verdicts, second.code) == (["unverified"], 0), second
        loaded = {package["name"] for package in second.cell["packages"] if package["verified"] == "loaded"}
        assert loaded == {*broken, "bitsandbytes", "torchvision"}

        clash = site.run(suite="quick", packages=["nvidia-nccl-cu12==2.27.5"])
        assert clash.verdicts == ["fail package-overwritten"], clash
        assert clash.cell["causes"][0]["package"] == "nvidia-nccl-cu12"
    finally:
        site.cli("clean", "--backend", "local")
