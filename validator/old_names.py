"""Keeps the released names of modules importable after their code has moved."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "validator.reports.changes": "validator.compare.changes",
    "validator.reports.diff": "validator.compare.diff",
    "validator.reports.model": "validator.results",
    "validator.reports.recommend": "validator.recommend.ranking",
    "validator.reports.thresholds": "validator.compare.thresholds",
    "validator.runner": "validator.running.runner",
}


class Finder:
    """An old name gives the very module that the new name gives, so their classes are the same objects."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


def install() -> None:
    sys.meta_path.append(Finder())
