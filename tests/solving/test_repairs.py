"""`solve --from`, and the audit of requirements that leads to it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.support import builders, fakes
from tests.support.binaries import elf, fatbin
from validator import api
from validator.model import Pin, Resolved

ROOT = Path(__file__).parents[2]


def changes(answer):
    return {change.package: change.new for change in answer.solutions[0].changes}


@pytest.mark.parametrize(
    ("before", "host", "after"),
    [
        ("plain==1.0\next==2.0  # ours\ntorch==2.10.0\n", "A100@550", "plain==1.0\next==1.0  # ours\ntorch==2.10.0\n"),
        ("jitted>=1", "H100@535", "jitted==1.1"),
        ("speech==1.0\n", "L4@550", "speech==1.0\nnvidia-cublas-cu12==12.9.1\n"),
        ("torch==2.14.1\nnvidia-nccl-cu12==2.27.5\nnumpy\n", "H100@580", "torch==2.14.1\nnumpy\n"),
    ],
)
def test_the_diff_is_a_patch_that_changes_as_little_as_it_can(solve, tmp_path, monkeypatch, before, host, after):
    monkeypatch.chdir(tmp_path)
    Path("requirements.txt").write_text(before)
    diff = solve(on=host, source=".").solutions[0].diff
    subprocess.run(["git", "apply"], input="\n".join([*diff, ""]), text=True, check=True)
    assert Path("requirements.txt").read_text() == after
    assert solve(on=host, source=".").solutions[0].diff == []


def test_an_environment_keeps_the_versions_that_work(solve, published, tmp_path):
    (tmp_path / "pyvenv.cfg").touch()
    for pattern in ("jitted-1.2-*", "plain-1.0-*"):
        zipfile.ZipFile(next(published.glob(pattern))).extractall(tmp_path / "lib/python3.11/site-packages")
    answer = solve(on="H100@535", source=tmp_path)
    assert (changes(answer), answer.solutions[0].python) == ({"jitted": "1.1"}, "3.11")


def test_a_release_that_failed_in_a_run_is_replaced_although_its_files_look_right(site, published, tmp_path):
    wheel = next(published.glob("moving-2.0-*"))
    lock = [Pin(name="moving", version="2.0", url=wheel.as_uri(), size=wheel.stat().st_size)]
    cause = builders.cause("unknown").model_copy(update={"package": "moving"})
    cell = builders.cell("fail", axes={"cuda": "12.8"}, causes=[cause])
    cell.requested, cell.resolved, cell.loaded.torch = {"cuda": "12.8"}, Resolved(lock=lock), None
    (tmp_path / "report.json").write_text(builders.report(cell).to_json())
    assert changes(api.solve(source=tmp_path / "report.json", matrix=site)) == {"moving": "1.0"}


def test_the_fix_of_an_audit_ends_with_a_command_that_mends_it(command, tmp_path):
    (tmp_path / "requirements.txt").write_text("jitted==1.2\n")
    audited = command("audit", "requirements.txt", "--gpu", "H100", "--driver", "535", "--format", "json")
    [cause] = json.loads(audited.stdout)["cells"][0]["causes"]
    assert (audited.returncode, cause["id"]) == (1, "ptx-unsupported-toolchain")
    assert "+jitted==1.1" in command(*shlex.split(re.search("`validator (.*)`$", cause["fix"])[1])).stdout


@pytest.mark.parametrize(("pin", "verdicts"), [("server==2.0", ["fail", "pass"]), ("server==1.*", ["pass", "pass"])])
def test_a_pin_is_audited_with_all_that_it_installs(site, pin, verdicts):
    report = api.audit(pin, gpu=["A10G", "H100"], driver=["550", "580"], matrix=site)
    assert ([cell.verdict for cell in report.cells], "torch" in report.audits[0].packages) == (verdicts, True)


def test_the_action_audits_each_file_and_writes_a_summary(index, tmp_path):
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    (tmp_path / "validator").symlink_to(sys.prefix)
    (tmp_path / "my requirements.txt").write_text("jitted==1.2\n")
    inputs = {"FILES": "my requirements.txt\njitted==1.1\n", "GPU": "H100", "DRIVER": "535", "PYTHON": "", "STRICT": ""}
    assert inputs.keys() == step["env"].keys()
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": "summary.md", "UV_DEFAULT_INDEX": index.url}
    done = subprocess.run(["bash", "-e", "-c", step["run"]], cwd=tmp_path, env=os.environ | inputs | runner)
    rows = re.findall(r"(?m)^\| (my req|jitted).*\| (pass|fail)", (tmp_path / "summary.md").read_text())
    assert (done.returncode, rows) == (1, [("my req", "fail"), ("jitted", "pass")])


def test_verify_runs_the_answer_and_goes_on_when_it_fails(cli, wheel_folder, tmp_path):
    """The newer release has the right files, and raises when it is imported."""
    folder = shutil.copytree(wheel_folder, tmp_path / "wheels")
    for version, text in (("1.0", ""), ("2.0", "raise ImportError('libcudart.so.12: cannot open shared object file')")):
        files = {"moody/__init__.py": text, "moody/_C.so": elf(fatbin("sm_90"))}
        fakes.wheel(folder, "moody", version, files, ["torch==2.11.0"], fakes.linux_tag())
    flags = ["--gpu", "H100", "--driver", "580", "--set", f"wheelhouse={folder}", "--format", "json"]
    python = "{}.{}".format(*sys.version_info)
    done = cli("solve", "moody", "--verify", "--backend", "local", "--gpus", "none", "--python", python, *flags)
    [found] = json.loads(done.stdout)["solutions"]
    assert (found["pins"]["moody"], found["verified"], found["predicted"]) == ("1.0", "unverified", True)
    assert done.returncode == 3


def test_the_fix_of_a_run_ends_with_a_command_that_mends_its_cell(local_site, wheel_folder, tmp_path):
    folder = local_site.index.folders["simple"] = shutil.copytree(wheel_folder, tmp_path / "served")
    for version, needs in (("1.0", ()), ("2.0", ("libcudart.so.11.0", "libtorch_cuda.so"))):
        files = {"stale/__init__.py": "", "stale/_C.so": elf(fatbin("sm_90"), needs=needs)}
        fakes.wheel(folder, "stale", version, files, ["torch"], fakes.linux_tag())
    [cause] = local_site.run(packages=["stale==2.0"], torch="2.11.0", suite="quick").cell["causes"]
    command = shlex.split(re.search("`validator (solve .*)`$", cause["fix"])[1])
    settings = [word for key, value in local_site.settings.items() for word in ("--set", f"{key}={value}")]
    done = local_site.cli(*command, "--gpu", "H100", "--driver", "580", *settings)
    assert command[:2] == ["solve", "--from"]
    assert "+stale==1.0" in done.stdout, done
