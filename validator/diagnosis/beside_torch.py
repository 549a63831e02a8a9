"""Joins what the `binaries` check and the `package NAME` checks found with the results of the other checks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from validator.diagnosis.binaries import judging as binaries
from validator.diagnosis.binaries.weighing import Stakes
from validator.diagnosis.causes import describe
from validator.diagnosis.evidence import Transcript
from validator.diagnosis.facts import Facts
from validator.diagnosis.packages import judging as packages
from validator.diagnosis.packages import without_torch
from validator.probe.binaries.model import Inventory
from validator.results import CheckResult, Finding


@dataclass(frozen=True)
class CombinedResults:
    checks: list[CheckResult]
    """All of the cell's checks."""
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    """Of the checks that word their own, by the check's name."""
    notes: list[str] = field(default_factory=list)
    inventory: Inventory | None = None
    recorded: Inventory | None = None
    """The part of the inventory that the report keeps."""
    has_torch: bool = True
    verified_without_torch: bool = False


def judge(probed: Sequence[CheckResult], transcript: Transcript, facts: Facts, stakes: Stakes) -> CombinedResults:
    """`probed` has a result for each planned check."""
    planned = [check.name for check in probed]
    if "binaries" not in planned:
        return CombinedResults([*probed])
    place = planned.index("binaries")
    packed = probed[place].facts.get("inventory")
    inventory = Inventory.unpacked(packed) if packed else None
    loaded = packages.judge(transcript, planned, facts, stakes)
    read = binaries.judge(probed[place], [*probed, *loaded.checks], facts, stakes)
    judgement = CombinedResults(
        [*probed[:place], read.check, *loaded.checks, *probed[place + 1 :]],
        {**loaded.findings, "binaries": read.findings},
        [*loaded.notes, *read.notes],
        inventory,
        read.recorded,
    )
    if stakes.existing and inventory and without_torch.lacks_torch(probed, inventory):
        return _without_torch(judgement, inventory, facts)
    return judgement


def _without_torch(judgement: CombinedResults, inventory: Inventory, facts: Facts) -> CombinedResults:
    if not without_torch.has_gpu_code(judgement.checks, inventory):
        finding = describe("torch-not-installed", facts, without_torch.NO_GPU_CODE)
        return replace(judgement, findings={**judgement.findings, "torch-import": [finding]})
    checks = without_torch.other_checks(judgement.checks)
    evidence = without_torch.evidence(checks)
    all_is_well = facts.gpu and not any(check.status == "fail" for check in checks)
    note = evidence or (without_torch.NOTHING_VERIFIED if all_is_well else without_torch.CHECKS_LEFT_OUT)
    notes = [note, *judgement.notes]
    return replace(judgement, checks=checks, notes=notes, has_torch=False, verified_without_torch=bool(evidence))
