import pytest

from tests.support.builders import cause, cell, host, report
from validator.model import Loaded, Resolved
from validator.reports import merge, views
from validator.reports.formats import layout, table


def test_a_failure_shows_its_cause_and_fix():
    text = table.render(report(cell("fail", causes=[cause()])))
    assert "cause: cudnn-version-incompatible [combination]: cuDNN is too old\n    fix:   use a newer one" in text


def test_the_last_line_counts_only_cells_that_ran_on_a_gpu():
    cells = cell(), cell("unverified"), cell("error", ran_on_gpu=True), cell("fail", ran_on_gpu=False)
    last = table.render(report(*cells)).splitlines()[-1]
    assert last == "1 pass, 1 unverified, 1 fail, 1 error. 1 of 4 cells verified on a GPU."


def test_versions_that_were_never_loaded_are_in_brackets():
    record = cell("fail", loaded=Loaded(torch="2.10"), resolved=Resolved(torch="2.11.0", cudnn="9.20"))
    assert table.render(report(record)).splitlines()[4].split()[1:3] == ["2.10", "(9.20)"]


def test_a_note_on_every_cell_is_given_once():
    cells = [cell(axes={"torch": torch}, notes=["no image was tested"]) for torch in ("2.10", "2.11")]
    assert table.render(report(*cells)).count("no image was tested") == 1


def test_predictions_among_measurements_are_counted_apart():
    assert views.summary(report(cell(), cell(predicted=True))).startswith("2 pass (1 only predicted). 1 of 2")
    assert views.summary(report(cell(predicted=True))).startswith("Predicted: 1 pass. 0 of 1")


def test_a_listing_has_no_verdicts():
    assert table.render(report(cell(None))).splitlines()[-1] == "1 cell"


@pytest.mark.parametrize("name", ["n", "a-very-long-name-for-a-class-of-nodes-"])
def test_many_hosts_fit_the_width(name):
    record = cell(
        "fail", expected=True, axes={"image": "registry.example/" + "x" * 120}, causes=[cause(fix="y " * 200)]
    )
    merged = merge.merge([(report(record, on=host(f"{name}{n}")), None) for n in range(12)])
    text = table.render(merged.report)
    assert max(map(len, text.splitlines())) <= layout.WIDTH
    assert text.count("fail (expected)") == 24


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_the_table_fits_the_terminal_and_keeps_every_word_whole(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    axes = {"cuda": "12.8.1", "cudnn": "9.24", "torch": "2.11.0", "python": "3.12", "os": "ubuntu24.04"}
    fix = "run `pip install torch==2.11.0` " * 9
    record = cell("fail", expected=True, predicted=True, axes=axes, causes=[cause(fix=fix)])
    text = table.render(merge.merge([(report(record, on=host(f"h{n}")), None) for n in range(3)]).report)
    assert max(map(len, text.splitlines())) <= columns
    assert text.count("`pip install torch==2.11.0`") == 27
    assert text.split().count(record.id) > 3 <= text.split().count("expected)")


@pytest.mark.parametrize(("columns", "tables"), [(80, 2), (120, 1)])
def test_a_grid_is_split_only_if_it_must_be(monkeypatch, columns, tables):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = list(table.cells_by_hosts({"cuda13.0-torch2.14.1": ["pass"] * 6}, [f"A100 on 53{n}" for n in range(6)]))
    assert sum(line.startswith("cell ") for line in lines) == tables


def test_a_long_address_stays_in_one_piece(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    image = f"nvidia/cuda@sha256:{'0' * 64}"
    assert layout.wrap(f"use {image} here", "fix: ") == ["fix: use", f"     {image}", "     here"]
