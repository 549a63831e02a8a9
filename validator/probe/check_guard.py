"""Runs as `sitecustomize` in every Python that a user's check starts, and reports one that the probe did not judge.

A script's first line or a program on PATH can lead to the host's Python, and a folder on `sys.path` to another torch.
"""

import importlib.machinery
import json
import os
import sys

SETTINGS = "VALIDATOR_CHECK"
PROCESS = "VALIDATOR_PROCESS"
"""Gives each pytest process a results file of its own."""
_TOOLS_PYTHON = "VALIDATOR_TOOLS_PYTHON"
"""Set by an installed tool, whose own child processes are then no surprise."""


class Guard:
    def __init__(self, settings: "dict[str, str]") -> None:
        self._settings = settings
        self._is_the_cells = identity() == settings["python"]

    def look_at_the_start(self) -> None:
        if not self._is_the_cells:
            program = (getattr(sys, "argv", None) or [""])[0]
            is_a_file = os.path.isfile(program)
            if is_a_file and not _inside(program, self._settings["folder"]):
                os.environ[_TOOLS_PYTHON] = identity()
                self._report("tool", program)
            elif is_a_file or os.environ.get(_TOOLS_PYTHON) != identity():
                self._report("python", sys.executable)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Reports an import that shows another Python or another torch than the cell's.

        As the first of the import system's finders, it sees every import. It finds nothing itself.
        """
        if not self._is_the_cells and name in ("torch", "_pytest", "unittest"):
            self._report("python", sys.executable)
        elif name == "torch":
            found = importlib.machinery.PathFinder.find_spec(name)
            if found and found.origin and self._is_another_torch(found.origin):
                self._report("torch", os.path.dirname(found.origin))

    def _is_another_torch(self, path: str) -> bool:
        """Tells whether the torch at this path is not the cell's.

        An existing environment may have its torch anywhere, except among the check's own files.
        """
        environment = self._settings["environment"]
        return not _inside(path, environment) if environment else _inside(path, self._settings["folder"])

    def _report(self, kind: str, what: str) -> None:
        with open(self._settings["findings"], "a", encoding="utf-8") as file:
            file.write(json.dumps([kind, what]) + "\n")


def identity() -> str:
    return f"{os.path.realpath(sys.prefix)} {sys.version_info[0]}.{sys.version_info[1]}"


def _inside(path: str, folder: str) -> bool:
    return os.path.realpath(path).startswith(os.path.join(os.path.realpath(folder), ""))


def _run_the_pythons_own_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    found = importlib.machinery.PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != here])
    if found and found.loader:
        from importlib.util import module_from_spec

        found.loader.exec_module(module_from_spec(found))


if __name__ == "sitecustomize":
    if SETTINGS in os.environ:
        os.environ[PROCESS] = str(os.getpid())
        _guard = Guard(json.loads(os.environ[SETTINGS]))
        _guard.look_at_the_start()
        sys.meta_path.insert(0, _guard)
    _run_the_pythons_own_sitecustomize()
