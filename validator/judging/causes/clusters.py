"""What keeps a cell from running on Kubernetes or Slurm. None of it says anything about the combination."""

from validator.judging.causes.model import Cause

CAUSES = (
    Cause(
        "cluster-unreachable",
        "infrastructure",
        summary="the Kubernetes API server does not answer",
        fix="check the context and the network with `kubectl get nodes`, then run again",
    ),
    Cause(
        "cluster-access-denied",
        "infrastructure",
        summary="this login may not do all that a run needs on the cluster",
        fix="log in again, or have the roles in deploy/rbac.yaml bound to this account; secrets need one more",
    ),
    Cause(
        "job-refused",
        "infrastructure",
        summary="the cluster refused the Job or its pod",
        fix="check that the namespace and the runtime class exist, and what the namespace's admission policies ask",
    ),
    Cause(
        "quota-exceeded",
        "infrastructure",
        summary="the namespace's quota has no room for the pod",
        fix="see `kubectl describe quota`; raise it, change --namespace, or add a LimitRange if it asks for limits",
    ),
    Cause(
        "pod-unschedulable",
        "infrastructure",
        summary="no node of the class took the pod",
        fix="add a --toleration for a taint, uncordon the node, or raise VALIDATOR_CLUSTER_WAIT for busy GPUs",
    ),
    Cause(
        "image-pull-failed",
        "infrastructure",
        summary="the node could not pull the image",
        fix="check that the nodes reach the registry under this name, and trust its certificate",
    ),
    Cause(
        "pod-start-refused",
        "host",
        summary="the node took the pod but did not start its container",
        fix="check the node's container runtime and device plugin, and that --runtime-class is one that it has",
    ),
    Cause(
        "pod-evicted",
        "infrastructure",
        summary="the pod was evicted, preempted or deleted before the probe had finished",
        fix="run the cell again with --only; if it recurs, look for memory or disk pressure in `kubectl describe node`",
    ),
    Cause(
        "node-labels-wrong",
        "host",
        summary="the node's GPU or driver is not the one that its labels name",
        fix="restart GPU Feature Discovery on the node, or leave the node out with --selector",
    ),
    Cause(
        "probe-too-large",
        "infrastructure",
        summary="the probe and the files of your checks do not fit into a ConfigMap",
        fix="keep the checks' files small, and move data into a wheel under `packages`",
    ),
    Cause(
        "slurm-missing",
        "host",
        summary="Slurm's commands are not on PATH",
        fix="run this on the cluster's login node, and load the site's module for Slurm if it has one",
    ),
    Cause(
        "job-not-started",
        "infrastructure",
        summary="the Slurm job never started",
        fix="see `sinfo` and `squeue` for the state of the partition, then run with --resume",
    ),
    Cause(
        "job-timed-out",
        "infrastructure",
        summary="the Slurm job reached its time limit",
        fix="run the remaining cells with --resume",
    ),
    Cause(
        "job-cancelled",
        "infrastructure",
        summary="the Slurm job was cancelled, preempted or suspended",
        fix="run the remaining cells with --resume",
    ),
    Cause(
        "job-failed",
        "infrastructure",
        summary="the Slurm job or its node failed",
        fix="run with --resume; if it recurs, leave the node out with --srun-option=--exclude=NODE",
    ),
    Cause(
        "not-visible-on-node",
        "host",
        summary="the compute node does not see the store, or a program that the cell needs",
        fix="set VALIDATOR_HOME to a folder on a file system that the compute nodes share with this machine",
    ),
    Cause(
        "node-cpu-differs",
        "host",
        summary="the compute node has another CPU architecture than the login node",
        fix="start validator on a machine with that node's CPU, and leave the partition out here with --partition",
    ),
)
