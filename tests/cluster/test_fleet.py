"""Several classes of simulated nodes, under the real API server, scheduler and Job controller."""

import itertools
import json
from collections import Counter

import pytest

from tests.cluster.cluster import gpu_labels
from tests.cluster.simulated import SELECTOR, Node, simulated
from validator.backends.kubernetes.fleet import node_targets
from validator.matrix.model import Cluster, Target
from validator.util.tasks import Silence

pytestmark = pytest.mark.cluster
quick = pytest.mark.cluster_quick

FOUR_CLASSES = [
    Node("a100-1"),
    Node("a100-2"),
    Node("a100-old", driver="535.104.05"),
    Node("h100", "NVIDIA H100 80GB HBM3", capability="9.0"),
    Node("t4", "Tesla T4", capability="7.5", gpus=2),
]
A100 = gpu_labels("NVIDIA-A100-SXM4-80GB", "580.65.06", "8.0")


@pytest.fixture
def run(validator, registry):
    def run(cells, *flags):
        matrix = {"include": [{"image": f"{registry}/simulated:{number}"} for number in range(cells)]}
        return validator.run(matrix, "--selector", SELECTOR, *flags, seconds=60 + 5 * cells)

    return run


def most_in_flight(audit):
    """From the moment that a create arrives until the delete has been answered."""
    jobs = [e for e in audit if e["stage"] == "ResponseComplete" and e["objectRef"]["resource"] == "jobs"]
    changes = [
        (e["requestReceivedTimestamp"], 1) for e in jobs if e["verb"] == "create" and "dryRun" not in e["requestURI"]
    ]
    changes += [(e["stageTimestamp"], -1) for e in jobs if e["verb"] == "delete"]
    return max(itertools.accumulate(change for _, change in sorted(changes)))


@pytest.mark.parametrize("cells", [pytest.param(5, marks=quick), 50])
def test_jobs_stay_within_the_limit_and_requests_grow_with_them(run, validator, cluster, cells):
    before, limit = len(cluster.audit()), 8
    with simulated(cluster, FOUR_CLASSES) as kubelets:
        assert run(cells, "--jobs", str(limit)) == 0

    records = validator.report["cells"]
    assert {record["verdict"] for record in records} == {"pass"}
    assert Counter((record["host"], record["gpu"]) for record in records) == {
        ("NVIDIA-A100-SXM4-80GB-535.104.05", "NVIDIA A100-SXM4-80GB"): cells,
        ("NVIDIA-A100-SXM4-80GB-580.65.06", "NVIDIA A100-SXM4-80GB"): cells,
        ("NVIDIA-H100-80GB-HBM3-580.65.06", "NVIDIA H100 80GB HBM3"): cells,
        ("Tesla-T4-580.65.06", "Tesla T4"): cells,
    }
    jobs = 4 * (cells + 1)  # Each class is surveyed first.
    assert len(kubelets.placed) == jobs
    audit = cluster.audit()[before:]
    asked = Counter((e["verb"], e["objectRef"]["resource"]) for e in audit if e["stage"] == "RequestReceived")
    print(f"{jobs} Jobs, at most {most_in_flight(audit)} in flight, {asked.total()} requests: {dict(asked)}")
    assert 1 < most_in_flight(audit) <= limit
    assert asked.total() <= 4.25 * jobs + 10
    assert not cluster.all("jobs")
    # The role grants nothing that goes unused. Events are read only when a pod is late.
    (role,) = cluster.all("roles")
    granted = {
        (verb, kind.removesuffix("/log")) for r in role["rules"] for verb in r["verbs"] for kind in r["resources"]
    }
    assert granted | {("list", "nodes")} == {*asked, ("list", "events")}


@quick
def test_what_is_wrong_with_one_class_stays_there(run, validator, cluster):
    hook = "error running prestart hook #0: nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0"
    nodes = [
        Node("a-good"),
        Node("b-other-gpu", "NVIDIA A100-SXM4-40GB", labels=A100),
        Node("c-other-driver", driver="570.26", labels=A100),
        Node("d-hook", driver="535.104.05", ending={"exitCode": 128, "reason": "StartError", "message": hook}),
        Node("e-memory", ending={"exitCode": 137, "reason": "OOMKilled"}),
        Node("f-unusable", survey={"gpus": [], "error": "Failed to initialize NVML: Driver/library version mismatch"}),
        Node("g-unlabelled", labels={}),
    ]
    with simulated(cluster, nodes):
        assert run(1, "--every-node", "--allow-no-gpu", "--jobs", "8") == 1

    assert dict(zip((record["host"] for record in validator.report["cells"]), validator.outcomes, strict=True)) == {
        "a-good": ("pass", None),
        "b-other-gpu": ("error", "node-labels-wrong"),
        "c-other-driver": ("error", "node-labels-wrong"),
        "d-hook": ("fail", "image-requires-newer-driver"),
        "e-memory": ("error", "host-out-of-memory"),
        "f-unusable": ("error", "nvml-version-mismatch"),
        "g-unlabelled": ("pass", None),
    }


def test_a_mislabelled_node_never_passes_for_its_class(run, validator, cluster):
    with simulated(cluster, [Node("true", gpus=1), Node("stale", driver="570.26", labels=A100, gpus=1)]) as kubelets:
        assert run(8) == 3

    assert "stale" in {pod["spec"]["nodeName"] for pod in kubelets.placed.values()}
    for record, outcome in zip(validator.report["cells"], validator.outcomes, strict=True):
        assert outcome == ("error", "node-labels-wrong") or "ran on true" in record["notes"]


def test_an_unlabelled_node_is_a_class_of_its_own(run, validator, cluster):
    with simulated(cluster, [Node("labelled"), Node("forgotten", labels={})]):
        assert run(1) == 0
    assert sorted(host["nodes"] for host in validator.report["hosts"]) == [["forgotten"], ["labelled"]]


def test_classes_are_targets_for_plan(validator, cluster, cli, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(validator.env["KUBECONFIG"]))
    with simulated(cluster, FOUR_CLASSES):
        targets = node_targets(Cluster(selector=SELECTOR), Silence())
        flags = ["--backend", "kubernetes", "--selector", SELECTOR, "--cuda", "13.0", "--torch", "2.11.0"]
        planned = cli("plan", *flags, "--offline", "--suite", "quick", "--format", "json", check=True)
    assert {cell["host"]: cell["verdict"] for cell in json.loads(planned.stdout)["cells"]} == {
        "NVIDIA-A100-SXM4-80GB-535.104.05": "limited",
        "NVIDIA-A100-SXM4-80GB-580.65.06": "pass",
        "NVIDIA-H100-80GB-HBM3-580.65.06": "pass",
        "Tesla-T4-580.65.06": "limited",
    }
    assert len(targets) == 4
    assert targets[-1] == Target("Tesla-T4-580.65.06", "580.65.06", "7.5", "x86_64")
