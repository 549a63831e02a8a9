"""What one of the user's checks did besides exiting: which Python it ran on, and what became of each pytest test."""

from __future__ import annotations

import glob
import json
import os
import pkgutil
import shlex
import sys
import tempfile
from typing import Iterator
from xml.etree import ElementTree

from . import check_guard
from .events import PytestCase
from .output import shortened

_STRAYS = {
    "python": "it ran on {}, which is not the cell's Python. Use `python -m`, and list the program in `packages`",
    "torch": "it imported the torch in {}, which is not the cell's torch",
}


class CheckWatch:
    def __init__(self, python: str, provisioned: bool, folder: str, scratch: str) -> None:
        """Prepares the files that watch one check. `folder` is where the check runs."""
        self._folder, self._own = folder, tempfile.mkdtemp(dir=scratch)
        self._given = set(self._xml_files())
        environment = os.path.dirname(os.path.dirname(python)) if provisioned else ""
        version = f"{sys.version_info[0]}.{sys.version_info[1]}"
        self._settings = {
            "python": f"{os.path.realpath(environment)} {version}" if provisioned else check_guard.identity(),
            "environment": environment,
            "folder": folder,
            "findings": os.path.join(self._own, "findings"),
        }
        self._python_folder = os.path.dirname(python)
        self._write("site/sitecustomize.py", pkgutil.get_data(__package__, "check_guard.py") or b"")
        # It stands behind the cell's own programs on PATH, and keeps a host's pytest from being found.
        self._write("bin/pytest", os.fsencode(f'#!/bin/sh\nexec {shlex.quote(python)} -m pytest "$@"\n'))
        self.pytest_option = f"--junitxml={self._own}/results/${check_guard.PROCESS}.xml"

    def _write(self, name: str, content: bytes) -> None:
        path = os.path.join(self._own, name)
        os.makedirs(os.path.dirname(path))
        with open(path, "wb") as file:
            file.write(content)
        os.chmod(path, 0o755)

    def variables(self, env: dict[str, str]) -> dict[str, str]:
        path = [self._python_folder, os.path.join(self._own, "bin"), env.get("PATH", os.defpath)]
        python_path = [os.path.join(self._own, "site"), env.get("PYTHONPATH", "")]
        return {
            **env,
            "PATH": os.pathsep.join(path),
            "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
            "PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {shlex.quote(self.pytest_option)}".strip(),
            check_guard.SETTINGS: json.dumps(self._settings),
            check_guard.PROCESS: "unknown",
        }

    def _findings(self) -> list[list[str]]:
        if not os.path.exists(self._settings["findings"]):
            return []
        with open(self._settings["findings"], encoding="utf-8") as file:
            return [json.loads(line) for line in file if line.endswith("\n")]

    def stray(self) -> str | None:
        """Returns the reason why the check says nothing about the cell, or None if there is none."""
        return next((_STRAYS[kind].format(what) for kind, what in self._findings() if kind in _STRAYS), None)

    def outside_tools(self) -> list[str]:
        """Returns the programs that the check used and that have a Python of their own."""
        return sorted({what for kind, what in self._findings() if kind == "tool"})

    def _xml_files(self) -> Iterator[str]:
        for parent, _, names in os.walk(self._folder):
            yield from (os.path.join(parent, name) for name in names if name.endswith(".xml"))

    def pytest_cases(self) -> list[PytestCase]:
        """Returns the result of each pytest test that the check ran. A test's last run counts.

        A command's own --junitxml wins over ours, so the files that it wrote count too.
        """
        paths = [
            *glob.glob(os.path.join(glob.escape(self._own), "results", "*")),
            *set(self._xml_files()) - self._given,
        ]
        paths = sorted(filter(os.path.isfile, paths), key=os.path.getmtime)
        return list({case.test: case for path in paths for case in _cases(path, self._folder)}.values())


def _cases(path: str, folder: str) -> Iterator[PytestCase]:
    try:
        elements = ElementTree.parse(path).findall("testsuite/testcase")
    except (ElementTree.ParseError, OSError, ValueError, LookupError):
        return
    for element in elements:
        name = "::".join(filter(None, [element.get("classname"), element.get("name")]))
        # A parameter may be a path in the check's folder, which has another name on every run.
        name = name.replace(os.path.realpath(folder), ".").replace(folder, ".")[:500]
        seconds = element.get("time", "")
        case = PytestCase(name, "pass", float(seconds) if seconds.replace(".", "", 1).isdecimal() else None)
        for child in element:
            if child.tag in ("failure", "error", "skipped") and case.status != "fail":
                case.status = "skip" if child.tag == "skipped" else "fail"
                case.detail = shortened(child.get("message", ""), 300)
        yield case
