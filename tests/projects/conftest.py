import pytest

from tests.support import fakes, projects


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into the test's folder, which becomes the current one."""
    monkeypatch.chdir(tmp_path)
    return lambda files: projects.write(tmp_path, files)


@pytest.fixture(scope="session")
def two_bases(session_engine, registry, bases):
    """A repository with stand-ins for CUDA 13.0.1 and 13.1.1 that have Python and pip."""
    client, repository, tags = session_engine[0], f"{registry}/team/cuda", []
    for cuda in ("13.0.1", "13.1.1"):
        steps = f"COPY nvrtc /usr/local/cuda/lib64/libnvrtc.so.13\nENV CUDA_VERSION={cuda}"
        files = {"nvrtc": fakes.library("libnvrtc.so.13", cuda)}
        tags.append(f"{repository}:{cuda}-runtime-ubuntu24.04")
        client.images.push(projects.with_pip(client, f"{bases}:13.0.1-runtime-ubuntu24.04", tags[-1], steps, files))
    yield repository
    for tag in tags:
        client.images.remove(tag, force=True)
