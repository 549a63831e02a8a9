"""Wherever `init --from` chooses or assumes, it says so, and it says nothing about a project that leaves no doubt."""

import pytest

from tests.projects.test_discovery import manifest
from tests.projects.test_init import draft

IMAGE = "FROM nvidia/cuda:12.8.1-base-ubuntu24.04 AS new\nRUN pip install torch==2.8.0"
PLAIN = "FROM python:3.12\nCOPY . .\nRUN "
INDEX = "https://download.pytorch.org/whl"

# The files, and words of what is printed.
DOUBTS = {
    "another image": (
        {"Dockerfile": IMAGE, "Dockerfile.old": "FROM pytorch/pytorch:2.1.2-cuda11.8-cudnn8-runtime"},
        "after --from: Dockerfile.old (torch 2.1.2, CUDA 11.8)",
    ),
    "another part's requirements": (
        {"requirements.txt": "torch", "trainer/requirements.txt": "torch==2.4.1"},
        "after --from: trainer/requirements.txt (torch 2.4.1)",
    ),
    "only an example's requirements": (
        {"examples/requirements.txt": "torch==2.4.1"},
        "so examples/requirements.txt stands in for them",
    ),
    "a guide against the image": (
        {"Dockerfile": IMAGE, "docs/start/install.md": f"pip install torch==2.5.1 -i {INDEX}/cu121"},
        "also names torch 2.5.1 in docs/start/install.md:1, CUDA 12.1 in docs/start/install.md:1",
    ),
    "a guide with two builds": (
        {
            "requirements.txt": "rich",
            "README.md": f"pip install torch -i {INDEX}/cu118\npip install torch -i {INDEX}/cu126",
        },
        "also names CUDA 11.8 in README.md:1",
    ),
    "a Pipfile": ({"requirements.txt": "torch", "Pipfile": 'torch = "==2.3.1"'}, "also names torch 2.3.1 in Pipfile:1"),
    "another final stage": (
        {"Dockerfile": f"FROM nvidia/cuda:11.8.0-base-ubuntu22.04 AS old\n{IMAGE}"},
        "also builds another stack; for that, pass --target old",
    ),
    "a compose file against the default": (
        {
            "Dockerfile": "ARG V=12.8.1\nFROM nvidia/cuda:$V-base-ubuntu22.04",
            "compose.yaml": "services: {app: {build: {args: {V: 12.4.1}}}}",
        },
        "for that, pass --build-arg V=12.4.1",
    ),
    "branches that only the build can decide": (
        {"Dockerfile": f"{PLAIN}if is-old; then pip install torch==2.4.1; else pip install torch==2.8.0; fi"},
        "which is taken, but 2.4.1 in Dockerfile:3",
    ),
    "hints that disagree": (
        {"Dockerfile": "FROM ubuntu:22.04\nRUN apt-get install python3.10 python3.11 && pip install torch"},
        "Python may be 3.10 in Dockerfile:2 and 3.11 in Dockerfile:2",
    ),
    "an index that the build works out": (
        {"Dockerfile": f"{PLAIN}pip install torch==2.8.0 -i {INDEX}/$(detect)"},
        "Dockerfile:3 takes a build of torch that only the install can tell",
    ),
    "a build that uv chooses": (
        {"Dockerfile": f"{PLAIN}uv pip install torch==2.8.0 --torch-backend auto"},
        "Dockerfile:3 takes a build of torch that only the install can tell",
    ),
    "extras that the build works out": (
        {
            "Dockerfile": f'{PLAIN}pip install ".[$(detect)]"',
            "pyproject.toml": manifest(["rich"], old=["torch==2.4.1"]),
        },
        "gives pip options that only the build can tell",
    ),
    "an extra index that is behind PyPI": (
        {"requirements.txt": f"--extra-index-url {INDEX}/cu121\ntorch"},
        "pip also asks PyPI and may take",
    ),
    "a base that is built elsewhere": ({"Dockerfile": "FROM our-base\nRUN pip install torch"}, "stands on our-base"),
    "a pin over a base that brings torch": (
        {"Dockerfile": "FROM nvcr.io/nvidia/pytorch:24.10-py3\nRUN pip install torch==2.8.0"},
        "Dockerfile:2 names torch 2.8.0, and the first cell has the torch of nvcr.io",
    ),
    "a setup.py that computes its needs": (
        {"setup.py": "setup(install_requires=needs())"},
        "setup.py works its dependencies out when it is built",
    ),
    "a pyproject.toml that leaves its needs to setup.py": (
        {
            "pyproject.toml": '[project]\nname = "a"\ndynamic = ["dependencies"]\noptional-dependencies.dev = ["ruff"]',
            "setup.py": "setup(install_requires=['torch==2.6.0'])",
        },
        "torch: setup.py:1",
    ),
    "a conda that brings its own Python": (
        {"Dockerfile": "FROM debian:13\nRUN bash Miniforge3-Linux-$(uname -m).sh -b && pip install jax"},
        "python: a guess, as Dockerfile:2 installs a conda with a Python of its own",
    ),
    "a guide whose sentences have moved on from its command": (
        {"setup.py": "import torch", "INSTALL.md": "It needs PyTorch 2.4.1.\n\n    pip install torch==2.0.1"},
        "also names torch 2.4.1 in INSTALL.md:1",
    ),
    "a Python that only a sentence names": (
        {"requirements.txt": "torch", "README.md": "Python 3.9+ may do, but we use Python 3.10."},
        "also names Python 3.10 in README.md:1;",
    ),
    "GPU packages that only a guide installs": (
        {"requirements.txt": "torch", "README.md": "pip install jupyter\npip install flash-attn\nmim install ops==2.0"},
        "a guide also installs flash-attn (README.md:2) and ops (README.md:3);",
    ),
    "a torch in the extras of a setup.py": (
        {"setup.py": "GPU = ['torch>=2.8']\nsetup(install_requires=['rich'], extras_require=extras(GPU))"},
        "setup.py:1 names a torch that may belong to an extra",
    ),
    "an editable folder that is not there": (
        {"Dockerfile": f"{PLAIN}pip install torch -e 'lib[x]'", "pyproject.toml": manifest(["rich"])},
        "installs ./lib, which is not among the project's files",
    ),
    "a torch for each Python": (
        {
            "pyproject.toml": manifest(
                ["torch==2.8.0; python_version < '3.10'", "torch==2.9.1; python_version > '3.9'"]
            ),
            ".python-version": "3.9",
        },
        "Today: cuda12.8-torch2.8.0-py3.9",
    ),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_a_choice_or_an_assumption_is_said(project, name):
    files, words = DOUBTS[name]
    project(files)
    written = draft()
    assert words in " ".join(" ".join([*written.details, *written.notes]).split())


def test_files_that_agree_get_no_note(project):
    guide = f"pip install torch==2.8.0 -i {INDEX}/cu128\nFor old drivers: pip install torch==2.7.1 -i {INDEX}/cu118"
    project(
        {
            "Dockerfile": f"{IMAGE}\nFROM new AS shell\nFROM new",
            "compose.yaml": "services: {app: {build: .}}",
            "README.md": guide,
            "Makefile": f"amd:\n\tpip install torch==2.7.1 -i {INDEX}/rocm6.3",
            "docs/requirements.txt": "torch==2.0.1",
        }
    )
    assert draft().notes[:-1] == []  # The last says where the candidates come from.
