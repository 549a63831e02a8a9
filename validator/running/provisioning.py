"""Takes a cell from what the matrix asks for to an environment that is ready to be probed."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from validator.backends.bundle import ProbePlan, UserRun
from validator.backends.interface import Backend, Base
from validator.catalog import images, requirements
from validator.judging.evidence import Wanted
from validator.matrix import image_names
from validator.matrix.model import Matrix, UserDockerfile
from validator.model import CellResult, OwnBuild
from validator.projects import dependencies, dockerfile_cells
from validator.resolving import pin_overrides, stacks, user_packages
from validator.resolving.resolver import BuiltCell, Request, Resolver
from validator.resolving.user_packages import Build
from validator.running import cell_inputs, locked
from validator.running.options import DEFAULT_TIMEOUT
from validator.running.stages import (
    Chosen,
    DockerfileCell,
    ExistingCell,
    OnBase,
    Provisioned,
    Requested,
    Resolved,
    Subject,
    with_resolved,
)
from validator.store.client import Environment
from validator.store.source_builds import WheelJob
from validator.util import versions
from validator.util.caching import Once
from validator.util.errors import CombinationFault
from validator.util.tasks import Task

_ARCHS_WITHOUT_A_GPU = "8.0"
_NO_SYSTEM_PACKAGES = "system_packages were not installed, because the local backend leaves the host alone"


class Provisioner:
    """The stages of a run up to the probe, on one backend."""

    def __init__(self, matrix: Matrix, backend: Backend, resolver: Resolver) -> None:
        self._matrix, self._backend, self.resolver = matrix, backend, resolver
        self._once = Once()

    def choose(self, requested: Requested, task: Task) -> Chosen:
        cell, record, pinned = requested.cell, requested.record, requested.pinned
        cell.require_arch(self.resolver.arch)
        if self._backend.name != "apptainer" and (cell.image or self._backend.has_images):
            earlier = pinned and pinned.resolved.image_pinned
            image_names.require_registry(earlier or cell.image or self.resolver.sources.base_image)
        if pinned:
            return self._as_pinned(requested, pinned, task)
        if cell.dockerfile and self._matrix.dockerfile:
            return Chosen(record, self._from_dockerfile(requested, self._matrix.dockerfile))
        if not cell.is_built:
            return Chosen(record, ExistingCell(cell.image and image_names.located(cell.image, self._matrix.folder)))
        built = self.resolver.choose(self._request(requested, task))
        return Chosen(_described(record, built), built)

    def _request(self, requested: Requested, task: Task) -> Request:
        named, backend = requested.extras.packages, self._backend
        packages = self._once(named, lambda: dependencies.flatten(named).packages)
        return Request(requested.cell, self._matrix, packages, backend.has_images, task, backend.expected_platform)

    def _as_pinned(self, requested: Requested, pinned: CellResult, task: Task) -> Chosen:
        earlier, built = pinned.resolved, locked.pinned_cell(self._request(requested, task), pinned, self.resolver)
        if not built:
            return Chosen(requested.record, ExistingCell(earlier.image_pinned))
        locked.check_coverage(built, earlier, self.resolver, task)
        gave_way = [note for note in pinned.notes if note.startswith(pin_overrides.NOTE)]
        record = with_resolved(requested.record, gave_way, imports=earlier.imports, built_from=earlier.built_from)
        return Chosen(_described(record, built), built)

    def _from_dockerfile(self, requested: Requested, dockerfile: UserDockerfile) -> DockerfileCell:
        cell, arch = requested.cell, self.resolver.arch
        dockerfile_cells.check(dockerfile, cell)
        context = dockerfile_cells.context_for(dockerfile, self._matrix.folder)
        torch = dockerfile_cells.as_it_stands(dockerfile, context, arch).says("torch")
        goal = dockerfile_cells.goal_of(cell, torch.value if torch else None, arch, self.resolver.indexes)
        return DockerfileCell(dockerfile, context, goal, self.resolver.sources.base_image)

    def lock(self, requested: Requested, chosen: Chosen, task: Task) -> Resolved:
        """Works out a first list of the cell's wheels.

        It is an estimate: the base's Python is not known yet, and nothing has been built from source.
        """
        cell, notes = chosen.subject, []
        if not isinstance(cell, BuiltCell):
            return Resolved(chosen.record, cell)
        if requested.pinned:
            notes = locked.check_unchanged(cell, self.resolver, task)
        else:
            cell = self.resolver.lock(cell)
        if cell.stack.system.packages and not self._backend.has_images:
            notes.append(_NO_SYSTEM_PACKAGES)
        return Resolved(with_resolved(_described(chosen.record, cell), notes), cell)

    def fetch_base(self, requested: Requested, record: CellResult, cell: Subject, task: Task) -> OnBase:
        if isinstance(cell, BuiltCell):
            base = self._backend.base(cell.stack, task)
        elif isinstance(cell, DockerfileCell):
            record, cell, base = self._build_dockerfile(requested, record, cell, task)
        else:
            base = self._backend.existing(cell.image, task)
        record = with_resolved(
            record,
            base.notes,
            image=requested.pinned.resolved.image if requested.pinned and base.image else base.image,
            digest=base.digest,
            image_pinned=base.pinned,
            image_user=base.user,
            image_bytes=base.size,
            image_requirement=requirements.declared(base.env),
        )
        loader_env = {name: value for name, value in requested.env.items() if name.startswith("LD_")}
        return OnBase(record, cell, replace(base, loader_env=loader_env))

    def _build_dockerfile(
        self, requested: Requested, record: CellResult, cell: DockerfileCell, task: Task
    ) -> tuple[CellResult, DockerfileCell, Base]:
        backend, arch = self._backend, self.resolver.arch
        recipe = dockerfile_cells.for_cell(
            cell.dockerfile, cell.context, cell.goal, arch, cell.template, lambda base: backend.find_base(base, task)
        )
        base = backend.from_dockerfile(recipe, task)
        how = OwnBuild(
            target=recipe.target, args=dict(recipe.arguments), bases=dict(recipe.bases), changes=recipe.changes
        )
        promise = dockerfile_cells.promise(requested.cell, cell.goal, cell.dockerfile, recipe, base.env, arch)
        return with_resolved(record, recipe.notes, dockerfile=how), replace(cell, promise=promise), base

    def build_packages(self, requested: Requested, on_base: OnBase, task: Task) -> OnBase:
        """Builds what comes only as source, and settles the cell's list of wheels for the base's real Python."""
        cell = on_base.subject
        if not (isinstance(cell, BuiltCell) and on_base.base.platform):
            return on_base
        cell = replace(cell, platform=on_base.base.platform)
        if not requested.pinned:
            cell = self.resolver.lock(cell, cell.platform)
            while True:
                # What a package requires shows only once it is built, and that may need a compiler in the image.
                if isinstance(on_base.subject, BuiltCell) and cell.stack != on_base.subject.stack:
                    on_base = self.fetch_base(requested, on_base.record, cell, task)
                if not cell.unbuilt:
                    break
                cell = self._with_builds(requested, cell, on_base.base, task)
            cell = self.resolver.with_hashes(cell, task)
        record = _described(on_base.record, cell)
        if not requested.pinned:
            record = _with_local_packages(record, cell)
        if cell.stack.cudnn == "image":
            record = with_resolved(record, cudnn=images.declared_cudnn(on_base.base.env))
        return OnBase(record, cell, on_base.base)

    def _with_builds(
        self, requested: Requested, cell: BuiltCell, base: Base, task: Task, waiting: Sequence[str] = ()
    ) -> BuiltCell:
        """Builds all that the cell's locks call for so far. `waiting` are the sources that need these to be built."""
        wheels = [(build, self._wheel(requested, cell, base, build, task, waiting)) for build in cell.unbuilt]
        return self.resolver.with_built(cell, wheels)

    def _wheel(
        self, requested: Requested, cell: BuiltCell, base: Base, build: Build, task: Task, waiting: Sequence[str]
    ) -> Path:
        if build.source.name in waiting:
            raise CombinationFault("source-build-failed", f"{build.source.name} needs itself to be built")
        tools = self.resolver.build_tools(cell, build)
        while tools.unbuilt:
            tools = self._with_builds(requested, tools, base, task, [*waiting, build.source.name])
        locks = self.resolver.with_hashes(tools, task).locks
        assert locks
        environment = Environment(str(base.python), locks.main)
        # torch's extension builder asks the GPU, which a build does not get.
        archs = sorted({device.compute_capability for device in self._backend.machine.devices})
        env = {"TORCH_CUDA_ARCH_LIST": ";".join(archs) or _ARCHS_WITHOUT_A_GPU, "FORCE_CUDA": "1", **requested.env}
        job = WheelJob(build.source, environment.path(self._backend.store_path), env)

        def built() -> Path:
            self._backend.install(base, [environment], task)
            return self._backend.build_wheel(base, job, task)

        is_portable = not (build.package or build.source.native)
        return self._once((id(build.source), is_portable or base.handle, job.environment, tuple(env.items())), built)

    def install(self, requested: Requested, on_base: OnBase, task: Task) -> Provisioned:
        cell, base, record = on_base.subject, on_base.base, on_base.record
        names = tuple(check.name for check in cell_inputs.checks_for(record))
        plan = ProbePlan(names, own=requested.checks, check_timeout=self._matrix.timeout or DEFAULT_TIMEOUT)
        plan = replace(plan, ignore=tuple(record.ignore), sweep=record.sweep, seed=record.seed)
        has_image, resolved = self._backend.has_images, record.resolved
        if not (isinstance(cell, BuiltCell) and cell.locks and base.python):
            # cuda-python prefers a wheel's NVRTC, and a host's toolkit may have nothing to do with this environment.
            plan = replace(plan, whole_image=True) if has_image else replace(plan, nvrtc_sources=("wheel", "system"))
            if requested.cell.dockerfile:
                plan = replace(plan, env=requested.env, has_secrets=cell_inputs.has_secrets(resolved.env))
            return Provisioned(record, base, plan, Wanted(), cell.promise if isinstance(cell, DockerfileCell) else None)

        stack = cell.stack
        listed = [pin_overrides.name_of(entry) for entry in cell.user.requirements if entry.kind == "requirement"]
        modules = [*resolved.imports, *(name.replace("-", "_") for name in listed)]
        all_bytecode = bool(requested.checks or record.extras or {"compile", "training"} & set(names))
        environments = {
            "torch": Environment(base.python, cell.locks.main, all_bytecode, modules),
            "kernel": Environment(base.python, cell.locks.kernel),
        }
        self._backend.install(base, list(environments.values()), task)
        paths = {group: environment.path(self._backend.store_path) for group, environment in environments.items()}
        imports = [UserRun(f"import {module}", "import", module, plan.check_timeout) for module in resolved.imports]
        plan = replace(
            plan,
            own=(*imports, *plan.own),
            env={**requested.env, **self._loader_path(requested, record, base, paths)},
            listed=tuple(dict.fromkeys(listed)),
            has_secrets=cell_inputs.has_secrets(resolved.env),
            pythons={group: f"{path}/bin/python" for group, path in paths.items()},
            nvrtc_sources=("system",) if has_image else ("wheel",),
            nvrtc_promised=not has_image or stack.flavor != "base",
        )
        place = None
        if stack.cudnn == "image":
            place = "image"
        elif resolved.cudnn:
            place = "wheel"
        wanted = Wanted(None, paths["torch"], resolved.torch, resolved.cudnn, place, stack.cuda, stack.python)
        wanted = replace(wanted, cudnn_named=requested.cell.cudnn not in (None, "bundled"))
        return Provisioned(record, base, plan, wanted)

    def _loader_path(
        self, requested: Requested, record: CellResult, base: Base, paths: dict[str, str]
    ) -> dict[str, str]:
        """Returns LD_LIBRARY_PATH for a cell without torch, with the wheels that stand in for a system's libraries."""
        resolved, has_image = record.resolved, self._backend.has_images
        site = f"lib/python{versions.trim(str(resolved.python), 2)}/site-packages"
        folders = [f"{paths['torch']}/{site}/{folder}" for folder in stacks.added_cudnn_folders(resolved)]
        if not (resolved.torch or has_image):
            folders += [f"{paths['kernel']}/{site}/{folder}" for folder in stacks.library_folders(resolved.kernel_lock)]
        before = {**(base.env if has_image else os.environ), **requested.env}.get("LD_LIBRARY_PATH")
        return {"LD_LIBRARY_PATH": ":".join([*folders, *filter(None, [before])])} if folders else {}


def _described(record: CellResult, cell: BuiltCell) -> CellResult:
    return with_resolved(record, cell.all_notes, **cell.recorded())


def _with_local_packages(record: CellResult, cell: BuiltCell) -> CellResult:
    """Returns the record with the modules of the user's own wheels and projects, and what each was built from."""
    assert cell.platform
    named = [build for build in cell.user.builds if build.wheel and build.package]
    wheels = cell.stack.local_wheels(cell.user.wheel_patterns, cell.platform)
    wheels += [build.wheel for build in named if build.wheel and build.is_local]
    imports = [module for wheel in wheels for module in user_packages.modules_of(wheel)]
    return with_resolved(record, imports=imports, built_from=[build.origin for build in named])
