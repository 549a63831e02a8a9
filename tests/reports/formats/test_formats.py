import csv
import io
import json
import shlex
from xml.etree import ElementTree

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from tests.support.builders import A100, AWKWARD, READABLE, awkward, cause, cell, check, host, report
from validator.model import CellResult, CheckResult, Finding, Report
from validator.reports import files, formats, wording
from validator.reports.blocks import Table
from validator.reports.formats import markdown
from validator.reports.merge import merge
from validator.reports.scrub import printable
from validator.util.errors import UsageError

FORMS = list(formats.FILE_NAMES)


def rows(result):
    return list(csv.DictReader(io.StringIO(formats.render(result, "csv"))))


def junit(result, folder=None, strict=False):
    return JUnitXml.fromstring(formats.render(result, "junit", files.logs_of(result, folder), strict).encode())


def outcomes(xml):
    return ["".join(type(result).__name__ for result in case.result) for suite in xml for case in suite]


def inline(text):
    """The runs of inline content in Markdown."""
    return [token.children for token in MarkdownIt().enable(["table", "strikethrough"]).parse(text) if token.children]


def test_junit_passes_only_what_worked_on_a_gpu():
    cells = [*map(cell, wording.VERDICTS), cell(predicted=True), cell("fail", expected=True)]
    xml = junit(report(*cells))
    assert outcomes(xml) == ["", "", "Error", "Failure", "Skipped", "Error", "Skipped", "Skipped"]
    assert (xml.tests, xml.failures, xml.errors, xml.skipped) == (8, 1, 2, 3)
    assert outcomes(junit(report(*cells[:3]), strict=True)) == ["", "Failure", "Failure"]


@pytest.mark.parametrize("result", [report(), report(cell(), interrupted=True)])
def test_junit_of_an_incomplete_run_has_an_error(result):
    assert outcomes(junit(result))[-1] == "Error"


def test_junit_gives_the_cause_and_keeps_awkward_text(tmp_path):
    [[case]] = junit(awkward(tmp_path), tmp_path)
    assert READABLE in case.result[0].message
    assert f"fix: {READABLE}" in case.result[0].text
    assert f"first\n{READABLE}" in case.system_out


def test_many_hosts():
    whole = merge(
        [(report(cell(), on=host("a.example")), None), (report(cell("fail"), on=host("b", A100)), None)]
    ).report
    cases = [case for suite in junit(whole) for case in suite]
    assert len({case.name for case in cases}) == 2
    assert [case.classname for case in cases] == ["validator.a_example", "validator.b"]
    assert "| cuda13.0-torch2.11.0 | pass | fail |" in formats.render(whole, "markdown")
    assert [(row["host"], row["verdict"]) for row in rows(whole)] == [("a.example", "pass"), ("b", "fail")]


def test_csv_runs_no_formula(tmp_path):
    [row] = rows(awkward(tmp_path))
    assert row["id"] == row["summary"] == row["host"] == f"'{READABLE}"
    assert row[f"check:{READABLE}"] == "fail"


def test_markdown_keeps_awkward_text(tmp_path):
    runs = inline(formats.render(awkward(tmp_path), "markdown", details=True))
    assert {token.type for run in runs for token in run} == {"text", "strong_open", "strong_close"}
    assert ["".join(token.content for token in run) for run in runs].count(READABLE) == 3


def test_markdown_drops_details_and_then_tables_to_fit():
    result = report(*(cell("fail", axes={"torch": f"2.{n}"}, causes=[cause()]) for n in range(50)))
    for limit, has_table in ((5000, True), (500, False)):
        text = formats.render(result, "markdown", details=True, max_bytes=limit)
        assert len(text.encode()) <= limit and "50 fail" in text and "too long" in text
        assert ("torch2.49" in text) == has_table


@pytest.mark.parametrize("form", FORMS)
def test_every_format_marks_predictions_and_shows_notes(form):
    text = formats.render(report(cell(predicted=True, notes=["plan said otherwise"])), form)
    assert ('"predicted": true' if form == "json" else "pass (predicted)") in text
    assert "plan said otherwise" in text


@pytest.mark.parametrize("form", FORMS)
def test_no_format_holds_control_characters_or_logins(form, tmp_path):
    result = awkward(tmp_path)
    secret = 'https://me:hunter2@index.example/?a=1&token=hunter2" end'
    result.cells[0].notes.append(secret)
    (tmp_path / "cell.log").write_text(f"{secret}\n{AWKWARD}")
    text = formats.render(result, form, files.logs_of(result, tmp_path))
    assert "hunter2" not in text and "index.example" in text
    assert not set(text) & set("\x00\x07\x1b")
    assert form != "json" or json.loads(text)["cells"][0]["notes"][1].endswith('***" end')


def test_logs_come_only_from_the_reports_folder(tmp_path):
    (tmp_path / "private").write_text("text")
    (folder := tmp_path / "run").mkdir()
    (folder / "link").symlink_to(tmp_path / "private")
    names = ("../private", str(tmp_path / "private"), "link", "gone", "nul\0")
    assert files.logs_of(report(*(cell(log=name) for name in names)), folder) == {}


def test_a_long_log_keeps_its_end(tmp_path):
    (tmp_path / "log").write_text("a line\n" * 100_000 + "the end\n")
    text = files.log_tail({"log": tmp_path / "log"}, cell(log="log"))
    assert text.startswith("[the start is left out; see log]\na line\n") and text.endswith("the end\n")
    assert len(text) < files.MAX_LOG_BYTES + 100


@pytest.mark.parametrize(
    ("command", "record", "words"),
    [
        ("validator run m.yaml", cell(id="a b;$(c)"), ["run", "m.yaml", "--only", "a b;$(c)"]),
        ("validator check", cell(), ["check"]),
        ("", cell(requested={"image": "a/b:c"}), ["run", "--image", "a/b:c", "--backend", "docker"]),
        (
            "",
            cell(requested={"versions": {"vllm": "0.19"}}, backend="local"),
            ["run", "--versions", "vllm=0.19", "--backend", "local"],
        ),
        ("", cell(requested={}, suite="full"), ["check", "--suite", "full"]),
    ],
)
def test_the_rerun_command(command, record, words):
    assert shlex.split(wording.rerun_command(report(command=command.split()), record))[1:] == words


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not JSON"),
        ("[]", "not a report"),
        ('{"schema": 2, "cells": []}', "upgrade validator"),
        ('{"schema": 1, "cells": [{"id": "a", "verdict": "fine"}]}', "cells.0.verdict"),
    ],
)
def test_a_bad_report_is_refused(content, message, tmp_path):
    (tmp_path / "report.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        files.load(tmp_path)


# Without ? and @, so that nothing is taken for a credential.
TEXT = st.text(
    st.characters(codec="utf-8", exclude_characters="?@") | st.sampled_from("<>*_`|\\[]#=-+\"'\n\r\0 "), max_size=20
)
NUMBER = st.none() | st.floats(0, 1e6)
CHECKS = st.builds(CheckResult, name=TEXT, detail=TEXT, error=NUMBER, steady_seconds=NUMBER)
CELLS = st.builds(
    CellResult,
    id=TEXT,
    host=st.none() | TEXT,
    verdict=st.sampled_from(wording.VERDICTS),
    predicted=st.booleans(),
    notes=st.lists(TEXT, max_size=2),
    requested=st.dictionaries(st.sampled_from(["cuda", "cudnn", "torch", "os"]), TEXT),
    checks=st.lists(CHECKS, max_size=3),
    causes=st.lists(st.builds(Finding, id=TEXT, summary=TEXT, fix=TEXT), max_size=2),
    from_a_later_release=TEXT,
)
REPORTS = st.builds(Report, cells=st.lists(CELLS, min_size=1, max_size=4))
QUICK = settings(max_examples=50, deadline=None, database=None, suppress_health_check=["too_slow"])


@seed(1)
@QUICK
@given(REPORTS)
def test_json_round_trips(tmp_path_factory, result):
    path = tmp_path_factory.getbasetemp() / "round-trip.json"
    files.save(result, path)
    assert files.load(path) == result
    assert path.read_bytes().decode() == result.to_json()


@seed(2)
@QUICK
@given(REPORTS)
def test_every_format_reads_back_with_every_cell(result):
    count = len(result.cells)
    table = rows(result)
    assert [row["verdict"].split()[0] for row in table] == [c.verdict for c in result.cells]
    assert not any(field.lstrip().startswith(tuple("=+-@")) for row in table for field in (*row, *row.values()))
    assert len(ElementTree.fromstring(formats.render(result, "junit")).findall(".//testcase")) == count
    assert formats.render(result, "html").count('<details class="cell"') == count
    assert f"of {count} cells" in " ".join(formats.render(result, "table").split())


@seed(3)
@settings(QUICK, max_examples=300)
@given(TEXT)
def test_any_text_stays_text_in_markdown(text):
    text = printable(f"{text}.")
    [_, run] = inline("\n".join(markdown.lines([Table(["heading"], [[text]])])))
    assert [(token.type, token.content) for token in run] == [("text", " ".join(text.split()))]


def test_users_checks_appear_like_others():
    result = report(cell(checks=[check("our smoke test")]))
    assert [form for form in FORMS if "our smoke test" not in formats.render(result, form, details=True)] == ["table"]
