"""CUDA toolkits, and the drivers and GPUs that go with them."""

from dataclasses import dataclass

from validator import versions
from validator.catalog.tables import table


@dataclass(frozen=True)
class Toolkit:
    driver: str
    """The oldest Linux driver that compiles this toolkit's PTX."""
    minor_compat_driver: str
    """The oldest Linux driver that runs this toolkit's cubins."""
    ptx: str
    archs: list[int]
    """The sm numbers that its NVRTC accepts."""


def toolkit(cuda: str) -> Toolkit | None:
    row = table("toolkits").get(versions.trim(cuda, 2))
    return Toolkit(**row) if row else None


def known() -> list[str]:
    """Every X.Y in the table, oldest first."""
    return list(table("toolkits"))


def driver_cuda(driver: str) -> str | None:
    """The newest known CUDA that this driver's branch implements, for when the driver itself cannot be asked."""
    branch = versions.parts(driver)[:1]
    served = [cuda for cuda, row in table("toolkits").items() if versions.parts(row["driver"])[:1] <= branch]
    return served[-1] if served else None
