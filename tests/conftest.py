"""Every test gets a home of its own, and reaches an engine only by asking for one."""

import os
import secrets
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.support import fakes, services, standins
from tests.support.sites import Site, child_env, preloaded_command

IN_CI = bool(os.environ.get("CI"))
# A shell starts background jobs with SIGINT ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
_SWITCHES = {
    "wheels": ("VALIDATOR_TEST_WHEELS", "downloads real wheels; run `make test WHEELS=1`"),
    "gpu": ("VALIDATOR_TEST_GPU", "needs a GPU; run `make test-gpu`"),
    "cluster": ("VALIDATOR_TEST_CLUSTER", "starts Kubernetes; run `make test-cluster`"),
    "hpc": ("VALIDATOR_TEST_HPC", "runs Apptainer or Slurm; run `make test-hpc`"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cluster") or item.path.name == "test_real_wheels.py":
            # Under xdist: one cluster, and one real torch on the disk at a time.
            item.add_marker(pytest.mark.xdist_group("cluster" if item.get_closest_marker("cluster") else "wheels"))
        for marker, (variable, reason) in _SWITCHES.items():
            if item.get_closest_marker(marker) and not os.environ.get(variable):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """What this machine lacks is a skip with its reason, except in CI, where everything must take part."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(services.Unavailable) and not IN_CI:
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(call.excinfo.value))
    return report


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("VALIDATOR_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("VALIDATOR_STORE", f"validator-test-{secrets.token_hex(4)}")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture(scope="session")
def quick_command():
    with preloaded_command() as command:
        yield command


@pytest.fixture
def cli(tmp_path, quick_command):
    """Runs the real command, in the test's own folder."""

    def run(*args, env=None, **options):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 1800, **options}
        return subprocess.run([*quick_command, *map(str, args)], env=child_env(env), **options)

    return run


@pytest.fixture(scope="session")
def session_engine():
    """A client, and the variables that lead the command to the same engine."""
    with ExitStack() as stack:
        if client := services.answering():
            yield client, {}
        else:
            url = stack.enter_context(services.private_engine()).url
            yield services.answering(url), {"DOCKER_HOST": url}


@pytest.fixture(scope="session")
def registry():
    with services.registry() as address:
        yield address


@pytest.fixture(scope="session")
def wheel_folder(tmp_path_factory):
    return fakes.stack(tmp_path_factory.mktemp("wheels"))


@pytest.fixture
def index(wheel_folder):
    with fakes.Index(wheel_folder) as serving:
        yield serving


@pytest.fixture(scope="session")
def bases(session_engine, registry):
    """A repository on the loopback registry with stand-ins for CUDA 13.0.1, as runtime and as devel."""
    client, repository = session_engine[0], f"{registry}/nvidia/cuda"
    tags = [f"{repository}:13.0.1-{flavor}-ubuntu24.04" for flavor in ("runtime", "devel")]
    standins.cuda_base(client, tags[0], "13.0.1", python=True, real_nvrtc=False)
    client.api.tag(tags[0], tags[1])
    for tag in tags:
        client.images.push(tag)
    yield repository
    for tag in tags:
        client.images.remove(tag, force=True)


@pytest.fixture
def docker_site(cli, tmp_path, index, session_engine, bases):
    site = Site(cli, tmp_path, index, "docker", session_engine[1], {"base_image": bases})
    site.client = session_engine[0]
    yield site
    client, store = site.client, os.environ["VALIDATOR_STORE"]
    for container in site.containers():
        client.api.remove_container(container["Id"], force=True)
    for image in client.images.list(f"validator/{store}"):
        for tag in image.tags:
            client.images.remove(tag, noprune=bool(session_engine[1]))  # In our own engine, the next build reuses them.
    for volume in client.volumes.list(filters={"name": store}):
        volume.remove()


@pytest.fixture
def local_site(cli, tmp_path, index):
    return Site(cli, tmp_path, index, "local")


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.engine)])
def site(request):
    """The stand-in stack on a loopback index, on each backend in turn."""
    return request.getfixturevalue(f"{request.param}_site")
