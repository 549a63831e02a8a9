import json
import secrets
import signal
import subprocess
from contextlib import closing, contextmanager

import pytest
import yaml

from tests.cluster.cluster import started
from tests.support import fakes, standins
from tests.support.services import wait_for
from tests.support.sites import COMMAND, child_env

STORE = f"validator-cluster-{secrets.token_hex(4)}"
"""One for all tests, so that a base gets its Python once."""


@pytest.fixture(scope="session")
def cluster(registry):
    with started(registry) as found:
        yield found


@pytest.fixture(scope="session", autouse=True)
def leave_the_engine_clean(session_engine, tmp_path_factory):
    """An engine that was started for the tests goes as a whole, but the machine's own stays."""
    yield
    if not session_engine[1]:
        env = child_env({"VALIDATOR_STORE": STORE, "VALIDATOR_HOME": tmp_path_factory.mktemp("home")})
        subprocess.run([*COMMAND, "clean"], env=env, check=True, capture_output=True)


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    return fakes.stack(tmp_path_factory.mktemp("wheels"))


@pytest.fixture(scope="session")
def images(session_engine, registry, wheels):
    """Builds an image on one that has a Python and the stand-in torch, pushes it, and gives its name."""
    client, _ = session_engine
    chosen = ("torch-2.14.1-cp311-*", "nvidia_cudnn_cu13-9.24.0.43-*", "numpy-*", "nvidia_cuda_nvrtc-13.0.*")
    files = {f"wheels/{path.name}": path for pattern in chosen for path in wheels.glob(pattern)}
    with_python = standins.system_with_python(client)
    steps = f"""
        FROM {with_python}
        COPY wheels/ /wheels/
        RUN for wheel in /wheels/*; do python3 -m zipfile -e $wheel /usr/lib/python3/dist-packages; done
    """
    with_torch = standins.build(client, "validator-test/torch:latest", steps, files)

    def make(name, steps="", files=None, on=with_torch):
        image = standins.build(client, f"{registry}/{name}", f"FROM {on}\n{steps}", files)
        assert "error" not in client.images.push(image)
        return image

    return make


@pytest.fixture(scope="session")
def plain_image(images):
    return images("plain:1")


@pytest.fixture(scope="session")
def hanging_image(images):
    return images("hanging:1", "ENV FAKE_TORCH=hang")


class Validator:
    """The real command, logged in as the shipped account. It has no Docker unless a test passes one in `env`."""

    def __init__(self, cluster, relay, folder):
        self.relay, self.folder = relay, folder
        self.env = {
            "KUBECONFIG": cluster.login(folder / "kubeconfig", relay.port),
            "DOCKER_HOST": f"unix://{folder}/no-engine",
            "VALIDATOR_STORE": STORE,
        }

    @contextmanager
    def start(self, matrix, *flags, wait=120, env=None):
        (self.folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
        command = [
            *COMMAND,
            "run",
            "matrix.yaml",
            "--backend",
            "kubernetes",
            "--suite",
            "quick",
            "--out",
            "out",
            *flags,
        ]
        variables = child_env({**self.env, "VALIDATOR_CLUSTER_WAIT": wait, **(env or {})})
        with (self.folder / "said").open("w") as said:
            process = subprocess.Popen(command, cwd=self.folder, env=variables, stdout=said, stderr=said)
            try:
                yield process
            finally:
                process.send_signal(signal.SIGKILL)
                process.wait()

    def run(self, matrix, *flags, seconds=240, **options):
        with self.start(matrix, *flags, **options) as process:
            return process.wait(seconds)

    @property
    def said(self):
        return (self.folder / "said").read_text()

    @property
    def report(self):
        return json.loads((self.folder / "out" / "report.json").read_text())

    @property
    def outcomes(self):
        """Each record's verdict and root cause."""
        return [(cell["verdict"], cell["causes"][0]["id"] if cell["causes"] else None) for cell in self.report["cells"]]


@pytest.fixture
def validator(cluster, tmp_path):
    with closing(cluster.relay()) as relay:
        command = Validator(cluster, relay, tmp_path)
        yield command
    if (tmp_path / "said").exists():
        print(command.said)
    cluster.request("DELETE", cluster.path("jobs"), params={"propagationPolicy": "Background"})
    wait_for(lambda: not cluster.all("pods"))
