"""Keeps what was read from a layer, a wheel or an archive, under its digest."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from validator import binaries
from validator.binaries.model import Binary
from validator.sources.images.layers import Change
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.disk import write_atomically

T = TypeVar("T")


def scratch() -> str:
    """Returns the folder that large binaries pass through, in files that have no name and so cannot be left behind."""
    folder = caches.folder("audits")
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


@cache
def _reader_version() -> str:
    """Returns a hash of the code that reads, so that an upgrade never answers from what an older reader saw."""
    code = [*sorted(Path(binaries.__file__).parent.glob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in code)).hexdigest()


def _file(key: str) -> Path:
    return Path(scratch(), f"{fingerprint(key, _reader_version())}.json")


def load(key: str, parse: Callable[[Any], T]) -> T | None:
    """Returns the entry that was saved under a key, or None if it is absent or damaged."""
    try:
        return parse(json.loads(_file(key).read_bytes()))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def save(key: str, data: Any) -> None:
    write_atomically(_file(key), json.dumps(data, separators=(",", ":")))


def load_layer(diff_id: str) -> list[Change] | None:
    def parse(data: Any) -> list[Change]:
        return [
            Change(path, kind, Binary.from_json(content) if kind == "binary" else content)
            for path, kind, content in data["changes"]
        ]

    return load(diff_id, parse)


def save_layer(diff_id: str, changes: Sequence[Change]) -> None:
    rows = [(path, kind, found.to_json() if isinstance(found, Binary) else found) for path, kind, found in changes]
    save(diff_id, {"changes": rows})
