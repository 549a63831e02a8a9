import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from tests.support.browser import program
from tests.support.builders import A100, cell, check, host, lock, report
from validator.cli import app, output
from validator.model import TargetHost
from validator.reports import files

ROOT = Path(__file__).parents[2]


@pytest.fixture
def validator(cli):
    return lambda *words, **variables: cli(*words, env=variables, encoding="utf-8")


@pytest.fixture
def save(tmp_path):
    def write(name, *cells, **fields):
        files.save(report(*cells, **fields), tmp_path / name / files.NAME)
        (tmp_path / name / "cell.log").write_text(f"the log of {name}")
        return name

    return write


def test_a_merge_stands_alone_in_its_folder(validator, save, tmp_path):
    first = save("a", cell(log="cell.log", resolved=lock()))
    second = save("b", cell("fail", log="cell.log", resolved=lock("9.20")), on=host(gpu=A100))
    done = validator("report", first, f"{second}/report.json", "--out", "all")
    assert done.returncode == 0 and "different images or wheels" in done.stderr
    assert re.search(r"cuda13.0-torch2.11.0 +pass +fail", done.stdout)
    assert {path.suffix for path in (tmp_path / "all").glob("report.*")} == {".json", ".md", ".csv", ".xml", ".html"}
    page = validator("report", "all", "--format", "html", PYTHONIOENCODING="ascii").stdout
    assert "the log of a" in page and "the log of b" in page and "✗" in page


def test_a_merge_overwrites_no_input(validator, save):
    done = validator("report", save("a", cell()), save("b", cell("fail")), "--out", "a")
    assert done.returncode == 2 and "would overwrite" in done.stderr


@pytest.mark.parametrize(
    ("other", "flag", "code"),
    [
        (cell("fail"), "--gate", 1),
        (cell(predicted=True), "--gate", 3),
        (cell(resolved=lock("9.20")), "--gate", 0),
        (cell(resolved=lock("9.20")), "--strict", 1),
    ],
)
def test_report_as_a_gate(validator, save, other, flag, code):
    assert validator("report", save("a", cell(resolved=lock())), save("b", other), flag).returncode == code


def test_diff(validator, save, tmp_path):
    old, new = save("old", cell(checks=[check(error=6e-6)])), save("new", cell(checks=[check(error=5e-5)]))
    done = validator("diff", old, new, "--format", "json", GITHUB_STEP_SUMMARY="summary.md")
    assert done.returncode == json.loads(done.stdout)["exit_code"] == 1
    assert "gru: error 6.0e-06" in (tmp_path / "summary.md").read_text()
    assert validator("diff", old, new, "--max-drift", "10").returncode == 0


def test_diff_inside_one_report(validator, save):
    run = save("run", cell(axes={"cudnn": "9.19"}), cell("fail", axes={"cudnn": "9.20"}))
    done = validator("diff", run, "--across", "cuDNN")
    assert done.returncode == 1 and "pass -> fail" in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [("diff a", "give a second report"), ("diff a --across gpu", "unknown axis"), ("report a gone", "cannot read")],
)
def test_bad_usage(validator, save, words, message):
    save("a", cell())
    done = validator(*words.split())
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_schema(validator):
    assert validator("schema", "matrix").stdout == (ROOT / "schemas/matrix.schema.json").read_text()


def test_the_step_summary_is_appended_within_githubs_limit(tmp_path, monkeypatch):
    path = tmp_path / "summary.md"
    path.write_text("x" * (output.STEP_SUMMARY_BYTES - 300))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    for _ in range(4):
        output.report_summary(report(cell(notes=["long " * 100])))
    assert path.read_text().startswith("xxx") and "1 pass." in path.read_text()
    assert path.stat().st_size <= output.STEP_SUMMARY_BYTES


def test_an_unwritable_step_summary_is_only_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path))
    output.report_summary(report(cell()))
    assert "cannot write the step summary" in capsys.readouterr().err


def test_actionlint_accepts_the_workflow():
    command = [program("actionlint"), "-config-file", "actionlint.yaml", "github-actions.yml"]
    done = subprocess.run(command, cwd=ROOT / "examples", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("name", ["examples/github-actions.yml", "examples/gitlab-ci.yml"])
def test_the_examples_use_real_commands_and_flags(name):
    text, commands = (ROOT / name).read_text(), get_command(app).commands
    assert yaml.safe_load(text)
    lines = re.findall(r"^[ -]*(?:run: )?validator (.+)", text, re.MULTILINE)
    assert lines
    for command, *words in (shlex.split(line, comments=True) for line in lines):
        known = {flag for parameter in commands[command].params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known


def test_a_gate_stays_shut_while_a_shard_or_a_target_has_no_report(validator, save):
    first, second = (save(f"s{n}", cell(axes={"cudnn": f"9.2{n}"}), shards=[f"{n}/2"]) for n in (1, 2))
    assert validator("report", first, second, "--gate").returncode == 0
    alone = validator("report", second, "--gate")
    assert (alone.returncode, "shard 1/2" in alone.stderr) == (3, True)
    targets = [TargetHost(name="here", driver="580", gpu="H100"), TargetHost(name="desk", driver="570", gpu="RTX 5090")]
    partial = validator("report", save("fleet", cell(), targets=targets), "--gate")
    assert (partial.returncode, partial.stderr) == (
        3,
        "warning: the target 'desk' (GPU RTX 5090, driver 570) is unmeasured; "
        "run the matrix on such a host and add its report\n",
    )


def test_junit_is_not_green_when_nothing_ran(validator, save):
    assert 'errors="1"' in validator("report", save("run", cell("skip")), "--format", "junit").stdout


def test_build_holds_a_named_cell_to_what_is_required(validator, save, tmp_path):
    limited = cell("limited", features={"ptx": "fail"}, resolved=lock(image_pinned="base@sha256:00"))
    done = validator("build", save("run", limited), "--cell", limited.id, "--require", "ptx", "--export", "image")
    assert (done.returncode, "ptx is required" in done.stderr, (tmp_path / "image").exists()) == (1, True, False)


def test_report_shows_the_last_run_by_default_but_never_gates_on_it(validator, save):
    save("validator-out", cell())
    assert "cuda13.0-torch2.11.0" in validator("report").stdout
    for flag in ("--gate", "--strict"):
        done = validator("report", flag)
        assert (done.returncode, "name the reports" in done.stderr) == (2, True)
