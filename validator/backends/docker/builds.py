"""Builds images from the Dockerfiles in `images/`."""

import collections
import platform
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import validator
from validator.backends.docker import archives
from validator.backends.docker.engine import Engine, problem, stream_error
from validator.cause_ids import CauseId
from validator.disk import home, write_atomically
from validator.errors import CellProblem
from validator.launch.machine import normal_arch
from validator.resolving.locks import Locker, Platform, find_uv
from validator.sources.site_settings import Sources
from validator.tasks import Task

STALL_SECONDS = 1800


def recipe(name: str) -> bytes:
    """From the wheel, or from a checkout."""
    package = Path(validator.__file__).parent
    folder = package / "images" if (package / "images").is_dir() else package.parent / "images"
    return (folder / name).read_bytes().replace(b"\r\n", b"\n")


def uv_binary(sources: Sources, arch: str) -> Path:
    """A uv that runs on the engine: this machine's own where it can, else the one in uv's wheel."""
    if sys.platform == "linux" and normal_arch(platform.machine()) == arch and platform.libc_ver()[0] == "glibc":
        return Path(find_uv()).resolve()
    locker = Locker(sources)
    (pin,) = locker.lock(["uv"], Platform("3.12", arch, "2.28"), task=Task())
    binary = home() / "cache" / "tools" / f"uv-{pin.version}-{arch}"
    if not binary.exists():
        with zipfile.ZipFile(locker.files.on_disk(pin, Task())) as files:
            write_atomically(
                binary, files.read(next(name for name in files.namelist() if name.endswith("/scripts/uv")))
            )
    return binary


def tools(sources: Sources, uv: Path) -> dict[str, bytes | Path]:
    """The part of a build's context that adds a Python."""
    certificates = {"tools/ca.pem": sources.ca_bundle} if sources.ca_bundle else {}
    return {"tools/add-python.sh": recipe("add-python.sh"), "tools/uv": uv, **certificates}


def site_arguments(sources: Sources) -> dict[str, str]:
    """Logins go in a proxy variable, the one kind of argument that Docker keeps out of an image's history."""
    arguments = {"APT_MIRROR": sources.apt_mirror, "PYTHON_MIRROR": sources.python_mirror, "FTP_PROXY": sources.netrc()}
    return {name: value for name, value in arguments.items() if value} | sources.proxy_env()


def build(
    engine: Engine,
    context: archives.Files,
    tag: str,
    arguments: Mapping[str, str],
    labels: Mapping[str, str],
    network: str | None,
    task: Task,
) -> None:
    def events() -> Iterator[dict[str, Any]]:
        yield from engine.api.build(
            fileobj=archives.stream(context),
            custom_context=True,
            tag=tag,
            buildargs=dict(arguments),
            labels=dict(labels),
            network_mode=network,
            rm=True,
            forcerm=True,
            decode=True,
        )

    said: collections.deque[str] = collections.deque(maxlen=12)
    try:
        for event in task.follow(events(), STALL_SECONDS, renewed=True):
            for line in filter(str.strip, _plain(event.get("stream", "")).splitlines()):
                task.log(line)
                if not line.startswith((" --->", "Step ", "Removing intermediate")):
                    said.append(line.strip())
            if failure := stream_error(event):
                task.log(failure)
                cause: CauseId = (
                    "python-unavailable" if any("validator: no Python" in s for s in said) else "image-build-failed"
                )
                raise problem(" ".join(said) or failure, cause)
    except TimeoutError:
        raise CellProblem("image-build-failed", f"building {tag} printed nothing for {STALL_SECONDS} s") from None


def _plain(text: str) -> str:
    """The builder colours what a step prints to stderr."""
    return text.replace("\x1b[91m", "").replace("\x1b[0m", "")
