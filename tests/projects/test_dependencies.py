"""Each kind of dependency file, read into single requirements."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import fakes
from tests.support.matrices import matrix
from validator.projects import dependencies
from validator.resolving.locks import find_uv
from validator.util.errors import UsageError


def entries(name, *extras):
    found = dependencies.read(Path(name), extras).packages
    return [" ".join(filter(None, [p.kind, p.text.replace(f"{Path.cwd()}/", ""), p.index])) for p in found]


REQUIREMENTS = """
    --extra-index-url https://download.pytorch.org/whl/cu126  # for torch
    -f ../wheels
    --prefer-binary
    -r base.txt
    -c limits.txt
    torch==2.7.0+cu126 \\
        --hash=sha256:0123
    pywin32; sys_platform == "win32"
    uvloop ; sys_platform != "win32"
    tomli ; python_version < "3.9"
    -e ./plugin[fast]
    git+https://code.test/team/tool.git@v1#egg=real-name
    https://files.test/fast_ops-1.0%2Bcu126-cp312-cp312-linux_x86_64.whl
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements(project, encoding):
    path = (
        project({"deps/gpu.txt": REQUIREMENTS, "deps/base.txt": "numpy", "deps/limits.txt": "numpy<2"}) / "deps/gpu.txt"
    )
    project({"plugin/setup.py": ""})
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert entries("deps/gpu.txt") == [
        "index https://download.pytorch.org/whl/cu126",
        "links wheels",
        "requirement numpy",
        "constraint numpy<2",
        "requirement torch==2.7.0+cu126",
        "requirement uvloop",
        'requirement tomli ; (python_version == "3.8")',
        "project plugin",
        "requirement real-name @ git+https://code.test/team/tool.git@v1#egg=real-name",
        "requirement fast_ops @ https://files.test/fast_ops-1.0%2Bcu126-cp312-cp312-linux_x86_64.whl",
    ]


def test_a_uv_project(project, monkeypatch):
    text = """
        [project]
        name = "shop"
        dependencies = ["httpx[http2]>=0.27", "billing", "tool"]
        optional-dependencies = { gpu = ["torch==2.8.0"], everything = ["shop[gpu]", "rich"] }
        [dependency-groups]
        test = ["pytest"]
        dev = [{ include-group = "test" }]
        [tool.uv]
        override-dependencies = ["numpy>=2"]
        index = [
          { name = "accelerated", url = "https://download.pytorch.org/whl/cu129", explicit = true },
          { name = "our-own", url = "https://pkgs.test/simple", explicit = true },
        ]
        [tool.uv.sources]
        torch = [{ index = "accelerated", marker = "sys_platform == 'linux'" }, { path = "mac.whl" }]
        billing = { index = "our-own" }
        tool = { git = "https://code.test/tool", tag = "v2" }
    """
    project({"pyproject.toml": text})
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "not to be copied")
    assert entries("pyproject.toml", "everything", "dev") == [
        "requirement httpx[http2]>=0.27",
        "requirement billing https://:${UV_INDEX_OUR_OWN_PASSWORD}@pkgs.test/simple",
        "requirement tool @ git+https://code.test/tool@v2",
        "requirement rich",
        "requirement torch==2.8.0 https://download.pytorch.org/whl/cu129",
        "requirement pytest",
        "override numpy>=2",
    ]
    with pytest.raises(UsageError, match="no extra or group 'gpus'; did you mean 'gpu'"):
        entries("pyproject.toml", "gpus")


POETRY = """
    [tool.poetry]
    name = "shop"
    extras = { audio = ["soundfile"] }
    source = [{ name = "cuda", url = "https://download.pytorch.org/whl/cu121", priority = "explicit" }]
    [tool.poetry.dependencies]
    python = "^3.10"
    torch = [{ version = "~2.4", source = "cuda", platform = "linux" }, { version = "2.4.1", platform = "darwin" }]
    uvicorn = { version = "^0.30.1", extras = ["standard"] }
    soundfile = { version = "*", optional = true }
    [tool.poetry.group.dev.dependencies]
    pytest = "8.*"
"""
POETRY_LOCK = """
    [[package]]
    name = "torch"
    version = "2.4.1"
    [[package]]
    name = "torch"
    version = "2.4.1+cu121"
    dependencies = { SymPy = "*" }
    source = { type = "legacy", url = "https://download.pytorch.org/whl/cu121" }
    [[package]]
    name = "sympy"
    version = "1.13.1"
    files = [{ file = "sympy-1.13.1.tar.gz" }]
    [[package]]
    name = "uvicorn"
    version = "0.30.6"
    [[package]]
    name = "pytest"
    version = "8.3.0"
"""


def test_a_poetry_project_and_its_lock(project):
    project({"pyproject.toml": POETRY, "poetry.lock": POETRY_LOCK})
    index = "https://download.pytorch.org/whl/cu121"
    main = [f"requirement torch>=2.4,<2.5 {index}", "requirement uvicorn[standard]>=0.30.1,<0.31"]
    assert entries("pyproject.toml") == main
    assert entries("pyproject.toml", "audio", "dev") == [*main, "requirement soundfile", "requirement pytest==8.*"]
    assert entries("poetry.lock") == [
        f"requirement torch {index}",
        f"locked torch==2.4.1+cu121 {index}",
        "requirement uvicorn[standard]",
        "locked uvicorn==0.30.6",
        "locked sympy==1.13.1",
    ]


def test_locks_that_uv_wrote_give_the_torch_of_the_chosen_extra(project, tmp_path):
    fakes.wheel(tmp_path / "cpu", "torch", "2.8.0+cpu")
    fakes.wheel(tmp_path / "cuda", "torch", "2.8.0+cu128", requires=["nvidia-cudnn-cu12==9.10.2.21"])
    fakes.wheel(tmp_path / "main", "torch", "2.8.0")
    fakes.wheel(tmp_path / "main", "nvidia-cudnn-cu12", "9.10.2.21")
    fakes.wheel(tmp_path / "main", "listener", "1.0", requires=["torch", "colorama; os_name == 'nt'"])
    for name in ("colorama", "checker"):
        fakes.wheel(tmp_path / "main", name, "1.0")
    with fakes.Index(tmp_path / "main", {"whl/cpu": tmp_path / "cpu", "whl/cu128": tmp_path / "cuda"}) as index:
        text = f"""
            [project]
            name = "shop"
            version = "1"
            requires-python = ">=3.10"
            dependencies = ["listener"]
            optional-dependencies = {{ cpu = ["torch"], cu128 = ["torch"] }}
            [dependency-groups]
            dev = ["checker"]
            [tool.uv]
            conflicts = [[{{ extra = "cpu" }}, {{ extra = "cu128" }}]]
            sources.torch = [{{ extra = "cpu", index = "a" }}, {{ extra = "cu128", index = "b" }}]
            index = [
              {{ name = "a", url = "{index.torch_url}/cpu", explicit = true }},
              {{ name = "b", url = "{index.torch_url}/cu128", explicit = true }},
              {{ url = "{index.url}", default = true }},
            ]
        """
        project({"pyproject.toml": text})
        for words in (["lock"], ["export", "--extra", "cu128", "--no-dev", "--output-file", "pylock.toml"]):
            command = [find_uv(), *words, "--quiet", "--no-cache", "--python", sys.executable]
            subprocess.run(command, check=True, env={}, capture_output=True)

    def pins(*words):
        return [entry.split()[1] for entry in entries(*words) if entry.startswith("locked")]

    for_cuda = ["listener==1.0", "nvidia-cudnn-cu12==9.10.2.21", "torch==2.8.0+cu128"]
    assert pins("uv.lock", "cu128") == pins("pylock.toml") == for_cuda
    assert pins("uv.lock", "cpu", "dev") == ["checker==1.0", "listener==1.0", "torch==2.8.0+cpu"]
    assert pins("uv.lock") == ["listener==1.0", "torch==2.8.0"]


def test_a_conda_environment(project):
    text = """
        name: lab
        channels: [pytorch, nvidia]
        dependencies:
          - python=3.9.18=h955ad1f_0
          - cuda-cccl=12.2.140=0
          - pytorch::pytorch=2.0.1=py3.9_cuda11.8_cudnn8_0
          - pytorch-cuda=11.8
          - conda-forge::scipy >=1.10,<2
          - numpy=1.24
          - gmp=6.2.1=h295c915_3
          - ffmpeg
          - pip
          - pip:
              - --extra-index-url https://pkgs.test/simple
              - einops==0.7.0
    """
    project({"lab.yml": text})
    assert entries("lab.yml") == [
        "requirement torch==2.0.1",
        "requirement scipy>=1.10,<2",
        "requirement numpy==1.24.*",
        "index https://pkgs.test/simple",
        "requirement einops==0.7.0",
    ]
    found = dependencies.read(Path("lab.yml"))
    assert [(s.about, s.value, s.where) for s in found.statements] == [
        ("python", "3.9", "lab.yml:4"),
        ("build", "cu118", "lab.yml:7"),
    ]
    assert found.notes[0].endswith("left out: cuda-cccl, gmp, ffmpeg")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.txt", "-r a.txt", "include each other without end"),
        ("a.txt", "rich\n-r gone.txt", "a.txt:2: there is no file gone.txt"),
        ("a.txt", "--no-such-option", "a.txt:1: no such option"),
        ("a.txt", "torch=2.1", "a.txt:1: not a requirement"),
        ("a.txt", "a.txt", "a.txt is a file, and no package's name"),
        ("a.txt", "rich; python_version", "not a valid environment marker"),
        ("pyproject.toml", "[project", "not valid TOML"),
        ("pyproject.toml", "project = 3", "is not laid out as its tool expects"),
        ("uv.lock", "version = 1", "no entry for the project itself"),
        ("poetry.lock", "", "put its pyproject.toml beside it"),
        ("Pipfile.lock", "{}", "not a dependency file that validator reads"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(project, name, text, words):
    project({name: text})
    with pytest.raises(UsageError, match=words):
        entries(name)


def test_a_file_under_packages_is_never_taken_for_a_name(project):
    folder = project({"constraints": "", "conda.yaml": ""})
    listed = "[uv.lock, 'pyproject.toml[gpu]', constraints, conda.yaml, x.tar.gz, ruamel.yaml, -c a, -i file:///a]"
    kinds = [package.kind for package in matrix(f"packages: {listed}", folder).extras[0].packages]
    assert kinds == [*["requirements"] * 4, "project", "requirement", "constraints", "index"]
