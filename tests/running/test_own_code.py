"""Users' packages, variables and checks."""

import io
import os
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support import fakes
from tests.support.services import wait_for
from tests.support.sites import COMMAND, child_env
from validator.resolving import user_files, user_packages

# A build backend that needs nothing, and stamps its wheel with what the build saw.
BACKEND = """
import os, torch, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    stamp = f"{open('code.txt').read()} {torch.backends.cudnn.version()} {os.environ.get('FLAVOUR')}"
    with zipfile.ZipFile(f"{folder}/mine-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mine.py", f"STAMP = {stamp!r}")
        wheel.writestr("mine-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1.0\\n")
        wheel.writestr("mine-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("mine-1.0.dist-info/RECORD", "")
    return "mine-1.0-py3-none-any.whl"
"""
PROJECT = "[build-system]\nrequires = ['torch']\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
SHOW_STAMP = {"name": "stamp", "run": "python -c 'import mine; print(mine.STAMP)'"}


@pytest.fixture
def wheels(index, tmp_path):
    """The index's folder, for a test to add to."""
    index.folders["simple"] = fakes.stack(tmp_path / "served")
    return index.folders["simple"]


def versions(cell):
    return {pin["name"]: pin["version"] for pin in cell["resolved"]["lock"]}


def test_requirements_and_files_are_resolved_with_the_cell(local_site, wheels):
    for version, needs in (("0.26.0", "torch>=2.11"), ("0.29.1", "torch>=2.11"), ("0.31.0", "torch")):
        fakes.wheel(wheels, "torchvision", version, requires=[needs])
    fakes.wheel(wheels, "helper", "1.0", {"helper-1.0.data/scripts/greet": "#!python\nimport torch; print('hi')"})
    local_site.write("requirements.txt", "# ours\nhelper==1.0  # pinned\n")
    packages, checks = ["torchvision", "-r requirements.txt"], [{"name": "script", "run": "greet"}]
    outcome = local_site.run(torch=["2.11.0", "2.14.1"], packages=packages, checks=checks, ignore="torchvision")
    assert outcome.verdicts == ["unverified"] * 2, outcome
    assert [versions(cell)["torchvision"] for cell in outcome.cells] == ["0.26.0", "0.29.1"]
    assert "[script] hi" in outcome.log()


@pytest.mark.parametrize(
    ("needs", "words"),
    [
        ("torch==2.11.0", "torch==2.11.0"),
        ("nvidia-cudnn-cu13<9.25", "nvidia-cudnn-cu13<9.25"),
        ("nvidia-cudnn-cu12", "overwrites"),
    ],
)
def test_a_package_never_replaces_the_torch_or_cudnn_under_test(local_site, wheels, needs, words):
    fakes.wheel(wheels, "nvidia-cudnn-cu12", "9.10.2.21")
    fakes.wheel(wheels, "picky", "1.0", requires=[needs])
    outcome = local_site.run(cudnn="9.29", packages=["picky"])
    assert outcome.verdicts == ["fail dependency-conflict"], outcome
    assert words in outcome.cell["causes"][0]["summary"]


@pytest.mark.long_on_docker
def test_local_wheels_follow_their_cell_are_imported_and_are_never_stale(site):
    fakes.wheel(site.folder / "dist", "mine", "1+cu130torch2.14", {"mine/__init__.py": ""})
    outcome = site.run(torch=["2.14.1", "2.11.0"], packages=["dist/mine-*+cu{cuda}torch{torch}-*.whl"])
    assert outcome.verdicts == ["unverified", "error wheel-not-found"], outcome
    assert outcome.checks()["import mine"]["status"] == "pass"

    fakes.wheel(site.folder / "dist", "mine", "1+cu130torch2.14", {"mine/__init__.py": "raise OSError('broken')"})
    changed = site.again("--resume")
    assert changed.verdicts[0] == "fail package-import-failed"
    assert "OSError: broken" in changed.cells[0]["causes"][0]["summary"]


def write_project(site):
    for name, text in {"backend.py": BACKEND, "pyproject.toml": PROJECT, "code.txt": "one"}.items():
        site.write(f"project/{name}", text)
    return {"packages": ["./project"], "checks": [SHOW_STAMP]}


@pytest.mark.long_on_docker
def test_a_project_is_built_in_each_cell_and_only_once(site):
    overrides = [{"cudnn": "9.29", "env": {"FLAVOUR": "mint"}}]
    first = site.run(cudnn=["9.24", "9.29"], overrides=overrides, **write_project(site))
    assert first.verdicts == ["unverified"] * 2, first
    assert "one 92401 None" in first.log(0)
    assert "one 92900 mint" in first.log(1)
    assert site.backend == "local" or "-runtime-" in first.cells[0]["resolved"]["image"]  # It compiles nothing.
    second = site.again("--only", "cudnn=9.29")
    assert (second.verdicts, "building project" in second.stderr) == (["unverified"], False)
    site.write("project/backend.py", "raise SyntaxError('no good')")
    assert site.again("--only", "cudnn=9.29").verdicts == ["fail source-build-failed"]


@pytest.mark.long
def test_a_project_is_built_again_when_its_variables_or_its_files_change(local_site):
    keys = write_project(local_site)
    assert "one 92400 mint" in local_site.run(variables={"FLAVOUR": "mint"}, **keys).log()
    assert "one 92400 lime" in local_site.run(variables={"FLAVOUR": "lime"}, **keys).log()
    local_site.write("project/code.txt", "two")
    assert "two 92400 lime" in local_site.again().log()


@pytest.mark.long
def test_a_requirement_with_no_wheel_is_built_from_its_archive(local_site):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in {"backend.py": BACKEND, "pyproject.toml": PROJECT, "code.txt": "packed"}.items():
            archive.add(local_site.write(name, text), f"mine-1.0/{name}")
    local_site.index.fail("^/simple/mine/$", status=200, body=b'<a href="/mine-1.0.tar.gz">mine-1.0.tar.gz</a>')
    local_site.index.fail("mine-1.0.tar.gz", status=200, body=buffer.getvalue())
    outcome = local_site.run(packages=["mine>=1"], checks=[SHOW_STAMP])
    assert outcome.verdicts == ["unverified"], outcome
    assert "packed 92400" in outcome.log()


def test_torch_may_be_a_local_wheel_or_an_index_of_prereleases(local_site, tmp_path):
    for wheel in fakes.torch_wheels(tmp_path / "built", "2.17.0a0+cu130", "9.29.0.40"):
        with zipfile.ZipFile(wheel, "a") as archive:
            archive.writestr("torch/version.py", "cuda: Optional[str] = '13.0'\n")
    fakes.torch_wheels(tmp_path / "candidates", "2.17.0rc2+cu130", "9.29.0.40")
    local_site.index.folders["test/cu130"] = tmp_path / "candidates"
    outcome = local_site.run(torch=["built/torch-*.whl", f"{local_site.index.root}/test"])
    assert outcome.verdicts == ["unverified"] * 2, outcome
    assert [cell["loaded"]["torch"] for cell in outcome.cells] == ["2.17.0a0+cu130", "2.17.0rc2+cu130"]


def test_checks_get_their_files_variables_and_deadline(site):
    site.write("checks/look.py", "import os, sys; print(open('data/a.txt').read(), os.environ['WORD'], sys.argv[1])")
    site.write("data/a.txt", "old")
    checks = [
        {"name": "look", "script": "checks/look.py 'an argument'", "files": ["data"]},
        {"name": "extra", "run": "echo not today; exit 4", "optional": True},
        {"name": "slow", "run": "sleep 60", "timeout": 1, "optional": True},
        {"name": "gpu", "run": "echo Found no NVIDIA driver; exit 1"},
    ]
    outcome = site.run(checks=checks, variables={"WORD": "$(text); `stays`"})
    assert outcome.verdicts == ["unverified own-check-failed"], outcome
    assert "old $(text); `stays` an argument" in outcome.log()
    found = outcome.checks()
    assert [found[name]["status"] for name in ("look", "extra", "slow", "gpu")] == ["pass", "fail", "fail", "not-run"]
    assert (found["slow"]["ended"], outcome.cell["features"]["extra"]) == ("timeout", "fail")

    site.write("data/a.txt", "new")
    required = site.again("--require", "extra")
    assert (required.verdicts, "new $(text)" in required.log()) == (["fail own-check-failed"], True)


def test_a_missing_file_stops_the_run_before_any_download(local_site):
    outcome = local_site.run(checks=[{"name": "mine", "script": "absent.py"}])
    assert (outcome.code, "needs absent.py" in outcome.stderr, local_site.index.requests) == (2, True, [])


def test_pytest_passes_only_if_a_test_did(local_site, wheels):
    # The index's pytest leads to the one that runs this test.
    real = str(Path(pytest.__file__).parents[1])
    fakes.wheel(wheels, "pytest", "99", {"real_pytest.pth": real})
    local_site.write("conftest.py", "import pytest\n@pytest.fixture\ndef two(): return 2")
    local_site.write("good/test_a.py", "def test_a(two): assert two == 2")
    local_site.write("bad/test_b.py", "def test_b(two): assert two == 3")
    local_site.write("idle/test_c.py", "import pytest\ndef test_c(): pytest.skip()")
    local_site.write("pyproject.toml", "[tool.pytest.ini_options]\nfilterwarnings = ['error']")
    local_site.write("warns/test_d.py", "import warnings\ndef test_d(): warnings.warn('old')")
    local_site.write("linked/test_e.py", "def test_e(): pass")
    (local_site.folder / "linked/more").symlink_to("../bad")
    (local_site.folder / "linked/up").symlink_to("..")
    names = ("good", "bad", "idle", "warns", "linked")
    checks = [{"name": name, "pytest": f"-q {name}"} for name in names]
    found = local_site.run(checks=checks, variables={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).checks()
    assert [found[name]["status"] for name in names] == ["pass", "fail", "not-run", "fail", "fail"]
    assert "1 failed, 1 passed" in found["linked"]["output"]


def test_a_namespace_is_imported_down_to_its_code(tmp_path):
    names = "acme/ops/__init__.py acme/ops/inner.py acme/loose.py plain/__init__.py plain/a/b.py one.py examples/run.py"
    wheel = fakes.wheel(tmp_path, "acme-ops", "1", dict.fromkeys(names.split(), ""))
    assert user_packages.modules_of(wheel) == ["acme.ops", "acme.loose", "plain", "one"]


def test_a_project_takes_its_linked_folders_but_no_dataset(tmp_path):
    for name, size in (("common", 1), ("data", user_files.MAX_CHECK_BYTES + 1)):
        (tmp_path / name).mkdir()
        with (tmp_path / name / "file").open("wb") as file:
            file.truncate(size)
        (tmp_path / "project").mkdir(exist_ok=True)
        (tmp_path / "project" / name).symlink_to(tmp_path / name)
    assert list(user_files.of_project(tmp_path / "project")) == ["common/file"]


def test_a_check_cannot_be_left_out_unseen(local_site):
    must = [{"name": "must", "run": "true", "optional": True}]
    idle = local_site.run(torch="2.14", overrides=[{"torch": "2.14.1", "checks": must}])
    assert (idle.code, "{torch: 2.14.1} matches no cell" in idle.stderr) == (2, True)
    some = local_site.run(cudnn=["9.24", "9.29"], require=["must"], overrides=[{"cudnn": "9.24", "checks": must}])
    assert some.verdicts == ["unverified", "fail feature-unsupported"]
    assert local_site.cli("list", "matrix.yaml", "--cudnn", "9.29").returncode == 0


def test_only_a_check_that_asks_gets_the_network(site):
    fetch = f"python -c 'import urllib.request as r; r.urlopen(\"{site.index.url}/torch/\")'"
    checks = [{"name": "online", "run": fetch, "network": True}, {"name": "offline", "run": fetch}]
    outcome = site.run(checks=checks)
    if any("no namespaces" in note for note in outcome.cell["notes"]):
        pytest.skip("this host allows no namespaces")
    assert [outcome.checks()[name]["status"] for name in ("online", "offline")] == ["pass", "fail"]


LONG = f"987.{os.getpid()}"
VANDAL = "for f in $(find $VIRTUAL_ENV -name __init__.py); do echo 'raise SystemExit(9)' > $f || true; done"


@pytest.mark.long_on_docker
def test_an_unruly_check_harms_no_other_cell(site):
    checks = [
        {"name": "floods", "run": "seq 500000; head -c 5000000 /dev/zero"},
        {"name": "forks", "run": f"sleep {LONG} & sleep {LONG} &"},
        {"name": "stubborn", "run": f"trap '' TERM INT HUP; sleep {LONG}", "timeout": 1},
        {"name": "writes", "run": VANDAL},
    ]
    first = site.run(cudnn=["9.24", "9.29"], overrides=[{"cudnn": "9.24", "checks": checks}])
    assert first.verdicts == ["fail check-timeout", "unverified"], first
    assert len(first.log()) < 2_000_000
    wait_for(lambda: not any(f"sleep\0{LONG}".encode() in read(path) for path in Path("/proc").glob("[0-9]*/cmdline")))
    assert site.run(cudnn=["9.24", "9.29"]).verdicts == ["unverified"] * 2


def read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


def test_without_namespaces_a_check_works_on_a_copy(local_site):
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("dropping the right to make namespaces needs root and setpriv")
    local_site.matrix(checks=[{"name": "writes", "run": VANDAL}])
    command = ["setpriv", "--bounding-set=-sys_admin", *COMMAND, "run", *local_site.flags]
    process = subprocess.run(command, cwd=local_site.folder, env=child_env(), capture_output=True, text=True)
    assert "no namespaces" in process.stdout
    assert local_site.run().verdicts == ["unverified"]
