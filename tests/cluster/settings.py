"""The files that boot.sh starts the cluster from."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

from validator.sources.registries import DOCKER_ARCHS

TOOLS = Path(__file__).parents[2] / ".tools" / "cluster"
ADDRESS = "10.213.0.1"
"""The node's. It exists only in the cluster's own network namespace, which has no route out."""
API_PORT = 6443
ACCOUNT = "system:serviceaccount:validator:validator"
PAUSE = "localhost/pause:1"


def kubeconfig(folder, port, token, namespace="default"):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "cert.pem")}
    context = {"cluster": "tests", "user": "tests", "namespace": namespace}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "tests",
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": "tests", "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": context}],
        }
    )


def write(folder, admin_token):
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
    request += ["-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(request, cwd=folder, check=True, capture_output=True)
    addresses = {"type": "host-local", "subnet": "10.213.1.0/24"}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
    rules = [{"level": "Metadata", "users": [ACCOUNT]}]
    files = {
        "tokens.csv": f"{admin_token},admin,admin,system:masters\n",
        "inside.json": kubeconfig(folder, API_PORT, admin_token),
        "audit.json": json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}),
        "kubelet.json": json.dumps(_kubelet(folder)),
        "containerd.toml": _containerd(folder),
        "cni/pods.conflist": json.dumps(network),
    }
    (folder / "cni").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / "pause.tar").write_bytes(_pause_image())


def _kubelet(folder):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "featureGates": {"KubeletInUserNamespace": True},
        "evictionHard": {"memory.available": "1Mi", "nodefs.available": "1Mi", "imagefs.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "podLogsDir": f"{folder}/pods",
        "volumePluginDir": f"{folder}/plugins",
    }


def _containerd(folder):
    return f"""
        version = 3
        root = "{folder}/containerd"
        state = "/run/containerd"
        [grpc]
        address = "{folder}/containerd.sock"
        [plugins."io.containerd.internal.v1.opt"]
        path = "{folder}/opt"
        [plugins."io.containerd.nri.v1.nri"]
        disable = true
        [plugins."io.containerd.cri.v1.images".pinned_images]
        sandbox = "{PAUSE}"
        [plugins."io.containerd.cri.v1.runtime"]
        restrict_oom_score_adj = true
        disable_apparmor = true
        [plugins."io.containerd.cri.v1.runtime".cni]
        bin_dirs = ["{TOOLS}/cni"]
        conf_dir = "{folder}/cni"
    """


def _tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _pause_image():
    """What holds a pod's namespaces open, as `docker save` would write it."""
    layer = _tar({"busybox": (TOOLS / "bin" / "busybox").read_bytes()})
    config = {
        "architecture": DOCKER_ARCHS[platform.machine()],
        "os": "linux",
        "config": {"Entrypoint": ["/busybox", "sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [PAUSE], "Layers": ["layer.tar"]}]
    listed = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return _tar({**listed, "layer.tar": layer})
