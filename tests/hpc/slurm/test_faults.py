"""Jobs that are refused, never start, or end before their cells do."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.services import wait_for
from tests.support.sites import Outcome

pytestmark = [pytest.mark.hpc, pytest.mark.xdist_group("slurm")]

BIG = ("--partition", "big")


def ended(site, process):
    process.stdout, process.stderr = process.communicate(timeout=300)
    return Outcome(process, site.out)


def start_with_a_slow_cell(site, *flags):
    """Gives the run once its first cell is saved and its second is in a check, which lasts until `go` exists."""
    wait = f"echo $$ > {site.folder}/waiting; until [ -e {site.folder}/go ]; do sleep 0.2; done"
    slow = {"torch": "2.14.1", "checks": [{"name": "slow", "run": wait, "timeout": 600}]}
    site.matrix(torch=["2.11", "2.14.1"], overrides=[slow])
    process, report = site.start(*BIG, *flags), site.out / "report.json"
    wait_for(lambda: (site.folder / "waiting").exists() and '"verdict": "unverified"' in report.read_text(), 240)
    return process


@pytest.mark.hpc_quick
def test_a_refused_job_ends_with_slurms_words(slurm_site):
    outcome = slurm_site.run(*BIG, "--srun-option=--constraint=none")
    assert (outcome.code, outcome.verdicts) == (3, ["error job-refused"]), outcome
    assert "Invalid feature specification" in outcome.cell["causes"][0]["summary"]
    assert outcome.stderr.index("will probably get no job") < outcome.stderr.index("to run:")
    assert "GPU not seen" in outcome.stdout


def test_a_job_that_can_never_start_is_given_up_soon(slurm_site, slurm):
    outcome = slurm_site.run(*BIG, "--srun-option=--time=61")
    assert (outcome.code, outcome.verdicts) == (3, ["error job-not-started"]), outcome
    assert "PartitionTimeLimit" in outcome.cell["causes"][0]["summary"]
    assert [job.state for job in slurm.jobs()] == ["CANCELLED"]


def test_a_busy_class_says_why_it_waits_and_holds_up_no_other(slurm_site, slurm):
    other = slurm.occupy("big", "gpu:h100:2")
    slurm_site.matrix()
    process = slurm_site.start("--gpu-type", "h100,t4")
    seen = ""
    while "on small-t4: unverified" not in seen or "big-h100: job" not in seen:
        seen += (line := process.stderr.readline())
        assert line, seen
    slurm.call("scancel", other)
    assert ended(slurm_site, process).verdicts == ["unverified"] * 2
    assert "is pending: " in seen


def test_a_class_that_waits_in_vain_keeps_every_gate_shut_until_it_is_resumed(slurm_site, slurm):
    site, other = slurm_site, slurm.occupy("big", "gpu:h100:2")
    outcome = site.run("--gpu-type", "h100,t4", env={"VALIDATOR_CLUSTER_WAIT": 8})
    assert (outcome.code, outcome.verdicts) == (3, ["error job-not-started", "unverified"]), outcome
    assert "(Resources)" in outcome.cells[0]["causes"][0]["summary"] and "(Resources)" in outcome.stderr
    assert [job.id for job in slurm.live_jobs()] == [other]
    assert site.cli("report", "--gate", site.out).returncode == 3

    slurm.call("scancel", other)
    resumed = site.again("--gpu-type", "h100,t4", "--resume")
    assert (resumed.code, resumed.verdicts) == (0, ["unverified"] * 2), resumed
    assert "on small-t4: probing" not in resumed.stderr

    slurm.occupy("big", "gpu:h100:2")
    unchecked = site.again("--gpu-type", "h100,t4", "--resume", env={"VALIDATOR_CLUSTER_WAIT": 8})
    assert (unchecked.code, unchecked.verdicts) == (3, ["unverified"] * 2), unchecked
    assert "whether it still holds is not known: on big-h100" in unchecked.stderr


def test_cells_that_finished_before_the_time_limit_are_kept_and_the_rest_is_resumed(slurm_site, slurm):
    outcome = ended(slurm_site, start_with_a_slow_cell(slurm_site, "--srun-option=--time=1"))
    assert (outcome.code, outcome.verdicts) == (3, ["unverified", "error job-timed-out"]), outcome
    (slurm_site.folder / "go").touch()
    resumed = slurm_site.again(*BIG, "--resume")
    assert (resumed.code, resumed.verdicts) == (0, ["unverified"] * 2), resumed
    assert "Keeping 1 cell" in resumed.stderr and resumed.stderr.count(": probing") == 1
    assert [job.state for job in slurm.jobs()] == ["TIMEOUT", "COMPLETED"]


def test_a_check_that_a_cancellation_kills_is_no_failure(slurm_site, slurm):
    process = start_with_a_slow_cell(slurm_site)
    slurm.call("scancel", slurm.await_job("RUNNING").id)
    outcome = ended(slurm_site, process)
    assert (outcome.code, outcome.verdicts) == (3, ["unverified", "error job-cancelled"]), outcome


def test_a_job_that_is_cancelled_in_the_queue(slurm_site, slurm):
    slurm.occupy("big", "gpu:h100:2")
    slurm_site.matrix()
    process = slurm_site.start(*BIG)
    slurm.call("scancel", slurm.await_job("PENDING").id)
    assert ended(slurm_site, process).verdicts == ["error job-cancelled"]


def test_a_node_that_fails(slurm_site, slurm):
    process = start_with_a_slow_cell(slurm_site)
    slurm.call("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=test")
    outcome = ended(slurm_site, process)
    assert (outcome.code, outcome.verdicts) == (3, ["unverified", "error job-failed"]), outcome


def test_a_cell_whose_job_was_suspended_gets_no_verdict(slurm_site, slurm):
    process = start_with_a_slow_cell(slurm_site)
    job = slurm.await_job("RUNNING")
    slurm.call("scontrol", "suspend", job.id)
    state = Path("/proc", (slurm_site.folder / "waiting").read_text().strip(), "status")
    wait_for(lambda: "(stopped)" in state.read_text())
    slurm.call("scontrol", "resume", job.id)
    wait_for(lambda: "(stopped)" not in state.read_text())
    (slurm_site.folder / "go").touch()
    outcome = ended(slurm_site, process)
    assert outcome.verdicts == ["unverified", "error job-cancelled"] and "suspended" in outcome.stdout, outcome


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGINT, marks=pytest.mark.hpc_quick), signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
)
def test_a_signal_leaves_no_job_behind_whether_running_or_pending(slurm_site, slurm, number):
    site, other = slurm_site, slurm.occupy("big", "gpu:h100:2")
    pids = site.folder / "pids"
    site.matrix(variables={"FAKE_TORCH": "hang", "FAKE_TORCH_PIDS": str(pids)})
    process = site.start("--gpu-type", "h100,t4")
    wait_for(lambda: pids.exists() and pids.read_text(), 240)
    assert sorted(job.state for job in slurm.live_jobs()) == ["PENDING", "RUNNING", "RUNNING"]
    os.killpg(process.pid, number)
    outcome = ended(site, process)
    if number == signal.SIGKILL:
        wait_for(lambda: len(slurm.live_jobs()) == 1)
    else:
        assert (outcome.code, outcome.verdicts) == (130, ["error interrupted"] * 2), outcome
        assert os.listdir(f"{os.environ['VALIDATOR_HOME']}/cache/jobs") == []
    assert [job.id for job in slurm.live_jobs()] == [other]
    wait_for(lambda: not any(os.path.exists(f"/proc/{pid}/cwd") for pid in pids.read_text().split()))


def test_drained_nodes_give_their_cause_without_a_job(slurm_site, slurm):
    slurm.call("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=test")
    outcome = slurm_site.run("--gpu-type", "h100,t4")
    assert (outcome.code, outcome.verdicts) == (3, ["error job-not-started", "unverified"]), outcome
    assert "drained or down: n1" in outcome.cells[0]["causes"][0]["summary"]
    assert [job.partition for job in slurm.jobs()] == ["small"]


def test_only_the_store_must_be_visible_on_the_node(slurm_site, slurm):
    site, hidden = slurm_site, slurm.login_only / "home"
    outcome = site.run(*BIG, env={"VALIDATOR_HOME": hidden})
    assert (outcome.code, outcome.verdicts) == (3, ["error not-visible-on-node"]), outcome
    assert str(hidden) in outcome.cell["causes"][0]["summary"] and "VALIDATOR_HOME" in outcome.stdout

    site.folder = slurm.login_only / "project"
    site.write("check.py", "print('from the project')")
    site.matrix(checks=[{"name": "mine", "script": "check.py"}])
    outcome = Outcome(site.cli("run", *site.flags, *BIG, cwd=site.folder), site.folder / "validator-out")
    assert outcome.verdicts == ["unverified"] and "from the project" in outcome.log(), outcome


def test_a_job_that_gets_no_gpu_is_an_error(slurm_site):
    slurm_site.flags.remove("--allow-no-gpu")
    outcome = slurm_site.run(*BIG)
    assert (outcome.code, outcome.verdicts) == (3, ["error gpu-not-attached"]), outcome
