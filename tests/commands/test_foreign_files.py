"""validator replaces and removes only what it wrote."""

import os
from pathlib import Path

import pytest

THEIRS = {
    "report.json": '{"schema": 1, "tool": "pytest-json-report", "tests": []}',
    "report.html": "<!doctype html><title>coverage</title>",
    "report.xml": '<?xml version="1.0"?><testsuites name="pytest"/>',
    "report.md": "# Quarterly report",
    "report.csv": "id,loss\n1,0.5",
}
FORMATS = [word for form in ("html", "junit", "markdown", "csv") for word in ("--save", form)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", THEIRS)
def test_another_tools_report_is_never_written_over(local_site, name):
    local_site.write(f"reports/{name}", THEIRS[name])
    local_site.matrix()
    before = contents(local_site.folder / "reports")
    refused = local_site.again("--out", "reports", *FORMATS)
    assert (refused.code, name in refused.stderr) == (2, True), refused
    assert contents(local_site.folder / "reports") == before


def test_files_in_formats_that_are_not_asked_for_stay_and_our_own_stale_ones_go(local_site):
    assert local_site.run(*FORMATS).code == local_site.again(*FORMATS).code == 0
    theirs = local_site.write("validator-out/report.md", THEIRS["report.md"])
    log = local_site.write("validator-out/logs/train.log", "loss 0.5")
    assert local_site.again().code == 0
    assert (theirs.read_text(), log.read_text()) == (THEIRS["report.md"], "loss 0.5")
    assert sorted(path.name for path in local_site.out.glob("report.*")) == ["report.json", "report.md"]


def test_a_merge_leaves_the_users_page_alone(local_site):
    local_site.run()
    page = local_site.write("docs/report.md", THEIRS["report.md"])
    assert local_site.cli("report", local_site.out, "--out", "docs").returncode == 2
    assert contents(page.parent) == {page: THEIRS["report.md"].encode()}


@pytest.mark.parametrize("flags", [[], ["--older-than", "0s"]])
def test_clean_leaves_the_users_files_in_a_shared_home(local_site, flags):
    local_site.run()
    home = Path(os.environ["VALIDATOR_HOME"])
    folders = (
        "cache",
        "cache/images",
        "cache/wheels/mine",
        "cache/locks",
        "store",
        "store/envs/mine",
        "store/packages",
    )
    theirs = [local_site.write(home / folder / "cat.png", "mine") for folder in folders]
    assert local_site.cli("clean", *flags, "--backend", "local").returncode == 0
    assert [path.read_text() for path in theirs] == ["mine"] * len(theirs)
    assert [path.name for path in home.glob("store/packages/*")] == ["cat.png"]
    assert flags or sorted(contents(home / "cache")) == sorted(theirs[:4])
