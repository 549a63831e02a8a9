"""How timings and findings are shown."""

from tests.support import builders, depth
from tests.support.browser import Browser
from validator import api
from validator.reports import output_folder
from validator.util import redact


def two_cells():
    return builders.report(depth.cell("unchanged-0", axes={"torch": "2.10.0"}), depth.cell("slowed"))


def test_the_table_has_workloads_by_cells_relative_to_the_best():
    rows = {line.split()[0]: line.split()[1:] for line in api.render(two_cells()).splitlines() if line}
    assert rows["workload"] == ["cuda13.0-torch2.10.0", "cuda13.0-torch2.11.0"]
    assert rows["matmul"] == ["1.00x", "4.38", "ms", "1.27x", "5.57", "ms"]
    assert rows["overall"] == ["1.00x", "1.23x"]
    assert "| matmul | 1.00x 4.38 ms | 1.27x 5.57 ms |" in api.render(two_cells(), "markdown")


def test_a_single_cell_gets_all_its_figures():
    lines = api.render(depth.report("unchanged-0")).splitlines()
    assert ["matmul", "4.38", "ms", "0.2%", "753", "872", "MB", "cublas"] in [line.split() for line in lines]


def test_the_chart_draws_a_slower_cell_shorter(tmp_path):
    (tmp_path / "report.html").write_text(api.render(two_cells(), "html"), "utf-8")
    browser = Browser(tmp_path / "profile")
    try:
        browser.open(tmp_path / "report.html")
        bars = "document.querySelectorAll('figure')[1].querySelectorAll('.bar')"
        fast, slow = browser.value(f"[...{bars}].map(bar => bar.getBoundingClientRect().width)")
        assert browser.visible("figcaption strong")[1] == "conv-3d" and 3.2 < fast / slow < 3.4
    finally:
        browser.close()


def test_scripts_are_written_whole_and_only_inside_the_folder(tmp_path):
    report = depth.report("sweep")
    first, second, *_ = findings = [finding for check in report.cells[0].checks for finding in check.findings]
    first.id = "../../escape"
    redact.remember("manual_seed")  # A password can be any word.
    output_folder.save(report, tmp_path)
    assert {path.read_text() for path in (tmp_path / "findings").iterdir()} == {each.script for each in findings}
    assert second.script_file in report.cells[0].causes[1].fix
