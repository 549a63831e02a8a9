"""Runs cells as Kubernetes Jobs, with one backend for each class of GPU nodes."""

from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING

from validator.backends.interface import Backend, BackendOptions
from validator.matrix.model import Cluster, Target
from validator.sources.site_settings import Sources
from validator.util.errors import HostError
from validator.util.tasks import Progress, Silence

if TYPE_CHECKING:
    from validator.backends.kubernetes.api import Api


def connect(
    cluster: Cluster, sources: Sources, options: BackendOptions, jobs: int, progress: Progress
) -> list[Backend]:
    """Returns a backend for each class of the cluster's nodes.

    The backends share one connection, one image builder and one limit of `jobs` Jobs in flight.
    """
    api = _api(cluster)
    from validator.backends.kubernetes import fleet

    try:
        return [*fleet.backends(api, cluster, sources, options, jobs, progress)]
    except BaseException:
        api.close()
        raise


def node_targets(cluster: Cluster, progress: Progress | None = None) -> list[Target]:
    """Returns the cluster's classes, as hosts to predict for. It only lists the nodes."""
    with closing(_api(cluster)) as api:
        from validator.backends.kubernetes import fleet

        return fleet.targets(api, cluster, progress or Silence())


def _api(cluster: Cluster) -> "Api":
    if not find_spec("kubernetes"):
        raise HostError(
            "the Kubernetes client is not installed; install validator with its `kubernetes` extra, "
            "as in `pip install '.[kubernetes]'`"
        )
    from validator.backends.kubernetes.api import Api, TimeLimits

    return Api(cluster, TimeLimits.from_environment())
