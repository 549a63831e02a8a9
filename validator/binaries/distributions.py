"""Which distribution installed which file, from their RECORDs, and which files two of them claim."""

from __future__ import annotations

import csv
import posixpath
import re
from collections import defaultdict
from typing import Iterator, NamedTuple

from . import names
from .model import Binary, Clash, Distribution, Listing
from .trees import Tree

_PATHS_KEPT = 8
_MODULE = re.compile(r"([A-Za-z_]\w*)(/.*)?(\.py|\.so)")
_SHARED_BY_ACCIDENT = re.compile(r"/__init__\.py$|-packages/(tests?|docs?|examples?|benchmarks?|scripts|tools)/")


class Claim(NamedTuple):
    owner: str
    sha256: str
    size: str


class Ownership:
    def __init__(self, listing: Listing, tree: Tree) -> None:
        self._tree = tree
        self._claims: dict[str, dict[str, Claim]] = defaultdict(dict)
        records = [(path, text) for path, text in listing.texts if path.endswith("/RECORD")]
        self.distributions = tuple(self._take(path, text) for path, text in records if "/_vendor/" not in path)

    def _take(self, record: str, text: str) -> Distribution:
        site, folder = posixpath.split(posixpath.dirname(record))
        name, _, version = folder[: -len(".dist-info")].rpartition("-")
        name, modules, absent = names.normalise(name), set(), []
        for file, sha256, size in _rows(text):
            path = posixpath.normpath(posixpath.join(site, file)) if ".." in file else f"{site.rstrip('/')}/{file}"
            self._claims[path][name] = Claim(name, sha256.partition("=")[2], size)
            module = _MODULE.fullmatch(re.sub(r"\.(cpython[\w-]+|abi3)\.so$", ".so", file) if ".so" in file else file)
            if module:
                modules.add(module[1])
            if ".so" in file and names.is_shared_library(file) and not self._tree.binary(path):
                absent.append(path)
        return Distribution(name, version, site, tuple(sorted(modules)), tuple(absent))

    def owner(self, binary: Binary) -> str | None:
        claims = list(self._claims.get(binary.path, {}).values())
        winners = self._winners(binary, claims) if len(claims) > 1 else claims
        # Of two that install the same bytes, the GPU build is the one that the file matters to.
        return max((claim.owner for claim in winners or claims), key=names.has_gpu_in_name, default=None)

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


def _rows(record: str) -> Iterator[list[str]]:
    """Yields a RECORD's rows for modules, shared libraries and what may be programs."""
    for line in record.splitlines():
        file = line.partition(",")[0]
        if file.endswith((".h", ".pyc", ".cuh", ".hpp", ".pyi")):
            continue
        row = next(csv.reader([line[:8192].replace("\0", "")])) if file.startswith('"') else line.split(",")
        if len(row) == 3 and (row[0].endswith(".py") or ".so" in row[0] or names.may_be_program(row[0][-16:])):
            yield row
