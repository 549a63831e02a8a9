"""Files that two distributions both own."""

import re
from collections.abc import Iterator

from validator.diagnosis.binaries.fit import cuda_linked
from validator.diagnosis.problems import Problem, Weight
from validator.probe.binaries import names
from validator.probe.binaries.model import Clash, Inventory
from validator.wording import counted, some


def clashes(inventory: Inventory, existing: bool) -> Iterator[Problem]:
    """In an existing environment only the outcome counts. Otherwise the next installer may pick the other winner."""
    cuda = next((cuda_linked(b) for b in inventory.binaries if b.name == "libtorch_cuda.so"), None)
    for clash in inventory.clashes:
        wanted = max(clash.owners, key=lambda owner: _standing(owner, clash, cuda))
        unwanted = min((o for o in clash.owners if o != wanted), key=lambda owner: _standing(owner, clash, cuda))
        harmless = not clash.harmful or (existing and cuda and wanted not in clash.losers and _cuda_of(wanted) == cuda)
        pinned = f"{wanted}=={kept.version}" if (kept := inventory.distribution(wanted)) else wanted
        fix = f"remove {unwanted}, and then reinstall {pinned} with --force-reinstall --no-deps"
        if not existing:
            fix = f"leave out {unwanted}, or the package that asks for it, so that only {wanted} is installed"
        weight = Weight.NOTE if harmless else Weight.BREAKS
        yield Problem("package-overwritten", weight, _summary(clash), fix, package=unwanted)


def _cuda_of(distribution: str) -> str | None:
    found = re.search(r"-cu(?:da)?(\d\d)", distribution)
    return found[1] if found else None


def _standing(owner: str, clash: Clash, cuda: str | None) -> tuple[bool, ...]:
    """The one to keep is the build for torch's CUDA, or else the GPU build, or else the winner."""
    for_this_cuda = cuda is not None and _cuda_of(owner) == cuda
    return for_this_cuda, _cuda_of(owner) is None, names.has_gpu_in_name(owner), owner not in clash.losers


def _summary(clash: Clash) -> str:
    example = clash.paths[0].rpartition("-packages/")[2]
    files = example if clash.count == 1 else f"{counted(clash.count, 'file')}, such as {example},"
    winners = [owner for owner in clash.owners if owner not in clash.losers]
    said = f"{some(clash.owners)} both install {files} with different contents"
    if not clash.losers:
        return said
    return f"{said}; {some(winners)} has overwritten {some(clash.losers)}" if winners else f"{said}; they are mixed"
