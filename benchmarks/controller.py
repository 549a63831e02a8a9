"""The controller's own time and memory."""

import sys
from collections.abc import Iterator

from benchmarks.stage import Stage, median_seconds
from tests.support import fakes

# The controller's own peak, without its children's.
WITH_PEAK = """
import atexit, re
from validator.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


def commands(stage: Stage) -> Iterator[str]:
    cudas = ["11.8", "12.1", "12.4", "12.6", "12.8", "12.9", "13.0", "13.1", "13.2", "13.3"]
    axes = {"cuda": cudas, "torch": [f"2.{n}" for n in range(6, 16)], "cudnn": [f"9.{n}" for n in range(20, 30)]}
    thousand = stage.matrix("thousand", **axes)
    many = stage.matrix("many", **axes, python=[f"3.{n}" for n in range(10, 15)], flavor=["runtime", "devel"])
    plan = ["plan", thousand, "--offline", "--driver", "580.65.06", "--gpu", "9.0"]
    yield f"--help {median_seconds(lambda: stage.cli('--help')):.2f} s"
    yield f"list of 10,000 cells {median_seconds(lambda: stage.cli('list', many)):.2f} s"
    yield f"plan --offline of 1,000 cells {median_seconds(lambda: stage.cli(*plan)):.2f} s"
    others = ["--gpu", "T4", "--driver", "535", "--gpu", "A10G", "--driver", "550", "--gpu", "B200", "--driver", "580"]
    yield f"the same for four hosts {median_seconds(lambda: stage.cli(*plan, *others)):.2f} s"


def memory(stage: Stage) -> Iterator[str]:
    """Every cell is probed by itself. The stand-in torch keeps that quick, and fillers give its lock a real length."""
    wheels = fakes.stack(stage.folder / "wheels")
    fillers = [fakes.wheel(wheels, f"filler{number}", "1").name.partition("-")[0] for number in range(26)]
    for count in (100, 1000):
        names = [f"copy{number}" for number in range(count)]
        overrides = [{"os": name, "env": {"COPY": name}} for name in names]
        keys = {"cuda": "13.0", "torch": "2.14.1", "os": names, "wheelhouse": str(wheels), "packages": fillers}
        matrix = stage.matrix("memory", **keys, overrides=overrides)
        said = stage.cli(
            "run", matrix, "--backend", "local", "--gpus", "none", command=[sys.executable, "-c", WITH_PEAK]
        )
        yield f"{count:,} cells {int(said.split()[-1]) / 1000:.0f} MB"
