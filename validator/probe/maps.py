"""Which GPU libraries this process has mapped."""

from __future__ import annotations

import os
import re

_WATCHED = re.compile(
    r"lib(cuda|cudart|cudnn|nvrtc|cublas|nvJitLink|nccl|cufft|curand|cusolver|cusparse|torch_cuda)[\w-]*\."
)


def libraries() -> list[str]:
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        paths = {line.split(None, 5)[5].strip() for line in maps if "/lib" in line}
    return sorted(path for path in paths if _WATCHED.match(os.path.basename(path)) and ".so" in path)


def find(pattern: str) -> list[str]:
    return [path for path in libraries() if re.match(pattern, os.path.basename(path))]
