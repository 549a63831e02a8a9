"""Builds images from the Dockerfiles in `images/`, and corrects the manifests of images that are to be pushed.

The Dockerfiles are templates, in which a user's text stays text.

With the containerd image store, the classic builder and a commit write an OCI manifest, but keep Docker's media types
for the base's layers and for each COPY. Podman and Buildah refuse to build from such an image, or to copy it.
"""

import collections
import hashlib
import json
import platform
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import validator
from validator.backends.docker import containers, transfers
from validator.backends.docker.engine import Engine, problem, stream_error
from validator.backends.machine import normal_arch
from validator.judging import build_logs
from validator.probe.child import LONGEST_LINE
from validator.reports.scrub import plain
from validator.resolving.locks import Locker, Platform, find_uv
from validator.sources import private_urls
from validator.sources.site_settings import Sources
from validator.util import caches
from validator.util.cause_ids import CauseId
from validator.util.disk import write_atomically
from validator.util.errors import CellProblem, UsageError
from validator.util.tasks import Task


def read(name: str) -> bytes:
    """Returns a file of `images/`, from validator's wheel or from a checkout."""
    package = Path(validator.__file__).parent
    folder = package / "images" if (package / "images").is_dir() else package.parent / "images"
    return (folder / name).read_bytes().replace(b"\r\n", b"\n")


def render(name: str, **values: object) -> bytes:
    import jinja2  # Slow to import, and a run that has its images needs none of it.

    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, finalize=one_line)
    environment.filters |= {"quoted": _quoted, "assignments": _assignments}
    return environment.from_string(read(name).decode()).render(values).encode()


def one_line(text: object) -> str:
    return " ".join(str(text).splitlines())


def _quoted(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise UsageError(f"a Dockerfile cannot hold a value with a line break or a control character: {text!r}")
    return '"' + re.sub(r'(["\\$])', r"\\\1", text) + '"'


def _assignments(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={_quoted(value)}" for name, value in values.items())


STALL_SECONDS = 1800


def uv_binary(sources: Sources, arch: str) -> Path:
    """Returns a uv that runs on the engine: this machine's own where it can, or else the one in uv's wheel."""
    if sys.platform == "linux" and normal_arch(platform.machine()) == arch and platform.libc_ver()[0] == "glibc":
        return Path(find_uv()).resolve()
    locker = Locker(sources)
    (pin,) = locker.lock(["uv"], Platform("3.12", arch, "2.28"), task=Task())
    binary = caches.folder("tools") / f"uv-{pin.version}-{arch}"
    if not binary.exists():
        with zipfile.ZipFile(locker.files.on_disk(pin, Task())) as files:
            member = next(name for name in files.namelist() if name.endswith("/scripts/uv"))
            write_atomically(binary, files.read(member))
    return binary


def tools(sources: Sources, uv: Path) -> dict[str, bytes | Path]:
    """Returns the files in a build's context that add a Python."""
    certificates = {"tools/ca.pem": sources.ca_bundle} if sources.ca_bundle else {}
    return {"tools/add-python.sh": read("add-python.sh"), "tools/uv": uv, **certificates}


def mirror_arguments(sources: Sources) -> dict[str, str]:
    """Returns the site's mirrors as the variables that `images/add-python.sh` takes."""
    return {"APT_MIRROR": sources.apt_mirror or "", "PYTHON_MIRROR": sources.python_mirror or ""}


def private_arguments(sources: Sources) -> dict[str, str]:
    """Returns the build arguments that hold logins, tokens and proxies.

    Logins and tokens go in proxy variables, the one kind of argument that an engine keeps out of a history.
    """
    mirrors = " ".join(mirror_arguments(sources).values())
    revealed = " ".join(map(private_urls.revealed, mirror_arguments(sources).values()))
    private = {"FTP_PROXY": sources.netrc(), "ftp_proxy": revealed if revealed != mirrors else ""}
    return {name: value for name, value in private.items() if value} | sources.proxy_env()


def failure_cause(said: Iterable[str]) -> CauseId:
    """Returns the cause of a failed build. `images/add-python.sh` says so when it failed for lack of a Python."""
    return "python-unavailable" if any("validator: no Python" in line for line in said) else "image-build-failed"


def build(
    engine: Engine, context: containers.Files, tag: str, arguments: Mapping[str, str], network: str | None, task: Task
) -> None:
    def events() -> Iterator[dict[str, Any]]:
        yield from engine.api.build(
            fileobj=containers.stream(context),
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
                words = " ".join(said) if said and build_logs.exit_status(line) else line
                raise problem(words, failure_cause(said))
            if build_logs.step_begun(line):
                said.clear()
            elif build_logs.is_a_steps_output(line):
                said.append(line.strip())
    except TimeoutError:
        raise CellProblem("image-build-failed", f"building {tag} printed nothing for {STALL_SECONDS} s") from None


def output(events: Iterable[dict[str, Any]]) -> Iterator[tuple[str, bool]]:
    """Yields each line of a build, and whether it is the builder's word that the build has failed.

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


_OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_OCI_LAYERS = {
    "application/vnd.docker.image.rootfs.diff.tar": "application/vnd.oci.image.layer.v1.tar",
    "application/vnd.docker.image.rootfs.diff.tar.gzip": "application/vnd.oci.image.layer.v1.tar+gzip",
    "application/vnd.docker.image.rootfs.diff.tar.zstd": "application/vnd.oci.image.layer.v1.tar+zstd",
}


def unmixed(engine: Engine, image: str, task: Task) -> str:
    """Returns the id of an image with the same layers and configuration, and only one kind of media type.

    That image may have no name.
    """
    details = engine.api.inspect_image(image)
    if not engine.has_containerd_store or (details.get("Descriptor") or {}).get("mediaType") != _OCI_MANIFEST:
        return str(details["Id"])
    task.stage("checking the image's manifest", passing=True)
    manifest = json.loads(transfers.manifest(engine, details["Id"], task))
    if not any(layer["mediaType"] in _OCI_LAYERS for layer in manifest["layers"]):
        return str(details["Id"])
    for layer in manifest["layers"]:
        layer["mediaType"] = _OCI_LAYERS.get(layer["mediaType"], layer["mediaType"])
    return _load(engine, manifest)


def _load(engine: Engine, manifest: dict[str, Any]) -> str:
    """Loads a manifest into the engine as an image, and returns its digest.

    The archive needs only the manifest, since the engine has all that it refers to.
    """
    content = json.dumps(manifest).encode()
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    index = {"schemaVersion": 2, "manifests": [{"mediaType": _OCI_MANIFEST, "digest": digest, "size": len(content)}]}
    files = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": json.dumps(index).encode(),
        f"blobs/{digest.replace(':', '/')}": content,
    }
    for event in engine.api.load_image(b"".join(containers.stream(files))):
        if failure := stream_error(event):
            raise problem(f"the engine did not take the image's corrected manifest: {failure}", "engine-error")
    return digest
