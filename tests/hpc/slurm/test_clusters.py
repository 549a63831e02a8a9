"""Clusters of other shapes than the usual two nodes."""

import pytest

from tests.hpc.slurm.cluster import Node, running

pytestmark = [pytest.mark.hpc, pytest.mark.xdist_group("slurm")]

SHOW_NODE = [{"name": "where", "run": "echo node $SLURMD_NODENAME"}]


@pytest.fixture(scope="module")
def slurm_daemons():
    nodes = [Node("typed", ("t4",)), Node("plain", ("",) * 4), Node("featured", ("",), "ib,v100")]
    nodes += [Node("foreign", ("t4",), cpu="linux32"), Node("bare")]
    partitions = {"mixed": "Nodes=typed,plain,featured", "other": "Nodes=foreign", "cpu": "Nodes=bare Default=YES"}
    with running(nodes, partitions) as cluster:
        yield cluster


def test_gpus_without_a_type_are_measured_on_their_own_nodes(slurm_site):
    outcome = slurm_site.run("--partition", "mixed", checks=SHOW_NODE)
    assert [cell["host"] for cell in outcome.cells] == ["mixed-gpu", "mixed-t4", "mixed-v100"], outcome
    for index, node in enumerate(["plain", "typed", "featured"]):
        assert f"node {node}" in outcome.log(index)
    planned = slurm_site.cli("plan", "--slurm", "--partition", "mixed")
    assert planned.returncode == 2 and "mixed-gpu" in planned.stderr and "--gpu" in planned.stderr


def test_a_node_with_another_cpu_gives_no_verdict(slurm_site):
    outcome = slurm_site.run("--partition", "other")
    assert (outcome.code, outcome.verdicts) == (3, ["error node-cpu-differs"]), outcome


def test_a_partition_that_is_down(slurm_site, slurm):
    slurm.call("scontrol", "update", "PartitionName=other", "State=DOWN")
    try:
        outcome = slurm_site.run("--partition", "other")
    finally:
        slurm.call("scontrol", "update", "PartitionName=other", "State=UP")
    assert outcome.verdicts == ["error job-not-started"] and "other is not up" in outcome.stderr, outcome


def test_a_partition_without_gpus_needs_the_flag_that_allows_it(slurm_site):
    assert [cell["host"] for cell in slurm_site.run("--partition", "cpu").cells] == ["cpu-no-gpu"]
    slurm_site.flags = ["--slurm"]
    alone, among_others = slurm_site.again("--partition", "cpu"), slurm_site.again("--partition", "cpu,mixed")
    assert alone.code == 3 and "no node of cpu offers a GPU" in alone.stderr, alone
    assert among_others.code == 2 and "cpu has no GPU" in among_others.stderr, among_others
    assert [cell["host"] for cell in slurm_site.again("--gpus", "none").cells] == ["cpu-no-gpu"]


def test_a_cluster_without_gpus(local_site):
    with running([Node("bare")], {"cpu": "Nodes=bare"}) as cluster:
        local_site.env, local_site.flags = cluster.env, ["--slurm"]
        refused, allowed = local_site.run(), local_site.again("--allow-no-gpu")
    assert refused.code == 3 and "offers a GPU" in refused.stderr and "--allow-no-gpu" in refused.stderr, refused
    assert (allowed.code, allowed.verdicts) == (0, ["unverified"]), allowed
