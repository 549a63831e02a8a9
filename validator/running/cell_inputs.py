"""Gathers what the matrix gives each cell, so that a missing file or variable stops the run before any download."""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from validator import __version__
from validator.backends.bundle import UserRun
from validator.matrix import spellings, variables
from validator.matrix.model import Cell, Matrix, Package, UserCheck, is_torch_source
from validator.model import CellResult
from validator.probe import checks
from validator.probe.registry import Check
from validator.projects import dependencies
from validator.resolving import extra_indexes, user_files
from validator.running import records
from validator.running.options import DEFAULT_SUITE, DEFAULT_TIMEOUT
from validator.running.stages import Requested
from validator.sources import private_urls, site_settings
from validator.util import redact
from validator.util.caching import Once, fingerprint


def site_for(matrix: Matrix, cells: list[Cell]) -> site_settings.Sources:
    """Returns the site's sources, with the logins for the URLs on the torch axis and among the packages."""
    packages = dependencies.flatten([package for extras in matrix.extras for package in extras.packages]).packages
    torches = [Package("index", cell.torch, matrix.source) for cell in cells if cell.torch and "://" in cell.torch]
    return extra_indexes.with_logins(site_settings.prepare(matrix.site), [*packages, *torches])


def public_settings(matrix: Matrix) -> dict[str, str]:
    settings = asdict(matrix.site).items()
    return {key: private_urls.with_references(redact.without_login(value)) for key, value in settings if value}


def has_secrets(public: Mapping[str, str]) -> bool:
    return any(redact.VARIABLE.search(value) for value in public.values())


def checks_for(record: CellResult) -> list[Check]:
    """Returns the built-in checks that a resolved cell gets. One without torch gets none of torch's."""
    selected = checks.select(str(record.suite), record.required, record.extras)
    lacks_torch = record.is_built and not record.resolved.torch
    return [check for check in selected if not (lacks_torch and check.group == "torch")]


class CellInputs:
    def __init__(self, matrix: Matrix, pinned: Mapping[str, CellResult] | None) -> None:
        """Gathers the inputs of the matrix's cells.

        With `pinned`, every cell must repeat its record there.
        """
        self._matrix, self._pinned = matrix, pinned
        self._once = Once()

    def requested(self, cell: Cell, backend: str, log: str | None) -> Requested:
        matrix = self._matrix
        pinned = None
        if self._pinned is not None:
            pinned = self._pinned.get(cell.id) or CellResult(id=cell.id)
        extras, record = matrix.extras_for(cell), records.blank(cell, matrix)
        record.log, record.backend, record.suite = log, backend, matrix.suite or DEFAULT_SUITE
        written = {**(pinned.resolved.env if pinned else {}), **extras.env}
        record.resolved.env = variables.public_env(written)
        env = variables.fill(written, "env").values
        user_checks = tuple(self._once(check, partial(self._check, check)) for check in extras.checks)
        packages = extras.packages
        if cell.torch and is_torch_source(cell.torch) and "://" not in cell.torch:
            packages += (Package("wheel", spellings.path(cell.torch, Path(matrix.folder)), matrix.source),)
        record.inputs = fingerprint(
            [__version__, backend, record.suite, matrix.require, public_settings(matrix), env, extras.system_packages],
            [
                (replace(check, files={}), self._once(id(check), partial(user_files.digest_of_all, check.files)))
                for check in user_checks
            ],
            self._once(packages, partial(_state_of, packages)),
            pinned and pinned.resolved.model_dump(),
            *matrix.ignore,
            *([(record.sweep, record.seed, record.speed)] if record.extras else []),
        )
        return Requested(record, cell, extras, user_checks, env, pinned)

    def _check(self, check: UserCheck) -> UserRun:
        timeout = check.timeout or self._matrix.timeout or DEFAULT_TIMEOUT
        files = user_files.of_check(check)
        run = UserRun(
            check.name, check.kind, check.command, timeout, files, check.feature, check.optional, check.network
        )
        return replace(run, env=dict(check.env))


def _state_of(packages: tuple[Package, ...]) -> list[object]:
    """Returns a value that changes whenever a file behind these packages does."""
    state: list[object] = []
    for package in dependencies.flatten(packages).packages:
        paths = []
        if package.kind in ("wheel", "project"):
            paths = user_files.matching(Path(re.sub(r"\{\w+\}", "*", package.text)))
        state.append((package.kind, package.text, package.index, package.default_index, package.hashes, package.extras))
        if package.no_deps:
            state.append("--no-deps")
        for path in paths:
            files = user_files.of_project(path) if path.is_dir() else {path.name: path}
            state.append(user_files.digest_of_all(files))
    return state
