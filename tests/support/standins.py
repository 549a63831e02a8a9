"""Base images shaped like nvidia/cuda: a real NVRTC, a stand-in cuBLAS, NVIDIA's variables, a banner, and no Python."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import docker

from tests.support import fakes
from tests.support.services import Unavailable
from validator.backends.docker import archives
from validator.catalog.wheels import nvrtc_package
from validator.matrix.model import Site
from validator.resolving.locks import find_uv
from validator.sources import site_settings

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "validator-tests"
SYSTEM = "validator-test/system:latest"
BANNER = b'#!/bin/sh\nprintf "\\n==========\\n== CUDA ==\\n==========\\n\\nCUDA Version $CUDA_VERSION\\n"\nexec "$@"\n'
_PYTHON_AND_IDLE_COMPILER = """
    RUN apt-get -qq update && apt-get -qq install --no-install-recommends python3
    RUN headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))') && mkdir -p $headers && \\
        touch $headers/Python.h && ln -s /bin/false /usr/local/bin/gcc && ln -s /bin/false /usr/local/bin/g++
"""


@contextmanager
def cache_lock():
    """Test processes that run side by side share the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@cache_lock()
def unpacked(requirement):
    """A real wheel's files, kept between test runs."""
    folder = CACHE / requirement.replace("=", "-").replace("*", "x")
    if not folder.exists():
        site, draft = site_settings.prepare(Site()), folder.with_name(f"{folder.name}.part")
        command = [find_uv(), "pip", "install", "--no-deps", "--no-cache", "--python", sys.executable]
        command += ["--default-index", site.index, "--target", draft, requirement]
        with site.netrc_env() as logins:
            done = subprocess.run(command, env=site.uv_env() | logins, capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"{requirement} cannot be downloaded: {done.stderr[-200:]}")
        draft.rename(folder)
    return folder


def build(client, tag, steps, files=None):
    context = archives.stream({"Dockerfile": steps.encode(), **(files or {})})
    options = {"custom_context": True, "rm": True, "forcerm": True, "network_mode": "host"}
    client.images.build(fileobj=context, tag=tag, labels={"validator.test": "1"}, **options)
    return tag


@cache_lock()
def system(client):
    """A minimal Debian."""
    if client.images.list(SYSTEM):
        return SYSTEM
    archive = CACHE / "bookworm.tar"
    if not archive.exists() and shutil.which("mmdebstrap"):
        draft = archive.with_name("draft.tar")
        if not subprocess.run(["mmdebstrap", "--quiet", "--variant=apt", "bookworm", draft]).returncode:
            draft.rename(archive)
    if archive.exists():
        client.api.import_image_from_file(str(archive), *SYSTEM.split(":"))
        return SYSTEM
    try:
        client.images.pull("debian:bookworm-slim").tag(SYSTEM)
    except docker.errors.DockerException:
        raise Unavailable("a base image needs mmdebstrap, or a registry that has debian") from None
    return SYSTEM


def cuda_base(client, tag, cuda, more_libraries=(), python=False):
    """With `python`, the tests that are not about adding one, or a compiler, are spared the wait for them."""
    wheel = unpacked(f"{nvrtc_package(cuda)}=={cuda.rpartition('.')[0]}.*")
    libraries = [*wheel.rglob("libnvrtc.so.*"), *wheel.rglob("libnvrtc-builtins.so.*"), *more_libraries]
    steps = f"""
        FROM {system(client)}
        {_PYTHON_AND_IDLE_COMPILER if python else ""}
        COPY lib64/ /usr/local/cuda/lib64/
        RUN cd /usr/local/cuda/lib64 && for name in libcublas*; do ln -s $name ${{name%.2.0.9}}; done
        COPY banner /opt/nvidia/nvidia_entrypoint.sh
        ENV CUDA_VERSION={cuda} NVIDIA_VISIBLE_DEVICES=all NVIDIA_REQUIRE_CUDA="cuda>={cuda.rpartition(".")[0]}"
        ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/usr/local/cuda/lib64
        ENV PATH=/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
        ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh"]
    """
    files = {f"lib64/{name}.2.0.9": fakes.library(name, "13.2") for name in ("libcublas.so.13", "libcublasLt.so.13")}
    files |= {f"lib64/{path.name}": path for path in libraries}
    try:
        return build(client, tag, steps, {"banner": BANNER, **files})
    except docker.errors.BuildError as error:
        raise Unavailable(f"the stand-in base needs Debian's packages: {error}") from None
