import itertools
from pathlib import Path

import pytest

from tests import support
from tests.support.binaries import elf, fatbin
from tests.support.browser import Browser
from tests.support.builders import A100, READABLE, awkward, cause, cell, check, host, report
from validator import api
from validator.commands.audit import audit
from validator.commands.hosts import HostChoice
from validator.matrix.model import Matrix
from validator.model import GpuPackage, Loaded, TargetOutlook
from validator.reports import files, formats
from validator.reports.merge import merge
from validator.util.tasks import Silence


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium = Browser(tmp_path_factory.mktemp("profile"))
    yield chromium
    chromium.close()


@pytest.fixture
def show(browser, tmp_path):
    def open_page(result):
        path = tmp_path / "report.html"
        path.write_text(formats.render(result, "html", files.logs_of(result, tmp_path)), encoding="utf-8")
        browser.open(path)
        assert [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")] == [path.as_uri()]

    yield open_page
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []


def matrix(cudas, cudnns, torches):
    """cuDNN 9.9 fails."""
    return report(
        *(
            cell(
                "fail" if cudnn == "9.9" else "pass",
                axes={"cuda": cuda, "cudnn": cudnn, "torch": torch},
                causes=[cause()] * (cudnn == "9.9"),
            )
            for cuda, cudnn, torch in itertools.product(cudas, cudnns, torches)
        )
    )


def test_the_grid_is_in_version_order_and_needs_no_colour(browser, show):
    show(matrix(["13.0", "12.8"], ["9.10", "9.9"], ["2.10", "2.9"]))
    assert browser.visible(".grid thead th") == ["CUDA", "cuDNN", "torch 2.9", "torch 2.10"]
    assert browser.visible(".grid tbody th")[:4] == ["12.8", "9.9", "12.8", "9.10"]
    assert browser.visible(".tile .badge") == (["✗ fail"] * 2 + ["✓ pass"] * 2) * 2


def test_filters_combine_at_200_cells(browser, show):
    show(matrix([f"12.{n}" for n in range(5)], [f"9.{n}" for n in range(5, 10)], [f"2.{n}" for n in range(8)]))
    assert len(browser.visible(".tile")) == 200
    browser.click("input[type=search]")
    browser.call("Input.insertText", text="Incompatible torch2.7")
    assert len(browser.visible(".tile")) == len(browser.visible(".cell")) == 5
    browser.value("document.querySelector('[data-axis=cuda]').focus()")
    browser.call("Input.dispatchKeyEvent", type="keyDown", key="ArrowDown", windowsVirtualKeyCode=40)
    assert browser.visible(".cell > summary strong") == ["cuda12.0-cudnn9.9-torch2.7"]
    browser.click("input[value=fail]")
    assert (browser.visible(".tile"), browser.visible("#shown")) == ([], ["0 of 200 shown"])


def test_a_click_shows_all_about_a_cell(browser, show, tmp_path):
    (tmp_path / "log").write_text("the log's text")
    loaded = Loaded(libraries={"torch": ["/lib/libcudnn.so.9"]})
    broken = cell("fail", causes=[cause()], checks=[check("ours", "fail")], loaded=loaded, log="log")
    show(report(broken, command=["validator", "run"]))
    assert browser.visible("pre") == []
    browser.click(".tile")
    assert "use a newer one" in browser.visible(".cell dd")
    for position in (1, 2, 3):
        browser.click(f".cell > details:nth-of-type({position}) > summary")
    assert browser.visible(".cell tbody th") == ["ours"]
    rerun = "validator run --only cuda13.0-torch2.11.0"
    assert browser.visible("pre") == [rerun, "/lib/libcudnn.so.9", "the log's text"]


def test_a_tile_has_all_of_its_cells_causes_and_each_stands_once_below(browser, show):
    show(api.load_report(Path(support.__file__).with_name("h200-matrix.json")))
    assert browser.visible(".tile[title='cuda13.1-cudnn9.19-torch2.11.0'] small") == [
        "2 defect-attention-mask",
        "3 defect-attention-one-query",
        "4 defect-attention-plan-reuse",
        "5 ptx-unsupported-toolchain",
    ]
    assert browser.visible("#results dt") == ["1", "2", "3", "4", "5", "Fix", "Note"]
    assert browser.visible(".answer") == ["Ship cuda13.0-cudnn9.28-torch2.16.0."]


def test_every_cell_has_a_tile_with_many_hosts(browser, show):
    cells = cell(), cell(axes={"python": "3.10"}), cell(predicted=True, id="image:a", requested={"image": "a"})
    show(merge([(report(*cells), None), (report(cell("error"), on=host("b", A100)), None)]).report)
    assert browser.visible(".tile .badge") == ["✓ pass", "! error", "✓ pass", "✓ pass (predicted)"]


def test_awkward_text_stays_text(browser, show, tmp_path):
    show(awkward(tmp_path))
    browser.value("document.querySelectorAll('details').forEach(e => e.open = true)")
    assert browser.visible("pre")[-1] == f"first\n{READABLE}"
    assert browser.visible(".cell tbody th") == [READABLE]
    assert browser.value("[document.images.length, document.scripts.length]") == [0, 1]


def test_an_audit_is_a_grid_of_gpus_by_drivers(browser, show, tmp_path):
    path = tmp_path / "<img src=x>.so"
    path.write_bytes(elf(fatbin("sm_80", "compute_80", toolkit="12.8", ptx="8.7"), needs=("libcudart.so.12",)))
    show(audit([str(path)], HostChoice(arch="x86_64"), Matrix("test"), Silence()))
    drivers = [text.split()[1] for text in browser.visible("thead th")[3:-1]]
    gpus = [text.split()[1] for text in browser.visible("tbody th")]
    squares = dict(zip(itertools.product(gpus, drivers), browser.visible(".square"), strict=True))
    assert [squares["sm_80", driver] for driver in ("470", "525", "580")] == ["✗ old driver", "✓ runs", "✓ runs"]
    assert [squares["sm_90", driver] for driver in ("470", "550", "570")] == [
        "∅ unsupported",
        "✗ old driver",
        "✓ by PTX",
    ]
    assert [squares["sm_70", driver] for driver in ("580", drivers[-1])] == ["✗ no code", "∅ unsupported"]
    assert browser.visible(".summary") == ["Predicted from the files; nothing was run."]
    assert browser.value("document.images.length") == 0

    show(audit([str(path)], HostChoice(["560.35.03"], ["A100"]), Matrix("test"), Silence()))
    assert browser.visible(".tile .badge") == ["✓ pass (predicted)"]
    assert "driver 560" in browser.visible("thead th")


def test_a_runs_predictions_for_other_targets_are_marked_as_such(browser, show):
    show(report(cell(), outlook=[TargetOutlook(cell="one", target="old", verdict="fail", causes=[cause()])]))
    assert browser.visible(".tile .badge") == ["✓ pass", "✗ fail (predicted)"]
    assert "for old" in browser.visible("h2")[0] and cause().summary in browser.visible("dd")[0]


def test_no_label_of_a_cell_is_broken_over_lines(browser, show):
    show(report(cell(packages=[GpuPackage(name="triton", version="3.6.0", verified="read")])))
    browser.click("details.cell > summary")
    assert "Packages" in browser.visible("dt")
    lines_of = "dt => { const text = new Range(); text.selectNodeContents(dt); return text.getClientRects().length }"
    assert set(browser.value(f"[...document.querySelectorAll('.cell dt')].map({lines_of})")) == {1}
