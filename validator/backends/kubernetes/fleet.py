"""Finds a cluster's classes of nodes, and makes a backend, or a host to predict for, of each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from validator.backends.interface import Backend, BackendOptions
from validator.backends.kubernetes import manifests, nodes
from validator.backends.kubernetes.api import Api, Object, Refused
from validator.backends.kubernetes.backend import KubernetesBackend, Shared
from validator.backends.kubernetes.images import Builder
from validator.backends.kubernetes.jobs import Jobs
from validator.backends.kubernetes.manifests import Request
from validator.backends.kubernetes.nodes import Census, NodeClass
from validator.backends.launch import Launch
from validator.backends.machine import NoGpu, as_host_error
from validator.matrix.model import Cluster, Target
from validator.sources.registries import Registries
from validator.sources.site_settings import Sources
from validator.util.errors import CellProblem, HostError, UsageError
from validator.util.tasks import Progress
from validator.util.wording import brief, counted

_REPOSITORY = re.compile(r"[\w.\[\]:-]+(/[a-z0-9]+([._-]+[a-z0-9]+)*)+")


def backends(
    cluster: Cluster, sources: Sources, options: BackendOptions, limit: int, progress: Progress
) -> list[Backend]:
    """Returns a backend for each class of the cluster's nodes.

    The backends share one connection, one image builder and one `limit` on the Jobs in flight.
    """
    _check(cluster, options)
    with ExitStack() as stack, _fatal():
        api = stack.enter_context(closing(Api(cluster)))
        builder = stack.enter_context(closing(Builder(cluster.registry, sources, options)))
        classes, jobs = _classes(api, cluster, options, progress), Jobs(api, cluster, limit)
        sample = max(classes, key=lambda found: bool(found.claim))  # One with a claim needs the most permissions.
        gpus = 0 if options.gpus == "none" else min(1, sample.gpus)
        jobs.open(Request("", sample, "validator", Launch(["true"]), gpus))
        stack.callback(_remove_jobs, jobs, progress)
        shared = Shared(jobs, builder, Registries(sources), options, progress, stack.pop_all())
    progress.say(f"Jobs go to the namespace {api.namespace} at {api.server}, at most {limit} at once.")
    for found in classes:
        progress.say(f"  {found.name}: {brief(found.nodes)}" + (", through DRA" if found.claim else ""))
    return [KubernetesBackend(found, shared) for found in classes]


def node_targets(cluster: Cluster, progress: Progress) -> list[Target]:
    """Returns the cluster's classes, as hosts to predict for. It only lists the nodes."""
    with closing(Api(cluster)) as api, _fatal():
        classes = _census(api, _nodes(api, cluster), cluster, progress).classes
    found = [Target(c.name, c.driver, c.capability, c.arch) for c in classes if c.driver and c.capability]
    if not found:
        raise HostError(f"no node offers {cluster.resource} with GPU Feature Discovery's labels, or GPUs through DRA")
    if unlabelled := [c.name for c in classes if not (c.driver and c.capability)]:
        progress.say(f"Only a run can tell about the nodes that have no labels for their GPU: {brief(unlabelled)}.")
    return found


def _check(cluster: Cluster, options: BackendOptions) -> None:
    if options.gpus not in (None, "all", "none"):
        raise UsageError("Kubernetes picks the GPU, so --gpus can only be all or none; choose nodes with --selector")
    if cluster.registry and not _REPOSITORY.fullmatch(cluster.registry):
        raise UsageError(f"registry {cluster.registry!r}: name a repository with no tag, as in HOST/team/validator")
    if cluster.namespace and not re.fullmatch(r"[a-z0-9-]{1,63}", cluster.namespace):
        raise UsageError(f"namespace {cluster.namespace!r}: use lower-case letters, digits and dashes")
    for text in cluster.tolerations:
        manifests.toleration(text)


@contextmanager
def _fatal() -> Iterator[None]:
    """Turns a CellProblem into an error that ends the whole run."""
    try:
        yield
    except CellProblem as problem:
        if isinstance(problem, Refused) and problem.status in (400, 422):
            raise UsageError(f"{problem.summary}; check the `kubernetes:` settings and flags") from None
        raise as_host_error(problem) from None


def _nodes(api: Api, cluster: Cluster) -> list[Object]:
    found, _ = api.items("/api/v1/nodes", None, labelSelector=cluster.selector)
    if not found:
        raise HostError(
            f"no node matches the selector {cluster.selector}" if cluster.selector else "there are no nodes"
        )
    return found


def _offers(api: Api, resource: str, progress: Progress) -> nodes.Offers:
    """Returns the GPUs that the nodes offer through DRA.

    It is empty on a cluster without DRA, and for a login that may not look, which can still test the other nodes.
    """
    for version in nodes.API_VERSIONS:
        try:
            slices, _ = api.items(f"/apis/{version}/resourceslices", None, fieldSelector=f"spec.driver={nodes.DRIVER}")
            return nodes.offers(slices, version, resource)
        except Refused as refused:
            if refused.status == 403:
                why = "this login may not list resourceslices; deploy/rbac.yaml allows that"
                progress.say(f"Any nodes that offer GPUs only through DRA are left out, because {why}.")
                break
            if refused.status != 404:
                raise
    return {}


def _census(api: Api, selected: Sequence[Object], cluster: Cluster, progress: Progress) -> Census:
    offers = {} if nodes.all_offer(selected, cluster.resource) else _offers(api, cluster.resource, progress)
    found = nodes.census(selected, cluster.resource, cluster.every_node, offers)
    if found.not_offering:
        why = f"they offer no {cluster.resource}; check the device plugin or the DRA driver, or pass --resource"
        progress.say(f"Left out, because {why}: {', '.join(found.not_offering)}.")
    return found


def _classes(api: Api, cluster: Cluster, options: BackendOptions, progress: Progress) -> list[NodeClass]:
    selected = _nodes(api, cluster)
    found = _census(api, selected, cluster, progress)
    if found.classes:
        return found.classes
    if options.gpus != "none":
        if found.not_offering:
            fix = "check the device plugin or the DRA driver, or pass --resource"
            raise HostError(f"no GPU node offers {cluster.resource}; {fix}")
        if not options.allow_no_gpu:
            raise NoGpu(f"no node offers {cluster.resource}, through a device plugin or through DRA")
    if classes := nodes.without_gpus(selected):
        return classes
    raise HostError("no node runs Linux")


def _remove_jobs(jobs: Jobs, progress: Progress) -> None:
    if left := jobs.close():
        progress.say(f"{counted(len(left), 'Job')} could not be removed, and will expire: {brief(left)}.")
