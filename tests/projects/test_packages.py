"""A project's dependency files under `packages`, resolved against cells by the real command."""

import json
import shutil
import subprocess

import pytest

from tests.support import fakes, projects

PASSWORD = "only-for-our-index"


@pytest.fixture
def wheels(index, tmp_path):
    index.folders["simple"] = shutil.copytree(index.folders["simple"], tmp_path / "wheels")
    return tmp_path / "wheels"


def plan(site, env=None, **keys):
    """`plan` resolves a cell's packages just as `run` does, and installs nothing."""
    site.matrix(**keys)
    done = site.cli("plan", "--backend", "local", "--driver", "580", "--gpu", "H100", "--format", "json", env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["cells"]


def versions(cell):
    return {pin["name"]: pin["version"] for pin in cell["resolved"]["lock"]}


def test_pins_of_the_stack_and_torchs_index_give_way(local_site, wheels):
    for name, version in [
        ("torchvision", "0.26.0"),
        ("torchvision", "0.29.1"),
        ("nvidia-ml-py", "1"),
        ("nvidia-ml-py", "2"),
    ]:
        fakes.wheel(wheels, name, version)
    text = """
        --index-url https://download.pytorch.org/whl/cu130
        torch==2.11.0+cu130
        torchvision==0.26.0
        nvidia-cudnn-cu13==9.19.0.56
        nvidia-cublas-cu12==12.4.5.8
        nvidia-ml-py==1
    """
    projects.write(local_site.folder, {"requirements.txt": text})
    outcome = local_site.run(torch=["2.11.0", "2.14.1"], packages=["requirements.txt"], ignore="torchvision")
    assert outcome.verdicts == ["unverified"] * 2, outcome
    names = ("torch", "torchvision", "nvidia-cudnn-cu13", "nvidia-ml-py")
    assert [versions(outcome.cells[1])[name] for name in names] == ["2.14.1", "0.29.1", "9.24.0.43", "1"]
    assert [note for note in outcome.cells[1]["notes"] if "gave way" in note] == [
        "the cell's axes choose torch's index, so https://download.pytorch.org/whl/cu130 (requirements.txt:1) gave way",
        "these pins gave way to the cell's own versions: torch==2.11.0+cu130 (requirements.txt:2), "
        "torchvision==0.26.0 (requirements.txt:3), nvidia-cudnn-cu13==9.19.0.56 (requirements.txt:4), "
        "nvidia-cublas-cu12==12.4.5.8 (requirements.txt:5)",
    ]
    assert "torch==2.11.0" not in " ".join(outcome.cells[0]["notes"])
    assert local_site.again("--locked", local_site.out, "matrix.yaml").verdicts == outcome.verdicts


def test_a_conflict_names_the_pin_that_holds_the_project_back(local_site, wheels):
    fakes.wheel(wheels, "kernels", "1.0", requires=["torch==2.11.0"])
    fakes.wheel(wheels, "kernels", "2.0", requires=["torch>=2.12"])
    fakes.wheel(wheels, "model", "1.0", requires=["kernels"])
    local_site.write("requirements.txt", "numpy==2.2.6\nmodel==1.0\nkernels==1.0\ntorch==2.11.0")
    today, newer = plan(local_site, torch=["2.11.0", "2.14.1"], packages=["requirements.txt"])
    (cause,) = newer["causes"]
    assert (today["verdict"] != "fail", newer["verdict"], cause["id"]) == (True, "fail", "dependency-conflict")
    assert cause["summary"].startswith(
        "kernels==1.0 (requirements.txt:3) holds the project back from torch 2.14.1+cu130"
    )
    assert cause["fix"] == "loosen that pin: kernels 2.0 can be installed with it"


def test_a_companion_that_does_not_fit_the_projects_own_torch_is_not_mended_in_silence(local_site, wheels):
    for version in ("2.11.0", "2.14.1"):
        fakes.wheel(wheels, "torchaudio", version)
    local_site.write("requirements.txt", "torch==2.11.0\ntorchaudio==2.14.1+cu130")
    today, newer = plan(local_site, torch=["2.11.0", "2.14.1"], packages=["requirements.txt"])
    assert today["causes"][0]["summary"].startswith("torchaudio==2.14.1 (requirements.txt:2) holds the project back")
    assert versions(newer)["torchaudio"] == "2.14.1"


def test_a_lock_holds_every_version_that_it_can(local_site, wheels):
    for path in wheels.glob("torch-*"):
        path.unlink()
    for version, needs in (("2.11.0", "sympy"), ("2.14.1", "sympy>=2")):
        for python in fakes.PYTHONS:
            fakes.wheel(wheels, "torch", version, requires=[needs], tag=fakes.linux_tag(python))
    for name in ("sympy", "tokens"):
        fakes.wheel(wheels, name, "1"), fakes.wheel(wheels, name, "2")
    fakes.wheel(wheels, "listener", "1", requires=["tokens"])
    text = """
        package = [
          { name = "app", source = { virtual = "." }, dependencies = [{ name = "torch" }, { name = "listener" }] },
          { name = "torch", version = "2.11.0", dependencies = [{ name = "sympy" }] },
          { name = "listener", version = "1", dependencies = [{ name = "tokens" }] },
          { name = "sympy", version = "1" },
          { name = "tokens", version = "1" },
        ]
    """
    projects.write(local_site.folder, {"uv.lock": text})
    cells = plan(local_site, torch=["2.11.0", "2.14.1"], packages=["uv.lock"])
    assert [(versions(cell)["sympy"], versions(cell)["tokens"]) for cell in cells] == [("1", "1"), ("2", "1")]


@pytest.mark.long_on_docker
def test_a_private_index_works_and_cannot_replace_torch_or_cudnn(site, tmp_path):
    private = tmp_path / "private"
    fakes.wheel(private, "ours", "1.0", {"ours.py": ""}, requires=["torch"])
    fakes.torch_wheels(private, "2.14.1", "9.29.0.1")
    fakes.wheel(private, "nvidia-cudnn-cu13", "9.24.0.43+ours", tag=fakes.linux_tag())
    with fakes.Index(private, login=("ci", PASSWORD)) as index:
        site.write("requirements.txt", f"-i {index.url.replace('://', '://ci:${OURS}@')}\nours\ntorch")
        checks = [{"name": "ours", "run": "python -c 'import ours'"}]
        outcome = site.run(packages=["requirements.txt"], checks=checks, env={"OURS": PASSWORD})
    assert outcome.verdicts == ["unverified"], outcome
    assert [pin["name"] for pin in outcome.cell["resolved"]["lock"] if index.address in pin["url"]] == ["ours"]
    assert not [request.path for request in index.requests if "torch" in request.path or "cudnn" in request.path]
    assert PASSWORD not in json.dumps(outcome.report) + outcome.log() + outcome.stderr + outcome.stdout


def test_a_package_that_is_tied_to_an_index_never_comes_from_another(local_site, wheels, tmp_path):
    fakes.wheel(wheels, "billing", "99")
    fakes.wheel(tmp_path / "private", "billing", "1")
    fakes.wheel(tmp_path / "private", "numpy", "99")
    fakes.wheel(tmp_path / "loose", "extra", "3")
    with fakes.Index(tmp_path / "private") as index:
        text = f"""
            project = {{ name = "app", dependencies = ["billing", "numpy", "extra"] }}
            [tool.uv]
            index = [{{ name = "ours", url = "{index.url}", explicit = true }}]
            sources.billing = {{ index = "ours" }}
            find-links = ["loose"]
        """
        projects.write(tmp_path, {"pyproject.toml": text})
        (cell,) = plan(local_site, packages=["pyproject.toml"])
    assert [versions(cell)[name] for name in ("billing", "numpy", "extra")] == ["1", "2.2.6", "3"]


BACKEND = """
    import shutil

    def build_wheel(folder, *_, **__):
        shutil.copy("real_name-1.0-py3-none-any.whl", folder)
        return "real_name-1.0-py3-none-any.whl"
"""


def test_a_git_requirement_is_checked_out_at_its_revision_and_built(local_site, tmp_path):
    settings = 'build-system = { requires = [], build-backend = "backend", backend-path = ["."] }'
    repository = projects.write(tmp_path / "tool", {"python/backend.py": BACKEND, "python/pyproject.toml": settings})
    fakes.wheel(repository / "python", "real-name", "1.0", {"real_name.py": ""})
    script = "git init -q && git add . && $COMMIT && git tag v1 && git rm -qr python && $COMMIT"
    commit = "git -c user.name=test -c user.email=test@example.test commit -qm step"
    subprocess.run(script.replace("$COMMIT", commit), shell=True, cwd=repository, check=True)
    local_site.write("requirements.txt", f"git+{repository.as_uri()}@v1#subdirectory=python")
    outcome = local_site.run(packages=["requirements.txt"])
    assert (outcome.verdicts, versions(outcome.cell)["real-name"]) == (["unverified"], "1.0"), outcome


def test_a_pin_in_the_matrix_itself_is_tested_as_it_stands(local_site, wheels):
    for name, version in [("torchaudio", "2.11.0"), ("torchaudio", "2.99.0"), ("nvidia-nccl-cu12", "2.27.5")]:
        fakes.wheel(wheels, name, version)
    (cell,) = plan(local_site, packages=["torchaudio==2.99.0", "nvidia-nccl-cu12==2.27.5"])
    assert (versions(cell)["torchaudio"], versions(cell)["nvidia-nccl-cu12"]) == ("2.99.0", "2.27.5")
    assert versions(plan(local_site, packages=["torchaudio"])[0])["torchaudio"] == "2.11.0"


def test_a_companion_pinned_in_the_matrix_gives_way_if_it_needs_another_torch(local_site, wheels):
    fakes.wheel(wheels, "torchvision", "0.26.0", requires=["torch==2.11.0"])
    fakes.wheel(wheels, "torchvision", "0.29.1")
    (cell,) = plan(local_site, packages=["torchvision==0.26.0"])
    assert versions(cell)["torchvision"] == "0.29.1"
    assert "gave way" in " ".join(cell["notes"])
