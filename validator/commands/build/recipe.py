"""The Dockerfile and the lock of a cell's image."""

import re
import shutil
from pathlib import Path
from urllib.parse import quote

from validator import versions
from validator.backends.docker import builds, templates
from validator.backends.docker.archives import Files
from validator.errors import UsageError
from validator.resolving.locks import filename, local_path
from validator.resolving.stacks import SystemNeeds
from validator.results import CellResult, Pin
from validator.sources.site_settings import Sources

STAGE_LABEL = "validator.stage=packages"


def replaced_cudnn(cell: CellResult) -> str | None:
    """The cuDNN that torch asks for, if the cell has another."""
    pinned = cell.resolved.cudnn_pinned
    return pinned if pinned and (pinned != cell.resolved.cudnn or cell.requested.get("cudnn") == "image") else None


def has_digest(cell: CellResult) -> bool:
    return "@" in (cell.resolved.image_pinned or "")


def plain_env(cell: CellResult) -> dict[str, str]:
    """Without what may be secret: values from the environment, and those that an earlier release saved redacted."""
    env = cell.resolved.env
    return {name: env[name] for name in env if name.isidentifier() and not re.search(r"\$\{|\*\*\*", env[name])}


def context(cell: CellResult, sources: Sources, arch: str) -> Files:
    resolved = cell.resolved
    system = SystemNeeds(resolved.compiler, tuple(resolved.system_packages))
    python = cell.requested.get("python") or versions.trim(resolved.python or "", 2)
    arguments = {"PYTHON": python, **system.arguments(), **builds.mirror_arguments(sources)}
    dockerfile = templates.render(
        "release.Dockerfile.jinja",
        cell=cell.id,
        torch=resolved.torch,
        cudnn=resolved.cudnn or cell.loaded.cudnn,
        python=resolved.python,
        replaced=replaced_cudnn(cell),
        base=resolved.image_pinned if has_digest(cell) else resolved.image,
        arguments={name: value for name, value in arguments.items() if value},
        stage_label=STAGE_LABEL,
        has_certificates=bool(sources.ca_bundle),
        env=plain_env(cell),
        user=resolved.image_user,
    )
    return {
        "Dockerfile": dockerfile,
        "lock/requirements.txt": "".join(map(_requirement, resolved.lock)).encode(),
        **{f"lock/{_wheel_name(pin)}": path for pin in resolved.lock if (path := local_path(pin))},
        **builds.tools(sources, builds.uv_binary(sources, arch)),
    }


def _wheel_name(pin: Pin) -> str:
    return Path(filename(pin.url)).name


def _requirement(pin: Pin) -> str:
    place = f"file:///lock/{quote(_wheel_name(pin))}" if local_path(pin) else pin.url
    checked = f" \\\n    --hash=sha256:{pin.sha256}" if pin.sha256 else ""
    name, version, place = map(templates.one_line, (pin.name, pin.version, place))
    return f"# {name} {version}\n{name} @ {place}{checked}\n"


def export(files: Files, folder: Path) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"--export {folder}: the folder is not empty; name a new one, so that nothing is lost")
        for name, content in files.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(content, target) if isinstance(content, Path) else target.write_bytes(content)
            target.chmod(0o755 if name == "tools/uv" else 0o644)
    except OSError as error:
        raise UsageError(f"--export {folder}: cannot write there: {error.strerror}") from None
