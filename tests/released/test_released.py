"""What each release's manual shows keeps working, and the files that it wrote still open.

A release has a folder here, named by its commit. All in it but the matrix files was written by that release.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.released import interface
from tests.support import fakes, services
from tests.support.binaries import elf, fatbin
from tests.support.sites import COMMAND, ROOT, Outcome
from validator import api

HERE = Path(__file__).parent
RELEASES = ("8d406df", "f400546")
EARLIER_RELEASES = [pytest.param(release, marks=pytest.mark.long) for release in RELEASES[:-1]]
INTERFACES = {release: json.loads((HERE / release / "interface.json").read_text()) for release in RELEASES}
FORMATS = ("table", "markdown", "csv", "junit", "html")


def released(part):
    return [
        pytest.param(name, then, id=f"{release}-{name}")
        for release in RELEASES
        for name, then in INTERFACES[release][part].items()
    ]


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


@pytest.mark.parametrize(("command", "then"), released("commands"))
def test_a_command_takes_what_it_took(command, then):
    now = interface.commands()[command]
    for flag, old in then.items():
        new = now[flag]
        assert new["is_switch"] == old["is_switch"], flag
        assert new["repeats"] >= old["repeats"] and new["required"] <= old["required"], flag
        assert not new["choices"] or (old["choices"] and set(old["choices"]) <= set(new["choices"])), flag
    assert [flag for flag in now.keys() - then.keys() if now[flag]["required"]] == []


@pytest.mark.parametrize(("name", "then"), released("python"))
def test_a_function_or_class_of_the_api_takes_what_it_took(name, then):
    now = interface.python_names()[name]
    known = len(then["parameters"])
    assert now["parameters"][:known] == then["parameters"]
    assert [added for added, _, default in now["parameters"][known:] if default == "required"] == []
    assert set(then["members"]) <= set(now["members"])


@pytest.mark.parametrize("file", sorted(HERE.glob("*/*.yaml")), ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_matrix_file_means_what_it_meant(file):
    then = json.loads(file.with_name(f"{file.stem}_as_read.json").read_text())
    assert_holds(interface.as_read(file), then)


@pytest.mark.parametrize(
    ("file", "cause", "codes"),
    [
        ("8d406df/report.json", "cudnn-version-incompatible", (0, 1)),
        ("../support/h200-matrix.json", "cudnn-version-incompatible", (1, 1)),
        ("../support/h200-depth.json", "cudnn-wrong-results", (0, 1)),
        ("f400546/audit.json", "arch-not-in-wheel", (3, 3)),
    ],
)
def test_a_report_opens_whole_and_gates_as_it_did(file, cause, codes):
    report = api.load_report(HERE / file)
    assert_holds(json.loads(api.render(report, "json")), json.loads((HERE / file).read_text()))
    assert [form for form in FORMATS if cause not in api.render(report, form)] == []
    assert (api.exit_code(report), api.exit_code(report, strict=True)) == codes
    assert api.compare(report, report).exit_code == 0


def test_a_released_audit_is_a_baseline_for_a_new_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def exit_code(*targets):
        library = elf(fatbin(*targets, toolkit="12.8"), needs=("libcudart.so.12",))
        wheel = fakes.wheel(".", "ops", "1.0", {"ops/_C.so": library}, tag="py3-none-manylinux_2_28_x86_64")
        new = api.audit(wheel, gpu=["T4", "A100"], driver="580")
        return api.compare(api.load_report(HERE / "f400546/audit.json"), new).exit_code

    assert (exit_code("sm_80", "sm_90"), exit_code("sm_90")) == (0, 1)


@pytest.fixture(scope="session", params=[RELEASES[-1], *EARLIER_RELEASES])
def released_code(request, tmp_path_factory):
    archive = subprocess.run(["git", "archive", request.param, "validator", "images"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise services.Unavailable(f"this checkout's history lacks commit {request.param}")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.mark.empty_store
def test_a_store_and_a_run_that_the_release_wrote_are_taken_over(site, released_code):
    site.write("check.py", "import torch")
    site.matrix(cudnn=["9.20", "9.29"], checks=[{"name": "mine", "script": "check.py"}])
    env = {**os.environ, **site.env, "PYTHONPATH": str(released_code)}
    flags = [word for form in FORMATS[1:] for word in ("--save", form)]
    old = Outcome(
        subprocess.run([*COMMAND, "run", *site.flags, *flags], cwd=site.folder, env=env, capture_output=True), site.out
    )
    assert old.verdicts == ["fail cudnn-version-incompatible", "unverified"], old
    saved = site.write("old.json", json.dumps(old.report))
    site.index.requests.clear()

    for more in (["--resume"], ["matrix.yaml", "--locked", saved], ["--baseline", saved]):
        new = site.again(*flags, *more)
        assert new.stderr.count(": probing") == 2, new  # Not even --resume keeps what older rules judged.
        assert (new.verdicts, new.report["regressions"]) == (old.verdicts, []), new
        assert [cell["resolved"]["lock"] for cell in new.cells] == [cell["resolved"]["lock"] for cell in old.cells]
    assert site.index.downloads == []
