"""What a plan for several hosts recommends."""

from pydantic import Field

from validator.results.record import Record
from validator.results.verdicts import Verdict


class Placement(Record):
    """A cell, and the hosts that it is meant for."""

    cell: str
    verdicts: dict[str, Verdict] = Field(description="The predicted verdict on each of those hosts.")


class DriverMove(Record):
    host: str
    driver: str = Field(description="The oldest driver, or branch, that is enough.")


class Upgrade(Placement):
    """A cell, with the verdicts that it would have after some hosts had moved to newer drivers."""

    moves: list[DriverMove]


class FleetAnswer(Record):
    """What a plan for several hosts comes to."""

    best: Placement | None = Field(description="The cell to measure first. Null if none can work on any host.")
    suits_all: bool = Field(description="That cell is predicted to pass, or to be limited, on every host.")
    fewest_images: list[Placement] = Field(
        default=[], description="The fewest cells that together do better than the best one alone, if any do."
    )
    unserved: list[str] = Field(default=[], description="The hosts on which no cell can work.")
    upgrade: Upgrade | None = Field(
        default=None, description="The smallest one after which a cell suits every host or, if one does, passes on all."
    )
    ranking: list[str] = Field(default=[], description="The ids of all cells, the best first.")
