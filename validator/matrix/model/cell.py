"""One combination of values, its id, and the selectors that match it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from validator import versions
from validator.errors import DoesNotExist

AXES = ("cuda", "cudnn", "torch", "python", "os", "flavor", "image")
DEFAULTS = {"cudnn": "bundled", "flavor": "runtime"}

Row = Mapping[str, str]
"""Values by axis. As a selector, it matches the cells that have all of them."""


def value_matches(axis: str, wanted: str, actual: str | None) -> bool:
    if actual is None:
        return False
    return wanted == actual or (axis not in ("os", "image") and versions.matches(wanted, actual))


def is_torch_source(value: str) -> bool:
    """Whether a value on the torch axis names a wheel or an index, not a version."""
    return value.endswith(".whl") or "://" in value


def _brief(value: str) -> str:
    """A wheel by its file's version, and an index by the end of its address."""
    if value.endswith(".whl"):
        return "wheel-" + "-".join(re.split(r"[/\\]", value)[-1].removesuffix(".whl").split("-")[1:3])
    return "index-" + re.sub(r"[^\w.]+", "-", value.partition("://")[2]).strip("-") if "://" in value else value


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
    dockerfile: str | None = None
    """The user's own Dockerfile, as the matrix names it, if the cell is built from that."""
    arch: str | None = field(default=None, compare=False)
    """The CPU architecture, if a workflow runs it on only one."""

    @classmethod
    def of(cls, row: Row, included: bool = False) -> "Cell":
        """From values by axis, as `requested` gives them."""
        values: dict[str, Any] = {key: value for key, value in row.items() if key in (*AXES, "dockerfile")}
        return cls(**values, included=included)

    @property
    def is_built(self) -> bool:
        """Whether validator puts it together from a base and wheels."""
        return bool(self.torch and not self.dockerfile)

    @property
    def needs_images(self) -> bool:
        return bool(self.image or self.dockerfile or self.cudnn == "image")

    @property
    def requested(self) -> dict[str, str]:
        values = {axis: getattr(self, axis) for axis in ("dockerfile", *AXES)}
        if self.is_built:
            values["cudnn"] = self.cudnn or DEFAULTS["cudnn"]
        return {axis: value for axis, value in values.items() if value}

    @property
    def id(self) -> str:
        """Made from the requested values alone. Defaults are left out, so spelling one out changes nothing."""
        if self.image:
            return f"image:{self.image}"
        words = []
        for axis, value in self.requested.items():
            if axis == "dockerfile":
                words.append(axis)
            elif value != DEFAULTS.get(axis) or (axis == "flavor" and self.dockerfile):
                value = _brief(value)
                label = {"python": "py", "os": "", "flavor": ""}.get(axis, axis)
                words.append(label + value if value[0].isdigit() or not label else f"{label}-{value}")
        return "-".join(words) or "current-environment"

    def require_arch(self, arch: str) -> None:
        if self.arch not in (None, arch):
            raise DoesNotExist(
                "other-cpu-architecture", f"the workflow runs this row on {self.arch} only, not on {arch}"
            )

    def matches(self, selector: Row) -> bool:
        defaults = {} if self.image else DEFAULTS
        return all(value_matches(a, value, getattr(self, a) or defaults.get(a)) for a, value in selector.items())
