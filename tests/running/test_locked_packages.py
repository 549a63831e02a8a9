"""`--locked` with a matrix never passes a package that the report's pins do not give."""

import json
import shutil

import pytest

from tests.support import fakes

BACKEND = """
import shutil
def build_wheel(folder, *_, **__):
    shutil.copy("mine-1.0-py3-none-any.whl", folder)
    return "mine-1.0-py3-none-any.whl"
"""
LOCKED = ["alpha", "dist/own-1.0-py3-none-any.whl", "./mine"]


def project(site, name):
    site.write(
        f"{name}/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    site.write(f"{name}/backend.py", BACKEND.replace("mine", name))
    fakes.wheel(site.folder / name, name, "1.0", {f"{name}.py": ""})


@pytest.fixture
def rerun(local_site, wheel_folder, tmp_path):
    """Runs from a wheelhouse, so that every pin is a local file. It gives a function that repeats the run."""
    house = shutil.copytree(wheel_folder, tmp_path / "house")
    fakes.wheel(house, "alpha", "1.0", requires=["beta ; extra == 'more'"])
    fakes.wheel(house, "beta", "1.0")
    for name in ("own", "broken"):
        fakes.wheel(tmp_path / "dist", name, "1.0", {f"{name}.py": ""})
    for name in ("mine", "other"):
        project(local_site, name)
    local_site.settings = {"wheelhouse": str(house)}
    first = local_site.run(packages=LOCKED)
    assert first.code == 0, first
    local_site.write("old.json", json.dumps(first.report))
    return lambda *more, **keys: local_site.run(
        "matrix.yaml", "--locked", "old.json", packages=[*LOCKED, *more], **keys
    )


def test_whatever_the_matrix_has_gained_is_not_locked(rerun, local_site):
    local_site.write("limits.txt", "alpha>=2")
    gained = [
        "dist/broken-1.0-py3-none-any.whl",
        "./other",
        'beta ; sys_platform == "linux"',
        "alpha[more]",
        "alpha>=2",
        "-c limits.txt",
        f"alpha @ {local_site.index.url}/files/alpha-1.0-py3-none-any.whl",
        f"alpha @ git+{local_site.index.root}/alpha.git",
        "nvidia-cuda-nvcc",
    ]
    assert {entry: rerun(entry).verdicts for entry in gained} == {entry: ["error not-locked"] for entry in gained}
    local_site.write("test_a.py", "")
    assert rerun(checks=[{"name": "tests", "pytest": "test_a.py"}]).verdicts == ["error not-locked"]


@pytest.mark.long
def test_what_the_pins_give_or_the_cell_does_not_need_is_no_obstacle(rerun, local_site):
    local_site.write("limits.txt", "beta>=2\ntorch==2.11.0")
    local_site.write("mine/results.json", "{}")
    assert rerun('beta ; sys_platform == "win32"', "alpha>=0.5", "numpy", "-c limits.txt").code == 0


def test_changed_code_and_other_hashes_are_not_what_was_locked(rerun, local_site):
    local_site.write("pins.txt", f"alpha==1.0 --hash=sha256:{'0' * 64}")
    assert rerun("pins.txt").verdicts == ["error hash-mismatch"]
    local_site.write("mine/kernel.cu", "")
    assert rerun().verdicts == ["error not-locked"]


def test_a_report_that_does_not_say_what_was_built_goes_by_the_projects_name(rerun, local_site):
    report = json.loads((local_site.folder / "old.json").read_text())
    del report["cells"][0]["resolved"]["built_from"]
    local_site.write("old.json", json.dumps(report))
    for name in ("mine", "other"):
        local_site.write(f"{name}/setup.cfg", f"[metadata]\nname = {name}")
    assert (rerun().code, rerun("./other").verdicts) == (0, ["error not-locked"])
