"""Which GPU libraries this process has mapped."""

from __future__ import annotations

import os
import re

from ..binaries import names


def _is_watched(name: str) -> bool:
    return names.is_cuda_library(name) or name.startswith(("libcuda.so", "libtorch_cuda"))


def libraries() -> list[str]:
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        paths = {line.split(None, 5)[5].strip() for line in maps if "/lib" in line}
    return sorted(path for path in paths if _is_watched(os.path.basename(path)) and ".so" in path)


def find(pattern: str) -> list[str]:
    return [path for path in libraries() if re.match(pattern, os.path.basename(path))]
