"""Makes a matrix from a file and from flags."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from validator.cli import flags, output
from validator.matrix import dockerfile, document, image_names, reader, settings, spellings
from validator.matrix.document import suggest
from validator.matrix.model import Cluster, Extras, Matrix, Slurm, UserDockerfile
from validator.probe.checks import features
from validator.util.errors import UsageError

DEFAULT_FILE = Path("matrix.yaml")

_Section = TypeVar("_Section", Cluster, Slurm)


def matrix_at(path: Path | None, job: str | None = None, given: Collection[str] = ()) -> Matrix:
    """Returns the matrix in the file, or an empty one if no file is named."""
    from validator.commands import loading

    return loading.matrix_at(path, job, given) if path else Matrix("the command line")


def matrix_from(cells: flags.Cells) -> Matrix:
    """Returns the matrix that the file and the flags describe together.

    A flag replaces the file's axis of the same name. The default file is read only if no flag says what is in a cell.
    """
    path, given = cells.file, {axis: _axis(axis, values) for axis, values in cells.axes.items()}
    axis_extras = {}
    for text in cells.versions or ():
        axis, extras, values = _package_axis(text)
        given[axis] = tuple(dict.fromkeys([*given.get(axis, ()), *values]))
        if extras:
            axis_extras[axis] = extras
    if not (path or cells.names_a_stack):
        path = DEFAULT_FILE
        if not path.exists():
            raise UsageError(
                "there is no matrix.yaml here; name a matrix file, write one with `validator init --from .`, "
                "or pass --torch, --versions, --image or --dockerfile"
            )
    if path and "image" in given:  # A path in the file starts at the file's folder, but one in a flag starts here.
        given["image"] = tuple(image_names.located(name, Path()) for name in given["image"])
    if cells.job and not path:
        raise UsageError("--job needs a workflow; name its file")
    matrix = matrix_at(path, cells.job, given)
    matrix = replace(
        matrix,
        axes={**matrix.axes, **given},
        axis_extras={**matrix.axis_extras, **axis_extras},
        extras=(*matrix.extras, *_packages(cells.packages)),
        narrowed=bool(given),
    )
    matrix = _with_dockerfile(matrix, cells)
    for note in matrix.notes:
        output.say(f"note: {note}")
    return matrix


def _package_axis(text: str) -> tuple[str, str, tuple[str, ...]]:
    """Returns the axis, the extras and the values of one `--versions`, such as `vllm=0.19,latest` or `vllm>=0.19`."""
    found = re.fullmatch(r"([^=<>!~]+)=*(.+)", text)
    if not found or not re.search("[=<>]", text.rstrip("=")):
        raise UsageError(f"--versions {text}: write a package and its versions, as in onnxruntime-gpu=1.26,1.32")
    with spellings.given_as("--versions"):
        axis, extras = spellings.package(found[1])
    return axis, extras, _axis(axis, [found[2]], "--versions")


def _packages(entries: Sequence[str] | None) -> tuple[Extras, ...]:
    """Reads the values of `--packages` as the list of that name in a matrix file is read."""
    if not entries:
        return ()
    tree = document.parse(json.dumps({"packages": list(entries)}, ensure_ascii=False), "--packages")
    return reader.from_tree(tree, "--packages", Path.cwd()).extras


def _with_dockerfile(matrix: Matrix, cells: flags.Cells) -> Matrix:
    own, notes = matrix.dockerfile, matrix.notes
    if cells.dockerfile:
        as_written, path = cells.dockerfile.as_posix(), spellings.path(str(cells.dockerfile), Path.cwd())
        own = replace(own, name=as_written, path=path) if own else UserDockerfile(as_written, path)
        if any(extras.packages or extras.system_packages for extras in matrix.extras):
            notes += ("the matrix's packages are left out, since the Dockerfile decides what is in its image",)
    if not own:
        if cells.target or cells.build_arg or cells.secret:
            raise UsageError("--target, --build-arg and --secret are for a Dockerfile; name one with --dockerfile")
        return matrix
    args, secrets = dict(own.args), dict(own.secrets)
    with spellings.given_as():
        for text in cells.build_arg or ():
            name, has_value, value = text.partition("=")
            args[name] = dockerfile.argument(name, value if has_value else f"${{{name}}}")
        for text in cells.secret or ():
            parts = dict(part.partition("=")[::2] for part in text.split(","))
            if "id" not in parts or parts.keys() - {"id", "env", "src", "source", "type"}:
                raise spellings.BadValue("write --secret as id=ID,env=VARIABLE or as id=ID,src=FILE")
            source = parts.get("src") or parts.get("source") or f"${{{parts.get('env', parts['id'])}}}"
            secrets[parts["id"]] = dockerfile.secret(parts["id"], source, Path.cwd())
    own = replace(own, target=cells.target or own.target, args=args, secrets=secrets)
    return replace(matrix, dockerfile=own, notes=notes)


def _axis(axis: str, values: Sequence[str], flag: str | None = None) -> tuple[str, ...]:
    with spellings.given_as(flag or f"--{axis}"):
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


def single(axis: str, value: str, flag: str | None = None) -> str:
    """Returns the one value on the axis that a flag gives."""
    values = _axis(axis, [value], flag)
    if len(values) > 1 or spellings.is_range(values[0]):
        raise UsageError(f"{flag or f'--{axis}'} takes one version here")
    return values[0]


def driver(text: str) -> str:
    with spellings.given_as("--driver"):
        return spellings.driver(text)


def required(given: Sequence[str] | None, own: Sequence[str] = ()) -> tuple[str, ...]:
    """Returns the features that `--require` names. `own` are those of the user's checks."""
    names = [name.strip().lower() for text in given or () for name in text.split(",")]
    known = [*features(), *own]
    for name in names:
        if name not in known:
            raise UsageError(f"--require: unknown feature {name!r}; {suggest(name, known)}")
    return tuple(names)


def with_settings(matrix: Matrix, site: Sequence[str] | None) -> Matrix:
    """Returns the matrix with the values of `--set`."""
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
    return replace(matrix, site=replace(matrix.site, **changes))


def with_checks(matrix: Matrix, checks: flags.Checks) -> Matrix:
    return replace(
        matrix,
        require=tuple(dict.fromkeys((*matrix.require, *required(checks.require, matrix.own_features)))),
        suite=checks.suite or matrix.suite,
        timeout=checks.timeout or matrix.timeout,
        ignore=(*matrix.ignore, *(checks.ignore or ())),
    ).with_depth(checks.sweep, checks.seed, checks.speed)


def with_kubernetes(matrix: Matrix, given: flags.Kubernetes, every_node: bool = False) -> Matrix:
    return replace(matrix, cluster=_overridden(matrix.cluster, **vars(given), every_node=every_node))


def with_slurm(matrix: Matrix, given: flags.Slurm, every_node: bool = False) -> Matrix:
    """Returns the matrix with Slurm's flags. Options of srun are added to the file's, and the later of two wins."""
    for name, value in vars(given).items():
        if name == "is_on" or value is None:
            continue
        flag = f"--{name.replace('_', '-')}"
        if not given.is_on:  # Otherwise the cells would run on the login node.
            raise UsageError(f"{flag} is for Slurm; add --slurm")
        texts = [value] if isinstance(value, str) else value
        if not all(text.strip(", ") for text in texts):
            raise UsageError(f"{flag} has no value")
    section = _overridden(
        matrix.slurm,
        partitions=given.partition,
        gpu_types=given.gpu_type,
        account=given.account,
        srun_options=[*matrix.slurm.srun_options, *(given.srun_option or ())],
        every_node=every_node,
    )
    return replace(matrix, slurm=section)


def _overridden(section: _Section, **values: Any) -> _Section:
    """Returns a section of the matrix in which each flag that was given replaces the file's key."""
    given: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items() if v}
    return replace(section, **given)
