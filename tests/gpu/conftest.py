"""A real GPU, engine and torch, shared by all of these tests.

`make test-gpu` runs the files side by side, and then one by one the tests that are marked `alone`, which compare times.

VALIDATOR_TEST_BASE names a repository in place of nvidia/cuda, and VALIDATOR_TEST_WHEELHOUSE a folder in place of PyPI.
"""

import os
import secrets
import subprocess
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.support import fakes
from tests.support.sites import COMMAND, Outcome, child_env

BASE = os.environ.get("VALIDATOR_TEST_BASE", "nvidia/cuda")
WHEELHOUSE = os.environ.get("VALIDATOR_TEST_WHEELHOUSE")
SETTINGS = {"base_image": BASE, **({"wheelhouse": WHEELHOUSE} if WHEELHOUSE else {})}
UNCHANGED_RUNS = int(os.environ.get("VALIDATOR_TEST_UNCHANGED_RUNS", 2))
SABOTAGE = {"sabotage.py": Path(__file__).with_name("sabotage.py").read_bytes(), "sabotage.pth": b"import sabotage\n"}


class GpuHost:
    def __init__(self, folder, client, env):
        self.folder, self.client = folder, client
        self.env = {
            **env,
            "VALIDATOR_HOME": folder / "home",
            "VALIDATOR_STORE": f"validator-test-{secrets.token_hex(4)}",
        }
        self.saboteur = str(fakes.wheel(folder, "sabotage", "1", SABOTAGE))

    def cli(self, *args):
        command = [*COMMAND, *map(str, args)]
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
    gpu_host = GpuHost(tmp_path_factory.mktemp("gpu"), *session_engine)
    yield gpu_host
    for image in gpu_host.client.images.list(f"{gpu_host.env['VALIDATOR_STORE']}/*"):
        for tag in image.tags:
            gpu_host.client.images.remove(tag)
    gpu_host.cli("clean")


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
