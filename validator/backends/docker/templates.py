"""The files in `images/`, and Dockerfiles made from them in which a user's text stays text."""

import re
from collections.abc import Mapping
from pathlib import Path

import validator
from validator.errors import UsageError


def read(name: str) -> bytes:
    """From the wheel, or from a checkout."""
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
