"""An existing image or environment that has no torch is judged by the GPU code that it does have."""

from collections.abc import Sequence

from validator.probe.binaries.model import Inventory
from validator.probe.checks import CHECKS
from validator.probe.packages.outcome import Outcome
from validator.results import CheckResult
from validator.wording import some

NO_GPU_CODE = "there is no torch, and no other GPU code apart from NVIDIA's own libraries"
NOTHING_VERIFIED = "there is no torch, and none of the other GPU code could be run or handed to the driver"
CHECKS_LEFT_OUT = "there is no torch, so its checks were left out"
_ONLY_A_COMPILER = "triton"


def lacks_torch(checks: Sequence[CheckResult], inventory: Inventory) -> bool:
    """A torch whose metadata is there and whose module is not is a broken torch, and not an absent one."""
    absent = any(check.name == "torch-import" and check.cause == "torch-not-installed" for check in checks)
    return absent and not any(d.name == "torch" and d.site in inventory.sites for d in inventory.distributions)


def has_gpu_code(checks: Sequence[CheckResult], inventory: Inventory) -> bool:
    packages = {outcome.package for outcome in _outcomes(checks) if outcome.known}
    own = (b for b in inventory.binaries if b.role != "optional" and not b.is_nvidias and b.owner != _ONLY_A_COMPILER)
    return bool(packages - {_ONLY_A_COMPILER}) or any(b.device_code or b.links_cuda for b in own)


def other_checks(checks: Sequence[CheckResult]) -> list[CheckResult]:
    """Those that do not test torch. If the only GPU code is a package that is broken, its failure is fatal."""
    kept = [check for check in checks if check.name not in CHECKS or CHECKS[check.name].group != "torch"]
    packages = [check for check in kept if check.is_of_a_package]
    failed = [check for check in packages if check.status == "fail"]
    works = any(check.status == "pass" and check.facts["package"] != _ONLY_A_COMPILER for check in packages)
    if not works and all("-packages/" in path for path in _accepted(kept)):
        for check in failed:
            check.optional &= check.feature != "binaries"
    return kept


def evidence(checks: Sequence[CheckResult]) -> str | None:
    """What showed that the image's own code works on the GPU, as a note. None if nothing did."""
    ran = [outcome.package for outcome in _outcomes(checks) if outcome.verified == "ran"]
    accepted = _accepted(checks)
    if ran:
        return f"there is no torch; the verdict rests on {some(ran)}, which ran on the GPU"
    if accepted:
        return f"there is no torch; the driver accepted the device code of {some(accepted)}, but none of it was run"
    return None


def _outcomes(checks: Sequence[CheckResult]) -> list[Outcome]:
    return [Outcome.from_json(c.facts) for c in checks if c.is_of_a_package]


def _accepted(checks: Sequence[CheckResult]) -> list[str]:
    return [path for check in checks if check.name == "binaries" for path in check.facts.get("accepted", [])]
