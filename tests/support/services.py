"""A real Docker engine and a real registry, started for the tests where none answers."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import requests

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"
SEARCH_PATH = os.pathsep.join([str(TOOLS), os.environ["PATH"], "/usr/sbin"])


class Unavailable(Exception):
    pass


def wait_for(ready, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := ready()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)
    return value


def answering(url=None):
    with suppress(docker.errors.DockerException, requests.RequestException):
        client = docker.DockerClient(url, timeout=600) if url else docker.from_env(timeout=600)
        return client if client.ping() else None
    return None


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class PrivateEngine:
    """Has folders of its own, and leaves the host's network and firewall alone."""

    def __init__(self, folder, containerd_store=False):
        self._containerd_store = containerd_store
        self.folder, self.url, self.cdi = folder, f"unix://{folder}/sock", folder / "cdi"
        self.cdi.mkdir(exist_ok=True)

    def start(self):
        settings = {
            "hosts": [self.url],
            "data-root": f"{self.folder}/data",
            "exec-root": f"{self.folder}/exec",
            "pidfile": f"{self.folder}/pid",
            "cdi-spec-dirs": [str(self.cdi)],
            "features": {"containerd-snapshotter": self._containerd_store},
            "bridge": "none",
            **dict.fromkeys(["iptables", "ip6tables", "ip-forward", "ip-masq"], False),
        }
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        with (self.folder / "log").open("a") as log:
            command = ["dockerd", "--config-file", f"{self.folder}/daemon.json"]
            self.process = subprocess.Popen(command, env={**os.environ, "PATH": SEARCH_PATH}, stdout=log, stderr=log)
        wait_for(lambda: answering(self.url) or self.process.poll() is not None)
        if self.process.poll() is not None:
            raise Unavailable(f"dockerd did not start: {(self.folder / 'log').read_text()[-300:]}")

    def stop(self):
        self.process.terminate()
        self.process.wait(120)


@contextmanager
def private_engine(containerd_store=False):
    if not shutil.which("dockerd", path=SEARCH_PATH) or os.geteuid() != 0:
        raise Unavailable("no Docker engine answers, and starting one needs dockerd and root")
    folder = Path(tempfile.mkdtemp(prefix="vd", dir="/tmp"))  # A socket's path must be short.
    engine = PrivateEngine(folder, containerd_store)
    try:
        engine.start()
        try:
            yield engine
        finally:
            engine.stop()
    finally:
        subprocess.run(["umount", f"{engine.folder}/exec/netns/default"], capture_output=True)
        shutil.rmtree(engine.folder, ignore_errors=True)


@contextmanager
def registry():
    """Gives its host and port."""
    program = shutil.which("docker-registry", path=SEARCH_PATH)
    if not program:
        raise Unavailable("docker-registry is not installed")
    address = f"127.0.0.1:{free_port()}"

    def listening():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/v2/", timeout=5).ok

    with tempfile.TemporaryDirectory() as folder:
        settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": folder}}, "http": {"addr": address}}
        Path(folder, "config.yml").write_text(json.dumps(settings))
        quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        with subprocess.Popen([program, "serve", f"{folder}/config.yml"], **quiet) as process:
            try:
                wait_for(listening)
                yield address
            finally:
                process.kill()
