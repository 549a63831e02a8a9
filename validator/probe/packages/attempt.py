"""One attempt at one package, in this process: import it, load its binaries, run its operation."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import os
import re
import sys
import traceback
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Callable, Mapping, cast

from ...binaries import names
from ...binaries.model import Binary, Value
from ...libraries.table import Library, library_for, names_file
from .. import toolkit
from ..context import Failure, Mismatch
from ..events import Result, Start, emit
from ..plan import Plan
from . import loading
from .outcome import Outcome, Stage
from .steps import STEPS, CannotRun, Step, Steps, Trial


@dataclass(frozen=True)
class Target(Value):
    """An installed distribution that gets a check, with the binaries that it owns."""

    name: str
    version: str
    site: str
    modules: tuple[str, ...] = ()
    binaries: tuple[Binary, ...] = ()
    entry_point: str | None = None
    """Where its own entry for the table of libraries is, as `module:attribute`."""
    for_torch_only: bool = False


def modules_of(target: Target) -> list[str]:
    """Returns the packages that hold a distribution's GPU binaries, or failing that the module that bears its name."""
    holders = (_module_holding(binary.path) for binary in target.binaries if binary.role != "optional")
    found = sorted({module for module in holders if module})
    namesakes = [module for module in target.modules if names.normalise(module) == target.name]
    packages = [module for module in found if os.path.isdir(os.path.join(target.site, *module.split(".")))]
    # An extension at the top level often expects its package to have been imported first.
    return packages or namesakes or found or (list(target.modules) if len(target.modules) == 1 else [])


def _module_holding(path: str) -> str | None:
    """Returns the name of the outermost regular package above a file.

    For an extension outside any package, it returns the name of the extension itself.
    """
    roots = [root for root in map(os.path.realpath, sys.path) if path.startswith(f"{root}/")]
    if not roots:
        return None
    root = max(roots, key=len)
    *folders, file = path[len(root) + 1 :].split("/")
    for depth in range(1, len(folders) + 1):
        if not folders[depth - 1].isidentifier():
            return None
        if os.path.exists(os.path.join(root, *folders[:depth], "__init__.py")):
            return ".".join(folders[:depth])
    extension = re.fullmatch(r"(\w+)\.(cpython-[\w-]+|abi3)\.so", file)
    return ".".join([*folders, extension[1]]) if extension else None


def _steps_of(library: Library | None) -> Steps:
    return STEPS.get(library.name if library else "", Steps())


def outcome_before_trying(target: Target) -> Outcome:
    """Returns what is known of the package from its files alone."""
    library = library_for(target.name)
    toolkits = {binary.toolkit for binary in target.binaries if binary.toolkit and binary.role == "main"}
    built_for = toolkits.pop() if len(toolkits) == 1 else None  # Some packages hold a build for each CUDA.
    known = bool(library or target.entry_point)
    tried = bool(_steps_of(library).tried_on_gpu and not target.entry_point)
    return Outcome(target.name, target.version, known, target.for_torch_only, tried_on_gpu=tried, built_for=built_for)


class Attempt:
    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, self._target = plan, target
        self._trial = Trial(target.name, target.version, target.binaries, plan.gpu, wanted=not target.for_torch_only)
        self._outcome = outcome_before_trying(target)
        self._stage: Stage = "import"
        self._advice: Mapping[str, str] = {}
        self._libraries: set[str] = set()

    def run(self, after_torch: bool) -> Result:
        faulthandler.enable()
        if self._plan.protect:
            from ..child import confine

            with contextlib.suppress(OSError):  # An import writes nothing as a rule, so it may go on unconfined.
                confine(self._plan.protect, network=False)
        result = Result(self._target.name, "pass")
        try:
            self._steps(after_torch)
        except Exception as error:
            self._record(error, result)
        result.error, result.tolerance = self._trial.error, self._trial.tolerance
        result.libraries = sorted({*self._libraries, *toolkit.mapped_libraries()})
        outcome = replace(self._outcome, notes=tuple(self._trial.notes), imported_torch="torch" in sys.modules)
        result.facts = replace(outcome, cudnn=loading.cudnn_version(result.libraries)).to_json()
        return result

    def _enter(self, stage: Stage) -> None:
        """Notes that a stage begins, and tells the supervisor, which then knows it if this process crashes or hangs."""
        self._stage = stage
        emit(self._plan.token, Start(stage))

    def _steps(self, after_torch: bool) -> None:
        if after_torch:
            self._enter("torch")
            importlib.import_module("torch")
        self._enter("import")
        tried = loading.watch_attempts()
        library, steps = self._entry()
        self._trial.opens = library.opens(self._trial.version) if library else ()
        optional, self._advice = (library.need_not_load, library.advice) if library else ((), {})
        binaries = [b for b in self._target.binaries if b.role != "optional" and not names_file(b.path, optional)]

        def load_binaries() -> bool:
            return loading.load_binaries(binaries, tried, self._plan.gpu, self._libraries)

        self._import([library.module] if library else modules_of(self._target), load_binaries)
        self._enter("load")
        if steps.load:
            self._ask_its_loader(steps.load)
        for name in self._trial.opens:
            loading.open_by_name(name, self._target.binaries)
        if load_binaries() or library:
            self._outcome = replace(self._outcome, verified="loaded")
        if steps.run and self._plan.gpu:
            self._enter("run")
            try:
                steps.run(self._trial)
                self._outcome = replace(self._outcome, verified="ran", operation=steps.operation)
            except CannotRun as reason:
                self._outcome = replace(self._outcome, not_run_because=str(reason))

    def _ask_its_loader(self, load: Step) -> None:
        try:
            load(self._trial)
        except Exception as error:
            if not _is_a_changed_interface(error):
                raise
            self._trial.notes.append(f"has changed, so its own loader could not be asked ({_describe(error)})")

    def _entry(self) -> tuple[Library | None, Steps]:
        if not self._target.entry_point:
            library = library_for(self._target.name)
            return library, _steps_of(library)
        module, _, attributes = self._target.entry_point.partition(":")
        try:
            entry = reduce(getattr, attributes.strip().split("."), importlib.import_module(module.strip()))
            keys: dict[str, Any] = {"name": self._target.name, "distributions": (), **cast(Mapping[str, Any], entry)}
            steps = Steps(**{key.name: keys.pop(key.name) for key in fields(Steps) if key.name in keys})
            library = Library(**keys)
        except Exception as error:
            raise Failure(f"its entry {self._target.entry_point} cannot be used: {_describe(error)}") from None
        self._outcome = replace(self._outcome, tried_on_gpu=steps.tried_on_gpu)
        return library, steps

    def _import(self, modules: list[str], load_binaries: Callable[[], bool]) -> None:
        try:
            for module in modules:
                importlib.import_module(module)
        except SystemExit as stop:
            raise Failure(f"it exits when it is imported: {stop}") from None
        except Exception as error:
            # An import often trips over a consequence, such as an operator that was never registered.
            text = _describe(error)
            if "torch" in sys.modules and not (loading.missing_library(text) or loading.missing_symbol(text)):
                load_binaries()
            raise

    def _record(self, error: Exception, result: Result) -> None:
        if not isinstance(error, Failure):
            traceback.print_exc()
        text = _describe(error)
        result.fail("mismatch" if isinstance(error, Mismatch) else "exception", text[:4000])
        result.cause = getattr(error, "cause", None) if isinstance(error, Failure) else None
        missing = loading.missing_library(text)
        self._outcome = replace(
            self._outcome,
            stage=self._stage,
            tried_on_gpu=self._outcome.tried_on_gpu and not _is_a_changed_interface(error),
            file=error.file if isinstance(error, loading.LoadFailure) else None,
            missing=missing,
            missing_is_at=loading.folder_of(missing) if missing else None,
            symbol=loading.missing_symbol(text),
            advice=next((fix for pattern, fix in self._advice.items() if re.search(pattern, text)), None),
        )


def _is_a_changed_interface(error: Exception) -> bool:
    """Tells whether a line of ours asked for a name, or passed an argument, that this release of the library lacks."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    ours = frames[-1].f_globals.get("__name__") == Trial.__module__
    return ours and isinstance(error, (AttributeError, TypeError))


def _describe(error: BaseException) -> str:
    """Returns the error's text with those of the errors that led to it.

    torch keeps the loader's message only there.
    """
    if isinstance(error, Failure):
        return str(error)
    parts: list[str] = []
    link: BaseException | None = error
    while link and len(parts) < 5:
        parts.append(f"{type(link).__name__}: {str(link).strip()}")
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return "\n".join(parts)


def main(plan: Plan, target_file: str, after_torch: bool) -> None:
    with open(target_file, encoding="utf-8") as file:
        target = Target.from_json(json.load(file))
    result = Attempt(plan, target).run(after_torch)
    sys.stderr.flush()
    emit(plan.token, result)
    os._exit(0)  # Unloading the libraries takes time and tests nothing.
