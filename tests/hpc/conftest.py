"""Real Apptainer, run by a user without privileges, on images from a real registry."""

import os
import subprocess
import sys

import pytest

from tests.hpc.unprivileged import APPTAINER, as_user, users_folder
from tests.support import standins
from tests.support.services import Unavailable
from tests.support.sites import COMMAND, Site, child_env

CONDA_PYTHON = APPTAINER.with_name("conda-python")


class ApptainerSite(Site):
    def __init__(self, folder, index, home, bases):
        search_path = os.pathsep.join([f"{APPTAINER}/bin", os.path.dirname(sys.executable), "/usr/bin", "/bin"])
        env = {"PATH": search_path, "HOME": folder, "VALIDATOR_HOME": home, "XDG_CACHE_HOME": ""}
        super().__init__(self._validator, folder, index, "apptainer", env, {"base_image": bases})
        self.settings["python_mirror"] = f"{index.root}/no-pythons"
        self.replaced = {}
        """The files of this machine that the user sees others in place of."""

    def _validator(self, *args, env, **options):
        return self.call(*COMMAND, *args, env=env, **options)

    def call(self, *command, env=None, **options):
        """Runs any command as the user, in the site's folder."""
        options = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": 1800, **options}
        return subprocess.run(as_user(command, self.replaced), env=child_env({**self.env, **(env or {})}), **options)

    def start(self, *flags):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        command = as_user([*COMMAND, "run", *self.flags, *flags])
        return subprocess.Popen(command, cwd=self.folder, env=child_env(self.env), **pipes)

    def empty_home(self):
        """Leaves the store and the images that the tests share. Gives the folder in which images will be kept."""
        self.env["VALIDATOR_HOME"] = self.folder / "home"
        return self.folder / "home/cache/images"

    def sandbox(self, name, image):
        done = self.call("apptainer", "build", "--no-https", "--sandbox", self.folder / name, f"docker://{image}")
        assert done.returncode == 0, done.stderr
        return self.folder / name


@pytest.fixture(scope="session")
def shared_home():
    with users_folder() as folder:
        yield folder


@pytest.fixture
def apptainer_site(index, shared_home, bases):
    """The stand-in stack, on a base that has a Python and a compiler."""
    if not (APPTAINER / "complete").exists():
        raise Unavailable("Apptainer is not installed; run .ci/install-apptainer")
    with users_folder() as folder:
        yield ApptainerSite(folder, index, shared_home, bases)


@pytest.fixture(scope="session")
def push(session_engine, registry):
    """Builds an image from a Dockerfile's text, pushes it, and gives its name."""
    client, tags = session_engine[0], set()

    def build_and_push(name, steps, files=None):
        tags.add(tag := standins.build(client, f"{registry}/{name}", steps, files))
        client.images.push(tag)
        return tag

    yield build_and_push
    for tag in tags:
        client.images.remove(tag, force=True)


@pytest.fixture(scope="session")
def bare_bases(session_engine, registry):
    """A repository whose base, like NVIDIA's own, has no Python and no compiler."""
    client, tag = session_engine[0], f"{registry}/bare/cuda:13.0.1-runtime-ubuntu24.04"
    client.images.push(standins.cuda_base(client, tag, "13.0.1"))
    yield tag.rpartition(":")[0]
    client.images.remove(tag, force=True)
