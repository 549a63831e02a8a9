"""Runs the user's own checks, each in a fresh copy of its files."""

from __future__ import annotations

import glob
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from typing import Iterator

from . import child, protocol
from .check_watch import CheckWatch
from .events import Event, Note, PytestCases, Result, Start
from .output import Output, describe_exit
from .plan import Plan, UserRun

_CASES_PER_EVENT = 40
UNCONFINED = "this host allows no namespaces, so your checks ran on a copy of the environment, with the network"


class UserChecks:
    def __init__(self, plan: Plan, archive: str, env: dict[str, str]) -> None:
        self._plan, self._archive, self._env = plan, archive, dict(env)
        self._python = plan.pythons.get("torch", sys.executable)
        self._confined = False

    def run(self) -> None:
        if self._plan.own and self._plan.protect:
            self._confined = not subprocess.run(self._confine(False, ["true"]), capture_output=True).returncode
            if not self._confined:
                self._copy_environment()
                protocol.emit(self._plan.token, Note(UNCONFINED))
        if self._plan.pythons:
            self._env["VIRTUAL_ENV"] = os.path.dirname(os.path.dirname(self._python))
        for check in self._plan.own:
            protocol.emit(self._plan.token, Start(check.name))
            for event in self._run(check):
                protocol.emit(self._plan.token, event)

    def _confine(self, network: bool, command: list[str]) -> list[str]:
        return [sys.executable, "-I", "-B", self._archive, "confine", "online" if network else "offline", *command]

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
            return [self._python, "-c", f"import torch, {text}"]
        if kind == "run":
            bash = shutil.which("bash")
            return [bash, "-ec", f"set -o pipefail 2>/dev/null\n{text}"] if bash else ["/bin/sh", "-ec", text]
        words = shlex.split(text)
        if kind == "pytest":
            return [self._python, "-m", "pytest", "-p", "no:cacheprovider", "--color=no", *words]
        return (
            [self._python, *words]
            if words[0].endswith(".py")
            else ["/bin/sh", "-c", '"$@"', "sh", f"./{words[0]}", *words[1:]]
        )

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
