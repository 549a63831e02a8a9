"""Builds images from the Dockerfiles in `images/`."""

import collections
import platform
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from validator import caches
from validator.backends.docker import archives, templates
from validator.backends.docker.engine import Engine, problem, stream_error
from validator.cause_ids import CauseId
from validator.diagnosis import build_logs
from validator.disk import write_atomically
from validator.errors import CellProblem
from validator.launch.machine import normal_arch
from validator.probe.child import LONGEST_LINE
from validator.reports.scrub import plain
from validator.resolving.locks import Locker, Platform, find_uv
from validator.sources import private_urls
from validator.sources.site_settings import Sources
from validator.tasks import Task

STALL_SECONDS = 1800


def uv_binary(sources: Sources, arch: str) -> Path:
    """A uv that runs on the engine: this machine's own where it can, else the one in uv's wheel."""
    if sys.platform == "linux" and normal_arch(platform.machine()) == arch and platform.libc_ver()[0] == "glibc":
        return Path(find_uv()).resolve()
    locker = Locker(sources)
    (pin,) = locker.lock(["uv"], Platform("3.12", arch, "2.28"), task=Task())
    binary = caches.folder("tools") / f"uv-{pin.version}-{arch}"
    if not binary.exists():
        with zipfile.ZipFile(locker.files.on_disk(pin, Task())) as files:
            write_atomically(
                binary, files.read(next(name for name in files.namelist() if name.endswith("/scripts/uv")))
            )
    return binary


def tools(sources: Sources, uv: Path) -> dict[str, bytes | Path]:
    """The part of a build's context that adds a Python."""
    certificates = {"tools/ca.pem": sources.ca_bundle} if sources.ca_bundle else {}
    return {"tools/add-python.sh": templates.read("add-python.sh"), "tools/uv": uv, **certificates}


def mirror_arguments(sources: Sources) -> dict[str, str]:
    """As `images/add-python.sh` takes them."""
    return {"APT_MIRROR": sources.apt_mirror or "", "PYTHON_MIRROR": sources.python_mirror or ""}


def private_arguments(sources: Sources) -> dict[str, str]:
    """Logins and tokens go in proxy variables, the one kind of argument that an engine keeps out of a history."""
    mirrors = " ".join(mirror_arguments(sources).values())
    revealed = " ".join(map(private_urls.revealed, mirror_arguments(sources).values()))
    private = {"FTP_PROXY": sources.netrc(), "ftp_proxy": revealed if revealed != mirrors else ""}
    return {name: value for name, value in private.items() if value} | sources.proxy_env()


def failure_cause(said: Iterable[str]) -> CauseId:
    """`images/add-python.sh` says so when it has failed for lack of a Python."""
    return "python-unavailable" if any("validator: no Python" in line for line in said) else "image-build-failed"


def build(
    engine: Engine, context: archives.Files, tag: str, arguments: Mapping[str, str], network: str | None, task: Task
) -> None:
    def events() -> Iterator[dict[str, Any]]:
        yield from engine.api.build(
            fileobj=archives.stream(context),
            custom_context=True,
            tag=tag,
            buildargs=dict(arguments),
            network_mode=network,
            rm=True,
            forcerm=True,
            decode=True,
        )

    said: collections.deque[str] = collections.deque(maxlen=12)
    try:
        for line, is_failure in output(task.follow(events(), STALL_SECONDS, renewed=True)):
            task.log(line)
            if is_failure:
                # A command that failed has said why. In any other case only the builder knows.
                raise problem(" ".join(said) if said and build_logs.exit_status(line) else line, failure_cause(said))
            if build_logs.step_begun(line):
                said.clear()
            elif build_logs.is_a_steps_output(line):
                said.append(line.strip())
    except TimeoutError:
        raise CellProblem("image-build-failed", f"building {tag} printed nothing for {STALL_SECONDS} s") from None


def output(events: Iterable[dict[str, Any]]) -> Iterator[tuple[str, bool]]:
    """Each line of a build, and whether it is the builder's word that the build has failed.

    An event may hold a part of a line, and what a step prints to stderr is coloured.
    """
    rest, failure = "", None
    for event in events:
        *whole, rest = re.split(r"[\r\n]", rest[-LONGEST_LINE:] + plain(event.get("stream", "")))
        yield from ((line, False) for line in whole if line.strip())
        if failure := stream_error(event):
            break
    if rest.strip():
        yield rest, False
    if failure:
        yield " ".join(failure.split()), True
