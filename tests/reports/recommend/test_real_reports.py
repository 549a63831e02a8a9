"""`recommend` and `diff` on two reports of real runs on an H200 with driver 580."""

from pathlib import Path

import pytest

from tests import support
from validator import api


def real(name):
    return api.load_report(Path(support.__file__).with_name(f"h200-{name}.json"))


def effects(report, across, kind):
    return {change.effect for change in api.compare(report, report, across=across).changes if change.kind == kind}


@pytest.mark.parametrize("prefer", ["newest", "smallest", "oldest-driver"])
def test_an_image_with_a_ptx_error_never_comes_before_its_healthy_twin(prefer):
    answer = api.recommend([real("matrix")], prefer)
    assert answer.cell.id == "cuda13.0-cudnn9.28-torch2.16.0"
    assert answer.runners_up[0].id == "cuda13.0-cudnn9.28-torch2.11.0"
    assert [cell.requested["cuda"] for cell in answer.runners_up] == ["13.0"] * 2 + ["13.1"] * 3


@pytest.mark.parametrize("prefer", ["newest", "fastest"])
def test_a_crash_weighs_more_than_newness_or_speed(prefer):
    assert api.best([real("depth")], prefer).id == "cuda13.0-cudnn9.19-torch2.11.0"


@pytest.mark.parametrize("name", ["matrix", "depth"])
def test_another_kernels_rounding_and_workspace_are_changes(name):
    assert effects(real(name), "cudnn", "drift") == effects(real(name), "torch", "memory") == {"change"}


def test_a_new_crash_is_the_only_regression_between_the_cudnns():
    report = real("depth")
    (regression,) = (c for c in api.compare(report, report, across="cudnn").changes if c.effect == "regression")
    assert "attention-crash-1314" in regression.text


@pytest.mark.parametrize(("field", "factor"), [("error", 3), ("peak_memory_bytes", 30)])
def test_the_same_growth_on_the_same_stack_is_a_regression(field, factor):
    old, new = real("matrix"), real("matrix")
    check = next(check for check in new.cells[0].checks if check.name == "matmul-tf32")
    setattr(check, field, getattr(check, field) * factor)
    assert api.compare(old, new).exit_code == 1


def test_an_error_that_nears_its_tolerance_is_a_regression_on_other_kernels_too():
    report = real("matrix")
    check = next(check for check in report.cells[2].checks if check.name == "conv-tf32")
    check.error = check.tolerance * 0.6
    assert "regression" in effects(report, "cudnn", "drift")


def test_a_new_cell_that_fails_is_a_regression_unless_it_is_expected_to():
    old, new = real("matrix"), real("matrix")
    old.cells, old.scopes = [cell for cell in old.cells if cell.verdict != "fail"], []
    assert [change.effect for change in api.compare(old, new).changes] == ["regression"] * 2
    for cell in new.cells:
        cell.expected = cell.verdict == "fail"
    assert [change.effect for change in api.compare(old, new).changes] == ["change"] * 2


def test_every_limit_of_the_cell_to_ship_is_told():
    answer = api.recommend([real("depth")])
    assert len(answer.to_data()["recommended"]["limits"]) == len(answer.cell.causes) == 5


def test_a_cell_that_ended_in_an_error_is_named():
    report = real("matrix")
    report.cells[3].verdict = "error"
    assert api.recommend([report]).to_data()["errors"] == ["cuda13.0-cudnn9.28-torch2.16.0"]
