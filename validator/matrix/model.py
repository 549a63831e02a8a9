"""What a matrix file says, once it is normalised."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from validator import versions

AXES = ("cuda", "cudnn", "torch", "python", "os", "flavor", "image")
DEFAULTS = {"cudnn": "bundled", "flavor": "runtime"}

Row = Mapping[str, str]
"""Values by axis. As a selector, it matches the cells that have all of them."""


def value_matches(axis: str, wanted: str, actual: str | None) -> bool:
    if actual is None:
        return False
    return wanted == actual or (axis not in ("os", "image") and versions.matches(wanted, actual))


@dataclass(frozen=True)
class Cell:
    cuda: str | None = None
    cudnn: str | None = None
    torch: str | None = None
    python: str | None = None
    os: str | None = None
    flavor: str | None = None
    image: str | None = None
    included: bool = field(default=False, compare=False)
    """An `include` row named it, so the user counts on it to exist."""

    @property
    def requested(self) -> dict[str, str]:
        values = {axis: getattr(self, axis) for axis in AXES}
        if self.torch:
            values["cudnn"] = self.cudnn or DEFAULTS["cudnn"]
        return {axis: value for axis, value in values.items() if value}

    @property
    def id(self) -> str:
        """Made from the requested values alone. Defaults are left out, so spelling one out changes nothing."""
        if self.image:
            return f"image:{self.image}"
        words = []
        for axis, value in self.requested.items():
            if value != DEFAULTS.get(axis):
                label = {"python": "py", "os": "", "flavor": ""}.get(axis, axis)
                words.append(label + value if value[0].isdigit() or not label else f"{label}-{value}")
        return "-".join(words) or "current-environment"

    def matches(self, selector: Row) -> bool:
        defaults = {} if self.image else DEFAULTS
        return all(value_matches(a, value, getattr(self, a) or defaults.get(a)) for a, value in selector.items())


@dataclass(frozen=True)
class Expectation:
    selector: Row
    verdict: str = "fail"
    cause: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Site:
    """Where images and wheels come from. Values may hold `${VARIABLE}`, which is filled in when a run starts."""

    base_image: str | None = None
    index_url: str | None = None
    torch_index_url: str | None = None
    apt_mirror: str | None = None
    python_mirror: str | None = None
    wheelhouse: str | None = None
    ca_bundle: str | None = None
    http_proxy: str | None = None
    https_proxy: str | None = None
    no_proxy: str | None = None
    network: str | None = None


@dataclass(frozen=True)
class Include:
    row: Row
    where: str


@dataclass(frozen=True)
class Matrix:
    source: str
    """The file's name, for messages."""
    axes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    include: tuple[Include, ...] = ()
    exclude: tuple[Row, ...] = ()
    expect: tuple[Expectation, ...] = ()
    require: tuple[str, ...] = ()
    suite: str | None = None
    timeout: float | None = None
    site: Site = field(default_factory=Site)

    def expectation(self, cell: Cell) -> Expectation | None:
        return next((expected for expected in self.expect if cell.matches(expected.selector)), None)
