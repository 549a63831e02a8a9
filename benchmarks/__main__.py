"""python -m benchmarks [PART...]: by default every part that needs no GPU."""

import sys

from benchmarks import audit, cold, controller, explaining, fleet, preflight, serving, warm
from benchmarks.stage import stage

PARTS = {
    "cold": cold.measure,
    "pip": cold.against_pip,
    "serving": serving.measure,
    "warm": warm.without_gpu,
    "commands": controller.commands,
    "memory": controller.memory,
    "audit": audit.measure,
    "explain": explaining.measure,
    "fleet": fleet.measure,
    "gpu": warm.on_gpu,
    "preflight": preflight.measure,
}

chosen = sys.argv[1:] or [name for name in PARTS if name not in ("gpu", "preflight")]
if unknown := set(chosen) - PARTS.keys():
    sys.exit(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
with stage() as place:
    for name in chosen:
        for line in PARTS[name](place):
            print(f"{name}: {line}", flush=True)
