"""Runs the user's own checks, each in a fresh copy of its files."""

from __future__ import annotations

import glob
import json
import os
import pkgutil
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from typing import Iterator
from xml.etree import ElementTree

from . import check_guard, child, events
from .child import Output, describe_exit, shortened
from .events import Event, Note, PytestCase, PytestCases, Result, Start
from .plan import Plan, UserRun

_STRAYS = {
    "python": "it ran on {}, which is not the cell's Python. Use `python -m`, and list the program in `packages`",
    "torch": "it imported the torch in {}, which is not the cell's torch",
}


class CheckWatch:
    """Finds out which Python and which torch one of the user's checks has used, and which tests it has run."""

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
        for mark in element:
            if mark.tag in ("failure", "error", "skipped") and case.status != "fail":
                case.status = "skip" if mark.tag == "skipped" else "fail"
                case.detail = shortened(mark.get("message", ""), 300)
        yield case


_CASES_PER_EVENT = 40
_IMPORT_TORCH = "import importlib.util\nif importlib.util.find_spec('torch'): import torch"
"""An extension expects torch to have loaded its libraries, where there is a torch."""
UNCONFINED = "this host allows no namespaces, so your checks ran on a copy of the environment, with the network"


class UserChecks:
    def __init__(self, plan: Plan, archive: str, env: dict[str, str]) -> None:
        self._plan, self._archive, self._env = plan, archive, dict(env)
        self._python = plan.pythons.get("torch", sys.executable)
        self._confined = False

    def run(self) -> None:
        if self._plan.protect:
            self._confined = not subprocess.run(self._confine(False, ["true"]), capture_output=True).returncode
            if not self._confined:
                self._copy_environment()
                events.emit(self._plan.token, Note(UNCONFINED))
        if self._plan.pythons:
            self._env["VIRTUAL_ENV"] = os.path.dirname(os.path.dirname(self._python))
        for check in self._plan.own:
            events.emit(self._plan.token, Start(check.name))
            for event in self._run(check):
                events.emit(self._plan.token, event)

    def _confine(self, network: bool, command: list[str]) -> list[str]:
        probe = [sys.executable, "-I", "-S", "-B", self._archive]
        return [*probe, "confine", "online" if network else "offline", *command]

    def _copy_environment(self) -> None:
        """Copies the environment, and makes the checks run on that copy.

        The store's files are hard links: one changed in place would be changed for every cell.
        """
        source = os.path.dirname(os.path.dirname(self._python))
        copy = os.path.join(tempfile.mkdtemp(dir=self._env["TMPDIR"]), "environment")
        shutil.copytree(source, copy, symlinks=True)
        for script in glob.glob(os.path.join(glob.escape(copy), "bin", "*")):
            if os.path.isfile(script) and not os.path.islink(script):
                with open(script, "r+b") as file:
                    if file.read(2) == b"#!":
                        text = file.read().replace(os.fsencode(source), os.fsencode(copy))
                        file.seek(2)
                        file.write(text)
                        file.truncate()
        self._python = os.path.join(copy, "bin", "python")

    def _unpack(self, check: UserRun) -> str:
        folder = tempfile.mkdtemp(dir=self._env["TMPDIR"])
        with zipfile.ZipFile(self._archive) as archive:
            for name, member in check.files.items():
                path = os.path.join(folder, name)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with archive.open(member.as_posix()) as source, open(path, "wb") as target:
                    shutil.copyfileobj(source, target)
                os.chmod(path, 0o755)
        return folder

    def _command(self, check: UserRun) -> list[str]:
        kind, text = check.kind, check.command
        if kind == "import":
            return [self._python, "-c", f"{_IMPORT_TORCH}\nimport {text}"]
        if kind == "run":
            bash = shutil.which("bash")
            return [bash, "-ec", f"set -o pipefail 2>/dev/null\n{text}"] if bash else ["/bin/sh", "-ec", text]
        words = shlex.split(text)
        if kind == "pytest":
            return [self._python, "-m", "pytest", "-p", "no:cacheprovider", "--color=no", *words]
        if words[0].endswith(".py"):
            return [self._python, *words]
        return ["/bin/sh", "-c", '"$@"', "sh", f"./{words[0]}", *words[1:]]

    def _run(self, check: UserRun) -> Iterator[Event]:
        folder, output = self._unpack(check), Output(check.name)
        watch = CheckWatch(self._python, bool(self._plan.pythons), folder, self._env["TMPDIR"])
        command = self._command(check)
        if check.kind == "pytest" and "--" not in command:
            command.append(watch.pytest_option)  # It must win over one of the user's, which may lead anywhere.
        command = self._confine(check.network, command) if self._confined else command
        result = Result(check.name, "pass", check.feature, check.optional, facts={"kind": check.kind})
        started = time.monotonic()
        env = watch.variables({**self._env, **check.env, "PYTHONUNBUFFERED": "1", "HOME": folder})
        with child.Child(command, env, folder) as process:
            try:
                while (line := process.read_line(started + check.timeout)) is not None:
                    output.add(line)
            except TimeoutError:
                result.fail("timeout", f"no result after {check.timeout:.0f} s")
            else:
                if code := process.returncode:
                    result.fail("crash" if code < 0 else "exception", describe_exit(code))
        result.seconds, cases = time.monotonic() - started, watch.pytest_cases()
        shutil.rmtree(folder, ignore_errors=True)
        counts = Counter(case.status for case in cases)
        if stray := watch.stray():
            result.fail("exception", stray).cause = "wrong-library-loaded"
        elif result.status == "pass" and counts["skip"] == len(cases) and (cases or check.kind == "pytest"):
            # pytest exits 0 when every test skips itself, as GPU tests do where they see no GPU.
            result.fail("exception", "no test passed: all were skipped")
        if result.status == "fail":
            result.output = output.tail()
        yield result
        for start in range(0, len(cases), _CASES_PER_EVENT):
            yield PytestCases(check.name, tuple(cases[start : start + _CASES_PER_EVENT]))
        if result.status == "pass" and counts["pass"] < len(cases):
            tally = f"{counts['pass']} passed, {counts['skip']} were skipped and {counts['fail']} failed"
            yield Note(f"of the tests in your check {check.name!r}, {tally}")
        if not stray and (tools := watch.outside_tools()):
            yield Note(f"your check {check.name!r} used {', '.join(tools)}, which runs on a Python outside the cell")
