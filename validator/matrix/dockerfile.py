"""Reads the `dockerfile` key."""

import re
from pathlib import Path

from validator.libraries import companions
from validator.matrix import spellings, variables
from validator.matrix.document import Node, suggest
from validator.matrix.model import UserDockerfile
from validator.matrix.spellings import BadValue
from validator.util import redact

PLACEHOLDERS = ("cuda", "cuda_short", "build", "cudnn", "torch", *companions.NAMES, "python", "os", "flavor")
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_KEYS = ("path", "context", "target", "args", "secrets")
_ALIASES = {"file": "path", "dockerfile": "path", "build_args": "args", "stage": "target"}


def read(node: Node, folder: Path) -> UserDockerfile:
    fields = {"path": node} if node.kind != "mapping" else node.fields("`dockerfile`", _KEYS, _key)
    name = fields["path"].text("dockerfile") if "path" in fields else "Dockerfile"
    args, secrets = {}, {}
    for key, value in _pairs(fields, "args"):
        with value.located():
            args[key] = argument(key, "" if value.value == "" else value.text(key))
    for key, value in _pairs(fields, "secrets"):
        with value.located():
            secrets[key] = secret(key, value.text("a secret"), folder)
    return UserDockerfile(
        name,
        spellings.path(name, folder),
        spellings.path(fields["context"].text("context"), folder) if "context" in fields else None,
        fields["target"].text("target") if "target" in fields else None,
        args,
        secrets,
    )


def _pairs(fields: dict[str, Node], name: str) -> list[tuple[str, Node]]:
    given = fields[name].pairs(name) if name in fields and fields[name].items() else []
    return [(key.text(f"a name in {name}"), value) for key, value in given]


def _key(text: str) -> str:
    return _ALIASES.get(spellings.key(text), spellings.key(text))


def argument(name: str, value: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
        raise BadValue(f"{name!r} is not the name of a build argument")
    for placeholder in PLACEHOLDER.findall(value):
        if placeholder not in PLACEHOLDERS:
            raise BadValue(f"{name} has an unknown placeholder {{{placeholder}}}; {suggest(placeholder, PLACEHOLDERS)}")
    if variables.is_written_secret(name, value):
        raise BadValue(refusal(name))
    return value


def refusal(name: str) -> str:
    """Says why a secret cannot be a build argument."""
    return (
        f"{name} would put a credential into the image's history, as every build argument goes there; "
        "pass it as a secret, and read it with RUN --mount=type=secret"
    )


def secret(name: str, source: str, folder: Path) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise BadValue(f"{name!r} is not a secret's id; use letters, digits, dots and dashes")
    return source if redact.VARIABLE.fullmatch(source) else spellings.path(source, folder)
