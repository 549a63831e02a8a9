"""An audit as a grid of GPU generations by driver branches."""

from collections.abc import Iterable
from typing import NamedTuple

from validator import versions
from validator.catalog import architectures, toolkits
from validator.results import Audit, Reach, Verdict

_WIDELY_USED = ("470", "535", "550", "570", "580")


class Square(NamedTuple):
    verdict: Verdict
    text: str
    reason: str


def drivers(audit: Audit, named: Iterable[str | None] = ()) -> list[str]:
    """Every branch at which the answer changes, the widely used ones, the newest, and those of the named hosts."""
    limits = [driver for reach in audit.generations for driver in (reach.oldest_driver, reach.oldest_driver_for_all)]
    wanted = filter(None, [*_WIDELY_USED, toolkits.newest().driver, *limits, *named])
    return sorted({versions.trim(driver, 1) for driver in wanted}, key=versions.parts)


def square(audit: Audit, reach: Reach, driver: str) -> Square:
    def is_before(other: str | None) -> bool:
        return not other or versions.parts(driver) < versions.parts(other)[:1]

    if driver not in toolkits.branches_for(architectures.sm(reach.compute_capability)):
        return Square("skip", "unsupported", f"driver {driver} does not support this GPU")
    if audit.broken:
        return Square("fail", "broken", "it cannot run anywhere as it is")
    if reach.code == "none":
        return Square("fail", "no code", f"no code for this GPU in {', '.join(reach.code_set_by)}")
    if is_before(reach.oldest_driver):
        return Square("fail", "old driver", f"this driver is too old for {', '.join(reach.driver_set_by)}")
    limits = [cause.summary for cause in audit.causes]
    if is_before(reach.oldest_driver_for_all):
        limits.append(f"this driver is too old for parts of {', '.join(reach.driver_for_all_set_by)}")
    if reach.parts_without_code:
        limits.append(f"no code for this GPU in {', '.join(reach.parts_without_code)}")
    if limits:
        return Square("limited", "limited", "; ".join(limits))
    if reach.code == "ptx":
        return Square("pass", "by PTX", f"the driver compiles the PTX of {', '.join(reach.code_set_by)} on first use")
    return Square("pass", "runs", "predicted to run")
