"""The `package NAME` checks, as the supervisor runs them: each package alone, and again after torch."""

from __future__ import annotations

import json
import os
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata
from typing import Collection, cast

from ...binaries import names
from ...binaries.model import Distribution, Inventory
from ...libraries import nvidia
from ...libraries.table import library_for, matches
from .. import child, events, resources
from ..checks import CHECKS
from ..child import Output
from ..events import NEEDS_A_GPU, Result, Start
from ..plan import Plan
from .attempt import Target, outcome_before_trying
from .outcome import IGNORED, PREFIX, Outcome, Stage, is_ignored

ENTRY_POINTS = "validator.libraries"


def choose(inventory: Inventory, listed: Collection[str]) -> list[Target]:
    """Returns a target for each distribution that gets a check. `listed` names those that the user asked for."""
    folders = list(inventory.sites)
    importable: dict[str, Distribution] = {}
    for folder in reversed(folders):  # Of two with one name, Python takes the first on its path.
        importable.update({d.name: d for d in inventory.distributions if d.site == folder})
    entry_points, requirers = _read_metadata(folders)
    with_gpu_code = {distribution.name for distribution in inventory.gpu_packages()}
    targets = []
    for name, distribution in sorted(importable.items()):
        library = None if name in entry_points else library_for(name)
        if library and _belongs_to_another(name, importable):
            continue
        parts = {other for other in importable if library and _is_part_of(other, name)}
        binaries = tuple(
            binary
            for binary in inventory.binaries
            if binary.owner in {name, *parts} and binary.path.startswith(f"{distribution.site}/")
        )
        if library and library.cpu_builds and not any(binary.device_code for binary in binaries):
            continue
        for_torch_only = name not in listed and requirers.get(name) == {"torch"}
        if library or name in entry_points or (name in with_gpu_code and not for_torch_only):
            fields = (distribution.modules, binaries, entry_points.get(name), for_torch_only)
            targets.append(Target(name, distribution.version, distribution.site, *fields))
    return targets


def _is_part_of(name: str, lead: str) -> bool:
    """Tells whether the distribution `name` is a part of the same build of a library as `lead`.

    Two builds of one library may be installed, such as jax-cuda12-plugin and jax-cuda13-plugin.
    """
    library, builds = library_for(lead), {*re.findall(r"cu(?:da)?(\d\d)", f"{name} {lead}")}
    return bool(library and matches(name, library.parts)) and len(builds) < 2


def _belongs_to_another(name: str, installed: Collection[str]) -> bool:
    """Tells whether the distribution is only a part of a library, and so gets no check of its own.

    A part whose library is not installed is judged by its binaries alone, and gets no check either.
    """
    library = library_for(name)
    if not (library and matches(name, library.distributions)):
        return True
    return any(
        other != name and matches(other, library.distributions) and _is_part_of(name, other) for other in installed
    )


def _read_metadata(folders: list[str]) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Returns the entries that distributions add to the table, and for each distribution those that require it."""
    entry_points: dict[str, str] = {}
    requirers: dict[str, set[str]] = {}
    for distribution in metadata.distributions(path=folders):
        try:
            if ENTRY_POINTS in (distribution.read_text("entry_points.txt") or ""):
                found = (entry for entry in distribution.entry_points if entry.group == ENTRY_POINTS)
                entry_points.update({names.normalise(entry.name): entry.value for entry in found})
            head = (distribution.read_text("METADATA") or "").partition("\n\n")[0]
        except (ValueError, TypeError, OSError):  # Another package's damaged metadata must not stop these checks.
            continue
        own_name = re.search(r"^Name: *(\S+)", head, re.MULTILINE)
        for required in re.findall(r"^Requires-Dist: *([\w.-]+)(?!.*\bextra *==)", head, re.MULTILINE):
            requirers.setdefault(names.normalise(required), set()).add(names.normalise(own_name[1] if own_name else ""))
    return entry_points, requirers


_CORES_FOR_EACH = 4
_MOST_AT_ONCE = 3
_VARIABLES = {
    # By default these two take most of the GPU's memory, which other cells are using.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
_CACHES = ("CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE", "XDG_CACHE_HOME", "TRITON_HOME")


def check_packages(plan: Plan, command: list[str], env: dict[str, str], deadline: float) -> None:
    """Runs the `package NAME` checks, after the `binaries` check, whose inventory they need.

    A cell must not pass if this gives up half way, so an error is reported as a check that did not run.
    """
    try:
        PackageChecks(plan, command, env, Inventory.saved_in(env["TMPDIR"]), deadline).run()
    except Exception as error:
        detail = f"the GPU packages could not be checked: {type(error).__name__}: {error}"
        events.emit(plan.token, Result(f"{PREFIX}list", "not-run", detail=detail))


class PackageChecks:
    def __init__(
        self, plan: Plan, command: list[str], env: dict[str, str], inventory: Inventory, deadline: float
    ) -> None:
        """Prepares the checks' variables. `command` starts the probe with the Python of the environment."""
        self._plan, self._command, self._inventory = plan, command, inventory
        self._env = {**env, **_VARIABLES, **{name: tempfile.mkdtemp(dir=env["TMPDIR"]) for name in _CACHES}}
        if not os.access(env.get("HOME", ""), os.W_OK):  # Images often run as a user that has no home.
            self._env["HOME"] = tempfile.mkdtemp(dir=env["TMPDIR"])
        self._deadline = deadline

    def run(self) -> None:
        chosen = choose(self._inventory, self._plan.listed)
        # The largest package starts first, so that it does not finish long after the rest.
        chosen.sort(key=lambda target: -sum(binary.size for binary in target.binaries))
        at_once = min(max(resources.cores() // _CORES_FOR_EACH, 2), _MOST_AT_ONCE, resources.room_for_processes())
        with ThreadPoolExecutor(1 if self._plan.serial else max(at_once, 1)) as pool:
            list(pool.map(self._check, chosen))

    def _check(self, target: Target) -> None:
        name = PREFIX + target.name
        while any(own.name == name for own in self._plan.own):
            name += " (built in)"
        events.emit(self._plan.token, Start(name))
        started = time.monotonic()
        if is_ignored(self._plan.ignore, target.name, None):
            result = Result(name, "unsupported", detail=IGNORED, facts=outcome_before_trying(target).to_json())
        elif target.for_torch_only and all(CHECKS[check].suite == "quick" for check in self._plan.checks):
            # Compiling a Triton kernel takes as long as all the rest of that suite.
            outcome = replace(outcome_before_trying(target), not_run_because="the quick suite only reads it")
            result = Result(name, "pass", facts=outcome.to_json())
        else:
            kept = tuple(binary for binary in target.binaries if not is_ignored(self._plan.ignore, None, binary.path))
            result = self._both_ways(name, replace(target, binaries=kept))
        events.emit(self._plan.token, replace(result, check=name, seconds=time.monotonic() - started))

    def _both_ways(self, name: str, target: Target) -> Result:
        """Tries the package alone, and again after importing torch where that may change the result."""
        alone = self._attempt(name, target, after_torch=False)
        first = Outcome.from_json(alone.facts)
        if alone.status == "pass":
            settled = first.imported_torch or target.for_torch_only
        else:  # Importing torch first can supply a library. It excuses neither a hang nor a wrong result.
            settled = alone.ended in ("timeout", "mismatch") or alone.status != "fail"
        if settled or not self._inventory.distribution("torch"):
            return alone
        after = self._attempt(name, target, after_torch=True)
        second = Outcome.from_json(after.facts)
        if second.stage == "torch":  # The check of torch reports this.
            unusable = Result(name, "not-run", detail="torch-import failed", facts=second.to_json())
            return alone if alone.status == "pass" else unusable
        if alone.status == "pass" and after.status == "fail":
            return replace(after, facts=replace(second, only_after_torch=True, verified=first.verified).to_json())
        if alone.status == "fail" and after.status == "pass" and not names.is_torch_library(first.missing or ""):
            why = f", since it cannot find {first.missing} by itself" if first.missing else ""
            note = f"works only if torch is imported first{why}"
            return replace(after, facts=replace(second, notes=(*second.notes, note)).to_json())
        return alone if alone.status == after.status == "pass" else after

    def _attempt(self, name: str, target: Target, after_torch: bool) -> Result:
        before, began = outcome_before_trying(target), time.monotonic()
        out_of_time = Result(name, "not-run", detail="the cell's deadline had passed", facts=before.to_json())
        if began > self._deadline:
            return out_of_time
        with tempfile.NamedTemporaryFile("w", dir=self._env["TMPDIR"], encoding="utf-8", delete=False) as job:
            json.dump(target.to_json(), job)
        command = [*self._command, "package", job.name, "after-torch" if after_torch else "alone"]
        output, stages = Output(f"{name}, after torch" if after_torch else name), ["import"]
        deadline = min(began + self._plan.check_timeout, self._deadline)
        with child.Child(command, self._env, cwd=self._env["TMPDIR"]) as process:
            result = process.next_result(name, self._plan.token, output, deadline, stages.append)
        if result.ended not in ("crash", "timeout"):
            return self._excused(result)
        if result.ended == "timeout" and time.monotonic() > self._deadline:
            return out_of_time
        outcome = replace(before, stage=cast(Stage, stages[-1]), verified="loaded" if stages[-1] == "run" else "read")
        return replace(result, facts={**outcome.to_json(), **result.facts})

    def _excused(self, result: Result) -> Result:
        """Returns the result, changed to `unsupported` or `not-run` if its failure is no fault of the package."""
        if result.status == "pass":
            return result
        missing = result.facts.get("missing", "")
        excused = replace(result, status="unsupported", ended=None, output="")
        if not self._plan.gpu and names.is_driver_library(missing):
            return replace(excused, status="not-run", detail=NEEDS_A_GPU)
        if missing.startswith(nvidia.VIDEO_LIBRARIES):
            detail = f"it needs the driver's {missing}, which a container gets only with the `video` capability"
            return replace(excused, detail=detail)
        if result.facts.get("for_torch_only") and result.detail.startswith("ModuleNotFoundError"):
            # Triton before 3.2 does not declare setuptools. The `compile` check is the one to fail for that.
            return replace(excused, detail=f"only torch.compile needs it: {result.detail}")
        return result
