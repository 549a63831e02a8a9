"""GPUs that are offered only through DRA. The real scheduler allocates claims, from slices that the tests publish."""

import json
from contextlib import ExitStack, contextmanager

import pytest

from tests.cluster.cluster import GPU
from tests.cluster.simulated import SELECTOR, Node, simulated
from tests.support.dra import DRIVER, gpu, slice_spec
from tests.support.services import wait_for

pytestmark = pytest.mark.cluster
T4 = gpu("Tesla T4", "7.5.0")


@contextmanager
def offering(cluster, gpus, device_classes=("gpu", "mig")):
    with ExitStack() as stack:
        for kind in device_classes:
            test = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'"
            spec = {"selectors": [{"cel": {"expression": test}}]}
            stack.enter_context(cluster.having("deviceclasses", f"{kind}.nvidia.com", spec=spec))
        for node, its_gpus in gpus.items():
            stack.enter_context(cluster.having("resourceslices", node, spec=slice_spec(node, *its_gpus)))
        yield


@contextmanager
def without_last_rule(cluster, role):
    path = cluster.path("clusterroles", role)
    rules = cluster.request("GET", path).json()["rules"]
    with cluster.patched(path, {"rules": rules[:-1]}, {"rules": rules}):
        yield


def unlabelled(name):
    return Node(name, gpus=0, labels={})


@pytest.fixture
def run(validator, registry):
    def run(*flags, cells=1, **options):
        matrix = {"include": [{"image": f"{registry}/simulated:{number}"} for number in range(cells)]}
        return validator.run(matrix, "--selector", SELECTOR, *flags, **options)

    return run


@pytest.mark.cluster_quick
def test_each_model_is_claimed_and_tested_beside_the_device_plugins_nodes(run, validator, cluster):
    gpus = {"one": [gpu()], "mixed": [gpu(), T4], "sliced": [gpu(profile="1g.10gb")]}
    with simulated(cluster, [Node("plugin"), *map(unlabelled, gpus)]), offering(cluster, gpus):
        assert run(cells=2) == 0
        wait_for(lambda: not cluster.all("resourceclaims") and not cluster.all("resourceclaimtemplates"))
    assert {host["id"]: (host["nodes"], host["gpus"][0]["name"]) for host in validator.report["hosts"]} == {
        "NVIDIA-A100-SXM4-80GB-580.65.06": (["plugin"], "NVIDIA A100-SXM4-80GB"),
        "NVIDIA-A100-SXM4-80GB-580.65.06-dra": (["mixed", "one"], "NVIDIA A100-SXM4-80GB"),
        "Tesla-T4-580.65.06": (["mixed"], "Tesla T4"),
    }
    assert validator.outcomes == [("pass", None)] * 6
    assert "or pass --resource: sliced" in validator.said


def test_a_mig_profile_is_claimed_by_the_device_plugins_name_for_it(run, validator, cluster):
    gpus = {"sliced": [gpu(profile="3g.40gb"), gpu(profile="1g.10gb"), gpu()]}
    with simulated(cluster, [unlabelled("sliced")]), offering(cluster, gpus):
        assert run("--resource", "nvidia.com/mig-1g.10gb") == 0
    assert [cell["gpu"] for cell in validator.report["cells"]] == ["NVIDIA A100-SXM4-80GB MIG 1g.10gb"]


def test_plan_predicts_for_the_slices(validator, cluster, cli):
    flags = ["--backend", "kubernetes", "--selector", SELECTOR, "--cuda", "13.0", "--torch", "2.11.0", "--offline"]
    with simulated(cluster, [unlabelled("old")]), offering(cluster, {"old": [gpu(driver="535.104.5")]}):
        planned = cli("plan", *flags, "--format", "json", env=validator.env, check=True)
    (cell,) = json.loads(planned.stdout)["cells"]
    assert (cell["host"], cell["verdict"]) == ("NVIDIA-A100-SXM4-80GB-535.104.05", "limited")


def test_a_missing_device_class_or_permission_is_named(run, validator, cluster):
    with simulated(cluster, [unlabelled("one")]), offering(cluster, {"one": [gpu()]}, device_classes=()):
        assert run(seconds=60) == 3
        assert validator.outcomes == [("error", "pod-unschedulable")]
        assert "device class gpu.nvidia.com does not exist" in validator.report["cells"][0]["causes"][0]["summary"]
        with without_last_rule(cluster, "validator-claims"):
            assert (run(), "resourceclaimtemplates" in validator.said) == (3, True)
            run("--gpus", "none")
            assert "running on one" in validator.said
        with without_last_rule(cluster, "validator-nodes"):
            assert (run(), "may not list resourceslices" in validator.said) == (3, True)


def test_a_node_whose_driver_does_not_hand_the_gpu_over_is_an_error(validator, cluster, plain_image):
    """The real kubelet finds no plugin to prepare the claim."""

    def offer(count):
        return {"status": {"capacity": {GPU: count}, "allocatable": {GPU: count}}}

    with (
        cluster.patched(cluster.path("nodes", "real/status"), offer("0"), offer("4")),
        offering(cluster, {"real": [T4]}),
    ):
        assert validator.run({"image": plain_image}, "--allow-no-gpu", wait=10) == 3
    assert validator.outcomes == [("error", "pod-start-refused")]
    assert "gpu.nvidia.com" in validator.report["cells"][0]["causes"][0]["summary"]
