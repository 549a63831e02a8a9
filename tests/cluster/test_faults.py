"""Each way in which a pod does not run ends soon, as an error with its own cause, and leaves no Job."""

import signal
import time

import pytest

from tests.cluster.cluster import GPU
from tests.support.services import free_port, wait_for

pytestmark = pytest.mark.cluster
quick = pytest.mark.cluster_quick

NO_GPU = ("--gpus", "none")


def cell(image):
    return {"include": [{"image": image}]}


def summary(validator):
    return validator.report["cells"][0]["causes"][0]["summary"]


@pytest.fixture
def tainted(cluster):
    taint = {"spec": {"taints": [{"key": "team", "value": "vision", "effect": "NoSchedule"}]}}
    with cluster.patched(cluster.path("nodes", "real"), taint, {"spec": {"taints": None}}):
        yield


def quota(cluster, hard):
    return cluster.having("resourcequotas", "small", spec={"hard": hard})


def counted(cluster):
    return wait_for(lambda: cluster.all("resourcequotas")[0]["status"].get("used"))


@quick
def test_unschedulable(validator, cluster, plain_image, tainted):
    assert validator.run(cell(plain_image), wait=3) == 3
    assert validator.outcomes == [("error", "pod-unschedulable")]
    assert "untolerated taint" in summary(validator)
    assert not cluster.all("jobs")


def test_a_toleration_lets_the_pod_in(validator, plain_image, tainted):
    assert validator.run(cell(plain_image), "--toleration", "team=vision:NoSchedule", *NO_GPU) == 0
    assert validator.outcomes == [("unverified", None)]


@quick
def test_a_registry_that_the_node_cannot_reach(validator, cluster):
    assert validator.run(cell(f"127.0.0.1:{free_port()}/torch:1"), *NO_GPU, wait=4) == 3
    assert validator.outcomes == [("error", "image-pull-failed")]
    assert not cluster.all("jobs")


def test_a_container_that_the_runtime_refuses(validator, images):
    clashing = images("clashing:1", "RUN touch /.validator")
    assert validator.run(cell(clashing), *NO_GPU, wait=10) == 3
    assert validator.outcomes == [("error", "pod-start-refused")]
    assert "not a directory" in summary(validator)


@quick
def test_a_runtime_that_the_node_lacks(validator, cluster, plain_image):
    with cluster.having("runtimeclasses", "nvidia", handler="nvidia"):
        assert validator.run(cell(plain_image), "--runtime-class", "nvidia", wait=4) == 3
    assert validator.outcomes == [("error", "pod-start-refused")]
    assert "nvidia" in summary(validator)


def test_a_runtime_class_that_does_not_exist(validator, plain_image):
    assert validator.run(cell(plain_image), "--runtime-class", "absent", wait=600, seconds=60) == 3
    assert validator.outcomes == [("error", "job-refused")]
    assert "RuntimeClass" in summary(validator)


@pytest.mark.parametrize("counts", [pytest.param(f"requests.{GPU}", marks=quick), "count/jobs.batch", "configmaps"])
def test_a_full_quota(validator, cluster, plain_image, counts):
    with quota(cluster, {counts: "0"}):
        counted(cluster)
        assert validator.run(cell(plain_image), wait=3) == 3
    assert validator.outcomes == [("error", "quota-exceeded")]
    assert not cluster.all("jobs")


def test_waiting_behind_our_own_jobs_is_no_fault(validator, cluster, images):
    slow = [images(f"slow:{seconds}", f"ENV FAKE_TORCH=slow:{seconds}") for seconds in (12, 13)]
    with quota(cluster, {"count/jobs.batch": "1"}):
        counted(cluster)
        assert validator.run({"include": [{"image": image} for image in slow]}, *NO_GPU, wait=8) == 0
    assert validator.outcomes == [("unverified", None)] * 2


@quick
def test_eviction(validator, cluster, hanging_image):
    with validator.start(cell(hanging_image), *NO_GPU) as process:
        name = wait_for(cluster.running_pods)[0]["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.request("POST", cluster.path("pods", f"{name}/eviction"), eviction)
        assert process.wait(30) == 3
    assert validator.outcomes == [("error", "pod-evicted")]
    assert not cluster.all("jobs")


@quick
def test_ctrl_c_removes_the_jobs(validator, cluster, hanging_image):
    with validator.start(cell(hanging_image), *NO_GPU) as process:
        wait_for(cluster.running_pods)
        process.send_signal(signal.SIGINT)
        assert process.wait(15) == 130
    assert validator.outcomes == [("error", "interrupted")]
    assert not cluster.all("jobs")
    wait_for(lambda: not cluster.all("pods") and not cluster.all("configmaps"))


@quick
def test_a_lost_api_server_ends_the_run_and_its_job_expires(validator, cluster, hanging_image):
    with validator.start(cell(hanging_image), *NO_GPU, wait=8) as process:
        wait_for(cluster.running_pods)
        validator.relay.cut()
        assert process.wait(60) == 3
    assert validator.outcomes == [("error", "cluster-unreachable")]
    (job,) = cluster.all("jobs")
    assert job["metadata"]["name"] in validator.said
    # Both clocks are set, and once they run out the cluster alone removes everything.
    assert job["spec"]["activeDeadlineSeconds"] > 0
    assert job["spec"]["ttlSecondsAfterFinished"] > 0
    sooner = {"spec": {"activeDeadlineSeconds": 1, "ttlSecondsAfterFinished": 0}}
    cluster.request("PATCH", cluster.path("jobs", job["metadata"]["name"]), sooner)
    wait_for(lambda: not any(map(cluster.all, ("jobs", "pods", "configmaps"))))


def test_a_short_outage_costs_nothing(validator, cluster, images):
    with validator.start(cell(images("slow:3", "ENV FAKE_TORCH=slow:3")), *NO_GPU) as process:
        wait_for(cluster.running_pods)
        validator.relay.cut()
        wait_for(lambda: not cluster.running_pods())
        time.sleep(1)
        validator.relay.mend()
        assert process.wait(60) == 0
    assert validator.outcomes == [("unverified", None)]


def test_no_api_server_at_the_start(validator, plain_image):
    validator.relay.cut()
    assert validator.run(cell(plain_image), seconds=30) == 3
    assert "cluster-unreachable" in validator.said


def test_the_role_reaches_no_other_namespace(validator, plain_image):
    assert validator.run(cell(plain_image), "--namespace", "default", seconds=30) == 3
    assert "cluster-access-denied" in validator.said


def test_an_unknown_context_never_falls_back_to_the_current_one(validator, plain_image):
    assert validator.run(cell(plain_image), "--context", "elsewhere", seconds=30) == 3
    assert "elsewhere" in validator.said
    assert "Traceback" not in validator.said
