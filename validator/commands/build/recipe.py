"""The Dockerfile and the lock of a cell's image."""

import re
import shutil
from pathlib import Path
from urllib.parse import quote

import jinja2

from validator import versions
from validator.backends.docker import builds
from validator.backends.docker.archives import Files
from validator.errors import UsageError
from validator.resolving.locks import filename, local_path
from validator.resolving.stacks import SystemNeeds
from validator.results import CellResult, Pin
from validator.sources.site_settings import Sources

STAGE_LABEL = "validator.stage=packages"


def _quoted(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise UsageError(f"a Dockerfile cannot hold a value with a line break or a control character: {text!r}")
    return '"' + re.sub(r'(["\\$])', r"\\\1", text) + '"'


def _one_line(text: object) -> str:
    return " ".join(str(text).splitlines())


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
    mirrors = {"APT_MIRROR": sources.apt_mirror or "", "PYTHON_MIRROR": sources.python_mirror or ""}
    templates = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, finalize=_one_line)
    templates.filters["quoted"] = _quoted
    dockerfile = templates.from_string(builds.recipe("release.Dockerfile.jinja").decode()).render(
        cell=cell.id,
        torch=resolved.torch,
        cudnn=resolved.cudnn or cell.loaded.cudnn,
        python=resolved.python,
        replaced=replaced_cudnn(cell),
        base=resolved.image_pinned if has_digest(cell) else resolved.image,
        arguments={name: value for name, value in {"PYTHON": python, **system.arguments(), **mirrors}.items() if value},
        stage_label=STAGE_LABEL,
        has_certificates=bool(sources.ca_bundle),
        env=plain_env(cell),
        user=resolved.image_user,
    )
    return {
        "Dockerfile": dockerfile.encode(),
        "lock/requirements.txt": "".join(map(_requirement, resolved.lock)).encode(),
        **{f"lock/{_wheel_name(pin)}": path for pin in resolved.lock if (path := local_path(pin))},
        **builds.tools(sources, builds.uv_binary(sources, arch)),
    }


def _wheel_name(pin: Pin) -> str:
    return Path(filename(pin.url)).name


def _requirement(pin: Pin) -> str:
    place = f"file:///lock/{quote(_wheel_name(pin))}" if local_path(pin) else pin.url
    checked = f" \\\n    --hash=sha256:{pin.sha256}" if pin.sha256 else ""
    return f"# {_one_line(pin.name)} {_one_line(pin.version)}\n{_one_line(pin.name)} @ {_one_line(place)}{checked}\n"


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
