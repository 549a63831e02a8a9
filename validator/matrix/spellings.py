"""Brings the many ways in which people write keys and versions to one form."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from validator.catalog.images import FLAVORS
from validator.matrix import image_names
from validator.matrix.model import CUDA_MAJOR, is_package, is_torch_source
from validator.util import redact, versions
from validator.util.errors import UsageError

_KEY_ALIASES = {
    "pytorch": "torch",
    "cuda_toolkit": "cuda",
    "toolkit": "cuda",
    "toolkit_short": "cuda",
    "cu_dnn": "cudnn",
    "py_torch": "torch",
    "py": "python",
    "flavour": "flavor",
    "container_image": "image",
    "images": "image",
    "requires": "require",
    "site": "settings",
}
_LONGEST = 64
_MAJORS = {"cuda": r"(?:cu(?:da)?[-\s]?)?(\d\d?)", "torch": r"(\d)", "python": r"(3)"}
_BUILD = r"cu([1-9]\d\d|[7-9]\d)"  # cu13 names a major version, and is no spelling of 1.3.


class BadValue(ValueError):
    """An error for a value that cannot be used. Its message says what would be right."""


@contextmanager
def given_as(flag: str = "") -> Iterator[None]:
    """Turns a bad value from the command line into an error that names its flag."""
    try:
        yield
    except BadValue as error:
        raise UsageError(f"{flag}: {error}" if flag else str(error)) from None


def key(text: str) -> str:
    """Returns the proper spelling of a key: `cuda-version`, `cudaVer` and `CUDA` all give `cuda`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-\s]+", "_", text).lower()
    words = re.sub(r"_?versions?$|_ver$|(?<=cuda)ver$", "", words) or words
    return _KEY_ALIASES.get(words, words)


def package(text: str) -> tuple[str, str]:
    """Returns the axis that a key of `versions` names, and its extras in their brackets. Raises BadValue."""
    found = re.fullmatch(r"([A-Za-z0-9][\w.{}-]*)\s*(\[[\w.,{} -]+\])?", text.strip(), re.ASCII)
    if not found or re.search("[{}]", text.replace(CUDA_MAJOR, "")) or found[1][-1] in "._-":
        raise BadValue(f'{text[:80]!r} is not a package\'s name; write it like vllm or "jax[cuda{CUDA_MAJOR}]"')
    name = CUDA_MAJOR.join(map(canonicalize_name, found[1].split(CUDA_MAJOR)))
    if name.startswith("nvidia-cudnn-cu"):
        raise BadValue("cuDNN has an axis of its own; give its versions under `cudnn`")
    if not is_package(name):
        raise BadValue(f"{name} is an axis already; give its values under `{name}`, and not under `versions`")
    return name, (found[2] or "").replace(" ", "")


def axis(text: str, packages: Collection[str]) -> str:
    """Returns the proper spelling of a key that may also be one of these packages."""
    with suppress(BadValue):
        if (name := package(text)[0]) in packages:
            return name
    return key(text)


def is_range(value: str) -> bool:
    return value.startswith(("<", ">", "!=", "~="))


def value(axis: str, text: str, *, selector: bool = False) -> str:
    """Returns the proper spelling of a value on an axis, or raises BadValue.

    A selector may stop at the major version, where a cell must name the minor too.
    """
    if axis == "image":
        return image(text)
    if axis == "torch" and is_torch_source(text):
        if redact.has_login_part(text) or ("://" in text and text.endswith(".whl")):
            raise BadValue("torch takes a wheel's path, or an index's URL with its login in ~/.netrc")
        return _index_url(text) if "://" in text else text.rstrip("/")
    text = text.lower()
    if is_range(text) and axis != "flavor":
        return _range(text)
    if axis == "torch":
        text = re.sub(r"^(py)?torch[-\s]?", "", text)
    if comma := re.fullmatch(r"v?(\d+),(\d+)", text):
        raise BadValue(f"{axis} {text!r} has a comma; write {comma[1]}.{comma[2]}")
    text = re.sub(r"^(==\s*)?v?(?=\d)|\.[*x]$", "", text)
    normalise, hint = _AXES.get(axis, (_release, "latest, or a version such as 1.26 or 1.26.0"))
    if normal := normalise(text):
        return normal
    if selector and axis in _MAJORS:
        major = re.fullmatch(_MAJORS[axis], text, re.ASCII)
        if major:
            return major[1]
    if re.fullmatch(r"[\w.+]+(, ?[\w.+]+| \d[\w.+]*)+", text):
        hint = "several values as a list in brackets, with commas between them"
    raise BadValue(f"{text[:80]!r} is not a valid {axis} value; write {hint}")


def _index_url(text: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(text)
        on_the_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if on_the_web or (parts.scheme == "file" and parts.path.strip("/")):
            return text.rstrip("/")
    raise BadValue(f"{text[:80]!r} is not the URL of an index; write it like https://HOST/whl/nightly")


def image(text: str) -> str:
    text = text.removeprefix("docker://")  # Apptainer's users write it so.
    if text.startswith(("oras://", "library://", "shub://")):
        raise BadValue("fetch this image with `apptainer pull`, and write the path of its SIF file")
    if image_names.is_path(text) and text.isprintable():
        return text
    if not re.fullmatch(r"[A-Za-z0-9\[][\w.:/\[\]-]*(@sha256:[0-9a-f]{64})?", text, re.ASCII) or "://" in text:
        raise BadValue("this is not an image reference; write REPOSITORY:TAG, with no login in it")
    return text


def path(text: str, folder: Path) -> str:
    """Returns the path in its absolute form. Relative paths start at `folder`."""
    return os.path.normpath(folder.absolute() / os.path.expanduser(text))


def driver(text: str) -> str:
    found = re.fullmatch(r"[rR]?(\d{3}(\.\d{1,4}){0,2})", text.strip(), re.ASCII)
    if not found:
        raise BadValue(f"{text!r} is not a driver's version; write it as nvidia-smi does, such as 535.104.05")
    return found[1]


def arch(text: str) -> str:
    known = {"x86_64": "x86_64", "x86-64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
    if text.lower() not in known:
        raise BadValue(f"{text!r} is not a CPU architecture that CUDA wheels exist for; write x86_64 or aarch64")
    return known[text.lower()]


def _range(text: str) -> str:
    bounds = [bound.replace(" ", "") for bound in re.split(r",|(?<=\d) +(?=[<>!~])", text)]
    number = r"\d{1,9}"
    pattern = rf"([<>]=?|[!=]=){number}(\.{number}){{0,3}}(\.\*)?|~={number}(\.{number}){{1,3}}"
    if not all(_if_matches(pattern, bound) for bound in bounds):
        raise BadValue(f'{text[:80]!r} is not a valid range; write it like ">=12.4,<13"')
    return ",".join(bound.removesuffix(".*") for bound in bounds)


def _if_matches(pattern: str, text: str) -> str | None:
    return text if len(text) <= _LONGEST and re.fullmatch(pattern, text, re.ASCII) else None


def _cuda(text: str) -> str | None:
    text = re.sub(r"^\+?cu(da)?[-\s]?", "", text)
    if _if_matches(_BUILD, f"cu{text}"):
        return versions.cuda_of(text)
    if _if_matches(r"\d\d?(\.\d+){1,3}", text):
        return versions.trim(text, 3)
    return _if_matches("cpu", text)


def _cudnn(text: str) -> str | None:
    text = re.sub(r"^cudnn[-\s]?", "", text)
    if _if_matches(r"9\d{4}", text):  # as torch.backends.cudnn.version() prints it
        return f"9.{int(text[1:3])}.{int(text[3:])}"
    if _if_matches(r"[78]\d{3}", text):
        return f"{text[0]}.{text[1]}.{int(text[2:])}"
    return _if_matches(r"bundled|latest|image|\d\d?(\.\d+){0,3}(\.(dev|post)\d+)?", text)


def _torch(text: str) -> str | None:
    return _if_matches(rf"(latest|nightly|\d+(\.\d+){{1,2}}((a|b|rc|\.dev|\.post)\d+)?)(\+{_BUILD})?", text)


def _release(text: str) -> str | None:
    return _if_matches(r"latest|\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9]+(\.[a-z0-9]+)*)?", text)


def _python(text: str) -> str | None:
    text = re.sub(r"^(python|py|cp)[-\s]?", "", text)
    return f"3.{text[1:]}" if _if_matches(r"3\d\d?", text) else _if_matches(r"3\.\d\d?(\.\d+)?", text)


def _os(text: str) -> str | None:
    text = re.sub(r"[-_\s]+(?=\d)", "", text)
    text = re.sub(r"^(ubuntu)?(\d\d)\.?(04|10)$", r"ubuntu\2.\3", text)
    return None if re.match(r"windows|macos|.*latest", text) else _if_matches(r"[a-z][a-z0-9._-]*", text)


_AXES: dict[str, tuple[Callable[[str], str | None], str]] = {
    "cuda": (_cuda, "a version such as 12.8, 12.8.1 or cu128"),
    "cudnn": (_cudnn, "bundled, latest, image or a version such as 9.24"),
    "torch": (_torch, "latest, nightly or a version such as 2.10, 2.11.0 or 2.8.0+cu126"),
    "python": (_python, "a version such as 3.12"),
    "os": (_os, "the system in the base image's tag, such as ubuntu24.04"),
    "flavor": (lambda text: text if text in FLAVORS else None, "base, runtime or devel"),
}
