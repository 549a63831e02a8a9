"""The indexes that a project adds to the site's own, which of them each package may come from, and their logins."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from validator.matrix.model import Package
from validator.resolving import pin_overrides
from validator.sources import site_settings
from validator.sources.indexes import LINKS, WHEELHOUSE
from validator.sources.site_settings import Sources

_URL = re.compile(r"https?://\S+")
_SITES_OWN = "the site's own"
_OLD_PUBLIC_BUILDS = "storage.googleapis.com/jax-releases/"
"""Many projects still name this page, although it has only old builds of packages that have moved to PyPI."""


@dataclass(frozen=True)
class ExtraIndexes:
    """The places that a project adds to the site's own, with the rules for which of them serves a package.

    Anyone can publish a private package's name, so the main index is asked only for what no other place has.
    """

    links: tuple[str, ...] = ()
    ordered: tuple[str, ...] = ()
    """The extra indexes. The first that has a package serves it, as in uv."""
    defaults: tuple[str, ...] = ()
    """Those that are named by `--index-url`. They come after the extra ones."""
    bound: tuple[tuple[str, str], ...] = ()
    """Packages that come from one index and no other, each with that index."""
    confined: tuple[tuple[str, str], ...] = ()
    """Packages for which a default index takes the main one's place, each with that index."""
    public: tuple[str, ...] = ()
    """What torch needs, which the main index may always serve."""
    pinned_files: tuple[str, ...] = ()
    """The SHA-256 of each file that the project pins. Among the files of a release, such a one is taken first."""

    @property
    def places(self) -> tuple[str, ...]:
        own = (index for _, index in self.bound if index != _SITES_OWN)
        return tuple(dict.fromkeys((*self.links, *self.ordered, *self.defaults, *own)))

    def places_for(self, project: str, site: Sequence[str], has_it: Callable[[str], bool]) -> list[str]:
        """Returns the places that may serve a package. `site` are the site's own, and `has_it` asks one place."""
        own = [index for name, index in self.bound if name == project]
        wheelhouse = [place for place in site if place == WHEELHOUSE]
        if pin_overrides.is_of_the_stack(project) or _SITES_OWN in own:
            return [*site]
        if own:
            return [*filter(has_it, own)] or wheelhouse or own
        if project in pin_overrides.COMPANIONS:
            return [*site, *self.links, *self.ordered, *self.defaults]
        is_public = project in self.public
        default = None if is_public else dict(self.confined).get(project)
        defaults = list(self.defaults)
        if default is not None:  # It is empty for --no-index.
            defaults = [default] if default else []
        first = [*islice(filter(has_it, [*self.ordered, *defaults]), 1)]
        links = [*filter(has_it, self.links)]
        if first or (not is_public and any(_OLD_PUBLIC_BUILDS not in link for link in links)):
            return [*links, *first]
        if default is not None:
            return [*links, *wheelhouse, *defaults]
        return wheelhouse if not is_public and any(map(has_it, wheelhouse)) else [*links, *site]


def from_packages(packages: Sequence[Package], sources: Sources) -> tuple[ExtraIndexes, list[str]]:
    """Returns the indexes that the packages and the site add, and notes on those that were passed over.

    There is a note for each line that names PyTorch's own index, since a cell's axes choose that one.
    """
    places = [package for package in packages if package.kind in ("index", "links")]
    passed_over = [package for package in places if pin_overrides.is_torch_index(package.text, sources.torch_index)]
    places = [package for package in places if package not in passed_over]
    links = [p.text if "://" in p.text else Path(p.text).as_uri() for p in places if p.kind == "links"]
    ordered = [*(p.text for p in places if p.kind == "index" and not p.is_index_url), *sources.extra_indexes]
    defaults = [package.default_index for package in packages if package.default_index]
    bound = [
        (pin_overrides.name_of(package), _SITES_OWN if _is_main(package.index, sources) else package.index)
        for package in packages
        if package.index and not pin_overrides.is_torch_index(package.index, sources.torch_index)
    ]
    hashes = {digest.removeprefix("sha256:") for package in packages for digest in package.hashes}
    indexes = ExtraIndexes(
        links=tuple(dict.fromkeys(LINKS + link for link in links)),
        ordered=tuple(dict.fromkeys(url for url in ordered if _is_extra(url, sources))),
        defaults=tuple(dict.fromkeys(url for url in defaults if _is_extra(url, sources))),
        bound=tuple(dict.fromkeys(bound)),
        pinned_files=tuple(sorted(hashes)),
    )
    lines = dict.fromkeys(f"{package.text} ({package.where})" for package in passed_over)
    return indexes, [f"the cell's axes choose torch's index, so {line} gave way" for line in lines]


def with_confining_indexes(packages: Sequence[Package], sources: Sources) -> list[Package]:
    """Clears each `default_index` that is the main or torch's index, or all if the main one is named as an extra."""
    extra = (package.text for package in packages if package.kind == "index" and not package.is_index_url)
    names_main = any(_is_main(url, sources) for url in extra)
    return [
        replace(package, default_index=None)
        if package.default_index and (names_main or not _is_extra(package.default_index, sources))
        else package
        for package in packages
    ]


def _is_main(url: str, sources: Sources) -> bool:
    return url in (site_settings.pypi(), sources.index)


def _is_extra(url: str, sources: Sources) -> bool:
    return not (_is_main(url, sources) or pin_overrides.is_torch_index(url, sources.torch_index))


def _addresses(package: Package) -> Iterator[str]:
    is_an_address = package.kind == "index" or (package.kind == "links" and package.text.startswith("${"))
    if is_an_address:
        yield package.text
    else:
        yield from _URL.findall(package.text)
    for url in filter(None, (package.index, package.default_index)):
        if url.startswith(LINKS):
            yield from _URL.findall(url)
        else:
            yield url


def without_logins(package: Package) -> Package:
    """Returns the package with the variables in its addresses filled in, and their logins left out."""
    for url in dict.fromkeys(_addresses(package)):
        bare = site_settings.address(package.where, url)[0]
        slash = "/" if package.kind == "links" and url.endswith("/") else ""
        whole = re.compile(rf"{re.escape(url)}(?!\S)")
        package = replace(
            package,
            text=whole.sub((bare + slash).replace("\\", r"\\"), package.text),
            index=package.index and whole.sub(bare.replace("\\", r"\\"), package.index),
            default_index=bare if package.default_index == url else package.default_index,
        )
    return package


def with_logins(sources: Sources, packages: Sequence[Package]) -> Sources:
    """Returns the site's sources, with the logins from the packages' addresses or from ~/.netrc."""
    places = {url: package.where for package in packages for url in _addresses(package)}
    urls = {
        f"{where}, address {n}": site_settings.address(where, url) for n, (url, where) in enumerate(places.items(), 1)
    }
    return replace(sources, logins={**site_settings.logins_for(urls), **sources.logins})
