"""A real Podman, serving its Docker API for the tests, as root or as an unprivileged user."""

import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.services import TOOLS, Unavailable, answering, wait_for

NOBODY = 65534
# Podman has fixed places for locks, caches, CDI specs and users' id ranges, and conda-forge's build for its registries.
# In its own mount namespace they lead to our folder.
_IN_OWN_FOLDERS = """
    set -e
    mount --bind run /run
    mount --bind lib /var/lib
    mount --bind ids /etc/subuid
    mount --bind ids /etc/subgid
    mount --bind registries.conf "$0/etc/containers/registries.conf"
    exec "$@"
"""
# Current systems have only cgroup v2. There, unlike on v1, a limit that the user may not set stops the container.
_ON_CGROUP_V2 = "[ ! -d /sys/fs/cgroup/unified ] || mount --bind /sys/fs/cgroup/unified /sys/fs/cgroup"


class Podman:
    def __init__(self, folder, prefix, registry, user):
        self.folder, self.url, self.cdi = folder, f"unix://{folder}/sock", folder / "run" / "cdi"
        self._prefix, self._user = prefix, user
        for made in (self.cdi, folder / "lib", folder / "tmp", folder / "session"):
            made.mkdir(parents=True)
        shutil.copytree(prefix / "etc/containers", folder / ".config/containers", ignore=lambda *_: ["registries.conf"])
        # Unlike Docker, it wants TLS from a registry on loopback too.
        rules = {"docker.io": "blocked", registry: "insecure"}
        entries = [f'[[registry]]\nlocation = "{name}"\n{rule} = true\n' for name, rule in rules.items()]
        (folder / "registries.conf").write_text("".join(entries))
        (folder / "containers.conf").write_text(self._settings())
        (folder / "ids").write_text(f"{NOBODY}:200000:65536\n")
        for path in (folder, *folder.rglob("*")):
            os.chown(path, user, user)

    def _settings(self):
        helpers = [str(self._prefix / place) for place in ("lib/podman", "libexec/podman", "bin")]
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # Its default is more than a test machine may allow.
        return f"""
            [containers]
            default_ulimits = ["nofile={files}:{files}", "nproc=4096:4096"]
            [engine]
            cgroup_manager = "cgroupfs"
            events_logger = "file"
            lock_type = "file"
            runtime = "runc"
            conmon_path = ["{self._prefix}/bin/conmon"]
            helper_binaries_dir = {json.dumps(helpers)}
            image_copy_tmp_dir = "{self.folder}/tmp"
            [network]
            network_config_dir = "{self.folder}/networks"
        """

    def start(self):
        env = {
            "PATH": f"{self._prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.folder),
            "XDG_RUNTIME_DIR": f"{self.folder}/session",
            "CONTAINERS_CONF": f"{self.folder}/containers.conf",
        }
        script = _ON_CGROUP_V2 + _IN_OWN_FOLDERS if self._user else _IN_OWN_FOLDERS
        command = ["unshare", "--mount", "sh", "-c", script, self._prefix]
        command += ["setpriv", f"--reuid={self._user}", f"--regid={self._user}", "--clear-groups"]
        command += ["podman", "--root", f"{self.folder}/data", "--storage-driver", "overlay"]
        command += ["system", "service", "--time", "0", self.url]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        wait_for(lambda: answering(self.url) or self.process.poll() is not None)
        if self.process.poll() is not None:
            raise Unavailable(f"Podman did not start: {(self.folder / 'log').read_text()[-300:]}")

    def stop(self):
        self.process.terminate()
        self.process.wait(120)
        with suppress(FileNotFoundError, ProcessLookupError):  # It keeps an unprivileged user's namespaces alive.
            os.kill(int((self.folder / "session/libpod/tmp/pause.pid").read_text()), signal.SIGKILL)


@contextmanager
def private_podman(release, registry, user=0):
    prefix = TOOLS.parent.resolve() / f"podman-{release}"
    if not (prefix / "complete").exists() or os.geteuid() != 0:
        raise Unavailable(f"starting Podman needs root, and `.ci/install-podman {release}` to have run")
    folder = Path(tempfile.mkdtemp(prefix="vp", dir="/tmp"))  # A socket's path must be short.
    try:
        podman = Podman(folder, prefix, registry, user)
        podman.start()
        try:
            yield podman
        finally:
            podman.stop()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
