"""The ways in which an engine can attach a GPU, and which of them this one has."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from docker.types import DeviceRequest

from validator.backends.docker import containers
from validator.backends.docker.containers import NO_GPU_ENV, Attachment, Spec
from validator.backends.docker.engine import Engine
from validator.backends.machine import Device, StartRefused
from validator.util.errors import UsageError
from validator.util.tasks import Task

ROUTES = ("cdi", "hook", "runtime")
DROPS_REQUESTS = "this Podman ignores every request for a GPU that comes through its Docker API"
DROPS_REQUESTS_FIX = "upgrade to Podman 5.4 or later, or pass --backend local"
_COMMAND = "/absent"
_CDI_KIND = "nvidia.com/gpu"
_NO_SUCH_ROUTE = re.compile(
    r"could not select device driver|unresolvable CDI devices|(unknown|invalid) runtime|no known GPU vendor|"
    r"failed to discover GPU vendor",
    re.IGNORECASE,
)
_NO_DRIVER = re.compile(
    r"driver[ _]not[ _]loaded|libnvidia-ml\.so\.1: cannot open|no adapters were found|ERROR_LIBRARY_NOT", re.IGNORECASE
)


def _cdi_names(engine: Engine) -> set[str]:
    listed = (device.get("ID", "").partition("=") for device in engine.info.get("DiscoveredDevices") or [])
    return {name for kind, _, name in listed if kind == _CDI_KIND}


def attach(engine: Engine, route: str, devices: Sequence[Device] = ()) -> Attachment:
    """Returns the host configuration and the variables that attach these GPUs, or all of them if none is given."""
    uuids = [device.uuid for device in devices]
    if route == "runtime":
        return {"runtime": "nvidia"}, {"NVIDIA_VISIBLE_DEVICES": ",".join(uuids) or "all"}
    if route == "hook":
        request = DeviceRequest(device_ids=uuids, count=0 if uuids else -1, capabilities=[["gpu"]])
        return {"device_requests": [request]}, {}
    # A spec may lack a GPU's UUID (WSL has only `all`). The probe picks its GPU by UUID in any case.
    known = _cdi_names(engine)
    if uuids and set(uuids) <= known:
        names = uuids
    elif "all" in known or not known:
        names = ["all"]
    else:
        names = sorted(known)
    return {"device_requests": [DeviceRequest(driver="cdi", device_ids=[f"{_CDI_KIND}={n}" for n in names])]}, {}


def available(engine: Engine, wanted: str | None) -> tuple[list[str], str]:
    """Returns the routes worth trying, best first, and the engine's words about the last one that it lacks.

    An engine does not list the hook, nor CDI devices before API 1.50. But it looks for the route before it looks
    for the command, so starting an empty image tells, with nothing pulled.
    """
    if engine.is_podman and wanted not in (None, "cdi"):  # It would drop such a request without a word.
        raise UsageError(f"--attach {wanted}: Podman attaches GPUs through CDI only")
    if drops_requests(engine):
        return [], DROPS_REQUESTS
    if wanted:
        candidates = [wanted]
    elif engine.is_podman:
        candidates = ["cdi"]
    else:
        candidates = list(ROUTES)
    found, refusal = [], ""
    for route in candidates:
        if route == "cdi" and _cdi_names(engine) and not wanted:
            found.append(route)
        elif route == "runtime" and "nvidia" not in (engine.info.get("Runtimes") or {}):
            refusal = refusal or "the engine has no runtime named nvidia"
        else:
            words = _start_empty(engine, *attach(engine, route))
            if _NO_SUCH_ROUTE.search(words) or _NO_DRIVER.search(words):
                refusal = words
            else:
                found.append(route)
    return found, refusal


def drops_requests(engine: Engine) -> bool:
    """Returns whether the engine starts a container without a requested CDI device, as Podman does before 5.4.

    Distributions patch their releases, so the engine is asked for a device that cannot exist, and not for its version.
    """
    if not engine.is_podman:
        return False
    request = DeviceRequest(driver="cdi", device_ids=[f"{_CDI_KIND}=no-such-device"])
    return _COMMAND in _start_empty(engine, {"device_requests": [request]}, NO_GPU_ENV)


def empty_image(engine: Engine) -> str:
    name = f"{engine.repository}:empty"
    if not engine.inspect(name):
        labels = [f"LABEL {key}={value}" for key, value in engine.labels("empty").items()]
        engine.api.import_image_from_data(b"".join(containers.stream({"empty": b""})), *name.split(":"), changes=labels)
    return name


def _start_empty(engine: Engine, host_config: Mapping[str, Any], env: Mapping[str, str]) -> str:
    """Tries to start the empty image, and returns the engine's words of refusal, or "" if it started."""
    spec = Spec(empty_image(engine), [_COMMAND], env=env, host_config=host_config)
    try:
        with containers.created(engine, spec, Task()) as container:
            containers.start(engine, container)
    except StartRefused as refused:
        return refused.words
    return ""
