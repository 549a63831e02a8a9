"""Matrices through a real Slurm with two nodes."""

import json
import re
import shlex

import pytest

from tests.support import drivers
from tests.support.sites import ROOT
from validator import api

pytestmark = [pytest.mark.hpc, pytest.mark.xdist_group("slurm")]

BIG = ("--partition", "big")
SHOW_JOB = {"name": "where", "run": "echo job $SLURM_JOB_ID on $SLURMD_NODENAME"}


@pytest.mark.hpc_quick
@pytest.mark.empty_store
def test_each_class_waits_once_and_all_share_one_install(slurm_site, slurm):
    outcome = slurm_site.run(
        "--account", "lab", torch=["2.11", "2.14.1"], checks=[SHOW_JOB], slurm={"gpu_types": ["h100", "t4"]}
    )
    assert (outcome.code, outcome.verdicts) == (0, ["unverified"] * 4), outcome
    assert [(host["id"], host["nodes"]) for host in outcome.report["hosts"]] == [
        ("big-h100", ["n1"]),
        ("small-t4", ["n2"]),
    ]
    jobs = sorted(slurm.jobs(), key=lambda job: job.partition)
    assert [(job.partition, job.gres.partition("gpu:")[2], job.account, job.state) for job in jobs] == [
        ("big", "h100:1", "lab", "COMPLETED"),
        ("small", "t4:1", "lab", "COMPLETED"),
    ]
    for index in range(4):
        assert f"job {jobs[index // 2].id} on {jobs[index // 2].node}" in outcome.log(index)
    assert len(slurm_site.index.downloads) == len(set(slurm_site.index.downloads))
    assert outcome.stderr.rindex(": installing") < outcome.stderr.index("is running on")
    assert "long-h100 gets no job, because it has the same nodes as big-h100" in outcome.stderr


def test_partitions_that_are_named_each_get_their_job(slurm_site, slurm):
    outcome = slurm_site.run("--partition", "big,long", "--srun-option=-t 7", slurm={"partitions": "small"})
    assert [cell["host"] for cell in outcome.cells] == ["big-h100", "long-h100"], outcome
    assert [job.time_limit for job in slurm.jobs()] == ["7:00"] * 2
    typo = slurm_site.again("--partition", "smal")
    assert typo.code == 2 and "did you mean 'small'?" in typo.stderr, typo


def test_each_type_of_a_node_gets_its_own_gpu_and_a_new_driver_outdates_results(slurm_site, tmp_path):
    site, show = slurm_site, {"name": "which", "run": "echo $CUDA_VISIBLE_DEVICES"}
    site.flags = ["--slurm", "--partition", "small"]
    gpus = [("Tesla T4", "7.5"), ("NVIDIA A100", "8.0")]
    site.env["LD_LIBRARY_PATH"] = drivers.stand_in(tmp_path / "driver", gpus, "580.65.06")
    outcome = site.run(checks=[show])
    hosts = [(host["id"], host["driver"], [gpu["name"] for gpu in host["gpus"]]) for host in outcome.report["hosts"]]
    assert hosts == [("small-a100", "580.65.06", ["NVIDIA A100"]), ("small-t4", "580.65.06", ["Tesla T4"])], outcome
    assert [cell["gpu"] for cell in outcome.cells] == ["NVIDIA A100", "Tesla T4"]
    assert "[which] 1" in outcome.log(0) and "[which] 0" in outcome.log(1)
    assert [cell["verdict"] for cell in outcome.cells] == ["fail"] * 2  # The stand-in computes nothing.

    assert ": probing" not in site.again("--resume").stderr
    site.env["LD_LIBRARY_PATH"] = drivers.stand_in(tmp_path / "newer", gpus, "590.44.01")
    newer = site.again("--resume")
    assert newer.stderr.count("outdates 1 earlier result") == 2 and "on small-t4: probing" in newer.stderr, newer

    site.env["LD_LIBRARY_PATH"] = drivers.stand_in(tmp_path / "swapped", gpus[::-1], "580.65.06")
    assert site.again().verdicts == ["error node-labels-wrong"] * 2


def test_a_build_from_source_is_for_the_gpu_that_the_job_got(slurm_site, tmp_path):
    site, seen = slurm_site, tmp_path / "architectures"
    site.env["LD_LIBRARY_PATH"] = drivers.stand_in(tmp_path / "driver", [("NVIDIA H100", "9.0")] * 2, "580.65.06")
    site.write("project/backend.py", f"import os; open({str(seen)!r}, 'w').write(os.environ['TORCH_CUDA_ARCH_LIST'])")
    site.write(
        "project/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    outcome = site.run(*BIG, packages=["./project"])
    assert seen.read_text() == "9.0", outcome


def test_inherited_variables_and_a_surrounding_allocation_change_nothing(slurm_site, slurm):
    site = slurm_site
    site.matrix(checks=[SHOW_JOB])
    inherited = {"SBATCH_PARTITION": "small", "SLURM_PARTITION": "small", "SLURM_NTASKS": 2, "SLURM_LABELIO": 1}
    inherited |= {"SLURM_EXPORT_ENV": "NONE", "SINFO_PARTITION": "small", "SQUEUE_STATES": "CD", "SLURM_TIMELIMIT": 999}
    outer = slurm.occupy("small", "gpu:t4:1")
    inherited |= {"SLURM_JOB_ID": outer, "SLURM_JOBID": outer, "SLURM_MEM_PER_CPU": 100, "CUDA_VISIBLE_DEVICES": ""}
    outcome = site.again("--gpu-type", "h100", env=inherited)
    assert (outcome.code, outcome.verdicts) == (0, ["unverified"]), outcome
    ours = slurm.jobs()[-1]
    assert f"job {ours.id} on n1" in outcome.log() and [job.id for job in slurm.live_jobs()] == [outer]


def test_credentials_reach_no_command_line_and_no_jobs_environment(slurm_site):
    site = slurm_site
    secrets = {"HF_TOKEN": "hf-token-31337", "PLAINLY_NAMED": "plain-4711-value", "NVIDIA_API_KEY": "nv-key-8086"}
    site.index.login = ("reader", "index-6502-password")
    site.settings |= {"index_url": site.index.login_url.replace("index-6502-password", "${INDEX_LOGIN}")}
    # The check looks at its own ancestors, of which one is the job, and at srun.
    look = """
        pid=$PPID; while [ "$(cat /proc/$pid/comm)" != slurmstepd ]; do
            cat /proc/$pid/cmdline >> COMMANDS; last=$pid; pid=$(awk '/^PPid/ {print $2}' /proc/$pid/status)
        done
        for pid in $last $(pgrep -f "job-name=$SLURM_JOB_NAME"); do
            cat /proc/$pid/cmdline /proc/$pid/environ
        done > JOB
        test ${#MINE} = 16
    """.replace("COMMANDS", f"{site.folder}/commands").replace("> JOB", f"> {site.folder}/job")
    env = {**secrets, "INDEX_LOGIN": "index-6502-password"}
    outcome = site.run(*BIG, env=env, variables={"MINE": "${PLAINLY_NAMED}"}, checks=[{"name": "look", "run": look}])
    assert (outcome.verdicts, outcome.checks()["look"]["status"]) == (["unverified"], "pass"), outcome
    seen = (site.folder / "commands").read_text() + (site.folder / "job").read_text()
    assert "--partition=big" in seen and "SLURM_JOB_ID=" in seen
    assert [value for value in env.values() if value in seen] == []


def test_the_python_interface(slurm_site, slurm, monkeypatch):
    for name, value in slurm.env.items():
        monkeypatch.setenv(name, value)
    matrix = api.load_matrix(slurm_site.matrix(slurm={"partitions": "small", "gpu_types": "A100", "every_node": True}))
    report = api.run(matrix, slurm=True, allow_no_gpu=True)
    assert [(cell.host, cell.verdict) for cell in report.cells] == [("small-a100-n2", "unverified")]
    assert [host.gpus[0].compute_capability for host in api.plan(matrix, slurm=True, offline=True).hosts] == ["8.0"]


def test_bisect(slurm_site, slurm):
    slurm_site.matrix(cudnn="9.24")
    flags = ["--axis", "cudnn", "--good", "9.24", "--bad", "9.23", "--format", "json"]
    done = slurm_site.cli("bisect", *slurm_site.flags, *BIG, *flags)
    found = json.loads(done.stdout)
    assert found["first_bad"].startswith("9.23") and len(slurm.jobs()) == len(found["steps"]), done.stderr


def test_doctor_asks_slurm_and_submits_nothing(slurm_site, slurm):
    slurm.call("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=test")

    def examined(*flags):
        done = slurm_site.cli("doctor", "--slurm", "--format", "json", *flags)
        return {seen["name"]: seen["cause"] or seen["status"] for seen in json.loads(done.stdout)["checks"]}

    found = examined()
    assert (found["big-h100"], found["small-t4"]) == ("job-not-started", "ok") and "driver" not in found
    assert examined("--srun-option=--constraint=none")["small-t4"] == "job-refused"
    assert slurm.jobs() == []


def test_a_plan_takes_the_gpus_from_slurm_and_the_driver_from_the_user(slurm_site):
    slurm_site.matrix()
    done = slurm_site.cli("plan", "--slurm", "--driver", "580.65.06", "--format", "json")
    hosts = [
        (host["id"], host["driver"], host["gpus"][0]["compute_capability"]) for host in json.loads(done.stdout)["hosts"]
    ]
    assert hosts == [
        ("big-h100", "580.65.06", "9.0"),
        ("small-a100", "580.65.06", "8.0"),
        ("small-t4", "580.65.06", "7.5"),
    ]


def test_the_commands_of_the_manual(slurm_site, slurm):
    site, page = slurm_site, (ROOT / "docs/clusters.md").read_text().partition("\n## Slurm")[2].partition("\n## ")[0]
    site.matrix()
    commands = re.findall(r"^validator (.*)", "".join(re.findall(r"```sh\n(.*?)```", page, re.S)), re.M)
    assert len(commands) >= 4
    for command in commands:
        words = shlex.split(command, comments=True)
        done = site.cli(*words, *(["--allow-no-gpu"] if words[0] == "run" else []))
        is_only_the_disk = words[0] == "doctor" and "1 problem found" in done.stdout and "disk-full" in done.stdout
        assert done.returncode == 0 or is_only_the_disk, f"{command}\n{done.stderr}\n{done.stdout}"
    assert api.parse_matrix(re.search(r"```yaml\n(.*?)```", page, re.S)[1]).slurm.partitions
