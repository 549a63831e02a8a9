"""The login node is this machine, which has no GPU."""

import pytest

from tests.hpc.slurm.cluster import two_nodes


@pytest.fixture(scope="session")
def slurm_daemons():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_daemons):
    """Each test finds the cluster idle."""
    yield slurm_daemons
    slurm_daemons.reset()


@pytest.fixture
def slurm_site(local_site, slurm):
    local_site.env, local_site.flags = dict(slurm.env), ["--slurm", "--allow-no-gpu"]
    return local_site
