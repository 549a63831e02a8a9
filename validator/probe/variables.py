"""The built-in checks and the user's checks get the same variables: this process's, and the matrix's on top."""

from __future__ import annotations

import os

from .plan import Plan

_OF_ANOTHER_PYTHON = ("PYTHON", "PYTEST_", "VIRTUAL_ENV", "CONDA_", "__PYVENV_")


def drop_inherited(plan: Plan) -> None:
    """Removes the variables of the host's Python from this process, if validator put the environment together.

    An existing environment is taken as it is.
    """
    if plan.pythons:
        for name in [name for name in os.environ if name.startswith(_OF_ANOTHER_PYTHON)]:
            del os.environ[name]
