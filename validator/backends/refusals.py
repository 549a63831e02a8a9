"""Whose fault it is when a container does not start, or gets no usable GPU."""

from validator.backends.interface import Base
from validator.causes import named
from validator.judging import logs
from validator.judging.facts import Facts
from validator.model import Finding, Host
from validator.util import versions
from validator.util.errors import CellProblem, CombinationFault


def is_cells_own(finding: Finding) -> bool:
    """Returns whether the fault is the cell's own. It then says nothing of the host, so the other cells go on."""
    return finding.blame in ("image", "combination")


def as_problem(finding: Finding) -> CellProblem:
    kind = CombinationFault if is_cells_own(finding) else CellProblem
    return kind(named(finding.id).id, finding.summary, finding.fix)


def of_start(words: str, host: Host, base: Base) -> CellProblem | None:
    """Returns the problem that a runtime's refusal to start a container names, or None if it names no known cause."""
    cuda = versions.trim(base.env.get("CUDA_VERSION", ""), 2) or None
    found = logs.explain(words, Facts(driver=host.driver, driver_cuda=host.driver_cuda, wsl=host.wsl, cuda=cuda))
    return as_problem(found[0]) if found else None
