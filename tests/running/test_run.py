"""The main job, on both backends, with the stand-in stack."""

import json
import os
from pathlib import Path

import pytest

from tests.support import fakes
from validator.backends import machine as gpus


@pytest.mark.empty_store
def test_each_cell_loads_its_own_cudnn_and_a_second_run_downloads_nothing(site):
    first = site.run(cudnn=["9.20", "9.24", "9.29"])
    assert first.verdicts == ["fail cudnn-version-incompatible", "unverified", "unverified"], first
    assert [cell["loaded"]["cudnn"] for cell in first.cells] == ["9.20.0", "9.24.1", "9.29.0"]
    assert first.code == 1
    assert first.stdout.endswith("0 of 3 cells verified on a GPU.\n")
    assert max(map(len, first.stdout.splitlines())) <= 100
    assert first.stderr.index("to download") < first.stderr.index("installing")
    assert len(site.index.downloads) == len(set(site.index.downloads)) > 0

    site.index.requests.clear()
    second = site.again()
    assert second.verdicts == first.verdicts
    assert "no wheel to download" in second.stderr
    assert [request.path for request in site.index.requests if request.path.endswith(".whl")] == []


@pytest.mark.long
def test_an_expected_failure_needs_its_cause(local_site):
    expect = {"cudnn": "9.20", "cause": "cudnn-version-incompatible", "reason": "too old"}
    right = local_site.run(cudnn="9.20", expect=[expect])
    assert (right.code, right.cell["expected"]) == (0, True)
    assert "expected: too old" in right.stdout
    wrong = local_site.run(cudnn="9.20", expect=[{**expect, "cause": "driver-too-old"}])
    assert (wrong.code, wrong.cell["expected"]) == (1, False)


@pytest.mark.long
def test_exit_codes_for_skips_and_strictness(local_site):
    assert local_site.run(cuda=["cpu", "13.0"]).code == 0
    assert local_site.again("--strict").code == 1
    assert local_site.run(include=[{"cuda": "13.0", "torch": "2.99"}]).code == 1
    nothing = local_site.run(cuda="cpu")
    assert (nothing.code, nothing.verdicts) == (3, ["skip not-a-cuda-cell"])


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("torch", ["2.14.1", "2.41"]),
        ("cudnn", ["bundled", "9.91"]),
        ("cuda", ["13.0", "31.0"]),
        ("python", ["3.11", "3.21"]),
    ],
)
@pytest.mark.long_after_first
def test_a_version_that_exists_nowhere_fails_the_run_and_the_gate(local_site, axis, values):
    outcome = local_site.run(**{axis: values})
    assert (outcome.code, [cell["absent_version"] for cell in outcome.cells]) == (1, [None, f"{axis} {values[1]}"]), (
        outcome
    )
    assert local_site.cli("report", outcome.out, "--gate").returncode == 1
    assert local_site.cli("plan", "--gate", "--backend", "local", "--gpu", "H100", "--driver", "580").returncode == 1


def test_the_local_backend_does_not_pretend_to_test_images(local_site):
    outcome = local_site.run(cudnn=["bundled", "image"], image="127.0.0.1:1/some/image:1")
    assert outcome.verdicts == ["unverified", "error needs-docker", "error needs-docker"]
    assert "no image was tested" in outcome.cells[0]["notes"][0]
    assert outcome.code == 3


def test_cells_of_one_stack_run_once_and_say_so(local_site):
    outcome = local_site.run(cudnn=["bundled", "9.24.0"])
    assert outcome.verdicts == ["unverified"] * 2
    assert sum("probe started" in outcome.log(index) for index in (0, 1)) == 1
    assert outcome.stdout.count("the same stack as") == 1


@pytest.mark.empty_store
def test_a_folder_of_wheels_needs_no_index(site, wheel_folder):
    outcome = site.run(index_url=None, torch_index_url=None, wheelhouse=str(wheel_folder))
    assert outcome.verdicts == ["unverified"], outcome
    assert site.index.requests == []
    assert list(Path(os.environ["VALIDATOR_HOME"], "cache").rglob("*.so*")) == []  # Unpacked in the store alone


def test_a_wheel_that_is_not_what_its_name_says_is_caught(local_site, tmp_path):
    folder = fakes.stack(tmp_path / "wheels")
    files = {"nvidia/cudnn/lib/libcudnn.so.9": fakes.library("libcudnn.so.9", "9.25.0")}
    fakes.wheel(folder, "nvidia-cudnn-cu13", "9.29.0.40", files, tag=fakes.linux_tag())
    outcome = local_site.run(cudnn="9.29", index_url=None, torch_index_url=None, wheelhouse=str(folder))
    assert outcome.verdicts == ["fail wrong-library-loaded"]
    assert "9.25.0 was loaded in place of 9.29.0.40" in outcome.cell["causes"][0]["summary"]


@pytest.mark.parametrize(("fault", "cause"), [("segfault", "check-crashed"), ("hang", "check-timeout")])
@pytest.mark.long_on_docker
def test_a_crash_or_a_hang_names_its_check_and_the_others_still_run(site, fault, cause):
    outcome = site.run("--timeout", "5", variables={"FAKE_TORCH": fault})
    assert outcome.verdicts == [f"fail {cause}"], outcome
    assert outcome.cell["causes"][0]["summary"].startswith("torch-import: ")
    assert outcome.checks()["nvrtc"]["status"] == "pass"


def test_what_ran_out_of_time_beside_others_runs_again_alone(local_site):
    local_site.run(cudnn=["9.24", "9.29"])  # With nothing left to install, the two probes overlap for sure.
    outcome = local_site.run("--timeout", "3", "--jobs", "2", cudnn=["9.24", "9.29"], variables={"FAKE_TORCH": "hang"})
    assert outcome.stderr.count("probing again, alone") == 2


def test_a_missing_gpu_is_refused_at_once_and_names_the_flag(site):
    if gpus.hardware_present():
        pytest.skip("this host has a GPU")
    site.matrix()
    refused = site.cli("run", "--backend", site.backend)
    assert refused.returncode == 3
    assert "--allow-no-gpu" in refused.stderr
    assert site.index.requests == []
    assert site.cli("run", "--backend", site.backend, "--allow-no-gpu").returncode == 0


def test_an_engine_that_is_configured_but_dead_is_no_reason_to_fall_back(local_site, tmp_path):
    local_site.matrix()
    dead = local_site.cli("run", "--allow-no-gpu", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert dead.returncode == 3
    assert "docker-daemon-unreachable" in dead.stderr
    unknown = local_site.cli("run", "--allow-no-gpu", env={"DOCKER_HOST": "", "DOCKER_CONTEXT": "nowhere"})
    assert (unknown.returncode, "no Docker context 'nowhere'" in unknown.stderr) == (3, True)


def test_auto_says_when_it_picks_the_local_backend(local_site, tmp_path):
    if Path("/var/run/docker.sock").exists():
        pytest.skip("this host has an engine's socket")
    local_site.matrix()
    process = local_site.cli(
        "run", "--gpus", "none", "--format", "json", env={"DOCKER_HOST": "", "DOCKER_CONFIG": tmp_path}
    )
    assert "uses the local backend" in process.stderr
    assert json.loads(process.stdout)["cells"][0]["backend"] == "local"


@pytest.mark.empty_store
@pytest.mark.long
def test_resume_and_rerun_failed_run_only_what_they_should(local_site):
    local_site.index.fail(r"cu13-9\.29.*whl$", cut=True)
    first = local_site.run(cudnn=["9.20", "9.24", "9.29"])
    assert [verdict.split()[0] for verdict in first.verdicts] == ["fail", "unverified", "error"]
    local_site.index.faults.clear()

    def probed(outcome):
        return [line.split("-")[1] for line in outcome.stderr.splitlines() if line.endswith(": probing")]

    assert probed(local_site.again("--resume")) == ["cudnn9.29"]
    rerun = local_site.again("--rerun-failed")
    assert (probed(rerun), len(rerun.cells), rerun.code) == (["cudnn9.20"], 3, 1)
    assert len(probed(local_site.again("--resume", "--suite", "quick"))) == 3


def test_resume_does_not_keep_what_the_host_or_latest_has_outdated(local_site, tmp_path):
    folder = local_site.index.folders["simple"] = fakes.stack(tmp_path / "wheels")
    local_site.run(cudnn=["9.24", "latest"])
    files = {"nvidia/cudnn/lib/libcudnn.so.9": fakes.library("libcudnn.so.9", "9.40.0")}
    fakes.wheel(folder, "nvidia-cudnn-cu13", "9.40.0.1", files, tag=fakes.linux_tag())
    resumed = local_site.again("--resume")
    assert ("Keeping 1 cell " in resumed.stderr, resumed.cells[1]["loaded"]["cudnn"]) == (True, "9.40.0")
    resumed.report["hosts"][0]["driver"] = "535.104.05"
    (local_site.out / "report.json").write_text(json.dumps(resumed.report))
    assert "Keeping 0 cells" in local_site.again("--resume").stderr


@pytest.mark.long
def test_resume_does_not_keep_a_result_whose_wheel_has_changed(local_site, tmp_path):
    folder = fakes.stack(tmp_path / "wheels")
    fakes.wheel(folder, "helper", "1", {"helper.py": ""})
    checks = [{"name": "mine", "run": "python -c 'import helper'"}]
    assert local_site.run(wheelhouse=str(folder), packages=["helper"], checks=checks).code == 0
    assert "Keeping 1 cell " in local_site.again("--resume").stderr
    fakes.wheel(folder, "helper", "1", {"helper.py": "raise OSError"})
    assert local_site.again("--resume").verdicts == ["fail own-check-failed"]


def test_rerunning_some_cells_keeps_the_failures_of_the_others(local_site):
    first = local_site.run(cudnn=["9.20", "9.24"])
    again = local_site.again("--rerun-failed", "--only", "cudnn=9.24")
    assert (again.code, again.verdicts, "probing" in again.stderr) == (1, first.verdicts, False)
    changed = local_site.again("--resume", "--only", "cudnn=9.24", "--suite", "quick")
    assert changed.verdicts == ["error interrupted", "unverified"]


def test_fail_fast_stops_and_leaves_the_rest_unknown(local_site):
    slow = [{"cudnn": "9.29", "env": {"FAKE_TORCH": "hang"}}]
    outcome = local_site.run("--fail-fast", "--jobs", "2", cudnn=["9.20", "9.29"], overrides=slow)
    assert outcome.verdicts == ["fail cudnn-version-incompatible", "error interrupted"]
    assert outcome.code == 1


def test_shards_cover_the_matrix_once(local_site):
    local_site.matrix(torch=["2.11.0", "2.14.1"], cudnn=["9.24", "9.29"])
    shares = [[cell["id"] for cell in local_site.again("--shard", f"{n}/2").cells] for n in (1, 2)]
    assert [{name[-6:] for name in share} for share in shares] == [{"2.11.0"}, {"2.14.1"}]
    assert len({*shares[0], *shares[1]}) == 4
    assert local_site.cli("report", local_site.out, "--gate").returncode == 3
    assert local_site.again("--shard", "3/2").code == 2


@pytest.mark.empty_store
def test_predictions_order_the_run_and_can_save_a_download(local_site):
    skipped = local_site.run("--skip-predicted-failures", cudnn=["9.20", "9.29"])
    assert [(cell["verdict"], cell["predicted"]) for cell in skipped.cells] == [("fail", True), ("unverified", False)]
    assert not any("9.20" in name for name in local_site.index.downloads)
    measured = local_site.again("--jobs", "1")
    assert measured.cells[0]["prediction"] == {"verdict": "fail", "causes": ["cudnn-version-incompatible"]}
    assert measured.cells[0]["predicted"] is False


@pytest.mark.long_on_docker
def test_locked_repeats_the_pins_although_the_index_has_moved_on(site, tmp_path):
    folder = site.index.folders["simple"] = fakes.stack(tmp_path / "wheels")
    first = site.run(cudnn="latest", targets=[{"driver": "580", "gpu": "H100"}])
    saved = site.write("first.json", json.dumps(first.report))
    files = {"nvidia/cudnn/lib/libcudnn.so.9": fakes.library("libcudnn.so.9", "9.40.0")}
    fakes.wheel(folder, "nvidia-cudnn-cu13", "9.40.0.1", files, tag=fakes.linux_tag())
    assert site.again().cell["loaded"]["cudnn"] == "9.40.0"
    os.remove(site.folder / "matrix.yaml")
    repeated = site.again("--locked", saved)
    assert repeated.verdicts == ["unverified"], repeated
    assert repeated.cell["resolved"] == first.cell["resolved"]
    assert repeated.cell["loaded"] == first.cell["loaded"]
    assert repeated.report["targets"] == first.report["targets"] != []


def test_a_baseline_turns_a_lost_cell_into_exit_1_but_not_a_chosen_share(local_site):
    saved = local_site.write("old.json", json.dumps(local_site.run(cudnn=["9.24", "9.29"]).report))
    assert local_site.again("--baseline", saved, "--only", "cudnn=9.24").code == 0
    assert local_site.again("--baseline", saved, "--shard", "1/2").code == 0
    lost = local_site.run("--baseline", saved, "--shard", "1/1", "--save", "junit", cudnn="9.24")
    assert (lost.code, "Against the baseline" in lost.stdout) == (1, True)
    assert 'failures="1"' in (local_site.out / "report.xml").read_text()
    assert local_site.cli("report", local_site.out, "--gate").returncode == 1


def test_a_run_never_overwrites_its_baseline_or_leaves_an_old_rendering(local_site):
    first = local_site.run("--save", "junit")
    refused = local_site.again("--baseline", local_site.out)
    assert (refused.code, refused.report, (local_site.out / "report.xml").exists()) == (2, first.report, True)
    assert (local_site.again().code, (local_site.out / "report.xml").exists()) == (0, False)


def test_the_saved_command_runs_a_cell_again(local_site, tmp_path):
    summary = tmp_path / "summary.md"
    first = local_site.run(
        "--save", "junit", "--shard", "1/1", cudnn=["9.24", "9.29"], env={"GITHUB_STEP_SUMMARY": summary}
    )
    assert (first.out / "report.xml").exists()
    assert first.cells[1]["id"] in summary.read_text().replace("\\", "")
    again = local_site.cli(*first.report["command"][1:], "--only", first.cells[1]["id"], "--format", "json")
    assert [cell["id"] for cell in json.loads(again.stdout)["cells"]] == [first.cells[1]["id"]]


def test_shell_stands_inside_the_cell(site):
    site.matrix(cudnn=["9.24", "9.29"], variables={"GREETING": "hello"})
    script = "python -c 'import torch; print(torch.backends.cudnn.version())'; echo $GREETING; exit 7\n"
    process = site.cli("shell", "cuda13.0-cudnn9.29-torch2.14.1", *site.flags, input=script)
    assert (process.returncode, process.stdout.split()) == (7, ["92900", "hello"]), process.stderr


def test_check_probes_an_environment_as_it_is(local_site):
    torch = next(path for path in local_site.run().cell["loaded"]["libraries"]["torch"] if "libtorch" in path)
    python = Path(torch).parents[5] / "bin" / "python"
    cell = json.loads(local_site.cli("check", "--python", python, "--gpus", "none", "--format", "json").stdout)[
        "cells"
    ][0]
    assert (cell["id"], cell["verdict"], cell["loaded"]["cudnn"]) == ("current-environment", "unverified", "9.24.0")
    Path(torch).parents[1].rename(Path(torch).parents[2] / "gone")
    empty = local_site.cli("check", "--python", python, "--gpus", "none")
    assert (empty.returncode, "torch-not-installed" in empty.stdout) == (1, True)
