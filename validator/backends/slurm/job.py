"""One Slurm job, from the queue to its end: the commands that run inside it, and why it waits or has ended."""

import itertools
import json
import os
import queue
import re
import secrets
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from validator.backends.interface import WAIT_VARIABLE
from validator.backends.machine import normal_arch, this_machine
from validator.backends.slurm import client
from validator.backends.slurm.client import Status
from validator.store.client import store_folder
from validator.util.disk import home
from validator.util.errors import CellProblem
from validator.util.tasks import POLL_SECONDS, Deadline, Task

UNDER_WAY = ("CONFIGURING", "RUNNING", "SUSPENDED", "COMPLETING")
_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Down|Inactive|Config)|BadConstraints|Invalid(Account|QOS)|DependencyNeverSatisfied"
    r"|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
_MEANINGS = {
    "Resources": "other jobs are using the nodes",
    "Priority": "other jobs are ahead of it",
    "PartitionTimeLimit": "it asks for more time than the partition allows",
    "PartitionDown": "the partition is down",
    "JobHeldUser": "it is held",
    "JobHeldAdmin": "an administrator holds it",
}
_RESUME = "the cells that had finished are kept; run the rest with --resume"


def is_hopeless(status: Status) -> bool:
    """Returns whether waiting will not help, because the request or the cluster's settings must change."""
    return status.state == "PENDING" and bool(_HOPELESS.fullmatch(status.reason))


def why_pending(status: Status) -> str:
    if status.state != "PENDING":
        return "its node is getting ready"
    if status.reason in _MEANINGS:
        return f"{_MEANINGS[status.reason]} ({status.reason})"
    return "Slurm has not looked at it yet" if status.reason == "None" else f"Slurm's reason is {status.reason}"


def never_started(status: Status | None, seconds: float) -> CellProblem:
    if not status:
        return client.unreachable(f"after {seconds:.0f} s, squeue still does not list the job")
    if is_hopeless(status):
        fix = (
            "ask for less, as with --srun-option=--time=30, or change --partition or --account; then run with --resume"
        )
        return CellProblem("job-not-started", f"job {status.id} can never start: {why_pending(status)}", fix)
    fix = f"run with --resume later, or wait longer with {WAIT_VARIABLE}=SECONDS"
    summary = f"job {status.id} had not started after {seconds:.0f} s: {why_pending(status)}"
    return CellProblem("job-not-started", summary, fix)


def ended(status: Status | None, said: str, had_started: bool) -> CellProblem:
    """Returns the reason why srun ended by itself.

    `said` is what it printed, which still tells when squeue has forgotten the job.
    """
    state, job = (status.state, f"job {status.id}") if status else ("", "the job")
    if state == "TIMEOUT" or "DUE TO TIME LIMIT" in said:
        fix = f"{_RESUME}, or ask for more time, as in --srun-option=--time=120"
        return CellProblem("job-timed-out", f"{job} reached its time limit", fix)
    if state == "PREEMPTED" or "DUE TO PREEMPTION" in said:
        return CellProblem("job-cancelled", f"{job} was preempted by another job", _RESUME)
    if state == "OUT_OF_MEMORY":
        return CellProblem("host-out-of-memory", f"{job} ran out of memory", "add --srun-option=--mem=32G, or more")
    if state in ("NODE_FAIL", "BOOT_FAIL") or "DUE TO NODE FAILURE" in said:
        return CellProblem("job-failed", f"the node of {job} failed", _RESUME)
    if state == "DEADLINE":
        return CellProblem("job-not-started", f"{job} could not start in time for its --deadline")
    if state == "CANCELLED" or re.search(r"CANCELLED AT|has been (revoked|cancelled)", said):
        return CellProblem("job-cancelled", f"{job} was cancelled", _RESUME)
    if not had_started and (not status or "Unable to allocate resources" in said):
        return client.refusal(said)
    return CellProblem("job-failed", f"{job} ended early: {client.complaint(said)}")


_AGENT = Path(__file__).with_name("agent.py")
_START = """
token=$1 agent=$2 python=$3
shift
echo; echo "${token}cpu $(uname -m)"
for path; do [ -e "$path" ] || { echo "${token}lacks $path"; exit 1; }; done
exec "$python" -I -B "$agent" "$token"
"""
"""It is a shell script, because our Python may be missing on the node, or be built for another CPU."""
_HOPELESS_SECONDS = 5
_NODE_START_SECONDS = 1800
_LONGEST_POLL_SECONDS = 30
_REMINDER_SECONDS = 300
_STOP_SECONDS = 10

Message = dict[str, Any]


class Job:
    """A Slurm job that runs the agent, through which commands are started on its node."""

    def __init__(self, options: Sequence[str], folder: Path) -> None:
        """Submits the job. Its node must see `folder`, which is the job's own."""
        self._name = f"validator-{secrets.token_hex(4)}"
        self._token = f"{self._name}:"
        self.environ: dict[str, str] = {}
        """The variables on the node, once the job has started."""
        self._node_facts: dict[str, str] = {}
        self._said: deque[str] = deque(maxlen=50)
        self._inboxes: dict[int, queue.SimpleQueue[Message | None]] = {}
        self._numbers = itertools.count()
        self._started, self._over = threading.Event(), threading.Event()
        self._sending, self._asking = threading.Lock(), threading.Lock()
        self._ending: CellProblem | None = None

        agent = folder / _AGENT.name
        agent.write_bytes(_AGENT.read_bytes())
        script = ["/bin/sh", "-c", _START, "sh", self._token, str(agent), os.path.realpath(sys.executable)]
        if store_folder().exists():
            script.append(str(store_folder()))
        # The guard cancels the job as soon as its input is closed, which also happens if this process is killed.
        cancel = [client.program("scancel"), *client.owned(self._name)]
        self._guard = _spawn(["/bin/sh", "-c", 'read line; exec "$@"', "sh", *cancel], subprocess.DEVNULL)
        self._srun = _spawn([client.program("srun"), *options, f"--job-name={self._name}", *script], subprocess.PIPE)
        self._listener = threading.Thread(target=self._keep_complaints, daemon=True)
        self._listener.start()
        threading.Thread(target=self._deal_out, daemon=True).start()

    @property
    def node(self) -> str:
        return self.environ.get("SLURMD_NODENAME", "the compute node")

    def wait_for_start(self, seconds: float, say: Callable[[str], None], task: Task) -> None:
        """Waits for the job to start, and says why it is pending. Raises CellProblem if it does not start.

        Slurm accepts jobs that can never start, and keeps them pending, so the clock is ours.
        """
        began, told, reminder = time.monotonic(), "", Deadline(_REMINDER_SECONDS)
        patience, hope, is_placed = Deadline(seconds), Deadline(_HOPELESS_SECONDS), False
        # squeue loads the controller that everybody shares, so it is asked less and less often.
        while not self._wait(min(_LONGEST_POLL_SECONDS, 1 + (time.monotonic() - began) / 5), task):
            status = client.status(self._name)
            if status and status.state in UNDER_WAY and not is_placed:
                patience, is_placed = Deadline(_NODE_START_SECONDS), True
            elif status and status.state not in ("PENDING", *UNDER_WAY):
                raise self.ending()
            if not (status and is_hopeless(status)):
                hope.reset(_HOPELESS_SECONDS)
            if status and status.state != "RUNNING" and (why_pending(status) != told or reminder.passed):
                told, reminder = why_pending(status), Deadline(_REMINDER_SECONDS)
                when = ""
                if status.expected_start[:1].isdigit():
                    when = f" Slurm expects it to start at {status.expected_start}."
                say(f"job {status.id} is pending: {told}.{when}")
            if (patience.passed or hope.passed) and not self._started.is_set():
                raise never_started(status, time.monotonic() - began)
        if not self._started.is_set() or self._other_cpu():
            raise self.ending()

    def _wait(self, seconds: float, task: Task) -> bool:
        """Waits for up to `seconds`, and returns whether the job has started or ended."""
        limit = Deadline(seconds)
        while not (self._started.wait(POLL_SECONDS) or self._over.is_set()):
            task.check()
            if limit.passed:
                return False
        return True

    def lines(self, command: Sequence[str], env: Mapping[str, str], limit: Deadline, task: Task) -> Iterator[str]:
        """Runs a command on the node. If the job ends first, this raises the cause, so that no output is judged."""
        number = next(self._numbers)
        inbox = self._inboxes[number] = queue.SimpleQueue()
        try:
            if not self._over.is_set():
                self._send({"id": number, "command": list(command), "env": dict(env)})
                for message in task.follow(iter(inbox.get, None), limit):
                    if "line" in message:
                        yield message["line"]
                    else:
                        return self._check_end(message, command[0])
            raise self.ending()
        except TimeoutError:
            status = client.status(self._name)
            if status and status.state == "SUSPENDED":
                raise _suspended() from None
            yield f"timed out after {limit.seconds:.0f} s"
        finally:
            self._inboxes.pop(number).put(None)
            self._send({"id": number})

    def _check_end(self, message: Message, program: str) -> None:
        if message["end"] == "suspended":
            raise _suspended()
        if message["end"] == "unstartable":
            fix = "install it on a file system that the compute nodes share with this machine"
            raise CellProblem("not-visible-on-node", f"{self.node} cannot run {program}: {message['why']}", fix)

    def ending(self) -> CellProblem:
        """Returns the reason why the job is over."""
        with self._asking:
            if not self._ending:
                self._listener.join(_STOP_SECONDS)
                self._ending = self._other_cpu() or self._missing_path() or self._slurms_reason()
            return CellProblem(self._ending.cause, self._ending.summary, self._ending.fix)

    def _slurms_reason(self) -> CellProblem:
        return ended(client.status(self._name), "\n".join(list(self._said)), bool(self._node_facts))

    def _other_cpu(self) -> CellProblem | None:
        ours = this_machine().host.arch
        theirs = normal_arch(self._node_facts.get("cpu", ours))
        if theirs == ours:
            return None
        summary = f"the compute node's CPU is {theirs}, but the cells were installed for this machine's, {ours}"
        return CellProblem("node-cpu-differs", summary)

    def _missing_path(self) -> CellProblem | None:
        if not (path := self._node_facts.get("lacks")):
            return None
        if path == os.path.realpath(sys.executable):
            fix = "install validator with a Python that lies on a shared file system, such as one from uv or conda"
            return CellProblem("not-visible-on-node", f"the compute node does not have the Python {path}", fix)
        folder = home() if Path(path).is_relative_to(home()) else path
        return CellProblem("not-visible-on-node", f"the compute node does not see {folder}, which the cells need")

    def stop(self) -> None:
        """Ends the job. One that is running gets a moment to end by itself, so that Slurm records it as completed."""
        assert self._srun.stdin
        with self._sending, suppress(OSError):
            self._srun.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._srun.wait(_STOP_SECONDS if self._started.is_set() else 0)
        self._srun.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._srun.wait(_STOP_SECONDS)
        self._srun.kill()
        with suppress(subprocess.TimeoutExpired):
            self._guard.communicate(timeout=_STOP_SECONDS)

    def _send(self, message: Message) -> None:
        assert self._srun.stdin
        with self._sending, suppress(OSError, ValueError):  # The job is over, and `_deal_out` tells everybody.
            self._srun.stdin.write(json.dumps(message).encode() + b"\n")
            self._srun.stdin.flush()

    def _keep_complaints(self) -> None:
        for line in _text(self._srun.stderr):
            self._said.append(line)

    def _deal_out(self) -> None:
        """Reads the job's output until it ends, and hands each message to the command that it is for."""
        try:
            for line in _text(self._srun.stdout):
                if line.startswith(self._token):  # A site's prolog may print too.
                    self._take(line.removeprefix(self._token))
        except ValueError:  # The job was killed in the middle of a line.
            pass
        finally:
            self._over.set()
            for inbox in list(self._inboxes.values()):
                inbox.put(None)

    def _take(self, text: str) -> None:
        if not text.startswith("{"):
            name, _, value = text.partition(" ")
            self._node_facts[name] = value
            return
        message = json.loads(text)
        if "environ" in message:
            self.environ = message["environ"]
            self._started.set()
        elif inbox := self._inboxes.get(message["id"]):
            inbox.put(message)


def _spawn(command: Sequence[str], output: int) -> "subprocess.Popen[bytes]":
    """Starts a command in a session of its own.

    Otherwise srun would answer the terminal's Ctrl-C with a report and carry on.
    """
    env = client.environment()
    return subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
    )


def _text(stream: IO[bytes] | None) -> Iterator[str]:
    assert stream
    with stream:
        for line in stream:
            yield line.decode("utf-8", "replace").rstrip("\r\n")


def _suspended() -> CellProblem:
    summary = "Slurm suspended the job during the checks, so their deadlines and timings mean nothing"
    return CellProblem("job-cancelled", summary, "run the cell again with --resume")
