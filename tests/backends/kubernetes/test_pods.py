import pytest

from validator.backends.kubernetes import jobs
from validator.backends.kubernetes.jobs import State, Step

PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


def pod(state=None, **status):
    sidecar = {"name": "mesh", "state": {"running": {}}}
    containers = [sidecar, {"name": "probe", "state": state}] if state else []
    return {"metadata": {}, "spec": {"nodeName": "n1"}, "status": {"containerStatuses": containers, **status}}


def waiting(reason, message=""):
    return pod({"waiting": {"reason": reason, "message": message}})


@pytest.mark.parametrize(
    ("seen", "cause", "final"),
    [
        (waiting("ErrImagePull", 'failed to resolve reference "r/a:1": r/a:1: not found'), "image-tag-not-found", True),
        (waiting("ImagePullBackOff", "unexpected status: 401 Unauthorized"), "registry-auth-failed", True),
        (waiting("ErrImagePull", "429 Too Many Requests"), "registry-rate-limit", False),
        (waiting("ErrImagePull", "write /var/lib/x: no space left on device"), "disk-full", False),
        (waiting("ErrImagePull", "x509: certificate signed by unknown authority"), "image-pull-failed", False),
        (waiting("InvalidImageName"), "image-tag-not-found", True),
        (waiting("CreateContainerError", "unresolvable CDI devices"), "pod-start-refused", False),
        (pod({"terminated": {"exitCode": 128, "reason": "StartError"}}), "pod-start-refused", True),
        (pod(phase="Failed", reason="UnexpectedAdmissionError"), "pod-start-refused", True),
        (pod(phase="Failed", reason="Evicted", message="low on memory"), "pod-evicted", True),
        (pod({"running": {}}, conditions=[PREEMPTED]), "pod-evicted", True),
        (pod({"terminated": {"exitCode": 143}}, conditions=[PREEMPTED]), "pod-evicted", True),
    ],
)
def test_trouble_is_an_error_with_its_own_cause(seen, cause, final):
    found = jobs.state(seen)
    assert (found.trouble.cause, found.trouble.verdict, found.final) == (cause, "error", final)


def test_a_probe_that_finished_stands_despite_a_sidecar_or_a_late_eviction():
    found = jobs.state(pod({"terminated": {"exitCode": 0}}, phase="Running", conditions=[PREEMPTED]))
    assert (found.step, found.trouble) == (Step.ENDED, None)


def test_a_deleted_pod_is_not_waited_for():
    found = jobs.state(pod({"running": {}}), deleted=True)
    assert (found.trouble.cause, found.final) == ("pod-evicted", True)


def test_a_long_pull_is_no_trouble():
    assert jobs.state(waiting("ContainerCreating")) == State(Step.STARTING, node="n1")


@pytest.mark.parametrize(
    ("message", "cause", "final"),
    [
        ("forbidden: exceeded quota: small, requested: pods=1", "quota-exceeded", False),
        ("forbidden: failed quota: small: must specify limits.memory", "quota-exceeded", True),
        ('forbidden: pod rejected: RuntimeClass "nvidia" not found', "job-refused", True),
    ],
)
def test_events_tell_why_there_is_no_pod(message, cause, final):
    found = jobs.explained(jobs.state(None), [{"reason": "FailedCreate", "message": message}])
    assert (found.trouble.cause, found.final) == (cause, final)
