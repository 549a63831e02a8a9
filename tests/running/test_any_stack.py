"""Runs of cells without torch, and of cells whose packages come as source."""

import json
import shutil

import pytest

from tests.support import fakes

WHERE = {"name": "where", "run": "python -c 'import importlib.util as u; assert not u.find_spec(\"torch\")'"}


@pytest.fixture
def folder(index, wheel_folder, tmp_path):
    """The index's files, to which the test may add."""
    index.folders["simple"] = shutil.copytree(wheel_folder, tmp_path / "index")
    return index.folders["simple"]


def test_a_cell_may_have_only_a_toolkit_and_checks(site):
    outcome = site.run(torch=None, checks=[WHERE, {"name": "broken", "run": "false", "optional": True}])
    checks = outcome.checks()
    assert (checks["where"]["status"], checks["broken"]["status"]) == ("pass", "fail"), outcome
    assert (outcome.cell["resolved"]["lock"], outcome.cell["loaded"]["nvrtc"]) == ([], "13.0")
    assert "torch-import" not in checks


def test_packages_are_axes_and_a_locked_run_repeats_them(site, folder):
    fakes.wheel(folder, "plain", "1.0.1", {"plain.py": ""})
    fakes.wheel(folder, "plain", "2.0.0", {"plain.py": "raise ImportError('no')"})
    check = {"name": "import", "run": "python -c 'import plain'"}
    first = site.run(torch=None, versions={"plain": ">=1"}, checks=[check, WHERE])
    assert [(cell["id"], cell["resolved"]["versions"], cell["verdict"]) for cell in first.cells] == [
        ("cuda13.0-plain1.0", {"plain": "1.0.1"}, "unverified"),
        ("cuda13.0-plain2.0", {"plain": "2.0.0"}, "fail"),
    ], first
    fakes.wheel(folder, "plain", "1.0.2", {"plain.py": "raise ImportError('no')"})
    site.write("lock.json", json.dumps(first.report))
    again = site.again("matrix.yaml", "--locked", "lock.json")
    assert [cell["resolved"]["versions"] for cell in again.cells] == [{"plain": "1.0.1"}, {"plain": "2.0.0"}], again
    assert again.verdicts == first.verdicts


def test_a_feature_of_torch_cannot_be_required_of_a_cell_without_it(local_site):
    outcome = local_site.run(torch=None, checks=[WHERE], require=["attention"])
    assert (outcome.code, outcome.verdicts) == (1, ["fail feature-unsupported"]), outcome


def test_source_is_built_once_with_what_only_its_build_reveals(site, folder):
    fakes.wheel(folder, "app", "1.0", {"app.py": "import grammar"}, ["grammar"])
    fakes.source_archive(folder, "grammar", "4.9", {"grammar.py": "import late"}, ["late"], build_requires=["tool"])
    fakes.source_archive(folder, "tool", "1.0", {"tool.py": ""})
    fakes.source_archive(folder, "late", "1.0", {"late.py": ""})
    check = {"name": "import", "run": "python -c 'import app'"}
    outcome = site.run(torch=["2.11", "2.14"], packages=["app"], checks=[check])
    assert [outcome.checks(number)["import"]["status"] for number in (0, 1)] == ["pass", "pass"], outcome
    locks = [{pin["name"]: pin["url"] for pin in cell["resolved"]["lock"]} for cell in outcome.cells]
    assert "tool" not in locks[0]
    assert [lock[name] for lock in locks[:1] for name in ("grammar", "late")] == [locks[1]["grammar"], locks[1]["late"]]
    assert all("devel" not in (cell["resolved"]["image"] or "") for cell in outcome.cells)


def test_a_torch_that_only_a_build_reveals_is_tested(local_site, folder):
    fakes.source_archive(folder, "secretive", "1.0", {"secretive.py": ""}, ["torch==2.11.0"])
    outcome = local_site.run(torch=None, packages=["secretive"])
    assert (outcome.cell["resolved"]["torch"], outcome.checks()["torch-import"]["status"]) == ("2.11.0+cu130", "pass")
