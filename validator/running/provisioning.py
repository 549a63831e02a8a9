"""From a resolved cell to an environment that is ready to be probed."""

from dataclasses import replace
from pathlib import Path

from validator.backends.bundle import ProbePlan, UserRun
from validator.backends.interface import Backend, Base
from validator.catalog import images, requirements
from validator.judging.evidence import Wanted
from validator.matrix.model import Matrix
from validator.probe import checks
from validator.resolving import pin_overrides
from validator.resolving.locks import Platform
from validator.resolving.user_packages import Source, UserPackages
from validator.running import cell_inputs, user_dockerfiles
from validator.running.options import DEFAULT_TIMEOUT
from validator.running.resolution import CellResolver
from validator.running.stages import BuiltCell, DockerfileCell, OnBase, Provisioned, Requested, Resolved, with_resolved
from validator.store.client import Environment
from validator.store.source_builds import WheelJob
from validator.util.caching import Once
from validator.util.tasks import Task

_ARCHS_WITHOUT_A_GPU = "8.0"


class Provisioner:
    def __init__(self, matrix: Matrix, backend: Backend, resolver: CellResolver) -> None:
        self._matrix, self._backend, self._resolver = matrix, backend, resolver
        self._once = Once()

    def fetch_base(self, requested: Requested, resolved: Resolved, task: Task) -> OnBase:
        cell, record, pinned = resolved.subject, resolved.record, requested.pinned
        if isinstance(cell, BuiltCell):
            base = self._backend.base(cell.stack, task)
        elif isinstance(cell, DockerfileCell):
            record, cell, base = user_dockerfiles.build(requested.cell, cell, record, self._backend, task)
        else:
            base = self._backend.existing(cell.image, task)
        record = with_resolved(
            record,
            base.notes,
            image=pinned.resolved.image if pinned and base.image else base.image,
            digest=base.digest,
            image_pinned=base.pinned,
            image_user=base.user,
            image_bytes=base.size,
            image_requirement=requirements.declared(base.env),
        )
        loader_env = {name: value for name, value in requested.env.items() if name.startswith("LD_")}
        return OnBase(record, cell, replace(base, loader_env=loader_env))

    def build_packages(self, requested: Requested, on_base: OnBase, task: Task) -> OnBase:
        """Builds the user's packages from source, and settles the cell's list of wheels."""
        cell, base = on_base.subject, on_base.base
        if not (isinstance(cell, BuiltCell) and base.platform):
            return on_base
        stack, platform = cell.stack, base.platform
        built = [(source, self._build(requested, cell, base, platform, source, task)) for source in cell.own.sources]
        record, locks = self._resolver.final_lock(requested, on_base.record, cell, platform, built, task)
        if stack.cudnn == "image":
            record = with_resolved(record, cudnn=images.declared_cudnn(base.env))
        return OnBase(record, replace(cell, locks=locks), base)

    def install(self, requested: Requested, on_base: OnBase, task: Task) -> Provisioned:
        cell, base, record = on_base.subject, on_base.base, on_base.record
        names = tuple(check.name for check in checks.select(str(record.suite), self._matrix.require, record.extras))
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
        imports_more = requested.checks or requested.extras.packages or resolved.imports
        all_bytecode = bool(imports_more or record.extras or {"compile", "training"} & set(names))
        environments = {
            "torch": Environment(base.python, cell.locks.torch, all_bytecode),
            "kernel": Environment(base.python, cell.locks.kernel),
        }
        self._backend.install(base, list(environments.values()), task)
        paths = {group: environment.path(self._backend.store_path) for group, environment in environments.items()}
        imports = [UserRun(f"import {module}", "import", module, plan.check_timeout) for module in resolved.imports]
        plan = replace(
            plan,
            own=(*imports, *plan.own),
            env=requested.env,
            listed=tuple(
                pin_overrides.name_of(entry) for entry in cell.own.requirements if entry.kind == "requirement"
            ),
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
        wanted = Wanted(None, paths["torch"], stack.torch.label, resolved.cudnn, place, stack.cuda, stack.python)
        return Provisioned(record, base, plan, wanted)

    def _build(
        self, requested: Requested, cell: BuiltCell, base: Base, platform: Platform, source: Source, task: Task
    ) -> Path:
        """Builds a wheel against the cell's own torch, never one that the build would fetch for itself."""
        indexes_only = UserPackages(indexes=cell.own.indexes)
        tools = self._resolver.locks(cell.stack, platform, source.build_requirements, task, indexes_only)
        environment = Environment(str(base.python), tools.torch)
        self._backend.install(base, [environment], task)
        # torch's extension builder asks the GPU, which a build does not get.
        archs = sorted({device.compute_capability for device in self._backend.machine.devices})
        env = {"TORCH_CUDA_ARCH_LIST": ";".join(archs) or _ARCHS_WITHOUT_A_GPU, "FORCE_CUDA": "1", **requested.env}
        job = WheelJob(source, environment.path(self._backend.store_path), env)
        key = (id(source), base.handle, job.environment, tuple(env.items()))
        return self._once(key, lambda: self._backend.build_wheel(base, job, task))
