"""Shards, locks, resuming and the output folder: no sequence of them opens a gate wrongly or loses a result."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.support import fakes
from tests.support.services import Unavailable, wait_for
from tests.support.sites import Outcome

FAILING = "fail cudnn-version-incompatible"


def gate(site, *folders):
    return site.cli("report", *(folders or [site.out]), "--gate")


def keep(site, name):
    return shutil.copytree(site.out, site.folder / name)


def held_in_its_check(site, *flags):
    """A run whose check waits for as long as the file `wait` exists."""
    (site.folder / "wait").touch()
    (site.folder / "waiting").unlink(missing_ok=True)
    process = site.start(*flags)
    wait_for((site.folder / "waiting").exists)
    return process


def waiting_check(site):
    return [{"name": "mine", "run": f"cd {site.folder}; touch waiting; while [ -e wait ]; do sleep 0.1; done"}]


@pytest.mark.long
def test_shards_add_up_only_if_they_ran_the_same_matrix_and_the_same_checks(local_site):
    checks = [{"name": "mine", "script": "check.py"}]
    local_site.write("check.py", "")
    local_site.run("--shard", "1/2", "--out", "first", cudnn=["9.24", "9.29"], checks=checks)
    local_site.again("--shard", "2/2", "--out", "second")
    assert gate(local_site, "first", "second").returncode == 0
    local_site.run("--shard", "2/2", "--out", "other-cells", cudnn=["9.20", "9.24"], checks=checks)
    refused = gate(local_site, "first", "other-cells")
    assert (refused.returncode, "no result for cuda13.0-cudnn9.20" in refused.stderr) == (3, True)
    local_site.write("check.py", "import torch")
    local_site.run("--shard", "2/2", "--out", "other-check", cudnn=["9.24", "9.29"], checks=checks)
    assert gate(local_site, "first", "other-check").returncode == 3


@pytest.mark.long
def test_resuming_another_shard_in_one_folder_keeps_the_first_shards_failure(local_site):
    assert local_site.run("--shard", "1/2", cudnn=["9.20", "9.24"]).verdicts == [FAILING]
    both = local_site.again("--shard", "2/2", "--resume")
    assert (both.code, both.verdicts, both.report["shards"]) == (1, [FAILING, "unverified"], [])


def test_a_lock_never_asks_for_less_than_the_matrix_that_is_named_with_it(local_site):
    checks = [{"name": "hub", "run": 'test -z "$BROKEN"', "optional": True}]
    assert local_site.run("--suite", "quick", checks=checks).code == 0
    old = keep(local_site, "old")

    def locked(**keys):
        return local_site.run("matrix.yaml", "--locked", old, checks=checks, **keys)

    stricter = locked(require=["hub"], variables={"BROKEN": "1"}, suite="standard")
    assert (stricter.code, stricter.verdicts, stricter.cell["suite"]) == (1, ["fail own-check-failed"], "standard")
    wider = locked(cudnn=["bundled", "9.20"])
    assert (wider.code, wider.verdicts) == (3, ["unverified", "error not-locked"])
    assert locked(packages=["helper"]).verdicts == ["error not-locked"]
    assert locked(torch=">=2.11", packages=["numpy"]).code == 0


def test_a_lock_keeps_the_cells_that_were_only_predicted_to_fail(local_site):
    local_site.run("--skip-predicted-failures", cudnn=["9.20", "9.24"])
    repeated = local_site.again("--locked", keep(local_site, "old"))
    assert (repeated.code, repeated.verdicts) == (3, ["error not-locked", "unverified"])


@pytest.mark.long
def test_a_lock_of_one_shard_is_still_one_shard(local_site):
    local_site.run("--shard", "2/2", cudnn=["9.20", "9.24"])
    assert local_site.again("--locked", keep(local_site, "old")).code == 0
    assert gate(local_site).returncode == 3


def test_a_run_that_replaces_its_own_lock_loses_no_pins(local_site):
    first = local_site.run(cudnn=["9.24", "9.29"], checks=waiting_check(local_site))
    process = held_in_its_check(local_site, "matrix.yaml", "--locked", local_site.out)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    (local_site.folder / "wait").unlink()
    assert "also name the matrix file" in local_site.again("--locked", local_site.out).stderr
    assert local_site.again("matrix.yaml", "--locked", local_site.out, "--only", "cudnn=9.24").code == 0
    repeated = local_site.again("matrix.yaml", "--locked", local_site.out)
    assert [cell["resolved"] for cell in repeated.cells] == [cell["resolved"] for cell in first.cells], repeated
    assert (repeated.code, repeated.report["kept_pins"]) == (0, None)


def test_resume_keeps_what_it_cannot_check_but_does_not_pass_it(local_site):
    first = local_site.run(torch="latest")
    local_site.index.fail(".", status=404)
    unsure = local_site.again("--resume")
    assert (unsure.code, unsure.cells, gate(local_site).returncode) == (3, first.cells, 3), unsure
    assert "whether it still holds is not known" in unsure.stderr
    local_site.index.faults.clear()
    sure = local_site.again("--resume")
    assert (sure.code, "Keeping 1 cell " in sure.stderr) == (0, True)


@pytest.mark.engine
def test_resume_does_not_pass_a_result_whose_image_has_left_its_registry(docker_site, registry, bases):
    tag = f"{registry}/deleted:1"
    docker_site.client.api.tag(f"{bases}:13.0.1-runtime-ubuntu24.04", tag)
    first = docker_site.run(base_image=tag)
    unsure = docker_site.again("--resume", "--pull")
    docker_site.client.images.remove(tag)
    assert (first.code, unsure.code, unsure.cells) == (0, 3, first.cells), unsure


def test_resume_runs_a_cell_that_did_not_exist_then_and_does_now(local_site, tmp_path):
    folder = local_site.index.folders["simple"] = fakes.stack(tmp_path / "wheels")
    assert local_site.run(cudnn="9.40").verdicts == ["skip no-matching-wheel"]
    files = {"nvidia/cudnn/lib/libcudnn.so.9": fakes.library("libcudnn.so.9", "9.20.0")}
    fakes.wheel(folder, "nvidia-cudnn-cu13", "9.40.0.1", files, tag=fakes.linux_tag())
    assert local_site.again("--resume").code == 1


def test_a_second_run_into_a_folder_that_is_in_use_is_refused(local_site):
    local_site.matrix(cudnn="9.20", checks=waiting_check(local_site))
    process = held_in_its_check(local_site)
    second = local_site.again("--cuda", "13.0", "--torch", "2.14.1")
    (local_site.folder / "wait").unlink()
    process.communicate()
    assert (second.code, "another run is writing" in second.stderr) == (2, True)
    assert Outcome(process, local_site.out).verdicts == [FAILING]


def test_a_run_that_cannot_start_leaves_the_earlier_results_but_shuts_their_gate(local_site, tmp_path):
    first = local_site.run()
    assert (local_site.again("--suite", "long").code, gate(local_site).returncode) == (2, 0)
    dead = local_site.again("--backend", "docker", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    refused = gate(local_site)
    assert (dead.code, dead.cells, refused.returncode) == (3, first.cells, 3)
    assert "a later run into the same folder did not start" in refused.stderr


@pytest.fixture
def small_disk(local_site):
    local_site.out.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", local_site.out]).returncode:
        raise Unavailable("mounting a small file system needs root")
    yield local_site.out
    subprocess.run(["umount", local_site.out], check=True)


def test_on_a_full_disk_the_table_is_printed_and_the_earlier_report_no_longer_passes(local_site, small_disk):
    first = local_site.run()
    subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/ballast", "bs=4k"], capture_output=True)
    full = local_site.again("--save", "html")
    assert (full.code, "unverified" in full.stdout, "No space left" in full.stderr) == (3, True, True), full
    assert gate(local_site).returncode != 0
    assert json.loads((small_disk / "report.previous.json").read_text()) == first.report
    (small_disk / "ballast").unlink()
    assert "Keeping 1 cell " in local_site.again("--resume").stderr
