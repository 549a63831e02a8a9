"""Which releases of torchvision and torchaudio go with which torch. Not all of them say so in their metadata."""

from __future__ import annotations

from typing import Iterable, Tuple

Version = Tuple[int, ...]

NAMES = ("torchvision", "torchaudio")
_LAST_SERIES = {"torchvision": ((2, 14), (0, 29, 2)), "torchaudio": ((2, 11), (2, 11, 1))}
"""The torch from which on one series serves every later torch too, and the newest known release of that series."""


def _own_series(name: str, torch: Version) -> Version:
    """Returns the first two numbers of the releases that are made together with this torch, if any are."""
    major, minor = torch[:2]
    if name == "torchvision":
        return 0, minor + (15 if major >= 2 else 1)
    return (major if major >= 2 else 0), minor


def _text(version: Version) -> str:
    return ".".join(map(str, version))


def release(name: str, torch: Version, offered: Iterable[Version] = ()) -> str:
    """Returns the release that goes with a torch: one of those that an index has `offered`, or else the known one."""
    last_torch, newest = _LAST_SERIES[name]
    patch = (*torch, 0)[2] + (torch[:2] == (2, 0))  # The first releases for torch 2.0 were withdrawn.
    own = (*_own_series(name, torch), patch)
    fitting = [version for version in offered if min(own[:2], newest[:2]) <= version[:2] <= own[:2]]
    if own in fitting:
        return _text(own)
    return _text(max(fitting, default=newest if torch[:2] > last_torch else own))


def requirement(name: str, torch: Version) -> str:
    """Returns the requirement to recommend beside a torch."""
    last_torch, newest = _LAST_SERIES[name]
    if torch[:2] >= last_torch:
        return f"{name}=={_text(newest[:2])}.*"
    return f"{name}=={release(name, torch)}"


def constraint(name: str, torch: Version) -> str:
    """Returns a constraint that allows every release that may go with a torch, nightly ones included."""
    own = _own_series(name, torch)
    oldest = min(own, _LAST_SERIES[name][1][:2])
    return f"{name}>={_text(oldest)}.dev0,<{own[0]}.{own[1] + 1}.dev0"


def torch_of(name: str, version: Version) -> str | None:
    """Returns the torch that a release was made for, or None if it is unknown or serves several."""
    torches = [(major, minor, patch) for major in (1, 2) for minor in range(14) for patch in range(3)]
    fitting = (torch for torch in torches if (1, 7) <= torch < _LAST_SERIES[name][0])
    found = [torch for torch in fitting if f"{release(name, torch)}.".startswith(f"{_text(version)}.")]
    return _text(found[0][: len(version)]) if found and len(version) > 1 else None
