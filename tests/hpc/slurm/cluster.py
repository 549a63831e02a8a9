"""A real Slurm cluster in namespaces of its own. Its GPUs are device files with nothing behind them."""

import os
import shutil
import stat
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.hpc.unprivileged import NOBODY, as_user
from tests.support.services import Unavailable, wait_for
from tests.support.sites import ROOT

TREE = (ROOT / ".tools").resolve() / "slurm"
_CLIENTS = ("srun", "sinfo", "squeue", "scancel", "scontrol", "sbatch", "salloc")
_SETTINGS = """
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
GresTypes=gpu
ReturnToService=2
MessageTimeout=60
MinJobAge=3600
"""


@dataclass(frozen=True)
class Node:
    name: str
    gpus: tuple[str, ...] = ()
    """The type of each GPU. Empty text is a GPU without a type."""
    features: str = "rack1"
    cpu: str | None = None
    """What `uname -m` says on it, if that is not this machine's answer."""


@dataclass(frozen=True)
class JobRecord:
    id: str
    name: str
    state: str
    partition: str
    node: str
    gres: str
    account: str
    time_limit: str


class SlurmCluster:
    def __init__(self, folder):
        self.folder, self.login_only = folder, folder / "login-only"
        self.env = {"PATH": f"{folder}/bin{os.pathsep}{os.environ['PATH']}", "SLURM_CONF": f"{folder}/slurm.conf"}
        """With these variables, a program of this machine is on the login node."""
        self._forgotten = set()

    def call(self, *command):
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert not done.returncode, done.stderr
        return done.stdout

    def jobs(self):
        """All since the last `reset`, ended ones too."""
        rows = self.call("squeue", "-h", "-t", "all", "-S", "i", "-o", "%i|%j|%T|%P|%N|%b|%a|%l").splitlines()
        return [job for job in (JobRecord(*row.split("|")) for row in rows) if job.id not in self._forgotten]

    def live_jobs(self):
        return [job for job in self.jobs() if job.state in ("PENDING", "RUNNING", "SUSPENDED")]

    def await_job(self, state):
        """One of validator's."""
        return wait_for(lambda: next((j for j in self.jobs() if j.state == state and "validator" in j.name), None))

    def occupy(self, partition, gres):
        """Starts another user's long job, as it were. Gives its id."""
        options = ["--parsable", "--output=/dev/null", "--job-name=other", f"--partition={partition}", f"--gres={gres}"]
        number = self.call("sbatch", *options, "--wrap=sleep 900").strip()
        wait_for(lambda: any(job.id == number and job.state == "RUNNING" for job in self.jobs()))
        return number

    def reset(self):
        for user in (0, NOBODY):
            self.call("scancel", f"--user={user}")
        wait_for(lambda: not self.call("squeue", "-h"))
        self._forgotten |= {job.id for job in self.jobs()}
        for node in set(self.call("sinfo", "-h", "-N", "-t", "drain,down", "-o", "%N").split()):
            self.call("scontrol", "update", f"NodeName={node}", "State=RESUME")
        wait_for(self.is_idle)

    def is_idle(self):
        states = subprocess.run(["sinfo", "-h", "-N", "-o", "%t"], env=self.env, capture_output=True, text=True)
        return set(states.stdout.split()) == {"idle"}


def _configure(folder, nodes, partitions):
    settings, devices = [_SETTINGS.format(folder=folder)], []
    for port, node in enumerate(nodes, 16821):
        counts = {kind: node.gpus.count(kind) for kind in node.gpus}
        gres = ",".join(":".join(filter(None, ["gpu", kind, str(count)])) for kind, count in counts.items())
        settings.append(
            f"NodeName={node.name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} CPUs=8 RealMemory=32000 "
            f"Features={node.features}" + f" Gres={gres}" * bool(gres)
        )
        for number, kind in enumerate(node.gpus):
            device = folder / f"{node.name}-gpu{number}"
            os.mknod(device, stat.S_IFCHR | 0o666, os.makedev(1, 3))
            devices.append(f"NodeName={node.name} Name=gpu File={device}" + f" Type={kind}" * bool(kind))
    settings += [f"PartitionName={name} {about}" for name, about in partitions.items()]
    (folder / "slurm.conf").write_text("\n".join([*settings, ""]))
    (folder / "gres.conf").write_text("\n".join([*devices, ""]))
    # The nodes use no cgroups, but load a plugin for them all the same, and the one for v2 needs systemd.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "plugstack.conf").touch()


def _write_clients(folder, pid):
    """Each enters the cluster's namespaces, so that validator itself stays where it reaches the tests' index."""
    enter = f"{shutil.which('nsenter')} --target {pid} --mount --net"
    for name in _CLIENTS:
        client = folder / "bin" / name
        client.write_text(
            f'#!/bin/sh\n[ "$(id -u)" = 0 ] || as_owner="--user --preserve-credentials"\n'
            f'exec {enter} $as_owner /usr/bin/{name} "$@"\n'
        )
        client.chmod(0o755)


@contextmanager
def _namespaces(replaced):
    """Gives the id of a process in them. They belong to the unprivileged user, who can therefore enter them too."""
    command = as_user(["unshare", "--map-current-user", "--mount", "--net", "sh", "-c", "echo $$; exec cat"], replaced)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as holder:
        if not (pid := holder.stdout.readline().strip()):
            raise Unavailable("the Slurm cluster needs user namespaces")
        yield int(pid)


@contextmanager
def running(nodes, partitions, replaced=None):
    """`replaced` maps a file of this machine to the one that the nodes see in its place."""
    if os.geteuid() or not (TREE / "complete").exists():
        raise Unavailable("the Slurm cluster needs root, and the files that .ci/install-slurm fetches")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name, _namespaces(replaced) as pid:
        folder = Path(name)
        folder.chmod(0o755)
        for part in ("bin", "state", "login-only"):
            (folder / part).mkdir()
        _configure(folder, nodes, partitions)
        _write_clients(folder, pid)
        command = ["nsenter", f"--target={pid}", "--mount", "--net", "bash", Path(__file__).with_name("boot.sh")]
        command += [TREE, folder, *(f"{node.name}:{node.cpu}" if node.cpu else node.name for node in nodes)]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True) as boot,
        ):
            cluster = SlurmCluster(folder)
            with suppress(TimeoutError):
                wait_for(lambda: boot.poll() is not None or ((folder / "booted").exists() and cluster.is_idle()))
            if not cluster.is_idle():
                raise Unavailable(f"Slurm did not start:\n{(folder / 'log').read_text()[-3000:]}")
            try:
                yield cluster
            finally:
                cluster.reset()


def two_nodes():
    """`long` has the same node as `big`, and the node of `small` has two types of GPU."""
    nodes = [Node("n1", ("h100", "h100")), Node("n2", ("t4", "a100"))]
    return running(nodes, {"big": "Nodes=n1 Default=YES MaxTime=60", "long": "Nodes=n1", "small": "Nodes=n2"})
