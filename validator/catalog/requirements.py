"""Evaluates an image's NVIDIA_REQUIRE_* variables as the NVIDIA container hook does."""

import operator
import re
from collections.abc import Mapping

from validator.util import versions

_TERM = re.compile(r"(\w+)(>=|<=|!=|=|<|>)(.+)")
_OPERATORS = {">=": operator.ge, "<=": operator.le, "!=": operator.ne, "=": operator.eq, "<": operator.lt}


def declared(env: Mapping[str, str]) -> list[str]:
    """The expressions that must all hold. With none for CUDA, the hook derives one from CUDA_VERSION."""
    found = [v for k, v in env.items() if k.startswith("NVIDIA_REQUIRE_") and "JETPACK" not in k and v.strip()]
    if not env.get("NVIDIA_REQUIRE_CUDA") and versions.parts(env.get("CUDA_VERSION", "")):
        found.append(f"cuda>={versions.trim(env['CUDA_VERSION'], 2)}")
    return found


def met(expressions: list[str], host: Mapping[str, str | None]) -> bool | None:
    """`host` gives `cuda`, `driver`, `arch` and `brand`. None means that the answer depends on a missing one."""
    return _all([_any([_all([_term(t, host) for t in alt.split(",")]) for alt in e.split()]) for e in expressions])


def _all(answers: list[bool | None]) -> bool | None:
    return False if False in answers else None if None in answers else True


def _any(answers: list[bool | None]) -> bool | None:
    return True if True in answers else None if None in answers else False


def _term(term: str, host: Mapping[str, str | None]) -> bool | None:
    found = _TERM.fullmatch(term)
    if not found or not (actual := host.get(found[1])):
        return None
    compare = _OPERATORS.get(found[2], operator.gt)
    if found[1] == "brand":
        return bool(compare(actual.lower(), found[3].lower()))
    return bool(compare(_padded(actual), _padded(found[3])))


def _padded(version: str) -> tuple[int, ...]:
    return (*versions.parts(version), 0, 0, 0, 0)[:4]
