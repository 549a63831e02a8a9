import pytest

from validator.backends.slurm import client, job, nodes
from validator.backends.slurm.client import Status
from validator.util import redact


def listing(*rows):
    """Each row has a node, a partition, GPUs, and perhaps features and a state."""
    full = [(*row, *("(null)", "idle")[len(row) - 3 :]) for row in rows]
    return [nodes._node(n, p, "up", "1-00:00:00", g, state, "64", "512000", f) for n, p, g, f, state in full]


@pytest.mark.parametrize(
    ("gres", "offered"),
    [
        ("(null)", {}),
        ("gpu", {None: 1}),
        ("gpu:4", {None: 4}),
        ("gpu:4(S:0-1)", {None: 4}),
        ("gpu:0", {}),
        ("gpu:a100:4(S:0,2),gpu:t4:2(S:1),shard:a100:16,mps:400", {"a100": 4, "t4": 2}),
        ("gpu:3090:8", {"3090": 8}),
        ("gpu:tesla:no_consume:1,lscratch:800G", {"tesla": 1}),
        ("gpu:1g.10gb:7(S:0),gpu:1g.10gb:7(S:1)", {"1g.10gb": 14}),
        ("gpumem:80G", {}),
    ],
)
def test_gpus_as_sinfo_lists_them(gres, offered):
    assert nodes.offered_gpus(gres) == offered


@pytest.mark.parametrize(
    ("text", "minutes"), [("30:00", 30), ("4:00:00", 240), ("2-12:00:00", 3600), ("infinite", None), ("n/a", None)]
)
def test_time_limits(text, minutes):
    assert nodes._minutes(text) == minutes


def test_gpus_without_a_type_are_told_apart_by_features_and_kept_from_other_nodes():
    rows = [("a", "p", "gpu:4", "ib,v100"), ("b", "p", "gpu:4", "rack7"), ("c", "p", "gpu:v100:4"), ("d", "p", "")]
    found = {each.name: (each.nodes, each.others) for each in nodes.classes(listing(*rows), every_node=False)}
    assert found == {"p-gpu": (["b"], ("a", "c")), "p-v100": (["c"], ()), "p-v100-untyped": (["a"], ("b", "c"))}


def test_only_partitions_with_the_very_same_nodes_share_a_job():
    rows = [(node, partition, "gpu:a100:4") for node in "ab" for partition in ("debug", "main*")]
    kept, stand_ins = nodes.without_repeats(nodes.classes(listing(*rows, ("a", "lab", "gpu:a100:4")), False))
    assert ([each.name for each in kept], stand_ins) == (["lab-a100", "main-a100"], {"debug-a100": "main-a100"})


@pytest.mark.parametrize(("state", "is_out"), [("drng", True), ("down*", True), ("idle~", False), ("alloc", False)])
def test_a_class_is_out_only_if_all_its_nodes_are(state, is_out):
    (found,) = nodes.classes(listing(("a", "p", "gpu:1", "", "drain"), ("b", "p", "gpu:1", "", state)), False)
    assert bool(found.outage) == is_out


@pytest.mark.parametrize(
    ("reason", "hopeless"),
    [
        ("PartitionTimeLimit", True),
        ("QOSMaxWallDurationPerJobLimit", True),
        ("QOSMaxGRESPerJob", True),
        ("QOSMaxGRESPerUser", False),
        ("AssocMaxJobsLimit", False),
        ("ReqNodeNotAvail, Reserved for maintenance", False),
        ("Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions", False),
    ],
)
def test_only_a_reason_that_waiting_cannot_end_is_hopeless(reason, hopeless):
    assert job.is_hopeless(Status("1", "PENDING", "N/A", reason)) == hopeless


@pytest.mark.parametrize(
    ("state", "said", "cause"),
    [
        ("PREEMPTED", "", "job-cancelled"),
        ("OUT_OF_MEMORY", "", "host-out-of-memory"),
        (None, "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 10:00:00 DUE TO TIME LIMIT ***", "job-timed-out"),
        (None, "srun: error: Unable to allocate resources: Unable to contact slurm controller", "cluster-unreachable"),
        (None, "srun: error: Unable to allocate resources: Invalid account or account/partition", "job-refused"),
    ],
)
def test_endings_that_need_accounting_or_a_cluster_that_forgets(state, said, cause):
    assert job.ended(state and Status("7", state, "N/A", "None"), said, had_started=False).cause == cause


def test_a_job_gets_no_variable_that_holds_a_login(monkeypatch):
    given = {"https_proxy": "me:hunter22@proxy:80", "http_proxy": "http://proxy:80", "NVIDIA_API_KEY": "k", "MINE": "x"}
    given |= {"TORCH_LOGIN": "open-sesame", "LD_LIBRARY_PATH": "/opt/open-sesame/lib"}
    monkeypatch.setattr(redact, "_secrets", {"open-sesame"})
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    assert client.environment().keys() & given.keys() == {"http_proxy", "LD_LIBRARY_PATH"}
