"""What commit 8d406df released keeps working: its commands, its Python API, and the files that it wrote."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.released import interface
from tests.support import services
from tests.support.sites import COMMAND, ROOT, Outcome
from validator import api

RELEASE = "8d406df"
HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface.json").read_text())


def assert_holds(now, then, path=""):
    """`now` has all of `then`. Mappings may have gained keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{path}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for index, (new, old) in enumerate(zip(now, then, strict=True)):
            assert_holds(new, old, f"{path}[{index}]")
    else:
        assert now == then, path


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_takes_what_it_took(command):
    then, now = RELEASED["commands"][command], interface.commands()[command]
    for flag, old in then.items():
        new = now[flag]
        assert new["is_switch"] == old["is_switch"], flag
        assert new["repeats"] >= old["repeats"] and new["required"] <= old["required"], flag
        assert not new["choices"] or (old["choices"] and set(old["choices"]) <= set(new["choices"])), flag
    assert [flag for flag in now.keys() - then.keys() if now[flag]["required"]] == []


@pytest.mark.parametrize("name", RELEASED["python"])
def test_a_function_or_class_imports_under_its_name_and_takes_what_it_took(name):
    then, now = RELEASED["python"][name], interface.python_names()[name]
    known = len(then["parameters"])
    assert now["parameters"][:known] == then["parameters"]
    assert [added for added, _, default in now["parameters"][known:] if default == "required"] == []
    assert set(then["members"]) <= set(now["members"])


def test_an_old_module_name_gives_the_very_classes_that_the_api_uses():
    from validator.reports import diff, model

    assert (model.Report, diff.Thresholds, diff.compare) == (api.Report, api.Thresholds, api.compare)


def test_a_matrix_file_means_what_it_meant():
    matrix = api.parse_matrix((HERE / "matrix.yaml").read_text(), "/project")
    now = {"matrix": dataclasses.asdict(matrix), "cells": [cell.id for cell in api.cells(matrix)]}
    assert_holds(json.loads(json.dumps(now)), json.loads((HERE / "matrix_as_read.json").read_text()))


def test_a_report_opens_whole_and_gates_as_it_did():
    report = api.load_report(HERE / "report.json")
    assert_holds(json.loads(api.render(report, "json")), json.loads((HERE / "report.json").read_text()))
    for form in ("table", "markdown", "csv", "junit", "html"):
        assert "cudnn-version-incompatible" in api.render(report, form), form
    assert (api.exit_code(report), api.exit_code(report, strict=True)) == (0, 1)
    assert api.compare(report, report).exit_code == 0


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE, "validator", "images"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise services.Unavailable(f"this checkout's history lacks commit {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.mark.empty_store
def test_a_store_and_a_run_that_the_release_wrote_are_taken_over(site, released_code):
    site.write("check.py", "import torch")
    site.matrix(cudnn=["9.20", "9.29"], checks=[{"name": "mine", "script": "check.py"}])
    env = {**os.environ, **site.env, "PYTHONPATH": str(released_code)}
    old = Outcome(
        subprocess.run([*COMMAND, "run", *site.flags], cwd=site.folder, env=env, capture_output=True), site.out
    )
    assert old.verdicts == ["fail cudnn-version-incompatible", "unverified"], old
    saved = site.write("old.json", json.dumps(old.report))
    site.index.requests.clear()

    for flags in (["--resume"], ["matrix.yaml", "--locked", saved], ["--baseline", saved]):
        new = site.again(*flags)
        assert (new.verdicts, new.report["regressions"]) == (old.verdicts, []), new
        assert [cell["resolved"]["lock"] for cell in new.cells] == [cell["resolved"]["lock"] for cell in old.cells]
    assert [cell["inputs"] for cell in new.cells] == [cell["inputs"] for cell in old.cells]
    assert site.index.downloads == []
