"""The model of a report: one record for each cell, host and GPU model. Every format is drawn from these."""

from validator.results.audits import AUDIT_SUITE, Audit, AuditKind, GpuPart, Reach, TargetOutlook
from validator.results.cells import CellResult
from validator.results.checks import CheckResult, Origin, PytestResult, Status, SweepFinding
from validator.results.fleets import DriverMove, FleetAnswer, Placement, Upgrade
from validator.results.hosts import APPTAINER_ROUTE, Gpu, Host, TargetHost
from validator.results.record import Record
from validator.results.report import KeptPins, Report, Scope
from validator.results.stacks import GpuPackage, LineChange, Loaded, OwnBuild, Pin, Resolved
from validator.results.verdicts import WORST_TO_BEST, Blame, Finding, Prediction, Verdict, standing

__all__ = [
    "APPTAINER_ROUTE",
    "AUDIT_SUITE",
    "WORST_TO_BEST",
    "Audit",
    "AuditKind",
    "Blame",
    "CellResult",
    "CheckResult",
    "DriverMove",
    "Finding",
    "FleetAnswer",
    "Gpu",
    "GpuPackage",
    "GpuPart",
    "Host",
    "KeptPins",
    "LineChange",
    "Loaded",
    "Origin",
    "OwnBuild",
    "Pin",
    "Placement",
    "Prediction",
    "PytestResult",
    "Reach",
    "Record",
    "Report",
    "Resolved",
    "Scope",
    "Status",
    "SweepFinding",
    "TargetHost",
    "TargetOutlook",
    "Upgrade",
    "Verdict",
    "standing",
]
