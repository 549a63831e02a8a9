"""CUDA toolkits, and the drivers and GPUs that go with them."""

from dataclasses import dataclass
from functools import cache

from validator.catalog.tables import table
from validator.util import versions

_FIRST_GPU_OF_THE_TABLE = 80
_WINDOWS_ON_LINUX_BRANCHES = {
    *("545.84", "545.92", "555.85", "555.99", "560.70", "560.76", "560.81", "560.94", "565.90"),
    *("580.88", "580.97", "595.79", "610.88"),
}


@dataclass(frozen=True)
class Toolkit:
    """One X.Y release of CUDA, with the drivers and the GPUs that it works with."""

    driver: str
    """The oldest Linux driver that compiles this toolkit's PTX."""
    minor_compat_driver: str
    """The oldest Linux driver that runs this toolkit's cubins."""
    ptx: str
    archs: list[int]
    """The sm numbers that its NVRTC accepts."""


@cache
def toolkit(cuda: str) -> Toolkit | None:
    row = table("toolkits").get(versions.trim(cuda, 2))
    return Toolkit(**row) if row else None


def known() -> list[str]:
    """Returns every X.Y in the table, oldest first."""
    return list(table("toolkits"))


@cache
def driver_cuda(driver: str, on_jetson: bool = False) -> str | None:
    """Returns the newest known CUDA that this driver's branch implements.

    It is for when the driver itself cannot be asked.
    """
    branch = versions.parts(driver)[:1]
    if on_jetson and branch == (540,):  # JetPack 6 has kept one branch, and went from CUDA 12.2 to 12.6 with 540.4.
        return "12.2" if (540,) < versions.parts(driver) < (540, 4) else "12.6"
    served = [cuda for cuda, row in table("toolkits").items() if versions.parts(row["driver"])[:1] <= branch]
    return served[-1] if served else None


@cache
def newest_up_to(cuda: str | None) -> str | None:
    """Returns the newest known toolkit that is no newer than this CUDA.

    A driver may name a CUDA that never had a toolkit, as 565 names 12.7.
    """
    served = [release for release in known() if versions.parts(release) <= versions.parts(cuda or "")[:2]]
    return served[-1] if served else None


@cache
def first_for(sm: int) -> Toolkit | None:
    """Returns the toolkit that came out with this GPU, or None if the GPU is older than the table or unknown to it."""
    knowing = (Toolkit(**row) for row in table("toolkits").values() if sm in row["archs"])
    return next(knowing, None) if sm >= _FIRST_GPU_OF_THE_TABLE else None


def first_driver(sm: int) -> str | None:
    first = first_for(sm)
    return first.driver if first else None


@cache
def writing_ptx(ptx: str) -> str | None:
    """Returns the first toolkit that writes this version of the PTX language, or None if it is outside the table."""
    return next((cuda for cuda, row in table("toolkits").items() if row["ptx"] == ptx), None)


def last_branch(sm: int) -> int | None:
    """Returns the last driver branch for a GPU that NVIDIA has retired."""
    if sm < 50:
        return 470
    return 580 if sm < 75 else None


@cache
def branches_for(sm: int) -> tuple[str, ...]:
    """Returns the known driver branches that support this GPU, oldest first."""
    first, last = versions.parts(first_driver(sm) or "0")[0], last_branch(sm)
    branches = sorted({versions.parts(row["driver"])[0] for row in table("toolkits").values()})
    return tuple(str(branch) for branch in branches if first <= branch <= (last or branch))


def is_windows_driver(driver: str) -> bool:
    """Tells whether a driver's version is one for Windows.

    Linux has two-part numbers too (570.169), but its branches go in fives, and Windows mostly counts on (572.83).
    """
    numbers = versions.parts(driver)
    return driver in _WINDOWS_ON_LINUX_BRANCHES or (len(numbers) == 2 and numbers[0] > 450 and numbers[0] % 5 != 0)


def newest() -> Toolkit:
    return Toolkit(**table("toolkits")[known()[-1]])
