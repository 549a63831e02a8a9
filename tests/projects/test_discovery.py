"""Small projects, one for each way in which real ones keep their stack, and what `init --from` makes of them."""

import json
from pathlib import Path

import pytest

from tests.projects.test_init import draft
from tests.support.matrices import cells, matrix
from validator.projects import dependencies
from validator.util.errors import UsageError

WHEELS = """
    jobs:
      wheels:
        strategy:
          matrix: {python-version: ["3.11", "3.12"], torch-version: [2.9.1, 2.10.0], cuda-version: [cpu, 13.0.1]}
        steps:
          - run: pip install twine torch==${{ matrix.torch-version }} -i https://download.pytorch.org/whl/cu$(tag)
"""
SETUP = 'import torch\nNEEDS = ["einops>=0.7"]\nsetup(name="a", install_requires=NEEDS, ext_modules=[CUDAExtension()])'
LIBRARY = {".github/workflows/wheels.yml": WHEELS, "setup.py": SETUP}
SWITCHED = """
    ARG IMAGE=debian:12
    FROM $IMAGE
    ARG BACKEND=cpu
    RUN pip install torch==2.7.1 --index-url https://download.pytorch.org/whl/$BACKEND
"""
BAKE = """
    variable "CUDA" {
      default = "12.6.3"
    }
    target "common" {
      dockerfile = "app.Dockerfile"
    }
    target "gpu" {
      inherits = ["common"]
      args = {
        IMAGE = "nvidia/cuda:${CUDA}-base-ubuntu22.04"
        BACKEND = "cu126"  # Not "cpu".
      }
    }
"""
PIXI = """
    [dependencies]
    python = "3.11.*"
    ffmpeg = "*"
    [target.win-64.dependencies]
    pywin32 = "*"
    [pypi-dependencies]
    typer = { version = ">=0.12", extras = ["all"] }
    [feature.cpu.dependencies]
    pytorch-cpu = "2.6.0.*"
    [feature.cuda.target.linux-64.dependencies]
    pytorch = { version = "==2.6.0", channel = "conda-forge" }
    cuda-version = "12.6"
"""


def manifest(dependencies, **extras):
    tables = "".join(f"{name} = {json.dumps(listed)}\n" for name, listed in extras.items())
    head = f'[project]\nname = "a"\ndependencies = {json.dumps(dependencies)}\n'
    return f"{head}[project.optional-dependencies]\n{tables}"


# The files; what is found; the first cell; and words of a note.
PROJECTS = {
    "a library with an old image in a subfolder, and docs": (
        {
            **LIBRARY,
            "training/Dockerfile": "FROM nvcr.io/nvidia/pytorch:22.09-py3",
            "docs/requirements.txt": "torch==1.13.0",
        },
        "13.0 2.10.0 3.12 einops",
        "cuda13.0-torch2.10.0-py3.12",
        "--from: training/Dockerfile",
    ),
    "an application's own pins beside its examples": (
        {"requirements.txt": "ultralytics", "examples/requirements.txt": "torch==2.0.1", ".python-version": "3.12"},
        "None None 3.12 ultralytics",
        "py3.12",
        "",
    ),
    "everything in a subfolder": (
        {"Dockerfile": "FROM node:22\nRUN npm install", "backend/requirements.txt": "torch==2.8.0"},
        "None 2.8.0 None",
        "cuda12.8-torch2.8.0",
        "",
    ),
    "a variant beside the image for NVIDIA": (
        {
            "docker/nvidia/Dockerfile": "FROM ubuntu:22.04\nRUN bash ./first-run.sh",
            "docker/fast-engine/Dockerfile": "FROM nvidia/cuda:13.0.1-base-ubuntu24.04\nRUN pip install engine",
            "requirements/full/requirements.txt": "torch==2.7.1+cu128",
        },
        "12.8 2.7.1 None",
        "cuda12.8-torch2.7.1-ubuntu22.04",
        "runs `bash ./first-run.sh`, which was not followed",
    ),
    "a hidden folder, and no Python at all": (
        {".deploy/Dockerfile": "FROM nvidia/cuda:12.9.1-devel-ubuntu24.04\nRUN make install"},
        "12.9 None None",
        "cuda12.9-ubuntu24.04-devel",
        "runs `make install`",
    ),
    "a compose file with the GPU's arguments": (
        {
            "Dockerfile": SWITCHED,
            "compose.yaml": "services: {db: {image: postgres}, app: {build: .}}",
            "compose.nvidia.yaml": "services: {app: {build: {args: ['BACKEND=${BACKEND:-cu128}', HF_TOKEN=hunter22]}}}",
        },
        "12.8 2.7.1 None",
        "cuda12.8-torch2.7.1-py3.11",
        "with --build-arg BACKEND=cu128, as app in compose.nvidia.yaml does",
    ),
    "a bake file": (
        {"app.Dockerfile": SWITCHED, "docker-bake.hcl": BAKE},
        "12.6 2.7.1 None",
        "cuda12.6-torch2.7.1-ubuntu22.04-base",
        "as gpu in docker-bake.hcl does",
    ),
    "a CPU build, and nothing that names another": (
        {"Dockerfile": SWITCHED},
        "None 2.7.1 None",
        "cuda12.6-torch2.7.1-py3.11",
        "pass it with --build-arg",
    ),
    "an argument that turns the GPU on": (
        {
            "Dockerfile": """
                FROM python:3.11
                ARG USE_CUDA=false
                RUN if [ $USE_CUDA = true ]; then pip install torch==2.8.0+cu129; else pip install torch==2.8.0+cpu; fi
            """
        },
        "12.9 2.8.0 3.11",
        "cuda12.9-torch2.8.0-py3.11",
        "--build-arg USE_CUDA=true",
    ),
    "a stage for the GPU": (
        {"Dockerfile": "FROM nvidia/cuda:12.8.1-base-ubuntu24.04 AS gpu\nRUN pip install cupy\nFROM debian AS cpu"},
        "12.8 None None cupy",
        "cuda12.8-ubuntu24.04-base",
        "--target gpu",
    ),
    "an image that takes the CPU's extra": (
        {
            "Dockerfile": "FROM python:3.12\nCOPY . .\nRUN pip install .[cpu,web]",
            "pyproject.toml": manifest([], cpu=["onnxruntime"], gpu=["onnxruntime-gpu"], web=["flask"]),
        },
        "None None 3.12 flask onnxruntime-gpu",
        "py3.12",
        "took `gpu`",
    ),
    "torch only in an extra for something else": (
        {"pyproject.toml": manifest(["ctranslate2"], convert=["torch"], dev=["torch"])},
        "None None None ctranslate2",
        "py3.12",
        "pass --from 'pyproject.toml[NAME]' with one of convert, dev",
    ),
    "cog": (
        {
            "cog.yaml": """
                build:
                  cuda: "11.8"
                  python_version: 3.10
                  python_requirements: deps.txt
                  system_packages: [ffmpeg]
                  run: [{command: pip install 'numpy<2'}]
            """,
            "deps.txt": "torch==2.1.2",
        },
        "11.8 2.1.2 3.10 numpy",
        "cuda11.8-torch2.1.2-py3.10",
        "",
    ),
    "a cog file that the project has outgrown": (
        {"cog.yaml": "build: {python_packages: [torch==2.0.1]}", "pyproject.toml": manifest(["torch==2.1.2"])},
        "None 2.1.2 None",
        "cuda12.1-torch2.1.2",
        "--from: cog.yaml",
    ),
    "pixi, with a feature for CUDA": (
        {"pixi.toml": PIXI},
        "12.6 2.6.0 3.11 typer",
        "cuda12.6-torch2.6.0-py3.11",
        "left out: ffmpeg",
    ),
    "conda's programs": (
        {"environment.yml": "dependencies: [pytorch=2.4.1, pytorch-cuda=12.1, bioconda::minimap2, bioconda::pysam]"},
        "12.1 2.4.1 None pysam",
        "cuda12.1-torch2.4.1",
        "left out: minimap2",
    ),
    "a README that says which torch to install": (
        {
            "requirements.txt": "torch\nrich",
            "README.md": "    conda create -n a python=3.10\n"
            "Then `pip install torch==2.5.1 --index-url https://download.pytorch.org/whl/cu118`.",
        },
        "11.8 2.5.1 3.10 rich",
        "cuda11.8-torch2.5.1-py3.10",
        "",
    ),
    "a job for the docs, with a Python of its own": (
        {
            "requirements.txt": "torch==2.8.0",
            ".github/workflows/a.yml": "jobs: {a: {steps: [{with: {python-version: 3.9}}, {run: pip install torch}]}}",
        },
        "None 2.8.0 None",
        "cuda12.8-torch2.8.0",
        "",
    ),
    "a job that builds images": (
        {
            ".github/workflows/a.yml": "jobs: {a: {strategy: {matrix: {cuda: [12.6, 12.9], torch_base: [slim]}}, "
            "steps: [{uses: docker/build-push-action@v6}]}}"
        },
        "12.9 None None",
        "cuda12.9",
        "",
    ),
    "an argument that the project's range has passed": (
        {
            "Dockerfile": "FROM python:3.12\nARG V=2.4.0\nRUN pip install torch==$V\nCOPY . .\nRUN pip install .",
            "pyproject.toml": manifest(["torch>=2.8,<2.10"]),
        },
        "None None 3.12",
        "cuda12.8-torch2.9.1-py3.12",
        "which is taken, but 2.4.0 in Dockerfile:3",
    ),
    "a pin that replaces the base's torch": (
        {"Dockerfile": "FROM pytorch/pytorch:2.1.2-cuda11.8-cudnn8-runtime\nRUN pip install torch==2.4.1"},
        "11.8 2.4.1 None",
        "cuda11.8-torch2.4.1+cu121-py3.10",
        "",
    ),
    "a wheel that is downloaded first": (
        {
            "Dockerfile": "FROM python:3.12\nRUN pip install torch==2.8.0 && "
            "wget -q https://files.test/fast-1.0+cu128torch2.8-cp312-cp312-linux_x86_64.whl && "
            "pip install ./fast-1.0+cu128torch2.8-cp312-cp312-linux_x86_64.whl"
        },
        "12.8 2.8.0 3.12 fast",
        "cuda12.8-torch2.8.0-py3.12",
        "built for one torch, so no other stack is offered",
    ),
    "an image whose own Python takes the packages, whatever .python-version says": (
        {
            "Dockerfile": "FROM pytorch/pytorch:2.6.0-cuda12.4-cudnn9-devel\nRUN uv pip install --system rich",
            ".python-version": "3.13",
        },
        "12.4 2.6.0 None rich",
        "cuda12.4-torch2.6.0-py3.11-devel",
        "",
    ),
    "a setup.py that reads its requirements from a file": (
        {
            "Dockerfile": "FROM python:3.10\nCOPY . .\nRUN pip install -e .",
            "setup.py": "setup(install_requires=open('requirements.txt').read().splitlines())",
            "requirements.txt": "torch==2.4.1\nrich",
        },
        "None 2.4.1 3.10 rich",
        "cuda12.1-torch2.4.1-py3.10",
        "",
    ),
    "a script that swaps the CPU's build for the GPU's": (
        {"requirements.txt": "onnxruntime==1.22.0", "install.py": "install(CHOICES['cuda'])"},
        "None None None onnxruntime",
        "py3.12",
        "in the matrix the files install onnxruntime, which has no GPU code",
    ),
    "another torch for a Python that few have": (
        {"pyproject.toml": manifest(["torch==2.6.0; python_version < '3.14'", "torch>=2.9; python_version >= '3.14'"])},
        "None 2.6.0 None",
        "cuda12.4-torch2.6.0",
        "",
    ),
    "a setup.py with a table of pins, and a README with a build that its torch lacks": (
        {
            "setup.py": "PINS = ['torch==2.6.0']\nsetup(extras_require={'train': pick(PINS)})",
            "README.md": "pip install engine --extra-index-url https://download.pytorch.org/whl/cu121",
        },
        "None 2.6.0 None",
        "cuda12.4-torch2.6.0",
        "",
    ),
    "a README's command on two lines": (
        {
            "requirements.txt": "rich",
            "README.md": "pip install torch==2.5.1 \\\n  --index-url https://download.pytorch.org/whl/cu118",
        },
        "11.8 2.5.1 None rich",
        "cuda11.8-torch2.5.1",
        "",
    ),
    "an image for other hardware nearer the top than the one for NVIDIA": (
        {
            "infra/Dockerfile.neuron": "FROM python:3.10\nRUN pip install torch-neuronx torchvision",
            "libs/server/Dockerfile": "FROM nvidia/cuda:12.8.1-base-ubuntu24.04\nRUN pip install torch==2.8.0",
        },
        "12.8 2.8.0 None",
        "cuda12.8-torch2.8.0-ubuntu24.04-base",
        "",
    ),
    "two images that install the same pins": (
        {
            "Dockerfile": "FROM python:3.10\nCOPY . .\nRUN pip install -r requirements.txt",
            "Dockerfile.gpu": "FROM nvidia/cuda:12.6.3-base-ubuntu22.04\nCOPY . .\nRUN pip install -r requirements.txt",
            "requirements.txt": "torch==2.7.1+cu126",
        },
        "12.6 2.7.1 None",
        "cuda12.6-torch2.7.1-ubuntu22.04-base",
        "",
    ),
    "a nightly over a pinned release": (
        {
            "Dockerfile": "FROM python:3.12\nCOPY . .\nRUN pip install -r requirements.txt\n"
            "RUN pip install -U --pre torch --index-url https://download.pytorch.org/whl/nightly/cu126",
            "requirements.txt": "torch==2.10",
        },
        "12.6 None 3.12",
        "cuda12.6-torch-nightly+cu126-py3.12",
        "",
    ),
    "extras that a script works out": (
        {"Dockerfile": 'FROM python:3.12\nCOPY . .\nRUN uv sync "$@"', "pyproject.toml": manifest(["torch==2.8.0"])},
        "None 2.8.0 3.12",
        "cuda12.8-torch2.8.0-py3.12",
        "gives uv options that only the build can tell",
    ),
    "an extension in a subfolder, which alone names torch": (
        {"requirements.txt": "./baker", "baker/setup.py": SETUP, ".python-version": "3.9"},
        "None None 3.9",
        "cuda12.8-torch2.8.0-py3.9",
        "",
    ),
    "requirements that join the GPU's pins with the rest": (
        {
            "requirements.txt": "-r requirements-cuda.txt\n-r requirements-shared.txt",
            "requirements-cuda.txt": "torch==2.8.0+cu129",
            "requirements-shared.txt": "rich",
        },
        "12.9 2.8.0 None rich",
        "cuda12.9-torch2.8.0",
        "",
    ),
    "an extra for CUDA beside a torch that is always installed": (
        {"pyproject.toml": manifest(["torch==2.8.0"], cuda=["fast-kernels"], dev=["ruff"])},
        "None 2.8.0 None fast-kernels",
        "cuda12.8-torch2.8.0",
        "took `cuda`",
    ),
    "an image that has torch, and leaves the extra for CUDA out": (
        {
            "Dockerfile": "FROM python:3.12\nCOPY . .\nRUN pip install .",
            "pyproject.toml": manifest(["torch==2.8.0"], cuda=["fast-kernels"]),
        },
        "None 2.8.0 3.12",
        "cuda12.8-torch2.8.0-py3.12",
        "no extra of pyproject.toml is taken",
    ),
    "a torch that only the README installs": (
        {
            "requirements.txt": "onnxruntime-gpu",
            "README.md": "pip install torch --index-url https://download.pytorch.org/whl/cu124",
        },
        "12.4 None None onnxruntime-gpu",
        "cuda12.4-torch2.6.0",
        "only README.md:1 names torch",
    ),
    "a plain image beside one for a chip whose tag imitates CUDA's": (
        {
            "docker/east/Dockerfile": "FROM vllm/vllm-openai:v0.11.0\nRUN pip install rich",
            "docker/east/zpu.Dockerfile": "FROM chips.test/zpu:pytorch2.6.0-cuda12.6\nRUN pip install rich",
        },
        "None None None rich",
        "image:vllm/vllm-openai:v0.11.0",
        "docker/east/zpu.Dockerfile (torch 2.6.0, CUDA 12.6)",
    ),
    "an image that brings torch, and a job that only builds the wheel": (
        {
            "docker/Dockerfile": "FROM nvcr.io/nvidia/pytorch:25.06-py3\nRUN pip install rich",
            "setup.py": "setup(install_requires=['torch'])",
            ".github/workflows/a.yml": "jobs: {a: {strategy: {matrix: {cuda: [12.8], python: [3.11, 3.12]}}}}",
        },
        "None None None rich",
        "image:nvcr.io/nvidia/pytorch:25.06-py3",
        "--from: .github/workflows/a.yml",
    ),
    "an argument that a stage hands down, in a file whose name has no separator": (
        {
            "docker/GPUDockerfile": "FROM python:3.12 AS a\nARG V=2.7.1\nFROM a\nARG V\nRUN pip install torch==$V",
            "docker/CPUDockerfile": "FROM python:3.12\nRUN pip install torch==2.8.0",
        },
        "None 2.7.1 3.12",
        "cuda12.6-torch2.7.1-py3.12",
        "",
    ),
    "a pinned cuDNN": (
        {"Dockerfile": "FROM python:3.12\nRUN pip install torch==2.9.1\nRUN pip install nvidia-cudnn-cu12==9.15.0.57"},
        "None 2.9.1 3.12 nvidia-cudnn-cu12",
        "cuda12.8-cudnn9.15.0.57-torch2.9.1-py3.12",
        "",
    ),
    "the cuDNN that torch brings anyway": (
        {"requirements.txt": "torch==2.9.1\nnvidia-cudnn-cu12==9.10.2.21"},
        "None 2.9.1 None nvidia-cudnn-cu12",
        "cuda12.8-torch2.9.1",
        "",
    ),
}


@pytest.mark.parametrize("name", PROJECTS)
def test_a_project_gives_todays_stack_and_says_what_it_could_not_decide(project, name):
    files, expected, first, words = PROJECTS[name]
    folder, written = project(files), draft()
    found = written.data["found"]
    assert " ".join(map(str, [found["cuda"], found["torch"], found["python"], *found["packages"]])) == expected
    read = matrix(written.text, folder)
    assert cells(written.text)[0].id == first
    assert words in " ".join(written.notes) and "hunter22" not in written.text
    dependencies.flatten(read.extras[0].packages)


def test_a_library_is_tested_over_its_matrix_with_itself_installed(project):
    folder = project(LIBRARY)
    text = draft().text
    rows = [(cell.torch, cell.python) for cell in cells(text)[:4]]
    assert rows == [("2.10.0", "3.12"), ("2.10.0", "3.11"), ("2.9.1", "3.12"), ("2.9.1", "3.11")]
    assert [(p.kind, Path(p.text)) for p in matrix(text, folder).extras[0].packages] == [("project", folder)]


def test_an_extra_that_only_setup_py_has_is_kept(project):
    dynamic = '[project]\nname = "a"\ndynamic = ["dependencies", "optional-dependencies"]'
    image = "FROM python:3.12\nCOPY . .\nRUN pip install .[fast]"
    folder = project({"Dockerfile": image, "pyproject.toml": dynamic, "setup.py": SETUP})
    assert [(p.kind, p.extras) for p in matrix(draft().text, folder).extras[0].packages] == [("project", ("fast",))]


def test_no_cell_gets_a_torch_that_the_project_lacks(project):
    project({"Dockerfile": "FROM nvidia/cuda:12.6.3-base\nRUN pip install jax nvidia-cublas-cu12==12.6.4.1"})
    text = draft().text
    assert len(cells(text)) > 1 and not any(cell.torch for cell in cells(text))
    assert [package.text for package in matrix(text).extras[0].packages] == ["jax", "nvidia-cublas-cu12==12.6.4.1"]


def test_candidates_stay_in_the_projects_range_and_with_its_wheels(project):
    project({"pyproject.toml": manifest(["torch>=2.7,<2.10"]), "README.md": "pip install torch==2.7.1"})
    assert {cell.torch for cell in cells(draft().text)} == {"2.7.1", "2.8", "2.9"}
    project({"pyproject.toml": manifest(["torch==2.8.0", "scatter==2.1+pt28cu128"])})
    assert len(cells(draft().text)) == 1


@pytest.mark.parametrize("flag", ["--no-deps", "--no-dependencies"])
def test_no_deps_is_kept_and_a_library_that_it_replaces_is_todays_alone(project, flag):
    steps = f"RUN pip install torch==2.8.0\nRUN pip install {flag} httpx==0.23.0 nvidia-nccl-cu12==2.28.3 -r b.txt"
    folder = project({"Dockerfile": f"FROM python:3.12\n{steps}", "b.txt": "rich"})
    text = draft().text
    today, candidate = (matrix(text, folder).extras_for(cell).packages for cell in cells(text)[:2])
    entries = [(package.text, package.no_deps) for package in dependencies.flatten(today).packages]
    assert entries == [("rich", True), ("httpx==0.23.0", True), ("nvidia-nccl-cu12==2.28.3", True)]
    assert candidate == today[:2]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("curl -fsSL https://get.test/kernels | bash", "runs `bash https://get.test/kernels`"),
        ("python tools/install_deps.py", "runs `python tools/install_deps.py`"),
        ("pipenv install --system", "runs `pipenv install --system`"),
        ("cat list | xargs pip install", "runs `pip install`"),
        ("conda install --file list.txt", "runs `conda --file list.txt`"),
        ("pip install -c limits.txt rich", "installs limits.txt, which is not among"),
        ("uv sync", "which is not among the project's files"),
        ("apt-get install -y sox libcudnn8", "the cells lack: libcudnn8;"),
        ("apt-get install -y $(cat list)", "the cells lack: $(...);"),
        ("dnf install -y mesa-libGL", "the cells lack: mesa-libGL;"),
        ("curl -LsSf https://astral.sh/uv/install.sh | sh && . /opt/conda/bin/activate && git lfs install", None),
    ],
)
def test_an_install_step_that_is_not_followed_is_named(project, step, words):
    project({"Dockerfile": f"FROM python:3.12\nRUN pip install torch\nRUN {step}"})
    written = draft()
    notes = written.notes[:-1]  # The last says where the candidates come from.
    assert [note.startswith("Dockerfile:3 ") and words in note for note in notes] == ([True] if words else [])
    assert set(matrix(written.text).extras[0].system_packages) <= {"sox"}


def test_build_arguments_choose_the_variant(project, cli):
    project({"Dockerfile": SWITCHED})
    start = ["init", "--from", ".", "--format", "json", "--driver", "580", "--gpu", "H100", "--offline", "--build-arg"]
    printed = json.loads(cli(*start, "BACKEND=cu118").stdout)
    assert printed["found"]["cuda"] == "11.8" and 'args: {"BACKEND": "cu118"}' in printed["matrix"]
    assert "Dockerfile has no `ARG BACKEN`" in cli(*start, "BACKEN=cu118").stderr


def test_an_extra_can_be_named_and_a_project_with_nothing_to_test_is_refused(project):
    project({"pyproject.toml": manifest([], convert=["torch==2.8.0"])})
    assert draft("pyproject.toml[convert]").data["found"]["torch"] == "2.8.0"
    with pytest.raises(UsageError, match=r"names no CUDA and no package.*only extras"):
        draft()


def test_an_unpinned_torch_is_left_to_the_packages_that_may_hold_it_back(project):
    project({"Dockerfile": "FROM python:3.12\nRUN pip install 'torch>=2.4' vllm==0.8.5"})
    text = draft().text
    today, *candidates = cells(text)
    assert (today.torch, today.cuda) == (None, None) and all(cell.torch for cell in candidates)
    assert [package.text for package in matrix(text).extras[0].packages] == ["torch>=2.4", "vllm==0.8.5"]


def test_a_compose_file_that_cannot_be_read_is_named(project):
    project({"Dockerfile": SWITCHED, "compose.yaml": "services:\n\tapp: {}"})
    assert "passed over a file: compose.yaml:2: not valid YAML" in " ".join(draft().notes)


def test_the_cpus_index_on_a_requirements_own_line_does_not_count(project):
    ignored_by_pip = "torchaudio --index-url https://download.pytorch.org/whl/cpu"
    project({"requirements.txt": f"torch==2.8.0\n{ignored_by_pip}"})
    assert not any("CPU" in note for note in draft().notes)
