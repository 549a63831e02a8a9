"""Versions as text, compared by whole numeric components."""

import operator
import re
from collections.abc import Iterable
from functools import lru_cache

_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


@lru_cache(4096)
def parts(version: str) -> tuple[int, ...]:
    """Returns the leading numbers: `2.10.0+cu128` gives (2, 10, 0), and a word gives ()."""
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def trim(version: str, length: int) -> str:
    """Returns the first `length` numbers, as text."""
    return ".".join(map(str, parts(version)[:length]))


def matches(prefix: str, version: str) -> bool:
    """Tells whether `version` starts with `prefix` by whole components: 2.11 matches 2.11.0, and 2.1 does not."""
    wanted, _, wanted_build = prefix.partition("+")
    actual, _, actual_build = version.partition("+")
    components = wanted.split(".")
    return actual.split(".")[: len(components)] == components and wanted_build in ("", actual_build)


def within(wanted: str, version: str) -> bool:
    """Tells whether `version` lies in a range such as `>=2.8,!=2.9`.

    A bound stands for all its patches, as a prefix does.
    """

    def holds(bound: str) -> bool:
        number = bound.lstrip("<>=!~")
        sign, limit = bound.removesuffix(number), parts(number)
        actual = (*parts(version), *[0] * len(limit))[: len(limit)]
        if sign == "~=":
            return actual >= limit and actual[:-1] == limit[:-1]
        return bool(_OPERATORS[sign](actual, limit))

    return all(holds(bound.strip()) for bound in wanted.split(","))


def newest(versions: Iterable[str]) -> str:
    return max(versions, key=parts)


def build_of(cuda: str) -> str:
    """Returns torch's name for a CUDA version: 12.8.1 gives cu128."""
    return "cu" + trim(cuda, 2).replace(".", "")


def cuda_of(build: str) -> str:
    """Returns the CUDA version behind torch's name for it: cu128 gives 12.8."""
    digits = build.removeprefix("cu")
    return f"{digits[:-1]}.{digits[-1]}"
