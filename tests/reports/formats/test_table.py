"""The table of verdicts, and the causes and notes below it."""

import itertools
import random
import re
from pathlib import Path

import pytest

from tests import support
from tests.support.builders import A100, cause, cell, check, host, of_packages, report
from validator import api
from validator.model import GpuPackage, Loaded, Resolved, TargetOutlook
from validator.reports import axes, formats, grouping, merge, view, wording
from validator.reports.blocks import Items, Table
from validator.reports.formats import layout


@pytest.fixture(autouse=True)
def usual_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


def real(name):
    return api.load_report(Path(support.__file__).with_name(f"h200-{name}.json"))


def tables(result):
    found = (block for block in view.of(result).body if isinstance(block, Table))
    return [[list(map(str, row)) for row in (table.headers, *table.rows)] for table in found]


def below(result):
    """The numbered causes, the shared fixes and the notes."""
    return [row for block in view.of(result).body if isinstance(block, Items) for row in block.rows]


def deciders(result):
    return [text.partition(": ")[0].partition(". For ")[0] for label, text in below(result) if label.isdigit()]


def grid(verdict_of, **values):
    """A report of every combination. `verdict_of` gives a verdict and the ids of the causes, in one string."""
    cells = []
    for combination in itertools.product(*values.values()):
        asked = dict(zip(values, combination, strict=True))
        verdict, *causes = verdict_of(**asked).split()
        cells.append(cell(verdict, axes=asked, causes=[cause(name, fix=f"mend {name}") for name in causes]))
    return report(*cells)


def test_a_real_matrix_tells_which_axis_causes_what_and_what_to_ship():
    result = real("matrix")
    assert tables(result) == [
        [
            ["CUDA", "cuDNN", "torch 2.11.0+cu130", "torch 2.16.0+cu132"],
            ["13.0", "9.19.0", "limited 2 3 4", "fail 1"],
            ["13.0", "9.28.1", "limited 3 4", "limited 3"],
            ["13.1", "9.19.0", "limited 2 3 4 5", "fail 1 5"],
            ["13.1", "9.28.1", "limited 3 4 5", "limited 3 5"],
        ]
    ]
    assert deciders(result) == [
        "torch 2.16.0 with cuDNN 9.19",
        "cuDNN 9.19, where the cell runs",
        "Every cell that runs",
        "torch 2.11.0",
        "CUDA 13.1 writes PTX that driver 580 cannot compile [ptx-unsupported-toolchain]. Fix",
    ]
    lines = api.render(result).splitlines()
    assert len(lines) <= 36 and max(map(len, lines)) <= 100
    for form in ("table", "markdown"):
        text = api.render(result, form)
        assert text.count("sdp(False)") == 1
        assert text.strip().endswith("Ship cuda13.0-cudnn9.28-torch2.16.0.")


def test_a_sweeps_findings_join_their_known_defects_and_a_new_one_stands_alone():
    result = real("depth")
    assert deciders(result) == ["cuDNN 9.19", "Every cell", "torch 2.11.0", "Every cell", "cuDNN 9.28"]
    assert "attention-crash-1314" in dict(below(result))["5"]


def test_a_wrong_result_that_is_no_known_defect_is_not_hidden_by_one():
    result = real("matrix")
    result.cells[3].checks.append(check("conv", "fail", cause="cudnn-wrong-results", ended="mismatch"))
    result.cells[3].causes[0].summary = "conv is off by 1"
    assert "conv is off by 1" in api.render(result)


def test_details_give_each_cell_in_its_own_words():
    result = real("matrix")
    for form in ("table", "markdown"):
        text = " ".join(formats.render(result, form, details=True).replace("\\", "").split())
        for record in result.cells:
            assert f"{record.id}: {record.verdict}" in text and f"--only {record.id}" in text
            assert all(part in text for part in (*record.notes, *(each.summary for each in record.causes)))


def test_axes_that_change_together_are_all_named():
    cells = [
        cell("fail", axes={"cuda": "12.8", "torch": "2.8"}, causes=[cause()]),
        cell(axes={"cuda": "13.0", "torch": "2.11"}),
    ]
    assert deciders(report(*cells)) == ["torch 2.8 with CUDA 12.8"]


def test_a_cause_in_two_corners_names_both():
    result = grid(
        lambda cuda, torch: "fail a" if (cuda == "13.0") == (torch == "2.8") else "pass",
        cuda=["12.8", "13.0"],
        torch=["2.8", "2.9"],
    )
    assert deciders(result) == ["torch 2.9 with CUDA 12.8; torch 2.8 with CUDA 13.0"]


def test_a_cause_that_follows_the_bundled_cudnn_is_told_by_the_release_that_the_cells_got():
    def record(cudnn, torch):
        got = {"2.8": "9.10", "2.11": "9.19"}[torch] if cudnn == "bundled" else cudnn
        fields = {"axes": {"cudnn": cudnn, "torch": torch}, "resolved": Resolved(cudnn=f"{got}.0")}
        return cell("limited", causes=[cause()], **fields) if got == "9.10" else cell(**fields)

    cells = itertools.starmap(record, itertools.product(["bundled", "9.10", "9.19"], ["2.8", "2.11"]))
    assert deciders(report(*cells)) == ["cuDNN 9.10"]


def test_each_thing_that_does_not_exist_is_a_cause_and_says_nothing_of_the_cells_that_do():
    cells = [
        cell("skip", axes={"torch": "2.8"}, causes=[cause("no-matching-wheel", "no such torch")]),
        cell("skip", axes={"torch": "2.9"}, causes=[cause("no-matching-wheel", "no such cuDNN"), cause("a")]),
        cell("fail", axes={"torch": "2.10"}, causes=[cause("a")]),
    ]
    assert [row[-1] for row in tables(report(*cells))[0][1:]] == ["skip 2", "skip 3", "fail 1"]


def test_nothing_is_claimed_of_a_cell_that_ended_in_an_error():
    outcomes = {("12.8", "2.7"): "fail a", ("12.8", "2.8"): "fail a b", ("12.8", "2.9"): "error"}
    values = {"cuda": ["12.8", "13.0"], "torch": ["2.7", "2.8", "2.9"]}
    result = grid(lambda cuda, torch: outcomes.get((cuda, torch), "pass"), **values)
    assert deciders(result) == ["CUDA 12.8, where the cell could be tested", "torch 2.8 with CUDA 12.8"]
    assert "unless a cell that ended in an error" in api.render(result).splitlines()[-1]


def test_the_only_cell_that_runs_makes_no_rule_for_the_others():
    result = grid(lambda torch: "limited a" if torch == "2.8" else "fail", torch=["2.8", "2.9"])
    assert deciders(result) == [result.cells[0].id]


def test_one_packages_fault_is_one_cause_wherever_its_file_lies():
    causes = [cause().model_copy(update={"package": "ops", "file": f"/envs/{n}/ops.so"}) for n in (8, 9)]
    cells = [cell("fail", axes={"torch": f"2.{n}"}, causes=[each]) for n, each in enumerate(causes)]
    assert deciders(report(*cells)) == ["Every cell"]


def test_nothing_is_claimed_of_a_host_on_which_no_cell_got_as_far():
    here, there = report(cell("limited", causes=[cause("a")])), report(cell("fail"), on=host("old", A100))
    assert deciders(merge.merge([(here, None), (there, None)]).report) == ["On node"]


@pytest.mark.parametrize("seed", range(40))
def test_the_values_that_are_named_fit_exactly_the_cells_that_have_the_cause(seed):
    chance = random.Random(seed)
    values = {"cuda": ["12.6", "12.8", "13.0"], "cudnn": ["9.1", "9.5"], "torch": ["2.7", "2.8", "2.9"]}
    corners = [{axis: chance.sample(all_, chance.randint(1, len(all_))) for axis, all_ in values.items()} for _ in "ab"]
    result = grid(lambda **asked: "pass", **values)
    places = [place for place in axes.placed(result) if chance.random() < 0.9]
    having = [p for p in places if any(all(p.axes[axis] in corner[axis] for axis in values) for corner in corners)]
    words = grouping.deciding_values(having, places)

    def fits(place):
        for part in words.split("; "):
            named = {title.lower(): text for title, text in re.findall(r"(CUDA|cuDNN|torch) ([\d., or]+)", part)}
            if all(place.axes[axis] in re.findall(r"\d+\.\d+", text) for axis, text in named.items()):
                return True
        return False

    assert words == f"{len(having)} cells" or [place for place in places if fits(place)] == having


def test_two_of_the_users_checks_are_two_causes():
    def failing(torch, name):
        failed = check(name, "fail", cause="own-check-failed", facts={"kind": "run"})
        return cell("fail", axes={"torch": torch}, checks=[failed], causes=[cause("own-check-failed", f"{name} broke")])

    text = api.render(report(failing("2.8", "train"), failing("2.9", "serve")))
    assert "torch 2.8: train broke" in text and "torch 2.9: serve broke" in text


def test_a_cause_that_each_cell_words_differently_says_whose_words_it_gives():
    cells = [cell("fail", axes={"torch": torch}, causes=[cause(summary=f"{torch} is bad")]) for torch in ("2.8", "2.9")]
    text = api.render(report(*cells))
    assert f"Every cell. For {cells[0].id}: 2.8 is bad" in text and "--details" in text


def test_48_cells_take_one_screen():
    def verdict_of(cuda, cudnn, torch):
        return "fail a" if cuda == "13.1" else "limited b" if cudnn == "9.1" else "pass"

    values = {"cuda": ["12.6", "12.8", "13.0", "13.1"], "cudnn": ["9.1", "9.5", "9.10"]}
    result = grid(verdict_of, **values, torch=["2.8", "2.9", "2.10", "2.11"])
    assert deciders(result) == ["CUDA 13.1", "cuDNN 9.1, where the cell runs"]
    assert len(api.render(result).splitlines()) <= 24


def test_one_cell_has_its_cause_and_fix_and_nothing_to_choose():
    result = report(cell("fail", causes=[cause()]))
    assert below(result) == [("1", "cuDNN is too old [cudnn-version-incompatible]. Fix: use a newer one")]
    assert view.of(result).answer == []


def test_a_grid_shows_the_versions_that_the_cells_got():
    releases = {("12.8", "latest"): "1.30.1", ("13.0", "latest"): "1.32.0"}
    cells = [of_packages(*key, releases.get(key)) for key in itertools.product(["12.8", "13.0"], ["1.26", "latest"])]
    assert tables(report(*cells)) == [
        [
            ["CUDA", "onnxruntime-gpu 1.26.0", "onnxruntime-gpu latest"],
            ["12.8", "pass", "pass [1.30.1]"],
            ["13.0", "pass", "pass [1.32.0]"],
        ]
    ]


@pytest.mark.parametrize("form", ["table", "markdown", "junit", "html", "csv"])
@pytest.mark.parametrize("hosts", [1, 2])
def test_a_package_axis_is_in_every_format_and_torch_is_not(form, hosts):
    cells = of_packages("12.8", "1.26", "1.26.3"), of_packages("12.8", "1.32")
    whole = merge.merge([(report(*cells, on=host(f"h{n}")), None) for n in range(hosts)]).report
    text = formats.render(whole, form, details=True)
    assert "onnxruntime-gpu" in text and ("1.26.3" in text or form == "junit")
    assert "torch" not in (text.partition("\n")[2] if form == "csv" else text)  # CSV keeps its columns.


def test_a_package_that_is_an_axis_gets_a_note_only_if_it_passed_without_running():
    def record(value, verdict, **state):
        package = GpuPackage(name="onnxruntime-gpu", version=value, **state)
        return of_packages("12.8", value, verdict=verdict, packages=[package])

    cells = record("1.20", "unverified", verified="loaded"), record("1.26", "pass", verified="ran")
    assert below(report(*cells, record("1.30", "fail", broken=True))) == []
    assert [label for label, _ in below(report(*cells, record("1.32", "pass", verified="loaded")))] == ["packages"]


def test_an_image_beside_a_grid_is_listed_and_no_record_is_lost():
    result = grid(lambda **asked: "pass", cuda=["12.8", "13.0"], torch=["2.8", "2.9"])
    result.cells.append(result.cells[0].fork(id="image:a", requested={"image": "a"}, verdict="fail"))
    assert tables(result)[1] == [["cell", "verdict"], ["image:a", "fail"]]
    result.cells.append(result.cells[0].fork(verdict="fail"))
    assert [row[-1] for row in tables(result)[0][1:]] == ["pass"] * 4 + ["fail"] * 2


def test_the_summary_counts_only_cells_that_ran_on_a_gpu():
    cells = cell(), cell("unverified"), cell("error", ran_on_gpu=True), cell("fail", ran_on_gpu=False)
    assert wording.summary(report(*cells)) == "1 pass, 1 unverified, 1 fail, 1 error. 1 of 4 cells verified on a GPU."


def test_predictions_among_measurements_are_counted_apart():
    assert wording.summary(report(cell(), cell(predicted=True))).startswith("2 pass (1 only predicted). 1 of 2")
    assert wording.summary(report(cell(predicted=True))).startswith("Predicted: 1 pass. 0 of 1")


@pytest.mark.parametrize(
    ("fields", "verdicts"),
    [({"predicted": True}, ["pass", "pass"]), ({}, ["unverified", "unverified"]), ({}, ["fail", "skip"])],
)
def test_only_a_cell_that_was_measured_to_work_is_shipped(fields, verdicts):
    cells = [cell(verdict, axes={"torch": f"2.{n}"}, **fields) for n, verdict in enumerate(verdicts)]
    assert "Ship " not in api.render(report(*cells))


def test_one_shard_names_no_cell_to_ship():
    assert "Ship " not in api.render(report(cell(), cell(axes={"torch": "2.10"}), shards=["1/2"]))


def test_versions_that_were_never_loaded_are_in_brackets():
    record = cell("fail", loaded=Loaded(torch="2.10"), resolved=Resolved(torch="2.11.0", cudnn="9.20"))
    assert tables(report(record))[0][1][1:3] == ["2.10", "(9.20)"]


def test_a_note_on_every_cell_is_given_once():
    cells = [cell(axes={"torch": torch}, notes=["no image was tested"]) for torch in ("2.10", "2.11")]
    assert below(report(*cells)) == [("note", "no image was tested")]


def test_an_unexpected_result_is_told_even_for_a_cell_that_nobody_would_choose():
    failed = cell("fail", axes={"torch": "2.10"}, expectation={"verdict": "pass"}, notes=["minor"])
    assert below(report(cell(), failed)) == [("note", "torch 2.10: unexpected: the matrix expects pass")]


def test_the_causes_of_unmeasured_targets_are_numbered_on():
    outlook = [TargetOutlook(cell=cell().id, target="old", verdict="fail", causes=[cause("b")])]
    result = report(cell("limited", causes=[cause("a")]), outlook=outlook)
    assert [table[1][-1] for table in tables(result)] == ["limited 1", "fail (predicted) 2"]


def test_a_listing_has_no_verdicts():
    assert api.render(report(cell(None))).splitlines()[-1] == "1 cell"


@pytest.mark.parametrize("name", ["n", "a-very-long-name-for-a-class-of-nodes-"])
def test_many_hosts_fit_the_width(name):
    record = cell(
        "fail", expected=True, axes={"image": "registry.example/" + "x" * 120}, causes=[cause(fix="y " * 200)]
    )
    text = api.render(merge.merge([(report(record, on=host(f"{name}{n}")), None) for n in range(12)]).report)
    assert max(map(len, text.splitlines())) <= 100
    assert text.count("fail (expected)") == 12


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_the_table_fits_the_terminal_and_keeps_every_word_whole(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    asked = {"cuda": "12.8.1", "cudnn": "9.24", "torch": "2.11.0", "python": "3.12", "os": "ubuntu24.04"}
    fix = "run `pip install torch==2.11.0` " * 9
    record = cell("fail", expected=True, predicted=True, axes=asked, causes=[cause(fix=fix)])
    text = api.render(merge.merge([(report(record, on=host(f"h{n}")), None) for n in range(3)]).report)
    assert max(map(len, text.splitlines())) <= columns
    assert text.count("`pip install torch==2.11.0`") == 9
    assert record.id in text.split() and text.count("expected)") == 3


@pytest.mark.parametrize(("columns", "parts"), [(80, 2), (120, 1)])
def test_a_grid_is_split_only_if_it_must_be(monkeypatch, columns, parts):
    monkeypatch.setenv("COLUMNS", str(columns))
    table = Table(["cell", *(f"A100 on 53{n}" for n in range(6))], [["cuda13.0-torch2.14.1", *["pass"] * 6]], stub=1)
    assert sum(line.startswith("cell ") for line in layout.lines([table])) == parts


def test_a_long_address_stays_in_one_piece(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    image = f"nvidia/cuda@sha256:{'0' * 64}"
    assert layout.wrap(f"use {image} here", "fix: ") == ["fix: use", f"     {image}", "     here"]
