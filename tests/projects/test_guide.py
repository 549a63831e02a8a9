"""Follows docs/projects.md, and builds Dockerfiles with real wheels."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

from tests.support import fakes, projects, standins
from tests.support.sites import ROOT, Outcome

pytestmark = pytest.mark.engine

GUIDE = (ROOT / "docs/projects.md").read_text("utf-8").partition("## What can my project")[2].partition("\n## ")[0]


def follow(site, guide):
    """Gives the run, and what `recommend` printed. No file is edited between the commands."""
    blocks = dict(re.findall(r"```(dockerfile|requirements)\n(.*?)```", guide, re.S))
    projects.write(site.folder, {"Dockerfile": blocks["dockerfile"], "requirements.txt": blocks["requirements"]})
    more = {
        "init": ["--gpu", "H100", "--offline", *(f"--set={key}={value}" for key, value in site.settings.items())],
        "plan": ["--gpu", "H100"],
        "run": site.flags,
    }
    for line in re.findall(r"^validator (.*)", guide, re.M):
        command, *words = shlex.split(line, comments=True)
        done = site.cli(command, *words, *more.get(command, ()))
        print(done.stderr[-1000:], done.stdout)
        assert done.returncode == (1 if command == "run" else 0), done.stderr + done.stdout
        if command == "run":
            outcome = Outcome(done, site.out)
            projects.as_measured(Outcome(done, site.out))
    return outcome, done.stdout


def test_the_guide_with_stand_in_wheels(docker_site, tmp_path_factory):
    """The stand-ins are all for CUDA 13, so here it is a pin that holds the service back."""
    wheels = shutil.copytree(docker_site.index.folders["simple"], tmp_path_factory.mktemp("guide") / "wheels")
    docker_site.index.folders["simple"] = wheels
    fakes.torch_wheels(wheels, "2.12.0", "9.20.0.48")
    fakes.torch_wheels(wheels, "2.16.0+cu132", "9.20.0.48")
    fakes.wheel(wheels, "nvidia-cuda-runtime", "13.2.51", tag=fakes.linux_tag())
    for version, needs in (("1.2.1", "torch<2.14"), ("1.3.0", "torch")):
        fakes.wheel(wheels, "faster-whisper", version, {"faster_whisper.py": ""}, requires=[needs])
    guide = GUIDE.replace("12.8.1", "13.0.1").replace("2.9.1", "2.11.0").replace(" libsndfile1", "")
    outcome, advice = follow(docker_site, guide)
    assert outcome.verdicts == ["unverified", "unverified", "fail dependency-conflict"], outcome
    assert "faster-whisper==1.2.1 (requirements.txt:2) holds" in outcome.cells[2]["causes"][0]["summary"]
    assert "-torch==2.11.0\n+torch==2.12.0\n" in advice


@pytest.fixture
def real_site(docker_site, registry):
    """With PyPI, and with stand-ins for the bases of two CUDA majors."""
    site, repository = docker_site, f"{registry}/two-majors/cuda"
    site.settings["base_image"] = repository
    del site.settings["index_url"]
    certificates = Path("/etc/ssl/certs/ca-certificates.crt")  # For an index behind a proxy that signs for it.
    for cuda in ("12.8.1", "13.0.1", "13.2.1"):
        bare = standins.cuda_base(site.client, f"validator-test/cuda:{cuda}", cuda, python=True)
        tag, steps = f"{repository}:{cuda}-runtime-ubuntu24.04", "COPY ca.pem /\nENV PIP_CERT=/ca.pem"
        site.client.images.push(projects.with_pip(site.client, bare, tag, steps, {"ca.pem": certificates}))
    return site


@pytest.mark.wheels
@pytest.mark.long
def test_the_guide_with_real_wheels(real_site):
    outcome, advice = follow(real_site, GUIDE)
    assert outcome.verdicts == ["unverified", "unverified", "fail cuda-library-not-found"], outcome
    assert "ctranslate2" in outcome.cells[2]["causes"][0]["summary"]
    assert "-torch==2.9.1\n+torch==2.10.0\n" in advice


@pytest.mark.wheels
@pytest.mark.long
def test_dockerfiles_with_real_wheels(real_site, tmp_path_factory):
    site = real_site
    site.env |= projects.with_buildx(tmp_path_factory.mktemp("docker"))
    site.flags += ["--suite", "quick", "--jobs", "1"]
    steps = """
        ARG RELEASE=2.10.0
        RUN --mount=type=cache,target=/root/.cache/pip <<EOF
        pip install numpy torch==$RELEASE
        EOF
    """  # The same in both files, so that each torch is installed only once.
    bases = {
        "arguments": "ARG CUDA_VERSION=12.8.1\nFROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04",
        "literal": "FROM nvidia/cuda:12.8.1-runtime-ubuntu24.04",
    }
    rows = [{"cuda": "12.8", "torch": "2.10"}, {"cuda": "13.0", "torch": "2.11"}]
    for name, base in bases.items():
        site.write(name, base + textwrap.dedent(steps))
        outcome = site.run(
            dockerfile={"path": name, "args": {"RELEASE": "{torch}"}}, cuda=None, torch=None, include=rows
        )
        print(outcome)
        assert outcome.verdicts == ["unverified"] * 2, outcome
        loaded = [(cell["loaded"]["nvrtc"], cell["loaded"]["torch"]) for cell in outcome.cells]
        assert loaded == [("12.8", "2.10.0+cu128"), ("13.0", "2.11.0+cu130")]
    caught = site.run(dockerfile="literal", cuda="12.8", torch="2.11")
    print(caught)
    assert caught.verdicts == ["fail axis-not-in-image"], caught
    assert "torch 2.10.0, but the cell asks for torch 2.11" in caught.cell["causes"][0]["summary"]
