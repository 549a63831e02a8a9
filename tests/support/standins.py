"""Base images shaped like nvidia/cuda: an NVRTC, a stand-in cuBLAS, NVIDIA's variables and a banner."""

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
from validator.backends.docker import containers
from validator.catalog.wheels import nvrtc_package
from validator.matrix.model import Site
from validator.resolving.locks import find_uv
from validator.sources import site_settings
from validator.util.caching import fingerprint

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "validator-tests"
SYSTEM = "validator-test/system:latest"
SYSTEM_WITH_PYTHON = "validator-test/system:python"
BANNER = b'#!/bin/sh\nprintf "\\n==========\\n== CUDA ==\\n==========\\n\\nCUDA Version $CUDA_VERSION\\n"\nexec "$@"\n'
_PYTHON_AND_IDLE_COMPILER = """
    RUN apt-get -qq update && apt-get -qq install --no-install-recommends python3
    RUN headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))') && mkdir -p $headers && \\
        touch $headers/Python.h && ln -s /bin/false /usr/local/bin/gcc && ln -s /bin/false /usr/local/bin/g++
    RUN rm -rf /usr/share/doc /usr/share/locale /usr/share/man && find /var/lib/apt/lists /var/cache/apt -type f -delete
"""


@contextmanager
def cache_lock(name="lock"):
    """Test processes that run side by side share the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / name).open("w") as file:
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
    context = containers.stream({"Dockerfile": steps.encode(), **(files or {})})
    options = {"custom_context": True, "rm": True, "forcerm": True, "network_mode": "host"}
    client.images.build(fileobj=context, tag=tag, labels={"validator.test": "1"}, **options)
    return tag


@cache_lock("system.lock")
def debian_archive():
    archive = CACHE / "bookworm.tar"
    if not archive.exists() and shutil.which("mmdebstrap"):
        draft = archive.with_name("draft.tar")
        if not subprocess.run(["mmdebstrap", "--quiet", "--variant=apt", "bookworm", draft]).returncode:
            draft.rename(archive)
    return archive if archive.exists() else None


def system(client):
    """A minimal Debian, with no Python."""
    if client.images.list(SYSTEM):
        return SYSTEM
    if archive := debian_archive():
        client.api.import_image_from_file(str(archive), *SYSTEM.split(":"))
        return SYSTEM
    try:
        client.images.pull("debian:bookworm-slim").tag(SYSTEM)
    except docker.errors.DockerException:
        raise Unavailable("a base image needs mmdebstrap, or a registry that has debian") from None
    return SYSTEM


@cache_lock("python.lock")
def _python_archive(client):
    archive = CACHE / f"python-{fingerprint(_PYTHON_AND_IDLE_COMPILER)[:8]}.tar"
    if not archive.exists():
        try:
            image = build(client, "validator-test/system:draft", f"FROM {system(client)}\n{_PYTHON_AND_IDLE_COMPILER}")
        except docker.errors.BuildError as error:
            raise Unavailable(f"the stand-in base needs Debian's packages: {error}") from None
        container = client.containers.create(image, "true")
        with (draft := archive.with_suffix(".part")).open("wb") as file:
            file.writelines(container.export())
        draft.rename(archive)
        container.remove()
        client.images.remove(image)
    return archive


def system_with_python(client):
    """For the tests that are not about adding a Python or a compiler. Its files are kept between test runs."""
    if not client.images.list(SYSTEM_WITH_PYTHON):
        client.api.import_image_from_file(str(_python_archive(client)), *SYSTEM_WITH_PYTHON.split(":"))
    return SYSTEM_WITH_PYTHON


def cuda_base(client, tag, cuda, more_libraries=(), python=False, real_nvrtc=True):
    """The real NVRTC is larger than all the rest of the image. Its stand-in exists only for CUDA 13."""
    steps = f"""
        FROM {system_with_python(client) if python else system(client)}
        COPY lib64/ /usr/local/cuda/lib64/
        RUN cd /usr/local/cuda/lib64 && for name in libcublas*; do ln -s $name ${{name%.2.0.9}}; done
        COPY banner /opt/nvidia/nvidia_entrypoint.sh
        ENV CUDA_VERSION={cuda} NVIDIA_VISIBLE_DEVICES=all NVIDIA_REQUIRE_CUDA="cuda>={cuda.rpartition(".")[0]}" \\
            LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/usr/local/cuda/lib64 \\
            PATH=/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
        ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh"]
    """
    files = {f"lib64/{name}.2.0.9": fakes.library(name, "13.2") for name in ("libcublas.so.13", "libcublasLt.so.13")}
    files |= {f"lib64/{path.name}": path for path in more_libraries}
    if real_nvrtc:
        wheel = unpacked(f"{nvrtc_package(cuda)}=={cuda.rpartition('.')[0]}.*")
        libraries = [*wheel.rglob("libnvrtc.so.*"), *wheel.rglob("libnvrtc-builtins.so.*")]
        files |= {f"lib64/{path.name}": path for path in libraries}
    else:
        files["lib64/libnvrtc.so.13"] = fakes.library("libnvrtc.so.13", cuda)
    return build(client, tag, steps, {"banner": BANNER, **files})
