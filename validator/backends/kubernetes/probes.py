"""Runs the probe in a pod."""

from collections.abc import Mapping
from dataclasses import replace

from validator.backends import bundle
from validator.backends.bundle import GRACE_SECONDS, ProbePlan
from validator.backends.docker.images import PYTHON
from validator.backends.docker.probes import ENTRYPOINT_BYPASSED
from validator.backends.kubernetes.images import Pushed
from validator.backends.kubernetes.jobs import Jobs, StartRefused, Step
from validator.backends.kubernetes.manifests import FOLDER, SCRATCH, USER, Launch
from validator.backends.kubernetes.nodes import NodeClass
from validator.judging.evidence import Transcript
from validator.util.errors import CellProblem, CombinationFault
from validator.util.tasks import Task

_ARCHIVE = f"{FOLDER}/probe.pyz"
_NOT_EXECUTABLE = ("no such file or directory", "executable file not found", "exec format error", "permission denied")


class Prober:
    """A runner of probes on one class of nodes."""

    def __init__(self, jobs: Jobs, node_class: NodeClass) -> None:
        self._jobs, self._class = jobs, node_class

    def run(
        self, image: Pushed | str, plan: ProbePlan, gpus: int, env: Mapping[str, str], task: Task
    ) -> tuple[Transcript, str]:
        """Runs the probe in an image of ours or in an existing one, and returns the transcript and the node.

        Raises StartRefused.
        """
        launch = Launch(
            task.name,
            self._class,
            image if isinstance(image, str) else image.image,
            [PYTHON, "-I", "-B", _ARCHIVE],
            plan.deadline + GRACE_SECONDS,
            {"probe.pyz": replace(plan, scratch=SCRATCH, in_image=True).archive(), "launch.sh": bundle.launcher()},
            gpus,
            env,
            secret=plan.has_secrets,
            network=plan.network,
        )
        if isinstance(image, str):
            return self._existing(launch, plan, task)
        return self._attempt(launch, plan, image.links, task)

    def _existing(self, launch: Launch, plan: ProbePlan, task: Task) -> tuple[Transcript, str]:
        """Runs the probe in an existing image, and tries each way to start it in turn.

        An entrypoint may set the environment up, or be an application that ignores us. A shell may be missing.
        """
        by_shell = replace(launch, command=[f"{FOLDER}/launch.sh"])
        attempts = [
            replace(by_shell, own_entrypoint=True),
            by_shell,
            replace(launch, command=["python3", "-B", _ARCHIVE]),
        ]
        said = ""
        for attempt in attempts:
            try:
                transcript, node = self._attempt(attempt, plan, {}, task)
            except StartRefused as refused:
                if "exec" not in refused.words or "nvidia-container" in refused.words or not _cannot_run(refused.words):
                    raise
                said += refused.words
                continue
            if transcript.begun:
                transcript.notes.append(f"ran as user {USER}, since a restricted pod may not be root")
                if attempt is by_shell:
                    transcript.notes.append(ENTRYPOINT_BYPASSED)
                return transcript, node
            last = transcript.tail(5)
            said += last
            if not attempt.own_entrypoint and not ("no Python" in last or _cannot_run(last)):
                return transcript, node
        if "exec format error" in said:
            raise CombinationFault("python-missing", f"{launch.image} is built for another CPU", "use this CPU's image")
        raise CombinationFault("python-missing", f"{launch.image} has no Python 3.8 or later that user {USER} may run")

    def _attempt(self, launch: Launch, plan: ProbePlan, links: Mapping[str, str], task: Task) -> tuple[Transcript, str]:
        outcome = self._jobs.run(launch, plan.token, task)
        state, lines = outcome.state, outcome.lines
        # The kernel names a mapped library by its real folder, and the runner knows that folder by its link.
        for link, folder in links.items():
            lines = [line.replace(f"{folder}/", f"{link}/") for line in lines]
        if state.step < Step.ENDED:
            lines.append("the pod timed out")
        elif state.exit_code:
            lines.append(f"the container ended with status {state.exit_code}")
        transcript = plan.transcribe(iter(lines), task)
        if state.out_of_memory and not transcript.ended:
            summary = f"the pod ran out of memory on {state.node}"
            raise CellProblem("host-out-of-memory", summary, "raise the namespace's default memory limit to 8Gi")
        if "@" not in launch.image and state.image_id:
            transcript.notes.append(f"the node pulled {state.image_id}")
        return transcript, str(state.node)


def _cannot_run(words: str) -> bool:
    return any(sign in words.lower() for sign in _NOT_EXECUTABLE)
