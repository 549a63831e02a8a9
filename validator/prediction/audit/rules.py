"""Everything that an audit holds against a subject: on any host, and on one GPU and driver."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.diagnosis import host_rules
from validator.diagnosis.binaries import gaps, weighing
from validator.diagnosis.binaries.clashes import clashes
from validator.diagnosis.binaries.faults import faults
from validator.diagnosis.facts import Facts
from validator.diagnosis.judge import in_suite
from validator.diagnosis.problems import Problem, Weight
from validator.prediction.audit import opened_by_name
from validator.prediction.audit.subject import Subject, has_known_library


def anywhere(subject: Subject) -> list[Problem]:
    """What is wrong with it whatever the host."""
    inventory = subject.inventory
    found = [*clashes(inventory, subject.stakes.existing), *opened_by_name.problems(subject), *_nothing_to_run(subject)]
    for problem in faults(inventory, Facts(arch=subject.arch)):
        # Only its own loader knows whether a package can do without a library such as FFmpeg.
        uncertain = problem.cause == "library-not-found" and problem.package not in (None, "torch")
        found.append(replace(problem, weight=Weight.LIMITS) if uncertain else problem)
    return found


def on_host(subject: Subject, facts: Facts, on_any_host: Sequence[Problem]) -> list[Problem]:
    """The weighed problems, the weightiest first. `on_any_host` is what `anywhere` gave."""
    found = [*on_any_host, *gaps.gaps(subject.inventory, facts), *_toolkit(subject, facts)]
    return weighing.weigh(found, subject.inventory, subject.stakes, facts)


def has_gpu_code(subject: Subject) -> bool:
    """Of any kind, even if it only calls CUDA's libraries or compiles its kernels at run time."""
    inventory = subject.inventory
    uses_cuda = any(b.device_code or b.links_cuda or b.is_nvidias or b.damage for b in inventory.binaries)
    return uses_cuda or has_known_library(inventory)


def _nothing_to_run(subject: Subject) -> Iterator[Problem]:
    if subject.kind == "cell":
        return
    torch = subject.inventory.distribution("torch")
    libraries = {binary.name for binary in subject.inventory.binaries}
    has_cpu_torch = "libtorch_cpu.so" in libraries and not any(name.startswith("libtorch_cuda") for name in libraries)
    if torch and any(path.endswith(("/libtorch_cpu.so", "/libtorch_cuda.so")) for path in torch.absent):
        summary = f"torch {torch.version} is recorded as installed, but its libraries are gone"
        yield Problem("torch-not-installed", Weight.BREAKS, summary, "install torch again", package="torch")
    elif has_cpu_torch and not subject.inventory.unread:
        summary = f"{f'torch {torch.version}' if torch else 'its torch'} was built without CUDA"
        yield Problem("torch-cpu-only", Weight.BREAKS, summary, package="torch")
    elif not (subject.unknowns or has_gpu_code(subject)):
        summary = f"{subject.name} has no device code, and nothing in it uses CUDA"
        fix = "check that it was built with CUDA; an extension that is built without a GPU often needs FORCE_CUDA=1"
        yield Problem("package-lacks-cuda-build", Weight.BREAKS, summary, fix)


def _toolkit(subject: Subject, facts: Facts) -> list[Problem]:
    if not (cuda := subject.toolkit):
        return []
    found = [*host_rules.toolkit_against_driver(cuda, facts), *host_rules.toolkit_against_gpu(cuda, facts)]
    return in_suite(found, {"kernel-cubin": True, "kernel-ptx": False})
