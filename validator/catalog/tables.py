"""Loads the tables in `data/`."""

import json
from functools import cache
from importlib import resources
from typing import Any


@cache
def table(name: str) -> dict[str, Any]:
    loaded: dict[str, Any] = json.loads((resources.files(__package__) / "data" / f"{name}.json").read_text("utf-8"))
    return loaded
