"""The indexes that a project adds to the site's own, and the logins for them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from validator.matrix.model import Package
from validator.resolving import giving_way
from validator.sources import site_settings
from validator.sources.indexes import LINKS, WHEELHOUSE
from validator.sources.site_settings import Sources

_URL = re.compile(r"https?://\S+")


@dataclass(frozen=True)
class ExtraIndexes:
    shared: tuple[str, ...] = ()
    """Any package may come from these, except torch and the libraries that go with it."""
    bound: tuple[tuple[str, str], ...] = ()
    """Packages that come from one index and no other, each with that index."""

    @property
    def places(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.shared, *(index for _, index in self.bound))))

    def allows(self, place: str, project: str, is_the_sites: bool) -> bool:
        if giving_way.is_of_the_stack(project):
            return is_the_sites
        if own := [index for name, index in self.bound if name == project]:
            return place in (*own, WHEELHOUSE)
        return is_the_sites or place in self.shared


def of(packages: Sequence[Package], sources: Sources) -> tuple[ExtraIndexes, list[str]]:
    """With a note for each line that names PyTorch's own index, since a cell's axes choose that one."""

    def is_extra(url: str) -> bool:
        return url not in (site_settings.pypi(), sources.index) and not giving_way.is_torch_index(
            url, sources.torch_index
        )

    shared, bound, passed_over = [], [], []
    for package in packages:
        if package.kind in ("index", "links") and giving_way.is_torch_index(package.text, sources.torch_index):
            passed_over.append(f"{package.text} ({package.where})")
        elif package.kind == "links":
            shared.append(LINKS + (package.text if "://" in package.text else Path(package.text).as_uri()))
        elif package.kind == "index" and is_extra(package.text):
            shared.append(package.text)
        elif package.index and is_extra(package.index):
            bound.append((giving_way.name_of(package), package.index))
    notes = [f"the cell's axes choose torch's index, so {line} gave way" for line in dict.fromkeys(passed_over)]
    return ExtraIndexes(tuple(dict.fromkeys(shared)), tuple(dict.fromkeys(bound))), notes


def _addresses(package: Package) -> Iterator[str]:
    yield from [package.text] if package.kind == "index" else _URL.findall(package.text)
    yield from [package.index] if package.index else []


def without_logins(package: Package) -> Package:
    """With the variables in its addresses filled in."""
    for url in _addresses(package):
        bare = site_settings.address(package.where, url)[0]
        bare += "/" if package.kind == "links" and url.endswith("/") else ""
        package = replace(
            package, text=package.text.replace(url, bare), index=bare if package.index == url else package.index
        )
    return package


def with_logins(sources: Sources, packages: Sequence[Package]) -> Sources:
    """The site's sources, with the logins from the packages' addresses or from ~/.netrc."""
    places = {url: package.where for package in packages for url in _addresses(package)}
    urls = {
        f"{where}, address {n}": site_settings.address(where, url) for n, (url, where) in enumerate(places.items(), 1)
    }
    return replace(sources, logins={**site_settings.logins_for(urls), **sources.logins})
