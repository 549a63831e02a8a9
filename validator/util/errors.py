"""Exit codes, the errors that end a command, and the ones that end a single cell."""

import errno
from enum import IntEnum
from typing import Literal

from validator.causes import CauseId


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    UNKNOWN = 3
    INTERRUPTED = 130


class ValidatorError(Exception):
    """An error that ends the command.

    The message names the cause and the next step, and is shown without a traceback.
    """

    exit_code = Exit.UNKNOWN


class UsageError(ValidatorError):
    """A bad flag, matrix file or report."""

    exit_code = Exit.USAGE


class HostError(ValidatorError):
    """An error that lets no cell run, such as no usable GPU or backend.

    `problem` is what the cells that were still to run get.
    """

    def __init__(self, message: str, problem: "CellProblem | None" = None) -> None:
        super().__init__(message)
        self.problem = problem or CellProblem("engine-error", message)


class CellProblem(Exception):
    """A problem that ends one cell before its probe has a say."""

    verdict: Literal["error", "skip", "fail"] = "error"

    def __init__(self, cause: CauseId, summary: str, fix: str | None = None, package: str | None = None) -> None:
        super().__init__(summary)
        self.cause: CauseId = cause
        self.summary, self.fix = summary, fix
        self.package = package
        """The distribution at fault, if it is one."""


class DoesNotExist(CellProblem):
    """An index or a registry said for certain that there is no such wheel or tag."""

    verdict = "skip"


class NoSuchVersion(DoesNotExist):
    """The cell does not exist because one of its versions exists nowhere, which is most likely a typo."""

    def __init__(self, skip: CellProblem, version: str) -> None:
        super().__init__(skip.cause, skip.summary, skip.fix, skip.package)
        self.version = version
        """The axis with its value, as in `torch 2.41`."""


class CombinationFault(CellProblem):
    """The combination itself cannot be installed or started."""

    verdict = "fail"


class Cancelled(Exception):
    """The run was interrupted while this work was under way."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def write_problem(error: OSError, what: str) -> CellProblem:
    """Returns the problem for a wheel that could not be written to disk. `what` says which, and where."""
    return CellProblem("disk-full" if is_disk_full(error) else "install-failed", f"{what}: {error.strerror}")
