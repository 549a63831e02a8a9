"""From what the matrix asks for to a list of wheels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from validator.backends.interface import Backend
from validator.matrix import image_names
from validator.matrix.model import Matrix
from validator.model import CellResult
from validator.projects import dependencies
from validator.resolving import pin_overrides, user_packages
from validator.resolving.locks import Platform
from validator.resolving.stacks import Locks, Resolver, Stack, compiler_notes, with_system_needs
from validator.resolving.user_packages import Source, UserPackages
from validator.running import locked, locked_packages, user_dockerfiles
from validator.running.stages import BuiltCell, Chosen, ExistingCell, Requested, Resolved, with_resolved
from validator.util.caching import Once
from validator.util.tasks import Task

_NO_SYSTEM_PACKAGES = "system_packages were not installed, because the local backend leaves the host alone"


class CellResolver:
    def __init__(self, matrix: Matrix, backend: Backend, resolver: Resolver) -> None:
        self._matrix, self._backend, self._resolver = matrix, backend, resolver
        self.indexes = resolver.indexes
        self._once = Once()

    def choose(self, requested: Requested, task: Task) -> Chosen:
        cell, record, pinned = requested.cell, requested.record, requested.pinned
        arch = self._backend.machine.host.arch
        cell.require_arch(arch)
        if self._backend.name != "apptainer" and (cell.image or self._backend.has_images):
            earlier = pinned and pinned.resolved.image_pinned
            image_names.require_registry(earlier or cell.image or self._resolver.sources.base_image)
        if cell.dockerfile and self._matrix.dockerfile and not pinned:
            own = self._matrix.dockerfile
            return Chosen(record, user_dockerfiles.choose(cell, own, self._matrix, arch, self._resolver.indexes))
        if pinned:
            stack, locks = locked.pinned_stack(cell, pinned)
            if not stack:
                return Chosen(record, ExistingCell(pinned.resolved.image_pinned))
            platform = Platform(str(pinned.resolved.python), arch, self._backend.expected_platform(stack).glibc)
            asked = locked_packages.Asked(requested.extras, _test_tools(requested), stack, platform)
            locked_packages.check_coverage(pinned, asked, self._resolver, task)
            gave_way = [note for note in pinned.notes if note.startswith(pin_overrides.NOTE)]
            record = with_resolved(
                record, gave_way, imports=pinned.resolved.imports, built_from=pinned.resolved.built_from
            )
            built = BuiltCell(stack, UserPackages(), locks)
        elif cell.torch:
            built = self._built_cell(requested, task)
        else:
            image = cell.image and image_names.located(cell.image, self._matrix.folder)
            return Chosen(record, ExistingCell(image))
        torch, system = built.stack.torch, built.stack.system
        known = {"torch": torch.label, "system_packages": list(system.packages), "compiler": system.compiler}
        notes = [*torch.notes, *compiler_notes(built.stack, requested.env, self._backend.has_images)]
        return Chosen(with_resolved(record, notes, **known), built)

    def _built_cell(self, requested: Requested, task: Task) -> BuiltCell:
        stack, packages = self._resolver.stack(requested.cell, self._matrix.folder, task), requested.extras.packages
        own = self._once(
            packages, lambda: user_packages.sort(dependencies.flatten(packages).packages, self._resolver.indexes)
        )
        return BuiltCell(
            with_system_needs(stack, requested.cell, self._matrix, self._backend.has_images, own.sources), own
        )

    def lock(self, requested: Requested, chosen: Chosen, task: Task) -> Resolved:
        """Works out a first list of the cell's wheels.

        It is an estimate: the base's Python is not known yet, and the user's own wheels are not built or picked.
        """
        cell = chosen.subject
        if not isinstance(cell, BuiltCell):
            return Resolved(chosen.record, cell)
        # A path that leads to no wheel ends the cell before any download.
        cell.stack.matching_wheels(cell.own.wheel_patterns)
        platform = self._backend.expected_platform(cell.stack)
        own, wanted = None if cell.own.sources else cell.own, _test_tools(requested)
        locks = cell.locks or self._resolver.locks(
            cell.stack, platform, not self._backend.has_images, wanted, task, own
        )
        record = _with_locks(chosen.record, locks, platform)
        if requested.pinned:
            record = with_resolved(
                record, locked_packages.check_unchanged([*locks.torch, *locks.kernel], cell.stack, self._resolver, task)
            )
        if cell.stack.system.packages and not self._backend.has_images:
            record = with_resolved(record, [_NO_SYSTEM_PACKAGES])
        return Resolved(record, replace(cell, locks=locks))

    def final_lock(
        self,
        requested: Requested,
        record: CellResult,
        cell: BuiltCell,
        platform: Platform,
        built: Sequence[tuple[Source, Path]],
        task: Task,
    ) -> tuple[CellResult, Locks]:
        """Returns the updated record, and the locks for the base's real Python.

        They include the user's wheels, and those that were `built` from source.
        """
        if requested.pinned and cell.locks:
            return _with_locks(record, cell.locks, platform), cell.locks
        local = cell.stack.local_wheels(cell.own.wheel_patterns, platform)
        builds = {user_packages.requirement_for(wheel, source.extras): source for source, wheel in built}
        wheels = [*cell.own.requirements_for(local), *builds]
        local += [wheel for source, wheel in built if source.local]
        record = with_resolved(
            record, imports=[module for wheel in local for module in user_packages.modules_of(wheel)]
        )
        confined = [(text, source.default_index) for text, source in builds.items() if source.default_index is not None]
        own = replace(cell.own, confined=[*cell.own.confined, *confined])
        locks = self.locks(cell.stack, platform, [*_test_tools(requested), *wheels], task, own)
        record = with_resolved(record, built_from=[source.origin for source, _ in built if source.origin])
        return _with_locks(record, locks, platform), locks

    def locks(
        self, stack: Stack, platform: Platform, requirements: Sequence[str], task: Task, own: UserPackages | None = None
    ) -> Locks:
        """Returns locks that are ready to be installed: every wheel has its hash."""
        locks = self._resolver.locks(stack, platform, not self._backend.has_images, requirements, task, own)
        return self._resolver.with_hashes(locks, task)


def _test_tools(requested: Requested) -> list[str]:
    return ["pytest"] if any(check.kind == "pytest" for check in requested.checks) else []


def _with_locks(record: CellResult, locks: Locks, platform: Platform) -> CellResult:
    notes = [note for note in locks.notes if note not in record.notes]
    return with_resolved(record, notes, python=platform.python, **locks.as_recorded())
