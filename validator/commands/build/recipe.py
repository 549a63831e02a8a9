"""The Dockerfile and the lock of a cell's image."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

from validator.backends.docker import builds
from validator.backends.docker.containers import Files
from validator.catalog import wheels
from validator.model import CellResult, Pin
from validator.resolving import pin_overrides
from validator.resolving.locks import filename, local_path
from validator.resolving.stacks import SystemNeeds, cudnn_pin
from validator.resolving.wheel_files import WheelFiles
from validator.sources import private_urls
from validator.sources.site_settings import Sources
from validator.util import versions
from validator.util.errors import UsageError
from validator.util.tasks import Task

STAGE_LABEL = "validator.stage=packages"


def replaced_cudnn(cell: CellResult) -> str | None:
    """Returns the cuDNN that torch asks for, if the cell has another."""
    pinned = cell.resolved.cudnn_pinned
    return pinned if pinned and (pinned != cell.resolved.cudnn or cell.requested.get("cudnn") == "image") else None


def has_digest(cell: CellResult) -> bool:
    return "@" in (cell.resolved.image_pinned or "")


def context(cell: CellResult, sources: Sources, arch: str, env: Mapping[str, str], task: Task) -> Files:
    """Returns the files of the image's build context.

    `env` goes into the image, so it must hold no secret.
    """
    resolved = cell.resolved
    system = SystemNeeds(resolved.compiler, tuple(resolved.system_packages))
    python = cell.requested.get("python") or versions.trim(resolved.python or "", 2)
    arguments = {"PYTHON": python, **system.arguments(), **builds.mirror_arguments(sources)}
    dockerfile = builds.render(
        "release.Dockerfile.jinja",
        cell=cell.id,
        torch=resolved.torch,
        cudnn=resolved.cudnn or cell.loaded.cudnn,
        python=resolved.python,
        base=resolved.image_pinned if has_digest(cell) else resolved.image,
        arguments={name: value for name, value in arguments.items() if value},
        stage_label=STAGE_LABEL,
        has_certificates=bool(sources.ca_bundle),
        env=env,
        has_overrides=bool(replaced_cudnn(cell)),
        user=resolved.image_user,
    )
    files = WheelFiles(sources)
    return {
        "Dockerfile": dockerfile,
        "lock/requirements.txt": "".join(map(_requirement, resolved.lock)).encode(),
        "lock/constraints.txt": _lines(_constraints(cell)),
        "lock/overrides.txt": _lines(_overrides(cell)),
        **{f"lock/{_wheel_name(pin)}": files.on_disk(pin, task) for pin in resolved.lock if _is_brought_along(pin)},
        **builds.tools(sources, builds.uv_binary(sources, arch)),
    }


def _constraints(cell: CellResult) -> Iterator[str]:
    """Yields the constraints that hold torch, its libraries and the other GPU packages at their versions."""
    on_gpu = {canonicalize_name(package.name) for package in cell.packages}
    for pin in cell.resolved.lock:
        if pin_overrides.follows_torch(pin.name) or pin.name in on_gpu:
            yield f"{pin.name}=={pin.version}"


def _overrides(cell: CellResult) -> Iterator[str]:
    """Yields the override that keeps torch from asking for its own cuDNN, where the cell has another."""
    if not replaced_cudnn(cell):
        return
    if pin := cudnn_pin(cell.resolved.lock):
        yield f"{pin.name}=={pin.version}"
    else:
        package = wheels.cudnn_package(versions.cuda_of(str(cell.resolved.torch).partition("+")[2]))
        yield f'{package} ; sys_platform == "never"'


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{builds.one_line(line)}\n" for line in lines).encode()


def _is_brought_along(pin: Pin) -> bool:
    """Tells whether the wheel is copied into the build context.

    uv writes a wheel's URL into the image, so one whose URL has a token goes in as a file.
    """
    return bool(local_path(pin)) or private_urls.is_private(pin.url)


def _wheel_name(pin: Pin) -> str:
    return Path(filename(pin.url)).name


def _requirement(pin: Pin) -> str:
    place = f"file:///lock/{quote(_wheel_name(pin))}" if _is_brought_along(pin) else pin.url
    checked = f" \\\n    --hash=sha256:{pin.sha256}" if pin.sha256 else ""
    name, version, place = map(builds.one_line, (pin.name, pin.version, place))
    return f"# {name} {version}\n{name} @ {place}{checked}\n"


def export(files: Files, folder: Path) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"--export {folder}: the folder is not empty; name a new one, so that nothing is lost")
        for name, content in files.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, target)
            else:
                target.write_bytes(content)
            target.chmod(0o755 if name == "tools/uv" else 0o644)
    except OSError as error:
        raise UsageError(f"--export {folder}: cannot write there: {error.strerror}") from None
