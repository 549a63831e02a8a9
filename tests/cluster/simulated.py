"""Nodes that exist only as API objects. The real scheduler places pods on them, and this plays their kubelets.

No container runs: a pod ends at once, with the log that the probe would print on the GPU that the test describes.
"""

import base64
import io
import json
import ssl
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from tests.cluster.cluster import GPU, gpu_labels
from tests.cluster.settings import ADDRESS
from tests.support.services import wait_for
from validator.probe.events import prefix

SELECTOR = "simulated=yes"


@dataclass
class Node:
    name: str
    gpu: str = "NVIDIA A100-SXM4-80GB"
    driver: str = "580.65.06"
    capability: str = "8.0"
    gpus: int = 4
    labels: dict | None = None
    """In place of the true ones."""
    survey: dict = field(default_factory=dict)
    ending: dict = field(default_factory=lambda: {"exitCode": 0, "reason": "Completed"})
    """How the containers of its cells end."""

    def manifest(self, port):
        true = gpu_labels(self.gpu.replace(" ", "-"), self.driver, self.capability)
        labels = {**(true if self.labels is None else self.labels), "simulated": "yes", "kubernetes.io/arch": "amd64"}
        room = {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: str(self.gpus)}
        status = {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": ADDRESS}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        return {"metadata": {"name": self.name, "labels": labels}, "status": status}

    def events(self, plan, has_gpu):
        yield {"event": "begin", "python": "3.12.3"}
        libcuda = f"/usr/lib/libcuda.so.{self.driver}"
        if plan["survey"]:
            gpu = {"index": 0, "uuid": "GPU-1", "name": self.gpu, "compute_capability": self.capability}
            seen = {"wsl": False, "driver": self.driver, "driver_cuda": None, "libcuda": libcuda, "error": ""}
            yield {"event": "survey", **seen, "gpus": [gpu] if has_gpu else [], **self.survey}
        facts = {"gpu": self.gpu, "compute_capability": self.capability, "cudnn": "9.24.0"}
        facts["kernel_driver"] = self.driver
        hidden = plan["env"].get("CUDA_VISIBLE_DEVICES") == ""
        status = "pass" if has_gpu and plan["gpu"] and not hidden else "fail"
        for check in plan["checks"]:
            yield {"event": "result", "check": check, "status": status, "facts": facts, "libraries": [libcuda]}
        yield {"event": "end"}


class Kubelets:
    def __init__(self, cluster, nodes):
        self._cluster, self._nodes = cluster, {node.name: node for node in nodes}
        self.logs, self.placed = {}, {}
        self.stopped = threading.Event()

    def follow(self):
        with ThreadPoolExecutor(4) as pool:
            while not self.stopped.is_set():
                query = {"watch": "true", "resourceVersion": "0", "timeoutSeconds": 1}
                for line in self._cluster.request(
                    "GET", self._cluster.path("pods"), params=query, stream=True
                ).iter_lines():
                    pod = json.loads(line)["object"]
                    name = pod["metadata"]["name"]
                    if pod["spec"].get("nodeName") in self._nodes and name not in self.placed:
                        self.placed[name] = pod
                        pool.submit(self._play, name, pod)

    def _files(self, pod):
        with suppress(requests.HTTPError):
            path = self._cluster.path("configmaps", pod["spec"]["volumes"][0]["configMap"]["name"])
            return self._cluster.request("GET", path).json()["binaryData"]

    def _claimed(self, pod):
        """The GPU that the scheduler has really given to the pod."""
        path = self._cluster.path("resourceclaims", pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"])
        given = self._cluster.request("GET", path).json()["status"]["allocation"]["devices"]["results"][0]
        spec = self._cluster.request("GET", self._cluster.path("resourceslices", given["pool"])).json()["spec"]
        (facts,) = [device["attributes"] for device in spec["devices"] if device["name"] == given["device"]]
        profile = f" MIG {facts['profile']['string']}" if "profile" in facts else ""
        capability = facts["cudaComputeCapability"]["version"].removesuffix(".0")
        return {"gpu": facts["productName"]["string"] + profile, "capability": capability}

    def _play(self, name, pod):
        node, (container,) = self._nodes[pod["spec"]["nodeName"]], pod["spec"]["containers"]
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(wait_for(lambda: self._files(pod))["probe.pyz"]))) as archive:
            plan = json.loads(archive.read("plan.json"))
        ending = Node("").ending if plan["survey"] else node.ending
        has_gpu = GPU in container["resources"].get("limits", {})
        if container["resources"].get("claims"):
            node, has_gpu = replace(node, **self._claimed(pod)), True
        events = [] if ending["exitCode"] else node.events(plan, has_gpu)
        self.logs[name] = "".join(f"{prefix(plan['token'])}{json.dumps(event)}\n" for event in events)
        state = {"name": container["name"], "image": container["image"], "state": {"terminated": ending}}
        status = {"phase": "Failed" if ending["exitCode"] else "Succeeded", "containerStatuses": [state]}
        self._cluster.request("PATCH", self._cluster.path("pods", f"{name}/status"), {"status": status})


class _Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        """/containerLogs/NAMESPACE/POD/CONTAINER"""
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.logs[self.path.split("/")[3]].encode())

    def log_message(self, *_):
        pass


@contextmanager
def simulated(cluster, nodes):
    kubelets = Kubelets(cluster, nodes)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.folder / "cert.pem", cluster.folder / "key.pem")
    listener = cluster.socket()
    listener.bind((ADDRESS, 0))
    listener.listen(64)
    with ThreadingHTTPServer(None, _Logs, bind_and_activate=False) as server, ThreadPoolExecutor(2) as threads:
        server.socket.close()
        server.socket, server.logs = tls.wrap_socket(listener, server_side=True), kubelets.logs
        threads.submit(server.serve_forever, 0.05)
        following = threads.submit(kubelets.follow)
        try:
            for node in nodes:
                cluster.request("POST", cluster.path("nodes"), node.manifest(server.socket.getsockname()[1]))
            yield kubelets
        finally:
            kubelets.stopped.set()
            server.shutdown()
            cluster.request("DELETE", cluster.path("nodes"), params={"labelSelector": SELECTOR})
        following.result()
