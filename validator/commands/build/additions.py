"""The variables and the own checks that a cell had, which its image must have and pass too."""

from dataclasses import dataclass, replace

from validator.matrix import variables
from validator.matrix.model import Matrix, UserCheck
from validator.model import CellResult
from validator.running import locked
from validator.util import credentials, redact
from validator.util.errors import UsageError


@dataclass(frozen=True)
class Additions:
    env: dict[str, str]
    """The variables that go into the image."""
    left_out: list[str]
    """The names of the secret ones."""
    checks: tuple[UserCheck, ...]
    """Only these get the secrets."""


def of(cell: CellResult, matrix: Matrix, to_test: bool) -> Additions:
    """Returns the variables and the checks that the cell's image gets.

    Raises UsageError if the image is `to_test`, and could not be tested as the cell was.
    """
    extras = matrix.extras_for(locked.cell_of(cell))
    checks = extras.checks if to_test else ()
    if to_test and (lost := sorted(cell.own_checks - {check.name for check in checks})):
        raise UsageError(
            f"{cell.id} passed your own check {lost[0]!r}, which the image must pass too; "
            "name the matrix file that defines it with --matrix"
        )
    written = {name: _written(name, text, extras.env.get(name)) for name, text in cell.resolved.env.items()}
    # A secret that no check will get need not be set. Earlier releases saved some with asterisks.
    unneeded = [name for name, text in written.items() if "***" in text or (not checks and _names_a_secret(name, text))]
    filled = variables.fill({name: text for name, text in written.items() if name not in unneeded}, f"{cell.id}: env")
    secrets = tuple((name, filled.values[name]) for name in filled.secret)
    imports = [UserCheck(f"import {module}", "import", module, ".") for module in cell.resolved.imports]
    return Additions(
        {name: value for name, value in filled.values.items() if name.isidentifier() and name not in filled.secret},
        sorted([*unneeded, *filled.secret]),
        tuple(replace(check, env=secrets) for check in (*imports, *checks)),
    )


def _written(name: str, recorded: str, in_matrix: str | None) -> str:
    """Returns a variable's value as it was written.

    A report has only a stand-in for a value that it took for a secret, so the matrix must give that one.
    """
    return in_matrix if in_matrix is not None and (recorded == f"${{{name}}}" or "***" in recorded) else recorded


def _names_a_secret(name: str, text: str) -> bool:
    sources = redact.VARIABLE.findall(text)
    return bool(sources) and any(map(credentials.names_a_secret, (name, *sources)))
