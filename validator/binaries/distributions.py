"""Which package installed which file, what each package requires, and which files two of them claim."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from typing import Collection, NamedTuple

from . import names, records
from .model import Binary, Clash, Distribution, Listing
from .records import Record
from .trees import Tree

_PATHS_KEPT = 8
_MODULE = re.compile(r"([A-Za-z_]\w*)(/.*)?(\.py|(\.cpython[\w-]+|\.abi3)?\.so)")
_SHARED_BY_ACCIDENT = re.compile(r"/__init__\.py$|-packages/(tests?|docs?|examples?|benchmarks?|scripts|tools)/")


class Claim(NamedTuple):
    owner: str
    sha256: str
    size: str


class Ownership:
    def __init__(self, listing: Listing, tree: Tree) -> None:
        self._tree = tree
        self._records = records.read(dict(listing.texts))
        self._claims: dict[str, dict[str, Claim]] = defaultdict(dict)
        """By path, what the wheels' RECORDs say."""
        self._listed: dict[str, list[tuple[str, str]]] = defaultdict(list)
        """By a file's name, the paths and their owners in the lists that have no hashes."""
        for record in self._records:
            for file in record.files:
                if file.size or record.manager == "pip":
                    self._claims[file.path][record.name] = Claim(record.name, file.sha256, file.size)
                else:
                    self._listed[posixpath.basename(file.path)].append((file.path, record.name))

    def distributions(self, owners: Collection[str | None]) -> tuple[Distribution, ...]:
        """Returns the packages of the Python and conda environments, and those of the rest that are among `owners`."""

        def is_in_an_environment(record: Record) -> bool:
            # setuptools also leaves its metadata in a tree of source code that was only built.
            is_installed = "-packages" in record.site or bool(record.files)
            return is_installed if record.is_python else record.manager == "conda"

        kept = [record for record in self._records if is_in_an_environment(record)]
        kept += [record for record in self._records if record.name in owners and not is_in_an_environment(record)]
        extras = _extras_asked_for(kept)
        return tuple(self._distribution(record, extras[record.name]) for record in kept)

    def _distribution(self, record: Record, extras: set[str]) -> Distribution:
        site, modules, absent = f"{record.site.rstrip('/')}/", set(record.top_level), []
        for path in (file.path for file in record.files if record.is_python):
            if path.startswith(site) and (module := _MODULE.fullmatch(path, len(site))):
                modules.add(module[1])
            if ".so" in path and path in self._claims and names.is_shared_library(path) and not self._tree.binary(path):
                absent.append(path)
        requires = {one.name for one in record.requirements if _applies(one, extras)} - {record.name}
        return Distribution(
            record.name,
            record.version,
            record.site,
            modules=tuple(sorted(modules)),
            absent=tuple(absent),
            manager=record.manager,
            published=record.is_manylinux or record.manager != "pip",
            requires=tuple(sorted(requires)),
        )

    def owner(self, binary: Binary) -> str | None:
        path = binary.path.partition("!/")[0]  # A jar's members belong to the jar's owner.
        claims = list(self._claims.get(path, {}).values())
        if not claims:
            return self._owner_without_hash(path)
        winners = self._winners(binary, claims) if len(claims) > 1 and path == binary.path else claims
        # Of two that install the same bytes, the GPU build is the one that the file matters to.
        return max((claim.owner for claim in winners or claims), key=names.has_gpu_in_name)

    def _owner_without_hash(self, path: str) -> str | None:
        for listed, owner in self._listed.get(posixpath.basename(path), ()):
            if self._tree.resolve(listed) == path:  # dpkg lists /lib, which is a link to /usr/lib.
                return owner
        for record in self._records:
            if record.top_level and path.startswith(f"{record.site}/"):
                top = re.split(r"[/.]", path[len(record.site) + 1 :])[0]
                if top in record.top_level:
                    return record.name
        return None

    def _winners(self, binary: Binary, claims: list[Claim]) -> list[Claim]:
        """Returns the claims that the file matches.

        The size nearly always tells, which spares hashing a gigabyte.
        """
        fitting = [claim for claim in claims if claim.size == str(binary.size)]
        if len({claim.sha256 for claim in fitting}) < 2:
            return fitting
        sha256 = self._tree.sha256(binary)
        return [claim for claim in fitting if claim.sha256 == sha256]

    def clashes(self, binaries: list[Binary]) -> tuple[Clash, ...]:
        """Returns the clashes between distributions that involve a GPU package.

        `binaries` are the ones that concern the GPU, with their owners.
        """
        contested: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for path, claims in self._claims.items():
            differ = len(claims) > 1 and len({claim.sha256 for claim in claims.values() if claim.sha256}) > 1
            if differ and not _SHARED_BY_ACCIDENT.search(path):
                contested[tuple(sorted(claims))].append(path)
        with_gpu_code = {binary.owner for binary in binaries}
        return tuple(
            self._clash(owners, paths, binaries)
            for owners, paths in sorted(contested.items())
            if any(owner in with_gpu_code or names.has_gpu_in_name(owner) for owner in owners)
        )

    def _clash(self, owners: tuple[str, ...], paths: list[str], binaries: list[Binary]) -> Clash:
        losers: set[str] = set()
        lost_device_code = False
        for binary in filter(None, (self._tree.binary(path) for path in paths if names.is_shared_library(path))):
            winners = self._winners(binary, list(self._claims[binary.path].values()))
            losers |= set(owners) - {claim.owner for claim in winners}
            lost_device_code |= binary.is_nvidias
        sole_owners = {b.owner for b in binaries if len(self._claims.get(b.path, ())) == 1}
        harmful = lost_device_code or any(loser in sole_owners or names.has_gpu_in_name(loser) for loser in losers)
        paths = sorted(paths, key=lambda path: (not names.is_shared_library(path), path))
        return Clash(owners, tuple(sorted(losers)), tuple(paths[:_PATHS_KEPT]), len(paths), harmful)


def _applies(requirement: records.Requirement, extras: set[str]) -> bool:
    return not requirement.only_with or bool(extras.intersection(requirement.only_with))


def _extras_asked_for(installed: list[Record]) -> dict[str, set[str]]:
    """Returns, for each package, the extras that the installed packages ask for, directly or through other extras."""
    asking = [(record.name, one) for record in installed for one in record.requirements if one.extras]
    extras: dict[str, set[str]] = defaultdict(set)
    while new := [one for name, one in asking if _applies(one, extras[name]) and set(one.extras) - extras[one.name]]:
        for requirement in new:
            extras[requirement.name].update(requirement.extras)
    return extras
