"""A real API server, scheduler, controller manager and kubelet, in namespaces of their own."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import requests

from tests.cluster import settings
from tests.cluster.network import Relay, socket_in
from tests.support.services import SEARCH_PATH, wait_for

ROLES = Path(__file__).parents[2] / "deploy" / "rbac.yaml"
NAMESPACE = "validator"
GPU = "nvidia.com/gpu"
_GROUPS = {
    "jobs": "/apis/batch/v1",
    "roles": "/apis/rbac.authorization.k8s.io/v1",
    "clusterroles": "/apis/rbac.authorization.k8s.io/v1",
    "runtimeclasses": "/apis/node.k8s.io/v1",
    **dict.fromkeys(
        ["deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates"], "/apis/resource.k8s.io/v1"
    ),
}
_OF_NO_NAMESPACE = ("nodes", "runtimeclasses", "clusterroles", "deviceclasses", "resourceslices")


def gpu_labels(product, driver, capability):
    """As GPU Feature Discovery writes them."""
    major, minor = capability.split(".")
    facts = {"gpu.product": product, "cuda.driver-version.full": driver}
    facts |= {"gpu.compute.major": major, "gpu.compute.minor": minor}
    return {f"nvidia.com/{key}": value for key, value in facts.items()}


class Cluster:
    """Tests act on it as its administrator. validator gets only the account of deploy/rbac.yaml."""

    def __init__(self, folder, process, token):
        self.folder, self._process, self._token = folder, process, token
        self.admin_relay = self.relay()

    def socket(self):
        return socket_in(f"/proc/{self._process.pid}/ns/net")

    def relay(self):
        return Relay(socket.socket(), self.socket, settings.API_PORT)

    def request(self, method, path, body=None, **options):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        url = f"https://127.0.0.1:{self.admin_relay.port}{path}"
        verify = str(self.folder / "cert.pem")
        response = requests.request(method, url, json=body, headers=headers, verify=verify, timeout=60, **options)
        if not response.ok:
            raise requests.HTTPError(response.text)
        return response

    def path(self, kind, name=""):
        scope = "" if kind in _OF_NO_NAMESPACE else f"/namespaces/{NAMESPACE}"
        return f"{_GROUPS.get(kind, '/api/v1')}{scope}/{kind}/{name}".rstrip("/")

    def all(self, kind):
        return self.request("GET", self.path(kind)).json()["items"]

    def running_pods(self):
        return [pod for pod in self.all("pods") if pod["status"]["phase"] == "Running"]

    @contextmanager
    def having(self, kind, name, **fields):
        self.request("POST", self.path(kind), {"metadata": {"name": name}, **fields})
        try:
            yield
        finally:
            self.request("DELETE", self.path(kind, name))

    @contextmanager
    def patched(self, path, change, undo):
        self.request("PATCH", path, change)
        try:
            yield
        finally:
            self.request("PATCH", path, undo)

    def audit(self):
        """What the API server has logged of validator's requests."""
        whole = (self.folder / "audit.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole]

    def login(self, path, port):
        """Writes a kubeconfig for the shipped account."""
        granted = self.request("POST", self.path("serviceaccounts", "validator/token"), {"spec": {}}).json()
        path.write_text(settings.kubeconfig(self.folder, port, granted["status"]["token"], NAMESPACE))
        return path

    def _ready(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"the cluster ended: {(self.folder / 'boot.log').read_text()}")
        with suppress(requests.RequestException):
            conditions = self.request("GET", self.path("nodes", "real")).json()["status"].get("conditions", [])
            return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)

    def set_up(self):
        try:
            wait_for(self._ready, 180)
        except TimeoutError:
            ends = [f"{log.name}: {log.read_text()[-800:]}" for log in self.folder.glob("*.log")]
            raise RuntimeError("the node did not become ready\n" + "\n".join(ends)) from None
        admin = self.folder / "admin.json"
        admin.write_text(settings.kubeconfig(self.folder, self.admin_relay.port, self._token))
        kubectl = [settings.TOOLS / "bin" / "kubectl", "--kubeconfig", admin, "--cache-dir", self.folder / "cache"]
        subprocess.run([*kubectl, "apply", "--filename", ROLES], check=True, stdout=subprocess.DEVNULL)
        # The node has no GPU. It only says so, which is enough for Jobs to ask for one and be placed.
        labels = gpu_labels("Tesla-T4", "580.65.06", "7.5")
        self.request("PATCH", self.path("nodes", "real"), {"metadata": {"labels": labels}})
        offer = {"status": {"capacity": {GPU: "4"}, "allocatable": {GPU: "4"}}}
        self.request("PATCH", self.path("nodes", "real/status"), offer)
        wait_for(lambda: len(self.all("serviceaccounts")) == 2)


@contextmanager
def started(registry):
    """`registry` is an address on loopback, which the node then has on its own loopback too."""
    if os.geteuid() != 0 or not (settings.TOOLS / "complete").exists():
        raise RuntimeError("the cluster tests need root, and .ci/install-cluster to have run")
    folder, token = Path(tempfile.mkdtemp(prefix="vk", dir="/tmp")), secrets.token_hex(16)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        stack.callback(_remove_cgroups)
        settings.write(folder, token)
        command = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        command += ["bash", Path(__file__).with_name("boot.sh"), folder, settings.ADDRESS]
        env = {"PATH": f"{settings.TOOLS / 'bin'}:{SEARCH_PATH}", "HOME": str(folder)}
        log = stack.enter_context((folder / "boot.log").open("w"))
        options = {"env": env, "stdin": subprocess.PIPE, "stdout": log, "stderr": log, "start_new_session": True}
        process = subprocess.Popen(command, **options)
        stack.callback(_stop, process)
        wait_for(lambda: (folder / "etcd.log").exists() or process.poll() is not None)
        cluster = Cluster(folder, process, token)
        stack.callback(cluster.admin_relay.close)
        cluster.set_up()
        port = int(registry.rpartition(":")[2])
        stack.enter_context(closing(Relay(cluster.socket(), socket.socket, port, port)))
        yield cluster


def _stop(process):
    process.stdin.close()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _remove_cgroups():
    """Those of containers that were still there at the end. The kernel refuses for any that is in use."""
    root = Path("/sys/fs/cgroup")
    for parent in (root / "k8s.io", *root.glob("*/k8s.io")):
        for group in (*parent.glob("*/"), parent):
            with suppress(OSError):
                group.rmdir()
