"""A real GPU, engine and torch, shared by all of these tests.

`make test-gpu` runs the files side by side. A test that is marked `alone` compares times, and waits for a free GPU.

VALIDATOR_TEST_BASE names a repository in place of nvidia/cuda, and VALIDATOR_TEST_WHEELHOUSE a folder in place of PyPI.
"""

import fcntl
import os
import subprocess
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.support import fakes
from tests.support.sites import COMMAND, Outcome, child_env
from validator.util.caching import fingerprint

BASE = os.environ.get("VALIDATOR_TEST_BASE", "nvidia/cuda")
WHEELHOUSE = os.environ.get("VALIDATOR_TEST_WHEELHOUSE")
SETTINGS = {"base_image": BASE, **({"wheelhouse": WHEELHOUSE} if WHEELHOUSE else {})}
UNCHANGED_RUNS = int(os.environ.get("VALIDATOR_TEST_UNCHANGED_RUNS", 2))
SABOTAGE = {"sabotage.py": Path(__file__).with_name("sabotage.py").read_bytes(), "sabotage.pth": b"import sabotage\n"}


@contextmanager
def locked(path, kind):
    with path.open("a") as file:
        fcntl.flock(file, kind)
        yield file


class GpuHost:
    def __init__(self, folder, shared, client, env):
        """All the test processes have the same `shared` folder, and with it the same store."""
        self.folder, self.shared, self.client = folder, shared, client
        self.env = {
            **env,
            "VALIDATOR_HOME": shared / "home",
            "VALIDATOR_STORE": f"validator-test-{fingerprint(shared)}",
        }
        self.saboteur = str(fakes.wheel(folder, "sabotage", "1", SABOTAGE))
        self.command = COMMAND
        self._is_alone = False

    def beside_others(self):
        return nullcontext() if self._is_alone else locked(self.shared / "gpu.lock", fcntl.LOCK_SH)

    @contextmanager
    def alone(self):
        with locked(self.shared / "gpu.lock", fcntl.LOCK_EX):
            self._is_alone = True
            try:
                yield
            finally:
                self._is_alone = False

    def cli(self, *args):
        command = [*self.command, *map(str, args)]
        with self.beside_others() if args[0] in ("run", "check", "doctor") else nullcontext():
            started = time.monotonic()
            process = subprocess.run(command, cwd=self.folder, env=child_env(self.env), capture_output=True, text=True)
        print(time.strftime("%X"), "$ validator", *args, f"({time.monotonic() - started:.0f} s)")
        print(process.stderr[-1500:] * (process.returncode > 1) + process.stdout)
        return process

    def run(self, name, *flags, **keys):
        matrix = {"cuda": "13.0", "cudnn": "9.19", "torch": "2.11.0", "suite": "quick", **SETTINGS, **keys}
        (self.folder / f"{name}.yaml").write_text(yaml.safe_dump({k: v for k, v in matrix.items() if v is not None}))
        return Outcome(self.cli("run", f"{name}.yaml", "--out", name, *flags), self.folder / name)

    def run_images(self, name, images, *flags, **keys):
        return self.run(name, *flags, cuda=None, cudnn=None, torch=None, image=list(images), **keys)


@pytest.fixture(scope="session")
def host(tmp_path_factory, session_engine):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    gpu_host = GpuHost(tmp_path_factory.mktemp("gpu"), shared, *session_engine)
    with locked(shared / "users.lock", fcntl.LOCK_SH):
        yield gpu_host
    with (
        suppress(BlockingIOError),
        locked(shared / "users.lock", fcntl.LOCK_EX | fcntl.LOCK_NB),
    ):  # The last one cleans.
        for image in gpu_host.client.images.list(f"{gpu_host.env['VALIDATOR_STORE']}/*"):
            for tag in image.tags:
                gpu_host.client.images.remove(tag)
        gpu_host.cli("clean")


@pytest.fixture(scope="session")
def stocked(host):
    """One process fills the engine's store. Otherwise each would upload the same wheels."""
    with locked(host.shared / "stock.lock", fcntl.LOCK_EX) as file:
        if not os.fstat(file.fileno()).st_size:
            assert host.run("stock").code == 0
            file.write("stocked")


@pytest.fixture(autouse=True)
def turn_on_the_gpu(request, host):
    with host.alone() if request.node.get_closest_marker("alone") else host.beside_others():
        yield


@pytest.fixture(scope="session")
def wheel_source():
    """The flags with which uv, in an image that is being built, finds the wheels."""
    if not WHEELHOUSE:
        yield ""
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=WHEELHOUSE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"--no-index --find-links http://127.0.0.1:{server.server_port}/"
        server.shutdown()
