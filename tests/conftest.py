"""Every test gets a home of its own, and reaches an engine only by asking for one."""

import os
import secrets
import shutil
import signal
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from tests.support import fakes, services, standins, stores
from tests.support.sites import Site, preloaded_command, run_command
from validator.util import redact

IN_CI = bool(os.environ.get("CI"))
# A shell starts background jobs with SIGINT ignored, and nohup does the same to SIGHUP. The commands that tests
# interrupt would inherit that, but they do not inherit a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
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
        if item.get_closest_marker("long_on_docker") and item.get_closest_marker("engine"):
            item.add_marker(pytest.mark.long)
        if item.get_closest_marker("long_after_first") and any(item.callspec.indices.values()):
            item.add_marker(pytest.mark.long)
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


@pytest.fixture(autouse=True)
def no_remembered_secrets(monkeypatch):
    """What one test has taught the redaction would otherwise change what later ones see."""
    monkeypatch.setattr(redact, "_secrets", set())
    monkeypatch.setattr(redact, "_secrets_in_addresses", set())


@pytest.fixture(scope="session")
def quick_command():
    with preloaded_command() as command:
        yield command


@pytest.fixture
def cli(tmp_path, quick_command):
    """Runs the real command, in the test's own folder."""
    return partial(run_command, quick_command, cwd=tmp_path)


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


@pytest.fixture(scope="session")
def session_index(wheel_folder):
    with fakes.Index(wheel_folder) as serving:
        yield serving


@pytest.fixture
def index(session_index, wheel_folder):
    """An index with no history and no faults, at the same address for every test."""
    with fakes.Index(wheel_folder).in_place_of(session_index) as serving:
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


@pytest.fixture(scope="session")
def stocked_folder(quick_command, wheel_folder):
    return stores.stocked_folder(quick_command, wheel_folder)


@pytest.fixture(scope="session")
def saved_locks(tmp_path_factory, quick_command, session_index, stocked_folder, wheel_folder):
    with fakes.Index(wheel_folder).in_place_of(session_index) as index:
        return stores.saved_locks(quick_command, index, stocked_folder, tmp_path_factory.mktemp("locks"))


@pytest.fixture
def stocked_store(stocked_folder, saved_locks):
    """Gives the test's home a copy of a local store that has the usual cells, and their locks."""
    home = Path(os.environ["VALIDATOR_HOME"])
    shutil.copytree(stocked_folder, home / "store", symlinks=True)
    (home / "cache/locks").mkdir(parents=True, exist_ok=True)
    for lock in saved_locks:
        shutil.copy(lock, home / "cache/locks")


@pytest.fixture(scope="session")
def shared_engine_store(session_engine, bases):
    name = f"validator-test-{secrets.token_hex(4)}"
    yield name
    stores.remove_from_engine(session_engine[0], name, keep_layers=bool(session_engine[1]))


@pytest.fixture
def docker_site(request, monkeypatch, cli, tmp_path, index, session_engine, bases):
    """The tests share one store on the engine, except those that are marked `empty_store`."""
    index.counts_downloads = is_own = bool(request.node.get_closest_marker("empty_store"))
    if not is_own:
        monkeypatch.setenv("VALIDATOR_STORE", request.getfixturevalue("shared_engine_store"))
    site = Site(cli, tmp_path, index, "docker", session_engine[1], {"base_image": bases})
    site.client = session_engine[0]
    yield site
    for container in site.containers():
        site.client.api.remove_container(container["Id"], force=True)
    if is_own:  # In an engine that was started for the tests, the next build reuses the layers.
        stores.remove_from_engine(site.client, os.environ["VALIDATOR_STORE"], keep_layers=bool(session_engine[1]))


@pytest.fixture
def local_site(request, cli, tmp_path, index):
    """Its store has the usual cells already, unless the test is marked `empty_store`."""
    index.counts_downloads = bool(request.node.get_closest_marker("empty_store"))
    if not index.counts_downloads:
        request.getfixturevalue("stocked_store")
    return Site(cli, tmp_path, index, "local")


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.engine)])
def site(request):
    """The stand-in stack on a loopback index, on each backend in turn."""
    return request.getfixturevalue(f"{request.param}_site")
