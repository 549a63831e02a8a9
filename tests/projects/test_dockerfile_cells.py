"""Cells from a project's own Dockerfile, with a real engine and real BuildKit."""

import json
import subprocess

import pytest

from tests.support import projects
from tests.support.sites import Outcome
from validator.backends.docker import builds

pytestmark = pytest.mark.engine

TOKEN = "a-token-for-the-build-only"


@pytest.fixture
def site(docker_site, two_bases, tmp_path_factory):
    """Its matrices name no base_image, so a base keeps the repository that the Dockerfile names."""
    del docker_site.settings["base_image"]
    docker_site.env |= projects.with_buildx(tmp_path_factory.mktemp("docker"))
    docker_site.flags += ["--suite", "quick"]
    docker_site.base = f"{two_bases}:13.0.1-runtime-ubuntu24.04"
    docker_site.install = f"pip install --index-url {docker_site.index.url} numpy"
    return docker_site


def loaded(outcome):
    return [(cell["loaded"]["nvrtc"], cell["loaded"]["torch"]) for cell in outcome.cells]


def test_a_literal_base_is_swapped_and_a_pinned_torch_is_caught(site):
    text = f"# the service\nFROM {site.base} AS app\nRUN {site.install} \\\n    torch==2.11.0\n"
    dockerfile = site.write("Dockerfile", text)
    keys = {"cuda": ["13.0", "13.1"], "torch": ["2.11", "2.14"], "exclude": {"cuda": "13.0", "torch": "2.14"}}
    outcome = site.run(dockerfile="Dockerfile", **keys)
    assert outcome.verdicts == ["unverified", "unverified", "fail axis-not-in-image"], outcome
    assert loaded(outcome) == [("13.0", "2.11.0+cu130"), ("13.1", "2.11.0+cu130"), ("13.1", "2.11.0+cu130")]
    cause = outcome.cells[2]["causes"][0]
    assert cause["summary"] == "the image has torch 2.11.0, but the cell asks for torch 2.14"
    assert "Dockerfile:4 pins torch 2.11.0: add `ARG PYTORCH_VERSION=2.11.0`" in cause["fix"]
    assert dockerfile.read_text() == text

    locked = Outcome(site.cli("run", *site.flags, "--locked", site.out, "--out", "again"), site.folder / "again")
    assert (locked.verdicts, "building" in locked.stderr) == (outcome.verdicts, False), locked

    projects.as_measured(outcome)
    patch = json.loads(site.cli("recommend", "--format", "json").stdout)["diff"]
    assert f"+FROM {site.base.replace('13.0.1', '13.1.1')} AS app" in site.cli("recommend").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=site.folder, check=True)
    assert dockerfile.read_text() == text.replace("13.0.1", "13.1.1")
    assert "was built from your own Dockerfile" in site.cli("build").stderr


def test_arguments_a_cache_mount_a_heredoc_and_a_secret_go_through_buildkit(site, two_bases, registry):
    files = {
        "docker/Dockerfile": f"""
            # syntax={registry}/docker/dockerfile:1
            ARG CUDA_VERSION=13.0.1
            FROM {two_bases}:${{CUDA_VERSION}}-runtime-ubuntu24.04 AS runtime
            ARG RELEASE=2.11.0
            RUN --mount=type=cache,target=/root/.cache/pip {site.install} torch==$RELEASE
            RUN <<EOF
            echo "from the heredoc" > /written
            EOF
            COPY app.py . /app/
            RUN --mount=type=secret,id=token,required cat /run/secrets/token && wc -c < /run/secrets/token > /length
            FROM runtime AS dev
            RUN false
        """,
        "app.py": "",
        "weights.bin": "",
        ".dockerignore": "*.bin\n",
    }
    projects.write(site.folder, files)
    build = {"path": "docker/Dockerfile", "target": "runtime", "args": {"RELEASE": "{torch}"}}
    build["secrets"] = {"token": "${BUILD_VALUE}"}
    script = f"grep heredoc /written && grep {len(TOKEN)} /length && ls /app/app.py && ! ls /app/*.bin /app/*-out"
    cells = [{"cuda": "13.0", "torch": "2.11"}, {"cuda": "13.1", "torch": "2.14"}]
    keys = {"cuda": None, "torch": None, "include": cells, "checks": [{"name": "files", "run": script}]}
    outcome = site.run(dockerfile=build, env={"BUILD_VALUE": TOKEN}, **keys)
    assert outcome.verdicts == ["unverified"] * 2, outcome
    assert loaded(outcome) == [("13.0", "2.11.0+cu130"), ("13.1", "2.14.1+cu130")]
    assert [outcome.checks(1)[name]["status"] for name in ("files", "dockerfile axes")] == ["pass", "pass"]
    resolved = outcome.cells[1]["resolved"]
    assert resolved["dockerfile"]["args"] == {"CUDA_VERSION": "13.1.1", "RELEASE": "2.14.1"}
    assert [change["new"] for change in resolved["dockerfile"]["changes"]] == [
        "ARG CUDA_VERSION=13.1.1",
        "ARG RELEASE=2.14.1",
    ]
    image = [site.client.api.history(resolved["digest"]), site.client.api.inspect_image(resolved["digest"])]
    assert TOKEN not in json.dumps([image, outcome.report]) + outcome.log(0) + outcome.log(1) + outcome.stderr
    assert "dockerfile:1 could not be pulled" in outcome.stdout
    assert "***" in outcome.log(0)


def test_without_axes_it_is_built_as_it_stands_and_resume_sees_a_change(site):
    site.write("Dockerfile", f"FROM {site.base}\nCOPY pins.txt .\nRUN {site.install} -r pins.txt\n")
    site.write("pins.txt", "torch==2.11.0")
    flags = ["--dockerfile", "Dockerfile", "--set", "network=host"]
    first = site.again(*flags)
    assert (first.cell["id"], first.verdicts, loaded(first)) == (
        "dockerfile",
        ["unverified"],
        [("13.0", "2.11.0+cu130")],
    )
    assert "probing" not in site.again(*flags, "--resume").stderr
    site.write("pins.txt", "torch==2.14.1")
    assert loaded(site.again(*flags, "--resume")) == [("13.0", "2.14.1+cu130")]


@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_a_failed_step_is_the_cells_result(site, builder):
    if builder == "classic":
        without_buildx(site)
    steps = 'ARG PYTORCH_VERSION=2.11.0\nRUN echo fine\nRUN {} "torch==$PYTORCH_VERSION"\nCOPY . /app'
    site.write("Dockerfile", f"FROM {site.base}\n{steps.format(site.install)}\n")
    site.write(".dockerignore", "*.yaml")
    checks = [{"name": "files", "run": "ls /app/Dockerfile && ! ls /app/matrix.yaml"}]
    outcome = site.run(dockerfile="Dockerfile", cuda="13.1", torch=["2.14.1", "2.12.0"], checks=checks)
    assert (outcome.code, outcome.verdicts) == (1, ["unverified", "fail no-matching-wheel"]), outcome
    assert loaded(outcome)[0] == ("13.1", "2.14.1+cu130")
    summary = outcome.cells[1]["causes"][0]["summary"]
    assert summary.startswith("Dockerfile:4 failed" if builder == "buildkit" else "Dockerfile failed")
    assert "at `RUN pip install" in summary and "No matching distribution found for torch==2.12.0" in summary


def without_buildx(site):
    if builds.find_buildx():
        pytest.skip("buildx is installed for the whole machine")
    del site.env["DOCKER_CONFIG"]


def test_the_classic_builder_is_never_given_a_heredoc(site):
    without_buildx(site)
    site.write("Dockerfile", f"FROM {site.base}\nRUN <<EOF\nfalse\nEOF\n")
    outcome = site.run(dockerfile="Dockerfile", cuda=None, torch=None)
    assert outcome.verdicts == ["error buildkit-missing"], outcome
    assert "Dockerfile:2 uses a heredoc" in outcome.cell["causes"][0]["summary"]


def test_a_base_that_cannot_be_swapped_is_caught(site, registry):
    site.client.api.tag(site.base, f"{registry}/team/ours", "stable")
    site.write("Dockerfile", f"FROM {registry}/team/ours:stable\nRUN {site.install} torch==2.11.0\n")
    build = {"args": {"CUDA_VERSION": "{cuda}"}}
    outcome = site.run(dockerfile=build, cuda=["13.0", "13.1"], torch=None)
    site.client.images.remove(f"{registry}/team/ours:stable")
    assert outcome.verdicts == ["unverified", "fail axis-not-in-image"], outcome
    assert "the toolkit of CUDA 13.0.1, but the cell asks for CUDA 13.1" in outcome.cells[1]["causes"][0]["summary"]
    assert "Dockerfile has no `ARG CUDA_VERSION`, so that argument has no effect" in outcome.cells[1]["notes"]
