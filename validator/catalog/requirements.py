"""Evaluates an image's NVIDIA_REQUIRE_* variables as the NVIDIA container hook does."""

import operator
import re
from collections.abc import Mapping

from validator.util import versions

_TERM = re.compile(r"(\w+)(>=|<=|!=|=|<|>)(.+)")
_OPERATORS = {">=": operator.ge, "<=": operator.le, "!=": operator.ne, "=": operator.eq, "<": operator.lt}


def declared(env: Mapping[str, str]) -> list[str]:
    """Returns the expressions that must all hold.

    With none for CUDA, the hook derives one from CUDA_VERSION.
    """
    found = [v for k, v in env.items() if k.startswith("NVIDIA_REQUIRE_") and "JETPACK" not in k and v.strip()]
    if not env.get("NVIDIA_REQUIRE_CUDA") and versions.parts(env.get("CUDA_VERSION", "")):
        found.append(f"cuda>={versions.trim(env['CUDA_VERSION'], 2)}")
    return found


def met(expressions: list[str], host: Mapping[str, str | None]) -> bool | None:
    """Tells whether a host meets all of the expressions.

    `host` gives `cuda`, `driver`, `arch` and `brand`. None means that the answer depends on a missing one.
    """
    return _all([_expression(expression, host) for expression in expressions])


def _expression(expression: str, host: Mapping[str, str | None]) -> bool | None:
    """Evaluates one expression, in which a space means "or" and a comma means "and"."""
    alternatives = [alternative.split(",") for alternative in expression.split()]
    return _any([_all([_term(term, host) for term in terms]) for terms in alternatives])


def _all(answers: list[bool | None]) -> bool | None:
    if False in answers:
        return False
    return None if None in answers else True


def _any(answers: list[bool | None]) -> bool | None:
    if True in answers:
        return True
    return None if None in answers else False


def _term(term: str, host: Mapping[str, str | None]) -> bool | None:
    found = _TERM.fullmatch(term)
    actual = host.get(found[1]) if found else None
    if not (found and actual):
        return None
    compare = _OPERATORS.get(found[2], operator.gt)
    if found[1] == "brand":
        return bool(compare(actual.lower(), found[3].lower()))
    return bool(compare(_padded(actual), _padded(found[3])))


def _padded(version: str) -> tuple[int, ...]:
    return (*versions.parts(version), 0, 0, 0, 0)[:4]
