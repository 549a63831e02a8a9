"""Works out what each binary needs and cannot get."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Iterable, Sequence

from . import names
from .model import Binary, Listing
from .reading import TORCH_SYMBOL
from .trees import Tree

_SYMBOLS_KEPT = 5
_C_LIBRARY = re.compile(r"ld(64|-linux[\w-]*)\.so|lib(c|m|dl|rt|pthread|util)\.so")
_TORCH_SYMBOL = re.compile(TORCH_SYMBOL)


def configured_folders(texts: Iterable[tuple[str, str]]) -> list[str]:
    """Returns the folders in /etc/ld.so.conf and in the files that it customarily includes."""
    lines = (line for path, text in texts if path.startswith("/etc/") for line in text.splitlines())
    return [line.partition("#")[0].strip() for line in lines if line.lstrip().startswith("/")]


class Linker:
    """A model of the dynamic loader, which finds the libraries, versions and symbols that a binary lacks.

    `library_path` is searched after a binary's own RUNPATH. `complete` is false if the system was not read.
    """

    def __init__(self, listing: Listing, tree: Tree, library_path: Sequence[str], complete: bool) -> None:
        self._tree, self._library_path, self._complete = tree, library_path, complete
        self._by_name: dict[str, list[Binary]] = {}
        linked = ((path, tree.binary(path)) for path, _ in listing.links if names.is_shared_library(path))
        for path, binary in (*((b.path, b) for b in listing.binaries), *linked):
            if binary and "/stubs/" not in binary.path:
                for name in {posixpath.basename(path), binary.soname or binary.name}:
                    self._by_name.setdefault(name, []).append(binary)
        self._stems = {names.stem(name) for name in self._by_name}
        self._exporters = [binary for binary in listing.binaries if binary.exports]
        self._exports: dict[str, set[str]] = {}

    def link(self, binary: Binary) -> Binary:
        missing, off_path, from_outside = [], [], []
        for name in binary.needed:
            if names.is_driver_library(name) or self._on_path(binary, name):
                continue
            if not binary.program and _C_LIBRARY.match(name):  # The program that loads it has found these already.
                continue
            elsewhere = self._elsewhere(binary, name)
            if elsewhere:
                off_path.append(elsewhere[0].path)
            elif self._complete or (names.is_cuda_library(name) and names.stem(name) in self._stems):
                missing.append(name)  # A folder that brings its own CUDA is not meant to take another from the system.
            else:
                from_outside.append(name)
        return replace(
            binary,
            missing=tuple(missing),
            off_path=tuple(off_path),
            from_outside=tuple(from_outside),
            missing_versions=self._missing_versions(binary),
            missing_symbols=self._missing_symbols(binary)[:_SYMBOLS_KEPT],
        )

    def _on_path(self, binary: Binary, name: str) -> Binary | None:
        origin = posixpath.dirname(binary.path)
        triplet = f"{binary.machine.replace('ppc64le', 'powerpc64le')}-linux-gnu"
        defaults = [f"{prefix}/{folder}" for folder in (f"lib/{triplet}", "lib64", "lib") for prefix in ("", "/usr")]
        folders = (*binary.search_path, *self._library_path, *defaults)
        for path in [name] if "/" in name else (f"{folder}/{name}" for folder in folders):
            found = self._tree.binary(path.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
            if found and found.machine in (binary.machine, ""):
                return found
        return None

    def _elsewhere(self, binary: Binary, name: str) -> list[Binary]:
        """Returns the libraries of that name anywhere in the tree, the nearest first.

        Python packages often preload them.
        """
        fitting = [found for found in self._by_name.get(name, ()) if found.machine in (binary.machine, "")]
        return sorted(fitting, key=lambda found: -len(posixpath.commonprefix([found.path, binary.path])))

    def _missing_versions(self, binary: Binary) -> tuple[str, ...]:
        """Returns the symbol versions that the binary needs and that no copy of their library defines.

        Any copy will do, since conda's Python brings its own libstdc++ into the process.
        """
        missing = []
        for library, version in binary.needed_versions:
            copies = [*filter(None, [self._on_path(binary, library)]), *self._elsewhere(binary, library)]
            known = [copy.defined_versions for copy in copies if copy.defined_versions]
            if self._complete and known and not any(version in versions for versions in known):
                missing.append(version)
        return tuple(dict.fromkeys(missing))

    def _missing_symbols(self, binary: Binary) -> tuple[str, ...]:
        """Returns the symbols that the binary imports and that nothing exports.

        Symbols are judged only where the library that should export them is there and whole.
        """
        if not binary.imports:
            return ()
        exported = self._exported_near(binary)
        libraries = [copies[0] for name in binary.needed if (copies := self._elsewhere(binary, name))]
        whole = {library.name for library in libraries if not library.damage}
        has_torch = all(name in whole for name in binary.needed if names.is_torch_library(name))
        has_torch &= not any(b.damage for name in ("libtorch_cpu.so", "libc10.so") for b in self._by_name.get(name, ()))

        def is_judged(symbol: str) -> bool:
            if _TORCH_SYMBOL.match(symbol):
                return has_torch
            return any(name.startswith("libnccl.so" if symbol.startswith("nccl") else "libnvJitLink") for name in whole)

        return tuple(symbol for symbol in binary.imports if symbol not in exported and is_judged(symbol))

    def _exported_near(self, binary: Binary) -> set[str]:
        """Returns the symbols that are exported in the binary's own environment.

        An image can hold several environments, and an extension is held against the torch of its own. If its own has no
        torch, the whole tree counts.
        """
        site = "".join(binary.path.rpartition("-packages/")[:2])
        if not any(other.is_torchs and other.path.startswith(site) for other in self._exporters):
            site = ""
        if site not in self._exports:
            near = (b for b in self._exporters if b.path.startswith(site) or b.is_nvidias)
            self._exports[site] = {symbol for exporter in near for symbol in exporter.exports}
        return self._exports[site]
