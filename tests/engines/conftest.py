"""Engines other than Docker with its classic image store. Each is real, and is started for these tests."""

import pytest

from tests.support import services
from tests.support.podman import NOBODY, private_podman
from tests.support.sites import Site


@pytest.fixture(scope="session")
def containerd_store():
    with services.private_engine(containerd_store=True) as engine:
        yield engine


@pytest.fixture(scope="session")
def podman(registry):
    with private_podman("5.8", registry) as engine:
        yield engine


@pytest.fixture(scope="session")
def rootless_podman(registry):
    with private_podman("5.8", registry, NOBODY) as engine:
        yield engine


@pytest.fixture(scope="session")
def old_podman(registry):
    """One from before 5.4, as Ubuntu 24.04 has."""
    with private_podman("4.8", registry) as engine:
        yield engine


@pytest.fixture(
    params=[
        "containerd_store",
        "podman",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("rootless_podman", "old_podman")),
    ]
)
def engine(request, monkeypatch):
    """Each in turn, unless a test names some with `only`. This process and its children both reach it."""
    found = request.getfixturevalue(request.param)
    found.kind, found.client = request.param, services.answering(found.url)
    monkeypatch.setenv("DOCKER_HOST", found.url)
    yield found
    for spec in found.cdi.iterdir():
        spec.unlink()
    found.client.close()


@pytest.fixture
def site(cli, tmp_path, index, bases, engine):
    """Its base comes from the registry, with Docker's media types as NVIDIA's images have them."""
    return Site(cli, tmp_path, index, "docker", settings={"base_image": bases})
