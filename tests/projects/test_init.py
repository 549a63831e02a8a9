"""From a project's files to its stack, and to a matrix."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import fakes
from tests.support.matrices import cells, matrix
from validator.commands import init, solve
from validator.commands.hosts import HostChoice
from validator.matrix.model import Site
from validator.model import CellResult, Pin, Resolved
from validator.projects import dependencies, discovery, needs, upgrades
from validator.projects.readings import Choices
from validator.solving.answers import Answer, Solution
from validator.util.errors import UsageError
from validator.util.tasks import Silence

SERVICE = {
    "docker/gpu.Dockerfile": """
        ARG CUDA_VERSION=12.4.1
        FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu22.04 AS builder
        RUN apt-get update && apt-get install -y --no-install-recommends gcc python3.11-venv
        WORKDIR /build
        COPY deps/serve.txt requirements.txt
        RUN python3.11 -m venv /env && /env/bin/pip install -U pip wheel && \\
            /env/bin/pip install -qr requirements.txt --extra-index-url https://download.pytorch.org/whl/cu124
        FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu22.04
        RUN apt-get install -y python3.11 ffmpeg libsndfile1=1.0.31-2 libcudnn9-cuda-12
        COPY --from=builder /env /env
    """,
    "docker/cpu.Dockerfile": "FROM python:3.12\nRUN pip install torch==2.1.0",
    "deps/serve.txt": "torch==2.6.0\ntorchaudio==2.6.0\nFaster_Whisper>=1.1\nnvidia-cublas-cu12==12.4.5.8",
}
PROJECTS = {
    "stages and a renamed file": (SERVICE, "12.4 2.6.0 3.11 faster-whisper nvidia-cublas-cu12 torchaudio"),
    "torch from the base": (
        {
            "Containerfile": "FROM pytorch/pytorch:2.5.1-cuda12.1-cudnn9-runtime\nRUN "
            "pip install lion-pytorch einx[torch]"
        },
        "12.1 2.5.1 None einx lion-pytorch",
    ),
    "no CUDA base, and a branch": (
        {
            "Dockerfile": """
                FROM python:3.12.4-slim
                ARG GPU=true WHEEL=cu126
                RUN if [ "$GPU" = true ]; then uv pip install --system torch==2.7 --torch-backend $WHEEL; \\
                    else pip install torch==2.2.0 openvino; fi
            """
        },
        "12.6 2.7.0 3.12",
    ),
    "heredocs and a script": (
        {
            "Dockerfile": """
                FROM ubuntu:24.04
                COPY <<EOF /tmp/needs.txt
                timm  # the models
                EOF
                RUN <<EOF
                set -e
                pip install -r /tmp/needs.txt
                EOF
                COPY scripts /opt/scripts
                RUN bash /opt/scripts/torch.sh
            """,
            "scripts/torch.sh": "V=2.8.0\npip install torch==$V+cu129",
        },
        "12.9 2.8.0 None timm",
    ),
    "conda in a Dockerfile": (
        {
            "Dockerfile": "FROM condaforge/miniforge3\nRUN mamba create -yn lab python=3.10 pytorch=2.4 "
            'pytorch-cuda=12.1 -c pytorch && conda run -n lab sh -c "pip install kornia"'
        },
        "12.1 2.4 3.10 kornia",
    ),
    "a cloned repository's files are not the project's": (
        {
            "Dockerfile": "FROM nvidia/cuda:12.8.1-base-ubuntu24.04\nCOPY . .\nRUN pip install -r requirements.txt\n"
            "RUN git clone https://code.test/other.git && cd other && pip install -r extra.txt",
            "requirements.txt": "torch>=2.4\n",
            "extra.txt": "wrong",
        },
        "12.8 None None",
    ),
    "a frozen environment": (
        {"requirements.txt": "torch==2.3.1\nnvidia-cuda-runtime-cu12==12.1.105", ".python-version": "3.11.9"},
        "12.1 2.3.1 3.11 nvidia-cuda-runtime-cu12",
    ),
    "compiled requirements": (
        {
            "requirements.txt": """
                rich==13.9.4              # via -r requirements.in
                sympy==1.13.1
                    # via
                    #   -c limits.txt
                    #   torch
                torch==2.6.0
                    # via shop
            """
        },
        "None 2.6.0 None rich",
    ),
    "extras that leave the CUDA open": (
        {
            "pyproject.toml": """
                [project]
                name = "a"
                optional-dependencies = { old = ["torch==2.8.0+cu126"], new = ["torch==2.8.0+cu128"] }
            """
        },
        "None 2.8.0 None",
    ),
    "a workflow with several stacks": (
        {".github/workflows/a.yml": "jobs: {a: {strategy: {matrix: {cuda: [12.6, 12.8], torch: [2.8.0]}}}}"},
        "None 2.8.0 None",
    ),
    "a pyproject.toml with only tools": (
        {"pyproject.toml": "[tool.ruff]", "requirements.txt": "torch==2.9.1\nrich", "requirements-dev.txt": "ruff"},
        "None 2.9.1 None rich",
    ),
    "torch only in an extra": (
        {
            "pyproject.toml": """
                [project]
                name = "a"
                requires-python = ">=3.13"
                dependencies = ["rich"]
                optional-dependencies = { cpu = ["torch==2.7.1+cpu"], gpu = ["torch==2.7.1+cu128", "cupy-cuda12x"] }
            """
        },
        "12.8 2.7.1 None cupy-cuda12x rich",
    ),
    "a workflow with no matrix": (
        {
            ".github/workflows/ci.yml": """
                on: push
                jobs:
                  lint: {runs-on: ubuntu-latest, steps: [{run: pip install ruff}]}
                  test:
                    runs-on: [self-hosted, gpu]
                    container: nvidia/cuda:12.6.3-devel-ubuntu22.04
                    env: {RELEASE: 2.7.1}
                    steps:
                      - {uses: actions/setup-python@v5, with: {python-version: 3.10}}
                      - run: pip install torch==$RELEASE pytest
            """
        },
        "12.6 2.7.1 3.10 pytest",
    ),
}


def draft(source=".", driver="580", gpu="H100", folder="."):
    hosts = HostChoice([driver], [gpu])
    return init.draft_from(Path(source), Choices(), Path(folder), Site(), hosts, Silence(), offline=True)


@pytest.mark.parametrize("name", PROJECTS)
def test_a_project_gives_its_stack_and_a_matrix_that_starts_with_it(project, name):
    files, expected = PROJECTS[name]
    folder, written = project(files), draft()
    found = written.data["found"]
    assert " ".join(map(str, [found["cuda"], found["torch"], found["python"], *found["packages"]])) == expected
    first, *candidates = cells(written.text)
    assert candidates and first.cuda == (found["cuda"] or first.cuda) and first.torch.startswith(found["torch"] or "2")
    dependencies.flatten(matrix(written.text, folder).extras[0].packages)


def test_the_matrix_says_where_each_value_was_found(project):
    project(SERVICE)
    text = draft(folder="ci").text
    for line in (
        "#   cuda: docker/gpu.Dockerfile:8",
        "#   torch: deps/serve.txt:1",
        '- {cuda: "12.4", torch: "2.6.0", python: "3.11", os: "ubuntu22.04", flavor: "runtime"}',
        '- "-r ../deps/serve.txt"  # docker/gpu.Dockerfile:7',
    ):
        assert f"  {line}\n" in text
    assert matrix(text).extras[0].system_packages == ("ffmpeg", "libsndfile1")
    assert "download.pytorch.org" not in text


def test_candidates_suit_the_named_hosts(project):
    project(SERVICE)
    newest = {driver: cells(draft(driver=driver, gpu="A100").text)[-1].cuda for driver in ("570", "580")}
    assert newest["570"].startswith("12.") and newest["580"] == "13.0"
    assert all(cell.cuda >= "12.8" for cell in cells(draft(gpu="RTX 5090").text)[1:])


def test_todays_cell_has_the_build_and_the_python_that_the_project_gets(project):
    project({"Dockerfile": "FROM nvidia/cuda:12.6.3-runtime-ubuntu22.04\nRUN pip install torch==2.8.0"})
    assert cells(draft().text)[0].torch == "2.8.0+cu128"
    project({"other/pyproject.toml": PROJECTS["torch only in an extra"][0]["pyproject.toml"]})
    assert {cell.python for cell in cells(draft("other").text)} == {"3.13"}


def test_a_base_whose_name_tells_no_versions_is_the_first_cell(project):
    project({"Dockerfile": "FROM nvcr.io/nvidia/pytorch:24.10-py3\nRUN pip install peft"})
    assert cells(draft().text)[0].image == "nvcr.io/nvidia/pytorch:24.10-py3"


def test_files_that_disagree_are_named(project):
    dockerfile = "FROM nvidia/cuda:12.4.1-base-ubuntu22.04\nRUN pip install torch==2.5.1+cu121"
    project({"Dockerfile": dockerfile, "requirements.txt": "rich\ntorch==2.4.0"})
    assert discovery.read(Path()).notes == [
        "the files disagree: torch is 2.5.1 in Dockerfile:2, which is taken, but 2.4.0 in requirements.txt:2; "
        "to test another, write it in the first cell",
        "the files disagree: the CUDA toolkit is 12.4.1 in Dockerfile:1, "
        "but torch is built for CUDA 12.1 in Dockerfile:2",
    ]


def test_a_workflow_that_also_tests_todays_stack_does_not_disagree(project):
    workflow = "jobs: {a: {strategy: {matrix: {cuda: [12.8], torch: [2.8.0, 2.9.1]}}}}"
    project({".github/workflows/a.yml": workflow, "requirements.txt": "torch==2.8.0"})
    assert discovery.read(Path()).notes == [
        "to start from another of the project's files, name it after --from: .github/workflows/a.yml"
    ]
    project({"requirements.txt": "torch==2.7.1"})
    assert "but 2.8.0 in .github/workflows/a.yml:1 and 2.9.1 in" in discovery.read(Path()).notes[0]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\r")])
def test_a_project_reads_the_same_however_its_files_were_saved(project, encoding, newline):
    folder = project(SERVICE)
    clean = draft().data["found"]
    for path in map(folder.joinpath, SERVICE):
        path.write_text(f"# caf\u00e9\n{path.read_text()}", encoding, newline=newline)
    assert draft().data["found"] == clean


def test_a_login_in_a_dockerfile_is_not_copied(project):
    project({"Dockerfile": "FROM python:3.12\nRUN pip install -i https://me:hunter22@pkgs.test/simple torch ours"})
    text = draft().text
    assert '"--index-url https://pkgs.test/simple"' in text and "hunter22" not in text


def test_json_writes_nothing_and_plan_accepts_what_is_written(project, cli):
    folder, host = project(SERVICE), ["--driver", "580", "--gpu", "H100", "--offline"]
    printed = json.loads(cli("init", "--from", ".", "--format", "json", *host).stdout)
    assert (list(printed), (folder / "matrix.yaml").exists()) == (["found", "matrix"], False)
    assert "Today: cuda12.4-torch2.6.0-py3.11-ubuntu22.04" in cli("init", "--from", ".", *host).stdout
    assert (folder / "matrix.yaml").read_text() == printed["matrix"]
    planned = cli("plan", "--offline", "--format", "json")
    assert [cell["verdict"] for cell in json.loads(planned.stdout)["cells"]] == ["unverified"] * 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Dockerfile", "FROM a"),
        ("pyproject.toml", "[project]"),
        ("compose.yaml", "include: [a.yaml]\nservices: {}"),
        ("ci.yml", "env: {}\njobs: {}"),
        ("notes.md", "Some words"),
        ("train.yaml", "epochs: 3\nlr: 0.1\ncuda: true"),
        ("playbook.yaml", "- hosts: gpu"),
    ],
)
def test_force_spares_what_is_not_a_matrix(project, name, text):
    folder = project({name: text, "old.yaml": "cuda: [12.8\nmistyped: 1"})
    with pytest.raises(UsageError, match=f"is not a matrix.*init --from {folder / name}"):
        init.check_destination(folder / name, force=True)
    init.check_destination(folder / "old.yaml", force=True)


def test_the_lines_to_change_for_a_cell_that_validator_built(project):
    project(SERVICE | {"deps/serve.txt": "nvidia-cublas-cu12==12.4.5.8\ntorch==2.6.0\ntorchaudio==2.6.0"})
    versions = {"torch": "2.11.0", "torchaudio": "2.11.0", "nvidia-cublas": "13.1.0.3"}
    lock = [Pin(name=name, version=version, url="") for name, version in versions.items()]
    resolved = Resolved(torch="2.11.0+cu130", image="mirror.test/cuda:13.0.2-runtime-ubuntu22.04", lock=lock)
    cell = CellResult(id="", requested={"cuda": "13.0", "torch": "2.11", "python": "3.12"}, resolved=resolved)
    changes, notes = upgrades.for_project(discovery.read(Path()), cell, "x86_64")
    assert [line.split()[-1] for line in "\n".join(upgrades.diff(changes)).splitlines() if line.startswith("+")] == [
        *("b/docker/gpu.Dockerfile", "CUDA_VERSION=13.0.2", "https://download.pytorch.org/whl/cu130"),
        *("b/deps/serve.txt", "+torch==2.11.0", "+torchaudio==2.11.0"),
    ]
    subprocess.run(["git", "apply"], input="\n".join([*upgrades.diff(changes), ""]), text=True, check=True)
    assert discovery.read(Path()).stated("torch") == "2.11.0"
    assert notes == [
        "also drop nvidia-cublas-cu12==12.4.5.8 (deps/serve.txt:1)",
        "also move from Python 3.11 (docker/gpu.Dockerfile:6) to 3.12",
    ]


def test_a_pin_that_changes_gets_the_hash_of_the_tested_wheel(project):
    hashes = f" \\\n    --hash=sha256:{'a' * 64} \\\n    --hash=sha256:{'b' * 64}\n"
    project({"requirements.txt": f"torch==2.6.0{hashes}six==1.0{hashes}"})
    resolved = Resolved(torch="2.11.0+cu130", lock=[Pin(name="torch", version="2.11.0", url="", sha256="c" * 64)])
    changes, _ = upgrades.for_project(discovery.read(Path()), CellResult(id="", resolved=resolved), "x86_64")
    subprocess.run(["git", "apply"], input="\n".join([*upgrades.diff(changes), ""]), text=True, check=True)
    assert [
        (package.text, package.hashes) for package in needs.read_requirements(Path("requirements.txt")).packages
    ] == [
        ("torch==2.11.0", (f"sha256:{'c' * 64}",)),
        ("six==1.0", (f"sha256:{'a' * 64}", f"sha256:{'b' * 64}")),
    ]


@pytest.mark.parametrize(
    "url",
    [
        "https://pkgs.test/ours-1-py3-none-any.whl?token={}",
        "-f https://pkgs.test/?a=1&sig={} ours",
        "-i https://pkgs.test/{}/simple ours",
    ],
)
def test_a_token_in_a_dockerfile_becomes_a_reference(project, url):
    words = " ".join(f"'{word}'" for word in url.format("x7Gh2kPq9ZmB4tRw").split())
    project({"Dockerfile": f"FROM python:3.12\nRUN pip install torch {words}"})
    text = draft().text
    (name,) = re.findall(r"\$\{(\w+)\}", text)
    assert "x7Gh2kPq9ZmB4tRw" not in text and f"Set {name} to it" in text


def drafted_online(site):
    site.write("requirements.txt", "torch==2.11.0\nheld==1.0")
    settings = [f"--set={key}={value}" for key, value in site.settings.items()]
    done = site.cli("init", "--from", ".", "--format", "json", "--gpu", "H100", "--driver", "580", *settings)
    return cells(json.loads(done.stdout)["matrix"]), " ".join(done.stderr.split())


def test_the_candidate_is_the_newest_stack_that_the_packages_allow(local_site, tmp_path_factory):
    wheels = shutil.copytree(local_site.index.folders["simple"], tmp_path_factory.mktemp("solved") / "wheels")
    local_site.index.folders["simple"] = wheels
    fakes.torch_wheels(wheels, "2.12.0", "9.20.0.48")
    fakes.wheel(wheels, "held", "1.0", requires=["torch<2.14"])
    found, said = drafted_online(local_site)
    assert [cell.torch.partition("+")[0] for cell in found] == ["2.11.0", "2.12.0"], said
    assert "built-in tables" not in said


def test_the_tables_stand_in_for_an_index_that_does_not_know_the_packages(local_site):
    (_, *candidates), said = drafted_online(local_site)
    assert candidates and "built-in tables" in said and "held" in said


def test_candidates_have_what_the_solver_adds_or_moves_and_one_stays_on_todays_major(project, monkeypatch):
    def newest_for(project, python, limits, *rest):
        stack = {"cuda": "12.8", "torch": "2.10.0"} if limits else {"cuda": "13.0", "torch": "2.14.1"}
        pins = {"engine": "1.0" if limits else "2.0", "nvidia-cublas-cu12": "12.9.1.4"}
        more = {"python": "3.12", "hosts": ["H100"], "added": [] if limits else ["nvidia-cublas-cu12"]}
        return Answer(solutions=[Solution.model_construct(**stack, **more, pins=pins)])

    monkeypatch.setattr(solve, "newest_for", newest_for)
    project({"requirements.txt": "torch==2.9.1\nengine==1.0"})
    text = init.draft_from(Path(), Choices(), Path(), Site(), HostChoice(["580"], ["H100"]), Silence()).text
    assert [(cell.torch, dict(cell.versions)) for cell in cells(text)[1:]] == [
        ("2.10.0", {}),
        ("2.14.1", {"engine": "2.0", "nvidia-cublas-cu12": "12.9.1.4"}),
    ]
