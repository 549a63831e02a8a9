"""Makes a matrix from a file and from flags."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from validator.cli import output
from validator.commands import loading
from validator.matrix import dockerfile, image_names, settings, spellings
from validator.matrix.document import suggest
from validator.matrix.model import Matrix, UserDockerfile
from validator.probe.checks import features
from validator.util.errors import UsageError

DEFAULT_FILE = Path("matrix.yaml")


@dataclass(frozen=True)
class ProjectFlags:
    """The flags that concern the user's own Dockerfile or workflow."""

    job: str | None = None
    dockerfile: Path | None = None
    target: str | None = None
    build_args: Sequence[str] | None = None
    secrets: Sequence[str] | None = None


def matrix_from(
    path: Path | None, axes: Mapping[str, Sequence[str] | None], flags: ProjectFlags | None = None
) -> Matrix:
    """Returns the matrix that the file and the flags describe together.

    A flag replaces the file's axis of the same name. If no file is named and flags give an axis or a Dockerfile, no
    file is read.
    """
    given = {axis: _axis(axis, values) for axis, values in axes.items() if values}
    flags = flags or ProjectFlags()
    if not (path or given or flags.dockerfile):
        path = DEFAULT_FILE
        if not path.exists():
            raise UsageError(
                "there is no matrix.yaml here; name a matrix file, write one with `validator init --from .`, "
                "or pass --cuda and --torch, --image or --dockerfile"
            )
    if path and "image" in given:  # A path in the file starts at the file's folder, but one in a flag starts here.
        given["image"] = tuple(image_names.located(name, Path()) for name in given["image"])
    if flags.job and not path:
        raise UsageError("--job needs a workflow; name its file")
    matrix = loading.matrix_at(path, flags.job, given) if path else Matrix("the command line")
    matrix = _with_dockerfile(replace(matrix, axes={**matrix.axes, **given}, narrowed=bool(given)), flags)
    for note in matrix.notes:
        output.say(f"note: {note}")
    return matrix


def _with_dockerfile(matrix: Matrix, flags: ProjectFlags) -> Matrix:
    own, notes = matrix.dockerfile, matrix.notes
    if flags.dockerfile:
        as_written, path = flags.dockerfile.as_posix(), spellings.path(str(flags.dockerfile), Path.cwd())
        own = replace(own, name=as_written, path=path) if own else UserDockerfile(as_written, path)
        if any(extras.packages or extras.system_packages for extras in matrix.extras):
            notes += ("the matrix's packages are left out, since the Dockerfile decides what is in its image",)
    if not own:
        if flags.target or flags.build_args or flags.secrets:
            raise UsageError("--target, --build-arg and --secret are for a Dockerfile; name one with --dockerfile")
        return matrix
    args, secrets = dict(own.args), dict(own.secrets)
    with spellings.given_as():
        for text in flags.build_args or ():
            name, has_value, value = text.partition("=")
            args[name] = dockerfile.argument(name, value if has_value else f"${{{name}}}")
        for text in flags.secrets or ():
            parts = dict(part.partition("=")[::2] for part in text.split(","))
            if "id" not in parts or parts.keys() - {"id", "env", "src", "source", "type"}:
                raise spellings.BadValue("write --secret as id=ID,env=VARIABLE or as id=ID,src=FILE")
            source = parts.get("src") or parts.get("source") or f"${{{parts.get('env', parts['id'])}}}"
            secrets[parts["id"]] = dockerfile.secret(parts["id"], source, Path.cwd())
    own = replace(own, target=flags.target or own.target, args=args, secrets=secrets)
    return replace(matrix, dockerfile=own, notes=notes)


def _axis(axis: str, values: Sequence[str]) -> tuple[str, ...]:
    with spellings.given_as(f"--{axis}"):
        return tuple(dict.fromkeys(spellings.value(axis, word) for value in values for word in _words(value)))


def _words(value: str) -> list[str]:
    """Splits a flag's value at its commas.

    It does not split between the bounds of a range, nor in `12,8`, which is left whole to be refused.
    """
    words: list[str] = []
    for word in value.split(","):
        bounds = words and spellings.is_range(words[-1]) and spellings.is_range(word.strip())
        if bounds or (words and re.fullmatch(r"\d\d?,\d\d?", f"{words[-1]},{word}")):
            words[-1] += f",{word.strip()}"
        else:
            words.append(word.strip())
    return words


def single(axis: str, value: str) -> str:
    values = _axis(axis, [value])
    if len(values) > 1 or spellings.is_range(values[0]):
        raise UsageError(f"--{axis} takes one version here")
    return values[0]


def driver(text: str) -> str:
    with spellings.given_as("--driver"):
        return spellings.driver(text)


def with_cluster(matrix: Matrix, flags: Mapping[str, Any]) -> Matrix:
    return replace(matrix, cluster=replace(matrix.cluster, **{key: value for key, value in flags.items() if value}))


def required(flags: Sequence[str] | None, own: Sequence[str] = ()) -> tuple[str, ...]:
    names = [name.strip().lower() for flag in flags or () for name in flag.split(",")]
    known = [*features(), *own]
    for name in names:
        if name not in known:
            raise UsageError(f"--require: unknown feature {name!r}; {suggest(name, known)}")
    return tuple(names)


def adjusted(
    matrix: Matrix,
    site: Sequence[str] | None = None,
    require: Sequence[str] | None = None,
    suite: str | None = None,
    timeout: float | None = None,
    ignore: Sequence[str] | None = None,
) -> Matrix:
    changes = {}
    for pair in site or ():
        key, _, value = pair.partition("=")
        key = spellings.key(key)
        if key in settings.KEYS and not value:
            raise UsageError(f"--set {key} has no value; write {key}=VALUE")
        if key not in settings.KEYS:
            raise UsageError(f"--set takes KEY=VALUE with a site setting as KEY; {suggest(key, settings.KEYS)}")
        with spellings.given_as("--set"):
            changes[key] = settings.value(key, value, Path.cwd())
    return replace(
        matrix,
        site=replace(matrix.site, **changes),
        require=tuple(dict.fromkeys((*matrix.require, *required(require, matrix.own_features)))),
        suite=suite or matrix.suite,
        timeout=timeout or matrix.timeout,
        ignore=(*matrix.ignore, *(ignore or ())),
    )
