"""Shards on different machines agree on their scope exactly when they test the same things."""

import zipfile

import pytest

from validator import api
from validator.running import scopes

MATRIX = """
cuda: 13.0
torch: [2.10, 2.11]
packages: [./project, dist/mine-*.whl]
checks: [{name: suite, pytest: tests}]
"""
FILES = {"project/pyproject.toml": "[tool.setuptools_scm]", "project/mine.py": "", "tests/test_a.py": ""}


def scope_in(folder, changes=(), wheel="same", year=2020):
    for name, text in (FILES | dict(changes)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "dist").mkdir()
    with zipfile.ZipFile(folder / "dist/mine-1-py3-none-any.whl", "w") as archive:
        archive.writestr(zipfile.ZipInfo("mine.py", (year, 1, 1, 0, 0, 0)), wheel)
    matrix = api.parse_matrix(MATRIX, folder)
    cells = api.cells(matrix)
    return scopes.of(matrix, cells, cells, None, shared=True).id


def test_what_differs_between_two_checkouts_does_not_count(tmp_path):
    litter = {"project/.git/index": "x", "project/job.log": "x", "tests/.coverage": "x"}
    assert scope_in(tmp_path / "one") == scope_in(tmp_path / "two", litter, year=2021)


@pytest.mark.parametrize(
    "edit", [{"wheel": "other"}, {"changes": {"project/mine.py": "x"}}, {"changes": {"tests/test_a.py": "x"}}]
)
def test_another_wheel_project_or_test_does(tmp_path, edit):
    assert scope_in(tmp_path / "one") != scope_in(tmp_path / "two", **edit)
