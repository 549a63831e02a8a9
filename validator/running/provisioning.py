"""From a cell to an environment that is ready to be probed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from validator import versions
from validator.backends.interface import Backend, Base
from validator.caching import Once
from validator.catalog import requirements
from validator.diagnosis.evidence import Wanted
from validator.launch.bundle import OwnRun, ProbePlan
from validator.matrix.model import Matrix
from validator.probe import checks
from validator.resolving import own_packages
from validator.resolving.locks import Platform
from validator.resolving.own_packages import Source
from validator.resolving.stacks import Locks, Resolver, Stack, SystemNeeds, cudnn_pin
from validator.running import cell_inputs, locked
from validator.running.cell_run import CellRun, Provisioned
from validator.running.options import DEFAULT_TIMEOUT
from validator.store.client import Environment
from validator.store.source_builds import WheelJob

_ARCHS_WITHOUT_A_GPU = "8.0"


class Provisioner:
    def __init__(self, matrix: Matrix, backend: Backend, resolver: Resolver) -> None:
        self._matrix, self._backend, self._resolver = matrix, backend, resolver
        self._once = Once()

    def resolve(self, work: CellRun) -> None:
        """Downloads nothing large."""
        resolved = work.record.resolved
        if work.pinned:
            work.stack, work.locks = locked.pinned_stack(work.cell, work.pinned)
            resolved.imports = work.pinned.resolved.imports
        elif work.cell.torch:
            stack, packages = self._resolver.stack(work.cell, self._matrix.folder), work.extras.packages
            work.own = self._once(packages, lambda: own_packages.sort(packages, self._resolver.indexes))
            native = any(source.native for source in work.own.sources)
            system = SystemNeeds(native or "compile" in self._matrix.require, work.extras.system_packages)
            flavor = "devel" if work.own.sources and not work.cell.flavor else stack.flavor
            work.stack = replace(stack, system=system, flavor=flavor)
            work.record.notes += stack.torch.notes
        if work.stack:
            resolved.torch, resolved.system_packages = work.stack.torch.label, list(work.stack.system.packages)
            resolved.compiler = work.stack.system.compiler
            self._lock(work, work.stack, self._backend.expected_platform(work.stack), None)
            if work.stack.system.packages and not self._backend.has_images:
                work.record.notes.append("system_packages were not installed: the local backend leaves the host alone")

    def _lock(
        self, work: CellRun, stack: Stack, platform: Platform, built: Sequence[tuple[Source, Path]] | None
    ) -> Locks:
        """Before the base is known and the sources are built, `built` is None, and the lock is only an estimate."""
        resolved = work.record.resolved
        if not (work.pinned and work.locks):
            wanted = ["pytest"] * any(check.kind == "pytest" for check in work.checks)
            forms = own_packages.placeholders(stack.torch.version.public, stack.cuda)
            matches = [own_packages.matching_wheels(pattern, forms) for pattern in work.own.wheel_patterns]
            if built is not None:
                local = [wheel for found in matches for wheel in own_packages.choose_wheels(found, platform)]
                wanted += map(own_packages.requirement_for, [*local, *(wheel for _, wheel in built)])
                local += [wheel for source, wheel in built if source.local]
                resolved.imports = [module for wheel in local for module in own_packages.modules_of(wheel)]
            wanted += work.own.requirements if built is not None or not work.own.sources else []
            work.locks = self._resolver.locks(stack, platform, not self._backend.has_images, wanted)
        locks, cudnn = work.locks, cudnn_pin(work.locks.torch)
        resolved.lock, resolved.kernel_lock, resolved.cudnn_pinned = locks.torch, locks.kernel, locks.cudnn_pinned
        resolved.python, resolved.cudnn = platform.python, cudnn.version if cudnn else None
        resolved.download_bytes = sum(pin.size or 0 for pin in locks.torch)
        return locks

    def base(self, work: CellRun) -> Base:
        if work.stack:
            base = self._backend.base(work.stack, work.task)
        else:
            base = self._backend.existing(
                work.pinned.resolved.image_pinned if work.pinned else work.cell.image, work.task
            )
        resolved = work.record.resolved
        resolved.image = work.pinned.resolved.image if work.pinned and base.image else base.image
        resolved.digest, resolved.image_pinned, resolved.image_user = base.digest, base.pinned, base.user
        resolved.image_bytes, resolved.image_requirement = base.size, requirements.declared(base.env)
        work.record.notes += base.notes
        return base

    def provision(self, work: CellRun, base: Base) -> Provisioned:
        names = tuple(check.name for check in checks.select(str(work.record.suite), self._matrix.require))
        plan = ProbePlan(names, own=work.checks, check_timeout=self._matrix.timeout or DEFAULT_TIMEOUT)
        stack, has_image, resolved = work.stack, self._backend.has_images, work.record.resolved
        if not (stack and base.platform and base.python):
            # cuda-python prefers a wheel's NVRTC, and a host's toolkit may have nothing to do with this environment.
            return Provisioned(base, plan if has_image else replace(plan, nvrtc_sources=("wheel", "system")), Wanted())
        built = [(source, self._build(work, stack, base, base.platform, source)) for source in work.own.sources]
        locks = self._lock(work, stack, base.platform, built)
        all_bytecode = bool(work.checks or resolved.imports or {"compile", "training"} & set(names))
        environments = {
            "torch": Environment(base.python, locks.torch, all_bytecode),
            "kernel": Environment(base.python, locks.kernel),
        }
        self._backend.install(base, list(environments.values()), work.task)
        paths = {group: environment.path(self._backend.store_path) for group, environment in environments.items()}
        if stack.cudnn == "image":
            resolved.cudnn = versions.trim(base.env.get("NV_CUDNN_VERSION", ""), 4) or None
        imports = [OwnRun(f"import {module}", "import", module, plan.check_timeout) for module in resolved.imports]
        plan = replace(
            plan,
            own=(*imports, *plan.own),
            env=work.env,
            has_secrets=cell_inputs.has_secrets(resolved.env),
            pythons={group: f"{path}/bin/python" for group, path in paths.items()},
            nvrtc_sources=("system",) if has_image else ("wheel",),
            nvrtc_promised=not has_image or stack.flavor != "base",
        )
        place = "image" if stack.cudnn == "image" else "wheel" if resolved.cudnn else None
        wanted = Wanted(None, paths["torch"], stack.torch.label, resolved.cudnn, place, stack.cuda, stack.python)
        return Provisioned(base, plan, wanted)

    def _build(self, work: CellRun, stack: Stack, base: Base, platform: Platform, source: Source) -> Path:
        """Against the cell's own torch, never one that the build would fetch for itself."""
        tools = self._resolver.locks(stack, platform, not self._backend.has_images, source.build_requirements)
        environment = Environment(str(base.python), tools.torch)
        self._backend.install(base, [environment], work.task)
        # torch's extension builder asks the GPU, which a build does not get.
        archs = sorted({device.compute_capability for device in self._backend.machine.devices})
        env = {"TORCH_CUDA_ARCH_LIST": ";".join(archs) or _ARCHS_WITHOUT_A_GPU, "FORCE_CUDA": "1", **work.env}
        job = WheelJob(source, environment.path(self._backend.store_path), env)
        key = (id(source), base.handle, job.environment, tuple(env.items()))
        return self._once(key, lambda: self._backend.build_wheel(base, job, work.task))
