"""`validator build`, and `run --image` on what it makes."""

import json
import shutil
import subprocess

import pytest

from tests.support import binaries, fakes, standins
from tests.support.sites import Outcome, child_env

pytestmark = pytest.mark.engine
CELL = "cuda13.0-cudnn9.29-torch2.14.1"
ODD = 'a "quoted" $HOME \\ value'


@pytest.mark.empty_store
def test_a_built_image_is_probed_pushed_and_pulls_back(docker_site, registry):
    site, tag = docker_site, f"{registry}/team/torch:1"
    fakes.wheel(site.folder / "dist", "mine", "1.0", {"mine.py": ""})
    variables = {"ODD": ODD, "API_TOKEN": "hunter2-hunter2"}
    measured = site.run(cudnn="9.29", packages=["dist/*.whl"], variables=variables)
    assert "hunter2" not in json.dumps(measured.report)

    built = site.cli("build", "--cell", CELL, "--gpus", "none", "--tag", tag, "--push")
    assert built.returncode == 0, built.stderr
    assert "set API_TOKEN when you run it" in built.stderr
    assert Outcome(built, site.out / "build").checks()["import mine"]["status"] == "pass"
    config = site.client.api.inspect_image(tag)["Config"]
    assert {f"ODD={ODD}", "NVIDIA_VISIBLE_DEVICES=all"} <= set(config["Env"])
    assert "hunter2" not in json.dumps(config)

    site.client.images.remove(tag)
    site.cli("clean")
    pulled = site.again("--image", tag)
    assert (pulled.verdicts, f"pulling {tag}" in pulled.stderr) == (["unverified"], True), pulled
    assert [pulled.cell["loaded"][name] for name in ("torch", "cudnn", "nvrtc")] == ["2.14.1+cu130", "9.29.0", "13.0"]
    site.client.images.remove(tag)


def test_the_export_builds_without_this_tool(docker_site):
    site, tag = docker_site, "validator-test/exported:1"
    pinned = site.run(cudnn="9.29").cell["resolved"]["image_pinned"]
    assert site.cli("build", "--cell", CELL, "--export", "context").returncode == 0
    assert pinned in (site.folder / "context/Dockerfile").read_text()
    assert site.cli("build", "--cell", CELL, "--export", "context").returncode == 2
    if shutil.which("docker"):
        command = ["docker", "build", "--network", "host", "--tag", tag, "context"]
        subprocess.run(command, cwd=site.folder, env=child_env(site.env), check=True, capture_output=True)
    else:
        site.client.images.build(path=str(site.folder / "context"), tag=tag, network_mode="host", rm=True)
    script = ["python", "-c", "import torch; print(torch.backends.cudnn.version())"]
    assert site.client.containers.run(tag, script, remove=True, network_mode="none").split()[-1] == b"92900"
    site.client.images.remove(tag)


def test_an_image_is_tested_as_its_cell_was_or_not_built(docker_site, registry):
    site, tag = docker_site, f"{registry}/team/checked:1"
    checks = [{"name": "mine", "run": 'test "$MODE $THREADS $HF_TOKEN" = "fast 8 $(echo hunter)22"'}]
    env, build = {"CORES": 8, "HF_TOKEN": "hunter22"}, ["build", "--cell", CELL, "--gpus", "none", "--tag", tag]
    variables = {"MODE": "fast", "THREADS": "${CORES}", "HF_TOKEN": "${HF_TOKEN}"}
    assert site.run(cudnn="9.29", checks=checks, variables=variables, env=env).code == 0
    attempts = [
        ([], env),
        (["--matrix", "matrix.yaml"], {"CORES": 8}),
        (["--matrix", "matrix.yaml"], env | {"CORES": 4}),
    ]
    assert [site.cli(*build, "--push", *flags, env=values).returncode for flags, values in attempts] == [2, 2, 1]
    assert site.client.images.list(tag) == []
    site.cli(*build, "--matrix", "matrix.yaml", env=env, check=True)
    in_image = dict(entry.split("=", 1) for entry in site.client.api.inspect_image(tag)["Config"]["Env"])
    assert [in_image.get(name) for name in variables] == ["fast", "8", None]
    site.client.images.remove(tag)


@pytest.mark.parametrize(("cudnn", "loaded"), [("9.29", b"92900"), ("bundled", b"92400")])
def test_a_later_install_keeps_the_measured_versions(docker_site, wheel_folder, tmp_path, cudnn, loaded):
    site, tag = docker_site, f"validator-test/kept:{cudnn}"
    served = site.index.folders["simple"] = shutil.copytree(wheel_folder, tmp_path / "served")
    fakes.wheel(served, "addon", "1.0", {"addon.py": ""}, requires=["torch==2.14.1"])
    fakes.wheel(served, "addon", "2.0", {"addon.py": ""}, requires=["torch==2.11.0"])
    site.cli("build", "--cell", site.run(cudnn=cudnn).cell["id"], "--gpus", "none", "--tag", tag, check=True)
    show = "import addon, torch; print(torch.__version__, torch.backends.cudnn.version())"
    script = f"uv pip install --index-url {site.index.url} addon && python -c '{show}'"
    said = site.client.containers.run(tag, ["sh", "-c", script], remove=True, network_mode="host")
    assert said.split()[-2:] == [b"2.14.1+cu130", loaded]
    site.client.images.remove(tag)


def test_no_step_of_the_build_asks_for_the_gpus(docker_site):
    """Where `nvidia` is the default runtime, it goes by this variable."""
    site, tag = docker_site, "validator-test/steps:1"
    site.run(cudnn="9.29")
    site.cli("build", "--cell", CELL, "--export", "context", check=True)
    dockerfile = site.folder / "context/Dockerfile"
    dockerfile.write_text(dockerfile.read_text().replace("\nRUN ", '\nRUN test "$NVIDIA_VISIBLE_DEVICES" = void && '))
    built, _ = site.client.images.build(path=str(dockerfile.parent), tag=tag, network_mode="host", rm=True)
    assert "NVIDIA_VISIBLE_DEVICES=all" in built.attrs["Config"]["Env"]
    site.client.images.remove(tag)


def test_only_what_was_measured_to_work_is_built(docker_site):
    docker_site.run(cudnn=["9.20", "9.29"])
    assert docker_site.cli("build", "--gpus", "none").returncode != 0  # `unverified` is never recommended.
    refused = docker_site.cli("build", "--cell", "cuda13.0-cudnn9.20-torch2.14.1", "--gpus", "none")
    assert (refused.returncode, "not measured to work" in refused.stderr) == (2, True)


def test_an_image_that_differs_from_its_cell_is_discarded(docker_site):
    report = docker_site.run(cudnn="9.29").report
    report["cells"][0]["loaded"]["cudnn"] = "9.28.0"
    saved = docker_site.write("edited.json", json.dumps(report))
    built = docker_site.cli("build", saved, "--cell", CELL, "--gpus", "none", "--tag", "validator-test/wrong:1")
    assert (built.returncode, "it loaded cudnn 9.29.0, and the cell 9.28.0" in built.stderr) == (1, True)
    assert docker_site.client.images.list("validator-test/wrong") == []


EXISTING = {
    "hidden-venv": "RUN mkdir -p /srv/app && mv /opt/venv /srv/app/env\nENV PATH=/usr/bin:/bin VIRTUAL_ENV=\nUSER 1234",
    "system": "RUN mv /opt/venv/lib/*/site-packages/* /usr/local/lib/python3*/dist-packages && rm -r /opt/venv",
    "no-cuda-python": "RUN rm -r /opt/venv/lib/*/site-packages/cuda*",
    "activating": 'COPY activate /\nENTRYPOINT ["/activate"]\nRUN mv /usr/local/cuda /opt/toolkit',
    "application": 'ENTRYPOINT ["python", "-c", "print(\'serving\')"]',
    "no-torch": "RUN rm -r /opt/venv",
    "no-shell": "RUN rm -r /opt/venv /usr/bin/python3* /bin/sh",
}


def test_existing_images_are_tested_as_they_are(docker_site, registry):
    site, client = docker_site, docker_site.client
    site.run(cudnn="9.29", packages=["cuda-bindings"])
    site.cli("build", "--cell", CELL, "--gpus", "none", "--tag", "validator-test/existing:0", check=True)
    files = {"activate": b'#!/bin/sh\nexport LD_LIBRARY_PATH=/opt/toolkit/lib64\nexec "$@"\n'}
    tags = [
        standins.build(client, f"validator-test/existing:{name}", f"FROM validator-test/existing:0\n{steps}", files)
        for name, steps in EXISTING.items()
    ]
    outcome = site.run(cuda=None, torch=None, image=[*tags, f"{registry}/absent:1"])
    broken = ["fail torch-not-installed", "error python-unavailable", "error image-tag-not-found"]
    assert outcome.verdicts == ["unverified"] * 5 + broken, outcome
    assert [outcome.checks(index)["nvrtc"]["facts"]["launcher"] for index in (1, 2)] == ["cuda-python", "ctypes"]
    assert outcome.cells[3]["loaded"]["libraries"]["kernel"][-1].startswith("/opt/toolkit/")
    assert ["bypassed" in "".join(cell["notes"]) for cell in outcome.cells[:5]] == [False] * 4 + [True]
    for tag in (*tags, "validator-test/existing:0"):
        client.images.remove(tag)


def test_a_cell_without_torch_finds_its_cudnn_in_its_shell_and_in_its_image(docker_site):
    site, tag = docker_site, "validator-test/torchless:built"
    kernels = {"kernels/__init__.py": "", "kernels/libkernels.so": binaries.elf(binaries.fatbin("sm_90"))}
    wheel = fakes.wheel(site.folder, "kernels", "1.0", kernels, tag=fakes.linux_tag())
    show = "import ctypes, os; print(ctypes.CDLL('libcudnn.so.9').cudnnGetVersion(), os.environ['LD_LIBRARY_PATH'])"
    cell = site.run(torch=None, cudnn="9.29", packages=[wheel.name], variables={"LD_LIBRARY_PATH": "/mine"}).cell
    in_shell = site.cli("shell", cell["id"], *site.flags, "--", "python", "-c", show, check=True).stdout
    built = site.cli("build", "--cell", cell["id"], "--gpus", "none", "--tag", tag)
    assert built.returncode == 0, built.stdout + built.stderr
    in_image = site.client.containers.run(tag, ["python", "-c", show], remove=True, network_mode="none").decode()
    site.client.images.remove(tag)
    for said in (in_shell, in_image):
        assert (said.split()[-2], said.split()[-1].split(":")[1:]) == ("92900", ["/mine"])


def test_a_cell_with_no_gpu_code_can_only_be_exported(docker_site):
    site, tag = docker_site, "validator-test/torchless:bare"
    cell = site.run(torch=None, checks=[{"name": "mine", "run": "true"}]).cell
    refused = site.cli("build", "--cell", cell["id"], "--gpus", "none", "--matrix", "matrix.yaml")
    assert (refused.returncode, "--export" in refused.stderr) == (2, True)
    site.cli("build", "--cell", cell["id"], "--export", "context", check=True)
    assert "None" not in (site.folder / "context/Dockerfile").read_text()
    site.client.images.build(path=str(site.folder / "context"), tag=tag, network_mode="host", rm=True)
    site.client.images.remove(tag)
