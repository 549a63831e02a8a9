"""Runs the real command against the stand-in stack."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support import preloaded

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "validator"]


def child_env(env=None):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **{name: str(value) for name, value in (env or {}).items()}}


@contextmanager
def preloaded_command():
    """Gives a quicker equal of COMMAND, for the tests that send it no signal."""
    if sys.platform != "linux":
        yield COMMAND
        return
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address = f"{folder}/socket"
        listener.bind(address)
        listener.listen()
        serve = [sys.executable, "-m", preloaded.__name__, "serve", str(listener.fileno())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(serve, cwd=ROOT, env=child_env(), pass_fds=[listener.fileno()], **pipes):
            listener.close()
            yield [sys.executable, "-I", "-S", preloaded.__file__, "call", address]


def run_command(command, *args, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": 1800, **options}
    return subprocess.run([*command, *map(str, args)], env=child_env(env), **options)


class Outcome:
    def __init__(self, process, out):
        self.code, self.stdout, self.stderr, self.out = process.returncode, process.stdout, process.stderr, out
        saved = out / "report.json"
        self.report = json.loads(saved.read_text()) if saved.exists() else {"cells": []}
        self.cells = self.report["cells"]

    def __repr__(self):
        return f"exit {self.code}\n{self.stderr}\n{self.stdout}"

    @property
    def cell(self):
        assert len(self.cells) == 1, self
        return self.cells[0]

    @property
    def verdicts(self):
        """Each cell's verdict, with its root cause if it has one."""
        return [" ".join([cell["verdict"], *(cause["id"] for cause in cell["causes"][:1])]) for cell in self.cells]

    def checks(self, index=0):
        return {check["name"]: check for check in self.cells[index]["checks"]}

    def log(self, index=0):
        return (self.out / self.cells[index]["log"]).read_text()


class Site:
    def __init__(self, cli, folder, index, backend, env=None, settings=None):
        self._cli, self.folder, self.index, self.backend, self.env = cli, folder, index, backend, dict(env or {})
        self.settings = {"index_url": index.url, "torch_index_url": index.torch_url, **(settings or {})}
        if backend == "docker":
            self.settings["network"] = "host"  # The index is on this machine's loopback.
        self.out = folder / "validator-out"
        self.flags = ["--backend", backend, "--gpus", "none"]

    def cli(self, *args, env=None, **options):
        return self._cli(*args, env={**self.env, **(env or {})}, **options)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def matrix(self, **keys):
        """One cell unless `keys` say otherwise. A key set to None is left out."""
        keys = {"cuda": "13.0", "torch": "2.14.1", "env": keys.pop("variables", None), **self.settings, **keys}
        return self.write("matrix.yaml", yaml.safe_dump({k: v for k, v in keys.items() if v is not None}))

    def run(self, *flags, env=None, **keys):
        """`env` is for the command. The matrix has its own, under `variables`."""
        self.matrix(**keys)
        return self.again(*flags, env=env)

    def again(self, *flags, env=None):
        return Outcome(self.cli("run", *self.flags, *flags, env=env), self.out)

    def start(self, *flags):
        """In the background, in a process group of its own, as on a terminal."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        return subprocess.Popen(
            [*COMMAND, "run", *self.flags, *flags], cwd=self.folder, env=child_env(self.env), **pipes
        )

    def containers(self):
        label = f"validator.store={os.environ['VALIDATOR_STORE']}"
        return self.client.api.containers(all=True, filters={"label": [label, "validator.kind=container"]})
